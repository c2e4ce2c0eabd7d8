"""Whether a response may be stored, and for how long (RFC 9111 sections 3 and 4.2, RFC 5861)."""

from collections.abc import Mapping
from functools import lru_cache
from typing import final

from msgspec import Struct

from proxy.outcomes import Uncacheable
from proxy.rules.credentials import hands_out_credential
from proxy.rules.documents import Verdict
from proxy.rules.fields import REASONS, Headers, directives, is_coded, parse_date, seconds, varies_on
from proxy.rules.reads import Read

MAX_PREFLIGHT_AGE = 600
"""A browser keeps a preflight for as long again, and a withdrawn permission should not last for days."""
TTL_STATUSES = frozenset([200, 203, 204, 301, 308])
# These answer one request's range or validators, not the resource.
_PARTIAL_STATUSES = frozenset([206, 304, 412, 416])
# These are about one client, whatever freshness they state (RFC 6585 sections 3 to 6).
_NEVER_STORED_STATUSES = _PARTIAL_STATUSES | {428, 429, 431, 511}
# Meant for a CDN, which is purged by other means than ours. So they can only shorten what is allowed here.
_CDN_FIELDS = (b"cdn-cache-control", b"surrogate-control")
_BESIDE_CACHE_CONTROL = frozenset([b"pragma", *_CDN_FIELDS])
_CDN_MAX_AGE = b"cdn max-age"  # with a space, so that no directive has this name
_CDN_RESTRICTIONS = frozenset([b"private", b"no-store", b"no-cache"])
# RFC 9111 section 3.5 adds must-revalidate, but frameworks send that on personal answers too.
SHARED_DESPITE_CREDENTIALS = frozenset([b"public", b"s-maxage"])
_NEVER_STALE = frozenset([b"must-revalidate", b"proxy-revalidate", b"no-cache"])
_ABOUT_STALENESS = frozenset([b"stale-while-revalidate", b"stale-if-error", b"s-maxage"])
Control = Mapping[bytes, bytes]
_recurring_directives = lru_cache(maxsize=64)(directives)


@final
class Lifetime(Struct, frozen=True, gc=False):
    """How long a response may be served, fresh and stale, in seconds."""

    age: float
    """The response's age when it arrived."""
    remaining: float
    revalidate_for: float
    error_for: float
    stated: bool
    """It comes from the origin, so time spent on the way counts against it."""


def cache_control(headers: Headers) -> Control:
    """The directives that bind this cache."""
    control = _recurring_directives(headers.get(b"cache-control", b""))
    if _BESIDE_CACHE_CONTROL.isdisjoint(headers):
        return control
    control = dict(control)
    # Pragma means nothing in a response, but an origin that sends only this does not want a `ttl` applied.
    if not control and b"expires" not in headers and b"no-cache" in headers.tokens(b"pragma"):
        control[b"no-cache"] = b""
    for name in _CDN_FIELDS:
        if name in headers:
            theirs = directives(headers[name])
            control.update(dict.fromkeys(_CDN_RESTRICTIONS.intersection(theirs), b""))
            if b"max-age" in theirs:
                limits = (theirs[b"max-age"], control.get(_CDN_MAX_AGE, theirs[b"max-age"]))
                control[_CDN_MAX_AGE] = min(limits, key=lambda limit: seconds(limit) or 0)
    return control


def privacy(read: Read, headers: Headers, control: Control) -> Uncacheable | None:
    """Why the response is for its own requester alone, if it is."""
    if b"set-cookie" in headers and not read.route.keyer.cookies.sets_only_ignored(headers[b"set-cookie"]):
        return Uncacheable.SET_COOKIE
    if any(map(hands_out_credential, headers)):
        return Uncacheable.TOKEN
    own = read.route.settings
    if b"private" in control and not (own.ignore_private or (own.override_origin and read.is_personal)):
        return Uncacheable.PRIVATE
    if b"vary" in headers and b"*" in varies_on(headers):
        return Uncacheable.VARY_STAR
    if read.profile.needs_public and SHARED_DESPITE_CREDENTIALS.isdisjoint(control):
        return Uncacheable.AUTHORIZATION
    return None


