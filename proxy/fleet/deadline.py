"""A timeout that does not count this pod's own stalls against Redis."""

import asyncio
from typing import Any

_STEPS = 10


class Deadline:
    """Like `asyncio.timeout`, but counted in steps, of which a stall of this pod uses up only one.

    With a single timer, a pod that was stopped or saturated would blame Redis for an answer that it has not
    read yet, and go on to serve its old copies as if it were cut off.

    Many tasks may be inside one deadline at once. They share its timer, as setting one is costly.
    """

    def __init__(self, seconds: float) -> None:
        self._loop, self._step = asyncio.get_running_loop(), seconds / _STEPS
        self._steps, self._is_counting = 0, False
        self._inside: dict[asyncio.Task[Any], tuple[int, float]] = {}
        """The step and the time that each task must have passed to be cancelled."""
        self._expired: dict[asyncio.Task[Any], int] = {}
        """How often each had been cancelled before that."""

    def __enter__(self) -> None:
        task, now = asyncio.current_task(), self._loop.time()
        assert task
        self._inside[task] = self._steps + _STEPS, now + _STEPS * self._step
        if not self._is_counting:
            self._count_on(now)

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        task = asyncio.current_task()
        assert task
        if self._inside.pop(task, None) is None:
            is_only_cause = task.uncancel() <= self._expired.pop(task)
            if is_only_cause and failure is asyncio.CancelledError:
                raise TimeoutError

    def _count_on(self, due: float) -> None:
        self._is_counting, due = True, due + self._step
        self._loop.call_later(max(due - self._loop.time(), self._step / 2), self._on_step, due)

    def _on_step(self, due: float) -> None:
        self._steps, self._is_counting = self._steps + 1, False
        now = self._loop.time()
        for task, (step, moment) in list(self._inside.items()):
            if step <= self._steps and moment <= now:
                del self._inside[task]
                self._expired[task] = task.cancelling()
                task.cancel()
        if self._inside:
            self._count_on(max(due, now - self._step))
