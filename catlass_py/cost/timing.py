"""From what the tiles ask of the chip to when each of them runs."""

from __future__ import annotations

import attrs
import numpy as np

from catlass_py.cost.calibration import PATHS, UB_WRITE_RATE, Calibration, of_chip
from catlass_py.cost.demand import ALONG_K, Demand, back_to_back
from catlass_py.device.arch import Arch
from catlass_py.device.formats import Array
from catlass_py.scheduler.schedule import CORE

TILE_BOUNDS = ("cube", "load", "write", "dequant", "memory")
_MEMORY = TILE_BOUNDS.index("memory")
_NOTABLE_STRETCH = 1.05


@attrs.frozen(eq=False, kw_only=True)
class Timeline:
    """Microseconds since the launch. Arrays have an entry for each row of the schedule's table."""

    launch_us: float
    start: Array
    end: Array
    bound: Array
    """What limits each tile, as an index into `TILE_BOUNDS`."""
    epilogue_start: Array
    epilogue_end: Array
    reduction: tuple[float, float] | None
    later_us: float
    """The epilogue's later passes, which start when all else has ended."""
    cube: Array
    load: Array
    write: Array
    """With `cube` and `load`: how long that pipe is busy with the tile."""

    @property
    def time_us(self) -> float:
        return self.first_pass_us + self.later_us

    @property
    def first_pass_us(self) -> float:
        finish = float(self.epilogue_end.max(initial=self.launch_us))
        return max(finish, self.reduction[1]) if self.reduction else finish


def make_timeline(demand: Demand, fitted: Calibration) -> Timeline:
    schedule, arch = demand.schedule, demand.workload.problem.arch
    cube, load, write = _pipe_cycles(demand, fitted)
    dequant = _dequant_cycles(demand)
    duration = np.maximum(_tile_cycles(demand, fitted, cube, load, write), dequant)
    unhindered = back_to_back(duration, demand.first, demand.last)
    start, end = _share_memory(unhindered, unhindered + duration, _gm_cycles(demand, fitted))
    bound = np.where(
        end - start > _NOTABLE_STRETCH * duration,
        _MEMORY,
        np.argmax([cube, load, write, dequant], axis=0),
    )

    launch_us = _launch_us(demand, fitted)
    start, end = launch_us + start / arch.clock_mhz, launch_us + end / arch.clock_mhz
    # L2 merges the ragged rows of all cores one at a time.
    merging = demand.ragged_stores * (demand.busy_cores * of_chip(fitted.merge_cycles, arch))
    vector = (demand.vector_cycles + merging) / arch.clock_mhz
    epilogue_end = _queue(end, vector, demand)
    reduction, later = None, demand.workload.stage.later if demand.workload.stage else ()
    if schedule.splits_k:
        met = float(end[demand.is_partial].max())
        reduction = met, met + _reduction_us(demand, fitted)
    return Timeline(
        launch_us=launch_us,
        start=start,
        end=end,
        bound=bound,
        epilogue_start=epilogue_end - vector,
        epilogue_end=epilogue_end,
        reduction=reduction,
        later_us=sum(fitted.reduction_us + cycles / arch.clock_mhz for cycles in later),
        cube=cube / arch.clock_mhz,
        load=load / arch.clock_mhz,
        write=write / arch.clock_mhz,
    )


def critical_path(timeline: Timeline, demand: Demand) -> dict[str, float]:
    """The whole time, by what the core that finishes last is waiting for."""
    parts = dict.fromkeys((*TILE_BOUNDS, "epilogue", "reduction"), 0.0)
    if len(timeline.end):
        if timeline.reduction and timeline.reduction[1] >= timeline.first_pass_us:
            last = int(np.argmax(timeline.end * demand.is_partial))
            parts["reduction"] = timeline.first_pass_us - float(timeline.end[last])
        else:
            last = int(np.argmax(timeline.epilogue_end))
            parts["epilogue"] = timeline.first_pass_us - float(timeline.end[last])
        parts["epilogue"] += timeline.later_us
        cores = demand.schedule.table[:, CORE]
        own = slice(np.searchsorted(cores, cores[last]), last + 1)
        spent = np.bincount(timeline.bound[own], (timeline.end - timeline.start)[own])
        parts.update(zip(TILE_BOUNDS, spent.tolist(), strict=False))
    return parts | {"launch": timeline.launch_us}


def _launch_us(demand: Demand, fitted: Calibration) -> float:
    arch = demand.workload.problem.arch
    launch_us = fitted.launch_us + demand.busy_cores * of_chip(fitted.core_launch_us, arch)
    has_prologue = demand.workload.problem.operands.has_prologue
    if demand.workload.stage is not None or demand.schedule.splits_k or has_prologue:
        launch_us += of_chip(fitted.vector_launch_us, arch)
    return launch_us


def _pipe_cycles(demand: Demand, fitted: Calibration) -> tuple[Array, Array, Array]:
    """How long each tile keeps the cube, the loads into L1 and Fixpipe busy."""
    problem = demand.workload.problem
    load = demand.steps * fitted.step_cycles
    load = load + _load_cycles(demand, 0, fitted) + _load_cycles(demand, 1, fitted)
    if problem.acc_in_ub:
        return demand.cube_cycles, load, demand.written / UB_WRITE_RATE
    merging = demand.ragged_written * of_chip(fitted.ragged_write_delay, problem.arch)
    return demand.cube_cycles, load, (demand.written + merging) / problem.arch.l2_write_rate


