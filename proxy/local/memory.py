"""The memory cache: bounded in bytes, and not flushed by a scan.

Eviction is S3-FIFO (Yang and others, SOSP 2023). New entries wait on probation, and only those that are read
again there move to the main queue, so a crawler's one-off URLs never displace the hot set. A hit only counts
a use on the entry, which matters more here than the algorithm's hit ratio does.

Large entries have a probation of their own. A burst of them would otherwise push out thousands of small ones
each, and leave the heap full of holes that they do not fit in.
"""

from array import array
from collections import deque
from collections.abc import Callable

from proxy.local import heap
from proxy.model import Entry

# The entry itself, its numbers, the headers of its bytes objects, and its slots in the table and queues.
ENTRY_OVERHEAD = 800
_NAME_SIZE = 44
_PROBATION_SHARE = 0.1
_LARGE = 64 * 1024
MAX_USES = 3
_TRIM_AFTER = 0.04


def weight(entry: Entry) -> int:
    content = len(entry.key) + len(entry.head) + len(entry.body) + len(entry.etag) + len(entry.envelope)
    return ENTRY_OVERHEAD + content + len(entry.packed_labels) + _NAME_SIZE * len(entry.vary)


class _Probation:
    def __init__(self) -> None:
        self.queue: deque[bytes] = deque()
        self.keys: dict[bytes, None] = {}
        self.size = 0


class Memory:
    """Entries by key, within a limit in bytes."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.size = 0
        self.buffered: Callable[[], int] = int
        """Bytes held elsewhere, to which the cache yields up to half of its room."""
        self.evictions = 0
        self._most_entries = 0
        self._entries: dict[bytes, Entry] = {}
        self.get: Callable[[bytes], Entry | None] = self._entries.get
        """Whoever serves the entry adds one to its `uses`. More than `MAX_USES` make no difference."""
        # Each key is in exactly one queue. An entry is only ever replaced, never removed out of turn.
        self._small, self._large = _Probation(), _Probation()
        self._main: deque[bytes] = deque()
        # Hashes of keys that left probation unread. Each overwrites an older one; about a cacheful stays.
        self._ghosts = array("q", [0])

    def __len__(self) -> int:
        return len(self._entries)

    def keys(self) -> list[bytes]:
        return list(self._entries)

    def put(self, entry: Entry) -> bool:
        key, added = entry.key, weight(entry)
        if added > self.limit:
            return False
        old = self._entries.get(key)
        if old is None:
            self.shrink(max(0, self.limit - added - min(self.buffered(), self.limit // 2)))
            if self._ghosts[hash(key) % len(self._ghosts)] == hash(key):
                self._main.append(key)
            else:
                probation = self._large if added >= _LARGE else self._small
                probation.queue.append(key)
                probation.keys[key] = None
                probation.size += added
        else:
            entry.key, entry.uses = old.key, min(max(old.uses, 1), MAX_USES)
            added -= weight(old)
            for probation in (self._small, self._large):
                probation.size += added if key in probation.keys else 0
        self._entries[key] = entry
        self.size += added
        if self.size > self.limit:
            self.shrink(self.limit)
        return True

    def shrink(self, size: int) -> None:
        share = self.limit * _PROBATION_SHARE
        while self.size > size:
            if self._large.size > share or not (self._small.size or self._main):
                self._end_probation(self._large)
            elif self._small.size > share or not self._main:
                self._end_probation(self._small)
            else:
                entry = self._entries[self._main.popleft()]
                self._keep_or_evict(entry, weight(entry))
        # Far fewer entries in as many bytes means that large ones have replaced small ones.
        if len(self._entries) > self._most_entries:
            self._most_entries = len(self._entries)
        elif (self._most_entries - len(self._entries)) * ENTRY_OVERHEAD > self.limit * _TRIM_AFTER:
            self._most_entries = len(self._entries)
            heap.trim(0)

    def _end_probation(self, probation: _Probation) -> None:
        key = probation.queue.popleft()
        del probation.keys[key]
        entry = self._entries[key]
        size = weight(entry)
        probation.size -= size
        if not self._keep_or_evict(entry, size):
            room, mark = len(self._ghosts), hash(key)
            if not room // 2 <= len(self._entries) <= 2 * room:
                room = len(self._entries) + 1
                self._ghosts = array("q", [0]) * room
            self._ghosts[mark % room] = mark

    def _keep_or_evict(self, entry: Entry, size: int) -> bool:
        if entry.uses:
            # Where all are in use, one large entry goes rather than the many small ones that it displaces.
            entry.uses = min(entry.uses, 1 if size >= _LARGE else MAX_USES) - 1
            self._main.append(entry.key)
            return True
        del self._entries[entry.key]
        self.size -= size
        self.evictions += 1
        return False
