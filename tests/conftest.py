import asyncio
import functools
import inspect
import itertools
import logging

import pytest
import uvloop

from tests.support.origin import Origin
from tests.support.pods import Clock, InProcess, Process, merged
from tests.support.redis_servers import RedisServer


def pytest_asyncio_loop_factories(config, item):
    return {"uvloop": uvloop.new_event_loop}


def pytest_collection_modifyitems(config, items):
    """pytest-timeout's signal can be swallowed by a running loop, so coroutines get their own deadline."""
    default = config.getoption("timeout") or config.getini("timeout")
    for item in items:
        if inspect.iscoroutinefunction(item.obj):
            marker = item.get_closest_marker("timeout")
            item.obj = with_deadline(item.obj, 0.9 * float(marker.args[0] if marker else default) or None)


def with_deadline(test, seconds):
    @functools.wraps(test)
    async def run(*args, **kwargs):
        async with asyncio.timeout(seconds):
            await test(*args, **kwargs)

    return run


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
async def origin():
    origin = await Origin().start()
    yield origin
    await origin.stop()


@pytest.fixture
def redis_server(tmp_path):
    server = RedisServer(tmp_path / "redis").start()
    yield server
    server.kill()


@pytest.fixture
async def pods(origin, clock, tmp_path, caplog):
    """`await pods(route, ..., **settings)` starts a proxy for `origin`, as a process if `process=True`.

    Set `pods.settings` for what every proxy of a test shares.
    """
    started, numbers = [], itertools.count()

    async def start(*routes, process=False, wait=True, **settings):
        base = merged({"origin": {"url": origin.url}, "routes": list(routes)}, start.settings)
        file, settings = tmp_path / f"pod-{next(numbers)}.yaml", merged(base, settings)
        pod = await (Process(file, settings).start() if process else InProcess(file, settings).start(clock))
        started.append(pod)
        return await pod.ready() if wait else pod

    start.settings = {}
    yield start
    for pod in started:
        await pod.stop()
    records = caplog.get_records("call") + caplog.records
    assert not [record for record in records if record.exc_info and record.levelno >= logging.ERROR]


@pytest.fixture(params=["lane", "general"])
def start(request, pods):
    """Like `pods`, but the test runs twice: through the hit lane and around it."""
    pods.settings["hit_lane"] = request.param == "lane"
    return pods


@pytest.fixture
def fleet(pods, redis_server):
    """Like `pods`, with every proxy on one Redis."""
    pods.settings["redis"] = {"url": redis_server.url, "namespace": "shop", "timeout": "2s"}
    return pods
