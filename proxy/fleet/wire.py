"""Carries commands over a connection that redis-py has opened and logged in on.

redis-py's own way through streams costs more than the round trip's system calls. This is the one place that
reaches for its transport, which is not its public interface.
"""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any, cast

import hiredis
from redis.asyncio.connection import AbstractConnection, DefaultParser
from redis.exceptions import ConnectionError, InvalidResponse, RedisError

Command = tuple[str | bytes | int, ...]
_pack = cast("Callable[[Command], bytes]", hiredis.pack_command)


class Wire(asyncio.Protocol):
    """One round trip at a time, packed and parsed by hiredis."""

    def __init__(self, opened: AbstractConnection) -> None:
        assert opened._writer
        self._opened, self.transport = opened, cast("asyncio.Transport", opened._writer.transport)
        self._reader = hiredis.Reader(protocolError=InvalidResponse, replyError=DefaultParser.parse_error)
        self._loop = asyncio.get_running_loop()
        self._answered: asyncio.Future[list[Any]] | None = None
        self._replies: list[Any] = []
        self._expected = 0
        self.transport.set_protocol(self)

    @classmethod
    async def open(cls, connection: AbstractConnection) -> Wire:
        try:
            await connection.connect_check_health(check_health=False)
            if await connection.can_read():  # a server that is full says so as soon as it accepts
                raise InvalidResponse(await connection.read_response())
        except BaseException:
            await connection.disconnect(nowait=True)
            raise
        return cls(connection)

    def ask(self, commands: Sequence[Command]) -> asyncio.Future[list[Any]]:
        """The replies to one or more commands. After a failure, the wire has to be closed."""
        self.transport.write(b"".join(map(_pack, commands)))
        self._answered, self._expected = self._loop.create_future(), len(commands)
        return self._answered

    async def close(self) -> None:
        self._fail(ConnectionError("the connection was closed"))
        await self._opened.disconnect(nowait=True)

    def data_received(self, data: bytes) -> None:
        reader, replies = self._reader, self._replies
        reader.feed(data)
        try:
            while (reply := reader.gets()) is not False:
                if isinstance(reply, RedisError):
                    return self._fail(reply)
                replies.append(reply)
        except InvalidResponse as error:
            return self._fail(error)
        answered = self._answered
        if answered is None or answered.done() or len(replies) > self._expected:
            return self._fail(InvalidResponse("Redis sent a reply to no command"))
        if len(replies) == self._expected:
            self._answered, self._replies = None, []
            answered.set_result(replies)
        return None

    def connection_lost(self, exc: Exception | None) -> None:
        self._fail(ConnectionError(str(exc or "Connection closed by server.")))

    def _fail(self, error: RedisError) -> None:
        answered, self._answered = self._answered, None
        self.transport.abort()
        if answered and not answered.done():
            answered.set_exception(error)
