"""Fuzzes each target with atheris: `python -m tests.fuzz [--seconds N] [--jobs N] [TARGET...]`."""

import argparse
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from tests.deploy.processes import ROOT, run
from tests.deploy.tools import CACHE, cached
from tests.fuzz import TARGETS

ATHERIS = "atheris==3.1.0"


def install_atheris(directory: Path) -> None:
    run(sys.executable, "-m", "pip", "install", "--target", directory, ATHERIS)


def fuzz(target: str, seconds: int, atheris: Path) -> bool:
    """The corpus is kept, so each run goes on from the last."""
    directory = CACHE / "fuzz" / target
    directory.mkdir(parents=True, exist_ok=True)
    log = directory / "log"
    with log.open("wb") as output:
        process = subprocess.Popen(
            [sys.executable, "-m", "tests.fuzz.driver", target, directory, str(seconds)],
            cwd=ROOT,
            env=os.environ | {"PYTHONPATH": str(atheris)},
            stdout=output,
            stderr=output,
        )
        _, status, usage = os.wait4(process.pid, 0)
    executions = re.findall(rb"number_of_executed_units: (\d+)", log.read_bytes()) or [0]
    print(
        f"{target}: {int(executions[-1]):,} executions, {usage.ru_utime + usage.ru_stime:.0f} CPU seconds,",
        f"FAILED: see {log}" if status else "nothing found",
        flush=True,
    )
    return status == 0


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", help=f"any of {', '.join(TARGETS)}; by default all")
    parser.add_argument("--seconds", type=int, default=600, help="for each target")
    parser.add_argument("--jobs", type=int, default=2, help="targets at a time")
    options = parser.parse_args()
    if unknown := set(options.targets) - set(TARGETS):
        parser.error(f"no such target: {', '.join(unknown)}")
    if sys.version_info[:2] != (3, 14):
        parser.error(f"{ATHERIS} has no build for this Python; use Python 3.14")
    atheris = cached(f"{ATHERIS.replace('==', '-')}-{sys.implementation.cache_tag}", install_atheris)
    with ThreadPoolExecutor(options.jobs) as pool:
        passed = list(
            pool.map(partial(fuzz, seconds=options.seconds, atheris=atheris), options.targets or TARGETS)
        )
    return 0 if all(passed) else 1


sys.exit(main())
