"""Hits behind real gateways, and the settings that bring clients' requests to one key."""

import pytest

from proxy.rules.keys import Keyer
from tests.support.origin import Say, cacheable
from tests.support.routes import everything

SPIFFE = 'By=spiffe://c/ns/a/sa/shop;Hash={n}a;Subject="";URI=spiffe://c/ns/a/sa/'


async def answers(pod, *requests):
    return "".join([(await pod.get(*request)).text for request in requests])


@pytest.mark.parametrize(
    "headers",
    [
        {"X-Kong-Request-Id": "{n}", "X-Forwarded-Path": "/shop/a"},
        {"X-Azure-Ref": "{n}", "X-Azure-ClientIP": "192.0.2.{n}", "X-Azure-RequestChain": "hops={n}"},
        {"X-Varnish": "{n}", "Fastly-Client-IP": "192.0.2.{n}", "Fastly-FF": "{n}", "X-Timer": "S{n}"},
        {"X-ARR-LOG-ID": "{n}", "Client-IP": "192.0.2.1:{n}", "X-Client-Port": "{n}"},
        {"x-dtpc": "{n}", "x-dtreferer": "https://shop.test/{n}"},
        {"x-envoy-downstream-service-node": "web-{n}", "x-envoy-upstream-rq-timeout-ms": "{n}"},
        {"Postman-Token": "{n}"},
        {"amz-sdk-invocation-id": "{n}", "amz-sdk-request": "attempt={n}", "x-ms-client-request-id": "{n}"},
        {"X-Instana-T": "{n}", "elastic-apm-traceparent": "{n}", "x-dynatrace": "{n}"},
        {"X-Forwarded-Client-Cert": SPIFFE + "web"},
        {"X-Forwarded-Server": "traefik-{n}"},
    ],
    ids=lambda headers: next(iter(headers)),
)
async def test_what_differs_with_each_request_does_not_split_the_cache(pods, origin, headers):
    sets = [{name: value.replace("{n}", n) for name, value in headers.items()} for n in "123"]
    assert await answers(await pods(everything()), *(("/a", each) for each in sets)) == "111"
    assert origin.requests[0].get("X-Forwarded-Server") is None


async def test_callers_with_different_certificates_stay_apart(pods):
    certificates = [SPIFFE + "web", SPIFFE + "admin", "Hash=1a", "Hash=2a"]
    requests = [("/a", {"X-Forwarded-Client-Cert": each.replace("{n}", "1")}) for each in certificates]
    assert await answers(await pods(everything()), *requests) == "1234"


@pytest.mark.parametrize("name", ["X-Original-Url", "X-Envoy-Original-Path"])
async def test_a_header_that_repeats_the_url(start, origin, name):
    pod = await start(everything(ignore_query=["utm"]))
    asked = [("/v1", "/a?x=1&utm=1"), ("/v1", "/a?x=1&utm=2"), ("/v1", "/a?x=1"), ("/v2", "/a?x=1")]
    assert await answers(pod, *((target, {name: prefix + target}) for prefix, target in asked)) == "1112"
    assert origin.requests[0].get(name) == "/v1/a?x=1"
    assert await answers(pod, ("/a?x=1", {name: "/admin"}), ("/a?x=1", {name: "/v1/a?x=2"})) == "34"


async def test_a_framework_that_marks_everything_private(start, origin):
    origin.handler = lambda request: cacheable(str(request.number), "max-age=0, private, must-revalidate")
    pod = await start(
        everything(name="all", path="/all", credentials="ignore", ignore_private=True),
        everything(name="own", path="/own", credentials="partition", override_origin=True),
    )
    ann, bob = {"Authorization": "ann"}, {"Authorization": "bob"}
    assert await answers(pod, ("/all", ann), ("/all", bob), ("/all", {})) == "111"
    assert (
        await answers(pod, ("/own", ann), ("/own", bob), ("/own", ann), ("/own", {}), ("/own", {})) == "23245"
    )


async def test_an_ignored_cookie_that_is_set_again_goes_to_the_first_caller_only(start, origin):
    cookies = {"/a": ["route=1; Expires=Wed, 09 Jun 2100 10:18:14 GMT"], "/b": ["route=1", "session=2"]}
    origin.handler = lambda request: Say(headers=[("Set-Cookie", each) for each in cookies[request.target]])
    pod = await start(everything(ignore_cookies=["route"]))
    first, second = [await pod.get("/a", {"Cookie": "route=1"}) for _ in range(2)]
    assert (first.all("Set-Cookie"), second.is_hit, second.all("Set-Cookie")) == (cookies["/a"], True, [])
    assert (await pod.get("/b")).cache_status.endswith("detail=set-cookie")


