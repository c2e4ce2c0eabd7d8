"""Decides whether a read may go to the origin: first its endpoint's breaker and holds, then the limiter."""

import asyncio
import logging
from math import inf
from time import monotonic, time

from proxy.clock import Clock
from proxy.config.origin import OriginSettings
from proxy.model import Client, Request
from proxy.origin.endpoints import Endpoints, NamedEndpoint
from proxy.origin.holds import RATE_LIMITED, UNAVAILABLE, Holds, retry_after
from proxy.origin.limiter import Limiter, Shed
from proxy.origin.ticket import DONE, FAILED, NEW, NOTHING, OK, QUEUED, TIMED_OUT, Result, Ticket
from proxy.rules.routes import Route

NOBODY_WAITS = "abandoned"
_UNCACHEABLE_AFTER = 3
_TIMER_SLACK = 0.005

log = logging.getLogger(__name__)


class Guard:
    """One pod's endpoints, holds and limiter, which it keeps ticking."""

    def __init__(self, settings: OriginSettings, clock: Clock) -> None:
        self.limiter, self.endpoints, self.holds = Limiter(settings), Endpoints(), Holds()
        self.settings, self.clock = settings, clock
        self._routes: list[str] = []
        self.due = inf
        """When the limiter's timer should have fired at the latest, if it is set."""
        self._was_distressed = False

    def configure(self, settings: OriginSettings, routes: list[str]) -> None:
        self.settings, self._routes = settings, routes
        self.limiter.configure(settings)
        self.endpoints.keep_only(set(routes))

    def drain(self) -> None:
        """The origin may stop soon after the proxy, so no read may wait long for it."""
        self.limiter.longest_wait = self.settings.queue.wait

    def open_breakers(self) -> dict[tuple[str, ...], bool]:
        """For each route, whether a breaker of it is open and reads still come to its endpoint."""
        recent, endpoints = self.clock() - 60, self.endpoints.known.values()
        broken = {endpoint.route for endpoint in endpoints if (endpoint.breaker.probe_at or 0.0) > recent}
        return {(route,): route in broken for route in self._routes}

    def now(self) -> float:
        """The limiter's time. First the limiter learns how late its timer is, as it may be about to judge."""
        now = monotonic()
        if now > self.due:
            self.limiter.stalled(now - self.due)
            self.due = now
        return now

    def tick(self) -> None:
        """Called once a second, and more often while the limiter needs it."""
        now, limit = self.now(), self.limiter.limit
        limit.wall_offset = time() - now
        self.limiter.tick(now)
        if limit.is_distressed != self._was_distressed:
            self._was_distressed = limit.is_distressed
            message = "the origin shows distress" if limit.is_distressed else "the origin's distress is over"
            log.info(message, extra={"limit": round(limit.value, 1)})

    def keep_ticking(self) -> None:
        if self.due == inf and self.limiter.needs_ticks:
            now = monotonic()
            delay = max(0.001, self.limiter.next_tick - now)
            self.due = now + delay + _TIMER_SLACK
            asyncio.get_running_loop().call_later(delay, self._on_timer)

    def _on_timer(self) -> None:
        self.tick()
        self.due = inf
        self.keep_ticking()


