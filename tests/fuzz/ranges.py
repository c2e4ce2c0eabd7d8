"""Ranges and validators. The first byte is the body's size; the rest holds the fields of both sides."""

import re

from proxy.model import Response
from proxy.rules.conditionals import tailor
from proxy.rules.entries import make_entry
from proxy.rules.fields import Headers, parse_date, parse_head
from proxy.rules.freshness import Lifetime
from tests.fuzz.messages import DATE, EARLIER, fetched, fields_in, read_of

SEEDS = [
    b"\x20Range: bytes=2-5",
    b'\x20Range: bytes=-4\nIf-Range: "a"\nETag: "a"',
    b"\x20Range: bytes=32-\nCache-Control: max-age=60\nAccess-Control-Allow-Origin: *",
    b"\x09Range: bytes=0-99\nIf-Range: %b\nLast-Modified: %b" % (EARLIER, EARLIER),
    b'\x09If-None-Match: "x", W/"a,b"\nETag: "a,b"\nContent-Type: text/plain',
    b"\x09If-Modified-Since: %b\nLast-Modified: %b" % (DATE, EARLIER),
]
WORDS = [
    *(
        b"\n%b: " % name
        for name in b"Range If-Range If-None-Match If-Modified-Since ETag Last-Modified".split()
    ),
    *b'bytes= - , 0 1 31 32 W/ "a" " \\ *'.split(),
    *(b" ", b"9" * 19, DATE, EARLIER, b"\nContent-Encoding: gzip", b"\nAccept-Ranges: none"),
]
FINDINGS = [
    b'\x20Range: bytes=2-5\nIf-Range:\nETag: "a"',
    b'\x09If-None-Match: "a\\", "b\\", "c"\nETag: "b\\"',
]

_ASKING = (b"range", b"if-range", b"if-none-match", b"if-modified-since")
_TAG = rb'(?:W/)?("[!#-~\x80-\xff]*")'
_TAG_LIST = re.compile(rb"%b(?:[ \t]*,[ \t]*%b)*" % (_TAG, _TAG))


def check(data):
    body, fields = bytes(range(sum(data[:1]))), fields_in(data[1:])
    asking = [field for field in fields if field[0].lower() in _ASKING]
    read = read_of(b"/ttl", asking)
    response = fetched([field for field in fields if field not in asking], body=body)
    entry = make_entry(read, response, response.body, "ok", Lifetime(0, 60, 0, 0, True), [])
    answer = tailor(entry, read.request, read.profile)
    unstored = tailor(Response(200, entry.head, body), read.request, read.profile)
    assert (answer.status, answer.head, answer.body) == (unstored.status, unstored.head, unstored.body)

    asked, stored, given = Headers(asking), Headers(parse_head(entry.head)), Headers(parse_head(answer.head))
    assert answer.head.startswith(b"HTTP/1.1 %d " % answer.status) and b"\r\n\r\n" not in answer.head
    assert given.get(b"content-length") == (None if answer.status == 304 else b"%d" % len(answer.body))
    for name in (b"date", b"etag", b"vary", b"access-control-allow-origin"):
        assert given.get(name) == stored.get(name)
    _check_validators(asked, stored, answer.status == 304)
    if answer.status == 304:
        assert not answer.body
    elif answer.status == 200:
        assert (answer.head, answer.body) == (entry.head, body)
        plain = stored.keys().isdisjoint([b"content-encoding", b"accept-ranges"]) and b"if-range" not in asked
        assert not (plain and body and re.fullmatch(rb"bytes=(\d{1,9}-|-\d{1,9})", asked.get(b"range", b"")))
    else:
        _check_if_range(asked, stored)
        _check_part(asked[b"range"], body, answer, given)


def _check_validators(asked, stored, unchanged):
    if b"if-none-match" in asked:
        tags, etag = asked[b"if-none-match"], stored.get(b"etag", b"")
        if _TAG_LIST.fullmatch(tags) and (own := re.fullmatch(_TAG, etag)):
            assert unchanged == (own[1] in re.findall(_TAG, tags))
        elif unchanged:
            assert tags == b"*" or (etag and etag.removeprefix(b"W/") in tags)
    else:
        since, modified = (
            parse_date(asked.get(b"if-modified-since")),
            parse_date(stored.get(b"last-modified")),
        )
        assert unchanged == (None not in (since, modified) and modified <= since)


def _check_if_range(asked, stored):
    if (validator := asked.get(b"if-range")) is not None:
        if (moment := parse_date(validator)) is None:
            assert validator == stored[b"etag"] and validator.startswith(b'"')
        else:
            assert moment == parse_date(stored[b"last-modified"]) < parse_date(stored[b"date"])


def _check_part(wanted, body, answer, given):
    """Each byte of the body is its own offset, so a part shows where it came from."""
    unit, _, span = wanted.partition(b"=")
    first, last = (int(number) if number.strip() else None for number in span.split(b"-"))
    if first is None:
        part = bytes(offset for offset in body if offset >= len(body) - last)
    else:
        part = bytes(offset for offset in body if offset >= first and (last is None or offset <= last))
    assert (unit.lower(), answer.status, answer.body) == (b"bytes", 206 if part else 416, part)
    span = b"%d-%d" % (part[0], part[-1]) if part else b"*"
    assert given[b"content-range"] == b"bytes %b/%d" % (span, len(body))
    assert part or given.keys().isdisjoint([b"cache-control", b"expires"])
