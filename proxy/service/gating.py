"""What becomes of a read whose id the gate does not know."""

from collections.abc import Awaitable, Callable

from proxy.clock import Clock
from proxy.gate.gates import Gates, Passage
from proxy.rules.problems import UNVERIFIED
from proxy.rules.reads import Read
from proxy.service.invalidate import Invalidator
from proxy.service.replies import Reply, own


class Gating:
    """Refuses such a read, or lets it check the id at the origin and teaches the gate the result."""

    def __init__(self, gates: Gates, invalidator: Invalidator, clock: Clock) -> None:
        self.gates, self._invalidator, self._clock = gates, invalidator, clock

    def lacks(self, read: Read) -> bool:
        gate, id = read.route.gate, read.id
        return gate is not None and id is not None and not self.gates.knows(gate, id)

    async def verify(
        self, read: Read, go_on: Callable[[], Awaitable[Reply]], joins: Callable[[], object] = bool
    ) -> Reply:
        """A read that `joins` a fetch under way costs the origin nothing more."""
        route = read.route
        assert route.gate and read.id is not None
        passage = await self.gates.check(route.gate, read.id, joins=joins)
        if passage in (Passage.ABSENT, Passage.UNVERIFIED):
            return own(
                route, "gated", route.absent if passage is Passage.ABSENT else UNVERIFIED, self._clock()
            )
        reply = await go_on()
        if passage is Passage.VERIFY:
            self.gates.checked(route.gate, read.id, found=reply.verdict == "ok")
            if reply.verdict == "ok":
                await self.learn(read)
        return reply

    async def learn(self, read: Read) -> None:
        """The origin has an id that the gate lacked."""
        route = read.route
        if route.gate and read.id is not None and self.gates.found_missing(route.gate, read.id):
            await self._invalidator.announce(route, [read.id])
