"""Every metric. Counts are plain integers, turned into Prometheus families only when scraped."""

from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import accumulate, islice
from operator import itemgetter
from typing import Any, NamedTuple, get_args

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.exposition import generate_latest
from prometheus_client.registry import Collector

from proxy.clock import Clock
from proxy.model import Outcome
from proxy.outcomes import Miss

Labels = tuple[str, ...]
Reading = Callable[[], float | Mapping[Labels, float]]

BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
WINDOW = 60
SPARING: tuple[Outcome, ...] = ("memory_hit", "redis_hit", "stale", "coalesced", "invalid", "gated")
"""The outcomes of reads that did not need the origin. Every other read is in `uncached_total`."""
_SAMPLES_PER_PIECE = 200


class Spec(NamedTuple):
    """A metric's type, help text and label names."""

    kind: str
    help: str
    labels: Labels = ()


_ROUTE, _GATE = ("route",), ("gate",)
CATALOGUE = {
    "requests_total": Spec("counter", "Client requests, each counted once.", ("route", "outcome")),
    "request_duration_seconds": Spec("histogram", "Time until a client's answer begins.", _ROUTE),
    "not_found_hits_total": Spec("counter", "Cached 404s served.", _ROUTE),
    "uncached_total": Spec("counter", "Reads that needed the origin, and why.", ("route", "reason")),
    "hit_ratio": Spec("gauge", "Share of the last minute's reads that did not need the origin."),
    "not_found_ratio": Spec("gauge", "Share of the last minute's reads that were cached 404s."),
    "hottest_key_share": Spec("gauge", "Share of recent cacheable reads that asked for the hottest URL."),
    "origin_requests_total": Spec("counter", "Requests sent to the origin.", ("route", "code")),
    "origin_qps": Spec("gauge", "Origin requests per second over the last minute."),
    "origin_duration_seconds": Spec("histogram", "Time until the origin's response head.", _ROUTE),
    "origin_slow_requests_total": Spec("counter", "Origin requests slower than origin.slow.", _ROUTE),
    "origin_in_flight": Spec("gauge", "Limited requests now at the origin."),
    "origin_concurrency_limit": Spec("gauge", "The limit in force on reads at the origin."),
    "origin_distressed": Spec("gauge", "1 while the origin shows distress, so that all reads are limited."),
    "queue_length": Spec("gauge", "Requests waiting for their turn at the origin."),
    "breaker_open": Spec("gauge", "1 while a breaker of the route is open or probing.", _ROUTE),
    "flights": Spec("gauge", "Keys being loaded."),
    "refreshes_total": Spec("counter", "Background refreshes begun.", _ROUTE),
    "memory_bytes": Spec("gauge", "Bytes in the memory cache, bookkeeping included."),
    "memory_limit_bytes": Spec("gauge", "The setting memory.size."),
    "memory_entries": Spec("gauge", "Entries in the memory cache."),
    "memory_evictions_total": Spec("counter", "Entries evicted to make room."),
    "buffered_bytes": Spec("gauge", "Bytes held for fills, batches and slow readers.", ("use",)),
    "tasks": Spec("gauge", "Tasks on the event loop."),
    "connections": Spec("gauge", "Open client connections."),
    "connections_dropped_total": Spec("counter", "Client connections ended at a limit.", ("reason",)),
    "invalidations_total": Spec("counter", "Invalidations that this pod issued."),
    "entries_ended_total": Spec(
        "counter", "Invalidated entries that were asked for again.", ("route", "rule")
    ),
    "audits_total": Spec(
        "counter", "Entries compared with the origin: same or differs.", ("result", "route")
    ),
    "route_unshared": Spec(
        "gauge", "1 for a route whose users no longer share entries, as their answers differed.", _ROUTE
    ),
    "identity_checks_total": Spec(
        "counter", "Credentials verified or checked: valid, refused or unknown.", ("result",)
    ),
    "invalidations_pending": Spec("gauge", "Changes that have not reached Redis yet."),
    "invalidation_lag_seconds": Spec("histogram", "Time from an invalidation to its arrival from Redis."),
    "redis_up": Spec("gauge", "1 while this pod follows the change log. Absent without Redis."),
    "redis_errors_total": Spec("counter", "Failed Redis calls.", ("kind",)),
    "redis_epochs_total": Spec("counter", "Times that the change log was lost or had a gap."),
    "pods_silent": Spec("gauge", "Pods that stopped reporting to Redis without saying goodbye."),
    "leases_total": Spec("counter", "Leases on a fetch, acquired or waited for.", ("result",)),
    "leases_held": Spec("gauge", "Leases that this pod holds."),
    "gate_ready": Spec("gauge", "1 once a gate has a filter.", _GATE),
    "gate_current": Spec("gauge", "1 while a gate's filter is known to lack no id.", _GATE),
    "gate_ids": Spec("gauge", "Ids in a gate.", _GATE),
    "gate_bytes": Spec("gauge", "Size of a gate's filter.", _GATE),
    "gate_fill_ratio": Spec("gauge", "Ids in a gate over its capacity.", _GATE),
    "gate_error_rate": Spec("gauge", "Expected share of absent ids that pass a gate.", _GATE),
    "gate_age_seconds": Spec("gauge", "Time since a gate's list was read.", _GATE),
    "gate_refresh_seconds": Spec("gauge", "The setting gate.refresh.", _GATE),
    "gate_verifications_total": Spec("counter", "Unknown ids let through to be checked.", _GATE),
    "gate_missing_ids_total": Spec("counter", "Ids that exist although the list lacked them.", _GATE),
    "gate_builds_total": Spec("counter", "Filters built by this pod, ok or failed.", ("gate", "result")),
    "database_followed": Spec("gauge", "0 while this pod finds the follower quiet. Absent without tables."),
    "follower_leading": Spec("gauge", "1 while this follower leads."),
    "follower_lag_seconds": Spec("gauge", "Time since the moment up to which the leader has published all."),
    "follower_position": Spec("gauge", "How far the leader has read the database's log, in bytes."),
    "follower_streams_total": Spec("counter", "Streams that this follower began, each after a gap."),
    "follower_rows_total": Spec("counter", "Old and new rows that it published.", ("table",)),
    "follower_vague_rows_total": Spec("counter", "Rows that lacked a column that is needed.", ("table",)),
    "follower_coarse_purges_total": Spec("counter", "Purges of all that a table can name.", ("table",)),
    "shadow_total": Spec("counter", "What a shadow route would have done.", ("route", "result")),
    "cache_enabled": Spec("gauge", "0 while the kill switch is thrown."),
    "config_reloads_total": Spec("counter", "Reloads, ok or failed.", ("result",)),
}


