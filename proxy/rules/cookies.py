"""Sorts a request's cookies into credentials, those that belong in the key, and those that are dropped."""

import re
from collections.abc import Iterator
from enum import Enum, auto

from proxy.model import Fields
from proxy.rules.credentials import Ignored, is_csrf, is_secret_cookie, names_session, naming

# Page scripts and load balancers set these for themselves. `verify` and `keep_cookies` drop them unasked.
ANALYTICS = (
    "_ga _ga_* _gid _gat _gat_* _gac_* _gcl_* __utm* __gads __gpi _fbp _fbc _hj* _hjSession* _clck _clsk "
    "_uetsid _uetvid _pk_* _pin_unauth _ttp _tt_enable_cookie _scid __hstc __hssc __hssrc hubspotutk "
    "ajs_anonymous_id ajs_user_id ajs_group_id AMP_* amp_* mp_*_mixpanel ph_*_posthog _dd_s ai_user "
    "ai_session __stripe_mid __stripe_sid __cf_bm _cfuvid cf_clearance AWSALB AWSALBCORS AWSALBTG "
    "AWSALBTGCORS ARRAffinity ARRAffinitySameSite INGRESSCOOKIE GCLB"
)
is_analytics = naming(tuple(ANALYTICS.split()), is_secret_cookie)
SHORTEST_SESSION = 16
"""A shorter value could be guessed, so it is a preference or a flag unless its name says otherwise."""
_SET_NAMES = re.compile(rb"(?:^|, )([^=;, ]+)=").findall
_MAX_NAMES = 1024
_NONE = (b"", b"")


class _Use(Enum):
    DROPPED = auto()
    KEYED = auto()
    CREDENTIAL = auto()


_DROPPED, _KEYED = _Use.DROPPED, _Use.KEYED


def cookie_pairs(line: bytes) -> Iterator[bytes]:
    return filter(None, map(bytes.strip, line.split(b";")))


def holds_session(name: bytes, value: bytes) -> bool:
    """Whether a cookie looks like one that proves who is asking."""
    if not is_secret_cookie(name) or is_csrf(name) or is_analytics(name):
        return False
    return len(value) >= SHORTEST_SESSION or names_session(name) is not None


class CookieRules:
    """One route's way with cookies. Unless the route says more, each that is not ignored is a credential."""

    def __init__(
        self,
        credentials: str | None,
        ignored: tuple[str, ...],
        kept: tuple[str, ...] | None,
        named: tuple[str, ...],
    ) -> None:
        """`named` are the cookies that `identity` reads."""
        self._credentials, self._ignored = credentials, Ignored(ignored, cookies=True)
        self._kept = None if kept is None else naming(kept, is_secret_cookie)
        self._named = {name.encode() for name in named}
        self._uses: dict[bytes, _Use] = {}
        self._last = b"", _NONE
        self.drops_any = bool(ignored) or kept is not None or credentials in ("ignore", "verify")

    def sort(self, line: bytes) -> tuple[bytes, bytes]:
        """The cookies that are part of the key, and those that are credentials, each as a header's value."""
        if line == self._last[0]:  # one request is asked about several times
            return self._last[1]
        keyed, credentials = [], []
        for pair in line.split(b";"):
            name = pair.partition(b"=")[0]
            use = self._uses.get(name) or self._use(name)
            if use is not _DROPPED and (pair := pair.strip()):
                if use is _KEYED:
                    keyed.append(pair)
                else:
                    credentials.append(pair)
        found = (b"; ".join(keyed), b"; ".join(credentials)) if keyed or credentials else _NONE
        self._last = line, found
        return found

    def possible_sessions(self, keyed: Fields) -> Fields:
        """The cookies in the key that nothing explains, and that are long enough to be a session."""
        if self._credentials != "verify" or self._kept:
            return []
        pairs = (pair for name, line in keyed if name == b"cookie" for pair in cookie_pairs(line))
        return [(b"cookie", pair) for pair in pairs if len(pair.partition(b"=")[2]) >= SHORTEST_SESSION]

    def csrf(self, line: bytes) -> list[bytes]:
        """The CSRF cookies that `sort` drops."""
        names = ((pair, pair.partition(b"=")[0]) for pair in cookie_pairs(line))
        return [pair for pair, name in names if is_csrf(name) and self._decide(name) is _DROPPED]

    def sets_only_ignored(self, set_cookie: bytes) -> bool:
        """A balancer sets its affinity cookie whenever that is lacking, whatever the body is."""
        names = _SET_NAMES(set_cookie)
        return bool(names) and not self._ignored.everything and all(map(self._is_of_no_account, names))

    def _is_of_no_account(self, name: bytes) -> bool:
        is_known = name in self._ignored or (is_analytics(name) and self._decide(name) is _DROPPED)
        return is_known and not is_secret_cookie(name) and name not in self._named

    def _use(self, written: bytes) -> _Use:
        if len(self._uses) >= _MAX_NAMES:
            self._uses.clear()
        use = self._decide(written.strip())
        if len(written) <= 128:
            self._uses[written] = use
        return use

    def _decide(self, name: bytes) -> _Use:
        verifies = self._credentials == "verify"
        if verifies and name in self._named:
            return _Use.CREDENTIAL
        if self._kept and self._kept(name):
            return _KEYED
        if name in self._ignored or self._credentials == "ignore":
            return _DROPPED
        if self._kept is None and not verifies:
            return _Use.CREDENTIAL
        if is_csrf(name) or is_analytics(name):
            return _DROPPED
        if name in self._named or is_secret_cookie(name):
            return _Use.CREDENTIAL
        return _KEYED if self._kept is None else _DROPPED
