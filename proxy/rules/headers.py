"""What each request header means to a shared cache."""

import re

from proxy.rules.fields import HOP_BY_HOP

# Validators and ranges: the cache answers these itself from the whole response.
CONDITIONAL = frozenset(b"if-none-match if-modified-since if-range range".split())
CACHE_DIRECTIVES = frozenset([b"cache-control", b"pragma"])
# Preconditions that only the origin can evaluate (RFC 9111 section 4.3.2).
ORIGIN_PRECONDITIONS = frozenset([b"if-match", b"if-unmodified-since"])
METHOD_OVERRIDES = frozenset([b"x-http-method-override", b"x-http-method", b"x-method-override"])

# Frameworks build URLs and choose handlers from these without naming them in Vary, so every key has them.
ADDRESSING = frozenset(
    b"host forwarded x-forwarded-host x-forwarded-port x-forwarded-proto x-forwarded-protocol "
    b"x-forwarded-prefix x-forwarded-scheme x-forwarded-ssl x-forwarded-server x-scheme x-host "
    b"x-original-host x-original-url x-rewrite-url x-script-name".split()
)

# Left out of the key unless Vary names them. A trailing * matches any ending.
HARMLESS = {
    "Browsers": "user-agent referer sec-* priority dnt upgrade-insecure-requests purpose",
    "Client addresses": (
        "x-forwarded-for x-original-forwarded-for x-real-ip true-client-ip x-client-ip via cdn-loop"
    ),
    "Request ids and tracing": (
        "x-request-id request-id x-correlation-id x-request-start x-queue-start traceparent tracestate "
        "baggage b3 x-b3-* uber-trace-id x-ot-span-context x-cloud-trace-context grpc-trace-bin "
        "sentry-trace x-datadog-* newrelic sw8"
    ),
    "Envoy and Istio": (
        "x-envoy-attempt-count x-envoy-decorator-operation x-envoy-expected-rq-timeout-ms "
        "x-envoy-external-address x-envoy-force-trace x-envoy-is-timeout-retry x-envoy-max-retries "
        "x-envoy-peer-metadata x-envoy-peer-metadata-id x-envoy-retry-on x-envoy-upstream-rq-* "
        "x-client-trace-id"
    ),
    "Linkerd": "l5d-dst-canonical l5d-dst-override l5d-orig-proto l5d-reqid l5d-ctx-*",
    "AWS": "x-amzn-trace-id x-amzn-requestid x-amz-cf-id cloudfront-viewer-address",
    "Cloudflare": "cf-ray cf-connecting-ip cf-connecting-ipv6 cf-pseudo-ipv4 cf-request-id cf-ew-via",
}

_CREDENTIAL = re.compile(rb"cookie\Z|key|token|auth|session")
_FORWARDED_ADDRESS = re.compile(rb'(?:^|(?<=[;, ]))(?:for|by)=(?:"[\w.:\[\]]*"|[\w.]*)', re.IGNORECASE)
_NOT_PART_OF_THE_ANSWER = (
    HOP_BY_HOP | CONDITIONAL | CACHE_DIRECTIVES | {b"accept-encoding", b"content-length"}
)


def wildcards(patterns: list[str]) -> re.Pattern[bytes]:
    """Matches, with `fullmatch`, any of the patterns, in which * stands for any text."""
    choices = (re.escape(pattern.encode()).replace(rb"\*", b".*") for pattern in patterns)
    return re.compile(b"|".join(choices) or rb"(?!)", re.DOTALL)


_HARMLESS = wildcards(" ".join(HARMLESS.values()).split())


def is_credential(name: bytes) -> bool:
    return name not in HOP_BY_HOP and _CREDENTIAL.search(name) is not None


def is_harmless(name: bytes) -> bool:
    return name in _NOT_PART_OF_THE_ANSWER or _HARMLESS.fullmatch(name) is not None


def without_addresses(forwarded: bytes) -> bytes:
    """A `Forwarded` value reduced to its host and scheme."""
    return _FORWARDED_ADDRESS.sub(b"", forwarded)
