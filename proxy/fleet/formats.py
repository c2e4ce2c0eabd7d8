"""How entries and changes are written in Redis, and under which names. Each format has a version."""

import re
import struct
from hashlib import blake2b
from math import isfinite
from operator import attrgetter
from urllib.parse import quote_from_bytes

import msgspec
from msgspec.structs import astuple
from xxhash import xxh3_64_digest

from proxy.model import Change, Entry, StorageRules, pack_labels
from proxy.outcomes import Failed, LeaseEnd, NotStored, Retry, Uncacheable
from proxy.rules.keys import base_key

ENTRY_FORMAT = b"SWE1"
CHANGE_FORMAT = b"SWC1"
IDENTITY_SIZE = 12
"""An entry starts with its format and checksum, which together tell it from any other."""
NOT_SHARED = Retry(in_redis=False)
# The format has no field for `NotStored.lasting`. These reasons, and no others, stand for False.
_PASSING = (Uncacheable.HEAD, Uncacheable.BUFFERS_FULL, Uncacheable.UNREAD)
_REASONS = {f"private:{reason}": NotStored(reason, reason not in _PASSING) for reason in Uncacheable}


class _WireEntry(msgspec.Struct, array_like=True, gc=False):
    """The fields of SWE1, in order. `Entry` begins with the same ones, and may add any after them."""

    status: int
    head: bytes
    body: bytes
    key: bytes
    rules: tuple[bytes, str, tuple[float, ...]]
    labels: tuple[int, ...]
    fetched: float
    born: float
    refresh_at: float
    expires: float
    revalidate_for: float
    error_for: float
    not_found: bool
    etag: bytes
    vary: tuple[bytes, ...]
    envelope: bytes


_wire_fields = attrgetter(*_WireEntry.__struct_fields__)
_UNREADABLE = (msgspec.DecodeError, ValueError, RecursionError)
_encode = msgspec.msgpack.Encoder().encode
_decode_entry = msgspec.msgpack.Decoder(tuple[int, int, _WireEntry]).decode
_decode_change = msgspec.msgpack.Decoder(Change).decode


def entry_name(prefix: str, id: bytes | None, rules: StorageRules, key: bytes) -> str:
    """`prefix` is `namespace:route`. The braces keep a key's variants and leases in one Cluster slot."""
    base = base_key(key)
    digest = blake2b(
        b"%b%b %b" % (rules.fingerprint, rules.version.encode(), base), digest_size=16
    ).hexdigest()
    readable = "-" if id is None else id.decode() if id.isalnum() else quote_from_bytes(id, "")
    name = f"{prefix}:{readable}:{{{digest}}}"
    return name if len(base) == len(key) else f"{name}:{key[len(base) :].hex()}"


def encode_entry(epoch: int, sequence: int, entry: Entry) -> bytes:
    content = _encode((epoch, sequence, _wire_fields(entry)))
    return b"".join((ENTRY_FORMAT, xxh3_64_digest(content), content))


def decode_entry(value: bytes) -> tuple[int, int, Entry] | None:
    content = memoryview(value)[IDENTITY_SIZE:]
    if value[:IDENTITY_SIZE] != ENTRY_FORMAT + xxh3_64_digest(content):
        return None
    try:
        epoch, sequence, wire = _decode_entry(content)
        packed = pack_labels(wire.labels)
    except (*_UNREADABLE, struct.error):
        return None
    entry = Entry(*astuple(wire))
    entry.rules, entry.packed_labels = StorageRules(*wire.rules), packed
    return (epoch, sequence, entry) if _is_sound(wire) else None


def _is_sound(wire: _WireEntry) -> bool:
    """The checksum shows that nothing was damaged, not that its writer was right."""
    times = wire.fetched + wire.born + wire.refresh_at + wire.expires + wire.revalidate_for + wire.error_for
    has_head = wire.head.startswith(b"HTTP/1.1 %d " % wire.status) and wire.head.endswith(b"\r\n")
    return isfinite(times + sum(wire.rules[2])) and (has_head or bool(wire.vary))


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


def encode_lease_end(end: LeaseEnd) -> str:
    if isinstance(end, Retry):
        return "again" if end.in_redis else "unshared"
    if isinstance(end, Failed):
        return f"failed:{end.status or end.error}"
    return f"private:{end.reason if end.lasting or end.reason in _PASSING else Uncacheable.UNREAD}"


def decode_lease_end(text: str) -> LeaseEnd:
    """After an end that this release does not know, each pod fetches for itself and remembers nothing."""
    if failed := re.fullmatch("failed:(?:([1-9][0-9][0-9])|([a-z_]+))", text):
        return Failed(int(failed[1] or 0), failed[2] or "")
    return Retry() if text == "again" else _REASONS.get(text, NOT_SHARED)
