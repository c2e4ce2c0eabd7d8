"""Promise 6: no one gets an answer that was made for someone else."""

import asyncio

import pytest
from click.testing import CliRunner

from proxy.cli import main
from proxy.config.load import Sources
from proxy.rules.reads import classify_target
from proxy.rules.routes import Router
from tests.support.fleets import stored
from tests.support.origin import Say, cacheable
from tests.support.routes import everything, product
from tests.support.wire import request_bytes

CREDENTIALS = [
    "Cookie",
    "Authorization",
    "X-Api-Key",
    "X-User-Id",
    "X-Forwarded-User",
    "X-Forwarded-Email",
    "Remote-User",
    "Sec-Username",
    "X-Amzn-Oidc-Data",
    "X-MS-CLIENT-PRINCIPAL",
    "X-Consumer-ID",
    "X-Hasura-Role",
    "ssl-client-subject-dn",
    "X-ARR-ClientCert",
]
SITE = "https://app.example"


def personal(name, control):
    return lambda request: cacheable(request.get(name, "nobody"), control)


@pytest.mark.parametrize("routes", [[], [everything()]], ids=["no ttl", "ttl"])
async def test_each_credential_gets_its_own_answer(start, origin, routes):
    pod = await start(*routes)
    for name in CREDENTIALS:
        origin.handler = personal(name, "max-age=60")
        for user in ("u=ann", "u=bob", None, None, "u=ann"):
            reply = await pod.get(f"/{name}", {name: user} if user else {})
            assert reply.text == (user or "nobody"), name
    assert origin.count == 4 * len(CREDENTIALS)


@pytest.mark.parametrize("control", ["public, max-age=60", "s-maxage=60"])
@pytest.mark.parametrize("first", [{}, {"Cookie": "u=ann"}, {"Authorization": "Bearer ann"}])
async def test_all_share_what_the_origin_calls_public(start, origin, control, first):
    origin.handler = lambda request: cacheable(str(request.number), control)
    pod = await start()
    for headers in (first, {}, {"Cookie": "u=bob"}, {"Authorization": "Bearer bob"}, {"X-Api-Key": "k"}) * 2:
        assert (await pod.get("/a", headers)).text == "1"


async def test_another_pod_knows_which_shared_entries_are_public(fleet, origin, redis_server):
    origin.handler = lambda request: cacheable(str(request.number), request.target[1:])
    one, other = await fleet(), await fleet()
    for target in ("/s-maxage=60", "/max-age=60"):
        await one.get(target)
    await stored(redis_server, 2, "shop:unmatched:*")
    assert (await other.get("/s-maxage=60", {"Cookie": "u=ann"})).text == "1"
    assert (await other.get("/max-age=60", {"Cookie": "u=ann"})).text == "3"
    assert (await other.get("/max-age=60")).text == "2"


async def test_must_revalidate_does_not_share_and_nothing_is_revalidated_for_another(start, origin, clock):
    def handler(request):
        if request.get("If-None-Match"):
            return Say(status=304)
        if request.get("Authorization") == "Bearer made-up":
            return Say(status=401)
        return cacheable(request.get("Authorization", "nobody"), "max-age=60, must-revalidate", ETag='"1"')

    origin.handler = handler
    pod = await start()
    await pod.get("/me", {"Authorization": "Bearer ann"})
    await pod.get("/me")
    for _ in range(2):
        assert (await pod.get("/me", {"Authorization": "Bearer made-up"})).status == 401
        clock.advance(61)


async def test_concurrent_users_are_not_coalesced_and_do_not_stop_anonymous_coalescing(start, origin):
    origin.handler = personal("Cookie", "max-age=60")
    pod, held = await start(), origin.hold()
    users = [f"u={n}" for n in range(4)]
    replies = [pod.start_get("/a", {"Cookie": user}) for user in users] + [pod.start_get("/a") for _ in users]
    await pod.waiting(8)
    held.set()
    assert [reply.text for reply in await asyncio.gather(*replies)] == users + ["nobody"] * 4
    assert origin.count == 5


@pytest.mark.parametrize("routes", [[], [everything()]], ids=["no ttl", "ttl"])
@pytest.mark.parametrize("name", ["baggage", "X-Tenant-Id", "X-Org", "Origin"])
async def test_a_header_that_chooses_the_data_is_in_the_key(start, origin, routes, name):
    origin.handler = personal(name, "max-age=60")
    pod = await start(*routes)
    for value in ("tenant=a", "tenant=b") * 2:
        assert (await pod.get("/a", {name: value})).text == value
    assert origin.count == 2


