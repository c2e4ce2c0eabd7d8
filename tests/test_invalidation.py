"""No old value after a write or a purge."""

import asyncio
import random

import pytest

from proxy.local.invalidations import InvalidationIndex
from proxy.model import Change
from proxy.rules.labels import EVERYTHING
from tests.support.origin import Say, cacheable
from tests.support.routes import everything, product
from tests.support.shop import write_fresh_list
from tests.support.wire import chunk, read_chunk, request_bytes, until

UUID = "123e4567-e89b-12d3-a456-426614174000"


async def cached(pod, *targets, headers=None):
    return [(await pod.get(target, headers)).is_hit for target in targets]


@pytest.mark.parametrize(
    ("rule", "spellings", "other"),
    [
        ({"type": "int"}, ["7", "007", "%37", "7/", "7?lang=fr"], "8"),
        ({"type": "uuid"}, [UUID, UUID.upper()], UUID[:-1] + "1"),
    ],
)
async def test_a_write_ends_every_spelling_of_its_id_and_no_other(start, rule, spellings, other):
    pod = await start(product(id=rule))
    targets = [f"/products/{id}" for id in [*spellings, other]]
    await cached(pod, *targets)
    for written in targets[:-1]:
        await pod.request("PUT", written, {"Host": "another.test"})
        assert await cached(pod, *targets) == [False] * len(spellings) + [True]


async def test_an_id_in_the_query_is_its_own_resource(start):
    pod = await start(product(path="/item", id={"type": "int", "query": "id"}))
    targets = ("/item?id=7", "/item?x=1&id=07", "/item?id=8")
    await cached(pod, *targets)
    await pod.request("POST", "/item?id=7")
    assert await cached(pod, *targets) == [False, False, True]
    await pod.request("POST", "/item")
    assert await cached(pod, *targets) == [False] * 3


@pytest.mark.parametrize(
    ("configured", "status", "invalidates"),
    [
        (True, 204, True),
        (True, 303, True),
        (True, 500, True),
        (True, None, True),
        (True, 409, False),
        (False, 200, True),
        (False, 500, False),
    ],
)
async def test_which_outcomes_of_a_write_invalidate(start, origin, configured, status, invalidates):
    origin.handler = lambda request: cacheable() if request.method == "GET" else status and Say(status=status)
    pod = await start(*[everything()] * configured)
    await pod.get("/")
    await pod.request("PATCH", "/")
    assert await cached(pod, "/") == [not invalidates]


async def test_one_purge_ends_every_variant_and_host(start, origin):
    origin.handler = lambda _: cacheable(Vary="Accept-Language")
    pod, variants = await start(), [{"Accept-Language": "en"}, {"Accept-Language": "fr"}, {"Host": "b.test"}]
    for expected in (False, True):
        assert [(await pod.get("/a?b", headers)).is_hit for headers in variants] == [expected] * 3
    await pod.purge(paths=["/a"])
    assert [(await pod.get("/a?b", headers)).is_hit for headers in variants] == [False] * 3


@pytest.mark.parametrize(
    "field",
    [{"Cache-Groups": '"other", "sale"'}, {"Surrogate-Key": "other sale"}, {"Cache-Tag": "other, sale"}],
)
async def test_tags_from_the_origin(start, origin, field):
    origin.handler = lambda request: Say(headers=field if request.target == "/tagged" else None)
    pod = await start(everything())
    await cached(pod, "/tagged", "/plain")
    await pod.purge(tags=["sale"])
    assert await cached(pod, "/tagged", "/plain") == [False, True]


async def test_a_response_with_too_many_tags_is_not_stored(pods, origin):
    origin.handler = lambda _: Say(headers={"Surrogate-Key": " ".join(f"t{n}" for n in range(257))})
    assert (await (await pods(everything())).get("/")).cache_status.endswith("detail=too-many-tags")


