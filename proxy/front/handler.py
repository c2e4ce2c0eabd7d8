"""aiohttp's part of a connection: it parses every request that the lane leaves alone."""

import asyncio
from typing import TYPE_CHECKING, Any, cast

from aiohttp import HttpVersion11, web
from aiohttp.http_exceptions import LineTooLong

from proxy.front import limits
from proxy.front.requests import translate
from proxy.front.respond import serve
from proxy.logs import SILENT
from proxy.model import Fields, Request, Response
from proxy.origin.exchange import READ_BUFFER
from proxy.rules.problems import bad_request

if TYPE_CHECKING:
    from proxy.front.connection import Connection

_CONTINUE_AFTER = 0.5
_NEVER = 1e9


class _Written(web.StreamResponse):
    """Tells aiohttp that the response is out already."""

    def __init__(self, keep_alive: bool) -> None:
        super().__init__()
        self._keep_alive = keep_alive

    async def prepare(self, request: web.BaseRequest) -> None:
        pass

    async def write_eof(self, data: bytes = b"") -> None:
        pass


_WRITTEN = {True: _Written(True), False: _Written(False)}


class WholeRequest(web.BaseRequest):
    """A body that has arrived whole stays readable after its client has gone, so the write goes on."""

    def _cancel(self, exc: BaseException) -> None:
        if not self.content.is_eof():
            super()._cancel(exc)


class Handler(web.RequestHandler):
    __slots__ = ("connection",)

    def __init__(self, server: web.Server, connection: "Connection") -> None:
        super().__init__(
            server,
            loop=connection.port.loop,
            keepalive_timeout=_NEVER,  # the port keeps the deadlines, as only it sees the lane's requests
            logger=SILENT,
            access_log=cast(Any, None),
            max_line_size=limits.MAX_TARGET,
            max_field_size=limits.MAX_FIELD,
            max_headers=limits.MAX_HEADERS,
            read_bufsize=READ_BUFFER,
            auto_decompress=False,
        )
        self.connection = connection

    def handle_error(
        self,
        request: web.BaseRequest,
        status: int = 500,
        exc: BaseException | None = None,
        message: str | None = None,
    ) -> web.StreamResponse:
        unparsed = Request(b"-", b"-", (), (), self.connection.peer)
        if status == 400:
            self.connection.port.refuse(self.connection, unparsed, _malformed(exc, message or ""))
        else:
            self.connection.port.fail(self.connection, unparsed, exc)
        return _WRITTEN[False]


def _malformed(error: BaseException | None, message: str) -> Response:
    if isinstance(error, LineTooLong):
        return limits.TARGET_TOO_LONG if error.args[1] == limits.MAX_TARGET else limits.HEAD_TOO_LARGE
    if message.startswith("Too many headers"):
        return limits.HEAD_TOO_LARGE
    cause = message.strip().partition("\n")[0].partition(":")[0].rstrip(".")
    return bad_request("malformed", f"The request is not valid HTTP/1.1: {cause}.")


async def handle(raw: web.BaseRequest) -> web.StreamResponse:
    connection = cast(Handler, raw.protocol).connection
    port, timer = connection.port, None
    connection.began()
    request, refusal = translate(raw, connection.peer, port.limits.stall_timeout)
    if refusal:
        port.refuse(connection, request, refusal)
        return _WRITTEN[False]
    if raw.protocol.writing_paused:
        await raw.writer.drain()  # a client that pipelines and never reads gets no more work done
    if raw.version == HttpVersion11:
        request.on_interim = connection.send_hint
        if not isinstance(request.body, bytes) and raw.headers.get("Expect", "").lower() == "100-continue":
            timer = _relay_continue(request, connection)
    port.answering[connection] = cast("asyncio.Task[Any]", asyncio.current_task(port.loop))
    return _WRITTEN[await serve(connection, request, None, raw.keep_alive, raw, timer)]


def _relay_continue(request: Request, connection: "Connection") -> asyncio.TimerHandle:
    """The origin decides whether it wants the body. One that ignores Expect must not stall the client."""

    def interim(status: int, reason: bytes | None, fields: Fields) -> None:
        if status != 100 or not timer.cancelled():
            connection.send_interim(status, reason, fields)
        if status == 100:
            timer.cancel()

    request.on_interim = interim
    timer = connection.port.loop.call_later(_CONTINUE_AFTER, interim, 100, None, ())
    return timer
