"""Replays the cores' loads, in time order, through a least-recently-used cache."""

from __future__ import annotations

from collections import OrderedDict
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
    is_evicted: Array
    """Whether the tile's own output has left by the end."""


class _Cache:
    """Holds numbered strips of the operands, and the tiles' output under negative numbers."""

    def __init__(self, capacity: int, strips: int) -> None:
        self._room: float = capacity
        self._bits = [0] * strips
        self._sizes: OrderedDict[int, float] = OrderedDict()

    def present(self, strip: int) -> int:
        """A bit for every stretch of K that is present. Asking counts as a use of the strip."""
        if bits := self._bits[strip]:
            self._sizes.move_to_end(strip)
        return bits

    def __contains__(self, number: int) -> bool:
        return number in self._sizes

    def fetch(self, strip: int, bits: int, nbytes: float) -> float:
        self._bits[strip] |= bits
        return self.hold(strip, nbytes)

    def hold(self, number: int, nbytes: float) -> float:
        """Make room for more bytes, and give the output that has to leave."""
        self._sizes[number] = self._sizes.get(number, 0) + nbytes
        self._room -= nbytes
        written_back = 0.0
        while self._room < 0 and self._sizes:
            evicted, size = self._sizes.popitem(last=False)
            self._room += size
            if evicted < 0:
                written_back += size
            else:
                self._bits[evicted] = 0
        return written_back


def _cut(offset: Array, size: Array) -> tuple[Array, Array]:
    """An axis cut wherever a tile starts or ends: the cuts, and each tile's first and last."""
    cuts = np.unique(np.concatenate([offset, offset + size]))
    return cuts, np.searchsorted(cuts, [offset, offset + size])


def _strips(operands: tuple[Reads, Reads]) -> tuple[list[float], list[list[list[int]]]]:
    """Each strip's bytes for one element of K; by operand, where tiles' strips start and stop."""
    widths: list[float] = []
    spans = []
    for each in operands:
        # End to end, so that the tiles of one matrix do not cut up another.
        extent = (each.offset + each.size).max(initial=0)
        cuts, span = _cut(each.matrix * extent + each.offset, each.size)
        spans.append((span + len(widths)).tolist())
        widths += (np.diff(cuts) * each.element_bytes).tolist()
    return widths, spans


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
    cuts, k_span = _cut(k_offset, k_size)
    k_cuts, (k_first, k_last) = cuts.tolist(), k_span.tolist()
    widths, spans = _strips(operands)
    cache = _Cache(capacity, len(widths))
    in_flight, shared_until = [0] * len(widths), [0.0] * len(widths)
    starts, halfway, writes = start.tolist(), (start + duration / 2).tolist(), written.tolist()

    for tile in np.argsort(start, kind="stable").tolist():
        wanted = (1 << k_last[tile]) - (1 << k_first[tile])
        for operand, (first, last) in enumerate(spans):
            for strip in range(first[tile], last[tile]):
                coming = in_flight[strip] if starts[tile] < shared_until[strip] else 0
                missing = wanted & ~(cache.present(strip) | coming)
                if late := missing | wanted & coming:
                    awaited[operand, tile] += widths[strip] * _depth(late, k_cuts)
                if missing:
                    nbytes = widths[strip] * _depth(missing, k_cuts)
                    fetched[operand, tile] += nbytes
                    written_back[tile] += cache.fetch(strip, missing, nbytes)
                    in_flight[strip], shared_until[strip] = coming | missing, halfway[tile]
        written_back[tile] += cache.hold(-1 - tile, writes[tile])
    is_evicted = np.array([-1 - tile not in cache for tile in range(count)], bool)
    return Replay(fetched, awaited, np.array(written_back), is_evicted)
