"""Decides which call goes to the origin next. It does no I/O and is told the time."""

from proxy.config.origin import OriginSettings
from proxy.origin.ceilings import Ceilings
from proxy.origin.distress import DistressWatch
from proxy.origin.limit import START, AdaptiveLimit
from proxy.origin.load import Load
from proxy.origin.queue import Queue
from proxy.origin.ticket import (
    ABANDONED,
    DONE,
    EXEMPT,
    FAILED,
    LONG,
    NEW,
    NOTHING,
    OK,
    QUEUED,
    STUCK,
    TIMED_OUT,
    WORKING,
    Result,
    Ticket,
)

_MAX_START = 32
_TICK = 0.02
_FIRST_PROBE_GAP, _MAX_PROBE_GAP = 0.1, 3.0


class Shed(Exception):
    """The origin was not asked, for this reason."""

    def __init__(self, reason: str, retry_after: int = 0) -> None:
        super().__init__(reason)
        self.retry_after = retry_after


class Limiter:
    """Holds calls to the adaptive limit and the ceilings, and shares the places out among endpoints."""

    def __init__(self, settings: OriginSettings) -> None:
        # Whoever has set a ceiling has said that the origin can take that much.
        self.limit = AdaptiveLimit(min(settings.max_concurrency or START, _MAX_START))
        self.ceilings, self._queue, self._load = Ceilings(), Queue(), Load()
        self._distress = DistressWatch(self.limit, self._load)
        self.next_tick = 0.0
        self._stalls = 0.0
        self._not_yet_overdue: dict[Ticket, None] = {}
        self._credit = self._credited_at = self._answered_at = 0.0
        self._next_probe, self._probe_gap = 0.0, _FIRST_PROBE_GAP
        self.configure(settings)

    @property
    def in_flight(self) -> int:
        return self.ceilings.in_flight

    @property
    def queued(self) -> int:
        return self._queue.size

    @property
    def needs_ticks(self) -> bool:
        return bool(self._queue.size or self._not_yet_overdue)

    def stalled(self, seconds: float) -> None:
        """This process did not run for so long. That made calls look slow, through no fault of the origin."""
        self._stalls += seconds

    def configure(self, settings: OriginSettings) -> None:
        self._settings = settings.queue
        self.longest_wait = settings.longest_wait
        """That of a queue that keeps moving."""
        self.ceilings.configure(settings)
        self.limit.ceiling = self.ceilings.concurrency
        self.limit.value = min(self.limit.value, self.limit.ceiling)

    def arrive(self, ticket: Ticket, now: float) -> bool:
        """Tells whether the call may start. If not, it will be woken, which may have happened already."""
        if now >= self.next_tick:
            self.tick(now)
        ticket.queued_at = now
        self.ceilings.note(ticket, now)
        # Outside distress, the fills in the queue wait for a limit that a forwarded read is not under.
        may_pass = not self._queue.size or not (ticket.is_fill or self.limit.is_distressed)
        if may_pass and self._has_room(ticket, now):
            self._start(ticket, now)
            return True
        self._earn_credit(now)
        ticket.state = QUEUED
        self._queue.add(ticket)
        self._dispatch(now)
        if self._queue.size > self._settings.size:
            self._refuse(self._queue.surplus(), "queue full")
        return False

    def promote(self, ticket: Ticket, now: float) -> None:
        """A client now waits for this background call."""
        if ticket.background and ticket.state is QUEUED:
            self._queue.remove(ticket)
            ticket.background, ticket.queued_at = False, now
            self._queue.add(ticket)
            self._dispatch(now)
        ticket.background = False

    def desert(self, ticket: Ticket, now: float) -> None:
        """Nobody waits any more for this call, which is at the origin."""
        self._queue.lost += ticket.began - ticket.queued_at > now - ticket.began
        if ticket.state is STUCK and ticket.is_fill:  # which goes on, for the cache
            ticket.endpoint.losses += 0.2 * (1 - ticket.endpoint.losses)
            self._distress.went_badly(ticket, now)

    def leave(self, ticket: Ticket, result: Result, latency: float, now: float) -> None:
        """Takes the call out of the queue or off the origin. A second time does nothing."""
        if ticket.state is QUEUED:
            self._queue.remove(ticket)
            self._queue.lost += 1
        elif ticket.state is not NEW and ticket.state is not DONE:
            self._end(ticket, result, latency, now)
        ticket.state = DONE
        if now >= self.next_tick:
            self.tick(now)
        elif self._queue.size:
            self._dispatch(now)

    def tick(self, now: float) -> None:
        """Has to be called at `next_tick` while it `needs_ticks`."""
        limit, queue, load = self.limit, self._queue, self._load
        self.next_tick = now + (max(0.002, min(_TICK, limit.latency / 8 or _TICK)) if queue.size else _TICK)
        self._earn_credit(now)
        load.expire(now)
        age = self._find_overdue(now)
        limit.tick(now, self._is_binding(now), load.working, age)
        if queue.lines and load.working_fills > load.stuck_fills:
            endpoint = queue.most_wanted()
            if limit.has_stalled(now, 4 if queue.lost > 3 else endpoint.baseline.run):
                self._distress.alarm(endpoint, now)
        is_capped = self.ceilings.are_reached(now)
        queue.judge(now, limit.latency, limit.is_distressed or is_capped, limit.is_proven or is_capped)
        if queue.size:
            is_stuck = (limit.is_distressed or is_capped) and now > self._answered_at + self._settings.wait
            wait = self._settings.wait if is_stuck else self.longest_wait
            for ticket in queue.expired(now, wait, limit.latency):
                self._refuse(ticket, "queue timeout")
            self._dispatch(now)

    def _is_binding(self, now: float) -> bool:
        return self._queue.size > 0 and not self.ceilings.are_reached(now)

    def _has_room(self, ticket: Ticket, now: float) -> bool:
        endpoint, limit = ticket.endpoint, self.limit
        if not self.ceilings.admit(ticket, now):
            return False
        is_new = endpoint.in_flight and endpoint.baseline.is_young
        if is_new and (verdict := self._distress.judge_silence(endpoint, now)) is not None:
            return verdict
        if not (ticket.is_fill or limit.is_distressed):
            return True
        load = self._load.facing(endpoint, limit.is_distressed, now)
        most = limit.at(now) * (0.75 if ticket.background else 1.0)
        return load + 1 <= most or (load < most and self._credit >= 0) or self._distress.is_exempt(endpoint)

    def _dispatch(self, now: float) -> None:
        self._earn_credit(now)
        while ticket := next((head for head in self._queue.heads() if self._has_room(head, now)), None):
            self._grant(ticket, now)
        if self._load.standing(self.limit.is_distressed) >= self.limit.value and now >= self._next_probe:
            self._probe(now)
        self.limit.is_binding = self._is_binding(now)

    def _probe(self, now: float) -> None:
        """Stuck calls fill the limit. One more tells whether they are long polls or a struggling origin."""
        for ticket in self._queue.heads(newest=True):
            endpoint = ticket.endpoint
            if (endpoint.baseline.usual or not endpoint.in_flight) and self.ceilings.admit(ticket, now):
                self._probe_gap = min(3 * self._probe_gap, _MAX_PROBE_GAP)
                self._next_probe, ticket.is_probe = now + self._probe_gap, True
                self._grant(ticket, now)
                return

    def _grant(self, ticket: Ticket, now: float) -> None:
        self._queue.remove(ticket, served=True)
        self._start(ticket, now)
        ticket.wake("")

    def _refuse(self, ticket: Ticket, reason: str) -> None:
        self._queue.remove(ticket)
        self._queue.lost += not ticket.background
        ticket.state = DONE
        ticket.wake(reason)

    def _start(self, ticket: Ticket, now: float) -> None:
        endpoint, load = ticket.endpoint, self._load
        if not endpoint.in_flight:
            endpoint.busy_since = now
        endpoint.in_flight += 1
        self.ceilings.start(ticket, now)
        is_exempt = self._distress.is_exempt(endpoint)
        load.move(ticket, EXEMPT if is_exempt else WORKING)
        ticket.began, ticket.stalls, ticket.is_blind = now, self._stalls, not endpoint.baseline.usual
        ticket.load = load.working + (load.stuck if now >= endpoint.prompt_until else 0)
        if endpoint.open_pair is None:
            ticket.pair = endpoint.open_pair = []
        else:
            ticket.pair, endpoint.open_pair = endpoint.open_pair, None
        if not (is_exempt and endpoint.is_long_polled):
            self._not_yet_overdue[ticket] = None

    def _end(self, ticket: Ticket, result: Result, latency: float, now: float) -> None:
        endpoint, load = ticket.endpoint, self._load
        if self._queue.size or self._credit:
            self._earn_credit(now)
        if self._stalls > ticket.stalls:
            latency = max(
                min(latency, endpoint.baseline.usual or latency), latency - self._stalls + ticket.stalls
            )
        if result is OK:
            says_nothing = self._distress.is_routine(ticket, latency, now)
        else:
            says_nothing = result is NOTHING or (result is ABANDONED and latency < endpoint.baseline.overdue)
        if not says_nothing and self._distress.ended(ticket, result, latency, now) and ticket.is_probe:
            self._next_probe, self._probe_gap = 0.0, _FIRST_PROBE_GAP
            load.ghosts.clear()
        if result is OK and ticket.state is not EXEMPT:
            self._answered_at = now
        if ticket.state is WORKING:
            if self._queue.size and (result is FAILED or result is ABANDONED):
                load.resting.append(ticket.began + min(endpoint.baseline.usual or self.limit.latency, LONG))
        elif (
            ticket.state is STUCK
            and self.limit.is_distressed
            and (result is ABANDONED or result is TIMED_OUT)
        ):
            load.ghosts.append(now + min(latency, LONG))
            if load.stuck == 1 and not ticket.is_probe:
                self._next_probe = min(self._next_probe, now + 1.0)
        endpoint.in_flight -= 1
        self.ceilings.end(ticket)
        self._not_yet_overdue.pop(ticket, None)
        load.move(ticket, DONE)

    def _earn_credit(self, now: float) -> None:
        """The last place of a limit of 2.5 is in use for half of the time."""
        if self._queue.size:
            limit = self.limit
            earned = (limit.at(now) - self._load.moving(limit.is_distressed)) * (now - self._credited_at)
            self._credit = max(-limit.latency, min(limit.latency / 2, self._credit + earned))
        else:
            self._credit = 0.0
        self._credited_at = now

    def _find_overdue(self, now: float) -> float:
        """Returns the mean age of the calls that are still working."""
        ages, stretch = 0.0, self.limit.stretch
        for ticket in list(self._not_yet_overdue):
            endpoint, age = ticket.endpoint, now - ticket.began
            if is_overdue := age - self._stalls + ticket.stalls > stretch * endpoint.baseline.overdue:
                del self._not_yet_overdue[ticket]
                if endpoint.baseline.usual:
                    self._distress.went_badly(ticket, now)
            if self._distress.is_exempt(endpoint):
                self._load.move(ticket, EXEMPT)
            elif is_overdue:
                self._load.move(ticket, STUCK)
            elif ticket.state is WORKING:
                ages += age
        return ages / (self._load.working or 1)
