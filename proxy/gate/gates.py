"""All gates, and the decision about an id that a gate does not know."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from typing import Any, Literal

from proxy.clock import Clock
from proxy.config.routes import RouteSettings
from proxy.fleet.base import Fleet
from proxy.gate.gate import Gate
from proxy.gate.keeper import Keeper
from proxy.gate.knowledge import Knowledge
from proxy.metrics import Labels, Metrics
from proxy.model import Change
from proxy.tasks import Tasks

Passage = Literal["known", "absent", "verify", "unverified"]

_GAUGES = {"fill_ratio": "fill"} | {
    name: name
    for name in ("ready", "current", "ids", "bytes", "error_rate", "age_seconds", "refresh_seconds")
}


class Gates:
    def __init__(self, fleet: Fleet, metrics: Metrics, clock: Clock) -> None:
        self._fleet, self._metrics, self._clock = fleet, metrics, clock
        self._tasks = Tasks()
        self.keepers: dict[str, Keeper] = {}
        self._running: dict[str, asyncio.Task[None]] = {}
        # Kept for gates that only other pods have too, since a reload may bring them here.
        self._knowledge: dict[str, Knowledge] = defaultdict(self._new_knowledge)
        self._lost_at = 0.0
        fleet.listeners.append(self._hear)
        for metric, field in _GAUGES.items():
            metrics.watch(f"gate_{metric}", self._reading(field))

    def configure(self, routes: list[RouteSettings]) -> None:
        """Takes the routes that define a gate. One whose name and id type stay keeps its filter."""
        wanted = {route.name: route for route in routes}
        for name, keeper in list(self.keepers.items()):
            route = wanted.get(name)
            if route and route.id and route.id.type == keeper.gate.id_settings.type:
                if (route.gate, route.id) != (keeper.gate.settings, keeper.gate.id_settings):
                    keeper.reconfigured()
                keeper.gate.configure(route)
            else:
                del self.keepers[name]
                self._running.pop(name).cancel()
                self._knowledge[name].filter = None
                self._knowledge[name].doubt(self._clock())
        for name in wanted.keys() - self.keepers.keys():
            gate = Gate(wanted[name], self._knowledge[name], self._fleet, self._clock)
            keeper = self.keepers[name] = Keeper(gate, self._fleet, self._metrics, self._clock)
            self._running[name] = self._tasks.spawn(keeper.run())
            for counter in ("gate_verifications_total", "gate_missing_ids_total"):
                self._metrics.count(counter, name, by=0)

    async def stop(self) -> None:
        await self._tasks.cancel()

    def knows(self, gate: str, id: bytes) -> bool:
        return id in self._knowledge[gate]

    async def check(self, name: str, id: bytes, *, joins: Callable[[], object] = bool) -> Passage:
        """Decides on an id that `knows` denied. One that `joins` a fetch costs the origin nothing."""
        in_step = await self._fleet.catch_up()
        if name not in self.keepers or self.knows(name, id):
            return "known"
        gate = self.keepers[name].gate
        if gate.settings.complete and gate.is_current and in_step and self._fleet.complete:
            return "absent"
        filter = gate.knowledge.filter
        if not joins():
            if not gate.verifier.admits(
                id, filter.highest if filter else None, gate.settings.verify_rate, self._clock()
            ):
                return "unverified"
            self._metrics.count("gate_verifications_total", name)
        return "verify"

    def found_missing(self, name: str, id: bytes) -> bool:
        """Learns an id that the origin has although the gate lacked it. False if that is no longer news."""
        if name not in self.keepers or self.knows(name, id):
            return False
        self._knowledge[name].learn(id, self._clock())
        self.keepers[name].gate.missing += 1
        self._metrics.count("gate_missing_ids_total", name)
        return True

    def status(self) -> dict[str, dict[str, Any]]:
        statuses = {name: keeper.gate.status() for name, keeper in self.keepers.items()}
        for status in statuses.values():
            status["current"] &= self._fleet.complete
            status["ready"] &= self._fleet.settled or not status["complete"]
        return statuses

    @property
    def ready(self) -> bool:
        """Whether every gate that reads its own list has loaded it."""
        statuses = self.status()
        return all(
            statuses[name]["ready"] for name, keeper in self.keepers.items() if keeper.gate.settings.ids
        )

    def _hear(self, change: Change) -> None:
        for name, id in change.ids:
            self._knowledge[name].learn(id, change.at)
        for name in change.unsure:
            self._knowledge[name].doubt(change.at + change.lag)
        if change.lost:
            self._lost_at = max(self._lost_at, change.at + change.lag)
            for knowledge in self._knowledge.values():
                knowledge.doubt(self._lost_at)
        if change.published in self.keepers:
            self.keepers[change.published].wake.set()

    def _new_knowledge(self) -> Knowledge:
        knowledge = Knowledge()
        knowledge.doubt(self._lost_at)
        return knowledge

    def _reading(self, field: str) -> Callable[[], dict[Labels, float]]:
        return lambda: {(name,): status[field] for name, status in self.status().items()}
