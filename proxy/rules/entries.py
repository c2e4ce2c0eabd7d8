"""Turns the origin's response into an entry."""

import random
import re

from msgspec import Struct
from msgspec.structs import replace

from proxy.model import Entry, Fields, Response
from proxy.rules import labels
from proxy.rules.credentials import hands_out_credential
from proxy.rules.documents import Verdict, is_opaque, plain_body
from proxy.rules.fields import (
    Headers,
    format_date,
    format_head,
    has_body,
    parse_head,
    strong_last_modified,
    without,
)
from proxy.rules.freshness import SHARED_DESPITE_CREDENTIALS, Lifetime, cache_control, refresh_lead
from proxy.rules.keys import base_key
from proxy.rules.objects import MAX_SCANNED
from proxy.rules.reads import Read

_WRITTEN_WHEN_SERVED = frozenset([b"age", b"content-length", b"trailer"])
# The stored bytes depend on them, and a 304 does not change those (RFC 9111 section 3.2).
_NOT_UPDATED = frozenset(b"content-length content-encoding content-md5 content-digest etag".split())
# Some APIs give a page and the total in Content-Range, as in `posts 0-24/319`. The total changes by itself.
_IS_PAGE = re.compile(rb"(?!bytes).*/", re.IGNORECASE).match


class WholeResponse(Struct):
    """A whole response, and when it was asked for and received."""

    status: int
    reason: bytes | None
    fields: Fields
    headers: Headers
    body: bytes
    began: float
    ended: float

    def document(self) -> bytes | None:
        """The body without its coding. None if that is unknown, or would take long to undo."""
        return plain_body(self.headers, self.body, MAX_SCANNED)

    @property
    def is_comparable(self) -> bool:
        """Whether it says what the resource is, and not that the origin failed or refused this request."""
        return self.status < 500 and self.status not in (206, 304, 401, 408, 416, 429)

    def whole(self) -> Response:
        return Response(self.status, self.head(), self.body)

    def head(self) -> bytes:
        fields = without(self.fields, _WRITTEN_WHEN_SERVED)
        if has_body(self.status):
            fields.append((b"Content-Length", b"%d" % len(self.body)))
        if b"date" not in self.headers:
            fields.append((b"Date", format_date(int(self.ended))))
        return format_head(self.status, fields, self.reason)


def varies_on(headers: Headers) -> tuple[bytes, ...]:
    names = headers.tokens(b"vary")
    if b"content-encoding" in headers:
        names.append(b"accept-encoding")  # whether or not the origin remembered to say so
    return tuple(sorted(set(names))) if names else ()


def make_entry(
    read: Read, fetched: WholeResponse, verdict: Verdict, life: Lifetime, tags: list[int]
) -> Entry:
    route, fetch_time = read.route, fetched.ended - fetched.began
    remaining = life.remaining - (fetch_time if life.stated else 0)
    if remaining > 0:
        remaining *= 1 - route.settings.jitter * random.random()
    expires = fetched.ended + remaining
    found = labels.of_read(read) + tags
    if read.method != b"OPTIONS":
        document = b"" if is_opaque(fetched.headers) else fetched.document()
        found += labels.of_body(read, document, verdict == "not_found")
    return Entry(
        status=fetched.status,
        head=fetched.head(),
        body=fetched.body,
        key=read.select(varies_on(fetched.headers)),
        rules=route.rules,
        labels=tuple(found),
        fetched=fetched.began,
        born=fetched.began - life.age if life.stated else fetched.ended - life.age,
        refresh_at=expires - refresh_lead(remaining, fetch_time, random.random()),
        expires=expires,
        revalidate_for=life.revalidate_for,
        error_for=life.error_for,
        not_found=verdict == "not_found",
        etag=fetched.headers.get(b"etag", b""),
    )


def is_public(entry: Entry) -> bool:
    """Whether the origin said that the response is the same with and without credentials."""
    if entry.public is None:
        control = cache_control(Headers(parse_head(entry.head)))
        entry.public = not SHARED_DESPITE_CREDENTIALS.isdisjoint(control)
    return entry.public


def vary_marker(entry: Entry, vary: tuple[bytes, ...]) -> Entry:
    """What stands under the plain key of a response that varies."""
    key, path_label = base_key(entry.key), entry.labels[:1]
    return replace(entry, status=0, head=b"", body=b"", key=key, labels=path_label, envelope=b"", vary=vary)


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
