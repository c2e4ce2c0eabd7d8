"""Measures how often the cache is wrong, by comparing entries with the origin's answers."""

import asyncio
import logging
import random
from collections import deque
from math import log as ln
from typing import NamedTuple

from proxy.clock import Clock
from proxy.metrics import Metrics
from proxy.model import Entry, Request, Response
from proxy.origin.exchange import OriginError
from proxy.origin.limiter import Shed
from proxy.rules.credentials import masked
from proxy.rules.differences import differences
from proxy.rules.fields import without
from proxy.rules.headers import CONDITIONAL
from proxy.rules.keys import target_of
from proxy.rules.reads import Read
from proxy.rules.routes import Route
from proxy.service.cache import Cache
from proxy.service.invalidate import Invalidator
from proxy.service.sharing import SharingWatch
from proxy.service.upstream import Upstream, always
from proxy.tasks import Allowance, Tasks

AUDITS_PER_SECOND = 5
GRACE = 1.0
"""How long a difference waits for a write, here or on another pod, that would explain it."""
_MAX_RUNNING = 20
_MAX_FINDINGS = 20

log = logging.getLogger(__name__)


class Finding(NamedTuple):
    """A hit that was not what the origin says."""

    at: float
    route: str
    target: str
    fields: list[str]


class Auditor:
    """Fetches a sample of hits again in the background, and ends the entries that turn out to be wrong."""

    def __init__(
        self,
        cache: Cache,
        upstream: Upstream,
        invalidator: Invalidator,
        sharing: SharingWatch,
        metrics: Metrics,
        tasks: Tasks,
        clock: Clock,
    ) -> None:
        self._cache, self._upstream, self._invalidator = cache, upstream, invalidator
        self._metrics, self._tasks, self._clock = metrics, tasks, clock
        self.sharing = sharing
        self.findings: deque[Finding] = deque(maxlen=_MAX_FINDINGS)
        self._allowance = Allowance(AUDITS_PER_SECOND, burst=AUDITS_PER_SECOND)
        self._running: set[bytes] = set()

    def is_due(self, route: Route) -> bool:
        """Counts a hit on a route with `audit`. Once it is true, it stays so until `begin`."""
        route.hits_until_audit -= 1
        return route.hits_until_audit < 0

    def begin(self, read: Read, entry: Entry, now: float) -> None:
        route = read.route
        # The gaps between independent draws, so that a hit pays for no random number.
        route.hits_until_audit = int(ln(1 - random.random()) / ln(1 - route.audit)) if route.audit < 1 else 0
        is_busy = len(self._running) >= _MAX_RUNNING or entry.key in self._running
        if not (is_busy or read.batch or read.method == b"OPTIONS") and self._allowance.take(now):
            self._running.add(entry.key)
            self._tasks.spawn(self._audit(read, entry)).add_done_callback(
                lambda _: self._running.discard(entry.key)
            )

    async def _audit(self, read: Read, entry: Entry) -> None:
        route, response = read.route, await self.as_forwarded(read)
        if response is None:
            return
        if fields := differences(entry, response, route.audit_ignore):
            await asyncio.sleep(GRACE)
            await self._invalidator.settle()
            if self._cache.was_written(entry, route):
                return
            target = masked(target_of(entry.key)).decode("latin-1")
            self.findings.append(Finding(self._clock(), route.name, target, fields))
            details = {"route": route.name, "path": target.partition("?")[0], "fields": fields}
            log.warning("a cached answer differed from the origin's", extra=details)
            await self._invalidator.end_entry(entry)
            if read.user and route.is_shared:
                await self.sharing.investigate(read, response, self.as_forwarded)
        elif read.user and route.is_shared:
            self.sharing.note(read)
        self._metrics.count("audits_total", "differs" if fields else "same", route.name)

    async def as_forwarded(self, read: Read) -> Response | None:
        """The whole answer that this very client would get without the cache, if it can be compared."""
        asked, route = read.request, read.route
        fields = [
            *without(asked.fields, CONDITIONAL | {b"accept-encoding"}),
            (b"Accept-Encoding", read.profile.coding),
        ]
        request = Request.of_fields(read.method, asked.target, fields, asked.peer)
        request.body = asked.body
        call = self._upstream.call(route, read.target, asked, background=True)
        try:
            response = await self._upstream.ask(route, request, call, always)
        except OriginError, Shed:
            return None
        if response.stream:
            response.stream.close()
        return None if response.stream or not response.is_comparable else response.whole()
