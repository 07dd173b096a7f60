"""Cutting a matmul into the panels that one thread multiplies and finishes at a time.

The larger operand is *streamed*: it is cut into strips, and each strip is converted to float32
just before use. The smaller one is *resident*: converted whole, and read by every strip.
"""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

from catlass_py._support.integers import ceil_div, round_up

_GRANULE = 64  # Cuts fall on whole vectors, cache lines and MX blocks.
_CACHED_AREA = 128 * 1024  # Accumulator elements that stay in L2 beside the epilogue's traffic.
_LARGEST_AREA = 2 * 1024 * 1024
_SHALLOW = 128  # Up to this K the epilogue outweighs BLAS's repacking of the operands.
_STRIP_ELEMENTS = 4 * 1024 * 1024
_CACHED_STRIP_ELEMENTS = 128 * 1024
_THIN = 64  # A resident operand this narrow leaves the time to reading the streamed one.
_THIN_STRIP = 512
_DEEPEST_CHUNK = 8192
_EPILOGUE_MACS = 32  # What finishing an element costs, in multiply-adds.
_CONVERSION_MACS = 16  # Likewise for fetching an element of an operand.
_SMALLEST_SHARE = 8 * 1024 * 1024  # Multiply-adds that repay waking a thread.


class Cuts(NamedTuple):
    """The grid of panels of one segment."""

    rows: tuple[slice, ...]
    cols: tuple[slice, ...]
    depths: tuple[slice, ...]
    """The chunks of K whose products add up to a panel."""
    streams_a: bool


def cost(m: int, n: int, k: int) -> int:
    """The work of an (M, N, K) matmul and its epilogue, in multiply-adds."""
    return m * n * (k + _EPILOGUE_MACS) + (m + n) * k * _CONVERSION_MACS


def shares(work: int, most: int) -> int:
    """How many threads, of `most`, are worth waking for `work` multiply-adds."""
    return max(1, min(most, work // _SMALLEST_SHARE))


def split(extent: int, most: int) -> tuple[slice, ...]:
    """Near-equal runs that cover `extent`, each at most `most` rounded up to the granule."""
    if not extent:
        return ()
    size = round_up(ceil_div(extent, ceil_div(extent, most)), _GRANULE)
    return tuple(slice(start, min(start + size, extent)) for start in range(0, extent, size))


@functools.lru_cache(maxsize=1024)
def cut(m: int, n: int, k: int, halves: int, cores: int, deepest: int | None) -> Cuts:
    """Panels for `cores` threads. B is `halves` × N wide, and no chunk of K exceeds `deepest`."""
    streams_a = m >= n * halves
    streamed, resident = (m, n) if streams_a else (n, m)
    depth = min(max(k, 1), deepest or _DEEPEST_CHUNK)
    area = min(_CACHED_AREA * max(1, k // _SHALLOW) ** 2, _LARGEST_AREA) // halves
    # Wide panels give the epilogue long runs of memory; square ones spare BLAS the most packing.
    side = math.isqrt(area)
    width = min(n, max(side * 2 if k <= 2 * _SHALLOW else side, area // m))
    strip = max(area // width, 1) if streams_a else width
    strip_halves = 1 if streams_a else halves
    if resident <= _THIN and k > _SHALLOW:
        strip = _THIN_STRIP
        depth = min(depth, _CACHED_STRIP_ELEMENTS // _THIN_STRIP)
    elif k <= depth or resident > side:
        strip = min(strip, max(_STRIP_ELEMENTS // (max(k, 1) * strip_halves), 4 * _GRANULE))
    strip = min(strip, _STRIP_ELEMENTS // depth // strip_halves)
    strips = split(streamed, ceil_div(streamed, round_up(ceil_div(streamed, strip), cores)))
    crossing = min(max(area // strips[0].stop, 1), ceil_div(resident, ceil_div(cores, len(strips))))
    crossings = split(resident, crossing)
    rows, cols = (strips, crossings) if streams_a else (crossings, strips)
    return Cuts(rows, cols, split(k, depth), streams_a)
