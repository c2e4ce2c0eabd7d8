"""The rows of the speed table: what is sent, to whom, and what must come of it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from benchmarks.model import FLOOR, HAPROXY, NGINX, RECIPE, RELAY, VARNISH
from benchmarks.programs.origin import FIRST_ABSENT, FIRST_DELETED, Behaviour
from benchmarks.rig.client import Headers, request
from benchmarks.rig.seawall import Routing
from benchmarks.rig.servers import MIB
from benchmarks.rig.wrk import Load
from benchmarks.suites import visitors

PRODUCT = "/products/{id}"
MILLION = 1_000_000
CACHES = (NGINX, VARNISH, HAPROXY)
PLAIN = ("User-Agent: wrk", "Accept: application/json", "X-Request-Id: 3f2b8c1e-7a4d-4e9b-a6c5-{unique}")
MESH = (
    "user-agent: Go-http-client/1.1",
    "accept: application/json",
    "accept-encoding: gzip",
    "x-forwarded-for: 10.244.1.17",
    "x-forwarded-proto: http",
    "x-request-id: 3f2b8c1e-7a4d-4e9b-a6c5-{unique}",
    "x-envoy-attempt-count: 1",
    "x-envoy-expected-rq-timeout-ms: 15000",
    f"x-forwarded-client-cert: By=spiffe://cluster.local/ns/shop/sa/catalog;Hash={'9f' * 32};"
    'Subject="";URI=spiffe://cluster.local/ns/shop/sa/web',
    "x-b3-traceid: 4bf92f3577b34da6a3ce{unique}",
    "x-b3-spanid: 00f0{unique}",
    "x-b3-sampled: 0",
    "traceparent: 00-4bf92f3577b34da6a3ce{unique}-00f0{unique}-00",
)


@dataclass(frozen=True)
class Setup:
    """Cases with equal setups share their running servers."""

    origin: Behaviour = field(default_factory=Behaviour)
    routing: Routing = field(default_factory=lambda: Routing(deleted=10_000))
    memory: int = 256 * MIB


@dataclass(frozen=True)
class Case:
    name: str
    title: str
    load: Load
    setup: Setup = field(default_factory=Setup)
    peers: tuple[str, ...] = CACHES
    outcome: str = "memory_hit"
    status: int = 200
    reference: Case | None = None
    """Another case of Seawall's that is run in the same rounds, for a ratio."""
    fill: Load | None = None
    """What fills the cache, when the load itself does not."""
    varnish_load: Load | None = None
    share: float = 1
    """Of the requests that have the outcome. The others reach the origin."""
    least_seconds: int = 1
    purges_per_second: int = 0
    """Of other paths. Each makes every entry due for a check."""

    @property
    def reaches_origin(self) -> bool:
        return self.outcome in ("miss", "bypass")

    @property
    def needs_fill(self) -> bool:
        return self.outcome.endswith("_hit")


def _get(*headers: str, target: str = PRODUCT, base: Headers = PLAIN) -> Load:
    return Load((request(target, headers=(*base, *headers)),))


def _in_turn(first: Load, second: Load, third: Load) -> Load:
    # 3 divides neither the keys nor the connections, so each of those meets every template.
    return Load(first.templates + second.templates + third.templates, keys=3334)


def _mixed(
    target: str = PRODUCT,
    method: str = "GET",
    body: str | None = None,
    dress: Callable[[Headers], Headers] = tuple,
    kinds: list[Headers] = visitors.KINDS,
) -> Load:
    return Load(tuple(request(target, method, dress(kind), body) for kind in kinds), keys=5001)


def _mixed_hit(name: str, title: str, users: Callable[[], list[str]] = list, **how: Any) -> Case:
    load, fill = (
        replace(_mixed(**how, kinds=kinds), users=users)
        for kinds in (visitors.KINDS, visitors.IN_EACH_LANGUAGE)
    )
    return Case(name, title, load, fill=fill)


def _own_hit(routing: Routing, name: str, title: str, **how: Any) -> Case:
    """A hit that the peers cannot give."""
    return replace(_mixed_hit(name, title, **how), setup=Setup(routing=routing), peers=(), reference=MIXED)


def _miss(name: str, title: str, origin: Behaviour) -> Case:
    # Memory is small, so that misses evict.
    setup = Setup(origin, Routing(MILLION, max_concurrency=256), 8 * MIB)
    return Case(name, title, replace(_mixed(), keys=MILLION), setup, (*CACHES, RELAY), "miss")


def _blended() -> Case:
    forward, write = _mixed(dress=_signed_in), _mixed("/orders/{unique}", "PUT", _ORDER)
    turns = [
        *[MIXED.load] * 8,
        forward,
        _mixed(PRODUCT + "?page={unique}"),
        *[MIXED.load] * 8,
        forward,
        write,
    ]
    templates = tuple(turns[n % 20].templates[n % len(visitors.KINDS)] for n in range(200))
    title = "80% hits, 10% forwarded, 5% misses, 5% writes"
    return Case(
        "blended",
        title,
        replace(MIXED.load, templates=templates),
        _FORWARDING,
        CACHES[:2],
        fill=MIXED.fill,
        share=0.8,
    )


def _signed_in(kind: Headers) -> Headers:
    return (*visitors.without_cookies(kind), "Cookie: session=5d41402abc4b{unique}")


GET = _get()
MIXED = replace(_mixed_hit("hit", "Hit, 1 KiB, mixed clients"), peers=(*CACHES, FLOOR))
HIT = Case("repeated", "Hit, 1 KiB, repeated headers", GET, peers=(*CACHES, FLOOR))
REDIS_HIT = Case("redis-hit", "Redis hit", GET, Setup(memory=65_536), (RECIPE,), "redis_hit")
_FORWARDING = Setup(routing=Routing(max_concurrency=256))
_FRAMEWORK = Behaviour(like_a_framework=True)
_ORDER = f'{{"note": "{"x" * 188}"}}'


