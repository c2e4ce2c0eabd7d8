"""An https origin with a private authority works on every Python, and its chain and name are checked."""

import ssl
import subprocess

import pytest

from tests.support.origin import Origin, Say

NEW_KEY = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes")


def openssl(directory, *arguments):
    subprocess.run(["openssl", *arguments], cwd=directory, check=True, capture_output=True)


@pytest.fixture
async def https_origin(tmp_path):
    """`await https_origin(name)` serves a certificate for that name from ca.pem. other.pem signed nothing."""
    origin = Origin()

    async def start(name):
        for ca in ("ca", "other"):
            files = ("-keyout", f"{ca}.key", "-out", f"{ca}.pem")
            openssl(tmp_path, "req", "-x509", *NEW_KEY, "-subj", f"/CN={ca}", *files)
        openssl(tmp_path, "req", *NEW_KEY, "-subj", "/CN=app", "-keyout", "app.key", "-out", "app.csr")
        (tmp_path / "app.ext").write_text(f"subjectAltName={name}")
        signed = ("-CA", "ca.pem", "-CAkey", "ca.key", "-CAcreateserial", "-extfile", "app.ext")
        openssl(tmp_path, "x509", "-req", "-in", "app.csr", *signed, "-out", "app.pem")
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(tmp_path / "app.pem", tmp_path / "app.key")
        return await origin.start(context)

    yield start
    await origin.stop()


async def test_an_authority_from_plain_openssl_is_trusted(pods, https_origin):
    origin = await https_origin("IP:127.0.0.1")
    pod = await pods(origin={"url": origin.url, "ca_file": "ca.pem"})
    assert (await pod.get("/")).text == "1"


@pytest.mark.parametrize(
    ("name", "ca_file", "cause"),
    [("IP:127.0.0.1", "other.pem", "unable to get local issuer"), ("DNS:app.test", "ca.pem", "mismatch")],
)
async def test_a_wrong_chain_or_name_is_refused_and_logged_once(
    pods, https_origin, caplog, name, ca_file, cause
):
    origin = await https_origin(name)
    pod = await pods(origin={"url": origin.url, "ca_file": ca_file})
    for _ in range(2):
        reply = await pod.get("/")
        assert (reply.status, origin.count) == (502, 0)
        assert "tls_certificate_error" in reply.get("Proxy-Status")
    [record] = [record for record in caplog.records if "TLS" in record.message]
    assert cause in record.cause


@pytest.mark.parametrize("ending", ["stray", "close", "both"])
async def test_a_write_gets_past_an_idle_connection_that_ends_as_it_is_taken(
    pods, https_origin, monkeypatch, ending
):
    origin = await https_origin("IP:127.0.0.1")
    pod = await pods(origin={"url": origin.url, "ca_file": "ca.pem"})
    await pod.get("/")
    [connection] = pod.app.upstream.client._pool._idle
    send, writer = connection.send, origin.requests[0].writer

    def send_and_end(data, is_head):
        taken = send(data, is_head=is_head)
        if ending != "close":
            writer.write(Say("stray", 408).render("GET"))
        if ending != "stray":
            writer.close()
        return taken

    monkeypatch.setattr(connection, "send", send_and_end)
    assert (await pod.request("POST", "/orders", body="one")).text == "2"
    assert [request.body for request in origin.requests[1:]] == [b"one"]
