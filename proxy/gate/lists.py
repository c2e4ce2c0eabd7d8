"""Reads an id list as databases, spreadsheets and APIs write one.

An extra id costs a filter nothing, and a lost one is a false 404. So whatever is ambiguous is either
included or refused.
"""

import gzip
import io
import re
import zlib
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NoReturn

import ijson

from proxy.rules.ids import IdRule, describe_id_rule, id_rule

MAX_IDS = 250_000_000
MAX_LIST_BYTES = 16 * 2**30
MAX_LINE_BYTES = 4096

_BLOCK = 2**16
_GZIP_START = b"\x1f"
_SHOWN_CHARACTERS = 60
_JSON_KINDS = {"start_map": "an object", "start_array": "an array", "boolean": "a boolean"}
# If every row of a list this long is quoted or padded, that is its format and no part of the ids.
_ROWS_THAT_SHOW_A_STYLE = 10
_ROWS_THAT_PROVE_A_STYLE = 10_000

_QUOTED = re.compile(rb'"((?:[^"]|"")*)"')
_SEPARATOR = re.compile(rb"[,;|\t]")
_EMPTY_COLUMNS = b",; \t"  # a spreadsheet also exports cells that were only formatted
_COLUMN_NAME = re.compile(r"(?:[^\W\d]|[?#])(?:[^\W\d]|[ .?#()/-])*\d?")
_ID_COLUMN_NAME = re.compile(rb"(?:.*[ _.])?(?:uu|gu)?ids?", re.IGNORECASE)
_PSQL_RULE = re.compile(rb"-{3,}")
_PSQL_FOOTER = re.compile(rb"\((\d+) rows?\)")
_PSQL_FOOTER_IN_ANY_LANGUAGE = re.compile(rb"\((\d+) ?[^\d()]+\)")
_MYSQL_BORDER = re.compile(rb"\+-+\+")
_MYSQL_FOOTER = re.compile(rb"(\d+) rows? in set\b.*")

Line = tuple[int, bytes]


class ListError(Exception):
    """An id list cannot be used. The message says why."""


def read_ids(stream: io.BufferedReader, settings: IdRule) -> Iterator[bytes]:
    """The canonical ids of a list. They are the whole list only if no ListError follows them."""
    blocks = _blocks(stream)
    first = next(blocks, b"")
    opening = first.lstrip()[:1]
    if opening == b"<":
        raise ListError(f"this is a web page, not an id list: it starts with {_show(first.lstrip())}")
    if opening == b"{":
        raise ListError(f"this is a JSON object, not an array of ids: it starts with {_show(first.lstrip())}")
    blocks = chain([first], blocks)
    ids = _json_ids(blocks, settings) if opening == b"[" else _column_ids(_lines(blocks), settings)
    for count, id in enumerate(ids, start=1):
        if count > MAX_IDS:
            raise ListError(f"the list has more than {MAX_IDS:,} ids")
        yield id


def _blocks(stream: io.BufferedReader) -> Iterator[bytes]:
    """The list unpacked, without its byte order mark, and with every line ending as a line feed."""
    unpacked = gzip.GzipFile(fileobj=stream) if stream.peek(1).startswith(_GZIP_START) else stream
    # Bytes that are not UTF-8 pass through, so that the id rule refuses them with their line number.
    text = io.TextIOWrapper(unpacked, encoding="utf-8-sig", errors="surrogateescape")
    size = 0
    try:
        while block := text.read(_BLOCK).encode(errors="surrogateescape"):
            size += len(block)
            if size > MAX_LIST_BYTES:
                raise ListError(f"the list is longer than {MAX_LIST_BYTES:,} bytes")
            yield block
    except EOFError:
        raise ListError("the gzip data is cut off") from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise ListError(f"the gzip data is damaged: {error}") from None


def _json_ids(blocks: Iterable[bytes], settings: IdRule) -> Iterator[bytes]:
    canonical = id_rule(settings)
    events = _json_events(blocks)
    next(events)  # the opening bracket
    for number, (kind, value) in enumerate(events, start=1):
        if kind == "end_array":
            continue  # the parser still has to see that nothing follows
        if kind not in ("number", "string"):
            found = _JSON_KINDS.get(kind, kind)
            raise ListError(f"item {number} of the JSON array is {found}, not an id")
        text = str(value).encode()
        is_fraction = kind == "number" and not isinstance(value, int)
        if is_fraction or (id := canonical(text)) is None:
            wanted = "written as a whole number" if is_fraction else describe_id_rule(settings)
            raise ListError(f"item {number} of the JSON array: {_show(text)} is not {wanted}")
        yield id


