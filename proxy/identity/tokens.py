"""Verifies JSON Web Tokens. Claims are checked first, since they cost less than a signature or a fetch."""

import logging
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec
from jwt.utils import base64url_encode

from proxy.clock import Clock
from proxy.config.identity import JwtSettings
from proxy.identity.signing_keys import SigningKeys
from proxy.rules.tokens import SEGMENTS, decode_segment

MAX_TOKEN = 16 * 1024
MAX_DEPTH = 32
MAX_KEYS_TRIED = 4

_SHAPE = re.compile(SEGMENTS).fullmatch
_OBJECT = msgspec.json.Decoder(dict[str, Any])
# Where Simple JWT, Flask-JWT-Extended, Keycloak and others say that a token only buys new ones.
_KIND_CLAIMS = ("token_type", "type", "typ", "token_use", "tokenType")
_REFRESH_KINDS = ("refresh", "refresh_token", "offline")

log = logging.getLogger(__name__)


class Verified(NamedTuple):
    """What a valid token says, and the time from which it is no longer valid."""

    claims: dict[str, Any]
    expires: float


class _Header(msgspec.Struct):
    """`jku`, `jwk`, `x5u` and `x5c` are not read: a token does not choose its key."""

    alg: str
    kid: str | None = None
    typ: str | None = None
    crit: Any = msgspec.UNSET
    b64: Any = msgspec.UNSET

    def is_plain(self) -> bool:
        """Without extensions, and not typed for another purpose, as `logout+jwt` is."""
        kind = (self.typ or "").lower().removeprefix("application/")
        for_access = kind == "at+jwt" or not kind.endswith("+jwt")
        return for_access and self.crit is msgspec.UNSET and self.b64 is msgspec.UNSET


class _Registered(msgspec.Struct):
    """The claims that are checked. The decoder refuses a number that is not finite."""

    exp: float | None = None
    nbf: float = 0.0
    iss: str | None = None
    aud: str | list[str] | None = None


class TokenVerifier:
    """Says whether a token is valid now. It remembers keys, but no tokens."""

    def __init__(self, settings: JwtSettings, clock: Clock, on_keys_withdrawn: Callable[[], None]) -> None:
        self._issuer, self._audiences, self._clock = settings.issuer, frozenset(settings.audience), clock
        self._keys = SigningKeys(settings, clock, on_keys_withdrawn)
        self._reported: set[str] = set()

    async def verify(self, token: bytes) -> Verified | None:
        """`token` has no scheme before it. The result holds for the keys in force when this returns."""
        if len(token) > MAX_TOKEN or not (parts := _SHAPE(token)):
            return None
        try:
            header = msgspec.convert(_OBJECT.decode(decode_segment(parts[1])), _Header)
            claims = _OBJECT.decode(decode_segment(parts[2]))
            registered = msgspec.convert(claims, _Registered)
            signature = decode_segment(parts[3])
        except msgspec.DecodeError, ValueError, RecursionError:
            return None
        if not signature or base64url_encode(signature) != parts[3].rstrip(b"=") or not header.is_plain():
            return None
        if registered.exp is None:
            self._report("it has no exp, so nothing would end its access")
            return None
        if not registered.nbf <= self._clock() < registered.exp:
            return None
        if cause := self._objection(registered, claims):
            self._report(cause)
            return None
        if not await self._is_signed(header, token[: parts.end(2)], signature):
            return None
        # Waiting for keys takes time.
        if self._clock() >= registered.exp or _is_too_deep(claims):
            return None
        return Verified(claims, registered.exp)

    async def keep_fresh(self) -> None:
        """Loads the keys, and keeps them current until it is cancelled."""
        await self._keys.keep_fresh()

    async def try_keys(self) -> str | None:
        """Loads the keys now. Says what to mend, if anything."""
        return await self._keys.load()

    def _objection(self, registered: _Registered, claims: dict[str, Any]) -> str | None:
        if self._issuer is not None and registered.iss != self._issuer:
            return "its iss is not identity.jwt.issuer"
        audiences = [registered.aud] if isinstance(registered.aud, str) else registered.aud or []
        # RFC 7519, 4.1.3: a token that names its audience is for no one else.
        if (audiences or self._audiences) and self._audiences.isdisjoint(audiences):
            return "its aud is not in identity.jwt.audience"
        if "cnf" in claims:
            return "it is bound to a key of the client (cnf), which only the origin can check"
        kinds = (claims.get(name) for name in _KIND_CLAIMS)
        if any(isinstance(kind, str) and kind.lower() in _REFRESH_KINDS for kind in kinds):
            return "it is a refresh token"
        return None

    async def _is_signed(self, header: _Header, message: bytes, signature: bytes) -> bool:
        named = await self._keys.named(header.kid)
        keys = [key for key in named if key.algorithm == header.alg]
        if not named:
            self._report("no known key has its kid")
        elif not keys:
            self._report("its alg is not that of the key; see identity.jwt.algorithm")
        elif len(keys) > MAX_KEYS_TRIED:
            self._report(f"more than {MAX_KEYS_TRIED} keys could be its own; give tokens and keys a kid")
        elif any(key.signed(message, signature) for key in keys):
            return True
        else:
            self._report("its signature is wrong")
        return False

    def _report(self, cause: str) -> None:
        """Once for each cause, which is enough to find a wrong setting and too little to flood the log."""
        if cause not in self._reported:
            self._reported.add(cause)
            log.warning("a token was not accepted; others like it are not logged", extra={"cause": cause})


def _is_too_deep(claims: dict[str, Any]) -> bool:
    level: list[Any] = [claims]
    for _ in range(MAX_DEPTH):
        values = (value for held in level for value in (held.values() if isinstance(held, dict) else held))
        if not (level := [value for value in values if isinstance(value, dict | list)]):
            return False
    return True
