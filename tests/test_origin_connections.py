"""Connections to the origin are used again, and no bytes of one exchange ever reach another."""

import asyncio

import pytest

from proxy.model import Request
from proxy.origin import aiohttp_adapter
from proxy.origin.lane import MAX_SIZE, ResponseLane
from proxy.rules.keys import Keyer
from tests.fuzz.responses import SEEDS
from tests.support.origin import Say
from tests.support.routes import everything
from tests.support.wire import until

STRAY = b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nstray"


def idle(pod):
    return list(pod.app.upstream.client._pool._idle)


async def test_one_connection_serves_small_large_and_bodiless_answers_in_turn(pods, origin):
    sizes = [1, 300_000, 0, 2]
    origin.handler = lambda request: Say("x" * int(request.target[1:]))
    pod = await pods()
    before = origin.connections
    for size in sizes:
        assert (await pod.get(f"/{size}")).text == "x" * size
        assert (await pod.request("HEAD", f"/{size}")).get("Content-Length") == str(size)
    assert origin.connections - before <= 2  # the pod also tries whether the origin is up


@pytest.mark.parametrize("stray", [STRAY, STRAY[:20]])
async def test_bytes_on_an_idle_connection_answer_no_later_request(pods, origin, stray):
    pod = await pods()
    await pod.get("/")
    origin.requests[0].writer.write(stray)
    await until(lambda: not idle(pod))
    assert (await pod.get("/")).text == "2"


@pytest.mark.parametrize("stray", [STRAY, b"HTTP/1.1 200 OK\r\nX-Stray: 1\r\n"])
async def test_bytes_after_a_response_answer_no_later_request(pods, origin, stray):
    class Overlong(Say):
        def render(self, method):
            return super().render(method) + stray

    origin.handler = lambda request: (Overlong if request.number == 1 else Say)(str(request.number))
    pod = await pods()
    replies = [await pod.get("/") for _ in range(2)]
    assert [(reply.text, reply.get("X-Stray")) for reply in replies] == [("1", None), ("2", None)]


@pytest.mark.parametrize("mishap", ["stray bytes", "a close"])
async def test_a_write_that_has_not_left_a_spoiled_connection_goes_on_a_new_one(
    pods, origin, monkeypatch, mishap
):
    pod = await pods()
    await pod.get("/")
    [connection] = idle(pod)
    send = connection.send

    def send_and_spoil(data, is_head):
        taken = send(data, is_head=is_head)
        if mishap == "a close":
            connection.protocol.transport.close()
        else:
            origin.requests[0].writer.write(STRAY)
        return taken

    monkeypatch.setattr(connection, "send", send_and_spoil)
    assert (await pod.request("POST", "/orders", body="one")).text == "2"
    assert [request.body for request in origin.requests[1:]] == [b"one"]


@pytest.mark.parametrize("method", ["GET", "HEAD", "POST"])
async def test_a_refusal_that_comes_with_the_connection_is_the_answer(pods, origin, monkeypatch, method):
    pod = await pods(origin={"timeout": "2s"})
    connector = pod.app.upstream.client._pool._connector
    connect = connector.connect

    async def refuse(reader, writer):
        writer.write(Say("busy", 503).render("GET"))
        await reader.read()

    async def connect_and_hear(*arguments):
        opened = await connect(*arguments)
        await until(lambda: opened.protocol.should_close)
        return opened

    monkeypatch.setattr(origin, "_exchange", refuse)
    monkeypatch.setattr(connector, "connect", connect_and_hear)
    assert (await pod.request(method, "/")).status == 503
    assert not idle(pod)


@pytest.mark.parametrize("ending", ["cancelled", "malformed"])
async def test_an_exchange_that_ends_after_an_interim_response_leaves_no_answer_behind(pods, origin, ending):
    def hint(request):
        field = b"Transfer-Encoding: gzip" if ending == "malformed" else b"Link: </a.css>"
        if request.number == 1:
            request.writer.write(b"HTTP/1.1 103 Early Hints\r\n%b\r\n\r\n" % field)
        return Say(request.target)

    origin.handler, pod, held = hint, await pods(), origin.hold()
    if ending == "malformed":
        assert (await pod.get("/first")).status == 502
    else:  # as the deadline of a preflight does
        request = Request(b"GET", b"/first", (), (), on_interim=lambda *_: sending.cancel())
        sending = asyncio.create_task(pod.app.upstream.client.send("unmatched", request))
        await asyncio.wait([sending])
    origin.stop_holding()
    second = pod.start_get("/second")
    await until(lambda: origin.count == 2 or origin.requests[0].reader._buffer)
    held.set()
    assert (await second).text == "/second"


