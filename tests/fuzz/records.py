"""Entries and changes as read from Redis: as they come, and behind a valid format mark and checksum."""

from msgspec.structs import replace
from xxhash import xxh3_64_digest

from proxy.fleet import formats
from proxy.local.invalidations import InvalidationIndex
from proxy.local.memory import Memory
from proxy.model import Change
from proxy.rules.entries import make_entry, validators, vary_marker
from proxy.rules.freshness import Lifetime
from proxy.service.replies import from_entry
from tests.fuzz.messages import NOW, fetched, read_of

_READS = [read_of(b"/ttl", fields) for fields in ([], [(b"If-None-Match", b"*")], [(b"Range", b"bytes=1-2")])]
_ENTRY = make_entry(_READS[0], fetched([(b"ETag", b'"a"')]), b"", "ok", Lifetime(0, 60, 5, 5, True), [2])
_ENTRY.expires = _ENTRY.refresh_at = NOW + 60  # without the random jitter
_CHANGES = [
    Change(NOW, labels=_ENTRY.labels, lag=1.0, ids=(("product", b"7"),), unsure=("product",)),
    Change(
        NOW, labels=_ENTRY.labels, soft=True, published="product", enabled=False, released=("lease", "stored")
    ),
]


def _stored(entry=_ENTRY, **changes):
    return formats.encode_entry(1, 2, replace(entry, **changes))[formats.IDENTITY_SIZE :]


SEEDS = [
    _stored(),
    _stored(vary_marker(_ENTRY, (b"a",))),
    *(formats.encode_change(change).removeprefix(formats.CHANGE_FORMAT) for change in _CHANGES),
]
_NAN, _INFINITY = b"\xcb\x7f\xf8" + bytes(6), b"\xcb\x7f\xf0" + bytes(6)
WORDS = [
    _NAN,
    _INFINITY,
    b"\xcf" + b"\xff" * 8,
    b"\xa1\xff",
    b"\x91" * 32,
    b"\x90",
    b"\xc0",
    b"\xc4\x00",
    b"\r\n",
]
FINDINGS = [
    b"\x82\xa2at\x01\xa1x" + b"\x91" * 3000 + b"\x01",
    b"\x81\xa2at" + _NAN,
    _stored(head=b"junk"),
    _stored(status=404),
    _stored(born=float("nan")),
    _stored(expires=float("inf")),
    _stored(rules=replace(_ENTRY.rules, lifetimes=(*_ENTRY.rules.lifetimes, 1.0))),
]


def check(data):
    _check_change(formats.decode_change(data, NOW))
    _check_change(formats.decode_change(formats.CHANGE_FORMAT + data, NOW))
    value = formats.ENTRY_FORMAT + xxh3_64_digest(data) + data
    assert formats.decode_entry(value + b"\0") is None
    assert formats.decode_entry(value[:-1] + bytes([value[-1] ^ 1])) is None
    for decoded in filter(None, map(formats.decode_entry, (data, value))):
        _check_entry(*decoded)


def _check_change(change):
    assert formats.decode_change(formats.encode_change(change), NOW) == change
    index, entry = InvalidationIndex(30), formats.decode_entry(formats.encode_entry(1, 2, _ENTRY))[2]
    index.apply(change, 1)
    if index.review(entry, NOW, False):
        assert change.soft or set(change.labels).isdisjoint(entry.labels)
        assert entry.expires <= _ENTRY.expires
        from_entry(_READS[0], entry, "stale", NOW, b"hit", b"memory")


def _check_entry(epoch, sequence, entry):
    """Whatever is accepted survives another trip, and can be held and served."""
    assert formats.decode_entry(formats.encode_entry(epoch, sequence, entry)) == (epoch, sequence, entry)
    assert _READS[0].route.rules.admit(entry.rules) in (True, False)
    assert Memory(1 << 20).put(entry)
    if entry.vary:
        assert _READS[0].select(entry.vary).startswith(_READS[0].key)
        return
    validators(entry)
    for read in _READS:
        reply = from_entry(read, entry, "redis_hit", NOW, b"hit", b"redis")
        assert reply.response.head.startswith(b"HTTP/1.1 %d " % reply.response.status)
        assert reply.response.head.endswith(b"\r\n")
