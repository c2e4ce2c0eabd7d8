"""Finds out who is asking: from a token's signature, or from the origin's own endpoint."""

import logging
from typing import TYPE_CHECKING, NamedTuple

from proxy.clock import Clock
from proxy.config.identity import CheckSettings, IdentitySettings
from proxy.identity.sessions import Session, SessionKey, Sessions
from proxy.local.invalidations import InvalidationIndex
from proxy.local.single_flight import SingleFlight
from proxy.metrics import Metrics
from proxy.model import Fields, Request
from proxy.origin.exchange import OriginError
from proxy.origin.limiter import Shed
from proxy.outcomes import Bypass
from proxy.rules import users
from proxy.rules.documents import parse
from proxy.rules.fill_requests import check_request
from proxy.rules.keys import Profile
from proxy.rules.presented import Presented, earliest_expiry
from proxy.rules.reads import classify_target
from proxy.service.current import Current
from proxy.service.upstream import Upstream, always
from proxy.tasks import Allowance

if TYPE_CHECKING:
    from proxy.identity.tokens import TokenVerifier

REFUSED_FOR = 2.0
REFUSALS_PER_SECOND = 10
MAX_FIRST_CHECKS = 32
"""Checks under way for credentials that were never valid. More such requests are just forwarded."""

log = logging.getLogger(__name__)


class _Asker(NamedTuple):
    key: SessionKey
    request: Request
    profile: Profile


class Identifier:
    """Gives a credential's session, verifying or checking it once for all who bring it."""

    def __init__(
        self, upstream: Upstream, index: InvalidationIndex, current: Current, metrics: Metrics, clock: Clock
    ) -> None:
        self._upstream, self._index, self._current = upstream, index, current
        self._metrics, self._clock = metrics, clock
        self.sessions = Sessions(index)
        self.verifier: TokenVerifier | None = None
        self._flights: SingleFlight[_Asker, None] = SingleFlight(self._find_out, None)
        self._refusals = Allowance(REFUSALS_PER_SECOND, burst=2 * REFUSALS_PER_SECOND)
        self._first_checks = 0
        self._started, self._warned = clock(), set[str]()

    def new_verifier(self, settings: IdentitySettings | None) -> TokenVerifier | None:
        """Raises ConfigError for a key that cannot be used."""
        if settings is None or settings.jwt is None:
            return None
        from proxy.identity.tokens import TokenVerifier  # only those who use tokens wait for this import

        return TokenVerifier(settings.jwt, self._clock, self.sessions.clear)

    async def session(self, request: Request, profile: Profile, since: float = 0.0) -> Session | None:
        """None if it cannot be found out just now. A check that began before `since` will not do."""
        key = profile.keyer.session_key(request, profile)
        flight = b"".join(key)
        for _ in range(2):  # the first that it joins may have begun too early
            if session := self._known(key, since):
                return session
            if self._flights.job(flight) is None:
                await self._flights.start(flight, _Asker(key, request, profile))
                break
            if landing := self._flights.join(flight, self._current.settings.limits.waiters):
                await landing
        return self._known(key, since)

    def _known(self, key: SessionKey, since: float) -> Session | None:
        session = self.sessions.get(key, self._clock())
        return session if session and (session.is_token or session.confirmed >= since) else None

    async def _find_out(self, asker: _Asker) -> None:
        router, settings, began = self._current.router, self._current.settings.identity, self._index.position
        if settings is None:
            return
        credentials = asker.profile.keyer.credentials(asker.request, asker.profile)
        sent = Presented(credentials, asker.profile.keyer.headers.policy.identity_cookies)
        session: Session | None = self._refused()
        token = sent.token(settings.jwt.cookie) if settings.jwt else None
        if token and (rival := sent.rival()):
            token = None
            if not settings.check:
                cause = "a token has a second credential beside it, so it is forwarded; see docs/users.md"
                self._warn_once(cause, credential=rival[:64].decode("latin-1"))
        if token and self.verifier and (verified := await self.verifier.verify(token)):
            session = self._valid(verified.claims, verified.expires, credentials, sent.context(token))
            self._as_token(session, verified.claims, credentials)
        elif settings.check:
            session = await self._check(asker, settings.check, credentials, sent.context(None))
        is_unknown = session is None or session.refusal is Bypass.UNCHECKED
        result = "unknown" if is_unknown else "valid" if session and session.identity else "refused"
        self._metrics.count("identity_checks_total", result)
        if session and router is self._current.router:
            session.stamp = began
            self.sessions.put(asker.key, session)

    async def _check(
        self, asker: _Asker, check: CheckSettings, credentials: Fields, context: list[object]
    ) -> Session | None:
        """A made-up credential costs a check and a forward, so only so many checks may come to nothing."""
        is_first, began = self.sessions.last_user(asker.key) is None, self._clock()
        if is_first and (self._first_checks >= MAX_FIRST_CHECKS or not self._refusals.has_any(began)):
            return None
        target = check.path.encode()
        route = classify_target(self._current.router, target).route
        request = check_request(asker.request, asker.profile, target)
        call = self._upstream.call(route, target, asker.request, is_fill=False)
        self._first_checks += is_first
        try:
            response = await self._upstream.ask(route, request, call, always)
        except OriginError, Shed:
            response = None
        finally:
            self._first_checks -= is_first
        if response and response.stream:
            response.stream.close()
        session = self._refused()
        if response is None or response.status >= 500 or response.status in (408, 429):
            session.refusal = Bypass.UNCHECKED
        elif 200 <= response.status < 300:
            until = min(max(began + check.ttl, self._clock() + 0.05), earliest_expiry(credentials))
            session = self._valid(parse(response.document()), until, credentials, context)
        if is_first and session.identity is None:
            self._refusals.use(self._clock())
        session.confirmed = began
        return session

    def _refused(self) -> Session:
        return Session(None, self._clock() + REFUSED_FOR)

    def _valid(self, claims: object, until: float, credentials: Fields, context: list[object]) -> Session:
        settings, shared_by = self._current.settings.identity, self._current.router.shared_by
        if settings is None:  # after a reload
            return self._refused()
        if (identity := users.identity_of(claims, settings.user, shared_by, context)) is None:
            self._warn_once("a valid credential names no user; see identity.user", claim=settings.user)
            return self._refused()
        return Session(
            identity, until, (*users.credential_labels(credentials, all_of_them=False), identity.label)
        )

    def _as_token(self, session: Session, claims: object, credentials: Fields) -> None:
        """A token may have been signed out before this pod met it, or before what this pod remembers."""
        if session.identity is None:
            return
        index, own = self._index, session.labels[:-1]
        session.is_token, session.sign_out = True, tuple(users.sign_out_labels(credentials))
        session.labels += session.sign_out
        issued = users.claim(claims, "iat")
        last_doubt = max(index.complete_since, index.last_named([session.identity.label]))
        if isinstance(issued, int | float):  # which is cut to whole seconds
            is_newer = issued >= max(last_doubt, int(index.began or self._started))
        else:
            is_newer = not last_doubt
        if not is_newer or index.last_named([*own, *session.sign_out]):
            self.sessions.doubt(session)

    def _warn_once(self, message: str, **details: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            log.warning(message, extra=details)
