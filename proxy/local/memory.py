"""The memory cache: bounded in bytes, and not flushed by a scan.

Eviction is S3-FIFO (Yang and others, SOSP 2023). New entries wait in a small queue, and only those that are
read again there move to the main one, so a crawler's one-off URLs never displace the hot set. A hit only
counts a use on the entry, which matters more here than the algorithm's hit ratio does.
"""

from collections import deque
from collections.abc import Callable

from proxy.model import Entry

# The entry itself, its numbers, the headers of its bytes objects, and its slots in the table and queues.
ENTRY_OVERHEAD = 800
LABEL_SIZE = 44
_SMALL_SHARE = 0.1
_MAX_USES = 3


def weight(entry: Entry) -> int:
    content = len(entry.key) + len(entry.head) + len(entry.body) + len(entry.etag) + len(entry.envelope)
    return ENTRY_OVERHEAD + content + LABEL_SIZE * (len(entry.labels) + len(entry.vary))


class Memory:
    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.size = 0
        self.evictions = 0
        self._entries: dict[bytes, Entry] = {}
        self.get: Callable[[bytes], Entry | None] = self._entries.get
        """Whoever serves the entry adds one to its `uses`."""
        # Each key is in exactly one queue. An entry is only ever replaced, never removed out of turn.
        self._small: deque[bytes] = deque()
        self._main: deque[bytes] = deque()
        self._small_weights: dict[bytes, int] = {}
        self._small_size = 0
        # Hashes of keys that left the small queue unread, in two generations.
        self._ghosts: dict[int, None] = {}
        self._older_ghosts: dict[int, None] = {}

    def __len__(self) -> int:
        return len(self._entries)

    def put(self, entry: Entry) -> bool:
        key, added = entry.key, weight(entry)
        if added > self.limit:
            return False
        old = self._entries.get(key)
        if old is None:
            self.shrink(self.limit - added)
            if hash(key) in self._ghosts or hash(key) in self._older_ghosts:
                self._main.append(key)
            else:
                self._small.append(key)
                self._small_weights[key] = 0
        else:
            entry.key, entry.uses = old.key, min(max(old.uses, 1), _MAX_USES)
            added -= weight(old)
        self._entries[key] = entry
        self.size += added
        if key in self._small_weights:
            self._small_weights[key] += added
            self._small_size += added
        if self.size > self.limit:
            self.shrink(self.limit)
        return True

    def shrink(self, size: int) -> None:
        while self.size > size:
            if self._small_size > self.limit * _SMALL_SHARE or not self._main:
                self._advance_small()
            else:
                self._advance_main()

    def _advance_small(self) -> None:
        key = self._small.popleft()
        self._small_size -= self._small_weights.pop(key)
        entry = self._entries[key]
        if entry.uses:
            entry.uses = min(entry.uses, _MAX_USES) - 1
            self._main.append(key)
            return
        self._evict(entry)
        if len(self._ghosts) * 2 > len(self._entries):
            self._older_ghosts, self._ghosts = self._ghosts, {}
        self._ghosts[hash(key)] = None

    def _advance_main(self) -> None:
        key = self._main.popleft()
        entry = self._entries[key]
        if entry.uses:
            entry.uses = min(entry.uses, _MAX_USES) - 1
            self._main.append(key)
        else:
            self._evict(entry)

    def _evict(self, entry: Entry) -> None:
        del self._entries[entry.key]
        self.size -= weight(entry)
        self.evictions += 1
