"""A deadline that tasks share ends only those whose own time is over."""

import asyncio

import pytest

from proxy.fleet.deadline import Deadline


async def wait(deadline, event):
    with deadline:
        await event.wait()


async def test_each_task_gets_all_of_the_time():
    loop, deadline, never = asyncio.get_running_loop(), Deadline(0.05), asyncio.Event()

    async def waited(after):
        await asyncio.sleep(after)
        began = loop.time()
        with pytest.raises(TimeoutError):
            await wait(deadline, never)
        return loop.time() - began

    assert min(await asyncio.gather(*map(waited, (0, 0.004, 0.03)))) >= 0.0499


async def test_a_cancellation_from_outside_stays_one_and_later_calls_still_time_out():
    deadline, never = Deadline(0.02), asyncio.Event()

    async def cleans_up():
        with pytest.raises(asyncio.CancelledError):
            asyncio.current_task().cancel()
            await wait(deadline, never)
        with pytest.raises(TimeoutError):
            await wait(deadline, never)

    await asyncio.create_task(cleans_up())
