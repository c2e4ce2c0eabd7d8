"""Puts together what `seawall status` shows."""

import asyncio
import heapq
import re
from collections import Counter, defaultdict
from typing import Any

from proxy.clock import Clock
from proxy.metrics import SPARING, Metrics
from proxy.outcomes import Reason, Uncached
from proxy.rules.advice import Advice, Evidence, advise
from proxy.rules.culprits import CHOSEN_BY_OTHERS, Culprit
from proxy.rules.differences import BODY, STATUS
from proxy.rules.names import HIDDEN
from proxy.rules.routes import Route
from proxy.service.audit import Auditor, Finding
from proxy.service.current import Current
from proxy.service.tally import RouteTally, Tally

MAX_ROUTES = 100
READY_AFTER = 100
"""So many equal answers, and no other, show with 95% confidence that under 3% would differ."""
_MAX_CULPRITS = 16
_ROUTES_PER_TURN = 500
_FEW_WRITES = 10
_ASKS = re.compile(r"(?i)search|query|graphql|filter|lookup|find").search

_Found = dict[Culprit, Evidence]


class Status:
    """Reports on one pod. The report holds names from requests, but no value."""

    def __init__(
        self, current: Current, tally: Tally, auditor: Auditor, metrics: Metrics, clock: Clock
    ) -> None:
        self._current, self._tally, self._auditor = current, tally, auditor
        self._metrics, self._clock = metrics, clock

    async def report(self, only: Route | None = None) -> dict[str, Any]:
        router, value, traffic = self._current.router, self._metrics.value, {}
        for count, route in enumerate([only] if only else router.every_route, start=1):
            if (requests := sum(self._tally.outcomes(route.name).values())) or only:
                traffic[route] = requests
            if count % _ROUTES_PER_TURN == 0:
                await asyncio.sleep(0)
        found: dict[tuple[str, Reason], _Found] = defaultdict(dict)
        for (name, reason, culprit), evidence in self._tally.culprits.items():
            # What turned up only once may be a value that happens to look like a word.
            if evidence.seen > (culprit.kind in CHOSEN_BY_OTHERS and culprit.name != HIDDEN):
                found[name, reason][culprit] = evidence
        routes = []
        for route in heapq.nlargest(MAX_ROUTES, traffic, key=traffic.__getitem__):
            routes.append(self._route(route, found))
            await asyncio.sleep(0)
        return {
            "enabled": self._current.enabled,
            "hit_ratio": value("hit_ratio"),
            "origin": {
                "qps": value("origin_qps"),
                "in_flight": value("origin_in_flight"),
                "limit": value("origin_concurrency_limit"),
                "queued": value("queue_length"),
            },
            "memory": {name: value(f"memory_{name}") for name in ("entries", "bytes", "limit_bytes")},
            "routes": routes,
            "other_routes": 0 if only else len(router.routes) - sum(r["path"] is not None for r in routes),
            "audit": self._audit(only),
        }

    def _route(self, route: Route, found: dict[tuple[str, Reason], _Found]) -> dict[str, Any]:
        tally, outcomes = self._tally.routes[route.name], self._tally.outcomes(route.name)
        spared = sum(outcomes[outcome] for outcome in SPARING)
        reads = spared + sum(tally.reasons.values())
        writes = sum(outcomes.values()) - reads
        reasons = Counter(tally.reasons) + tally.shadow_reasons
        if route.shadow:  # what is left of these would not have needed the origin
            reasons -= Counter({Uncached.SHADOW: tally.shadow_reasons.total()})
        return {
            "name": route.name,
            "path": route.settings.path if route.configured else None,
            "reads": reads,
            "writes": writes,
            "hit_ratio": spared / max(1, reads),
            "outcomes": {outcome: count for outcome, count in outcomes.items() if count},
            "reasons": [
                self._reason(route, reason, count, found[route.name, reason])
                for reason, count in reasons.most_common()
            ],
            "shadow": _shadow(route, tally) if route.shadow else None,
            "advice": _on_writes(route, reads, writes),
        }

    def _reason(self, route: Route, reason: Reason, count: int, found: _Found) -> dict[str, Any]:
        found = dict(sorted(found.items(), key=lambda item: (-item[1].seen, item[0]))[:_MAX_CULPRITS])
        return {
            "reason": reason,
            "meaning": reason.meaning,
            "reads": count,
            "culprits": [
                {"kind": kind, "name": name, "seen": its.seen, "same": its.same, "differed": its.differed}
                for (kind, name), its in found.items()
            ],
            "advice": advise(reason, found, route, self._current.settings),
        }

    def _audit(self, only: Route | None) -> dict[str, Any]:
        results: Counter[str] = Counter(same=0, differs=0)
        for (result, name), count in self._metrics.counts("audits_total").items():
            results[result] += count if only is None or only.name == name else 0
        routes = {route.name: route for route in ([only] if only else self._current.router.every_route)}
        return {
            **results,
            "findings": [
                self._finding(finding, routes[finding.route])
                for finding in reversed(self._auditor.findings)
                if finding.route in routes
            ],
            "unshared": {
                name: its for name, its in self._auditor.sharing.reasons().items() if name in routes
            },
        }

    def _finding(self, finding: Finding, route: Route) -> dict[str, Any]:
        may_name_a_user = route.settings.credentials in ("verify", "partition")
        return {
            "route": route.name,
            "path": route.settings.path if may_name_a_user else finding.target.partition("?")[0],
            "fields": finding.fields,
            "seconds_ago": round(self._clock() - finding.at),
        }


def _shadow(route: Route, tally: RouteTally) -> dict[str, Any]:
    results, advice = tally.shadow, []
    fields = [name for name, _ in tally.differing.most_common()]
    if named := [name for name in fields if name not in (STATUS, BODY) and "*" not in name]:
        advice.append(
            Advice(
                "If the data changed behind Seawall's back, shorten the ttl or purge. "
                "If these are timestamps or the like, leave them out of the comparison.",
                {"audit_ignore": [*route.settings.audit_ignore, *named]},
                "Hits repeat the first answer's values in these fields, even if they were about its client.",
            )
        )
    if results["wrong_rejection"]:
        advice.append(
            Advice("Widen the id rule or allow_query, or mend the gate's list. The log has a path.")
        )
    is_wrong = results["differs"] or results["wrong_rejection"]
    if is_ready := not is_wrong and results["hit"] >= READY_AFTER:
        advice.append(Advice("Activate it.", {"mode": "active"}, "Only the traffic so far was compared."))
    return {
        "verdict": "wrong" if is_wrong else "ready" if is_ready else "undecided",
        "results": +results,
        "needed": READY_AFTER,
        "fields": fields,
        "advice": advice,
    }


def _on_writes(route: Route, reads: int, writes: int) -> list[Advice]:
    if route.read_methods or writes < max(reads, _FEW_WRITES) or not _ASKS(route.settings.path):
        return []
    return [
        Advice(
            "Most requests count as writes. If they are POSTs that only ask, cache them by their body.",
            {"read_methods": ["POST"]},
            "A repeated POST no longer reaches the origin, so one that changes something would be lost.",
        )
    ]
