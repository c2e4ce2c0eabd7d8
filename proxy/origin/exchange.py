"""One request and its response on a connection to the origin."""

import asyncio
import re
from collections.abc import Awaitable, Callable

from proxy.model import Body, Request
from proxy.origin.aiohttp_adapter import BROKEN as BROKEN
from proxy.origin.aiohttp_adapter import READ_BUFFER as READ_BUFFER
from proxy.origin.aiohttp_adapter import Handler, Message, OriginConnection, Payload, head_of
from proxy.origin.lane import Whole
from proxy.origin.request_head import UPGRADE_LINE
from proxy.rules.fields import HOP_BY_HOP, Headers, connection_options, without
from proxy.rules.sections import Section

CLIENT_LEFT = "abandoned"
_RESTRICTING = frozenset(b"cache-control cdn-cache-control surrogate-control pragma set-cookie vary".split())
_IS_HOP_BY_HOP = HOP_BY_HOP.__contains__
_IS_HOP_BY_HOP_OR_LENGTH = (HOP_BY_HOP | {b"content-length"}).__contains__
_UNWRITABLE = re.compile(rb"[\r\n\0]").search
_STREAM_TYPES = re.compile(
    rb"text/event-stream|multipart/x-mixed-replace|application/(x-ndjson|jsonl|stream\+json|json-seq|grpc)",
    re.I,
).match


class OriginError(Exception):
    """`kind` is an error type of RFC 9209. Unless `sent`, the origin cannot have seen the request."""

    def __init__(self, kind: str, *, sent: bool = True) -> None:
        super().__init__(kind)
        self.kind, self.sent = kind, sent
        self.timed_out = kind.endswith("timeout")


class UploadError(Exception):
    """The client did not finish its request's body. The argument is the answer to give it."""


