"""Walks an API's own list page by page, and turns it into a plain JSON array of ids."""

import asyncio
import codecs
import re
import zlib
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Mapping
from contextlib import aclosing, suppress

import aiohttp
import msgspec
from yarl import URL

from proxy.gate.downloads import body_chunks, fetch, on_same_server, stated_total
from proxy.gate.lists import MAX_LIST_BYTES, ListError
from proxy.gate.pages import Page, PageFormat

MAX_PAGES = 1_000_000
MAX_EMPTY_PAGES = 100

_OPENING_BYTES = 1024
_BYTES_PER_TURN = 2**14  # about a millisecond of parsing
_GZIP = 16 + zlib.MAX_WBITS
_OF_OBJECTS = re.compile(rb"(\[\s*)?\{")


class ApiList:
    """One walk through the pages."""

    def __init__(
        self,
        session: aiohttp.ClientSession,
        url: URL,
        headers: Mapping[str, str],
        name: str,
        format: PageFormat,
    ) -> None:
        self._session, self._url, self._headers, self.name, self._format = session, url, headers, name, format
        self._arrays: set[str] = set()
        self._seen = {hash(url)}
        self._count = self._total = self._size = self._empty_pages = 0

    async def chunks(
        self, response: aiohttp.ClientResponse, body: AsyncIterator[bytes]
    ) -> AsyncIterator[bytes]:
        yield b"["
        while True:
            page = Page(self._format)
            try:
                async with response:
                    async for chunk in self._ids(page, body):
                        yield chunk
                url = self._next_url(page, response)
            except ListError as error:
                raise ListError(f"page {len(self._seen)} of {self.name}: {error}") from None
            if url is None:
                break
            self._seen.add(hash(url))
            name = f"page {len(self._seen)} of {self.name}"
            response = await fetch(self._session, url, self._headers, name)
            body = body_chunks(response, "it")
        if self._count < self._total:
            raise ListError(
                f"{self.name} gave {self._count:,} of {self._total:,} ids, so it is one page of several, "
                "or items were deleted while it was read"
            )
        yield b"]"

    async def _ids(self, page: Page, body: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        async for piece in _unpacked(body):
            if (size := self._size + len(piece)) > MAX_LIST_BYTES:
                raise ListError(f"the pages are longer than {MAX_LIST_BYTES:,} bytes")
            self._size = size
            if ids := page.feed(piece):
                yield b"," * bool(self._count) + msgspec.json.encode(ids)[1:-1]
                self._count += len(ids)
            await asyncio.sleep(0)
        page.feed(b"")

    def _next_url(self, page: Page, response: aiohttp.ClientResponse) -> URL | None:
        if self._arrays and not self._arrays & page.arrays.keys():
            raise ListError("it lacks the array that the earlier pages had")
        self._arrays.update(+page.arrays)
        if len(self._seen) == 1:  # what is created later, the gate learns
            self._total = max(page.total, stated_total(response))
        self._empty_pages = 0 if page.arrays.total() else self._empty_pages + 1
        try:
            if page.next and self._format.next_param:
                target = self._url.update_query({self._format.next_param: page.next})
            elif page.next:
                target = response.url.join(URL(page.next, encoded=True))
            elif "next" in response.links:
                target = URL(response.links["next"]["url"])
            elif sign := page.more or ("X-Next-Page" if response.headers.get("X-Next-Page") else None):
                raise ListError(
                    f"{sign} shows it to be one page of several; set gate.next_field and next_param"
                )
            else:
                return None
        except ValueError:
            raise ListError("its link to the next page is not a URL") from None
        if (url := on_same_server(self._url, target)) is None:
            raise ListError("its link to the next page leads to another server")
        if hash(url) in self._seen:
            raise ListError("its link to the next page leads back to an earlier one")
        if len(self._seen) >= MAX_PAGES or self._empty_pages >= MAX_EMPTY_PAGES:
            raise ListError(f"there are over {MAX_PAGES:,} pages, or {MAX_EMPTY_PAGES} empty ones in a row")
        return url


async def list_chunks(
    api_list: ApiList, response: aiohttp.ClientResponse, body: AsyncIterator[bytes]
) -> AsyncGenerator[bytes]:
    """A plain list as it is, and an API's own as the ids in it."""
    opening = b""
    while len(opening) < _OPENING_BYTES and (chunk := await anext(body, b"")):
        opening += chunk
    chunks, text = _after(opening, body), b""
    async with aclosing(_unpacked(_after(opening, None))) as pieces:
        with suppress(ListError):  # the builder says what is wrong with it
            text = (await anext(pieces, b"")).lstrip()
    is_paged = "next" in response.links or response.headers.get("X-Next-Page")
    if _OF_OBJECTS.match(text) or (is_paged and text.startswith(b"[")):
        chunks = api_list.chunks(response, chunks)
    elif is_paged:
        raise ListError(f"{api_list.name} answered with one page of several; only JSON may come in pages")
    async for chunk in chunks:
        yield chunk


async def _after(opening: bytes, rest: AsyncIterator[bytes] | None) -> AsyncIterator[bytes]:
    if opening:
        yield opening
    if rest is not None:
        async for chunk in rest:
            yield chunk


async def _unpacked(body: AsyncIterator[bytes]) -> AsyncGenerator[bytes]:
    """In small pieces, without gzip or a byte order mark."""
    chunk, is_first = await anext(body, b""), True
    gzip = zlib.decompressobj(_GZIP) if chunk.startswith(b"\x1f") else None
    while chunk:
        for piece in _inflated(gzip, chunk) if gzip else _sliced(chunk):
            if piece := piece.removeprefix(codecs.BOM_UTF8) if is_first else piece:
                is_first = False
                yield piece
        chunk = await anext(body, b"")


def _sliced(chunk: bytes) -> Iterator[bytes]:
    return (chunk[start : start + _BYTES_PER_TURN] for start in range(0, len(chunk), _BYTES_PER_TURN))


def _inflated(gzip: zlib._Decompress, chunk: bytes) -> Iterator[bytes]:
    try:
        while piece := gzip.decompress(chunk, _BYTES_PER_TURN):
            yield piece
            chunk = gzip.unconsumed_tail
    except zlib.error:
        raise ListError("its gzip data is damaged") from None
