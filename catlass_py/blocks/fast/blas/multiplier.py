"""One thread's part of a matmul: from the operands to a panel of the accumulator, through BLAS."""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from catlass_py.device.cube import INT32_DEPTH
from catlass_py.device.formats import FLOAT32, INT32, Array, DType
from catlass_py.device.matrices import Matrix, parts_of, scaled_sum
from catlass_py.device.views import PackedView, ScaledView
from catlass_py.host.widening import Widener, aligned_empty, lay_out

_INT64 = np.dtype(np.int64)


class Converted(NamedTuple):
    """Which operands of a product are widened already."""

    a: bool
    b: bool


def place_of(matrix: Matrix) -> Hashable:
    """Equal for two views of the same elements."""
    if isinstance(matrix, ScaledView):
        return (
            place_of(matrix.values),
            place_of(matrix.scale),
            matrix.origin,
            matrix.offset is None or place_of(matrix.offset),
        )
    cols = matrix.cols if isinstance(matrix, PackedView) else None
    return cols, *[(part.ctypes.data, part.shape, part.strides) for part in parts_of(matrix)]


def _as_array(matrix: Matrix) -> Array:
    assert isinstance(matrix, np.ndarray)
    return matrix


class Multiplier:
    """The buffers of one thread for one call. A result is valid until the next in its `half`."""

    def __init__(self, widener: Widener, product_type: DType) -> None:
        self._widener = widener
        self._is_integer = product_type == INT32
        self._memory: dict[Hashable, Array] = {}
        self._widened: dict[Hashable, tuple[Hashable, Array]] = {}

    def _flat(self, role: Hashable, count: int, dtype: DType = FLOAT32) -> Array:
        memory = self._memory.get(role)
        if memory is None or len(memory) < count:
            is_small = count <= 16 * 1024  # Aligning would cost more than it saves.
            memory = self._memory[role] = (np.empty if is_small else aligned_empty)(count, dtype)
        return memory[:count]

    def widened(self, role: Hashable, matrix: Matrix) -> Array:
        """`matrix` for BLAS. It is converted unless it was the last one in this `role`."""
        if self._widener.is_ready(matrix):
            return _as_array(matrix)
        place = place_of(matrix)
        held = self._widened.get(role)
        if held is None or held[0] != place:
            out = lay_out(self._flat(role, math.prod(matrix.shape)), matrix)
            self._widener.widen(out, matrix)
            held = self._widened[role] = place, out
        return held[1]

    def product(self, a: Matrix, b: Matrix, depth: int, half: int, converted: Converted) -> Array:
        """`a @ b` in the type of the cube's sums, summed over chunks of K that are `depth` long.

        Under HF32 the type of an operand does not show that it is `converted` already,
        and `widened` would take a buffer that was refilled for the one it saw before.
        """
        shape = rows, cols = a.shape[0], b.shape[1]
        k = a.shape[1]
        dtype = INT32 if self._is_integer else FLOAT32
        result = total = self._flat(half, rows * cols, dtype).reshape(shape)
        if not k:
            result.fill(0)
        if self._is_integer and k > INT32_DEPTH:
            total = self._flat("int64", rows * cols, _INT64).reshape(shape)
        for start in range(0, k, depth):
            chunk = slice(start, start + depth)
            left, right = (a, b) if k <= depth else (a[:, chunk], b[chunk])
            is_first = not start
            is_direct = is_first and not self._is_integer
            part = total if is_direct else self._flat("part", rows * cols).reshape(shape)
            left = _as_array(left) if converted.a else self.widened("a", left)
            right = _as_array(right) if converted.b else self.widened(("b", half), right)
            np.matmul(left, right, out=part)
            if not is_first:
                np.add(total, part, out=total, dtype=total.dtype, casting="unsafe")
            elif not is_direct:
                np.copyto(total, part, casting="unsafe")
        if total is not result:
            # The cube saturates.
            result[...] = np.clip(total, -(2**31), 2**31 - 1, out=total)
        return result

    def scaled_product(
        self,
        scaled: tuple[Matrix, Matrix],
        scale_depth: int,
        a: Matrix,
        b: Matrix,
        depth: int,
        half: int,
        converted: Converted,
    ) -> Array:
        """`product` for each block of K, times the scales that the operands have in `scaled`."""

        def multiply(ks: slice) -> Array:
            return self.product(a[:, ks], b[ks], depth, half, converted)

        (rows, k), cols = a.shape, b.shape[1]
        total = self._flat(("scaled", half), rows * cols).reshape(rows, cols)
        return scaled_sum(*scaled, scale_depth, range(k), multiply, total)

    def bundle(self, a: Matrix, b: Matrix, groups: Sequence[int]) -> Array:
        """Each group of the rows of `a` times its own item of `b`, for a K that needs no chunks."""
        (items, k, n), elements = b.shape, _as_array(b)
        left, rows = self.widened("a", a), groups[0]
        flat: Array = elements.reshape(-1, n)
        right = flat
        if not self._widener.is_ready(flat):
            # Not through `widened`: `flat` may be a copy, whose address says nothing.
            right = lay_out(self._flat("bundle", flat.size), flat)
            self._widener.widen(right, flat)
        right = right.reshape(items, k, n)
        total = self._flat("part", len(left) * n).reshape(-1, n)
        if all(count == rows for count in groups):
            np.matmul(left.reshape(items, rows, k), right, out=total.reshape(items, rows, n))
        else:
            bounds = itertools.pairwise(itertools.accumulate(groups, initial=0))
            for (first, end), item in zip(bounds, right, strict=True):
                np.matmul(left[first:end], item, out=total[first:end])
        return total.astype(INT32) if self._is_integer else total
