"""The hit lane: answers whole, plain GETs on an idle connection without aiohttp's server."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from proxy.front import limits
from proxy.front.respond import CLOSE
from proxy.front.templates import Template
from proxy.model import Request
from proxy.rules.conditionals import tailor
from proxy.rules.keys import Profile
from proxy.rules.reads import Read, classify
from proxy.service.replies import entry_lines

if TYPE_CHECKING:
    from proxy.front.connection import Connection

STREAK_FOR_A_TEMPLATE = 4
_SLASH, _FRAGMENT = b"/#"


class Lane:
    """Each `take` tells whether it took the request. If not, nothing has been sent or counted."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._port = connection, connection.port
        self.template: Template | None = None
        self._keyer = self._port.core.router.every_route[0].keyer
        """A guess at the next route's, as most routes treat headers alike. The repeater checks it."""
        self._last_profile: Profile | None = None
        self._streak = 0

    def take_parsed(self, data: bytes, target: bytes, headers: dict[bytes, bytes]) -> bool:
        """`data` is one whole message, in which httptools found the target and the headers."""
        if not (
            self._port.lane_open
            and len(data) <= limits.MAX_TARGET
            and data.startswith(b"GET %b HTTP/1.1\r\n" % target)
            and data.count(b"\n") == len(headers) + 2  # or a name was repeated
            and target[0] == _SLASH
            and _FRAGMENT not in target
        ):
            return False
        request = Request(b"GET", target, tuple(headers), tuple(headers.values()), self._connection.peer)
        profile = self._keyer.profile(request)
        if not profile.ordinary:
            return False
        self._connection.is_new = False
        if profile.closes:
            return self._take_classified(request)
        if profile is not self._last_profile:
            self._last_profile, self._streak = profile, 0
        elif (streak := self._streak + 1) < STREAK_FOR_A_TEMPLATE:
            self._streak = streak
        else:
            self._streak = 0
            self.template = self._port.templates.of(request, profile) or self.template
        return self.take(target, profile, request)

    def take(self, target: bytes, profile: Profile, parsed: Request | re.Match[bytes]) -> bool:
        port, connection = self._port, self._connection
        connection.since = now = port.clock()
        entry = port.repeater.take(target, profile, now)
        if entry is None:
            return self._take_classified(self._request(parsed))
        response = tailor(entry, self._request(parsed), profile) if profile.conditional else entry
        connection.send(response.head, entry_lines(entry, now, b"hit", b"memory"), response.body)
        return True

    def _request(self, parsed: Request | re.Match[bytes]) -> Request:
        if isinstance(parsed, Request):
            return parsed
        assert self.template
        return self.template.request(parsed, self._connection.peer)

    def _take_classified(self, request: Request) -> bool:
        port, connection = self._port, self._connection
        if not port.lane_open:
            return False
        read = classify(port.core.router, request)
        if read.route.keyer is not self._keyer:
            self._keyer, self.template = read.route.keyer, None
        connection.since = now = port.clock()
        reply = port.at_once(read, now)
        if reply is None:
            return self._take_waiting(read)
        port.account(request, reply)
        response = reply.response
        if read.profile.closes:
            connection.send(response.head, reply.lines + CLOSE, response.body)
            connection.close()
        else:
            connection.send(response.head, reply.lines, response.body)
        return True

    def _take_waiting(self, read: Read) -> bool:
        # httptools keeps the space after a value. That can only make a hit miss, but no origin may see it.
        if tuple(map(bytes.rstrip, read.request.values)) != read.request.values:
            return False
        self._connection.answer_later(read)
        return True
