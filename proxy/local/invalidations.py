"""The sole authority on whether an entry has been invalidated.

Every invalidation takes the next position and marks its labels with it. An entry is stamped with the
position at which its fetch began, and is valid while none of its labels has a later mark. So a purge costs
the same however many entries it ends, and a fetch in flight needs no special care.

Positions belong to this process. A record of the fleet's log advances the position by a whole `_STEP`, which
leaves room in between for changes that this pod applies by itself while it cannot reach the log.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from math import inf
from typing import NamedTuple

from msgspec import Struct

from proxy.model import Change, Entry
from proxy.rules.labels import EVERYTHING

MAX_LAG = 0.1
"""How far, in seconds, a pod may be behind the log and still answer from memory."""
_STEP = 1 << 32
_NO_POSITION = -1
_SOFT = 1


class _Mark(Struct, gc=False):
    position: int
    at: float
    lags_until: float


class _Loss(NamedTuple):
    """Invalidations before `position` may have been missed, though none before the time `since`."""

    position: int
    since: float
    noticed: float


class InvalidationIndex:
    """Maps each label to its last invalidation, and so tells whether an entry is still valid."""

    def __init__(self, trust_for: float, capacity: int = 100_000) -> None:
        self.trust_for = trust_for
        self.position = 0
        self.settled = 0
        """An entry with this stamp is valid, and needs no review."""
        self.current_until = inf
        """After this time, a read has to catch up with the log before it uses any entry."""
        self.began = 0.0
        """When the oldest record that this pod has read of the fleet's log was written."""
        self.complete_since = 0.0
        """Invalidations from before this time may have been missed or forgotten."""
        self._capacity = capacity
        self._floor = 0  # every stamp below this is invalid
        self._last_broad = 0
        """The last change that a look at an entry's labels in `_marks` would miss, such as a full purge."""
        self._marks: dict[int, _Mark] = {}
        self._older_marks: dict[int, _Mark] = {}
        self._older_until = 0
        self._has_soft = False
        self._forgotten_lag = self._older_lag = self._longest_lag = 0.0
        self.held_keys: Callable[[], list[bytes]] = list
        self.find_entry: Callable[[bytes], Entry | None] = lambda _: None
        self._unreviewed: list[bytes] = []
        """Entries in memory that have to be reviewed before the older marks are forgotten."""
        self._reviews_per_label = 0
        self._losses: list[_Loss] = []
        self._partial_losses: list[_Loss] = []
        self._partial_scope: frozenset[int] = frozenset()
        self._cut_off_since = self._silent_since = self.unheard_since = inf
        self._epoch = self._log_base = 0
        self._shared_floor = 0  # every entry in Redis from before this position is invalid

    def apply(self, change: Change, sequence: int | None = None) -> None:
        """Applies a record of the log or, without a `sequence`, a change of this pod's own."""
        self._move_to(self.position + 1 if sequence is None else self._log_base + sequence * _STEP)
        mark = _Mark(self.position, change.at, change.at + change.lag)
        if change.lag:
            self._longest_lag = max(self._longest_lag, mark.lags_until)
        self._has_soft |= change.soft
        if change.soft or EVERYTHING in change.labels:
            self._last_broad = self.position
        marks, older = self._marks, self._older_marks
        for label in [label | _SOFT for label in change.labels] if change.soft else change.labels:
            earlier = marks.get(label) or older.get(label)
            if earlier is None or (earlier.lags_until <= mark.lags_until and earlier.at <= mark.at):
                marks[label] = mark
            else:
                lags_until = max(earlier.lags_until, mark.lags_until)
                marks[label] = _Mark(mark.position, max(earlier.at, mark.at), lags_until)
        if self._unreviewed:
            self._review_held(self._reviews_per_label * len(change.labels), change.at)
        if len(self._marks) >= self._capacity:
            self._forget_older_marks()

    def review(self, entry: Entry, now: float, strict: bool) -> bool:
        """Whether the entry may still be used. Updates its stamp and, after a soft purge, its expiry."""
        stamp = entry.stamp
        if stamp == self.settled:
            return True
        if not self._marks.keys().isdisjoint(labels := entry.labels) and self._is_marked(labels, stamp):
            return False
        if stamp < self._last_broad and not self._survives_broad_changes(entry, now, strict):
            return False
        entry.stamp = self.position
        unheard = self.unheard_since  # since when changes may not be reaching this pod
        return unheard == inf or (not strict and now < self._trusted_until(entry, unheard))

    def _survives_broad_changes(self, entry: Entry, now: float, strict: bool) -> bool:
        if self.last_change(entry.labels, hard_only=True) > entry.stamp:
            return False
        for label in (EVERYTHING, *entry.labels) if self._has_soft else ():
            mark = self._mark(label | _SOFT)
            if mark and mark.position > entry.stamp:
                entry.expire_by(min(mark.at, now))
        losses = self._losses
        if self._partial_losses and any(map(self._partial_scope.__contains__, (EVERYTHING, *entry.labels))):
            first = bisect_right(self._partial_losses, entry.stamp, key=lambda loss: loss.position)
            losses = losses + self._partial_losses[first : first + 1]  # the later ones allow it more time
        for loss in losses:
            if loss.position > entry.stamp:
                if strict:
                    return False
                entry.end_by(self._trusted_until(entry, loss.since))
        return True

    def last_change(self, labels: Iterable[int], *, hard_only: bool = False) -> int:
        """The latest position at which something with these labels was, or may have been, invalidated."""
        return max([self._floor, *(mark.position for mark in self._marks_of(labels, hard_only))])

    def has_changed(self, labels: Iterable[int], position: int) -> bool:
        """Whether `last_change` is later than the position. That mostly takes just a look at `_marks`."""
        if position < self._last_broad:
            return self.last_change(labels) > position
        return self._is_marked(labels, position)

    def _is_marked(self, labels: Iterable[int], position: int) -> bool:
        for mark in filter(None, map(self._marks.get, labels)):  # noqa: SIM110 (a generator is slower)
            if mark.position > position:
                return True
        return False

    def lags_until(self, entry: Entry, replica_lag: float) -> float:
        """Until when the origin may still give a value for the entry that has been invalidated."""
        if not (replica_lag or self._longest_lag):
            return 0.0
        lagging = (mark for mark in self._marks_of(entry.labels) if replica_lag or mark.lags_until > mark.at)
        return max([self._forgotten_lag, *(max(mark.lags_until, mark.at + replica_lag) for mark in lagging)])

    def unsettled_until(self, labels: Iterable[int], replica_lag: float) -> float:
        """A value fetched before this time may have been changed by an invalidation that is on record."""
        return max(
            (max(mark.lags_until, mark.at + replica_lag) for mark in self._marks_of(labels)), default=0.0
        )

    def was_changed(self, labels: Iterable[int], stamp: int) -> bool:
        """For what is not an entry. After a loss, anything may have been."""
        return self.has_changed(labels, stamp) or (bool(self._losses) and self._losses[-1].position > stamp)

    def last_named(self, labels: Iterable[int]) -> float:
        """When an invalidation that is still on record last named one of these very labels, or 0."""
        return max((mark.at for mark in map(self._mark, labels) if mark), default=0.0)

    def ending_label(self, entry: Entry) -> int | None:
        """The label by which an entry was invalidated. None if it is only not trusted just now."""
        for label in (*entry.labels, EVERYTHING):
            if (mark := self._mark(label)) and mark.position > entry.stamp:
                return label
        return EVERYTHING if entry.stamp < self._floor else None

    def note_loss(self, since: float, now: float) -> None:
        """Invalidations may have been missed. Shared entries end now, and local ones gradually."""
        while self._losses and self._losses[0].noticed + self.trust_for < now:
            self._floor = max(self._floor, self._losses.pop(0).position)
        self._losses.append(_Loss(self.position, min(since, self.unheard_since), now))
        self._last_broad = self.position
        self._shared_floor = self.position // _STEP * _STEP
        self.complete_since = max(self.complete_since, now)

    def note_partial_loss(self, since: float, now: float, scope: frozenset[int]) -> None:
        """Invalidations of entries with these labels may have been missed. They end gradually."""
        losses = self._partial_losses
        while len(losses) > 1 and losses[1].noticed + self.trust_for < now:
            del losses[0]  # the next one has run out too, and ends all that this one would
        losses.append(_Loss(self.position, since, now))
        self._partial_scope, self._last_broad = scope, self.position

    def follow(self, epoch: int, sequence: int, since: float, now: float) -> None:
        """Continues after record `sequence` of a log whose earlier records this pod has not all seen."""
        self._move_to((self.position // _STEP + 1) * _STEP)
        self._epoch, self._log_base = epoch, self.position - sequence * _STEP
        self.note_loss(since, now)

    def cut_off(self, since: float | None) -> None:
        """Tells since when the fleet's log has been out of reach, or with None that it is back."""
        self._cut_off_since, self.current_until = inf if since is None else since, inf
        self._move_to(self.position)

    def pod_silent(self, since: float | None) -> None:
        """Tells since when another pod may be taking writes that it cannot publish. None: no pod is."""
        self._silent_since = inf if since is None else min(since, self._silent_since)
        self._move_to(self.position)

    def read_up_to(self, moment: float, now: float) -> None:
        """Tells that every record written before `moment` has been applied."""
        if self._cut_off_since == inf:
            # An earlier deadline stands, unless it lies so far ahead that the clock must have been set back.
            earlier = self.current_until if self.current_until <= now + MAX_LAG else 0.0
            self.current_until = max(earlier, moment + MAX_LAG)

    def shared_stamp(self, position: int) -> tuple[int, int] | None:
        """A position as the epoch and sequence that other pods understand, if they can."""
        if position < self._shared_floor:
            return None
        return self._epoch, (position - self._log_base) // _STEP

    def valid_from(self, labels: Iterable[int]) -> int:
        """The sequence from which another pod's fetch of something with these labels is of use here."""
        return -((self._log_base - max(self.last_change(labels), self._shared_floor)) // _STEP)

    def local_stamp(self, epoch: int, sequence: int) -> int | None:
        """Another pod's stamp as a position here, unless the log is not known back to it."""
        position = self._log_base + sequence * _STEP
        is_known = epoch == self._epoch and position >= self._shared_floor
        return min(position, self.position) if is_known else None

    def _move_to(self, position: int) -> None:
        self.position, self.unheard_since = position, min(self._cut_off_since, self._silent_since)
        self.settled = position if self.unheard_since == inf else _NO_POSITION

    def _mark(self, label: int) -> _Mark | None:
        return self._marks.get(label) or self._older_marks.get(label)

    def _marks_of(self, labels: Iterable[int], hard_only: bool = False) -> Iterator[_Mark]:
        wanted = [EVERYTHING, *labels]
        if self._has_soft and not hard_only:
            wanted += [label | _SOFT for label in wanted]
        return filter(None, chain(map(self._marks.get, wanted), map(self._older_marks.get, wanted)))

    def _trusted_until(self, entry: Entry, since: float) -> float:
        # Spread over the second half of the time, so that copies do not all end together.
        return max(entry.fetched, since) + self.trust_for * (1 - hash(entry.key) % 1024 / 2048)

    def _forget_older_marks(self) -> None:
        """Bounds memory. It is safe because entries that those marks could end fall below the floor."""
        self._floor = max(self._floor, self._older_until)
        self.complete_since = max([self.complete_since, *(mark.at for mark in self._older_marks.values())])
        self._forgotten_lag, self._older_lag = self._older_lag, self._longest_lag
        self._older_marks, self._marks, self._older_until = self._marks, {}, self.position
        self._last_broad = self.position
        self._unreviewed = self.held_keys()
        self._reviews_per_label = len(self._unreviewed) // self._capacity + 1

    def _review_held(self, count: int, now: float) -> None:
        """A review moves a valid entry's stamp up, so it outlives any number of unrelated writes."""
        for _ in range(min(count, len(self._unreviewed))):
            if entry := self.find_entry(self._unreviewed.pop()):
                self.review(entry, now, entry.route is None or entry.route.strict)
