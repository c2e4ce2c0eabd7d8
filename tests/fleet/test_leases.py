import asyncio

import pytest

from proxy.fleet import entries
from proxy.fleet.formats import decode_entry
from proxy.outcomes import Retry
from tests.support.fleets import from_redis, reaches, several, stored, timed
from tests.support.origin import Say, cacheable
from tests.support.routes import product
from tests.support.wire import until


@pytest.fixture
def no_polling(monkeypatch):
    """A waiter then ends only if the release wakes it."""
    monkeypatch.setattr(entries, "POLL_EVERY", 600)


async def held_on_first(origin, first, *others, each=3):
    """One request whose fetch is held, and more on other pods that wait for its lease."""
    release = origin.hold()
    leader = first.start_get("/products/1")
    await origin.saw(1)
    origin.stop_holding()
    waiters = [pod.start_get("/products/1") for pod in others for _ in range(each)]
    for pod in others:
        await pod.waiting(each)
    await reaches(others, "leases_total", len(others), result="waited")
    return release, leader, asyncio.gather(*waiters)


def lease_of(redis_server):
    [name] = redis_server.client.keys("*:lease")
    return name


async def test_the_release_wakes_waiters_on_other_pods(fleet, origin, no_polling):
    release, leader, waiters = await held_on_first(origin, *await several(fleet, 3, product()))
    release.set()
    assert (await leader).text == "1"
    for reply in await waiters:
        assert reply.text == "1" and "collapsed; " in reply.cache_status
    assert origin.count == 1


@pytest.mark.parametrize(
    "headers", [{"Cache-Control": "private"}, {"Cache-Control": "no-store"}, {"Set-Cookie": "a=b"}]
)
async def test_an_unshareable_answer_releases_all_waiters_at_once(fleet, origin, no_polling, headers):
    origin.handler = lambda request: Say(str(request.number), headers=headers)
    release, leader, waiters = await held_on_first(origin, *await several(fleet, 3, product()))
    second_round = origin.hold()
    release.set()
    await origin.saw(7)  # all six are at the origin together
    second_round.set()
    assert sorted(reply.text for reply in [await leader, *await waiters]) == list("1234567")


@pytest.mark.parametrize(("answer", "status"), [(Say("broken", 503), 503), (b"not HTTP\r\n\r\n", 502)])
async def test_a_failure_on_two_pods_is_shared_and_not_remembered(fleet, origin, no_polling, answer, status):
    origin.handler = lambda request: answer
    pods = await several(fleet, 5, product())
    release, leader, waiters = await held_on_first(origin, *pods)
    release.set()
    assert {reply.status for reply in [await leader, *await waiters]} == {status}
    assert origin.count == 2
    origin.handler = lambda request: Say("mended")
    assert (await pods[1].get("/products/1")).text == "mended"


async def test_one_successor_follows_a_killed_holder(fleet, origin, redis_server):
    holder, others = await fleet(product(), process=True), await several(fleet, 4, product())
    _, leader, waiters = await held_on_first(origin, holder, *others, each=10)
    assert 0 < redis_server.client.pttl(lease_of(redis_server)) <= 2000
    holder.process.kill()
    with timed("from the holder's death until all waiters are answered"):
        assert {reply.text for reply in await waiters} == {"2"}
    assert origin.count == 2
    with pytest.raises((OSError, asyncio.IncompleteReadError)):
        await leader


async def test_a_lease_is_renewed_while_its_fetch_lives(fleet, origin, redis_server):
    release, leader, waiters = await held_on_first(origin, *await several(fleet, 2, product()))
    lease, admin = lease_of(redis_server), redis_server.client
    admin.persist(lease)
    await until(lambda: admin.pttl(lease) > 0)
    release.set()
    assert {reply.text for reply in [await leader, *await waiters]} == {"1"}
    await stored(redis_server)


async def test_a_holder_does_not_release_its_successors_lease(fleet, origin, redis_server):
    pod, admin = await fleet(product()), redis_server.client
    release = origin.hold()
    request = pod.start_get("/products/1")
    await origin.saw(1)
    lease = lease_of(redis_server)
    admin.hset(lease, "owner", "successor")
    admin.persist(lease)
    release.set()
    await request
    await until(lambda: admin.exists(lease.removesuffix(b":lease")))
    assert admin.hget(lease, "owner") == b"successor"


async def test_a_pod_does_not_wait_for_a_lease_that_it_left_behind(fleet, origin, redis_server):
    pod, admin = await fleet(product()), redis_server.client
    release = origin.hold()
    request = pod.start_get("/products/1")
    await origin.saw(1)
    lease = lease_of(redis_server)
    fields = admin.hgetall(lease)
    release.set()
    await request
    admin.delete(*await stored(redis_server))
    admin.hset(lease, mapping=fields)  # as if the release had never arrived
    pod.app.cache.memory.shrink(0)
    assert (await pod.get("/products/1")).text == "2"
    assert await pod.metric("leases_total", result="waited") == 0


async def test_nobody_waits_for_a_fetch_that_began_before_a_purge(fleet, origin, redis_server):
    first, second, third = await several(fleet, 3, product())
    release = origin.hold()
    stalled = first.start_get("/products/1")
    await origin.saw(1)
    origin.stop_holding()
    await second.purge(paths=["/products/1"])
    assert (await second.get("/products/1")).text == "2"
    release.set()
    assert (await stalled).text == "1"
    await third.purge(tags=["barrier"])
    assert [(await pod.get("/products/1")).text for pod in (third, second, first)] == ["2"] * 3


