"""Fetches a response for the cache, and stores it if the rules allow."""

from collections.abc import Awaitable, Callable
from typing import Literal, final

from msgspec import Struct
from msgspec.structs import replace

from proxy.clock import Clock
from proxy.model import Client, Entry
from proxy.origin.client import PAST_CLIENT, TIMEOUT, WITH_CLIENT, Wait
from proxy.origin.exchange import Exchange, OriginError
from proxy.origin.guard import Call
from proxy.origin.limiter import Shed
from proxy.outcomes import Failed, NotStored, Uncacheable
from proxy.rules import entries, tags
from proxy.rules.documents import has_errors, verdict
from proxy.rules.echoes import sift
from proxy.rules.fields import Headers, varies_on
from proxy.rules.fill_requests import fill_request
from proxy.rules.freshness import Lifetime, cache_control, lifetime, privacy
from proxy.rules.reads import Read
from proxy.rules.sections import Section
from proxy.service.cache import Cache
from proxy.service.replies import as_failed
from proxy.service.upstream import OriginResponse, Upstream

_ERROR_STATUSES = frozenset([500, 502, 503, 504])
_ABOUT_ONE_REQUEST = frozenset([206, 304, 400, 408, 412, 416, 429, 431])
_ABOUT_ONE_MOMENT = (Uncacheable.HEAD, Uncacheable.BUFFERS_FULL, Uncacheable.UNREAD)


@final
class Stored(Struct):
    """A fill gave an entry."""

    entry: Entry
    source: Literal["origin", "memory", "redis", "fleet"]
    """`fleet` is another pod's fetch that this pod waited for."""
    kept: tuple[Entry, ...] = ()
    """What this pod's fetch put into memory, for Redis too. Nothing if an invalidation overtook it."""
    vary: tuple[bytes, ...] = ()
    reusable: bool = True
    """False if it has to be revalidated for each request."""


Result = Stored | NotStored | Failed


class Fill(Struct):
    """One attempt to get the entry for a key into memory. Those who wait for it may look at it."""

    read: Read
    key: bytes
    fetch: Fetch
    background: bool = False
    replaces: Entry | None = None
    alone: bool = False
    """It is outside single flight, so nobody else waits for it."""
    expects_stream: bool = False
    began: int | None = None
    """The position in the invalidation index at which the request went to the origin."""
    call: Call | None = None
    response: OriginResponse | None = None
    """The origin's response, for the read that caused the fill and no other."""
    own_lines: bytes = b""
    """Its headers that the entry lacks, as they are about that one request."""
    shared_error: OriginResponse | None = None
    """What waiters may have of an error response."""
    revalidated: bool = False

    held: Entry | None = None
    """What memory had for the read when the fetch was decided on."""
    joined: list[Client | None] | None = None
    """Those who wait for it besides the read that caused it, until it has a call."""
    leader: Fill | None = None
    """The fill under way whose result this one took."""

    def join(self, other: Fill) -> None:
        client = None if other.background else other.read.request.client
        self.background &= other.background
        if self.call is None:
            self.joined = self.joined or []
            self.joined.append(client)
            return
        self.call.wait_for(client)
        if not other.background:
            self.call.promote()

    def use(self, call: Call) -> Call:
        """Makes this the call that answers the fill, and tells it who waits."""
        self.call, call.is_anonymous = call, not self.read.profile.identified
        call.wait_for(None if self.replaces else self.read.request.client)
        for client in self.joined or ():
            call.wait_for(client)
        return call

    def may_keep(self, head: Exchange, now: float) -> bool:
        """Whether the body that follows this head is worth waiting for."""
        if head.status >= 500:
            return True
        if self.expects_stream and head.length is None:
            return False
        guess = verdict(None, head.status, head.headers, None)
        return type(lifetime(self.read, head.status, head.headers, guess, now)) is Lifetime


Fetch = Callable[[Fill], Awaitable[Result]]


