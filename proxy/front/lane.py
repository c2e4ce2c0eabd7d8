"""The hit lane: answers small, whole, plain requests on an idle connection without aiohttp's server."""

import re

from proxy.front import limits
from proxy.front.connection import Connection
from proxy.front.respond import Responder
from proxy.front.templates import Templates
from proxy.model import Request
from proxy.rules.conditionals import tailor
from proxy.rules.keys import Profile
from proxy.service.replies import hit_lines

_SLASH, _FRAGMENT = b"/#"
_METHODS = frozenset([b"GET", b"POST", b"PUT", b"PATCH", b"DELETE"])


class Lane:
    """One connection's way past aiohttp. A `take` that returns False has sent and counted nothing."""

    def __init__(self, responder: Responder, templates: Templates, connection: Connection) -> None:
        self._connection, self._responder, self.templates = connection, responder, templates
        self._find_again = responder.repeat
        self._keyer = templates.last_keyer or responder.service.current.router.every_route[0].keyer
        """A guess at the next route's, as most routes treat headers alike. The hit shortcut checks it."""

    def take_matched(self, found: re.Match[bytes]) -> bool:
        template = self.templates.by_last_group[found.lastindex]
        keyer, connection = self._keyer, self._connection
        values: object = template.captured(found)
        if template.cookie:
            keyed, credentials = keyer.cookies.sort(found[template.cookie])
            values = values, keyed, not credentials
        profile = template.profiles.get(values)
        if profile is None or profile.keyer is not keyer:
            profile = keyer.profile(request := template.abridged(found))
            if not profile.frames(request, 0):
                return False
            template.remember(values, profile)
        if profile.is_simple:
            if entry := self._find_again(found[1], profile, now := connection.since):
                connection.answer(entry.head, hit_lines(entry, now), entry.body)
                return True
        elif not profile.bypass and self._repeat(template.abridged(found), profile):
            return True
        return self._take_planned(template.request(found, connection.peer), profile)

    def take_parsed(self, data: bytes, target: bytes, headers: dict[bytes, bytes]) -> bool:
        """`data` is one whole message, in which httptools found the target and the headers."""
        if not self._responder.lane_open or len(data) > limits.MAX_TARGET:
            return False
        head, _, body = data.partition(b"\r\n\r\n")
        method = head[: head.find(b" ")]
        if not (
            method in _METHODS
            and head.startswith(b"%b %b HTTP/1.1\r\n" % (method, target))
            and head.count(b"\n") == len(headers)  # or a name was repeated
            and target[0] == _SLASH
            and _FRAGMENT not in target
        ):
            return False
        request = Request(
            method, target, tuple(headers), tuple(headers.values()), self._connection.peer, body
        )
        if method != b"GET":
            return self._take_planned(request, None, len(body))
        profile = self._keyer.profile(request)
        if body or not profile.frames(request, 0):
            return False
        self.templates.see(request.names, self._connection.since)
        return self._repeat(request, profile) or self._take_planned(request, profile)

    def _repeat(self, request: Request, profile: Profile) -> bool:
        """Serves a hit without planning the request."""
        connection, target = self._connection, request.target
        now = connection.since  # which is when this request arrived
        if profile.verifies:
            target += self._responder.service.sign_in.mark(request, profile, now) or b""
        entry = self._find_again(target, profile, now)
        if entry is None:
            return False
        response = tailor(entry, request, profile) if profile.conditional else entry
        send = connection.send_last if profile.closes else connection.answer
        send(response.head, hit_lines(entry, now), response.body)
        return True

    def _take_planned(self, request: Request, profile: Profile | None, size: int = 0) -> bool:
        """A GET comes with its profile, which has shown it to be plain. `size` is that of another's body."""
        responder, connection = self._responder, self._connection
        if not responder.lane_open:
            return False
        plan = responder.service.plan(request, profile)
        if profile:  # a write's route says little about that of the next read
            self._keyer = self.templates.last_keyer = plan.read.route.keyer
        elif not plan.read.profile.frames(request, size):
            return False
        if reply := responder.service.at_once(plan, connection.since):
            responder.account(connection, request, reply)
            send = connection.send_last if plan.read.profile.closes else connection.answer
            send(reply.response.head, reply.lines, reply.response.body)
            return True
        # httptools keeps the space after a value. That can only make a hit miss, but no origin may see it.
        if tuple(map(bytes.rstrip, request.values)) != request.values:
            return False
        responder.answer_later(connection, request, plan)
        return True
