"""Reads and writes by signed-in users, and the end of their access."""

from collections.abc import Awaitable, Callable

from proxy.clock import Clock
from proxy.identity.sessions import Session
from proxy.model import Fields, Request
from proxy.outcomes import Bypass
from proxy.rules import labels, users
from proxy.rules.keys import Profile
from proxy.rules.plan import Identify, Plan
from proxy.rules.reads import Read, classify
from proxy.service.current import Current
from proxy.service.identify import Identifier
from proxy.service.invalidate import Invalidator
from proxy.service.replies import Reply
from proxy.tasks import Allowance

_UNKNOWN_ENDS_PER_SECOND = 20
_CLOCK_SKEW = 2.0
"""This long before a token's `exp`, the origin may already take it for expired."""


class SignIn:
    """Turns an `Identify` plan into the plan for that user."""

    def __init__(
        self, identifier: Identifier, invalidator: Invalidator, current: Current, clock: Clock
    ) -> None:
        self._identifier, self._sessions = identifier, identifier.sessions
        self._invalidator, self._current, self._clock = invalidator, current, clock
        self._allowance = Allowance(_UNKNOWN_ENDS_PER_SECOND, burst=_UNKNOWN_ENDS_PER_SECOND)

    def mark(self, request: Request, profile: Profile, now: float) -> bytes | None:
        """What the asker adds to the key, if that is known and the origin need not be asked."""
        keyer = profile.keyer
        session = self._sessions.get(keyer.session_key(request, profile), now)
        if session is None or session.identity is None:
            return None
        if session.accepted_on is not None:
            found = self._current.router.find_plain(request.target.partition(b"?")[0])
            if not found or found[0].name not in session.accepted_on:
                return None
        if session.mark_for is not keyer:
            session.mark, session.mark_for = session.identity.marks.get(keyer.share_by), keyer
        return session.mark

    def known_plan(self, plan: Identify, now: float) -> Plan | None:
        read = plan.read
        session = self._sessions.get(read.profile.keyer.session_key(read.request, read.profile), now)
        return self._replan(read, session) if session else None

    async def answer(self, plan: Identify, carry_out: Callable[[Plan], Awaitable[Reply]]) -> Reply:
        read = plan.read
        session = await self._identifier.session(read.request, read.profile)
        accepted_on = session.accepted_on if session and not session.is_signed_out else None
        reply = await carry_out(self._replan(read, session))
        if accepted_on is not None and reply.outcome == "bypass" and reply.verdict == "ok":
            accepted_on.add(read.route.name)  # a sign-out meanwhile has given the session another set
        return reply

    async def still_holds(self, read: Read) -> bool:
        """Whether the origin, which has just answered the read, took it for the user that it is keyed by.

        A session may end, or move to another tenant, between its check and the fetch.
        """
        session = await self._identifier.session(read.request, read.profile, since=self._clock())
        if session is None or (session.is_token and session.until < self._clock() + _CLOCK_SKEW):
            return False
        return session.standing(read.route.name) == read.user

    def write(self, read: Read) -> Awaitable[Reply]:
        return (
            self._write_as_user(read)
            if self._current.router.verifying_keyer
            else self._invalidator.write(read)
        )

    async def _write_as_user(self, read: Read) -> Reply:
        """The writer is identified first, as the write may be the one that signs them out."""
        request, keyer = read.request, self._current.router.verifying_keyer
        settings, claimed = self._current.settings.identity, []
        if settings and keyer and (profile := keyer.profile(request)).verifies:
            session = await self._identifier.session(request, profile)
            if session:
                request.identity = session.identity or session.refusal
            else:  # another of their writes may have ended the check, and an unknown writer ends all users
                key = keyer.session_key(request, profile)
                request.identity = self._sessions.last_user(key) or Bypass.UNCHECKED
            if settings.jwt and not (session and session.identity):  # the origin may accept it all the same
                claimed = users.claimed_user_labels(request.fields, settings.user)
            if settings.jwt and users.signs_out(request.method, request.target):
                await self._end(users.sign_out_labels(request.fields), session)
        reply = await self._invalidator.write(read)
        if claimed and not 400 <= reply.response.status < 500:
            await self._invalidator.purge((), claimed, soft=False)
        return reply

    async def refused(self, target: bytes, fields: Fields) -> None:
        """The origin has answered 401 to this request."""
        router = self._current.router
        if not router.has_personal_entries:
            return
        request, session = Request.of_fields(b"GET", target, fields), None
        if keyer := router.verifying_keyer:
            session = self._sessions.get(keyer.session_key(request, keyer.profile(request)), self._clock())
        if session and session.is_refused and not router.has_partitions:
            return
        sent = labels.credentials_of(classify(router, request)[0])
        await self._end(
            [*users.credential_labels(sent, all_of_them=False), *users.sign_out_labels(sent)], session
        )

    async def _end(self, ended: list[int], session: Session | None) -> None:
        # Anybody can make up credentials, and must not fill the change log with them.
        is_known = session and session.identity and not session.is_refused
        if ended and (is_known or self._allowance.take(self._clock())):
            await self._invalidator.purge((), ended, soft=False)

    def _replan(self, read: Read, session: Session | None) -> Plan:
        read.request.identity = session.standing(read.route.name) if session else Bypass.UNCHECKED
        return self._current.plan(read.request)
