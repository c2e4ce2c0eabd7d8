"""Concurrent misses cause one fetch, and waiters get only what the cache could have given them."""

import asyncio

import pytest

from tests.support.origin import Say, cacheable
from tests.support.routes import everything
from tests.support.wire import chunk, until


async def together(pod, origin, header_sets):
    """Sends the requests so that the first leads a flight and the rest have joined before it ends."""
    release, seen = origin.hold(), origin.count
    first = pod.start_get("/", header_sets[0])
    await origin.saw(seen + 1)
    rest = [pod.start_get("/", headers) for headers in header_sets[1:]]
    await pod.waiting(len(header_sets))
    release.set()
    return await asyncio.gather(first, *rest)


async def test_800_concurrent_requests_cause_one_fetch(start, origin):
    pod = await start(everything())
    replies = await together(pod, origin, [{}] * 800)
    assert ({reply.text for reply in replies}, origin.count) == ({"1"}, 1)
    assert sum("collapsed" in reply.cache_status for reply in replies) == 799
    assert await pod.metric("requests_total", outcome="coalesced") == 799


@pytest.mark.parametrize(
    "headers",
    [
        *({"Cache-Control": control} for control in ("private", "no-store", "no-cache", "max-age=0")),
        {"Cache-Control": "no-cache", "ETag": '"v"'},
        {"Set-Cookie": "a=1"},
        {"Vary": "*"},
    ],
)
async def test_an_unshareable_response_reaches_one_client(start, origin, headers):
    origin.handler = lambda request: Say(str(request.number), headers=headers)
    replies = await together(await start(everything()), origin, [{}] * 10)
    assert len({reply.text for reply in replies}) == 10


async def test_waiters_are_released_together_and_later_requests_do_not_queue(start, origin):
    origin.handler = lambda _: cacheable("x", "no-store")
    pod = await start(everything())
    first = origin.hold()
    requests = [pod.start_get("/") for _ in range(20)]
    await pod.waiting(20)
    await origin.saw(1)
    for release, count in ((first, 20), (None, 40)):
        rest = origin.hold()
        if release:
            release.set()
        else:
            requests = [pod.start_get("/") for _ in range(20)]
        await origin.saw(count)  # all are at the origin at once
        rest.set()
        assert {reply.status for reply in await asyncio.gather(*requests)} == {200}


async def test_a_key_that_becomes_cacheable_is_stored_at_once(start, origin):
    origin.handler = lambda request: cacheable(
        str(request.number), "no-store" if request.number == 1 else "max-age=60"
    )
    pod = await start()
    assert [(await pod.get("/")).text for _ in range(3)] == ["1", "2", "2"]


async def test_the_first_client_may_leave(start, origin):
    pod, release = await start(everything()), origin.hold()
    first = await pod.connect()
    first.send("GET", "/")
    await origin.saw(1)
    waiters = [pod.start_get("/") for _ in range(20)]
    await pod.waiting(21)
    first.reset()
    release.set()
    assert ([reply.text for reply in await asyncio.gather(*waiters)], origin.count) == (["1"] * 20, 1)


async def test_waiters_get_their_own_variant_with_one_fetch_each(start, origin):
    origin.handler = lambda request: cacheable(request.get("X-Lang"), Vary="X-Lang")
    languages = ["en", "fr", "de"] * 5
    replies = await together(await start(), origin, [{"X-Lang": language} for language in languages])
    assert ([reply.text for reply in replies], origin.count) == (languages, 3)


@pytest.mark.parametrize(("failure", "status"), [(None, 502), (Say("busy", 503), 503)])
async def test_a_failure_is_shared_and_not_remembered(start, origin, failure, status):
    origin.handler = lambda _: failure
    pod = await start(everything())
    assert ({reply.status for reply in await together(pod, origin, [{}] * 10)}, origin.count) == ({status}, 1)
    origin.handler = lambda _: Say("back")
    assert ({reply.text for reply in await together(pod, origin, [{}] * 10)}, origin.count) == ({"back"}, 2)


@pytest.mark.parametrize(("routes", "headers"), [([], None), ([everything()], {"Set-Cookie": "a=1"})])
async def test_an_error_page_that_may_be_private_reaches_no_waiter(start, origin, routes, headers):
    origin.handler = lambda _: Say("the leader's secret", 500, headers)
    _, waiter = await together(await start(*routes), origin, [{}, {}])
    assert (waiter.status, "secret" in waiter.text, waiter.get("Set-Cookie")) == (500, False, None)


async def test_one_users_error_does_not_fail_another(start, origin):
    origin.handler = lambda request: Say("", 500 if request.get("Cookie") == "user=broken" else 200)
    replies = await together(await start(), origin, [{"Cookie": "user=broken"}, {"Cookie": "user=fine"}])
    assert [reply.status for reply in replies] == [500, 200]


async def test_waiters_past_the_limit_are_refused(start, origin):
    pod, release = await start(everything(), limits={"waiters": 3}), origin.hold()
    admitted = [pod.start_get("/") for _ in range(4)]
    await pod.waiting(4)
    refused = await pod.get("/")
    release.set()
    assert (refused.status, "too many waiters" in refused.get("Proxy-Status")) == (503, True)
    assert {reply.text for reply in await asyncio.gather(*admitted)} == {"1"}


async def test_one_slow_body_does_not_make_a_key_uncacheable_for_good(pods, origin, clock, monkeypatch):
    async def in_two_parts(request):
        request.writer.write(b"HTTP/1.1 200 OK\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n\r\n")
        await until(lambda: any(connection.on_gone for connection in pod.app.port.connections))
        return chunk(b"late") + chunk(b"")

    monkeypatch.setattr("proxy.service.upstream.STREAM_AFTER", 0.01)
    origin.handler, pod = in_two_parts, await pods(everything(ttl="1h"))
    for reason in ("stream", "unread", "stream"):
        assert (await pod.get("/")).cache_status.endswith(f"detail={reason}")
        clock.advance(40)


async def test_304s_for_lone_fetches_do_not_keep_a_key_uncacheable(pods, origin, clock):
    def answer(request):
        status = 403 if request.number == 1 else 304 if request.get("If-None-Match") else 200
        return Say("", status, {"ETag": '"v"'})

    origin.handler, pod = answer, await pods(everything(ttl="1h"))
    for _ in range(8):
        await pod.get("/", {"If-None-Match": '"v"'})
        clock.advance(40)
    assert origin.count == 3
