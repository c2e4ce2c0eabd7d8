"""Single flight: one job per key, whose result all who asked receive. It knows nothing of caches."""

import asyncio
from typing import Any, Generic, TypeVar

T = TypeVar("T")
F = TypeVar("F", bound="Flight[Any]")


class Flight(Generic[T]):
    key: bytes
    waiters: list[asyncio.Future[T]]

    def wait(self) -> asyncio.Future[T]:
        """A future for this waiter alone, so that its leaving affects no other."""
        waiter: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self.waiters.append(waiter)
        return waiter


class Flights(dict[bytes, F]):
    """The flights that take new waiters, by key. One that is replaced goes on for its own waiters."""

    def land(self, flight: F, result: object) -> None:
        if self.get(flight.key) is flight:
            del self[flight.key]
        for waiter in flight.waiters:
            if not waiter.done():
                waiter.set_result(result)
        flight.waiters.clear()  # an error's traceback leads back to the flight
