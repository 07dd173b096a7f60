"""The blocked layouts that the cube reads: zN (FRACTAL_NZ) and its transpose nZ."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from catlass_py._support.integers import ceil_div, round_up
from catlass_py.device.cube import FRACTAL
from catlass_py.device.formats import Array

Pair = tuple[int, int]


class Fractals(NamedTuple):
    """For the rows and for the columns, a pair: within a fractal, and from one to the next.

    All counts are in elements, so 4-bit ones take a place each until they are paired into bytes.
    """

    shape: tuple[Pair, Pair]
    stride: tuple[Pair, Pair]

    @property
    def T(self) -> Fractals:
        """The same places with the axes swapped."""
        return Fractals(self.shape[::-1], self.stride[::-1])

    @property
    def padded(self) -> Pair:
        """The rows and columns that whole fractals hold."""
        return math.prod(self.shape[0]), math.prod(self.shape[1])

    def pack(self, matrices: Array) -> Array:
        """(..., rows, cols) as (..., elements) in the order of memory, padded with zero bits."""
        *leading, rows, cols = matrices.shape
        whole = np.zeros((*leading, *self.padded), matrices.dtype)
        whole[..., :rows, :cols] = matrices
        flat = np.empty((*leading, math.prod(self.padded)), matrices.dtype)
        places = self._places(flat)
        places[...] = whole.reshape(places.shape)
        return flat

    def unpack(self, flat: Array) -> Array:
        """The inverse of `pack`, as a new array that still has the padding."""
        return self._places(flat).copy().reshape(*flat.shape[:-1], *self.padded)

    def _places(self, flat: Array) -> Array:
        """A view with the axes (..., fractal row, row in it, fractal column, column in it)."""
        extents = (*self.shape[0][::-1], *self.shape[1][::-1])
        strides = (*self.stride[0][::-1], *self.stride[1][::-1])
        # Fractals leave no gaps, so memory has these axes in the order of their strides.
        stored = sorted(range(4), key=lambda axis: -strides[axis])
        blocks = flat.reshape(*flat.shape[:-1], *(extents[axis] for axis in stored))
        return np.moveaxis(blocks, range(-4, 0), [axis - 4 for axis in stored])


def zn_layout(rows: int, cols: int, block: int) -> Fractals:
    """Strips of `block` columns, each row-major. `block` is as a rule the elements in 32 bytes."""
    return Fractals(
        ((FRACTAL, ceil_div(rows, FRACTAL)), (block, ceil_div(cols, block))),
        ((block, FRACTAL * block), (1, round_up(rows, FRACTAL) * block)),
    )


def nz_layout(rows: int, cols: int, block: int) -> Fractals:
    """Strips of `block` rows, each column-major."""
    return zn_layout(cols, rows, block).T
