"""Passes a request to the origin without the cache."""

from collections.abc import Awaitable

from proxy.clock import Clock
from proxy.local.budget import Budget
from proxy.model import Body, Request
from proxy.origin.client import PAST_CLIENT, WITH_CLIENT, Wait
from proxy.origin.exchange import OriginError, UploadError
from proxy.origin.limiter import Shed
from proxy.outcomes import Bypass
from proxy.rules.problems import bad_request
from proxy.rules.reads import Read
from proxy.rules.routes import Route
from proxy.rules.writes import SAFE_METHODS
from proxy.service.replies import Reply, as_failed, cache_status, failure
from proxy.service.upstream import OriginResponse, Upstream, WantsBody

MAX_READ_BODY = 1 << 20
_TOO_LARGE = bad_request("body too large", f"On a route, a GET's body may have {MAX_READ_BODY} bytes.", 413)

_LINES = {why: cache_status("fwd=bypass", why) for why in Bypass} | {
    Bypass.METHOD: cache_status("fwd=method")
}


class _Received:
    """A read's body, taken whole before the limiter gives it a place, which a slow client would hold."""

    def __init__(self, budget: Budget, source: Body) -> None:
        self._budget, self._source, self._body = budget, source, bytearray()
        self.size, self._is_whole = 0, False

    async def take(self) -> bool:
        """False if the body is too large, so that `read` has to get the rest from the client."""
        while piece := await self._source.read():
            if not self._budget.try_take(len(piece), self.size):
                raise Shed("buffers full")
            self._body += piece
            self.size += len(piece)
            if self.size > MAX_READ_BODY:
                return False
        self._is_whole = True
        return True

    async def read(self) -> bytes:
        body, self._body = bytes(self._body), bytearray()
        return body if body or self._is_whole else await self._source.read()


class Forwarder:
    """Sends a client's request to the origin as it is."""

    def __init__(self, upstream: Upstream, clock: Clock) -> None:
        self._upstream, self._clock = upstream, clock

    async def forward(self, read: Read, why: Bypass, request: Request | None = None) -> Reply:
        """`request` stands in for the read's own."""
        route, request, is_read = read.route, request or read.request, why is not Bypass.METHOD
        # Off the routes, a read's body may be of any size, and so cannot be taken whole first.
        limited = is_read and (route.configured or isinstance(request.body, bytes))
        try:
            response = await self.send(route, request, limited, is_read=is_read)
        except (OriginError, Shed) as error:
            return failure(route, as_failed(error), self._clock(), fallback=is_read)
        reply = response.reply(route, "bypass", _LINES[why], request.method == b"HEAD")
        reply.reason = why
        return reply

    def send(
        self,
        route: Route,
        request: Request,
        limited: bool,
        wants_body: WantsBody | None = None,
        *,
        is_read: bool = False,
        is_write: bool = False,
    ) -> Awaitable[OriginResponse]:
        """A read ends when its client leaves. Anything else may be a write, and goes on."""
        wait = WITH_CLIENT if is_read else PAST_CLIENT
        if not limited:
            return self._upstream.ask(route, request, None, wants_body, 0, wait, is_write)
        if isinstance(request.body, bytes):
            return self._send_limited(route, request, wants_body, wait, is_write)
        return self._receive_and_send(route, request, request.body, wants_body, wait, is_write)

    def _send_limited(
        self, route: Route, request: Request, wants_body: WantsBody | None, wait: Wait, is_write: bool
    ) -> Awaitable[OriginResponse]:
        call = self._upstream.call(route, request.target, request, False)
        call.wait_for(request.client)
        return self._upstream.ask(route, request, call, wants_body, 0, wait, is_write)

    async def _receive_and_send(
        self,
        route: Route,
        request: Request,
        body: Body,
        wants_body: WantsBody | None,
        wait: Wait,
        is_write: bool,
    ) -> OriginResponse:
        request.body = received = _Received(self._upstream.budget, body)
        try:
            if await received.take():
                return await self._send_limited(route, request, wants_body, wait, is_write)
            if request.method in SAFE_METHODS:  # a POST goes on, as `read_methods` must not make it fail
                raise UploadError(_TOO_LARGE)
            return await self._upstream.ask(route, request, None, wants_body, 0, wait, is_write)
        finally:
            self._upstream.budget.give_back(received.size)
