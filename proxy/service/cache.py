"""This pod's cache: the entries in memory, as far as no invalidation has ended them."""

from typing import final

from msgspec import Struct

from proxy.local.hot import HotKeys
from proxy.local.invalidations import InvalidationIndex
from proxy.local.memory import MAX_USES, Memory
from proxy.metrics import Metrics
from proxy.model import Entry
from proxy.outcomes import Miss
from proxy.rules import entries, labels
from proxy.rules.differences import differences
from proxy.rules.keys import Profile
from proxy.rules.reads import Read
from proxy.rules.routes import Route

# While the origin may yet change a value that was invalidated, each copy lives only this long.
_WHILE_LAGGING = 1.0


@final
class Missed(Struct):
    """A lookup found nothing that may be served."""

    reason: Miss
    key: bytes
    """The key to fill: the read's own or, where responses are known to vary, that of its variant."""
    unusable: Entry | None = None
    """What memory held for the key, although it was not valid."""


class Cache:
    """Looks entries up and stores them. It changes nothing in a request."""

    def __init__(self, memory: Memory, index: InvalidationIndex, hot: HotKeys, metrics: Metrics) -> None:
        self.memory, self.index, self.hot, self._metrics = memory, index, hot, metrics
        self._get = index.find_entry = memory.get
        index.held_keys = memory.keys

    def lookup(self, read: Read, now: float) -> Entry | Missed:
        if self._get(read.key) and (entry := self.serve(read, now)):
            return entry
        missed = self.missed(read, now)
        self.hot.see(missed.key)
        return missed

    def missed(self, read: Read, now: float) -> Missed:
        if (marker := self._get(read.key)) is None:
            return Missed(Miss.URI, read.key)
        key = read.select(marker.vary)
        if self.held(read, now):
            return Missed(Miss.STALE, key)
        has_others = marker.vary and not self._get(key) and self.admits(marker, read.route, now)
        return Missed(Miss.VARY if has_others else Miss.URI, key, self._get(key))

    def serve(self, read: Read, now: float) -> Entry | None:
        """An entry that may be served, fresh or while it is revalidated. It counts as a hit."""
        entry = self.find(read.key, read.profile, now, read)
        if entry is None or now >= entry.expires + entry.revalidate_for:
            return None
        self.count_hit(entry, read.route)
        return entry

    def find(self, key: bytes, profile: Profile, now: float, read: Read | None = None) -> Entry | None:
        """The valid entry, fresh or not. Without `read`, it is judged for the route that last served it."""
        entry = self._get(key)
        if entry is not None and entry.vary:
            entry.uses += 1
            variant = profile.variants.get(entry.vary)
            entry = self._get(key + variant if variant else read.select(entry.vary) if read else b"")
        if entry is None or (route := read.route if read else entry.route) is None:
            return None
        needs_review = entry.rules is not route.rules or entry.stamp != self.index.settled
        if needs_review and not self.admits(entry, route, now):
            return None
        return None if profile.needs_public and not entries.is_public(entry) else entry

    def held(self, read: Read, now: float) -> Entry | None:
        return self.find(read.key, read.profile, now, read)

    def count_hit(self, entry: Entry, route: Route) -> None:
        if entry.uses < MAX_USES:
            entry.uses += 1
        self.hot.see(entry.key)
        if entry.not_found:
            self.count_not_found(entry, route)

    def count_not_found(self, entry: Entry, route: Route) -> None:
        if entry.not_found and not entry.envelope:  # an id that a batch lacks is no 404
            self._metrics.not_found_hits[route.name] += 1

    def admits(self, entry: Entry, route: Route, now: float) -> bool:
        """Whether an entry fits the route's present rules and has not been invalidated."""
        if entry.rules is not route.rules:
            if not route.rules.admit(entry.rules):
                return False
            entry.rules = route.rules
        if self.index.review(entry, now, route.strict):
            return True
        if (
            entry.ended_by is None
            and not entry.vary
            and (self._get(entry.key) or entry) is entry  # its copy in Redis does not count again
            and (label := self.index.ending_label(entry)) is not None
        ):
            entry.ended_by = labels.rule_that_names(label, entry)
            self._metrics.count("entries_ended_total", route.name, entry.ended_by)
        return False

    def was_written(self, entry: Entry, route: Route) -> bool:
        """Whether a known write or purge explains why the origin's answer may no longer be the entry's."""
        is_ended = self.index.has_changed(entry.labels, entry.stamp)
        return (
            is_ended or self.index.unsettled_until(entry.labels, route.settings.replica_lag) > entry.fetched
        )

    def store(
        self, entry: Entry, vary: tuple[bytes, ...], route: Route, began: int, now: float
    ) -> tuple[Entry, ...]:
        """What was stored: nothing if the entry has been invalidated since the position `began`."""
        index, entry.stamp = self.index, began
        lags_until = index.lags_until(entry, route.settings.replica_lag)
        if entry.fetched < lags_until:
            entry.end_by(min(lags_until, now + _WHILE_LAGGING))
            entry.refresh_at = entry.expires
        undisturbed = began == index.settled or not index.has_changed(entry.labels, began)
        if not (undisturbed and self.admits(entry, route, now)):
            return ()
        if last := self._get(entry.key):
            self._compare(last, entry, route)
        if not self.memory.put(entry):
            return ()
        if not vary:
            return (entry,)
        marker = entries.vary_marker(entry, vary)
        return (entry, marker) if self.memory.put(marker) else ()

    def _compare(self, last: Entry, entry: Entry, route: Route) -> None:
        """An audit that costs no request: had the entry that this one replaces changed unannounced?"""
        if last.rules is route.rules and not (last.vary or self.was_written(last, route)):
            result = "differs" if differences(last, entry, route.audit_ignore) else "same"
            self._metrics.count("audits_total", result, route.name)

    def changed_since(self, read: Read, key: bytes, position: int) -> bool:
        """Whether a fetch for the key that began at this position is known to be out of date."""
        if position == self.index.position:
            return False
        known = self._get(key)  # it has the labels that the response brought last time
        return self.index.has_changed([*labels.of_read(read), *(known.labels if known else ())], position)
