"""Sends the lease calls of one turn in few EVALs, which costs both ends far less than one each."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import Struct

from proxy.fleet import scripts
from proxy.fleet.link import Command, Link

_MOST_CALLS = 32
# Redis counts a command's arguments against `maxmemory`, and evicts to make room for them.
_MOST_BYTES = 64 * 1024


class ScriptCall(Struct):
    script: str
    """One that `scripts._for_each` made."""
    keys: Sequence[str]
    arguments: Command
    size: int = 0
    """The bytes that it stores."""


async def run_calls(link: Link, calls: Sequence[ScriptCall]) -> list[Any]:
    """Each call's reply. On a Cluster each goes alone, as its keys are in a slot of their own."""
    groups = list(_groups(calls, 1 if link.is_cluster else _MOST_CALLS))
    commands = [_command([calls[place] for place in group]) for group in groups]
    replies: list[Any] = [None] * len(calls)
    for group, its_replies in zip(groups, await link.pipeline(commands), strict=True):
        for place, reply in zip(group, its_replies, strict=True):
            replies[place] = reply
    return replies


def _groups(calls: Sequence[ScriptCall], most: int) -> Iterator[list[int]]:
    by_shape: dict[tuple[str, int], list[int]] = defaultdict(list)
    for place, call in enumerate(calls):
        by_shape[call.script, len(call.keys)].append(place)
    # Acquiring comes last. It would take over this pod's own lease, whose release then wakes nobody.
    for shape in sorted(by_shape, key=lambda shape: shape[0] == scripts.ACQUIRE):
        group: list[int] = []
        size = 0
        for place in by_shape[shape]:
            size += calls[place].size
            if group and (len(group) == most or size > _MOST_BYTES):
                yield group
                group, size = [], calls[place].size
            group.append(place)
        yield group


def _command(calls: list[ScriptCall]) -> Command:
    keys = [key for call in calls for key in call.keys]
    arguments = [argument for call in calls for argument in call.arguments]
    return ("EVAL", calls[0].script, len(keys), *keys, len(calls), *arguments)
