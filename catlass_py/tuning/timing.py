"""From what the tiles ask of the chip to when each of them runs."""

from __future__ import annotations

import attrs
import numpy as np

from catlass_py.device.arch import A2
from catlass_py.device.formats import Array
from catlass_py.scheduler.schedule import CORE
from catlass_py.tuning.calibration import PATHS, Calibration, of_chip
from catlass_py.tuning.demand import Demand, back_to_back, runs_of_cores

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
    unhindered = back_to_back(duration, schedule)
    start, end = _share_memory(unhindered, unhindered + duration, _gm_cycles(demand, fitted))
    bound = np.where(
        end - start > _NOTABLE_STRETCH * duration,
        _MEMORY,
        np.argmax([cube, load, write, dequant], axis=0),
    )

    launch_us = _launch_us(demand, fitted)
    start, end = launch_us + start / arch.clock_mhz, launch_us + end / arch.clock_mhz
    vector = demand.vector_cycles / arch.clock_mhz
    epilogue_end = _queue(end, vector, demand)
    reduction, later = None, demand.workload.stage.later if demand.workload.stage else ()
    if schedule.splits_k:
        met = float(end[demand.is_partial].max())
        reduction = met, met + fitted.reduction_us + demand.reduction_cycles / arch.clock_mhz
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
    problem, has_epilogue = demand.workload.problem, demand.workload.stage is not None
    launch_us = fitted.launch_us
    if has_epilogue or demand.schedule.splits_k or problem.operands.has_prologue:
        launch_us += of_chip(fitted.vector_launch_us, problem.arch)
    if has_epilogue and problem.operands.a.is_integer and problem.arch.family == A2:
        launch_us += fitted.dequant_launch_us
    return launch_us


def _pipe_cycles(demand: Demand, fitted: Calibration) -> tuple[Array, Array, Array]:
    """How long each tile keeps the cube, the loads into L1 and Fixpipe busy."""
    workload, arch = demand.workload, demand.workload.problem.arch
    line = PATHS[arch.family].line
    load = demand.steps * fitted.step_cycles
    layouts = workload.layout_a, workload.layout_b
    for layout, moved, awaited in zip(layouts, demand.transfers, demand.l2.awaited, strict=True):
        delay = of_chip(fitted.miss_delay, arch) * (fitted.nz_miss_share if layout == "nz" else 1)
        nbytes = moved.line_bytes + moved.straddles * fitted.straddle_lines * line + awaited * delay
        load = load + nbytes / arch.l2_read_rate
    slowdown = 1 + fitted.ragged_write_delay * demand.ragged_share
    return demand.cube_cycles, load, demand.written * slowdown / arch.l2_write_rate


def _tile_cycles(
    demand: Demand, fitted: Calibration, cube: Array, load: Array, write: Array
) -> Array:
    """Each tile's share of its core's time, were GM never the limit."""
    if not demand.workload.double_buffer:
        in_turn: Array = load + cube + write
        return in_turn
    problem = demand.workload.problem
    shorter = np.minimum(cube, load)
    product = np.maximum(cube, load) + of_chip(fitted.overlap_loss, problem.arch) * shorter
    # CATLASS's kernels drain L0C while the next tile starts (the unit flag). The MX kernels that
    # have published timings wait for it.
    cycles: Array = product + write if problem.operands.mx else np.maximum(product, write)
    for run in runs_of_cores(demand.schedule):
        first, last = run.start, run.stop - 1
        cycles[last] = product[last] + write[last]
        cycles[first] += shorter[first] / max(demand.steps[first], 1)  # Nothing hides one step.
    return cycles


def _dequant_cycles(demand: Demand) -> Array:
    """The vector cores that serve the cube also run the epilogue of the tile before."""
    cycles = demand.dequant.cycles.copy()
    for run in runs_of_cores(demand.schedule) if cycles.any() else ():
        cycles[run][1:] += demand.vector_cycles[run][:-1]
    return cycles


def _gm_cycles(demand: Demand, fitted: Calibration) -> Array:
    """How long each tile's traffic would take with the whole memory to itself."""
    arch = demand.workload.problem.arch
    rate = arch.gm_rate * PATHS[arch.family].gm_cores * of_chip(fitted.gm_efficiency, arch)
    nbytes = demand.l2.written_back + demand.vector_loaded
    for moved, fetched in zip(demand.transfers, demand.l2.fetched, strict=True):
        nbytes = nbytes + fetched * moved.gm_weight
    cycles: Array = nbytes / rate
    return cycles


def _share_memory(start: Array, end: Array, gm_cycles: Array) -> tuple[Array, Array]:
    """Stretch every period in which the running tiles want more than the memory can give."""
    moments, index = np.unique(np.concatenate([start, end]), return_inverse=True)
    wanted = gm_cycles / (end - start)
    pressure = np.cumsum(np.bincount(index, np.concatenate([wanted, -wanted])))
    stretched = np.concatenate([[0], np.cumsum(np.diff(moments) * np.maximum(pressure[:-1], 1))])
    return stretched[index[: len(start)]], stretched[index[len(start) :]]


def _queue(ready: Array, duration: Array, demand: Demand) -> Array:
    """When each job ends, if a core's vector cores take them in turn as they become ready."""
    end = np.empty(len(ready))
    for run in runs_of_cores(demand.schedule):
        busy = np.cumsum(duration[run])
        end[run] = busy + np.maximum.accumulate(ready[run] - busy + duration[run])
    return end
