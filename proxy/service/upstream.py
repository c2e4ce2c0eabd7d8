"""One call to the origin, for any use case: sent, read whole if that is wanted and fits, and judged."""

import asyncio
from collections.abc import Awaitable, Callable

from proxy.clock import Clock
from proxy.config.routes import ResultSettings
from proxy.local.budget import Budget
from proxy.model import Fields, Outcome, Request, Response
from proxy.origin.aiohttp_adapter import NO_DESCRIPTORS
from proxy.origin.client import TIMEOUT, OriginClient, Wait
from proxy.origin.exchange import CLIENT_LEFT, Exchange, OriginError
from proxy.origin.guard import NOBODY_WAITS, Call, Guard
from proxy.origin.limiter import Shed
from proxy.origin.ticket import ABANDONED, FAILED, NEW, NOTHING, OK, TIMED_OUT, Result
from proxy.outcomes import Uncacheable
from proxy.rules.conditionals import is_unchanged, not_modified, tailor
from proxy.rules.documents import Verdict, refuses_query, verdict
from proxy.rules.entries import WholeResponse
from proxy.rules.fields import Headers, date_line, has_body, is_coded, status_line
from proxy.rules.reads import Read
from proxy.rules.routes import Route
from proxy.service.current import Current
from proxy.service.replies import Reply, cache_status

STREAM_AFTER = 5.0
"""A body of unknown length that takes longer is taken for a stream, and passed on as it comes."""
_PLACE_AFTER_HEAD = 1.0
"""How long a call keeps its place under the limit while its body is being passed on."""
_LARGE = 256 * 1024
# Besides those of 4xx: a method or a version that the origin does not know.
_CLIENTS_MISTAKES = (501, 505)

WantsBody = Callable[[Exchange, float], bool]
"""Tells from a response's head, and the time, whether its body is to be read whole."""


def always(head: Exchange, now: float) -> bool:
    return True


class OriginResponse(WholeResponse):
    """What the origin answered, read whole or still arriving."""

    verdict: Verdict
    stream: Exchange | None
    """Set when the body was not read."""
    unread_because: Uncacheable | None
    was_conditional: bool = False
    """The origin saw the client's validators and range."""

    def reply(self, route: Route, outcome: Outcome, lines: bytes, bodiless: bool = False) -> Reply:
        """The response as the origin sent it."""
        head = status_line(self.status, self.reason) + self.fields.lines()
        if b"content-length" not in self.headers and not (self.stream or bodiless) and has_body(self.status):
            head += b"Content-Length: %d\r\n" % len(self.body)
        if b"date" not in self.headers:
            head += date_line(int(self.ended))  # RFC 9110 section 6.6.1
        return Reply(route, outcome, Response(self.status, head, self.body), lines, self.verdict, self.stream)

    def pass_on(self, read: Read, outcome: Outcome, how: str, reason: Uncacheable) -> Reply | None:
        """An unstored response, fitted to the client's validators and range. None if it cannot be."""
        request, profile = read.request, read.profile
        reply = self.reply(
            read.route, outcome, cache_status(how, reason), bodiless=reason is Uncacheable.HEAD
        )
        if not profile.conditional or self.status != 200 or self.was_conditional:
            return reply
        if reply.stream is None:
            reply.response = tailor(reply.response, request, profile)
        elif is_unchanged(reply.response, request, profile):
            reply.stream.close()
            reply.response, reply.stream = not_modified(reply.response), None
        elif b"range" in profile.places:
            reply.stream.close()
            return None
        return reply


