"""How entries and changes are written in Redis, and under which names. Each format has a version."""

from hashlib import blake2b
from math import isfinite
from urllib.parse import quote_from_bytes

import msgspec
from msgspec.structs import astuple
from xxhash import xxh3_64_digest

from proxy.model import Change, Entry, Terms
from proxy.rules.keys import base_key

ENTRY_FORMAT = b"SWE1"
CHANGE_FORMAT = b"SWC1"
IDENTITY_SIZE = 12
"""An entry starts with its format and checksum, which together tell it from any other."""

_SHARED_FIELDS = Entry.__struct_fields__.index("stamp")
_UNREADABLE = (msgspec.DecodeError, ValueError, RecursionError)
_encode = msgspec.msgpack.Encoder().encode
_decode_entry = msgspec.msgpack.Decoder(tuple[int, int, Entry]).decode
_decode_change = msgspec.msgpack.Decoder(Change).decode


def entry_name(prefix: str, id: bytes | None, terms: Terms, key: bytes) -> str:
    """`prefix` is `namespace:route`. The braces keep a key's variants and leases in one Cluster slot."""
    base = base_key(key)
    digest = blake2b(
        b"%b%b %b" % (terms.fingerprint, terms.version.encode(), base), digest_size=16
    ).hexdigest()
    readable = "-" if id is None else id.decode() if id.isalnum() else quote_from_bytes(id, "")
    name = f"{prefix}:{readable}:{{{digest}}}"
    return name if len(base) == len(key) else f"{name}:{key[len(base) :].hex()}"


def encode_entry(epoch: int, sequence: int, entry: Entry) -> bytes:
    content = _encode((epoch, sequence, astuple(entry)[:_SHARED_FIELDS]))
    return b"".join((ENTRY_FORMAT, xxh3_64_digest(content), content))


def decode_entry(value: bytes) -> tuple[int, int, Entry] | None:
    content = memoryview(value)[IDENTITY_SIZE:]
    if value[:IDENTITY_SIZE] != ENTRY_FORMAT + xxh3_64_digest(content):
        return None
    try:
        decoded = _decode_entry(content)
    except _UNREADABLE:
        return None
    return decoded if _is_sound(decoded[2]) else None


def _is_sound(entry: Entry) -> bool:
    """The checksum shows that nothing was damaged, not that its writer was right."""
    times = (
        entry.fetched + entry.born + entry.refresh_at + entry.expires + entry.revalidate_for + entry.error_for
    )
    if entry.stamp or entry.uses or entry.route is not None:
        return False
    if not isfinite(times + sum(entry.terms.lifetimes)):
        return False
    return bool(entry.vary) or (
        entry.head.startswith(b"HTTP/1.1 %d " % entry.status) and entry.head.endswith(b"\r\n")
    )


def encode_change(change: Change) -> bytes:
    return CHANGE_FORMAT + _encode(change)


def decode_change(record: bytes, now: float) -> Change:
    """A record that cannot be read may have said anything, so it counts as a loss."""
    try:
        if record.startswith(CHANGE_FORMAT):
            change = _decode_change(record[len(CHANGE_FORMAT) :])
            if isfinite(change.at + change.lag):
                return change
    except _UNREADABLE:
        pass
    return Change(now, lost=True)
