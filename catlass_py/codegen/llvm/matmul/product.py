"""A blocked matmul that calls an epilogue's loop on each finished strip, as an LLVM module.

The entry point works through *tasks*. A task is a row of words: a `Task`, and the coordinates of
its corner, which end with its row and its column. Each array has an address, and a stride for each
coordinate. The arrays are the sums that wait between blocks, then A and B, each followed by its
scales and its offsets, and then the slots of the epilogue. Rows and columns move only in the slots.
One more task must follow the last: it is not run, but its B is fetched ahead.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

from typing_extensions import NamedTuple

from catlass_py.codegen.llvm.ir.scalars import (
    WORD_BYTES,
    Int,
    Whole,
    call,
    counting,
    define,
    when,
)
from catlass_py.codegen.llvm.ir.vectors import Code
from catlass_py.codegen.llvm.matmul.dots import CELL_BYTES, QuadDot
from catlass_py.codegen.llvm.matmul.multiplying import Multiplier, Scales, Step
from catlass_py.codegen.llvm.matmul.packing import Order, Packer
from catlass_py.codegen.llvm.matmul.prefetching import (
    Turns,
    begin_wanting,
    spread_over,
    write_want,
)
from catlass_py.codegen.llvm.matmul.reading import Source
from catlass_py.codegen.llvm.matmul.tiles import (
    PITCH,
    STARTS,
    TILE_ROWS,
)

ENTRY_POINT = "product"
Word = TypeVar("Word")
_SUMS, _A, _B, _FIRST_SLOT = 0, 1, 4, 7
_CACHED_ROWS = 96  # The sums of so few stay in the core's cache from block to block.
_STRIPS_AHEAD = 8  # Lines that are fetched earlier leave the cache again before their turn.
_SHORTEST_RUN = 8  # Cells of int8 in the shortest block that shares a scale.


class Setting(NamedTuple, Generic[Word]):
    """The first words of a call. The offsets of `Scratch` follow, and then all strides."""

    n: Word
    k: Word
    halves: Word
    """B is this many times N wide."""
    block_depth: Word
    scale_depth: Word
    a_stride: Word
    """These six are as in `Source`."""
    a_pitch: Word
    a_scale_stride: Word
    b_stride: Word
    b_pitch: Word
    b_scale_stride: Word
    sum_bytes: Word
    """Of a task's sums over the blocks so far, which lie tile after tile."""
    result_half: Word
    result_stride: Word
    sweep: Word
    """The address of the epilogue's loop."""
    rank: Word
    """The number of coordinates."""
    array_count: Word


class Task(NamedTuple, Generic[Word]):
    """The first words of a task. It runs the epilogue if it reaches the end of K."""

    rows: Word
    cols: Word
    """Of each half."""
    start: Word
    """Along K. Unless that is zero, the task adds to the sums that it finds."""
    stop: Word
    place: Word
    """The number of its sums among those that wait between blocks."""


class Scratch(NamedTuple, Generic[Word]):
    """The parts of a thread's own memory."""

    corners: Word
    """Where the current task begins in each array."""
    table: Word
    """That of the epilogue. The caller fills in all but its addresses."""
    wanted: Word
    """The addresses that a strip fetches while it multiplies. See `prefetching`."""
    tiny_a: Word
    tiny_b: Word
    """Whether what is packed holds a number too small for the dot product."""
    strip: Word
    result: Word
    """A strip of the accumulator, with the halves of a row side by side."""
    block: Word
    sums: Word
    """Unless K is split, when they are the caller's."""


class _Call(NamedTuple):
    setting: Setting[Int]
    scratch: Scratch[Int]
    addresses: Int
    strides: Int


def write_module(a: Packer, b: Packer, scales: Scales) -> str:
    def write(words: Int, addresses: Int, memory: Int, tasks: Int, count: Int) -> None:
        code, numbers = words.code, itertools.count()
        setting = Setting(*(words.word(next(numbers)) for _ in Setting._fields))
        scratch = Scratch(*(memory + words.word(next(numbers)) for _ in Scratch._fields))
        shared = _Call(setting, scratch, addresses, words + next(numbers) * WORD_BYTES)
        size = (setting.rank + len(Task._fields)) * WORD_BYTES
        with counting(code, count) as number:
            task = tasks + number * size
            _TaskWriter(a, b, scales, shared, task, task + size).write()

    module = Code(a.tiling.lanes, has_half=True)
    define(module, ENTRY_POINT, 5, write, public=True)
    return "\n".join(module.declarations.values())


