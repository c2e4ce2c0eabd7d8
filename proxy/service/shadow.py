"""Shadow mode: forwards every read unchanged, and counts what the route would have done."""

import logging

from proxy.clock import Clock
from proxy.metrics import Metrics
from proxy.model import Entry
from proxy.origin.exchange import OriginError
from proxy.origin.limiter import Shed
from proxy.outcomes import Reason, Uncacheable, Uncached
from proxy.rules.differences import STATUS, differences
from proxy.rules.plan import Forward, Lookup, Refuse, Shadow
from proxy.rules.reads import Read
from proxy.service.cache import Cache
from proxy.service.causes import Causes
from proxy.service.fetch import Fetcher, Fill
from proxy.service.forward import Forwarder
from proxy.service.gating import Gating
from proxy.service.replies import Reply, as_failed, cache_status, failure
from proxy.service.upstream import OriginResponse, always

_WRONG = ("differs", "wrong_rejection")
_LOG_EVERY = 10.0

log = logging.getLogger(__name__)


class ShadowMode:
    """Keeps a cache beside the traffic, to compare what it would have served with the origin's answers."""

    def __init__(
        self,
        cache: Cache,
        fetcher: Fetcher,
        forwarder: Forwarder,
        gating: Gating,
        causes: Causes,
        metrics: Metrics,
        clock: Clock,
    ) -> None:
        self._cache, self._fetcher, self._forwarder, self._gating = cache, fetcher, forwarder, gating
        self._causes, self._metrics, self._clock = causes, metrics, clock
        self._logged_at: dict[tuple[str, str], float] = {}

    async def answer(self, plan: Shadow) -> Reply:
        cache, read, route, request = self._cache, plan.read, plan.read.route, plan.read.request
        now, began = self._clock(), cache.index.position
        entry = cache.held(read, now) if isinstance(plan.would, Lookup) else None
        try:
            response = await self._forwarder.send(route, request, False, always, is_read=True)
        except (OriginError, Shed) as error:
            return failure(route, as_failed(error), self._clock(), fallback=False)

        tally = self._causes.tally.routes[route.name]
        reason: Reason | None = None
        reply = response.reply(route, "bypass", b"", bodiless=request.method == b"HEAD")
        if (unknown := self._gating.lacks(read)) or isinstance(plan.would, Refuse):
            result = "wrong_rejection" if response.verdict == "ok" else "rejected"
            if unknown and response.verdict == "ok":
                await self._gating.learn(read)
        elif not isinstance(plan.would, Lookup):
            result = "bypass"
            reason = plan.would.reason if isinstance(plan.would, Forward) else plan.would.bypass
            if reason:  # a batch has none, and is not compared
                self._causes.of_bypass(read, reason)
        elif entry and now < entry.expires:
            entry.uses += 1
            # A write that passed meanwhile explains a difference.
            fields = _differing(read, entry, response)
            result = "differs" if fields and cache.admits(entry, route, now) else "hit"
            tally.note_differing(fields if result == "differs" else [])
        else:
            result, reason = "miss", Uncacheable.HEAD
            if request.method != b"HEAD":
                missed = cache.missed(read, now)
                fill = Fill(read, read.key, self._fetcher.fetch, began=began)
                stored = self._fetcher.conclude(fill, response)
                reason = self._causes.of_fetch(read, missed, stored, reply.response)
        tally.shadow[result] += 1
        if reason:
            tally.shadow_reasons[reason] += 1
        self._count(read, result, now)
        reply.lines = cache_status("fwd=bypass", f"shadow-{result.replace('_', '-')}")
        return reply.because(Uncached.SHADOW)

    def _count(self, read: Read, result: str, now: float) -> None:
        kind = (read.route.name, result)
        self._metrics.count("shadow_total", *kind)
        if result in _WRONG and now > self._logged_at.get(kind, 0) + _LOG_EVERY:
            self._logged_at[kind] = now
            path = read.target.partition(b"?")[0].decode("latin-1")
            log.warning(
                "a shadow route would have been wrong",
                extra={"route": kind[0], "result": result, "path": path},
            )


def _differing(read: Read, entry: Entry, response: OriginResponse) -> list[str]:
    if response.verdict == "error" or response.status in (206, 304, 416):
        return []
    if read.request.method == b"HEAD":
        return [STATUS] if response.status != entry.status else []
    return differences(entry, response.whole(), read.route.audit_ignore)
