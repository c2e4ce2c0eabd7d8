"""Has the service answer a request that may take a while, and writes the reply's bytes as they are.

aiohttp's own responses would add headers and drop bytes that are not UTF-8, so they are not used.
"""

import asyncio
from typing import TYPE_CHECKING

from aiohttp import HttpVersion11, web

from proxy.front.relay import relay, tunnel
from proxy.model import Request
from proxy.origin.exchange import UploadError
from proxy.rules.fields import has_body
from proxy.rules.reads import Read
from proxy.service.replies import Reply, own

if TYPE_CHECKING:
    from proxy.front.connection import Connection

CLOSE = b"Connection: close\r\n"
_KEEP_ALIVE = b"Connection: keep-alive\r\n"


async def serve(
    connection: "Connection",
    request: Request,
    read: Read | None,
    keep_alive: bool,
    raw: web.BaseRequest | None = None,
    continue_timer: asyncio.TimerHandle | None = None,
) -> bool:
    """Tells whether the connection takes another request. Without `raw`, this is a bodiless HTTP/1.1 one."""
    port, reply, goes_on = connection.port, None, False
    began = port.clock()
    try:
        try:
            reply = await port.service.answer(request, read)
        except UploadError as error:
            reply = own(port.core.router.unmatched, "invalid", error.args[0], port.clock())
        if continue_timer:
            continue_timer.cancel()
        seconds = port.clock() - began
        port.account(request, reply, seconds)
        port.core.metrics.observe("request_duration_seconds", seconds, reply.route.name)
        if connection.transport.is_closing():
            await reply.conclude()
            return False
        if reply.stream and reply.response.status == 101:
            await tunnel(reply, reply.stream, connection)
            return False
        is_last = port.draining or (connection.must_close and connection.owed <= 1)
        keep_alive = keep_alive and not is_last and (raw is None or raw.content.is_eof())
        is_modern = raw is None or raw.version == HttpVersion11
        with_body = request.method != b"HEAD" and has_body(reply.response.status)
        unframed = reply.stream is not None and with_body and reply.stream.length is None
        keep_alive = keep_alive and (is_modern or not unframed)
        _send(reply, connection, with_body, unframed and is_modern, keep_alive, is_modern)
        if reply.stream and with_body:
            keep_alive &= await relay(reply, reply.stream, connection, chunked=unframed and is_modern)
        goes_on = keep_alive
    except ConnectionError:
        pass
    except Exception as error:
        port.fail(connection, None if reply else request, error)
    finally:
        if reply and reply.stream:
            connection.on_gone = None
            reply.stream.close()
        connection.finished(goes_on)
    return goes_on


def _send(
    reply: Reply, connection: "Connection", with_body: bool, chunked: bool, keep_alive: bool, is_modern: bool
) -> None:
    lines = reply.lines
    if chunked:
        lines += b"Transfer-Encoding: chunked\r\n"
    if not (keep_alive and is_modern):
        lines += _KEEP_ALIVE if keep_alive else CLOSE
    connection.send(reply.response.head, lines, reply.response.body if with_body else b"")
