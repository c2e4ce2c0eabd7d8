"""Finds what a response says about its one request, which must not be repeated to others."""

import re
from collections.abc import Iterable
from functools import lru_cache

from msgspec import Struct

from proxy.model import Fields
from proxy.rules import presented
from proxy.rules.cookies import SHORTEST_SESSION
from proxy.rules.credentials import is_csrf, names_secret
from proxy.rules.entries import WholeResponse
from proxy.rules.fields import Headers
from proxy.rules.headers import PERSONAL
from proxy.rules.reads import Read, without_secrets

_PER_REQUEST = re.compile(
    rb"(?:^|-)(?:request|req|correlation|trace|span|transaction)-?id\Z|^(?:x-)?rate-?limit|"
    rb"^(?:traceresponse|tracestate|server-timing|baggage|set-cookie)\Z"
).search
# Without these, a response would mean something else.
_IS_ESSENTIAL = re.compile(rb"(?i)location|link|refresh|etag|content-|access-control-|www-auth").match
_FORWARDED_FOR = re.compile(rb'(?i)for="?\[?((?:\d+\.){3}\d+|[^"\];, ]+)').findall
# Shorter values turn up in a response by chance.
_SHORTEST_ECHO = 7
_COMMA, _SPACE = b", "
_TELL_NOTHING = frozenset([b"127.0.0.1", b"::ffff:127.0.0.1", b"unknown"])


class Sifted(Struct):
    """A response's headers, apart by who may have them."""

    shared: Fields
    own: Fields


def sift(read: Read, fetched: WholeResponse) -> Sifted | None:
    """None if the response repeats a value of its request where that cannot be taken out."""
    personal, secrets = personal_values(read, fetched.headers), _secrets(read)
    shared: list[tuple[bytes, bytes]] = []
    own: list[tuple[bytes, bytes]] = []
    for field in fetched.fields:
        (own if _is_per_request(field[0]) else shared).append(field)
    if sought := [*personal, *secrets]:
        if repeats(fetched.document() or b"", sought):
            return None
        if repeats(b"\n".join([value for _, value in shared]), sought):
            echoing = [field for field in shared if repeats(field[1], personal)]
            shared = [field for field in shared if field not in echoing]
            if any(_IS_ESSENTIAL(name) for name, _ in echoing) or any(repeats(v, secrets) for _, v in shared):
                return None
            own += echoing
    return Sifted(shared, own)


@lru_cache(maxsize=256)
def _is_per_request(name: bytes) -> bool:
    return name.lower() in PERSONAL or _PER_REQUEST(name.lower()) is not None


def personal_values(read: Read, headers: Headers) -> dict[bytes, bytes]:
    """Request ids, addresses and the like that the origin saw and does not vary by, each with its header."""
    request, vary = read.request, headers.tokens(b"vary")
    found = {} if b"x-forwarded-for" in vary else {request.peer: b""}  # which the proxy adds to that header
    for name, place in read.profile.personal:
        if name not in vary:
            value = request.values[place]
            if name == b"forwarded":
                found.update(dict.fromkeys(_FORWARDED_FOR(value), name))
            elif (_COMMA in value or _SPACE in value) and name != b"user-agent":
                found.update(dict.fromkeys(value.replace(b" ", b"").split(b","), name))
            else:
                found[value] = name
    for value in list(found):
        if len(value) < _SHORTEST_ECHO or value in _TELL_NOTHING:
            del found[value]
    return found


def _secrets(read: Read) -> list[bytes]:
    """The credentials that a stored response must not carry into Redis."""
    profile, keyer = read.profile, read.route.keyer
    if not (profile.identified or profile.partition):
        return []
    found = [pair.partition(b"=")[2] for pair in without_secrets(read.route, read.target)[1]]
    fields = [*keyer.credentials(read.request, profile), *keyer.cookies.possible_sessions(profile.keyed)]
    for one in presented.each(fields):
        if one.is_cookie:
            if one.is_secret or (len(one.value) >= SHORTEST_SESSION and not is_csrf(one.name)):
                found.append(one.value)
        elif names_secret(one.name):  # a user's name is no secret
            found.append(one.value.rpartition(b" ")[2])  # without a scheme such as Bearer
    return [value for value in found if len(value) >= _SHORTEST_ECHO]


def repeats(text: bytes, values: Iterable[bytes]) -> bool:
    for value in values:
        start = text.find(value)
        while start >= 0:
            end = start + len(value)
            if not (text[start - 1 : start].isalnum() or text[end : end + 1].isalnum()):
                return True
            start = text.find(value, end)
    return False
