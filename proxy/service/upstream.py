"""One call to the origin, for any use case: sent, read whole if that is wanted and fits, and judged."""

from collections.abc import Callable

from proxy.model import Fields, Outcome, Request, Response
from proxy.origin.exchange import Exchange, OriginError
from proxy.origin.guard import Call
from proxy.rules.documents import Verdict, verdict
from proxy.rules.entries import Fetched
from proxy.rules.fields import format_date, format_head, has_body
from proxy.rules.routes import Route
from proxy.service.core import Core
from proxy.service.replies import Reply

STREAM_AFTER = 5.0
"""A body of unknown length that takes longer is taken for a stream, and passed on as it comes."""
_PERMIT_AFTER_HEAD = 1.0


class Answer(Fetched):
    verdict: Verdict
    stream: Exchange | None
    """Set when the body was not read."""
    unread_because: str
    was_conditional: bool = False
    """The origin saw the client's validators and range."""

    def reply(self, route: Route, outcome: Outcome, lines: bytes, *, bodiless: bool = False) -> Reply:
        """The response as the origin sent it."""
        head = format_head(self.status, self.fields, self.reason)
        if (
            self.stream is None
            and not bodiless
            and has_body(self.status)
            and b"content-length" not in self.headers
        ):
            head += b"Content-Length: %d\r\n" % len(self.body)
        if b"date" not in self.headers:
            head += b"Date: %b\r\n" % format_date(int(self.ended))  # RFC 9110 section 6.6.1
        return Reply(route, outcome, Response(self.status, head, self.body), lines, self.verdict, self.stream)


async def ask(
    core: Core,
    route: Route,
    request: Request,
    target: bytes,
    fields: Fields,
    call: Call | None,
    wants_body: Callable[[Exchange], bool] | None = None,
    most: int = 0,
) -> Answer:
    """Releases `call`, which has been entered. `most` lifts `max_entry`. Raises OriginError."""
    began, exchange = core.clock(), None
    try:
        exchange = await core.origin.send(route.name, request, target, fields)
        result = None if request.method == b"HEAD" else route.settings.result
        is_judged_by_body = result is not None and call is not None and exchange.status == 200
        if exchange.is_complete or is_judged_by_body or (wants_body and wants_body(exchange)):
            body, unread_because = await _read(core, exchange, began, most)
        else:
            body, unread_because = None, "unread"
        outcome = verdict(route.settings.result, exchange.status, exchange.headers, body if result else None)
        if call:
            call.judge(outcome != "error")
            exchange.on_end, call = call.release, None
        stream, exchange = exchange, None
        if body is None:
            stream.release_by(0 if stream.is_stream else _PERMIT_AFTER_HEAD)
        else:
            stream.close()
        return Answer(
            *(stream.status, stream.reason, stream.fields, stream.headers, body or b"", began, core.clock()),
            *(outcome, stream if body is None else None, unread_because),
        )
    except OriginError:
        if call:
            call.judge(False)
        raise
    finally:
        if exchange:
            exchange.close()
        if call:
            call.release()


async def _read(core: Core, exchange: Exchange, began: float, most: int) -> tuple[bytes | None, str]:
    """The body, or why it is left to be passed on as it comes."""
    most, length = max(most, core.settings.memory.max_entry), exchange.length
    if exchange.is_stream:
        return None, "stream"
    if exchange.is_complete:
        body = await exchange.read_whole(most.__ge__)
        return body, "too-large" if body is None else ""
    if length is not None and length > most:
        return None, "too-large"
    budget, held, refusal = core.fill_budget, 0, "stream"
    deadline = began + core.settings.origin.timeout

    def fits(size: int) -> bool:
        nonlocal held, refusal
        if size > most or (size > held and not budget.try_take(size - held, held)):
            refusal = "too-large" if size > most else "buffers-full"
            return False
        held = max(held, size)
        return True

    if length:
        if not await budget.take(length, min(STREAM_AFTER, (deadline - core.clock()) / 2)):
            return None, "buffers-full"
        held = length
    exchange.fail_after(max(0, deadline - core.clock()))
    try:
        body = await exchange.read_whole(fits, STREAM_AFTER if length is None else None)
    finally:
        budget.give_back(held)
        exchange.fail_after(None)
    return body, refusal if body is None else ""
