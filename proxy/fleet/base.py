"""The fleet's three parts, as a pod without Redis has them. `build.py` makes the ones that use Redis."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Any, final

from msgspec import Struct

from proxy.local.invalidations import InvalidationIndex
from proxy.model import Change, Entry
from proxy.outcomes import Failed, LeaseEnd, NotStored, Retry
from proxy.rules.reads import Read

LOOK_AGAIN = Retry()


class Unavailable(Exception):
    """Redis did not do what was asked."""


@final
class Lease(Struct):
    """The right to fetch a key or do a job. One without a `release` excludes nobody."""

    release: Callable[[Any, LeaseEnd, Sequence[Entry]], None] | None = None
    about: Any = None
    """What `release` needs to know of it."""

    def finish(self, end: LeaseEnd = LOOK_AGAIN, entries: Sequence[Entry] = ()) -> None:
        """Shares the entries and tells the pods that wait. Only the first call counts."""
        if release := self.release:
            self.release = None
            release(self.about, end, entries)


@final
class Found(Struct):
    """An entry from Redis, and whether this pod had to wait for another to fetch it."""

    entry: Entry
    waited: bool


Wanted = Callable[[Entry], bool]
Obtained = Found | Lease | NotStored | Failed


class ChangeLog:
    """Carries writes, purges, new ids and the kill switch to every pod's index and listeners."""

    shared = False
    known_since = 0.0
    """This pod has heard every change made after this time."""

    def __init__(self, index: InvalidationIndex) -> None:
        self.index = index
        self.listeners: list[Callable[[Change], None]] = []
        self.switch = Change(0.0, enabled=True)
        """The latest throw of the kill switch."""

    async def start(self) -> None: ...

    async def stop(self) -> None: ...

    async def publish(self, change: Change) -> bool:
        """Applies a change here, and tells whether every pod will."""
        self.apply(change)
        return True

    def apply(self, change: Change, sequence: int | None = None) -> None:
        self.index.apply(change, sequence)
        if change.enabled is not None and change.at > self.switch.at:
            self.switch = change
        for listener in self.listeners:
            listener(change)

    async def catch_up(self) -> bool:
        """Applies every change published before now, and tells whether that worked."""
        return True

    @property
    def settled(self) -> bool:
        """Whether pods that outlived an earlier log have had time to say so."""
        return True

    @property
    def complete(self) -> bool:
        """Whether no pod is thought to hold changes that it could not publish."""
        return True

    def is_aging(self, stamp: tuple[int, int]) -> bool:
        """Whether a new pod may soon be unable to read the log back to a stamp."""
        return False


class SharedEntries:
    """The responses that pods share, and the leases that let one pod fetch for all."""

    async def start(self) -> None: ...

    async def stop(self) -> None: ...

    async def obtain(self, read: Read, key: bytes, wanted: Wanted, patience: float) -> Obtained:
        """An entry that `wanted` accepts, the lease to fetch one, or how another pod's fetch went wrong."""
        return Lease()

    async def peek(self, read: Read, key: bytes) -> Entry | None:
        """The stored entry, valid or not."""
        return None

    def unleased(self, read: Read, key: bytes) -> Lease:
        """For sharing the result of a fetch that nobody waits for."""
        return Lease()

    async def note_hot(self, keys: Sequence[tuple[Read, bytes]]) -> None:
        """Tells new pods which entries to preload: each is a key, with a read of its route and id."""

    async def hot_entries(self) -> AsyncIterator[Entry]:
        for entry in list[Entry]():
            yield entry


class SharedValues:
    """What pods share besides entries, such as a gate's filter. All but `claim` may raise Unavailable."""

    async def read(self, name: str) -> bytes | None:
        return None

    async def write(self, name: str, value: bytes, lifetime: float) -> None: ...

    async def keep(self, names: Sequence[str], lifetime: float) -> bool:
        """Sets how long values stay, and tells whether all are there."""
        return False

    async def claim(self, job: str) -> Lease | None:
        """The lease on a job, unless another pod has it."""
        return Lease()


class Fleet(Struct):
    """Everything that this pod shares with the others."""

    changes: ChangeLog
    entries: SharedEntries = SharedEntries()
    values: SharedValues = SharedValues()

    async def start(self) -> None:
        await asyncio.gather(self.changes.start(), self.entries.start())

    async def stop(self) -> None:
        await self.entries.stop()  # first, since releasing a lease tells its waiters through the log
        await self.changes.stop()
