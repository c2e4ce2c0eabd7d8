"""Gets a missing entry once for all who want it: single flight, then Redis, a lease and the origin."""

from collections.abc import Awaitable
from functools import partial

from proxy.clock import Clock
from proxy.fleet.base import LOOK_AGAIN, Found, Lease, SharedEntries
from proxy.local.single_flight import SingleFlight
from proxy.metrics import Metrics
from proxy.model import Entry
from proxy.origin.guard import NOBODY_WAITS
from proxy.origin.holds import RATE_LIMITED, UNAVAILABLE
from proxy.outcomes import Failed, LeaseEnd, NotStored, Uncacheable
from proxy.rules.entries import is_public
from proxy.rules.reads import Read
from proxy.service.cache import Cache
from proxy.service.current import Current
from proxy.service.fetch import Fetch, Fill, Result, Stored
from proxy.tasks import Tasks

UNCACHEABLE_FOR = 60.0
_MAX_UNCACHEABLE = 10_000
_RETRY_REFRESH_AFTER = 1.0
_ABANDONED = Failed(shed="fetch abandoned")


class Filler:
    """Runs fills, so that concurrent misses for one key cost the whole fleet one fetch."""

    def __init__(
        self,
        cache: Cache,
        shared: SharedEntries,
        current: Current,
        metrics: Metrics,
        tasks: Tasks,
        clock: Clock,
    ) -> None:
        self._cache, self._shared, self._current = cache, shared, current
        self._metrics, self._tasks, self._clock = metrics, tasks, clock
        self.flights: SingleFlight[Fill, Result] = SingleFlight(self._run, _ABANDONED)
        self._uncacheable: dict[int, tuple[float, Uncacheable]] = {}
        """Keys whose responses were not stored lately, so that their reads do not wait for each other."""

    def fill(self, fill: Fill) -> Awaitable[Result]:
        """The result of this fill, or of one under way, which then becomes its `leader`."""
        key = _flight_key(fill.read, fill.key)
        if key in self.flights.keys and (running := self.joinable(fill.read, fill.key)):
            return self._follow(fill, running, key)
        if self._uncacheable and not fill.read.batch and self._why_uncacheable(key):
            return self.alone(fill)
        # It runs in the first reader's task. That is never cancelled when its client leaves, and
        # writes to the client only after the flight has landed, so no client holds up another.
        return self.flights.start(key, fill)

    async def _follow(self, fill: Fill, running: Fill, key: bytes) -> Result:
        if not (landing := self.flights.join(key, self._current.settings.limits.waiters)):
            return Failed(shed="too many waiters")
        running.join(fill)
        if not _is_about_its_clients(result := await landing):
            fill.leader = running
            return result
        if (client := fill.read.request.client) and client.is_gone:
            return Failed(shed=NOBODY_WAITS)
        is_held = isinstance(result, Failed) and result.retry_after
        return await (self.alone(fill) if is_held else self.fill(fill))

    def joinable(self, read: Read, key: bytes) -> Fill | None:
        """The fill under way for the key, unless its fetch began before an invalidation or a reload."""
        fill = self.flights.job(_flight_key(read, key))
        if fill is None or fill.read.route is not read.route:
            return None
        if fill.call and fill.call.age > self._current.settings.origin.timeout:
            return None  # it waits as long as its own client does, which must not hold up others
        return None if fill.began is not None and self._cache.changed_since(read, key, fill.began) else fill

    async def alone(self, fill: Fill) -> Result:
        """Fetches outside any flight, for a key whose responses cannot be shared."""
        reason = self._why_uncacheable(_flight_key(fill.read, fill.key))
        fill.alone, fill.expects_stream = True, reason is Uncacheable.STREAM
        fill.held = self._cache.held(fill.read, self._clock())
        result = await fill.fetch(fill)
        lease = self._shared.unleased(fill.read, fill.key) if isinstance(result, Stored) else None
        self._finish(fill, lease, result)
        return result

    def refresh(self, read: Read, entry: Entry, now: float, fetch: Fetch) -> None:
        """Replaces an entry in the background. Should that fail, a later hit tries again."""
        entry.refresh_at = now + max(_RETRY_REFRESH_AFTER, (entry.expires - now) / 2)
        if entry.expires > now:
            entry.refresh_at = min(entry.refresh_at, entry.expires)
        if self.joinable(read, entry.key) is None:
            self._metrics.count("refreshes_total", read.route.name)
            read.request.on_interim = None
            fill = Fill(read, entry.key, fetch, background=True, replaces=entry)
            self._tasks.spawn(self.flights.start(_flight_key(read, entry.key), fill))

    async def _run(self, fill: Fill) -> Result:
        read, origin = fill.read, self._current.settings.origin
        result: Result = _ABANDONED
        lease = None
        try:
            patience = origin.queue.wait + origin.timeout
            got = await self._shared.obtain(read, fill.key, partial(self._take_shared, fill), patience)
            if type(got) is Lease:
                lease, now = got, self._clock()
                entry = fill.held = self._cache.held(read, now)
                if entry and entry is not fill.replaces and now < entry.expires and entry.key == fill.key:
                    result = Stored(entry, "memory")
                else:
                    result = await fill.fetch(fill)
            elif type(got) is Found:
                result = Stored(got.entry, "fleet" if got.waited else "redis")
            else:
                result = got
        finally:
            if fill.replaces and fill.response and fill.response.stream:
                fill.response.stream.close()  # no client is there to take it
            self._finish(fill, lease, result)
        return result

    def _take_shared(self, fill: Fill, entry: Entry) -> bool:
        """Whether an entry from Redis will do. An expired one is kept for its validators and for errors."""
        cache, read, now = self._cache, fill.read, self._clock()
        if entry.vary:
            return cache.memory.put(entry)
        if not cache.admits(entry, read.route, now) or (read.profile.needs_public and not is_public(entry)):
            return False
        held = cache.held(read, now)
        if held is None or held.fetched < entry.fetched:
            cache.memory.put(entry)
        if fill.replaces:
            return entry.fetched > fill.replaces.fetched and now < entry.expires
        return now < entry.expires + entry.revalidate_for

    def _finish(self, fill: Fill, lease: Lease | None, result: Result) -> None:
        """Notes what the result says about the key and the endpoint, and tells the pods that wait."""
        end: LeaseEnd
        if type(result) is Failed:
            end = LOOK_AGAIN if result.shed else result  # this pod's full queue says nothing about theirs
        elif type(result) is NotStored:
            end = result
            if fill.call:
                fill.call.note_stored(not result.lasting or result.reason is Uncacheable.STATUS)
        else:
            end = LOOK_AGAIN if result.reusable else NotStored(Uncacheable.REVALIDATE)
            if fill.call:
                fill.call.note_stored(True)
            if self._uncacheable:
                self._uncacheable.pop(hash(_flight_key(fill.read, fill.key)), None)
        if type(end) is NotStored and end.lasting:
            self._note_uncacheable(fill, end.reason)
        if lease:
            lease.finish(end, result.kept if type(result) is Stored else ())

    def _note_uncacheable(self, fill: Fill, reason: Uncacheable) -> None:
        if reason is Uncacheable.AUTHORIZATION and not fill.read.profile.needs_public:
            return  # it is about another reader
        if len(self._uncacheable) >= _MAX_UNCACHEABLE:
            self._uncacheable.clear()
        self._uncacheable[hash(_flight_key(fill.read, fill.key))] = (self._clock() + UNCACHEABLE_FOR, reason)

    def _why_uncacheable(self, key: bytes) -> Uncacheable | None:
        until, reason = self._uncacheable.get(hash(key), (0, None))
        return reason if reason and self._clock() < until else None


def _is_about_its_clients(result: Result) -> bool:
    """Whether a fill was not sent because of who asked, so that another read may yet be."""
    return isinstance(result, Failed) and result.shed in (NOBODY_WAITS, RATE_LIMITED, UNAVAILABLE)


def _flight_key(read: Read, key: bytes) -> bytes:
    """Readers with credentials fly apart, so that their private answers hold up no anonymous reader."""
    return key + b" " if read.profile.needs_public else key
