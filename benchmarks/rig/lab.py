"""Child processes and their scratch files, which end together."""

import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from itertools import cycle
from pathlib import Path

from benchmarks.model import BenchmarkError, require

ROOT = Path(__file__).parents[2]
HOST = "127.0.0.1"
_CORES = sorted(os.sched_getaffinity(0))
SERVER_CORE, LOAD_CORE = _CORES[-1], _CORES[0]
# Flags and files decide what is measured, never the caller's shell.
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("SEAWALL_")}
# Below the ephemeral range, so that no client takes a port between its choice and its use.
_PORTS = cycle(random.sample(range(20_000, 32_000), 12_000))


def tool(name: str) -> str:
    search = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", ""), "/usr/sbin"])
    if path := shutil.which(name, path=search):
        return path
    remedy = f"apt-get install {'varnish' if name == 'varnishd' else name}"
    if name == "py-spy":
        remedy = "pip install -r benchmarks/requirements.txt"
    raise BenchmarkError(f"{name} is not installed: {remedy}")


def python(module: str, *arguments: object) -> list[str]:
    return [sys.executable, "-m", module, *map(str, arguments)]


def pinned(command: list[str], core: int | None) -> list[str]:
    return command if core is None else ["taskset", "-c", str(core), *command]


def fixed_loop_ms() -> float:
    """How fast the server's core is just now. On a shared host, a neighbour can halve that."""
    os.sched_setaffinity(0, [SERVER_CORE])
    began, table = time.thread_time(), {}
    for number in range(100_000):
        table[number % 1024] = b"%d" % number
    took = time.thread_time() - began
    os.sched_setaffinity(0, _CORES)
    return took * 1000


def free_port() -> int:
    while True:
        port = next(_PORTS)
        with socket.socket() as probe, suppress(OSError):
            probe.bind((HOST, port))
            return port


def listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


@dataclass
class Process:
    child: subprocess.Popen[bytes]
    log: Path
    started: float = field(default_factory=time.perf_counter)

    def wait_until(self, ready: Callable[[], bool], seconds: float = 90) -> None:
        deadline = time.monotonic() + seconds
        while not ready():
            if self.child.poll() is not None or time.monotonic() > deadline:
                raise BenchmarkError(f"{self.log.stem} did not start:\n{self.log.read_text()[-2000:]}")
            time.sleep(0.005)

    def family(self) -> list[int]:
        parents = {}
        for stat in Path("/proc").glob("[0-9]*/stat"):
            with suppress(OSError):
                parents[int(stat.parent.name)] = int(stat.read_text().rpartition(")")[2].split()[1])
        family = [self.child.pid]
        for member in family:
            family += [pid for pid, parent in parents.items() if parent == member]
        return family

    def cpu_seconds(self) -> float:
        """User and system time of every thread of the process and its descendants."""
        total = 0.0
        for pid in self.family():
            with suppress(OSError):
                # What clock_getcpuclockid(3) returns. It counts nanoseconds, where /proc counts 10 ms ticks.
                total += time.clock_gettime((~pid << 3) | 2)
        return total

    def stop(self) -> None:
        if self.child.poll() is None:
            for pid in self.family():
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            self.child.wait()


class Lab(ExitStack):
    def directory(self, in_memory: bool = False) -> Path:
        parent = "/dev/shm" if in_memory else None
        scratch = tempfile.TemporaryDirectory(prefix="seawall-bench-", dir=parent, ignore_cleanup_errors=True)
        return Path(self.enter_context(scratch))

    def write(self, name: str, text: str) -> Path:
        path = self.directory() / name
        path.write_text(text)
        return path

    def start(self, name: str, command: list[str], core: int | None) -> Process:
        log = self.directory() / f"{name}.log"
        with log.open("wb") as output:
            child = subprocess.Popen(
                pinned(command, core),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=ROOT,
                env=ENVIRONMENT,
            )
        process = Process(child, log)
        self.callback(process.stop)
        return process


def run(command: list[str], core: int | None = None, seconds: float = 120) -> str:
    try:
        done = subprocess.run(
            pinned(command, core), capture_output=True, text=True, cwd=ROOT, env=ENVIRONMENT, timeout=seconds
        )
    except subprocess.TimeoutExpired as error:
        raise BenchmarkError(str(error)) from None
    require(done.returncode == 0, f"{' '.join(command)} failed:\n{(done.stdout + done.stderr)[-2000:]}")
    return done.stdout + done.stderr
