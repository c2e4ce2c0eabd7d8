"""Finds the values in a request that tell one caller, or one request, from another."""

import re

from msgspec import Struct

from proxy.model import Request
from proxy.rules.fields import Pick, picker
from proxy.rules.header_policy import Places
from proxy.rules.headers import PERSONAL

MAY_BE_ECHOED = PERSONAL | {b"forwarded"}
_FORWARDED_FOR = re.compile(rb'(?i)for="?\[?((?:\d+\.){3}\d+|[^"\];, ]+)').findall


class Personal(Struct, frozen=True):
    """Where a request has its ids, addresses and the like, which no shared response may repeat."""

    places: Places
    _lists: Pick
    _agents: Pick
    _forwarded: tuple[int, ...]

    @classmethod
    def among(cls, places: Places) -> Personal:
        lists = [at for name in places.keys() - {b"user-agent", b"forwarded"} for at in places[name]]
        return cls(places, picker(lists), picker(places.get(b"user-agent", ())), places.get(b"forwarded", ()))

    def values(self, request: Request) -> list[bytes]:
        """Each member of a list counts by itself."""
        values = request.values
        found = b",".join(self._lists(values)).replace(b" ", b"").split(b",")
        found += self._agents(values)
        for place in self._forwarded:
            found += _FORWARDED_FOR(values[place])
        return found
