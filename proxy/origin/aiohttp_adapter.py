"""The one place that uses aiohttp's connector and response parser, which are not its public interface.

`ClientSession` would keep cookies, follow redirects, add headers, resend writes and drop bytes of headers.
"""

import asyncio
import errno
import ssl
from collections.abc import Awaitable, Callable
from enum import Enum
from functools import partial
from math import inf

import aiohttp
from aiohttp.client_proto import ResponseHandler
from aiohttp.http import HttpProcessingError, RawResponseMessage, StreamWriter
from aiohttp.streams import EofStream
from yarl import URL

from proxy.model import Fields
from proxy.origin.lane import ResponseLane, Whole

Handler = ResponseHandler
Payload = aiohttp.StreamReader
Message = RawResponseMessage

READ_BUFFER = 8 * 1024
MAX_FIELD = 1 << 16
MAX_FIELDS = 256
# Below common servers' idle limits (gunicorn's is 2 s), so a write seldom meets a closing connection.
KEEP_ALIVE = 1.5
PATIENCE = 0.01
"""Many servers write the head and the body apart. The rest of a small response is awaited this long."""

NO_DESCRIPTORS = "out of file descriptors"
CLOSED = (OSError, aiohttp.ClientConnectionError)
# aiohttp reports a read from a connection that has closed as a RuntimeError.
BROKEN = (OSError, aiohttp.ClientError, HttpProcessingError, EofStream, RuntimeError)
_KINDS = {
    TimeoutError: "connection_timeout",
    aiohttp.ClientConnectorCertificateError: "tls_certificate_error",
    aiohttp.ClientSSLError: "tls_protocol_error",
    aiohttp.ClientConnectorDNSError: "dns_error",
    HttpProcessingError: "http_protocol_error",
}

# Shared by all connections, as the loop hands each read over before it makes the next.
_BUFFER = memoryview(bytearray(64 * 1024))
_FIRST = _BUFFER[: 16 * 1024]


class _Receiving(Enum):
    """What the next bytes from the origin are."""

    NOTHING = "they answer no request, and must not be taken for the next one's answer"
    START = "the start of a response, or more of one that the lane has"
    MORE = "more of one that aiohttp is parsing"


_NOTHING, _START, _MORE = _Receiving  # faster to read than attributes


