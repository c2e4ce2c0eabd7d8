"""Single flight: one task per key, whose result all who asked receive. It knows nothing of caches."""

import asyncio
from collections.abc import Coroutine
from typing import Any, Generic, TypeVar

from proxy.tasks import Tasks

T = TypeVar("T")
F = TypeVar("F", bound="Flight[Any]")


class Flight(Generic[T]):
    def __init__(self, key: bytes) -> None:
        self.key = key
        self.waiters: list[asyncio.Future[T]] = []

    def wait(self) -> asyncio.Future[T]:
        """A future for this waiter alone, so that its leaving affects no other."""
        waiter: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self.waiters.append(waiter)
        return waiter


class Flights(dict[bytes, F]):
    """The flights that take new waiters, by key."""

    def __init__(self, tasks: Tasks) -> None:
        self._tasks = tasks

    def launch(self, flight: F, work: Coroutine[Any, Any, None]) -> None:
        """Runs `work`, which calls `land`. A flight that had the key goes on, but only for its own waiters."""
        self[flight.key] = flight
        self._tasks.spawn(work)

    def land(self, flight: F, result: object) -> None:
        if self.get(flight.key) is flight:
            del self[flight.key]
        for waiter in flight.waiters:
            if not waiter.done():
                waiter.set_result(result)
        flight.waiters.clear()
