"""A circuit breaker that judges by distinct URLs, so a few that always fail do not open it for the rest."""

from math import exp

from proxy.config.origin import BreakerSettings

WINDOW = 10.0
_MAX_SUSPECTS = 64
_MAX_PENALTY = 5
_PATIENCE = 1.0
_DECAY_EVERY = 0.05


class Breaker:
    """Stops an endpoint's calls while all fail, and lets one through at a time to see if that is over."""

    def __init__(self) -> None:
        self._failing: dict[int, float] = {}
        """The URLs that have failed since the last success, and when."""
        self._failing_since, self._undecided = 0.0, 0
        self._successes = self._succeeded_at = 0.0
        """About how many there were in the `WINDOW` before the last one, and when that was."""
        self.probe_at: float | None = None
        """Set while it is open."""
        self._suspects: dict[int, int] = {}
        self._busy_until = 0.0

    def admits(self, url: int, now: float, cooldown: float) -> bool:
        """Whether an open breaker lets this call be its probe, which has to end in `probed`."""
        # A URL that has failed lately waits longer, so that a healthy one can close the breaker.
        due = (self.probe_at or 0.0) + self._suspects.get(url, 0) * cooldown / _MAX_PENALTY
        if now < max(due, self._busy_until):
            return False
        self._busy_until = now + cooldown  # a probe that hangs must not keep it open
        return True

    def probed(self, url: int, ok: bool | None, now: float, cooldown: float) -> None:
        """`ok` is None when the probe said nothing about the origin."""
        self._busy_until = 0.0
        if ok:
            self.probe_at = None
        elif ok is not None and self.probe_at is not None:
            self.probe_at = now + cooldown
            if url in self._suspects or len(self._suspects) < _MAX_SUSPECTS:
                self._suspects[url] = min(self._suspects.get(url, 0) + 1, _MAX_PENALTY)

    def succeeded(self, now: float) -> None:
        self._failing.clear()
        if not 0 <= now - self._succeeded_at < _DECAY_EVERY:
            self._successes, self._succeeded_at = self._recent_successes(now), now
        self._successes += 1

    def failed(self, url: int, latency: float, others: int, now: float, settings: BreakerSettings) -> None:
        """`others` are in flight. A full pool refuses at once, while the calls that fill it will succeed."""
        if self.probe_at is not None:
            return
        failing = self._failing
        while failing and failing[oldest := next(iter(failing))] < now - WINDOW:
            del failing[oldest]
        if not failing:
            self._failing_since, self._undecided = now, others
        elif now - latency <= self._failing_since:
            self._undecided -= 1
        failing.pop(url, None)
        failing[url] = now
        # A short run of failures among many more successes is no outage.
        is_clear = min(self._undecided, others) <= 0 and len(failing) >= self._recent_successes(now)
        is_decided = is_clear or now > self._failing_since + _PATIENCE
        if len(failing) >= settings.failures and is_decided:
            self.probe_at = now + settings.cooldown
            self._suspects = dict.fromkeys(list(failing)[-_MAX_SUSPECTS:], 1)
            failing.clear()

    def _recent_successes(self, now: float) -> float:
        return self._successes * exp(min(0, self._succeeded_at - now) / WINDOW)