class Call(Ticket):
    """One guarded call: `try_enter`, then `stop_clock` and `judge` at its answer, and always `release`."""

    endpoint: NamedEndpoint

    def __init__(
        self, guard: Guard, route: Route, target: bytes, request: Request, is_fill: bool, background: bool
    ) -> None:
        endpoint = guard.endpoints.find(route, target)
        is_capped = is_fill or route.configured
        # What cannot be stored is in effect forwarded.
        Ticket.__init__(
            self, endpoint, is_fill and endpoint.unstored < _UNCACHEABLE_AFTER, background, is_capped
        )
        self.has_stale = False
        """If the origin is not asked, the client can have a stale answer."""
        self.is_anonymous = False
        """The origin sees no credentials."""
        self._turn: asyncio.Future[str] | None = None
        self._result, self._latency, self._entered_at = NOTHING, 0.0, 0.0
        self._tests_breaker = self._goes_on_alone = False
        self._guard, self._target, self._request = guard, target, request
        self._clients: list[Client] = []
        self._present = 0

    @property
    def age(self) -> float:
        """How long it has been at the origin."""
        return monotonic() - self.began if self.began else 0.0

    def wait_for(self, client: Client | None) -> None:
        """Names one who waits for the answer. None is work of the proxy's own, which never gives up."""
        if client is None:
            self._goes_on_alone = True
        elif self.state is not DONE and (on_gone := self._client_left) not in client.on_gone:
            self._clients.append(client)
            if not client.is_gone:
                self._present += 1
                client.on_gone.add(on_gone)

    def promote(self) -> None:
        """A client now waits for this background work."""
        self._guard.limiter.promote(self, monotonic())

    def try_enter(self) -> bool:
        """After False, the caller has to `wait`. Both raise Shed when the call may not be made."""
        guard = self._guard
        try:
            self._check()
            may_start = guard.limiter.arrive(self, guard.now())
            if guard.due == inf:
                guard.keep_ticking()
        except BaseException:
            self.release()
            raise
        return may_start

    async def wait(self) -> None:
        try:
            if refusal := await self._turn_ends():
                raise Shed(refusal)
            self._check()  # much may have happened during the wait
        except BaseException:
            self.release()
            raise

    def wake(self, refusal: str) -> None:
        # The reason is a result and no exception, which would be part of a cycle.
        if not (turn := self._turn_ends()).done():
            turn.set_result(refusal)

    def stop_clock(self) -> None:
        self._latency = monotonic() - self.began

    def judge(self, result: Result) -> None:
        guard, endpoint, breaker = self._guard, self.endpoint, self.endpoint.breaker
        self._result = result
        settings, was_open = guard.settings.breaker, breaker.probe_at is not None
        ok = True if result is OK else False if result is FAILED or result is TIMED_OUT else None
        if ok and settings.slow and guard.clock() - self._entered_at > settings.slow:
            ok = False
        if self._tests_breaker:
            self._tests_breaker = False
            breaker.probed(hash(self._target), ok, guard.clock(), settings.cooldown)
        elif ok:
            breaker.succeeded(guard.clock())
            endpoint.refusals.clear()
            return
        elif ok is not None:
            breaker.failed(hash(self._target), self._latency, endpoint.in_flight - 1, guard.clock(), settings)
        if was_open != (breaker.probe_at is not None):
            details = {"route": endpoint.route, "endpoint": endpoint.name}
            log.warning("breaker closed" if was_open else "breaker opened", extra=details)

    def hold(self, status: int, value: bytes) -> None:
        """The origin answered 429 or 503 with this Retry-After."""
        now, reason = self._guard.clock(), RATE_LIMITED if status == 429 else UNAVAILABLE
        if seconds := retry_after(value, now):
            for_all = self.is_anonymous and status == 503
            self._guard.holds.add(self.endpoint, self._target, self._request, reason, now + seconds, for_all)

    def note_stored(self, is_stored: bool) -> None:
        self.endpoint.has_stored |= is_stored
        self.endpoint.unstored = 0 if is_stored else self.endpoint.unstored + 1

    def release(self) -> None:
        for client in self._clients:
            client.on_gone.discard(self._client_left)
        if self._tests_breaker:
            self.judge(NOTHING)
        self._guard.limiter.leave(self, self._result, self._latency, self._guard.now())

    def _turn_ends(self) -> asyncio.Future[str]:
        if self._turn is None:
            self._turn = asyncio.get_running_loop().create_future()
        return self._turn

    def _check(self) -> None:
        guard, endpoint = self._guard, self.endpoint
        now = self._entered_at = guard.clock()
        if not (self._present or self._goes_on_alone) and self._clients:
            raise Shed(NOBODY_WAITS)
        if now < endpoint.held_until:
            guard.holds.check(endpoint, self._target, self._request, self.has_stale, now)
        if endpoint.breaker.probe_at is not None and not self._tests_breaker:
            if not endpoint.breaker.admits(hash(self._target), now, guard.settings.breaker.cooldown):
                raise Shed("breaker open")
            self._tests_breaker = True

    def _client_left(self) -> None:
        self._present -= 1
        if self._present or self._goes_on_alone or self.state is NEW:
            return
        if self.state is QUEUED:
            self.release()
            self.wake(NOBODY_WAITS)
        else:
            self._guard.limiter.desert(self, monotonic())
