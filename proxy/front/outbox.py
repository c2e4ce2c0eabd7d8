"""Sends the small replies of one turn of the loop together.

A write to a client on the same machine, such as a mesh's proxy, has to wake it, which adds half to the cost
of the write. Back to back, only the first does. Nothing waits for longer than the turn.
"""

import asyncio

MOST_REPLIES = 64


class Outbox:
    """Replies that have yet to be written. Whoever writes to a client in another way has to `flush` first."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._replies: list[tuple[asyncio.Transport, bytes]] = []

    def put(self, transport: asyncio.Transport, reply: bytes) -> None:
        if not self._replies:
            self._loop.call_soon(self.flush)
        self._replies.append((transport, reply))
        if len(self._replies) == MOST_REPLIES:
            self.flush()

    def flush(self) -> None:
        replies, self._replies = self._replies, []
        for transport, reply in replies:
            if not transport.is_closing():
                transport.write(reply)
