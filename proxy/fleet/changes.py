"""Keeps this pod in step with the change log, and decides when it may trust Redis."""

import asyncio
import logging
import secrets
from collections.abc import Callable
from contextlib import suppress

from proxy.clock import Clock
from proxy.config.redis import RedisSettings
from proxy.fleet.base import ChangeLog, Unavailable
from proxy.fleet.formats import encode_lease_end
from proxy.fleet.link import PATIENT, Link
from proxy.fleet.pending import PendingChanges
from proxy.fleet.stream import LOST_AFTER, SILENT_AFTER, ChangeStream
from proxy.fleet.turnover import StoreAllowance
from proxy.local.invalidations import InvalidationIndex
from proxy.metrics import Metrics
from proxy.model import Change
from proxy.outcomes import LeaseEnd
from proxy.tasks import Batcher, Tasks, wait_for

HEARTBEAT_EVERY = 1.0
_SETTLE = 2.0
_RETRY_EVERY = 0.25

log = logging.getLogger(__name__)


class RedisChangeLog(ChangeLog):
    """Follows the log while Redis is `up`. Otherwise it keeps this pod's changes, and tries to rejoin."""

    shared = True

    def __init__(
        self, link: Link, settings: RedisSettings, index: InvalidationIndex, metrics: Metrics, clock: Clock
    ) -> None:
        super().__init__(index)
        self._link, self._metrics, self._clock = link, metrics, clock
        self._loop, self._loops, self._first_try = asyncio.get_running_loop(), Tasks(), asyncio.Event()
        self._stream = ChangeStream(link, settings, index, clock, self._apply_record)
        self._syncs, self._pending = Batcher(self._sync, link.tasks), PendingChanges()
        self._lag = metrics.histograms("invalidation_lag_seconds")
        self._pod = secrets.token_hex(8)
        self.up, self.silent_pods = False, 0
        self.allowance = StoreAllowance(clock)
        self.on_rejoin: list[Callable[[], None]] = []
        self._contact = clock()
        self._up_since = self._settles_at = 0.0
        index.cut_off(self._contact)
        metrics.watch("redis_up", lambda: self.up)
        metrics.watch("invalidations_pending", lambda: len(self._pending))
        metrics.watch("pods_silent", lambda: self.silent_pods)
        metrics.count("redis_epochs_total", by=0)

    async def start(self) -> None:
        self._loops.spawn(self._stay_joined())
        await wait_for(self._first_try, PATIENT)

    async def stop(self) -> None:
        await self._loops.cancel()
        with suppress(Unavailable, TimeoutError):
            async with asyncio.timeout(PATIENT):
                await self._link.tasks.idle()
                if self._pending or not self.up:
                    await self._join()
                await self._stream.leave(self._pod)
        if self._pending:
            log.error("stopping with changes that never reached Redis", extra={"changes": len(self._pending)})
        await self._link.close()
        await self._link.discovery.close()

    async def publish(self, change: Change) -> bool:
        self._pending.remember(change)
        if self.up:
            return await self._syncs.submit(change)
        self._keep(change)
        return False

    async def catch_up(self) -> bool:
        return self.up and await self._syncs.submit(None)

    @property
    def settled(self) -> bool:
        return self._loop.time() >= self._settles_at

    @property
    def complete(self) -> bool:
        return self.up and not self.silent_pods and self.settled

    def is_aging(self, stamp: tuple[int, int]) -> bool:
        records_since = self._stream.sequence - stamp[1]
        return self.index.local_stamp(*stamp) is None or records_since > self._stream.size // 2

    def is_behind(self, epoch: int, sequence: int) -> bool:
        return epoch == self._stream.epoch and sequence > self._stream.sequence

    def announce_release(self, lease: str, end: LeaseEnd) -> None:
        """Wakes the pods that wait for a lease. They also poll, so this may be lost."""
        if self.up:
            self._syncs.send(Change(self._clock(), released=(lease, encode_lease_end(end))))

    async def _sync(self, submitted: list[Change | None]) -> list[bool]:
        """Publishes the changes and reads the log to its end. What cannot be published becomes pending."""
        changes = [change for change in submitted if change]
        if self.up:
            try:
                await self._stream.sync(changes)
                return [True] * len(submitted)
            except Exception as error:
                self._disconnect(error)
        for change in changes:
            if not change.released:
                self._keep(change)
        return [False] * len(submitted)

    def _apply_record(self, change: Change, sequence: int) -> None:
        self.apply(change, sequence)
        if change.lost:
            self.index.note_loss(change.at, self._clock())
        if change.labels and self.up:
            self._lag[()].observe(max(0, self._clock() - change.at))

    def _keep(self, change: Change) -> None:
        self.apply(change)
        self._pending.keep(change, self._clock())

    async def _stay_joined(self) -> None:
        while True:
            began, watchers = self._loop.time(), []
            try:
                await self._join()
                self._first_try.set()
                watchers = [self._loops.spawn(watch) for watch in (self._follow(), self._watch_master())]
                while not await wait_for(self._link.broken, HEARTBEAT_EVERY):
                    # Right after an outage every pod looks lost, so wait before saying that one is.
                    await self._heartbeat(detect_lost=self._loop.time() - self._up_since > LOST_AFTER)
                raise Unavailable(self._link.problem)
            except Exception as error:
                self._disconnect(error)
            self._first_try.set()
            for watcher in watchers:
                watcher.cancel()
            await asyncio.sleep(began + _RETRY_EVERY - self._loop.time())

    async def _follow(self) -> None:
        try:
            await self._stream.follow()
        except Exception as error:
            self._disconnect(error)

    async def _watch_master(self) -> None:
        """A task of its own, since Sentinels that hang would delay heartbeats and make this pod look lost."""
        await self._link.until_master_moves()
        self._disconnect(Unavailable("the Sentinels name a new master"))

    async def _heartbeat(self, *, detect_lost: bool, timeout: float | None = None) -> None:
        began, stream = self._clock(), self._stream
        reply = await stream.report(self._pod, self.switch, timeout, detect_lost=detect_lost)
        if reply.epoch != stream.epoch:
            raise Unavailable("the change log was replaced")
        # Read first: a pod that is no longer silent has just published the changes that it held.
        if reply.sequence > stream.sequence:
            await stream.sync(timeout=timeout)
        # A silence began after the previous heartbeat's. A new pod has had none, and so cannot tell when.
        since = self._contact - SILENT_AFTER if self._up_since else 0.0
        self.index.pod_silent(since if reply.silent_pods else None)
        self.silent_pods, self._contact = reply.silent_pods, began
        self.allowance.renew(reply.allowance, stream.pods)
        if reply.switch and reply.switch.at > self.switch.at:
            self.apply(reply.switch)

    async def _join(self) -> None:
        """Connects, reads what this pod has missed and publishes what is pending. Only then is it `up`."""
        await self._link.connect(self._stream.probe)
        is_first = not self._stream.epoch
        reply = await self._stream.report("", self.switch, PATIENT, detect_lost=False)
        replaced = reply.epoch != self._stream.epoch
        if oldest := await self._stream.rejoin(reply.epoch):
            sequence, written = oldest
            self.index.follow(reply.epoch, sequence, self._contact, self._clock())
            if is_first:
                self.index.complete_since = self.known_since = written if sequence > 1 else 0.0
                self.index.began = written
            else:
                self._after_loss(replaced)
        await self._stream.sync(timeout=PATIENT)
        await self._flush_pending()
        await self._heartbeat(detect_lost=False, timeout=PATIENT)
        await self._flush_pending()
        self.up = True
        self._link.recovered()
        self._up_since = self._loop.time()
        self._settles_at = self._up_since + _SETTLE - (reply.epoch_age if is_first else 0)
        self.index.cut_off(None)
        self.index.read_up_to(self._contact, self._clock())
        for callback in self.on_rejoin if self._first_try.is_set() else ():
            callback()
        log.info("sharing through Redis")

    def _after_loss(self, replaced: bool) -> None:
        now = self._clock()
        self._metrics.count("redis_epochs_total")
        log.warning("the change log was replaced or cut; local copies are replaced gradually")
        loss = Change(now, lost=True)
        self.apply(loss)
        if replaced:
            # Other pods may have missed the old log's last records, and new ones cannot know that it existed.
            self._pending.repeat(self._contact - self.index.trust_for, now)
            self._pending.keep(loss, now)

    async def _flush_pending(self) -> None:
        while changes := self._pending.oldest():
            await self._stream.sync(changes, PATIENT)
            self._pending.published(changes)

    def _disconnect(self, error: Exception) -> None:
        if not isinstance(error, Unavailable):
            log.error("unexpected failure on the link to Redis", exc_info=error)
        if self.up:
            self.up = False
            self.index.cut_off(self._contact)
        self._link.drop()
        self._link.report(str(error), "serving without it")
