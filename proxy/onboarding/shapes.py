"""Infers an API's endpoints from all the paths in a log."""

import re
from collections.abc import Iterator, Sequence

from proxy.onboarding.templates import literal
from proxy.onboarding.uncached import MOUNT, is_telling, why_uncached_below
from proxy.rules.endpoints import MAX_DEPTH, MAX_NAMES, VARIABLE, shape

# So many names after one prefix are ids, such as slugs. An API has more collections than that at its top.
_SLUGS, _SLUGS_AT_TOP = 20, 200
_MAX_NODES = 20_000
_REST = b"*/"

_SUFFIX = re.compile(rb"(\.(json|xml|csv|html|txt|rss|atom|pdf|png|jpe?g|svg|css|js)|:[a-z]{1,32})\Z")
_is_short_word = re.compile(rb"[a-z.][\w.-]{0,19}").fullmatch


class _Node:
    """A prefix of paths. A child's name is a segment, or `VARIABLE` and the segment's suffix."""

    __slots__ = ("at_top", "children", "is_end", "is_varied")

    def __init__(self, at_top: bool) -> None:
        self.children: dict[bytes, _Node] = {}
        self.at_top, self.is_end, self.is_varied = at_top, False, False

    def child(self, name: bytes) -> _Node:
        if name in self.children:
            return self.children[name]
        if self.is_varied and not _stays(name):
            name = _variable(name)
        if name not in self.children:
            self.children[name] = _Node(MOUNT.fullmatch(name.decode()) is not None)
        return self.children[name]

    def absorb(self, other: _Node) -> None:
        self.is_end |= other.is_end
        self.is_varied |= other.is_varied
        for name, child in other.children.items():
            self.child(name).absorb(child)

    def merge_slugs(self) -> int:
        """Turns crowds of names into a variable, here and below. Gives the number of nodes left."""
        names = [name for name in self.children if not _stays(name)]
        if len(names) <= MAX_NAMES:  # a name with ids below it is a collection
            names = [name for name in names if VARIABLE not in self.children[name].children]
        if self.is_varied or len(names) >= (_SLUGS_AT_TOP if self.at_top else _SLUGS):
            self.is_varied = True
            for name in names:
                slug = self.children.pop(name)
                self.child(name).absorb(slug)
        return 1 + sum(child.merge_slugs() for child in self.children.values())


class PathTree:
    """Collects paths that the origin answered, in bounded memory, and gives the route paths that fit them."""

    def __init__(self) -> None:
        self._root = _Node(at_top=True)
        self._room = _MAX_NODES

    def add(self, segments: Sequence[bytes]) -> None:
        node = self._root
        for segment in segments[:MAX_DEPTH]:
            if (child := node.children.get(VARIABLE if segment.isdigit() else segment)) is None:
                varies = node.is_varied and not is_telling(segment)
                name = _variable(segment) if varies else _name(segment, node.at_top)
                self._room -= name not in node.children
                child = node.child(name)
            node = child
        (node.child(_REST) if len(segments) > MAX_DEPTH else node).is_end = True
        if self._room <= 0:
            self._room = _MAX_NODES
            while self._root.merge_slugs() > _MAX_NODES:
                _vary_widest(self._root)

    def templates(self) -> Iterator[str]:
        self._root.merge_slugs()
        return _templates(self._root, "")


def _vary_widest(root: _Node) -> None:
    """Makes room in a tree that has no crowd anywhere: the first level with several names loses them."""
    level = [root]
    while level and not any(len(node.children) > 1 and not node.is_varied for node in level):
        level = [child for node in level for child in node.children.values()]
    for node in level:
        node.is_varied = True
    if not level:
        root.children.clear()


def _name(segment: bytes, at_top: bool) -> bytes:
    if segment.isdigit():
        return VARIABLE
    # At the top, `i18n` or `k8s` is a name although it looks like an id.
    is_name = shape([_SUFFIX.sub(b"", segment) or segment]) != (VARIABLE,) or (
        at_top and _is_short_word(segment)
    )
    return segment if is_name else _variable(segment)


def _variable(name: bytes) -> bytes:
    return VARIABLE + (suffix[0] if (suffix := _SUFFIX.search(name)) else b"")


def _stays(name: bytes) -> bool:
    return name.startswith(VARIABLE) or is_telling(name)


def _templates(node: _Node, prefix: str) -> Iterator[str]:
    if node.is_end:
        yield prefix or "/"
    for name, child in node.children.items():
        if name == _REST:
            yield prefix + "/{rest:path}"
        elif name.startswith(VARIABLE):
            collection = re.sub(r"\{.*|s$", "", prefix.rpartition("/")[2])
            parameter = f"{collection}_id" if child.children and collection else "id"
            yield from _templates(child, f"{prefix}/{{{parameter}}}{name[1:].decode()}")
        elif child.children and why_uncached_below(name.decode()):
            yield f"{prefix}/{literal(name)}/{{rest:path}}"  # what follows may be a secret
        else:
            yield from _templates(child, f"{prefix}/{literal(name)}")
