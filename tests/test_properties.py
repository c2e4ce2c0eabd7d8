"""Seeded property tests. Those on bytes run the fuzzers' own checks, from `tests/fuzz`."""

import importlib

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from proxy.config.routes import BatchSettings, IdSettings
from proxy.front.lane import Lane
from proxy.local.memory import Memory, weight
from proxy.rules import batches
from proxy.rules.entries import make_entry
from proxy.rules.freshness import Lifetime
from proxy.rules.ids import id_rule
from proxy.rules.paths import Matcher, Pattern
from tests.fuzz import TARGETS, hit_lane
from tests.fuzz.messages import fetched, read_of

seeded = settings(
    derandomize=True, database=None, deadline=None, max_examples=200, suppress_health_check=list(HealthCheck)
)
targets = {name: importlib.import_module(f"tests.fuzz.{name}") for name in TARGETS}


@st.composite
def edited(draw, originals, words, most=4):
    """One of the originals, with a few words or bytes put in, or in place of others."""
    data = draw(st.sampled_from(originals))
    pieces = st.sampled_from(words) | st.binary(max_size=2)
    for piece in draw(st.lists(pieces, max_size=most)):
        place = draw(st.sampled_from(range(len(data) + 1)))
        data = data[:place] + piece + data[place + draw(st.sampled_from([0, 1, len(piece)])) :]
    return data


@pytest.mark.parametrize(
    ("name", "data"),
    [
        pytest.param(name, data, id=f"{name}-{number}")
        for name, target in targets.items()
        for number, data in enumerate(target.FINDINGS)
    ],
)
def test_an_input_that_once_broke_a_check_passes_it(name, data):
    targets[name].check(data)


@pytest.mark.parametrize("name", TARGETS)
def test_each_seed_passes_its_check(name):
    for seed in targets[name].SEEDS:
        targets[name].check(seed)


@pytest.mark.parametrize("name", TARGETS)
@seeded
@given(data=st.data())
def test_edited_seeds_pass_their_check(name, data):
    target = targets[name]
    target.check(data.draw(edited(target.SEEDS, target.WORDS)))


@seeded
@given(
    st.lists(
        st.tuples(
            edited(hit_lane.REQUESTS, [hit_lane.CUT], most=1),
            st.sampled_from([hit_lane.CUT, b"", *hit_lane.MARKS]),
        ),
        min_size=2,
        max_size=8,
    )
)
def test_requests_in_any_order_and_split_anywhere_fare_alike_with_and_without_the_lane(parts):
    hit_lane.check(b"".join(request + gap for request, gap in parts))


def test_the_comparison_does_go_through_the_lane_and_a_template(monkeypatch):
    taken = []

    def noting(take):
        return lambda *arguments: taken.append((take.__name__, take(*arguments))) or taken[-1][1]

    for name in ("take_parsed", "take_matched"):
        monkeypatch.setattr(Lane, name, noting(getattr(Lane, name)))
    unseen = hit_lane.HOT.replace(b"\r\n\r\n", b"\r\nX-Request-Start: 1\r\n\r\n")
    hit_lane.check(unseen + hit_lane.AGAIN + unseen)
    assert {("take_parsed", True), ("take_matched", True)} <= set(taken)


@seeded
@given(
    st.lists(st.tuples(st.lists(st.sampled_from(["a", "B", "{}"]), max_size=3), st.booleans()), max_size=6),
    st.lists(st.lists(st.sampled_from(["a", "A", "b", "c", ""]), max_size=5), min_size=1, max_size=10),
)
def test_the_matcher_finds_the_first_matching_pattern(shapes, paths):
    def matches(parts, open_ended, path):
        fits = len(path) >= len(parts) if open_ended else len(path) == len(parts)
        return fits and all(part == "{}" or part.lower() == path[n].lower() for n, part in enumerate(parts))

    def pattern(parts, open_ended):
        named = [f"{{p{n}}}" if part == "{}" else part for n, part in enumerate(parts)]
        return Pattern("/" + "/".join(named + ["{rest:path}"] * open_ended))

    matcher = Matcher([(pattern(*shape), rank) for rank, shape in enumerate(shapes)], None)
    for path in paths:
        first = next((rank for rank, shape in enumerate(shapes) if matches(*shape, path)), None)
        assert matcher.find([segment.encode() for segment in path]) == first


@seeded
@given(
    st.integers(2_000, 20_000),
    st.lists(
        st.tuples(
            st.sampled_from(["put", "put", "put", "use", "shrink"]), st.integers(0, 15), st.integers(0, 5_000)
        ),
        min_size=20,
        max_size=60,
    ),
)
def test_memory_counts_the_bytes_it_holds_and_stays_within_its_limit(limit, steps):
    model = make_entry(read_of(b"/ttl"), fetched([]), b"", "ok", Lifetime(0, 60, 0, 0, True), [])
    memory, latest = Memory(limit), {}
    for action, number, size in steps:
        key = b"%d" % number
        if action == "put":
            entry = replace(model, key=key, body=bytes(size))
            assert memory.put(entry) == (weight(entry) <= limit)
            if weight(entry) <= limit:
                latest[key] = entry
        elif action == "shrink":
            memory.shrink(size)
            assert memory.size <= size
        elif used := memory.get(key):
            used.uses += 1
        held = {key: entry for key in latest if (entry := memory.get(key))}
        assert all(entry is latest[key] for key, entry in held.items())
        assert (len(memory), memory.size) == (len(held), sum(map(weight, held.values())))
        assert memory.size <= limit
    memory.shrink(0)
    assert (len(memory), memory.size) == (0, 0)


# Values that would change, or break the envelope's stand-ins, if they were parsed and written again.
FRAGILE_JSON = [
    *("1.10", "1E400", "-0", "123456789012345678901234567890", "[ ]", '{"count" : 7}', '{"id":9,"id":8}'),
    *(r'"\u0001\u0002"', r'"\u00e9\/"', '"é]},"', '[[1], {"next": "x"}]'),
]
ENVELOPES = [
    "ITEMS",
    '{"data":ITEMS}',
    '{"count":COUNT,"next":null,"results":ITEMS}',
    r'{"code":1.0,"message":"\u0001","data":{"total":COUNT,"items":ITEMS}}',
]


@seeded
@given(
    st.dictionaries(st.integers(0, 2**64 - 1), st.sampled_from(FRAGILE_JSON), max_size=6),
    st.sampled_from(ENVELOPES),
    st.sampled_from(["", " ", "\n\t"]),
    st.data(),
)
def test_a_batch_taken_apart_and_put_together_keeps_each_item_exact(values, envelope, space, data):
    def document(items, space):
        array = f"[{space}{f'{space},{space}'.join(items)}{space}]"
        return envelope.replace("COUNT", str(len(items))).replace("ITEMS", array).encode()

    items = {b"%d" % id: f'{{"v":{space}{value},"id":{space}{id}}}' for id, value in values.items()}
    batch, canonical = BatchSettings(path="/items", id_field="id"), id_rule(IdSettings(type="int"))
    hollow, found = batches.split(document(list(items.values()), space), batch, canonical)
    assert found == {id: item.encode() for id, item in items.items()}

    wanted = data.draw(st.permutations(list(items)))[: data.draw(st.integers(0, len(items)))]
    joined = batches.join(hollow, [found[id] for id in wanted])
    assert joined == document([items[id] for id in wanted], "")
