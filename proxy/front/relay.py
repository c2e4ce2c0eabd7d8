"""Passes on bodies and WebSockets as they arrive, each side waiting for the other."""

import asyncio
import socket
import struct
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from aiohttp import StreamReader
from aiohttp.base_protocol import BaseProtocol
from aiohttp.http import StreamWriter

from proxy.origin.exchange import BROKEN, READ_BUFFER, Exchange, OriginError
from proxy.service.replies import Reply

if TYPE_CHECKING:
    from proxy.front.connection import Connection

_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


async def relay(reply: Reply, stream: Exchange, connection: "Connection", *, chunked: bool) -> bool:
    """Tells whether the whole body was passed on. If not, the client must be able to see that."""
    writer = StreamWriter(connection.handler(), connection.port.loop)
    writer.chunked = chunked
    connection.on_gone, connection.is_endless = stream.interrupt, stream.is_stream
    if reply.before_end and not stream.is_stream:  # a write goes on when its client leaves
        connection.on_gone = partial(stream.fail_after, connection.port.core.settings.origin.timeout)
    # A body of unknown length may be a stream that is silent for long.
    patience = None if stream.length is None else connection.port.limits.stall_timeout
    try:
        while piece := await stream.read_within(patience):
            await writer.write(piece, LIMIT=0)
    except OriginError:
        if stream.length is None and not chunked and not connection.transport.is_closing():
            # Without framing, only a reset tells a cut-off body from a whole one.
            connection.transport.get_extra_info("socket").setsockopt(
                socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE
            )
        return False
    finally:
        connection.is_endless = False
        await reply.conclude()
    await writer.write_eof()
    return True


class _Inlet:
    """Takes the place of aiohttp's WebSocket parser, so that frames stay bytes."""

    def __init__(self, protocol: BaseProtocol) -> None:
        self.reader = StreamReader(protocol, READ_BUFFER, loop=asyncio.get_running_loop())

    def feed_data(self, data: bytes) -> tuple[bool, bytes]:
        self.reader.feed_data(data)
        return False, b""

    def feed_eof(self) -> None:
        self.reader.feed_eof()

    async def pour_into(self, protocol: BaseProtocol) -> None:
        writer = StreamWriter(protocol, asyncio.get_running_loop())
        with suppress(*BROKEN):
            while piece := await self.reader.readany():
                await writer.write(piece, LIMIT=0)


async def tunnel(reply: Reply, stream: Exchange, connection: "Connection") -> None:
    upgrade = b"Connection: Upgrade\r\nUpgrade: %b\r\n" % (stream.upgrade or b"websocket")
    connection.send(reply.response.head, reply.lines + upgrade, b"")
    client, origin = connection.handler(), stream.protocol
    from_client, from_origin = _Inlet(client), _Inlet(origin)
    client.set_parser(cast(Any, from_client))
    origin.set_parser(from_origin, None)
    connection.become_tunnel(stream.interrupt)
    pumps = [
        asyncio.create_task(from_client.pour_into(origin)),
        asyncio.create_task(from_origin.pour_into(client)),
    ]
    try:
        await asyncio.wait(pumps, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for pump in pumps:
            pump.cancel()
        if origin.transport:
            origin.close()  # unlike an abort, this lets a last frame out