def lifetime(
    read: Read, status: int, headers: Headers, verdict: Verdict, now: float
) -> Lifetime | Uncacheable:
    """The response's lifetime, or the reason why it is not stored."""
    route, own, profile, control = read.route, read.route.settings, read.profile, cache_control(headers)
    if reason := privacy(read, headers, control):
        return reason
    if (
        status < 200
        or status in _NEVER_STORED_STATUSES
        or (status in (401, 403) and profile.identified)
        or (b"must-understand" in control and status not in REASONS)
    ):
        return Uncacheable.STATUS
    if read.method == b"OPTIONS":
        allowed = seconds(headers.get(b"access-control-max-age"))
        if status not in (200, 204) or not allowed or b"no-store" in control:
            return Uncacheable.NO_FRESHNESS
        return Lifetime(0, min(allowed, MAX_PREFLIGHT_AGE), 0, 0, stated=False)
    unreadable = verdict == "other" and status < 300 and is_coded(headers)
    if unreadable or (verdict == "error" and status < 500):
        return Uncacheable.RESULT
    ttl = route.not_found_ttl if verdict == "not_found" else own.ttl
    if verdict != "not_found" and status not in TTL_STATUSES:
        ttl = None
    # A framework that marks everything private means its max-age=0 or no-cache for browsers too.
    is_for_browsers = b"private" in control and b"no-store" not in control
    if ttl is not None and (own.override_origin or is_for_browsers):
        control, stated = {name: value for name, value in control.items() if name.startswith(b"stale-")}, None
    elif b"no-store" in control and b"must-understand" not in control:
        return Uncacheable.NO_STORE
    else:
        stated = _stated_lifetime(control, headers, now) if control or b"expires" in headers else None

    age = _age(headers, now)
    if stated is None and not ttl:
        return Uncacheable.NO_FRESHNESS if status in TTL_STATUSES else Uncacheable.STATUS
    remaining = (ttl or 0) if stated is None else stated - age
    if _CDN_MAX_AGE in control:
        remaining = min(remaining, (seconds(control[_CDN_MAX_AGE]) or 0) - age)
    if remaining > profile.expires - now:
        remaining = profile.expires - now
    revalidate_for = error_for = 0.0
    if not (verdict == "error" or route.strict or profile.partition) and _NEVER_STALE.isdisjoint(control):
        revalidate_for, error_for = own.stale_while_revalidate or 0, own.stale_if_error or 0
        if not _ABOUT_STALENESS.isdisjoint(control):
            revalidate_for = _stale_allowance(control, b"stale-while-revalidate", own.stale_while_revalidate)
            error_for = _stale_allowance(control, b"stale-if-error", own.stale_if_error)
    if remaining + revalidate_for <= 0 and remaining + error_for <= 0:
        can_revalidate = status == 200 and (b"etag" in headers or b"last-modified" in headers)
        if not can_revalidate:
            return Uncacheable.EXPIRED
    return Lifetime(age, remaining, revalidate_for, error_for, stated is not None)


def refresh_lead(remaining: float, fetch_time: float, chance: float) -> float:
    """How long before it expires an entry in demand is refreshed.

    As in XFetch (Vattani, Chierichetti and Lowenstein, 2015), the lead is random and grows with the cost of
    the fetch. It is drawn once per entry, so a hit pays one comparison and every pod agrees on the moment.
    """
    return max(0, min(remaining / 2, 0.1 + 3 * fetch_time + remaining * (0.02 + 0.1 * chance)))


def _stated_lifetime(control: Control, headers: Headers, now: float) -> float | None:
    """A value that is present but invalid means already stale (RFC 9111 sections 4.2.1 and 5.3)."""
    if b"no-cache" in control:
        return 0
    for name in (b"s-maxage", b"max-age"):
        if name in control:
            return seconds(control[name]) or 0
    if b"expires" in headers:
        expires = parse_date(headers[b"expires"])
        return 0 if expires is None else max(0, expires - (parse_date(headers.get(b"date")) or now))
    return None


def _age(headers: Headers, now: float) -> float:
    """Of a list in Age the first member counts, and an invalid one is ignored (RFC 9111 section 5.1)."""
    stated = seconds(next(iter(headers.tokens(b"age")), None)) if b"age" in headers else 0
    if b"date" not in headers:
        return stated or 0
    # Date is cut to whole seconds, so up to one second of the difference is no age at all.
    return max(stated or 0, now - (parse_date(headers[b"date"]) or now) - 1)


def _stale_allowance(control: Control, directive: bytes, own: float | None) -> float:
    allowed = (seconds(control[directive]) or 0) if directive in control else 0
    if own is None:
        return allowed
    # s-maxage implies proxy-revalidate, which only the origin itself can lift.
    return min(own, allowed) if b"s-maxage" in control else own
