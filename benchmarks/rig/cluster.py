"""Replicas of one cache in front of an origin of their own."""

import asyncio
import json
from collections.abc import Sequence
from dataclasses import replace

from benchmarks.model import HAPROXY, NGINX, SEAWALL, VARNISH
from benchmarks.rig.client import Client, Response, request
from benchmarks.rig.lab import Lab
from benchmarks.rig.seawall import Routing, Seawall
from benchmarks.rig.servers import Cache, Haproxy, Nginx, Redis, Server, Varnish


def path(product: int) -> str:
    return f"/products/{product}"


def read(product: int) -> str:
    return request(path(product))


def write(product: int) -> str:
    return request(path(product), "PUT", body="{}")


def version(response: Response) -> int:
    return int(json.loads(response.body)["version"])


class Cluster:
    def __init__(self, lab: Lab, name: str, size: int, cache: Cache, routing: Routing) -> None:
        self.name, self.origin = name, cache.origin
        self.replicas: list[Server]
        if name == SEAWALL and size == 1:  # as docs/redis.md advises for a single pod
            self.replicas = [Seawall(lab, cache, None, routing)]
        elif name == SEAWALL:
            # Redis is memory too: it gets half of each pod's allowance, so that the totals are equal.
            cache = replace(cache, memory=cache.memory // 2)
            self.redis = Redis(lab).ready()
            self.redis.limit(cache.memory * size)
            self.replicas = [Seawall(lab, cache, self.redis, routing) for _ in range(size)]
        else:
            self.replicas = [
                {NGINX: Nginx, VARNISH: Varnish, HAPROXY: Haproxy}[name](lab, cache) for _ in range(size)
            ]
        self.ports = [replica.port for replica in self.replicas]

    def ready(self) -> Cluster:
        for server in (self.origin, *self.replicas):
            server.ready()
        return self

    async def write(self, targets: Sequence[Client], through: int, product: int) -> int:
        """Writes through one replica, purges every replica of a peer, and returns the new version."""
        written = version(await targets[through].send(write(product), 200))
        if self.name == VARNISH:
            await asyncio.gather(*(target.send(request(path(product), "PURGE"), 200) for target in targets))
        for replica in self.replicas:
            if isinstance(replica, Nginx):
                replica.purge(path(product))
        return written
