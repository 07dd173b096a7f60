"""Converting the operands of a generated matmul to cells, as the strips and blocks of `tiles`.

A CPU does not foresee the jump from one row to the next, so the loops fetch a few rows ahead.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import attrs

from catlass_py.codegen.llvm.ir.scalars import Int, any_lane, counting, when
from catlass_py.codegen.llvm.ir.vectors import I32, Code, Vec
from catlass_py.codegen.llvm.matmul.dots import CELL_BYTES, PairDot
from catlass_py.codegen.llvm.matmul.prefetching import CACHE_LINE
from catlass_py.codegen.llvm.matmul.reading import Reader, Source
from catlass_py.codegen.llvm.matmul.tiles import CELLS_AT_ONCE, PITCH, TILE_ROWS, Tiling
from catlass_py.device.formats import BFLOAT16

_LINES_AHEAD = 4
_NARROWEST_READ = 16  # Elements. Narrow types are decoded in 16 bits, and so many fill a vector.


class Order(NamedTuple):
    """What to pack, and where."""

    source: Source
    lines: Int
    depth: Int
    target: Int
    tiny: Int
    """A word that becomes 1 if some number is too small for the dot product."""


@attrs.frozen
class Packer:
    """Writes the functions that pack one operand."""

    tiling: Tiling
    reader: Reader

    @property
    def fears_tiny(self) -> bool:
        multiplied = self.reader.widen or self.reader.format
        return isinstance(self.tiling.dot, PairDot) and multiplied.dtype == BFLOAT16

    @property
    def panel_rows(self) -> int:
        """The rows of A that are packed at once: whole strips, and if need be whole vectors."""
        return TILE_ROWS if self.reader.runs_along_k else math.lcm(TILE_ROWS, self.tiling.lanes)

    def panel(self, order: Order) -> None:
        if self.reader.runs_along_k:
            self._strip(TILE_ROWS, order)
        else:
            self._transposed_panel(order)

    def block(self, order: Order, spare_strip: Int) -> None:
        if self.reader.runs_along_k:
            self._transposed_block(order, spare_strip)
        else:
            self._block(order)

    def _elements(self, code: Code, source: Source, left: Int, tiny: Int) -> Vec:
        """A vector along the dense axis, as parts of cells. Past `left` it is zero."""
        if isinstance(self.tiling.dot, PairDot) and self.reader.is_small_float:
            return self.reader.look_up(code, source, left)
        x = self.tiling.dot.element(*self.reader.read(code, source, left))
        if self.fears_tiny:
            # One below the magnitude, which sends zeros to the top.
            with when(any_lane((x - 1 & 0x7FFF) < PairDot.SAFE), is_rare=True):
                tiny.set_word(1)
        return x

    def _cells(self, code: Code, order: Order, line: Int, cell: Int) -> Vec:
        """A cell for each of some lines that lie side by side."""
        group, parts = self.tiling.dot.group, []
        for part in range(group):
            k = cell * group + part
            left = (k < order.depth).choose(order.lines - line, 0)
            parts.append(self._elements(code, order.source.moved(line, k), left, order.tiny))
        while len(parts) > 1:
            parts = [_paired(*pair) for pair in zip(parts[::2], parts[1::2], strict=True)]
        return parts[0]

    def _transposed_panel(self, order: Order) -> None:
        """Square by square, each of which is first gathered where it will lie."""
        code = order.target.code
        height = (order.lines.ceil_div(TILE_ROWS) * TILE_ROWS).at_most(self.panel_rows)
        with (
            counting(code, order.depth.ceil_div(self.tiling.dot.group), code.lanes) as first,
            counting(code, height, code.lanes) as top,
        ):
            corner = order.target + top * PITCH + first * CELL_BYTES
            with counting(code, code.lanes) as within:
                (corner + within * PITCH).store(self._cells(code, order, top, first + within))
            for row, x in enumerate(_transposed(corner)):
                (corner + row * PITCH).store(x)

    def _strip(self, height: int, order: Order) -> None:
        """Fill `height` rows of a strip from lines that run along K."""
        source, lines, depth, strip, tiny = order
        code, group = strip.code, self.tiling.dot.group
        wide = code.with_lanes(max(code.lanes * group, _NARROWEST_READ))
        with counting(code, height) as row:
            length = (row < lines).choose(depth, 0)
            start, packed = source.moved(lines=row), strip + row * PITCH
            with counting(code, depth, wide.lanes) as k:
                self.reader.address(source.moved(row + _LINES_AHEAD, k)).prefetch()
                x = self._elements(wide, start.moved(k=k), length - k, tiny)
                (packed + k * (CELL_BYTES // group)).store(x)

    def _block(self, order: Order) -> None:
        """A few rows at a time, so that both reads and writes come in runs."""
        code, tiling, group = order.target.code, self.tiling, self.tiling.dot.group
        wide, cells = code.with_lanes(tiling.cols), order.depth.ceil_div(group)
        with (
            counting(code, cells, CELLS_AT_ONCE) as first,
            counting(code, order.lines, tiling.cols) as col,
            counting(code, CELLS_AT_ONCE) as within,
        ):
            cell = first + within
            for part in range(group):
                later = order.source.moved(col, (cell + CELLS_AT_ONCE) * group + part)
                for line in range(0, tiling.cols * self.reader.bits // 8, CACHE_LINE):
                    (self.reader.address(later) + line).prefetch()
            packed = tiling.dot.of_b(self._cells(wide, order, col, cell))
            tiling.in_block(order.target, cells, cell, col).store(packed)

    def _transposed_block(self, order: Order, strip: Int) -> None:
        """A vector's worth of columns at a time: into `strip`, and from there square by square."""
        source, cols, depth, block, tiny = order
        code, tiling = block.code, self.tiling
        cells = depth.ceil_div(tiling.dot.group)
        with counting(code, cols.ceil_div(tiling.cols) * tiling.cols, code.lanes) as col:
            self._strip(code.lanes, Order(source.moved(col), cols - col, depth, strip, tiny))
            with counting(code, cells, code.lanes) as cell:
                corner, target = strip + cell * CELL_BYTES, tiling.in_block(block, cells, cell, col)
                for row, x in enumerate(_transposed(corner)):
                    (target + row * tiling.row_bytes).store(tiling.dot.of_b(x))


def _paired(low: Vec, high: Vec) -> Vec:
    """Lanes of twice the width."""
    code, kind = low.code, f"i{2 * low.width}"
    both = low.shuffle([at // 2 + at % 2 * code.lanes for at in range(2 * code.lanes)], high)
    return both.regrouped(kind, code.lanes)


def _transposed(corner: Int) -> list[Vec]:
    """The columns of a square of cells in a strip.

    For each bit of a lane's number, rows that differ in it trade the lanes that differ in it.
    Unlike interleaving, that seldom crosses the 128-bit halves of a register.
    """
    count = corner.code.lanes
    rows = [(corner + row * PITCH).load(I32) for row in range(count)]
    for bit in (1 << place for place in range(count.bit_length() - 1)):
        kept = [lane - bit + count if lane & bit else lane for lane in range(count)]
        rows = [
            rows[row & ~bit].shuffle([lane + (row & bit) for lane in kept], rows[row | bit])
            for row in range(count)
        ]
    return rows
