"""Shared entries in Redis: reading one, leasing or awaiting its fetch, and storing it."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from itertools import batched
from math import inf

import msgspec

from proxy.clock import Clock
from proxy.fleet.base import LOOK_AGAIN, Found, Lease, Obtained, SharedEntries, Unavailable, Wanted
from proxy.fleet.changes import RedisChangeLog
from proxy.fleet.formats import IDENTITY_SIZE, NOT_SHARED, decode_entry, encode_entry, entry_name
from proxy.fleet.leases import Again, Held
from proxy.fleet.link import PATIENT
from proxy.fleet.values import RedisValues
from proxy.metrics import Metrics
from proxy.model import Entry
from proxy.outcomes import Failed, LeaseEnd, Retry
from proxy.rules import labels
from proxy.rules.reads import Read
from proxy.tasks import Tasks, wait_for

POLL_EVERY = 0.2
OVERDUE_AFTER = 1.0
"""The least that a pod waits for another's fetch before it tries its own origin."""
_FOR_WAITERS_MS = 1000
_PAUSE_AFTER_FAILURE = 0.5
_RECOVERED_AFTER = 30.0
_HOT_LIFETIME = 600
_PRELOAD_BATCH = 16


class _Fetch(msgspec.Struct):
    """A fetch whose result is to be shared. It has no `owner` if it has no lease."""

    read: Read
    key: bytes
    name: str
    owner: str
    began: float