def _load_cycles(demand: Demand, operand: int, fitted: Calibration) -> Array:
    workload, moved = demand.workload, demand.transfers[operand]
    arch, layout = workload.problem.arch, (workload.layout_a, workload.layout_b)[operand]
    awaited = demand.l2.awaited[operand]
    if layout == "nz":
        awaited = awaited * fitted.nz_miss_share
    elif layout != ALONG_K[operand]:
        awaited = awaited * (
            1 + fitted.new_row_delay * moved.line_bytes / np.maximum(demand.loaded[operand], 1)
        )
    nbytes = (
        moved.sector_bytes
        + (moved.line_bytes - moved.sector_bytes) * fitted.idle_sector_share
        + moved.ragged_bytes * of_chip(fitted.ragged_load_delay, arch)
        + awaited * of_chip(fitted.miss_delay, arch)
    )
    cycles: Array = (
        nbytes / arch.l2_read_rate
        + moved.straddles * of_chip(fitted.straddle_cycles, arch)
        + moved.ragged_runs * of_chip(fitted.ragged_run_cycles, arch)
    )
    return np.maximum(cycles, moved.issue_cycles)


def _tile_cycles(
    demand: Demand, fitted: Calibration, cube: Array, load: Array, write: Array
) -> Array:
    """Each tile's share of its core's time, were GM never the limit."""
    if not demand.workload.double_buffer:
        in_turn: Array = load + cube + write
        return in_turn
    first, last = demand.first, demand.last
    # The next tile needs L0C, so the cube waits for the drain. Loads go on meanwhile.
    draining = np.maximum(write - demand.drain_cycles, 0)
    cycles: Array = np.maximum(cube + draining, load)
    cycles[last] = np.maximum(cube[last], load[last]) + draining[last]
    # Nothing hides one step.
    cycles[first] += np.minimum(cube[first], load[first]) / np.maximum(demand.steps[first], 1)
    return cycles + _stall_cycles(demand, fitted)


def _stall_cycles(demand: Demand, fitted: Calibration) -> Array:
    """How long the epilogue's loads hold up the cube's.

    The cores finish their tiles together, so they all turn to GM for the epilogue's inputs at once.
    """
    arch = demand.workload.problem.arch
    from_gm = demand.vector_loaded * (demand.busy_cores / _gm_rate(arch, fitted))
    stall: Array = fitted.epilogue_stall * (from_gm + demand.read_back / arch.l2_read_rate)
    return stall


def _dequant_cycles(demand: Demand) -> Array:
    """The vector cores that serve the cube also run the epilogue of the tile before."""
    cycles = demand.dequant.cycles
    if cycles.any():
        before = np.roll(demand.vector_cycles, 1)
        before[demand.first] = 0
        cycles = cycles + before
    return cycles


def _gm_rate(arch: Arch, fitted: Calibration) -> float:
    """The bytes that the whole chip reads in a cycle."""
    return arch.gm_rate * PATHS[arch.family].gm_cores * of_chip(fitted.gm_efficiency, arch)


def _gm_cycles(demand: Demand, fitted: Calibration) -> Array:
    """How long each tile's traffic would take with the whole memory to itself."""
    nbytes = demand.l2.written_back * fitted.gm_write_cost + demand.vector_loaded
    for moved, fetched in zip(demand.transfers, demand.l2.fetched, strict=True):
        nbytes = nbytes + fetched * moved.gm_weight
    cycles: Array = nbytes / _gm_rate(demand.workload.problem.arch, fitted)
    return cycles


def _reduction_us(demand: Demand, fitted: Calibration) -> float:
    arch, work = demand.workload.problem.arch, demand.reduction
    in_gm = (work.gm_read + work.gm_written * fitted.gm_write_cost) / _gm_rate(arch, fitted)
    return fitted.reduction_us + max(work.cycles, in_gm) / arch.clock_mhz


def _share_memory(start: Array, end: Array, gm_cycles: Array) -> tuple[Array, Array]:
    """Stretch every period in which the running tiles want more than the memory can give."""
    wanted = gm_cycles / (end - start)
    moments = np.concatenate([start, end], dtype=float)
    order = np.argsort(moments, kind="stable")
    pressure = np.cumsum(np.concatenate([wanted, -wanted])[order])
    delay = np.cumsum(np.diff(moments[order]) * np.maximum(pressure[:-1] - 1, 0))
    moments[order[1:]] += delay
    return moments[: len(start)], moments[len(start) :]


def _queue(ready: Array, duration: Array, demand: Demand) -> Array:
    """When each job ends, if a core's vector cores take them in turn as they become ready."""
    if not duration.any():
        return ready
    before = back_to_back(duration, demand.first, demand.last)
    # Each core is lifted above those before it, so that one running maximum serves them all.
    lift = demand.schedule.table[:, CORE] * (ready.max() + duration.sum())
    idle = np.maximum.accumulate(ready - before + lift) - lift
    end: Array = np.maximum(before + idle, ready) + duration
    return end
