"""Single flight: one job for each key, whose result all who ask receive. It knows nothing of caches."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine


class SingleFlight[Job, T]:
    """The jobs that can be joined, by key. A job that is replaced goes on for its own waiters."""

    def __init__(self, run: Callable[[Job], Awaitable[T]], abandoned: T) -> None:
        self._run, self._abandoned = run, abandoned
        self._flights: dict[bytes, tuple[Job, list[asyncio.Future[T]]]] = {}
        self.keys = self._flights.keys()

    def __len__(self) -> int:
        return len(self._flights)

    def job(self, key: bytes) -> Job | None:
        return self._flights[key][0] if key in self._flights else None

    def start(self, key: bytes, job: Job) -> Coroutine[None, None, T]:
        """Others can join at once. The caller has to await what this returns, or make a task of it."""
        flight = self._flights[key] = (job, [])
        return self._fly(key, flight)

    def join(self, key: bytes, most_waiters: int) -> asyncio.Future[T] | None:
        """A future for this waiter alone, so that its leaving affects no other. None if there is no room."""
        waiters = self._flights[key][1]
        if len(waiters) >= most_waiters:
            return None
        waiters.append(asyncio.get_running_loop().create_future())
        return waiters[-1]

    async def _fly(self, key: bytes, flight: tuple[Job, list[asyncio.Future[T]]]) -> T:
        result = self._abandoned
        try:
            result = await self._run(flight[0])
            return result
        finally:
            if self._flights.get(key) is flight:
                del self._flights[key]
            for waiter in flight[1]:
                if not waiter.done():
                    waiter.set_result(result)
