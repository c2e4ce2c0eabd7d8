"""Finds what a response says about its one request, which must not be repeated to others."""

import re
from collections.abc import Collection, Iterable

from msgspec import Struct

from proxy.rules import presented
from proxy.rules.cookies import SHORTEST_SESSION
from proxy.rules.credentials import is_csrf, names_secret
from proxy.rules.entries import WholeResponse
from proxy.rules.fields import format_fields, varies_on
from proxy.rules.headers import PERSONAL
from proxy.rules.personal import Personal
from proxy.rules.reads import Read, without_secrets
from proxy.rules.sections import Section

_PER_REQUEST = re.compile(
    rb"(?:^|-)(?:request|req|correlation|trace|span|transaction)-?id\Z|^(?:x-)?rate-?limit|"
    rb"^(?:traceresponse|tracestate|server-timing|baggage|set-cookie)\Z"
).search
# Without these, a response would mean something else.
_IS_ESSENTIAL = re.compile(rb"(?i)location|link|refresh|etag|content-|access-control-|www-auth").match
# Shorter values turn up in a response by chance.
_SHORTEST_ECHO = 7
_TELL_NOTHING = frozenset([b"127.0.0.1", b"::ffff:127.0.0.1", b"unknown"])


class Sifted(Struct, gc=False):
    """A response's headers, apart by who may have them."""

    shared: Section
    own_lines: bytes


def sift(read: Read, fetched: WholeResponse, document: bytes | None) -> Sifted | None:
    """None if the response repeats a value of its request where that cannot be taken out."""
    fields, profile = fetched.fields, read.profile
    shared = fields.without(_is_per_request)
    own = b"" if shared is fields else fields.without(_is_for_all).lines()
    personal = personal_values(read, varies_on(fetched.headers))
    secrets = _secrets(read) if profile.identified or profile.partition else []
    if not repeats(b"\n".join((*shared.values, document or b"")), {*personal, *secrets}):
        return Sifted(shared, own)
    echoing = [field for field in shared.pairs if repeats(field[1], personal)]
    rest = Section.of([field for field in shared.pairs if field not in echoing])
    if (
        repeats(document or b"", personal)
        or repeats(b"\n".join((*rest.values, document or b"")), secrets)
        or any(_IS_ESSENTIAL(name) for name, _ in echoing)
    ):
        return None
    return Sifted(rest, own + format_fields(echoing))


def _is_per_request(name: bytes) -> bool:
    return name in PERSONAL or _PER_REQUEST(name) is not None


def _is_for_all(name: bytes) -> bool:
    return not _is_per_request(name)


def personal_values(read: Read, vary: Collection[bytes]) -> list[bytes]:
    """Request ids, addresses and the like that the origin saw and does not vary by."""
    personal = read.profile.personal
    if vary and not personal.places.keys().isdisjoint(vary):
        personal = Personal.among({name: at for name, at in personal.places.items() if name not in vary})
    found = personal.values(read.request)
    if b"x-forwarded-for" not in vary:
        found.append(read.request.peer)  # which the proxy adds to that header
    return found


def _secrets(read: Read) -> list[bytes]:
    """The credentials that a stored response must not carry into Redis."""
    profile, keyer = read.profile, read.route.keyer
    found = [pair.partition(b"=")[2] for pair in without_secrets(read.route, read.target)[1]]
    fields = [*keyer.credentials(read.request, profile), *keyer.cookies.possible_sessions(profile.keyed)]
    for one in presented.each(fields):
        if one.is_cookie:
            if one.is_secret or (len(one.value) >= SHORTEST_SESSION and not is_csrf(one.name)):
                found.append(one.value)
        elif names_secret(one.name):  # a user's name is no secret
            found.append(one.value.rpartition(b" ")[2])  # without a scheme such as Bearer
    return found


def repeats(text: bytes, values: Iterable[bytes]) -> bool:
    for value in values:
        start = text.find(value) if len(value) >= _SHORTEST_ECHO and value not in _TELL_NOTHING else -1
        while start >= 0:
            end = start + len(value)
            if not (text[start - 1 : start].isalnum() or text[end : end + 1].isalnum()):
                return True
            start = text.find(value, end)
    return False
