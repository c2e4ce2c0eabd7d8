"""Looks into JSON bodies: for a `result` code, and for ids."""

import re
import zlib
from codecs import BOM_UTF8
from compression import zstd
from typing import Any, Literal

import brotli
import msgspec
from msgspec import UNSET, Struct

from proxy.config.routes import ResultSettings
from proxy.rules.fields import Headers, is_coded

MAX_DECOMPRESSED = 8 << 20
_LONGEST_PATH = 200
_LONGEST_REFUSAL = 64 * 1024

Verdict = Literal["ok", "not_found", "error", "other"]

_NAMES_A_CODING = re.compile(rb"gzip|deflate|br|zstd", re.IGNORECASE).search
_decode = msgspec.json.Decoder(float_hook=str).decode


def plain_body(headers: Headers, body: bytes, most: int = MAX_DECOMPRESSED) -> bytes | None:
    """The body without its coding, or None if that is unknown, broken or too large."""
    if not is_coded(headers):
        return body
    coding = headers[b"content-encoding"].lower()
    try:
        if coding == b"br":
            unpacker = brotli.Decompressor()
            plain = unpacker.process(body, output_buffer_limit=most)
            return bytes(plain) if unpacker.is_finished() else None
        inflater = zstd.ZstdDecompressor() if coding == b"zstd" else zlib.decompressobj(zlib.MAX_WBITS | 32)
        plain = inflater.decompress(body, most)
    except zlib.error, brotli.error, zstd.ZstdError:
        return None
    return plain if inflater.eof and not inflater.unused_data else None


def is_opaque(headers: Headers) -> bool:
    """Whether the body is in a coding that is unknown here, and by its type is no JSON."""
    is_unknown = is_coded(headers) and not _NAMES_A_CODING(headers[b"content-encoding"])
    return is_unknown and b"json" not in headers.get(b"content-type", b"json").lower()


def is_json(document: bytes) -> bool:
    try:
        msgspec.json.decode(document, type=msgspec.Raw)
    except ValueError, RecursionError:
        return False
    return True


def parse(document: bytes | None) -> Any:
    """None for what is not JSON."""
    try:
        return _decode((document or b"").removeprefix(BOM_UTF8))
    except ValueError, RecursionError:
        return None


class WriteReply(Struct):
    """The origin's reply to a write."""

    status: int | None
    """None when no answer came, so that the write may or may not have happened."""
    body: bytes | None
    """Without its coding. None if it could not be looked into."""
    _parsed: Any = UNSET

    @property
    def document(self) -> Any:
        if self._parsed is UNSET:
            self._parsed = parse(self.body) if self.body else None
        return self._parsed

    @property
    def is_unread(self) -> bool:
        return self.status is not None and self.body is None


def named_scalars(parsed: Any, most: int) -> list[tuple[str, str | int]]:
    """The first texts and integers, each with the dotted path of its field. Outer ones come first."""
    found: list[tuple[str, str | int]] = []
    queue = [("", parsed)]
    for name, value in queue:
        kind = type(value)
        if kind is str or kind is int:
            found.append((name, value))
            if len(found) == most:
                break
        elif kind is dict:
            queue += [(f"{name[-_LONGEST_PATH:]}.{key}", item) for key, item in value.items()]
        elif kind is list:
            queue += [(name, item) for item in value]
    return found


def values_at(document: bytes | None, path: str) -> list[bytes]:
    return scalars_at(parse(document), path)


def scalars_at(parsed: Any, path: str) -> list[bytes]:
    """The scalars at a dotted path, as text. Arrays on the way are followed."""
    return [as_text(value) for value in _at(parsed, path) if isinstance(value, str | int)]


def _at(parsed: Any, path: str) -> list[Any]:
    found = [parsed]
    for name in path.split("."):
        found = [item[name] for item in _spread(found) if isinstance(item, dict) and name in item]
    return _spread(found)


def _spread(values: list[Any]) -> list[Any]:
    return [item for value in values for item in (value if isinstance(value, list) else [value])]


def as_text(value: str | int) -> bytes:
    return value.encode() if isinstance(value, str) else msgspec.json.encode(value)


def verdict(result: ResultSettings | None, status: int, headers: Headers, body: bytes | None) -> Verdict:
    """How a call went. `body` is None when it was not read."""
    if status >= 500:
        return "error"
    if status in (404, 410):
        return "not_found"
    if result is None or status not in (200, 201):
        return "ok" if status < 300 or status == 304 else "other"
    # A coding that cannot be undone is no failure.
    if body is None or (plain := plain_body(headers, body)) is None:
        return "other"
    code = _result_code(parse(plain), result.field)
    return "ok" if code in result.ok else "not_found" if code in result.not_found else "error"


def has_errors(document: bytes | None) -> bool:
    """Whether a reply reports a failure in the way that GraphQL does, with status 200."""
    return (
        document is not None
        and b'"errors"' in document
        and _result_code(parse(document), "errors") not in (None, "false")
    )


def refuses_query(headers: Headers, body: bytes) -> bool:
    """Whether a GraphQL reply says that the query was invalid: it has `errors`, and no `data` at all."""
    parsed = parse(plain_body(headers, body, _LONGEST_REFUSAL)) if len(body) <= _LONGEST_REFUSAL else None
    return isinstance(parsed, dict) and "errors" in parsed and parsed.keys() <= {"errors", "extensions"}


def _result_code(parsed: Any, field: str) -> object:
    """The field's value as text. None if it is absent, null or an empty array; a list if it is no code."""
    if not isinstance(parsed, dict | list):
        return []
    values = [value for value in _at(parsed, field) if value is not None]
    if len(values) == 1 and isinstance(values[0], str | int):
        return as_text(values[0]).decode()
    return values or None
