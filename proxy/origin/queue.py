"""The calls that wait for the origin, by endpoint.

A burst is served in order of arrival, however long that takes. In a queue that keeps growing, the oldest
would be served just as their clients give up. So then the newest go first and the wait is short, as in
Facebook's "Fail at Scale".
"""

from collections import OrderedDict
from collections.abc import Iterator
from itertools import takewhile
from operator import attrgetter

from proxy.origin.ticket import Endpoint, Ticket

_INTERVAL = 0.5
_STANDING = 1.0
_SHORT_WAIT = 0.25

Line = OrderedDict[Ticket, None]


class Queue:
    """Keeps the waiting calls in order, and notices standing overload."""

    def __init__(self) -> None:
        self.lines: dict[Endpoint, Line] = {}
        self._background: Line = OrderedDict()
        self.size = 0
        self.lost = 0
        """How many have been refused, or have cost their client its patience, since the last `judge`."""
        self.is_newest_first = self.is_overloaded = False
        self._judged_at = self._stood_at = 0.0
        self._joined = self._served = self._growth = 0

    def add(self, ticket: Ticket) -> None:
        line = (
            self._background if ticket.background else self.lines.setdefault(ticket.endpoint, OrderedDict())
        )
        line[ticket] = None
        self.size += 1
        ticket.endpoint.queued += 1
        self._joined += not ticket.background

    def remove(self, ticket: Ticket, *, served: bool = False) -> None:
        self.size -= 1
        ticket.endpoint.queued -= 1
        if ticket.background:
            del self._background[ticket]
            return
        line = self.lines[ticket.endpoint]
        del line[ticket]
        if served or not line:
            del self.lines[ticket.endpoint]
        if served and line:
            self.lines[ticket.endpoint] = line  # among equals, the endpoint that has waited longest is first
        self._served += served

    def heads(self, *, newest: bool = False) -> Iterator[Ticket]:
        """Each endpoint's next call. The endpoint with the fewest calls at the origin comes first."""
        for endpoint in sorted(self.lines, key=attrgetter("in_flight")):
            line = self.lines[endpoint]
            yield next(reversed(line) if newest or self.is_newest_first else iter(line))
        if self._background and not self.lines:
            yield next(iter(self._background))

    def most_wanted(self) -> Endpoint:
        return max(self.lines, key=attrgetter("queued"))

    def surplus(self) -> Ticket:
        """The call to refuse when there are too many."""
        line = self._background or self.lines[self.most_wanted()]
        return next(iter(line) if self.is_newest_first else reversed(line))

    def expired(self, now: float, wait: float, latency: float) -> list[Ticket]:
        short = min(wait, max(_SHORT_WAIT, 3 * latency)) if self.is_overloaded else wait
        found = list(takewhile(lambda ticket: ticket.queued_at <= now - wait, self._background))
        for line in self.lines.values():
            found += takewhile(lambda ticket: ticket.queued_at <= now - short, line)
        return found

    def judge(self, now: float, latency: float, may_shed: bool, is_proven: bool) -> None:
        """`may_shed` is false while the limit is just being careful, and `is_proven` until it has helped."""
        interval = max(_INTERVAL, 2 * latency)
        if self.size:
            self._stood_at = now
        if now < self._judged_at + interval:
            return
        may_shed &= now < self._stood_at + interval  # what went wrong before a pause says nothing about now
        is_growing = self._joined > 1.05 * self._served + 2
        is_losing = self.lost > 0.03 * self._joined
        self._growth = self._growth + 1 if is_growing and may_shed else 0
        if self.is_newest_first:
            self.is_newest_first = may_shed and (self.lost > 0 or is_growing)
        else:
            oldest = min((next(iter(line)).queued_at for line in self.lines.values()), default=now)
            is_standing = self._growth >= 2 and now - oldest > max(_STANDING, 4 * latency)
            self.is_newest_first = may_shed and (
                is_standing or (is_losing and self.lost >= 3 and self._joined > 0)
            )
        self.is_overloaded = self.is_newest_first and (is_losing or (is_proven and self._growth >= 4))
        self._judged_at, self._joined, self._served, self.lost = now, 0, 0, 0
