"""A client's connection and its states. Other files read them, and only this one changes them.

Every byte goes through httptools, unless it is part of a whole request that fits a template. That
tells where messages begin and end: that nothing is pending, and that what looks like a request is not part of
another's body. aiohttp gets the bytes that the lane leaves, untouched, and is set up only if there are any.
"""

import asyncio
import re
import socket
import struct
from collections.abc import Callable
from enum import Enum
from functools import partial
from types import SimpleNamespace
from typing import Any, Protocol, cast

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser

from proxy.clock import Clock
from proxy.config.schema import LimitSettings
from proxy.front import limits
from proxy.front.outbox import Outbox
from proxy.front.templates import Templates
from proxy.model import Client, Fields
from proxy.rules.fields import format_head

CLOSE = b"Connection: close\r\n"
_LARGE_BODY = 16 * 1024
_CONTINUE_AFTER = 0.5
_FIRST_BYTE = b"H"  # of every response
_RESET_WITHIN = 2.0


class Receiving(Enum):
    """Where the client is in what it sends. The usual round is IDLE, HEAD, BODY, IDLE."""

    NEW = "nothing has arrived yet"
    IDLE = "between requests"
    HEAD = "in a request's head"
    BODY = "in a request's body"
    HELD = "the lane's request awaits its answer, and what follows it is set aside until then"
    MALFORMED = "httptools gave up: aiohttp has the last word, and all from here on counts as one head"
    UPGRADED = "after an upgrade: what follows is a tunnel, or HTTP in which httptools has lost its place"
    HALF_CLOSED = "the client has closed its side after whole requests, and may still be listening"


class Sending(Enum):
    """How the present response goes out."""

    WHOLE = "in one piece, if there is one"
    RELAYED = "piece by piece, as the origin sends it"
    ENDLESS = "as an event stream or a tunnel, which draining does not wait for"


NEW, IDLE, HEAD, BODY, HELD, MALFORMED, UPGRADED, HALF_CLOSED = Receiving  # faster to read than attributes
WHOLE, RELAYED, ENDLESS = Sending


class _Lane(Protocol):
    templates: Templates

    def take_matched(self, found: re.Match[bytes]) -> bool: ...
    def take_parsed(self, data: bytes, target: bytes, headers: dict[bytes, bytes]) -> bool: ...


class _Port(Protocol):
    clock: Clock
    outbox: Outbox

    def new_lane(self, connection: Connection) -> _Lane: ...
    def new_handler(self, connection: Connection) -> asyncio.Protocol: ...
    def trusts(self, address: str) -> bool: ...
    def admit(self, connection: Connection) -> None: ...
    def note_backlog(self, connection: Connection) -> None: ...
    def drop(self, connection: Connection, reason: str) -> None: ...
    def forget(self, connection: Connection) -> None: ...


def _new_parser(events: list[Any], headers: dict[bytes, bytes]) -> Callable[[bytes], None]:
    note = events.append  # all callbacks are C functions, so parsing runs no Python code
    callbacks = SimpleNamespace(
        on_message_begin=partial(note, HEAD),
        on_url=note,
        on_header=headers.setdefault,
        on_headers_complete=partial(note, BODY),
        on_message_complete=partial(note, IDLE),
    )
    return HttpRequestParser(callbacks).feed_data


