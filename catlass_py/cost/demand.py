"""What each tile of a schedule asks of the chip. No fitted constant enters here."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import attrs
import numpy as np

from catlass_py._support.integers import ceil_div, round_up
from catlass_py.cost.calibration import A2_PITCH_LIMIT, MX_SCALE_RATE, PATHS, ROW_LOAD_CYCLES
from catlass_py.cost.dequant import Dequant, dequant_of
from catlass_py.cost.l2 import Reads, Replay, replay
from catlass_py.cost.transfers import Transfer, contiguous, strided
from catlass_py.cost.workload import Extents, Workload
from catlass_py.device.arch import A2, SUB_BLOCKS
from catlass_py.device.cube import BLOCK_BYTES, FRACTAL, MX_BLOCK
from catlass_py.device.formats import Array, Format
from catlass_py.scheduler.schedule import CORE, Schedule

ALONG_K = ("row", "column")
"""The layouts of A and of B in which K is contiguous."""


class Reduction(NamedTuple):
    """Adding the partial sums, and the epilogue that follows. All vector cores share the work."""

    cycles: float = 0.0
    gm_read: float = 0.0
    gm_written: float = 0.0


class Tiles(NamedTuple):
    """The columns of `Schedule.table`."""

    m_offset: Array
    n_offset: Array
    m: Array
    n: Array
    k_offset: Array
    k: Array
    group: Array
    core: Array


@attrs.frozen(eq=False, kw_only=True)
class Demand:
    """Arrays have an entry for each row of the schedule's table; pairs are for A and B."""

    workload: Workload
    schedule: Schedule
    macs: Array
    padded_macs: Array
    steps: Array
    """Loads into L1, of A and B together."""
    cube_cycles: Array
    """To multiply, and to feed L0 from L1 as far as that is not hidden."""
    drain_cycles: Array
    """The end of the multiplying, during which Fixpipe already drains L0C."""
    loaded: Array
    transfers: tuple[Transfer, Transfer]
    is_partial: Array
    written: Array
    """Bytes that Fixpipe drains."""
    ragged_written: Array
    """Those of them in rows that straddle a line or fill part of a sector."""
    vector_cycles: Array
    vector_loaded: Array
    """Bytes of the epilogue's own inputs, which come from GM."""
    read_back: Array
    """Bytes of C that the epilogue reads from the workspace."""
    ragged_stores: Array
    """The rows of its outputs that straddle a line or fill part of a sector."""
    dequant: Dequant
    l2: Replay
    reduction: Reduction
    first: Array
    last: Array
    """With `first`: the rows with which the busy cores start and end."""

    @property
    def busy_cores(self) -> int:
        return len(self.first)


def runs_of_cores(schedule: Schedule) -> Iterator[slice]:
    """The rows of the table that belong to each busy core."""
    bounds = np.searchsorted(schedule.table[:, CORE], np.arange(schedule.cores + 1)).tolist()
    return (slice(*pair) for pair in pairwise(bounds) if pair[0] < pair[1])


def back_to_back(duration: Array, first: Array, last: Array) -> Array:
    """When each tile starts, if every core runs its own without a pause."""
    before = np.cumsum(duration) - duration
    start: Array = before - np.repeat(before[first], last - first + 1)
    return start


