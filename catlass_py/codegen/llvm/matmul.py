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
from catlass_py.codegen.llvm.product import ENTRY_POINT, Setting, Variant, write_module
from catlass_py.codegen.llvm.scalars import WORD_BYTES
from catlass_py.codegen.llvm.tiles import CACHE_LINE, PITCH, TILE_ROWS, Tiling
from catlass_py.device.formats import Array, DType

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

    k: int
    halves: int
    half_offset: int
    b_stride: int
    blocking: Blocking
    a: View
    b: View
    tensors: Sequence[View]
    """For the epilogue's slots after those of the accumulator."""
    epilogue: LlvmKernel
    parameters: Sequence[np.generic]


def tiling_for(a: DType, b: DType, target: Target) -> Tiling | None:
    """How `target` multiplies these types, or None if that is left to BLAS."""
    dot = dot_for(a, b, target)
    return dot and Tiling(dot, target.lanes)


class Matmul:
    """Machine code for one pair of types and one layout of B. Threads may share it."""

    def __init__(self, a: DType, b: DType, b_is_transposed: bool, target: Target) -> None:
        tiling = tiling_for(a, b, target)
        assert tiling is not None
        self._tiling = tiling
        text = write_module(Variant(tiling, a, b, b_is_transposed))
        self._code = MachineCode(text, ENTRY_POINT, target)
        self._function = _PRODUCT(self._code.address)

    def worker(self, problem: Problem) -> Callable[[Array], None]:
        """A function that runs rows of tasks, with memory of its own. Nothing is checked."""
        epilogue, halves, rank = problem.epilogue, problem.halves, len(problem.a) - 1
        half = round_up(problem.blocking.cols, self._tiling.cols) * CELL_BYTES
        stride = halves * half + CACHE_LINE
        memory, at = _allocate(self._sizes(problem, halves * half))
        accumulators = [(at["result"] + each * half, *[0] * rank) for each in range(halves)]
        by_position = [*accumulators, *problem.tensors]
        views, places = [*problem.a, *problem.b], []
        for slot in epilogue.slots:
            views += (view := by_position[slot.position])
            places += 0, stride if slot.position < halves else view[-2]
        table = epilogue.table(places, problem.parameters)
        ctypes.memmove(at["table"], table, len(table))
        ctypes.memmove(at["views"], struct.pack(f"{len(views)}q", *views), len(views) * WORD_BYTES)
        ctypes.memset(at["zeros"], 0, TILE_ROWS * self._tiling.cols * CELL_BYTES)
        setting = Setting(
            k=problem.k,
            block_depth=problem.blocking.depth,
            b_stride=problem.b_stride,
            halves=halves,
            half_offset=problem.half_offset,
            rank=rank,
            view_count=2 + len(epilogue.slots),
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
        view_count = 2 + len(problem.epilogue.slots)
        return {
            "views": view_count * len(problem.a) * WORD_BYTES,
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