async def test_tags_from_routes_and_from_a_writes_reply(start, origin):
    origin.handler = lambda request: Say(
        headers={"Cache-Group-Invalidation": '"product:8"'} if request.target == "/sync" else None
    )
    pod = await start(
        product(invalidates=["listings", "product:{id}"]),
        product(name="reviews", path="/products/{id}/reviews", tags=["product:{id}"]),
        everything(name="listing", path="/products", tags=["listings"]),
    )
    targets = ("/products", "/products/007/reviews", "/products/8/reviews")
    await cached(pod, *targets)
    await pod.request("PUT", "/products/7")
    assert await cached(pod, *targets) == [False, False, True]
    await pod.request("POST", "/sync")
    assert await cached(pod, *targets) == [True, True, False]


@pytest.mark.parametrize(
    "created", [Say("", 201, {"Location": "https://shop.test/products/9"}), Say({"data": {"id": 9}})]
)
async def test_a_creation_drops_the_cached_404(start, origin, created):
    origin.handler = lambda request: created if request.method == "POST" else Say("", 404)
    pod = await start(product(created_by={"path": "/products", "id_field": "data.id"}))
    await cached(pod, "/products/9", "/products/10")
    assert (await pod.request("POST", "/products")).status == created.status
    assert await cached(pod, "/products/9", "/products/10") == [False, True]


async def test_a_purged_value_does_not_come_back_as_stale(start, origin):
    pod = await start(everything(stale_if_error="1h", stale_while_revalidate="1h"))
    await pod.get("/")
    await pod.purge(all=True)
    origin.handler = lambda _: Say("down", 500)
    assert (await pod.get("/")).text == "down"


@pytest.mark.parametrize(("stale", "expected"), [("1h", ["1", "2"]), (None, ["2", "2"])])
async def test_a_soft_purge_only_expires(start, stale, expected):
    pod = await start(everything(stale_while_revalidate=stale))
    await pod.get("/")
    await pod.purge(paths=["/"], soft=True)
    first = (await pod.get("/")).text
    await pod.settle()
    assert [first, (await pod.get("/")).text] == expected


@pytest.mark.parametrize(
    "purge", [{"paths": ["/"]}, {"tags": ["t"]}, {"all": True}, {"paths": ["/"], "soft": True}]
)
async def test_a_stalled_fetch_neither_stores_nor_takes_waiters_after_a_purge(start, origin, purge):
    pod, release = await start(everything(tags=["t"])), origin.hold()
    early = pod.start_get("/")
    await origin.saw(1)
    origin.stop_holding()
    await pod.purge(**purge)
    assert (await pod.get("/")).text == "2"
    release.set()
    assert [(await early).text, (await pod.get("/")).text] == ["1", "2"]


async def test_a_tag_that_arrives_with_a_stalled_response_still_ends_it(start, origin):
    origin.handler = lambda request: Say(str(request.number), headers={"Cache-Tag": "late"})
    pod, release = await start(everything()), origin.hold()
    early = pod.start_get("/")
    await origin.saw(1)
    await pod.purge(tags=["late"])
    late = pod.start_get("/")
    await pod.waiting(2)
    release.set()
    assert [(await early).text, (await late).text, (await pod.get("/")).text] == ["1", "2", "2"]


@pytest.mark.parametrize("leave", ["close", "reset"])
async def test_a_write_invalidates_although_its_client_left(start, origin, leave):
    pod = await start(everything())
    await pod.get("/")
    release, client = origin.hold(), await pod.connect()
    client.send("PUT", "/", body="new")
    await origin.saw(2)
    getattr(client, leave)()
    release.set()
    await until(lambda: pod.metric("invalidations_total"))
    assert await cached(pod, "/") == [False]


async def test_a_write_that_commits_after_its_head_invalidates_again(start, origin):
    commit = asyncio.Event()

    async def stream(request):
        request.writer.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
        await commit.wait()
        return chunk(b"")

    origin.handler = lambda request: stream(request) if request.method == "PUT" else Say()
    pod = await start(everything())
    async with await pod.connect() as client:
        client.send("PUT", "/")
        await client.head()
        await pod.get("/")
        commit.set()
        assert await read_chunk(client.reader) == b""
    assert await cached(pod, "/") == [False]


