"""Passes a request that changes nothing to the origin as it is."""

from collections.abc import Callable

from proxy.local.budget import Budget
from proxy.model import Body, Request
from proxy.origin.exchange import Exchange, OriginError, UploadError
from proxy.origin.guard import Call
from proxy.origin.limiter import Shed
from proxy.rules.problems import bad_request
from proxy.rules.routes import Route
from proxy.service.core import Core
from proxy.service.replies import Reply, cache_status, failure
from proxy.service.upstream import Answer, ask

MAX_READ_BODY = 1 << 20
_TOO_LARGE = bad_request("body too large", f"On a route, a GET's body may have {MAX_READ_BODY} bytes.", 413)


class _Received:
    """A read's body, taken whole before the read has a permit, so that a slow client cannot hold one."""

    def __init__(self, budget: Budget) -> None:
        self._budget, self._body = budget, bytearray()
        self.size = 0

    async def take(self, body: Body) -> None:
        while piece := await body.read():
            if self.size + len(piece) > MAX_READ_BODY:
                raise UploadError(_TOO_LARGE)
            if not self._budget.try_take(len(piece), self.size):
                raise Shed("buffers full")
            self._body += piece
            self.size += len(piece)

    async def read(self) -> bytes:
        body, self._body = bytes(self._body), bytearray()
        return body


async def send_unchanged(
    core: Core,
    route: Route,
    request: Request,
    limited: bool,
    wants_body: Callable[[Exchange], bool] | None = None,
) -> Answer:
    call = Call(core.guard, route.name, request.target) if limited else None
    received = None
    try:
        if call:
            if not isinstance(request.body, bytes):
                received = _Received(core.fill_budget)
                await received.take(request.body)
                request.body = received
            await call.enter()
        return await ask(core, route, request, request.target, request.fields, call, wants_body)
    finally:
        if received:
            core.fill_budget.give_back(received.size)


async def forward(core: Core, route: Route, request: Request, why: str, *, is_read: bool = True) -> Reply:
    try:
        answer = await send_unchanged(core, route, request, is_read and route.configured)
    except (OriginError, Shed) as error:
        return failure(route, error, core.clock(), fallback=is_read)
    lines = cache_status("fwd=bypass", why) if is_read else cache_status("fwd=method")
    return answer.reply(route, "bypass", lines, bodiless=request.method == b"HEAD")
