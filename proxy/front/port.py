"""The public port: its connections, their deadlines, and draining."""

import asyncio
import logging
from functools import partial
from typing import Any

from aiohttp import web

from proxy.config.schema import Settings
from proxy.config.units import Address
from proxy.front import limits
from proxy.front.backlog import Backlog
from proxy.front.connection import Connection
from proxy.front.handler import WholeRequest, handle
from proxy.front.respond import CLOSE
from proxy.front.templates import Templates
from proxy.model import Outcome, Request, Response
from proxy.rules.problems import problem
from proxy.service.dispatch import Service
from proxy.service.repeat import Repeater
from proxy.service.replies import Reply, own

BACKLOG = 4096
# About 2 KiB for a connection that stays in the lane, and 10 KiB for one that aiohttp has too.
_CONNECTION_BYTES = 8192
_DRAIN_POLL = 0.02
_INTERNAL_ERROR = problem(
    500, "proxy_internal_error", "internal error", "The proxy failed; its log says how."
)

log = logging.getLogger(__name__)
access_log = logging.getLogger("proxy.access")


class Port:
    def __init__(self, service: Service) -> None:
        self.service, self.core = service, service.core
        self.clock, self.at_once = self.core.clock, service.reader.at_once
        self.repeater, self.templates = Repeater(self.core), Templates(self.clock)
        self._requests = self.core.metrics.requests
        self.loop = asyncio.get_running_loop()
        self.server = web.Server(handle, request_factory=partial(WholeRequest, loop=self.loop))
        self.answering: dict[Connection, asyncio.Task[Any]] = {}
        self.connections: set[Connection] = set()
        self.backlog = Backlog(self.clock, self.drop)
        self.draining = False
        self.configure(self.core.settings)

    def configure(self, settings: Settings) -> None:
        self.limits, self._logs_access = settings.limits, settings.log.access
        self.lane_open = settings.hit_lane and not self.draining
        self.repeater.configure(on=self.lane_open and not self._logs_access)
        self.backlog.budget = settings.memory.buffers

    @property
    def held_bytes(self) -> int:
        return self.backlog.size + _CONNECTION_BYTES * len(self.connections)

    async def listen(self, address: Address) -> Address:
        self._listener = await self.loop.create_server(lambda: Connection(self), *address, backlog=BACKLOG)
        return Address(*self._listener.sockets[0].getsockname()[:2])

    def admit(self, connection: Connection) -> None:
        self.connections.add(connection)
        if len(self.connections) > self.limits.connections:
            self.drop(connection, "connections")

    def forget(self, connection: Connection) -> None:
        self.connections.discard(connection)
        self.backlog.let_go(connection)

    def drop(self, connection: Connection, reason: str) -> None:
        self.core.metrics.count("connections_dropped_total", reason)
        if reason in limits.ON_DROP and not connection.owed:
            self._end_with(connection, None, "invalid", limits.ON_DROP[reason])
        else:
            self.forget(connection)
            connection.transport.abort()

    def refuse(self, connection: Connection, request: Request, response: Response) -> None:
        self._end_with(connection, request, "invalid", response)

    def fail(self, connection: Connection, request: Request | None, error: BaseException | None) -> None:
        """Handles a fault of the proxy's own. Without `request`, its response has begun."""
        log.error("a request failed", exc_info=error)
        if request:
            self._end_with(connection, request, "error", _INTERNAL_ERROR)
        else:
            connection.transport.abort()

    def _end_with(
        self, connection: Connection, request: Request | None, outcome: Outcome, response: Response
    ) -> None:
        reply = own(self.core.router.unmatched, outcome, response, self.clock())
        if request:
            self.account(request, reply)
        if not connection.transport.is_closing():
            connection.send(response.head, reply.lines + CLOSE, response.body)
            connection.close()

    def account(self, request: Request, reply: Reply, seconds: float = 0) -> None:
        self._requests[reply.route.name][reply.outcome] += 1
        if self._logs_access:
            details = {
                "client": request.peer.decode(),
                "method": request.method.decode(),
                "path": request.target.partition(b"?")[0].decode("latin-1"),  # a query may hold a token
                "status": reply.response.status,
                "route": reply.route.name,
                "outcome": reply.outcome,
                "ms": round(seconds * 1000, 2),
            }
            access_log.info("request", extra=details)

    def sweep(self) -> None:
        """Enforces the deadlines. One pass a second costs less than a timer for each request."""
        now, limit = self.clock(), self.limits
        self.backlog.sweep(limit.stall_timeout)
        soonest = now - min(limit.head_timeout, limit.stall_timeout, limit.idle_timeout)
        for connection in [connection for connection in self.connections if connection.since < soonest]:
            waited = now - connection.since
            if connection.owed:
                if connection.is_half_closed and connection.on_gone and waited > limit.stall_timeout:
                    self.drop(connection, "half-closed")
            elif connection.transport.is_closing() or connection in self.backlog:
                continue
            elif connection.in_head:
                if waited > limit.head_timeout:
                    self.drop(connection, "head-timeout")
            elif waited > (limit.head_timeout if connection.is_new else limit.idle_timeout):
                connection.close()

    async def drain(self, delay: float, timeout: float) -> None:
        """Kubernetes goes on sending requests for a moment after SIGTERM, so the port closes last."""
        loop = self.loop
        began = loop.time()
        self.draining = True
        self.configure(self.core.settings)
        busy = [connection for connection in self.connections if connection.owed]
        while loop.time() < began + timeout and (
            loop.time() < began + delay or any(c.owed and not c.is_endless for c in busy)
        ):
            await asyncio.sleep(_DRAIN_POLL)
        self._listener.close()
        while self.connections and loop.time() < began + timeout:
            await asyncio.sleep(_DRAIN_POLL)  # which also lets a request that was just accepted arrive
            for connection in list(self.connections):
                if connection.is_endless or not (connection.owed or connection.in_head):
                    connection.close()
        for connection in list(self.connections):
            connection.transport.abort()
        # A write whose client has left still has to invalidate, if need be as one that got no answer.
        if self.answering:
            await asyncio.wait(self.answering.values(), timeout=max(0.1, began + timeout - loop.time()))
        for task in self.answering.values():
            task.cancel()
        await asyncio.gather(*self.answering.values(), return_exceptions=True)
