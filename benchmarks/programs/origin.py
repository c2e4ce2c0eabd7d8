"""The origin: versioned products that state no freshness, and its own count of what it was asked."""

import asyncio
import gzip
import json
import random
import sys
import time
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import cast

import httptools
import uvloop

from proxy.rules.fields import format_date

FIRST_ID, FIRST_DELETED, FIRST_ABSENT = 1_000_000, 8_000_000, 9_000_000
"""Ids have seven digits, so sizes are constant. Deleted ones get 404 but are still in the gate's list."""
_FRAMEWORK_HEADERS = (
    b"\r\nServer: gunicorn\r\nDate: %b\r\nConnection: keep-alive\r\nAllow: GET, PUT, DELETE, HEAD\r\n"
    b"Vary: Accept\r\nX-Frame-Options: DENY\r\nX-Content-Type-Options: nosniff\r\nX-Request-ID: %032x\r\n"
    b"Referrer-Policy: same-origin\r\nCross-Origin-Opener-Policy: same-origin\r\n\r\n"
)


@dataclass(frozen=True)
class Behaviour:
    body_bytes: int = 1024
    delay: float = 0
    gzip: bool = False
    vary: str = ""
    objects: int = 1
    """How many objects a product's JSON holds."""
    like_a_framework: bool = False
    """It sends a dozen headers, and the body a moment after them, as gunicorn and uvicorn do."""
    thrashes_beyond: int = 0
    """With twice this many requests at once, each proceeds at a quarter of its speed."""


def _response(status: bytes, body: bytes, headers: bytes = b"") -> bytes:
    head = b"HTTP/1.1 %b\r\nContent-Type: application/json\r\nContent-Length: %d\r\n%b\r\n"
    return head % (status, len(body), headers) + body


class Database:
    """Shares its time among the queries, also those whose client has left."""

    def __init__(self, behaviour: Behaviour) -> None:
        self._behaviour = behaviour
        self._queries: deque[tuple[float, Callable[[], None]]] = deque()
        self._progress, self._at = 0.0, time.monotonic()
        self._timer: asyncio.TimerHandle | None = None

    def query(self, then: Callable[[], None]) -> None:
        self._advance()
        self._queries.append((self._progress + 1, then))
        self._finish()

    def _duration(self) -> float:
        return self._behaviour.delay * max(1, len(self._queries) / self._behaviour.thrashes_beyond) ** 2

    def _advance(self) -> None:
        now = time.monotonic()
        self._progress, self._at = self._progress + (now - self._at) / self._duration(), now

    def _finish(self) -> None:
        self._advance()
        while self._queries and self._queries[0][0] <= self._progress:
            self._queries.popleft()[1]()
        if self._timer:
            self._timer.cancel()
        if self._queries:
            left = (self._queries[0][0] - self._progress) * self._duration()
            self._timer = asyncio.get_running_loop().call_later(max(left, 0.001), self._finish)


class Shop:
    def __init__(self, behaviour: Behaviour) -> None:
        self.behaviour, self.database = behaviour, Database(behaviour)
        self._versions: Counter[int] = Counter()
        self._requests = 0
        self._read_times: list[float] = []
        filler = behaviour.body_bytes - len(self._item(FIRST_ID, b""))
        self._text = random.Random(0).randbytes(filler).hex()[:filler].encode()
        if behaviour.objects > 1:  # closes the text, and leaves the last one open
            related = (
                b'{"id":%d,"name":"Product %d","price":1999}' % (n, n) for n in range(1, behaviour.objects)
            )
            self._text = b'","related":[%b],"note":"' % b",".join(related)
        self._headers = f"Vary: {behaviour.vary}\r\n".encode() if behaviour.vary else b""

    def report(self, target: bytes) -> bytes:
        figure = self._requests if target == b"/_requests" else self._read_times
        return _response(b"200 OK", json.dumps(figure).encode())

    def answer(self, method: bytes, target: bytes, accepts_gzip: bool, cookie: bytes) -> bytes:
        self._requests += 1
        name = target.rpartition(b"/")[2]
        if name == b"me":
            return _response(b"200 OK", b'{"sub":"user-%b","tenant":"a"}' % cookie[-8:])
        if method != b"GET" and not (method == b"POST" and name.isdigit()):
            if name.isdigit():
                self._versions[int(name)] += 1
                return _response(b"200 OK", self._item(int(name), b""))
            return _response(b"200 OK", b'{"accepted":true}')
        self._read_times.append(time.monotonic())
        if ids := name.partition(b"?ids=")[2].replace(b"%2C", b","):
            items = (self._item(int(product), self._text) for product in ids.split(b","))
            return _response(b"200 OK", b"[%b]" % b",".join(items))
        name = name.partition(b"?")[0]
        if not name.isdigit() or int(name) >= FIRST_DELETED:
            return _response(b"404 Not Found", b'{"error":"no such product"}')
        body = self._item(int(name), self._text)
        headers = b'ETag: "v%d"\r\n%b' % (self._versions[int(name)], self._headers)
        if self.behaviour.gzip and accepts_gzip:
            return _response(b"200 OK", gzip.compress(body), headers + b"Content-Encoding: gzip\r\n")
        return _response(b"200 OK", body, headers)

    def _item(self, product: int, text: bytes) -> bytes:
        return b'{"id":%d,"version":%d,"text":"%b"}' % (product, self._versions[product], text)


class Connection(asyncio.Protocol):
    def __init__(self, shop: Shop) -> None:
        self._shop = shop
        self._parser = httptools.HttpRequestParser(self)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_message_begin(self) -> None:
        self._target, self._accepts_gzip, self._cookie = b"", False, b""

    def on_url(self, part: bytes) -> None:
        self._target += part

    def on_header(self, name: bytes, value: bytes) -> None:
        self._accepts_gzip |= b"gzip" in value and name.lower() == b"accept-encoding"
        if name == b"Cookie":
            self._cookie = value

    def on_message_complete(self) -> None:
        if self._target.startswith(b"/_"):
            return self._send(self._shop.report(self._target))
        # The value is read first and sent later, as by a slow query: a write can overtake it.
        answer = self._shop.answer(self._parser.get_method(), self._target, self._accepts_gzip, self._cookie)
        if self._shop.behaviour.thrashes_beyond:
            return self._shop.database.query(partial(self._send, answer))
        if delay := self._shop.behaviour.delay:
            asyncio.get_running_loop().call_later(delay, self._send, answer)
            return None
        return self._send(answer)

    def _send(self, answer: bytes) -> None:
        if self._transport.is_closing():
            return
        if self._shop.behaviour.like_a_framework:
            head, _, body = answer.partition(b"\r\n\r\n")
            more = _FRAMEWORK_HEADERS % (format_date(int(time.time())), random.getrandbits(128))
            self._transport.write(head + more)
            asyncio.get_running_loop().call_later(0.001, self._send_body, body)
        else:
            self._transport.write(answer)

    def _send_body(self, body: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.write(body)


async def serve(port: int, shop: Shop) -> None:
    loop = asyncio.get_running_loop()
    server = await loop.create_server(lambda: Connection(shop), "127.0.0.1", port, backlog=4096)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(serve(int(sys.argv[1]), Shop(Behaviour(**json.loads(sys.argv[2])))))
