"""Id lists. The first byte picks an id rule. The rest is read as a list, and also written as one."""

import gzip
import io
import json

from proxy.config.routes import IdSettings
from proxy.gate.lists import ListError, read_ids
from proxy.rules.ids import id_rule

_UUID = b"123e4567-e89b-12d3-a456-426614174000"

SEEDS = [
    b"\x001\n02\r\n-3\n",
    b'\x00\xef\xbb\xbfid,\n"1",\n2,\n(2 rows)\n',
    b'\x00[1, "2", 3]',
    b"\x00 id \n----\n  1\n 22\n(2 rows)\n",
    b"\x00+----+\n| id |\n+----+\n|  1 |\n+----+\n1 row in set (0.00 sec)\n",
    b"\x00" + gzip.compress(b"1\n2\n", mtime=0),
    b"\x01uuid\n" + _UUID.upper() + b"\n",
    b'\x02sku\n"a ""b"""\n c \nd\\\\e\n',
    b"\x03a,b\nc|d\n",
]
WORDS = [
    *b'[ ] { " "" , ; | \\ \\u \\ud800 - 0 1e9 1.0 null id ---- +--+'.split(),
    *(b"\n", b"\r\n", b"\t", b" ", b"(1 row)", b"1 row in set", b"\xef\xbb\xbf", b"\xff", b"9" * 30, _UUID),
]
FINDINGS = [b"\x00[1e" + b"9" * 32 + b"]"]

_RULES = [
    IdSettings(type="int", min=-9),
    IdSettings(type="uuid"),
    IdSettings(type="string"),
    IdSettings(type="string", pattern=r"[\w,|]+"),
]


def check(data):
    rule, text = _RULES[sum(data[:1]) % len(_RULES)], data[1:]
    canonical, ids = id_rule(rule), _read(text, rule)
    assert all(canonical(id) == id for id in ids or ())
    if not text.startswith(b"\x1f"):
        assert _read(gzip.compress(text, 1), rule) == ids
        assert _read(text.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n"), rule) == ids
    if written := [id for line in text.split(b"\n")[:8] if (id := canonical(line)) and id.strip()]:
        _check_nothing_is_lost(written, rule)


def _check_nothing_is_lost(ids, rule):
    """A lost id is a false 404. Only JSON can hold every id, so the other forms may be refused instead."""
    assert _read(json.dumps([id.decode() for id in ids]).encode(), rule) == set(ids)
    forms = {
        "plain": b"".join(b"%b\n" % id for id in ids),
        "csv": b"id\n" + b"".join(b'"%b"\n' % id.replace(b'"', b'""') for id in ids),
        "psql": b" id\n----\n%b(%d rows)\n" % (b"".join(b" %b\n" % id for id in ids), len(ids)),
        "mysql": b"+--+\n| id |\n+--+\n%b+--+\n" % b"".join(b"| %b |\n" % id for id in ids),
    }
    for form, text in forms.items():
        found = _read(text, rule)
        assert rule.type == "string" if found is None else found >= _told_apart(ids, form), (form, text)


def _told_apart(ids, form):
    """Without the ids that a form gives no way to tell from its own marks."""
    if form == "mysql":
        return {id for id in ids if id == id.strip()}
    if form == "plain":
        if ids[0].lstrip().startswith((b"[", b"\xef\xbb\xbf", b"+-")) or b"---" in b"".join(ids[1:2]):
            return set()
        return {id for id in ids if id.strip() != b'""' and not id.strip().endswith((b" row)", b" rows)"))}
    return set(ids)


def _read(text, rule):
    """None if the list is refused. Any other exception is a finding."""
    try:
        return set(read_ids(io.BufferedReader(io.BytesIO(text)), rule))
    except ListError as error:
        assert str(error).isprintable()
        return None
