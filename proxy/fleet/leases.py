"""Leases, which keep pods from doing the same work at once. Correctness never rests on one."""

import asyncio
import itertools
import secrets
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from msgspec import Struct

from proxy.fleet import scripts
from proxy.fleet.base import LOOK_AGAIN, Unavailable
from proxy.fleet.formats import NOT_SHARED, decode_lease_end, encode_lease_end
from proxy.fleet.link import PATIENT, Link
from proxy.fleet.script_calls import ScriptCall, run_calls
from proxy.fleet.wire import Command
from proxy.local.budget import Budget
from proxy.model import Change
from proxy.outcomes import Failed, LeaseEnd
from proxy.tasks import Batcher

RESERVED_BYTES = 4 * 1024 * 1024
"""Room for the entries on their way from Redis that `UNRESERVED_BYTES` does not cover."""
_RENEW_EVERY = 0.5


class Held(Struct, frozen=True):
    """Another pod has the lease. `tries` counts it and the slow pods that it has taken over from."""

    owner: bytes
    tries: int


class Again(NamedTuple):
    """What a pod that asks for a lease a second time has learned."""

    seen: bytes
    """How the value starts that it has no use for."""
    valid_from: int
    """A lease whose fetch began before this place in the log is taken over."""
    waited: int
    """1 if it has waited, and so may get the failure that it waited for."""
    overdue: bytes
    """The owner whose lease is taken over, as it has had it for too long."""


Answer = str | bytes | Held | LeaseEnd


class Leases:
    """Takes, renews and releases this pod's leases, and hears when another pod releases one."""

    def __init__(self, link: Link, wake: Callable[[str, LeaseEnd], None]) -> None:
        self._link, self._wake = link, wake
        calls = Batcher(self._run, link.tasks)
        self._submit, self._send = calls.submit, calls.send
        self._owners = map(f"{secrets.token_hex(8)}:{{}}".format, itertools.count())
        self.held: dict[str, str] = {}
        """The name of each lease that this pod holds, by owner token."""
        self.room = Budget(RESERVED_BYTES)
        self._watchers: dict[str, list[asyncio.Future[LeaseEnd]]] = defaultdict(list)

    async def acquire(self, name: str, stamp: tuple[int, int], again: Again | None = None) -> Answer:
        """`name`'s value; or else the lease's owner token, or who has it."""
        owner = next(self._owners)
        arguments = (owner, *stamp) if again is None else (owner, *stamp, 0, *again)
        reply = await self._submit(ScriptCall(scripts.ACQUIRE, (f"{name}:lease", name), arguments))
        if type(reply) is int and reply <= 0:
            reply = await self._with_room(name, arguments, -reply)
        if type(reply) is int:
            self.held[owner] = name
            return owner
        if isinstance(reply, bytes):
            return reply
        if reply is None:
            raise Unavailable(self._link.problem)
        return Held(*reply) if len(reply) == 2 else decode_lease_end(reply[0].decode(errors="replace"))

    async def peek(self, name: str) -> bytes:
        """The value, if there is one, without a lease."""
        if (reply := await self._with_room(name, ("", 0, 0), 0)) is None:
            raise Unavailable(self._link.problem)
        return reply if isinstance(reply, bytes) else b""

    async def _with_room(self, name: str, arguments: Command, size: int) -> Any:
        """Asks for as long as the reply is the size of a value that had no room, negated."""
        while True:
            while size and not await self.room.take(size, PATIENT):
                pass  # each who is ahead has a deadline
            try:
                reserving = (*arguments[:3], size, *arguments[4:])
                reply = await self._submit(ScriptCall(scripts.ACQUIRE, (f"{name}:lease", name), reserving))
            finally:
                self.room.give_back(size)
            if not isinstance(reply, int) or reply > 0:
                return reply
            size = -reply

    def release(
        self,
        name: str,
        owner: str,
        end: LeaseEnd,
        values: Sequence[tuple[str, bytes, int]],
        *,
        only_if_awaited: bool = False,
    ) -> None:
        """Stores the values, each a name, its bytes and a lifetime in ms, and wakes the pods that wait."""
        self.held.pop(owner, None)
        failure = encode_lease_end(end) if type(end) is Failed else ""
        names: tuple[str, ...] = (f"{name}:lease",)
        arguments: Command = (owner, failure, "1" if only_if_awaited else "0")
        size = 0
        for key, value, lifetime in values:
            names += (key,)
            arguments += (value, lifetime)
            size += len(value)
        self._send(ScriptCall(scripts.RELEASE, names, arguments, size, end))

    async def _run(self, calls: list[ScriptCall]) -> list[Any]:
        replies = await run_calls(self._link, calls)
        for call, reply in zip(calls, replies, strict=True):
            if reply and call.end is not None:
                ends = {b"end": call.end, b"again": LOOK_AGAIN, b"full": NOT_SHARED}
                self._wake(call.keys[0].removesuffix(":lease"), ends[reply])
        return replies

    @contextmanager
    def watch(self, name: str) -> Iterator[asyncio.Future[LeaseEnd]]:
        """A future for how the lease next ends."""
        released: asyncio.Future[LeaseEnd] = asyncio.get_running_loop().create_future()
        self._watchers[name].append(released)
        try:
            yield released
        finally:
            self._watchers[name].remove(released)
            if not self._watchers[name]:
                del self._watchers[name]

    def hear(self, change: Change) -> None:
        if change.released:
            name, end = change.released
            for released in self._watchers.get(name, ()):
                if not released.done():
                    released.set_result(decode_lease_end(end))

    async def renew_forever(self) -> None:
        while True:
            earlier = set(self.held)
            await asyncio.sleep(_RENEW_EVERY)
            for owner in earlier.intersection(self.held):
                self._send(ScriptCall(scripts.RENEW, (f"{self.held[owner]}:lease",), (owner,)))
