"""Works out what a request asks for: its route, its id and its key."""

from urllib.parse import unquote_to_bytes

from msgspec import Struct

from proxy.model import Request, Response
from proxy.rules.keys import Profile
from proxy.rules.routes import Route, Router


class Read(Struct):
    request: Request
    route: Route
    segments: list[bytes]
    target: bytes
    """What a fill asks for: the client's target without ignored parameters."""
    profile: Profile
    key: bytes
    """Grows by the variant's digest once the response is known to vary."""
    bypass: str
    id: bytes | None = None
    refusal: Response | None = None
    batch: bool = False
    """A request to the route's batch path, or one id of such a request."""

    def select(self, vary: tuple[bytes, ...]) -> bytes:
        """The key of this request's variant among responses that name `vary`."""
        key = self.target + self.profile.selector
        return key + self.route.keyer.variant(self.request, self.profile, vary) if vary else key


def classify(router: Router, request: Request) -> Read:
    path, _, query = request.target.partition(b"?")
    target, bypass, batch = request.target, "", False
    if found := router.find_plain(path):
        route, segments = found
    else:
        route, segments, bypass = _doubtful_reading(router, path)
    if query and router.batches and (batch_route := _batch_route(router, path, query)):
        route, batch = batch_route, True
    id = refusal = None
    if route.reads_query and query:
        target, refusal = _apply_query_rules(route, path, query, batch)
    if route.canonical_id and not batch:
        if route.id_segments:
            id = route.canonical_id(b"/".join(segments[route.id_segments]))
        elif len(values := query_values(query, route.id_query or b"")) == 1:
            id = route.canonical_id(values[0])
            if b";" in query:  # some origins split there, and may find another id
                bypass = "ambiguous-query"
        if id is None:
            refusal = route.invalid_id
    profile = route.keyer.profile(request)
    key, bypass = target + profile.selector, bypass or profile.bypass
    return Read(request, route, segments, target, profile, key, bypass, id, refusal, batch)


def classify_target(router: Router, target: bytes) -> Read:
    """For the route and id alone."""
    return classify(router, Request(b"GET", target, (), ()))


def _doubtful_reading(router: Router, path: bytes) -> tuple[Route, list[bytes], str]:
    """Where the readings disagree, a laxer route's rules or another resource's invalidations could apply."""
    (route, segments), *others = router.readings(path)
    differ = any(other is not route or route.id_segments or len(s) != len(segments) for other, s in others)
    return route, segments, "ambiguous-path" if differ else ""


def decode_query(text: bytes) -> bytes:
    return text if text.translate(None, b"%+") == text else unquote_to_bytes(text.replace(b"+", b" "))


def query_name(pair: bytes) -> bytes:
    return decode_query(pair.partition(b"=")[0])


def query_values(query: bytes, name: bytes) -> list[bytes]:
    return [decode_query(pair.partition(b"=")[2]) for pair in query.split(b"&") if query_name(pair) == name]


def _batch_route(router: Router, path: bytes, query: bytes) -> Route | None:
    route = router.batch_route(path)
    if route and route.settings.batch and query_values(query, route.settings.batch.param.encode()):
        return route
    return None


def _apply_query_rules(route: Route, path: bytes, query: bytes, batch: bool) -> tuple[bytes, Response | None]:
    """The target without ignored parameters, and the refusal if another is not allowed."""
    id_name = route.settings.batch.param.encode() if batch and route.settings.batch else route.id_query
    kept, refusal = [], None
    for pair in query.split(b"&"):
        name = query_name(pair)
        if name != id_name and route.ignored_query(name):
            continue
        kept.append(pair)
        if route.allowed_query and pair and name != id_name and not route.allowed_query(name):
            refusal = route.invalid_query
    return (path + b"?" + b"&".join(kept) if kept else path), refusal
