"""Which ids a write may have brought into being.

A wrong id costs one fetch and a missing one a false 404, so anything that looks like an id counts.
"""

import re
from functools import lru_cache
from itertools import islice, product

from msgspec import Struct

from proxy.rules import labels
from proxy.rules.documents import WriteReply, as_text, named_scalars, scalars_at, verdict
from proxy.rules.fields import Headers
from proxy.rules.routes import Route, Router

MAX_SEARCHED_VALUES = 2000
_MAX_COMBINATIONS = 256

_LONGEST_FIELD = 200
_ID_FIELD = re.compile(r"ids?$|slugs?$|skus?$|name$|^(pk|handle|login|number|permalink)$", re.IGNORECASE)
# Learned ids are written to Redis, so text under a field or path with one of these words is left alone.
_SECRET = re.compile(
    r"session|\bsid\b|token|secret|passw|auth(?!or)|csrf|log-?in/|sign-?in|keys?\b", re.IGNORECASE
)


@lru_cache(maxsize=2048)
def _is_id_field(field: str) -> bool:
    return bool(_ID_FIELD.search(field)) and not _SECRET.search(field)


class Creation(Struct, gc=False):
    """What one write did to the ids of one route."""

    declared: list[bytes]
    """The ids in the fields that `created_by` names."""
    guessed: set[bytes]
    """Whatever else in the path or the reply could be an id."""
    unsure: bool
    """It probably created an id that is in neither, so the gate needs a newer list."""
    ends_404s: bool
    """It may have, which is reason enough to drop the route's cached 404s."""


class Creator(Struct):
    """A write that may create items of a route: one at or below its collection, or in its `created_by`."""

    route: Route
    method: bytes
    id_fields: list[str]
    """From each `created_by` that the write matches."""
    path_ids: set[bytes]
    action: str
    """The path below the collection."""
    posts_to_collection: bool

    @property
    def is_meant_to_create(self) -> bool:
        return self.method != b"DELETE" and (self.posts_to_collection or bool(self.id_fields))

    def creation(self, reply: WriteReply, located: set[bytes]) -> Creation:
        """`located` are the route's ids in the reply's `Location` and `Content-Location`."""
        own, status = self.route.settings, reply.status
        assert own.id
        declared = [id for path in self.id_fields for id in self._valid(scalars_at(reply.document, path))]
        if self.method == b"DELETE":
            return Creation(declared, set(), unsure=False, ends_404s=False)
        values = named_scalars(reply.document, MAX_SEARCHED_VALUES + 1)
        id_paths = {path for path in dict(values) if self._may_hold_id(path)}
        guessed = set(self._valid([as_text(value) for path, value in values if path in id_paths]))
        if len(self.route.id_parameters) > 1:
            guessed = {id for id in guessed if b"/" in id} | set(self._valid(self._combinations(values)))
        searched_all = not reply.is_unread and len(values) <= MAX_SEARCHED_VALUES
        names_another = bool((guessed | located) - self.path_ids)
        is_post = self.method == b"POST"
        if self.is_meant_to_create:
            # A guess will not do here: the reply's `id` may be that of a job or an import.
            refused = status == 200 and verdict(own.result, status, Headers(()), reply.body) == "not_found"
            unsure = not (declared or located or refused)
        elif is_post and not located - self.path_ids:
            unsure = status == 202 or (status == 201 and not names_another) or not searched_all
        else:
            unsure = own.id.type == "string" and reply.is_unread and not located - self.path_ids
        # A text id can be renamed by any write, and the reply need not say so.
        may_rename = own.id.type == "string" and not self.is_meant_to_create
        may_create = is_post and not (declared or names_another)
        return Creation(declared, guessed | self.path_ids, unsure, unsure or may_rename or may_create)

    def _combinations(self, values: list[tuple[str, str | int]]) -> list[bytes]:
        """Ids of several parts. Each part is the path's, or lies at or under a field of its name."""
        options = [
            {*(part for id in self.path_ids for part in id.split(b"/")[place : place + 1])}.union(
                as_text(value)
                for path, value in values
                if name in path.split(".") and (path.endswith(name) or self._may_hold_id(path))
                if not _SECRET.search(path)
            )
            for place, name in enumerate(self.route.id_parameters)
        ]
        return [b"/".join(parts) for parts in islice(product(*options), _MAX_COMBINATIONS)]

    def _may_hold_id(self, path: str) -> bool:
        own, field = self.route.settings, path.rpartition(".")[2]
        assert own.id
        is_int = own.id.type == "int"
        is_named = field in (self.route.id_parameter, own.id.query) or (is_int and not field)
        if not (is_named or _is_id_field(field[-_LONGEST_FIELD:])):
            return False
        return is_int or not _SECRET.search(f"{self.action}/{path.removesuffix(field)}")

    def _valid(self, texts: list[bytes]) -> list[bytes]:
        assert self.route.canonical_id
        return [id for text in texts if (id := self.route.canonical_id(text)) is not None]


def creators(router: Router, method: bytes, readings: list[list[bytes]], query: bytes) -> list[Creator]:
    """`readings` are the segments of the write's path, in each way that an origin may read it."""
    found = []
    for route in router.creatable(readings):
        id_fields = [field for pattern, field in route.created_by if any(map(pattern.matches, readings))]
        # A route that borrows a gate has no collection of its own.
        borrows = isinstance(route.settings.gate, str)
        inside = [segments for segments in readings if not borrows and _is_in_collection(segments, route)]
        if id_fields or inside:
            path_ids = {id for segments in inside for id in _path_ids(route, segments, query)}
            action = b"/".join(inside[0][route.collection_depth :]) if inside else b""
            posts_to_collection = method == b"POST" and bool(inside) and not (action or path_ids)
            # An item's own name says nothing about what the reply holds.
            action = action.partition(b"/")[2] if len(path_ids) == 1 and method != b"POST" else action
            found.append(
                Creator(route, method, id_fields, path_ids, action.decode("latin-1"), posts_to_collection)
            )
    return found


def _is_in_collection(segments: list[bytes], route: Route) -> bool:
    depth = route.collection_depth
    for literal, segment in zip(route.pattern.literals[:depth], map(bytes.lower, segments), strict=False):
        if literal not in (None, segment) and literal != segment.removesuffix(route.collection_suffix):
            return False
    return len(segments) >= depth


def _path_ids(route: Route, segments: list[bytes], query: bytes) -> list[bytes]:
    assert route.canonical_id and route.settings.id
    ids = labels.named_ids(route, segments, query)
    if route.settings.id.type != "string":  # every segment would pass for text
        ids += filter(None, map(route.canonical_id, segments[route.collection_depth :]))
    return ids
