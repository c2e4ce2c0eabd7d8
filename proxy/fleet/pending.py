"""This pod's own changes: those that Redis lacks, and those that it may yet lose."""

from collections import deque
from itertools import islice

from proxy.model import Change
from proxy.rules.labels import EVERYTHING

MAX_PENDING = 100_000
"""Changes, labels and ids kept while Redis is away. Past that, everything is invalidated on its return."""
_MAX_RECENT = 10_000
_BATCH = 200


class _Changes:
    """Bounded by what the changes name, since one may name ten thousand ids."""

    def __init__(self) -> None:
        self.queue: deque[Change] = deque()
        self.names = 0

    def add(self, change: Change) -> None:
        self.queue.append(change)
        self.names += _names(change)

    def drop_oldest(self) -> None:
        self.names -= _names(self.queue.popleft())


class PendingChanges:
    """Changes that wait to be published, and recent ones that must be repeated if the log is lost."""

    def __init__(self) -> None:
        self._pending, self._recent = _Changes(), _Changes()

    def __len__(self) -> int:
        return len(self._pending.queue)

    def keep(self, change: Change, now: float) -> None:
        """Keeps a change that did not reach Redis."""
        self._pending.add(change)
        if self._pending.names > MAX_PENDING:
            lag = max(0, *(kept.at + kept.lag - now for kept in self._pending.queue))
            self._pending = _Changes()
            self._pending.add(Change(now, (EVERYTHING,), lag=lag, lost=True))

    def oldest(self) -> list[Change]:
        return list(islice(self._pending.queue, _BATCH))

    def published(self, changes: list[Change]) -> None:
        """Drops pending changes that Redis has now, unless an overflow has replaced them meanwhile."""
        for change in changes:
            if self._pending.queue and self._pending.queue[0] is change:
                self._pending.drop_oldest()

    def remember(self, change: Change) -> None:
        self._recent.add(change)
        while self._recent.names > _MAX_RECENT and len(self._recent.queue) > 1:
            self._recent.drop_oldest()

    def repeat(self, since: float, now: float) -> None:
        """Makes the remembered changes pending again, as far as they reach past a time."""
        for change in self._recent.queue:
            if change.at + change.lag > since:
                self.keep(change, now)


def _names(change: Change) -> int:
    return 1 + len(change.labels) + len(change.ids)
