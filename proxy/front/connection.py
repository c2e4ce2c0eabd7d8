"""A client's connection: which of its bytes go to the hit lane and which to aiohttp, and what it is owed.

Every byte goes through httptools, unless it is part of a whole request that fits the lane's template. That
tells where messages begin and end: that nothing is pending, and that what looks like a request is not part of
another's body. aiohttp gets the bytes that the lane leaves, untouched, and is not even set up for a
connection that never needs it.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, cast

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser

from proxy.front import limits
from proxy.front.handler import Handler
from proxy.front.lane import Lane
from proxy.front.respond import serve
from proxy.model import Fields
from proxy.rules.fields import format_head
from proxy.rules.reads import Read

if TYPE_CHECKING:
    from proxy.front.port import Port

_BEGIN, _HEAD_END, _END = range(3)
_LARGE_BODY = 16 * 1024


class Connection(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(self, port: Port) -> None:
        self.port = port
        self._events: list[Any] = []
        self._headers: dict[bytes, bytes] = {}
        # All callbacks are C functions, so parsing runs no Python code.
        note = self._events.append
        callbacks = SimpleNamespace(
            on_message_begin=partial(note, _BEGIN),
            on_url=note,
            on_header=self._headers.setdefault,
            on_headers_complete=partial(note, _HEAD_END),
            on_message_complete=partial(note, _END),
        )
        self._feed: Callable[[bytes], object] = HttpRequestParser(callbacks).feed_data
        self._handler: Handler | None = None
        self._lane, self._lane_open = Lane(self), True
        self._held: bytes | None = None
        """While the lane waits for an answer, the bytes that came after its request."""
        self._reading = _END
        """The parser's last step."""
        self._head_bytes = 0
        self._paused = self.is_half_closed = False
        self.peer = b""
        self.owed = 0
        """Requests whose head has arrived and whose response is not finished."""
        self.is_new = True
        self.since = port.clock()
        """When the present wait for the client began."""
        self.must_close = False
        self.large_body: tuple[int, int] | None = None
        """The identity and size of the body being written, which other clients may be holding too."""
        self.on_gone: Callable[[], None] | None = None
        """Set while a stream is relayed."""
        self.is_endless = False

    @property
    def in_head(self) -> bool:
        return self._reading == _BEGIN

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast("asyncio.Transport", transport)
        # With no allowance, a write goes out at once and any remainder pauses the connection.
        self.transport.set_write_buffer_limits(0)
        peer = transport.get_extra_info("peername")
        self.peer = peer[0].encode() if peer else b""
        self.port.admit(self)

    def data_received(self, data: bytes) -> None:
        lane = self._lane
        if self._lane_open and (template := lane.template) is not None:
            found = template.match(data)
            if found is not None and lane.take(found[1], template.profile, found):
                return
        if self._held is not None:
            self._held += data
            self.transport.pause_reading()
            return
        events, headers = self._events, self._headers
        try:
            self._feed(data)
        except HttpParserUpgrade as upgrade:
            # HTTP goes on after an upgrade that is declined, such as h2c, but httptools skips its body.
            names = {name.lower() for name in headers}
            if upgrade.args[0] < len(data) or names & limits.BODY_OR_WEBSOCKET:
                self.must_close, self._feed = True, len  # it has lost its place
        except HttpParserError:
            # aiohttp has the last word on these bytes. All from here on count as one unfinished head.
            self._feed = len
            if not self.in_head or _HEAD_END in events:
                events.append(_BEGIN)
        else:
            is_one_message = len(events) == 4 and events[3] is _END
            if self._lane_open and is_one_message and lane.take_parsed(data, events[1], headers):
                events.clear()
                headers.clear()
                return
        self._track(len(data))
        if self.in_head and self._head_bytes > limits.MAX_HEAD:
            self.port.drop(self, "head-size")
        else:
            self.handler().data_received(data)

    def answer_later(self, read: Read) -> None:
        """Keeps a request of the lane's that has to wait. Bytes that follow it are set aside meanwhile."""
        self.owed, self._lane_open, self._held = 1, False, b""
        read.request.on_interim = self.send_hint
        answer = serve(self, read.request, read, not read.profile.closes)
        self.port.answering[self] = self.port.loop.create_task(answer)

    def handler(self) -> Handler:
        if self._handler is None:
            self._handler = Handler(self.port.server, self)
            self._handler.connection_made(self.transport)
            if self._paused:
                self._handler.pause_writing()
        return self._handler

    def send(self, head: bytes, lines: bytes, body: bytes) -> None:
        if len(body) < _LARGE_BODY:
            self.transport.write(b"".join((head, lines, b"\r\n", body)))
        else:
            self.large_body = (id(body), len(body))
            self.transport.writelines((head + lines + b"\r\n", body))
            self.large_body = None

    def send_interim(self, status: int, reason: bytes | None, fields: Fields) -> None:
        if not self.transport.is_closing():
            self.send(format_head(status, fields, reason), b"", b"")

    def send_hint(self, status: int, reason: bytes | None, fields: Fields) -> None:
        """Passes on an interim response to a client that expects no 100 (Continue)."""
        if status != 100:
            self.send_interim(status, reason, fields)

    def close(self) -> None:
        self._lane_open, self.must_close = False, True
        self.transport.close()

    def began(self) -> None:
        """aiohttp has taken up a request, which httptools may not have been able to count."""
        if not self.owed:
            self.owed, self.must_close = 1, True
        self.is_new = False

    def finished(self, keep_alive: bool) -> None:
        self.owed -= 1
        self.since = self.port.clock()
        self.must_close |= not keep_alive
        held, self._held = self._held, None
        del self.port.answering[self]
        if (self.is_half_closed and not self.owed) or (held is not None and not keep_alive):
            self.close()
        self._review_lane()
        if held and not self.transport.is_closing():
            self.transport.resume_reading()
            self.data_received(held)

    def become_tunnel(self, on_gone: Callable[[], None]) -> None:
        """What arrives from now on is not HTTP."""
        self.on_gone, self.is_endless = on_gone, True
        self._feed, self._reading = len, _END

    def eof_received(self) -> bool:
        """A client that has sent whole requests may still be listening, and its writes must go through."""
        self.is_half_closed = self.owed > 0 and self._reading == _END and self.on_gone is None
        return self.is_half_closed

    def pause_writing(self) -> None:
        self._paused, self._lane_open = True, False
        if self._handler:
            self._handler.pause_writing()
        self.port.backlog.hold(self)

    def resume_writing(self) -> None:
        self._paused = False
        self.port.backlog.let_go(self)
        self._review_lane()
        if self._handler:
            self._handler.resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        self.port.forget(self)
        del self._lane  # it refers back, and a cycle would wait for the collector
        if self.on_gone:
            self.on_gone()
        if self._handler:
            self._handler.connection_lost(exc)
            self._handler = None

    def _track(self, size: int) -> None:
        events = self._events
        steps = [event for event in events if isinstance(event, int)]
        self.owed += steps.count(_HEAD_END)
        if steps:
            self._reading, self._head_bytes = steps[-1], size if len(steps) == 1 else 0
            self.since = self.port.clock()
        else:
            self._head_bytes += size
        events.clear()
        if steps and not (self.in_head and len(steps) == 1):
            self._headers.clear()
        elif self._reading == _HEAD_END and len(self._headers) > limits.MAX_HEADERS:
            self.transport.abort()  # trailers without end
        self._review_lane()

    def _review_lane(self) -> None:
        self._lane_open = self._reading == _END and not (self.owed or self._paused or self.must_close)
