"""A rolling upgrade: this code and release 0.1.0, taken from the history, in one fleet."""

import io
import subprocess
import tarfile
from pathlib import Path

import pytest

from tests.support.fleets import gates_current, in_step, is_gated, is_pending, stored, total
from tests.support.origin import Say
from tests.support.routes import product

RELEASE = "c0ed4fe"


@pytest.fixture
def released(fleet, tmp_path, monkeypatch):
    """Like `fleet`, but starts a process of the release."""
    command = ["git", "-C", Path(__file__).parents[2], "archive", RELEASE, "proxy"]
    archive = subprocess.run(command, capture_output=True, check=False)
    assert archive.returncode == 0, f"this test needs a clone with the commit {RELEASE}: {archive.stderr}"
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(tmp_path / "release")

    async def start(*routes):
        with monkeypatch.context() as patch:
            patch.setenv("PYTHONPATH", str(tmp_path / "release"))
            patch.chdir(tmp_path / "release")
            return await fleet(*routes, process=True)

    return start


@pytest.mark.usefixtures("settled")
async def test_writes_purges_and_new_ids_pass_both_ways_without_a_loss(fleet, released, shop, redis_server):
    route = shop.gated(complete=True) | {"ttl": "1h", "tags": ["product:{id}"], "consistency": "strict"}
    old, new = await released(route), await fleet(route)
    await gates_current(old, new)

    async def version(pod):
        return (await pod.get("/products/1")).json["version"]

    for writer, reader in [(old, new), (new, old)]:
        before = await version(reader)
        assert (await reader.get("/products/1")).is_hit
        assert not is_pending(await writer.request("PUT", "/products/1", body=""))
        assert await version(reader) == before + 1
        for purge in ({"paths": ["/products/1"]}, {"tags": ["product:1"]}, {"all": True}):
            assert (await reader.get("/products/1")).is_hit
            changed = shop.change(1)
            await writer.purge(**purge)
            assert await version(reader) == changed
        assert (await reader.get(f"/products/{shop.highest + 1}")).status == 404
        created = (await writer.request("POST", "/products", body="")).json["id"]
        assert (await reader.get(f"/products/{created}")).status == 200
        announced = shop.create()
        assert (await writer.admin("POST", "/gates/product/ids", {"ids": [announced]})).status == 200
        assert (await reader.get(f"/products/{announced}")).status == 200

    await in_step(old, new)
    assert is_gated(await old.get("/products/999"))
    assert not any(
        b"\xa4lost" in fields[b"change"] for _, fields in redis_server.client.xrange("shop:{shop}:log")
    )
    for metric in ("redis_epochs_total", "redis_errors_total", "pods_silent", "gate_missing_ids_total"):
        assert await total([old, new], metric) == 0, metric


async def test_what_the_release_stored_is_not_served(fleet, released, origin, redis_server):
    """It kept responses that belong to one visitor, and told new pods to preload them."""
    origin.handler = lambda request: Say("hello", 200, {"X-Auth-Token": f"token-{origin.count}"})
    old = await released(product())
    for _ in range(100):
        token = (await old.get("/products/1")).get("X-Auth-Token")
    await stored(redis_server)
    await old.stop()
    assert redis_server.client.exists("shop:_hot:1")
    reply = await (await fleet(product())).get("/products/1")
    assert not reply.is_hit
    assert reply.get("X-Auth-Token") not in (None, token)
