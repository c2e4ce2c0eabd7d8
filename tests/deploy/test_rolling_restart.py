"""Replaces three pods under load as a Deployment does, with the rendered manifests."""

import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from tests.deploy.manifests import find, pod_spec, sidecar, tier
from tests.deploy.pods import Pod, example_redis
from tests.deploy.processes import answers, free_port, serving, wait_until
from tests.deploy.traffic import traffic

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

# A pod is told to stop at the same moment as the Service, which takes a while to reach every node.
ENDPOINT_LAG = 3


def roll(objects, name, services) -> Counter:
    (service_port,) = find(objects, "Service", name)["spec"]["ports"]
    target, replicas = service_port["targetPort"], find(objects, "Deployment", name)["spec"]["replicas"]
    with ExitStack() as stack, ThreadPoolExecutor(replicas) as pool:
        services = services | stack.enter_context(example_redis())

        def start():
            return stack.enter_context(Pod(objects, name, services)).start()

        old = [start() for _ in range(replicas)]
        endpoints = [pod.ports[target] for pod in old]
        with traffic(endpoints) as results:
            deletions = []
            # maxSurge 1 and maxUnavailable 0. The controller does not wait for a deleted pod to end.
            for pod in old:
                endpoints.append(start().ports[target])
                threading.Timer(ENDPOINT_LAG, endpoints.remove, [pod.ports[target]]).start()
                deletions.append(pool.submit(pod.delete))
            exits = [deletion.result()["seawall"] for deletion in deletions]
    print(f"{name}: {dict(results)}")
    assert exits == [0, 0, 0]
    assert results.total() > 1000
    return results


def test_sidecars_lose_no_request():
    assert set(roll(sidecar(), "shop", {})) == {200}


def test_without_the_sidecars_hook_keep_alive_clients_outlast_the_app():
    objects = sidecar()
    del pod_spec(objects, "shop")["initContainers"][0]["lifecycle"]
    assert roll(objects, "shop", {})[502] > 0


def test_the_tier_loses_no_request():
    port = free_port()
    with serving(sys.executable, "-m", "proxy.demo.shop", "--listen", f"127.0.0.1:{port}"):
        wait_until(lambda: answers(port, "/healthz"), "the shop")
        assert set(roll(tier(), "shop-seawall", {"shop:80": port})) == {200}
