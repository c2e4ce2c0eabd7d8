"""Reads a small, plain response whole, without the cost of aiohttp's parser and streams."""

import re
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser
from msgspec import Struct

from proxy.model import Fields

MAX_SIZE = 64 * 1024

_BEGUN, _ENDED = object(), object()
# Narrower than what either parser allows, so that they cannot differ.
_TEXT = rb"[!-~][ -~]*+(?<! )"
_PLAIN_HEAD = re.compile(
    rb"HTTP/1\.1 ([2-5]\d\d) (%b|)\r\n" % _TEXT
    + rb"(?:(?!(?i:(?:proxy-)?connection: (?!keep-alive\r)))[!-9;-~]++: %b\r\n){0,100}+\r\n" % _TEXT
).match
_LENGTH = re.compile(rb"\n(?i:content-length): (\d{1,20})").search


class Whole(Struct):
    """A final response after which the connection stays open."""

    status: int
    reason: bytes
    fields: Fields
    body: bytes


class ResponseLane:
    """One connection's way past aiohttp, which gets the same bytes if they are anything else."""

    def __init__(self) -> None:
        self._events: list[Any] = []
        self._headers: dict[bytes, bytes] = {}
        self._parse: Callable[[bytes], None] | None = None
        self._head: re.Match[bytes] | None = None
        self._pieces: list[bytes] = []
        self._size = 0

    def take(self, data: bytes) -> Whole | list[bytes] | None:
        """Takes the next bytes in answer to a request other than HEAD.

        Gives the response, or None if more is to come, or else all its pieces so far, for aiohttp.
        """
        events, headers, head = self._events, self._headers, self._head
        if head is None:
            if (head := _PLAIN_HEAD(data)) is None:
                return [data]
            events.clear()
            headers.clear()
        self._pieces.append(data)
        self._size += len(data)
        parse = self._parse = self._parse or _new_parser(events, headers)
        try:
            parse(data)
        except (HttpParserError, HttpParserUpgrade):
            return self.give_up()
        first, head_size = head.string, head.end()
        if events[-1] is not _ENDED:
            length = _LENGTH(first, 0, head_size)
            if _ENDED in events or max(self._size, int(length[1]) if length else 0) > MAX_SIZE:
                return self.give_up()
            self._head = head
            return None
        if events.count(_BEGUN) > 1 or first.count(b"\n", 0, head_size) != len(headers) + 2:
            return self.give_up()  # there is a second response, or a name was repeated
        body = b"".join(events[1:-1])
        if self._size != head_size + len(body) and not b"".join(self._pieces).endswith(b"\r\n0\r\n\r\n"):
            return self.give_up()  # there are trailers
        self._head, self._pieces, self._size = None, [], 0
        events.clear()
        return Whole(int(head[1]), head[2], [*headers.items()], body)

    def give_up(self) -> list[bytes]:
        """All that it has of a response. Joined, a fault in a later piece would cost a sound head too."""
        pieces = self._pieces
        self._parse, self._head, self._pieces, self._size = None, None, [], 0
        self._events.clear()
        return pieces


def _new_parser(events: list[Any], headers: dict[bytes, bytes]) -> Callable[[bytes], None]:
    note = events.append  # all callbacks are C functions, so parsing runs no Python code
    callbacks = SimpleNamespace(
        on_message_begin=partial(note, _BEGUN),
        on_header=headers.setdefault,
        on_body=note,
        on_message_complete=partial(note, _ENDED),
    )
    return HttpResponseParser(callbacks).feed_data
