"""Remembers whose each credential is, so that a hit pays for no cryptography and no request."""

from collections import OrderedDict

from msgspec import Struct

from proxy.local.invalidations import InvalidationIndex
from proxy.model import Identity
from proxy.outcomes import Bypass

MAX_BYTES = 24 << 20
_OVERHEAD = 900

SessionKey = tuple[bytes, bytes]
"""The credentials as sent, and the site and tenant that they were sent to."""


class Session(Struct, gc=False):
    """What is known of one credential."""

    identity: Identity | None
    until: float
    labels: tuple[int, ...] = ()
    stamp: int = 0
    """The position in the invalidation index up to which nothing has ended it."""
    confirmed: float = 0.0
    """The origin has had its say on the credential since this time."""
    refusal: Bypass = Bypass.INVALID_CREDENTIAL
    """Why there is no identity, if so."""
    is_token: bool = False
    accepted_on: set[str] | None = None
    """Set once a token may have been signed out: the routes on which the origin has accepted it since."""
    sign_out: tuple[int, ...] = ()
    """The labels that say that a token was signed out for certain."""
    is_signed_out: bool = False
    mark: bytes | None = None
    mark_for: object = None
    """The keyer that last asked for a mark. Getting that from the identity would wait for memory thrice."""

    @property
    def is_refused(self) -> bool:
        return self.is_signed_out or (self.identity is None and self.refusal is Bypass.INVALID_CREDENTIAL)

    def standing(self, route: str) -> Identity | Bypass:
        """Who is asking, or why the route's entries are not for them."""
        if self.accepted_on is not None and route not in self.accepted_on:
            return Bypass.AFTER_WRITE
        return self.identity or self.refusal


class Sessions:
    """The sessions in use, in bounded memory. The oldest make room, and refusals have room of their own."""

    def __init__(self, index: InvalidationIndex) -> None:
        self._index = index
        self._valid: OrderedDict[SessionKey, Session] = OrderedDict()
        self._refused: OrderedDict[int, Session] = OrderedDict()
        self._size = 0

    def __len__(self) -> int:
        return len(self._valid)

    def get(self, key: SessionKey, now: float) -> Session | None:
        session = self._valid.get(key) or self._refused.get(hash(key))
        if session is None or now >= session.until:
            return None
        return session if session.stamp == self._index.settled or self._review(session, now) else None

    def last_user(self, key: SessionKey) -> Identity | None:
        """Whose the credential was when it was last verified, though that may have been ended since."""
        session = self._valid.get(key)
        return session.identity if session else None

    def put(self, key: SessionKey, session: Session) -> None:
        if self._valid.pop(key, None):
            self._size -= _weight(key)
        if session.identity is None:
            self._refused[hash(key)] = session
            if len(self._refused) > 10_000:
                self._refused.popitem(last=False)
            return
        self._valid[key] = session
        self._size += _weight(key)
        while self._size > MAX_BYTES:
            self._size -= _weight(self._valid.popitem(last=False)[0])

    def clear(self) -> None:
        self._valid.clear()
        self._refused.clear()
        self._size = 0

    def doubt(self, token: Session) -> None:
        """Its signature no longer shows that a token is good. The origin has to accept it anew."""
        token.accepted_on = set()
        token.is_signed_out |= self._index.last_named(token.sign_out) > 0

    def _review(self, session: Session, now: float) -> bool:
        """A write, a 401 or a purge ends a checked session. So does a long time without news of those."""
        index = self._index
        is_unheard = now > max(session.confirmed, index.unheard_since) + index.trust_for
        if is_unheard or index.was_changed(session.labels, session.stamp):
            if not session.is_token:
                return False
            session.confirmed = now
            self.doubt(session)
        session.stamp = self._index.position
        return True


def _weight(key: SessionKey) -> int:
    return _OVERHEAD + len(key[0])
