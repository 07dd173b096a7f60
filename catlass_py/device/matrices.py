"""What an operand of the cube can be, once it is taken from a call."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import attrs
import numpy as np

from catlass_py.device.casts import cast
from catlass_py.device.formats import FLOAT32, Array
from catlass_py.device.mx import MxTensor
from catlass_py.device.views import PackedView, ScaledView

Matrix: TypeAlias = Array | MxTensor | PackedView | ScaledView
"""Each has `shape`, `ndim`, `T` and slices. Those that are no array have `dequantize()`."""


def parts_of(matrix: Matrix) -> tuple[Array, ...]:
    """The arrays behind a matrix, beginning with that of its elements."""
    if isinstance(matrix, np.ndarray):
        return (matrix,)
    if isinstance(matrix, MxTensor):
        return matrix.codes, matrix.scales
    if isinstance(matrix, PackedView):
        return (matrix.stored,)
    offsets = () if matrix.offset is None else (matrix.offset,)
    return *parts_of(matrix.values), matrix.scale, *offsets


def with_parts(matrix: Matrix, change: Callable[[Array], Array]) -> Matrix:
    """The matrix with each of its arrays replaced by an equal one."""
    if isinstance(matrix, np.ndarray):
        return change(matrix)
    if isinstance(matrix, MxTensor):
        codes, scales = change(matrix.codes), change(matrix.scales)
        is_same = codes is matrix.codes and scales is matrix.scales
        return matrix if is_same else MxTensor(codes, scales, matrix.format, matrix.axis)
    if isinstance(matrix, PackedView):
        return attrs.evolve(matrix, stored=change(matrix.stored))
    values = with_parts(matrix.values, change)
    assert isinstance(values, np.ndarray | PackedView)
    offset = None if matrix.offset is None else change(matrix.offset)
    return attrs.evolve(matrix, values=values, scale=change(matrix.scale), offset=offset)


def scaled_sum(
    a: Matrix, b: Matrix, depth: int, ks: range, multiply: Callable[[slice], Array], total: Array
) -> Array:
    """Fill `total` with the sum, over the blocks of `ks`, of the cube's product times its scales.

    A block is `depth` long. `multiply` gives the product of one, which is then overwritten.
    """
    sides = [(x, axis) for x, axis in ((a, -1), (b, -2)) if isinstance(x, ScaledView)]
    sides = [(x, axis) for x, axis in sides if x.widen is None]
    before = max((x.origin[axis] for x, axis in sides if x.block[axis] == depth), default=0)
    total.fill(0)
    start = ks.start
    while start < ks.stop and total.size:
        block = slice(start, start := min(start + depth - (start + before) % depth, ks.stop))
        product = multiply(block)
        if product.dtype != FLOAT32:
            product = cast(product, FLOAT32)
        parts = (x[:, block] if axis == -1 else x[block] for x, axis in sides)
        first, *others = (part.of_each(part.scale) for part in parts)
        product *= first * others[0] if others else first
        total += product
    return total
