"""A client's connection: the hit lane, the limits that aiohttp lacks, and aiohttp behind them.

Every byte also goes through httptools, which tells where messages begin and end. That is how the lane knows
that nothing is pending, and that what looks like a request is not part of another's body.
"""

import asyncio
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, cast

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser

from proxy.front import limits
from proxy.front.handler import CLOSE, Handler
from proxy.model import Request, Response
from proxy.rules.reads import classify
from proxy.service.replies import Reply

if TYPE_CHECKING:
    from proxy.front.port import Port

_BEGIN, _HEAD_END, _END = range(3)
_LARGE_BODY = 16 * 1024
_FRAGMENT = ord("#")


class Connection(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(self, port: "Port") -> None:
        self.port = port
        self._events: list[object] = []
        self._headers: dict[bytes, bytes] = {}
        # All callbacks are C functions, so parsing runs no Python code.
        note = self._events.append
        callbacks = SimpleNamespace(
            on_message_begin=partial(note, _BEGIN),
            on_url=note,
            on_header=self._headers.__setitem__,
            on_headers_complete=partial(note, _HEAD_END),
            on_message_complete=partial(note, _END),
        )
        self._feed: Callable[[bytes], object] = HttpRequestParser(callbacks).feed_data
        self._handler: Handler | None = None
        self._lane_open = True
        self._reading = _END
        """The parser's last step."""
        self._head_bytes = 0
        self._paused = self._half_closed = False
        self.peer = b""
        self.owed = 0
        """Requests whose head has arrived and whose response is not finished."""
        self.is_new = True
        self.since = port.clock()
        """When the present wait for the client began."""
        self.must_close = False
        self.large_body: tuple[int, int] | None = None
        """The identity and size of the stored body last written, which other clients may be holding too."""
        self.on_gone: Callable[[], None] | None = None
        """Set while a stream is relayed."""
        self.is_endless = False

    @property
    def in_head(self) -> bool:
        return self._reading == _BEGIN

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        # With no allowance, a write goes out at once and any remainder pauses the connection.
        self.transport.set_write_buffer_limits(0)
        peer = transport.get_extra_info("peername")
        self.peer = peer[0].encode() if peer else b""
        self.port.admit(self)

    def data_received(self, data: bytes) -> None:
        events, headers = self._events, self._headers
        try:
            self._feed(data)
        except HttpParserUpgrade as upgrade:
            # After an upgrade that will be declined, such as h2c, HTTP goes on. httptools skips its body, though.
            names = {name.lower() for name in headers}
            self.must_close |= upgrade.args[0] < len(data) or bool(names & limits.BODY_OR_WEBSOCKET)
        except HttpParserError:
            # aiohttp has the last word on these bytes. Until it speaks, they count as a head.
            self.must_close = True
            if not self.owed and not self.in_head and _HEAD_END not in events:
                events.append(_BEGIN)
        else:
            if self._lane_open and len(events) == 4 and events[3] is _END and self._answer_in_lane(data):
                events.clear()
                headers.clear()
                return
        self._pass_on(data)

    def _answer_in_lane(self, data: bytes) -> bool:
        """Answers `data` if it is exactly one plain GET that the service can answer without waiting."""
        port, headers = self.port, self._headers
        target: bytes = self._events[1]  # type: ignore[assignment]
        if not (
            port.lane_open
            and len(data) <= limits.MAX_TARGET
            and data.startswith(b"GET /")
            and data.startswith(b" HTTP/1.1\r\n", 4 + len(target))
            and data.count(b"\n") == len(headers) + 2  # or a name was repeated
            and _FRAGMENT not in target
        ):
            return False
        now = port.clock()
        request = Request(b"GET", target, tuple(headers), tuple(headers.values()), self.peer)
        read = classify(port.core.router, request)
        reply = port.at_once(read, now) if read.profile.ordinary else None
        if reply is None:
            return False
        self.since, self.is_new = now, False
        port.account(request, reply)
        if not read.profile.closes:
            self.send(reply.response, reply.lines, reply.response.body)
        else:
            self.send(reply.response, reply.lines + CLOSE, reply.response.body)
            self.close()
        return True

    def send(self, response: Response, lines: bytes, body: bytes) -> None:
        if len(body) < _LARGE_BODY:
            self.transport.write(b"".join((response.head, lines, b"\r\n", body)))
        else:
            self.large_body = (id(body), len(body))
            self.transport.writelines((response.head + lines + b"\r\n", body))
            self.large_body = None

    def refuse(self, reply: Reply) -> None:
        """Ends the connection with an answer of the proxy's own."""
        if not self.transport.is_closing():
            self.send(reply.response, reply.lines + CLOSE, reply.response.body)
            self.close()

    def close(self) -> None:
        self._lane_open, self.must_close = False, True
        self.transport.close()

    def began(self) -> None:
        """aiohttp has taken up a request, which httptools may not have been able to count."""
        self.owed = max(self.owed, 1)
        self.is_new = False

    def finished(self, keep_alive: bool) -> None:
        self.owed -= 1
        self.since = self.port.clock()
        self.must_close |= not keep_alive
        if self._half_closed and not self.owed:
            self.close()
        self._review_lane()

    def become_tunnel(self, on_gone: Callable[[], None]) -> None:
        """What arrives from now on is not HTTP."""
        self.on_gone, self.is_endless = on_gone, True
        self._feed, self._reading = len, _END

    def eof_received(self) -> bool:
        """A client that has sent whole requests may still be listening, and its writes must go through."""
        self._half_closed = self.owed > 0 and self._reading == _END and self.on_gone is None
        return self._half_closed

    @property
    def is_half_closed(self) -> bool:
        return self._half_closed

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
        if self.on_gone:
            self.on_gone()
        if self._handler:
            self._handler.connection_lost(exc)
            self._handler = None

    def _pass_on(self, data: bytes) -> None:
        self._track(len(data))
        if self.in_head and self._head_bytes > limits.MAX_HEAD:
            self.port.drop(self, "head-size")
            return
        if self._handler is None:
            self._handler = Handler(self.port.server, self)
            self._handler.connection_made(self.transport)
            if self._paused:
                self._handler.pause_writing()
        self._handler.data_received(data)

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
