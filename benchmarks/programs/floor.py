"""The least that a uvloop server can cost: it answers every read with the same bytes, and parses nothing."""

import asyncio
import sys
from typing import cast

import uvloop

# As large as Seawall's answer with 1 KiB of JSON.
RESPONSE = b"HTTP/1.1 200 OK\r\nContent-Length: 1024\r\nPadding: %b\r\n\r\n%b" % (b"x" * 140, b"x" * 1024)


class Connection(asyncio.Protocol):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._transport.write(RESPONSE)


async def serve(port: int) -> None:
    server = await asyncio.get_running_loop().create_server(Connection, "127.0.0.1", port)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(serve(int(sys.argv[1])))
