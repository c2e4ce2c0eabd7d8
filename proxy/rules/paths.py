"""Readings of a path, and matching them against many patterns at once."""

import sys
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any, Protocol
from urllib.parse import unquote_to_bytes

from proxy.config.paths import PARAMETER

# Origins differ on these bytes and on these segments.
_DOUBTFUL_BYTES = b"%;\\"
_DOUBTFUL_SEGMENTS = (b"", b".", b"..")
_LOWER_CASE = bytes(range(256)).lower()
# Stands for any text in a parameter's place, as no pattern spells it.
_ANYTHING = b"\0"
_NO_PATTERN = sys.maxsize
# The work that a matcher may spend on its tables: this much, and so much more for each segment of a pattern.
_TABLE_BUDGET, _TABLE_BUDGET_PER_SEGMENT = 50_000, 8


def split(path: bytes) -> list[bytes]:
    """The segments of a path. A trailing slash adds none."""
    segments = path.split(b"/")
    return segments[1:] if segments[-1] else segments[1:-1]


def literal_reading(path: bytes) -> list[bytes]:
    """As an origin reads it that splits first and cleans up nothing."""
    return [unquote_to_bytes(segment) for segment in split(path)]


def lenient_reading(path: bytes) -> list[bytes]:
    """As an origin reads it that decodes first and cleans up everything."""
    segments: list[bytes] = []
    for segment in unquote_to_bytes(path).replace(b"\\", b"/").split(b"/"):
        segment = segment.partition(b";")[0]
        if segment == b"..":
            del segments[-1:]
        elif segment not in _DOUBTFUL_SEGMENTS:
            segments.append(segment)
    return segments


class Pattern:
    """A path with parameters: `{name}`, `{name:path}`, or `{name}` with text around it, as in `{id}.json`."""

    def __init__(self, text: str) -> None:
        self.literals: list[bytes | None] = []
        """Each segment in lower case, or None for one with a parameter. `{name:path}` is not among them."""
        self.parameters: dict[str, slice] = {}
        """The segments that hold each parameter."""
        self.affixes: dict[int, tuple[bytes, bytes]] = {}
        """The text before and after a parameter, by its segment, where there is any."""
        self.open_ended = False
        self._written = literal_reading(text.encode())
        for index, segment in enumerate(split(text.encode())):
            before, *parameter = PARAMETER.split(segment.decode())
            if not parameter:
                self.literals.append(self._written[index].lower())
                continue
            name, rest, after = parameter
            self.parameters[name] = slice(index, None if rest else index + 1)
            if rest:
                self.open_ended = True
            else:
                self.literals.append(None)
            if before or after:
                self.affixes[index] = unquote_to_bytes(before), unquote_to_bytes(after)

    def matches(self, segments: Sequence[bytes]) -> bool:
        if len(segments) != len(self.literals) and not (
            self.open_ended and len(segments) > len(self.literals)
        ):
            return False
        return all(
            literal in (None, s.lower()) for literal, s in zip(self.literals, segments, strict=False)
        ) and all(
            _ends(segments[index].lower(), len(before), len(after)) == (before.lower(), after.lower())
            for index, (before, after) in self.affixes.items()
        )

    def text(self, name: str, segments: Sequence[bytes]) -> bytes:
        """A parameter's text in a path's segments. A segment that lacks the affixes is taken whole."""
        place = self.parameters[name]
        text = b"/".join(segments[place])
        if self.affixes and place.start in self.affixes:
            before, after = self.affixes[place.start]
            if _ends(text.lower(), len(before), len(after)) == (before.lower(), after.lower()):
                return text[len(before) : len(text) - len(after)]
        return text

    def fill(self, values: Mapping[str, bytes], segments: Sequence[bytes] | None = None) -> list[bytes]:
        """The pattern's own segments, or those of a path that matches, with these parameters set."""
        filled = list(self._written if segments is None else segments)
        for name, value in values.items():
            place = self.parameters[name]
            before, after = self.affixes.get(place.start, (b"", b""))
            filled[place] = value.split(b"/") if place.stop is None else [before + value + after]
        return filled

    def without_affixes(self, segments: Sequence[bytes]) -> list[bytes]:
        """The path of the item itself: `/products/7` for `/products/7.json` or `/products/7:archive`."""
        bare = list(segments)
        for name, place in self.parameters.items():
            if place.start in self.affixes:
                bare[place] = [self.text(name, segments)]
        return bare

    def examples(self) -> list[list[bytes]]:
        """Paths so general that another pattern matches them all only if it matches all of this one's."""
        shortest = self.fill(dict.fromkeys(self.parameters, _ANYTHING))[: len(self.literals)]
        return [shortest, [*shortest, *[_ANYTHING] * 32]] if self.open_ended else [shortest]


def _ends(segment: bytes, before: int, after: int) -> tuple[bytes, bytes] | None:
    """The first and last bytes of a segment, if that leaves some between them for a parameter."""
    end = len(segment) - after
    return (segment[:before], segment[end:]) if before < end else None


class _Node:
    """A node in the trie of all patterns, with an edge for each segment."""

    __slots__ = ("by_affixes", "by_literal", "parameter", "rank", "rest")

    def __init__(self) -> None:
        self.by_literal: dict[bytes, _Node] = {}
        self.by_affixes: dict[tuple[int, int], dict[tuple[bytes, bytes], _Node]] = {}
        """First by their lengths, so that a segment costs one look-up for each pair of lengths."""
        self.parameter: _Node | None = None
        self.rest: _Node | None = None
        self.rank = _NO_PATTERN
        """The first pattern that ends here."""

    def add(self, pattern: Pattern, rank: int) -> _Node:
        """Gives the node at which the pattern's segments end."""
        node = self
        for index, literal in enumerate(pattern.literals):
            if literal is not None:
                node = node.by_literal.setdefault(literal, _Node())
            elif index in pattern.affixes:
                before, after = pattern.affixes[index]
                alike = node.by_affixes.setdefault((len(before), len(after)), {})
                node = alike.setdefault((before.lower(), after.lower()), _Node())
            else:
                node.parameter = node.parameter or _Node()
                node = node.parameter
        node.rank = min(node.rank, rank)
        if pattern.open_ended and node.rest is None:
            node.rest = rest = _Node()
            rest.rest, rest.rank = rest, rank
        return node


