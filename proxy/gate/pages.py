"""Finds the ids, and the way to the next page, in an API's own JSON list. No I/O."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import ijson

from proxy.gate.lists import ListError

_MAX_VALUE_BYTES = 16 * 2**20
_MAX_DEPTH = 64
_SCALARS = ("string", "number")
# These are matched against a field's dotted path, in lower case and without `_` or `-`.
_NEXT = re.compile(r"(.*\.)?next(page)?(url|link|\.href)?")
_MORE = re.compile(r"(.*\.)?(has(more|next(page)?)|(more|truncated)|next.*|.*(continuation|page)token)")
_TOTAL = re.compile(r"((meta|page|paging|pagination)\.)*(count|total(count|items|elements|results|docs)?)")


class PageFormat(NamedTuple):
    """Where a page has what. Those that are None are looked for."""

    id_fields: Sequence[str] = ("id",)
    items: str | None = None
    next_field: str | None = None
    next_param: str | None = None


class Page:
    """Parses one page as it arrives. A lost id is a false 404, so what is in doubt is included or refused."""

    def __init__(self, format: PageFormat) -> None:
        self._format = format
        self._events = ijson.sendable_list()
        self._parser = ijson.parse_coro(self._events)
        self._unparsed = self._depth = self._array_depth = 0
        self._array: str | None = None
        """The array that the parser is in, unless that is itself inside an array."""
        self._parts: dict[str, str | None] = {}
        self._lacking: Counter[str] = Counter()
        self.arrays: Counter[str] = Counter()
        """The number of ids in each array."""
        self.next: str | None = None
        self.more: str | None = None
        """A field that tells of further pages."""
        self.total = 0

    def feed(self, data: bytes) -> list[str]:
        """The ids that this much of the page completes. No data is the end."""
        try:
            self._parser.send(data) if data else self._parser.close()
        except ijson.JSONError, ValueError, ArithmeticError:
            raise ListError("its JSON is cut off or damaged") from None
        self._unparsed = 0 if self._events else self._unparsed + len(data)
        if self._unparsed > _MAX_VALUE_BYTES:
            raise ListError(f"it has a value of over {_MAX_VALUE_BYTES >> 20} MiB")
        ids: list[str] = []
        for path, kind, value in self._events:
            self._take(path, kind, value, ids)
        self._events.clear()
        if not data:
            self._check()
        return ids

    def _take(self, path: str, kind: str, value: Any, ids: list[str]) -> None:
        if kind in ("start_map", "start_array"):
            self._depth += 1
            if self._depth > _MAX_DEPTH:
                raise ListError(f"its JSON is nested over {_MAX_DEPTH} deep")
            if kind == "start_array" and self._array is None:
                self._enter(path)
        elif kind in ("end_map", "end_array"):
            self._depth -= 1
            if self._array is not None and self._depth < self._array_depth:
                self._array = None
            elif self._array in self.arrays and self._depth == self._array_depth:
                self._end_item(ids)
        elif self._array is None:
            self._envelope(path, kind, value)
        elif kind in _SCALARS and path in self._parts:
            self._parts[path] = str(value)
        elif (
            kind in _SCALARS
            and self._depth == self._array_depth
            and self._array == (self._format.items or "")
        ):
            self.arrays[self._array] += 1
            ids.append(str(value))

    def _enter(self, array: str) -> None:
        self._array, self._array_depth, self._parts = array, self._depth, {}
        if self._format.items in (None, array):
            self.arrays[array] += 0
            stem = f"{array}.item." if array else "item."
            self._parts = dict.fromkeys(stem + field for field in self._format.id_fields)

    def _end_item(self, ids: list[str]) -> None:
        assert self._array is not None
        parts = [part for part in self._parts.values() if part is not None]
        if len(parts) == len(self._parts):
            self.arrays[self._array] += 1
            ids.append("/".join(parts))
        else:
            self._lacking[self._array] += 1
        self._parts = dict.fromkeys(self._parts)

    def _envelope(self, path: str, kind: str, value: Any) -> None:
        if kind == "map_key" or not value:
            return
        name = re.sub("[_-]", "", path.lower())
        guesses = self._format.next_field is None
        is_link = guesses and _NEXT.fullmatch(name) and re.match("https?:|[/?]", str(value))
        if is_link or path == self._format.next_field:
            self.next = str(value)
        elif _TOTAL.fullmatch(name) and kind == "number":
            self.total = max(self.total, int(value))
        elif _MORE.fullmatch(name) and (guesses or value is True):
            self.more = path

    def _check(self) -> None:
        if not self.arrays:
            raise ListError(f"it is a JSON object without the array {self._format.items or 'of items'}")
        # Beside the items there may be arrays of other things, such as links.
        for array, lacking in self._lacking.items():
            if self.arrays[array] or not self.arrays.total():
                fields = " or ".join(self._format.id_fields)
                raise ListError(f"{lacking} of its objects lack {fields}; gate.id_field names the id's field")
