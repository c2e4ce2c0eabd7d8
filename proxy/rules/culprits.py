"""Finds the cookie, header, parameter or directive behind a reason. Only names come out, never values."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from proxy.model import Fields, Response
from proxy.outcomes import Bypass, Miss, Reason, Uncacheable
from proxy.rules import headers as known
from proxy.rules.cookies import cookie_pairs
from proxy.rules.credentials import hands_out_credential
from proxy.rules.documents import plain_body
from proxy.rules.echoes import personal_values, repeats
from proxy.rules.fields import Headers, parse_head, varies_on
from proxy.rules.freshness import cache_control
from proxy.rules.names import name_of, shown
from proxy.rules.objects import MAX_SCANNED
from proxy.rules.personal import Personal
from proxy.rules.reads import Read, decode_query, without_secrets

Kind = Literal["header", "cookie", "parameter", "order", "user", "directive", "status", "method", "rule"]
CHOSEN_BY_OTHERS: tuple[Kind, ...] = ("header", "cookie", "parameter")
MAX_PER_READ = 32
_LIFETIMES = (b"no-cache", b"s-maxage", b"max-age")
_ABOUT_CREDENTIALS = (Bypass.CREDENTIALS, Bypass.INVALID_CREDENTIAL, Uncacheable.AUTHORIZATION)


class Culprit(NamedTuple):
    """Something in a request or a response that kept a read from being a hit."""

    kind: Kind
    name: str


ORDER, USER = Culprit("order", "of the parameters"), Culprit("user", "or credential")


def of_request(read: Read, reason: Reason) -> Iterator[Culprit]:
    if reason in _ABOUT_CREDENTIALS:
        yield from _credentials(read)
    elif reason is Bypass.METHOD:
        yield Culprit("method", read.request.method.decode())
    elif reason is Bypass.PRECONDITION:
        conditions = known.ORIGIN_PRECONDITIONS | known.CONDITIONAL
        yield from (Culprit("header", name.decode()) for name in conditions.intersection(read.profile.places))


def of_response(read: Read, reason: Reason, response: Response) -> Iterator[Culprit]:
    fields = parse_head(response.head)
    headers = Headers(fields)
    match reason:
        case Uncacheable.SET_COOKIE:
            lines = (value for name, value in fields if name.lower() == b"set-cookie")
            yield from (Culprit("cookie", shown(line.partition(b"=")[0].strip())) for line in lines)
        case Uncacheable.TOKEN:
            yield from (Culprit("header", shown(name)) for name in headers if hands_out_credential(name))
        case Uncacheable.STATUS | Uncacheable.ORIGIN_ERROR:
            yield Culprit("status", str(response.status))
        case Uncacheable.PRIVATE | Uncacheable.NO_STORE:
            yield Culprit("directive", reason.value)
        case Uncacheable.EXPIRED | Uncacheable.REVALIDATE | Miss.STALE:
            stated = [*filter(cache_control(headers).__contains__, _LIFETIMES)]
            stated += [b"Expires"] * (b"expires" in headers)
            if stated and not read.route.settings.override_origin:
                yield Culprit("directive", stated[0].decode())
        case Uncacheable.ECHO:
            yield from _echoed(read, headers, response.body)
        case Miss.VARY:
            yield from _varying(read, headers)


def between(target: bytes, keyed: Fields, other_target: bytes, other_keyed: Fields) -> set[Culprit]:
    """The parameters, headers and cookies in which two keys differ."""
    queries = [text.partition(b"?")[2].partition(b" ")[0].split(b"&") for text in (target, other_target)]
    pairs = [*filter(None, set(queries[0]) ^ set(queries[1]))][:MAX_PER_READ]
    found = {Culprit("parameter", name_of(decode_query(pair))) for pair in pairs}
    if not pairs and queries[0] != queries[1]:
        found.add(ORDER)
    names = {name for name, _ in set(keyed) ^ set(other_keyed)}
    found.update(Culprit("header", shown(name)) for name in [*names - {b"cookie"}][:MAX_PER_READ])
    jars = [set(cookie_pairs(dict(fields).get(b"cookie", b""))) for fields in (keyed, other_keyed)]
    return found.union(_cookies([*jars[0] ^ jars[1]]))


def _cookies(pairs: Sequence[bytes]) -> Iterator[Culprit]:
    return (Culprit("cookie", name_of(pair)) for pair in pairs[:MAX_PER_READ])


def _credentials(read: Read) -> Iterator[Culprit]:
    for name, value in read.route.keyer.credentials(read.request, read.profile):
        yield from _cookies([*cookie_pairs(value)]) if name == b"cookie" else [Culprit("header", shown(name))]
    for pair in without_secrets(read.route, read.target)[1][:MAX_PER_READ]:
        yield Culprit("parameter", name_of(decode_query(pair)))


def _echoed(read: Read, headers: Headers, body: bytes) -> Iterable[Culprit]:
    """No setting keeps the connection's own address from the origin, so that has no culprit."""
    text = b"\n".join([plain_body(headers, body, MAX_SCANNED) or b"", headers.get(b"location", b"")])
    request, vary = read.request, varies_on(headers)
    if not repeats(text, personal_values(read, vary)):
        return _credentials(read)
    sent = {name: at for name, at in read.profile.personal.places.items() if name not in vary}
    values = {name: Personal.among({name: at}).values(request) for name, at in sent.items()}
    return [Culprit("header", name.decode()) for name in values if repeats(text, values[name])]


def _varying(read: Read, headers: Headers) -> Iterator[Culprit]:
    """What is in the key already cannot have told variants apart, and Accept-Encoding makes only two."""
    names = set(headers.tokens(b"vary")) - dict(read.profile.keyed).keys() - {b"accept-encoding"}
    for name in names.intersection(read.profile.places) or names or [b"accept-encoding"]:
        yield Culprit("header", shown(name))
