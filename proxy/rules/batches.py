"""Takes a batch apart into items and puts items together again, byte for byte."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from urllib.parse import quote_from_bytes

import msgspec
from msgspec import Raw

from proxy.config.routes import BatchSettings
from proxy.model import Request, Response
from proxy.rules.documents import values_at
from proxy.rules.fields import Headers, format_head, parse_head, without
from proxy.rules.ids import Canonical
from proxy.rules.problems import bad_request
from proxy.rules.reads import Read, query_name, query_values, without_secrets

# Ends the target of an item. No client can ask for a target with a fragment.
ITEM_MARK = b"#item"
# Stand-ins inside a stored envelope. JSON text holds no control characters.
ITEMS, _COUNT = b"\x01", b"\x02"
_COUNTS = frozenset(["count", "total", "totalcount", "totalitems", "totalelements", "size", "length"])
_MORE = frozenset(["next", "nextpage", "nextcursor", "nextpagetoken", "hasmore", "hasnext"])
# Any other field of an envelope may be worked out from the items, as a `total_price` is.
_CONSTANT = re.compile(
    "code|status|statuscode|errcode|errno|ret|success|ok|message|msg|errmsg|error|object|kind|type|version|"
    "apiversion|page|pagesize|perpage|limit|offset"
).fullmatch
_AGGREGATE_HEADER = re.compile(rb"total|count(?!r)|(?<![a-z])sum").search
_MAX_ENVELOPE_DEPTH = 4
_ARRANGING = re.compile(
    rb"[$_]?(limit|offset|skip|take|top|first|last|size|count|cursor|per_?page|(page|max|sort|order).*)"
).fullmatch
_CACHING = frozenset(b"cache-control cdn-cache-control surrogate-control expires pragma vary".split())
# They describe one whole reply of the origin, and no other selection of its items.
OF_THE_WHOLE = frozenset(
    b"content-length content-encoding content-location content-md5 content-digest repr-digest digest "
    b"etag last-modified link x-total-count age".split()
)

_Path = tuple[str, ...]
_object = msgspec.json.Decoder(dict[str, Raw]).decode
_array = msgspec.json.Decoder(list[Raw]).decode


class Unsplittable(Exception):
    """A reply whose items cannot be told apart with certainty."""


def requested_ids(read: Read) -> list[bytes] | Response:
    """The distinct ids of a batch request in their order, or its refusal."""
    batch, canonical = read.route.settings.batch, read.route.canonical_id
    assert batch and canonical
    values = query_values(read.target.partition(b"?")[2], batch.param.encode())
    texts = [text for value in values for text in value.split(b",") if text]
    if len(texts) > batch.max_ids:
        return bad_request(
            "batch too large", f"Route '{read.route.name}' takes at most {batch.max_ids} ids at once."
        )
    ids = [id for text in texts if (id := canonical(text)) is not None]
    return list(dict.fromkeys(ids)) if len(ids) == len(texts) else read.route.invalid_id


class Targets:
    """Writes the target of a batch request for other ids, in the style that the client used."""

    def __init__(self, read: Read, batch: BatchSettings) -> None:
        self.read = read
        self.answered_whole = False
        """The origin has been asked for all the client's ids in one request."""
        path, _, query = read.target.partition(b"?")
        pairs = query.split(b"&")
        self._others = [pair for pair in pairs if query_name(pair) != batch.param.encode()]
        name = quote_from_bytes(batch.param.encode()).encode() + b"="
        self._start = path + b"?" + b"&".join([*self._others, name])
        self._separator = b"&" + name if len(pairs) - len(self._others) > 1 else b","

    @property
    def may_omit_ids(self) -> bool:
        """Whether a parameter that the route does not vouch for could be why an id is not in a reply."""
        return bool(self._others) and self.read.route.allowed_query is None

    @property
    def arranges_items(self) -> bool:
        """Whether a parameter pages or sorts, so that the answer is not just the items asked for."""
        return any(_ARRANGING(query_name(pair).lower()) for pair in self._others)

    def batch(self, ids: list[bytes]) -> bytes:
        return self._start + self._separator.join(map(_quote, ids))

    def item(self, id: bytes | None) -> Read:
        """One id of the batch, or with None its bare shape."""
        read = self.read
        target = self._start + _quote(id or b"") + ITEM_MARK
        key = without_secrets(read.route, target)[0] + read.mark + read.profile.selector
        return Read(
            read.request, read.route, read.segments, target, read.profile, key, id, True, mark=read.mark
        )

    def single(self, id: bytes) -> Request:
        """The request for an id at the item's own path."""
        route, request = self.read.route, self.read.request
        path = b"".join(b"/" + _quote(segment) for segment in route.item_path(id) or ())
        query = [*self._others, *([_quote(route.id_query) + b"=" + _quote(id)] if route.id_query else [])]
        target = path + b"/" * route.settings.path.endswith("/") + (b"?" + b"&".join(query) if query else b"")
        return request.derived(target, request.fields)