async def test_keep_cookies(start, origin):
    pod = await start(everything(keep_cookies=["currency"]))
    cookies = [
        "_ga=1; currency=eur; ab=1",
        "currency=eur; _ga=2; csrftoken=x",
        "currency=usd",
        "currency=eur; sid=1",
    ]
    assert await answers(pod, *(("/a", {"Cookie": each}) for each in cookies)) == "1123"
    assert [request.get("Cookie") for request in origin.requests] == [
        "currency=eur",
        "currency=usd",
        cookies[3],
    ]


async def test_languages(start, origin):
    origin.handler = lambda request: Say(request.get("Accept-Language"), headers={"Vary": "Accept-Language"})
    pod = await start(everything(languages=["en", "de", "pt-BR"]))
    for asked, given in {
        "de-AT,de;q=0.9,en;q=0.8": "de",
        "fr, en;q=0.2, de;q=0.5": "de",
        "de;q=0, *": "en",
        "pt": "pt-BR",
        "ja": "en",
        "": "en",
    }.items():
        assert (await pod.get("/a", {"Accept-Language": asked} if asked else {})).text == given
    assert origin.count == 3


async def test_sort_query_keeps_the_order_within_one_name(start, origin):
    pod = await start(everything(sort_query=True))
    assert await answers(pod, ["/a?b=1&a=2&a=1"], ["/a?a=2&b=1&a=1"], ["/a?a=1&a=2&b=1"]) == "112"
    assert origin.targets[0] == "/a?a=2&a=1&b=1"


async def test_pass_headers_reach_the_origin_and_stay_out_of_the_key(start, origin):
    pod = await start(everything(pass_headers=["X-Trace*"]))
    assert await answers(pod, *(("/a", {"X-Trace-Tag": n}) for n in "12")) == "11"
    assert origin.requests[0].get("X-Trace-Tag") == "1"


async def test_only_its_name_takes_a_credential_or_a_tenant_out_of_the_key(start):
    pod = await start(everything(pass_headers=["X-*", "X-Trace-Token"]))
    for name, expected in (("X-Api-Key", "12"), ("X-Tenant-Id", "34"), ("X-Trace-Token", "55")):
        assert await answers(pod, *(("/a", {name: n}) for n in "12")) == expected


async def test_a_wildcard_does_not_make_a_session_cookie_part_of_the_key(start):
    pod = await start(everything(keep_cookies=["*"]))
    assert await answers(pod, *[("/a", {"Cookie": each}) for each in ["a=1"] * 2 + ["sid=1"] * 2]) == "1123"


@pytest.mark.parametrize("name", ["l5d-dst-override", "x-envoy-upstream-rq-timeout-alt-response"])
async def test_a_header_that_steers_a_mesh_is_in_the_key(pods, name):
    assert await answers(await pods(everything()), ("/a", {name: "1"}), ["/a"]) == "12"


async def test_allowing_credentials_across_origins_hands_out_none(pods, origin):
    origin.handler = lambda request: Say(
        str(request.number), headers={"Access-Control-Allow-Credentials": "true"}
    )
    assert await answers(await pods(everything()), ["/a"], ["/a"]) == "11"


async def test_a_balancers_cookie_does_not_prevent_storing_where_it_is_dropped_unasked(pods, origin):
    origin.handler = lambda request: Say(str(request.number), headers={"Set-Cookie": "AWSALB=1"})
    pod = await pods(everything(keep_cookies=[]))
    assert await answers(pod, *[("/a", {"Cookie": "AWSALB=1"})] * 2) == "11"


async def test_an_id_with_an_escaped_slash_is_cached_and_invalidated(start):
    pod = await start(everything(path="/projects/{id}", id={"type": "string"}))
    assert await answers(pod, *[["/projects/group%2Fname"]] * 2) == "11"
    await pod.request("PUT", "/projects/group%2fname")
    assert await answers(pod, ["/projects/group%2Fname"]) == "3"


@pytest.mark.parametrize(
    ("name", "value"),
    [("baggage", "tenant={},sentry-trace_id={}"), ("Forwarded", "host={}.test;for=192.0.2.{}")],
)
async def test_headers_that_are_keyed_in_part_share_a_profile_but_no_variant(
    start, origin, monkeypatch, name, value
):
    origin.handler = lambda request: Say(request.get(name)[::-1], headers={"Vary": request.target[1:]})
    pod, made, make = await start(everything()), [], Keyer._profile
    monkeypatch.setattr(Keyer, "_profile", lambda *arguments: made.append(1) or make(*arguments))
    for number in range(12):
        for site in "ab":
            sent = value.format(site, number)
            assert (await pod.get("/Accept", {name: sent})).text == value.format(site, 0)[::-1]
            assert (await pod.get(f"/{name}", {name: sent})).text == sent[::-1]
    assert len(made) <= 2
