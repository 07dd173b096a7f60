"""How a generated matmul lays out its operands.

A *tile* is the part of the accumulator that stays in registers: `TILE_ROWS` rows of a few vectors.
A *strip* is that many rows of A as cells, `PITCH` bytes apart. A *block* is a part of B as cells:
tile after tile, each with one row of a tile's width for every cell along K. Both are padded with
zeros, so a tile has no edge cases.
"""

from __future__ import annotations

import operator

import attrs

from catlass_py.codegen.llvm.ir.scalars import Int, counting
from catlass_py.codegen.llvm.ir.vectors import I32
from catlass_py.codegen.llvm.matmul.dots import CELL_BYTES, FloatDot
from catlass_py.codegen.llvm.matmul.prefetching import CACHE_LINE

TILE_ROWS = 6
CELLS_AT_ONCE = 4
"""Along K, the fewest that are packed."""
MOST_CELLS = 1024
"""Along K, in one strip or block."""
STARTS = MOST_CELLS * CELL_BYTES
"""After a row's cells comes what its sums start at, for each run of K that is summed apart."""
PITCH = STARTS + CACHE_LINE
MOST_RUNS = CACHE_LINE // CELL_BYTES


@attrs.frozen
class Tiling:
    """For one kind of dot product and one length of vector."""

    dot: FloatDot
    lanes: int
    step_cells: int = 1
    """Along K, in one step of a tile's loop. It divides `CELLS_AT_ONCE`."""

    @property
    def cols(self) -> int:
        """Of a tile. Its sums take 24 of 32 registers (AVX-512, NEON), or 12 of 16 (AVX2)."""
        return self.lanes * (4 if self.lanes == 16 else 2)

    @property
    def row_bytes(self) -> int:
        """Of a tile of B or of sums."""
        return self.cols * CELL_BYTES

    @property
    def offsets(self) -> range:
        """Of the vectors in a row of a tile."""
        return range(0, self.row_bytes, self.lanes * CELL_BYTES)

    def tile_bytes(self, cells: Int) -> Int:
        """From one tile of a block to the next. Cells are packed `lanes` at a time."""
        return cells.ceil_div(self.lanes) * (self.lanes * self.row_bytes)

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
