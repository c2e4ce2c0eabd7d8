"""JSON bodies. The first line is a path, and the rest is both its response and a write's reply."""

import re

from proxy.rules import labels, objects, related
from proxy.rules.documents import parse
from proxy.rules.fields import Headers
from proxy.rules.writes import Write
from tests.fuzz.messages import ROUTER, read_of

_ESCAPED_LETTER = re.compile(rb"\\u00[4-7]").search

SEEDS = [
    b'posts/7\n{"id":7,"slug":"Hello","author":{"username":"ann"},"comment_count":2,"tags":[{"id":-1}]}',
    b'feed?expand=a,b\n{"data":{"rows":[{"_id":{"$oid":"5f"},"postId":3},{"sku":"caf\\u00e9\\""}]},"total":2}',
    b'users/ann/likes\n\xef\xbb\xbf [ {\n "id" : 1 ,\n "text" : "\\"id\\": 2" }, [], 3 ]',
    b"api/v1/posts/bulk.json\n[]",
    b'\n{"id":1}\n{"id":2}',
]
WORDS = [
    *b'{ } [ ] " , : / \\ \\\\ null true 1.5 1e9 -0 007 "id": "pk":"" "num_a": s ? & = un \\ud800'.split(),
    *(b"\n", b" ", b"\xff", b"9" * 5000, b"[" * 1500, b'{"a":' * 300),
]
FINDINGS = [b'posts\n[{"id":1.5},{"id":7.0},{"id":-2E+3}]']


def _identifiers(value):
    """Those that a whole parser finds."""
    queue = [value]
    for one in queue:
        if isinstance(one, dict):
            for name in ROUTER.id_fields.intersection(one):
                if type(one[name]) in (str, int) and one[name] not in ("", 0):
                    yield str(one[name]).encode()
            queue += one.values()
        elif isinstance(one, list):
            queue += one


def check(data):
    path, _, body = data.partition(b"\n")
    target = b"/" + bytes(byte for byte in path if 32 < byte < 127)
    of_entry = labels.of_body(read_of(target), body, False)
    labels.of_body(read_of(target), body, True)
    for method, status in ((b"POST", 201), (b"POST", 200), (b"PUT", 200), (b"DELETE", 200)):
        effects = Write(ROUTER, read_of(target, method=method)).effects(status, Headers(()), body)
        assert all(label % 2 == 0 and label.bit_length() < 64 for label in (*effects.labels, *of_entry))
    if isinstance(document := parse(body), dict | list):
        # Nobody escapes the letters in a field's name, and the scan does not undo that.
        for identifier in () if _ESCAPED_LETTER(body) else _identifiers(document):
            assert not set(of_entry).isdisjoint(related.of_objects([identifier]))
        assert len(objects.top_objects(document, ROUTER.id_fields)) <= objects.MAX_WRITTEN + 1
