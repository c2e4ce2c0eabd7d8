"""The process that builds a filter.

It reads a list, or a query for one, from standard input. It writes one JSON line, which is either the reason
for refusing the list or a filter's header, and then that filter's chunks. Its memory counts against the pod,
so it imports neither asyncio nor pydantic.
"""

import operator
import os
import signal
import sys
import zlib
from array import array
from collections.abc import Iterator, Sequence
from itertools import accumulate, batched, chain

import msgspec

from proxy.gate.filter import Filter, fingerprint, with_checksum
from proxy.gate.lists import ListError, read_ids
from proxy.gate.queries import Query, query_ids
from proxy.rules.ids import IdRule, fold

NICENESS = 10

_BATCH = 4096


class _Rule(msgspec.Struct):
    type: str
    min: int | None
    max: int | None
    pattern: str | None


class Spool:
    """Holds a list in little memory until its length, and so the filter's size, is known.

    Integers are kept as compressed gaps, which is next to nothing for serial ids. Others take 8 bytes each.
    """

    def __init__(self, numeric: bool) -> None:
        self.count = 0
        self.highest: int | None = None
        self._numeric = numeric
        self._batches: list[bytes] = []

    def extend(self, ids: Sequence[bytes]) -> None:
        self.count += len(ids)
        if not self._numeric:
            self._batches.append(array("Q", map(fingerprint, map(fold, ids))).tobytes())
            return
        numbers = sorted(map(int, ids))
        self.highest = numbers[-1] if self.highest is None else max(self.highest, numbers[-1])
        gaps = map(operator.sub, numbers, chain([0], numbers), strict=False)
        self._batches.append(zlib.compress(b" ".join([b"%d" % gap for gap in gaps]), level=1))

    def drain(self) -> Iterator[Sequence[int]]:
        """The ids' fingerprints, in batches."""
        while self._batches:
            batch = self._batches.pop()
            if self._numeric:
                numbers = accumulate(map(int, zlib.decompress(batch).split()))
                yield [fingerprint(b"%d" % number) for number in numbers]
            else:
                yield array("Q", batch)


def build(ids: Iterator[bytes], settings: IdRule, error_rate: float) -> Filter:
    parent = os.getppid()
    numeric = settings.type == "int"
    spool = Spool(numeric)
    for batch in batched(ids, _BATCH, strict=False):
        _exit_if_orphaned(parent)
        spool.extend(batch)
    built = Filter.sized_for(spool.count, error_rate, numeric=numeric)
    built.highest = spool.highest
    for fingerprints in spool.drain():
        _exit_if_orphaned(parent)
        built.add_fingerprints(fingerprints)
    return built


def _exit_if_orphaned(parent: int) -> None:
    if os.getppid() != parent:
        sys.exit("the proxy that asked for this filter is gone")


def main(id_settings: str, error_rate: str, input: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the proxy too, which ends this process
    os.nice(NICENESS)
    with open(sys.stdin.fileno(), "rb") as stream, open(sys.stdout.fileno(), "wb") as output:
        try:
            rule = msgspec.json.decode(id_settings, type=_Rule)
            if input == "query":
                ids = query_ids(msgspec.json.decode(stream.read(), type=Query), rule)
            else:
                ids = read_ids(stream, rule)
            built = build(ids, rule, float(error_rate))
        except ListError as error:
            output.write(msgspec.json.encode(str(error)) + b"\n")
        else:
            digest = built.new_digest()
            for chunk in built.chunks():
                digest.update(chunk)
            output.write(msgspec.json.encode(with_checksum(built.header(), digest)) + b"\n")
            output.writelines(built.drain_chunks())


if __name__ == "__main__":
    main(*sys.argv[1:])
