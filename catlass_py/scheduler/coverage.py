"""The proof that tiles cover every (row, column, k) exactly once.

Mark each corner of a box +1 or −1, by whether an even or an odd number of its coordinates are
upper bounds. Running sums of the marks along every axis give back how many boxes cover each point.
So the tiles cover the output once if, and only if, their marks cancel those of the output's own
boxes. That takes one sort of the corners, however irregular the tiles are. When it fails, the marks
left over outline the faults.
"""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate, islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from catlass_py._support.text import counted
from catlass_py.device.cube import CubeTile
from catlass_py.errors import ScheduleError
from catlass_py.scheduler.problem import Problem
from catlass_py.scheduler.schedule import (
    CORE,
    GROUP,
    K_OFFSET,
    K_SIZE,
    M_OFFSET,
    M_SIZE,
    N_OFFSET,
    N_SIZE,
    Table,
    Tile,
)

_MOST_CELLS = 1 << 21  # Of the grid on which faults are outlined.
_MOST_REGIONS = 64
_REGIONS_SHOWN = 4
_CORES_SHOWN = 8


class Region(NamedTuple):
    """A part of the output that is missed, or that `cores` compute more than once."""

    m_offset: int
    n_offset: int
    m_size: int
    n_size: int
    k_offset: int
    k_size: int
    group: int
    cores: tuple[int, ...]


def prove_coverage(name: str, table: Table, problem: Problem, cube_tile: CubeTile) -> None:
    """Raise a `ScheduleError` unless the tiles fit `cube_tile` and cover the output once."""
    shapes = np.array(problem.group_shapes, np.int64).reshape(-1, 3).T
    offsets = table.T[[M_OFFSET, N_OFFSET, K_OFFSET]]
    sizes = table.T[[M_SIZE, N_SIZE, K_SIZE]]
    room = shapes[:, table[:, GROUP]] - offsets
    outside = ((offsets < 0) | (sizes < 0) | (sizes > room)).any(axis=0)
    if outside.any():
        row = table[outside.argmax()]
        bounds = problem.group_shapes[row[GROUP]]
        raise _bad_tile(name, row, problem, f"leaves the problem of shape {bounds}.")
    oversized = (sizes[0] > cube_tile.m) | (sizes[1] > cube_tile.n)
    if oversized.any():
        fault = (
            f"is larger than the L1 tile of {cube_tile.m}x{cube_tile.n}. Raise base_m or base_n."
        )
        raise _bad_tile(name, table[oversized.argmax()], problem, fault)

    # The groups lie one under another.
    origins = np.zeros_like(shapes)
    origins[0] = shapes[0].cumsum() - shapes[0]
    offsets += origins[:, table[:, GROUP]]
    boxes = np.stack([offsets, offsets + sizes], axis=1)  # axis, lower or upper bound, tile
    extents = (int(shapes[0].sum()), *problem.shape[1:])
    whole = np.stack([origins, origins + shapes], axis=1)
    corners, marks = _uncancelled(boxes, whole, extents)
    if len(marks):
        raise _coverage_error(name, table, problem, boxes, *_excess_cover(corners, marks, extents))


def _uncancelled(boxes: Table, whole: Table, extents: tuple[int, ...]) -> tuple[Table, Table]:
    """The corners whose marks do not cancel, as (axis, corner), and what is left of each mark."""
    # With their M bounds exchanged, the output's boxes have the opposite marks.
    bounds = np.concatenate([boxes, np.stack([whole[0, ::-1], whole[1], whole[2]])], axis=2)
    radices = [extent + 1 for extent in extents]
    digits = bounds
    if math.prod(radices) >= 2**63:
        ranked = [np.unique(axis, return_inverse=True) for axis in bounds]
        digits = np.stack([ranks.reshape(2, -1) for _, ranks in ranked])
        radices = [len(values) for values, _ in ranked]
    rows, columns, depths = digits
    faces = (rows[:, None] * radices[1] + columns) * radices[2]
    keys = (faces[:, :, None] + depths).reshape(8, -1)
    plus, minus = keys[[0, 3, 5, 6]].ravel(), keys[[1, 2, 4, 7]].ravel()
    plus.sort()
    minus.sort()
    if np.array_equal(plus, minus):
        return np.empty((3, 0), np.int64), np.empty(0, np.int64)

    distinct, first = np.unique(keys, return_index=True)
    marks = _occurrences(plus, distinct) - _occurrences(minus, distinct)
    *sides, box = np.unravel_index(first[marks != 0], (2, 2, 2, keys.shape[1]))
    corners = np.stack([bounds[axis, side, box] for axis, side in enumerate(sides)])
    return corners, marks[marks != 0]


def _occurrences(ordered: Table, values: Table) -> Table:
    return np.searchsorted(ordered, values, "right") - np.searchsorted(ordered, values, "left")


