"""A message's header section, with its names and values apart.

Origins and clients send the same few lists of names over and over. What follows from such a list is worked
out once, so a message with twenty headers costs little more than one with three.
"""

from collections.abc import Callable
from functools import partial

from msgspec import Struct

from proxy.model import Fields
from proxy.rules.fields import Headers, Pick, picker
from proxy.rules.memo import Memo

NameTest = Callable[[bytes], object]
"""Takes a name in lower case. Its answers are remembered, so it has to be a constant."""


class Layout:
    """A list of header names."""

    __slots__ = ("form", "is_unique", "lowered", "names", "without")

    def __init__(self, names: tuple[bytes, ...]) -> None:
        self.names, self.lowered = names, tuple(map(bytes.lower, names))
        self.is_unique = len(set(self.lowered)) == len(names)
        self.form = b"".join([name.replace(b"%", b"%%") + b": %b\r\n" for name in names])
        self.without = Memo(partial(_without, names), 16)
        """The names that fail a test, and how to take their values. None if no name passes it."""


def _without(names: tuple[bytes, ...], test: NameTest) -> tuple[Layout, Pick] | None:
    pick = picker([place for place, name in enumerate(names) if not test(name.lower())])
    return None if pick(names) == names else (Layout(pick(names)), pick)


LAYOUTS = Memo(Layout, 256, lambda names: len(names) <= 64 and sum(map(len, names)) <= 2048)


class Section(Struct, gc=False):
    """Header fields, in their order and spelling."""

    layout: Layout
    values: tuple[bytes, ...]

    @classmethod
    def of(cls, fields: Fields) -> Section:
        names, values = zip(*fields, strict=True) if fields else ((), ())
        return cls(LAYOUTS[names], values)

    @property
    def pairs(self) -> list[tuple[bytes, bytes]]:
        return list(zip(self.layout.names, self.values, strict=True))

    def headers(self) -> Headers:
        if not self.layout.is_unique:
            return Headers(self.pairs)
        headers = Headers.__new__(Headers)
        headers.update(zip(self.layout.lowered, self.values))  # noqa: B905 (`strict` doubles the cost)
        return headers

    def without(self, test: NameTest) -> Section:
        """Itself, if no name passes the test."""
        rest = self.layout.without[test]
        return self if rest is None else Section(rest[0], rest[1](self.values))

    def lines(self) -> bytes:
        return self.layout.form % self.values
