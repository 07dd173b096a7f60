"""Calling a generated matmul."""

from __future__ import annotations

import ctypes
import functools
import itertools
import math
import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from catlass_py._support.integers import ceil_div, round_up
from catlass_py.codegen.llvm.ir.scalars import WORD_BYTES
from catlass_py.codegen.llvm.ir.vectors import FLOAT
from catlass_py.codegen.llvm.jit import MachineCode, Target
from catlass_py.codegen.llvm.loop.kernel import LlvmKernel
from catlass_py.codegen.llvm.matmul.dots import CELL_BYTES, dot_for
from catlass_py.codegen.llvm.matmul.multiplying import Scales
from catlass_py.codegen.llvm.matmul.packing import Packer
from catlass_py.codegen.llvm.matmul.prefetching import CACHE_LINE, LIST_BYTES
from catlass_py.codegen.llvm.matmul.product import (
    ENTRY_POINT,
    Scratch,
    Setting,
    write_module,
)
from catlass_py.codegen.llvm.matmul.tiles import CELLS_AT_ONCE, PITCH, TILE_ROWS, Tiling
from catlass_py.device.cube import Operands
from catlass_py.device.formats import FLOAT32, INT32, Array

# ctypes lets go of the GIL for the call.
_PRODUCT = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_char_p, *[ctypes.c_int64] * 3)

Strides = Sequence[int]
"""Of an array, for each coordinate of a task."""


class Blocking(NamedTuple):
    """The most that a task spans, with `cols` in each half, and how much of K is packed at once."""

    rows: int
    cols: int
    depth: int


class Layout(NamedTuple):
    """A call, apart from its addresses, its scalars and its tasks."""

    n: int
    k: int
    halves: int
    scale_depth: int | None
    """How much of K shares a scale that applies after the cube."""
    steps: tuple[int, int, int, int, int, int]
    """The stride, the pitch and the scale stride of A, and then those of B."""
    blocking: Blocking
    operands: Sequence[Strides]
    """A and B, each followed by its scales and its offsets."""
    tensors: Sequence[Strides]
    """The epilogue's slots after those of the accumulator."""


def tiling_for(operands: Operands, target: Target) -> Tiling | None:
    """How `target` multiplies these types, or None if that is left to BLAS."""
    dot = dot_for(operands, target)
    if dot is None:
        return None
    # AVX2's twelve multiplies a cell are too few to hide the work of the loop. Sums of integers
    # stay rolled, since LLVM would regroup them and run out of registers.
    unrolls = target.lanes == 8 and not target.is_arm and dot.sum_kind == FLOAT
    return Tiling(dot, target.lanes, CELLS_AT_ONCE if unrolls else 1)


@functools.lru_cache(maxsize=64)
def _compile(a: Packer, b: Packer, scales: Scales, target: Target) -> MachineCode:
    return MachineCode(write_module(a, b, scales), ENTRY_POINT, target)


class Matmul:
    """The machine code of a matmul and its epilogue, set up for a layout. Threads may share it."""

    def __init__(
        self, a: Packer, b: Packer, epilogue: LlvmKernel, layout: Layout, target: Target
    ) -> None:
        scales = Scales.NONE
        if layout.scale_depth:
            scales = Scales.BLOCKS if layout.scale_depth < layout.k else Scales.WHOLE
        self._code, self._epilogue = _compile(a, b, scales, target), epilogue
        self._function = _PRODUCT(self._code.address)
        tiling, halves, rank = a.tiling, layout.halves, len(layout.operands[0])
        half = round_up(layout.blocking.cols, tiling.cols) * CELL_BYTES
        self._sum_shape = round_up(layout.blocking.rows, TILE_ROWS), halves * half // CELL_BYTES
        is_float = scales is Scales.BLOCKS or tiling.dot.sum_kind == FLOAT
        self._sum_type = FLOAT32 if is_float else INT32
        sizes = _scratch_sizes(a, layout, epilogue, halves * half)
        *starts, self._scratch_bytes = itertools.accumulate(
            (round_up(size, CACHE_LINE) for size in sizes), initial=0
        )
        self._offsets = Scratch(*starts)
        self._accumulators = [self._offsets.result + each * half for each in range(halves)]
        result_stride = halves * half + CACHE_LINE
        by_position = [*[[0] * rank] * halves, *layout.tensors]
        strides = [[0] * rank, *layout.operands]
        self._places: list[int] = []
        for slot in epilogue.slots:
            strides.append(by_position[slot.position])
            self._places += 0, result_stride if slot.position < halves else strides[-1][-2]
        setting = Setting(
            layout.n,
            layout.k,
            halves,
            layout.blocking.depth,
            layout.scale_depth or layout.k,
            *layout.steps,
            math.prod(self._sum_shape) * CELL_BYTES,
            half,
            result_stride,
            epilogue.address,
            rank,
            len(strides),
        )
        self._setting = _words([*setting, *self._offsets, *itertools.chain(*strides)])

    def new_sums(self, *places: int) -> Array:
        """Zeros, in which tasks that share K leave their sums."""
        return np.zeros((*places, *self._sum_shape), self._sum_type)

    def worker(
        self,
        operands: Sequence[int],
        tensors: Sequence[int],
        parameters: Sequence[np.generic],
        sums: Array | None,
    ) -> Callable[[Array], None]:
        """A function, with memory of its own, that runs rows of tasks on these addresses."""
        memory = np.empty(self._scratch_bytes + CACHE_LINE, np.uint8)
        scratch = round_up(memory.ctypes.data, CACHE_LINE)
        table = self._epilogue.table(self._places, parameters)
        ctypes.memmove(scratch + self._offsets.table, table, len(table))
        by_position = [*(scratch + offset for offset in self._accumulators), *tensors]
        waiting = scratch + self._offsets.sums if sums is None else sums.ctypes.data
        addresses = [
            waiting,
            *operands,
            *(by_position[slot.position] for slot in self._epilogue.slots),
        ]
        return functools.partial(self._run, _words(addresses), memory, scratch)

    def _run(self, addresses: bytes, memory: Array, scratch: int, tasks: Array) -> None:
        """`memory` is here to keep `scratch` alive."""
        self._function(self._setting, addresses, scratch, tasks.ctypes.data, len(tasks))


def _scratch_sizes(a: Packer, layout: Layout, epilogue: LlvmKernel, row_bytes: int) -> Scratch[int]:
    (rows, _, depth), tiling = layout.blocking, a.tiling
    return Scratch(
        corners=(1 + len(layout.operands) + len(epilogue.slots)) * WORD_BYTES,
        table=epilogue.table_bytes,
        wanted=LIST_BYTES,
        tiny_a=WORD_BYTES,
        tiny_b=WORD_BYTES,
        strip=max(a.panel_rows, tiling.lanes) * PITCH,
        result=TILE_ROWS * (row_bytes + CACHE_LINE),
        block=round_up(ceil_div(depth, tiling.dot.group), tiling.lanes) * row_bytes,
        sums=round_up(rows, TILE_ROWS) * row_bytes
        if min(depth, layout.scale_depth or depth) < layout.k
        else 0,
    )


def _words(numbers: Sequence[int]) -> bytes:
    return struct.pack(f"{len(numbers)}q", *numbers)