def _json_events(blocks: Iterable[bytes]) -> Iterator[tuple[str, object]]:
    events = ijson.sendable_list()
    parser = ijson.basic_parse_coro(events)
    seen = unparsed = 0
    try:
        for block in blocks:
            parser.send(block)
            unparsed = 0 if events else unparsed + len(block)
            if unparsed > _BLOCK:
                raise ListError(f"item {seen} of the JSON array is too long to be an id")
            seen += len(events)
            yield from events
            events.clear()
        parser.close()
    except ijson.JSONError, ValueError, ArithmeticError:
        items = sum(kind != "end_array" for kind, _ in events) + seen - 1
        raise ListError(f"the JSON array is cut off or damaged near item {max(items, 1)}") from None


def _lines(blocks: Iterable[bytes]) -> Iterator[Line]:
    """The lines that are not blank, with their numbers."""
    number, unfinished = 0, b""
    for block in chain(blocks, [b"\n"]):
        *lines, unfinished = (unfinished + block).split(b"\n")
        for line in lines:
            number += 1
            if len(line) > MAX_LINE_BYTES:
                _refuse_long_line(number, line)
            if line.strip():
                yield number, line
        if len(unfinished) > MAX_LINE_BYTES:
            _refuse_long_line(number + 1, unfinished)


def _refuse_long_line(number: int, line: bytes) -> NoReturn:
    raise ListError(
        f"line {number}: {_show(line)} is longer than {MAX_LINE_BYTES} bytes; put one id on a line"
    )


def _column_ids(lines: Iterator[Line], settings: IdRule) -> Iterator[bytes]:
    first, second = next(lines, None), next(lines, None)
    if first is None:
        return iter(())
    column = _Column(settings)
    if second and _MYSQL_BORDER.fullmatch(first[1].strip()):
        return column.bare_ids(_mysql_cells(lines))
    if second and first[1].startswith(b" ") and _PSQL_RULE.fullmatch(second[1].strip()):
        return column.bare_ids(_psql_cells(lines, second[0]))
    if column.is_header(first[1]):
        # Without this, a one-line error such as "Forbidden" would pass for an empty list.
        if second is None and not _ID_COLUMN_NAME.fullmatch(_unwrap(first[1])):
            column.refuse(*first)
        return column.written_ids(_until_footer(chain([second] if second else [], lines), first[0]))
    rest = _until_footer(chain([second] if second else [], lines), first[0])
    return column.written_ids(chain([first], rest))


def _until_footer(lines: Iterator[Line], header_number: int) -> Iterator[Line]:
    """Plain lines, which `psql -A` follows with their count."""
    for rows, (number, line) in enumerate(lines):
        if line.startswith(b"(") and (footer := _PSQL_FOOTER.fullmatch(line.strip())):
            _check_footer(number, int(footer[1]), rows, number - header_number - 1)
            _expect_end(lines)
            return
        yield number, line


def _psql_cells(lines: Iterator[Line], rule_number: int) -> Iterator[Line]:
    for rows, (number, line) in enumerate(lines):
        if footer := _PSQL_FOOTER_IN_ANY_LANGUAGE.fullmatch(line.rstrip()):
            _check_footer(number, int(footer[1]), rows, number - rule_number - 1)
            _expect_end(lines)
            return
        if not line.startswith(b" "):
            raise ListError(f"line {number}: {_show(line)} is not a row of psql's table")
        yield number, line[1:]
    raise ListError('psql\'s table is cut off: it does not end with "(N rows)"')


def _mysql_cells(lines: Iterator[Line]) -> Iterator[Line]:
    """The rows of a table whose top border and header have been read."""
    borders = rows = 0
    for number, line in lines:
        line = line.strip()
        if borders == 2 and (footer := _MYSQL_FOOTER.fullmatch(line)):
            _check_footer(number, int(footer[1]), rows, rows)
            _expect_end(lines)
        elif borders < 2 and _MYSQL_BORDER.fullmatch(line):
            borders += 1
        elif borders == 1 and line.startswith(b"| ") and line.endswith(b" |"):
            rows += 1
            yield number, line[2:-2].strip()
        else:
            raise ListError(f"line {number}: {_show(line)} is not a row of mysql's table")
    if borders < 2:
        raise ListError("mysql's table is cut off: it has no bottom border")


def _check_footer(number: int, stated: int, rows: int, rows_with_blanks: int) -> None:
    # psql counts a NULL, which it prints as a blank line.
    if not rows <= stated <= rows_with_blanks:
        raise ListError(f"line {number} says there are {stated:,} rows, but {rows:,} came before it")


