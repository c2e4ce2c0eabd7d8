"""Two ways to send commands with redis-py: to one address, or to the shards of a Cluster. Neither retries."""

import ssl
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import hiredis
from redis.asyncio import RedisCluster
from redis.asyncio.cluster import ClusterNode
from redis.asyncio.connection import AbstractConnection, Connection
from redis.exceptions import RedisClusterException, RedisError

from proxy.config.units import Address
from proxy.fleet.wire import Command, Wire

FAILURES = (RedisError, RedisClusterException, OSError)


class Client(Protocol):
    """What `Server` and `Cluster` have in common."""

    has_slots: bool
    """Whether the keys of one command have to be in one Cluster slot."""

    @property
    def shards(self) -> int: ...

    async def run(self, commands: Sequence[Command]) -> list[Any]: ...

    async def close(self) -> None: ...


class _PackedInC:
    """redis-py's asyncio client reads with hiredis, but packs in Python, at a microsecond an argument."""

    def pack_command(self, *command: Any) -> list[bytes]:
        return [hiredis.pack_command((*command[0].split(), *command[1:]))]


def tcp_connection(context: ssl.SSLContext | None, name: str | None) -> type[Connection]:
    """redis-py takes neither a TLS context nor another name than the host's."""
    tls = {"ssl": context, "server_hostname": name} if context else {}

    class TcpConnection(_PackedInC, Connection):
        def _connection_arguments(self) -> Mapping[str, Any]:
            return {**super()._connection_arguments(), **tls}

    return TcpConnection


class Server:
    """One address, with a connection for each round trip under way."""

    shards = 1

    def __init__(self, new_connection: Callable[[], AbstractConnection]) -> None:
        self.has_slots = False
        self._new_connection = new_connection
        self._idle: list[Wire] = []
        self._open: set[Wire] = set()

    async def run(self, commands: Sequence[Command]) -> list[Any]:
        while self._idle and self._idle[-1].transport.is_closing():  # servers close idle ones: no failure
            await self._close(self._idle.pop())
        if self._idle:
            wire = self._idle.pop()
        else:
            self._open.add(wire := await Wire.open(self._new_connection()))
        try:
            replies = await wire.ask(commands)
        except BaseException:
            await self._close(wire)
            raise
        self._idle.append(wire)
        return replies

    async def close(self) -> None:
        self._idle.clear()
        while self._open:
            await self._open.pop().close()

    async def _close(self, wire: Wire) -> None:
        self._open.discard(wire)
        await wire.close()


class Cluster:
    """The masters of a Cluster. Each command goes to the one that has its keys."""

    has_slots = True

    def __init__(self, seed: Address, connection: type[Connection], options: dict[str, Any]) -> None:
        self._client: Any = RedisCluster(
            startup_nodes=[ClusterNode(*seed)], require_full_coverage=False, **options
        )
        self._client.connection_kwargs["connection_class"] = connection  # it has no argument for this
        self._client.startup_nodes[0].connection_class = connection

    async def nodes(self) -> list[Address]:
        await self._client.initialize()
        return [Address(node.host, node.port) for node in self._client.get_nodes()]

    @property
    def shards(self) -> int:
        return len(self._client.get_primaries())

    async def run(self, commands: Sequence[Command]) -> list[Any]:
        if len(commands) == 1:
            return [await self._client.execute_command(*commands[0])]
        pipeline = self._client.pipeline(transaction=False)
        for command in commands:
            pipeline.execute_command(*command)
        return list(await pipeline.execute())

    async def close(self) -> None:
        await self._client.aclose()