class Exchange:
    """A request that has been sent, and its response as it arrives."""

    status: int
    reason: bytes
    fields: Section
    """The response's end-to-end fields."""
    headers: Headers
    upgrade: bytes | None = None
    is_stream: bool
    """Whether the response is of a kind that is read as it arrives and may never end."""

    def __init__(self, connection: OriginConnection) -> None:
        self._connection = connection
        self._upload: asyncio.Task[None] | None = None
        self._is_closed = self._is_whole = False
        self._head_timeout: float | None = 0.0
        self._unread: list[bytes] = []
        self._payload: Payload | None = None
        self.on_end: Callable[[], None] | None = None
        """Called when the origin's work is over, which may be before the client has read it all."""

    def begin(
        self, request: Request, head: bytes, chunked: bool, timeout: float, is_patient: bool
    ) -> Awaitable[Whole | None]:
        """Sends the request. If `is_patient`, the response's head may take any time."""
        self._head, self._head_timeout, connection = head, None if is_patient else timeout, self._connection
        body = request.body
        if is_patient or not isinstance(body, bytes):
            connection.call_never()
        else:
            connection.call_after(timeout, self._time_out)
        if isinstance(body, bytes):
            return connection.send(head + body, request.method == b"HEAD")
        taken = connection.send(head, request.method == b"HEAD")
        self._upload = asyncio.create_task(self._send_body(body, chunked, timeout))
        return taken

    def take_from_lane(self, whole: Whole) -> None:
        """Takes a response that has all arrived, and so frees the connection."""
        self._take_fields(whole.status, whole.reason, whole.fields)
        self._unread.append(whole.body)
        self._is_whole = True
        self.close()

    def take_head(self, message: Message, payload: Payload) -> bool:
        """Takes aiohttp's next response, and tells whether it is the final one."""
        status, reason, fields = head_of(message)
        section = Section.of(fields)
        # aiohttp's parser is lenient, and what it lets through must not split a line on the way out.
        if _UNWRITABLE(reason + b"".join(section.values)) or not 100 <= status <= 999:
            raise OriginError("http_protocol_error")
        self._take_fields(status, reason, section)
        if status < 200:
            if status != 101:
                return False
            if UPGRADE_LINE not in self._head:
                raise OriginError("http_upgrade_failed")
        self._payload = payload  # an interim response's would make the exchange look complete
        self._connection.call_never()
        return True

    def _take_fields(self, status: int, reason: bytes, fields: Section) -> None:
        self.status, self.reason, self.fields, self.headers = status, reason, fields, fields.headers()
        if fields.layout.without[_IS_HOP_BY_HOP] is not None:
            self._drop_hop_by_hop()
        self.is_stream = b"content-length" not in self.headers and (
            status == 101 or _STREAM_TYPES(self.headers.get(b"content-type", b"")) is not None
        )

    @property
    def protocol(self) -> Handler:
        """For a tunnel."""
        return self._connection.protocol

    @property
    def is_complete(self) -> bool:
        return self._is_whole or (self._payload is not None and self._payload.is_eof())

    @property
    def length(self) -> int | None:
        length = self.headers.get(b"content-length", b"")
        return int(length[-20:]) if length.isdigit() else None  # the parser allows only zeros before these

    async def read(self) -> bytes:
        if self._unread:
            return self._unread.pop()
        if self._payload is None:
            return b""
        self._connection.is_reading_body |= not self._is_closed
        try:
            return await self._payload.readany()
        except BROKEN as error:
            raise OriginError("http_response_incomplete") from error

    async def read_within(self, seconds: float | None) -> bytes:
        try:
            async with asyncio.timeout(seconds):
                return await self.read()
        except TimeoutError:
            raise OriginError("http_response_timeout") from None

    def take_whole(self, most: int) -> bytes | None:
        """The body of a response that `is_complete`, unless it is larger. Then `read` has it all."""
        if not self._unread and self._payload and not self._payload.exception():
            self._unread.append(self._payload.read_nowait())
        return self._unread.pop() if self._unread and len(self._unread[0]) <= most else None

    async def read_whole(self, fits: Callable[[int], bool], patience: float | None = None) -> bytes | None:
        """The body, unless `fits` refuses its size or it takes too long. Then `read` has it all."""
        pieces: list[bytes] = []
        size = 0
        try:
            async with asyncio.timeout(patience):
                while fits(size):
                    if not (piece := await self.read()):
                        return b"".join(pieces)
                    pieces.append(piece)
                    size += len(piece)
        except TimeoutError:
            pass
        self._unread += reversed(pieces)
        return None

    def release_by(self, seconds: float) -> None:
        """Calls `on_end` when the body has arrived, or after `seconds` if it is still arriving."""
        if self._payload is None or self._payload.is_eof() or not seconds:
            self._end()
        else:
            self._payload.on_eof(self._end)
            self._connection.call_after(seconds, self._end)

    def fail_after(self, seconds: float | None) -> None:
        if self._is_closed:
            return
        if seconds is None:
            self._connection.call_never()
        else:
            self._connection.call_after(seconds, self._time_out)

    def lose_patience(self, seconds: float) -> None:
        """The response's head has this much longer."""
        if self._head_timeout is None:
            self._head_timeout = seconds
            self._await_origin(seconds)

    def abandon(self) -> None:
        self._fail(OriginError(CLIENT_LEFT))

    def interrupt(self) -> None:
        """Makes a read that is waiting fail."""
        self._fail(OriginError("connection_terminated"))

    def close(self) -> None:
        """Returns the connection to the pool if the exchange is complete, and drops it if not."""
        if self._is_closed:
            return
        self._is_closed = True
        if self.on_end:
            self._end()
        payload = self._payload
        if self._upload is not None and self._upload.cancel():
            self._connection.close(gently=False)
        elif self._is_whole or (payload is not None and payload.at_eof()):
            self._connection.release()
        else:  # even with all of the body here, it may have paused reading
            self._connection.close(gently=self.is_complete)

    def _drop_hop_by_hop(self) -> None:
        fields, headers = self.fields, self.headers
        self.upgrade = headers.get(b"upgrade")
        if headers.get(b"connection", b"close").lower() not in (b"close", b"keep-alive"):
            # Fields that restrict sharing are for us even then, and do the client no harm.
            named = connection_options(headers[b"connection"]) - _RESTRICTING
            fields = Section.of(without(fields.pairs, named))
        if headers.get(b"transfer-encoding", b"chunked").lower() != b"chunked":
            raise OriginError("http_response_transfer_coding")
        is_unsized = self.status == 101 or b"transfer-encoding" in headers
        self.fields = fields.without(_IS_HOP_BY_HOP_OR_LENGTH if is_unsized else _IS_HOP_BY_HOP)
        self.headers = self.fields.headers()

    async def _send_body(self, body: Body, chunked: bool, timeout: float) -> None:
        """The origin's deadline runs only while it is the origin that we wait for."""
        writer = self._connection.body_writer(chunked)
        try:
            while piece := await body.read():
                self._await_origin(timeout)
                await writer.write(piece)
                self._await_origin(None)
            self._await_origin(timeout)
            await writer.write_eof()
            self._await_origin(self._head_timeout)
        except UploadError as error:
            self._fail(error)
        except BROKEN:
            # It may have answered before it stopped reading, which `take_head` will be given.
            self._connection.forbid_reuse()

    def _await_origin(self, timeout: float | None) -> None:
        if not hasattr(self, "status") or self.status < 200:
            self.fail_after(timeout)

    def _time_out(self) -> None:
        self._fail(OriginError("http_response_timeout"))

    def _fail(self, error: Exception) -> None:
        if not self._is_closed:  # or the connection may be another exchange's by now
            self._connection.fail(error)
        if self._payload is not None and not self._payload.is_eof():
            self._payload.set_exception(error)

    def _end(self) -> None:
        if self.on_end:
            on_end, self.on_end = self.on_end, None
            on_end()
