"""Turns the origin's response into an entry."""

import random

from msgspec import Struct
from msgspec.structs import replace

from proxy.model import Entry, Fields
from proxy.rules import labels
from proxy.rules.documents import Verdict
from proxy.rules.fields import Headers, format_date, format_head, has_body, parse_head, without
from proxy.rules.freshness import Lifetime, refresh_lead
from proxy.rules.keys import base_key
from proxy.rules.reads import Read

_WRITTEN_WHEN_SERVED = frozenset([b"age", b"content-length", b"trailer"])
# They describe the stored bytes, which a 304 does not change (RFC 9111 section 3.2).
_NOT_UPDATED = frozenset([b"content-length", b"content-encoding", b"content-range", b"content-md5", b"etag"])


class Fetched(Struct):
    """A whole response, and when it was asked for and received."""

    status: int
    reason: bytes | None
    fields: Fields
    headers: Headers
    body: bytes
    began: float
    ended: float

    def head(self) -> bytes:
        fields = without(self.fields, _WRITTEN_WHEN_SERVED)
        if has_body(self.status):
            fields.append((b"Content-Length", b"%d" % len(self.body)))
        if b"date" not in self.headers:
            fields.append((b"Date", format_date(int(self.ended))))
        return format_head(self.status, fields, self.reason)


def varies_on(headers: Headers) -> tuple[bytes, ...]:
    names = set(headers.tokens(b"vary"))
    if b"content-encoding" in headers:
        names.add(b"accept-encoding")  # whether or not the origin remembered to say so
    return tuple(sorted(names))


def make_entry(read: Read, fetched: Fetched, verdict: Verdict, life: Lifetime, tags: list[int]) -> Entry:
    route, fetch_time = read.route, fetched.ended - fetched.began
    remaining = life.remaining - (fetch_time if life.stated else 0)
    if remaining > 0:
        remaining *= 1 - route.settings.jitter * random.random()
    expires = fetched.ended + remaining
    found = labels.of_read(read) + tags
    if verdict == "not_found" and read.id is not None:
        found.append(labels.absence(route, read.id))
    return Entry(
        status=fetched.status,
        head=fetched.head(),
        body=fetched.body,
        key=read.select(varies_on(fetched.headers)),
        terms=route.terms,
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


def signpost(entry: Entry, vary: tuple[bytes, ...]) -> Entry:
    """What stands under the plain key of a response that varies."""
    return replace(
        entry, status=0, head=b"", body=b"", key=base_key(entry.key), labels=(), envelope=b"", vary=vary
    )


def validators(entry: Entry) -> Fields:
    """The fields that ask the origin whether a stored response still holds (RFC 9111 section 4.3.1)."""
    if entry.status != 200:
        return []
    if entry.etag:
        return [(b"If-None-Match", entry.etag)]
    modified = Headers(parse_head(entry.head)).get(b"last-modified")
    return [(b"If-Modified-Since", modified)] if modified else []


def freshened(entry: Entry, update: Fields) -> Fields:
    """A stored response's fields after a 304 (RFC 9111 section 4.3.4)."""
    update = without(update, _NOT_UPDATED)
    replaced = frozenset([b"date", *(name.lower() for name, _ in update)])
    return [*without(parse_head(entry.head), replaced), *update]
