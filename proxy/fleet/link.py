"""A connection to Redis in any topology, with a deadline on each call and no retries."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from redis.asyncio import Redis, RedisCluster
from redis.asyncio.cluster import ClusterNode
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import AuthenticationError, NoPermissionError, RedisClusterException, RedisError

from proxy.config.redis_url import parse_redis_url
from proxy.config.schema import RedisSettings
from proxy.config.units import Address
from proxy.fleet.base import Unavailable
from proxy.metrics import Metrics
from proxy.tasks import Tasks

T = TypeVar("T")
Command = Sequence[str | bytes | int]

PATIENT = 3.0
"""The deadline for calls that no request waits for."""
_FAILURES = (RedisError, RedisClusterException, OSError)
_SENTINEL_TIMEOUT = 0.5


class Link:
    """After any failure the client is dropped, so calls fail at once until `connect` has found Redis anew."""

    def __init__(self, settings: RedisSettings, metrics: Metrics, tasks: Tasks) -> None:
        self._settings, self._metrics, self._tasks = settings, metrics, tasks
        self._url = parse_redis_url(settings.url)
        self._client: Any = None
        self._master: Address | None = None
        self._sentinels: list[Any] = []
        self.broken = asyncio.Event()
        self.broken.set()
        self.problem = ""
        self.refused = False
        """The last failure was Redis turning down the credentials or a command, not an outage."""

    async def connect(self) -> None:
        self.drop()
        url, options = self._url, self._options(self._url.username, self._url.password)
        if url.topology == "cluster":
            nodes = [ClusterNode(*address) for address in url.addresses]
            client: Any = RedisCluster(
                startup_nodes=nodes, require_full_coverage=False, dynamic_startup_nodes=False, **options
            )
        elif url.topology == "unix":
            client = Redis(unix_socket_path=url.socket_path, db=url.db, **options)
        else:
            self._master = await self._ask_sentinels() if url.topology == "sentinel" else url.addresses[0]
            client = Redis(host=self._master.host, port=self._master.port, db=url.db, **options)
        self._client = client
        await self.call(lambda client: client.initialize(), 2 * PATIENT)
        await self.execute("EXISTS", f"{self._settings.namespace}:probe", timeout=PATIENT)
        self.broken.clear()

    async def call(self, use: Callable[[Any], Awaitable[T]], timeout: float | None = None) -> T:
        client = self._client
        if client is None:
            raise Unavailable(self.problem)
        try:
            async with asyncio.timeout(timeout or self._settings.timeout):
                return await use(client)
        except _FAILURES as error:
            if client is self._client:
                self.fail(error)
            raise Unavailable(self.problem) from error

    async def execute(self, *command: str | bytes | int, timeout: float | None = None) -> Any:
        return await self.call(lambda client: client.execute_command(*command), timeout)

    async def pipeline(self, commands: Sequence[Command], timeout: float | None = None) -> list[Any]:
        if len(commands) == 1:
            return [await self.execute(*commands[0], timeout=timeout)]

        async def run(client: Any) -> list[Any]:
            pipeline = client.pipeline(transaction=False)
            for command in commands:
                pipeline.execute_command(*command)
            return list(await pipeline.execute())

        return await self.call(run, timeout)

    async def get_many(self, names: list[str], timeout: float | None = None) -> list[bytes | None]:
        if self._url.topology == "cluster":
            return await self.pipeline([("GET", name) for name in names], timeout)
        return list(await self.execute("MGET", *names, timeout=timeout))

    async def master_moved(self) -> bool:
        """A demoted master takes writes for seconds more, so the Sentinels have to be asked."""
        if self._url.topology == "sentinel":
            with suppress(Unavailable):
                return await self._ask_sentinels() != self._master
        return False

    def fail(self, error: BaseException) -> None:
        self._note(error)
        self.drop()

    def drop(self) -> None:
        self.broken.set()
        if self._client is not None:
            self._tasks.spawn(_close(self._client))
            self._client = None

    async def close(self) -> None:
        self.drop()
        await asyncio.gather(*map(_close, self._sentinels))

    def _note(self, error: BaseException) -> None:
        causes = list(_causes(error))
        refusal = next(
            (cause for cause in causes if isinstance(cause, AuthenticationError | NoPermissionError)), None
        )
        timed_out = any("Timeout" in type(cause).__name__ for cause in causes)
        self.refused = refusal is not None
        # A pipeline's error quotes the command, and with it a stored response.
        self.problem = str(refusal or error).rpartition("caused error: ")[2][:300] or "no answer in time"
        self._metrics.count("redis_errors_total", "auth" if refusal else "timeout" if timed_out else "error")

    async def _ask_sentinels(self) -> Address:
        if not self._sentinels:
            settings, url = self._settings, self._url
            logins: list[tuple[str | None, str | None]] = [(None, None)]
            if url.password:
                logins.append((url.username, url.password))
            if settings.sentinel_password:
                logins = [(settings.sentinel_username, settings.sentinel_password)]
            self._sentinels = [
                Redis(host=host, port=port, **self._options(*login))
                for host, port in url.addresses
                for login in logins
            ]
        failure: BaseException = RedisError(f"no Sentinel knows a master named {self._url.master!r}")
        for _ in range(len(self._sentinels)):
            try:
                async with asyncio.timeout(_SENTINEL_TIMEOUT):
                    ask = self._sentinels[0].execute_command
                    if found := await ask("SENTINEL", "GET-MASTER-ADDR-BY-NAME", self._url.master):
                        return Address(found[0].decode(), int(found[1]))
            except _FAILURES as error:
                failure = error
            self._sentinels.append(self._sentinels.pop(0))
        self._note(failure)
        raise Unavailable(self.problem)

    def _options(self, username: str | None, password: str | None) -> dict[str, Any]:
        settings = self._settings
        options: dict[str, Any] = {
            "username": username,
            "password": password,
            "protocol": 2,
            "retry": Retry(NoBackoff(), 0),
            "socket_timeout": None,
            "socket_connect_timeout": PATIENT / 2,
            "driver_info": None,
        }
        if self._url.tls:
            files = {
                "ssl_ca_certs": settings.ca_file,
                "ssl_certfile": settings.cert_file,
                "ssl_keyfile": settings.key_file,
            }
            options |= {"ssl": True} | {name: str(path) for name, path in files.items() if path}
        return options


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


async def _close(client: Any) -> None:
    with suppress(*_FAILURES):
        async with asyncio.timeout(PATIENT):
            await client.aclose()
