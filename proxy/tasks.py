"""Helpers for work in the background."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any

_BATCHES_AT_ONCE = 4

log = logging.getLogger(__name__)


class Tasks:
    """Tasks that are kept alive, report their failures, and can be ended together."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[Any]] = set()

    def spawn[T](self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.get_running_loop().create_task(work)
        self._running.add(task)
        task.add_done_callback(self._finished)
        return task

    async def idle(self) -> None:
        while self._running:
            await asyncio.wait(self._running)

    async def cancel(self) -> None:
        while self._running:
            for task in self._running:
                task.cancel()
            await asyncio.wait(self._running, timeout=0.1)

    def _finished(self, task: asyncio.Task[Any]) -> None:
        self._running.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("a background task failed", exc_info=error)


async def wait_for(event: asyncio.Event, seconds: float) -> bool:
    """Whether the event was set in time."""
    try:
        async with asyncio.timeout(seconds):
            return await event.wait()
    except TimeoutError:
        return False


class Batcher[Item, T]:
    """Gathers one loop turn's submissions into one call of `run`, which gives a result for each."""

    def __init__(self, run: Callable[[list[Item]], Awaitable[Sequence[T]]], tasks: Tasks) -> None:
        self._run, self._tasks, self._free = run, tasks, _BATCHES_AT_ONCE
        self._items: list[Item] = []
        self._futures: dict[int, asyncio.Future[T]] = {}
        self._loop, self._starting = asyncio.get_running_loop(), False

    def submit(self, item: Item) -> asyncio.Future[T]:
        future = self._futures[len(self._items)] = self._loop.create_future()
        self.send(item)
        return future

    def send(self, item: Item) -> None:
        """For an item whose result nobody waits for."""
        self._items.append(item)
        if self._free and not self._starting:
            self._start()

    def _start(self) -> None:
        self._starting = True
        self._free -= 1
        self._tasks.spawn(self._flush())

    async def _flush(self) -> None:
        items, futures = self._items, self._futures
        self._items, self._futures, self._starting = [], {}, False
        try:
            results = await self._run(items)
            for place, future in futures.items():
                if not future.done():
                    future.set_result(results[place])
        except asyncio.CancelledError:
            for future in futures.values():
                future.cancel()
            raise
        except Exception as error:
            if not futures:
                raise
            for future in futures.values():
                if not future.done():
                    future.set_exception(error)
        finally:
            self._free += 1
            if self._items and not self._starting:
                self._start()


class Allowance:
    """A token bucket: so many uses a second, of which up to `burst` can be saved up."""

    def __init__(self, rate: float, burst: float) -> None:
        self._interval, self._span, self._busy_until = 1 / rate, burst / rate, 0.0

    def has_any(self, now: float) -> bool:
        return self._busy_until + self._interval / 2 <= now + self._span

    def use(self, now: float) -> None:
        self._busy_until = max(self._busy_until, now) + self._interval

    def take(self, now: float) -> bool:
        if allowed := self.has_any(now):
            self.use(now)
        return allowed
