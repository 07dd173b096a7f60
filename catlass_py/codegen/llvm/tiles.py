"""The inner parts of a generated matmul: packing its operands, and multiplying a tile.

A *tile* is the part of the accumulator that stays in registers: `TILE_ROWS` rows of a few vectors.
A *strip* is that many rows of A as cells, `PITCH` bytes apart. A *block* is a part of B as cells:
tile after tile, each with one row of a tile's width for every cell along K. Both are padded with
zeros, so a tile has no edge cases.
"""

from __future__ import annotations

import functools
import operator

import attrs

from catlass_py.codegen.llvm import memory
from catlass_py.codegen.llvm.conversions import kind_of
from catlass_py.codegen.llvm.dots import CELL_BYTES, FloatDot, QuadDot
from catlass_py.codegen.llvm.scalars import Int, counting
from catlass_py.codegen.llvm.vectors import I32, Code, Vec
from catlass_py.device.formats import DType

CACHE_LINE = 64
TILE_ROWS = 6
MOST_CELLS = 1024
"""Along K, in one strip or block."""
_START = MOST_CELLS * CELL_BYTES  # After a row's cells comes the vector that its sums start at.
PITCH = _START + CACHE_LINE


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
    def _vector_bytes(self) -> int:
        return self.lanes * CELL_BYTES

    @property
    def _offsets(self) -> range:
        """Of the vectors in a row of a tile."""
        return range(0, self.cols * CELL_BYTES, self._vector_bytes)

    def _elements(self, code: Code, dtype: DType, address: Int, left: Int) -> Vec:
        return self.dot.element(
            memory.load(code, kind_of(dtype), address.pointer, left.name), dtype
        )

    def pack_rows(
        self, dtype: DType, height: int, source: Int, stride: Int, rows: Int, depth: Int, strip: Int
    ) -> None:
        """Fill `height` rows of `strip` from `rows` rows that run along K."""
        code, group = source.code, self.dot.group
        wide = code.with_lanes(self.lanes * group)
        with counting(code, height) as row:
            length = (row < rows).choose(depth, 0)
            start, packed = source + row * stride, strip + row * PITCH
            with counting(code, depth, wide.lanes) as at:
                x = self._elements(wide, dtype, start + at * dtype.itemsize, length - at)
                (packed + at * (CELL_BYTES // group)).store(x)

    def pack_block(
        self, dtype: DType, source: Int, stride: Int, cols: Int, depth: Int, block: Int
    ) -> None:
        """From a B whose rows are dense, a few at a time: both reads and writes come in runs."""
        code, group = source.code, self.dot.group
        wide, cells = code.with_lanes(self.cols), depth.ceil_div(group)
        with (
            counting(code, cells, self.lanes) as first,
            counting(code, cols, self.cols) as col,
            counting(code, self.lanes) as within,
        ):
            cell, parts = first + within, []
            for part in range(group):
                k = cell * group + part
                start = source + k * stride + col * dtype.itemsize
                x = self._elements(wide, dtype, start, (k < depth).choose(cols - col, 0))
                parts.append(x.to("zext", I32) << 32 // group * part)
            packed = self.dot.of_b(functools.reduce(operator.or_, parts))
            self._in_block(block, cells, cell, col).store(packed)

    def pack_transposed_block(
        self, dtype: DType, source: Int, stride: Int, cols: Int, depth: Int, block: Int, strip: Int
    ) -> None:
        """From a B whose columns are dense, by way of `lanes` rows of `strip`."""
        code, cells = source.code, depth.ceil_div(self.dot.group)
        with counting(code, cols.ceil_div(self.cols) * self.cols, self.lanes) as col:
            self.pack_rows(
                dtype, self.lanes, source + col * stride, stride, cols - col, depth, strip
            )
            with counting(code, cells, self.lanes) as cell:
                corner, target = strip + cell * CELL_BYTES, self._in_block(block, cells, cell, col)
                square = [(corner + row * PITCH).load(I32) for row in range(self.lanes)]
                for row, x in enumerate(_transposed(square)):
                    (target + row * self.cols * CELL_BYTES).store(self.dot.of_b(x))

    def tile_bytes(self, cells: Int) -> Int:
        """From one tile of a block to the next. Cells are packed `lanes` at a time."""
        return cells.ceil_div(self.lanes) * (self.lanes * self.cols * CELL_BYTES)

    def _in_block(self, block: Int, cells: Int, cell: Int, col: Int) -> Int:
        tile = col // self.cols
        within = (cell - tile) * self.cols + col
        return block + tile * self.tile_bytes(cells) + within * CELL_BYTES

    def note_starts(self, strip: Int, cells: Int) -> None:
        """Put after each row of a strip what takes the offset of B out of its sums."""
        code = strip.code
        zero = code.constant(I32, 0)
        with counting(code, TILE_ROWS * PITCH, PITCH) as row:
            total = [zero]
            with counting(code, cells * CELL_BYTES, self._vector_bytes, total) as at:
                total[0] = self.dot.add(total[0], (strip + row + at).load(I32), self.dot.of_b(zero))
            (strip + row + _START).store(-total[0].across(operator.add))

    def multiply(
        self, strip: Int, tile: Int, cells: Int, earlier: Int, result: Int, stride: Int
    ) -> None:
        """Store in `result`, with rows `stride` apart, a product plus the dense tile `earlier`."""
        code, kind, offsets = strip.code, self.dot.sum_kind, self._offsets
        places = [(row, offset) for row in range(TILE_ROWS) for offset in offsets]
        sums = [
            (strip + (row * PITCH + _START)).load(kind)
            if isinstance(self.dot, QuadDot)
            else code.constant(kind, 0)
            for row, _ in places
        ]
        for line in range(0, len(sums) * self._vector_bytes, CACHE_LINE):
            (earlier + line).prefetch()
        with counting(code, cells, carried=sums) as cell:
            of_a, of_b = strip + cell * CELL_BYTES, tile + cell * offsets.stop
            b = {offset: (of_b + offset).load(I32) for offset in offsets}
            for place, (row, offset) in enumerate(places):
                if not offset:
                    a = (of_a + row * PITCH).broadcast(I32)
                sums[place] = self.dot.add(sums[place], a, b[offset])
        for total, (row, offset) in zip(sums, places, strict=True):
            before = (earlier + (row * offsets.stop + offset)).load(kind)
            (result + stride * row + offset).store(before + total)


def _transposed(rows: list[Vec]) -> list[Vec]:
    """Interleaving the upper rows with the lower ones, once for each bit of a lane's number."""
    count = len(rows)
    half = count // 2
    orders = [
        [start + lane // 2 + lane % 2 * count for lane in range(count)] for start in (0, half)
    ]
    for _ in range(count.bit_length() - 1):
        pairs = zip(rows[:half], rows[half:], strict=True)
        rows = [upper.shuffle(order, lower) for upper, lower in pairs for order in orders]
    return rows
