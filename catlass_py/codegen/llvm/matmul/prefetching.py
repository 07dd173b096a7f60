"""Fetching ahead, one cache line with each step of a tile along K.

A burst of prefetches stalls the core once its miss buffers are full. So the lines that are wanted
next go into a list, and the tile's loop takes one with each cell. The list is words: where the next
address goes, where the list ends, and the addresses. Those left from earlier tiles do no harm.
"""

from __future__ import annotations

from catlass_py.codegen.llvm.ir.scalars import WORD_BYTES, Int, counting, when
from catlass_py.codegen.llvm.matmul.tiles import CACHE_LINE, MOST_CELLS

_HEAD = 2
LIST_BYTES = (_HEAD + MOST_CELLS) * WORD_BYTES


def wanted_from(wanted: Int, cell: Int) -> Int:
    return wanted + (cell + _HEAD) * WORD_BYTES


def begin_wanting(wanted: Int, cells: Int) -> None:
    """Empty the list, for a tile with so many cells."""
    wanted.set_word(wanted + _HEAD * WORD_BYTES)
    (wanted + WORD_BYTES).set_word(wanted_from(wanted, cells))


def write_want(wanted: Int, corner: Int, stride: Int, rows: Int, length: Int) -> None:
    """List a positive `length` of each row. A row that finds no room is fetched at once."""
    code, size = corner.code, length.ceil_div(CACHE_LINE) * WORD_BYTES
    first, end = wanted.word(0), wanted.word(1)
    listed = ((end - first) // size).at_most(rows)
    wanted.set_word(first + listed * size)
    with when(listed), counting(code, listed) as row, counting(code, size, WORD_BYTES) as at:
        (first + row * size + at).set_word(corner + row * stride + at * (CACHE_LINE // WORD_BYTES))
    with (
        when(listed < rows),
        counting(code, rows - listed) as row,
        counting(code, length, CACHE_LINE) as line,
    ):
        (corner + (listed + row) * stride + line).prefetch()
