"""Converting the operands of a generated matmul to cells, as the strips and blocks of `tiles`."""

from __future__ import annotations

import functools
import operator

import attrs

from catlass_py.codegen.llvm.ir.scalars import Int, counting
from catlass_py.codegen.llvm.ir.vectors import I32, Code, Vec
from catlass_py.codegen.llvm.matmul.dots import CELL_BYTES
from catlass_py.codegen.llvm.matmul.reading import Reader, Source
from catlass_py.codegen.llvm.matmul.tiles import PITCH, Tiling


@attrs.frozen
class Packer:
    """Writes the functions that pack one operand."""

    tiling: Tiling
    reader: Reader

    def _elements(self, code: Code, source: Source, left: Int) -> Vec:
        """A vector along the dense axis, as parts of cells. Past `left` it is zero."""
        return self.tiling.dot.element(*self.reader.read(code, source, left))

    def strip(self, height: int, source: Source, lines: Int, depth: Int, strip: Int) -> None:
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
            counting(code, cells, code.lanes) as first,
            counting(code, cols, tiling.cols) as col,
            counting(code, code.lanes) as within,
        ):
            cell, parts = first + within, []
            for part in range(group):
                k = cell * group + part
                left = (k < depth).choose(cols - col, 0)
                x = self._elements(wide, source.moved(col, k), left)
                parts.append(x.to("zext", I32) << 32 // group * part)
            packed = tiling.dot.of_b(functools.reduce(operator.or_, parts))
            tiling.in_block(block, cells, cell, col).store(packed)

    def _transposed_block(
        self, source: Source, cols: Int, depth: Int, block: Int, strip: Int
    ) -> None:
        """A vector's worth of columns at a time: into `strip`, and from there square by square."""
        code, tiling = block.code, self.tiling
        cells = depth.ceil_div(tiling.dot.group)
        with counting(code, cols.ceil_div(tiling.cols) * tiling.cols, code.lanes) as col:
            self.strip(code.lanes, source.moved(col), cols - col, depth, strip)
            with counting(code, cells, code.lanes) as cell:
                corner, target = strip + cell * CELL_BYTES, tiling.in_block(block, cells, cell, col)
                square = [(corner + row * PITCH).load(I32) for row in range(code.lanes)]
                for row, x in enumerate(_transposed(square)):
                    (target + row * tiling.cols * CELL_BYTES).store(tiling.dot.of_b(x))


def _transposed(rows: list[Vec]) -> list[Vec]:
    """Interleaves the upper rows with the lower ones, once for each bit of a lane's number."""
    count, half = len(rows), len(rows) // 2
    orders = [[at + lane // 2 + lane % 2 * count for lane in range(count)] for at in (0, half)]
    for _ in range(count.bit_length() - 1):
        pairs = zip(rows[:half], rows[half:], strict=True)
        rows = [upper.shuffle(order, lower) for upper, lower in pairs for order in orders]
    return rows
