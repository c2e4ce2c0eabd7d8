"""An event loop on which a run can be repeated exactly."""

import asyncio
import selectors
import socket


class _Selector(selectors.DefaultSelector):
    def __init__(self, on_still):
        super().__init__()
        self._on_still = on_still

    def select(self, timeout=None):
        ready = super().select(0)
        if not ready and timeout != 0:
            self._on_still(timeout)
        return ready


class StillLoop(asyncio.SelectorEventLoop):
    """Its time stands still, and it can tell when nothing more will happen.

    Every outgoing connection is a socket pair, whose bytes arrive at once. `accept` gets the other end.
    """

    def __init__(self, accept):
        super().__init__(_Selector(self._on_still))
        self._accept, self._accepted = accept, set()
        self._now, self._waiter = 0.0, None
        self.lets_time_pass = False

    def time(self):
        return self._now

    async def stillness(self):
        """Until every task waits for a timer or for bytes that nobody is sending."""
        self._waiter = self.create_future()
        await self._waiter

    async def pass_time(self, seconds):
        self._now += seconds
        await self.stillness()

    async def sock_connect(self, sock, address):
        """Dials nothing: `create_connection` replaces the socket."""

    async def create_connection(self, protocol_factory, *_, sock, **__):
        if sock.family != socket.AF_UNIX:
            sock.close()
            sock, theirs = socket.socketpair()
            task = self.create_task(self._accept(theirs))
            self._accepted.add(task)
            task.add_done_callback(self._accepted.discard)
        return await super().create_connection(protocol_factory, sock=sock)

    def _on_still(self, next_timer):
        if self._waiter:
            self._waiter.set_result(None)
            self._waiter = None
        else:
            assert self.lets_time_pass and next_timer, "everything waits, and nothing will happen"
            self._now += next_timer
