"""Fetching ahead, evenly behind the multiplies.

A burst of prefetches stalls the core once its miss buffers are full. So the cache lines that are
wanted next go into a list, and each step of a strip's tiles along K fetches the one whose turn it
is. The list is words: the number of addresses, and the addresses.
"""

from __future__ import annotations

from typing import NamedTuple

from catlass_py.codegen.llvm.ir.scalars import WORD_BYTES, Int, counting, when
from catlass_py.codegen.llvm.ir.vectors import I64

CACHE_LINE = 64
_AT_ONCE = 8  # Addresses that one store lists.
_MOST_LINES = 4096
LIST_BYTES = (1 + _MOST_LINES + _AT_ONCE) * WORD_BYTES
_ONE_ENTRY = 1 << 16


class Turns(NamedTuple):
    """A walk through the list. A place in it is in fixed point, so a step may be part of a line."""

    wanted: Int
    place: Int
    pace: Int

    def after(self, steps: Int) -> Turns:
        return self._replace(place=self.place + steps * self.pace)

    def fetch(self) -> None:
        self.wanted.word(self.place // _ONE_ENTRY).prefetch()


def begin_wanting(wanted: Int) -> None:
    """Empty the list. Its first address is harmless, since a walk always takes that."""
    wanted.set_word(0)
    (wanted + WORD_BYTES).set_word(wanted)


def spread_over(wanted: Int, steps: Int) -> Turns:
    """Lines beyond one for each step are left out."""
    pace = wanted.word().at_most(steps) * _ONE_ENTRY // steps
    return Turns(wanted + WORD_BYTES, Int(wanted.code, "0"), pace)


def write_want(wanted: Int, corner: Int, stride: Int, rows: Int, length: Int) -> None:
    """List a positive `length` of each row, as far as there is room."""
    code, first = corner.code.with_lanes(_AT_ONCE), wanted.word()
    lines = (length + (corner & CACHE_LINE - 1)).ceil_div(CACHE_LINE).at_most(_MOST_LINES)
    listed = ((Int(code, str(_MOST_LINES)) - first) // lines).at_most(rows)
    wanted.set_word(first + listed * lines)
    along = code.integers(range(0, _AT_ONCE * CACHE_LINE, CACHE_LINE)).to("zext", I64)
    with (
        when(listed > 0),
        counting(code, listed) as row,
        counting(code, lines, _AT_ONCE) as line,
    ):
        addresses = along + code.splat(I64, (corner + row * stride + line * CACHE_LINE).name)
        (wanted + (first + row * lines + line + 1) * WORD_BYTES).store(addresses)
