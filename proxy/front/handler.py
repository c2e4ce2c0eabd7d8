"""The general path: aiohttp parses the request, the service answers it, and the bytes are written as they are.

aiohttp's own responses would add headers and drop bytes that are not UTF-8, so they are not used.
"""

import asyncio
import logging
from typing import TYPE_CHECKING, Any, cast

from aiohttp import HttpVersion11, web
from aiohttp.http import StreamWriter
from aiohttp.http_exceptions import LineTooLong

from proxy.front import limits
from proxy.front.relay import relay, tunnel
from proxy.front.requests import translate
from proxy.logs import SILENT
from proxy.model import Fields, Request, Response
from proxy.origin.exchange import READ_BUFFER, UploadError
from proxy.rules.fields import format_head, has_body
from proxy.rules.problems import bad_request, problem
from proxy.service.replies import Reply, own

if TYPE_CHECKING:
    from proxy.front.connection import Connection

CLOSE = b"Connection: close\r\n"
_KEEP_ALIVE = b"Connection: keep-alive\r\n"
_CONTINUE_AFTER = 0.5
_NEVER = 1e9
_INTERNAL_ERROR = problem(
    500, "proxy_internal_error", "internal error", "The proxy failed; its log says how."
)

log = logging.getLogger(__name__)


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


class Handler(web.RequestHandler):
    __slots__ = ("connection",)

    def __init__(self, server: web.Server, connection: "Connection") -> None:
        super().__init__(
            server,
            loop=asyncio.get_running_loop(),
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
        port = self.connection.port
        if status != 400:
            log.error("a request failed", exc_info=exc)
        response = _malformed(exc, message or "") if status == 400 else _INTERNAL_ERROR
        reply = own(
            port.core.router.unmatched, "invalid" if status == 400 else "error", response, port.clock()
        )
        port.account(Request(b"-", b"-", (), (), self.connection.peer), reply)
        self.connection.refuse(reply)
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
    port, keep_alive = connection.port, False
    connection.began()
    try:
        began = port.clock()
        request, refusal = translate(raw, connection.peer, port.limits.stall_timeout)
        if raw.protocol.writing_paused:
            await raw.writer.drain()  # a client that pipelines and never reads gets no more work done
        if refusal:
            connection.must_close = True
            reply = own(port.core.router.unmatched, "invalid", refusal, began)
        else:
            reply = await _answer(raw, request, connection)
        try:
            seconds = port.clock() - began
            port.account(request, reply, seconds)
            port.core.metrics.observe("request_duration_seconds", seconds, reply.route.name)
            keep_alive = await _respond(raw, reply, connection)
        finally:
            if reply.stream:
                connection.on_gone = None
                reply.stream.close()
    except ConnectionError:
        pass
    finally:
        connection.finished(keep_alive)
    return _WRITTEN[keep_alive]


async def _answer(raw: web.BaseRequest, request: Request, connection: "Connection") -> Reply:
    port, timer, waiting = connection.port, None, raw.version == HttpVersion11

    def interim(status: int, reason: bytes | None, fields: Fields) -> None:
        if status == 100:
            if timer is None or timer.cancelled():
                return
            timer.cancel()
        if waiting and not connection.transport.is_closing():
            connection.transport.write(format_head(status, fields, reason) + b"\r\n")

    request.on_interim = interim
    if not isinstance(request.body, bytes) and raw.headers.get("Expect", "").lower() == "100-continue":
        # The origin decides whether it wants the body. One that ignores Expect must not leave the client waiting.
        timer = asyncio.get_running_loop().call_later(_CONTINUE_AFTER, interim, 100, None, ())
    try:
        return await port.service.answer(request)
    except UploadError as error:
        return own(port.core.router.unmatched, "invalid", error.args[0], port.clock())
    finally:
        waiting = False
        if timer:
            timer.cancel()


async def _respond(raw: web.BaseRequest, reply: Reply, connection: "Connection") -> bool:
    """Writes the reply, and tells whether the connection can take another request."""
    response, lines, stream = reply.response, reply.lines, reply.stream
    if connection.transport.is_closing():
        return False
    if stream and response.status == 101:
        connection.send(
            response, b"%bConnection: Upgrade\r\nUpgrade: %b\r\n" % (lines, stream.upgrade or b""), b""
        )
        await tunnel(raw, stream, connection)
        return False
    is_modern = raw.version == HttpVersion11
    with_body = raw.method != "HEAD" and has_body(response.status)
    unframed = stream is not None and with_body and stream.length is None
    is_last = connection.port.draining or (connection.must_close and connection.owed <= 1)
    keep_alive = raw.keep_alive and raw.content.is_eof() and not is_last and (is_modern or not unframed)
    if unframed and is_modern:
        lines += b"Transfer-Encoding: chunked\r\n"
    if not (keep_alive and is_modern):
        lines += _KEEP_ALIVE if keep_alive else CLOSE
    connection.send(response, lines, response.body if with_body else b"")
    if stream and with_body:
        writer = cast(StreamWriter, raw.writer)
        writer.chunked = unframed and is_modern
        return await relay(reply, stream, writer, connection) and keep_alive
    return keep_alive
