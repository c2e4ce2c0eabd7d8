"""Finds the objects in a JSON body, by the fields that identify them."""

import re
from codecs import BOM_UTF8
from contextlib import suppress
from functools import lru_cache
from typing import Any

import msgspec
from msgspec import UNSET, Raw, Struct, UnsetType

MAX_OBJECTS = 1000
MAX_WRITTEN = 1000
MAX_SCANNED = 1 << 20
# Scanning and parsing stop at each of these marks, so their number says how long the event loop would wait.
_MAX_MARKS = 40_000
_NOT_MARKS = bytes(set(range(256)) - set(b'",[{\\'))
_MAX_WRAPPERS = 3
_MAX_MEMBERS = 100
_MAX_NAMES = 16
_IS_JSON = re.compile(rb"(?:\xef\xbb\xbf)?\s*+([\[{])").match
_IS_REFERENCE = re.compile(r"(?:[_-]id|Id|ID|[sS]lug|[uU]uid)\Z").search
_ARRAY, _OBJECT, _ESCAPE = b"[{\\"  # as numbers, which `in` finds at a fifth of the cost

Names = tuple[str, ...]


class _Start(Struct, array_like=True):
    """An array of which only the first element is built."""

    first: dict[str, Raw] | UnsetType = UNSET


_members = msgspec.json.Decoder(dict[str, Raw]).decode
_start = msgspec.json.Decoder(_Start).decode


class Outline(Struct):
    """What matters of a response's JSON for invalidating it."""

    identifiers: set[bytes] | None
    """Those of every object, in lower case. None if there are too many, or the body cannot be read."""
    members: dict[str, Raw] = {}
    """Those of the outermost object that has an identifier, or else of the body."""
    is_list: bool = False
    """It is an array, or an envelope around one."""
    arrays: list[str] = []
    """The names of its outermost arrays of objects."""
    rows: list[Names] = []
    """The field names of the first object in each of those, or in the body if that is an array."""


def is_light(document: bytes) -> bool:
    """Whether it can be looked into within a few milliseconds."""
    size = len(document)
    return size <= _MAX_MARKS or (
        size <= MAX_SCANNED and len(document.translate(None, _NOT_MARKS)) <= _MAX_MARKS
    )


def outline(document: bytes | None, id_fields: frozenset[str]) -> Outline:
    """A regular expression finds the identifiers, at a fraction of the cost of building every object."""
    if document is None:
        return Outline(None)
    if not (start := _IS_JSON(document)):
        return Outline(set())
    if not is_light(document):
        return Outline(None)
    texts = _scanner(id_fields).findall(document)
    identifiers = set(map(bytes.lower, map(_unescaped, set(texts)) if _ESCAPE in document else texts))
    if len(identifiers) > MAX_OBJECTS:
        return Outline(None)
    found = Outline(identifiers)
    try:
        if start[1] == b"[":
            _add_array(found, document.removeprefix(BOM_UTF8), is_list=True)
        else:
            _add_object(found, document.removeprefix(BOM_UTF8), id_fields, 1)
    except ValueError, RecursionError:
        pass  # JSON Lines, say. Its identifiers are known all the same.
    return found


@lru_cache(maxsize=64)
def _scanner(id_fields: frozenset[str]) -> re.Pattern[bytes]:
    """It stops at each quote and looks back, as one letter there rules out nearly all other fields."""
    # MongoDB's extended JSON wraps an id in {"$oid": ...}.
    names = sorted({name.encode() for name in id_fields} | {b"$oid"}, key=lambda name: (name != b"id", name))
    ends = (re.escape(bytes({(b'""' + name)[place] for name in names})) for place in (-2, -1))
    return re.compile(
        rb'"(?<=[%b][%b]")(?:%b)\s*+:\s*+"?+((?<=")(?:[^"\\]++|\\.)++|-?\d++)'
        % (*ends, b"|".join(b'(?<="%b")' % re.escape(name) for name in names))
    )


def _unescaped(text: bytes) -> bytes:
    if _ESCAPE in text:
        with suppress(ValueError):
            return msgspec.json.decode(b'"%b"' % text, type=str).encode()
    return text


def _add_array(found: Outline, array: bytes | Raw, is_list: bool) -> bool:
    """Tells whether it holds objects, or may once it is no longer empty."""
    found.is_list |= is_list
    try:
        first = _start(array).first
    except msgspec.ValidationError:
        return False
    if first:
        found.rows.append(tuple(first))
    return True


def _add_object(found: Outline, text: bytes | Raw, id_fields: frozenset[str], depth: int) -> None:
    members = _members(text)
    is_item = not id_fields.isdisjoint(members)
    if depth == 1 or (is_item and id_fields.isdisjoint(found.members)):
        found.members = members
    if len(members) > _MAX_MEMBERS or (is_item and isinstance(text, bytes) and _ARRAY not in text):
        return
    for name, member in members.items():
        first_byte = memoryview(member)[0]
        if first_byte == _OBJECT and not is_item and depth < _MAX_WRAPPERS:
            _add_object(found, member, id_fields, depth + 1)
        elif (
            first_byte == _ARRAY and len(found.arrays) < _MAX_NAMES and _add_array(found, member, not is_item)
        ):
            found.arrays.append(name)


def own_identifiers(found: Outline, id_fields: frozenset[str]) -> list[bytes]:
    return [
        _unescaped(bytes(found.members[name]).strip(b'"')) for name in id_fields.intersection(found.members)
    ]


def top_objects(parsed: Any, id_fields: frozenset[str]) -> list[dict[str, Any]]:
    """The outermost objects that have an identifier. Those inside them were not written, only shown."""
    found, level = [], [parsed]
    for _ in range(_MAX_WRAPPERS + 2):
        inner: list[Any] = []
        for value in level:
            if type(value) is list:
                inner += value
            elif type(value) is dict and id_fields.isdisjoint(value):
                inner += value.values()
            elif type(value) is dict:
                found.append(value)
        if not (level := inner):
            break
    return found[: MAX_WRITTEN + 1]


def identifiers_of(members: dict[str, Any], id_fields: frozenset[str]) -> list[bytes]:
    found = []
    for name in id_fields.intersection(members):
        value = members[name]
        value = value.get("$oid") if type(value) is dict else value
        if type(value) is int or (type(value) is str and value):
            found.append(str(value).encode())
    return found


def references_of(members: dict[str, Any], id_fields: frozenset[str], is_new: bool) -> list[bytes]:
    """The objects that one refers to: by a foreign key, or by holding a copy.

    A key need not be named like one, as in `"post": 3`, so in a new object any integer or UUID counts.
    """
    found = []
    for name, value in members.items():
        if type(value) is dict:
            found += identifiers_of(value, id_fields)
        elif type(value) in (int, str) and name not in id_fields:
            may_be_key = is_new and (type(value) is int or (len(value) in (24, 32, 36) and " " not in value))
            if may_be_key or _IS_REFERENCE(name):
                found.append(str(value).encode())
        if len(found) >= _MAX_NAMES:
            break
    return found
