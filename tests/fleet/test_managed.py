"""What managed services do: hide a Cluster, move slots, rotate passwords and announce bare addresses."""

import asyncio
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from pydantic import ValidationError

from proxy.config.redis import RedisSettings
from tests.support.fleets import from_redis, in_step, reaches, several, sharing, total
from tests.support.redis_servers import Certificates, RedisServer, wait_until
from tests.support.routes import product
from tests.support.topologies import Cluster, Redirecting
from tests.support.wire import until


def cause(caplog):
    return until(lambda: next((record.cause for record in caplog.records if hasattr(record, "cause")), None))


async def test_a_cluster_that_redirects_is_followed(pods, origin, tmp_path):
    with Redirecting(tmp_path) as topology:
        started = await several(pods, 2, product(), redis=topology.settings())
        for pod in started:
            await asyncio.gather(*(pod.get(f"/products/{id}") for id in range(1, 31)))
        assert (origin.count, await total(started, "redis_errors_total")) == (30, 0)


async def test_moving_the_logs_slot_keeps_the_log_and_the_entries(pods, shop, tmp_path):
    with Cluster(tmp_path) as topology:
        target = next(node for node in topology.masters if node is not topology.seed)
        wait_until(lambda: target.client.info()["uptime_in_seconds"] >= 4)
        route = product(consistency="strict")
        first, second = await several(pods, 2, route, redis=topology.settings())
        await first.get("/products/1")
        await first.get("/products/2")
        topology.move_slot("shop", topology.seed, target)
        run_id = target.client.info()["run_id"].encode()
        await until(lambda: target.client.hget("shop:{shop}:meta", "server") == run_id)
        await in_step(first, second)
        await first.request("PUT", "/products/2", body="")
        assert await total([first, second], "redis_epochs_total") == 0
        assert from_redis(await second.get("/products/1"))
        assert (await second.get("/products/2")).json["version"] == 2


@pytest.mark.slow
@pytest.mark.parametrize("how", ["promoted", "restarted"])
async def test_a_copy_of_the_log_on_another_cluster_node_is_not_trusted(pods, tmp_path, how):
    """Either may lack the last records, though this pod has seen none of them."""
    with Cluster(tmp_path) as topology:
        replica = topology.add_replica(topology.seed) if how == "promoted" else topology.seed
        wait_until(lambda: replica.client.info()["uptime_in_seconds"] >= 10)
        pod = await pods(product(), redis=topology.settings())
        if how == "promoted":
            replica.client.execute_command("CLUSTER FAILOVER")
        else:
            replica.client.save()
            replica.kill()
            replica.start()
        await reaches([pod], "redis_epochs_total", 1)


async def test_a_rotated_password_is_used_without_a_restart(pods, origin, redis_server, tmp_path):
    admin, file = redis_server.client, tmp_path / "password"
    admin.execute_command("ACL SETUSER", "seawall", "on", ">first", "~*", "+@all")
    file.write_bytes(b"\xef\xbb\xbffirst\r\n")
    url = redis_server.url.replace("//", "//seawall@")
    started = await several(
        pods, 2, product(), redis={"url": url, "namespace": "shop", "password_file": str(file)}
    )
    await sharing(origin, *started)
    admin.execute_command("ACL SETUSER", "seawall", "<first", ">second")
    file.write_text("second\n")
    assert admin.execute_command("CLIENT KILL", "USER", "seawall")
    await in_step(*started)
    await sharing(origin, *started)
    assert await total(started, "redis_errors_total", kind="auth") == 0
    assert await total(started, "redis_epochs_total") == 0


async def test_an_idle_connection_that_redis_closed_is_no_failure(fleet, redis_server):
    pod = await fleet(product())
    [connection] = pod.app.fleet.values.link._client._idle
    address = "{}:{}".format(*connection.transport.get_extra_info("sockname"))
    redis_server.client.client_kill(address)
    await until(connection.transport.is_closing)
    await pod.get("/products/1")
    assert await pod.metric("leases_total", result="acquired") == 1
    assert await pod.metric("redis_errors_total") == 0


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"url": "redis://:secret@host", "password_file": __file__}, "both in url and in password_file"),
        ({"url": "redis://host", "tls_name": "host"}, "does not start with rediss"),
    ],
)
def test_settings_that_contradict_the_url_are_refused(settings, problem):
    with pytest.raises(ValidationError, match=problem):
        RedisSettings(namespace="shop", **settings)


async def test_nodes_that_announce_addresses_are_checked_against_the_tls_name(pods, origin, tmp_path, caplog):
    topology = Cluster(tmp_path, secured=True)
    topology.tls = Certificates(tmp_path, "cache.example")
    with topology:
        wrong = await pods(product(), redis=topology.settings() | {"tls_name": "other.example"})
        assert "Hostname mismatch" in await cause(caplog)
        await wrong.stop()
        settings = topology.settings() | {"tls_name": "cache.example"}
        await sharing(origin, *await several(pods, 2, product(), redis=settings))


async def test_an_authority_from_plain_openssl_is_accepted(pods, tmp_path):
    """Python's defaults refuse it, as it states no key usage."""
    key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    for options in (
        "-subj /CN=authority -keyout ca.key -out ca.pem",
        "-subj /CN=redis -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca.key"
        " -addext subjectAltName=IP:127.0.0.1",
    ):
        subprocess.run(
            f"openssl req -x509 {key} {options}".split(), cwd=tmp_path, check=True, capture_output=True
        )
    files = {name: str(tmp_path / f"{name}.pem") for name in ("ca", "cert", "key")}
    server = RedisServer(tmp_path / "redis", tls=SimpleNamespace(**files)).start()
    try:
        settings = {f"{name}_file": path for name, path in files.items()}
        pod = await pods(product(), redis={"url": server.url, "namespace": "shop", **settings})
        assert await pod.metric("redis_up") == 1
    finally:
        server.kill()


@pytest.mark.slow
@pytest.mark.timeout(1200)
@pytest.mark.parametrize("package", ["redis-server", "valkey-server"])
def test_the_newest_servers_from_conda_forge(package, tmp_path):
    """Both packages have a program named redis-server."""
    prefix, here = tmp_path / package, Path(__file__).parent
    subprocess.run(["micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", package], check=True)
    (only := tmp_path / "bin").mkdir()
    (only / "redis-server").symlink_to(prefix / "bin" / "redis-server")
    environment = os.environ | {"PATH": f"{only}{os.pathsep}{os.environ['PATH']}"}
    subprocess.run([only / "redis-server", "--version"], check=True)
    names = ("topologies", "managed", "diagnosis", "leases", "sick_pods", "memory", "invalidation")
    files = [here / f"test_{name}.py" for name in names]
    subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-n2", "--tb=short", *files], env=environment, check=True
    )
