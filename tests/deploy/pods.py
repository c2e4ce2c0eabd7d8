"""Stands in for the kubelet: runs a rendered pod as local processes, started and stopped in its order.

Commands, arguments, variables, files, probes and hooks come from the manifest. Only addresses and mount paths
are rewritten, to free loopback ports and a temporary directory.
"""

import os
import re
import sys
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from subprocess import Popen, call
from tempfile import TemporaryDirectory

from tests.deploy.manifests import Object, containers, find, pod_spec, sidecar
from tests.deploy.processes import ROOT, accepts, answers, free_port, serving, wait_until
from tests.deploy.tools import installed

SECRET = {"admin-token": "token", "redis-password": "password", "redis-url": "redis://:password@redis:6379/0"}
ENTRYPOINT = ["seawall"]


def expand(text: str, variables: Mapping[str, str]) -> str:
    return re.sub(r"\$\((\w+)\)", lambda found: variables.get(found[1], found[0]), text)


def environment_of(
    container: Object,
    labels: Mapping[str, str],
    namespace: str = "shop",
    secret: Mapping[str, str] = SECRET,
    cluster: str = "the cluster's certificate",
) -> dict[str, str]:
    """What the kubelet makes of `env`, in its order. A missing label is empty, and an optional key unset."""
    variables: dict[str, str] = {}
    for variable in container.get("env", []):
        match variable.get("valueFrom"):
            case None:
                value = expand(variable["value"], variables)
            case {"secretKeyRef": {"key": key, "optional": True}} if key not in secret:
                continue
            case {"secretKeyRef": {"key": key}}:
                value = secret[key]
            case {"configMapKeyRef": {"name": "kube-root-ca.crt", "key": "ca.crt"}}:
                value = cluster
            case {"fieldRef": {"fieldPath": "metadata.namespace"}}:
                value = namespace
            case source:
                label = re.fullmatch(r"metadata\.labels\['(.+)'\]", source["fieldRef"]["fieldPath"])[1]
                value = labels.get(label, "")
        variables[variable["name"]] = value
    return variables


class Pod(ExitStack):
    """`services` has the local port of each `host:port` that it calls. Leaving the block kills the pod."""

    def __init__(self, objects: list[Object], deployment: str, services: Mapping[str, int]) -> None:
        super().__init__()
        self._objects, self._spec = objects, pod_spec(objects, deployment)
        labels = find(objects, "Deployment", deployment)["spec"]["template"]["metadata"]["labels"]
        self._labels = labels | {"pod-template-hash": "5d59d67564"}
        self._processes: dict[str, Popen] = {}
        self.volumes: dict[str, Path] = {}
        declared = [port for container in containers(self._spec) for port in container["ports"]]
        self.ports = {port["containerPort"]: free_port() for port in declared}
        self.named_ports = {port["name"]: self.ports[port["containerPort"]] for port in declared}
        own = {f"{host}:{port}": local for port, local in self.ports.items() for host in ("127.0.0.1", "")}
        self._rewrites = {address: f"127.0.0.1:{port}" for address, port in {**own, **services}.items()}

    def start(self) -> Pod:
        """Returns when the pod is ready. Each container waits for the last one's startup probe."""
        self._mount_volumes()
        for container in containers(self._spec):
            self._start(container)
            self._probe(container, "startupProbe")
        for container in containers(self._spec):
            self._probe(container, "readinessProbe")
            self._probe(container, "livenessProbe")
        return self

    def delete(self) -> dict[str, int]:
        """All hooks run at once. Sidecars are signalled after the other containers have exited."""
        deadline = time.monotonic() + self._spec.get("terminationGracePeriodSeconds", 30)

        def stop(container: Object) -> int:
            process = self._processes[container["name"]]
            match container.get("lifecycle", {}).get("preStop"):
                case {"sleep": {"seconds": seconds}}:
                    time.sleep(seconds)
                case {"exec": {"command": ["sh", "-c", "kill -TERM 1"]}}:
                    process.terminate()
                case hook:
                    assert hook is None, f"unknown hook {hook}"
            if container not in self._spec["containers"]:
                for other in self._spec["containers"]:
                    self._processes[other["name"]].wait(deadline - time.monotonic())
            process.terminate()
            return process.wait(deadline - time.monotonic())

        with ThreadPoolExecutor() as pool:
            return dict(zip(self._processes, pool.map(stop, containers(self._spec)), strict=True))

    def _localize(self, text: str) -> str:
        return re.sub("|".join(map(re.escape, self._rewrites)), lambda found: self._rewrites[found[0]], text)

    def _mount_volumes(self) -> None:
        volumes = {volume["name"]: volume for volume in self._spec.get("volumes", [])}
        for container in containers(self._spec):
            for mount in container.get("volumeMounts", []):
                directory = self._rewrites[mount["mountPath"]] = self.enter_context(TemporaryDirectory())
                self.volumes[mount["name"]] = Path(directory)
                config_map, _ = volumes[mount["name"]]["projected"]["sources"]
                files = find(self._objects, "ConfigMap", config_map["configMap"]["name"])["data"] | SECRET
                for name, content in files.items():
                    Path(directory, name).write_text(self._localize(content))

    def _environment(self, container: Object) -> dict[str, str]:
        environment = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "PYTHONPATH": str(ROOT)}
        for name, value in environment_of(container, self._labels).items():
            environment[name] = self._localize(value)
        return environment

    def _start(self, container: Object) -> None:
        environment = self._environment(container)
        command = [
            expand(self._localize(word), environment)
            for word in container.get("command", ENTRYPOINT) + container.get("args", [])
        ]
        if command[0] == "redis-server":
            command[0] = installed("redis-server", "Debian's redis-server")
            command += ["--bind", "127.0.0.1", "--port", str(self.ports[6379])]
        self._processes[container["name"]] = self.enter_context(serving(*command, env=environment))

    def _probe(self, container: Object, kind: str) -> None:
        what = f"the {kind} of {container['name']}"
        match container.get(kind):
            case {"httpGet": {"port": port, "path": path}}:
                wait_until(lambda: answers(self.ports[port], path), what)
            case {"exec": {"command": command}}:
                wait_until(lambda: call(command, env=self._environment(container)) == 0, what)
            case {"tcpSocket": {"port": port}}:
                wait_until(lambda: accepts(self.ports[port]), what)


@contextmanager
def example_redis() -> Iterator[dict[str, int]]:
    """The example's Redis, as the `services` of other pods."""
    with Pod(sidecar(), "redis", {}) as redis:
        yield {"redis:6379": redis.start().ports[6379]}
