"""Rations the unknown ids that are checked at the origin, so that a flood does not starve real new ids."""

_NEAR_HIGHEST = 1000
_REMEMBERED = 50_000
# The share of the bucket that each kind of id must leave for the likelier kinds.
_LEAVE_IF_NEXT, _LEAVE_IF_REPEATED, _LEAVE_OTHERWISE = 0.0, 0.25, 0.5


class Verifier:
    def __init__(self) -> None:
        self._used = 0.0
        self._at = 0.0
        self._refused: set[int] = set()
        self._refused_earlier: set[int] = set()

    def admits(self, id: bytes, highest: int | None, rate: float, now: float) -> bool:
        """A bucket of one second's tokens."""
        if not rate:
            return False
        self._used, self._at = max(0, self._used - max(0, now - self._at) * rate), now
        mark = hash(id)
        # Just below the highest too, since new ids are not asked for in the order of their creation.
        if highest is not None and abs(int(id) - highest) <= _NEAR_HIGHEST:
            leave = _LEAVE_IF_NEXT
        else:
            leave = (
                _LEAVE_IF_REPEATED
                if mark in self._refused or mark in self._refused_earlier
                else _LEAVE_OTHERWISE
            )
        if self._used <= max(0, rate - 1) * (1 - leave):
            self._used += 1
            return True
        if len(self._refused) >= _REMEMBERED:
            self._refused_earlier, self._refused = self._refused, set()
        self._refused.add(mark)
        return False
