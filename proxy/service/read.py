"""The path of a read that the cache may answer: memory, the gate, and then a fill."""

from collections.abc import Awaitable
from functools import cache, partial

from proxy.clock import Clock
from proxy.fleet.base import ChangeLog
from proxy.model import Entry, Outcome
from proxy.outcomes import Failed, Miss, NotStored, Uncacheable
from proxy.rules.keys import Profile
from proxy.rules.reads import Read
from proxy.rules.routes import Route
from proxy.service.audit import Auditor
from proxy.service.cache import Cache, Missed
from proxy.service.causes import Causes
from proxy.service.fetch import Fetch, Fill, Result, Stored
from proxy.service.fill import Filler
from proxy.service.gating import Gating
from proxy.service.replies import Reply, failure, from_entry

_MAX_FILLS = 4
_USES_FOR_EARLY_REFRESH = 2


class Reader:
    """Answers the reads whose plan is `Lookup`. `fetch` is how a miss is asked of the origin."""

    def __init__(
        self,
        cache: Cache,
        filler: Filler,
        gating: Gating,
        auditor: Auditor,
        causes: Causes,
        changes: ChangeLog,
        clock: Clock,
    ) -> None:
        self._cache, self._index, self._filler = cache, cache.index, filler
        self._gating, self._auditor, self._changes, self._clock = gating, auditor, changes, clock
        self._causes = causes
        self._repeatable: dict[Route, dict[Outcome, int]] = {}

    def answer(self, read: Read, fetch: Fetch, background: bool = False) -> Awaitable[Reply]:
        if self.needs_the_log(read.route, now := self._clock()):
            return self._answer_when_current(read, fetch, background)
        return self._look_up(read, fetch, background, now)

    async def _answer_when_current(self, read: Read, fetch: Fetch, background: bool) -> Reply:
        await self._changes.catch_up()
        return await self._look_up(read, fetch, background, self._clock())

    def _look_up(self, read: Read, fetch: Fetch, background: bool, now: float) -> Awaitable[Reply]:
        found = self._cache.lookup(read, now)
        if type(found) is not Missed:
            return _ready(self._hit(read, found, now, fetch, "memory_hit", b"memory"))
        if self._gating.lacks(read):
            fill = partial(self._fill, read, found, fetch, background)
            return self._gating.verify(read, fill, partial(self._filler.joinable, read, found.key))
        return self._fill(read, found, fetch, background)

    def at_once(self, read: Read, now: float, fetch: Fetch) -> Reply | None:
        """The reply, if it needs no waiting. Without one, nothing has been counted."""
        entry = None if self.needs_the_log(read.route, now) else self._cache.serve(read, now)
        return self._hit(read, entry, now, fetch, "memory_hit", b"memory") if entry else None

    def repeat(self, target: bytes, profile: Profile, now: float) -> Entry | None:
        """A fresh entry that is not due for a refresh, counted as a hit, without planning the request.

        An entry notes the route of the `Lookup` that last got it, and its key begins with its target. A
        request with that target and an equal profile has the same plan.
        """
        entry = self._cache.find(target + profile.selector, profile, now)
        if entry is None:
            return None
        # A hit needs these too, which are seldom in the CPU's cache. Read together, their waits overlap.
        _, _, _ = entry.born, entry.head, entry.body
        if now >= entry.refresh_at or now >= entry.expires or now > self._index.current_until:
            return None
        counts = self._repeatable.get(route := entry.route)
        if counts is None or route.keyer is not profile.keyer or profile.bypass:
            return None
        if route.audit and self._auditor.is_due(route):
            return None
        counts["memory_hit"] += 1
        self._cache.count_hit(entry, route)
        return entry

    def allow_repeats(self, counts: dict[Route, dict[Outcome, int]]) -> None:
        """Names the routes that `repeat` may serve, each with its count of requests."""
        shared = self._changes.shared
        self._repeatable = {
            route: counts[route]
            for route in counts
            if not (route.strict and shared) and not route.is_unshared
        }

    def needs_the_log(self, route: Route, now: float) -> bool:
        return now > self._index.current_until or (route.strict and self._changes.shared)

    def _hit(
        self, read: Read, entry: Entry, now: float, fetch: Fetch, outcome: Outcome, layer: bytes
    ) -> Reply:
        if now >= entry.expires:
            outcome, layer = "stale", b"stale-while-revalidate"
        if now >= entry.refresh_at and (outcome == "stale" or entry.uses >= _USES_FOR_EARLY_REFRESH):
            self._filler.refresh(read, entry, now, fetch)
        elif read.route.audit and outcome != "stale" and self._auditor.is_due(read.route):
            self._auditor.begin(read, entry, now)
        return self._serve(read, entry, outcome, now, b"hit", layer)

    def _serve(
        self, read: Read, entry: Entry, outcome: Outcome, now: float, how: bytes, detail: bytes
    ) -> Reply:
        if not read.batch:  # whose part may have the very target of the batch
            entry.route = read.route
        return from_entry(read, entry, outcome, now, how, detail)

    async def _fill(self, read: Read, missed: Missed, fetch: Fetch, background: bool) -> Reply:
        """Joins fills until one ends in something that this read may have, and at last fetches alone."""
        arrived, position, why = self._clock(), self._index.position, missed.reason
        for _ in range(_MAX_FILLS):
            result = await self._filler.fill(fill := Fill(read, missed.key, fetch, background))
            fill = fill.leader or fill
            may_have = (fill.read is read and fill.response) or self._suits(
                read, fill, result, arrived, position
            )
            if may_have and (reply := self._reply(read, fill, result, why)):
                return self._explained(reply, read, missed, result)
            if type(result) is not Stored or not result.reusable:
                break
            found = self._cache.lookup(read, now := self._clock())
            if type(found) is not Missed:
                return self._hit(read, found, now, fetch, "memory_hit", b"memory")
            missed = found
        fill = Fill(read, missed.key, fetch, background)
        reply = self._reply(read, fill, result := await self._filler.alone(fill), why)
        assert reply, "a read can always use its own fetch"
        return self._explained(reply, read, missed, result)

    def _explained(self, reply: Reply, read: Read, missed: Missed, result: Result) -> Reply:
        if reply.outcome in ("miss", "error") and not reply.is_own:
            response = result.entry if type(result) is Stored else reply.response
            reply.reason = self._causes.of_fetch(read, missed, result, response)
        return reply

    def _suits(self, read: Read, fill: Fill, result: Result, arrived: float, position: int) -> bool:
        """Whether a read that arrived at this time and position may have what another read's fetch gave."""
        if isinstance(result, NotStored):
            return False
        if isinstance(result, Failed):
            return True
        entry = result.entry
        key = read.select(result.vary) if result.source == "origin" else fill.key
        if entry.vary or not result.reusable or entry.key != key:
            return False
        began_later = fill.began is not None and fill.began >= position
        if began_later and entry.fetched >= arrived:
            return True
        is_valid = self._index.review(entry, self._clock(), read.route.strict)
        return (
            is_valid or (began_later and not read.route.strict)
        ) and arrived < entry.expires + entry.revalidate_for

    def _reply(self, read: Read, fill: Fill, result: Result, why: Miss) -> Reply | None:
        """None if the read has to fetch for itself after all."""
        now, mine = self._clock(), fill.read is read
        if type(result) is Failed:
            return self._after_failure(read, fill, result, f"fwd={why}", now)
        if type(result) is NotStored:
            return fill.response.pass_on(read, "miss", f"fwd={why}", result.reason) if fill.response else None
        entry = result.entry
        if mine and result.source == "origin":
            status = 304 if fill.revalidated else entry.status if read.profile.conditional else 0
            how, detail = _fetched(why, status, bool(result.kept))
            reply = self._serve(read, entry, "miss", now, how, detail)
            if fill.own_lines:
                reply.lines += fill.own_lines
            if read.mark and read.route.is_shared:
                self._auditor.sharing.note(read)
            return reply
        if result.source in ("redis", "memory") and (mine or now >= entry.expires):
            self._cache.count_not_found(entry, read.route)
            outcome: Outcome = "redis_hit" if result.source == "redis" else "memory_hit"
            return self._hit(read, entry, now, fill.fetch, outcome, result.source.encode())
        entry.uses += not mine
        return self._serve(
            read, entry, "coalesced", now, f"fwd={why}; collapsed".encode(), result.source.encode()
        )

    def _after_failure(self, read: Read, fill: Fill, failed: Failed, why: str, now: float) -> Reply | None:
        mine, entry = fill.read is read, self._cache.held(read, now)
        response = fill.response if mine else fill.shared_error
        if entry and now < entry.useful_until:
            if response and response.stream:
                response.stream.close()
            how = "hit" if failed.shed else why + (f"; fwd-status={failed.status}" if failed.status else "")
            return self._serve(read, entry, "stale", now, how.encode(), b"stale-if-error")
        if response:
            return response.pass_on(
                read, "error", why if mine else f"{why}; collapsed", Uncacheable.ORIGIN_ERROR
            )
        if (
            failed.status
            and (read.profile.needs_public or read.mark)
            and not (read.batch and failed.status >= 500)
        ):
            return None  # the error may have been about another user's credentials
        return failure(read.route, failed, now, fallback=not read.batch)


async def _ready(reply: Reply) -> Reply:
    return reply


@cache
def _fetched(why: Miss, status: int, is_kept: bool) -> tuple[bytes, bytes]:
    """What Cache-Status says of a read that went to the origin itself."""
    how = f"fwd={why}" + (f"; fwd-status={status}" if status else "") + ("; stored" if is_kept else "")
    return how.encode(), b"origin" if is_kept else Uncacheable.SUPERSEDED.encode()