async def test_tracing_baggage_and_client_hints(start, origin):
    pod = await start(everything())
    for n in range(2):
        assert (await pod.get("/a", {"baggage": f"sentry-trace_id={n},sentry-release=1"})).text == "1"
        assert (await pod.get("/a", {"baggage": f"sentry-trace_id={n}, tenant=a"})).text == "2"
    assert (await pod.get("/a", {"Sec-CH-Prefers-Color-Scheme": "dark"})).text == "3"


@pytest.mark.parametrize(
    "name", ["X-Auth-Token", "X-CSRF-Token", "Authorization", "access-token", "X-Session-Id"]
)
async def test_a_response_that_hands_out_a_credential_is_not_stored(start, origin, name):
    origin.handler = lambda request: Say("page", headers={name: f"t{request.number}"})
    pod = await start(everything())
    replies = [await pod.get("/a") for _ in range(2)]
    assert [reply.get(name) for reply in replies] == ["t1", "t2"]
    assert replies[1].cache_status.endswith("detail=token")


async def test_a_cursor_or_a_tag_in_a_response_is_no_credential(start, origin):
    origin.handler = lambda _: Say(headers={"X-Next-Page-Token": "n", "Surrogate-Key": "a", "X-Author": "b"})
    pod = await start(everything())
    await pod.get("/a")
    assert (await pod.get("/a")).is_hit


@pytest.mark.parametrize(
    "query",
    ["api_key={}", "x=1&access_token={}", "apiKey={}", "key={}", "api%5Fkey={}", "x=1;token={}", "sig={}"],
)
async def test_a_secret_in_the_query_is_a_credential(start, origin, query):
    pod = await start(everything())
    replies = [await pod.get("/a?" + query.format("s3cret")) for _ in range(2)]
    assert [reply.text for reply in replies] == ["1", "2"]
    assert replies[1].cache_status.endswith("fwd=bypass; detail=credentials")


async def test_ordinary_parameters_are_no_secrets(start):
    pod = await start(everything(not_credentials=["key", "X-Shard-Key"]))
    for name in ("keyword", "page_token", "nextPageToken", "sort_key", "author", "monkey", "design", "key"):
        await pod.get(f"/a?{name}=1", {"X-Shard-Key": "1"})
        assert (await pod.get(f"/a?{name}=1", {"X-Shard-Key": "1"})).is_hit, name
    assert not (await pod.get("/a?key=1", {"X-Shard-Key": "2"})).is_hit


@pytest.mark.parametrize("route", [everything(credentials="partition"), everything(ttl=None)])
async def test_a_secret_reaches_neither_redis_nor_an_admin_reply(fleet, origin, redis_server, route):
    origin.handler = lambda request: cacheable(
        request.target if "echo" in request.target else str(request.number), "public, max-age=60"
    )
    pod = await fleet(route)
    for secret, answer in (("s3cret-one", "1"), ("s3cret-two", "2")) * 2:
        assert (await pod.get(f"/a?api_key={secret}")).text == answer
    assert (await pod.get("/echo?api_key=s3cret-one")).cache_status.endswith("detail=echo")
    assert origin.targets[0] == "/a?api_key=s3cret-one"
    names = await stored(redis_server, 2, "shop:all:*")
    hot = await pod.admin("GET", "/hot")
    warmed = await pod.admin("POST", "/warm", {"paths": ["/b?api_key=s3cret-one"]})
    assert b"s3cret" not in b"".join([*names, *redis_server.client.mget(names), hot.body, warmed.body])
    assert "/a?api_key=***" in hot.text


async def test_credentials_ignore_drops_a_secret_from_the_key_and_the_fetch(start, origin):
    pod = await start(everything(credentials="ignore"))
    assert [(await pod.get(f"/a?x=1&token={n}")).text for n in range(2)] == ["1", "1"]
    assert origin.targets == ["/a?x=1"]


async def test_a_session_in_the_path_is_a_credential(start):
    pod = await start(everything())
    assert (await pod.get("/cart;jsessionid=1")).cache_status.endswith("detail=credentials")


