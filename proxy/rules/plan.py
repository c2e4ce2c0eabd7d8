"""Decides what is done with a request. The server, warm-up, shadow mode and `explain` all ask here."""

from typing import final

from msgspec import Struct
from msgspec.structs import replace

from proxy.model import Request, Response
from proxy.outcomes import Bypass
from proxy.rules.batches import requested_ids
from proxy.rules.bodies import MAX_KEYED_BODY, Overflowing, only_reads
from proxy.rules.fields import Headers
from proxy.rules.keys import Profile
from proxy.rules.reads import Read, classify, with_method
from proxy.rules.routes import Router
from proxy.rules.sections import LAYOUTS, Section
from proxy.rules.writes import SAFE_METHODS


@final
class Refuse(Struct):
    """The request breaks its route's rule for ids or queries, and gets this response."""

    read: Read
    response: Response


@final
class Forward(Struct):
    """The request changes nothing, and goes to the origin without a look at the cache."""

    read: Read
    reason: Bypass


@final
class Lookup(Struct):
    """The cache may answer the request."""

    read: Read


@final
class Batch(Struct):
    """The request asks for several ids, each of which has an entry of its own."""

    read: Read
    ids: list[bytes]
    bypass: Bypass | None


@final
class Write(Struct):
    """The request may change something, so it is forwarded and then invalidates."""

    read: Read


@final
class Shadow(Struct):
    """The request is forwarded, and what an active route would have done is only counted."""

    read: Read
    would: Refuse | Forward | Lookup | Batch


@final
class Identify(Struct):
    """The request's credential has to be verified. It is planned again once its user is known."""

    read: Read


@final
class Receive(Struct):
    """The request may be a read that is keyed by its body. It is planned again once that has arrived."""

    read: Read


Plan = Refuse | Forward | Lookup | Batch | Write | Shadow | Receive | Identify


def plan(router: Router, request: Request, enabled: bool, profile: Profile | None = None) -> Plan:
    read, refusal, bypass = classify(router, request, profile)
    route = read.route
    if read.profile.overrides_method:
        return Write(read)
    if request.method in (b"GET", b"HEAD"):
        if request.body and not bypass:
            bypass = Bypass.REQUEST_BODY
    elif request.method in route.read_methods and not read.batch:
        if not isinstance(request.body, bytes | Overflowing):
            return Receive(read)
        headers, body = Section(LAYOUTS[request.names], request.values).headers(), request.body
        if not only_reads(headers, request.target, body):
            return Write(read)
        if isinstance(body, Overflowing) or len(body) > MAX_KEYED_BODY:
            bypass = bypass or Bypass.REQUEST_BODY
        else:
            read = with_method(read, headers.get(b"content-type", b""), body)
            bypass = bypass or (Bypass.PRECONDITION if read.profile.conditional else None)
    elif request.method not in SAFE_METHODS:
        return Write(read)
    elif (
        enabled
        and not (bypass or route.shadow or read.profile.identified)
        and (preflight := _preflight(read))
    ):
        return Lookup(preflight)
    else:
        return Forward(read, Bypass.METHOD)
    if not enabled:
        return Forward(read, Bypass.CACHE_OFF)
    if read.profile.verifies and request.identity is None and not (refusal or bypass):
        return Identify(read)
    would: Refuse | Forward | Lookup | Batch
    if refusal:
        would = Refuse(read, refusal)
    elif read.batch:
        ids = requested_ids(read)
        would = Refuse(read, ids) if isinstance(ids, Response) else Batch(read, ids, bypass)
    else:
        would = Forward(read, bypass) if bypass else Lookup(read)
    return Shadow(read, would) if route.shadow else would


def _preflight(read: Read) -> Read | None:
    """A browser's question whether it may send a request. It is about no id, so no rule or gate applies."""
    request, headers = read.request, Headers(read.request.fields)
    is_asking = b"origin" in headers and b"access-control-request-method" in headers
    if request.method != b"OPTIONS" or not is_asking or request.body or read.profile.conditional:
        return None
    asked = [b"%b:%b" % field for field in sorted(headers.items()) if field[0].startswith(b"access-control-")]
    return replace(with_method(read, *asked), id=None)
