"""The kill switch, warm-up and the origin's limit, across a fleet."""

import asyncio
import random

from tests.support.fleets import get_all, in_step, reaches, several, stored
from tests.support.origin import Say
from tests.support.routes import product
from tests.support.wire import until


async def switch(pod, enabled):
    assert (await pod.admin("PUT", "/cache", {"enabled": enabled})).status == 200


async def test_the_kill_switch_is_fleet_wide_and_survives_a_flush(fleet, shop, redis_server):
    first, second = await several(fleet, 2, product())
    await second.get("/products/1")
    await switch(first, False)
    await reaches([second], "cache_enabled", 0)
    assert not (await second.get("/products/1")).is_hit
    await first.request("PUT", "/products/1", body="")
    await first.stop()
    redis_server.client.flushall()
    await in_step(second)
    newcomer = await fleet(product())
    assert await newcomer.metric("cache_enabled") == await second.metric("cache_enabled") == 0
    await switch(newcomer, True)
    await reaches([second], "cache_enabled", 1)
    replies = await get_all(second, ["/products/1"] * 2)
    assert replies[1].is_hit and [reply.json["version"] for reply in replies] == [2, 2]


async def test_the_kill_switch_outlives_every_pod(fleet):
    first = await fleet(product())
    await switch(first, False)
    await first.stop()
    assert await (await fleet(product())).metric("cache_enabled") == 0


async def test_a_warm_list_is_fetched_once_for_the_fleet(fleet, origin, tmp_path):
    targets = [f"/products/{id}" for id in range(1, 41)]
    (tmp_path / "paths.txt").write_text("\n".join(targets))
    route = product(warm={"paths": "paths.txt", "headers": {"Host": "shop.test"}, "rate": 1000})
    for pod in [*await several(fleet, 3, route), await fleet(route)]:
        assert all(reply.cache_status.endswith("detail=memory") for reply in await get_all(pod, targets))
    assert sorted(origin.targets) == sorted(targets)


async def test_a_new_pod_preloads_the_hot_keys_that_are_still_valid(fleet, origin, redis_server):
    leaving, staying = await several(fleet, 2, product())
    await get_all(leaving, ["/products/1"] * 300 + ["/products/2"] * 300)
    await stored(redis_server, 2)
    await leaving.stop()
    await staying.purge(paths=["/products/2"])
    newcomer = await fleet(product())
    assert await newcomer.metric("memory_entries") == 1
    assert (await newcomer.get("/products/1")).cache_status.endswith("detail=memory")
    assert (await newcomer.get("/products/2")).text == "3"


async def test_a_flush_and_a_restart_of_every_pod_keep_the_origin_within_its_limit(
    fleet, origin, redis_server
):
    async def slowly(request):
        await asyncio.sleep(0.02)
        return Say(request.target)

    origin.handler = slowly
    fleet.settings["origin"] = {"max_concurrency": 4, "queue": {"wait": 60}}
    pods, stop = await several(fleet, 3, product()), asyncio.Event()
    asking = dict.fromkeys(pods, 0)

    async def client(random):
        while not stop.is_set():
            pod, target = random.choice(pods), f"/products/{random.randint(1, 2000)}"
            asking[pod] += 1
            assert (await pod.get(target)).text == target
            asking[pod] -= 1

    clients = asyncio.gather(*(client(random.Random(seed)) for seed in range(60)))
    try:
        await origin.saw(100)
        redis_server.client.flushall()
        for _ in range(3):
            old = pods.pop(0)
            await until(lambda old=old: not asking[old])
            await old.stop()
            asking[new := await fleet(product())] = 0
            pods.append(new)
            await origin.saw(origin.count + 100)
    finally:
        stop.set()
        await clients
    assert 4 < origin.peak <= 3 * 4
