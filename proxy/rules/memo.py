"""Remembers the results of a function whose arguments recur, in bounded memory."""

from collections.abc import Callable


class Memo[K, V](dict[K, V]):
    """`memo[key]` is `compute(key)`. Unlike `lru_cache` it can turn away a key that a client made large."""

    def __init__(
        self, compute: Callable[[K], V], most: int, fits: Callable[[K], bool] = lambda _: True
    ) -> None:
        self._compute, self._most, self._fits = compute, most, fits

    def __missing__(self, key: K) -> V:
        value = self._compute(key)
        if self._fits(key):
            if len(self) >= self._most:
                self.clear()
            self[key] = value
        return value