class Connection(asyncio.Protocol):
    """Hands a client's bytes to the hit lane or to aiohttp, and keeps track of what the client is owed."""

    transport: asyncio.Transport

    def __init__(self, port: _Port) -> None:
        self._port, self._clock, self._lane = port, port.clock, port.new_lane(self)
        self._outbox = port.outbox
        self._handler: asyncio.Protocol | None = None
        self._events: list[Any] = []
        self._headers: dict[bytes, bytes] = {}
        self._parse: Callable[[bytes], None] | None = None  # requests that fit a template need no parser
        self.receiving, self.sending = NEW, WHOLE
        self.owed = 0  # requests whose head has arrived and whose response is not finished
        self.must_close = False  # after the last response that is owed
        self.since = self._clock()  # when the present wait for the client began
        self.paused: asyncio.Event | None = None  # while the client is behind in reading; set when that ends
        self.large_body: tuple[int, int] | None = None  # its identity and size, as clients may share one
        self.on_gone: Callable[[], None] | None = None  # called if the client leaves during this response
        self._continue: asyncio.TimerHandle | None = None  # while the client waits for 100 (Continue)
        self.client = Client()
        self._is_head_begun = False
        self._lane_open, self._held, self._head_bytes = True, b"", 0

    @property
    def in_head(self) -> bool:
        return self.receiving is HEAD or self.receiving is MALFORMED

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast("asyncio.Transport", transport)
        # With no allowance, a write goes out at once and any remainder pauses the connection.
        self.transport.set_write_buffer_limits(0)
        peer = transport.get_extra_info("peername")
        host: str = peer[0] if isinstance(peer, tuple) else ""  # a unix socket's client has none
        self.address = host.removeprefix("::ffff:") if "." in host else host  # IPv4 on a socket for both
        self.peer = b"" if self._port.trusts(self.address) else self.address.encode()  # for X-Forwarded-For
        self._port.admit(self)

    def data_received(self, data: bytes) -> None:
        lane = self._lane
        if self._lane_open:
            if len(data) <= limits.MAX_TARGET and (found := lane.templates.match(data)) is not None:
                self.receiving, self.since = IDLE, self._clock()
                if lane.take_matched(found):
                    return
        elif self.receiving is HELD:
            self._held += data
            self.transport.pause_reading()
            return
        elif self.receiving is MALFORMED or self.receiving is UPGRADED:
            self._pass_to_aiohttp(data)
            return
        events, headers = self._events, self._headers
        self._parse = self._parse or _new_parser(events, headers)
        try:
            self._parse(data)
        except HttpParserUpgrade as upgrade:
            # HTTP goes on after an upgrade that is declined, such as h2c, but httptools skips its body.
            if upgrade.args[0] < len(data) or limits.BODY_OR_WEBSOCKET.intersection(
                map(bytes.lower, headers)
            ):
                self.must_close = True
                events.append(UPGRADED)
        except HttpParserError:
            if self.in_head and BODY not in events:
                self.receiving = MALFORMED  # still the same head, with the same deadline
            else:
                events.append(MALFORMED)
        else:
            if self._lane_open and len(events) == 4 and events[3] is IDLE:  # just one whole message
                self.receiving, self.since = IDLE, self._clock()
                if lane.take_parsed(data, events[1], headers):
                    events.clear()
                    headers.clear()
                    return
        self._pass_to_aiohttp(data)

    def eof_received(self) -> bool:
        """Keeps the connection for the answers that are owed. During a relayed one, EOF means gone."""
        self._outbox.flush()
        if self.owed and self.receiving in (IDLE, HELD, UPGRADED) and self.sending is WHOLE:
            self.receiving = HALF_CLOSED
            self._probe()
        return self.receiving is HALF_CLOSED

    def pause_writing(self) -> None:
        self.paused, self._lane_open = asyncio.Event(), False
        self._port.note_backlog(self)

    def resume_writing(self) -> None:
        if self.paused:
            self.paused.set()
        self.paused = None
        self._port.note_backlog(self)
        self._review_lane()

    def connection_lost(self, exc: Exception | None) -> None:
        self._port.forget(self)
        del self._lane  # it refers back, and a cycle would wait for the collector
        if self.paused:
            self.paused.set()
        if self.on_gone:
            self.on_gone()
        self.client.leave()
        if self._handler:
            self._handler.connection_lost(exc)
            self._handler = None

    def lane_began(self) -> None:
        """The lane has taken a request whose answer needs waiting for."""
        self.receiving, self.owed, self._lane_open = HELD, 1, False

    def aiohttp_began(self) -> None:
        """aiohttp has taken up a request, which httptools may not have been able to count."""
        if not self.owed:
            self.owed, self.must_close = 1, True

    def continue_expected(self) -> None:
        """The origin decides whether it wants the body. One that ignores Expect must not stall the client."""
        self._continue = asyncio.get_running_loop().call_later(_CONTINUE_AFTER, self.send_interim, 100)

    def continue_settled(self) -> None:
        if self._continue:
            self._continue.cancel()
            self._continue = None

    def relaying(self, sending: Sending, on_gone: Callable[[], None]) -> None:
        if self.sending is WHOLE:
            self._set_option(socket.SO_KEEPALIVE, 1)  # a silent stream would never notice a dead client
        self.sending, self.on_gone = sending, on_gone

    def tunnel_began(self, on_gone: Callable[[], None]) -> None:
        self.relaying(ENDLESS, on_gone)
        if self.receiving is not HALF_CLOSED:
            self.receiving = UPGRADED

    def response_ended(self, keep_alive: bool) -> None:
        self.owed -= 1
        self.sending, self.on_gone, self.since = WHOLE, None, self._clock()
        if not keep_alive:
            self.must_close = True
        if self.receiving is HELD:
            self.receiving = IDLE
            if not keep_alive:
                self.close()
        elif self.receiving is HALF_CLOSED and not self.owed:
            self.close()
        self._review_lane()
        if held := self._held:
            self._held = b""
            self._outbox.flush()  # which shows whether the client is keeping up
            if not self.transport.is_closing():
                self.transport.resume_reading()
                self.data_received(held)

    def check_deadline(self, limit: LimitSettings, now: float) -> None:
        waited = now - self.since
        if self.owed:
            is_relaying = self.sending is not WHOLE
            if self.receiving is HALF_CLOSED and is_relaying and waited > limit.stall_timeout:
                self._port.drop(self, "half-closed")
        elif self.transport.is_closing() or self.paused:
            pass  # the backlog has the deadline for a slow reader
        elif self.in_head:
            if waited > limit.head_timeout:
                self._port.drop(self, "head-timeout")
        elif waited > (limit.head_timeout if self.receiving is NEW else limit.idle_timeout):
            self.close()

    def send(self, head: bytes, lines: bytes, body: bytes) -> None:
        self._outbox.flush()
        if self._is_head_begun:
            head, self._is_head_begun = head.removeprefix(_FIRST_BYTE), False
        if len(body) < _LARGE_BODY:
            self.transport.write(b"".join((head, lines, b"\r\n", body)))
        else:
            self.large_body = (id(body), len(body))
            self.transport.writelines((head + lines + b"\r\n", body))
            self.large_body = None

    def answer(self, head: bytes, lines: bytes, body: bytes) -> None:
        """Sends all of a response of the lane's, by the end of this turn of the loop."""
        if len(body) < _LARGE_BODY and not self._is_head_begun:
            self._outbox.put(self.transport, b"".join((head, lines, b"\r\n", body)))
        elif not self.transport.is_closing():
            self.send(head, lines, body)

    def send_last(self, head: bytes, lines: bytes, body: bytes) -> None:
        self.send(head, lines + CLOSE, body)
        self.close()

    def send_interim(self, status: int, reason: bytes | None = None, fields: Fields = ()) -> None:
        """Sends a 1xx response, but 100 (Continue) only to a client that is waiting for it."""
        if (status != 100 or self._continue) and not self.transport.is_closing():
            self.send(format_head(status, fields, reason), b"", b"")
        if status == 100:
            self.continue_settled()

    async def send_piece(self, piece: bytes) -> None:
        """Returns when the client has taken it, or has gone."""
        if self.transport.is_closing():
            raise ConnectionResetError
        self.transport.write(piece)
        if self.paused:
            await self.paused.wait()

    def close(self) -> None:
        self._outbox.flush()
        self._lane_open, self.must_close = False, True
        self.transport.close()

    def reset_on_close(self) -> None:
        self._set_option(socket.SO_LINGER, struct.pack("ii", 1, 0))

    def _probe(self) -> None:
        """A client that has left looks like one that has only stopped sending, until it is sent a byte.

        So the response's first byte goes out now. A client that has left answers it with a reset.
        """
        if not self._is_head_begun and not self.transport.is_closing():
            self._is_head_begun = True
            self.transport.write(_FIRST_BYTE)
            self._look_for_reset(0.001)

    def _look_for_reset(self, delay: float) -> None:
        """After EOF the loop no longer watches the socket."""
        if self.transport.is_closing():
            return
        if self.transport.get_extra_info("socket").getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            self.transport.abort()
            self.client.leave()
        elif delay < _RESET_WITHIN:
            asyncio.get_running_loop().call_later(delay, self._look_for_reset, 2 * delay)

    def _set_option(self, option: int, value: int | bytes) -> None:
        if not self.transport.is_closing():
            self.transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, option, value)

    def _pass_to_aiohttp(self, data: bytes) -> None:
        """First moves through the states that httptools has noted for these bytes."""
        self._outbox.flush()
        states = [event for event in self._events if isinstance(event, Receiving)]
        self._events.clear()
        self.owed += states.count(BODY)
        if states:
            self.receiving, self.since, self._head_bytes = states[-1], self._clock(), 0
        if len(states) <= 1:  # or the bytes are not all of one head
            self._head_bytes += len(data)
        if states and states != [HEAD]:
            self._headers.clear()
        elif self.receiving is BODY and len(self._headers) > limits.MAX_HEADERS:
            self.transport.abort()  # trailers without end
        self._review_lane()
        if self.in_head and self._head_bytes > limits.MAX_HEAD:
            self._port.drop(self, "head-size")
            return
        if self._handler is None:
            self._handler = self._port.new_handler(self)
            self._handler.connection_made(self.transport)
        self._handler.data_received(data)

    def _review_lane(self) -> None:
        is_between = self.receiving is IDLE or self.receiving is NEW
        self._lane_open = is_between and not (self.owed or self.paused or self.must_close)
