"""Converting the operands of a generated matmul to cells, as the strips and blocks of `tiles`."""

from __future__ import annotations

import math

import attrs

from catlass_py.codegen.llvm.ir.scalars import Int, counting
from catlass_py.codegen.llvm.ir.vectors import I32, Code, Vec
from catlass_py.codegen.llvm.matmul.dots import CELL_BYTES, PairDot
from catlass_py.codegen.llvm.matmul.reading import Reader, Source
from catlass_py.codegen.llvm.matmul.tiles import PITCH, TILE_ROWS, Tiling

_CELLS_AT_ONCE = 4  # Along K.


@attrs.frozen
class Packer:
    """Writes the functions that pack one operand."""

    tiling: Tiling
    reader: Reader

    def _elements(self, code: Code, source: Source, left: Int) -> Vec:
        """A vector along the dense axis, as parts of cells. Past `left` it is zero."""
        if isinstance(self.tiling.dot, PairDot) and self.reader.is_small_float:
            return self.reader.look_up(code, source, left)
        return self.tiling.dot.element(*self.reader.read(code, source, left))

    def _cells(self, code: Code, source: Source, lines: Int, depth: Int) -> Vec:
        """A cell for each of some `lines` that lie side by side, and have `depth` of K left."""
        parts = [
            self._elements(code, source._replace(k=source.k + at), (depth > at).choose(lines, 0))
            for at in range(self.tiling.dot.group)
        ]
        while len(parts) > 1:
            parts = [_paired(*pair) for pair in zip(parts[::2], parts[1::2], strict=True)]
        return parts[0]

    @property
    def panel_rows(self) -> int:
        """The rows of A that are packed at once: whole strips, and if need be whole vectors."""
        return TILE_ROWS if self.reader.runs_along_k else math.lcm(TILE_ROWS, self.tiling.lanes)

    def panel(self, source: Source, lines: Int, depth: Int, strips: Int) -> None:
        if self.reader.runs_along_k:
            self._strip(TILE_ROWS, source, lines, depth, strips)
        else:
            self._transposed_panel(source, lines, depth, strips)

    def _transposed_panel(self, source: Source, lines: Int, depth: Int, strips: Int) -> None:
        """Square by square, each of which is first gathered where it will lie."""
        code, group = strips.code, self.tiling.dot.group
        height = (lines.ceil_div(TILE_ROWS) * TILE_ROWS).at_most(self.panel_rows)
        with (
            counting(code, depth.ceil_div(group), code.lanes) as first,
            counting(code, height, code.lanes) as top,
        ):
            corner = strips + top * PITCH + first * CELL_BYTES
            with counting(code, code.lanes) as within:
                k = (first + within) * group
                cells = self._cells(code, source.moved(top, k), lines - top, depth - k)
                (corner + within * PITCH).store(cells)
            for row, x in enumerate(_transposed(corner)):
                (corner + row * PITCH).store(x)

    def _strip(self, height: int, source: Source, lines: Int, depth: Int, strip: Int) -> None:
        """Fill `height` rows of `strip` from `lines` that run along K."""
        code, group = strip.code, self.tiling.dot.group
        wide = code.with_lanes(code.lanes * group)
        with counting(code, height) as row:
            length = (row < lines).choose(depth, 0)
            start, packed = source.moved(lines=row), strip + row * PITCH
            with counting(code, depth, wide.lanes) as k:
                x = self._elements(wide, start.moved(k=k), length - k)
                (packed + k * (CELL_BYTES // group)).store(x)

    def block(self, source: Source, cols: Int, depth: Int, block: Int, spare_strip: Int) -> None:
        if self.reader.runs_along_k:
            self._transposed_block(source, cols, depth, block, spare_strip)
        else:
            self._block(source, cols, depth, block)

    def _block(self, source: Source, cols: Int, depth: Int, block: Int) -> None:
        """A few rows at a time, so that both reads and writes come in runs."""
        code, tiling, group = block.code, self.tiling, self.tiling.dot.group
        wide, cells = code.with_lanes(tiling.cols), depth.ceil_div(group)
        with (
            counting(code, cells.ceil_div(code.lanes) * code.lanes, _CELLS_AT_ONCE) as first,
            counting(code, cols, tiling.cols) as col,
            counting(code, _CELLS_AT_ONCE) as within,
        ):
            cell = first + within
            k = cell * group
            packed = self._cells(wide, source.moved(col, k), cols - col, depth - k)
            tiling.in_block(block, cells, cell, col).store(tiling.dot.of_b(packed))

    def _transposed_block(
        self, source: Source, cols: Int, depth: Int, block: Int, strip: Int
    ) -> None:
        """A vector's worth of columns at a time: into `strip`, and from there square by square."""
        code, tiling = block.code, self.tiling
        cells = depth.ceil_div(tiling.dot.group)
        with counting(code, cols.ceil_div(tiling.cols) * tiling.cols, code.lanes) as col:
            self._strip(code.lanes, source.moved(col), cols - col, depth, strip)
            with counting(code, cells, code.lanes) as cell:
                corner, target = strip + cell * CELL_BYTES, tiling.in_block(block, cells, cell, col)
                for row, x in enumerate(_transposed(corner)):
                    (target + row * tiling.row_bytes).store(tiling.dot.of_b(x))


def _paired(low: Vec, high: Vec) -> Vec:
    """Lanes of twice the width."""
    code, kind = low.code, f"i{2 * low.width}"
    both = low.shuffle([at // 2 + at % 2 * code.lanes for at in range(2 * code.lanes)], high)
    return code.vector(kind, f"bitcast {both} to {code.type_of(kind)}")


def _transposed(corner: Int) -> list[Vec]:
    """The columns of a square of cells in a strip.

    It interleaves the upper rows with the lower ones, once for each bit of a lane's number.
    """
    rows = [(corner + row * PITCH).load(I32) for row in range(corner.code.lanes)]
    count, half = len(rows), len(rows) // 2
    orders = [[at + lane // 2 + lane % 2 * count for lane in range(count)] for at in (0, half)]
    for _ in range(count.bit_length() - 1):
        pairs = zip(rows[:half], rows[half:], strict=True)
        rows = [upper.shuffle(order, lower) for upper, lower in pairs for order in orders]
    return rows
