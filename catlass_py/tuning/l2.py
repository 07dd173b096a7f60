"""Replays the cores' loads, in time order, through a least-recently-used cache."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from catlass_py.device.formats import Array


class Reads(NamedTuple):
    """For each tile, the rectangle that it reads of one operand: some lines, over some of K."""

    matrix: Array
    """Which matrix of the operand: a group has its own."""
    offset: Array
    size: Array
    element_bytes: float


class Replay(NamedTuple):
    """Bytes for each tile. `fetched` and `awaited` have a row for each operand."""

    fetched: Array
    """Brought from GM on this tile's account."""
    awaited: Array
    """Those, and the bytes that another core is fetching at the same moment."""
    written_back: Array
    """Output that this tile's traffic pushes out to GM."""


class _Cache:
    """Holds strips of an operand, each with a bit for every stretch of K that is present."""

    def __init__(self, capacity: int) -> None:
        self._room: float = capacity
        self._entries: OrderedDict[Hashable, tuple[int, float]] = OrderedDict()

    def present(self, key: Hashable) -> int:
        """The bits of a strip, which counts as a use of it."""
        if key not in self._entries:
            return 0
        self._entries.move_to_end(key)
        return self._entries[key][0]

    def add(self, key: Hashable, bits: int, nbytes: float) -> float:
        """Make room for more bytes, and give the output that has to leave. Output has no bits."""
        old_bits, old_bytes = self._entries.get(key, (0, 0.0))
        self._entries[key] = old_bits | bits, old_bytes + nbytes
        self._room -= nbytes
        written_back = 0.0
        while self._room < 0 and self._entries:
            _, (evicted_bits, evicted_bytes) = self._entries.popitem(last=False)
            self._room += evicted_bytes
            written_back += 0 if evicted_bits else evicted_bytes
        return written_back


def _cut(offset: Array, size: Array) -> tuple[list[int], list[int], list[int]]:
    """An axis cut wherever a tile starts or ends: the cuts, and each tile's first and last."""
    cuts = np.unique(np.concatenate([offset, offset + size]))
    first, last = np.searchsorted(cuts, [offset, offset + size])
    return cuts.tolist(), first.tolist(), last.tolist()


def _depth(bits: int, cuts: list[int]) -> int:
    """The elements of K in the stretches whose bits are set."""
    depth = 0
    while bits:
        lowest = bits & -bits
        carried = bits + lowest  # Clears the lowest row of ones, and sets the bit above it.
        depth += cuts[(carried & -carried).bit_length() - 1] - cuts[lowest.bit_length() - 1]
        bits &= carried
    return depth


def replay(
    operands: tuple[Reads, Reads],
    k_offset: Array,
    k_size: Array,
    written: Array,
    *,
    start: Array,
    duration: Array,
    capacity: int,
) -> Replay:
    """What reaches GM, from a cache that starts empty.

    Cores that start on a strip at about the same time go along K together, so they share one fetch
    even if the strip is larger than the cache.
    """
    count = len(start)
    fetched, awaited, written_back = np.zeros((2, count)), np.zeros((2, count)), [0.0] * count
    k_cuts, k_first, k_last = _cut(k_offset, k_size)
    axes = [
        (each.matrix.tolist(), *_cut(each.offset, each.size), each.element_bytes)
        for each in operands
    ]
    cache = _Cache(capacity)
    in_flight: dict[Hashable, tuple[float, int]] = {}
    starts, halfway, writes = start.tolist(), (start + duration / 2).tolist(), written.tolist()

    for tile in np.argsort(start, kind="stable").tolist():
        wanted = (1 << k_last[tile]) - (1 << k_first[tile])
        for operand, (matrix, cuts, first, last, element_bytes) in enumerate(axes):
            for strip in range(first[tile], last[tile]):
                key = operand, matrix[tile], strip
                until, coming = in_flight.get(key, (0.0, 0))
                if until <= starts[tile]:
                    coming = 0
                missing = wanted & ~(cache.present(key) | coming)
                if late := missing | wanted & coming:
                    width = (cuts[strip + 1] - cuts[strip]) * element_bytes
                    awaited[operand, tile] += width * _depth(late, k_cuts)
                    if missing:
                        nbytes = width * _depth(missing, k_cuts)
                        fetched[operand, tile] += nbytes
                        written_back[tile] += cache.add(key, missing, nbytes)
                        in_flight[key] = halfway[tile], coming | missing
        written_back[tile] += cache.add(tile, 0, writes[tile])
    return Replay(fetched, awaited, np.array(written_back))
