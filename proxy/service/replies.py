"""What a use case gives back, and how it reports itself in Cache-Status (RFC 9211)."""

from collections.abc import Awaitable, Callable
from functools import lru_cache, partial
from math import floor

from msgspec import Struct

from proxy.model import Entry, Outcome, Response
from proxy.origin.aiohttp_adapter import NO_DESCRIPTORS
from proxy.origin.exchange import Exchange, OriginError
from proxy.origin.holds import RATE_LIMITED
from proxy.origin.limiter import Shed
from proxy.outcomes import Failed, Reason, Uncacheable, Uncached
from proxy.rules.conditionals import tailor
from proxy.rules.documents import Verdict
from proxy.rules.fields import date_line
from proxy.rules.memo import Memo
from proxy.rules.problems import problem
from proxy.rules.reads import Read
from proxy.rules.routes import Route


class Reply(Struct):
    """A response on its way to one client, with what the proxy has to say about it."""

    route: Route
    outcome: Outcome
    response: Response
    lines: bytes
    """Header lines that belong to this reply alone."""
    verdict: Verdict = "other"
    stream: Exchange | None = None
    """The rest of the body. Whoever holds the reply closes it."""
    before_end: Callable[[], Awaitable[object]] | None = None
    """Awaited before the client can see that the stream is over, and also if the client has left."""
    is_own: bool = False
    """The proxy made the response, not the origin."""
    reason: Reason | None = None
    """Why a read needed the origin. A write has none."""

    def because(self, reason: Reason | None) -> Reply:
        self.reason = reason
        return self

    async def conclude(self) -> None:
        before_end, self.before_end = self.before_end, None
        if before_end:
            await before_end()


def from_entry(read: Read, entry: Entry, outcome: Outcome, now: float, how: bytes, detail: bytes) -> Reply:
    response = tailor(entry, read.request, read.profile) if read.profile.conditional else entry
    verdict: Verdict = "not_found" if entry.not_found else "ok" if entry.status < 300 else "other"
    return Reply(read.route, outcome, response, entry_lines(entry, now, how, detail), verdict)


def entry_lines(entry: Entry, now: float, how: bytes, detail: bytes) -> bytes:
    return _AGE[floor(now - entry.born)] + _status_line(how, detail, floor(entry.expires - now))


def hit_lines(entry: Entry, now: float) -> bytes:
    """`entry_lines` for a hit in memory."""
    return _AGE[floor(now - entry.born)] + _MEMORY_HIT[floor(entry.expires - now)]


def _status_line(how: bytes, detail: bytes, ttl: int) -> bytes:
    return b"Cache-Status: seawall; %b; ttl=%d; detail=%b\r\n" % (how, ttl, detail)


# A lookup costs a third of what formatting does.
_AGE: Memo[int, bytes] = Memo(lambda age: b"Age: %d\r\n" % max(age, 0), 8192)
_MEMORY_HIT: Memo[int, bytes] = Memo(partial(_status_line, b"hit", b"memory"), 8192)


@lru_cache(maxsize=256)
def cache_status(how: str, detail: str = "") -> bytes:
    return f"Cache-Status: seawall; {how}{'; detail=' if detail else ''}{detail}\r\n".encode()


def own(route: Route, outcome: Outcome, response: Response, now: float) -> Reply:
    return Reply(route, outcome, response, date_line(int(now)), is_own=True)


def as_failed(error: OriginError | Shed) -> Failed:
    if isinstance(error, Shed):
        return Failed(shed=str(error), retry_after=error.retry_after)
    return Failed(error=error.kind)


def failure(route: Route, failed: Failed, now: float, *, fallback: bool = True) -> Reply:
    """The answer when the origin gave none and nothing stale may be served."""
    reason = (
        Uncached.SHED if failed.shed else Uncacheable.ORIGIN_ERROR if failed.status else Uncached.NO_ANSWER
    )
    if fallback and route.fallback:
        return own(route, "fallback", route.fallback, now).because(reason)
    return own(route, "shed" if failed.shed else "error", _problem(failed), now).because(reason)


@lru_cache
def _problem(failed: Failed) -> Response:
    if failed.shed == "breaker open":
        return problem(
            503, "destination_unavailable", failed.shed, "The origin keeps failing on this endpoint.", 5
        )
    if failed.retry_after:
        status, detail = 429 if failed.shed == RATE_LIMITED else 503, "The origin has asked for a pause."
        return problem(status, "destination_unavailable", failed.shed, detail, failed.retry_after)
    if failed.shed == NO_DESCRIPTORS:
        return problem(503, "proxy_internal_error", failed.shed, f"The proxy is {failed.shed}.", 1)
    if failed.shed:
        detail = f"The origin is at its limit: {failed.shed}."
        return problem(503, "connection_limit_reached", failed.shed, detail, 1)
    if failed.status:
        detail = f"The origin answered {failed.status} to the request that this one was collapsed with."
        return problem(
            failed.status if failed.status >= 500 else 502, "destination_unavailable", "collapsed", detail
        )
    words, status = failed.error.replace("_", " "), 504 if failed.error.endswith("timeout") else 502
    return problem(status, failed.error, words, f"The origin did not answer: {words}.")
