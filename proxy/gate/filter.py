"""A Bloom filter of canonical ids, and the chunked form in which it travels."""

import math
import mmap
import operator
from array import array
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, count, cycle, islice

import msgspec
import xxhash
from bitarray import bitarray
from pybloom_live.pybloom import make_hashfuncs

# Raise this whenever an id would set other bits, as it did when pybloom-live 4.0 changed its hash.
FORMAT = 1
CHUNK_BYTES = 2**20
GROWTH = 0.25
LEAST_ROOM = 1000

_MSGPACK_LEAST, _MSGPACK_GREATEST = -(2**63), 2**64 - 1

# The filter is keyed by this digest of an id, so a builder can hold 8 bytes in place of a long id.
fingerprint: Callable[[bytes], int] = xxhash.xxh3_64_intdigest

# The ids that passed lately, each under its filter's serial number. A filter never loses an id, and one look
# here costs a tenth of its hashes. A collision can only let an id pass, as the filter's own errors do.
_PASSED_SLOTS = 1 << 16
_PASSED = array("q", [0]) * _PASSED_SLOTS
_serials = count()


class FilterError(Exception):
    """A stored filter cannot be used."""


class FilterHeader(msgspec.Struct, frozen=True):
    """A filter's shape and checksum, which travel ahead of its bits."""

    format: int
    slices: int
    bits_per_slice: int
    capacity: int
    numeric: bool
    count: int
    highest: int | None
    size: int
    chunks: int
    checksum: str


class Filter:
    """A partitioned Bloom filter with pybloom-live's hashes, over memory that is mapped here.

    That library's class would stall the event loop by zeroing all bits at once, and raises past capacity.
    """

    def __init__(self, capacity: int, slices: int, bits_per_slice: int, numeric: bool) -> None:
        self.capacity = capacity
        self.count = 0
        self.highest: int | None = None
        self.size = _byte_size(slices, bits_per_slice)
        self._serial = next(_serials)
        self._slices = slices
        self._bits_per_slice = bits_per_slice
        self._numeric = numeric
        self._slice_starts = tuple(range(0, slices * bits_per_slice, bits_per_slice))
        self._hashes: Callable[[int], Iterator[int]] = make_hashfuncs(slices, bits_per_slice)[0]
        # Mapped pages cost nothing until they are written, and go back to the system with the filter.
        self._memory = mmap.mmap(-1, self.size, flags=mmap.MAP_PRIVATE)
        self._bits = bitarray(buffer=self._memory, endian="little")

    @classmethod
    def sized_for(cls, count: int, error_rate: float, *, numeric: bool) -> Filter:
        """An empty filter that keeps to `error_rate` with `count` ids and room to grow."""
        capacity = count + max(math.ceil(count * GROWTH), LEAST_ROOM)
        slices = math.ceil(-math.log2(error_rate))
        bits_per_slice = math.ceil(-capacity / math.log1p(-(error_rate ** (1 / slices))))
        return cls(capacity, slices, bits_per_slice, numeric)

    @property
    def expected_error_rate(self) -> float:
        """The share of absent ids that pass at the present count."""
        return (-math.expm1(-self.count / self._bits_per_slice)) ** self._slices

    def __contains__(self, id: bytes) -> bool:
        mark = hash((self._serial, id))
        if _PASSED[mark % _PASSED_SLOTS] == mark:
            return True
        positions = map(operator.add, self._hashes(fingerprint(id)), self._slice_starts, strict=True)
        # Most absent ids fail on the first bits. The others are read at once, so their cache misses overlap.
        if not (all(map(self._bits.__getitem__, islice(positions, 2))) and self._bits[[*positions]].all()):
            return False
        _PASSED[mark % _PASSED_SLOTS] = mark
        return True

    def add(self, id: bytes) -> None:
        """Past capacity the error rate rises, and no id is lost."""
        if id not in self:
            self.add_fingerprints([fingerprint(id)])
        if self._numeric and (self.highest is None or int(id) > self.highest):
            self.highest = int(id)

    def add_fingerprints(self, fingerprints: Sequence[int]) -> None:
        """Adds many ids at once, counting repeats too and leaving `highest` to the caller."""
        positions = chain.from_iterable(map(self._hashes, fingerprints))
        self._bits[list(map(operator.add, positions, cycle(self._slice_starts)))] = 1
        self.count += len(fingerprints)

    def header(self) -> FilterHeader:
        """Without its checksum, which `with_checksum` adds."""
        highest = self.highest
        return FilterHeader(
            format=FORMAT,
            slices=self._slices,
            bits_per_slice=self._bits_per_slice,
            capacity=self.capacity,
            numeric=self._numeric,
            count=self.count,
            highest=None if highest is None else min(max(highest, _MSGPACK_LEAST), _MSGPACK_GREATEST),
            size=self.size,
            chunks=len(self.chunk_starts()),
            checksum="",
        )

    def chunks(self) -> Iterator[bytes]:
        return (self._memory[start : start + CHUNK_BYTES] for start in self.chunk_starts())

    def overwrite(self, start: int, chunk: bytes) -> None:
        self._memory[start : start + len(chunk)] = chunk

    def drain_chunks(self) -> Iterator[bytes]:
        """Yields the chunks and frees each, so that a copy needs memory for one filter. Ends this one."""
        del self._bits
        for start, chunk in zip(self.chunk_starts(), self.chunks(), strict=True):
            self._memory.madvise(mmap.MADV_DONTNEED, start, len(chunk))
            yield chunk

    def chunk_starts(self) -> range:
        return range(0, self.size, CHUNK_BYTES)

    def new_digest(self) -> xxhash.xxh3_128:
        # The right bits read in the wrong shape would deny ids that exist.
        return xxhash.xxh3_128(b"%d %d " % (self._slices, self._bits_per_slice))


def with_checksum(header: FilterHeader, digest: xxhash.xxh3_128) -> FilterHeader:
    """`digest` is the filter's `new_digest`, fed with every chunk."""
    return msgspec.structs.replace(header, checksum=digest.hexdigest())


def empty_filter(header: FilterHeader) -> Filter:
    if header.format != FORMAT:
        raise FilterError(f"the filter has format {header.format}, and this version reads format {FORMAT}")
    shape = header.slices, header.bits_per_slice
    if min(shape) < 1 or header.size != _byte_size(*shape):
        raise FilterError("the filter's header contradicts itself")
    try:
        return Filter(header.capacity, *shape, header.numeric)
    except OSError, OverflowError:
        raise FilterError(f"there is no memory for a filter of {header.size:,} bytes") from None


def _byte_size(slices: int, bits_per_slice: int) -> int:
    return (slices * bits_per_slice + 7) // 8
