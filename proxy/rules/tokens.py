"""Reads a JSON Web Token without verifying it."""

import json
import math
import re
from base64 import urlsafe_b64decode
from typing import Any

SEGMENTS = rb"([\w-]++={0,2})\.([\w-]++={0,2})\.([\w-]*+={0,2})"
# Besides Bearer, frameworks use the schemes JWT, Token and DPoP. A cookie's value may be quoted or escaped.
_CREDENTIAL = re.compile(rb'\s*+"?(?:[A-Za-z-]++(?:[ \t]++|%%20))?%b"?\s*+' % SEGMENTS).fullmatch


def decode_segment(segment: bytes) -> bytes:
    return urlsafe_b64decode(segment + b"==")


def unverified_claims(credential: bytes) -> dict[str, Any]:
    """Those of anything shaped like a JWT. Anyone can write one, so they may end access, never grant it."""
    if not (found := _CREDENTIAL(credential)):
        return {}
    try:
        claims = json.loads(decode_segment(found[2]))
    except ValueError, RecursionError:
        return {}
    return claims if isinstance(claims, dict) else {}


def expiry(credential: bytes) -> float | None:
    try:
        # As lenient as an origin may be, which includes a number written as text.
        expires = float(unverified_claims(credential)["exp"])
    except ValueError, TypeError, KeyError, OverflowError:
        return None
    return expires if math.isfinite(expires) else None