class RedisEntries(SharedEntries):
    """Uses Redis only while the pod follows the change log, which alone tells if an entry is valid."""

    def __init__(self, changes: RedisChangeLog, values: RedisValues, metrics: Metrics, clock: Clock) -> None:
        link = self._link = values.link
        self.leases, self._changes, self._values = values.leases, changes, values
        self._index, self._metrics, self._clock = changes.index, metrics, clock
        self._loop, self._loops = asyncio.get_running_loop(), Tasks()
        self._tried, self._rejoined = asyncio.Event(), asyncio.Event()
        self._fetch_seconds: dict[str, float] = {}
        """How long this pod's last leased fetch took, for each route."""
        changes.on_rejoin += [link.drop, self._rejoined.set]  # the link may still point at a former master

    async def start(self) -> None:
        self._loops.spawn(self._stay_connected())
        self._loops.spawn(self.leases.renew_forever())
        await wait_for(self._tried, PATIENT)

    async def stop(self) -> None:
        await self._loops.cancel()
        await self._link.tasks.idle()
        await self._link.close()

    async def obtain(self, read: Read, key: bytes, wanted: Wanted, patience: float) -> Obtained:
        changes = self._changes
        if not changes.up or self._link.broken.is_set() or (read.route.strict and changes.silent_pods):
            return Lease()
        name = self._name(read, key)
        try:
            # The lookup takes the lease too. Only where another pod has that does its age matter.
            got = await self.leases.acquire(name, self._stamp())
            if isinstance(got, str):
                return self._lease(read, key, name, got)
            if not isinstance(got, bytes):
                return await self._contend(read, key, name, b"", wanted, patience)
            if (entry := await self._decode(got, key)) and wanted(entry):
                return Found(entry, False)
            got, entry = got[:IDENTITY_SIZE], None  # the rest may be large, and the wait long
            return await self._contend(read, key, name, got, wanted, patience)
        except Unavailable:
            return Lease()

    async def _contend(
        self, read: Read, key: bytes, name: str, seen: bytes, wanted: Wanted, patience: float
    ) -> Obtained:
        """Asks until there is the lease, or another entry than the one `seen`, or word from the holder."""
        holder, overdue_at, deadline = None, inf, self._loop.time() + patience
        while self._changes.up:
            valid_from = self._index.valid_from(labels.of_read(read))
            overdue = holder.owner if holder and self._loop.time() >= overdue_at else b""
            with self.leases.watch(name) as released:
                again = Again(seen, valid_from, int(bool(holder)), overdue)
                got = await self.leases.acquire(name, self._stamp(), again)
                if isinstance(got, str):
                    return self._lease(read, key, name, got)
                if isinstance(got, bytes):  # another pod has stored one meanwhile
                    if (entry := await self._decode(got, key)) and wanted(entry):
                        return Found(entry, bool(holder))
                    seen, got, entry = got[:IDENTITY_SIZE], LOOK_AGAIN, None
                elif isinstance(got, Held):
                    self._metrics.count("leases_total", "waited", by=not holder)
                    if got != holder:
                        holder, overdue_at = got, self._loop.time() + got.tries * self._longest_wait(read)
                    await asyncio.wait([released], timeout=POLL_EVERY)
                    got = released.result() if released.done() else LOOK_AGAIN
            if got != LOOK_AGAIN:
                return self.unleased(read, key) if isinstance(got, Retry) else got
            if self._loop.time() > deadline:
                return Failed(error="http_response_timeout")
        return Lease()

    def _longest_wait(self, read: Read) -> float:
        """Where this pod's origin is as slow as the holder's, another fetch would only add to the load."""
        return max(OVERDUE_AFTER, 2 * self._fetch_seconds.get(read.route.name, 0))

    def _stamp(self) -> tuple[int, int]:
        stamp = self._index.shared_stamp(self._index.position)
        assert stamp
        return stamp

    def _lease(self, read: Read, key: bytes, name: str, owner: str) -> Lease:
        self._metrics.count("leases_total", "acquired")
        return Lease(self._share, _Fetch(read, key, name, owner, self._loop.time()))

    async def peek(self, read: Read, key: bytes) -> Entry | None:
        with suppress(Unavailable):
            if self._changes.up and (value := await self.leases.peek(self._name(read, key))):
                return await self._decode(value, key)
        return None

    def unleased(self, read: Read, key: bytes) -> Lease:
        return Lease(self._share, _Fetch(read, key, self._name(read, key), "", 0))

    async def note_hot(self, keys: Sequence[tuple[Read, bytes]]) -> None:
        names = [self._name(read, key) for read, key in keys]
        with suppress(Unavailable):
            await self._values.write("hot:1", msgspec.json.encode(names), _HOT_LIFETIME)

    async def hot_entries(self) -> AsyncIterator[Entry]:
        with suppress(Unavailable, msgspec.DecodeError):
            names = msgspec.json.decode(await self._values.read("hot:1") or b"[]", type=list[str])
            for some in batched(names, _PRELOAD_BATCH, strict=False):
                values = await asyncio.gather(*map(self.leases.peek, some))
                for value in filter(None, values):
                    if entry := await self._decode(value):
                        yield entry

    def _share(self, fetch: _Fetch, end: LeaseEnd, entries: Sequence[Entry]) -> None:
        read, name, owner = fetch.read, fetch.name, fetch.owner
        if owner:
            self._fetch_seconds[read.route.name] = self._loop.time() - fetch.began
        now, values, size = self._clock(), [], 0
        for entry in entries if self._changes.up else ():
            stamp = self._index.shared_stamp(entry.stamp)
            if stamp and (lifetime := int((entry.useful_until - now) * 1000)) > 0:
                value = encode_entry(stamp[0], stamp[1], entry)
                values.append(
                    (name if entry.key == fetch.key else self._name(read, entry.key), value, lifetime)
                )
                size += len(value)
        if not values:
            if owner:
                self.leases.release(name, owner, NOT_SHARED if entries and end == LOOK_AGAIN else end, ())
        elif self._changes.allowance.take(size / self._link.shards):
            self.leases.release(name, owner, end, values)
        elif owner:
            brief = [(its_name, value, min(life, _FOR_WAITERS_MS)) for its_name, value, life in values]
            self.leases.release(name, owner, end, brief, only_if_awaited=True)

    async def _decode(self, value: bytes, key: bytes | None = None) -> Entry | None:
        if (decoded := decode_entry(value)) is None or key not in (None, decoded[2].key):
            return None
        epoch, sequence, entry = decoded
        if self._changes.is_behind(epoch, sequence):
            await self._changes.catch_up()  # or records that the entry already reflects would end it later
        stamp = self._index.local_stamp(epoch, sequence)
        if stamp is None or not self._changes.up:
            return None
        entry.stamp = stamp
        return entry

    def _name(self, read: Read, key: bytes) -> str:
        return entry_name(f"{self._values.namespace}:{read.route.name}", read.id, read.route.rules, key)

    async def _stay_connected(self) -> None:
        link, namespace = self._link, self._values.namespace
        while True:
            self._rejoined.clear()
            began = self._loop.time()
            with suppress(Unavailable):
                # The key is in the log's Cluster slot, so that no other shard has to be up.
                await link.connect(("MGET", f"{namespace}:_{{{namespace}}}"))
            self._tried.set()
            await link.broken.wait()
            if self._loop.time() > began + _RECOVERED_AFTER:
                link.recovered()
            if not await wait_for(self._rejoined, _PAUSE_AFTER_FAILURE) and self._changes.up:
                link.report(link.problem, "entries are not shared")
