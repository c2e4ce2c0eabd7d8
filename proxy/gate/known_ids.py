"""The ids that a pod knows to exist."""

from collections import OrderedDict

from proxy.gate.check_budget import NEAR_HIGHEST
from proxy.gate.filter import Filter
from proxy.rules.ids import fold

MAX_LEARNED = 100_000


class KnownIds:
    """A gate's filter, plus the ids learned from writes, which a list may not have yet."""

    def __init__(self, missed_until: float) -> None:
        self.filter: Filter | None = None
        self.learned: OrderedDict[bytes, float] = OrderedDict()
        """Ids that a list may lack, with when each was last learned, oldest first."""
        self.evicted_until = 0.0
        """Ids learned up to this time have left `learned`, so only a list made later is sure to have them."""
        self.missed_until = missed_until
        """An id may have been created up to this time without being learned."""

    def __contains__(self, id: bytes) -> bool:
        id = fold(id)
        return self.filter is None or id in self.learned or id in self.filter

    def learn(self, id: bytes, at: float) -> None:
        id = fold(id)
        self.learned[id] = max(at, self.learned.pop(id, at))
        self.add_to_filter(id)
        if len(self.learned) > MAX_LEARNED:
            oldest = next(iter(self.learned))
            self.evict(oldest)
            self.add_to_filter(oldest)

    def evict(self, id: bytes) -> None:
        self.evicted_until = max(self.evicted_until, self.learned.pop(id))

    def add_to_filter(self, id: bytes) -> None:
        """A full filter takes only ids that have left `learned`, since each one raises its error rate."""
        if (filter := self.filter) is None:
            return
        highest = filter.highest
        # The id may be no number if it comes from a pod with another id rule.
        try:
            if filter.count <= filter.capacity or id not in self.learned:
                filter.add(id)
            if highest is not None:  # a number far above it is more likely a wrong guess than the newest id
                filter.highest = int(id) if 0 < int(id) - highest <= NEAR_HIGHEST else highest
        except ValueError:
            pass

    def mark_missed(self, at: float) -> None:
        self.missed_until = max(self.missed_until, at)
