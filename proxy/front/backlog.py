"""The bytes held for clients that read slowly, and the budget on them."""

from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, NamedTuple

from proxy.clock import Clock

if TYPE_CHECKING:
    from proxy.front.connection import Connection

# What a paused stream holds on the origin's side: the reader's limit and one more read.
_STREAM_BUFFERS = 96 * 1024
_GRACE = 2.0


class _Hold(NamedTuple):
    bytes: Hashable
    unsent: int
    since: float


class Backlog:
    def __init__(self, clock: Clock, drop: Callable[["Connection", str], None]) -> None:
        self._clock, self._drop = clock, drop
        self.budget = 0
        self.size = 0
        self._holds: dict[Connection, _Hold] = {}
        """Longest without progress first."""
        self._holders: dict[Hashable, tuple[int, int]] = {}
        """How many connections hold the same bytes, and their size, which counts once."""

    def __contains__(self, connection: "Connection") -> bool:
        return connection in self._holds

    def hold(self, connection: "Connection") -> None:
        unsent = connection.transport.get_write_buffer_size()
        held, size = connection.large_body or (
            connection,
            unsent + _STREAM_BUFFERS * bool(connection.on_gone),
        )
        self._holds[connection] = _Hold(held, unsent, self._clock())
        count, size = self._holders.get(held, (0, size))
        self._holders[held] = (count + 1, size)
        self.size += 0 if count else size
        while self.size > 2 * self.budget and len(self._holds) > 1:
            self._drop(next(iter(self._holds)), "slow-reader")

    def let_go(self, connection: "Connection") -> None:
        if hold := self._holds.pop(connection, None):
            count, size = self._holders.pop(hold.bytes)
            if count > 1:
                self._holders[hold.bytes] = (count - 1, size)
            else:
                self.size -= size

    def sweep(self, stall_timeout: float) -> None:
        """Over budget, clients that have stopped reading go. Those that still read go only at twice it."""
        now = self._clock()
        for connection, hold in list(self._holds.items()):
            unsent = connection.transport.get_write_buffer_size()
            if unsent < hold.unsent:
                del self._holds[connection]
                self._holds[connection] = _Hold(hold.bytes, unsent, now)
            elif now - hold.since > (_GRACE if self.size > self.budget else stall_timeout):
                self._drop(connection, "slow-reader")
