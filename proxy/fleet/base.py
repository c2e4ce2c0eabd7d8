"""What the rest of the proxy asks of a fleet, and the fleet of one that answers without Redis."""

from collections.abc import AsyncIterator, Callable, Sequence

from msgspec import Struct

from proxy.local.ledger import Ledger
from proxy.model import Change, Entry
from proxy.rules.reads import Read

# How a lease's fetch ended, as told to the pods that waited. Or "private:REASON", or "failed:KIND".
LOOK_AGAIN = "again"
NOT_SHARED = "unshared"


class Unavailable(Exception):
    """Redis did not do what was asked."""


class Lease:
    """The right to fetch a key or do a job. This one excludes nobody."""

    def finish(self, outcome: str = LOOK_AGAIN, entries: Sequence[Entry] = ()) -> None:
        """Shares the entries and releases the lease. Only the first call counts."""


class Found(Struct):
    entry: Entry
    waited: bool


class Fleet:
    shared = False
    known_since = 0.0
    """This pod has heard every change made after this time."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.listeners: list[Callable[[Change], None]] = []
        self.switch = Change(0.0, enabled=True)
        """The latest throw of the kill switch."""

    async def start(self) -> None:
        pass

    async def stop(self) -> None:
        pass

    async def publish(self, change: Change) -> bool:
        """Applies a change here, and tells whether every pod will."""
        self.apply(change)
        return True

    def apply(self, change: Change, sequence: int | None = None) -> None:
        self.ledger.apply(change, sequence)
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

    async def obtain(
        self, read: Read, wanted: Callable[[Entry], bool], patience: float
    ) -> Found | Lease | str:
        """An entry that `wanted` accepts, the lease to fetch one, or how another pod's fetch went wrong."""
        return Lease()

    def unleased(self, read: Read) -> Lease:
        """For sharing the result of a fetch that nobody waits for."""
        return Lease()

    async def claim(self, job: str) -> Lease | None:
        """The lease on a job, unless another pod has it."""
        return Lease()

    async def read(self, name: str) -> bytes | None:
        """A shared value other than an entry. This and the next two raise Unavailable."""
        return None

    async def write(self, name: str, value: bytes, lifetime: float) -> None:
        pass

    async def keep(self, names: Sequence[str], lifetime: float) -> bool:
        """Sets how long values stay, and tells whether all are there."""
        return False

    async def note_hot(self, keys: Sequence[tuple[Read, bytes]]) -> None:
        """Tells new pods which entries to preload: each is a key, with a read of its route and id."""

    async def hot_entries(self) -> AsyncIterator[Entry]:
        entries: tuple[Entry, ...] = ()
        for entry in entries:
            yield entry
