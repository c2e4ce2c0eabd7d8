"""Sends requests to the origin exactly as given."""

import asyncio
import logging
from enum import Enum
from functools import partial

from yarl import URL

from proxy.config.origin import OriginSettings
from proxy.metrics import Metrics
from proxy.model import Request
from proxy.origin.aiohttp_adapter import BROKEN, CLOSED, NO_DESCRIPTORS, OriginConnection, Pool, error_kind
from proxy.origin.exchange import CLIENT_LEFT, Exchange, OriginError
from proxy.origin.request_head import request_head
from proxy.tls import client_context

_LOG_EVERY = 10.0
_CODES = [str(status) for status in range(1000)]

log = logging.getLogger(__name__)


class Wait(Enum):
    """How long to wait for a response's head. A configuration that sets `origin.timeout` bounds all three."""

    TIMEOUT = "for origin.timeout"
    WITH_CLIENT = "as long as the client does"
    PAST_CLIENT = "as long as the client does, and then for origin.timeout"


TIMEOUT, WITH_CLIENT, PAST_CLIENT = Wait  # faster to read than attributes


class OriginClient:
    """Opens an exchange with the origin for each request, and counts how it went."""

    def __init__(self, settings: OriginSettings, metrics: Metrics) -> None:
        self._metrics = metrics
        self._counts = metrics.counts("origin_requests_total")
        self._durations = metrics.histograms("origin_duration_seconds")
        self.configure(settings)
        self._loop = asyncio.get_running_loop()
        url = URL("http://localhost" if settings.socket else settings.url)
        tls = url.scheme != "https" or client_context(settings.ca_file)
        self._authority = (url.host_port_subcomponent or "").encode()
        self._pool = Pool(url, tls, settings.socket)
        self._quiet_until = 0.0

    def configure(self, settings: OriginSettings) -> None:
        self.settings, self._has_timeout = settings, "timeout" in settings.model_fields_set
        self._host, self._timeout = (settings.host or "").encode(), settings.timeout
        self._slow = settings.slow

    def read_ca_file(self) -> None:
        """Later requests trust what the file holds now. Raises OSError if it is unusable."""
        if self.settings.ca_file:
            self._pool.trust(client_context(self.settings.ca_file))

    async def close(self) -> None:
        await self._pool.close()

    async def reachable(self) -> None:
        """Waits until the origin accepts a connection."""
        while True:
            try:
                return (await self._connect()).close(gently=False)
            except OriginError:
                await asyncio.sleep(0.25)

    async def send(
        self, route: str, request: Request, wait: Wait = TIMEOUT, is_write: bool = False
    ) -> Exchange:
        """A write is never sent twice, whatever its method. The caller closes the exchange."""
        head, chunked = request_head(request, self._host, self._authority)
        client = None if wait is TIMEOUT else request.client
        began, timeout, idle = self._loop.time(), self._timeout, self._pool.take()
        while True:
            exchange = Exchange(connection := idle or await self._connect())
            left = timeout if idle else max(0, began + timeout - self._loop.time())
            on_gone, is_patient = exchange.abandon, False
            try:
                if client:
                    if wait is PAST_CLIENT:
                        on_gone = partial(exchange.lose_patience, timeout)
                    elif client.is_gone:
                        raise OriginError(CLIENT_LEFT)
                    client.on_gone.add(on_gone)
                    is_patient = not (client.is_gone or self._has_timeout)
                if whole := await exchange.begin(request, head, chunked, left, is_patient):
                    exchange.take_from_lane(whole)
                else:
                    while not exchange.take_head(*await connection.next_response()):
                        if request.on_interim:
                            request.on_interim(exchange.status, exchange.reason, exchange.fields.pairs)
            except (OriginError, *BROKEN) as error:
                exchange.close()
                error.__traceback__ = None  # aiohttp keeps the error, and this would close a cycle
                is_harmless = not (is_write and connection.has_sent)
                if isinstance(error, CLOSED) and idle and is_harmless and isinstance(request.body, bytes):
                    idle = None  # the origin closed that connection just as we took it
                    continue
                kind = (
                    error.kind
                    if isinstance(error, OriginError)
                    else error_kind(error, "connection_terminated")
                )
                self._count(
                    route, kind if kind == CLIENT_LEFT else "timeout" if "timeout" in kind else "error", began
                )
                raise OriginError(kind) from error
            except BaseException:
                exchange.close()
                self._count(route, "error", began)
                raise
            finally:
                if client:
                    client.on_gone.discard(on_gone)
            self._count(route, _CODES[exchange.status], began)
            return exchange

    async def _connect(self) -> OriginConnection:
        try:
            return await self._pool.connect(self._timeout)
        except BROKEN as error:
            kind = error_kind(error, "connection_refused")
            if (kind.startswith("tls") or kind == NO_DESCRIPTORS) and self._loop.time() >= self._quiet_until:
                self._quiet_until = self._loop.time() + _LOG_EVERY
                message = (
                    f"{kind}: raise ulimit -n" if kind == NO_DESCRIPTORS else "TLS with the origin failed"
                )
                log.error(message, extra={"cause": str(error.__cause__ or error)})
            raise OriginError(kind, sent=False) from error

    def _count(self, route: str, code: str, began: float) -> None:
        elapsed = self._loop.time() - began
        self._counts[route, code] += 1
        self._durations[route,].observe(elapsed)
        if elapsed > self._slow:
            self._metrics.count("origin_slow_requests_total", route)
