"""What each tile of a schedule asks of the chip. No fitted constant enters here."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import attrs
import numpy as np

from catlass_py._support.integers import ceil_div, round_up
from catlass_py.device.arch import A2, SUB_BLOCKS
from catlass_py.device.cube import BLOCK_BYTES, FRACTAL, MX_BLOCK
from catlass_py.device.formats import Array, Format
from catlass_py.scheduler.schedule import CORE, Schedule
from catlass_py.tuning.calibration import A2_PITCH_LIMIT, MX_SCALE_RATE, PATHS, ROW_LOAD_CYCLES
from catlass_py.tuning.dequant import Dequant, dequant_of
from catlass_py.tuning.l2 import Reads, Replay, replay
from catlass_py.tuning.transfers import Transfer, alignment, contiguous, strided
from catlass_py.tuning.workload import Extents, Workload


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
    loaded: Array
    transfers: tuple[Transfer, Transfer]
    is_partial: Array
    written: Array
    """Bytes that Fixpipe drains."""
    ragged_share: Array
    """The part of the rows written that do not start on a line."""
    vector_cycles: Array
    vector_loaded: Array
    """Bytes of the epilogue's own inputs, which come from GM."""
    dequant: Dequant
    l2: Replay
    reduction_cycles: float


def runs_of_cores(schedule: Schedule) -> Iterator[slice]:
    """The rows of the table that belong to each busy core."""
    bounds = np.searchsorted(schedule.table[:, CORE], np.arange(schedule.cores + 1)).tolist()
    return (slice(*pair) for pair in pairwise(bounds) if pair[0] < pair[1])


def back_to_back(duration: Array, schedule: Schedule) -> Array:
    """When each tile starts, if every core runs its own without a pause."""
    start = np.zeros(len(duration))
    for run in runs_of_cores(schedule):
        start[run][1:] = np.cumsum(duration[run][:-1])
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
    multiplying = padded_macs / operands.macs_per_cycle(arch)
    cube_cycles = (
        np.maximum(multiplying, feeding) if workload.double_buffer else multiplying + feeding
    )
    if operands.mx:
        cube_cycles += (padded_m + padded_n) * padded_k / (MX_BLOCK * MX_SCALE_RATE)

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
    through_l2, vector_cycles, vector_loaded = written, np.zeros(len(area)), np.zeros(len(area))
    if stage is not None:
        through_l2 = written + whole_area * (stage.stored_size - c_size + stage.workspace_size)
        vector_cycles = stage.cycles(tiles.m, tiles.n, arch) * ~is_partial
        vector_loaded = whole_area * stage.loaded_size
    pitch, step = (np.ceil(n * c_size).astype(int) for n in (extents.n, schedule.cube_tile.n))
    ragged = 0 if problem.acc_in_ub else 1 - alignment(pitch, step, paths.line) / paths.line

    # The order of the loads needs only a rough time, which keeps it free of fitted constants.
    loading = (transfers[0].line_bytes + transfers[1].line_bytes) / arch.l2_read_rate
    duration = np.maximum(cube_cycles, loading) + written / arch.l2_write_rate
    return Demand(
        workload=workload,
        schedule=schedule,
        macs=area * panels * tiles.k,
        padded_macs=padded_macs,
        steps=ceil_div(tiles.k, schedule.cube_tile.l1_k),
        cube_cycles=cube_cycles,
        loaded=loaded,
        transfers=transfers,
        is_partial=is_partial,
        written=written,
        ragged_share=np.where(tiles.m > 1, ragged, 0),
        vector_cycles=vector_cycles,
        vector_loaded=vector_loaded,
        dequant=dequant_of(problem, tiles.m, tiles.n, tiles.k),
        l2=replay(
            reads,
            tiles.k_offset,
            tiles.k,
            through_l2,
            start=back_to_back(duration, schedule),
            duration=duration,
            capacity=arch.l2_size,
        ),
        reduction_cycles=_reduction_cycles(tiles, is_partial, written, workload),
    )


def _loads(
    tiles: Tiles, extents: Extents, schedule: Schedule, workload: Workload
) -> tuple[Transfer, Transfer]:
    operands, tile = workload.problem.operands, schedule.cube_tile
    arch, (stored_a, stored_b) = workload.problem.arch, operands.stored

    def in_rows(format: Format, rows: Array, cols: Array, step: int, pitch: Array) -> Transfer:
        line, nbytes, size = PATHS[arch.family].line, format.nbytes, format.bits / 8
        moved = strided(
            rows, cols * size, step=nbytes(step), pitch=ceil_div(pitch * format.bits, 8), line=line
        )
        by_row = (arch.family == A2) & (pitch >= A2_PITCH_LIMIT)
        issuing = moved.runs * by_row * (ROW_LOAD_CYCLES * arch.l2_read_rate)  # As bytes' worth.
        return moved._replace(line_bytes=np.maximum(moved.line_bytes, issuing))

    def load(
        format: Format, layout: str, along_k: str, side: Array, base: int, pitch: Array
    ) -> Transfer:
        if layout == "nz":
            moved = contiguous(side * (format.bits / 8) * tiles.k)
        elif layout == along_k:
            moved = in_rows(format, side, tiles.k, tile.l1_k, pitch)
        else:
            moved = in_rows(format, tiles.k, side, base, pitch)
        scales = side * tiles.k * (operands.mx / MX_BLOCK)
        return moved._replace(line_bytes=moved.line_bytes + scales)

    a = load(stored_a, workload.layout_a, "row", tiles.m, tile.m, extents.pitch_a)
    b = load(stored_b, workload.layout_b, "column", tiles.n, tile.n, extents.pitch_b)
    panels = operands.b_panels
    return a, b._replace(line_bytes=b.line_bytes * panels, straddles=b.straddles * panels)


def _reduction_cycles(tiles: Tiles, is_partial: Array, written: Array, workload: Workload) -> float:
    """All vector cores share the adding of partial sums, and the epilogue that follows it."""
    if not is_partial.any():
        return 0.0
    problem, stage = workload.problem, workload.stage
    rate = PATHS[problem.arch.family].ub_rate * SUB_BLOCKS
    first = is_partial & (tiles.k_offset == 0)
    rows, cols = tiles.m[first], tiles.n[first]
    if stage is None:
        finishing = rows * cols * (workload.out.bits / 8 / rate)
    else:
        finishing = stage.cycles(rows, cols, problem.arch)
    return float(written[is_partial].sum() / rate + finishing.sum()) / problem.cores
