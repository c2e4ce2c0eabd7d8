"""Passes a request that changes nothing to the origin as it is."""

from collections.abc import Callable

from proxy.model import Request
from proxy.origin.exchange import Exchange, OriginError
from proxy.origin.guard import Call
from proxy.origin.limiter import Shed
from proxy.rules.routes import Route
from proxy.service.core import Core
from proxy.service.replies import Reply, cache_status, failure
from proxy.service.upstream import Answer, ask


async def send_unchanged(
    core: Core,
    route: Route,
    request: Request,
    limited: bool,
    wants_body: Callable[[Exchange], bool] | None = None,
) -> Answer:
    call = Call(core.guard, route.name, request.target) if limited else None
    if call:
        await call.enter()
    return await ask(core, route, request, request.target, request.fields, call, wants_body)


async def forward(core: Core, route: Route, request: Request, why: str, *, is_read: bool = True) -> Reply:
    try:
        answer = await send_unchanged(core, route, request, is_read and route.configured)
    except (OriginError, Shed) as error:
        return failure(route, error, core.clock(), fallback=is_read)
    lines = cache_status("fwd=bypass", why) if is_read else cache_status("fwd=method")
    return answer.reply(route, "bypass", lines, bodiless=request.method == b"HEAD")