def _excess_cover(
    corners: Table, marks: Table, extents: tuple[int, ...]
) -> tuple[list[Table], Table]:
    """Grid lines through the corners, and how much too often each cell between them is covered.

    If that grid would be large, it is cut back towards the first fault.
    """
    ends = list(extents)
    axis = 0
    while True:
        inside = (corners < np.array(ends)[:, None]).all(axis=0)
        corners, marks = corners[:, inside], marks[inside]
        lines = [np.unique(values) for values in corners]
        if math.prod(map(len, lines)) <= _MOST_CELLS:
            break
        while len(lines[axis]) == 1:
            axis += 1
        ends[axis] = int(lines[axis][len(lines[axis]) // 2])
    excess = np.zeros(tuple(map(len, lines)), np.int64)
    excess[tuple(map(np.searchsorted, lines, corners))] = marks
    for axis in range(3):
        excess.cumsum(axis=axis, out=excess)
    return [np.append(line, end) for line, end in zip(lines, ends, strict=True)], excess


def _boxes_in(faulty: NDArray[np.bool_], lines: list[Table]) -> Iterator[list[range]]:
    """The marked cells, gathered into boxes. It clears the marks as it goes."""
    while faulty.any():
        seed = np.unravel_index(faulty.argmax(), faulty.shape)
        box = [slice(int(index), int(index) + 1) for index in seed]
        for axis in (2, 1, 0):
            start = box[axis].start
            box[axis] = slice(start, None)
            full = faulty[tuple(box)].all(axis=tuple({0, 1, 2} - {axis}))
            box[axis] = slice(start, start + int(np.append(full, False).argmin()))
        faulty[tuple(box)] = False
        yield [range(line[cut.start], line[cut.stop]) for line, cut in zip(lines, box, strict=True)]


def _regions(
    faults: Iterator[list[range]], table: Table, problem: Problem, boxes: Table
) -> Iterator[Region]:
    """Each faulty box, cut where groups meet, with the cores whose tiles touch it."""
    starts = [0, *accumulate(problem.row_counts)]
    for rows, columns, depths in faults:
        top = rows.start
        while top < rows.stop:
            group = bisect_right(starts, top) - 1
            bottom = min(rows.stop, starts[group + 1])
            lower = np.array([[top], [columns.start], [depths.start]])
            upper = np.array([[bottom], [columns.stop], [depths.stop]])
            touching = ((boxes[:, 0] < upper) & (boxes[:, 1] > lower)).all(axis=0)
            cores = tuple(np.unique(table[touching, CORE]).tolist())
            place = top - starts[group], columns.start, bottom - top, len(columns)
            yield Region(*place, depths.start, len(depths), group, cores)
            top = bottom


def _coverage_error(
    name: str, table: Table, problem: Problem, boxes: Table, lines: list[Table], excess: Table
) -> ScheduleError:
    missed, repeated = (
        tuple(islice(_regions(_boxes_in(faulty, lines), table, problem, boxes), _MOST_REGIONS))
        for faulty in (excess < 0, excess > 0)
    )
    report = [
        f"{name} does not cover the output of {problem.shape} exactly once "
        f"on {counted(problem.cores, 'core')}."
    ]
    for kind, regions in (("missed", missed), ("repeated", repeated)):
        for region in regions[:_REGIONS_SHOWN]:
            report.append(f"  {kind}: {_describe(region, problem)}{_by_cores(region.cores)}")
        if len(regions) > _REGIONS_SHOWN:
            report.append(f"  and more: see the error's `{kind}`")
    return ScheduleError(
        "\n".join(report),
        missed=missed,
        repeated=repeated,
        cores=tuple(sorted({core for region in repeated for core in region.cores})),
    )


def _bad_tile(name: str, row: Table, problem: Problem, fault: str) -> ScheduleError:
    tile, core = Tile(*row[:CORE].tolist()), int(row[CORE])
    return ScheduleError(
        f"{name} on core {core}: the piece at {_describe(tile, problem)} {fault}",
        core=core,
        group=tile.group,
        tile=tile,
    )


def _describe(part: Tile | Region, problem: Problem) -> str:
    text = (
        f"rows {part.m_offset}:{part.m_offset + part.m_size}, "
        f"columns {part.n_offset}:{part.n_offset + part.n_size}"
    )
    if (part.k_offset, part.k_size) != (0, problem.group_shapes[part.group][2]):
        text += f", k {part.k_offset}:{part.k_offset + part.k_size}"
    return f"{text} of group {part.group}" if problem.is_grouped else text


def _by_cores(cores: tuple[int, ...]) -> str:
    if not cores:
        return ""
    shown = ", ".join(map(str, cores[:_CORES_SHOWN])) + (", ..." if cores[_CORES_SHOWN:] else "")
    return f", by {'core' if len(cores) == 1 else 'cores'} {shown}"
