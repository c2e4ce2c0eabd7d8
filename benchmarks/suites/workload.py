"""A shop's traffic, from a fixed seed.

The model is 100,000 products, a 5-minute TTL and 2,000 requests a second: six requests for each product in a
lifetime. It is scaled down at that ratio to fit 40 s on two cores. Popularity is YCSB's Zipf distribution.
"""

import random
from itertools import accumulate, cycle
from typing import NamedTuple

from benchmarks.programs.origin import FIRST_ID

PRODUCTS, TTL, PER_SECOND = 4000, 20, 1200
SKEW, WRITES, SCANS = 0.99, 0.01, 0.05


class Operation(NamedTuple):
    product: int
    writes: bool
    replica: int


def operations(
    count: int, replicas: int = 1, products: int = PRODUCTS, writes: float = WRITES, scans: float = SCANS
) -> list[Operation]:
    chance = random.Random(1)
    catalogue = range(FIRST_ID, FIRST_ID + products)
    weights = list(accumulate(rank**-SKEW for rank in range(1, products + 1)))
    popular = chance.choices(chance.sample(catalogue, products), cum_weights=weights, k=count)
    crawler = cycle(catalogue)
    trace = []
    for product in popular:
        kind, replica = chance.random(), int(chance.random() * replicas)
        trace.append(Operation(next(crawler) if kind > 1 - scans else product, kind < writes, replica))
    return trace


def least_fetches(trace: list[Operation], lifetime: int) -> int:
    """What one unbounded cache fetches after the first `lifetime` operations, if entries last that long."""
    fetched_at: dict[int, int] = {}
    fetches = 0
    for number, (product, writes, _) in enumerate(trace):
        if writes:
            fetched_at.pop(product, None)
        elif number >= fetched_at.get(product, -lifetime) + lifetime:
            fetched_at[product] = number
            fetches += number >= lifetime
    return fetches
