"""Shared values and jobs in Redis."""

from collections.abc import Sequence
from contextlib import suppress

from proxy.fleet import scripts
from proxy.fleet.base import Lease, SharedValues, Unavailable
from proxy.fleet.leases import Leases
from proxy.fleet.link import PATIENT, Link


class RedisValues(SharedValues):
    """Keeps each value under `NAMESPACE:_NAME`, apart from the entries of every route."""

    def __init__(self, link: Link, leases: Leases, namespace: str) -> None:
        self.link, self.leases, self.namespace, self._prefix = link, leases, namespace, f"{namespace}:_"

    async def read(self, name: str) -> bytes | None:
        """MGET, since GET fails on a key of another type."""
        values: list[bytes | None] = await self.link.execute("MGET", self._prefix + name, timeout=PATIENT)
        return values[0]

    async def write(self, name: str, value: bytes, lifetime: float) -> None:
        command = ("EVAL", scripts.STORE, 1, self._prefix + name, value, int(lifetime * 1000))
        if not await self.link.execute(*command, timeout=PATIENT):
            raise Unavailable("Redis is out of memory")

    async def keep(self, names: Sequence[str], lifetime: float) -> bool:
        commands = [("PEXPIRE", self._prefix + name, int(lifetime * 1000)) for name in names]
        return all(await self.link.pipeline(commands, PATIENT))

    async def claim(self, job: str) -> Lease | None:
        name = f"{self.namespace}:{{{job}}}"
        with suppress(Unavailable):
            if not isinstance(owner := await self.leases.acquire(name, (0, 0)), str):
                return None
            return Lease(lambda owner, end, _: self.leases.release(name, owner, end, ()), owner)
        return Lease()
