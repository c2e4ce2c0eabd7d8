"""Makes requests and responses from a fuzzer's bytes."""

from proxy.config.schema import Settings
from proxy.model import Request
from proxy.rules.entries import WholeResponse
from proxy.rules.fields import Headers
from proxy.rules.reads import classify
from proxy.rules.routes import Router
from proxy.rules.sections import Section

NOW = 1_800_000_000.0
DATE = b"Fri, 15 Jan 2027 08:00:00 GMT"
EARLIER = b"Fri, 15 Jan 2027 07:00:00 GMT"
TTL = 60

ROUTER = Router(
    Settings.model_validate(
        {
            "origin": {"url": "http://127.0.0.1:1"},
            "routes": [
                {"name": "ttl", "path": "/ttl", "ttl": TTL, "stale_if_error": 600},
                {"name": "override", "path": "/override", "ttl": TTL, "override_origin": True},
                {"name": "strict", "path": "/strict", "ttl": TTL, "consistency": "strict"},
            ],
        }
    )
)


def fields_in(data):
    """Lines of `name: value`, without the bytes that the HTTP parsers refuse."""
    lines = (line.partition(b":") for line in data.translate(None, b"\r\0").split(b"\n"))
    return [(name, value.strip(b" \t")) for name, _, value in lines if name.replace(b"-", b"").isalnum()]


def read_of(target, fields=(), method=b"GET"):
    names, values = zip((b"Host", b"shop.test"), *fields, strict=True)
    return classify(ROUTER, Request(method, target, names, values))[0]


def fetched(fields, status=200, body=b"body"):
    return WholeResponse(status, None, Section.of(fields), Headers(fields), body, NOW, NOW)
