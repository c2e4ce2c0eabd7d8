"""What an ingress sends on one connection: many kinds of client, with their own addresses and cookies."""

import time
from functools import cache
from itertools import product

import jwt

from benchmarks.rig.client import Headers

SECRET = "the benchmark's signing secret, which guards nothing"
USERS = 10_000
ANALYTICS = ("_ga", "_ga_*", "_gid")
LANGUAGES = ("en-US,en;q=0.9", "en-GB,en;q=0.9", "de-DE,de;q=0.9,en;q=0.8", "de-AT,de;q=0.9")

_INGRESS = (
    "X-Request-ID: 3f2b8c1e7a4d4e9ba6c5{unique}",
    "X-Real-IP: 2001:db8::{address}",
    "X-Forwarded-For: 2001:db8::{address}",
    "X-Forwarded-Proto: https",
)
_COOKIES = "Cookie: _ga=GA1.1.{unique}.1735689600; _gid=GA1.2.{unique}"
_JSON = "Accept: application/json, text/plain, */*"
_FETCH = ("Sec-Fetch-Site: same-origin", "Sec-Fetch-Mode: cors", "Sec-Fetch-Dest: empty")
_PAGE = "Referer: https://shop.example/catalog/{unique}"


def _chrome(version: int, platform: str, language: str) -> Headers:
    return (
        f'sec-ch-ua-platform: "{platform}"',
        f"User-Agent: Mozilla/5.0 ({platform}) AppleWebKit/537.36 (KHTML, like Gecko) "
        f"Chrome/{version}.0.0.0 Safari/537.36",
        _JSON,
        f'sec-ch-ua: "Google Chrome";v="{version}", "Chromium";v="{version}", "Not_A Brand";v="24"',
        f"sec-ch-ua-mobile: ?{int(platform == 'Android')}",
        *_FETCH,
        _PAGE,
        "Accept-Encoding: gzip, deflate, br, zstd",
        f"Accept-Language: {language}",
        "Priority: u=1, i",
    )


def _firefox(language: str) -> Headers:
    agent = "User-Agent: Mozilla/5.0 (X11; Linux x86_64; rv:133.0) Gecko/20100101 Firefox/133.0"
    return (
        agent,
        _JSON,
        f"Accept-Language: {language}",
        "Accept-Encoding: gzip, deflate, br",
        _PAGE,
        *_FETCH[::-1],
    )


def _safari(language: str) -> Headers:
    agent = "User-Agent: Mozilla/5.0 (iPhone; CPU iPhone OS 18_1 like Mac OS X) Version/18.1 Safari/604.1"
    return (
        _JSON,
        *_FETCH,
        "Accept-Encoding: gzip, deflate, br",
        agent,
        _PAGE,
        f"Accept-Language: {language}",
    )


def _kinds() -> list[Headers]:
    browsers = [
        *(_chrome(131 + n, *choice) for n, choice in enumerate(product(("Windows", "Android"), LANGUAGES))),
        *map(_firefox, LANGUAGES),
        *map(_safari, LANGUAGES),
    ]
    apps = [
        "okhttp/4.12.0",
        "Go-http-client/1.1",
        "python-requests/2.32.3",
        "axios/1.7.9",
        "Dart/3.6 (dart:io)",
    ]
    programs = [(f"User-Agent: {app}", _JSON, "Accept-Encoding: gzip") for app in apps]
    traced = [
        (*headers, "traceparent: 00-4bf92f3577b34da6a3ce{unique}-00f0{unique}-00") for headers in programs[:4]
    ]
    return [
        (*_INGRESS, *kind)
        for kind in (*browsers, *((*each, _COOKIES) for each in browsers), *programs, *traced)
    ]


KINDS = _kinds()
"""41 of them: a prime, so that each kind meets every key and every connection."""


IN_EACH_LANGUAGE = [KINDS[0], KINDS[2]]
"""Between them, these two fill the cache for all."""


def without_cookies(kind: Headers) -> Headers:
    return tuple(line for line in kind if line != _COOKIES)


def with_session(kind: Headers) -> Headers:
    return (*without_cookies(kind), _COOKIES + "; csrftoken=Zk3v9{user}; sessionid=s{user}")


def with_token(kind: Headers) -> Headers:
    return (*kind, "Authorization: Bearer {user}")


@cache
def sessions() -> list[str]:
    return [f"{number:032x}" for number in range(USERS)]


@cache
def tokens() -> list[str]:
    claims = {
        "iss": "shop",
        "aud": "api",
        "tenant": "a",
        "scope": "openid profile",
        "exp": int(time.time()) + 86400,
    }
    key = jwt.Key.load(SECRET, "HS256")
    return [jwt.encode(claims | {"sub": f"user-{number:05}"}, key) for number in range(USERS)]
