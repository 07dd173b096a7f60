"""Operands of any cube type as the float32 matrices that BLAS takes."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math

import numpy as np

from catlass_py._support.integers import ceil_div
from catlass_py.codegen.backends import Kernel, compile_loop
from catlass_py.codegen.loop import Apply, Convert, Load, Loop, Parameter, Store, Value
from catlass_py.device.arch import Arch
from catlass_py.device.casts import cast_into, decode, round_to_hf32
from catlass_py.device.cube import MX_BLOCK
from catlass_py.device.formats import ELEMENT_TYPES, FLOAT32, INT8, Array, DType, Format
from catlass_py.device.instructions import INSTRUCTIONS
from catlass_py.device.matrices import Matrix, parts_of
from catlass_py.device.mx import MxTensor
from catlass_py.device.rounding import RoundMode
from catlass_py.device.views import PackedView, ScaledView
from catlass_py.host.work import split
from catlass_py.host.workers import run_batches

_TEMPORARY_ELEMENTS = 64 * 1024
_FP4_SIGN = 8
_CACHE_LINE = 64
_SHARED_ELEMENTS = 256 * 1024  # That a thread converts at a time.


def aligned_empty(count: int, dtype: DType) -> Array:
    """Flat memory that starts on a cache line, so that no vector straddles two."""
    memory = np.empty(count + _CACHE_LINE // dtype.itemsize, dtype)
    start = -memory.ctypes.data % _CACHE_LINE // dtype.itemsize
    return memory[start : start + count]


def is_column_major(matrix: Matrix) -> bool:
    if isinstance(matrix, ScaledView):
        matrix = matrix.values
    if isinstance(matrix, PackedView):
        return matrix.is_transposed
    elements = parts_of(matrix)[0]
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
        if not isinstance(matrix, np.ndarray) or matrix.dtype != FLOAT32 or self._hf32_arch:
            return False
        flags = matrix.flags
        if not flags.aligned or flags.forc:
            return bool(flags.aligned)
        (rows, cols), (down, across) = matrix.shape, matrix.strides
        return (across == 4 and down >= 4 * cols) or (down == 4 and across >= 4 * rows)

    def widened(self, matrix: Matrix, threads: int = 1) -> Array:
        """A float32 copy, which several threads make together."""
        result = out = lay_out(aligned_empty(math.prod(matrix.shape), FLOAT32), matrix)
        if is_column_major(matrix):
            out, matrix = out.T, matrix.T

        def widen(rows: slice) -> None:
            with np.errstate(all="ignore"):
                self.widen(out[rows], matrix[rows])

        strips = split(len(out), ceil_div(_SHARED_ELEMENTS, max(out.shape[1], 1)))
        run_batches([[rows] for rows in strips], lambda: contextlib.nullcontext(widen), threads)
        return result

    def widen(self, out: Array, matrix: Matrix) -> None:
        """Fill `out`, which has the layout that `lay_out` gives."""
        if not out.size:
            return
        if is_column_major(matrix):
            out, matrix = out.T, matrix.T
        if not isinstance(matrix, np.ndarray) or self._hf32_arch:
            for rows in split(len(out), ceil_div(_TEMPORARY_ELEMENTS, out.shape[1])):
                self._widen_through_temporary(out[rows], matrix[rows])
        elif self._backend == "llvm" and matrix.dtype in ELEMENT_TYPES:
            _conversion(matrix.dtype).run(len(out), out.shape[1], (matrix, out), ())
        else:
            cast_into(out, matrix, RoundMode.NONE, None)

    def _widen_through_temporary(self, out: Array, matrix: Matrix) -> None:
        if self._hf32_arch:
            values = matrix if isinstance(matrix, np.ndarray) else matrix.dequantize()
            out[...] = round_to_hf32(values, self._hf32_arch)
        elif isinstance(matrix, MxTensor) and self._backend == "llvm":
            kernel, numbers = _dequantisation(matrix.format)
            codes = matrix.codes.view(kernel.loop.values[0].dtype)
            kernel.run(len(out), out.shape[1], (codes, _scale_of_each(matrix), out), numbers)
        elif not isinstance(matrix, np.ndarray):
            out[...] = matrix.dequantize()


def _scale_of_each(matrix: MxTensor) -> Array:
    """The scale of each element, as float32."""
    scales = decode(matrix.scales, "float8_e8m0fnu")
    blocks = np.expand_dims(scales, matrix.axis)
    shape = list(blocks.shape)
    shape[matrix.axis] = MX_BLOCK
    spread = np.empty(shape, FLOAT32)
    spread[...] = blocks
    rows, cols = matrix.shape
    return (spread.reshape(rows, -1) if matrix.axis == -1 else spread.reshape(-1, cols))[
        :rows, :cols
    ]


@functools.cache
def _conversion(dtype: DType) -> Kernel:
    return compile_loop(Loop((Load(dtype, 0), Convert(FLOAT32, 0)), (Store(1, 1),)), "llvm")


@functools.cache
def _dequantisation(format: Format) -> tuple[Kernel, list[np.generic]]:
    """A kernel on the slots (codes, scales, out), and its parameters."""
    values: list[Value] = [Load(format.dtype if format.bits == 8 else INT8, 0), Convert(FLOAT32, 0)]
    numbers: list[np.generic] = []

    def add(value: Value) -> int:
        values.append(value)
        return len(values) - 1

    def apply(name: str, *operands: int) -> int:
        return add(Apply(FLOAT32, INSTRUCTIONS[name], operands))

    def number(value: float) -> int:
        numbers.append(np.float32(value))
        return add(Parameter(FLOAT32, len(numbers) - 1))

    element = code = 1
    if format.bits == 4:
        is_negative = apply("compare_ge", code, number(_FP4_SIGN))
        index = apply("sub", code, apply("muls", is_negative, number(_FP4_SIGN)))
        # The gaps between magnitudes never shrink, so the highest of their chords is the value.
        magnitudes = decode(np.arange(_FP4_SIGN), format).tolist()
        chords = {
            high - low: low - (high - low) * at
            for at, (low, high) in enumerate(itertools.pairwise(magnitudes))
        }
        lines = [
            apply("adds", apply("muls", index, number(slope)), number(start))
            for slope, start in chords.items()
        ]
        size = functools.reduce(functools.partial(apply, "max"), lines)
        element = apply("select", is_negative, apply("muls", size, number(-1)), size)
    result = apply("mul", element, add(Load(FLOAT32, 1)))
    return compile_loop(Loop(tuple(values), (Store(2, result),)), "llvm"), numbers