class OriginConnection(asyncio.BufferedProtocol):
    """Carries one exchange at a time. It reads small pieces, as aiohttp holds all that the loop has read."""

    def __init__(self, opened: aiohttp.connector.Connection, idle: dict[OriginConnection, None]) -> None:
        assert opened.protocol is not None
        self._opened, self.protocol, self._idle = opened, opened.protocol, idle
        self._loop, self._lane = asyncio.get_running_loop(), ResponseLane()
        self.next_response: Callable[[], Awaitable[tuple[Message, Payload]]] = self.protocol.read
        """For a response that `send` has left to aiohttp."""
        self._taken: asyncio.Future[Whole | None] | None = None
        self.is_reading_body = self.has_sent = self._is_head = self._is_spoiled = False
        self._receiving = _START  # a busy origin may refuse as soon as it accepts
        self._patience: asyncio.TimerHandle | None = None  # while the lane waits for the rest of a response
        self._timer: asyncio.TimerHandle | None = None
        self._due = self._timer_due = inf
        self._when_due: Callable[[], None] | None = None
        if transport := self.protocol.transport:
            transport.set_protocol(self)
            if self.protocol.should_close:  # it has done so, and aiohttp holds the bytes
                self.forbid_reuse()
                self._leave_to_aiohttp([])
        if not self.protocol.is_connected():
            self._receiving = _MORE

    def send(self, data: bytes, is_head: bool) -> asyncio.Future[Whole | None]:
        """Gives the response if the lane takes it. If not, `next_response` has it, or the failure."""
        self._is_head, self.has_sent = is_head, False
        taken = self._taken = self._loop.create_future()
        if self._receiving is _MORE:
            self._hand_over(None)
        # The requests of one turn of the loop go out together, which wakes the origin only once.
        self._loop.call_soon(self._write, data)
        return taken

    def _hand_over(self, whole: Whole | None) -> None:
        taken, self._taken = self._taken, None
        if taken is not None and not taken.done():
            taken.set_result(whole)

    def _write(self, data: bytes) -> None:
        if (transport := self.protocol.transport) and not transport.is_closing():
            self.has_sent = True
            if self._receiving is _NOTHING:
                self._receiving = _START
            transport.write(data)

    def body_writer(self, chunked: bool) -> StreamWriter:
        writer = StreamWriter(self.protocol, self._loop)
        writer.chunked = chunked
        return writer

    def call_after(self, seconds: float, callback: Callable[[], None]) -> None:
        """Replaces the one deadline. Most are never reached, so the timer moves only if it would be late."""
        self._due, self._when_due = self._loop.time() + seconds, callback
        if self._due < self._timer_due:
            self._set_timer()

    def call_never(self) -> None:
        self._due, self._when_due = inf, None

    def _set_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer_due = due = self._due
        self._timer = None if due == inf else self._loop.call_at(due, self._on_timer)

    def _on_timer(self) -> None:
        callback = self._when_due if self._due <= self._timer_due else None
        if callback:
            self.call_never()
        self._set_timer()
        if callback:
            callback()

    def fail(self, error: Exception) -> None:
        self._is_spoiled = True
        self.protocol.set_exception(error)
        self._hand_over(None)

    def forbid_reuse(self) -> None:
        self._is_spoiled = True

    def release(self) -> None:
        """Keeps it for another exchange, unless the origin has spoken against that."""
        if self._is_spoiled or (self._receiving is _MORE and self.protocol.should_close):
            self.close(gently=not self.protocol.upgraded)
        else:
            self._receiving, self.is_reading_body, self._idle[self] = _NOTHING, False, None
            self.call_after(KEEP_ALIVE, self.close)

    def close(self, *, gently: bool = True) -> None:
        self._idle.pop(self, None)
        self._end_patience()
        self.call_never()
        self._set_timer()
        if not gently:
            self.protocol.abort()
        self._opened.close()

    def get_buffer(self, sizehint: int) -> memoryview:
        return _BUFFER if self.is_reading_body or self._patience else _FIRST

    def buffer_updated(self, nbytes: int) -> None:
        data = _BUFFER[:nbytes].tobytes()
        if self._receiving is _NOTHING:
            self.close(gently=False)  # a request that has yet to leave must not wait for TLS to shut down
        elif self._receiving is _MORE:
            self.protocol.data_received(data)
        elif type(taken := [data] if self._is_head else self._lane.take(data)) is Whole:
            self._receiving = _NOTHING
            if self._patience:
                self._end_patience()
            self._hand_over(taken)
        elif taken is not None:
            self._leave_to_aiohttp(taken)
        elif not self._patience:
            self._patience = self._loop.call_later(PATIENCE, self._stop_waiting)

    def _stop_waiting(self) -> None:
        """The rest of the response is not coming at once, so aiohttp passes on what there is."""
        if self._patience:
            self._leave_to_aiohttp(self._lane.give_up())

    def _end_patience(self) -> None:
        if self._patience:
            self._patience.cancel()
            self._patience = None

    def _leave_to_aiohttp(self, pieces: list[bytes]) -> None:
        self._end_patience()
        self._receiving = _MORE
        self.protocol.set_response_params(
            skip_payload=self._is_head,
            read_until_eof=True,
            auto_decompress=False,
            read_bufsize=READ_BUFFER,
            max_field_size=MAX_FIELD,
            max_headers=MAX_FIELDS,
        )
        for piece in pieces:
            if not self.protocol.exception():
                self.protocol.data_received(piece)
        self._hand_over(None)

    def eof_received(self) -> None:
        self._stop_waiting()
        self.protocol.eof_received()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_waiting()
        self.protocol.connection_lost(exc)
        self._hand_over(None)

    def pause_writing(self) -> None:
        self.protocol.pause_writing()

    def resume_writing(self) -> None:
        self.protocol.resume_writing()


class Pool:
    """The connections to one origin. The one that was used last is the next to be taken."""

    def __init__(self, url: URL, tls: ssl.SSLContext | bool, socket: str | None) -> None:
        connector: Callable[..., aiohttp.BaseConnector] = (
            partial(aiohttp.UnixConnector, socket) if socket else partial(aiohttp.TCPConnector, ssl=tls)
        )
        self._connector = connector(limit=0, force_close=True)
        self._address = aiohttp.ClientRequest("GET", url, loop=asyncio.get_running_loop())
        self._idle: dict[OriginConnection, None] = {}

    def trust(self, tls: ssl.SSLContext) -> None:
        """Later requests go over connections that use this context."""
        self._address = aiohttp.ClientRequest(
            "GET", self._address.url, loop=asyncio.get_running_loop(), ssl=tls
        )
        self._idle = {}  # the others close when they have been idle for long enough

    def take(self) -> OriginConnection | None:
        """An idle connection. The caller has to replace its deadline, at which it would close."""
        while self._idle:
            connection = self._idle.popitem()[0]
            if connection.protocol.is_connected():
                return connection
            connection.close()
        return None

    async def connect(self, timeout: float) -> OriginConnection:
        idle, limit = self._idle, aiohttp.ClientTimeout(connect=timeout)
        return OriginConnection(await self._connector.connect(self._address, [], limit), idle)

    async def close(self) -> None:
        for connection in list(self._idle):
            connection.close()
        await self._connector.close()


def head_of(message: Message) -> tuple[int, bytes, Fields]:
    return message.code, message.reason.encode(errors="surrogateescape"), message.raw_headers


def error_kind(error: Exception, otherwise: str) -> str:
    """The error type of RFC 9209 for one of `BROKEN`."""
    if isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE):
        return NO_DESCRIPTORS
    return next((kind for cause, kind in _KINDS.items() if isinstance(error, cause)), otherwise)
