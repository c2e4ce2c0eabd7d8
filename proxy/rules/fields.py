"""Header fields and their syntax (RFC 9110 section 5)."""

import re
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from email.utils import formatdate
from functools import lru_cache
from http import HTTPStatus
from operator import itemgetter

from proxy.model import Fields
from proxy.rules.memo import Memo

Pick = Callable[[tuple[bytes, ...]], tuple[bytes, ...]]

HOP_BY_HOP = frozenset(
    b"connection keep-alive proxy-connection te transfer-encoding upgrade "
    b"proxy-authenticate proxy-authentication-info proxy-authorization".split()
)
REASONS = {status.value: status.phrase.encode() for status in HTTPStatus}
MAX_SECONDS = 2**31

_QUOTED = rb'"(?:[^"\\]++|\\.)*+"'
_QUOTES_CLOSE = re.compile(rb'(?:[^"]++|%b)*+' % _QUOTED).fullmatch
_MEMBER = re.compile(rb'(?:[^,"]++|%b)++' % _QUOTED)
_DIRECTIVE = re.compile(rb"([\w-]++)(?:=([\w.-]*+|%b))?" % _QUOTED).fullmatch
_LIMITING_DIRECTIVE = re.compile(
    rb"private|no-store|no-cache|proxy-revalidate|must-revalidate|max-age|s-maxage"
)
_MONTHS = b"jan feb mar apr may jun jul aug sep oct nov dec".split()
_TIME = rb"(?P<hour>\d\d):(?P<minute>\d\d):(?P<second>\d\d)"
_DATES = [
    re.compile(rb"[a-z]{3}, (?P<day>\d\d) (?P<month>[a-z]{3}) (?P<year>\d{4}) %b gmt" % _TIME),
    re.compile(rb"[a-z]{6,9}, (?P<day>\d\d)-(?P<month>[a-z]{3})-(?P<year>\d\d) %b gmt" % _TIME),
    re.compile(rb"[a-z]{3} (?P<month>[a-z]{3}) (?P<day>[ \d]\d) %b (?P<year>\d{4})" % _TIME),
]


class Headers(dict[bytes, bytes]):
    """Values by lower-case name, with repeated lines joined by commas."""

    __slots__ = ()

    def __init__(self, fields: Fields) -> None:
        self.update({name.lower(): value for name, value in fields})
        if len(self) < len(fields):
            self.clear()
            for name, value in fields:
                name = name.lower()
                self[name] = self[name] + b", " + value if name in self else value

    def tokens(self, name: bytes) -> list[bytes]:
        return _stripped(self[name].lower().split(b",")) if name in self else []


def picker(places: Sequence[int]) -> Pick:
    """Takes the names or values at these places, in one call."""
    if len(places) > 1:
        return itemgetter(*places)
    return itemgetter(slice(places[0], places[0] + 1) if places else slice(0))


def members(value: bytes) -> list[bytes]:
    """The members of a list field. Commas inside quotes do not separate, but a stray quote hides nothing."""
    return _stripped(_MEMBER.findall(value) if b'"' in value and _QUOTES_CLOSE(value) else value.split(b","))


def _stripped(pieces: list[bytes]) -> list[bytes]:
    return [member for piece in pieces if (member := piece.strip(b" \t"))]


def without(fields: Fields, names: frozenset[bytes]) -> list[tuple[bytes, bytes]]:
    return [field for field in fields if field[0].lower() not in names]


def connection_options(connection: bytes) -> frozenset[bytes]:
    """The fields that a `Connection` value makes hop-by-hop. Framing and routing are not its to name."""
    return frozenset(members(connection.lower())) - HOP_BY_HOP - {b"close", b"host", b"content-length"}


def directives(value: bytes) -> dict[bytes, bytes]:
    """Cache-Control's directives. Of a repeated one, the first counts (RFC 9111 section 4.2.1)."""
    found: dict[bytes, bytes] = {}
    for member in members(value.lower()):
        if directive := _DIRECTIVE(member):
            found.setdefault(directive[1], (directive[2] or b"").strip(b'"'))
        else:
            # A slip such as `max-age=60; private` grants nothing, but what it meant to forbid holds.
            found.update(dict.fromkeys(_LIMITING_DIRECTIVE.findall(member), b""))
    return found


def seconds(value: bytes | None) -> int | None:
    """Delta-seconds, or None if that is not what the value is (RFC 9111 section 1.2.2)."""
    if value is None or not value.isdigit():
        return None
    return min(int(value.lstrip(b"0")[:11] or b"0"), MAX_SECONDS)


def parse_date(value: bytes | None) -> float | None:
    """One of the three forms of RFC 9110 section 5.6.7. The standard library accepts far more."""
    return _parse_date(value.lower()) if value and len(value) < 40 else None


@lru_cache(maxsize=256)
def _parse_date(value: bytes) -> float | None:
    found = next(filter(None, (form.fullmatch(value) for form in _DATES)), None)
    if found is None:
        return None
    year = int(found["year"])
    if len(found["year"]) == 2:
        year += 2000 if year < 70 else 1900  # not a sliding window, which would revive `01-Jan-70`
    try:
        day, hour, minute, second = (int(found[part]) for part in ("day", "hour", "minute", "second"))
        month = _MONTHS.index(found["month"]) + 1
        return datetime(
            year, month, day, hour, minute, 59 if second == 60 else second, tzinfo=UTC
        ).timestamp()
    except ValueError:
        return None


def format_date(moment: int) -> bytes:
    return formatdate(moment, usegmt=True).encode()


@lru_cache(maxsize=4)
def date_line(moment: int) -> bytes:
    return b"Date: %b\r\n" % format_date(moment)


def format_fields(fields: Fields) -> bytes:
    return b"\r\n".join([*map(b": ".join, fields), b""])


def status_line(status: int, reason: bytes | None) -> bytes:
    return b"HTTP/1.1 %d %b\r\n" % (status, REASONS.get(status, b"") if reason is None else reason)


def format_head(status: int, fields: Fields, reason: bytes | None = None) -> bytes:
    return status_line(status, reason) + format_fields(fields)


def parse_head(head: bytes) -> list[tuple[bytes, bytes]]:
    """The fields of a head that `format_head` made."""
    return [line.partition(b": ")[::2] for line in head.split(b"\r\n")[1:-1]]


def strong_last_modified(headers: Headers) -> float | None:
    """Last-Modified, unless another version may follow in the same second (RFC 9110 section 8.8.2.2)."""
    modified, date = parse_date(headers.get(b"last-modified")), parse_date(headers.get(b"date"))
    return modified if modified is not None and date is not None and modified < date else None


def varies_on(headers: Headers) -> tuple[bytes, ...]:
    """The request headers that select a response, in order. A coded one varies, whether or not it says so."""
    if b"content-encoding" in headers:
        return _VARY_NAMES[headers.get(b"vary", b"") + b",accept-encoding"]
    return _VARY_NAMES[headers[b"vary"]] if b"vary" in headers else ()


_VARY_NAMES: Memo[bytes, tuple[bytes, ...]] = Memo(
    lambda vary: tuple(sorted(set(_stripped(vary.lower().split(b","))))), 256, lambda vary: len(vary) <= 512
)


def is_coded(headers: Headers) -> bool:
    return b"content-encoding" in headers and headers[b"content-encoding"].lower() not in (b"", b"identity")


def has_body(status: int) -> bool:
    return status >= 200 and status not in (204, 304)