async def test_each_caller_gets_its_own_request_id_or_none(start, origin):
    def handler(request):
        id = request.get("X-Request-Id")
        own = {"X-Request-Id": id, "X-Echo": f"id={id}", "X-RateLimit-Remaining": "9", "X-Kept": "1"}
        return Say(status=500 if request.target == "/broken" else 200, headers=own)

    origin.handler = handler
    pod = await start(everything())
    for target in ("/a", "/broken"):
        held = origin.hold()
        first = pod.start_get(target, {"X-Request-Id": "request-one"})
        await pod.waiting(1)
        waiter = pod.start_get(target, {"X-Request-Id": "request-two"})
        await pod.waiting(2)
        held.set()
        assert ((await first).get("X-Request-Id"), (await first).get("X-Echo")) == (
            "request-one",
            "id=request-one",
        )
        assert [name for name, _ in (await waiter).fields if name.startswith("X-")] == ["X-Kept"]
    hit = await pod.get("/a", {"X-Request-Id": "request-three"})
    assert hit.is_hit
    assert [name for name, _ in hit.fields if name.startswith("X-")] == ["X-Kept"]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("X-Real-IP", ["203.0.113.7", "203.0.113.8"]),
        ("User-Agent", ["Firefox/140", "Safari/605"]),
        ("X-Request-Id", ["request-one", "request-two"]),
    ],
)
async def test_a_body_that_repeats_an_unkeyed_value_is_not_shared(start, origin, name, values):
    origin.handler = lambda request: Say({"you": request.get(name)})
    pod = await start(everything())
    assert [(await pod.get("/whoami", {name: value})).json["you"] for value in values] == values


@pytest.mark.parametrize(
    ("form", "addresses"),
    [
        ("for={};proto=https", ["192.0.2.1", "192.0.2.2"]),
        ('for="{}"', ["2001:db8::1", "2001:db8::2"]),
        ("for={}", ["_client1234", "_client5678"]),
        ('For="{}:4711"', ["192.0.2.1", "192.0.2.2"]),
        ('for=192.0.2.9, for="[{}]:4711"', ["2001:db8::1", "2001:db8::2"]),
    ],
)
async def test_a_body_that_repeats_an_address_in_forwarded_is_not_shared(start, origin, form, addresses):
    origin.handler = lambda request: Say(next(a for a in addresses if a in request.get("Forwarded")))
    pod = await start(everything())
    assert [(await pod.get("/ip", {"Forwarded": form.format(a)})).text for a in addresses] == addresses


async def test_a_body_that_repeats_the_address_of_the_connection_is_not_shared(start, origin):
    origin.handler = lambda request: Say(request.get("X-Forwarded-For"))
    pod = await start(everything())
    for address in ("127.0.0.2", "127.0.0.3"):
        reader, writer = await asyncio.open_connection("127.0.0.1", pod.port, local_addr=(address, 0))
        writer.write(request_bytes("GET", "/ip", {"Connection": "close"}))
        answer = await reader.read()
        writer.close()
        assert answer.endswith(b"\r\n" + address.encode())


@pytest.mark.parametrize("name", ["Location", "Access-Control-Allow-Origin", "Link"])
async def test_a_header_that_matters_is_never_lost_for_holding_the_clients_address(start, origin, name):
    origin.handler = lambda request: Say(headers={name: "http://192.0.2.1:3000"})
    pod = await start(everything())
    for _ in range(2):
        reply = await pod.get("/a", {"X-Forwarded-For": "192.0.2.1"})
        assert reply.get(name) == "http://192.0.2.1:3000"
    assert origin.count == 2


@pytest.mark.parametrize("name", ["Origin", "X-Theme"])
async def test_a_response_without_vary_does_not_hide_the_variants(start, origin, name):
    def handler(request):
        value = request.get(name)
        return cacheable(**({"Vary": name, "Access_Control_Allow_Origin": value} if value else {}))

    origin.handler = handler
    pod = await start()
    for value in (SITE, None, SITE, None):
        reply = await pod.get("/a", {name: value} if value else {})
        assert reply.get("Access-Control-Allow-Origin") == value
    assert origin.count == 2


