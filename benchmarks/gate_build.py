"""Measures building, exporting and loading a gate's filter. Memory figures need Linux.

python benchmarks/gate_build.py 10000000 [--type uuid] [--error-rate 0.001]
"""

import argparse
import asyncio
import contextlib
import os
import resource
import tempfile
import time
import uuid
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path

import uvloop

from proxy.config.routes import IdSettings
from proxy.gate.build import build_filter
from proxy.gate.sources import open_list
from proxy.gate.transfer import export_filter, load_filter

SAMPLE = 200_000
TICK = 0.001


@dataclass
class Measurement:
    seconds: float = 0
    longest_stall: float = 0
    peak_bytes: int = 0

    def __str__(self) -> str:
        return (
            f"{self.seconds:.2f} s, longest stall of the event loop {self.longest_stall * 1000:.1f} ms, "
            f"peak memory +{self.peak_bytes / 1e6:.1f} MB"
        )


def nth_id(kind: str, number: int) -> bytes:
    if kind == "int":
        return b"%d" % number
    return str(uuid.UUID(int=number * 0x9E3779B97F4A7C15F39CC0605CEDC835 % 2**128)).encode()


def memory_with_children() -> int:
    """Anonymous resident memory, which is what a container's limit cannot reclaim."""
    pid = os.getpid()
    total = 0
    for process in [pid, *Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]:
        with contextlib.suppress(OSError, IndexError):  # it has just ended
            total += int(Path(f"/proc/{process}/status").read_text().split("RssAnon:")[1].split()[0]) * 1024
    return total


@contextlib.asynccontextmanager
async def measure() -> AsyncIterator[Measurement]:
    result, baseline = Measurement(), memory_with_children()

    async def watch() -> None:
        while True:
            before = time.perf_counter()
            await asyncio.sleep(TICK)
            result.longest_stall = max(result.longest_stall, time.perf_counter() - before - TICK)
            result.peak_bytes = max(result.peak_bytes, memory_with_children() - baseline)

    watcher = asyncio.create_task(watch())
    await asyncio.sleep(0)
    started = time.perf_counter()
    yield result
    result.seconds = time.perf_counter() - started
    watcher.cancel()


async def run(path: str, count: int, kind: str, error_rate: float) -> None:
    async with measure() as building, open_list(path, {}, time.time()) as listing:
        built = await build_filter(listing.chunks, IdSettings.model_validate({"type": kind}), error_rate)
    worker = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(f"filter: {built.count:,} {kind} ids, room for {built.capacity:,}, {built.size / 1e6:.1f} MB")
    print(f"build:  {building}; the worker used {worker.ru_utime + worker.ru_stime:.1f} s of CPU")

    stored: dict[int, bytes] = {}

    async def write(index: int, chunk: bytes) -> None:
        stored[index] = chunk

    async def read(index: int) -> bytes | None:
        return stored.get(index)

    async with measure() as exporting:
        header = await export_filter(built, write)
    async with measure() as loading:
        loaded = await load_filter(header, read)
    print(f"export: {exporting} (into memory)\nload:   {loading} (from memory)")

    present = [nth_id(kind, number) for number in range(1, count + 1, max(1, count // SAMPLE))]
    absent = [nth_id(kind, count + number) for number in range(1, SAMPLE + 1)]
    for name, ids in (("present", present), ("absent", absent)):
        started = time.perf_counter()
        passed = sum(id in loaded for id in ids)
        each = (time.perf_counter() - started) / len(ids)
        print(f"{name} ids: {passed:,} of {len(ids):,} pass, {each * 1e6:.1f} µs each")


def main() -> None:
    parser = argparse.ArgumentParser(description="Measures a gate's filter.")
    parser.add_argument("count", type=int)
    parser.add_argument("--type", choices=["int", "uuid"], default="int")
    parser.add_argument("--error-rate", type=float, default=0.001)
    options = parser.parse_args()
    with tempfile.NamedTemporaryFile() as file:
        file.writelines(nth_id(options.type, number) + b"\n" for number in range(1, options.count + 1))
        file.flush()
        uvloop.run(run(file.name, options.count, options.type, options.error_rate))


if __name__ == "__main__":
    main()
