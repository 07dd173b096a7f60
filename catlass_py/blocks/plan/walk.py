"""How the two vector sub-blocks cut a block into tiles."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from catlass_py._support.integers import ceil_div, round_up
from catlass_py._support.limits import MAX_TILES
from catlass_py._support.validate import whole_number
from catlass_py.device.arch import SUB_BLOCKS
from catlass_py.device.cube import LANE_ALIGNMENT
from catlass_py.epilogue.graph.ub_plan import BUFFER_SETS, as_compute_length


class WalkTile(NamedTuple):
    """One tile. `row` and `col` count from the block's corner."""

    row: int
    col: int
    rows: int
    cols: int
    aligned_cols: int
    buffer_index: int


def sub_block_rows(rows: int) -> tuple[range, ...]:
    """The rows of a block that each sub-block takes."""
    first = ceil_div(rows, SUB_BLOCKS)
    return range(first), range(first, rows)


def walk_block(rows: int, cols: int, compute_length: int) -> tuple[list[WalkTile], ...]:
    """For each of the two sub-blocks, its tiles of a `rows` × `cols` block, in order."""
    rows, cols = whole_number("rows", rows), whole_number("cols", cols)
    length = as_compute_length(compute_length)
    band_rows = max(length // round_up(max(cols, 1), LANE_ALIGNMENT), 1)
    whole_number("The tile count", rows // band_rows * ceil_div(cols, length), most=MAX_TILES)

    def walk(own: range) -> Iterator[WalkTile]:
        # The set changes from band to band, so the pieces of a cut row all use the same one.
        for band, row in enumerate(own[::band_rows] if cols else ()):
            for col in range(0, cols, length):
                height, width = min(band_rows, own.stop - row), min(length, cols - col)
                aligned = round_up(width, LANE_ALIGNMENT)
                yield WalkTile(row, col, height, width, aligned, band % BUFFER_SETS)

    return tuple(list(walk(own)) for own in sub_block_rows(rows))