def measure(schedule: Schedule, workload: Workload) -> Demand:
    if workload.stage:
        workload = attrs.evolve(workload, stage=workload.stage.under(schedule))
    problem, stage = workload.problem, workload.stage
    arch, operands, tiles = problem.arch, problem.operands, Tiles(*schedule.table.T)
    paths, panels, size = PATHS[arch.family], operands.b_panels, operands.a.bits / 8

    padded_m, padded_n = round_up(tiles.m, FRACTAL), round_up(tiles.n, FRACTAL) * panels
    padded_k = round_up(tiles.k, BLOCK_BYTES * 8 // operands.a.bits)
    padded_macs = padded_m * padded_n * padded_k
    feeding = (padded_m / paths.l0a_rate + padded_n / paths.l0b_rate) * padded_k * size
    if operands.mx:
        feeding += (padded_m + padded_n) * padded_k / (MX_BLOCK * MX_SCALE_RATE)
    multiplying = padded_macs / operands.macs_per_cycle(arch)
    cube_cycles = (
        np.maximum(multiplying, feeding) if workload.double_buffer else multiplying + feeding
    )
    # With the unit flag, Fixpipe follows the last L0 step. CATLASS's quantised kernels go without.
    has_unit_flag = operands.a.bits > 8
    last_step = np.minimum(schedule.cube_tile.l0_k / np.maximum(padded_k, 1), 1)

    a_bytes, b_bytes = (each.bits / 8 + operands.mx / MX_BLOCK for each in operands.stored)
    reads = (
        Reads(tiles.group, tiles.m_offset, tiles.m, a_bytes),
        Reads(tiles.group, tiles.n_offset, tiles.n, b_bytes * panels),
    )
    loaded = np.array([each.size * each.element_bytes * tiles.k for each in reads])
    extents = workload.extents(tiles.group)
    transfers = _loads(tiles, extents, schedule, workload)

    is_partial = tiles.k != extents.k
    area, whole_area = tiles.m * tiles.n, tiles.m * tiles.n * ~is_partial
    c_size = workload.out.bits / 8 if stage is None else stage.c_size
    partial_size = operands.accumulator.itemsize * panels
    written = area * np.where(is_partial, partial_size, c_size)
    ragged = _ragged_share(tiles, extents, c_size, paths.line)
    vector_cycles = vector_loaded = read_back = ragged_stores = np.zeros(len(area))
    through_l2 = written
    if stage is not None:
        through_l2 = written + whole_area * (stage.stored_size - c_size + stage.workspace_size)
        vector_cycles = stage.cycles(tiles.m, tiles.n, arch) * ~is_partial
        vector_loaded = whole_area * stage.loaded_size
        read_back = whole_area * stage.workspace_size
        if stage.stored_size >= 0.5:  # Less is a few values a row, not a matrix.
            share = _ragged_share(tiles, extents, stage.stored_size, paths.line)
            ragged_stores = tiles.m * ~is_partial * share

    # The order of the loads needs only a rough time, which keeps it free of fitted constants.
    loading = sum(np.maximum(t.line_bytes / arch.l2_read_rate, t.issue_cycles) for t in transfers)
    duration = np.maximum(cube_cycles, loading) + written / arch.l2_write_rate
    first = np.flatnonzero(np.diff(tiles.core, prepend=-1))
    last = np.flatnonzero(np.diff(tiles.core, append=-1))
    l2 = replay(
        reads,
        tiles.k_offset,
        tiles.k,
        through_l2,
        start=back_to_back(duration, first, last).round(3),  # So that ties stay ties.
        duration=duration,
        capacity=arch.l2_size,
    )
    return Demand(
        workload=workload,
        schedule=schedule,
        macs=area * panels * tiles.k,
        padded_macs=padded_macs,
        steps=ceil_div(tiles.k, schedule.cube_tile.l1_k),
        cube_cycles=cube_cycles,
        drain_cycles=multiplying * last_step * has_unit_flag,
        loaded=loaded,
        transfers=transfers,
        is_partial=is_partial,
        written=written,
        ragged_written=written * ragged * (not problem.acc_in_ub),
        vector_cycles=vector_cycles,
        vector_loaded=vector_loaded,
        read_back=read_back,
        ragged_stores=ragged_stores,
        dequant=dequant_of(problem, tiles.m, tiles.n, tiles.k),
        l2=l2,
        reduction=_reduction(tiles, written * is_partial, l2, workload),
        first=first,
        last=last,
    )


def _ragged_share(tiles: Tiles, extents: Extents, size: float, line: int) -> Array:
    """Of each tile's rows in an M × N matrix, the part that L2 has to merge with what it holds."""
    pitch, offset, width = (
        np.ceil(each * size).astype(int) for each in (extents.n, tiles.n_offset, tiles.n)
    )
    moved = strided(tiles.m, offset, width, step=int(width.max(initial=1)), pitch=pitch, line=line)
    share: Array = np.maximum(moved.straddles, moved.ragged_runs) / np.maximum(tiles.m, 1)
    return share * (tiles.m > 1)


def _loads(
    tiles: Tiles, extents: Extents, schedule: Schedule, workload: Workload
) -> tuple[Transfer, Transfer]:
    operands, tile = workload.problem.operands, schedule.cube_tile
    arch, (stored_a, stored_b) = workload.problem.arch, operands.stored

    def in_rows(
        format: Format, rows: Array, offset: Array, cols: Array, step: int, pitch: Array
    ) -> Transfer:
        offset, width, apart = (ceil_div(each * format.bits, 8) for each in (offset, cols, pitch))
        line = PATHS[arch.family].line
        moved = strided(rows, offset, width, step=format.nbytes(step), pitch=apart, line=line)
        by_row = (arch.family == A2) & (pitch >= A2_PITCH_LIMIT)
        return moved._replace(issue_cycles=moved.runs * by_row * ROW_LOAD_CYCLES)

    def load(
        format: Format, layout: str, along_k: str, at: Array, side: Array, base: int, pitch: Array
    ) -> Transfer:
        if layout == "nz":
            moved = contiguous(side * (format.bits / 8) * tiles.k)
        elif layout == along_k:
            moved = in_rows(format, side, tiles.k_offset, tiles.k, tile.l1_k, pitch)
        else:
            moved = in_rows(format, tiles.k, at, side, base, pitch)
        scales = side * tiles.k * (operands.mx / MX_BLOCK)
        return moved._replace(
            sector_bytes=moved.sector_bytes + scales, line_bytes=moved.line_bytes + scales
        )

    a = load(
        stored_a, workload.layout_a, ALONG_K[0], tiles.m_offset, tiles.m, tile.m, extents.pitch_a
    )
    b = load(
        stored_b, workload.layout_b, ALONG_K[1], tiles.n_offset, tiles.n, tile.n, extents.pitch_b
    )
    panels = Transfer(*(each * operands.b_panels for each in b))
    return a, panels._replace(gm_weight=b.gm_weight)


def _reduction(tiles: Tiles, partial: Array, l2: Replay, workload: Workload) -> Reduction:
    total = float(partial.sum())
    if not total:
        return Reduction()
    problem, stage = workload.problem, workload.stage
    rate = PATHS[problem.arch.family].ub_rate * SUB_BLOCKS
    first = (partial > 0) & (tiles.k_offset == 0)
    rows, cols = tiles.m[first], tiles.n[first]
    if stage is None:
        loaded_size, stored_size = 0.0, workload.out.bits / 8
        finishing = rows * cols * (stored_size / rate)
    else:
        loaded_size, stored_size = stage.loaded_size, stage.stored_size
        finishing = stage.cycles(rows, cols, problem.arch)
    # Fetching the sums that have left L2 pushes out as many again before they are read.
    missed = min(2 * float(partial[l2.is_evicted].sum()) / total, 1)
    area = float((rows * cols).sum())
    return Reduction(
        cycles=(total / rate + float(finishing.sum())) / problem.cores,
        gm_read=missed * total + area * loaded_size,
        gm_written=missed * area * stored_size,
    )
