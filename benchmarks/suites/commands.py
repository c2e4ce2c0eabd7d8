"""How long a start, a scrape and each command take."""

import time
from collections.abc import Callable
from functools import cache, partial
from statistics import median

from benchmarks.model import SEAWALL, Figures, Options, Row
from benchmarks.programs.origin import FIRST_ID, Behaviour
from benchmarks.rig.client import call, complete, request, send_all
from benchmarks.rig.cluster import path
from benchmarks.rig.lab import HOST, Lab, python, run
from benchmarks.rig.seawall import ROUTE, Routing, Seawall, lines, other_paths
from benchmarks.rig.servers import Cache, Origin, Redis

COMMANDS = {
    "help": "--help",
    "check": "check -c {config}",
    "explain": f"explain -c {{config}} http://localhost{path(FIRST_ID)}",
    "schema": "schema",
    "purge": f"purge --admin {{admin}} {path(FIRST_ID)}",
    "gate-status": "gate status --admin {admin}",
    "gate-add": f"gate add --admin {{admin}} {ROUTE} {FIRST_ID}",
    "gate-load": f"gate load --admin {{admin}} {ROUTE} {{ids}}",
    "warm": "warm --admin {admin} {paths}",
    "hot": "hot --admin {admin}",
    "cache": "cache on --admin {admin}",
}


def _seconds(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def _figures(samples: list[float]) -> Figures:
    return {SEAWALL: {"ms": median(samples) * 1000}}


def _start(lab: Lab, routes: int = 1) -> Seawall:
    origin, redis = Origin(lab, Behaviour()).ready(), Redis(lab).ready()
    return Seawall(lab, Cache(origin), redis, Routing(routes=routes)).ready()


def _start_up(rounds: int, routes: int) -> Figures:
    samples = []
    for _ in range(rounds):
        with Lab() as lab:
            started = _start(lab, routes).process.started
            samples.append(time.perf_counter() - started)
    return _figures(samples)


def _scrape(routes: int) -> Figures:
    with Lab() as lab:
        pod = _start(lab, routes)
        # A route has its histograms only once it has been used.
        used = [path(FIRST_ID), *(pattern.format(id=FIRST_ID) for pattern in other_paths(routes))]
        complete(send_all([pod.port], map(request, used), 200))
        return _figures([_seconds(partial(call, pod.admin_port, request("/metrics"))) for _ in range(21)])


def _placeholders(lab: Lab) -> dict[str, object]:
    pod = _start(lab)
    return {
        "config": pod.config,
        "admin": f"{HOST}:{pod.admin_port}",
        "ids": lab.write("ids.txt", lines(range(FIRST_ID, FIRST_ID + 10_000))),
        "paths": lab.write("paths.txt", lines([path(FIRST_ID)])),
    }


def _command(rounds: int, template: str, placeholders: Callable[[], dict[str, object]]) -> Figures:
    command = python("proxy", *(word.format_map(placeholders()) for word in template.split()))
    return _figures([_seconds(partial(run, command)) for _ in range(rounds)])


def _demo() -> Figures:
    return _figures([_seconds(partial(run, python("proxy", "demo", "--once")))])


def rows(options: Options, lab: Lab) -> list[Row]:
    one_pod = cache(partial(_placeholders, lab))
    timed: list[tuple[str, str, Callable[[], Figures]]] = []
    for routes, said in ((1, "1 route"), (200, "200 routes")):
        timed.append(
            (f"start-{routes}", f"Start until ready, {said}", partial(_start_up, options.rounds, routes))
        )
        timed.append((f"scrape-{routes}", f"`/metrics`, {said}", partial(_scrape, routes)))
    for name, template in COMMANDS.items():
        title = f"`seawall {name.replace('-', ' ').replace('help', '--help')}`"
        timed.append((f"cli-{name}", title, partial(_command, options.rounds, template, one_pod)))
    timed.append(("cli-demo", "`seawall demo --once`", _demo))
    return [Row(name, title, "commands", action) for name, title, action in timed]
