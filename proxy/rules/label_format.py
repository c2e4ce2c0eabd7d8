"""How a label is made from text. Labels are stored in Redis, so this is part of the stored formats.

A label is even and fits a signed 64-bit integer; the index files soft purges under the odd neighbour.
"""

from collections.abc import Iterable

from xxhash import xxh3_64_intdigest

from proxy.outcomes import EndedBy
from proxy.rules.ids import canonical_uuid

_RULES = (
    EndedBy.ANCESTOR,
    EndedBy.BELOW,
    EndedBy.OBJECT,
    EndedBy.LARGE_BODY,
    EndedBy.LIST,
    EndedBy.CREATION,
    EndedBy.USER,
    EndedBy.ROUTE,
)
_NUMBERS = {rule: number for number, rule in enumerate(_RULES)}


def label(*parts: bytes) -> int:
    return xxh3_64_intdigest(b"\0".join(parts)) >> 2 << 1


def rule_label(rule: EndedBy, text: bytes) -> int:
    """A label that shows which rule made it. These are negative, and no others are."""
    return -(xxh3_64_intdigest(text) >> 6 << 4 | _NUMBERS[rule] << 1)


def rule_labels(rule: EndedBy, texts: Iterable[bytes]) -> list[int]:
    """`rule_label` for each text, in a third of the time."""
    offset = 15 - (_NUMBERS[rule] << 1)
    return [offset - (digest >> 2 | 15) for digest in map(xxh3_64_intdigest, texts)]


def rule_of(label: int) -> EndedBy | None:
    return _RULES[-label >> 1 & 7] if label < 0 else None


def spelling(text: bytes) -> bytes:
    """One form for all spellings of a number, a UUID or a word."""
    if text.isdigit():
        return text.lstrip(b"0")
    if text[:2] == b"-0":
        return b"-" + text[1:].lstrip(b"0")
    return (len(text) >= 32 and canonical_uuid(text)) or text.lower()
