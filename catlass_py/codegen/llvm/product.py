"""A blocked matmul that calls an epilogue's loop on each finished strip, as an LLVM module.

The entry point works through *tasks*. A task is a row of words: its rows, its columns (of each
half), and the coordinates of its corner, which end with its row and its column. A *view* places
an array: its address, then its stride for each coordinate. A, B and the epilogue's slots have one.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Generic, TypeVar

import attrs

from catlass_py.codegen.llvm.dots import CELL_BYTES, PairDot, QuadDot, UnpackedPairDot
from catlass_py.codegen.llvm.scalars import WORD_BYTES, Int, any_lane, call, counting, define, when
from catlass_py.codegen.llvm.tiles import CACHE_LINE, PITCH, TILE_ROWS, Tiling
from catlass_py.codegen.llvm.vectors import I16, Code
from catlass_py.device.formats import BFLOAT16, DType

ENTRY_POINT = "product"
Word = TypeVar("Word")
_A, _B, _FIRST_SLOT = range(3)


@attrs.frozen
class Setting(Generic[Word]):
    """What all tasks of a thread share: a word for each field."""

    k: Word
    block_depth: Word
    b_stride: Word
    """Along whichever axis of B is not dense."""
    halves: Word
    half_offset: Word
    """Bytes from a column of B to its partner in the second half."""
    rank: Word
    """The number of coordinates."""
    view_count: Word
    views: Word
    sweep: Word
    table: Word
    """That of `sweep`. Its addresses are overwritten for each strip."""
    corners: Word
    """Room for an address for each view."""
    strip: Word
    block: Word
    partial: Word
    """Room for a task's sums over the blocks so far, tile after tile. One block needs none."""
    zeros: Word
    """A tile of them."""
    result: Word
    """Room for a strip of the accumulator, with the halves of a row side by side."""
    result_half: Word
    result_stride: Word


def write_module(tiling: Tiling, a: DType, b: DType, b_is_transposed: bool) -> str:
    def write(setting: Int, tasks: Int, count: Int) -> None:
        words = Setting(*map(setting.word, range(len(attrs.fields(Setting)))))
        with counting(setting.code, count) as number:
            task = tasks + number * (words.rank + 2) * WORD_BYTES
            _TaskWriter(tiling, a, b, b_is_transposed, words, task).write()

    module = Code(tiling.lanes, has_half=True)
    define(module, ENTRY_POINT, write, public=True)
    return "\n".join(module.declarations.values())


