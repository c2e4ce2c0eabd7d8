"""Works out why a read needed the origin and, for a sample of reads, what in it was to blame."""

import logging
from collections.abc import Iterable
from itertools import chain

from proxy.clock import Clock
from proxy.model import Response
from proxy.outcomes import Bypass, Failed, Miss, NotStored, Reason, Uncacheable, Uncached
from proxy.rules import culprits
from proxy.rules.culprits import Culprit
from proxy.rules.reads import Read
from proxy.service.cache import Cache, Missed
from proxy.service.fetch import Result
from proxy.service.splits import Split, SplitWatch
from proxy.service.tally import Tally
from proxy.tasks import Allowance

LOOKS_PER_SECOND = 20
FIRST_LOOKS = 50
"""So many reads are looked into for each route and reason, however busy the others are."""
_MAX_WARNINGS = 100
_SPLIT_BY: dict[culprits.Kind, Reason] = {
    "header": Uncached.HEADER_SPLIT,
    "cookie": Uncached.COOKIE_SPLIT,
    "parameter": Uncached.QUERY_SPLIT,
    "order": Uncached.QUERY_SPLIT,
    "user": Uncached.USER_SPLIT,
}

log = logging.getLogger(__name__)


class Causes:
    """Is told of misses and forwarded reads, and never of a hit."""

    def __init__(self, cache: Cache, tally: Tally, clock: Clock) -> None:
        self.tally, self._clock, self._splits = tally, clock, SplitWatch(cache, self._may_look)
        self._allowance = Allowance(LOOKS_PER_SECOND, burst=LOOKS_PER_SECOND)
        self._warned: set[tuple[str, str]] = set()

    def of_bypass(self, read: Read, reason: Bypass) -> None:
        if self._may_look(read, reason):
            self._blame(read, reason, culprits.of_request(read, reason))

    def of_fetch(self, read: Read, missed: Missed, result: Result, response: Response) -> Reason:
        """The reason for a read that got this response, after a lookup and a fetch that went so."""
        reason: Reason = missed.reason
        if type(result) is Failed:
            reason = Uncacheable.ORIGIN_ERROR
        elif type(result) is NotStored:
            reason = result.reason
        elif not (result.kept and result.reusable):
            reason = Uncacheable.SUPERSEDED if result.reusable else Uncacheable.REVALIDATE
        elif reason is Miss.URI and missed.unusable is None:
            split = self._splits.see(read, result.entry, self._clock())
            if split.culprits:
                self._weigh(read, split)
            return split.reason
        elif reason is Miss.URI and missed.unusable:
            if not (rule := missed.unusable.ended_by):
                return Uncached.UNTRUSTED
            if self._may_look(read, Uncached.INVALIDATED):
                self._blame(read, Uncached.INVALIDATED, [Culprit("rule", rule)])
            return Uncached.INVALIDATED
        if self._may_look(read, reason):
            found = chain(culprits.of_request(read, reason), culprits.of_response(read, reason, response))
            self._blame(read, reason, found)
        return reason

    def _may_look(self, read: Read, reason: Reason) -> bool:
        looks = self.tally.routes[read.route.name].looks
        if allowed := looks[reason] < FIRST_LOOKS or self._allowance.take(self._clock()):
            looks[reason] += 1
        return allowed

    def _blame(self, read: Read, reason: Reason, found: Iterable[Culprit]) -> None:
        some = [*dict.fromkeys(found)][: culprits.MAX_PER_READ]
        for evidence in self.tally.evidence(read.route.name, reason, some).values():
            evidence.seen += 1

    def _weigh(self, read: Read, split: Split) -> None:
        """Keeps count of whether each name that splits keys also changes the answer."""
        route = read.route.name
        found = {c: self.tally.evidence(route, _SPLIT_BY[c.kind], [c])[c] for c in split.culprits}
        # Of several names, the one that has least often made no difference is taken to have made this one.
        least = min(evidence.same for evidence in found.values())
        for culprit, evidence in found.items():
            if split.same_answer:
                evidence.same += 1
            elif split.same_answer is False and evidence.same == least and (least or len(found) == 1):
                evidence.differed += 1
            evidence.seen += split.reason is not Miss.URI
            is_intended = culprit.name == "accept-language" and read.route.settings.languages
            if culprit.kind == "header" and evidence.seen > 1 and not is_intended:
                self._warn(route, culprit.name)

    def _warn(self, route: str, header: str) -> None:
        if (route, header) not in self._warned and len(self._warned) < _MAX_WARNINGS:
            self._warned.add((route, header))
            log.warning(
                "a request header splits this route's entries; `seawall status` says what would help",
                extra={"route": route, "header": header},
            )
