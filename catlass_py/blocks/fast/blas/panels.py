"""Cutting a matmul into the panels that one thread multiplies and finishes at a time.

The larger operand is *streamed*: it is cut into strips, and each strip is converted to float32
just before use. The smaller one is *resident*: converted whole, and read by every strip.
"""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

from catlass_py._support.integers import ceil_div, round_up
from catlass_py.host.work import GRANULE, run_length, split

_CACHED_AREA = 512 * 1024  # Accumulator elements that stay in a core's share of the caches.
_WIDEST = 4096
_LARGEST_AREA = 2 * 1024 * 1024
_SHALLOW = 128  # Up to this K the epilogue outweighs BLAS's repacking of the operands.
_STRIP_ELEMENTS = 4 * 1024 * 1024
_CACHED_STRIP_ELEMENTS = 128 * 1024
_THIN = 64  # A resident operand this narrow leaves the time to reading the streamed one.
_THIN_RUN = 2048  # Elements of it to read in one piece.
_TALLEST = 8192  # Rows that a column sum adds one by one.
_DEEPEST_CHUNK = 8192
_PACKED_CHUNK = 512


class Cuts(NamedTuple):
    """The grid of panels of one segment."""

    rows: tuple[slice, ...]
    cols: tuple[slice, ...]
    depth: int
    """Of the chunks of K whose products add up to a panel."""
    streams_a: bool
    keeps_strips: bool
    """Whether a converted strip is kept whole, for the next panel along it."""
    may_keep_resident: bool = True

    def keeps_resident(self, k: int) -> bool:
        """Whether the resident operand is converted whole. One strip reads each chunk only once."""
        strips = len(self.rows if self.streams_a else self.cols)
        return self.may_keep_resident and (k <= self.depth or strips > 1)


def whole(shape: tuple[int, int, int]) -> Cuts:
    """A single panel."""
    m, n, k = shape
    return Cuts((slice(0, m),), (slice(0, n),), k, streams_a=True, keeps_strips=False)


def in_chunks(cuts: Cuts) -> Cuts:
    """The same panels, each of which converts its own part of the resident operand bit by bit."""
    return cuts._replace(depth=min(cuts.depth, _PACKED_CHUNK), may_keep_resident=False)


def streams_a(m: int, n: int) -> bool:
    return m >= n


@functools.lru_cache(maxsize=1024)
def cut(
    shape: tuple[int, int, int], halves: int, cores: int, deepest: int | None, runs_along_k: bool
) -> Cuts:
    """Panels for `cores` threads, where B is `halves` × N wide.

    No chunk of K exceeds `deepest`. `runs_along_k` tells how the streamed operand lies in memory.
    """
    m, n, k = shape
    of_a = streams_a(m, n * halves)
    streamed, resident = (m, n) if of_a else (n, m)
    budget = _STRIP_ELEMENTS // (1 if of_a else halves)
    depth = min(max(k, 1), deepest or _DEEPEST_CHUNK)
    rows, cols = _ideal_panel(m, n, k, halves)
    strip = min(rows if of_a else cols, budget // depth)
    if resident <= _THIN and k > _SHALLOW:
        # Convert a piece that stays in cache, read in long runs, yet deep enough that adding up
        # the chunks' products costs little.
        depth = min(depth, _THIN_RUN if runs_along_k else max(_SHALLOW, 8 * resident))
        strip = _CACHED_STRIP_ELEMENTS // depth
    strips = split(streamed, ceil_div(streamed, round_up(ceil_div(streamed, strip), cores)))
    size = strips[0].stop
    for_each_core = ceil_div(resident, ceil_div(cores, len(strips)))
    crossings = split(resident, min(max(rows * cols // size, 1), for_each_core, _TALLEST))
    keeps_strips = len(crossings) > 1 and (size - GRANULE) * k <= budget and k <= _DEEPEST_CHUNK
    grid = (strips, crossings) if of_a else (crossings, strips)
    return Cuts(*grid, run_length(max(k, 1), depth), of_a, keeps_strips)


def _ideal_panel(m: int, n: int, k: int, halves: int) -> tuple[int, int]:
    """Wide panels give the epilogue long runs of memory; square ones spare BLAS most packing."""
    area = min(_CACHED_AREA * max(1, k // _SHALLOW), _LARGEST_AREA) // halves
    cols = min(n, max(_WIDEST if k <= 2 * _SHALLOW else math.isqrt(area), area // m))
    return min(area // cols, _TALLEST), cols