class Histogram:
    """Durations, counted into `BUCKETS`."""

    def __init__(self) -> None:
        self.counts = [0] * (len(BUCKETS) + 1)
        self.sum = 0.0

    def observe(self, seconds: float) -> None:
        self.counts[bisect_left(BUCKETS, seconds)] += 1
        self.sum += seconds


_EMPTY = Histogram()
_BOUNDS = [*(str(float(bound)) for bound in BUCKETS), "+Inf"]
_FAMILIES: dict[str, Any] = {
    "counter": CounterMetricFamily,
    "gauge": GaugeMetricFamily,
    "histogram": HistogramMetricFamily,
}


class _Totals(NamedTuple):
    at: float
    hits: int
    misses: int
    not_found: int
    origin: int


class _Family(NamedTuple):
    family: Metric

    def collect(self) -> list[Metric]:
        return [self.family]


class Metrics(Collector):
    """This pod's counts, and the gauges that are read when Prometheus scrapes."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.requests: dict[str, dict[Outcome, int]] = defaultdict(
            lambda: dict.fromkeys(get_args(Outcome), 0)
        )
        self.not_found_hits: dict[str, int] = defaultdict(int)
        self._declared: set[str] = set()
        self._counters: dict[str, dict[Labels, int]] = defaultdict(lambda: defaultdict(int))
        self._histograms: dict[str, dict[Labels, Histogram]] = defaultdict(lambda: defaultdict(Histogram))
        self._history = deque([self._totals()], maxlen=2 * WINDOW)
        self._readings: dict[str, Reading] = {
            "not_found_hits_total": lambda: {(route,): self.not_found_hits[route] for route in self.requests},
            "hit_ratio": lambda: self._share_of_reads("hits"),
            "not_found_ratio": lambda: self._share_of_reads("not_found"),
            "origin_qps": self._origin_qps,
        }

    def count(self, name: str, *labels: str, by: int = 1) -> None:
        self._counters[name][labels] += by

    def counts(self, name: str) -> dict[Labels, int]:
        """A counter's series. Whoever counts for each request keeps this, and adds to it."""
        return self._counters[name]

    def histograms(self, name: str) -> dict[Labels, Histogram]:
        return self._histograms[name]

    def watch(self, name: str, reading: Reading) -> None:
        self._readings[name] = reading

    def value(self, name: str) -> float:
        """What a watched metric without labels reads now."""
        value = self._readings[name]()
        assert not isinstance(value, Mapping)
        return value

    def declare_routes(self, routes: Iterable[str]) -> None:
        """Starts the series at zero, since `rate()` misses the first step of one that appears later."""
        for route in [route for route in routes if route not in self._declared]:
            self._declared.add(route)
            self.requests[route]["miss"] += 0
            self.count("uncached_total", route, Miss.URI, by=0)
            self.count("origin_requests_total", route, "200", by=0)
            self.count("origin_slow_requests_total", route, by=0)
            self.count("audits_total", "differs", route, by=0)

    def tick(self) -> None:
        """Keeps the totals that the last-minute gauges start from. Call it once a second."""
        self._history.append(self._totals())

    def _totals(self) -> _Totals:
        return _Totals(
            at=self._clock(),
            hits=sum(map(sum, map(itemgetter(*SPARING), self.requests.values()))),
            misses=sum(self._counters["uncached_total"].values()),
            not_found=sum(self.not_found_hits.values()),
            origin=sum(self._counters["origin_requests_total"].values()),
        )

    def _last_minute(self) -> _Totals:
        now = self._totals()
        while len(self._history) > 1 and self._history[1].at <= now.at - WINDOW:
            self._history.popleft()
        return _Totals._make(new - old for new, old in zip(now, self._history[0], strict=True))

    def _share_of_reads(self, part: str) -> float:
        recent = self._last_minute()
        return float(getattr(recent, part) / max(1, recent.hits + recent.misses))

    def _origin_qps(self) -> float:
        recent = self._last_minute()
        return recent.origin / max(1, recent.at)

    def collect(self) -> Iterator[Metric]:
        return (family for name in CATALOGUE for family in self._families(name, None))

    def exposition(self) -> Iterator[bytes]:
        """The text of a scrape, in pieces of a millisecond or two. Counting may go on between them."""
        for name, spec in CATALOGUE.items():
            series = _SAMPLES_PER_PIECE // (len(BUCKETS) if spec.kind == "histogram" else 1)
            for number, family in enumerate(self._families(name, series)):
                text = generate_latest(_Family(family))
                yield text.split(b"\n", 2)[2] if number else text  # HELP and TYPE stand once

    def _families(self, name: str, most: int | None) -> Iterator[Metric]:
        """A metric, in parts of at most so many series."""
        spec = CATALOGUE[name]
        rows = self._histogram_rows(name) if spec.kind == "histogram" else self._rows(name)
        while True:
            family = _FAMILIES[spec.kind](f"seawall_{name}", spec.help, labels=spec.labels)
            part = list(islice(rows, most))
            for row in part:
                family.add_metric(*row)
            yield family
            if len(part) != most:
                return

    def _rows(self, name: str) -> Iterator[tuple[Any, ...]]:
        if name == "requests_total":
            for route in list(self.requests):
                yield from [((route, outcome), count) for outcome, count in self.requests[route].items()]
            return
        value = self._readings[name]() if name in self._readings else self._counters[name]
        yield from dict(value).items() if isinstance(value, Mapping) else [((), value)]

    def _histogram_rows(self, name: str) -> Iterator[tuple[Any, ...]]:
        histograms, is_of_requests = self._histograms[name], name == "request_duration_seconds"
        for labels in zip(list(self.requests)) if is_of_requests else list(histograms):
            histogram = histograms.get(labels, _EMPTY)
            first, *rest = histogram.counts
            if is_of_requests:
                # The hit lane's answers take microseconds and are not timed: they go in the first bucket.
                first = sum(self.requests[labels[0]].values()) - sum(rest)
            if first or any(rest):
                yield labels, list(zip(_BOUNDS, accumulate([first, *rest]), strict=True)), histogram.sum
