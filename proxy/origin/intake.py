"""Reads from the origin in small pieces.

The loop reads 256 KiB at a time, which aiohttp would hold for every response that waits for its client or
for room in the budget.
"""

import asyncio

from aiohttp.client_proto import ResponseHandler

# Shared by all connections, as the loop hands each read over before it makes the next.
_BUFFER = memoryview(bytearray(64 * 1024))
_FIRST = _BUFFER[: 16 * 1024]


class Intake(asyncio.BufferedProtocol):
    """Stands between a connection's transport and aiohttp's protocol."""

    def __init__(self, protocol: ResponseHandler) -> None:
        self._protocol = protocol
        self.is_wanted = False
        """Whether the present response's body is being read."""

    def get_buffer(self, sizehint: int) -> memoryview:
        return _BUFFER if self.is_wanted else _FIRST

    def buffer_updated(self, nbytes: int) -> None:
        self._protocol.data_received(bytes(_BUFFER[:nbytes]))

    def eof_received(self) -> None:
        self._protocol.eof_received()

    def connection_lost(self, exc: Exception | None) -> None:
        self._protocol.connection_lost(exc)

    def pause_writing(self) -> None:
        self._protocol.pause_writing()

    def resume_writing(self) -> None:
        self._protocol.resume_writing()
