"""The commands on the change log: one Redis stream that every pod appends to and reads in order."""

import asyncio
from collections.abc import Callable, Sequence
from math import inf
from typing import Any, NamedTuple

from proxy.clock import Clock
from proxy.config.redis import RedisSettings
from proxy.fleet import scripts
from proxy.fleet.base import Unavailable
from proxy.fleet.formats import decode_change, encode_change
from proxy.fleet.link import PATIENT, Link
from proxy.fleet.wire import Command
from proxy.local.invalidations import InvalidationIndex
from proxy.model import Change

SILENT_AFTER = 2.5
LOST_AFTER = 5.0
FORGET_AFTER = 300.0
_LIFETIME_MS = 24 * 3600 * 1000
_PAGE = 500
_NAMES_PER_RECORD = 100  # so that the log's length bounds its size
_BLOCK_SECONDS = 5
_TICK = 0.025
_TICKS_FOR_A_READ = 3  # a busy loop takes a turn each to send a read, receive its reply and apply that
_FLEET_READS_PER_SECOND = 10_000
_SHORTEST_GAP, _LONGEST_GAP = 0.001, 0.07  # with the ticks for a read, within the index's MAX_LAG
_GAP_AFTER_A_SYNC = 0.005  # a pod that keeps writing reads the log anyway, and need not get each record twice
_Apply = Callable[[Change, int], None]


class Heartbeat(NamedTuple):
    """What a pod learns by reporting that it is alive. Each new log has a higher `epoch`."""

    epoch: int
    sequence: int
    epoch_age: float
    silent_pods: int
    switch: Change | None
    allowance: int
    """The bytes that the fleet may store in a second on the log's server, or 0 for any number."""


