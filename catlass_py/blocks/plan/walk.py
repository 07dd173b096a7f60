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
from catlass_py.epilogue.meaning.passes import tile_size
from catlass_py.scheduler.schedule import Schedule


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
    band_rows, _ = tile_size(cols, length, 1)
    whole_number("The tile count", rows // band_rows * ceil_div(cols, length), most=MAX_TILES)
    return tuple(list(walk_rows(own, cols, length)) for own in sub_block_rows(rows))


def walk_rows(own: range, cols: int, compute_length: int, span: int = 1) -> Iterator[WalkTile]:
    """One vector core's tiles of some rows. They end only at multiples of `span`."""
    band_rows, step = tile_size(cols, compute_length, span)
    # The set changes from band to band, so the pieces of a cut row all use the same one.
    for band, row in enumerate(own[::band_rows] if cols else ()):
        for col in range(0, cols, step):
            height, width = min(band_rows, own.stop - row), min(step, cols - col)
            aligned = round_up(width, LANE_ALIGNMENT)
            yield WalkTile(row, col, height, width, aligned, band % BUFFER_SETS)


def dealt_rows(schedule: Schedule, *, is_single_row: bool) -> Iterator[tuple[int, range, int]]:
    """In a later pass, each vector core with its even share of the rows of each group."""
    if is_single_row:
        yield 0, range(1), 0
        return
    counts = schedule.shape[:1] if schedule.groups is None else schedule.groups
    share, first = ceil_div(sum(counts), schedule.cores * SUB_BLOCKS), 0
    for group, count in enumerate(counts):
        end = first + count
        while first < end:
            stop = min((first // share + 1) * share, end)
            yield first // share, range(first, stop), group
            first = stop
