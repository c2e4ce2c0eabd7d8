"""The request that the origin gets when the cache asks on a client's behalf."""

from proxy.model import Fields, Request
from proxy.rules import headers as known
from proxy.rules.credentials import is_csrf
from proxy.rules.fields import without
from proxy.rules.header_policy import joined, names_the_site
from proxy.rules.keys import Profile
from proxy.rules.writes import SAFE_METHODS


def fill_request(request: Request, profile: Profile, target: bytes, whole: bool = True) -> Request:
    """A GET of `target` for this client. `whole` drops validators and ranges."""
    rules, places = profile.keyer.headers, profile.places
    names, values = profile.fill_names, profile.negotiated + profile.untouched(request.values)
    for name in profile.treated:
        if name == b"cookie" and rules.cookies.drops_any:
            if cookies := rules.value(request, places, name):
                names += (request.names[places[name][0]],)
                values += (cookies,)
        elif not (whole and name in known.NOT_IN_A_FILL):
            is_outdated = name in known.REPEATING_THE_URL and target != request.target
            for at in places[name]:
                value = request.values[at]
                names += (request.names[at],)
                values += (_with_query_of(value, request.target, target) if is_outdated else value,)
    filled = Request(b"GET", target, names, values, request.peer)
    if request.method in SAFE_METHODS or rules.policy.credentials == "ignore":
        return filled
    return Request.of_fields(b"GET", target, _with_csrf(filled.fields, request, profile), request.peer)


def check_request(request: Request, profile: Profile, target: bytes) -> Request:
    """Asks the origin who this is."""
    wanted = {b"host", *profile.credentials, *known.PERSONAL, *filter(names_the_site, profile.places)}
    fields = [field for field in fill_request(request, profile, target).fields if field[0].lower() in wanted]
    return Request.of_fields(b"GET", target, [*fields, (b"Accept", b"application/json")], request.peer)


def _with_csrf(fields: Fields, request: Request, profile: Profile) -> list[tuple[bytes, bytes]]:
    """A CSRF token says nothing about who is asking, but an origin refuses a POST without it."""
    places = profile.places
    cookies = profile.keyer.cookies.csrf(joined(request, places.get(b"cookie", ()), b"; "))
    cookies += [value for name, value in fields if name.lower() == b"cookie"]
    tokens = [field for field in request.fields if is_csrf(field[0]) and field[0].lower() not in places]
    fields = [*without(fields, frozenset([b"cookie"])), *tokens]
    return [*fields, (b"Cookie", b"; ".join(cookies))] if cookies else fields


def _with_query_of(url: bytes, asked: bytes, fetched: bytes) -> bytes:
    """A URL that repeats the client's query gets the fetch's, so that no ignored parameter gets through."""
    path, _, query = url.partition(b"?")
    return path + b"".join(fetched.partition(b"?")[1:]) if query == asked.partition(b"?")[2] else url
