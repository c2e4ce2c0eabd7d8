"""Seawall with a gate and metrics, and with Redis except as a single replica."""

import os
import time
from array import array
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from typing import Any, Self

import yaml
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.programs.origin import FIRST_DELETED, FIRST_ID
from benchmarks.rig.client import call, request
from benchmarks.rig.lab import HOST, Lab, free_port, listening, python
from benchmarks.rig.servers import MIB, Cache, Redis, Server
from benchmarks.suites.visitors import ANALYTICS, SECRET

ROUTE = "product"


@dataclass(frozen=True)
class Routing:
    products: int = 10_000
    deleted: int = 0
    routes: int = 1
    strict: bool = False
    batch: bool = False
    max_concurrency: int | None = None
    verifies: bool = False
    reads_by_post: bool = False
    tidies_query: bool = False


def lines(items: Iterable[object]) -> str:
    return "".join(f"{item}\n" for item in items)


def other_paths(routes: int) -> list[str]:
    """The routes before the measured one. Half of them begin as it does."""
    return [f"/products/part{n}/{{id}}" if n % 2 else f"/kind{n}/{{id}}" for n in range(1, routes)]


def _routes(lab: Lab, cache: Cache, routing: Routing) -> list[dict[str, Any]]:
    ids = chain(
        range(FIRST_ID, FIRST_ID + routing.products), range(FIRST_DELETED, FIRST_DELETED + routing.deleted)
    )
    listed = lab.write("ids.txt", lines(ids))
    os.utime(listed, (time.time() + 86400,) * 2)  # a gate refuses nothing by a file older than its pod
    shared = {"id": {"type": "int"}, "ttl": cache.ttl}
    product = shared | {
        "name": ROUTE,
        "path": "/products/{id}",
        "not_found_ttl": min(cache.ttl, 300),
        "consistency": "strict" if routing.strict else "eventual",
        "gate": {"ids": str(listed), "complete": True},
        "ignore_cookies": list(ANALYTICS),
        "languages": ["en", "de"],
        "read_methods": ["POST"] * routing.reads_by_post,
    }
    if routing.verifies:
        product |= {"credentials": "verify", "share_by": ["tenant"]}
    if routing.tidies_query:
        product |= {"ignore_query": ["utm_*"], "sort_query": True}
    if routing.batch:
        product["batch"] = {"path": "/products", "id_field": "id"}
    paths = other_paths(routing.routes)
    return [*(shared | {"name": f"other{n}", "path": path} for n, path in enumerate(paths)), product]


class _PlainDumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


class Seawall(Server):
    def __init__(
        self, lab: Lab, cache: Cache, redis: Redis | None, routing: Routing, time_gc: bool = False
    ) -> None:
        self.port, self.admin_port = free_port(), free_port()
        settings = {
            "listen": f"{HOST}:{self.port}",
            "admin": {"listen": f"{HOST}:{self.admin_port}"},
            "origin": {"url": cache.origin.url, "max_concurrency": routing.max_concurrency},
            "memory": {"size": cache.memory, "max_entry": min(MIB, cache.memory // 4)},
            "redis": redis and {"url": redis.url, "namespace": "bench"},
            "drain": {"delay": "0s"},
            "ready_timeout": "80s",
            "routes": _routes(lab, cache, routing),
        }
        if routing.verifies:
            jwt = {"secret": SECRET, "issuer": "shop", "audience": "api"}
            settings["identity"] = {"jwt": jwt, "check": {"path": "/me", "ttl": "1h"}}
        self.config = lab.write("seawall.yaml", yaml.dump(settings, Dumper=_PlainDumper))
        self._pause = lab.write("pause", "\0" * 8)
        launcher = python("benchmarks.programs.timed_seawall", self._pause) if time_gc else python("proxy")
        self.process = lab.start("seawall", [*launcher, "run", "-c", str(self.config)], cache.core)

    def ready(self) -> Self:
        self.process.wait_until(lambda: listening(self.admin_port) and listening(self.port))
        self.process.wait_until(lambda: call(self.admin_port, request("/readyz"), None).status == 200)
        return self

    def counts(self) -> Counter[str]:
        """Requests by outcome, and purges as the outcome `invalidation`."""
        counts: Counter[str] = Counter()
        page = call(self.admin_port, request("/metrics")).body.decode().splitlines()
        wanted = (line for line in page if line.startswith(("seawall_requests_t", "seawall_invalidations_t")))
        for family in text_string_to_metric_families(lines(wanted)):
            for sample in family.samples:
                counts[sample.labels.get("outcome", "invalidation")] += int(sample.value)
        return counts

    def take_longest_pause(self) -> float:
        """The garbage collector's longest pause since the last call, in seconds."""
        with self._pause.open("r+b") as file:
            (longest,) = array("d", file.read())
            file.seek(0)
            file.write(bytes(8))
        return longest