class Fetcher:
    """Asks the origin for one read's whole response."""

    def __init__(self, cache: Cache, upstream: Upstream, clock: Clock) -> None:
        self._cache, self._upstream, self._clock = cache, upstream, clock
        self.is_signed_in: Callable[[Read], Awaitable[bool]] | None = None

    async def fetch(self, fill: Fill) -> Result:
        """The caller has set `fill.held`, which may be revalidated or stand in for an error."""
        read, stale = fill.read, fill.held
        route, asked, upstream = read.route, read.request, self._upstream
        try:
            call = upstream.call(
                route, read.target, asked, stale is not None or not fill.alone, fill.background
            )
            call.has_stale = stale is not None and self._clock() < stale.useful_until
            if not fill.use(call).try_enter():
                await call.wait()
                stale = self._cache.held(read, self._clock())
            is_range = fill.alone and b"range" in read.profile.places
            validators = entries.validators(stale) if stale and not is_range and read.method == b"GET" else ()
            # Nobody else waits for a lone fetch, so it may ask for just what its client wants.
            whole = not fill.alone or bool(validators)
            request = fill_request(asked, read.profile, read.target, whole)
            for name, value in validators:
                request.names += (name,)
                request.values += (value,)
            request.method = method = read.method if whole else asked.method
            request.body, request.on_interim, request.client = asked.body, asked.on_interim, asked.client
            fill.began, wait = self._cache.index.position, _wait(fill, call, stale)
            response = fill.response = await upstream.ask(route, request, call, fill.may_keep, 0, wait)
        except (OriginError, Shed) as error:
            return as_failed(error)
        if not whole:
            response.was_conditional = True
        if method == b"HEAD":
            is_error = response.status in _ERROR_STATUSES
            return failed(fill, response) if is_error else not_stored(Uncacheable.HEAD, response)
        if stale and validators and response.status == 304:
            fill.revalidated, response.fields = (
                True,
                Section.of(entries.freshened(stale, response.fields.pairs)),
            )
            response.status, response.reason, response.body = stale.status, None, stale.body
            response.headers = response.fields.headers()
            response.verdict = "not_found" if stale.not_found else "ok"
        if read.mark and await self.is_for_another(read, response):
            return NotStored(Uncacheable.SUPERSEDED, lasting=False)
        return self.conclude(fill, response, stale)

    async def is_for_another(self, read: Read, response: OriginResponse) -> bool:
        """Whether a response would be stored for a user or claims that its asker may no longer have had."""
        if not (read.user and self.is_signed_in) or response.stream:
            return False
        life = lifetime(read, response.status, response.headers, response.verdict, response.ended)
        return isinstance(life, Lifetime) and not await self.is_signed_in(read)

    def conclude(self, fill: Fill, response: OriginResponse, stale: Entry | None = None) -> Result:
        """Stores the response, unless there is a reason not to."""
        read, headers, ended = fill.read, response.headers, response.ended
        life = lifetime(read, response.status, headers, response.verdict, ended)
        is_stale_useful = stale is not None and ended < stale.useful_until
        if response.verdict == "error" and (type(life) is not Lifetime or response.stream or is_stale_useful):
            return failed(fill, response)
        if is_stale_useful and response.status == 429:
            return Failed(response.status)
        tagged = tags.of_response(headers)
        if type(life) is not Lifetime or response.stream or len(tagged) > tags.MAX_TAGS:
            reason = life if isinstance(life, Uncacheable) else response.unread_because
            return _refused(read, response, reason or Uncacheable.TOO_MANY_TAGS, stale)
        document = response.document()
        if read.request.body and has_errors(document):
            return NotStored(Uncacheable.RESULT, lasting=False)
        if (fields := sift(read, response, document)) is None:
            return NotStored(Uncacheable.ECHO)
        shared, marker = response, self._cache.memory.get(read.key)
        if fields.own_lines:
            shared, fill.own_lines = replace(response, fields=fields.shared), fields.own_lines
        if marker and marker.vary and ended < marker.expires:
            # Some origins name a header in Vary only when the request has it. The other variants still stand.
            shared = replace(
                shared, headers=Headers([*fields.shared.pairs, (b"vary", b",".join(marker.vary))])
            )
        entry = entries.make_entry(read, shared, document, response.verdict, life, tagged)
        stored = self.store(fill, entry, life, shared.headers)
        if marker and stored.kept and stored.vary != varies_on(headers):
            stored.kept[-1].expire_by(marker.expires)  # or a name that the origin has dropped would stay
        return stored

    def store(self, fill: Fill, entry: Entry, life: Lifetime, headers: Headers) -> Stored:
        assert fill.began is not None
        vary = varies_on(headers)
        kept = self._cache.store(entry, vary, fill.read.route, fill.began, self._clock())
        return Stored(entry, "origin", kept, vary, life.remaining + life.revalidate_for > 0)


def _refused(read: Read, response: OriginResponse, reason: Uncacheable, stale: Entry | None) -> NotStored:
    if read.profile.identified and response.status in (401, 403):
        return NotStored(reason, lasting=False)  # it is about this user, not about the resource
    result = not_stored(reason, response)
    if stale and result.lasting and not read.profile.needs_public:
        stale.end_by(response.ended)  # the origin no longer says what the entry does
    return result


def _wait(fill: Fill, call: Call, stale: Entry | None) -> Wait:
    """Where nothing says that the response will be stored, the read may be a long poll."""
    is_plain = fill.read.id is not None or call.endpoint.has_stored  # a broad route's `ttl` does not say so
    if stale or fill.background or (fill.read.route.has_ttl and call.is_fill and is_plain):
        return TIMEOUT
    return WITH_CLIENT if fill.alone else PAST_CLIENT


def not_stored(reason: Uncacheable, response: OriginResponse) -> NotStored:
    return NotStored(reason, reason not in _ABOUT_ONE_MOMENT and response.status not in _ABOUT_ONE_REQUEST)


def failed(fill: Fill, response: OriginResponse) -> Failed:
    """An error response reaches the waiters only where a good one with its headers would have."""
    read, control = fill.read, cache_control(response.headers)
    if (
        read.route.has_ttl
        and not (read.user and response.status < 500)  # it may be about that user
        and response.stream is None
        and not privacy(read, response.headers, control)
        and b"no-store" not in control
        and not varies_on(response.headers)
        and (fields := sift(read, response, response.document()))
    ):
        fill.shared_error = replace(response, fields=fields.shared)
    return Failed(response.status)
