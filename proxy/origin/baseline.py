"""What is usual for an endpoint.

Latencies are kept as logarithms, called *levels*. So a difference of 0.7 means twice as slow on any endpoint,
and one very slow call does not move a mean far.
"""

from math import exp, log, sqrt

MAX_STEP = 1.5
"""A call counts as at most this much slower or quicker than usual."""
_TIMER = 0.001
# Added to each latency, so that a scheduler's millisecond does not make a quick origin look twice as slow.
_JITTER = 0.005
_MEMORY = 10.0
# Shorter delays come from schedulers and garbage collectors, and say nothing about the origin.
_PAUSE = 0.05


def level_of(latency: float) -> float:
    return log(latency + _JITTER)


def _latency_of(level: float) -> float:
    return max(0.0, exp(level) - _JITTER) + _TIMER


class Baseline:
    """An endpoint's usual latency and share of failures, and how much its calls differ from each other."""

    def __init__(self) -> None:
        self.level = self.failures = 0.0
        self.variance = 0.04
        self.spread = 0.2
        """The standard deviation of the level."""
        self.usual = 0.0
        """The geometric mean of the latency, or 0 if the endpoint has never answered."""
        self.average = 0.0
        """The arithmetic mean, which is how long a call holds its place."""
        self.overdue = 0.1
        """The age at which a call is no longer expected back soon."""
        self.is_young = True
        """Quick calls come back first, so the first answers make it seem quicker and steadier than it is."""
        self._answers = self._pairs = self._learned = 0
        self._learned_at = 0.0
        self._quick: list[float] = []

    @property
    def run(self) -> float:
        """How many calls in a row must go badly for that to be no accident."""
        return min(30.0, 5 + 20 * self.variance + 40 * self.failures)

    def compare(self, level: float, pair: list[float]) -> None:
        """`pair` is shared with the call sent just before or after, so that a steady rise is no noise."""
        if pair:
            self._pairs += 1
            square = min((level - pair[0]) ** 2 / 2, 1 + 8 * self.variance)
            self.variance += (1 / (self._pairs + 1.5) if self._pairs < 50 else 0.02) * (
                square - self.variance
            )
            self.spread = sqrt(self.variance)
        pair.append(level)

    def observe(self, level: float) -> bool:
        """Takes a success, and tells whether the usual level turned out to have been learned under load."""
        answers = self._answers = self._answers + 1
        self.is_young = answers < 40
        self.average += (1 / answers if answers < 50 else 0.02) * (_latency_of(level) - self.average)
        if not self.usual or level > self.level - 0.2 - self.spread / 2:
            self._quick.clear()
        elif len(self._quick) < 2 + 8 * self.variance:
            self._quick.append(level)
        else:
            self.restart(max(level, *self._quick))
            return True
        return False

    def learn(self, level: float | None, now: float) -> None:
        """Takes the level of a call that may count as usual, or None if it failed."""
        # Calls count alike until the mean is known well, and then by time, or a flood would become the norm.
        weight = min((now - self._learned_at) / max(_MEMORY, 100 * self.usual), 0.02)
        self._learned_at = now
        self.failures += weight * ((level is None) - self.failures)
        if level is None:
            return
        self._learned += 1
        if self._learned < 2 + 100 * self.variance:
            weight = max(weight, 1 / self._learned)
        step = max(-MAX_STEP, min(level - self.level, 0.1 + 2 * self.spread, MAX_STEP))
        self._set(self.level + weight * step if self.usual else level)

    def restart(self, level: float) -> None:
        self._learned, self.average = 2, _latency_of(level)
        self._quick.clear()
        self._set(level)

    def _set(self, level: float) -> None:
        self.level, self.usual = level, _latency_of(level)
        self.overdue = (self.usual + max(self.usual, _PAUSE)) * (1 + min(self.spread, 2.0))