async def test_a_value_fetched_within_replica_lag_lives_only_that_long(start, clock):
    pod = await start(everything(replica_lag=10, stale_while_revalidate="1h"))
    await pod.request("PUT", "/")
    assert await cached(pod, "/", "/") == [False, True]
    clock.advance(10)
    assert await cached(pod, "/") == [False]
    clock.advance(30)
    assert await cached(pod, "/") == [True]


async def test_a_write_that_timed_out_opens_a_window(start, origin, clock):
    pod = await start(everything(), origin={"timeout": "1s"})
    origin.hold()
    assert (await pod.request("PUT", "/")).status == 504
    origin.stop_holding()
    await pod.get("/")
    clock.advance(1)
    assert await cached(pod, "/", "/") == [False, True]


async def test_a_write_to_a_partitioned_path_ends_it_for_the_users_other_credentials_too(start):
    pod = await start(
        everything(name="me", path="/users/me", credentials="partition"), product(credentials="partition")
    )
    ann, phone = {"Cookie": "session=ann"}, {"Cookie": "session=ann-on-her-phone"}
    for target in ("/users/me", "/products/1"):
        await cached(pod, target, headers=ann)
        await cached(pod, target, headers=phone)
        await pod.request("PUT", target, ann | {"X-CSRF-Token": "only-on-writes"})
        assert [*await cached(pod, target, headers=ann), *await cached(pod, target, headers=phone)] == [
            False,
            False,
        ]


async def test_forgetting_old_invalidations_never_revives_an_entry(pods):
    pod = await pods(everything())
    await cached(pod, "/purged", "/busy")
    await pod.purge(paths=["/purged"])
    for round in range(25):
        await pod.purge(tags=[f"{round}-{n}" for n in range(10_000)])
        assert await cached(pod, "/busy") == [True]
    assert await cached(pod, "/purged") == [False]


@pytest.mark.parametrize("spelling", ["+7", "7%20", "7.0", "7.json"])
async def test_a_write_to_an_invalid_id_ends_the_item_that_it_may_mean(pods, spelling):
    pod = await pods(product())
    await cached(pod, "/products/7", "/products/8")
    await pod.request("PUT", f"/products/{spelling}")
    assert await cached(pod, "/products/7", "/products/8") == [False, True]


@pytest.mark.parametrize("reply", [Say("", 201, {"Location": "/products/5"}), Say("", 500), None])
async def test_a_creation_ends_the_listings_whatever_its_reply_names(pods, origin, reply):
    origin.handler = lambda request: reply if request.method == "POST" else Say()
    created_by = {"path": "/products", "id_field": "id"}
    pod = await pods(product(invalidates=["lists"], created_by=created_by), everything(tags=["lists"]))
    await pod.get("/sale")
    await pod.request("POST", "/products")
    assert await cached(pod, "/sale") == [False]


@pytest.mark.parametrize(("route", "enabled"), [({"mode": "shadow"}, True), ({}, False)])
async def test_an_overridden_get_invalidates_in_every_mode(pods, route, enabled):
    pod = await pods(product(invalidates=["lists"], **route), everything(tags=["lists"]))
    await pod.get("/sale")
    await pod.admin("PUT", "/cache", {"enabled": enabled})
    await pod.get("/products/1", {"X-HTTP-Method-Override": "PUT"})
    await pod.admin("PUT", "/cache", {"enabled": True})
    assert await cached(pod, "/sale") == [False]


