"""A header section gives the same results from its remembered names as its plain fields do."""

from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.rules.fields import Headers, format_fields, without
from proxy.rules.sections import LAYOUTS, Section

NAMES = st.sampled_from([b"Age", b"age", b"Vary", b"X-%b", b"X-%%d", b"Set-Cookie", b"Trailer"])
FIELDS = st.lists(st.tuples(NAMES, st.sampled_from([b"", b"1", b"%b", b"a, b", b"\xe9"])), max_size=6)
DROPPED = frozenset([b"age", b"trailer"])


@settings(derandomize=True, max_examples=200, deadline=None)
@given(FIELDS)
def test_it_agrees_with_the_plain_fields(fields):
    section = Section.of(fields)
    rest = section.without(DROPPED.__contains__)
    assert (section.pairs, section.headers(), section.lines()) == (
        fields,
        Headers(fields),
        format_fields(fields),
    )
    assert (rest.pairs, rest.lines()) == (without(fields, DROPPED), format_fields(without(fields, DROPPED)))


def test_names_that_never_recur_take_bounded_memory():
    for number in range(1000):
        Section.of([(b"X-%d" % number, b"1")])
    Section.of([(long := b"X" * 5000, b"1")])
    assert len(LAYOUTS) <= 256 and (long,) not in LAYOUTS
