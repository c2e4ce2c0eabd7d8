"""Turns the origin's response into an entry."""

import re
from random import random

from msgspec import Struct
from msgspec.structs import replace

from proxy.model import Entry, Fields, Response, pack_labels
from proxy.rules import labels
from proxy.rules.credentials import hands_out_credential
from proxy.rules.documents import Verdict, is_opaque, plain_body
from proxy.rules.fields import (
    Headers,
    date_line,
    has_body,
    parse_head,
    status_line,
    strong_last_modified,
    varies_on,
    without,
)
from proxy.rules.freshness import SHARED_DESPITE_CREDENTIALS, Lifetime, cache_control, refresh_lead
from proxy.rules.keys import base_key
from proxy.rules.objects import MAX_SCANNED
from proxy.rules.reads import Read
from proxy.rules.sections import Section

_IS_WRITTEN_WHEN_SERVED = frozenset([b"age", b"content-length", b"trailer"]).__contains__
# The stored bytes depend on them, and a 304 does not change those (RFC 9111 section 3.2).
_NOT_UPDATED = frozenset(b"content-length content-encoding content-md5 content-digest etag".split())
# Some APIs give a page and the total in Content-Range, as in `posts 0-24/319`. The total changes by itself.
_IS_PAGE = re.compile(rb"(?!bytes).*/", re.IGNORECASE).match


class WholeResponse(Struct):
    """A whole response, and when it was asked for and received."""

    status: int
    reason: bytes | None
    fields: Section
    headers: Headers
    body: bytes
    began: float
    ended: float

    def document(self) -> bytes | None:
        """The body without its coding. None if that is unknown, or would take long to undo."""
        headers = self.headers
        return plain_body(headers, self.body, MAX_SCANNED) if b"content-encoding" in headers else self.body

    @property
    def is_comparable(self) -> bool:
        """Whether it says what the resource is, and not that the origin failed or refused this request."""
        return self.status < 500 and self.status not in (206, 304, 401, 408, 416, 429)

    def whole(self) -> Response:
        return Response(self.status, self.head(), self.body)

    def head(self) -> bytes:
        head = status_line(self.status, self.reason) + self.fields.without(_IS_WRITTEN_WHEN_SERVED).lines()
        if has_body(self.status):
            head += b"Content-Length: %d\r\n" % len(self.body)
        return head if b"date" in self.headers else head + date_line(int(self.ended))


def make_entry(
    read: Read,
    fetched: WholeResponse,
    document: bytes | None,
    verdict: Verdict,
    life: Lifetime,
    tags: list[int],
) -> Entry:
    """`document` is the response's own, which the caller has needed too."""
    route, headers, began, ended = read.route, fetched.headers, fetched.began, fetched.ended
    remaining = life.remaining - (ended - began) if life.stated else life.remaining
    if remaining > 0:
        remaining *= 1 - route.settings.jitter * random()
    born, expires = (began if life.stated else ended) - life.age, ended + remaining
    refresh_at = expires - refresh_lead(remaining, ended - began, random())
    found, not_found = labels.of_read(read) + tags, verdict == "not_found"
    if read.method != b"OPTIONS":
        found += labels.of_body(read, b"" if document is None and is_opaque(headers) else document, not_found)
    vary = varies_on(headers)
    return Entry(
        fetched.status,
        fetched.head(),
        fetched.body,
        read.select(vary) if vary else read.key,
        route.rules,
        pack_labels(found),
        began,
        born,
        refresh_at,
        expires,
        life.revalidate_for,
        life.error_for,
        not_found,
        headers.get(b"etag", b""),
    )


def is_public(entry: Entry) -> bool:
    """Whether the origin said that the response is the same with and without credentials."""
    if entry.public is None:
        control = cache_control(Headers(parse_head(entry.head)))
        entry.public = not SHARED_DESPITE_CREDENTIALS.isdisjoint(control)
    return entry.public


def vary_marker(entry: Entry, vary: tuple[bytes, ...]) -> Entry:
    """What stands under the plain key of a response that varies."""
    key, path_label = base_key(entry.key), pack_labels(entry.labels[:1])
    return replace(
        entry, status=0, head=b"", body=b"", key=key, packed_labels=path_label, envelope=b"", vary=vary
    )


def validators(entry: Entry) -> Fields:
    """The fields that ask the origin whether a stored response still holds (RFC 9111 section 4.3.1)."""
    if entry.status != 200:
        return []
    headers = Headers(parse_head(entry.head))
    fields = [(b"If-None-Match", entry.etag)] if entry.etag else []
    # With a weak date, a second change within that second would be answered 304 for ever.
    if strong_last_modified(headers) is not None:
        fields.append((b"If-Modified-Since", headers[b"last-modified"]))
    return fields


def freshened(entry: Entry, update: Fields) -> Fields:
    """A stored response's fields after a 304 (RFC 9111 section 4.3.4)."""
    headers, stored = Headers(update), parse_head(entry.head)
    if not _is_about(entry, headers.get(b"etag", b"")):
        return [*stored, *(field for field in update if _is_for_one_client(field[0].lower()))]
    is_page = _IS_PAGE(headers.get(b"content-range", b""))
    update = without(update, _NOT_UPDATED if is_page else _NOT_UPDATED | {b"content-range"})
    if b"vary" in headers:
        # The body was chosen by what the 200 named. Express and Django name less in a 304, which has no body.
        named = headers.tokens(b"vary")
        if lost := [name for name in Headers(stored).tokens(b"vary") if name not in named]:
            update = [*without(update, frozenset([b"vary"])), (b"Vary", b", ".join(named + lost))]
    replaced = frozenset([b"date", *(name.lower() for name, _ in update)])
    return [*without(stored, replaced), *update]


def _is_for_one_client(header: bytes) -> bool:
    return header == b"set-cookie" or hands_out_credential(header)


def _is_about(entry: Entry, etag: bytes) -> bool:
    """A server that compresses may mark the tag of its 200, by `W/` or a suffix, and not that of its 304."""
    ours, theirs = (tag.removeprefix(b"W/").strip(b'"') for tag in (entry.etag, etag))
    return not (ours and theirs) or ours == theirs or ours.startswith(theirs + b"-")
