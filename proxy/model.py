"""The data that passes between the layers."""

import struct
from collections.abc import Callable, Sequence
from functools import lru_cache
from operator import le
from typing import Any, Literal, Protocol

from msgspec import Struct
from msgspec.structs import replace

from proxy.outcomes import Bypass

Fields = Sequence[tuple[bytes, bytes]]

Outcome = Literal[
    "memory_hit",
    "redis_hit",
    "stale",
    "coalesced",
    "miss",
    "bypass",
    "invalid",
    "gated",
    "shed",
    "fallback",
    "error",
]


class Body(Protocol):
    """A body that is still arriving."""

    async def read(self) -> bytes:
        """The next piece, or nothing at the end."""


class Identity(Struct, gc=False):
    """A verified user."""

    user: bytes
    label: int
    marks: dict[tuple[str, ...] | None, bytes]
    """What the user adds to a key, for each `share_by` whose claims they have. None is the user alone."""


class Client:
    """Whoever is at the other end of a connection, so that work for them can end when they leave."""

    __slots__ = ("is_gone", "on_gone")

    def __init__(self) -> None:
        self.is_gone = False
        self.on_gone: set[Callable[[], None]] = set()

    def leave(self) -> None:
        self.is_gone = True
        while self.on_gone:
            self.on_gone.pop()()


class Request(Struct):
    """A client's request. Names and values are apart because a set of names recurs and is analysed once."""

    method: bytes
    target: bytes
    names: tuple[bytes, ...]
    values: tuple[bytes, ...]
    peer: bytes = b""
    body: bytes | Body = b""
    on_interim: Callable[[int, bytes, Fields], None] | None = None
    identity: Identity | Bypass | None = None
    """Who is asking, or why that is not known. None until somebody has tried to find out."""
    client: Client | None = None
    """None if the proxy makes the request for itself."""

    @classmethod
    def of_fields(cls, method: bytes, target: bytes, fields: Fields, peer: bytes = b"") -> Request:
        names, values = zip(*fields, strict=True) if fields else ((), ())
        return cls(method, target, names, values, peer)

    def derived(self, target: bytes, fields: Fields) -> Request:
        """A GET on behalf of the same client."""
        request = self.of_fields(b"GET", target, fields, self.peer)
        request.identity, request.client = self.identity, self.client
        return request

    @property
    def fields(self) -> list[tuple[bytes, bytes]]:
        return list(zip(self.names, self.values, strict=True))


# gc=False keeps a million entries out of the collector's sight. They must never be part of a cycle.
class Response(Struct, gc=False, array_like=True):
    """A response as it is written to the wire."""

    status: int
    head: bytes
    """The status line and header lines, without the empty line."""
    body: bytes


class StorageRules(Struct, frozen=True, gc=False, array_like=True):
    """The rules that an entry was stored under."""

    fingerprint: bytes
    version: str
    lifetimes: tuple[float, ...]

    def admit(self, stored: StorageRules) -> bool:
        """Whether an entry stored under other rules may be served under these."""
        return stored == self or (
            (stored.fingerprint, stored.version) == (self.fingerprint, self.version)
            and len(stored.lifetimes) == len(self.lifetimes)
            and all(map(le, stored.lifetimes, self.lifetimes, strict=True))
        )


def pack_labels(labels: Sequence[int]) -> bytes:
    return _packing(8 * len(labels)).pack(*labels)


@lru_cache(maxsize=4096)
def _packing(size: int) -> struct.Struct:
    return struct.Struct(f"{size // 8}q")


class Entry(Response, gc=False):
    """A stored response. The fields up to `envelope` are also the format in Redis."""

    key: bytes
    rules: StorageRules
    packed_labels: bytes
    """`labels`, as `pack_labels` gives them. A tuple of them would take five times the memory."""
    fetched: float
    """When its fetch began."""
    born: float
    """When its age was zero."""
    refresh_at: float
    expires: float
    revalidate_for: float
    """How long past `expires` it may be served while it is refreshed."""
    error_for: float
    """How long past `expires` it may be served while the origin fails."""
    not_found: bool = False
    etag: bytes = b""
    vary: tuple[bytes, ...] = ()
    """Set only on a Vary marker: an entry without a response, which says what selects the variant."""
    envelope: bytes = b""
    """For an item of a batch, the JSON that surrounded the items."""
    stamp: int = 0
    """The position in the invalidation index up to which it is known to be valid."""
    uses: int = 0
    route: Any = None
    """The `Route` that last served it in this process."""
    public: bool | None = None
    """Remembers `entries.is_public`."""
    ended_by: str | None = None
    """The rule that invalidated it, once a read has found that out."""

    @property
    def labels(self) -> tuple[int, ...]:
        """What an invalidation can name to end it."""
        return _packing(len(self.packed_labels)).unpack(self.packed_labels)

    @property
    def useful_until(self) -> float:
        return self.expires + max(self.revalidate_for, self.error_for)

    def expire_by(self, moment: float) -> None:
        self.expires = min(self.expires, moment)
        self.refresh_at = min(self.refresh_at, moment)

    def end_by(self, moment: float) -> None:
        """Like `expire_by`, but it may not be served stale after that either."""
        self.expire_by(moment)
        self.revalidate_for = min(self.revalidate_for, moment - self.expires)
        self.error_for = min(self.error_for, moment - self.expires)


class Coverage(Struct, frozen=True, array_like=True):
    """A span of time in which `seawall follow` has published every commit of the database."""

    since: float
    until: float
    vague: int = 0
    """Rises when too little was known of a row to name all that it ends."""


class Change(Struct, frozen=True, omit_defaults=True):
    """A record of the change log. Applying one twice is harmless."""

    at: float
    labels: tuple[int, ...] = ()
    soft: bool = False
    lag: float = 0.0
    """How long after `at` the origin may still give the old value."""
    ids: tuple[tuple[str, bytes], ...] = ()
    """Gates, each with an id that now exists."""
    unsure: tuple[str, ...] = ()
    """Gates that may lack an id created by `at + lag`."""
    deferred: bool = False
    """The write was answered 202, so `ids` and `unsure` are about ids that may appear much later."""
    published: str = ""
    """A gate that has a new filter in Redis."""
    enabled: bool | None = None
    """The kill switch."""
    lost: bool = False
    """A pod vanished, and changes may have vanished with it."""
    unshared: tuple[str, ...] = ()
    """A route whose users must no longer share entries, and the fields in which their answers differed."""
    released: tuple[str, str] | None = None
    """A lease that others waited for, and how its fetch ended."""
    followed: Coverage | None = None
    """A heartbeat of `seawall follow`."""

    def in_parts(self, size: int) -> list[Change]:
        """The same change as several, each with at most that many labels and ids."""
        if (most := max(len(self.labels), len(self.ids))) <= size:
            return [self]
        parts = (slice(start, start + size) for start in range(0, most, size))
        return [replace(self, labels=self.labels[part], ids=self.ids[part]) for part in parts]
