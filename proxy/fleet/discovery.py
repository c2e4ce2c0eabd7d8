"""Finds Redis in any topology, and makes clients for it."""

import asyncio
from collections import deque
from contextlib import suppress
from functools import partial
from typing import Any

from redis.asyncio.connection import Connection, UnixDomainSocketConnection
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import AskError, RedisError, ResponseError

from proxy.config.redis import RedisSettings
from proxy.config.redis_url import parse_redis_url
from proxy.config.units import Address
from proxy.fleet.clients import FAILURES, Client, Cluster, Server, tcp_connection
from proxy.fleet.credentials import PasswordFile, tls_context
from proxy.fleet.deadline import Deadline
from proxy.fleet.wire import Command

CONNECT_TIMEOUT = 1.5
_SENTINEL_TIMEOUT = 0.5
_SLOTS_TRIED = 16
_OPTIONS: dict[str, Any] = {
    "protocol": 2,
    "retry": Retry(NoBackoff(), 0),
    "socket_timeout": None,
    "socket_connect_timeout": 10,  # callers have shorter deadlines, which allow for a stalled pod
    "driver_info": None,
}
_Login = dict[str, Any]


class Discovery:
    """Finds the server to use. It asks one Sentinel or Cluster node, and stays with it until that fails."""

    def __init__(self, settings: RedisSettings) -> None:
        self._settings = settings
        url = self._url = parse_redis_url(settings.url)
        self.topology = url.topology
        self._login: _Login = {"username": url.username, "password": url.password}
        if settings.password_file:
            self._login = {"credential_provider": PasswordFile(url.username, settings.password_file)}
        self._nodes = deque(url.addresses)
        self._sentinels = deque(
            self._server(address, login)
            for address in (url.addresses if url.topology == "sentinel" else ())
            for login in self._sentinel_logins()
        )

    async def client(self) -> tuple[Client, Address | None]:
        """A new client, with the master that the Sentinels named for it. Raises one of FAILURES."""
        url = self._url
        if self.topology == "unix":
            options = {"path": url.socket_path, "db": url.db, **self._login, **_OPTIONS}
            return Server(partial(UnixDomainSocketConnection, **options)), None
        if self.topology == "sentinel":
            master = await self.master()
            return self._server(master, self._login, url.db), master
        if self.topology == "standalone" and (server := await self._one_address()):
            return server, None
        try:
            return await self._cluster(), None
        except FAILURES:
            if len(self._nodes) == 1:  # a stray redirect must not make a Cluster of one server for good
                self.topology = url.topology
            raise

    async def master(self) -> Address:
        unknown = RedisError(f"no Sentinel knows a master named {self._url.master!r}")
        failure: Exception = unknown
        answered = False
        for sentinel in list(self._sentinels):
            try:
                with Deadline(_SENTINEL_TIMEOUT):
                    [found] = await sentinel.run([("SENTINEL", "GET-MASTER-ADDR-BY-NAME", self._url.master)])
            except FAILURES as error:
                failure = error
                continue
            if found:
                self._sentinels.rotate(-self._sentinels.index(sentinel))
                return Address(found[0].decode(), int(found[1]))
            answered = True
        raise unknown if answered else failure

    def note_failure(self, error: Exception) -> None:
        """The last one asked may be cut off from the rest, and go on naming a former master."""
        self._nodes.rotate(-1)
        self._sentinels.rotate(-1)
        if self.topology == "standalone" and isinstance(error, AskError):  # MOVED too
            self.topology = "cluster"

    async def close(self) -> None:
        await asyncio.gather(*map(close_client, self._sentinels))

    async def _one_address(self) -> Server | None:
        """Managed services put a Cluster behind one address. None if it sends its clients to other nodes."""
        server = self._server(self._url.addresses[0], self._login, self._url.db)
        keys = [f"{self._settings.namespace}:_{{{number}}}" for number in range(_SLOTS_TRIED)]
        try:
            with Deadline(CONNECT_TIMEOUT):
                try:
                    await server.run([_does_nothing(*keys)])
                except ResponseError:  # each service has its own words for it
                    server.has_slots = True
                    await server.run([*map(_does_nothing, keys)])
        except AskError:
            self.topology = "cluster"
            return None
        return server

    async def _cluster(self) -> Cluster:
        """Remembers every node, since the one in the URL may be the one that dies."""
        *others, last = self._nodes
        for address in others:
            with suppress(*FAILURES):
                return await self._cluster_at(address)
        return await self._cluster_at(last)

    async def _cluster_at(self, address: Address) -> Cluster:
        cluster = Cluster(address, self._connection(), self._login | _OPTIONS)
        with Deadline(CONNECT_TIMEOUT):
            self._nodes = deque(dict.fromkeys([address, *self._url.addresses, *await cluster.nodes()]))
        return cluster

    def _server(self, address: Address, login: _Login, db: int = 0) -> Server:
        host, port = address
        return Server(lambda: self._connection()(host=host, port=port, db=db, **login, **_OPTIONS))

    def _connection(self) -> type[Connection]:
        return tcp_connection(tls_context(self._settings) if self._url.tls else None, self._settings.tls_name)

    def _sentinel_logins(self) -> list[_Login]:
        settings = self._settings
        if settings.sentinel_password:
            return [{"username": settings.sentinel_username, "password": settings.sentinel_password}]
        return [{}, self._login] if self._url.password or settings.password_file else [{}]


def _does_nothing(*keys: str) -> Command:
    return ("EVAL", "return 0", len(keys), *keys)


async def close_client(client: Client) -> None:
    with suppress(*FAILURES), Deadline(CONNECT_TIMEOUT):
        await client.close()
