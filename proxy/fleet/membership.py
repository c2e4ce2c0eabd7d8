"""Keeps this pod in step with the change log, and decides when it may trust Redis."""

import asyncio
import logging
import secrets
from collections import deque
from contextlib import suppress

from proxy.clock import Clock
from proxy.config.schema import RedisSettings
from proxy.fleet.base import Fleet, Unavailable
from proxy.fleet.link import PATIENT, Link
from proxy.fleet.log import LOST_AFTER, Log, Pulse
from proxy.local.ledger import Ledger
from proxy.metrics import Metrics
from proxy.model import Change
from proxy.rules.labels import EVERYTHING
from proxy.tasks import Batcher, Tasks, wait_for

BEAT_EVERY = 1.0
MAX_PENDING = 100_000
"""Labels and ids kept while Redis is away. Past that, everything is invalidated on its return."""
_SETTLE = 2.0
_RETRY_EVERY = 0.25
_RECENT = 2000
_FLUSH_BATCH = 200

log = logging.getLogger(__name__)


class Member(Fleet):
    shared = True

    def __init__(self, settings: RedisSettings, ledger: Ledger, metrics: Metrics, clock: Clock) -> None:
        super().__init__(ledger)
        self._metrics, self._clock = metrics, clock
        self._loop = asyncio.get_running_loop()
        self._tasks, self._loops = Tasks(), Tasks()
        self._link = Link(settings, metrics, self._tasks)
        self._log = Log(self._link, settings, clock, self._apply_record)
        self._exchanges = Batcher(self._exchange, self._tasks)
        self._pod = secrets.token_hex(8)
        self.up = False
        self._contact = clock()
        self._up_since = self._settles_at = 0.0
        self._silent_pods = 0
        self._reported = ""
        self._first_try = asyncio.Event()
        self._pending: deque[Change] = deque()
        self._pending_names = 0
        self._recent: deque[Change] = deque(maxlen=_RECENT)
        ledger.cut_off(self._contact)
        metrics.watch("redis_up", lambda: self.up)
        metrics.watch("invalidations_pending", lambda: len(self._pending))
        metrics.watch("pods_silent", lambda: self._silent_pods)
        metrics.count("redis_epochs_total", by=0)

    async def start(self) -> None:
        self._loops.spawn(self._stay_joined())
        await wait_for(self._first_try, PATIENT)

    async def stop(self) -> None:
        await self._loops.cancel()
        with suppress(Unavailable, TimeoutError):
            async with asyncio.timeout(PATIENT):
                await self._tasks.idle()
                if self._pending or not self.up:
                    await self._join()
                await self._log.goodbye(self._pod)
        if self._pending:
            log.error("stopping with changes that never reached Redis", extra={"changes": len(self._pending)})
        await self._link.close()
        await self._tasks.idle()

    async def publish(self, change: Change) -> bool:
        self._recent.append(change)
        if self.up and await self._exchanges.submit(change):
            return True
        self.apply(change)
        self._keep(change)
        if self.up:  # the link came back while we waited, without this change
            self._lose("a change was not published")
        return False

    async def catch_up(self) -> bool:
        return self.up and await self._exchanges.submit(None)

    @property
    def settled(self) -> bool:
        return self._loop.time() >= self._settles_at

    @property
    def complete(self) -> bool:
        return self.up and not self._silent_pods and self.settled

    def is_aging(self, stamp: tuple[int, int]) -> bool:
        return self.ledger.local_stamp(*stamp) is None or self._log.sequence - stamp[1] > self._log.size // 2

    def _announce(self, change: Change) -> None:
        """Publishes a hint, which may be lost."""
        if self.up:
            self._exchanges.submit(change)

    async def _exchange(self, changes: list[Change | None]) -> list[bool]:
        done = False
        if self.up:
            try:
                await self._log.exchange([change for change in changes if change])
                done = True
            except Unavailable as error:
                self._lose(str(error))
        return [done] * len(changes)

    def _apply_record(self, change: Change, sequence: int) -> None:
        self.apply(change, sequence)
        if change.lost:
            self.ledger.doubt(change.at, self._clock())
        if change.labels and self.up:
            self._metrics.observe("invalidation_lag_seconds", max(0, self._clock() - change.at))

    def _keep(self, change: Change) -> None:
        self._pending.append(change)
        self._pending_names += _names(change)
        if self._pending_names > MAX_PENDING:
            now = self._clock()
            lag = max(0, *(kept.at + kept.lag - now for kept in self._pending))
            self._pending = deque([Change(now, (EVERYTHING,), lag=lag, lost=True)])
            self._pending_names = _names(self._pending[0])

    async def _stay_joined(self) -> None:
        while True:
            follower = None
            try:
                await self._join()
                self._first_try.set()
                follower = self._loops.spawn(self._follow())
                while not await wait_for(self._link.broken, BEAT_EVERY):
                    await self._beat()
                self._lose(self._link.problem)
            except Exception as error:
                if not isinstance(error, Unavailable):
                    log.exception("unexpected failure on the link to Redis")
                self._lose(str(error))
            self._first_try.set()
            if follower:
                follower.cancel()
            else:
                await asyncio.sleep(_RETRY_EVERY)

    async def _follow(self) -> None:
        try:
            await self._log.follow()
        except Unavailable as error:
            self._lose(str(error))

    async def _beat(self) -> None:
        began = self._clock()
        # Right after an outage every pod looks lost, so only one that has been back for a while may judge.
        judge = self._loop.time() - self._up_since > LOST_AFTER
        pulse = await self._log.beat(self._pod, self.switch, judge=judge)
        if pulse.epoch != self._log.epoch:
            raise Unavailable("the change log was replaced")
        self._take_pulse(pulse)
        if pulse.sequence > self._log.sequence:
            await self._log.exchange()
        self._contact = began
        if await self._link.master_moved():
            raise Unavailable("the Sentinels name a new master")

    async def _join(self) -> None:
        await self._link.connect()
        is_first = not self._log.epoch
        pulse = await self._log.beat("", self.switch, judge=False, timeout=PATIENT)
        replaced = pulse.epoch != self._log.epoch
        if oldest := await self._log.rejoin(pulse.epoch):
            sequence, written = oldest
            self.ledger.follow(pulse.epoch, sequence, self._contact, self._clock())
            if is_first:
                self.known_since = written if sequence > 1 else 0.0
            else:
                self._after_loss(replaced)
        await self._log.exchange(timeout=PATIENT)
        await self._flush_pending()
        began = self._clock()
        self._take_pulse(await self._log.beat(self._pod, self.switch, judge=False, timeout=PATIENT))
        await self._flush_pending()
        self.up, self._contact, self._reported = True, began, ""
        self._up_since = self._loop.time()
        self._settles_at = self._up_since + _SETTLE - (pulse.epoch_age if is_first else 0)
        self.ledger.cut_off(None)
        self._joined()
        log.info("sharing through Redis")

    def _joined(self) -> None:
        """Called each time that the pod is back in step."""

    def _after_loss(self, replaced: bool) -> None:
        now = self._clock()
        self._metrics.count("redis_epochs_total")
        log.warning("the change log was replaced or cut; local copies are replaced gradually")
        loss = Change(now, lost=True)
        self.apply(loss)
        if replaced:
            # Other pods may have missed the old log's last records, and new ones cannot know that it existed.
            for change in (*self._recent, loss):
                if change.at + change.lag > self._contact - self.ledger.trust_for:
                    self._keep(change)

    async def _flush_pending(self) -> None:
        while pending := self._pending:
            changes = [pending[index] for index in range(min(len(pending), _FLUSH_BATCH))]
            await self._log.exchange(changes, PATIENT)
            if pending is self._pending:  # otherwise it overflowed meanwhile
                for _ in changes:
                    self._pending_names -= _names(pending.popleft())

    def _take_pulse(self, pulse: Pulse) -> None:
        self._silent_pods = pulse.silent_pods
        if pulse.switch and pulse.switch.at > self.switch.at:
            self.apply(pulse.switch)

    def _lose(self, problem: str) -> None:
        if self.up:
            self.up = False
            self.ledger.cut_off(self._contact)
        self._link.drop()
        refused = self._link.refused and problem == self._link.problem
        message = "Redis refused the credentials or a command" if refused else "Redis is unavailable"
        if message != self._reported:
            self._reported = message
            level = logging.ERROR if refused else logging.WARNING
            log.log(level, "%s; serving without it", message, extra={"cause": problem})


def _names(change: Change) -> int:
    return 1 + len(change.labels) + len(change.ids)