def _expect_end(lines: Iterator[Line]) -> None:
    for number, line in lines:
        raise ListError(f"line {number}: {_show(line)} comes after the end of the table")


class _Column:
    """Turns the cells of one column into ids."""

    def __init__(self, settings: IdRule) -> None:
        self._settings = settings
        self._canonical = id_rule(settings)

    def is_header(self, line: bytes) -> bool:
        """A first line that could be an id is taken for one."""
        name = _unwrap(line.rstrip(_EMPTY_COLUMNS))
        if self._canonical(name) is not None or self._canonical(line) is not None:
            return False
        return _COLUMN_NAME.fullmatch(name.decode(errors="replace")) is not None

    def bare_ids(self, cells: Iterable[Line]) -> Iterator[bytes]:
        """Cells of a drawn table, which quotes nothing."""
        for number, cell in cells:
            if b" | " in cell:
                raise ListError(f"line {number}: {_show(cell)} has several columns")
            if cell.strip():  # numbers are aligned to the right, and spaces may belong to a text id
                yield from self._valid({cell, cell.strip()}) or self.refuse(number, cell)

    def written_ids(self, cells: Iterable[Line]) -> Iterator[bytes]:
        """Cells that their writer may have quoted or padded."""
        return self._text_ids(cells) if self._settings.type == "string" else self._strict_ids(cells)

    def refuse(self, number: int, cell: bytes) -> NoReturn:
        hint = ""
        if b"\0" in cell or "\ufffd" in cell.decode(errors="replace"):
            hint = "; save the list as UTF-8 text"
        elif _SEPARATOR.search(cell):
            hint = "; the list must have one column"
        raise ListError(f"line {number}: {_show(cell)} is not {describe_id_rule(self._settings)}{hint}")

    def _strict_ids(self, cells: Iterable[Line]) -> Iterator[bytes]:
        canonical = self._canonical
        for number, cell in cells:
            if (id := canonical(cell)) is not None:
                yield id
            elif value := _unwrap(cell.rstrip(_EMPTY_COLUMNS)):
                yield canonical(value) or self.refuse(number, cell)

    def _text_ids(self, cells: Iterable[Line]) -> Iterator[bytes]:
        """Quotes and spaces may belong to a text id, so both readings count unless every row has them."""
        ambiguous: list[bytes] = []
        all_wrapped, row = True, 0
        for row, (number, cell) in enumerate(cells):
            value = _unwrap(cell)
            if not value:
                continue
            readings = [value, *self._columns(number, cell)]
            if value != cell:
                if not all_wrapped:
                    readings += _wrapped_readings(cell)
                elif row < _ROWS_THAT_PROVE_A_STYLE:
                    ambiguous += _wrapped_readings(cell)
            elif all_wrapped and row:  # a header is often left bare
                all_wrapped = False
                yield from self._valid(ambiguous)
            if b"\\\\" in cell:  # mysql and COPY double a backslash
                readings.append(cell.replace(b"\\\\", b"\\"))
            yield from self._valid(readings) or self._valid([cell]) or self.refuse(number, cell)
        if all_wrapped and row < _ROWS_THAT_SHOW_A_STYLE:
            yield from self._valid(ambiguous)

    def _columns(self, number: int, cell: bytes) -> list[bytes]:
        """The parts of a line with separators, in case the pattern that calls it one id is too loose."""
        if not _SEPARATOR.search(cell.strip()) or _QUOTED.fullmatch(cell.strip()):
            return []
        if self._settings.pattern is None or self._canonical(cell.strip()) is None:
            raise ListError(
                f"line {number}: {_show(cell)} looks like several columns; if it is one id, "
                "quote it, send a JSON array or allow it in id.pattern"
            )
        return [_unwrap(part) for part in _SEPARATOR.split(cell)]

    def _valid(self, readings: Iterable[bytes]) -> list[bytes]:
        return [id for id in map(self._canonical, readings) if id]


def _unwrap(cell: bytes) -> bytes:
    """A cell without its padding and CSV quotes."""
    cell = cell.strip()
    quoted = _QUOTED.fullmatch(cell)
    return quoted[1].replace(b'""', b'"') if quoted else cell


def _wrapped_readings(cell: bytes) -> list[bytes]:
    return list({cell, cell.strip()} - {_unwrap(cell)})


def _show(value: bytes) -> str:
    text = value[: 4 * _SHOWN_CHARACTERS + 1].decode(errors="replace")
    return repr(text[:_SHOWN_CHARACTERS]) + ("..." if len(text) > _SHOWN_CHARACTERS else "")