def _step(nodes: frozenset[_Node], segment: bytes) -> frozenset[_Node]:
    """Where a segment in lower case leads from these nodes."""
    reached: list[_Node | None] = []
    for node in nodes:
        reached += (node.by_literal.get(segment), node.parameter, node.rest)
        for (before, after), alike in node.by_affixes.items():
            if ends := _ends(segment, before, after):
                reached.append(alike.get(ends))
    return frozenset(filter(None, reached))


class _Table(Protocol):
    def get(self, segment: bytes, otherwise: Any, /) -> Any: ...


class _State[T]:
    __slots__ = ("by_literal", "by_plain", "otherwise", "value")

    by_literal: _Table
    by_plain: _Table
    """The same, but with None for the doubtful segments."""
    otherwise: _State[T] | None
    value: T


class _TrieTable[T]:
    """Answers in place of a state's table by looking in the trie. Tables need no test for it that way."""

    __slots__ = ("_matcher", "_nodes", "_refused")

    def __init__(self, matcher: Matcher[T], nodes: frozenset[_Node], refused: tuple[bytes, ...]) -> None:
        self._matcher, self._nodes, self._refused = matcher, nodes, refused

    def get(self, segment: bytes, otherwise: object, /) -> _State[T] | None:
        return None if segment in self._refused else self._matcher._state(_step(self._nodes, segment))


class Matcher[T]:
    """Finds the first matching pattern in one step per segment, however many patterns there are.

    It is the subset construction: a state stands for the nodes of the trie that some segments lead to, and
    has a table of the next states. Overlapping patterns can have exponentially many states, so tables are
    built only within a budget. Beyond it, and where a segment may have affixes, a step looks in the trie.
    """

    def __init__(self, patterns: Sequence[tuple[Pattern, T]], default: T) -> None:
        root = _Node()
        self._values = {_NO_PATTERN: default}
        self._ends: list[_Node] = []
        for rank, (pattern, value) in enumerate(patterns):
            self._ends.append(root.add(pattern, rank))
            self._values[rank] = value
        self._states: dict[frozenset[_Node], _State[T]] = {}
        self._waiting: deque[frozenset[_Node]] = deque()
        self._start = self._kept(frozenset([root]))
        budget = _TABLE_BUDGET + _TABLE_BUDGET_PER_SEGMENT * sum(len(p.literals) for p, _ in patterns)
        while self._waiting:
            nodes = self._waiting.popleft()
            edges = sum(len(n.by_literal) + sum(map(len, n.by_affixes.values())) for n in nodes)
            if (cost := (edges + 1) * len(nodes)) <= budget:
                budget -= cost
                self._tabulate(nodes)

    def find(self, segments: Sequence[bytes]) -> T:
        state = self._start
        for segment in segments:
            state = state.by_literal.get(segment.lower(), state.otherwise)
        return state.value

    def find_plain(self, path: bytes) -> tuple[T, list[bytes]] | None:
        """The value and the segments, unless the path may have more than one reading."""
        lowered = path.translate(_LOWER_CASE, _DOUBTFUL_BYTES)
        segments = lowered.split(b"/")
        if segments.pop(0) or not segments:
            return None
        if not segments[-1]:
            del segments[-1]
        state = self._start
        for segment in segments:
            if (following := state.by_plain.get(segment, state.otherwise)) is None:
                return None
            state = following
        if lowered == path:
            return state.value, segments
        return (state.value, split(path)) if len(lowered) == len(path) else None

    def dismantle(self) -> None:
        """Frees it piece by piece, which the garbage collector would do in one long pause, or never."""
        while self._states:
            state = self._states.popitem()[1]
            del state.by_literal, state.by_plain, state.otherwise, state.value
        while self._ends:
            if rest := self._ends.pop().rest:
                rest.rest = None
        while self._values:
            self._values.popitem()

    def _state(self, nodes: frozenset[_Node]) -> _State[T]:
        """A state that is not kept lasts for one step, so no traffic makes the matcher grow."""
        if (state := self._states.get(nodes)) is None:
            state = _State()
            state.value = self._values[min((node.rank for node in nodes), default=_NO_PATTERN)]
            state.by_literal = _TrieTable(self, nodes, ())
            state.by_plain = _TrieTable(self, nodes, _DOUBTFUL_SEGMENTS)
            state.otherwise = None
        return state

    def _kept(self, nodes: frozenset[_Node]) -> _State[T]:
        if nodes not in self._states:
            self._states[nodes] = self._state(nodes)
            self._waiting.append(nodes)
        return self._states[nodes]

    def _tabulate(self, nodes: frozenset[_Node]) -> None:
        state = self._states[nodes]
        state.otherwise = self._kept(
            frozenset(filter(None, (to for n in nodes for to in (n.parameter, n.rest))))
        )
        table = {literal: self._kept(_step(nodes, literal)) for node in nodes for literal in node.by_literal}
        affixes = [ends for node in nodes for alike in node.by_affixes.values() for ends in alike]
        for before, after in affixes:
            self._kept(_step(nodes, before + _ANYTHING + after))
        if not affixes:
            state.by_literal, state.by_plain = table, {**table, **dict.fromkeys(_DOUBTFUL_SEGMENTS)}