class _Block(NamedTuple):
    """A step along K."""

    start: Int
    depth: Int
    cells: Int
    first_run: Int
    """The number of its first run of K that shares a scale."""
    is_last: Int
    following: Int
    """The corner in B of the block after this one."""


class _Place(NamedTuple):
    """A tile of a task: its corner, the columns that remain, its operands, and where sums go."""

    row: Int
    col: Int
    cols: Int
    tile: Int
    strip: Int
    partial: Int
    result: Int


class _TaskWriter:
    def __init__(
        self, a: Packer, b: Packer, scales: Scales, shared: _Call, task: Int, following: Int
    ) -> None:
        self._a, self._b, self._tiling, self._scales = a, b, a.tiling, scales
        self._setting, self._scratch, self._addresses, self._strides = shared
        self._task, self._following, self._code = task, following, task.code
        self._own = _task_at(task)
        self._rows, self._cols = self._own.rows, self._own.cols
        self._tiles = self._cols.ceil_div(self._tiling.cols)
        self._multiplier = Multiplier(a.tiling, a.fears_tiny or b.fears_tiny)

    def write(self) -> None:
        code, setting, tiling = self._code, self._setting, self._tiling
        next_b = self._enter(self._following)[1].moved(k=_task_at(self._following).start)
        for_next_task = self._b.reader.address(next_b)
        self._sources = _, b = self._enter(self._task)
        own = self._own
        self._sums = self._scratch.corners.word(_SUMS) + own.place * setting.sum_bytes
        with counting(code, own.stop - own.start, setting.block_depth) as done:
            start = own.start + done
            depth = (own.stop - start).at_most(setting.block_depth)
            is_last = start + depth + 1 > setting.k
            following = (start + depth < own.stop).choose(
                self._b.reader.address(b.moved(k=start + depth)), for_next_task
            )
            run = start // setting.scale_depth
            block = _Block(start, depth, depth.ceil_div(tiling.dot.group), run, is_last, following)
            self._pack_block(b, block)
            with counting(code, self._rows, TILE_ROWS) as row:
                self._multiply_strip(block, row)
                with when(is_last):
                    self._finish_strip(row, (self._rows - row).at_most(TILE_ROWS))

    def _stride(self, array: Whole, axis: Whole) -> Int:
        return self._strides.word(self._setting.rank * array + axis)

    def _row_stride(self, array: Whole) -> Int:
        return self._stride(array, self._setting.rank - 2)

    def _at_row(self, array: Whole, row: Int) -> Int:
        return self._scratch.corners.word(array) + row * self._row_stride(array)

    def _enter(self, task: Int) -> tuple[Source, Source]:
        """Find where a task begins in each array, and give that place in A and in B."""
        setting, corners, k = self._setting, self._scratch.corners, Int(self._code, "0")
        at = task + len(Task._fields) * WORD_BYTES
        with counting(self._code, self._setting.array_count) as array:
            corner = corners + array * WORD_BYTES
            corner.set_word(self._addresses.word(array))
            with counting(self._code, self._setting.rank) as axis:
                corner.set_word(corner.word() + at.word(axis) * self._stride(array, axis))
        a, b = ((corners.word(x), corners.word(x + 1), corners.word(x + 2)) for x in (_A, _B))
        row, col = at.word(setting.rank - 2), at.word(setting.rank - 1)
        return (
            Source(*a, setting.a_stride, setting.a_pitch, setting.a_scale_stride, row, k),
            Source(*b, setting.b_stride, setting.b_pitch, setting.b_scale_stride, col, k),
        )

    def _call(self, name: str, write: Callable[..., None], *arguments: Whole) -> None:
        """Inner loops get functions of their own, and so all of the registers."""
        call(define(self._code, name, len(arguments), write), *arguments)

    def _pack(self, name: str, write: Callable[..., None], order: Order, *rest: Int) -> None:
        split, words = len(order.source), (*order.source, *order[1:])

        def unpacked(*own: Int) -> None:
            write(Order(Source(*own[:split]), *own[split : len(words)]), *own[len(words) :])

        self._call(name, unpacked, *words, *rest)

    def _pack_block(self, corner: Source, block: _Block) -> None:
        setting, scratch = self._setting, self._scratch
        scratch.tiny_b.set_word(0)
        with counting(self._code, setting.halves) as half:
            source = corner.moved(half * setting.n, block.start)
            target = scratch.block + half * self._tiles * self._tiling.tile_bytes(block.cells)
            order = Order(source, self._cols, block.depth, target, scratch.tiny_b)
            self._pack("pack_block", self._b.block, order, scratch.strip)

    def _pack_strip(self, block: _Block, row: Int) -> Int:
        """Gives the strip, which may have been packed with those above it."""
        height, strips = self._a.panel_rows, self._scratch.strip
        within = row - row // height * height
        with when(within < 1):
            source, lines = self._sources[0].moved(row, block.start), self._rows - row
            self._scratch.tiny_a.set_word(0)
            order = Order(source, lines, block.depth, strips, self._scratch.tiny_a)
            self._pack("pack_panel", self._a.panel, order)
        strip = strips + within * PITCH
        if isinstance(self._tiling.dot, QuadDot):
            lanes = _SHORTEST_RUN if self._scales is Scales.BLOCKS else self._tiling.lanes
            note = functools.partial(self._tiling.note_starts, lanes)
            with self._runs(block) as (number, first, cells):
                starts = strip + STARTS + number * CELL_BYTES
                self._call("note_starts", note, strip + first * CELL_BYTES, cells, starts)
        return strip

    @contextlib.contextmanager
    def _runs(self, block: _Block) -> Iterator[tuple[Int, Int, Int]]:
        """The parts of a block that are summed apart: the number, first cell and cells of each."""
        if self._scales is not Scales.BLOCKS:
            yield Int(self._code, "0"), Int(self._code, "0"), block.cells
            return
        size = self._setting.scale_depth // self._tiling.dot.group
        with counting(self._code, block.cells.ceil_div(size)) as number:
            yield number, number * size, (block.cells - number * size).at_most(size)

    def _multiply_strip(self, block: _Block, row: Int) -> None:
        tiling, setting = self._tiling, self._setting
        strip = self._pack_strip(block, row)
        count, width = self._tiles * setting.halves, tiling.row_bytes
        sums = self._sums + row * count * width
        begin_wanting(self._scratch.wanted)
        if not self._a.reader.is_nz:
            self._prefetch_panel(block, row)
        if not self._b.reader.is_nz:
            self._prefetch_block(block, row)
        with when(block.is_last):
            self._prefetch_slots(row)
        with when((block.depth < setting.k) & (self._rows > _CACHED_ROWS)):
            size = count * width * TILE_ROWS
            self._prefetch(
                (row + TILE_ROWS < self._rows).choose(sums + size, self._sums), 0, 1, size
            )
        steps = block.cells.ceil_div(tiling.step_cells)
        turns = spread_over(self._scratch.wanted, count * steps)
        with counting(self._code, setting.halves) as half, counting(self._code, self._tiles) as at:
            number, col = half * self._tiles + at, at * tiling.cols
            partial = sums + number * (TILE_ROWS * width)
            result = self._scratch.result + half * setting.result_half + col * CELL_BYTES
            tile = self._scratch.block + number * tiling.tile_bytes(block.cells)
            place = _Place(
                row, col + half * setting.n, self._cols - col, tile, strip, partial, result
            )
            self._multiply_tile(block, place, turns.after(number * steps))

    def _multiply_tile(self, block: _Block, place: _Place, turns: Turns) -> None:
        (a, b), width = self._sources, self._tiling.row_bytes
        with self._runs(block) as (number, first, cells):
            is_last = block.is_last * (first + cells + 1 > block.cells)
            run = block.first_run + number
            step = Step(
                rows=self._rows - place.row,
                cols=place.cols,
                cells=cells,
                strip=place.strip + first * CELL_BYTES,
                starts=place.strip + STARTS + number * CELL_BYTES,
                tile=place.tile + first * width,
                has_tiny=self._scratch.tiny_a.word() | self._scratch.tiny_b.word(),
                earlier=(block.start | first).choose(place.partial, 0),
                result=is_last.choose(place.result, place.partial),
                stride=is_last.choose(self._setting.result_stride, width),
                a_scales=a.scales + (a.line + place.row) * a.scale_stride + run * CELL_BYTES,
                a_scale_stride=a.scale_stride,
                b_scales=b.scales + run * b.scale_stride + (b.line + place.col) * CELL_BYTES,
            )
            if self._scales is not Scales.WHOLE:
                later = turns.after(first // self._tiling.step_cells)
                self._multiplier.multiply(self._scales, later, step)
                return
            for scales, applies in (Scales.WHOLE, is_last), (Scales.NONE, is_last.equals(0)):
                with when(applies):
                    self._multiplier.multiply(scales, turns, step)

    def _prefetch(self, corner: Int, stride: Whole, rows: Whole, length: Whole) -> None:
        self._call("want", write_want, self._scratch.wanted, corner, stride, rows, length)

    def _next_panel(self, block: _Block, row: Int) -> Int:
        """Its corner in A. After the last one comes the first of the next block."""
        below = (row // self._a.panel_rows + 1) * self._a.panel_rows
        has_more = below < self._rows
        k = block.start + has_more.choose(0, block.depth)
        return self._a.reader.address(self._sources[0].moved(has_more.choose(below, 0), k))

    def _prefetch_panel(self, block: _Block, row: Int) -> None:
        stride, height, bits = self._setting.a_stride, self._a.panel_rows, self._a.reader.bits
        corner = self._next_panel(block, row)
        if self._a.reader.runs_along_k:
            self._prefetch(corner, stride, height, (block.depth * bits).ceil_div(8))
            return
        share = block.depth.ceil_div(height // TILE_ROWS)
        first = (row - row // height * height) // TILE_ROWS * share
        self._prefetch(corner + first * stride, stride, share, height * bits // 8)

    def _prefetch_block(self, block: _Block, row: Int) -> None:
        """Each of the last strips takes a share of the next one."""
        setting, reader = self._setting, self._b.reader
        stride, runs, elements = setting.b_stride, block.depth, self._cols
        to_half = setting.n * reader.bits // 8
        if reader.runs_along_k:
            runs, elements, to_half = elements, runs, setting.n * stride
        length = (elements * reader.bits).ceil_div(8)
        strips = self._rows.ceil_div(TILE_ROWS)
        takers = strips.at_most(_STRIPS_AHEAD)
        share = runs.ceil_div(takers)
        first = (row // TILE_ROWS + takers - strips) * share
        with when((first > -1) & (first < runs)), counting(self._code, setting.halves) as half:
            corner = block.following + half * to_half + first * stride
            self._prefetch(corner, stride, share.at_most(runs - first), length)

    def _prefetch_slots(self, row: Int) -> None:
        setting = self._setting
        with counting(self._code, setting.array_count - _FIRST_SLOT) as slot:
            array = slot + _FIRST_SLOT
            down, across = self._row_stride(array), self._stride(array, setting.rank - 1)
            with when(down * across):
                self._prefetch(self._at_row(array, row), down, TILE_ROWS, across * self._cols)

    def _finish_strip(self, row: Int, height: Int) -> None:
        setting = self._setting
        with counting(self._code, setting.array_count - _FIRST_SLOT) as slot:
            entry = self._scratch.table + slot * (2 * WORD_BYTES)
            entry.set_word(self._at_row(slot + _FIRST_SLOT, row))
        call(setting.sweep, height, self._cols, self._scratch.table)


def _task_at(address: Int) -> Task[Int]:
    return Task(*map(address.word, range(len(Task._fields))))
