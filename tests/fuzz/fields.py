"""Cache-Control and the other response fields. The first byte picks a route and a status."""

import re
from email.utils import parsedate
from time import gmtime

from proxy.rules import entries, tags
from proxy.rules.documents import verdict
from proxy.rules.fields import MAX_SECONDS, Headers, format_date, parse_date, parse_head, seconds
from proxy.rules.freshness import lifetime
from tests.fuzz.messages import DATE, EARLIER, NOW, TTL, fetched, fields_in, read_of

SEEDS = [
    b"\x00Cache-Control: public, max-age=60, stale-while-revalidate=5\nAge: 3\nVary: Accept-Language",
    b'\x01Cache-Control: x="a, b", s-maxage="9", stale-if-error=7\nETag: "v1"\nCache-Groups: "a", "b"',
    b"\x02Cache-Control: no-store, must-understand\nContent-Encoding: gzip\nSurrogate-Key: a b:07",
    b"\x03Date: %b\nExpires: Friday, 15-Jan-27 09:00:00 GMT\nLast-Modified: %b" % (DATE, EARLIER),
    b"\x05Expires: Fri Jan 15 09:00:60 2027\nPragma: no-cache\nCDN-Cache-Control: max-age=5\nCache-Tag: a,b",
]
WORDS = [
    *(
        b"\n%b: " % name
        for name in b"Cache-Control Age Date Expires Vary ETag Pragma Surrogate-Control".split()
    ),
    *b"max-age= s-maxage= no-cache no-store must-revalidate must-understand stale-if-error=".split(),
    *b'" \\ , ; = *'.split(),
    *(b"0", b"-1", b"2147483649", b"9" * 30, b" ", DATE, b"Mon, 01 Jan 0001 00:00:00 GMT"),
]
FINDINGS = [b'\x01Cache-Control: max-age=60, x="', b'\x01Vary: "']

_READS = [read_of(target) for target in (b"/unmatched", b"/ttl", b"/override", b"/strict")]
_STATUSES = (200, 404, 301, 302, 204, 503, 599)
_PRIVATE = [(b"Cache-Control", b"private"), (b"Vary", b"*"), (b"Set-Cookie", b"a=b")]


def check(data):
    choice, fields = sum(data[:1]), fields_in(data[1:])
    read, status = _READS[choice % len(_READS)], _STATUSES[choice // len(_READS) % len(_STATUSES)]

    def life_with(fields):
        headers = Headers(fields)
        return lifetime(read, status, headers, verdict(None, status, headers, None), NOW)

    for _, value in fields:
        _check_number(value)
        _check_date(value)
    life = life_with(fields)
    assert life == life_with([(name.swapcase(), value.swapcase()) for name, value in fields])
    if isinstance(life, str):
        return
    forbidding = list(_PRIVATE)
    if not read.route.settings.override_origin and b"must-understand" not in data.lower():
        forbidding.append((b"Cache-Control", b"no-store"))
    for field in forbidding:
        assert isinstance(life_with([*fields, field]), str), f"{field} was hidden by what came before it"
        assert isinstance(life_with([field, *fields]), str), f"{field} was undone by what came after it"
    _check_bounds(read, fetched(fields).headers, life)
    _check_entry(read, fetched(fields, status), life)


def _check_number(value):
    is_number = re.fullmatch(rb"[0-9]+", value)
    assert seconds(value) == (min(int(value), MAX_SECONDS) if is_number else None)


def _check_date(value):
    """What we take for a date, the standard library's lenient parser reads as the same day and minute."""
    if (moment := parse_date(value)) is not None and moment >= 0:
        assert parse_date(format_date(int(moment))) == moment
        theirs, ours = parsedate(value.decode()), gmtime(moment)
        if theirs:
            assert (theirs[0] % 100, *theirs[1:5]) == (ours[0] % 100, *ours[1:5])


def _check_bounds(read, headers, life):
    """No time comes from anywhere but the route, a number in Cache-Control, or Expires."""
    numbers = [int(number) for number in re.findall(rb"=\"?([0-9]+)", headers.get(b"cache-control", b""))]
    assert life.age >= 0
    if b"expires" not in headers:
        assert life.remaining <= max([TTL * read.route.configured, *numbers])
    assert 0 <= life.revalidate_for <= max([0, *numbers])
    assert 0 <= life.error_for <= max([read.route.settings.stale_if_error or 0, *numbers])
    if read.route.strict:
        assert life.revalidate_for == life.error_for == 0


def _check_entry(read, response, life):
    entry = entries.make_entry(
        read, response, response.document(), "ok", life, tags.of_response(response.headers)
    )
    assert entry.refresh_at <= entry.expires <= NOW + life.remaining
    stored = Headers(parse_head(entry.head))
    assert stored.pop(b"content-length", None) == (None if response.status == 204 else b"4")
    kept = {
        name: value
        for name, value in response.headers.items()
        if name not in (b"age", b"content-length", b"trailer")
    }
    assert stored == {b"date": DATE} | kept
    # A 304 that repeats the stored fields changes none of them.
    assert Headers(entries.freshened(entry, parse_head(entry.head))) == Headers(parse_head(entry.head))
    assert all(value in stored.values() for _, value in entries.validators(entry))
