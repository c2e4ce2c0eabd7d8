"""Turns aiohttp's request into ours, refusing what an origin could read in more than one way."""

import asyncio
import re

from aiohttp import HttpVersion10, HttpVersion11, StreamReader, web

from proxy.front import limits
from proxy.model import Request, Response
from proxy.origin.exchange import UploadError
from proxy.rules.fields import connection_options, without
from proxy.rules.problems import bad_request, problem

_ABSOLUTE = re.compile(rb"https?://(?:[^/?#@]*@)?([^/?#]+)(.*)", re.IGNORECASE | re.DOTALL)
_USUAL_CONNECTION = (None, "keep-alive", "close", "Keep-Alive")
_HEADER_FRAMING = len(b": \r\n")

_BAD_TARGET = bad_request(
    "bad target", "The request target must be a path or an http URL, without a fragment."
)
_BAD_CODING = problem(
    501, "http_request_error", "transfer coding", "The only transfer coding is HTTP/1.1's chunked."
)
_NO_CONNECT = problem(501, "http_request_denied", "connect", "This is a reverse proxy: it has no CONNECT.")
_BAD_VERSION = bad_request("version", "Only HTTP/1.0 and HTTP/1.1 are spoken here.", 505)


class Upload:
    """A request body that is still arriving."""

    def __init__(self, content: StreamReader, stall_timeout: float) -> None:
        self._content, self._stall_timeout = content, stall_timeout

    async def read(self) -> bytes:
        try:
            async with asyncio.timeout(self._stall_timeout):
                return await self._content.readany()
        except TimeoutError:
            raise UploadError(limits.BODY_STALLED) from None
        except Exception as error:  # aiohttp gives a broken body several unrelated types
            raise UploadError(limits.BODY_BROKEN) from error


def translate(raw: web.BaseRequest, peer: bytes, stall_timeout: float) -> tuple[Request, Response | None]:
    """The request, and its refusal if it has one."""
    headers, fields = raw.headers, list(raw.raw_headers)
    target = raw.raw_path.encode(errors="surrogateescape")
    if headers.get("Connection") not in _USUAL_CONNECTION or len(headers.getall("Connection", ())) > 1:
        # Dropped before anything else looks, or a response would be stored under a header it never saw.
        named = connection_options(", ".join(headers.getall("Connection")).encode(errors="surrogateescape"))
        fields = without(fields, named)
    if not target.startswith(b"/") and (absolute := _ABSOLUTE.fullmatch(target)):
        fields = [(b"Host", absolute[1]), *without(fields, frozenset([b"host"]))]
        target = absolute[2] if absolute[2].startswith(b"/") else b"/" + absolute[2]
    request = Request.of_fields(raw.method.encode(), target, fields, peer)

    coding = headers.get("Transfer-Encoding")
    if raw.method == "CONNECT":
        return request, _NO_CONNECT
    if raw.version not in (HttpVersion11, HttpVersion10):
        return request, _BAD_VERSION
    if coding is not None and (coding.lower() != "chunked" or raw.version != HttpVersion11):
        return request, _BAD_CODING
    if b"#" in target or not (target.startswith(b"/") or (target, raw.method) == (b"*", "OPTIONS")):
        return request, _BAD_TARGET
    head_bytes = len(b"".join((target, *request.names, *request.values))) + _HEADER_FRAMING * len(fields)
    if head_bytes > limits.MAX_HEAD:
        return request, limits.HEAD_TOO_LARGE
    if raw.body_exists:
        whole = coding is None and raw.content.is_eof() and raw.content.exception() is None
        request.body = raw.content.read_nowait() if whole else Upload(raw.content, stall_timeout)
    return request, None