def _quote(text: bytes) -> bytes:
    return text if text.isalnum() else quote_from_bytes(text, "").encode()


def split(
    document: bytes, batch: BatchSettings, canonical: Canonical, result_field: str = ""
) -> tuple[bytes, dict[bytes, bytes]]:
    """The envelope, and each item under its id."""
    assert batch.id_field
    try:
        document = bytes(msgspec.json.decode(document.removeprefix(BOM_UTF8), type=Raw))
        arrays = dict(_arrays(document, ()))
        if batch.items:
            arrays = {path: array for path, array in arrays.items() if ".".join(path) == batch.items}
        if len(arrays) != 1:
            raise Unsplittable(f"it has {len(arrays)} arrays that could be the items; set batch.items")
        [(path, array)] = arrays.items()
        items = [bytes(item) for item in _array(array)]
        envelope = _hollow(document, (), path, len(items), {*batch.constant, result_field})
    except ValueError, RecursionError:
        raise Unsplittable("it is not JSON") from None
    by_id = {}
    for item in items:
        found = values_at(item, batch.id_field)
        id = canonical(found[0]) if len(found) == 1 else None
        if id is None or id in by_id:
            raise Unsplittable(f"an item has no valid id of its own in {batch.id_field!r}")
        by_id[id] = item
    return envelope, by_id


def check_whole(headers: Headers, asked: set[bytes], given: set[bytes]) -> None:
    """An id that is not in the reply counts as absent, so there must be no other reason for that."""
    if not given <= asked:
        raise Unsplittable("it has an id that was not asked for in that spelling")
    total = headers.get(b"x-total-count", b"%d" % len(given))
    if b"next" in headers.get(b"link", b"") or total != b"%d" % len(given):
        raise Unsplittable("it is one page of several")
    if name := next(filter(_AGGREGATE_HEADER, headers.keys() - OF_THE_WHOLE), None):
        raise Unsplittable(f"its header {name.decode('latin-1')!r} may depend on the ids asked for")


def common_head(heads: list[bytes]) -> bytes:
    """The head for single responses joined. Unless all allow the same, no cache further on may keep it."""
    parts = [parse_head(head) for head in heads]
    allowed = {frozenset(field for field in fields if field[0].lower() in _CACHING) for fields in parts}
    if len(allowed) == 1:
        return heads[0]
    fields = without(parts[0], _CACHING) if parts else [(b"Content-Type", b"application/json")]
    return format_head(200, [*fields, (b"Cache-Control", b"private, no-store")])


def join(envelope: bytes, items: list[bytes]) -> bytes:
    return envelope.replace(_COUNT, b"%d" % len(items)).replace(ITEMS, b"[%b]" % b",".join(items))


def _arrays(value: bytes, path: _Path) -> Iterator[tuple[_Path, bytes]]:
    if value.startswith(b"["):
        yield path, value
    elif value.startswith(b"{") and len(path) < _MAX_ENVELOPE_DEPTH:
        for name, member in _object(value).items():
            yield from _arrays(bytes(member), (*path, name))


def _hollow(value: bytes, place: _Path, items: _Path, count: int, constant: set[str]) -> bytes:
    """The value at `place`, with stand-ins for the items and their number."""
    word = place[-1].lower().replace("_", "") if place else ""
    if place == items:
        return ITEMS
    if word in _COUNTS and value.isdigit():
        if int(value) != count:
            raise Unsplittable(f"its {place[-1]!r} is not the number of its items, so it may be one page")
        return _COUNT
    if word in _MORE:
        if value not in (b"null", b"false", b'""'):
            raise Unsplittable("it is one page of several")
        return value
    if ".".join(place) in constant and place != items[: len(place)]:
        return value
    if value.startswith(b"{") and len(place) < _MAX_ENVELOPE_DEPTH:
        return b"{%b}" % b",".join(
            msgspec.json.encode(name) + b":" + _hollow(bytes(member), (*place, name), items, count, constant)
            for name, member in _object(value).items()
        )
    if value.startswith(b"["):
        if _array(value):
            raise Unsplittable("its envelope holds a second list, which may depend on the ids asked for")
    elif not _CONSTANT(word):
        raise Unsplittable(
            f"its {'.'.join(place)!r} may depend on the ids asked for; if not, list it in batch.constant"
        )
    return value
