"""Has the service answer a request, and writes the reply's bytes as they are.

aiohttp's own responses would add headers and drop bytes that are not UTF-8, so they are not used.
"""

import asyncio
import logging
from collections.abc import Callable
from functools import partial
from typing import Any, cast

from proxy.clock import Clock
from proxy.config.schema import Settings
from proxy.front.aiohttp_server import RawRequest
from proxy.front.connection import CLOSE, ENDLESS, RELAYED, Connection
from proxy.metrics import Metrics
from proxy.model import Outcome, Request, Response
from proxy.origin.exchange import Exchange, OriginError, UploadError
from proxy.rules.fields import has_body
from proxy.rules.plan import Plan
from proxy.rules.problems import problem
from proxy.rules.tracing import tracing_ids
from proxy.service.dispatch import Service
from proxy.service.replies import Reply, own

_FAULT = problem(500, "proxy_internal_error", "internal error", "The proxy failed; its log says how.")

log = logging.getLogger(__name__)
access_log = logging.getLogger("proxy.access")


class Responder:
    """Answers, counts and logs the requests of every connection, from the lane and from aiohttp alike."""

    def __init__(self, service: Service, metrics: Metrics, clock: Clock) -> None:
        self.service, self.repeat, self._metrics, self._clock = service, service.reader.repeat, metrics, clock
        self._loop = asyncio.get_running_loop()
        self._durations = metrics.histograms("request_duration_seconds")
        self.answering: dict[Connection, asyncio.Task[Any]] = {}

    def configure(self, settings: Settings, draining: bool) -> None:
        self._settings, self._logs_access, self._draining = settings, settings.log.access, draining
        self.lane_open = settings.hit_lane and not draining
        self.service.allow_repeats(self.lane_open and not self._logs_access)

    def answer_later(self, connection: Connection, request: Request, plan: Plan) -> None:
        """Answers a request of the lane's that has to wait."""
        connection.lane_began()
        request.on_interim = connection.send_interim
        self.answering[connection] = self._loop.create_task(self._answer(connection, request, plan, None))

    async def answer_raw(self, connection: Connection, raw: RawRequest) -> bool:
        """Answers a request of aiohttp's, and tells whether the connection takes another."""
        connection.aiohttp_began()
        if connection.paused:  # a client that pipelines and never reads gets no more work done
            await connection.paused.wait()
            if connection.transport.is_closing():
                return False
        request, refusal = raw.translate(connection, self._settings.limits.stall_timeout)
        if refusal:
            self.reject(connection, request, refusal)
            return False
        plan = self.service.plan(request)
        self.answering[connection] = cast("asyncio.Task[Any]", asyncio.current_task())
        return await self._answer(connection, request, plan, raw)

    def reject(
        self, connection: Connection, request: Request | None, why: Response | BaseException | None
    ) -> None:
        """Ends a connection with a refusal, or with a 500 for a fault of the proxy's own."""
        if isinstance(why, Response):
            reply = self._own("invalid", why)
        else:
            log.error("a request failed", exc_info=why)
            reply = self._own("error", _FAULT)
        if request:
            self.account(connection, request, reply)
        if not connection.transport.is_closing():
            connection.send_last(reply.response.head, reply.lines, reply.response.body)

    def account(self, connection: Connection, request: Request, reply: Reply, seconds: float = 0) -> None:
        self._metrics.requests[reply.route.name][reply.outcome] += 1
        if self._logs_access:
            details = {
                "client": connection.address,
                "method": request.method.decode(),
                "path": request.target.partition(b"?")[0].decode("latin-1"),  # a query may hold a token
                "status": reply.response.status,
                "route": reply.route.name,
                "outcome": reply.outcome,
                "reason": reply.reason,
                "ms": round(seconds * 1000, 2),
            }
            access_log.info("request", extra=details | tracing_ids(request))

    def _own(self, outcome: Outcome, response: Response) -> Reply:
        return own(self.service.current.router.unmatched, outcome, response, self._clock())

    async def _answer(
        self, connection: Connection, request: Request, plan: Plan, raw: RawRequest | None
    ) -> bool:
        """Tells aiohttp whether to go on. Without `raw`, the request is the lane's: whole, and HTTP/1.1."""
        reply, goes_on, began = None, False, self._clock()
        request.client = connection.client
        try:
            try:
                reply = await self.service.answer(plan)
            except UploadError as error:
                reply = self._own("invalid", error.args[0])
            seconds, route = self._clock() - began, reply.route.name
            self.account(connection, request, reply, seconds)
            if reply.reason:
                self.service.tally.count(route, reply.reason)
            self._durations[route,].observe(seconds)
            keep_alive = not plan.read.profile.closes if raw is None else raw.keep_alive and raw.is_whole
            if self._draining or (connection.must_close and connection.owed <= 1):
                keep_alive = False
            if raw is None and keep_alive and reply.stream is None:
                response = reply.response
                body = response.body if has_body(response.status) else b""
                connection.answer(response.head, reply.lines, body)
                goes_on = True
            else:
                goes_on = await self._send(connection, request, reply, raw, keep_alive)
        except ConnectionError:
            pass
        except Exception as error:
            if reply:  # the response may have begun, so no 500 can follow
                connection.transport.abort()
            self.reject(connection, None if reply else request, error)
        finally:
            del self.answering[connection]
            if reply and reply.stream:
                reply.stream.close()
            connection.response_ended(goes_on)
        return goes_on

    async def _send(
        self, connection: Connection, request: Request, reply: Reply, raw: RawRequest | None, keep_alive: bool
    ) -> bool:
        response, lines, stream = reply.response, reply.lines, reply.stream
        connection.continue_settled()
        if connection.transport.is_closing():
            await reply.conclude()
            return False
        if raw is not None and stream and response.status == 101:
            lines += b"Connection: Upgrade\r\nUpgrade: %b\r\n" % (stream.upgrade or b"websocket")
            connection.send(response.head, lines, b"")
            connection.tunnel_began(stream.interrupt)
            await raw.tunnel(connection, stream)
            return False
        is_http11 = raw is None or raw.is_http11
        with_body = request.method != b"HEAD" and has_body(response.status)
        unsized = stream is not None and with_body and stream.length is None
        keep_alive = keep_alive and (is_http11 or not unsized)
        if chunked := unsized and is_http11:
            lines += b"Transfer-Encoding: chunked\r\n"
        if not (keep_alive and is_http11):
            lines += b"Connection: keep-alive\r\n" if keep_alive else CLOSE
        connection.send(response.head, lines, response.body if with_body else b"")
        if stream and with_body:
            keep_alive &= await self._relay(connection, reply, stream, chunked)
        return keep_alive

    async def _relay(self, connection: Connection, reply: Reply, stream: Exchange, chunked: bool) -> bool:
        """Passes on a body as it arrives, and tells whether that was all of it."""
        on_gone: Callable[[], None] = stream.interrupt
        if reply.before_end and not stream.is_stream:  # a write goes on when its client leaves
            on_gone = partial(stream.fail_after, self._settings.origin.timeout)
        connection.relaying(ENDLESS if stream.is_stream else RELAYED, on_gone)
        # A body of unknown length may be a stream that is silent for long.
        patience = None if stream.length is None else self._settings.limits.stall_timeout
        try:
            while piece := await stream.read_within(patience):
                await connection.send_piece(b"%x\r\n%b\r\n" % (len(piece), piece) if chunked else piece)
        except OriginError:
            if stream.length is None and not chunked:
                connection.reset_on_close()  # without framing, only that shows that the body is cut off
            return False
        finally:
            connection.relaying(RELAYED, on_gone)  # no longer endless, so draining waits for it
            await reply.conclude()
        if chunked:
            await connection.send_piece(b"0\r\n\r\n")
        return True
