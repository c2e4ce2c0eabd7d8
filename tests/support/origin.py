"""A scripted origin that records what it is sent."""

import asyncio
import inspect
from dataclasses import dataclass

from tests.support.wire import as_bytes, head, pairs, read_body, read_head, until


@dataclass
class Say:
    body: object = b""
    status: int = 200
    headers: object = None

    def render(self, method):
        body, fields = as_bytes(self.body), pairs(self.headers)
        if self.status not in (204, 304):
            fields.append(("Content-Length", len(body)))
        return head(f"HTTP/1.1 {self.status} Said", fields) + (b"" if method == "HEAD" else body)


def cacheable(body=b"", control="max-age=60", status=200, **headers):
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    return Say(body, status, {"Cache-Control": control, **named})


class Origin:
    """`handler` takes a request and gives a Say, or raw bytes or None, after which the connection closes.

    By default each answer is the number of its request, so any two can be told apart. A handler that streams
    uses `request.writer`. With `reads_bodies` off, it reads the body itself from `request.reader`.
    """

    def __init__(self):
        self.handler = lambda request: Say(str(request.number))
        self.requests = []
        self.reads_bodies = True
        self.in_flight = self.peak = self.connections = 0
        self._open = asyncio.Event()
        self._open.set()
        self._tasks = set()
        self.port = 0

    async def start(self, ssl=None):
        self._server = await asyncio.start_server(
            self._serve, "127.0.0.1", self.port, ssl=ssl, backlog=4096, limit=1 << 20
        )
        self.port = self._server.sockets[0].getsockname()[1]
        self.url = f"{'https' if ssl else 'http'}://127.0.0.1:{self.port}"
        return self

    async def stop(self):
        self._server.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    @property
    def count(self):
        return len(self.requests)

    @property
    def targets(self):
        return [request.target for request in self.requests]

    def hold(self):
        """Answers to later requests are computed at once, but wait for the returned event."""
        self._open = asyncio.Event()
        return self._open

    def stop_holding(self):
        """Later requests are answered at once. Those held stay held."""
        self.hold().set()

    async def saw(self, count):
        await until(lambda: self.count >= count)

    async def _serve(self, reader, writer):
        self._tasks.add(asyncio.current_task())
        self.connections += 1
        try:
            while await self._exchange(reader, writer):
                pass
        except ConnectionError, asyncio.IncompleteReadError, asyncio.CancelledError:
            pass
        finally:
            writer.close()
            self._tasks.discard(asyncio.current_task())

    async def _exchange(self, reader, writer):
        request = await read_head(reader)
        if self.reads_bodies:
            await read_body(reader, request)
        self.requests.append(request)
        request.number, request.reader, request.writer = self.count, reader, writer
        self.in_flight += 1
        self.peak = max(self.peak, self.in_flight)
        try:
            opened, answer = self._open, self.handler(request)
            if inspect.isawaitable(answer):
                answer = await answer
            await opened.wait()
        finally:
            self.in_flight -= 1
        writer.write(answer.render(request.method) if isinstance(answer, Say) else answer or b"")
        await writer.drain()
        return isinstance(answer, Say)
