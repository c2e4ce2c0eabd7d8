"""Sends the calls on leases that arise in one turn of the loop as few EVALs, in one round trip."""

from typing import Any

from msgspec import Struct

from proxy.fleet import scripts
from proxy.fleet.base import Unavailable
from proxy.fleet.link import Link
from proxy.fleet.wire import Command
from proxy.outcomes import LeaseEnd

UNRESERVED_BYTES = 1024 * 1024
"""What the entries in the replies of one round trip may add up to, besides those that have room reserved."""
_MOST_CALLS = 32
# Redis counts a command's arguments against `maxmemory`, and evicts to make room for them.
_MOST_BYTES = 64 * 1024


class ScriptCall(Struct, gc=False):
    """One use of a script that `scripts._for_each` made. `size` is the bytes that it stores."""

    script: str
    keys: tuple[str, ...]
    arguments: Command
    size: int = 0
    end: LeaseEnd | None = None
    """Of a release, how the fetch ended."""


class _Group:
    """Calls of one shape, as one command."""

    __slots__ = ("arguments", "keys", "places", "script", "size")

    def __init__(self, script: str) -> None:
        self.script, self.size = script, 0
        self.keys: list[str] = []
        self.arguments: list[str | bytes | int] = []
        self.places: list[int] = []

    def command(self, room: int) -> Command:
        return ("EVAL", self.script, len(self.keys), *self.keys, len(self.places), room, *self.arguments)


async def run_calls(link: Link, calls: list[ScriptCall]) -> list[Any]:
    """The reply to each call. None marks a failure."""
    # On a Cluster each goes alone, as its keys are in a slot of their own.
    groups, replies = _groups(calls, 1 if link.has_slots else _MOST_CALLS), [None] * len(calls)
    room = UNRESERVED_BYTES // len(groups)
    try:
        answers = await link.pipeline([group.command(room) for group in groups])
    except Unavailable:
        return replies
    for group, answer in zip(groups, answers, strict=True):
        for place, reply in zip(group.places, answer, strict=True):
            replies[place] = reply
    return replies


def _groups(calls: list[ScriptCall], most: int) -> list[_Group]:
    # Releases go first. Or an acquire would take over this pod's own lease, and nobody would be woken.
    first: list[_Group] = []
    acquires: list[_Group] = []
    newest: dict[tuple[str, int], _Group] = {}
    for place, call in enumerate(calls):
        group = newest.get(shape := (call.script, len(call.arguments)))
        if group is None or len(group.places) == most or group.size + call.size > _MOST_BYTES:
            group = newest[shape] = _Group(call.script)
            (acquires if call.script is scripts.ACQUIRE else first).append(group)
        group.keys += call.keys
        group.arguments += call.arguments
        group.size += call.size
        group.places.append(place)
    return first + acquires
