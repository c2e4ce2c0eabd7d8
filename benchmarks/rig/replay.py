"""Sends an application's traffic through a cache, and compares each read with the origin's own answer."""

import gzip
import json
import random
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from benchmarks.model import require
from benchmarks.rig.client import Client, Response, clients, request

Send = Callable[..., Awaitable[Any]]
"""Takes a user, a method, a target and maybe a JSON body, and gives the reply's JSON."""


class Traffic(Protocol):
    """An application's users."""

    users: list[str]
    scheme: str

    async def fill(self, send: Send) -> None:
        """Creates what there is at the start."""

    def read(self) -> str: ...

    async def write(self, send: Send, user: str) -> None: ...


@dataclass
class Tally:
    """How the reads of a replay fared."""

    reads: int = 0
    hits: int = 0
    bound: int = 0
    """The hits of a cache with an entry for each user that ends just what changed."""
    safe_bound: int = 0
    """The same if a write also ends all of its writer's entries, as signing out requires."""
    wrong: Counter[str] = field(default_factory=Counter)
    """By target and the last write, on the replica that took that write."""
    wrong_elsewhere: int = 0
    """On the other replicas, which hear of a write a moment later."""


def popular[T](chance: random.Random, choices: Sequence[T]) -> T:
    """Zipf's law: the first is the most wanted."""
    return chance.choices(choices, [1 / rank for rank in range(1, len(choices) + 1)])[0]


def is_hit(response: Response) -> bool:
    headers = response.headers
    return b"; hit" in headers.get(b"cache-status", b"") or headers.get(b"x-cache") == b"HIT"


def _content(response: Response) -> tuple[int, bytes]:
    is_packed = response.headers.get(b"content-encoding") == b"gzip"
    return response.status, gzip.decompress(response.body) if is_packed else response.body


async def replay(
    traffic: Traffic, origin: int, ports: Sequence[int], requests: int, writes: float = 0.02
) -> Tally:
    """One request at a time, each to a replica chosen by chance."""
    chance, tally, last_write = random.Random(1), Tally(), ""
    known: dict[tuple[str, str], tuple[int, bytes]] = {}
    read_since_own_write: dict[str, set[str]] = defaultdict(set)

    async def ask(client: Client, user: str, method: str, target: str, body: object = None) -> Response:
        signed_in = [f"Authorization: {traffic.scheme} {user}"] if user else []
        headers = (*signed_in, "Accept: application/json", "Accept-Encoding: gzip")
        text = None if method == "GET" else json.dumps(body or {})
        return await client.send(request(target, method, headers, text))

    async def send(user: str, method: str, target: str, body: object = None) -> Any:
        nonlocal last_write
        last_write = f"{method} {target}"
        status, content = _content(await ask(writer, user, method, target, body))
        if user and status < 300:
            read_since_own_write[user].clear()
        require(status < 300 or status == 404, f"{last_write} got {status}: {content[:300]!r}")
        return json.loads(content) if content and status < 300 else None

    async with clients([origin, *ports]) as (direct, *replicas):
        writer = direct
        await traffic.fill(send)
        writer = replicas[0]
        for _ in range(requests):
            user, replica = popular(chance, traffic.users), replicas[int(chance.random() * len(replicas))]
            if chance.random() < writes:
                writer = replica
                await traffic.write(send, user)
                continue
            target = traffic.read()
            answer, truth = (
                await ask(replica, user, "GET", target),
                _content(await ask(direct, user, "GET", target)),
            )
            require(truth[0] in (200, 404), f"GET {target} got {truth[0]}: {truth[1][:300]!r}")
            tally.reads += 1
            tally.hits += is_hit(answer)
            is_unchanged = known.get((user, target)) == truth
            tally.bound += is_unchanged
            tally.safe_bound += is_unchanged and target in read_since_own_write[user]
            read_since_own_write[user].add(target)
            known[user, target] = truth
            if _content(answer) != truth:
                if replica is writer:
                    tally.wrong[f"{target} after {last_write}"] += 1
                else:
                    tally.wrong_elsewhere += 1
    return tally
