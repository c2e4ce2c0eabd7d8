"""Tells whether a POST on a route with `read_methods` only reads."""

import re
from functools import lru_cache
from typing import Any

from proxy.model import Body
from proxy.rules.documents import parse
from proxy.rules.fields import Headers, is_coded
from proxy.rules.reads import decode_query

MAX_KEYED_BODY = 64 * 1024

_MAX_TOKENS = 2000
_MAY_CHANGE = re.compile(rb"mutation|subscription").search
# A persisted operation is named and not shown, so nothing tells what kind it is.
_PERSISTED = re.compile(rb"persistedQuery|documentId|doc_id|queryId").search
_LOOKS_LIKE_GRAPHQL = re.compile(rb'mutation|subscription|"variables"|operationName').search
_NAMES_A_CHANGE = re.compile(rb"\b(?:mutation|subscription)\b").search


class Overflowing:
    """A body that turned out larger than `MAX_KEYED_BODY`: what has been taken of it, and then the rest."""

    def __init__(self, start: bytes, rest: Body) -> None:
        self.start, self._rest = start, rest

    async def read(self) -> bytes:
        start, self.start = self.start, b""
        return start or await self._rest.read()


def only_reads(headers: Headers, target: bytes, body: bytes | Overflowing) -> bool:
    """False for GraphQL that is not plainly a query. Any other body is a read because the route says so."""
    text = decode_query(target.partition(b"?")[2])
    if is_coded(headers) or _MAY_CHANGE(text) or _PERSISTED(text):
        return False
    is_graphql_path = b"graphql" in decode_query(target.partition(b"?")[0]).lower()
    if isinstance(body, Overflowing):  # its operation may be in the part that has not arrived
        return not (is_graphql_path or _LOOKS_LIKE_GRAPHQL(body.start))
    document = parse(body)
    if isinstance(document, dict | list):
        operations = document if isinstance(document, list) else [document]
        return all(
            _is_read(operation, is_graphql_path) for operation in operations if isinstance(operation, dict)
        )
    if b"graphql" in headers.get(b"content-type", b""):
        return _is_query(body.decode(errors="replace"), "")
    text = decode_query(body)  # a form, or JSON that only the origin's parser accepts
    if b"{" not in text:
        return not (is_graphql_path or _PERSISTED(text))
    return not (_NAMES_A_CHANGE(text, 0, text.rindex(b"{")) or _PERSISTED(text))


def _is_read(operation: dict[str, Any], is_graphql_path: bool) -> bool:
    # Servers in Go and .NET ignore the case of a field's name, so any of these may be the one that counts.
    queries = [
        value for name, value in operation.items() if name.lower() == "query" and isinstance(value, str)
    ]
    if queries:
        names = [value for name, value in operation.items() if name.lower() == "operationname"]
        chosen = names[0] if len(names) == 1 and isinstance(names[0], str) else ""
        return len(queries) == 1 and _is_query(queries[0], chosen)
    is_persisted = not operation.keys().isdisjoint(
        ["extensions", "operationName", "documentId", "doc_id", "queryId"]
    )
    return not (is_graphql_path or is_persisted)


def _is_query(text: str, name: str) -> bool:
    return "{" not in text or not _MAY_CHANGE(text.encode(errors="replace")) or _parses_as_query(text, name)


@lru_cache(maxsize=64)  # parsing takes milliseconds, and a hit would pay for it too
def _parses_as_query(text: str, name: str) -> bool:
    import graphql  # takes a tenth of a second, and most bodies never get here

    try:
        document = graphql.parse(text, no_location=True, max_tokens=_MAX_TOKENS)
    except graphql.GraphQLError, RecursionError:
        return False
    operation = graphql.get_operation_ast(document, name or None)
    return operation is not None and operation.operation is graphql.OperationType.QUERY
