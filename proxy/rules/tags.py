"""Tags: labels that the configuration or the origin chooses."""

import re
from collections.abc import Callable, Iterable, Sequence
from itertools import islice, product
from typing import Any, NamedTuple
from urllib.parse import unquote_to_bytes

from proxy.config.routes import PLACEHOLDER
from proxy.rules.documents import scalars_at
from proxy.rules.fields import Headers
from proxy.rules.label_format import label, spelling
from proxy.rules.reads import query_values
from proxy.rules.routes import Route

MAX_TAGS = 256

_QUOTED = re.compile(rb'"((?:[^"\\]|\\.)*)"?|([^\s,;"]+)')
_ESCAPE = re.compile(rb"\\(.)")


class TagValues(NamedTuple):
    """What the placeholders in a route's `tags` and `invalidates` are filled from."""

    route: Route
    segments: Sequence[bytes]
    id: bytes | None
    query: bytes = b""
    user: bytes | None = None
    reply: Any = None
    """The parsed JSON of the response."""

    def of(self, name: str) -> list[bytes]:
        source, _, field = name.partition(".")
        pattern = self.route.pattern
        if field:
            return (
                scalars_at(self.reply, field)
                if source == "reply"
                else query_values(self.query, field.encode()) or [b""]
            )
        if self.id is not None and (
            name == self.route.id_parameter or (name == "id" and name not in pattern.parameters)
        ):
            return [self.id]
        if name in pattern.parameters:
            return [pattern.text(name, self.segments)] if self.segments else []
        return [self.user] if name == "user" and self.user is not None else []


def named(texts: Iterable[bytes]) -> list[int]:
    """Each tag as written and percent-decoded, as origins build tags from either form of an id."""
    forms = (form for text in texts for form in dict.fromkeys([text, unquote_to_bytes(text)]))
    return [label(b"tag", *map(spelling, form.split(b":"))) for form in forms]


def of_entry(values: TagValues) -> list[int]:
    """The route's tags. Each also stands for its family, for a write that cannot tell which member it hit."""
    found = []
    for template in values.route.settings.tags:
        filled = _filled(template, values)
        found += named(filled or ())
        if "{" in template:
            found.append(_family(b"any", template))
        if filled is None or (values.reply is None and "{reply." in template):
            found.append(_family(b"unknown", template))
    return found


def of_write(values: TagValues) -> list[int]:
    """The route's `invalidates`."""
    found = []
    for template in values.route.settings.invalidates:
        filled = _filled(template, values)
        found += named(filled or ())
        if not filled and ("{reply." in template or "{user}" in template):
            found.append(_family(b"any", template))
        elif "{" in template:
            found.append(_family(b"unknown", template))
    return found


def _filled(template: str, values: TagValues) -> list[bytes] | None:
    """A tag for each combination of the placeholders' values, or None if those are too many."""
    pieces = PLACEHOLDER.split(template)
    choices = [values.of(piece) if index % 2 else [piece.encode()] for index, piece in enumerate(pieces)]
    filled = [*map(b"".join, islice(product(*map(dict.fromkeys, choices)), MAX_TAGS + 1))]
    return filled if len(filled) <= MAX_TAGS else None


def _family(which: bytes, template: str) -> int:
    """`brand:{id}` and `brand:{reply.brand.id}` are of one family."""
    return label(b"family", which, template.partition("{")[0].lower().encode())


def shown(values: TagValues) -> list[str]:
    """The route's tags as text. One whose values are not at hand stays as it is written."""
    templates = values.route.settings.tags
    return [
        tag.decode(errors="replace") for each in templates for tag in _filled(each, values) or [each.encode()]
    ]


def groups(value: bytes) -> list[int]:
    return named(_strings(value))


def _strings(value: bytes) -> list[bytes]:
    """The tags in a list of strings (RFC 9875). Unquoted ones count too: a missed purge is worse."""
    return [_ESCAPE.sub(rb"\1", quoted) or bare for quoted, bare in _QUOTED.findall(value)]


_SPLITTERS: dict[bytes, Callable[[bytes], list[bytes]]] = {
    b"cache-groups": _strings,
    b"surrogate-key": lambda value: value.replace(b", ", b" ").split(),
    b"cache-tag": lambda value: [name.strip() for name in value.split(b",")],
    # API Platform separates them by commas, and Drupal by spaces.
    b"cache-tags": lambda value: value.replace(b",", b" ").split(),
}
_TAGGING = frozenset(_SPLITTERS)


def of_response(headers: Headers) -> list[int]:
    return [] if _TAGGING.isdisjoint(headers) else named(stated(headers))


def stated(headers: Headers) -> list[bytes]:
    """The tags that the origin gave a response."""
    return [tag for name, split in _SPLITTERS.items() if name in headers for tag in split(headers[name])]
