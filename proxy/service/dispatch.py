"""Carries out a request's plan."""

from collections.abc import Awaitable
from functools import partial
from typing import assert_never

from proxy.clock import Clock
from proxy.fleet.base import Fleet
from proxy.gate.gates import Gates
from proxy.metrics import Metrics
from proxy.outcomes import Bypass
from proxy.rules.plan import Batch, Forward, Identify, Lookup, Plan, Receive, Refuse, Shadow, Write
from proxy.service.audit import Auditor
from proxy.service.batch import Batches
from proxy.service.batch_fetch import BatchFetcher
from proxy.service.cache import Cache
from proxy.service.causes import Causes
from proxy.service.cors import CrossOrigin
from proxy.service.current import Current
from proxy.service.fetch import Fetcher
from proxy.service.fill import Filler
from proxy.service.forward import Forwarder
from proxy.service.gating import Gating
from proxy.service.identify import Identifier
from proxy.service.invalidate import Invalidator
from proxy.service.read import Reader
from proxy.service.receive import with_whole_body
from proxy.service.replies import Reply, own
from proxy.service.shadow import ShadowMode
from proxy.service.sharing import SharingWatch
from proxy.service.sign_in import SignIn
from proxy.service.tally import Tally
from proxy.service.upstream import Upstream
from proxy.tasks import Tasks

_UNGATED = (Bypass.METHOD, Bypass.CACHE_OFF)


class Service:
    """Builds the use cases, giving each what it needs, and hands each plan to one of them."""

    def __init__(
        self,
        current: Current,
        cache: Cache,
        upstream: Upstream,
        fleet: Fleet,
        gates: Gates,
        metrics: Metrics,
        tasks: Tasks,
        clock: Clock,
    ) -> None:
        self.current, self.plan, self._metrics, self._clock = current, current.plan, metrics, clock
        fetcher, self._forwarder = Fetcher(cache, upstream, clock), Forwarder(upstream, clock)
        self.fetch = fetcher.fetch
        self.invalidator = Invalidator(self._forwarder, fleet.changes, current, metrics, clock)
        self.filler = Filler(cache, fleet.entries, current, metrics, tasks, clock)
        self._gating = Gating(gates, self.invalidator, clock)
        self.identifier = Identifier(upstream, cache.index, current, metrics, clock)
        self.sign_in = SignIn(self.identifier, self.invalidator, current, clock)
        upstream.on_unauthorized, self._changes = self.sign_in.refused, fleet.changes
        fetcher.is_signed_in = self.sign_in.still_holds
        sharing = SharingWatch(fleet, current, metrics, clock, self.allow_repeats, self.sign_in.still_holds)
        self.auditor = Auditor(cache, upstream, self.invalidator, sharing, metrics, tasks, clock)
        self.tally = Tally(metrics)
        self._causes = causes = Causes(cache, self.tally, clock)
        self.reader = Reader(cache, self.filler, self._gating, self.auditor, causes, fleet.changes, clock)
        batch_fetcher = BatchFetcher(fetcher, upstream, cache.index, tasks)
        self.batches = Batches(self.reader, batch_fetcher, self._forwarder, gates, current, clock)
        self._shadow = ShadowMode(cache, fetcher, self._forwarder, self._gating, causes, metrics, clock)
        self._cross_origin = CrossOrigin(upstream.client, clock)
        self._may_repeat = False

    def allow_repeats(self, allowed: bool | None = None) -> None:
        """Turns `Reader.repeat` on or off. It is also called whenever `current` changes, as plans then do."""
        self._may_repeat = self._may_repeat if allowed is None else allowed
        routes = self.current.router.every_route if self._may_repeat and self.current.enabled else []
        self.reader.allow_repeats({route: self._metrics.requests[route.name] for route in routes})

    def at_once(self, plan: Plan, now: float) -> Reply | None:
        """The reply, if it needs no waiting."""
        if type(plan) is Lookup:
            return self.reader.at_once(plan.read, now, self.fetch)
        if type(plan) is Identify and (known := self.sign_in.known_plan(plan, now)):
            return self.at_once(known, now)
        if type(plan) is Refuse and b"origin" not in plan.read.profile.places:
            return own(plan.read.route, "invalid", plan.response, now)
        return None

    def answer(self, plan: Plan) -> Awaitable[Reply]:
        if b"origin" in plan.read.profile.places:
            return self._cross_origin.answer(plan.read, self._answer(plan))
        return self._answer(plan)

    def _answer(self, plan: Plan) -> Awaitable[Reply]:
        read = plan.read
        # `match` would ask each class's metaclass in turn, which takes five times as long.
        if type(plan) is Lookup:
            return self.reader.answer(read, self.fetch)
        if type(plan) is Forward:
            self._causes.of_bypass(read, plan.reason)
            if plan.reason not in _UNGATED and self._gating.lacks(read):
                return self._gating.verify(read, partial(self._forwarder.forward, read, plan.reason))
            return self._forwarder.forward(read, plan.reason)
        if type(plan) is Write:
            return self.sign_in.write(read)
        if type(plan) is Batch:
            if plan.bypass:
                self._causes.of_bypass(read, plan.bypass)
            return self.batches.answer(plan, self._answer, self.fetch)
        if type(plan) is Shadow:
            return self._shadow.answer(plan)
        if type(plan) is Identify:
            return self._identify(plan)
        if type(plan) is Receive:
            return self._receive(plan)
        if type(plan) is Refuse:
            return self._refuse(plan)
        assert_never(plan)

    async def _identify(self, plan: Identify) -> Reply:
        if self.reader.needs_the_log(plan.read.route, self._clock()):
            await self._changes.catch_up()  # the user may have signed out on another pod
        return await self.sign_in.answer(plan, self._answer)

    async def _receive(self, plan: Receive) -> Reply:
        return await self._answer(self.plan(await with_whole_body(plan.read.request)))

    async def _refuse(self, plan: Refuse) -> Reply:
        return own(plan.read.route, "invalid", plan.response, self._clock())
