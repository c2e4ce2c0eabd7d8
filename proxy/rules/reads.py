"""Works out what a request asks for: its route, its id and its key."""

from hashlib import blake2b
from urllib.parse import unquote_to_bytes

from msgspec import Struct
from msgspec.structs import replace

from proxy.model import Identity, Request, Response
from proxy.outcomes import Bypass
from proxy.rules import credentials
from proxy.rules.keys import Profile, target_of
from proxy.rules.paths import lenient_reading, literal_reading
from proxy.rules.routes import Route, Router

_PERCENT, _PLUS = b"%+"


class Read(Struct, frozen=True):
    """A request, with the route, id and key that follow from it."""

    request: Request
    route: Route
    segments: list[bytes]
    target: bytes
    """What a fill asks for: the client's target without ignored parameters."""
    profile: Profile
    key: bytes
    id: bytes | None = None
    batch: bool = False
    """A request to the route's batch path, or one id of such a request."""
    method: bytes = b"GET"
    """What a fill asks with."""
    mark: bytes = b""
    """What a verified user adds to the key."""

    @property
    def user(self) -> Identity | None:
        identity = self.request.identity
        return identity if self.mark and isinstance(identity, Identity) else None

    @property
    def is_personal(self) -> bool:
        """Whether its entry is for one user or one credential alone."""
        user = self.user
        return user.marks[None] == self.mark if user else bool(self.profile.partition)

    def select(self, vary: tuple[bytes, ...]) -> bytes:
        """The key of this request's variant among responses that name `vary`."""
        return self.key + self.route.keyer.variant(self.request, self.profile, vary) if vary else self.key


def classify(
    router: Router, request: Request, profile: Profile | None = None
) -> tuple[Read, Response | None, Bypass | None]:
    """The read, its refusal if it breaks a rule, and the reason if the cache cannot answer it.

    `profile` is the request's under some route's rules, if the caller has that already.
    """
    path, _, query = request.target.partition(b"?")
    target, bypass, batch = request.target, None, False
    if found := router.find_plain(path):
        route, segments = found
    else:
        route, segments, bypass = _doubtful_reading(router, path)
    if query and router.batches and (batch_route := _batch_route(router, path, query)):
        route, batch = batch_route, True
    id = refusal = None
    if profile is None or profile.keyer is not route.keyer:
        profile = route.keyer.profile(request)
    key = target
    if query:
        target, refusal = (
            _apply_query_rules(route, path, query, batch) if route.reads_query else (target, None)
        )
        key, secrets = without_secrets(route, target)
        profile = route.keyer.with_secrets(profile, secrets) if secrets else profile
    if route.canonical_id and not batch:
        if route.id_parameters:
            id = route.canonical_id(route.id_text(segments))
        elif len(values := query_values(query, route.id_query or b"")) == 1:
            id = route.canonical_id(values[0])
            if b";" in query:  # some origins split there, and may find another id
                bypass = Bypass.AMBIGUOUS_QUERY
        if id is None:
            refusal = route.invalid_id
    mark = b""
    if profile.verifies and isinstance(identity := request.identity, Identity):
        mark = identity.marks.get(route.keyer.share_by if route.is_shared else None, b"")
        bypass = bypass or (None if mark else Bypass.LACKS_CLAIM)
    elif profile.verifies and isinstance(identity, Bypass):
        bypass = bypass or identity
    read = Read(
        request, route, segments, target, profile, key + mark + profile.selector, id, batch, b"GET", mark
    )
    return read, refusal, bypass or profile.bypass


def with_method(read: Read, *parts: bytes) -> Read:
    """A read that is no GET, keyed by its method and these parts too."""
    method = read.request.method
    digest = blake2b(b"\n".join(parts), digest_size=16).hexdigest().encode()
    key = b"%b#%b-%b%b" % (target_of(read.key), method, digest, read.profile.selector)
    return replace(read, key=key, method=method, batch=False)


def classify_target(router: Router, target: bytes) -> Read:
    """For the route and id alone. The target may be that of a key."""
    return classify(router, Request(b"GET", credentials.masked(target), (), ()))[0]


def _doubtful_reading(router: Router, path: bytes) -> tuple[Route, list[bytes], Bypass | None]:
    """Where the readings disagree, a laxer route's rules or another resource's invalidations could apply."""
    (route, segments), *others = router.readings(path)
    if any(credentials.is_secret_parameter(query_name(part)) for part in path.split(b";")[1:]):
        return route, segments, Bypass.CREDENTIALS  # as in `/cart;jsessionid=...`
    if others and _only_escapes_slashes(router, path):
        return router.find(literal := literal_reading(path)), literal, None
    differ = any(other is not route or route.id_segments or len(s) != len(segments) for other, s in others)
    return route, segments, Bypass.AMBIGUOUS_PATH if differ else None


def _only_escapes_slashes(router: Router, path: bytes) -> bool:
    """Whether it is like `/projects/group%2Fname`, where decoding too early would reach no other route."""
    literal, lenient = literal_reading(path), lenient_reading(path)
    route, other = router.find(literal), router.find(lenient)
    is_plain = b"/".join(literal) == b"/".join(lenient)
    return is_plain and route.configured and (other is route or not other.configured)


def decode_query(text: bytes) -> bytes:
    return unquote_to_bytes(text.replace(b"+", b" ")) if _PERCENT in text or _PLUS in text else text


def query_name(pair: bytes) -> bytes:
    return decode_query(pair.partition(b"=")[0])


def query_values(query: bytes, name: bytes) -> list[bytes]:
    return [decode_query(pair.partition(b"=")[2]) for pair in query.split(b"&") if query_name(pair) == name]


def without_secrets(route: Route, target: bytes) -> tuple[bytes, list[bytes]]:
    """The target as it stands in a key, and the parameters that were hidden for being credentials."""
    path, _, query = target.partition(b"?")
    pairs = query.split(b"&")
    secrets = [pair for pair in pairs if _holds_secret(route, pair)]
    if not secrets:
        return target, secrets
    hidden = set(secrets)
    return path + b"?" + b"&".join(credentials.hide(p) if p in hidden else p for p in pairs), secrets


def _holds_secret(route: Route, pair: bytes) -> bool:
    for part in pair.split(b";"):  # where some origins split too
        name = query_name(part)
        if credentials.is_secret_parameter(name) and not route.takes_as_data(name):
            return True
    return False


def _batch_route(router: Router, path: bytes, query: bytes) -> Route | None:
    route = router.batch_route(path)
    if route and route.settings.batch and query_values(query, route.settings.batch.param.encode()):
        return route
    return None


def _apply_query_rules(route: Route, path: bytes, query: bytes, batch: bool) -> tuple[bytes, Response | None]:
    """The target without ignored parameters, and the refusal if another is not allowed."""
    id_name = route.settings.batch.param.encode() if batch and route.settings.batch else route.id_query
    kept, refusal, ignores_secrets = [], None, route.settings.credentials == "ignore"
    for pair in query.split(b"&"):
        name = query_name(pair)
        if name != id_name and (
            route.ignored_query(name) or (ignores_secrets and _holds_secret(route, pair))
        ):
            continue
        kept.append(pair)
        if route.allowed_query and pair and name != id_name and not route.allowed_query(name):
            refusal = route.invalid_query
    if route.settings.sort_query:
        kept.sort(
            key=lambda pair: query_name(pair).partition(b"[")[0]
        )  # the order within one name may matter
    return (path + b"?" + b"&".join(kept) if kept else path), refusal
