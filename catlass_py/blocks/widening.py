"""Operands of any cube type as the float32 matrices that BLAS takes."""

from __future__ import annotations

import functools

import numpy as np

from catlass_py.blocks.segment import Matrix
from catlass_py.codegen.kernel import Kernel, compile_loop
from catlass_py.codegen.loop import Convert, Load, Loop, Store
from catlass_py.device.arch import Arch
from catlass_py.device.casts import cast_into, round_to_hf32
from catlass_py.device.formats import ELEMENT_TYPES, FLOAT32, Array, DType
from catlass_py.device.mx import MxTensor
from catlass_py.device.rounding import RoundMode


def elements_of(matrix: Matrix) -> Array:
    """The array that has the matrix's shape and layout."""
    return matrix.codes if isinstance(matrix, MxTensor) else matrix


def is_column_major(matrix: Matrix) -> bool:
    elements = elements_of(matrix)
    down, across = elements.strides
    if 1 in elements.shape:
        return len(elements) > 1
    return 0 < abs(down) < abs(across)


def lay_out(memory: Array, matrix: Matrix) -> Array:
    """The start of flat `memory`, in the shape and the order of `matrix`."""
    rows, cols = matrix.shape
    used = memory[: rows * cols]
    return used.reshape(cols, rows).T if is_column_major(matrix) else used.reshape(rows, cols)


class Widener:
    """Converts the operands of one plan."""

    def __init__(self, backend: str, hf32_arch: Arch | None) -> None:
        self._backend = backend
        self._hf32_arch = hf32_arch

    def is_ready(self, matrix: Matrix) -> bool:
        """Whether BLAS can read `matrix` where it lies."""
        if isinstance(matrix, MxTensor) or matrix.dtype != FLOAT32 or self._hf32_arch:
            return False
        flags = matrix.flags
        if not flags.aligned or flags.forc:
            return bool(flags.aligned)
        (rows, cols), (down, across) = matrix.shape, matrix.strides
        return (across == 4 and down >= 4 * cols) or (down == 4 and across >= 4 * rows)

    def widen(self, out: Array, matrix: Matrix) -> None:
        """Fill `out`, which has the layout that `lay_out` gives."""
        if is_column_major(matrix):
            out, matrix = out.T, matrix.T
        if isinstance(matrix, MxTensor):
            out[...] = matrix.dequantize()
        elif self._hf32_arch:
            out[...] = round_to_hf32(matrix, self._hf32_arch)
        elif self._backend == "llvm" and matrix.dtype in ELEMENT_TYPES:
            _conversion(matrix.dtype).run(len(out), out.shape[1], (matrix, out), ())
        else:
            cast_into(out, matrix, RoundMode.NONE, None)


@functools.cache
def _conversion(dtype: DType) -> Kernel:
    return compile_loop(Loop((Load(dtype, 0), Convert(FLOAT32, 0)), (Store(1, 1),)), "llvm")