class Upstream:
    """The origin, behind its limiter and breakers and within the memory that bodies may take."""

    def __init__(
        self, client: OriginClient, guard: Guard, budget: Budget, current: Current, clock: Clock
    ) -> None:
        self.client, self.guard, self.budget = client, guard, budget
        self._current, self._clock = current, clock
        self._parsing = asyncio.Lock()
        self.on_unauthorized: Callable[[bytes, Fields], Awaitable[None]] | None = None
        """Is told the target and headers of each request that gets 401, before anyone else learns of that."""

    def call(
        self, route: Route, target: bytes, asker: Request, is_fill: bool = True, background: bool = False
    ) -> Call:
        """`asker` is the request on whose behalf `target` is asked for."""
        return Call(self.guard, route, target, asker, is_fill, background)

    async def ask(
        self,
        route: Route,
        request: Request,
        call: Call | None,
        wants_body: WantsBody | None = None,
        most: int = 0,
        wait: Wait = TIMEOUT,
        is_write: bool = False,
    ) -> OriginResponse:
        """Enters `call` if need be, and releases it. `most` lifts `max_entry`. Raises OriginError or Shed."""
        if call and call.state is NEW and not call.try_enter():
            await call.wait()
        began, exchange = self._clock(), None
        try:
            exchange = await self.client.send(route.name, request, wait, is_write)
            status, headers = exchange.status, exchange.headers
            if status == 401 and self.on_unauthorized:
                await self.on_unauthorized(request.target, request.fields)
            result = None if request.method == b"HEAD" else route.settings.result
            if most < (max_entry := self._current.settings.memory.max_entry):
                most = max_entry
            body = unread_because = None
            is_complete = exchange.is_complete
            if is_complete and not exchange.is_stream:
                if (body := exchange.take_whole(most)) is None:
                    unread_because = Uncacheable.TOO_LARGE
            elif (
                is_complete
                or (result and call and status == 200)
                or (wants_body and wants_body(exchange, self._clock()))
            ):
                body, unread_because = await self._read(
                    exchange, began if wait is TIMEOUT else self._clock(), most
                )
            else:
                unread_because = Uncacheable.UNREAD
            if call:
                call.stop_clock()
            if body and (result or wants_body) and _is_large(headers, body):
                outcome = await self._judge_large(result, status, headers, body)
            else:
                outcome = verdict(result, status, headers, body if result else None)
            if call:
                call.judge(OK if outcome == "ok" else _result(outcome, exchange, body, call.is_fill))
                if status in (429, 503) and b"retry-after" in headers:
                    call.hold(status, headers[b"retry-after"])
            stream = exchange if body is None else None
            response = OriginResponse(
                status,
                exchange.reason,
                exchange.fields,
                headers,
                body or b"",
                began,
                self._clock(),
                outcome,
                stream,
                unread_because,
            )
            if stream:  # both now end with the body
                stream.on_end, call, exchange = call.release if call else None, None, None
                stream.release_by(0 if stream.is_stream else _PLACE_AFTER_HEAD)
            return response
        except OriginError as error:
            if error.kind == NO_DESCRIPTORS:
                raise Shed(error.kind) from None
            if call:
                call.stop_clock()
                call.judge(
                    ABANDONED if error.kind == CLIENT_LEFT else TIMED_OUT if error.timed_out else FAILED
                )
            if error.kind == CLIENT_LEFT:
                raise Shed(NOBODY_WAITS) from None
            raise
        finally:
            if exchange:
                exchange.close()
            if call:
                call.release()

    async def _judge_large(
        self, result: ResultSettings | None, status: int, headers: Headers, body: bytes
    ) -> Verdict:
        """Large bodies take turns, in a thread. So only one is unpacked at a time, and hits get in between.

        The turn is also taken without a `result`, as the caller is about to look into the body.
        """
        self.budget.count(len(body))
        try:
            async with self._parsing:
                return await asyncio.to_thread(verdict, result, status, headers, body)
        finally:
            self.budget.give_back(len(body))

    async def _read(
        self, exchange: Exchange, began: float, most: int
    ) -> tuple[bytes | None, Uncacheable | None]:
        """The body, or why it is left to be passed on as it comes."""
        length = exchange.length
        if exchange.is_stream:
            return None, Uncacheable.STREAM
        if length is not None and length > most:
            return None, Uncacheable.TOO_LARGE
        budget, held, refusal = self.budget, 0, Uncacheable.STREAM
        deadline = began + self._current.settings.origin.timeout

        def fits(size: int) -> bool:
            nonlocal held, refusal
            if size > most or (size > held and not budget.try_take(size - held, held)):
                refusal = Uncacheable.TOO_LARGE if size > most else Uncacheable.BUFFERS_FULL
                return False
            held = max(held, size)
            return True

        if length:
            if not await budget.take(length, min(STREAM_AFTER, (deadline - self._clock()) / 2)):
                return None, Uncacheable.BUFFERS_FULL
            held = length
        exchange.fail_after(max(0, deadline - self._clock()))
        try:
            body = await exchange.read_whole(fits, STREAM_AFTER if length is None else None)
        finally:
            budget.give_back(held)
            exchange.fail_after(None)
        return body, refusal if body is None else None


def _is_large(headers: Headers, body: bytes) -> bool:
    if not is_coded(headers):
        return len(body) > _LARGE
    # gzip ends with the size unpacked. Of any other coding, assume the worst that is likely.
    return (int.from_bytes(body[-4:], "little") if body.startswith(b"\x1f\x8b") else 50 * len(body)) > _LARGE


def _result(outcome: Verdict, exchange: Exchange, body: bytes | None, is_fill: bool) -> Result:
    """A `result` code in answer to a forwarded read may be about that one user."""
    status = exchange.status
    if outcome != "error":
        return OK if status < 400 or outcome == "not_found" else NOTHING
    if status in _CLIENTS_MISTAKES or (status == 200 and refuses_query(exchange.headers, body or b"")):
        return NOTHING
    return FAILED if status >= 500 or is_fill else NOTHING