async def test_waiters_fetch_for_themselves_when_redis_cannot_store(fleet, origin, redis_server, no_polling):
    release, leader, waiters = await held_on_first(origin, *await several(fleet, 3, product()))
    redis_server.client.config_set("maxmemory", 1)
    release.set()
    assert {reply.status for reply in [await leader, *await waiters]} == {200}
    assert origin.count == 3


@pytest.mark.parametrize("is_full", [False, True])
async def test_leases_that_share_a_script_each_get_their_own_result(fleet, origin, redis_server, is_full):
    origin.handler = lambda request: cacheable(request.target, Vary="Accept" * request.target.endswith("0"))
    first, second = await several(fleet, 2, product(), origin={"max_concurrency": 80})
    targets, release = [f"/products/{id}" for id in range(1, 81)], origin.hold()
    requests = [first.start_get(target) for target in targets]
    await origin.saw(80)
    redis_server.client.config_set("maxmemory", int(is_full))
    release.set()
    await asyncio.gather(*requests)
    await until(lambda: not redis_server.client.keys("*:lease"))
    assert len(redis_server.client.keys("shop:product:*")) == (0 if is_full else 88)
    assert [reply.text for reply in await asyncio.gather(*map(second.get, targets))] == targets
    assert origin.count == (160 if is_full else 80)


async def test_large_entries_stored_at_once_do_not_empty_a_small_redis(fleet, redis_server):
    pod, redis = await fleet(product()), redis_server.client
    redis.config_set("maxmemory-policy", "volatile-ttl", "maxmemory", "25mb")
    for name in (f"shop:product:{number}" for number in range(32)):
        pod.app.fleet.entries.leases.release(name, "owner", Retry(), [(name, bytes(900_000), 60_000)])
    await until(lambda: len(redis.keys("shop:product:*")) > 16)
    assert await pod.metric("redis_epochs_total") == 0


async def test_a_release_comes_before_the_next_acquiring_in_the_same_turn(fleet):
    leases = (await fleet(product())).app.fleet.entries.leases
    owner = await leases.acquire("shop:{y}", (1, 1))

    async def release():
        leases.release("shop:{y}", owner, Retry(), [("shop:{y}", b"value", 60_000)])

    other, _, found = await asyncio.gather(
        leases.acquire("shop:{x}", (1, 1)), release(), leases.acquire("shop:{y}", (1, 1))
    )
    leases.release("shop:{x}", other, Retry(), [])
    assert found == b"value"


async def test_waiters_fetch_once_per_pod_when_redis_dies(fleet, origin, redis_server):
    release, leader, waiters = await held_on_first(origin, *await several(fleet, 3, product()))
    redis_server.kill()
    assert {reply.text for reply in await waiters} == {"2", "3"}
    release.set()
    assert (await leader).text == "1"


async def test_a_waiter_gets_its_own_variant(fleet, origin):
    origin.handler = lambda request: cacheable(request.get("X-Size"), Vary="X-Size")
    first, second = await several(fleet, 2)
    release = origin.hold()
    small = first.start_get("/hat", {"X-Size": "small"})
    await origin.saw(1)
    others = [second.start_get("/hat", {"X-Size": size}) for size in ("large", "small")]
    await second.waiting(2)
    await reaches([second], "leases_total", 1, result="waited")
    release.set()
    assert [reply.text for reply in await asyncio.gather(small, *others)] == ["small", "large", "small"]
    assert origin.count == 2


async def test_one_pod_refreshes_a_hot_key_early(fleet, origin, redis_server, clock):
    pods = await several(fleet, 4, product(ttl=1000))
    for pod in pods * 3:
        await pod.get("/products/1")
    [entry] = [decode_entry(redis_server.client.get(name))[2] for name in await stored(redis_server)]
    clock.advance(entry.refresh_at - clock())
    release = origin.hold()
    for pod in pods:
        reply = await pod.get("/products/1")
        assert reply.text == "1" and reply.is_hit
    await reaches(pods, "refreshes_total", 4)
    await origin.saw(2)
    release.set()
    for pod in pods:
        await pod.settle()
        assert (await pod.get("/products/1")).text == "2"
    assert origin.count == 2


async def test_clients_that_leave_do_not_mix_up_replies(relayed, shop, redis_server):
    shop.stock(100)
    writer, reader = await several(relayed, 2, product())
    targets = {id: f"/products/{id}" for id in shop.versions}
    await asyncio.gather(*map(writer.get, targets.values()))
    await stored(redis_server, 100)
    reader.relay.hold()
    requests = {id: reader.start_get(target) for id, target in targets.items()}
    await reader.waiting(100)
    for id in range(1, 101, 2):
        requests.pop(id).cancel()
    reader.relay.heal()
    for id, request in requests.items():
        assert from_redis(await request) and request.result().json["id"] == id


async def test_a_read_that_times_out_does_not_answer_a_later_one(relayed, shop, redis_server):
    writer, reader = await relayed(product()), await relayed(product(), redis={"timeout": "250ms"})
    for id in shop.versions:
        await writer.get(f"/products/{id}")
    await stored(redis_server, 10)
    reader.relay.hold()
    assert (await reader.get("/products/1")).json["id"] == 1
    reader.relay.heal()
    await reaches([reader], "redis_up", 1)
    assert [(await reader.get(f"/products/{id}")).json["id"] for id in shop.versions] == [*shop.versions]