def _beside_hit(name: str, title: str, load: Load, **changes: object) -> Case:
    return replace(Case(name, title, load, peers=(), reference=HIT), **changes)


def _forwarded(name: str, title: str, load: Load) -> Case:
    return Case(name, title, load, _FORWARDING, (*CACHES, RELAY), "bypass")


def _body(name: str, size: str, body_bytes: int, keys: int) -> Case:
    title = f"Hit, {size}, {keys:,} keys"
    return Case(f"body-{name}", title, replace(GET, keys=keys), Setup(Behaviour(body_bytes)))


def _connections(count: int) -> Case:
    title = f"Hit, {count:,} connection{'s' * (count > 1)}"
    # Opening thousands of connections would be much of a single second.
    seconds = 2 if count > 1000 else 1
    return Case(f"connections-{count}", title, replace(GET, connections=count), least_seconds=seconds)


def _batch(size: int) -> Case:
    load = replace(_get(target=f"/products?ids={','.join(['{id}'] * size)}"), keys=1000)
    setup = Setup(routing=Routing(batch=True))
    return _beside_hit(f"batch-{size}", f"Batch of {size} hits", load, setup=setup)


_SMALL = _body("200b", "200 B", 200, 1000)

CASES = (
    MIXED,
    _own_hit(
        Routing(verifies=True), "jwt", "Hit, 10,000 JWTs", users=visitors.tokens, dress=visitors.with_token
    ),
    _own_hit(
        Routing(verifies=True),
        "session",
        "Hit, 10,000 checked sessions",
        users=visitors.sessions,
        dress=visitors.with_session,
    ),
    _own_hit(Routing(reads_by_post=True), "post-read", "Hit, a search by POST", method="POST", body=_ORDER),
    _own_hit(
        Routing(tidies_query=True),
        "query",
        "Hit, a query to sort and strip",
        target=PRODUCT + "?view=full&currency=EUR&fields=id,name,price&utm_source=mail&utm_term={unique}",
    ),
    HIT,
    # HAProxy's 304 has a Content-Length, as it may, and wrk then waits for a body.
    _beside_hit("304", "304", _get('If-None-Match: "v0"'), peers=CACHES[:2], status=304, fill=GET),
    Case(
        "gzip",
        "Hit, gzip",
        _get("Accept-Encoding: gzip"),
        Setup(Behaviour(gzip=True, vary="Accept-Encoding")),
    ),
    # HAProxy 2.6 stores neither a response that varies by language nor a 404.
    Case(
        "vary",
        "Hit, 3 languages in turn",
        _in_turn(*(_get(f"Accept-Language: {tag}") for tag in ("en", "de", "ja"))),
        Setup(Behaviour(vary="Accept-Language")),
        CACHES[:2],
    ),
    _beside_hit(
        "cached-404", "Cached 404", replace(GET, first_id=FIRST_DELETED), peers=CACHES[:2], status=404
    ),
    _beside_hit("invalid-id", "Invalid id", _get(target="/products/x{id}"), outcome="invalid", status=400),
    REDIS_HIT,
    Case("strict", "Strict hit", GET, Setup(routing=Routing(strict=True)), (), reference=REDIS_HIT),
    Case(
        "gated",
        "Gate rejection",
        replace(GET, first_id=FIRST_ABSENT, keys=MILLION),
        peers=(),
        outcome="gated",
        status=404,
        reference=REDIS_HIT,
    ),
    _miss("miss", "Miss, 1 KiB, one object", Behaviour()),
    _miss("miss-100", "Miss, 4 KiB, 100 objects", Behaviour(objects=100)),
    _miss("miss-framework", "Miss, from a framework", _FRAMEWORK),
    _forwarded("forward-get", "Forwarded GET", _mixed(dress=_signed_in)),
    replace(
        _forwarded("forward-framework", "Forwarded GET, to a framework", _mixed(dress=_signed_in)),
        setup=replace(_FORWARDING, origin=_FRAMEWORK),
    ),
    _forwarded("forward-post", "Forwarded POST", _mixed("/orders", "POST", _ORDER)),
    _forwarded("write", "PUT to a product (only Seawall invalidates)", _mixed(PRODUCT, "PUT", _ORDER)),
    _blended(),
    Case(
        "purge",
        "Purge of one path",
        Load((request("/purge", "POST", PLAIN, f'{{"paths": ["{PRODUCT}"]}}'),)),
        _FORWARDING,
        (VARNISH,),
        "invalidation",
        varnish_load=Load((request(PRODUCT, "PURGE", PLAIN),)),
    ),
    _batch(10),
    _batch(200),
    Case("mesh", "Hit, a service mesh's headers", _get(base=MESH)),
    _beside_hit("purging", "Hit, beside 100 purges a second", GET, purges_per_second=100),
    *map(_connections, (1, 1000, 5000)),
    Case("new-connection", "Hit, a new connection each", _get("Connection: close"), fill=GET),
    _beside_hit("routes-200", "Hit, 200 routes", GET, setup=Setup(routing=Routing(routes=200))),
    _body("100kib", "100 KiB", 102_400, 500),
    _body("1mib", "1 MiB", MIB, 50),
    _SMALL,
    Case(
        "million-keys",
        "Hit, 200 B, a million keys",
        replace(GET, keys=MILLION),
        Setup(Behaviour(200), Routing(MILLION), 4096 * MIB),
        peers=(),
        reference=_SMALL,
    ),
)
