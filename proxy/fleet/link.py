"""A connection to Redis, with a deadline on each call and no retries."""

import asyncio
import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from redis.exceptions import AuthenticationError, NoPermissionError

from proxy.config.units import Address
from proxy.fleet.base import Unavailable
from proxy.fleet.clients import FAILURES, Client
from proxy.fleet.deadline import Deadline
from proxy.fleet.discovery import CONNECT_TIMEOUT, Discovery, close_client
from proxy.fleet.wire import Command
from proxy.metrics import Metrics
from proxy.rules.memo import Memo
from proxy.tasks import Tasks

PATIENT = 3.0
"""The deadline for calls that no request waits for."""
_ASK_SENTINEL_EVERY = 0.5
# Inside a script a refusal is a plain error, in words that depend on the server's version.
_REFUSED = re.compile("user executing the script|ACL failure in script")

log = logging.getLogger(__name__)


class Link:
    """A client for Redis. Any failure drops it, and calls then fail at once until the next `connect`."""

    def __init__(self, discovery: Discovery, timeout: float, metrics: Metrics) -> None:
        self.discovery, self._timeout, self._metrics, self.tasks = discovery, timeout, metrics, Tasks()
        self._deadlines = Memo(Deadline, 16)
        self.has_slots, self.shards = True, 1
        self._client: Client | None = None
        self._master: Address | None = None
        self.broken = asyncio.Event()
        self.broken.set()
        self.problem = self._reported = ""
        self._refused = False

    async def connect(self, probe: Command) -> None:
        self.drop()
        try:
            self._client, self._master = await self.discovery.client()
        except Exception as error:
            self._note(error)
            raise Unavailable(self.problem) from error
        self.has_slots, self.shards = self._client.has_slots, self._client.shards
        await self.execute(*probe, timeout=CONNECT_TIMEOUT)
        if self._client is None:
            raise Unavailable(self.problem)
        self.broken.clear()

    async def pipeline(self, commands: Sequence[Command], timeout: float | None = None) -> list[Any]:
        client = self._client
        if client is None:
            raise Unavailable(self.problem)
        try:
            with self._deadlines[timeout or self._timeout]:
                return await client.run(commands)
        except Exception as error:  # not only redis-py's own: a socket that closes under a call raises others
            if client is self._client:
                self._note(error)
                self.discovery.note_failure(error)
                self.drop()
            raise Unavailable(self.problem) from error
        finally:
            if client is not self._client:  # the call may have connected again after the client was closed
                self.tasks.spawn(close_client(client))

    async def execute(self, *command: str | bytes | int, timeout: float | None = None) -> Any:
        return (await self.pipeline([command], timeout))[0]

    async def until_master_moves(self) -> None:
        """A demoted master takes writes for seconds more, so the Sentinels have to be asked."""
        while True:
            with suppress(*FAILURES):
                if self._master and await self.discovery.master() != self._master:
                    return
            await asyncio.sleep(_ASK_SENTINEL_EVERY)

    def drop(self) -> None:
        self.broken.set()
        if self._client is not None:
            self.tasks.spawn(close_client(self._client))
            self._client = None

    async def close(self) -> None:
        self.drop()
        await self.tasks.idle()

    def report(self, problem: str, consequence: str) -> None:
        """Logs a failure, unless it is of the kind logged last and the link has not `recovered` since."""
        refused = self._refused and problem == self.problem
        message = "Redis refused the credentials or a command" if refused else "Redis is unavailable"
        if message != self._reported:
            self._reported = message
            level = logging.ERROR if refused else logging.WARNING
            log.log(level, "%s; %s", message, consequence, extra={"cause": problem})

    def recovered(self) -> None:
        self._reported = ""

    def _note(self, error: BaseException) -> None:
        causes = list(_causes(error))
        refusal = next(filter(_is_refusal, causes), None)
        timed_out = any("Timeout" in type(cause).__name__ for cause in causes)
        self._refused = refusal is not None
        # A pipeline's error quotes the command, and with it a stored response.
        self.problem = str(refusal or error).rpartition("caused error: ")[2][:300] or "no answer in time"
        self._metrics.count("redis_errors_total", "auth" if refusal else "timeout" if timed_out else "error")


def _is_refusal(error: BaseException) -> bool:
    return isinstance(error, AuthenticationError | NoPermissionError) or bool(_REFUSED.search(str(error)))


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__
