"""A reply that waits for the end of the loop's turn is never lost, and nothing overtakes it."""

import pytest

from proxy.front.outbox import MOST_REPLIES
from tests.support.origin import Say
from tests.support.routes import everything
from tests.support.wire import request_bytes, until

HIT = request_bytes("GET", "/hit")
LARGE = "x" * 20_000


@pytest.fixture
async def busy(pods, origin):
    """A client, and its connection in the pod."""
    origin.handler = lambda request: Say(LARGE if request.target == "/large" else request.target)
    pod = await pods(everything())
    for target in ("/hit", "/large"):
        await pod.get(target)
    await until(lambda: not pod.app.port.connections)
    async with await pod.connect() as client:
        await client.request("GET", "/hit")
        [connection] = pod.app.port.connections
        yield client, connection, pod.app.port.outbox


@pytest.mark.parametrize(
    ("following", "status", "text"),
    [
        pytest.param(request_bytes("GET", "/large"), 200, LARGE, id="a large hit"),
        pytest.param(request_bytes("GET", "/large", {"Connection": "close"}), 200, LARGE, id="a last hit"),
        pytest.param(request_bytes("GET", "/new"), 200, "/new", id="a miss"),
        pytest.param(request_bytes("OPTIONS", "/other"), 200, "/other", id="one for aiohttp"),
        pytest.param(b"GET / HTTP/1.1\r\nA: " + b"b" * 70_000, 431, None, id="a refusal"),
    ],
)
async def test_the_next_response_comes_after_it(busy, following, status, text):
    client, connection, outbox = busy
    connection.data_received(HIT)
    assert outbox._replies
    connection.data_received(following)
    first, second = await client.response(), await client.response()
    assert (first.text, second.status) == ("/hit", status)
    assert text in (None, second.text)


@pytest.mark.parametrize("ending", ["the client's", "the proxy's"])
async def test_it_goes_out_before_the_connection_closes(busy, ending):
    client, connection, outbox = busy
    connection.data_received(HIT)
    assert outbox._replies
    if ending == "the proxy's":
        connection.close()
    elif not connection.eof_received():
        connection.transport.close()  # as the loop does
    assert ((await client.response()).text, await client.rest()) == ("/hit", b"")


async def test_a_connection_that_breaks_meanwhile_costs_the_others_nothing(busy):
    client, connection, outbox = busy
    port = connection._port
    async with await client.open(connection.transport.get_extra_info("sockname")[1]):
        await until(lambda: len(port.connections) == 2)
        [broken] = port.connections - {connection}
        broken.data_received(HIT)
        connection.data_received(HIT)
        assert outbox._replies[0][0] is broken.transport
        broken.transport.abort()
        assert (await client.response()).text == "/hit"


async def test_only_so_many_replies_wait(busy):
    client, connection, outbox = busy
    for _ in range(MOST_REPLIES + 1):
        connection.data_received(HIT)
    assert len(outbox._replies) == 1
    assert [(await client.response()).text for _ in range(MOST_REPLIES + 1)] == ["/hit"] * (MOST_REPLIES + 1)
