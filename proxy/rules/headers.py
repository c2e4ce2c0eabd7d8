"""What each request header means to a shared cache."""

import re
from collections.abc import Iterable

from proxy.rules.fields import HOP_BY_HOP

# Validators and ranges: the cache answers these itself from the whole response.
CONDITIONAL = frozenset(b"if-none-match if-modified-since if-range range".split())
# These announce a body, so a request that is sent without it must not have them.
ABOUT_THE_BODY = frozenset([b"content-length", b"transfer-encoding", b"expect"])
CACHE_DIRECTIVES = frozenset([b"cache-control", b"pragma"])
NOT_IN_A_FILL = CONDITIONAL | CACHE_DIRECTIVES
# Preconditions that only the origin can evaluate (RFC 9111 section 4.3.2).
ORIGIN_PRECONDITIONS = frozenset([b"if-match", b"if-unmodified-since"])
METHOD_OVERRIDES = frozenset([b"x-http-method-override", b"x-http-method", b"x-method-override"])

# A gateway puts the URL as it arrived in these. Only what they add to the request's own target is keyed.
REPEATING_THE_URL = frozenset(
    b"x-original-url x-original-uri x-rewrite-url x-envoy-original-path x-forwarded-uri x-forwarded-path "
    b"x-replaced-path x-waws-unencoded-url x-auth-request-redirect".split()
)
# They name the pod or node that the request came through. Some frameworks read them, so fills go without.
WITHHELD = frozenset(
    b"x-forwarded-server fastly-ff x-azure-requestchain x-envoy-downstream-service-node".split()
)

# Frameworks build URLs, choose handlers and allow sites by these without naming them in Vary.
ADDRESSING = (
    frozenset(
        b"host origin forwarded x-forwarded-host x-forwarded-port x-forwarded-proto x-forwarded-protocol "
        b"x-forwarded-prefix x-forwarded-scheme x-forwarded-ssl x-scheme x-host "
        b"x-original-host x-envoy-original-host disguised-host x-script-name l5d-dst-override "
        b"baggage x-forwarded-client-cert l5d-client-id".split()
    )
    | REPEATING_THE_URL
)
# These say whose data is wanted, or how it should look, but not who is asking.
_SCOPE = re.compile(
    rb"(?<![a-z])(?:tenant|org|organi[sz]ation|workspace|account|company|realm)[-_]?(?:id|name|slug|code)?\Z|"
    rb"^(?:uberctx|ot-baggage)-|user-(?:language|locale|timezone|country|currency)\Z"
)

# Left out of the key unless Vary names them. A trailing * matches any ending.
_ADDRESSES = (
    "x-forwarded-for x-original-forwarded-for x-real-ip true-client-ip x-client-ip x-envoy-external-address "
    "cloudfront-viewer-address cf-connecting-ip cf-connecting-ipv6 cf-pseudo-ipv4 "
    "fastly-client-ip x-azure-clientip x-azure-socketip client-ip x-cluster-client-ip x-appengine-user-ip "
    "fly-client-ip x-vercel-forwarded-for x-vercel-proxied-for x-nf-client-connection-ip do-connecting-ip"
)
_REQUEST_IDS = (
    "x-request-id request-id x-correlation-id traceparent b3 x-b3-traceid x-b3-spanid x-b3-parentspanid "
    "uber-trace-id x-ot-span-context x-cloud-trace-context grpc-trace-bin sentry-trace x-datadog-trace-id "
    "x-datadog-parent-id newrelic sw8 x-client-trace-id l5d-reqid x-amzn-trace-id x-amzn-requestid "
    "x-amz-cf-id cf-ray cf-request-id "
    "x-kong-request-id kong-request-id correlation-id x-correlationid x-requestid x-trace-id x-azure-ref "
    "x-arr-log-id x-appgw-trace-id x-ms-client-request-id x-ms-request-id x-ms-correlation-request-id "
    "client-request-id x-varnish postman-token amz-sdk-invocation-id x-amzn-request-id x-vcap-request-id "
    "fly-request-id x-vercel-id x-nf-request-id rndr-id x-appengine-request-log-id "
    "x-instana-t x-instana-s elastic-apm-traceparent x-honeycomb-trace ot-tracer-traceid ot-tracer-spanid "
    "x-dynatrace x-newrelic-transaction singularityheader eagleeye-traceid x-sigsci-requestid "
    "x-appengine-request-id-hash"
)
HARMLESS = {
    "Browsers": (
        "user-agent referer sec-fetch-* sec-ch-ua sec-ch-ua-mobile sec-ch-ua-platform priority "
        "upgrade-insecure-requests"
    ),
    "Client addresses": _ADDRESSES,
    "Request and trace ids": _REQUEST_IDS,
    "Other tracing": (
        "tracestate x-b3-* x-datadog-* x-request-start x-queue-start x-instana-l ot-tracer-sampled "
        "x-newrelic-id x-dtpc x-dtreferer sw8-x eagleeye-rpcid request-context x-timer connect-time "
        "total-route-time"
    ),
    "SDKs": (
        "amz-sdk-request x-amz-user-agent x-ms-useragent x-ms-return-client-request-id x-goog-api-client "
        "x-stainless-* grpc-timeout"
    ),
    "Envoy and Istio": (
        "x-envoy-attempt-count x-envoy-decorator-operation x-envoy-expected-rq-timeout-ms "
        "x-envoy-force-trace x-envoy-is-timeout-retry x-envoy-max-retries "
        "x-envoy-peer-metadata x-envoy-peer-metadata-id x-envoy-retry-on x-envoy-retry-grpc-on "
        "x-envoy-retriable-status-codes x-envoy-upstream-rq-timeout-ms x-envoy-upstream-rq-per-try-timeout-ms"
    ),
    "Linkerd": "l5d-dst-canonical l5d-orig-proto l5d-ctx-trace l5d-ctx-deadline",
    "Other proxies": (
        "via cdn-loop cf-ew-via akamai-origin-hop x-client-port x-azure-ja4-fingerprint x-cf-instanceid "
        "x-cf-instanceindex x-appengine-timeout-ms cloudfront-viewer-ja3-fingerprint "
        "cloudfront-viewer-ja4-fingerprint"
    ),
}
CLIENT_ADDRESSES = frozenset(_ADDRESSES.encode().split())
# Their values tell one caller or one request from another, so a response that repeats one is not for all.
PERSONAL = frozenset(f"user-agent {_ADDRESSES} {_REQUEST_IDS}".encode().split())

