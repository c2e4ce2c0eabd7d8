"""Mixed traffic on two pods while the origin, the clients and Redis misbehave, for SOAK_SECONDS."""

import asyncio
import gzip
import json
import os
import random
import signal
import time
from collections import Counter
from contextlib import suppress
from statistics import median

import pytest

from tests.endurance.usage import memory_mib, open_files
from tests.support.origin import Say
from tests.support.routes import everything, product
from tests.support.wire import until

SECONDS = float(os.environ.get("SOAK_SECONDS", 1200))
IDS = 5000
pytestmark = [pytest.mark.slow, pytest.mark.timeout(SECONDS + 300)]


class Shop:
    """Every answer says what it is, for whom, and of which version."""

    def __init__(self, rng):
        self.rng, self.versions = rng, Counter()

    def item(self, id):
        return {
            "id": id,
            "version": self.versions[id],
            "pad": "x" * (200_000 if id % 500 == 0 else id % 3000),
        }

    async def __call__(self, request):
        path, _, ids = request.target.partition("?ids=")
        if path == "/ids":
            return Say(list(range(1, IDS + 1)))
        if ids:
            body = [self.item(id) for id in map(int, ids.split(",")) if id <= IDS]
        elif path.startswith("/products/"):
            id = int(path.split("/")[2])
            self.versions[id] += request.method == "PUT"
            body = self.item(id) if id <= IDS else None
        else:
            body = {"path": path, "user": request.get("Authorization"), "tenant": request.get("X-Tenant")}
        say = Say(json.dumps(body).encode(), 200 if body is not None else 404)
        if request.get("Accept-Encoding") == "gzip":
            say.body, say.headers = gzip.compress(say.body, 1), {"Content-Encoding": "gzip"}
        fault = self.rng.random()
        if fault < 0.05:
            await asyncio.sleep(2.5 if fault < 0.001 else fault)
        return Say("", 500) if fault > 0.99 else say.render("GET")[:-5] if fault > 0.98 else say


class Shopper:
    def __init__(self, pod, rng, tally, written):
        self.pod, self.rng, self.tally, self.written = pod, rng, tally, written

    def id(self):
        return min(int(self.rng.paretovariate(0.3)), IDS + self.rng.randrange(-IDS + 1, 1000))

    async def act(self, client):
        rng, id = self.rng, self.id()
        kind = rng.choices(
            ["read", "batch", "own", "unique", "write", "purge", "leave"], [50, 10, 10, 20, 5, 1, 2]
        )[0]
        ids = list(dict.fromkeys([id, *(self.id() for _ in range(5 * (kind == "batch")))]))
        floors = {id: self.written[id] for id in ids}
        headers = {"Accept-Encoding": rng.choice(["gzip", "identity"])}
        target = f"/products?ids={','.join(map(str, ids))}" if kind == "batch" else f"/products/{id}"
        if kind in ("own", "unique"):
            target = "/me" if kind == "own" else f"/page/{rng.getrandbits(60)}"
            headers["Authorization" if kind == "own" else "X-Tenant"] = str(rng.randrange(50))
        if kind == "purge":
            await self.pod.admin("POST", "/purge", {"tags": [f"product:{id}"], "soft": rng.random() < 0.5})
            return
        if kind == "leave":
            async with await self.pod.connect() as leaver:
                leaver.send("GET", target)
                await asyncio.sleep(0.001)
                leaver.writer.transport.abort()
            return
        reply = await client.request("PUT" if kind == "write" else "GET", target, headers)
        self.tally[reply.status] += 1
        if reply.status != 200:
            assert reply.status in (429, 500, 502, 503, 504) or (reply.status == 404 and id > IDS), reply
            return
        assert reply.get("Content-Encoding", headers["Accept-Encoding"]) == headers["Accept-Encoding"]
        body = json.loads(gzip.decompress(reply.body) if reply.get("Content-Encoding") else reply.body)
        if kind in ("own", "unique"):
            assert body == {
                "path": target,
                "user": headers.get("Authorization"),
                "tenant": headers.get("X-Tenant"),
            }
            return
        items = body if kind == "batch" else [body]
        assert [item["id"] for item in items] == [id for id in ids if id <= IDS]
        assert all(item["version"] >= floors[item["id"]] for item in items), (reply.fields, floors)
        if kind == "write":
            self.written[id] = max(self.written[id], body["version"])

    async def run(self, end):
        while time.monotonic() < end:
            async with await self.pod.connect() as client:
                # The origin may cut off a response that is passed on as it comes.
                with suppress(asyncio.IncompleteReadError):
                    for _ in range(50):
                        await self.act(client)
                        await asyncio.sleep(self.rng.uniform(0, 0.1))


async def disturb(server, pods, rng, end):
    while time.monotonic() < end - 20:
        await asyncio.sleep(10)
        fault = rng.choice(["flush", "freeze", "kill", "reload", "none"])
        if fault == "flush":
            server.client.flushall()
        elif fault == "reload":
            rng.choice(pods).process.send_signal(signal.SIGHUP)
        elif fault != "none":
            stop, resume = (server.freeze, server.thaw) if fault == "freeze" else (server.kill, server.start)
            stop()
            await asyncio.sleep(rng.uniform(0.5, 7))
            resume()


async def test_soak(fleet, origin, redis_server):
    rng, tally = random.Random(7), Counter()
    origin.handler = shop = Shop(rng)
    gate, batch = {"ids": f"{origin.url}/ids", "complete": True}, {"path": "/products", "id_field": "id"}
    routes = (
        product(
            ttl=5, stale_while_revalidate=5, stale_if_error=60, tags=["product:{id}"], gate=gate, batch=batch
        ),
        everything(name="me", path="/me", ttl=5, credentials="partition"),
        everything(ttl=20),
    )
    settings = {
        "origin": {"timeout": 2},
        "memory": {"size": "4MiB", "max_entry": "128KiB"},
        "redis": {"timeout": "250ms"},
    }
    pods = [await fleet(*routes, process=True, **settings) for _ in range(2)]
    at_rest = [(await pod.metric("tasks"), open_files(pod)) for pod in pods]
    end, sizes = time.monotonic() + SECONDS, []
    async with asyncio.TaskGroup() as group:
        group.create_task(disturb(redis_server, pods, rng, end))
        for pod in pods:
            written = Counter()
            for _ in range(12):
                group.create_task(Shopper(pod, rng, tally, written).run(end))
        while time.monotonic() < end:
            await asyncio.sleep(1)
            origin.requests.clear()
            sizes.append(max(map(memory_mib, pods)))

    for pod, (tasks, files) in zip(pods, at_rest, strict=True):
        for gauge in (
            "connections",
            "flights",
            "origin_in_flight",
            "queue_length",
            "leases_held",
            "buffered_bytes",
        ):

            async def is_zero(pod=pod, gauge=gauge):
                return not await pod.metric(gauge)

            await until(is_zero)

        async def is_at_rest(pod=pod, tasks=tasks, files=files):
            # redis-py keeps the connections that its pools opened at the busiest moment.
            return await pod.metric("tasks") <= tasks and open_files(pod) <= files + 16

        await until(is_at_rest)
        assert not [line for line in pod.lines if "exception" in line]
    await until(lambda: not redis_server.client.keys("*:lease"))
    quarter = len(sizes) // 4
    middle, last = median(sizes[quarter : 2 * quarter]), median(sizes[3 * quarter :])
    print(f"{dict(tally)}, {shop.versions.total()} writes; {middle:.1f} MiB, later {last:.1f}")
    assert tally[200] > 0.8 * tally.total()
    assert last < 1.05 * middle