@pytest.mark.parametrize("seen_before", [True, False])
async def test_an_allowed_site_can_read_the_proxys_own_answers(start, origin, tmp_path, seen_before):
    allowing = {"Access-Control-Allow-Origin": SITE, "Access-Control-Allow-Credentials": "true"}
    origin.handler = lambda request: Say(
        "1\n" if request.target == "/ids" else "", headers=allowing if request.get("Origin") == SITE else {}
    )
    pod = await start(product(gate={"ids": f"{origin.url}/ids", "complete": True, "verify_rate": 0}))
    if seen_before:
        await pod.get("/products/1", {"Origin": SITE})
    for target, status in (("/products/x", 400), ("/products/99", 404)) * 2:
        allowed = await pod.get(target, {"Origin": SITE})
        other = await pod.get(target, {"Origin": "https://other.example"})
        assert (allowed.status, other.status) == (status, status)
        assert {name: allowed.get(name) for name in allowing} == allowing
        assert other.get("Access-Control-Allow-Origin") is None
    assert [request.method for request in origin.requests].count("OPTIONS") == 2 - seen_before


async def test_made_up_sites_cause_few_preflights(start, origin):
    pod = await start(product())
    await asyncio.gather(*(pod.get("/products/x", {"Origin": f"https://{n}.example"}) for n in range(100)))
    assert origin.count < 50


async def test_a_fallback_without_a_status_is_no_success(start, origin, tmp_path):
    (tmp_path / "stock.json").write_text('{"stock": 0}')
    pod = await start(product(fallback={"file": "stock.json"}))
    await origin.stop()
    reply = await pod.get("/products/1")
    assert (reply.status, reply.json) == (503, {"stock": 0})


@pytest.mark.parametrize("where", ["body", "header"])
async def test_a_batchs_total_is_its_own(start, origin, where):
    def handler(request):
        ids = [int(id) for id in request.target.partition("=")[2].split(",")]
        items = {"items": [{"id": id} for id in ids]}
        if where == "body":
            return Say(items | {"total_price": sum(ids)})
        return Say(items, headers={"X-Total-Price": sum(ids)})

    origin.handler = handler
    pod = await start(product(batch={"path": "/products", "id_field": "id"}))
    for ids, total in (("1,2", 3), ("2,5", 7), ("1", 1)):
        reply = await pod.get(f"/products?ids={ids}")
        assert int(reply.json.get("total_price") or reply.get("X-Total-Price")) == total


async def test_an_envelope_field_can_be_declared_constant(start, origin):
    origin.handler = lambda _: Say({"meta": {"currency": "EUR"}, "items": [{"id": 1}]})
    pod = await start(product(batch={"path": "/products", "id_field": "id", "constant": ["meta.currency"]}))
    await pod.get("/products?ids=1")
    reply = await pod.get("/products?ids=1")
    assert (reply.is_hit, reply.json["meta"]) == (True, {"currency": "EUR"})


async def test_a_wildcard_does_not_strip_a_credential(start, origin):
    pod = await start(everything(ignore_cookies=["_ga*", "_hjSession_*"], ignore_headers=["X-*"]))
    await pod.get("/a", {"Cookie": "_ga=1; _ga_X=2; _hjSession_1=3", "X-Noise": "1"})
    await pod.get("/a", {"Cookie": "_ga=1; _gateway_session=s"})
    await pod.get("/a", {"X-Api-Key": "k"})
    seen = [request.get("Cookie") or request.get("X-Api-Key") for request in origin.requests]
    assert seen == [None, "_ga=1; _gateway_session=s", "k"]


async def test_a_cookie_without_a_name_is_a_credential(start, origin):
    origin.handler = personal("Cookie", "max-age=60")
    pod = await start(everything())
    for cookie in ("=session=ann", "=session=bob"):
        assert (await pod.get("/a", {"Cookie": cookie})).text == cookie
    assert (await pod.get("/a")).text == "nobody"


def test_a_ttl_needs_its_paths():
    result = CliRunner().invoke(main, ["check", "--origin", "http://127.0.0.1:1", "--ttl", "60s"])
    assert result.exit_code == 2
    assert "--path / caches everything" in result.output


@pytest.mark.parametrize(
    "sources",
    [
        Sources(None, {"origin": "http://a", "ttl": "60s"}, {}, ["/products", "/v1/categories/"]),
        Sources(
            None, {"origin": "http://a"}, {"SEAWALL_TTL": "60s", "SEAWALL_PATHS": "/products,/v1/categories"}
        ),
    ],
)
def test_only_the_named_paths_are_cached(sources):
    router = Router(sources.load())
    cached = ["/products", "/products/7/reviews?page=2", "/v1/categories/a"]
    for target in [*cached, "/csrf", "/healthz", "/products-admin", "/"]:
        assert classify_target(router, target.encode()).route.settings.ttl == (
            60 if target in cached else None
        )
