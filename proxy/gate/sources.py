"""Opens an id list at a URL or in a file, and vouches that all of it arrived."""

import asyncio
import os
import stat
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from typing import BinaryIO

import aiohttp
from yarl import URL

from proxy.config.gates import is_url
from proxy.gate.api_lists import ApiList, list_chunks
from proxy.gate.downloads import READ_BYTES, body_chunks, fetch, new_session, stated_total
from proxy.gate.lists import ListError
from proxy.gate.pages import PageFormat

_USUAL_FORMAT = PageFormat()


@dataclass(frozen=True)
class Listing:
    """An id list that is being read, and what its source says about it."""

    chunks: AsyncIterator[bytes]
    made_at: float
    """When the list was made, as far as its source tells."""
    live: bool
    """The list was made for this request, or for one that a cache on the way remembers."""
    total: int = 0
    """How many ids the source says there are, if it says."""

    def expect_whole(self, count: int) -> None:
        if count < self.total:
            raise ListError(f"the list has {count:,} of {self.total:,} ids, so it is one page of several")


@asynccontextmanager
async def open_list(
    location: str, headers: Mapping[str, str], now: float, format: PageFormat = _USUAL_FORMAT
) -> AsyncIterator[Listing]:
    """Raises ListError, here or from `chunks`. Its message holds no header, credential or query."""
    async with (
        _open_url(location, headers, now, format) if is_url(location) else _open_file(location) as listing
    ):
        yield listing


@asynccontextmanager
async def _open_file(path: str) -> AsyncIterator[Listing]:
    try:
        file, opened = await asyncio.to_thread(_open_regular_file, path)
    except OSError as error:
        raise ListError(f"{path}: {error.strerror}") from None
    with file:
        async with aclosing(_file_chunks(path, file, opened)) as chunks:
            yield Listing(chunks, opened.st_mtime, live=False)


def _open_regular_file(path: str) -> tuple[BinaryIO, os.stat_result]:
    if not stat.S_ISREG(os.stat(path).st_mode):  # opening a named pipe could block for ever
        raise ListError(f"{path} is not a regular file")
    file = open(path, "rb", buffering=0)  # noqa: SIM115 - the caller closes it
    return file, os.fstat(file.fileno())


async def _file_chunks(path: str, file: BinaryIO, opened: os.stat_result) -> AsyncGenerator[bytes]:
    try:
        while chunk := await asyncio.to_thread(file.read, READ_BYTES):
            yield chunk
        finished = await asyncio.to_thread(os.fstat, file.fileno())
    except OSError as error:
        raise ListError(f"{path}: {error.strerror}") from None
    if (finished.st_size, finished.st_mtime_ns) != (opened.st_size, opened.st_mtime_ns):
        raise ListError(f"{path} changed while it was read; write a new list elsewhere, then rename it")


@asynccontextmanager
async def _open_url(
    location: str, headers: Mapping[str, str], now: float, format: PageFormat
) -> AsyncIterator[Listing]:
    try:
        url = URL(location)
        name = str(url.origin().with_path(url.path))
    except ValueError:
        raise ListError("the id list's URL is not valid") from None
    async with (
        new_session() as session,
        await fetch(session, url, headers, name) as response,
        aclosing(body_chunks(response, name)) as body,
        aclosing(list_chunks(ApiList(session, url, headers, name, format), response, body)) as chunks,
    ):
        yield _dated(chunks, response, now)


def _dated(chunks: AsyncIterator[bytes], response: aiohttp.ClientResponse, now: float) -> Listing:
    stated = response.headers.get("Last-Modified")
    if stated is None:
        age = response.headers.get("Age", "")
        return Listing(chunks, now - (float(age) if age.isdecimal() else 0), True, stated_total(response))
    return Listing(chunks, parse_list_date(stated), False, stated_total(response))


def parse_list_date(last_modified: str) -> float:
    """Lenient, as Java, PHP and Go each have a usual format that is not quite HTTP's."""
    try:
        parsed = parsedate_tz(last_modified)
        return float(mktime_tz(parsed)) if parsed else 0.0  # a list of unknown age is newer than nothing
    except ValueError, OverflowError:
        return 0.0
