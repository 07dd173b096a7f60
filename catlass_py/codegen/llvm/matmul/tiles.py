"""The heart of a generated matmul: how its operands are laid out, and multiplying a tile.

A *tile* is the part of the accumulator that stays in registers: `TILE_ROWS` rows of a few vectors.
A *strip* is that many rows of A as cells, `PITCH` bytes apart. A *block* is a part of B as cells:
tile after tile, each with one row of a tile's width for every cell along K. Both are padded with
zeros, so a tile has no edge cases.
"""

from __future__ import annotations

import operator

import attrs

from catlass_py.codegen.llvm.ir.scalars import Int, counting, when
from catlass_py.codegen.llvm.ir.vectors import FLOAT, I32
from catlass_py.codegen.llvm.matmul.dots import CELL_BYTES, FloatDot, QuadDot

CACHE_LINE = 64
TILE_ROWS = 6
MOST_CELLS = 1024
"""Along K, in one strip or block."""
STARTS = MOST_CELLS * CELL_BYTES
"""After a row's cells comes what its sums start at, for each run of K that is summed apart."""
PITCH = STARTS + CACHE_LINE
MOST_RUNS = CACHE_LINE // CELL_BYTES


@attrs.frozen
class Tiling:
    """Writes the functions for one kind of dot product and one length of vector."""

    dot: FloatDot
    lanes: int

    @property
    def cols(self) -> int:
        """Of a tile. Its sums take 24 of AVX-512's 32 registers, or 12 of 16."""
        return self.lanes * (4 if self.lanes == 16 else 2)

    @property
    def sum_bytes(self) -> int:
        """Of the sums of a tile."""
        return TILE_ROWS * self.cols * CELL_BYTES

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

    def multiply(
        self,
        cols: Int,
        strip: Int,
        starts: Int,
        tile: Int,
        cells: Int,
        earlier: Int,
        result: Int,
        stride: Int,
    ) -> None:
        """Store in `result`, with rows `stride` apart, a product plus the dense tile `earlier`.

        Only the first `cols` columns count, so a narrow matrix pays for half of a tile.
        """
        every = self._offsets
        first_half = every[: len(every) // 2]
        for offsets, is_due in (
            (every, cols > self.cols // 2),
            (first_half, cols < self.cols // 2 + 1),
        ):
            with when(is_due):
                self._multiply(offsets, strip, starts, tile, cells, earlier, result, stride)

    def _multiply(
        self,
        offsets: range,
        strip: Int,
        starts: Int,
        tile: Int,
        cells: Int,
        earlier: Int,
        result: Int,
        stride: Int,
    ) -> None:
        code, kind, width = strip.code, self.dot.sum_kind, self.cols * CELL_BYTES
        places = [(row, offset) for row in range(TILE_ROWS) for offset in offsets]
        sums = [
            (starts + row * PITCH).broadcast(kind)
            if isinstance(self.dot, QuadDot)
            else code.constant(kind, 0)
            for row, _ in places
        ]
        for line in range(0, self.sum_bytes, CACHE_LINE):
            (earlier + line).prefetch()
        with counting(code, cells, carried=sums) as cell:
            of_a, of_b = strip + cell * CELL_BYTES, tile + cell * width
            b = {offset: (of_b + offset).load(I32) for offset in offsets}
            for place, (row, offset) in enumerate(places):
                if not offset:
                    a = (of_a + row * PITCH).broadcast(I32)
                sums[place] = self.dot.add(sums[place], a, b[offset])
        for total, (row, offset) in zip(sums, places, strict=True):
            before = (earlier + (row * width + offset)).load(kind)
            (result + stride * row + offset).store(before + total)

    def add_scaled(
        self, sums: Int, of_a: Int, down: Int, of_b: Int, earlier: Int, result: Int, stride: Int
    ) -> None:
        """Store in `result` the dense tile `earlier` plus the dense `sums` times their scales.

        Those of the rows lie `down` apart from `of_a`, and those of the columns at `of_b`.
        """
        width = self.cols * CELL_BYTES
        b = {offset: (of_b + offset).load(FLOAT) for offset in self._offsets}
        for row in range(TILE_ROWS):
            a = (of_a + down * row).broadcast(FLOAT)
            for offset in self._offsets:
                x = (sums + (row * width + offset)).load(self.dot.sum_kind)
                x = x if x.is_float else x.to("sitofp", FLOAT)
                before = (earlier + (row * width + offset)).load(FLOAT)
                (result + stride * row + offset).store(before + x * (a * b[offset]))
