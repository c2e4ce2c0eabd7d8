"""Which entries show what a write changed, though they have another path.

An entry and a write each get labels from their path and their JSON, and the write ends the entries with
which it has a label in common. Both sides of each rule stand here, next to each other. Lists and counts,
which can change without holding the written object, are in `lists.py`.
"""

import re
from collections.abc import Iterable, Sequence
from functools import partial

from proxy.outcomes import EndedBy
from proxy.rules import lists, objects
from proxy.rules.documents import WriteReply
from proxy.rules.item_paths import ItemPath, is_api_root
from proxy.rules.label_format import rule_label, rule_labels, spelling
from proxy.rules.memo import Memo
from proxy.rules.reads import Read
from proxy.rules.routes import Route

ANY_OBJECT = rule_label(EndedBy.LARGE_BODY, b"")
"""Carried by a body whose objects are too many to name, and named by every write."""
HOLDS_OBJECTS = rule_label(EndedBy.OBJECT, b"\0")
"""Carried by every entry that some object could end. The follower names it when it cannot tell which."""

_ANCESTOR, _BELOW, _OBJECT, _CREATION = EndedBy.ANCESTOR, EndedBy.BELOW, EndedBy.OBJECT, EndedBy.CREATION
_below: Memo[bytes, int] = Memo(partial(rule_label, _BELOW), 1024, lambda prefix: len(prefix) <= 100)
_SUMMARIES = frozenset(b"count total totals stats statistics summary facets search latest feed".split())
_QUESTIONS = frozenset(b"search _search query filter find lookup list".split())
_IS_FLOAT = re.compile(rb"(-?\d++)(?:\.\d++)?(?:e[-+]?\d++)?").fullmatch
_IS_BULK = re.compile(rb"_?(?:bulk|batch|import)(?:[-_]?(?:update|edit|delete|upsert))?").fullmatch
_IS_ID_PARAMETER = re.compile(rb"(?:.*[_-])?(?:ids?|slug|sku|uuid)(?:\[\])?|.*[a-z]Ids?").fullmatch


def of_objects(identifiers: Iterable[bytes]) -> list[int]:
    """What a write or purge names to end the entries that hold these objects."""
    spellings = set()
    for text in identifiers:
        spellings.add(text := text.lower())
        spellings.add(spelling(text) or b"0")
        if not text.isdigit() and (number := _IS_FLOAT(text)):
            spellings.add(number[1])  # all that the scan of an entry takes of it
    return [ANY_OBJECT, *rule_labels(_OBJECT, spellings)]


def of_entry(read: Read, document: bytes | None, not_found: bool) -> list[int]:
    """`document` is the body without its coding, or None if it cannot be looked into."""
    route, segments = read.route, read.segments
    if not route.settings.related_writes or (read.batch and read.id is None):
        return []
    if read.batch and read.id is not None:
        segments = route.item_path(read.id) or segments
    path = ItemPath(route, segments, read.id)
    names, prefixes, items, depth = path.names, path.prefixes, path.items, len(path.names)
    found = [_below[prefix] for prefix in prefixes[1:depth]]
    found.append(rule_label(_ANCESTOR, prefixes[depth]))
    if not_found:
        # On a route with an id rule, `creations.py` tells more exactly what a write may have created.
        parents = () if read.id is not None else {prefixes[item - 1] for item in (*items, depth)}
        found += [HOLDS_OBJECTS, *rule_labels(_CREATION, parents)]
        return found + of_objects(names[-1:] + [names[item - 1] for item in items])[1:]
    if items and items[-1] < depth:  # a part or a view of an item, such as /posts/3/comments
        found.append(rule_label(_ANCESTOR, prefixes[items[-1]]))
    outline = objects.outline(document, route.id_fields)
    if outline.identifiers is None:
        return [*found, ANY_OBJECT]
    if outline.identifiers:
        found += [HOLDS_OBJECTS, *rule_labels(_OBJECT, outline.identifiers)]
    if not depth:
        return found
    if depth in items or not (outline.is_list or names[-1] in _SUMMARIES):
        return found + lists.of_item(path, outline, route.id_fields)
    if not is_api_root(prefixes[depth - 1]):  # a view of a collection, such as /posts/feed
        found.append(rule_label(_ANCESTOR, prefixes[depth - 1]))
    return found + lists.of_list(path, outline, read.target)


class WritePath:
    """One reading of a write's target. What follows from that alone is worked out once for many replies."""

    __slots__ = ("_certain", "_method", "_path")

    def __init__(
        self, route: Route, segments: Sequence[bytes], id: bytes | None, query: bytes, method: bytes
    ) -> None:
        self._path, self._method = (path := ItemPath(route, segments, id)), method
        named = path.names
        if query:
            named = named + [value for name, value in lists.parameters(query) if _IS_ID_PARAMETER(name)]
        self._certain = of_objects(named)
        self._certain += rule_labels(_ANCESTOR, path.prefixes[: len(path.names) + (method == b"POST")])

    @property
    def names_an_item(self) -> bool:
        return bool(self._path.items)

    def labels(self, reply: WriteReply | None, id_fields: frozenset[str]) -> list[int]:
        """A purge of a path counts as a write without a reply."""
        path, method, found = self._path, self._method, self._certain.copy()
        names, prefixes, items, depth = path.names, path.prefixes, path.items, len(path.names)
        is_post, last = method == b"POST", names[-1] if names else b""
        is_question, is_new = is_post and last in _QUESTIONS, reply is not None and reply.status == 201
        written = objects.top_objects(reply.document, id_fields) if reply and not is_question else []
        identifiers = [text for one in written for text in objects.identifiers_of(one, id_fields)]
        is_action = False
        if identifiers:
            in_reply = set(map(bytes.lower, identifiers))
            if others := in_reply.difference(names):
                found += of_objects(others)
            # An action answers with the item that it acted on, and a creation with a new one.
            is_action = len(others) < len(in_reply) and not (is_new and depth not in items)
            if is_action and depth not in items and last in in_reply:
                items += (depth,)
        is_item = depth in items
        creates = is_post and not (is_item or is_question or (is_action and not last.endswith(b"s")))
        is_bulk = len(written) > objects.MAX_WRITTEN or (not is_item and _IS_BULK(last))
        below = {prefixes[depth]} if is_bulk or not is_post else set()
        if is_bulk and not (last.endswith(b"s") or is_api_root(prefixes[depth - 1])):
            below.add(prefixes[depth - 1])
        if items and not (creates and is_new):
            below.add(prefixes[items[-1]])
        if below:
            found += rule_labels(_BELOW, below)
        if creates:
            found.append(rule_label(_CREATION, prefixes[depth]))
        elif depth and not identifiers and method != b"DELETE" and not last.isdigit():
            found.append(rule_label(_CREATION, prefixes[depth - 1]))  # it may have been given a new slug
        if depth and not is_question:
            found += lists.of_write(names, items, method, is_new, written, id_fields)
        return found
