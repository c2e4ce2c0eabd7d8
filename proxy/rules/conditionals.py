"""Answers a client's validators and range from a whole response (RFC 9110 sections 13 and 14)."""

import re

from proxy.model import Entry, Request, Response
from proxy.rules.fields import (
    Headers,
    format_head,
    is_coded,
    parse_date,
    parse_head,
    strong_last_modified,
    without,
)
from proxy.rules.keys import Profile

_RANGE = re.compile(rb"bytes=[ \t]*(\d{0,19})-(\d{0,19})", re.IGNORECASE)
# Not `members`: a backslash in an entity tag escapes nothing. Some origins leave the quotes out.
_OPAQUE_TAG = re.compile(rb'(?:W/)?("[^"]*"|[^ \t,]+)')
# Everything else stays in a 304, so that CORS and security headers reach the client as from the origin.
_ABOUT_THE_BODY = re.compile(
    rb"\r\ncontent-(?:length|type|encoding|language|range|md5|digest):[^\r]*", re.IGNORECASE
)
_ABOUT_THE_WHOLE = frozenset([b"content-length", b"content-range", b"content-md5", b"content-digest"])
# A cache further on must not take the resource's freshness for that of a 416.
_NOT_IN_A_416 = _ABOUT_THE_WHOLE | frozenset(
    b"content-type content-encoding content-language content-disposition "
    b"cache-control cdn-cache-control surrogate-control expires".split()
)


def tailor(whole: Response, request: Request, profile: Profile) -> Response:
    """The 304, 206 or 416 that the request calls for, or else the response itself."""
    if whole.status != 200:
        return whole
    if is_unchanged(whole, request, profile):
        return not_modified(whole)
    wanted = _header(request, profile, b"range")
    if wanted is None or request.method != b"GET":
        return whole
    return _part(whole, wanted, _header(request, profile, b"if-range"))


def not_modified(whole: Response) -> Response:
    fields = _ABOUT_THE_BODY.sub(b"", whole.head[whole.head.index(b"\r\n") :])
    return Response(304, b"HTTP/1.1 304 Not Modified" + fields, b"")


def is_unchanged(whole: Response, request: Request, profile: Profile) -> bool:
    if (tags := _header(request, profile, b"if-none-match")) is not None:
        etag = whole.etag if isinstance(whole, Entry) else Headers(parse_head(whole.head)).get(b"etag", b"")
        if tags == b"*" or (etag and tags == etag):
            return True
        return bool(etag) and etag.removeprefix(b"W/") in _OPAQUE_TAG.findall(tags)
    since = parse_date(_header(request, profile, b"if-modified-since"))
    if since is None:
        return False
    # Not Date in place of Last-Modified: two versions within one second would look the same.
    modified = parse_date(Headers(parse_head(whole.head)).get(b"last-modified"))
    return modified is not None and modified <= since


def _header(request: Request, profile: Profile, name: bytes) -> bytes | None:
    places = profile.places.get(name)
    if places is None:
        return None
    if len(places) == 1:
        return request.values[places[0]].rstrip(b" \t")
    return b", ".join([request.values[place] for place in places])


def _part(whole: Response, wanted: bytes, if_range: bytes | None) -> Response:
    """Several ranges, or an invalid one, get the whole response, as section 14.2 allows."""
    found, size = _RANGE.fullmatch(wanted), len(whole.body)
    if not found or not any(found.groups()) or not size:
        return whole
    first, last = found.groups()
    fields = parse_head(whole.head)
    if (first and last and int(last) < int(first)) or not _may_cut(Headers(fields), if_range):
        return whole
    start = int(first) if first else max(0, size - int(last))
    end = min(size, int(last) + 1) if first and last else size
    if start >= size:
        fields = without(fields, _NOT_IN_A_416)
        fields += [(b"Content-Range", b"bytes */%d" % size), (b"Content-Length", b"0")]
        return Response(416, format_head(416, fields), b"")
    fields = without(fields, _ABOUT_THE_WHOLE)
    fields.append((b"Content-Range", b"bytes %d-%d/%d" % (start, end - 1, size)))
    fields.append((b"Content-Length", b"%d" % (end - start)))
    return Response(206, format_head(206, fields), whole.body[start:end])


def _may_cut(headers: Headers, if_range: bytes | None) -> bool:
    # An origin that compresses on the fly counts a range in plain bytes. Nor can a client unpack a part.
    if is_coded(headers) or b"none" in headers.tokens(b"accept-ranges"):
        return False
    if if_range is None:
        return True
    # If-Range needs a strong validator (section 13.1.5).
    if if_range.startswith(b'"'):
        return if_range == headers.get(b"etag")
    modified = strong_last_modified(headers)
    return modified is not None and modified == parse_date(if_range)
