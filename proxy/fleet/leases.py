"""Leases, which keep pods from doing the same work at once. Correctness never rests on one."""

import asyncio
import itertools
import secrets
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from proxy.fleet import scripts
from proxy.fleet.base import NOT_SHARED, Unavailable
from proxy.fleet.calls import ScriptCall, run_calls
from proxy.fleet.link import Link
from proxy.model import Change
from proxy.tasks import Batcher, Tasks

LIFETIME_MS = 2000
_RENEW_EVERY = 0.5


class Leases:
    def __init__(self, link: Link, tasks: Tasks, wake: Callable[[str, str], None]) -> None:
        self._link, self._wake = link, wake
        self._calls = Batcher(self._run, tasks)
        self._owners = (f"{pod}:{n}" for pod in [secrets.token_hex(8)] for n in itertools.count())
        self.held: dict[str, str] = {}
        """The name of each lease that this pod holds, by owner token."""
        self._watchers: dict[str, list[asyncio.Future[str]]] = defaultdict(list)

    async def acquire(
        self, name: str, seen: bytes, stamp: tuple[int, int], valid_from: int
    ) -> str | bytes | None:
        """The owner token; `name`'s value unless it starts with `seen`; or None if the lease is held."""
        owner = next(self._owners)
        reply = await self._calls.submit(
            ScriptCall(
                scripts.ACQUIRE, (f"{name}:lease", name), (owner, LIFETIME_MS, seen, *stamp, valid_from)
            )
        )
        if reply is None:
            raise Unavailable(self._link.problem)
        if reply == 1:
            self.held[owner] = name
            return owner
        return reply if isinstance(reply, bytes) else None

    def release(self, name: str, owner: str, outcome: str, values: Sequence[tuple[str, bytes, int]]) -> None:
        """Stores the values, each a name, its bytes and a lifetime in ms, and wakes the pods that wait."""
        self.held.pop(owner, None)
        names = [f"{name}:lease", *(value[0] for value in values)]
        arguments = [part for value in values for part in value[1:]]

        def wake_waiters(released: asyncio.Future[Any]) -> None:
            if not released.cancelled() and (reply := released.result()) and reply[1]:
                self._wake(name, outcome if reply[0] else NOT_SHARED)

        call = ScriptCall(scripts.RELEASE, names, (owner, *arguments), sum(len(value[1]) for value in values))
        self._calls.submit(call).add_done_callback(wake_waiters)

    @contextmanager
    def watch(self, name: str) -> Iterator[asyncio.Future[str]]:
        """A future for the outcome of the lease's next release."""
        released: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self._watchers[name].append(released)
        try:
            yield released
        finally:
            self._watchers[name].remove(released)
            if not self._watchers[name]:
                del self._watchers[name]

    def hear(self, change: Change) -> None:
        if change.released:
            name, outcome = change.released
            for released in self._watchers.get(name, ()):
                if not released.done():
                    released.set_result(outcome)

    async def renew_forever(self) -> None:
        while True:
            earlier = set(self.held)
            await asyncio.sleep(_RENEW_EVERY)
            for owner in earlier.intersection(self.held):
                self._calls.submit(
                    ScriptCall(scripts.RENEW, [f"{self.held[owner]}:lease"], (owner, LIFETIME_MS))
                )

    async def _run(self, calls: list[ScriptCall]) -> list[Any]:
        try:
            return await run_calls(self._link, calls)
        except Unavailable:
            return [None] * len(calls)
