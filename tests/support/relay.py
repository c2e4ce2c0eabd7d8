"""One pod's network path to Redis, which a test can slow down or cut."""

import asyncio
from contextlib import suppress


class Relay:
    def __init__(self, server):
        self._target = server.port
        self.delay = 0.0
        """How late each of Redis's replies arrives."""
        self._is_cut = False
        self._flowing = asyncio.Event()
        self._flowing.set()
        self._connections = set()

    async def start(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.url = f"redis://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    def cut(self):
        self._is_cut = True
        for connection in self._connections:
            connection.cancel()

    def hold(self):
        """Redis gets what is sent, and its replies wait."""
        self._flowing.clear()

    def heal(self):
        self._is_cut, self.delay = False, 0.0
        self._flowing.set()

    async def stop(self):
        self._server.close()
        self.cut()
        await asyncio.gather(*self._connections, return_exceptions=True)

    async def _serve(self, from_pod, to_pod):
        self._connections.add(asyncio.current_task())
        writers = [to_pod]
        with suppress(OSError, ExceptionGroup, asyncio.CancelledError):
            if not self._is_cut:
                from_redis, to_redis = await asyncio.open_connection("127.0.0.1", self._target)
                writers.append(to_redis)
                async with asyncio.TaskGroup() as both:
                    both.create_task(self._copy(from_pod, to_redis, is_reply=False))
                    both.create_task(self._copy(from_redis, to_pod, is_reply=True))
        for writer in writers:
            writer.close()
        self._connections.discard(asyncio.current_task())

    async def _copy(self, reader, writer, is_reply):
        while data := await reader.read(1 << 16):
            if is_reply:
                await asyncio.sleep(self.delay)
                await self._flowing.wait()
            writer.write(data)
            await writer.drain()
        raise ConnectionResetError