class _TaskWriter:
    def __init__(
        self,
        tiling: Tiling,
        a: DType,
        b: DType,
        b_is_transposed: bool,
        setting: Setting[Int],
        task: Int,
    ) -> None:
        self._tiling, self._a, self._b, self._b_is_transposed = tiling, a, b, b_is_transposed
        self._setting, self._task, self._code = setting, task, task.code
        self._rows, self._cols = task.word(0), task.word(1)
        self._tiles = self._cols.ceil_div(tiling.cols)
        self._fears_tiny = isinstance(tiling.dot, PairDot) and a == BFLOAT16

    def write(self) -> None:
        code, setting = self._code, self._setting
        self._find_corners()
        with counting(code, setting.k, setting.block_depth) as start:
            depth = (setting.k - start).at_most(setting.block_depth)
            cells = depth.ceil_div(self._tiling.dot.group)
            is_last = start + setting.block_depth + 1 > setting.k
            self._pack_block(start, depth, cells)
            multiply = self._multiplier(self._tiling)
            if self._fears_tiny:
                multiply = self._guarded(
                    multiply,
                    setting.block,
                    self._tiles * setting.halves,
                    self._tiling.tile_bytes(cells),
                    cells * (self._tiling.cols * CELL_BYTES),
                )
            with counting(code, self._rows, TILE_ROWS) as row:
                height = (self._rows - row).at_most(TILE_ROWS)
                self._multiply_strip(multiply, row, height, start, depth, is_last)
                with when(is_last):
                    self._finish_strip(row, height)

    def _view(self, view: Int | int) -> Int:
        return self._setting.views + (self._setting.rank + 1) * view * WORD_BYTES

    def _row_stride(self, view: Int | int) -> Int:
        return self._view(view).word(self._setting.rank - 1)

    def _at_row(self, view: Int | int, row: Int) -> Int:
        return self._setting.corners.word(view) + row * self._row_stride(view)

    def _find_corners(self) -> None:
        setting = self._setting
        with counting(self._code, setting.view_count) as number:
            view, corner = self._view(number), setting.corners + number * WORD_BYTES
            corner.set_word(view.word())
            with counting(self._code, setting.rank) as axis:
                corner.set_word(corner.word() + self._task.word(axis + 2) * view.word(axis + 1))

    def _function(self, name: str, write: Callable[..., None], *arguments: Int) -> None:
        """Inner loops get functions of their own, and so all of the registers."""
        call(define(self._code, name, write), *arguments)

    def _pack_block(self, start: Int, depth: Int, cells: Int) -> None:
        tiling, setting = self._tiling, self._setting
        k_stride = self._b.itemsize if self._b_is_transposed else setting.b_stride
        with counting(self._code, setting.halves) as half:
            source = setting.corners.word(_B) + start * k_stride + half * setting.half_offset
            block = setting.block + half * self._tiles * tiling.tile_bytes(cells)
            arguments = [source, setting.b_stride, self._cols, depth, block]
            if self._b_is_transposed:
                write = functools.partial(tiling.pack_transposed_block, self._b)
                arguments.append(setting.strip)
            else:
                write = functools.partial(tiling.pack_block, self._b)
            self._function("pack_block", write, *arguments)

    def _multiplier(self, tiling: Tiling) -> Int:
        return define(self._code, f"multiply.{type(tiling.dot).__name__}", tiling.multiply)

    def _guarded(
        self, multiply: Int, start: Int, rows: Int | int, stride: Int | int, length: Int
    ) -> Int:
        """`multiply`, or its stand-in if these rows of cells hold a number too small for it."""
        pairs = self._code.with_lanes(2 * self._code.lanes)
        least = [pairs.constant(I16, PairDot.SAFE)]
        with contextlib.ExitStack() as loops:
            first = start + loops.enter_context(counting(pairs, rows, 1, least)) * stride
            at = loops.enter_context(counting(pairs, length, 2 * pairs.lanes, least))
            # One below the magnitude, which sends zeros to the top.
            least[0] = least[0].at_most((at + first).load(I16) - 1 & 0x7FFF)
        careful = self._multiplier(attrs.evolve(self._tiling, dot=UnpackedPairDot()))
        return any_lane(least[0] < PairDot.SAFE).choose(careful, multiply)

    def _multiply_strip(
        self, multiply: Int, row: Int, height: Int, start: Int, depth: Int, is_last: Int
    ) -> None:
        code, tiling, setting = self._code, self._tiling, self._setting
        cells, stride = depth.ceil_div(tiling.dot.group), self._row_stride(_A)
        source = self._at_row(_A, row) + start * self._a.itemsize
        write = functools.partial(tiling.pack_rows, self._a, TILE_ROWS)
        self._function("pack_strip", write, source, stride, height, depth, setting.strip)
        if isinstance(tiling.dot, QuadDot):
            self._function("note_starts", tiling.note_starts, setting.strip, cells)
        if self._fears_tiny:
            multiply = self._guarded(multiply, setting.strip, TILE_ROWS, PITCH, cells * CELL_BYTES)
        count, width = self._tiles * setting.halves, tiling.cols * CELL_BYTES
        share = (depth * self._a.itemsize).ceil_div(count * CACHE_LINE) * CACHE_LINE
        with counting(code, count) as number:
            half = number // self._tiles
            tile = number - half * self._tiles
            with when(number * share < depth * self._a.itemsize):
                _prefetch(source + stride * TILE_ROWS + number * share, stride, share)
            with when(is_last):
                self._prefetch_slots(row, tile * tiling.cols)
            partial = setting.partial + (row * count + number * TILE_ROWS) * width
            result = setting.result + half * setting.result_half + tile * width
            call(
                multiply,
                setting.strip,
                setting.block + number * tiling.tile_bytes(cells),
                cells,
                start.choose(partial, setting.zeros),
                is_last.choose(result, partial),
                is_last.choose(setting.result_stride, width),
            )

    def _prefetch_slots(self, row: Int, col: Int) -> None:
        """Let the memory of the epilogue arrive while a tile is multiplied."""
        setting = self._setting
        with counting(self._code, setting.view_count - _FIRST_SLOT) as slot:
            view = slot + _FIRST_SLOT
            down, across = self._row_stride(view), self._view(view).word(setting.rank)
            with when(down * across):
                _prefetch(self._at_row(view, row) + col * across, down, across * self._tiling.cols)

    def _finish_strip(self, row: Int, height: Int) -> None:
        setting = self._setting
        with counting(self._code, setting.view_count - _FIRST_SLOT) as slot:
            entry = setting.table + slot * (2 * WORD_BYTES)
            entry.set_word(self._at_row(slot + _FIRST_SLOT, row))
        call(setting.sweep, height, self._cols, setting.table)


def _prefetch(address: Int, stride: Int, length: Int) -> None:
    with counting(address.code, length, CACHE_LINE) as line:
        for row in range(TILE_ROWS):
            (address + line + stride * row).prefetch()
