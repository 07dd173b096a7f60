"""Cuts arrays of any rank and strides into the 2-D panels that a kernel takes."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from catlass_py.broadcast.shapes import Shape
from catlass_py.broadcast.tiling import split

_FEWEST_COLS = 32  # A shorter row leaves most of a vector idle, so the chunk becomes one row.
_CHUNK_ELEMENTS = 256 * 1024  # Smaller chunks lose more to Python than they gain from the cache.


class Access(NamedTuple):
    """How a kernel gets at one array's part of a chunk."""

    per_row: bool
    """Whether it has one value for a whole row of the panel."""
    staged: bool
    """Whether no 2-D view describes it, so that it passes through a buffer."""


class Chunking(NamedTuple):
    """The arrays, transposed to `order` and reshaped to `shape`, are cut along `axis`."""

    order: Shape
    shape: Shape
    axis: int
    length: int
    col_axes: int
    """How many of a chunk's last axes make a row of its panel."""
    accesses: tuple[Access, ...]

    def indices(self) -> list[tuple[int | slice, ...]]:
        starts = range(0, self.shape[self.axis], self.length)
        pieces = [slice(start, start + self.length) for start in starts]
        return list(itertools.product(*map(range, self.shape[: self.axis]), pieces))


@functools.lru_cache(maxsize=256)
def plan_chunks(shape: Shape, strides: tuple[Shape, ...]) -> Chunking:
    """For arrays of a shape that is not empty. The last array's layout sets the order of axes."""
    order = tuple(sorted(range(len(shape)), key=lambda axis: -abs(strides[-1][axis])))
    merged, merged_strides = _merge([axis for axis in order if shape[axis] > 1], shape, strides)
    axis, length = split(merged, _CHUNK_ELEMENTS)
    extents = length, *merged[axis + 1 :]
    col_axes = 1 if merged[-1] >= _FEWEST_COLS else len(extents)
    accesses = tuple(_access(extents, each[axis:], col_axes) for each in merged_strides)
    return Chunking(order, merged, axis, length, col_axes, accesses)


def _merge(
    axes: Sequence[int], shape: Shape, strides: Sequence[Shape]
) -> tuple[Shape, list[Shape]]:
    """Join the neighbours that every array walks as one axis."""
    runs: list[list[int]] = []
    for axis in axes:
        if runs and all(each[runs[-1][-1]] == each[axis] * shape[axis] for each in strides):
            runs[-1].append(axis)
        else:
            runs.append([axis])
    merged = tuple(math.prod(shape[axis] for axis in run) for run in runs)
    return merged or (1,), [tuple(each[run[-1]] for run in runs) or (1,) for each in strides]


def _access(extents: Shape, strides: Shape, col_axes: int) -> Access:
    axes = list(zip(extents, strides, strict=True))
    rows, cols = axes[:-col_axes], axes[-col_axes:]
    per_row = not any(stride for _, stride in cols)
    return Access(per_row, staged=not (_is_one_axis(rows) and _is_one_axis(cols)))


def _is_one_axis(axes: Sequence[tuple[int, int]]) -> bool:
    pairs = itertools.pairwise((extent, stride) for extent, stride in axes if extent > 1)
    return all(outer == extent * stride for (_, outer), (extent, stride) in pairs)
