"""What each route's reads came to since its settings last changed, and the names that were to blame."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable

from msgspec import Struct, field

from proxy.config.schema import Settings
from proxy.metrics import Metrics
from proxy.model import Outcome
from proxy.outcomes import Reason
from proxy.rules.advice import Evidence
from proxy.rules.culprits import Culprit

MAX_CULPRITS = 4096
_MAX_FIELDS = 20


class RouteTally(Struct):
    """One route's counts."""

    before: dict[Outcome, int] = {}
    """Its requests under earlier settings."""
    reasons: dict[Reason, int] = field(default_factory=lambda: defaultdict(int))
    looks: dict[Reason, int] = field(default_factory=lambda: defaultdict(int))
    """How many reads were in the sample."""
    shadow: Counter[str] = field(default_factory=Counter)
    shadow_reasons: Counter[Reason] = field(default_factory=Counter)
    """Why it would have gone to the origin, had it been active."""
    differing: Counter[str] = field(default_factory=Counter)

    def note_differing(self, fields: list[str]) -> None:
        self.differing.update(f for f in fields if f in self.differing or len(self.differing) < _MAX_FIELDS)


class Tally:
    """The counts behind `seawall status`, in bounded memory."""

    def __init__(self, metrics: Metrics) -> None:
        self._metrics, self._uncached = metrics, metrics.counts("uncached_total")
        self.routes: dict[str, RouteTally] = defaultdict(RouteTally)
        self.culprits: dict[tuple[str, Reason, Culprit], Evidence] = {}

    def count(self, route: str, reason: Reason) -> None:
        """Counts a read that needed the origin."""
        self._uncached[route, reason] += 1
        self.routes[route].reasons[reason] += 1

    def evidence(self, route: str, reason: Reason, found: Iterable[Culprit]) -> dict[Culprit, Evidence]:
        if len(self.culprits) > MAX_CULPRITS:
            kept = heapq.nlargest(
                MAX_CULPRITS // 2, self.culprits.items(), key=lambda item: item[1].seen + item[1].differed
            )
            self.culprits = dict(kept)
        return {culprit: self.culprits.setdefault((route, reason, culprit), Evidence()) for culprit in found}

    def outcomes(self, route: str) -> dict[Outcome, int]:
        before = self.routes[route].before if route in self.routes else {}
        return {name: count - before.get(name, 0) for name, count in self._metrics.requests[route].items()}

    def reconfigure(self, old: Settings, new: Settings) -> None:
        """Starts afresh for each route that a reload changes, as what was found may no longer hold."""
        same: set[str] = set()
        if (old.origin.host, old.identity, old.memory) == (new.origin.host, new.identity, new.memory):
            earlier = {route.name: route for route in old.routes}
            same = {route.name for route in new.routes if earlier.get(route.name) == route}
        for name, outcomes in self._metrics.requests.items():
            if name not in same and any(outcomes.values()):
                self.routes[name] = RouteTally(dict(outcomes))
        self.culprits = {key: evidence for key, evidence in self.culprits.items() if key[0] in same}