_FORWARDED_ADDRESS = re.compile(rb'(?:^|(?<=[;, ]))(?:for|by)=(?:"[\w.:\[\]]*"|[\w.]*)', re.IGNORECASE)
_TRACING_BAGGAGE = re.compile(rb"(?:^|,)[ \t]*sentry-[^,]*")
# In Istio each pod has a certificate of its own for the one identity in URI.
_ONE_CERTIFICATE = re.compile(rb'(?<![^;,])(?:Hash=[0-9a-f]+|(?:Cert|Chain)="[^"]*");?')
_NOT_PART_OF_THE_ANSWER = (
    HOP_BY_HOP | NOT_IN_A_FILL | ORIGIN_PRECONDITIONS | ABOUT_THE_BODY | {b"accept-encoding"}
)


def wildcards(patterns: Iterable[str]) -> re.Pattern[bytes]:
    """Matches, with `fullmatch`, any of the patterns, in which * stands for any text."""
    choices = (re.escape(pattern.encode()).replace(rb"\*", b".*") for pattern in patterns)
    return re.compile(b"|".join(choices) or rb"(?!)", re.DOTALL)


_HARMLESS = wildcards(" ".join(HARMLESS.values()).split())


def is_harmless(name: bytes) -> bool:
    return name in _NOT_PART_OF_THE_ANSWER or _HARMLESS.fullmatch(name) is not None


def is_only_passed_on(name: bytes) -> bool:
    """Whether a hit has no need of the header's value, unless Vary names it."""
    return _HARMLESS.fullmatch(name) is not None and not is_always_keyed(name)


def is_always_keyed(name: bytes) -> bool:
    """Whether the header is in the key even where the origin states freshness and so is trusted with Vary."""
    return name in ADDRESSING or _SCOPE.search(name) is not None


def beyond_target(url: bytes, target: bytes) -> bytes:
    """A URL without the parts that repeat the request's own target. No header value holds a NUL."""
    (path, _, query), (own_path, _, own_query) = url.partition(b"?"), target.partition(b"?")
    path = path.removesuffix(own_path) + b"\0" if path.endswith(own_path) else path
    return path + (b"?\0" if query == own_query else b"?" + query if query else b"")


PARTLY_PERSONAL = frozenset([b"forwarded", b"baggage"])
"""Their values differ from one client or request to the next, but not in their `keyed_part`."""


def keyed_part(name: bytes, value: bytes) -> bytes | None:
    """The part of a value that can shape an answer. None if the header is as good as absent."""
    if name == b"forwarded":
        return _FORWARDED_ADDRESS.sub(b"", value)
    if name == b"x-forwarded-client-cert" and value.count(b"URI=spiffe:") >= value.count(b"Hash="):
        return _ONE_CERTIFICATE.sub(b"", value)
    if name == b"baggage":
        return _TRACING_BAGGAGE.sub(b"", value).strip(b", ") or None
    return None if (name, value) == (b"accept", b"*/*") else value  # RFC 9110 section 12.5.1
