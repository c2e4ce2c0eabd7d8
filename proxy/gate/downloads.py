"""The HTTP calls for an id list. No message holds a header, a credential or a query."""

import re
from collections.abc import AsyncGenerator, Mapping

import aiohttp
from aiohttp.http import HttpProcessingError
from yarl import URL

from proxy.gate.lists import ListError

CONNECT_TIMEOUT = 10.0
STALL_TIMEOUT = 120.0  # a database may sort for a while before it sends the first row
MAX_REDIRECTS = 5

READ_BYTES = 2**18
_REDIRECTS = (301, 302, 303, 307, 308)
_TOTALS = ("X-Total-Count", "X-Total", "Total-Count", "X-WP-Total", "X-Pagination-Total-Count")
_ITEM_RANGE = re.compile(r"(?!bytes).*/\s*(\d{1,18})")
_GZIP_OR_JSON = (b"\x1f", b"[", b"{")


def new_session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        headers={"Accept-Encoding": "gzip"},
        auto_decompress=False,  # the builder unpacks a plain list, off the event loop
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(total=None, connect=CONNECT_TIMEOUT, sock_read=STALL_TIMEOUT),
    )


async def fetch(
    session: aiohttp.ClientSession, url: URL, headers: Mapping[str, str], name: str
) -> aiohttp.ClientResponse:
    """A response that may hold a list. `name` stands for the URL in messages."""
    try:
        response = await _get(session, url, headers, name)
    except (aiohttp.ClientError, TimeoutError, ValueError) as error:
        raise ListError(f"{name} {_describe_failure(error)}") from None
    try:
        _expect_list(response, name)
    except ListError:
        response.close()
        raise
    return response


def on_same_server(url: URL, target: URL) -> URL | None:
    """The target with the URL's login, unless it is on another server."""
    if (target.scheme, target.host, target.port) != (url.scheme, url.host, url.port):
        return None
    return target.with_user(url.user).with_password(url.password)


async def _get(
    session: aiohttp.ClientSession, url: URL, headers: Mapping[str, str], name: str
) -> aiohttp.ClientResponse:
    for _ in range(MAX_REDIRECTS + 1):
        response = await session.get(url, headers=headers, allow_redirects=False)
        if response.status not in _REDIRECTS or "Location" not in response.headers:
            return response
        response.close()
        target = url.join(URL(response.headers["Location"], encoded=True))
        if nearby := on_same_server(url, target):
            target = nearby
        elif headers:
            raise ListError(f"{name} redirects to another server, which must not get the gate's headers")
        elif url.scheme == "https" and target.scheme != "https":
            raise ListError(f"{name} redirects away from https")
        url = target
    raise ListError(f"{name} redirects more than {MAX_REDIRECTS} times")


def _expect_list(response: aiohttp.ClientResponse, name: str) -> None:
    if response.status != 200:
        raise ListError(f"{name} answered {response.status}, not 200")
    if response.content_type in ("text/html", "application/xhtml+xml"):
        raise ListError(f"{name} answered with a web page; an id list is sent as text/plain or JSON")
    if response.headers.get("Content-Encoding", "identity").lower() not in ("identity", "gzip", "x-gzip"):
        raise ListError(f"{name} answered in an encoding other than gzip")


def stated_total(response: aiohttp.ClientResponse) -> int:
    stated = [response.headers.get(name, "") for name in _TOTALS]
    if item_range := _ITEM_RANGE.fullmatch(response.headers.get("Content-Range", "")):
        stated.append(item_range[1])
    return max((int(text) for text in stated if text.isdecimal() and len(text) <= 18), default=0)


async def body_chunks(response: aiohttp.ClientResponse, name: str) -> AsyncGenerator[bytes]:
    framed = "Content-Length" in response.headers or "Transfer-Encoding" in response.headers
    try:
        chunk = await response.content.read(READ_BYTES)
        # A body that ends with its connection looks the same when cut off, unless its format has an end.
        if not framed and not chunk.startswith(_GZIP_OR_JSON):
            raise ListError(f"{name} does not mark the list's end; send Content-Length, chunks, gzip or JSON")
        while chunk:
            yield chunk
            chunk = await response.content.read(READ_BYTES)
    except (aiohttp.ClientError, HttpProcessingError, TimeoutError) as error:
        raise ListError(f"{name} {_describe_failure(error)}") from None


def _describe_failure(error: Exception) -> str:
    """aiohttp's own messages may quote the whole URL."""
    if isinstance(error, aiohttp.ConnectionTimeoutError):
        return f"did not accept a connection within {CONNECT_TIMEOUT:g} s"
    if isinstance(error, TimeoutError):
        return f"sent nothing for {STALL_TIMEOUT:g} s"
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return "has a certificate that is not trusted"
    if isinstance(error, aiohttp.ClientConnectorError):
        return f"cannot be reached: {error.os_error.strerror or type(error.os_error).__name__}"
    if isinstance(error, aiohttp.ClientPayloadError | aiohttp.ClientConnectionError | HttpProcessingError):
        return "was cut off before the end of the list"
    return f"could not be fetched ({type(error).__name__})"
