"""CPU per request, requests a second and p99, beside the peers, in interleaved rounds."""

from functools import partial
from math import inf
from statistics import fmean, median

from benchmarks.model import SEAWALL, Figures, Options, Row, require
from benchmarks.rig.lab import LOAD_CORE, SERVER_CORE, Lab, tool
from benchmarks.rig.seawall import Seawall
from benchmarks.suites.speed_cases import CASES, HIT, REDIS_HIT, Case, Setup
from benchmarks.suites.speed_stage import Contender, Sample, Stage

Round = dict[str, Sample]
_QUIET = 1.12
"""In a quiet round, the fixed loop takes at most this many times as long as in the run's quietest."""


class Speed:
    """Keeps servers running from one row to the next, since starting and filling them takes longest."""

    def __init__(self, options: Options, lab: Lab) -> None:
        self._options, self._lab = options, lab
        self._stages: dict[Setup, Stage] = {}
        self._quietest = inf

    def rows(self) -> list[Row]:
        run = self._hold if self._options.hold else self._compare
        return [Row(case.name, case.title, "speed", partial(run, case)) for case in CASES]

    def _contender(self, name: str, case: Case) -> Contender:
        if case.setup not in self._stages:
            self._stages[case.setup] = self._lab.enter_context(Stage(case.setup))
        return Contender(self._stages[case.setup], name, case)

    def _compare(self, case: Case) -> Figures:
        require(SERVER_CORE != LOAD_CORE, "the speed rows need two cores")
        needed = {other.setup for other in (case, case.reference, HIT, REDIS_HIT) if other}
        for setup in self._stages.keys() - needed:
            self._stages.pop(setup).close()
        contenders = {name: self._contender(name, case) for name in (SEAWALL, *case.peers)}
        if case.reference:
            contenders[f"{SEAWALL} {case.reference.name}"] = self._contender(SEAWALL, case.reference)
        rounds = self._quietest_rounds(contenders)
        figures = {name: _medians([samples[name] for samples in rounds]) for name in contenders}
        seawall = contenders[SEAWALL].server
        assert isinstance(seawall, Seawall)
        figures[SEAWALL]["gc_pause_ms"] = seawall.take_longest_pause() * 1000
        return figures

    def _quietest_rounds(self, contenders: dict[str, Contender]) -> list[Round]:
        """Makes up for rounds in which the host slowed the core, with at most as many again."""
        wanted, rounds = self._options.rounds, list[Round]()
        while len(rounds) < 2 * wanted:
            rounds.append({name: each.measure(self._options.seconds) for name, each in contenders.items()})
            rounds.sort(key=_loop_ms)
            self._quietest = min(self._quietest, _loop_ms(rounds[0]))
            if len(rounds) >= wanted and _loop_ms(rounds[wanted - 1]) <= _QUIET * self._quietest:
                break
        return rounds[:wanted]

    def _hold(self, case: Case) -> Figures:
        seconds, output = self._options.hold or 0, self._options.py_spy
        contender = self._contender(SEAWALL, case)
        pid = contender.server.process.child.pid
        print(f"Seawall is under the load of {case.name} for {seconds} s, as pid {pid}", flush=True)
        if output is None:
            return {SEAWALL: _medians([contender.measure(seconds)])}
        command = [tool("py-spy"), "record", "--nonblocking", "-p", str(pid), "-d", str(seconds), "-r", "250"]
        command += ["-o", str(output), "-f", "flamegraph" if output.suffix == ".svg" else "raw"]
        profiler = self._lab.start("py-spy", command, LOAD_CORE)
        sample = contender.measure(seconds + 1)
        require(profiler.child.wait(60) == 0, f"py-spy failed:\n{profiler.log.read_text()}")
        return {SEAWALL: _medians([sample])}


def _loop_ms(samples: Round) -> float:
    return fmean(sample.loop_ms for sample in samples.values())


def _medians(samples: list[Sample]) -> dict[str, float]:
    figures = dict(zip(Sample._fields, map(median, zip(*samples, strict=True)), strict=True))
    costs = [sample.cpu_us for sample in samples]
    return figures | {"cpu_spread": (max(costs) - min(costs)) / figures["cpu_us"]}
