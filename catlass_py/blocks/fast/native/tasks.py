"""Cutting a call into the tasks of a generated matmul, and those into the runs that threads take.

A task packs one block of B after another into a core's second-level cache, and multiplies all of
its rows of A by each. Where the result is small and K is deep, tasks share K: each sums a *part*,
and a last one takes their total through the final block and the epilogue.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from catlass_py._support.integers import ceil_div, round_down, round_up
from catlass_py.codegen.llvm.matmul.call import Blocking
from catlass_py.codegen.llvm.matmul.product import Task
from catlass_py.codegen.llvm.matmul.tiles import MOST_CELLS, MOST_RUNS, TILE_ROWS, Tiling
from catlass_py.device.cube import MX_BLOCK
from catlass_py.device.formats import Array
from catlass_py.host.work import shares, work_of

Runs: TypeAlias = list[list[Array]]
"""Rows of a table of tasks, as batches of one."""
_BLOCK_CELLS_A_LANE = 6 * 1024  # CPUs with wider vectors also have larger caches.
_USUAL_CELLS = 256  # Along K.
_THIN = 48  # With so few rows, the time goes into reading B, which is quickest in long runs.
_THIN_CELLS = 512  # Divided by the lanes: a narrow tile needs more steps to repay its sums.
_THIN_BLOCK = 8 * 1024  # Cells.
_WIDEST = 2048
_TALLEST = 1026  # Rows, in whole strips. Their sums wait in cache between blocks.
_TASKS_A_CORE = 8
_FINEST_SHARE = 32  # The last tasks need not be smaller than one in so many of a core's work.
_LINES_A_CUT = 512  # One more task packs an operand again, which so many rows or columns repay.
_SHORTEST_RUN = 4 * 1024 * 1024  # Multiply-adds of cells.
_LONGEST_RUN = 1024 * 1024 * 1024  # Likewise: Ctrl-C waits for a run.
_LONGEST_TASK = 16 * _LONGEST_RUN  # A run holds at least one task.
_SHALLOWEST_PART = 4096  # Cells.
_MOST_PARTS = 64
_MOST_SHARED_SUMS = 512 * 1024  # Of all parts together.
_MOST_FOLDED = 256 * 1024  # Partial results of a reduction down the rows, in one wave.


class Tasks(NamedTuple):
    """A task's coordinates are its item's, its number down and across, its row and its column."""

    blocking: Blocking
    waves: list[Runs]
    """Each begins when the one before has ended, and uses the same numbers down again."""
    counts: tuple[int, int]
    """How many numbers there are down and across."""
    work: int
    parts: Runs
    """If K is split, the tasks that come before the waves."""
    places: tuple[int, int]
    """Of their sums: the parts, and the tasks of each. The waves find the totals in the first."""


def cut(
    batch: tuple[int, ...],
    shape: tuple[int, int, int],
    groups: Sequence[int] | None,
    b_is_transposed: bool,
    tiling: Tiling,
    *,
    halves: int,
    cores: int,
    scale_depth: int | None = None,
    folds_down: bool = False,
) -> Tasks:
    """Tasks for `cores` threads. A group is an item whose rows follow those of the one before."""
    m, n, k = shape
    heights, group = [m] if groups is None else groups, tiling.dot.group
    cells, items = ceil_div(k, group), math.prod(batch)
    work = items * sum(work_of(rows, n * halves, cells) for rows in heights if rows)
    cores, products = shares(work, cores), items * sum(map(bool, heights))
    area = products * round_up(max(heights), TILE_ROWS) * round_up(n, tiling.cols) * halves
    parts = _parts(area, cells)
    run = scale_depth // group if scale_depth and scale_depth < k else None
    sharing = ceil_div(cores, products * parts)
    blocking = _blocking(
        (max(heights), n, cells), halves, b_is_transposed, tiling, sharing, run, parts
    )
    down = _spans(heights, blocking.rows, TILE_ROWS)
    across = _spans([n], blocking.cols, tiling.cols)
    if cores > 1 and parts == 1:
        down, across = _with_short_tail(down, across, tiling, items, cores)
    *item, above, left = np.indices((*batch, len(down), len(across))).reshape(len(batch) + 2, -1)
    (owner, row, rows, lower), (_, col, cols, narrower) = down[above].T, across[left].T
    numbers = max(_MOST_FOLDED // (items * n), cores * _TASKS_A_CORE) if folds_down else len(down)
    corner = *(item if groups is None else [owner]), above % numbers, left, row, col

    def table_of(start: int, stop: int, place: Array | int) -> Array:
        words = np.broadcast_arrays(*Task(rows, cols, start, stop, place), *corner)
        return np.stack(words, axis=1, dtype=np.int64)

    def runs_of(table: Array) -> Runs:
        task = Task(*table.T[: len(Task._fields)])
        costs = work_of(task.rows, task.cols * halves, ceil_div(task.stop - task.start, group))
        followed = np.vstack([table, table[-1]])[:-1]  # The machine code looks one task ahead.
        return [[run] for run in np.split(followed, _ends_of_runs(np.asarray(costs), cores))]

    shared, table = [], table_of(0, k, 0)
    if parts > 1:
        blocks, places = (k - 1) // blocking.depth, np.arange(len(table))
        bounds = [blocks * part // parts * blocking.depth for part in range(parts + 1)]
        spans = enumerate(itertools.pairwise(bounds))
        shared = runs_of(np.vstack([table_of(*ks, at * len(table) + places) for at, ks in spans]))
        table = table_of(bounds[-1], k, places)
    order = np.lexsort((lower + narrower, above // numbers))  # Halved tasks end their wave.
    waves = np.split(table[order], np.flatnonzero(np.diff(above[order] // numbers)) + 1)
    counts = min(numbers, len(down)), len(across)
    return Tasks(blocking, list(map(runs_of, waves)), counts, work, shared, (parts, len(table)))


def _ends_of_runs(costs: Array, cores: int) -> list[int]:
    """Runs get shorter as the work runs out, so that threads end together.

    The long first ones keep threads apart: two that touch a fresh huge page would both clear it.
    """
    done, ends = np.cumsum(costs), [0]
    while ends[-1] < len(costs):
        before = int(done[ends[-1]] - costs[ends[-1]])
        share = (int(done[-1]) - before) // (2 * cores if cores > 1 else 1)
        length = min(max(share, _SHORTEST_RUN), _LONGEST_RUN)
        ends.append(max(int(done.searchsorted(before + length, "right")), ends[-1] + 1))
    return ends[1:-1]


def _with_short_tail(
    down: Array, across: Array, tiling: Tiling, items: int, cores: int
) -> tuple[Array, Array]:
    """Halve the last spans of one axis a few times, so that no core waits long for a slower one."""
    is_down = (len(down), down[:, 2].sum()) > (len(across), across[:, 2].sum())
    spans, multiple = (down, TILE_ROWS) if is_down else (across, tiling.cols)
    count = items * len(down) * len(across)
    last = min(ceil_div(cores * len(spans), count), len(spans))
    for halvings in range(spans[:, 2].sum() // (last * _LINES_A_CUT)):
        if count << halvings >= cores * _FINEST_SHARE:
            break
        halves = []
        for owner, start, length, _ in spans[-last:]:
            first = min(round_up(ceil_div(length, 2), multiple), length)
            pieces = (start, first), (start + first, length - first)
            halves += [(owner, at, size, halvings + 1) for at, size in pieces if size]
        spans = np.vstack([spans[:-last], halves])
    return (spans, across) if is_down else (down, spans)


def _parts(area: int, cells: int) -> int:
    """A power of two, which most counts of cores divide. It follows from the shape alone."""
    most = min(cells // _SHALLOWEST_PART, _MOST_SHARED_SUMS // area, _MOST_PARTS)
    return 1 << max(most.bit_length() - 1, 0)


def fits_a_block(scale_depth: int, tiling: Tiling) -> bool:
    """Whether some block holds a whole number of runs of K that are that long."""
    return math.lcm(scale_depth // tiling.dot.group, MX_BLOCK) <= MOST_CELLS


def _blocking(
    shape: tuple[int, int, int],
    halves: int,
    b_is_transposed: bool,
    tiling: Tiling,
    cores: int,
    run: int | None,
    parts: int,
) -> Blocking:
    """For an item whose K is counted in cells, and that `cores` threads share.

    A block holds a whole number of each `run` of cells that shares a scale.
    """
    m, n, k = shape
    deepest = _USUAL_CELLS
    if m <= _THIN and not b_is_transposed:
        least = _THIN_CELLS // tiling.lanes
        deepest = min(max(round_down(_THIN_BLOCK // (n * halves), least), least), deepest)
    multiple = MX_BLOCK
    if run:
        multiple = math.lcm(run, MX_BLOCK)
        deepest = max(round_down(min(deepest, MOST_RUNS * run), multiple), multiple)
    depth = _even(k, deepest, multiple)
    widest = min(_BLOCK_CELLS_A_LANE * tiling.lanes // depth, _WIDEST) // halves
    across = ceil_div(n, max(widest, tiling.cols))
    down = ceil_div(m, _TALLEST)
    rows, cols = ceil_div(m, down), ceil_div(n, across)
    while work_of(rows, cols * halves, ceil_div(k, parts)) > _LONGEST_TASK:
        if rows > (cols if cols > tiling.cols else TILE_ROWS):
            rows, down = ceil_div(rows, 2), down * 2
        elif cols > tiling.cols:
            cols, across = ceil_div(cols, 2), across * 2
        else:
            break
    # Every core gets as many tasks, as nearly square as may be.
    while down * across < cores * _TASKS_A_CORE and down * across % cores:
        if m // down > n // across:
            down += 1
        else:
            across += 1
    rows, cols = round_up(ceil_div(m, down), TILE_ROWS), round_up(ceil_div(n, across), tiling.cols)
    return Blocking(rows, cols, depth * tiling.dot.group)


def _even(extent: int, most: int, multiple: int) -> int:
    """The size of near-equal parts of `extent`: a `multiple`, and at most `most`, which is one."""
    return round_up(ceil_div(extent, ceil_div(extent, most)), multiple)


def _spans(extents: Sequence[int], most: int, multiple: int) -> Array:
    """For extents laid end to end: each part's extent, start and length, and its halvings."""
    spans, first = [], 0
    for number, extent in enumerate(extents):
        size = _even(extent, most, multiple) if extent else 1
        spans += [(number, first + at, min(size, extent - at), 0) for at in range(0, extent, size)]
        first += extent
    return np.array(spans, np.int64)
