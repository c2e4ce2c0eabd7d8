"""200 browsers, most of them signed in, get hits and right answers. `pytest -s` prints the figures."""

from functools import lru_cache
from pathlib import Path

import jwt
import pytest
import yaml

from tests.apps import programs
from tests.browsers.crowd import Crowd
from tests.support.origin import Origin, Say
from tests.support.tokens import AUDIENCE, jwks, mint, pem
from tests.support.wire import Client

CONFIGURATION = """\
origin:
  url: {origin}
identity:
  {identity}
  user: {user}
routes:
  - name: product
    path: /products/{{id}}
    ttl: 5m
    credentials: verify
    share_by: [tenant]
    languages: [en, de, fr]
"""


@lru_cache(maxsize=1024)
def tenant_of(token):
    return jwt.decode(token, jwt.Key.load(pem(), "RS256"), audience=AUDIENCE)["tenant"]


def catalogue(request):
    token = request.get("Authorization", "").removeprefix("Bearer ")
    try:
        tenant = tenant_of(token) if token else None
    except jwt.PyJWTError:
        return Say(status=401)
    if request.method == "POST":
        return Say(
            {"token": mint(request.json["user"], tenant=request.json["tenant"], jti=str(request.number))}
        )
    id, language = int(request.target.rpartition("/")[2]), request.get("Accept-Language")[:2]
    headers = {"Content-Language": language, "Vary": "Accept-Language, Authorization"}
    return Say({"id": id, "tenant": tenant, "name": f"{language} {id}"}, headers=headers)


async def visit(pods, origin_port, **blanks):
    text = CONFIGURATION.format(origin=f"http://127.0.0.1:{origin_port}", **blanks)
    assert len(text.splitlines()) <= 15
    settings = yaml.safe_load(text)
    pod = await pods(*settings.pop("routes"), **settings)
    crowd = Crowd(pod.port, origin_port)
    await crowd.sign_in()
    await crowd.round()
    before = await pod.metric("origin_requests_total")
    warm = await crowd.round()
    print(f"\n{dict(warm)}; {await pod.metric('origin_requests_total') - before:.0f} origin requests in all")
    assert (len(crowd.seen), warm["refreshes"]) == (3 * 3, 140)
    assert warm["hits"] >= 0.9 * warm["reads"]
    assert await pod.metric("route_unshared") == 0
    return pod, crowd


async def test_with_tokens_from_a_jwks_url(pods, origin):
    origin.handler, issuer = catalogue, await Origin().start()
    issuer.handler = jwks("one")
    try:
        identity = f'jwt: {{jwks: "{issuer.url}/jwks.json", issuer: shop, audience: api}}'
        await visit(pods, origin.port, identity=identity, user="sub")
    finally:
        await issuer.stop()


@pytest.fixture
def django(tmp_path):
    with programs.wsgi(Path(__file__).with_name("django_catalogue.py"), tmp_path) as url:
        yield int(url.rpartition(":")[2])


@pytest.mark.slow
@pytest.mark.timeout(900)
async def test_with_djangos_sessions(django, pods):
    pod, crowd = await visit(pods, django, identity="check: {path: /me}", user="username")
    browser = crowd.browsers[0]
    signed_in = browser.headers()
    assert (await pod.get("/products/1", signed_in)).is_hit
    async with await Client.open(pod.port) as client:
        await browser.post(client, "/logout")
    assert (await pod.get("/products/1", signed_in)).status == 401
