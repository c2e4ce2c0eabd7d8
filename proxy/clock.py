"""Wall-clock time, in seconds. It is passed in so that tests can move it, and pods compare it."""

from collections.abc import Callable

Clock = Callable[[], float]
