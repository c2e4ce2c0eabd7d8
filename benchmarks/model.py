"""What suites and reports share."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

SEAWALL, NGINX, VARNISH, HAPROXY = "Seawall", "nginx", "Varnish", "HAProxy"
RECIPE, RELAY, FLOOR = "aiohttp recipe", "aiohttp relay", "uvloop floor"

Figures = dict[str, dict[str, float]]
"""One row's numbers, by subject (mostly a server) and then by measure."""


class BenchmarkError(Exception):
    """A row could not run, or did not measure what it claims."""


def require(holds: object, problem: str) -> None:
    if not holds:
        raise BenchmarkError(problem)


@dataclass(frozen=True)
class Options:
    seconds: int
    rounds: int
    hold: int | None
    py_spy: Path | None


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    table: str
    run: Callable[[], Figures]
