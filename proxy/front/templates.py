"""Recognises the usual requests in one step, at a third of the parser's cost.

Clients differ in their headers' values, but a few lists of names cover nearly all of them. A template is such
a list, taken from requests that the parser has accepted. One regular expression stands for all templates. It
checks every byte, and captures only the values that can bear on the answer.
"""

import re
from collections import Counter
from collections.abc import Iterator
from operator import itemgetter

from proxy.model import Request
from proxy.rules.credentials import is_credential
from proxy.rules.header_policy import STEERING_BY_VALUE
from proxy.rules.headers import CONDITIONAL, PARTLY_PERSONAL, REPEATING_THE_URL, is_only_passed_on
from proxy.rules.keys import Keyer, Profile

SIGHTINGS_FOR_A_TEMPLATE = 4
COMPILE_EVERY = 1.0  # as that takes milliseconds
MAX_NAME_BYTES = 6000
"""For all templates together, which is room for about 30."""
_RELEARN_EVERY = 60.0
_MAX_CANDIDATES = 256
_MAX_NAMES = 40
_MAX_PROFILES = 128
_MAX_PROFILE_BYTES = 1024
_VALIDATORS = CONDITIONAL - STEERING_BY_VALUE

# Narrower than what the parser allows.
_TARGET = rb'(/[!"$-~]*+)'
_VALUE = rb"[!-~][ -~]*+"
_NOTHING = re.compile(rb"(?!)").fullmatch

Names = tuple[bytes, ...]


class Template:
    """One list of header names, and where its values are in a match."""

    def __init__(self, names: Names, groups: list[int], empty_group: int) -> None:
        self.names, self._starts = names, [name + b": " for name in names]
        self._groups = (0, *(group or empty_group for group in groups))
        by_name = {name.lower(): group for name, group in zip(names, groups, strict=True) if group}
        self.cookie = by_name.pop(b"cookie", 0)
        # These differ from one user or entry to the next, and mostly only their presence matters.
        self._varying = {name for name in by_name if name in _VALIDATORS or is_credential(name)}
        deciding = [group for name, group in by_name.items() if name not in self._varying]
        self.captured = itemgetter(*deciding or [empty_group])
        """Takes from a match the values that decide the profile."""
        self._recurs = (REPEATING_THE_URL | PARTLY_PERSONAL).isdisjoint(by_name)
        self.profiles: dict[object, Profile] = {}
        """Of requests without a body, by the captured values."""

    def remember(self, values: object, profile: Profile) -> None:
        if not self._recurs or profile.partition or not self._varying.isdisjoint(dict(profile.keyed)):
            return
        if len(repr(values)) <= _MAX_PROFILE_BYTES:
            if len(self.profiles) >= _MAX_PROFILES:
                self.profiles.clear()
            self.profiles[values] = profile

    def abridged(self, found: re.Match[bytes]) -> Request:
        """The request with only the captured values. It serves for a hit, and must not go to the origin."""
        return Request(b"GET", found[1], self.names, found.group(*self._groups)[1:])

    def request(self, found: re.Match[bytes], peer: bytes) -> Request:
        values = map(bytes.removeprefix, found.string.splitlines()[1:], self._starts, strict=False)
        return Request(b"GET", found[1], self.names, tuple(values), peer)


class Templates:
    """The templates of all connections. A match's first group is the target; its last tells the template."""

    def __init__(self) -> None:
        self.match = _NOTHING
        self.by_last_group: dict[int | None, Template] = {}
        self.last_keyer: Keyer | None = None
        """That of the last request that was planned, as the first guess for a new connection."""
        self._sightings: Counter[Names] = Counter()
        self._compiled_at = self._relearned_at = 0.0

    def see(self, names: Names, now: float) -> None:
        """Notes a plain GET that had to be parsed."""
        if len(self._sightings) >= _MAX_CANDIDATES:
            self._sightings.clear()
        if len(names) > _MAX_NAMES or sum(map(len, names)) > MAX_NAME_BYTES // 8:
            return
        self._sightings[names] += 1
        if (
            self._sightings[names] >= SIGHTINGS_FOR_A_TEMPLATE
            and not 0 <= now - self._compiled_at < COMPILE_EVERY
        ):
            self._compiled_at = now
            self._learn(now)

    def _learn(self, now: float) -> None:
        known = [template.names for template in self.by_last_group.values()]
        seen = [names for names, count in self._sightings.most_common() if count >= SIGHTINGS_FOR_A_TEMPLATE]
        self._sightings.clear()
        chosen = _as_many_as_fit([*known, *seen])
        if not set(seen) <= set(chosen) and now > self._relearned_at + _RELEARN_EVERY:
            # Hits are not counted, so only starting again shows which templates are still in use.
            self._relearned_at, chosen = now, _as_many_as_fit(seen)
        if chosen != known:
            self.by_last_group = {}
            headers = self._pattern(chosen, [], iter(range(2, MAX_NAME_BYTES * 2)))
            self.match = re.compile(rb"GET %b HTTP/1\.1\r\n%b" % (_TARGET, headers)).fullmatch
            re.purge()  # or its cache would hold on to hundreds of these

    def _pattern(self, lists: list[Names], groups: list[int], numbers: Iterator[int]) -> bytes:
        """The rest of these lists, which agree so far, as a tree. `groups` holds the values before."""
        depth, choices = len(groups), []
        for following in dict.fromkeys(names[depth : depth + 1] for names in lists):
            alike = [names for names in lists if names[depth : depth + 1] == following]
            if following:
                group = 0 if is_only_passed_on(following[0].lower()) else next(numbers)
                line = b"%b: %b\r\n" % (re.escape(following[0]), b"(%b)" % _VALUE if group else _VALUE)
                choices.append(line + self._pattern(alike, [*groups, group], numbers))
            else:
                last = next(numbers)
                self.by_last_group[last] = Template(alike[0], groups, last)
                choices.append(b"\r\n()")
        return b"(?:%b)" % b"|".join(choices) if len(choices) > 1 else choices[0]


def _as_many_as_fit(lists: list[Names]) -> list[Names]:
    chosen, size = [], 0
    for names in dict.fromkeys(lists):
        if (size := size + sum(map(len, names))) > MAX_NAME_BYTES:
            break
        chosen.append(names)
    return chosen
