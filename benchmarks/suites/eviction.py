"""The memory cache's hit ratio beside LRU's and the optimum's, replayed without a server."""

import heapq
from collections import OrderedDict
from functools import partial

from benchmarks.model import SEAWALL, Figures, Row, require
from benchmarks.suites import workload
from proxy.local.memory import Memory, weight
from proxy.model import Entry, StorageRules

READS, PRODUCTS = 500_000, 100_000
LRU, OPTIMUM = "LRU", "Optimum"
_BODY, _TERMS = bytes(1024), StorageRules(b"", "", ())


def _entry(key: bytes) -> Entry:
    times = dict.fromkeys(("fetched", "born", "refresh_at", "expires", "revalidate_for", "error_for"), 0.0)
    return Entry(status=200, head=b"", body=_BODY, key=key, rules=_TERMS, packed_labels=b"", **times)


def _seawall(trace: list[bytes], capacity: int) -> int:
    memory, hits = Memory(capacity * weight(_entry(trace[0]))), 0
    for key in trace:
        if (entry := memory.get(key)) is None:
            memory.put(_entry(key))
        else:
            entry.uses += 1
            hits += 1
    require(len(memory) == capacity, f"the memory cache held {len(memory)} entries, not {capacity}")
    return hits


def _lru(trace: list[bytes], capacity: int) -> int:
    held: OrderedDict[bytes, None] = OrderedDict()
    hits = 0
    for key in trace:
        hits += key in held
        held[key] = None
        held.move_to_end(key)
        if len(held) > capacity:
            held.popitem(last=False)
    return hits


def _optimum(trace: list[bytes], capacity: int) -> int:
    """Belady's rule: drop what is needed last, which may be the newcomer."""
    upcoming: dict[bytes, int] = {}
    next_use = [0] * len(trace)
    for index in reversed(range(len(trace))):
        next_use[index] = upcoming.get(trace[index], len(trace))
        upcoming[trace[index]] = index
    held: set[bytes] = set()
    # A hit leaves an outdated pair behind. It lies in the past, so it never comes to the top.
    latest_first: list[tuple[int, bytes]] = []
    hits = 0
    for key, needed in zip(trace, next_use, strict=True):
        hits += key in held
        held.add(key)
        heapq.heappush(latest_first, (-needed, key))
        if len(held) > capacity:
            held.remove(heapq.heappop(latest_first)[1])
    return hits


def _run(percent: int, scans: float) -> Figures:
    operations = workload.operations(READS, products=PRODUCTS, writes=0, scans=scans)
    trace = [b"%d" % operation.product for operation in operations]
    policies = {SEAWALL: _seawall, LRU: _lru, OPTIMUM: _optimum}
    capacity = PRODUCTS * percent // 100
    return {name: {"hit_ratio": hits(trace, capacity) / READS} for name, hits in policies.items()}


def rows() -> list[Row]:
    return [
        Row(
            f"eviction-{name}-{percent}",
            f"{title}, room for {percent}%",
            "eviction",
            partial(_run, percent, scans),
        )
        for name, title, scans in (("zipf", "Zipf", 0.0), ("scan", "Zipf and 30% scan", 0.3))
        for percent in (1, 10)
    ]
