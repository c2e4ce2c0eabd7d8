"""Looks into JSON bodies: for a `result` code, and for ids."""

import zlib
from codecs import BOM_UTF8
from typing import Any, Literal

import msgspec

from proxy.config.routes import ResultSettings
from proxy.rules.fields import Headers, is_coded

MAX_DECOMPRESSED = 8 << 20

Verdict = Literal["ok", "not_found", "error", "other"]

_decode = msgspec.json.Decoder(float_hook=str).decode


def plain_body(headers: Headers, body: bytes) -> bytes | None:
    """The body without its coding, or None if that is unknown, broken or too large."""
    if not is_coded(headers):
        return body
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
    try:
        plain = inflater.decompress(body, MAX_DECOMPRESSED)
    except zlib.error:
        return None
    return plain if inflater.eof and not inflater.unused_data else None


def is_json(document: bytes) -> bool:
    try:
        msgspec.json.decode(document, type=msgspec.Raw)
    except (ValueError, RecursionError):
        return False
    return True


def values_at(document: bytes | None, path: str) -> list[bytes]:
    """The scalars at a dotted path, as text. Arrays on the way are followed."""
    try:
        found = [_decode((document or b"").removeprefix(BOM_UTF8))]
    except (ValueError, RecursionError):
        return []
    for name in path.split("."):
        found = [item[name] for item in _spread(found) if isinstance(item, dict) and name in item]
    return [_text(value) for value in _spread(found) if isinstance(value, str | int)]


def _spread(values: list[Any]) -> list[Any]:
    return [item for value in values for item in (value if isinstance(value, list) else [value])]


def _text(value: str | int) -> bytes:
    return value.encode() if isinstance(value, str) else msgspec.json.encode(value)


def verdict(result: ResultSettings | None, status: int, headers: Headers, body: bytes | None) -> Verdict:
    """How a call went. `body` is None when it was not read."""
    if status >= 500:
        return "error"
    if status in (404, 410):
        return "not_found"
    if result is None or status not in (200, 201):
        return "ok" if status < 300 or status == 304 else "other"
    # A coding that we cannot undo, such as the Brotli that a forwarded request asked for, is no failure.
    if body is None or (plain := plain_body(headers, body)) is None:
        return "other"
    codes = [code.decode() for code in values_at(plain, result.field)]
    if len(codes) == 1 and codes[0] in result.ok:
        return "ok"
    return "not_found" if len(codes) == 1 and codes[0] in result.not_found else "error"
