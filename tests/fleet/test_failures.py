"""Redis fails under random reads, writes and purges. No client may see an error or an invalidated value."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from tests.support.fleets import PATIENCE, in_step, reaches, several, sharing, timed, total
from tests.support.history import History
from tests.support.topologies import Cluster, Sentinels
from tests.support.wire import until

OPERATIONS = 150
slow = pytest.mark.slow


@pytest.fixture
def under_load(origin):
    @asynccontextmanager
    async def run(start, topology=None):
        def start_pod():
            redis = (topology.settings() if topology else {}) | {"timeout": "250ms"}
            return start(*history.routes, redis=redis)

        history = History(origin, seed=1)
        history.pods = await several(start_pod, 3)
        await sharing(origin, *history.pods)
        async with history.traffic():
            await history.operations(OPERATIONS)
            yield history
            with timed("until sharing is back"):
                await sharing(origin, *history.pods)
            await history.operations(OPERATIONS)
        history.pods.append(await start_pod())
        await history.read_everything(history.pods[-1])
        assert history.violations() == []
        assert history.seen()["prices hits"] and history.seen()["products hits"]

    return run


async def outage(history):
    await reaches(history.pods, "redis_up", 0)
    await history.operations(OPERATIONS)
    assert await total(history.pods, "invalidations_pending") > 0


async def test_killed(fleet, redis_server, under_load):
    async with under_load(fleet) as history:
        redis_server.kill()
        await outage(history)
        redis_server.start()


async def test_frozen(fleet, redis_server, under_load):
    async with under_load(fleet) as history:
        redis_server.freeze()
        await outage(history)
        redis_server.thaw()
    assert await total(history.pods, "redis_epochs_total") == 0


async def test_flushed(fleet, redis_server, under_load):
    async with under_load(fleet) as history:
        for _ in range(3):
            redis_server.client.flushall()
            await history.operations(OPERATIONS)
    assert await total(history.pods, "redis_epochs_total") >= 3


@pytest.mark.parametrize("lost", ["log", "meta"])
async def test_one_of_its_own_keys_is_evicted(fleet, redis_server, under_load, lost):
    async with under_load(fleet) as history:
        assert redis_server.client.delete(f"shop:{{shop}}:{lost}")
        await reaches(history.pods, "redis_epochs_total", 3)


async def test_full(fleet, redis_server, under_load):
    async with under_load(fleet) as history:
        redis_server.client.config_set("maxmemory", 1)
        await history.operations(2 * OPERATIONS)
        await in_step(*history.pods)  # invalidations still get through
        assert redis_server.client.info("errorstats")["errorstat_OOM"]["count"] > 0
        redis_server.client.config_set("maxmemory", 0)


@pytest.mark.parametrize("policy", ["allkeys-random", pytest.param("allkeys-lru", marks=slow)])
async def test_evicting(fleet, redis_server, under_load, policy):
    admin = redis_server.client
    async with under_load(fleet) as history:
        admin.config_set("maxmemory-policy", policy, "maxmemory", admin.info()["used_memory"] + 500_000)
        for number in range(60):
            admin.set(f"neighbour:{number}", bytes(50_000))
            await history.operations(5)
        assert admin.info()["evicted_keys"] > 0
        admin.config_set("maxmemory", 0)


@pytest.mark.parametrize("rights", ["+info", "-info"])
async def test_restarted_from_an_old_snapshot(fleet, redis_server, under_load, rights):
    """Without INFO the server's identity is unknown, and the pods have to see that the log went back."""
    redis_server.kill()
    redis_server.options = ("--user", "default", "on", "nopass", "~*", "+@all", rights)
    redis_server.start()
    async with under_load(fleet) as history:
        redis_server.client.save()
        await history.operations(OPERATIONS)
        redis_server.kill()
        redis_server.start()
    assert await total(history.pods, "redis_epochs_total") >= 3


@pytest.mark.parametrize("how", ["killed", "demoted", pytest.param("frozen", marks=slow)])
async def test_sentinel_failover(pods, under_load, tmp_path, how):
    with Sentinels(tmp_path) as topology:
        topology.await_quorum()
        old, new = topology.servers[:2]
        async with under_load(pods, topology) as history:
            if how == "demoted":
                history.two_masters = True
                topology.sentinels[-1].client.sentinel_failover("main")
            else:
                old.kill() if how == "killed" else old.freeze()
            await until(lambda: topology.masters == [new], PATIENCE)
            with timed("from the new master until every pod has joined it"):
                await until(lambda: moved(history.pods), PATIENCE)
            history.two_masters = False
        assert new.calls("eval") > 0
        for pod in history.pods:
            await pod.stop()


async def moved(pods):
    await asyncio.sleep(0.05)
    return all([await pod.metric("redis_epochs_total") for pod in pods])


@pytest.mark.parametrize("how", ["killed", *(pytest.param(how, marks=slow) for how in ("frozen", "demoted"))])
@pytest.mark.parametrize("shard", ["log", pytest.param("entries", marks=slow)])
async def test_cluster_failover(pods, under_load, tmp_path, shard, how):
    """The master that holds the log is also the only address that the pods were given."""
    with Cluster(tmp_path) as topology:
        old = next(node for node in topology.masters if (node is topology.seed) == (shard == "log"))
        new = topology.add_replica(old)
        async with under_load(pods, topology) as history:
            if how == "demoted":
                new.client.execute_command("CLUSTER FAILOVER")
            else:
                old.kill() if how == "killed" else old.freeze()
            await until(lambda: new.client.role()[0] == b"master", PATIENCE)
            if shard == "log":
                topology.seed = new  # a new pod needs an address that works
        for pod in history.pods:
            await pod.stop()


@slow
async def test_sentinels_that_hang_do_not_disturb_a_working_master(pods, origin, tmp_path):
    history = History(origin, seed=1)
    with Sentinels(tmp_path) as topology:
        history.pods = await several(pods, 2, *history.routes, redis=topology.settings())
        for sentinel in topology.sentinels:
            sentinel.freeze()
        async with history.traffic():
            await history.operations(20 * OPERATIONS)
        assert (history.violations(), history.seen()["pending"]) == ([], 0)
        assert await total(history.pods, "pods_silent") == 0
