"""BlockMmad: one block of the product, K slice by K slice."""

from __future__ import annotations

import attrs
import numpy as np

from catlass_py.device.arch import Arch
from catlass_py.device.casts import cast, round_to_hf32
from catlass_py.device.cube import EXACT_INT8_DEPTH, CubeTile, Operands
from catlass_py.device.formats import FLOAT32, FLOAT64, Array, DType
from catlass_py.device.matrices import Matrix
from catlass_py.device.mx import MxTensor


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
        is_integer = self.operands.a.is_integer
        depth = min(self.tile.l1_k, EXACT_INT8_DEPTH) if is_integer else self.tile.l1_k
        total = np.zeros((left.shape[0], right.shape[1]), self._sum_type)
        for start in k_range[::depth]:
            ks = slice(start, min(start + depth, k_range.stop))
            total += left[:, ks] @ right[ks]
        return self._narrow(total)

    def add(self, first: Array, second: Array) -> Array:
        """The sum of two partial accumulators."""
        return self._narrow(np.add(first, second, dtype=self._sum_type))

    @property
    def _sum_type(self) -> DType:
        return FLOAT64 if self.operands.a.is_integer else FLOAT32

    def _widen(self, matrix: Matrix) -> Array:
        if isinstance(matrix, MxTensor):
            return matrix.dequantize()
        if self.operands.hf32:
            return round_to_hf32(matrix, self.arch)
        # BLAS takes only aligned float32 with a unit stride; NumPy's own loop is far slower.
        down, across = matrix.strides
        has_dense_rows = across == matrix.itemsize and down >= across * matrix.shape[1]
        return np.require(matrix, FLOAT32, "A" if has_dense_rows else ("A", "C"))

    def _narrow(self, total: Array) -> Array:
        # The cube saturates an integer sum, as `cast` does.
        return total if total.dtype == FLOAT32 else cast(total, self.operands.accumulator)
