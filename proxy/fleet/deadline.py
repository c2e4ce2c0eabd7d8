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
        self._last_step: dict[asyncio.Task[Any] | None, int] = {}

    def __enter__(self) -> None:
        # One that joins a step under way gets that one on top.
        self._last_step[asyncio.current_task()] = self._steps + _STEPS + self._is_counting
        if not self._is_counting:
            self._count_on(self._loop.time())

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        task = asyncio.current_task()
        has_expired = self._last_step.pop(task, None) is None
        if has_expired and task and not task.uncancel() and failure is asyncio.CancelledError:
            raise TimeoutError

    def _count_on(self, due: float) -> None:
        self._is_counting, due = True, due + self._step
        self._loop.call_later(max(due - self._loop.time(), self._step / 2), self._on_step, due)

    def _on_step(self, due: float) -> None:
        self._steps, self._is_counting = self._steps + 1, False
        for task, last in list(self._last_step.items()):
            if task and last <= self._steps:
                del self._last_step[task]
                task.cancel()
        if self._last_step:
            self._count_on(max(due, self._loop.time() - self._step))
