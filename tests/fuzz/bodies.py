"""The bodies of a route with `read_methods`. What GraphQL would run as a change must not pass for a read."""

import json
from urllib.parse import quote

import graphql

from proxy.rules.bodies import Overflowing, only_reads
from proxy.rules.fields import Headers

SEEDS = [
    b"{ a }",
    b"mutation { b }",
    b'# query\nmutation B($x: I = {a: "query"}) @live { b(x: $x) }',
    b"fragment F on T { a } subscription { ...F }",
    b'{"query":"query A { a } mutation B { b }","operationName":"A"}',
    b'[{"query":"{ a }"},{"extensions":{"persistedQuery":{}}}]',
    b"query=%7B+a+%7D",
]
WORDS = [
    *b'{ } ( ) [ ] " """ # , : $ query mutation subscription fragment \\u006d %6d null'.split(),
    *(b"\n", b" ", b"\xef\xbb\xbf", b"\xff", b" " * 2100, b"{a" * 600),
]
FINDINGS = [b"mutation" + b" " * 2100 + b"{ b }"]


def _changes(text):
    try:
        operation = graphql.get_operation_ast(graphql.parse(text))
    except graphql.GraphQLError, RecursionError:
        return False
    return operation is not None and operation.operation is not graphql.OperationType.QUERY


def _only_reads(kind, body, target=b"/api"):
    return only_reads(Headers([(b"content-type", b"application/" + kind)]), target, body)


def check(data):
    _only_reads(b"json", data)
    _only_reads(b"json", Overflowing(data, None), b"/graphql?" + data)
    if _changes(text := data.decode(errors="replace")):
        assert not _only_reads(b"graphql", text.encode())
        assert not _only_reads(b"json", json.dumps({"query": text}).encode())
        assert not _only_reads(b"json", json.dumps([{"query": "{ a }"}, {"Query": text}]).encode())
        assert not _only_reads(b"x-www-form-urlencoded", b"query=" + quote(text).encode())
