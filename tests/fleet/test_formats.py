"""What is stored in Redis, byte for byte. Pods of two releases share it during every upgrade.

A change that fails one of these needs a new format version, and a way for both releases to live together.
"""

import json

import msgspec
import pytest
from xxhash import xxh3_64_digest

from proxy.fleet.formats import (
    decode_change,
    decode_entry,
    decode_lease_end,
    encode_change,
    encode_entry,
    encode_lease_end,
    entry_name,
)
from proxy.gate.store import Manifest
from proxy.model import Change, Entry, StorageRules, pack_labels
from proxy.outcomes import Failed, NotStored, Retry, Uncacheable
from tests.support.fleets import gates_current, get_all, is_gated, stored
from tests.support.routes import product

RULES = StorageRules(b"rules", "v2", (60.0, 0.0))
ENTRY = Entry(
    status=200,
    head=b"HTTP/1.1 200 OK\r\n",
    body=b"{}",
    key=b"/products/7 " + bytes(16),
    rules=RULES,
    packed_labels=pack_labels((2, 4)),
    fetched=1.0,
    born=2.0,
    refresh_at=3.0,
    expires=4.0,
    revalidate_for=5.0,
    error_for=6.0,
    not_found=True,
    etag=b'"e"',
    vary=(b"accept",),
    envelope=b"[]",
)
ENTRY_BYTES = (
    b"SWE18\xca\xd9\xe3\xb0\xf3\x9e'\x93\xcf\0\0\x01\x8b\xcf\xe5h\0*\xdc\0\x10"
    b"\xcc\xc8\xc4\x11HTTP/1.1 200 OK\r\n\xc4\x02{}\xc4\x1c/products/7 \0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0"
    b"\x93\xc4\x05rules\xa2v2\x92\xcb@N\0\0\0\0\0\0\xcb\0\0\0\0\0\0\0\0\x92\x02\x04"
    b"\xcb?\xf0\0\0\0\0\0\0\xcb@\0\0\0\0\0\0\0\xcb@\x08\0\0\0\0\0\0\xcb@\x10\0\0\0\0\0\0"
    b'\xcb@\x14\0\0\0\0\0\0\xcb@\x18\0\0\0\0\0\0\xc3\xc4\x03"e"\x91\xc4\x06accept\xc4\x02[]'
)
CHANGE = Change(
    at=1.5,
    labels=(2, 4),
    soft=True,
    lag=0.5,
    ids=(("product", b"7"),),
    unsure=("user",),
    published="product",
    enabled=False,
    lost=True,
    released=("lease", "again"),
)
CHANGE_BYTES = (
    b"SWC1\x8a\xa2at\xcb?\xf8\0\0\0\0\0\0\xa6labels\x92\x02\x04\xa4soft\xc3\xa3lag\xcb?\xe0\0\0\0\0\0\0"
    b"\xa3ids\x91\x92\xa7product\xc4\x017\xa6unsure\x91\xa4user\xa9published\xa7product\xa7enabled\xc2"
    b"\xa4lost\xc3\xa8released\x92\xa5lease\xa5again"
)
# A filter of the ids 1, 2 and 3, whose list was pushed after the id 11 had been learned.
MANIFEST = {
    "edition": {"read_at": 3.0, "made_at": 2.0, "supersedes_before": 0.0, "listed": 3, "source": ""},
    "header": {
        "format": 1,
        "slices": 10,
        "bits_per_slice": 1443,
        "capacity": 1003,
        "numeric": True,
        "count": 4,
        "highest": 11,
        "size": 1804,
        "chunks": 1,
        "checksum": "ac5040cc4075eb182f4544145253b5c8",
    },
    "bits": "gate:1:product:int:0a",
    "learned": "gate:1:product:int:0b",
    "stamp": [1700000000000, 42],
    "doubted_at": 0.0,
    "forgotten_at": 0.0,
    "written_at": 4.0,
}
SET_BITS = [
    270, 760, 871, 1257, 1702, 2008, 2455, 2619, 3067, 3565, 3585, 3976, 4382, 4760,
    4868, 5377, 6146, 6383, 6686, 6989, 7932, 8221, 8458, 8517, 9489, 9597, 9782, 9968,
    10203, 10483, 10537, 11153, 11929, 11932, 12397, 12456, 13238, 13499, 13891, 13897,
]  # fmt: skip
LEARNED_BYTES = b"\x81\xc4\x0211\xcb?\xf8\0\0\0\0\0\0"


def test_an_entry():
    assert encode_entry(1_700_000_000_000, 42, ENTRY) == ENTRY_BYTES
    assert decode_entry(ENTRY_BYTES) == (1_700_000_000_000, 42, ENTRY)


def test_what_an_entry_gains_in_a_process_stays_out_of_redis():
    used = msgspec.structs.replace(ENTRY, stamp=5, uses=3)
    assert encode_entry(1_700_000_000_000, 42, used) == ENTRY_BYTES


@pytest.mark.parametrize(
    ("end", "text"),
    [
        (Retry(), "again"),
        (Retry(in_redis=False), "unshared"),
        (NotStored(Uncacheable.SET_COOKIE), "private:set-cookie"),
        (NotStored(Uncacheable.BUFFERS_FULL, lasting=False), "private:buffers-full"),
        (Failed(status=503), "failed:503"),
        (Failed(error="connection_refused"), "failed:connection_refused"),
    ],
)
def test_how_a_lease_ended(end, text):
    assert encode_lease_end(end) == text
    assert decode_lease_end(text) == end


@pytest.mark.parametrize("reason", Uncacheable)
def test_a_passing_reason_never_arrives_as_a_lasting_one(reason):
    assert not decode_lease_end(encode_lease_end(NotStored(reason, lasting=False))).lasting


