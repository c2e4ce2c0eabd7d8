"""Tells what is stored for a URL. It fetches nothing, and counts as no use of an entry."""

import asyncio
from typing import Any

from proxy.clock import Clock
from proxy.fleet.base import SharedEntries
from proxy.model import Entry, Request
from proxy.outcomes import EndedBy
from proxy.rules import labels, tags
from proxy.rules.credentials import masked
from proxy.rules.fields import Headers, parse_head, varies_on
from proxy.rules.keys import base_key, target_of
from proxy.rules.names import shown
from proxy.rules.plan import Batch, Forward, Identify, Plan, Refuse, Shadow, Write
from proxy.rules.reads import Read
from proxy.service.cache import Cache
from proxy.service.current import Current

MAX_VARIANTS = 50
_KEYS_PER_TURN = 4000


class Inspector:
    """Looks through this pod's memory, and asks Redis for the keys that it can name."""

    def __init__(self, current: Current, cache: Cache, shared: SharedEntries, clock: Clock) -> None:
        self._current, self._memory, self._index = current, cache.memory, cache.index
        self._shared, self._clock = shared, clock
        self._scanning = asyncio.Lock()

    async def inspect(self, request: Request) -> dict[str, Any]:
        plan = self._current.plan(request)
        read, route = plan.read, plan.read.route
        keys, count, others = await self._scan(target_of(read.key))
        marker = self._memory.get(read.key) or await self._shared.peek(read, read.key)
        own_key = read.select(marker.vary if marker else ())
        keys = list(dict.fromkeys([own_key, *keys]))
        variants = []
        for key, in_redis in zip(
            keys, await asyncio.gather(*(self._shared.peek(read, key) for key in keys)), strict=True
        ):
            copies = {"memory": self._memory.get(key), "redis": in_redis}
            if held := {layer: entry for layer, entry in copies.items() if entry and not entry.vary}:
                newest = max(held.values(), key=lambda entry: entry.fetched)
                layers = [layer for layer, entry in held.items() if entry.fetched == newest.fetched]
                variants.append({"matches": key == own_key, "layers": layers} | self._variant(read, newest))
        return {
            "target": masked(target_of(read.key)).decode("latin-1"),
            "route": route.name if route.configured else None,
            "path": route.settings.path if route.configured else None,
            "note": _note(plan),
            "variants": variants,
            "more_variants": max(0, count - MAX_VARIANTS),
            "other_queries": others,
            "last_ended": None if variants else self._last_ended(labels.of_read(read), None),
        }

    async def _scan(self, target: bytes) -> tuple[list[bytes], int, int]:
        """Some keys of the target, how many it has, and how many other entries its path has."""
        own, path = (target + b" ", target + b"#"), target.partition(b"?")[0]
        on_path, found, count, others = (path + b" ", path + b"#", path + b"?"), list[bytes](), 0, 0
        async with self._scanning:
            keys = self._memory.keys()
            while keys:
                for key in keys[-_KEYS_PER_TURN:]:
                    if key.startswith(on_path) and (entry := self._memory.get(key)) and not entry.vary:
                        if not key.startswith(own):
                            others += 1
                        elif (count := count + 1) <= MAX_VARIANTS:
                            found.append(key)
                del keys[-_KEYS_PER_TURN:]
                await asyncio.sleep(0)
        return found, count, others

    def _variant(self, read: Read, entry: Entry) -> dict[str, Any]:
        now, route, headers = self._clock(), read.route, Headers(parse_head(entry.head))
        is_valid = route.rules.admit(entry.rules) and self._index.review(entry, now, route.strict)
        state = "fresh" if now < entry.expires else "expired"
        if not is_valid:
            state = "untrusted" if self._index.ending_label(entry) is None else "invalidated"
        from_origin = [tag.decode("latin-1") for tag in tags.stated(headers)]
        values = tags.TagValues(route, read.segments, read.id, masked(target_of(read.key)).partition(b"?")[2])
        # On such a route the origin's tags may hold the user's name.
        is_personal = route.settings.credentials in ("verify", "partition")
        return {
            "state": state,
            "status": entry.status,
            "bytes": len(entry.body),
            "age": round(max(0, now - entry.born), 1),
            "ttl": round(entry.expires - now, 1),
            "differs_by": _differs_by(read, entry),
            "vary": [shown(name) for name in varies_on(headers)],
            "tags": tags.shown(values) + ([] if is_personal else from_origin),
            "hidden_tags": len(from_origin) if is_personal else 0,
            "last_ended": self._last_ended(list(entry.labels), entry),
        }

    def _last_ended(self, carried: list[int], entry: Entry | None) -> dict[str, Any] | None:
        """The latest invalidation on record that named one of the labels."""
        at, label = max(
            ((self._index.last_named([label, label | 1]), label) for label in [*carried, labels.EVERYTHING]),
            key=lambda pair: pair[0],
        )
        if not at:
            return None
        if entry:
            rule = labels.rule_that_names(label, entry)
        else:
            rule = {carried[0]: EndedBy.PATH, labels.EVERYTHING: EndedBy.EVERYTHING}.get(label, EndedBy.TAG)
        return {"rule": rule, "meaning": rule.meaning, "seconds_ago": round(max(0, self._clock() - at), 1)}


def _differs_by(read: Read, entry: Entry) -> str | None:
    """What sets an entry's key apart from the read's. A key's digests tell no more than this."""
    extra = target_of(entry.key).removeprefix(target_of(read.key))
    if extra:
        return "signed-in user" if extra.startswith(b"#as=") else "batch" if entry.envelope else "method"
    return None if base_key(entry.key) == read.key else "headers or credentials"


def _note(plan: Plan) -> str | None:
    match plan:
        case Forward():
            return f"This request is forwarded, because {plan.reason.meaning}."
        case Refuse():
            return "This request is refused with 400; `seawall explain` says why."
        case Shadow():
            return "The route is a shadow, so its entries are compared and never served."
        case Batch():
            return "Each id of a batch has an entry of its own; inspect one id at a time."
        case Identify():
            return "The credential is not checked here, so no variant is marked as this user's."
        case Write():
            return "This request counts as a write."
        case _:
            return None
