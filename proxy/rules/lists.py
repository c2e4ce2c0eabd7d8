"""Which lists and counts a write may change, though they do not hold the object that was written.

They are found by the kind of thing that they hold, which the names in paths and JSON tell. Each label here
is `SORT/KIND` or `SORT/KIND/OWNER`, where the owner of a post's comments is that post:

all      lists that may hold any object of the kind, as `/comments` does, and the counts in a list's rows
some     an item's list, such as `/users/7/comments`
owned    that list again, and an item's own counts and arrays, each under the item's identifiers
count    an item's counts, for a write that does not tell whose count it changed
shape    lists at the top, under the field names of their rows
view     lists whose path does not say what they hold, such as `/feed`, under the fields of their rows
refers   what has a foreign key to the kind, as it may be deleted along with it
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from proxy.outcomes import EndedBy
from proxy.rules import objects
from proxy.rules.item_paths import ItemPath
from proxy.rules.kinds import Fields, done_by, fields, kind
from proxy.rules.label_format import rule_labels, spelling
from proxy.rules.objects import Outline
from proxy.rules.reads import decode_query, query_name

_LIST = EndedBy.LIST
_ANY_VIEW, _BLANK_VIEW = b"any view", b"blank view"
_EMBEDDING = frozenset(b"_embed embed include expand with populate".split())
# Unlike `publish` or `archive`, these leave an item counted where it was.
_REACTIONS = frozenset(
    b"like follow star favorite favourite bookmark vote upvote downvote watch view react rate share".split()
)
_NAMES_A_KIND = re.compile(
    r"(?!(?:result|item|doc|document|hit|row|record|edge|node|entrie|object|element|value|matche)s\Z)\w+s"
).fullmatch
_MAX_DESCRIBED = 8
_MAX_EMBEDDED = 16


def of_item(path: ItemPath, outline: Outline, id_fields: frozenset[str]) -> list[int]:
    """For an object, or for whatever else is no list."""
    own = fields(tuple(outline.members))
    is_part = bool(path.items) and path.items[-1] < len(path.names)
    if not (own.counted or own.referred_to or outline.arrays or is_part):
        return []
    found = [b"count/" + name for name in own.counted] + [b"refers/" + name for name in own.referred_to]
    held = [
        *own.counted,
        *(kind(name.encode()) for name in outline.arrays),
        *[kind(path.names[-1])] * is_part,
    ]
    if held:
        in_path = path.names[path.items[-1] - 1 if path.items else -1]
        owners = {spelling(text) for text in (in_path, *objects.own_identifiers(outline, id_fields))}
        found += [b"owned/%b/%b" % (name, owner) for name in held for owner in owners]
    return rule_labels(_LIST, found + _of_rows(outline))


def of_list(path: ItemPath, outline: Outline, target: bytes) -> list[int]:
    last, found = path.names[-1], _of_rows(outline)
    if path.items:
        found += [
            b"some/" + kind(last),
            b"owned/%b/%b" % (kind(last), spelling(path.names[path.items[-1] - 1])),
        ]
    else:
        found += [b"all/" + kind(name) for name in (last, *map(str.encode, outline.arrays))]
        found += [b"shape/" + shape for row in outline.rows if (shape := fields(row).shape)]
    if b"?" in target:
        embedded = [name for key, name in parameters(target.partition(b"?")[2]) if key in _EMBEDDING]
        found += [b"all/" + kind(name) for name in embedded[:_MAX_EMBEDDED]]
    if _is_view(path):
        telling = [b"view/" + name for row in outline.rows for name in fields(row).telling]
        found += telling or [_BLANK_VIEW]
        # {"posts": [...]} says what it holds after all.
        if path.items or not outline.arrays or not all(map(_NAMES_A_KIND, outline.arrays)):
            found.append(_ANY_VIEW)
    return rule_labels(_LIST, set(found))


def _is_view(path: ItemPath) -> bool:
    """`/posts/popular` and `/users/7/following` say what they hold. `/feed` and `/me/likes` do not."""
    last = path.names[-1]
    if last.endswith(b"s"):
        return last[:-1] in _REACTIONS
    return not (last.endswith(b"ing") if path.items else _is_in_plural(path.names))


def _of_rows(outline: Outline) -> list[bytes]:
    found = []
    for row in map(fields, outline.rows):
        found += [b"all/" + name for name in row.counted] + [b"refers/" + name for name in row.referred_to]
    return found


def of_write(
    names: list[bytes],
    items: tuple[int, ...],
    method: bytes,
    is_new: bool,
    written: list[dict[str, Any]],
    id_fields: frozenset[str],
) -> list[int]:
    """`names` are the path's segments, with items at the depths in `items`."""
    depth, is_post, is_reaction, found = len(names), method == b"POST", False, []
    if depth in items or (not items and _is_in_plural(names)):
        place = depth - 1  # /posts/3, /posts/hello, /posts/import
    elif items and not (names[-1].endswith(b"s") or is_new):
        place = items[-1] - 1  # /posts/3/like, which also changes what the one who did it is said to like
        verb = names[-1].removeprefix(b"un")
        found += [sort + name for name in done_by(verb) for sort in (b"some/", b"count/")]
        found.append(b"some/" + kind(verb))
        is_reaction = verb in _REACTIONS
    else:
        place = depth  # /posts, /posts/3/comments
    what, is_nested = kind(names[max(place, 1) - 1]), bool(items) and items[0] < place
    owners: set[bytes] = set()
    for one in written[:_MAX_DESCRIBED]:
        owners.update(objects.references_of(one, id_fields, is_post))
    for owner in owners:
        found.append(b"owned/%b/%b" % (what, spelling(owner)))
    found.append(b"all/" + what)
    # The path names one owner, and a reply that refers to objects names the others.
    if not (is_nested and owners):
        found.append(b"some/" + what)
    if not (is_nested or is_reaction or (owners and len(written) <= _MAX_DESCRIBED)):
        found.append(b"count/" + what)
    if method == b"DELETE" and place == depth - 1 and not is_reaction:
        found.append(b"refers/" + what)
    if (items or place < depth or is_new) and not (written and len(written[0]) > 2):
        found.append(_ANY_VIEW)  # nothing tells what was written
    return rule_labels(_LIST, found) + (_like(fields(tuple(written[0]))) if written else [])


@lru_cache(maxsize=512)
def _like(written: Fields) -> list[int]:
    """The lists whose rows look like the written object."""
    return rule_labels(
        _LIST, [_BLANK_VIEW, b"shape/" + written.shape, *(b"view/" + name for name in written.telling)]
    )


def _is_in_plural(names: list[bytes]) -> bool:
    return len(names) > 1 and names[-2].endswith(b"s")


def parameters(query: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Each name with each of its values, which may be separated by commas."""
    for pair in filter(None, query.split(b"&")):
        name = query_name(pair)
        for value in decode_query(pair.partition(b"=")[2]).lower().split(b","):
            yield name, value