@pytest.mark.parametrize(
    "text", ["", "new", "private:new", "private:", "failed:", "failed:0", "failed:a\r\nb"]
)
def test_after_an_unknown_end_each_pod_fetches_for_itself(text):
    assert decode_lease_end(text) == Retry(in_redis=False)


def test_a_change():
    assert encode_change(CHANGE) == CHANGE_BYTES
    assert decode_change(CHANGE_BYTES, 9) == CHANGE
    assert encode_change(Change(1.5)) == b"SWC1\x81\xa2at\xcb?\xf8\0\0\0\0\0\0"


def test_a_change_may_gain_fields_and_any_other_is_a_loss():
    assert decode_change(b"SWC1\x82\xa2at\x01\xa3new\xc3", 9) == Change(1)
    for record in (b"", b"SWC2" + CHANGE_BYTES[4:], CHANGE_BYTES[:-1], b"SWC1\x81\xa2at\xa1\xff"):
        assert decode_change(record, 9) == Change(9, lost=True)


@pytest.mark.parametrize(
    ("id", "variant", "name"),
    [
        (b"7", b"", "shop:product:7:{2f3b203bd2628f28ae2fbc9c7c9785ba}"),
        (None, b"", "shop:product:-:{2f3b203bd2628f28ae2fbc9c7c9785ba}"),
        (
            b"a {b}:\xff",
            b"\x01\xfe",
            "shop:product:a%20%7Bb%7D%3A%FF:{2f3b203bd2628f28ae2fbc9c7c9785ba}:01fe",
        ),
    ],
)
def test_an_entrys_name(id, variant, name):
    assert entry_name("shop:product", id, RULES, ENTRY.key + variant) == name


async def test_the_keys_of_a_running_pod(fleet, redis_server):
    pod = await fleet(product())
    await get_all(pod, ["/products/7"] * 100)
    await stored(redis_server)
    assert redis_server.client.exists("shop:{shop}:alive")
    await pod.stop()
    assert sorted(redis_server.client.keys()) == [
        b"shop:_hot:1",
        b"shop:product:7:{9e4bb9846b3f5d3aabe9b65e742e1786}",
        b"shop:{shop}:log",
        b"shop:{shop}:meta",
    ]
    assert json.loads(redis_server.client.get("shop:_hot:1")) == [
        "shop:product:7:{9e4bb9846b3f5d3aabe9b65e742e1786}"
    ]


async def test_the_labels_that_invalidations_name(fleet, redis_server):
    pod = await fleet(
        product(gate={}),
        product(name="item", path="/item", id={"type": "uuid", "query": "id"}),
        {"name": "me", "path": "/me", "ttl": 60, "credentials": "partition"},
    )
    await pod.purge(all=True)
    await pod.purge(tags=["Product:007"])
    await pod.purge(paths=["/Products/07/"])
    await pod.admin("POST", "/gates/product/ids", {"ids": [7]})
    await pod.request("DELETE", "/item?id=123E4567E89B12D3A456426614174000")
    await pod.request("PUT", "/me", {"Authorization": "alice"}, "")
    records = [fields[b"change"] for _, fields in redis_server.client.xrange("shop:{shop}:log")[1:]]
    # The labels that release 0.1.0 knows are the positive ones.
    assert [
        sorted(label for label in decode_change(record, 0).labels if label > 0) for record in records
    ] == [
        [2926514314367901090],
        [512950768814145406],
        [700033062926317110, 7057122001847126810],
        [5811001796827288840],
        [4367159290253998422],
        [8627753020329115514],  # the path, which 0.1.0 gives to every partition too
    ]


def bits():
    return sum(1 << bit for bit in SET_BITS).to_bytes(MANIFEST["header"]["size"], "little")


async def test_a_gate_is_written_in_its_format(fleet, shop, redis_server):
    pod, admin = await fleet(shop.gated(ids=None)), redis_server.client
    await pod.request("POST", "/products", body="")
    await pod.admin("PUT", "/gates/product", "1\n2\n3\n")
    manifest = json.loads(admin.get("shop:_gate:1:product:int"))
    assert manifest["header"] == MANIFEST["header"]
    assert admin.get(f"shop:_{manifest['bits']}:0") == bits()
    assert admin.get(f"shop:_{manifest['learned']}")[:-8] == LEARNED_BYTES[:-8]  # the rest is a time
    text = json.dumps(MANIFEST, separators=(",", ":")).encode()
    assert msgspec.json.encode(msgspec.json.decode(text, type=Manifest)) == text


@pytest.mark.usefixtures("settled")
async def test_a_gate_is_read_in_its_format(fleet, shop, redis_server):
    pod, admin = await fleet(shop.gated(ids=None, complete=True, verify_rate=0)), redis_server.client
    epoch = int(admin.xrange("shop:{shop}:log")[0][0].partition(b"-")[0])
    admin.set(f"shop:_{MANIFEST['bits']}:0", bits())
    admin.set(f"shop:_{MANIFEST['learned']}", LEARNED_BYTES.replace(b"11", b"12"))
    admin.set("shop:_gate:1:product:int", json.dumps(MANIFEST | {"stamp": [epoch, 1]}))
    await gates_current(pod)
    replies = await get_all(pod, [f"/products/{id}" for id in range(1, 14)])
    assert [id for id, reply in enumerate(replies, start=1) if not is_gated(reply)] == [1, 2, 3, 11, 12]


def test_an_entry_whose_label_is_out_of_range_is_unreadable():
    content = ENTRY_BYTES[12:].replace(b"\x92\x02\x04", b"\x92\x02\xcf" + b"\xff" * 8)
    assert decode_entry(b"SWE1" + xxh3_64_digest(content) + content) is None
