"""Labels: the names by which an invalidation finds entries.

They ignore case and the spelling of numbers whatever the route says, so pods with different rules agree on
them. Two things that share a label only cost each other a fetch. They are part of the stored formats.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache

from proxy.model import Entry, Fields
from proxy.outcomes import EndedBy
from proxy.rules import related, tags, users
from proxy.rules.batches import ITEM_MARK
from proxy.rules.documents import parse
from proxy.rules.ids import fold
from proxy.rules.label_format import label, rule_label, rule_of, spelling
from proxy.rules.paths import literal_reading
from proxy.rules.reads import Read, query_values, without_secrets
from proxy.rules.routes import Route, Router

NO_ID = (None,)
EVERYTHING = label(b"all")


def _resource(segments: Iterable[bytes]) -> bytes:
    return b"/".join([spelling(segment) for segment in segments])


@lru_cache(maxsize=256)
def of_route(name: str) -> int:
    """Carried by every entry of the route."""
    return rule_label(EndedBy.ROUTE, name.encode())


def absences(route: Route, id: bytes) -> list[int]:
    """Carried by the cached 404s of an id, in any case, on every route that shares its gate."""
    family, folded = (route.gate or route.name).encode(), fold(id)
    found = [label(b"absent", family, id)]
    return found if folded == id else [*found, label(b"absent", family, folded)]


def any_absence(route: Route) -> int:
    """Carried by all cached 404s of those routes."""
    return label(b"absent", (route.gate or route.name).encode())


def batch(segments: Sequence[bytes]) -> int:
    return label(b"batch", _resource(segments))


def resource(route: Route, segments: Sequence[bytes], id: bytes | None) -> int:
    """A path with all its queries or, where the query names the id, the path with that id."""
    if route.id_query and id is not None:
        return label(b"item", _resource(segments), spelling(id))
    return label(b"path", _resource(segments))


def partitions(segments: Sequence[bytes], credentials: Iterable[bytes]) -> list[int]:
    """One label for each credential. A pod of release 0.1.0 names these when it takes a write."""
    return [label(b"partition", _resource(segments), credential) for credential in credentials]


def rule_that_names(label: int, entry: Entry) -> EndedBy:
    if label == EVERYTHING:
        return EndedBy.EVERYTHING
    is_path = label in entry.labels[: 2 if entry.envelope else 1]
    return rule_of(label) or (
        EndedBy.PATH if is_path else EndedBy.CREATION if entry.not_found else EndedBy.TAG
    )


def credentials_of(read: Read) -> Fields:
    """Its headers, and its secret query parameters as if they were headers."""
    secrets = without_secrets(read.route, read.request.target)[1] if b"?" in read.request.target else []
    return [*read.request.fields, *((b"api-key", pair.partition(b"=")[2]) for pair in secrets)]


def of_read(read: Read) -> list[int]:
    """The labels that are known before the response is."""
    route, id = read.route, read.id
    found, segments = [], read.segments
    if read.batch:
        found.append(batch(segments))
        if id is None:
            return found
        segments = route.item_path(id) or segments
    found.append(resource(route, segments, id))
    if route.pattern.affixes:
        found.append(resource(route, route.pattern.without_affixes(segments), id))
    if route.id_query:
        found.append(resource(route, segments, None))
    if route.settings.tags and not route.tags_use_reply:
        found += tags.of_entry(_tag_values(read))
    if read.profile.partition:
        found += partitions(segments, read.profile.partition)
        found += users.credential_labels(credentials_of(read), all_of_them=False)
    if read.user and read.is_personal:
        found += [read.user.label, users.ANY_USER]
    return found


def of_body(read: Read, document: bytes | None, not_found: bool) -> list[int]:
    """The labels that follow from the response. `document` is None if its body cannot be looked into."""
    route = read.route
    found = [of_route(route.name), *related.of_entry(read, document, not_found)]
    if not_found and read.id is not None:
        found += [*absences(route, read.id), any_absence(route)]
    if route.tags_use_reply:
        found += tags.of_entry(_tag_values(read, parse(document)))
    return found


def _tag_values(read: Read, reply: object = None) -> tags.TagValues:
    segments = (read.batch and read.id is not None and read.route.item_path(read.id)) or read.segments
    query = read.target.partition(b"?")[2].removesuffix(ITEM_MARK)
    return tags.TagValues(read.route, segments, read.id, query, read.user.user if read.user else None, reply)


def named_ids(route: Route, segments: Sequence[bytes], query: bytes) -> list[bytes]:
    """The valid ids in a target that matched the route. A write's target need not hold exactly one."""
    if route.canonical_id is None:
        return []
    texts = [route.id_text(segments)] if route.id_parameters else []
    if route.id_query:
        texts = query_values(query, route.id_query)
    return [id for text in texts if (id := route.canonical_id(text)) is not None]


def of_target(router: Router, target: bytes) -> list[int]:
    """What purging a path names, under every reading of it."""
    path, _, query = target.partition(b"?")
    found = []
    for route, segments in router.with_items(router.readings(path)):
        for id in named_ids(route, segments, query) or NO_ID:
            found.append(resource(route, segments, id))
            found += related.WritePath(route, segments, id, query, b"PUT").labels(None, router.id_fields)
        found.append(batch(segments))  # another pod may have a batch route that this one lacks
    return list(dict.fromkeys(found + of_batch_target(router, target)))


def of_batch_target(router: Router, target: bytes) -> list[int]:
    """All items fetched through a batch path, and the single responses for the ids that the target lists."""
    path, _, query = target.partition(b"?")
    route = router.batch_route(path)
    if not (route and route.settings.batch and route.canonical_id):
        return []
    values = query_values(query, route.settings.batch.param.encode())
    ids = [id for value in values for text in value.split(b",") if (id := route.canonical_id(text))]
    return [batch(literal_reading(path)), *(resource(route, route.item_path(id) or (), id) for id in ids)]
