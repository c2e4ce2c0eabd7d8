"""What reaches the origin through 1, 4 and 8 replicas of Seawall, nginx and Varnish."""

import asyncio
import time
from bisect import bisect_left
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass
from functools import partial
from itertools import cycle, takewhile

from benchmarks.model import NGINX, SEAWALL, VARNISH, Figures, Row, require
from benchmarks.programs.origin import FIRST_ABSENT, FIRST_ID, Behaviour
from benchmarks.rig.client import clients, complete, send_all
from benchmarks.rig.cluster import Cluster, read, version
from benchmarks.rig.lab import Lab
from benchmarks.rig.pace import paced
from benchmarks.rig.seawall import Routing
from benchmarks.rig.servers import MIB, Cache, Origin
from benchmarks.suites import workload

REPLICAS = (1, 4, 8)
Measures = dict[str, float]
_HOT = [read(product) for product in range(FIRST_ID, FIRST_ID + 500)]


async def _read_times(cluster: Cluster, since: float = 0) -> list[float]:
    return [moment for moment in await asyncio.to_thread(cluster.origin.read_times) if moment >= since]


async def _penetration(cluster: Cluster) -> Measures:
    sent = await send_all(cluster.ports, map(read, range(FIRST_ABSENT, FIRST_ABSENT + 20_000)), 404)
    return {"origin": len(await _read_times(cluster)), "requests": sent}


async def _breakdown(cluster: Cluster) -> Measures:
    each = 800 // len(cluster.ports)
    async with clients(cluster.ports, each) as targets:
        answers = await asyncio.gather(*(target.send(read(FIRST_ID), 200) for target in targets * each))
    return {"origin": len(await _read_times(cluster)), "requests": len(answers)}


async def _fill_together(cluster: Cluster) -> None:
    for port in cluster.ports:
        await send_all([port], _HOT, 200)


async def _avalanche(cluster: Cluster) -> Measures:
    everywhere = [text for text in _HOT for _ in cluster.ports]
    filled = time.monotonic()
    # Past the last expiry, and the second that follows it.
    reads = takewhile(lambda _: time.monotonic() < filled + 23, cycle(everywhere))
    sent = await send_all(cluster.ports, reads, 200)
    times = await _read_times(cluster, filled)
    require(len(times) >= 500, f"{cluster.name} fetched only {len(times)} of 500 expired keys again")
    peak = max(bisect_left(times, moment + 1) - index for index, moment in enumerate(times))
    return {"origin": peak, "requests": sent}


async def _cold_start(cluster: Cluster) -> Measures:
    trace = workload.operations(20_000, products=10_000, writes=0, scans=0)
    sent = await send_all(cluster.ports, (read(operation.product) for operation in trace), 200, 64)
    return {"origin": len(await _read_times(cluster)), "requests": sent}


async def _zipf(cluster: Cluster, products: int = workload.PRODUCTS) -> Measures:
    lifetime = workload.TTL * workload.PER_SECOND
    trace = workload.operations(2 * lifetime, len(cluster.ports), products)
    acknowledged: Counter[int] = Counter()
    old_values, warm_since = 0, 0.0

    async def act(number: int) -> None:
        nonlocal old_values, warm_since
        if number == lifetime:
            warm_since = time.monotonic()
        product, writes, replica = trace[number]
        if writes:
            written = await cluster.write(targets, replica, product)
            acknowledged[product] = max(acknowledged[product], written)
            return
        least = acknowledged[product]
        answer = await targets[replica].send(read(product), 200)
        if least and number >= lifetime and version(answer) < least:
            old_values += 1

    async with clients(cluster.ports) as targets:
        await paced(len(trace), workload.PER_SECOND, act)
    fetches = len(await _read_times(cluster, warm_since))
    least = workload.least_fetches(trace, lifetime)
    return {"origin": fetches, "requests": lifetime, "old_values": old_values, "least": least}


@dataclass(frozen=True)
class Scenario:
    name: str
    title: str
    drive: Callable[[Cluster], Awaitable[Measures]]
    origin: Behaviour
    products: int = 10_000
    ttl: int = 3600
    memory: int = 256 * MIB
    prepare: Callable[[Cluster], Coroutine[None, None, None]] | None = None


SCENARIOS = (
    Scenario("penetration", "Penetration: 20,000 absent ids", _penetration, Behaviour(), products=100_000),
    Scenario("breakdown", "Breakdown: 800 at once for a cold key", _breakdown, Behaviour(delay=0.3)),
    Scenario(
        "avalanche",
        "Avalanche: the worst second",
        _avalanche,
        Behaviour(delay=0.002),
        ttl=20,
        prepare=_fill_together,
    ),
    Scenario("cold-start", "Cold start: the first 20,000 reads", _cold_start, Behaviour(delay=0.005)),
    # nginx stores in 4 KiB blocks. With 3 KiB bodies, the same memory holds about as many entries in each.
    Scenario(
        "zipf",
        f"Zipf: {workload.TTL * workload.PER_SECOND:,} requests",
        _zipf,
        Behaviour(3072, 0.005),
        ttl=workload.TTL,
        memory=6 * MIB,
    ),
    Scenario(
        "zipf-dense",
        "Zipf, a tenth of the products",
        partial(_zipf, products=workload.PRODUCTS // 10),
        Behaviour(3072, 0.005),
        ttl=workload.TTL,
        memory=6 * MIB,
    ),
)


def _run(scenario: Scenario, size: int) -> Figures:
    with Lab() as lab:
        clusters = []
        for name in (SEAWALL, NGINX, VARNISH):
            cache = Cache(Origin(lab, scenario.origin), scenario.ttl, scenario.memory)
            clusters.append(Cluster(lab, name, size, cache, Routing(scenario.products)))
        for cluster in clusters:
            cluster.ready()
        if scenario.prepare:
            # One at a time: a fill slowed by the others would itself spread the expiries.
            for cluster in clusters:
                complete(scenario.prepare(cluster))

        # Side by side, since these are counts and the long rows mostly wait for lifetimes to pass.
        async def drive_all() -> list[Measures]:
            return await asyncio.gather(*map(scenario.drive, clusters))

        return dict(zip((cluster.name for cluster in clusters), complete(drive_all()), strict=True))


def rows() -> list[Row]:
    return [
        Row(f"{scenario.name}-{size}", scenario.title, "origin", partial(_run, scenario, size))
        for scenario in SCENARIOS
        for size in REPLICAS
    ]