class ChangeStream:
    """This pod's place in the stream. Each record after it is passed to `apply`, once and in order."""

    def __init__(
        self, link: Link, settings: RedisSettings, index: InvalidationIndex, clock: Clock, apply: _Apply
    ) -> None:
        self._link, self._index, self._clock, self._apply = link, index, clock, apply
        self.size, self._loop = settings.log_size, asyncio.get_running_loop()
        stem = f"{settings.namespace}:{{{settings.namespace}}}"
        self._keys = [f"{stem}:{part}" for part in ("log", "meta", "alive", "missing")]
        self.probe: Command = ("XREAD", "COUNT", 1, "STREAMS", self._keys[0], "$")
        """Does nothing, but fails where following the log would."""
        self.epoch = self.sequence = 0
        self.pods = 1
        self._last_record = b""
        self._synced_at = self._follow_from = -inf

    async def report(
        self, pod: str, switch: Change, timeout: float | None, *, detect_lost: bool
    ) -> Heartbeat:
        """Reports `pod` alive and, with `detect_lost`, long silent pods lost. Replaces a damaged log."""
        now = self._clock()
        lost = encode_change(Change(now, lost=True)) if detect_lost else b""
        times = (int(seconds * 1000) for seconds in (SILENT_AFTER, LOST_AFTER, FORGET_AFTER))
        arguments = (self._last_record, encode_change(Change(now)), lost, pod, repr(switch.at))
        command = self._script(scripts.HEARTBEAT, self._keys, [*arguments, encode_change(switch), *times])
        [reply] = await self._link.pipeline([command], timeout)
        epoch, sequence, age, silent, self.pods, kept, allowance = reply
        switched = decode_change(kept, now) if kept else None
        return Heartbeat(epoch, sequence, age / 1000, silent, switched, allowance)

    async def leave(self, pod: str) -> None:
        await self._link.pipeline([("ZREM", key, pod) for key in self._keys[2:]])

    async def rejoin(self, epoch: int) -> tuple[int, float] | None:
        """Unless the pod's place is still there, moves to the oldest record and gives its number and time."""
        records = await self._link.execute("XRANGE", self._keys[0], "-", "+", "COUNT", 1, timeout=PATIENT)
        if not records:
            raise Unavailable("the change log is gone")
        first_epoch, first, record = _parse(records[0])
        if first_epoch != epoch:
            raise Unavailable("the change log was replaced")
        if epoch == self.epoch and first <= self.sequence:
            return None
        self.epoch, self.sequence, self._last_record = epoch, first, record
        return first, decode_change(record, self._clock()).at

    async def sync(self, changes: Sequence[Change] = (), timeout: float | None = None) -> None:
        """Appends the changes, then applies every record up to the last of them, or up to now."""
        encoded = [encode_change(part) for change in changes for part in change.in_parts(_NAMES_PER_RECORD)]
        last = 0
        while True:
            began, start = self._clock(), (self.epoch, self.sequence, self._last_record)
            sent_at = self._loop.time()
            read = ("XRANGE", self._keys[0], f"{self.epoch}-{self.sequence}", "+", "COUNT", _PAGE)
            if encoded:  # the read is not in the script, where each record would cost several times as much
                append = self._script(scripts.APPEND, self._keys[:1], encoded)
                last, records = await self._link.pipeline([append, read], timeout)
                encoded = []
            else:
                records = await self._link.execute(*read, timeout=timeout)
            # The reply starts with the record that we saw last, which shows that this is still the same log.
            if last is None or not records or _parse(records[0]) != start:
                raise Unavailable("the change log was replaced, rewound or cut")
            self._take(records, began)
            if len(records) < _PAGE:
                if self.sequence < last:  # a Cluster may redirect one of the two commands and not the other
                    raise Unavailable("the change log moved during a write")
                if sent_at < self._synced_at + _GAP_AFTER_A_SYNC:
                    self._follow_from = sent_at + _GAP_AFTER_A_SYNC
                self._synced_at = sent_at
                return

    async def follow(self) -> None:
        """Applies records as they are appended, until that fails."""
        while True:
            began, next_read = self._clock(), self._loop.time() + time_between_reads(self.pods)
            read = self.read_after(self.sequence)
            self._ticker = self._loop.call_later(_TICK / 5, self._tick, 0, began)
            try:
                streams = await self._link.execute(*read, timeout=_BLOCK_SECONDS + PATIENT)
            finally:
                self._ticker.cancel()
            self._take(records := streams[0][1] if streams else [], began)
            if len(records) < _PAGE:
                await asyncio.sleep(next_read - self._loop.time())
                # uvloop's timers count whole milliseconds, so a shorter sleep would spin.
                while (left := self._follow_from - self._loop.time()) >= _SHORTEST_GAP:
                    await asyncio.sleep(left)

    def read_after(self, sequence: int) -> Command:
        place = ("STREAMS", self._keys[0], f"{self.epoch}-{sequence}")
        return ("XREAD", "COUNT", _PAGE, "BLOCK", _BLOCK_SECONDS * 1000, *place)

    def _tick(self, count: int, previous: float) -> None:
        """Runs while a read of the log waits, and shows without a call to Redis that nothing is unread.

        The loop polls its sockets between two ticks, so a record sent before the previous one would have
        ended the wait. In a pod that was stopped or is saturated, that tick is too long ago to help.
        """
        now = self._clock()
        if has_waited := count >= _TICKS_FOR_A_READ:
            self._index.read_up_to(previous, now)
        self._ticker = self._loop.call_later(_TICK if has_waited else _TICK / 5, self._tick, count + 1, now)

    def _script(self, script: str, keys: list[str], arguments: Sequence[str | bytes | int]) -> Command:
        common = (self.size, _LIFETIME_MS, self.epoch, self.sequence)
        return ("EVAL", script, len(keys), *keys, *common, *arguments)

    def _take(self, records: list[Any], asked_at: float) -> None:
        now = self._clock()
        for epoch, sequence, record in map(_parse, records):
            if epoch != self.epoch or sequence > self.sequence + 1:
                raise Unavailable("the change log was replaced or cut")
            if sequence > self.sequence:
                self.sequence, self._last_record = sequence, record
                self._apply(decode_change(record, now), sequence)
        if len(records) < _PAGE:
            self._index.read_up_to(asked_at, now)


def time_between_reads(pods: int) -> float:
    """Each record wakes every pod. A gap from one read to the next makes them fewer and larger."""
    return min(max(pods / _FLEET_READS_PER_SECOND, _SHORTEST_GAP), _LONGEST_GAP)


def _parse(record: Any) -> tuple[int, int, bytes]:
    """redis-py's Cluster client gives a record's fields as a dict, and all else gives them as a list."""
    id, fields = record
    epoch, _, sequence = id.partition(b"-")
    return int(epoch), int(sequence), fields.get(b"change", b"") if isinstance(fields, dict) else fields[1]
