"""The published figures, each row with the day and machine that it was measured on."""

import json
import os
import platform
import re
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import TypedDict

from benchmarks.model import BenchmarkError, Figures
from benchmarks.rig.lab import ROOT, run, tool

FILE = ROOT / "benchmarks" / "results.json"
Results = dict[str, Figures]


class Record(TypedDict):
    date: str
    machine: str
    figures: Figures


def machine() -> str:
    # A virtual machine's name for its CPU may stand for several generations.
    cpu = re.search(
        r"cpu family\s*: (.*)\nmodel\s*: (.*)\nmodel name\s*: (.*)", Path("/proc/cpuinfo").read_text()
    )
    name = f"{cpu[3]} (family {cpu[1]}, model {cpu[2]})" if cpu else platform.machine()
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    parts = [f"{name}, {os.cpu_count()} cores, {memory:.0f} GiB"]
    parts += [f"Linux {platform.release().split('-')[0]}", f"Python {platform.python_version()}"]
    for name, program, flag in (
        ("nginx", "nginx", "-v"),
        ("Varnish", "varnishd", "-V"),
        ("HAProxy", "haproxy", "-v"),
        ("Redis", "redis-server", "-v"),
    ):
        with suppress(BenchmarkError):
            parts += [
                f"{name} {number}" for number in re.findall(r"\d+\.\d+\.\d+", run([tool(program), flag]))[:1]
            ]
    return ", ".join(parts)


def merge(measured: Results, known: list[str]) -> dict[str, Record]:
    """Replaces the rows that were measured, keeps the others, and drops those that no longer exist."""
    records: dict[str, Record] = json.loads(FILE.read_text()) if FILE.exists() else {}
    here = machine()
    for name, figures in measured.items():
        rounded = {who: {key: round(value, 4) for key, value in its.items()} for who, its in figures.items()}
        records[name] = Record(date=date.today().isoformat(), machine=here, figures=rounded)
    records = {name: records[name] for name in known if name in records}
    # A line for each row keeps diffs readable.
    body = ",\n".join(f"{json.dumps(name)}: {json.dumps(record)}" for name, record in records.items())
    FILE.write_text(f"{{\n{body}\n}}\n")
    return records
