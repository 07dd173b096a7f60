"""The heart of a generated matmul: how its operands are laid out, and multiplying a tile.

A *tile* is the part of the accumulator that stays in registers: `TILE_ROWS` rows of a few vectors.
A *strip* is that many rows of A as cells, `PITCH` bytes apart. A *block* is a part of B as cells:
tile after tile, each with one row of a tile's width for every cell along K. Both are padded with
zeros, so a tile has no edge cases.
"""

from __future__ import annotations

import enum
import operator
from typing import NamedTuple

import attrs

from catlass_py.codegen.llvm.ir.scalars import Int, counting, when
from catlass_py.codegen.llvm.ir.vectors import FLOAT, I32, Vec
from catlass_py.codegen.llvm.matmul.dots import CELL_BYTES, FloatDot, QuadDot
from catlass_py.codegen.llvm.matmul.prefetching import CACHE_LINE, Turns

TILE_ROWS = 6
MOST_CELLS = 1024
"""Along K, in one strip or block."""
STARTS = MOST_CELLS * CELL_BYTES
"""After a row's cells comes what its sums start at, for each run of K that is summed apart."""
PITCH = STARTS + CACHE_LINE
MOST_RUNS = CACHE_LINE // CELL_BYTES


class Scales(enum.Enum):
    """Which scales apply after the cube. They are float32, as (M, runs) and (runs, N)."""

    NONE = enum.auto()
    WHOLE = enum.auto()
    """One for all of K, which applies to the finished sum."""
    BLOCKS = enum.auto()
    """One for each run of K, which applies to that run's product."""


class Step(NamedTuple):
    """`result`, with rows `stride` apart, becomes the dense tile `earlier` plus a product."""

    strip: Int
    starts: Int
    tile: Int
    cells: Int
    earlier: Int
    """Zero if there is none."""
    result: Int
    stride: Int
    a_scales: Int
    a_scale_stride: Int
    b_scales: Int

    def scaled(self, x: Vec, row: int, offset: int) -> Vec:
        of_row = (self.a_scales + self.a_scale_stride * row).broadcast(FLOAT)
        x = x if x.is_float else x.to("sitofp", FLOAT)
        return x * (of_row * (self.b_scales + offset).load(FLOAT))


@attrs.frozen
class Tiling:
    """Writes the functions for one kind of dot product and one length of vector."""

    dot: FloatDot
    lanes: int

    @property
    def cols(self) -> int:
        """Of a tile. Its sums take 24 of 32 registers (AVX-512, NEON), or 12 of 16 (AVX2)."""
        return self.lanes * (4 if self.lanes == 16 else 2)

    @property
    def _vector_bytes(self) -> int:
        return self.lanes * CELL_BYTES

    @property
    def _offsets(self) -> range:
        """Of the vectors in a row of a tile."""
        return range(0, self.cols * CELL_BYTES, self._vector_bytes)

    def tile_bytes(self, cells: Int) -> Int:
        """From one tile of a block to the next. Cells are packed `lanes` at a time."""
        return cells.ceil_div(self.lanes) * (self.lanes * self.cols * CELL_BYTES)

    def in_block(self, block: Int, cells: Int, cell: Int, col: Int) -> Int:
        tile = col // self.cols
        within = (cell - tile) * self.cols + col
        return block + tile * self.tile_bytes(cells) + within * CELL_BYTES

    def note_starts(self, lanes: int, strip: Int, cells: Int, starts: Int) -> None:
        """Note for each row what takes the offset of B out of its sums, `lanes` cells at a time."""
        code = strip.code.with_lanes(lanes)
        strip = Int(code, strip.name)
        zero = code.constant(I32, 0)
        with counting(code, TILE_ROWS * PITCH, PITCH) as row:
            total = [zero]
            with counting(code, cells * CELL_BYTES, lanes * CELL_BYTES, total) as at:
                total[0] = self.dot.add(total[0], (strip + row + at).load(I32), self.dot.of_b(zero))
            (starts + row).store((-total[0].across(operator.add)).shuffle([0]))

    def multiply(self, scales: Scales, rows: Int, cols: Int, *arguments: Int) -> None:
        """Multiply a tile. The `arguments` are the fields of `Turns`, and then those of a `Step`.

        Only the first `rows` and `cols` count, so a low or narrow matrix pays for part of a tile.
        """
        split, every = len(Turns._fields), self._offsets
        turns, step = Turns(*arguments[:split]), Step(*arguments[split:])
        needed = cols.at_most(self.cols).ceil_div(self.lanes)
        is_wide, pairs = needed > len(every) // 2, rows.at_most(TILE_ROWS).ceil_div(2)
        for height in range(TILE_ROWS, 0, -2):
            with when(is_wide & pairs.equals(height // 2)):
                self._multiply(height, every, scales, turns, step)
        for halvings in range(1, len(every).bit_length()):
            offsets = every[: len(every) >> halvings]
            with when(needed.equals(len(offsets))):
                self._multiply(TILE_ROWS, offsets, scales, turns, step)

    def _multiply(
        self, height: int, offsets: range, scales: Scales, turns: Turns, step: Step
    ) -> None:
        code, kind, width = step.strip.code, self.dot.sum_kind, self.cols * CELL_BYTES
        places = [(row, offset) for row in range(height) for offset in offsets]
        sums = [
            (step.starts + row * PITCH).broadcast(kind)
            if isinstance(self.dot, QuadDot)
            else code.constant(kind, 0)
            for row, _ in places
        ]
        if scales is not Scales.NONE:
            for offset in offsets:
                (step.b_scales + offset).prefetch()
        with counting(code, step.cells, carried=sums) as cell:
            of_a, of_b = step.strip + cell * CELL_BYTES, step.tile + cell * width
            b = {offset: (of_b + offset).load(I32) for offset in offsets}
            for place, (row, offset) in enumerate(places):
                if not offset:
                    a = (of_a + row * PITCH).broadcast(I32)
                sums[place] = self.dot.add(sums[place], a, b[offset])
            turns.after(cell).fetch()
        for is_first in (True, False):
            with when(step.earlier.equals(0) if is_first else step.earlier):
                for x, (row, offset) in zip(sums, places, strict=True):
                    x = step.scaled(x, row, offset) if scales is Scales.BLOCKS else x
                    if not is_first:
                        x = (step.earlier + (row * width + offset)).load(x.kind) + x
                    x = step.scaled(x, row, offset) if scales is Scales.WHOLE else x
                    # The cube's sums start at zero, so a scale leaves none of them -0.
                    x = (
                        x + 0.0
                        if scales is Scales.WHOLE or (scales is Scales.BLOCKS and is_first)
                        else x
                    )
                    (step.result + step.stride * row + offset).store(x)
