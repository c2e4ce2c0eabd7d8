"""The origin, Redis, and what Seawall is compared with. Each starts at once and is awaited with `ready`."""

import hashlib
import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from string import Template
from typing import Self

import redis

from benchmarks.programs.origin import Behaviour
from benchmarks.rig.client import call, request
from benchmarks.rig.lab import HOST, Lab, Process, free_port, listening, python, tool

MIB = 1 << 20


class Server:
    port: int
    process: Process

    def ready(self) -> Self:
        self.process.wait_until(lambda: listening(self.port))
        return self


class Origin(Server):
    def __init__(self, lab: Lab, behaviour: Behaviour, core: int | None = None) -> None:
        self.port, self.behaviour = free_port(), behaviour
        self.url = f"http://{HOST}:{self.port}"
        command = python("benchmarks.programs.origin", self.port, json.dumps(asdict(behaviour)))
        self.process = lab.start("origin", command, core)

    def requests(self) -> int:
        return int(call(self.port, request("/_requests")).body)

    def read_times(self) -> list[float]:
        """When each GET arrived, on the clock of `time.monotonic`."""
        return list(json.loads(call(self.port, request("/_reads")).body))


class Redis(Server):
    def __init__(self, lab: Lab, core: int | None = None) -> None:
        self.port = free_port()
        self.url = f"redis://{HOST}:{self.port}/0"
        command = [tool("redis-server"), "--bind", HOST, "--port", str(self.port), "--save", ""]
        self.process = lab.start("redis", [*command, "--dir", str(lab.directory())], core)
        self.client = lab.enter_context(redis.Redis(HOST, self.port, protocol=2))

    def limit(self, data_bytes: int) -> None:
        """Evicts once it holds that much more than it does now."""
        self.client.config_set("maxmemory-policy", "allkeys-lru")
        self.client.config_set("maxmemory", self.client.info("memory")["used_memory"] + data_bytes)


@dataclass(frozen=True)
class Cache:
    """What every cache in a comparison is told."""

    origin: Origin
    ttl: int = 3600
    memory: int = 256 * MIB
    core: int | None = None


class _Template(Template):
    delimiter = "%"  # nginx's own variables begin with $


def _configure(lab: Lab, name: str, port: int, cache: Cache, **values: object) -> str:
    template = _Template((Path(__file__).parents[1] / "peers" / name).read_text())
    return str(
        lab.write(name, template.substitute(values, port=port, origin=cache.origin.port, ttl=cache.ttl))
    )


class Nginx(Server):
    def __init__(self, lab: Lab, cache: Cache, keep_files_open: bool = False) -> None:
        self.port, self._directory = free_port(), lab.directory(in_memory=True)
        config = _configure(
            lab,
            "nginx.conf",
            self.port,
            cache,
            directory=self._directory,
            memory=cache.memory,
            user="user root;" if os.getuid() == 0 else "",
            # For a small body, one write with the head is cheaper than sendfile.
            sendfile="on" if cache.origin.behaviour.body_bytes > 16_384 else "off",
            open_file_cache="max=12000 inactive=1h" if keep_files_open else "off",
        )
        self.process = lab.start("nginx", [tool("nginx"), "-e", "stderr", "-c", config], cache.core)

    def purge(self, target: str) -> None:
        """Open-source nginx has no purge call: its users delete the entry's file."""
        (self._directory / "cache" / hashlib.md5(target.encode()).hexdigest()).unlink(missing_ok=True)


class Varnish(Server):
    def __init__(self, lab: Lab, cache: Cache) -> None:
        self.port = free_port()
        command = [tool("varnishd"), "-F", "-j", "none", "-T", "none", "-n", str(lab.directory())]
        command += ["-a", f"{HOST}:{self.port}", "-s", f"malloc,{cache.memory}"]
        command += ["-f", _configure(lab, "varnish.vcl", self.port, cache)]
        for parameter in (
            "thread_pools=1",  # one core
            "thread_pool_min=200",
            "thread_queue_limit=10000",  # queues a burst of connections, where the default drops it
            "listen_depth=4096",
            "timeout_idle=3600",
            "vsl_mask=-ReqHeader,-RespHeader,-BereqHeader,-BerespHeader,-ObjHeader",  # the others log nothing
        ):
            command += ["-p", parameter]
        self.process = lab.start("varnish", command, cache.core)


class Haproxy(Server):
    def __init__(self, lab: Lab, cache: Cache) -> None:
        self.port = free_port()
        vary = "on" if cache.origin.behaviour.vary else "off"
        config = _configure(lab, "haproxy.cfg", self.port, cache, memory_mib=cache.memory // MIB, vary=vary)
        self.process = lab.start("haproxy", [tool("haproxy"), "-db", "-f", config], cache.core)


class Baseline(Server):
    """One of the small servers in `benchmarks.programs`."""

    def __init__(self, lab: Lab, program: str, core: int, *urls: str) -> None:
        self.port = free_port()
        self.process = lab.start(program, python(f"benchmarks.programs.{program}", self.port, *urls), core)
