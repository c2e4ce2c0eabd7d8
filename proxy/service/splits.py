"""Tells the first read of something from a read whose answer this pod has fetched under another key."""

from collections.abc import Callable

from msgspec import Struct
from xxhash import xxh3_64_intdigest

from proxy.model import Entry, Fields
from proxy.outcomes import Miss, Reason, Uncached
from proxy.rules import culprits
from proxy.rules.culprits import Culprit
from proxy.rules.differences import differences
from proxy.rules.keys import target_of
from proxy.rules.reads import Read
from proxy.service.cache import Cache

_MAX_BYTES = 2 << 20
_OVERHEAD = 500
_MAX_COMPARED = 32 * 1024


class _Fetched(Struct, gc=False):
    key: bytes
    target: bytes
    keyed: Fields
    user: int
    expires: float


class Split(Struct):
    """Why a read missed, and in a sample, how it differed from an earlier one."""

    reason: Reason
    culprits: set[Culprit] = set()
    same_answer: bool | None = None
    """None where that is not known, or a write may explain it."""


_FIRST_READ = Split(Miss.URI)


class SplitWatch:
    """Remembers the last fetch of each URL, of each path, and of each answer on a path."""

    def __init__(self, cache: Cache, may_look: Callable[[Read, Reason], bool]) -> None:
        """`may_look` allows the costly part."""
        self._cache, self._may_look = cache, may_look
        self._last: dict[int, _Fetched] = {}
        self._bytes = 0

    def see(self, read: Read, entry: Entry, now: float) -> Split:
        """`entry` was fetched for a key that had none."""
        target, profile = target_of(read.key), read.profile
        target, keyed = target.replace(read.mark, b"") if read.mark else target, profile.keyed
        this = _Fetched(entry.key, target, keyed, hash((read.mark, profile.partition)), entry.expires)
        self._bytes += _OVERHEAD + 2 * len(entry.key) + profile.keyed_size
        if self._bytes > _MAX_BYTES:
            self._last, self._bytes = {}, 0
        slots, known = [hash(target)], self._last
        if entry.status == 200 and read.method == b"GET" and not read.batch:
            path = hash((target.partition(b"?")[0], read.id))
            slots += (path ^ xxh3_64_intdigest(entry.body), path)
        earlier: list[_Fetched | None] = [None, None, None]
        for place, slot in enumerate(slots):
            if slot in known and now < known[slot].expires:
                earlier[place] = known[slot]
            known[slot] = this
        same_url, same_answer, same_path = earlier
        last = same_url or same_answer or same_path
        if last is None:
            return _FIRST_READ
        split = Split(_reason(last, this) if same_url else Uncached.QUERY_SPLIT if same_answer else Miss.URI)
        if split.reason is not Uncached.EVICTED and self._may_look(read, Miss.URI):
            split.culprits = culprits.between(last.target, last.keyed, target, keyed)
            split.culprits.update([culprits.USER] * (last.user != this.user))
            split.same_answer = last is same_answer or self._is_same(read, last, entry)
            if split.same_answer and not same_url:
                split.reason = Uncached.QUERY_SPLIT
        return split

    def _is_same(self, read: Read, last: _Fetched, entry: Entry) -> bool | None:
        earlier, route = self._cache.memory.get(last.key), read.route
        if earlier is None or self._cache.was_written(earlier, route):
            return None
        if max(len(earlier.body), len(entry.body)) > _MAX_COMPARED:
            return earlier.body == entry.body
        return not differences(earlier, entry, route.audit_ignore)


def _reason(last: _Fetched, this: _Fetched) -> Reason:
    """Why one URL was fetched twice within its lifetime."""
    if last.user != this.user:
        return Uncached.USER_SPLIT
    if last.keyed == this.keyed:
        return Uncached.EVICTED if last.key == this.key else Miss.URI
    has_other_headers = any(name != b"cookie" for name, _ in set(last.keyed) ^ set(this.keyed))
    return Uncached.HEADER_SPLIT if has_other_headers else Uncached.COOKIE_SPLIT
