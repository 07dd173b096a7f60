"""A and B as a generated matmul reads them: where they lie, and with a scale for each line."""

from __future__ import annotations

import math
from typing import NamedTuple, TypeVar

import numpy as np

from catlass_py.codegen.llvm.matmul.reading import MODERATE_SCALES, Reader
from catlass_py.codegen.llvm.matmul.tiles import TILE_ROWS
from catlass_py.device.casts import cast
from catlass_py.device.cube import MX_BLOCK
from catlass_py.device.exact_casts import E8M0
from catlass_py.device.formats import FLOAT32, Array, Format, as_format
from catlass_py.device.matrices import Matrix
from catlass_py.device.mx import MxTensor
from catlass_py.device.views import PackedView, ScaledView

Fact = TypeVar("Fact")
_WIDEST_VECTOR = 64  # Elements.


class Operand(NamedTuple):
    reader: Reader
    parts: tuple[Array, ...]
    """The elements, and then any scales and any offsets."""
    steps: tuple[int, int, int]
    """The stride, the pitch and the scale stride of a `Source`."""


def for_each_part(facts: list[Fact]) -> list[Fact]:
    """One for the elements, the scales and the offsets. Those that are lacking are never read."""
    return (facts * 3)[:3]


def is_dense(array: Array, axis: int) -> bool:
    return array.shape[axis] == 1 or array.strides[axis] == array.itemsize


def dense_axis(matrix: Matrix, k_axis: int, second_half: int = 0) -> int | None:
    """Along which the machine code can read `matrix`, if any.

    A gated B is also read from the column `second_half`.
    """
    if isinstance(matrix, np.ndarray):
        if not matrix.dtype.isnative:
            return None
        return -1 if is_dense(matrix, -1) else -2 if is_dense(matrix, -2) else None
    if isinstance(matrix, MxTensor):
        dense = (x for x in (-1, -2) if is_dense(matrix.codes, x) and is_dense(matrix.scales, x))
        return next(dense, None)
    if isinstance(matrix, PackedView):
        axis = -2 if matrix.is_transposed else -1
        unit = _WIDEST_VECTOR if matrix.stored.shape[-3] > 1 else 2
        return None if matrix.cols.start or (axis != k_axis and second_half % unit) else axis
    found = dense_axis(matrix.values, k_axis, second_half)
    depth, width = matrix.block[k_axis], matrix.block[-3 - k_axis]
    # A vector along K takes one scale, and a scale for each line must not add up to the matrix.
    is_awkward = depth % MX_BLOCK if found == k_axis else depth < MX_BLOCK and width > 1
    return None if matrix.origin[k_axis] or is_awkward else found


def axis_of_a(a: Matrix) -> int | None:
    """As `dense_axis`. A task's first row need not begin a byte or a strip of a packed matrix."""
    axis, values = dense_axis(a, -1), a.values if isinstance(a, ScaledView) else a
    return None if axis == -2 and isinstance(values, PackedView) else axis


def operand_of(matrix: Matrix, format: Format, k_axis: int, axis: int, runs: int) -> Operand:
    """`axis` is the dense one. After the cube, each of so many `runs` of K has a scale."""
    across, reader = -3 - axis, Reader(format, axis == k_axis)
    if isinstance(matrix, MxTensor):
        steps = matrix.codes.strides[across], 0, matrix.scales.strides[across]
        extremes = matrix.scales.min(), matrix.scales.max()
        is_moderate = all(int(code) in MODERATE_SCALES for code in extremes)
        reader = reader._replace(scale=E8M0, scale_depth=MX_BLOCK, is_moderate=is_moderate)
        return Operand(reader, (matrix.codes, matrix.scales), steps)
    values, pitch = matrix.values if isinstance(matrix, ScaledView) else matrix, 0
    if isinstance(values, PackedView):
        is_nz, pitch = values.stored.shape[-3] > 1, values.stored.strides[-3]
        reader = reader._replace(is_paired=format.bits == 4, is_nz=is_nz)
        first_strip = values.stored[..., 0, :, :]
        values = first_strip.swapaxes(-1, -2) if values.is_transposed else first_strip
    scales, scale_stride = [], 0
    if isinstance(matrix, ScaledView) and matrix.widen is not None:
        scales = _for_prologue(matrix, k_axis, axis)
        scale_stride = scales[0].shape[axis] * scales[0].itemsize
        reader = reader._replace(
            scale=as_format(scales[0].dtype),
            scale_depth=matrix.block[k_axis],
            has_offset=matrix.offset is not None,
            widen=as_format(matrix.widen),
        )
    elif runs:
        scales = [_after_cube(matrix, k_axis, runs)]
        scale_stride = scales[0].shape[-1] * FLOAT32.itemsize
    return Operand(reader, (values, *scales), (values.strides[across], pitch, scale_stride))


def _for_prologue(matrix: ScaledView, k_axis: int, axis: int) -> list[Array]:
    """Scales and offsets of one type, without gaps, and dense along `axis`."""
    given = [matrix.scale] if matrix.offset is None else [matrix.scale, matrix.offset]
    parts = []
    for part in given:
        own = part if given[0].dtype == given[-1].dtype else cast(part, FLOAT32)
        own = matrix.spread(own, -3 - k_axis).swapaxes(axis, -1)
        parts.append(np.ascontiguousarray(own).swapaxes(axis, -1))
    return parts


def _after_cube(matrix: Matrix, k_axis: int, runs: int) -> Array:
    """(..., M, runs) or (..., runs, N), followed by room for the tile that overhangs the last."""
    scales, shape = np.ones((), FLOAT32), list(matrix.shape[-2:])
    shape[k_axis] = runs
    if isinstance(matrix, ScaledView):
        scales = matrix.spread(cast(matrix.scale, FLOAT32), -3 - k_axis)
        shape[:0] = matrix.shape[:-2]
    size = math.prod(shape)
    result = np.zeros(size + max(TILE_ROWS * runs, _WIDEST_VECTOR), FLOAT32)[:size].reshape(shape)
    result[...] = scales
    return result