@pytest.mark.parametrize("leaves_before_the_head", [True, False])
async def test_a_streamed_write_is_heard_out_when_its_client_leaves(pods, origin, leaves_before_the_head):
    begin, commit = asyncio.Event(), asyncio.Event()

    async def stream(request):
        await begin.wait()
        request.writer.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
        await commit.wait()
        return chunk(b"done") + chunk(b"")

    origin.handler = lambda request: stream(request) if request.method == "PUT" else Say()
    pod = await pods(everything())
    client = await pod.connect()
    client.send("PUT", "/")
    await origin.saw(1)
    if not leaves_before_the_head:
        begin.set()
        await client.head()
    client.reset()
    await until(lambda: not pod.app.port.connections)
    begin.set()
    await until(lambda: pod.metric("invalidations_total"))
    assert (await cached(pod, "/", "/"), origin.requests[0].reader.at_eof()) == ([False, True], False)
    commit.set()
    await until(lambda: pod.app.cache.index.position == 2)
    assert await cached(pod, "/") == [False]


async def test_a_write_cut_off_by_a_drain_reaches_the_other_pods(fleet, origin):
    leaving = await fleet(product(consistency="strict"), process=True, drain={"timeout": "100ms"})
    staying = await fleet(product(consistency="strict"))
    await staying.get("/products/1")
    origin.hold()
    async with await leaving.connect() as client:
        client.send("PUT", "/products/1")
        await origin.saw(2)
        origin.stop_holding()
        await leaving.stop()
    assert await cached(staying, "/products/1") == [False]


async def test_an_unclosed_group_name_still_counts(pods, origin):
    origin.handler = lambda _: Say(headers={"Cache-Groups": '"' + '\\"' * 30_000})
    pod = await pods(everything())
    await pod.get("/")
    await pod.purge(tags=['"' * 30_000])
    assert await cached(pod, "/") == [False]


async def test_a_dropped_upload_does_not_put_a_gate_in_doubt(pods, origin, tmp_path):
    write_fresh_list(tmp_path / "ids.txt", "1\n")
    origin.reads_bodies, _ = False, origin.hold()
    pod = await pods(product(gate={"ids": "ids.txt", "complete": True}))
    async with await pod.connect() as client:
        client.send("POST", "/products", {"Content-Length": 100})
        await origin.saw(1)
    await until(lambda: pod.metric("invalidations_total"))
    assert await pod.metric("gate_current") == 1


async def test_a_chunked_write_that_arrived_whole_survives_a_reset(pods, origin, monkeypatch):
    pod, gone = await pods(everything()), asyncio.Event()
    connect = pod.app.upstream.client._connect

    async def connect_late():
        await gone.wait()
        return await connect()

    monkeypatch.setattr(pod.app.upstream.client, "_connect", connect_late)
    client = await pod.connect()
    client.write(request_bytes("PUT", "/", {"Transfer-Encoding": "chunked"}) + chunk(b"new") + chunk(b""))
    await pod.waiting(1)
    client.reset()
    await until(lambda: not pod.app.port.connections)
    gone.set()
    await origin.saw(1)
    assert origin.requests[0].body == b"new"


async def test_a_write_with_a_broken_answer_invalidates_without_a_route(start, origin):
    def handler(request):
        if request.method == "PUT":
            request.writer.write(b"HTTP/1.1 two hundred\r\n\r\n")
        return cacheable(str(request.number))

    origin.handler, pod = handler, await start()
    assert [(await pod.get("/things/1")).text for _ in range(2)] == ["1", "1"]
    assert (await pod.request("PUT", "/things/1")).status == 502
    assert (await pod.get("/things/1")).text == "3"


@pytest.mark.parametrize("seed", range(5))
def test_the_quick_look_for_a_change_agrees_with_the_full_one(seed):
    chance, index, names = random.Random(seed), InvalidationIndex(5, capacity=12), range(2, 80, 2)
    for now in range(300):
        kind = chance.random()
        named = (EVERYTHING,) if kind < 0.01 else tuple(chance.sample(names, 2))
        index.apply(Change(now, named, soft=kind > 0.97))
        if 0.5 < kind < 0.52:
            index.note_loss(now, now)
        for position in range(max(0, index.position - 20), index.position + 1):
            labels = chance.sample(names, 3)
            assert index.has_changed(labels, position) == (index.last_change(labels) > position)
