"""What a pod has heard about a gate's ids besides the lists."""

from collections import OrderedDict

from proxy.gate.filter import Filter

MAX_LEARNED = 100_000


class Knowledge:
    def __init__(self) -> None:
        self.filter: Filter | None = None
        self.learned: OrderedDict[bytes, float] = OrderedDict()
        """Ids that a list may lack, with when each was last learned, oldest first."""
        self.forgotten_at = 0.0
        """Ids learned up to this time live on only in the present filter, so a new list has to be later."""
        self.doubted_at = 0.0
        """An id may have been created up to this time without being learned."""

    def __contains__(self, id: bytes) -> bool:
        return self.filter is None or id in self.learned or id in self.filter

    def learn(self, id: bytes, at: float) -> None:
        self.learned[id] = max(at, self.learned.pop(id, at))
        if self.filter:
            self.filter.add(id)
        if len(self.learned) > MAX_LEARNED:
            oldest, learned_at = self.learned.popitem(last=False)
            self.forgotten_at = max(self.forgotten_at, learned_at)
            if self.filter:
                self.filter.add(oldest)  # it may have come while this filter was being put in

    def doubt(self, at: float) -> None:
        self.doubted_at = max(self.doubted_at, at)
