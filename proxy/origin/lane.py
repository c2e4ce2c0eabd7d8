"""Reads a small, plain response whole, without the cost of aiohttp's parser and streams."""

import re
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any, final

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser
from msgspec import Struct

from proxy.rules.sections import LAYOUTS, Section

MAX_SIZE = 64 * 1024

_BEGUN, _ENDED = object(), object()
_NEWLINE = ord("\n")
# Narrower than what either parser allows, so that they cannot differ.
_TEXT = rb"[!-~][ -~]*+(?<! )"
_PLAIN_HEAD = re.compile(
    rb"HTTP/1\.1 ([2-5]\d\d) (%b|)\r\n" % _TEXT
    + rb"(?:(?!(?i:(?:proxy-)?connection: (?!keep-alive\r)))[!-9;-~]++: %b\r\n){0,100}+\r\n" % _TEXT
).match
_LENGTH = re.compile(rb"\n(?i:content-length): (\d{1,20})").search


@final
class Whole(Struct, gc=False):
    """A final response after which the connection stays open."""

    status: int
    reason: bytes
    fields: Section
    body: bytes


class ResponseLane:
    """One connection's way past aiohttp, which gets the same bytes if they are anything else."""

    def __init__(self) -> None:
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._events: list[Any] = []
        self._headers: dict[bytes, bytes] = {}
        self._parse = _new_parser(self._events, self._headers)
        self._head: re.Match[bytes] | None = None
        self._pieces: list[bytes] = []
        self._size = 0

    def take(self, data: bytes) -> Whole | list[bytes] | None:
        """Takes the next bytes in answer to a request other than HEAD.

        Gives the response, or None if more is to come, or else all its pieces so far, for aiohttp.
        """
        events, headers, head, pieces = self._events, self._headers, self._head, self._pieces
        if head is None and (head := _PLAIN_HEAD(data)) is None:
            return [data]
        pieces.append(data)
        size = self._size + len(data)
        try:
            self._parse(data)
        except HttpParserError, HttpParserUpgrade:
            return self.give_up()
        first, head_size = pieces[0], head.end()
        if events[-1] is not _ENDED:
            length = _LENGTH(first, 0, head_size)
            if _ENDED in events or max(size, int(length[1]) if length else 0) > MAX_SIZE:
                return self.give_up()
            self._head, self._size = head, size
            return None
        if events.count(_BEGUN) > 1 or first.count(_NEWLINE, 0, head_size) != len(headers) + 2:
            return self.give_up()  # there is a second response, or a name was repeated
        body = events[1] if len(events) == 3 else b"".join(events[1:-1])
        if size != head_size + len(body) and not b"".join(pieces).endswith(b"\r\n0\r\n\r\n"):
            return self.give_up()  # there are trailers
        fields = Section(LAYOUTS[tuple(headers)], tuple(headers.values()))
        self._head, self._size = None, 0
        del events[:], pieces[:]
        headers.clear()
        return Whole(int(head[1]), head[2], fields, body)

    def give_up(self) -> list[bytes]:
        """All that it has of a response. Joined, a fault in a later piece would cost a sound head too."""
        pieces = self._pieces
        self._start_afresh()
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