async def test_a_percent_sign_in_a_header_stays_text(start, origin):
    await (await start()).get("/%b", {"X-%b%d": "%s"})
    assert (origin.requests[0].target, origin.requests[0].get("X-%b%d")) == ("/%b", "%s")


def test_the_lane_takes_sized_chunked_and_bodiless_responses():
    taken = [getattr(whole, "body", whole) for whole in map(ResponseLane().take, SEEDS)]
    assert taken == [b'{"id":7}', b"abc", [SEEDS[2]], b"", b""]


SIZED_HEAD = b"HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\n"


@pytest.fixture
async def half_answered(pods, origin):
    """Starts a request, and gives its reply to come and the origin's socket once the pod has these bytes."""
    pod = await pods()
    await pod.get("/")
    [connection] = idle(pod)

    async def begin(first):
        origin.hold()
        reply = pod.start_get("/")
        await until(lambda: origin.count == 2)
        origin.requests[1].writer.write(first)
        await until(lambda: connection._patience or connection.protocol.should_close)
        return reply, origin.requests[1].writer

    begin.connection = connection
    return begin


@pytest.mark.parametrize("patience", [0, 60])
@pytest.mark.parametrize(
    ("first", "rest"),
    [
        (SIZED_HEAD, b"abcd"),
        (SIZED_HEAD + b"ab", b"cd"),
        (b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nabcd\r\n", b"0\r\n\r\n"),
        (b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nabcd\r\n", b"0\r\nX-Sum: 1\r\n\r\n"),
        (b"HTTP/1.1 200 OK\r\n\r\nabcd", b""),
    ],
)
async def test_a_response_in_pieces_arrives_whole(half_answered, monkeypatch, patience, first, rest):
    monkeypatch.setattr(aiohttp_adapter, "PATIENCE", patience)
    reply, writer = await half_answered(first)
    writer.write(rest) if rest else writer.close()
    assert (await reply).text == "abcd"


async def test_a_response_that_breaks_off_while_the_rest_is_awaited_is_not_passed_as_whole(
    half_answered, origin, monkeypatch
):
    monkeypatch.setattr(aiohttp_adapter, "PATIENCE", 60)
    reply, writer = await half_answered(SIZED_HEAD + b"ab")
    writer.close()
    with pytest.raises(asyncio.IncompleteReadError):
        await reply
    assert origin.count == 2


@pytest.mark.parametrize("ending", ["too large", "too slow", "trailers", "closed"])
async def test_large_pieces_that_the_lane_gives_up_on_all_arrive(half_answered, monkeypatch, ending):
    monkeypatch.setattr(aiohttp_adapter, "PATIENCE", 60)
    framing = b"" if ending == "closed" else b"Transfer-Encoding: chunked\r\n"
    reply, writer = await half_answered(b"HTTP/1.1 200 OK\r\n%b\r\n" % framing)
    connection, parts = half_answered.connection, [bytes([n]) * 20_000 for n in b"abcde"]
    parts = parts if ending == "too large" else parts[:3]
    for part in parts:
        size = connection._lane._size
        writer.write(b"%x\r\n%b\r\n" % (len(part), part) if framing else part)
        await until(lambda size=size: connection._lane._size != size or not connection._patience)
    if ending == "too slow":
        connection._stop_waiting()
    if framing:
        writer.write(b"0\r\nX-Sum: 1\r\n\r\n" if ending == "trailers" else b"0\r\n\r\n")
    else:
        writer.close()
    assert (await reply).text.encode() == b"".join(parts)


async def test_a_sound_head_is_passed_on_although_too_much_body_follows(half_answered, monkeypatch):
    monkeypatch.setattr(aiohttp_adapter, "PATIENCE", 60)
    reply, writer = await half_answered(SIZED_HEAD)
    writer.write("abcé".encode())
    assert (await reply).status == 200


@pytest.mark.parametrize(
    "start",
    [
        b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % (MAX_SIZE + 1),
        b"HTTP/1.1 200 OK\r\n\r\n" + bytes(MAX_SIZE),
    ],
    ids=["stated", "so far"],
)
def test_the_lane_does_not_wait_for_a_large_response(start):
    assert ResponseLane().take(start) == [start]


async def test_writes_of_any_size_and_version_share_a_profile(start, origin, monkeypatch):
    pod, made, make = await start(everything()), [], Keyer._profile
    monkeypatch.setattr(Keyer, "_profile", lambda *arguments: made.append(1) or make(*arguments))
    for size in range(1, 6):
        await pod.request("PUT", "/", {"If-Match": f'"{size}"'}, "x" * size)
    assert [len(request.body) for request in origin.requests] == [1, 2, 3, 4, 5]
    assert len(made) <= 1
