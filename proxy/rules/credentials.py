"""Recognises credentials by their names: in request headers, cookies, query parameters and responses."""

import re
from collections.abc import Callable
from functools import lru_cache, partial
from hashlib import blake2b

from proxy.rules.fields import HOP_BY_HOP
from proxy.rules.headers import is_always_keyed, is_harmless, wildcards

_SECRET = rb"key|token|auth|sess|secret|passw|signature|credential|jwt|bearer"
# Gateways and auth proxies check the real credential, and tell the origin who it was under names like these.
_IDENTITY = (
    rb"user(?:name|id|info)?|uid|sid|e?mail|login|principal|sub(?:ject)?|identity|oidc|saml|shib|eppn|upn|"
    rb"assertion|claims?|groups?|roles?|permissions?|scopes?|entitlements?|consumer|customer|member|"
    rb"remote[-_]name|ssl[-_]client|client[-_]?(?:cert|dn)|access[-_]client|on[-_]behalf|impersonate|sudo|dpop"
)
_HEADER = re.compile(rb"cookie\Z|%b|(?<![a-z])(?:%b)(?![a-z])" % (_SECRET, _IDENTITY)).search
names_secret = re.compile(rb"cookie\Z|authorization|key|token|sess|secret|passw|jwt").search
_SESSION = rb"%b|remember|identity|aspnet|saml|oidc|sid\Z|(?<![a-z])(?:sid|sso)(?![a-z])" % _SECRET
names_session = re.compile(rb"(?i)%b" % _SESSION).search
is_secret_cookie = re.compile(
    rb"(?i)%b|csrf|xsrf|login|logged|user|account|^__host-|^__secure-" % _SESSION
).search
is_csrf = re.compile(rb"(?i)csrf|xsrf|antiforgery").search

# These three see a name in lower case without its punctuation, so `api_key`, `apiKey` and `API-KEY` are one.
_SECRET_ENDING = (
    rb".*(?:token|secret|passw(?:or)?d|pwd|jwt|credentials?|sess(?:ion)?id|authorization|bearer)|"
    rb".*(?:api|access|secret|private|auth|app|application|client|consumer|subscription|licen[cs]e|user|"
    rb"session|developer|master|service|account|security)key(?:id)?"
)
_PARAMETER = re.compile(rb"(?:%b|.*(?:signature|hmac)|key|sig|sid|o?auth|otp|session)\d*" % _SECRET_ENDING)
_RESPONSE_HEADER = re.compile(rb"%b|.*(?:session|csrf|xsrf|authenticationinfo)|x?auth" % _SECRET_ENDING)
_CURSOR = re.compile(
    rb".*(?:pag(?:e|ing|ination)|next|prev|continu|cursor|sync|delta|skip|resum|scroll|start|after|before|"
    rb"offset).*token"
)
_PUNCTUATION = bytes(byte for byte in range(256) if not bytes([byte]).isalnum())

# No client can send a fragment, so none can ask for a target that has this in place of a secret.
_HIDDEN = b"=#"
_HIDDEN_VALUE = re.compile(rb"=#[0-9a-f]{32}")


@lru_cache(maxsize=512)
def is_credential(header: bytes) -> bool:
    """`header` is a request header's name in lower case."""
    known = header in HOP_BY_HOP or is_harmless(header) or is_always_keyed(header)
    return not (known or b"idempoten" in header) and _HEADER(header) is not None


def is_secret_parameter(name: bytes) -> bool:
    return len(name) <= 64 and _is_secret_parameter(name)


@lru_cache(maxsize=512)
def hands_out_credential(header: bytes) -> bool:
    """Whether a response header is like `X-Auth-Token`, which is for one client just as `Set-Cookie` is."""
    is_cors = header == b"access-control-allow-credentials"
    return not is_cors and len(header) <= 64 and _is_secret(_RESPONSE_HEADER, header)


def _is_secret(pattern: re.Pattern[bytes], name: bytes) -> bool:
    letters = name.lower().translate(None, _PUNCTUATION)
    return pattern.fullmatch(letters) is not None and _CURSOR.fullmatch(letters) is None


# The pattern is not among the cache's arguments, as hashing one takes microseconds.
_is_secret_parameter = lru_cache(maxsize=2048)(partial(_is_secret, _PARAMETER))


def hide(pair: bytes) -> bytes:
    """A query parameter with a digest for its value, as it stands in a key."""
    name, _, value = pair.partition(b"=")
    return name + _HIDDEN + blake2b(value, digest_size=16).hexdigest().encode()


def masked(target: bytes) -> bytes:
    """A key's target as it may be shown. The digest of a short password could be reversed."""
    return _HIDDEN_VALUE.sub(b"=***", target).partition(b"#")[0]


def naming(patterns: tuple[str, ...], is_guarded: Callable[[bytes], object]) -> Callable[[bytes], bool]:
    """Tells whether a setting names a cookie or header. A wildcard does not catch a guarded one by accident.

    `_ga*` leaves `_gateway_session` alone. `_hjSession_*` says what it means, and is obeyed.
    """
    deliberate = [pattern for pattern in patterns if "*" not in pattern or is_guarded(pattern.encode())]
    is_any, is_deliberate = wildcards(patterns).fullmatch, wildcards(deliberate).fullmatch
    return lambda name: bool(is_any(name) and (is_deliberate(name) or not is_guarded(name)))


class Ignored:
    """The cookies or headers that a setting drops. A bare `*` drops credentials too."""

    def __init__(self, patterns: tuple[str, ...], *, cookies: bool) -> None:
        self.everything = "*" in patterns
        self._is_named = naming(patterns, is_secret_cookie if cookies else is_credential)

    def __contains__(self, name: bytes) -> bool:
        return self.everything or self._is_named(name)
