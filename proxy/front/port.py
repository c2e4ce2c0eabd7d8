"""The public port: its connections, their deadlines, and draining."""

import asyncio
import logging
import resource
from functools import partial
from ipaddress import ip_address, ip_network

from proxy.clock import Clock
from proxy.config.schema import Settings
from proxy.front import limits
from proxy.front.aiohttp_server import Handler, Server
from proxy.front.backlog import Backlog
from proxy.front.connection import ENDLESS, Connection
from proxy.front.lane import Lane
from proxy.front.listener import Listener
from proxy.front.outbox import Outbox
from proxy.front.respond import Responder
from proxy.front.templates import Templates
from proxy.metrics import Metrics
from proxy.service.dispatch import Service

# About 2 KiB for a connection that stays in the lane, and 10 KiB for one that aiohttp has too.
_CONNECTION_BYTES = 8192
_DRAIN_POLL = 0.02
# For listeners, Redis, the admin port and files.
_OWN_DESCRIPTORS = 48

log = logging.getLogger(__name__)


class Port:
    """Accepts clients and holds them to the limits. `configure` comes before `listen`."""

    def __init__(self, service: Service, metrics: Metrics, clock: Clock) -> None:
        self.clock, self._metrics = clock, metrics
        self._responder = Responder(service, metrics, clock)
        self.server = Server(self._responder.answer_raw, self._responder.reject)
        self.templates, self.outbox = Templates(), Outbox()
        self.new_lane = partial(Lane, self._responder, self.templates)
        self.new_handler = partial(Handler, self.server)
        self.connections: set[Connection] = set()
        self.backlog = Backlog(clock, self.drop)
        self.draining = False
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._descriptors = max(most // 2, most - _OWN_DESCRIPTORS) if most > 0 else 1 << 30
        self._most_clients = self._descriptors * 7 // 8  # the rest are for the origin

    def configure(self, settings: Settings) -> None:
        self._settings, self.backlog.budget = settings, settings.memory.buffers
        self._trusted = [ip_network(network) for network in settings.trusted_proxies]
        self._responder.configure(settings, self.draining)

    @property
    def held_bytes(self) -> int:
        return self.backlog.size + _CONNECTION_BYTES * len(self.connections)

    def spare_descriptors(self) -> int:
        """How many connections to the origin there is room for."""
        return max(1, self._descriptors - len(self.connections))

    async def listen(self, where: str) -> Listener:
        if self._most_clients < self._settings.limits.connections:
            details = {"connections": self._most_clients}
            log.warning("too few file descriptors for limits.connections: raise ulimit -n", extra=details)
        self._listener = Listener(where)
        await self._listener.open(partial(Connection, self))
        return self._listener

    def trusts(self, address: str) -> bool:
        if not (self._trusted and address):
            return False
        parsed = ip_address(address)
        return any(parsed in network for network in self._trusted)

    def admit(self, connection: Connection) -> None:
        self.connections.add(connection)
        if len(self.connections) > self._settings.limits.connections:
            self.drop(connection, "connections")
        elif len(self.connections) > self._most_clients:
            self.drop(connection, "descriptors")

    def note_backlog(self, connection: Connection) -> None:
        (self.backlog.hold if connection.paused else self.backlog.let_go)(connection)

    def forget(self, connection: Connection) -> None:
        self.connections.discard(connection)
        self.backlog.let_go(connection)

    def drop(self, connection: Connection, reason: str) -> None:
        self._metrics.count("connections_dropped_total", reason)
        if reason in limits.ON_DROP and not connection.owed:
            self._responder.reject(connection, None, limits.ON_DROP[reason])
        else:
            self.forget(connection)
            connection.transport.abort()

    def sweep(self) -> None:
        """Enforces the deadlines. One pass a second costs less than a timer for each request."""
        now, limit = self.clock(), self._settings.limits
        self.backlog.sweep(limit.stall_timeout)
        soonest = now - min(limit.head_timeout, limit.stall_timeout, limit.idle_timeout)
        for connection in [connection for connection in self.connections if connection.since < soonest]:
            connection.check_deadline(limit, now)

    async def drain(self, delay: float, timeout: float) -> None:
        """Kubernetes goes on sending requests for a moment after SIGTERM, so the port closes last."""
        loop, answering = asyncio.get_running_loop(), self._responder.answering
        began = loop.time()
        self.draining = True
        self.configure(self._settings)
        busy = [connection for connection in self.connections if connection.owed]
        while loop.time() < began + timeout and (
            loop.time() < began + delay or any(c.owed and c.sending is not ENDLESS for c in busy)
        ):
            await asyncio.sleep(_DRAIN_POLL)
        self._listener.close()
        while self.connections and loop.time() < began + timeout:
            await asyncio.sleep(_DRAIN_POLL)  # which also lets a request that was just accepted arrive
            for connection in list(self.connections):
                if connection.sending is ENDLESS or not (connection.owed or connection.in_head):
                    connection.close()
        for connection in list(self.connections):
            connection.transport.abort()
        # A write whose client has left still has to invalidate, if need be as one that got no answer.
        if answering:
            await asyncio.wait(answering.values(), timeout=max(0.1, began + timeout - loop.time()))
        for task in answering.values():
            task.cancel()
        await asyncio.gather(*answering.values(), return_exceptions=True)
