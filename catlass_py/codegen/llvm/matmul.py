"""Calling a generated matmul."""

from __future__ import annotations

import ctypes
import functools
import itertools
import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple

import attrs
import numpy as np

from catlass_py._support.integers import ceil_div, round_up
from catlass_py.codegen.llvm.dots import CELL_BYTES, dot_for
from catlass_py.codegen.llvm.jit import MachineCode, Target
from catlass_py.codegen.llvm.kernel import LlvmKernel
from catlass_py.codegen.llvm.packing import Packer
from catlass_py.codegen.llvm.product import ENTRY_POINT, Setting, write_module
from catlass_py.codegen.llvm.scalars import WORD_BYTES
from catlass_py.codegen.llvm.tiles import CACHE_LINE, PITCH, TILE_ROWS, Tiling
from catlass_py.device.cube import Operands
from catlass_py.device.formats import Array

# ctypes lets go of the GIL for the call.
_PRODUCT = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_void_p, ctypes.c_int64)
_SETTING = struct.Struct(f"{len(attrs.fields(Setting))}q")

View = Sequence[int]
"""An address, and a stride for each coordinate of a task."""


class Blocking(NamedTuple):
    """The most that a task spans, with `cols` in each half, and how much of K is packed at once."""

    rows: int
    cols: int
    depth: int


class Problem(NamedTuple):
    """A call, apart from its tasks."""

    n: int
    k: int
    halves: int
    b_stride: int
    b_scale_stride: int
    blocking: Blocking
    operands: Sequence[View]
    """Of A, its scales, B and its scales."""
    tensors: Sequence[View]
    """For the epilogue's slots after those of the accumulator."""
    epilogue: LlvmKernel
    parameters: Sequence[np.generic]


def tiling_for(operands: Operands, target: Target) -> Tiling | None:
    """How `target` multiplies these types, or None if that is left to BLAS."""
    dot = dot_for(operands, target)
    return None if dot is None else Tiling(dot, target.lanes)


class Matmul:
    """Machine code for one pair of types and one layout of B. Threads may share it."""

    def __init__(self, operands: Operands, b_is_transposed: bool, target: Target) -> None:
        tiling = tiling_for(operands, target)
        assert tiling is not None
        self._tiling = tiling
        a = Packer(tiling, operands.a, operands.mx, runs_along_k=True)
        b = Packer(tiling, operands.b, operands.mx, runs_along_k=b_is_transposed)
        self._code = MachineCode(write_module(a, b), ENTRY_POINT, target)
        self._function = _PRODUCT(self._code.address)

    def worker(self, problem: Problem) -> Callable[[Array], None]:
        """A function that runs rows of tasks, with memory of its own. Nothing is checked."""
        epilogue, halves, rank = problem.epilogue, problem.halves, len(problem.operands[0]) - 1
        half = round_up(problem.blocking.cols, self._tiling.cols) * CELL_BYTES
        stride = halves * half + CACHE_LINE
        memory, at = _allocate(self._sizes(problem, halves * half))
        accumulators = [(at["result"] + each * half, *[0] * rank) for each in range(halves)]
        by_position = [*accumulators, *problem.tensors]
        views = list(itertools.chain(*problem.operands))
        places: list[int] = []
        for slot in epilogue.slots:
            views += (view := by_position[slot.position])
            places += 0, stride if slot.position < halves else view[-2]
        table = epilogue.table(places, problem.parameters)
        ctypes.memmove(at["table"], table, len(table))
        ctypes.memmove(at["views"], struct.pack(f"{len(views)}q", *views), len(views) * WORD_BYTES)
        ctypes.memset(at["zeros"], 0, TILE_ROWS * self._tiling.cols * CELL_BYTES)
        setting = Setting(
            n=problem.n,
            k=problem.k,
            block_depth=problem.blocking.depth,
            b_stride=problem.b_stride,
            halves=halves,
            b_scale_stride=problem.b_scale_stride,
            rank=rank,
            view_count=len(views) // (rank + 1),
            sweep=epilogue.address,
            result_half=half,
            result_stride=stride,
            **at,
        )
        return functools.partial(
            self._run, _SETTING.pack(*attrs.astuple(setting, recurse=False)), memory
        )

    def _run(self, setting: bytes, memory: Array, tasks: Array) -> None:
        """`memory` is here to be kept alive."""
        self._function(setting, tasks.ctypes.data, len(tasks))

    def _sizes(self, problem: Problem, row_bytes: int) -> dict[str, int]:
        tiling, (rows, _, depth) = self._tiling, problem.blocking
        view_count = len(problem.operands) + len(problem.epilogue.slots)
        return {
            "views": view_count * len(problem.operands[0]) * WORD_BYTES,
            "corners": view_count * WORD_BYTES,
            "table": problem.epilogue.table_bytes,
            "zeros": TILE_ROWS * tiling.cols * CELL_BYTES,
            "strip": max(TILE_ROWS, tiling.lanes) * PITCH,
            "result": TILE_ROWS * (row_bytes + CACHE_LINE),
            "block": round_up(ceil_div(depth, tiling.dot.group), tiling.lanes) * row_bytes,
            "partial": round_up(rows, TILE_ROWS) * row_bytes if depth < problem.k else 0,
        }


def _allocate(sizes: dict[str, int]) -> tuple[Array, dict[str, int]]:
    """One array, and in it an address on a cache line for each size."""
    lengths = [round_up(size, CACHE_LINE) for size in sizes.values()]
    memory = np.empty(sum(lengths) + CACHE_LINE, np.uint8)
    starts = itertools.accumulate(lengths, initial=round_up(memory.ctypes.data, CACHE_LINE))
    return memory, dict(zip(sizes, starts, strict=False))


compile_matmul = functools.lru_cache(maxsize=64)(Matmul)
