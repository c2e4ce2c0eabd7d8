"""Reads from how calls go whether the origin is in distress, and which endpoints have a part in it."""

from math import inf

from proxy.origin.baseline import level_of
from proxy.origin.limit import START, AdaptiveLimit
from proxy.origin.load import Load
from proxy.origin.ticket import ABANDONED, EXEMPT, FAILED, LONG, OK, TIMED_OUT, Endpoint, Result, Ticket

_MAX_UNANSWERED = 128
_POLL_AFTER = 1.6
_LEARN_EVERY = 0.002
_BETWEEN_PAUSES = 30.0


class DistressWatch:
    """Tells the limit how each call went, and raises the alarm.

    As in CoDel, the alarm takes a run of calls without one good answer. A heavy tail, a few failures or a few
    long polls among quick reads never make one.
    """

    def __init__(self, limit: AdaptiveLimit, load: Load) -> None:
        self._limit, self._load = limit, load
        self._spell = self._bad_run = 0
        self._strained_usual = LONG
        self._bad_since, self._paused_at, self._is_unconfirmed = 0.0, -inf, False

    def is_exempt(self, endpoint: Endpoint) -> bool:
        """Long polls are never limited, and nor is an endpoint that goes on as usual amid distress."""
        return endpoint.is_long_polled or (
            self._limit.is_distressed
            and endpoint.spared_in == self._spell != endpoint.strained_in
            and endpoint.in_flight < endpoint.allowance
        )

    def judge_silence(self, endpoint: Endpoint, now: float) -> bool | None:
        """Whether an endpoint that has hardly answered may have one more call. None: ask the limit."""
        silence = now - endpoint.busy_since
        if endpoint.in_flight >= _MAX_UNANSWERED and 0.25 < silence < LONG:
            self.alarm(endpoint, now)
            return False
        # While no client gives up and nothing else is slow, they are taken for long polls.
        is_polled = (
            silence > _POLL_AFTER
            and not endpoint.baseline.usual
            and endpoint.is_answering
            and self._bad_run < 2
        )
        return True if is_polled and endpoint.in_flight < START * 16 ** min(silence - 1.5, 9) else None

    def is_routine(self, ticket: Ticket, latency: float, now: float) -> bool:
        """Takes a success, unless it has something to teach. At a busy, calm origin few do."""
        endpoint, limit = ticket.endpoint, self._limit
        if now > endpoint.learned_at + _LEARN_EVERY or latency > endpoint.baseline.overdue:
            return False
        if limit.is_binding or limit.is_distressed or endpoint.baseline.is_young:
            return False
        endpoint.bad_run = self._bad_run = 0
        endpoint.losses *= 0.9
        endpoint.failures *= 0.95
        return True

    def ended(self, ticket: Ticket, result: Result, latency: float, now: float) -> bool:
        """Tells whether the call went well."""
        endpoint, limit = ticket.endpoint, self._limit
        baseline, level = endpoint.baseline, level_of(latency)
        is_ok, is_loss, was_known = (
            result is OK,
            result is TIMED_OUT or result is ABANDONED,
            baseline.usual > 0,
        )
        endpoint.learned_at = now
        endpoint.losses += 0.1 * (is_loss - endpoint.losses)
        endpoint.failures += 0.05 * ((result is FAILED) - endpoint.failures)
        if is_ok:
            self._observe(ticket, level, latency)
        too_slow = baseline.overdue * limit.stretch
        if ticket.is_fill and limit.is_binding and not limit.is_distressed:
            too_slow = (1.3 + baseline.spread) * baseline.usual + 0.01  # enough to show that more is no use
        if ticket.began >= self._bad_since:
            self._is_unconfirmed = False
        if ticket.state is EXEMPT:
            baseline.learn(level if is_ok else None, now)
        elif not (self._is_unconfirmed and is_ok and latency >= too_slow):  # which must not become usual
            if is_loss:
                limit.lost_a_call()
            # An endpoint that nearly always fails is broken, whatever the load.
            blame = 0.0 if is_ok else max(0.01, 1 - endpoint.failures**2)
            limit.ended(baseline, level, blame, ticket.began, ticket.load, now)
        if is_ok and (latency < too_slow if was_known else not self._bad_run):
            self._went_well(ticket, latency, now)
            return True
        if not endpoint.is_long_polled and (was_known or not is_ok):
            self.went_badly(ticket, now)
        return False

    def went_badly(self, ticket: Ticket, now: float) -> None:
        """The call has failed or is overdue. Each call counts once."""
        if ticket.went_badly:
            return
        endpoint, limit, load = ticket.endpoint, self._limit, self._load
        ticket.went_badly, endpoint.prompt_until = True, 0.0
        endpoint.bad_run += 1
        self._bad_run += 1
        if self._bad_run == 1:
            self._bad_since = now
        run = endpoint.baseline.run * (3 if endpoint.baseline.is_young and not ticket.is_fill else 1)
        if not limit.is_distressed:
            if ticket.is_fill and endpoint.failures < 0.5:
                limit.went_badly(endpoint.baseline)
        elif endpoint.bad_run >= run / 2:
            endpoint.strained_in = self._spell
        # Each endpoint has a run of its own, so that quick answers on others cannot hide its trouble.
        is_run = self._bad_run >= run or (endpoint.bad_run >= run and endpoint.in_flight > 2)
        if is_run and ticket.began >= limit.since and (load.working + load.stuck > 3 or limit.is_binding):
            if limit.is_distressed:
                limit.brake(ticket.began, now)
            elif self._may_be_a_pause(ticket, now):
                return
            self.alarm(endpoint, now)

    def _may_be_a_pause(self, ticket: Ticket, now: float) -> bool:
        """One pause of the origin delays all calls in flight, and an alarm would undo the limit's growth.

        So a later call has to confirm the run. Trouble that comes back soon gets no such allowance.
        """
        if not self._limit.is_binding or ticket.began >= self._bad_since:
            return False
        if now > self._paused_at + _BETWEEN_PAUSES:
            self._paused_at, self._is_unconfirmed = now, True
        return self._is_unconfirmed

    def alarm(self, endpoint: Endpoint, now: float) -> None:
        if not self._limit.is_distressed:
            self._spell, self._is_unconfirmed = self._spell + 1, False
            load = max(endpoint.in_flight, self._load.working + min(self._load.stuck, self._bad_run))
            self._limit.alarm(load, now, is_blind=endpoint.baseline.is_young and load >= _MAX_UNANSWERED)
        endpoint.strained_in, self._strained_usual = self._spell, endpoint.baseline.usual or LONG

    def _observe(self, ticket: Ticket, level: float, latency: float) -> None:
        endpoint, limit = ticket.endpoint, self._limit
        baseline = endpoint.baseline
        baseline.compare(level, ticket.pair)
        if not ticket.is_blind and endpoint.strained_in == self._spell and ticket.began < limit.since:
            return  # it was part of the overload
        if baseline.observe(level):
            limit.lowered_a_baseline()
        # On an endpoint that is known to be quick, a long call is a victim of something and no long poll.
        if latency > LONG and (ticket.is_blind or baseline.is_young or baseline.usual > LONG / 10):
            endpoint.waits += 0.0 if ticket.is_probe else 0.2 * (1 - endpoint.waits)
        else:
            endpoint.waits *= 0.98

    def _went_well(self, ticket: Ticket, latency: float, now: float) -> None:
        endpoint, limit = ticket.endpoint, self._limit
        usual = endpoint.baseline.usual
        if limit.is_binding and not limit.is_distressed:
            endpoint.bad_run, self._bad_run = max(0, endpoint.bad_run - 2), max(0, self._bad_run - 2)
        else:
            endpoint.bad_run = self._bad_run = 0
        if not limit.is_distressed:
            if ticket.is_blind and ticket.is_fill and _POLL_AFTER < latency < LONG:
                limit.allow(2 * endpoint.in_flight)  # they were taken for long polls, and are just slow
            limit.went_well(endpoint.baseline, ticket.load, ticket.is_fill)
        elif endpoint.spared_in == self._spell:
            endpoint.allowance = min(endpoint.allowance + 1, 2 * endpoint.in_flight + 4)
        elif not 1 / 8 < usual / self._strained_usual < 8:  # it does quite another kind of work
            endpoint.spared_in, endpoint.allowance = self._spell, 2 * endpoint.in_flight + 4
        is_news = ticket.is_probe or ticket.began >= limit.since
        if is_news and latency < 1.3 * usual + 0.005 and endpoint.is_answering:
            endpoint.prompt_until = now + max(0.5, 2 * latency)
