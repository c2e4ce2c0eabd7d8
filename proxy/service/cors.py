"""Makes the proxy's own answers readable to pages on the sites that the origin allows (CORS)."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress

from proxy.clock import Clock
from proxy.model import Fields, Request
from proxy.origin.client import OriginClient
from proxy.origin.exchange import OriginError
from proxy.rules.fields import format_fields, parse_head
from proxy.rules.reads import Read
from proxy.service.replies import Reply
from proxy.tasks import Allowance

_ALLOWING = (b"access-control-allow-origin", b"access-control-allow-credentials")
_FOR_A_PAGE = b"Access-Control-Expose-Headers: Retry-After, Proxy-Status\r\nVary: Origin\r\n"
_IN_A_PREFLIGHT = (b"host", b"origin", b"x-forwarded-host", b"x-forwarded-proto")
_REMEMBER_FOR = 300.0
_MAX_SITES = 1024
_MAX_SITE_BYTES = 300
_PREFLIGHTS_PER_SECOND = 5
_PREFLIGHT_TIMEOUT = 1.0


class CrossOrigin:
    """Remembers how the origin answered each site on each route, and asks by a preflight if need be."""

    def __init__(self, origin: OriginClient, clock: Clock) -> None:
        self._origin, self._clock = origin, clock
        self._allowed: dict[tuple[str, bytes], tuple[float, bytes]] = {}
        self._preflights = Allowance(_PREFLIGHTS_PER_SECOND, burst=_PREFLIGHTS_PER_SECOND)

    async def answer(self, read: Read, answering: Awaitable[Reply]) -> Reply:
        request, reply = read.request, await answering
        site = request.values[read.profile.places[b"origin"][0]]
        key, now = (reply.route.name, site), self._clock()
        until, lines = self._allowed.get(key, (0.0, b""))
        if len(site) > _MAX_SITE_BYTES:
            return reply
        if not reply.is_own:
            if (now > until or not lines) and reply.response.status < 400:
                self._learn(key, parse_head(reply.response.head))
            return reply
        # An origin that is failing or at its limit is not asked.
        if now > until and reply.outcome in ("invalid", "gated") and self._preflights.take(now):
            with suppress(OriginError, TimeoutError):
                lines = self._learn(key, await self._preflight(reply.route.name, request))
        reply.lines += lines
        return reply

    def _learn(self, key: tuple[str, bytes], fields: Fields) -> bytes:
        allowing = [field for field in fields if field[0].lower() in _ALLOWING]
        lines = format_fields(allowing) + _FOR_A_PAGE if allowing else b""
        if len(self._allowed) >= _MAX_SITES:  # sites that are refused go first, as anybody can make those up
            self._allowed = {key: known for key, known in list(self._allowed.items())[1:] if known[1]}
        self._allowed[key] = (self._clock() + _REMEMBER_FOR, lines)
        return lines

    async def _preflight(self, route: str, request: Request) -> Fields:
        """Middleware answers a preflight before the application looks anything up."""
        fields = [field for field in request.fields if field[0].lower() in _IN_A_PREFLIGHT]
        fields.append((b"Access-Control-Request-Method", request.method))
        preflight = Request.of_fields(b"OPTIONS", request.target, fields, request.peer)
        async with asyncio.timeout(_PREFLIGHT_TIMEOUT):
            exchange = await self._origin.send(route, preflight)
        exchange.close()
        return exchange.fields.pairs
