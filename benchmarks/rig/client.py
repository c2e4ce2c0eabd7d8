"""A keep-alive HTTP client cheap enough to share two cores with the servers that it loads."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Coroutine, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any, cast

import httptools
import uvloop

from benchmarks.model import BenchmarkError, require
from benchmarks.rig.lab import HOST

Headers = tuple[str, ...]


def request(target: str, method: str = "GET", headers: Headers = (), body: str | None = None) -> str:
    if body is not None:
        # `{id}` becomes seven digits in a template; see Load.
        length = len(body.replace("{id}", "0" * 7))
        headers = (*headers, "Content-Type: application/json", f"Content-Length: {length}")
    return "\r\n".join([f"{method} {target} HTTP/1.1", "Host: localhost", *headers, "", body or ""])


@dataclass
class Response:
    status: int = 0
    headers: dict[bytes, bytes] = field(default_factory=dict)
    body: bytes = b""
    wire_bytes: int = 0


class _Connection(asyncio.Protocol):
    def __init__(self) -> None:
        self._parser = httptools.HttpResponseParser(self)
        self._answer: asyncio.Future[Response] | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        if self._answer and not self._answer.done():
            self._answer.set_exception(BenchmarkError("the server closed a connection without answering"))

    def send(self, text: str) -> asyncio.Future[Response]:
        self._response = Response()
        self._answer = asyncio.get_running_loop().create_future()
        self.transport.write(text.encode())
        return self._answer

    def data_received(self, data: bytes) -> None:
        self._response.wire_bytes += len(data)
        self._parser.feed_data(data)

    def on_header(self, name: bytes, value: bytes) -> None:
        self._response.headers[name.lower()] = value

    def on_body(self, body: bytes) -> None:
        self._response.body += body

    def on_message_complete(self) -> None:
        self._response.status = self._parser.get_status_code()
        if not self._parser.should_keep_alive():
            self.transport.close()
        if self._answer and not self._answer.done():
            self._answer.set_result(self._response)


class Client:
    """Opens another connection whenever all are busy."""

    def __init__(self, port: int) -> None:
        self._port = port
        self._idle: list[_Connection] = []

    async def connect(self) -> None:
        _, connection = await asyncio.get_running_loop().create_connection(_Connection, HOST, self._port)
        self._idle.append(connection)

    async def send(self, text: str, expect: int | None = None) -> Response:
        while not self._idle or self._idle[-1].transport.is_closing():
            if self._idle:
                self._idle.pop()
            else:
                await self.connect()
        connection = self._idle.pop()
        try:
            response = await connection.send(text)
        except asyncio.CancelledError:
            connection.transport.close()  # as a client does that gives up
            raise
        finally:
            self._idle.append(connection)
        if expect not in (None, response.status):
            raise BenchmarkError(
                f"{text[:60]!r} got {response.status}, not {expect}: {response.body[:300]!r}"
            )
        return response

    def close(self) -> None:
        for connection in self._idle:
            connection.transport.close()


@asynccontextmanager
async def clients(ports: Iterable[int], connections: int = 1) -> AsyncIterator[list[Client]]:
    opened = [Client(port) for port in ports]
    try:
        for client in opened * connections:
            await client.connect()
        yield opened
    finally:
        for client in opened:
            client.close()


async def send_all(ports: Sequence[int], requests: Iterable[str], status: int, connections: int = 32) -> int:
    """Deals the requests to the ports in turn, as a load balancer would, and returns how many there were."""
    numbered = enumerate(requests)
    statuses: Counter[int] = Counter()

    async def work(targets: list[Client]) -> None:
        for number, text in numbered:
            statuses[(await targets[number % len(targets)].send(text)).status] += 1

    async with clients(ports) as targets:
        await asyncio.gather(*(work(targets) for _ in range(connections)))
    require(set(statuses) <= {status}, f"expected only status {status}, got {dict(statuses)}")
    return statuses[status]


def complete[T](work: Coroutine[Any, Any, T], seconds: float = 120) -> T:
    try:
        return uvloop.run(asyncio.wait_for(work, seconds))
    except TimeoutError:
        raise BenchmarkError(f"the load did not finish within {seconds:.0f} s") from None
    except ExceptionGroup as group:
        raise group.exceptions[0] from None


def call(port: int, text: str, expect: int | None = 200) -> Response:
    async def once() -> Response:
        async with clients([port]) as (client,):
            return await client.send(text, expect)

    return complete(once())
