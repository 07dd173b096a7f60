"""BlockMmad: one block of the product, K slice by K slice."""

from __future__ import annotations

import functools

import attrs
import numpy as np

from catlass_py.device.arch import Arch
from catlass_py.device.casts import cast, round_to_hf32
from catlass_py.device.cube import EXACT_INT8_DEPTH, CubeTile, Operands
from catlass_py.device.formats import FLOAT32, FLOAT64, INT32, Array, DType
from catlass_py.device.matrices import Matrix, scaled_sum


@attrs.frozen
class BlockMmad:
    """The cube's side of a kernel. Making one checks its types and its L1 and L0 capacities."""

    tile: CubeTile
    operands: Operands
    arch: Arch
    acc_in_ub: bool = False

    def __attrs_post_init__(self) -> None:
        self.operands.check(self.arch)
        self.tile.check(self.operands, self.arch, acc_in_ub=self.acc_in_ub)

    def multiply(self, a: Matrix, b: Matrix, k_range: range) -> Array:
        """The accumulator of the block's rows of A and columns of B, over part of K."""
        left, right = self._widen(a), self._widen(b)
        if not self.operands.scale_depth:
            return self._product(left, right, slice(k_range.start, k_range.stop))
        total = np.empty((len(left), right.shape[1]), FLOAT32)
        multiply = functools.partial(self._product, left, right)
        return scaled_sum(a, b, self.operands.scale_depth, k_range, multiply, total)

    def add(self, first: Array, second: Array) -> Array:
        """The sum of two partial accumulators."""
        return _narrow(np.add(first, second, dtype=_sum_type(self.operands.accumulator)))

    def _product(self, left: Array, right: Array, span: slice) -> Array:
        is_integer = self.operands.a.is_integer
        depth = min(self.tile.l1_k, EXACT_INT8_DEPTH) if is_integer else self.tile.l1_k
        total = np.zeros((len(left), right.shape[1]), _sum_type(self.operands.product_type))
        for start in range(span.start, span.stop, depth):
            ks = slice(start, min(start + depth, span.stop))
            total += left[:, ks] @ right[ks]
        return _narrow(total)

    def _widen(self, matrix: Matrix) -> Array:
        if not isinstance(matrix, np.ndarray):
            matrix = matrix.dequantize()
        if self.operands.hf32:
            return round_to_hf32(matrix, self.arch)
        # BLAS takes only aligned float32 with a unit stride; NumPy's own loop is far slower.
        down, across = matrix.strides
        has_dense_rows = across == matrix.itemsize and down >= across * matrix.shape[1]
        return np.require(matrix, FLOAT32, "A" if has_dense_rows else ("A", "C"))


def _sum_type(dtype: DType) -> DType:
    return FLOAT64 if dtype == INT32 else FLOAT32


def _narrow(total: Array) -> Array:
    # The cube saturates an integer sum, as `cast` does.
    return total if total.dtype == FLOAT32 else cast(total, INT32)
