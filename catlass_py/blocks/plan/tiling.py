"""Settles the schedule, and after it the passes and the UB, which depend on its tile."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import attrs
import numpy as np

from catlass_py._support.integers import round_down, round_up
from catlass_py.blocks.call.options import Options
from catlass_py.device.cube import Operands
from catlass_py.device.feeding import ways_to_hold
from catlass_py.epilogue.graph.graph import Graph
from catlass_py.epilogue.graph.ub_plan import UbPlan, lay_out
from catlass_py.epilogue.meaning.passes import Blocks, span_of
from catlass_py.errors import BudgetError, ScheduleError, UnsupportedError
from catlass_py.scheduler.configured import ConfiguredScheduler
from catlass_py.scheduler.params import settable_fields
from catlass_py.scheduler.planning import plan_schedule
from catlass_py.scheduler.problem import Problem
from catlass_py.scheduler.registry import as_scheduler
from catlass_py.scheduler.schedule import M_SIZE, N_OFFSET, N_SIZE, Schedule
from catlass_py.scheduler.tile_choice import side_unit

_ROOM_STEP = 24 * 1024


class Tiling(NamedTuple):
    schedule: Schedule
    ub: UbPlan


def choose_tiling(options: Options, problem: Problem, graph: Graph) -> Tiling:
    _, (tiling,) = choose_tilings(options, problem, [graph])
    return tiling


def choose_tilings(
    options: Options, problem: Problem, graphs: Sequence[Graph], *, apart: bool = False
) -> tuple[Schedule, list[Tiling]]:
    """A launch's schedule, and each graph's tiling: of all of it, or `apart` of its own problem.

    Block scales take UB by the size of the tile, which shrinks until the epilogue fits too.
    """
    try:
        return _fewest_passes(options, problem, graphs, apart)
    except BudgetError:
        room = problem.epilogue_room
        while problem.operands.scale_depth and (room := room + _ROOM_STEP) < problem.arch.ub_size:
            with contextlib.suppress(BudgetError):
                return _fewest_passes(
                    options, attrs.evolve(problem, epilogue_room=room), graphs, apart
                )
        raise


def _fewest_passes(
    options: Options, problem: Problem, graphs: Sequence[Graph], apart: bool
) -> tuple[Schedule, list[Tiling]]:
    """What the caller left open of the scheduler is chosen to save a pass if that can be done."""

    def parts(schedule: Schedule) -> list[Schedule]:
        return list(map(schedule.of_problem, range(len(graphs)))) if apart else [schedule]

    def tilings(schedules: list[Schedule]) -> list[Tiling]:
        return [
            with_ub(options, problem.operands, *pair)
            for pair in zip(schedules, graphs, strict=True)
        ]

    scheduler = as_scheduler(options.scheduler or _default_scheduler(problem))
    usual = plan_schedule(scheduler, problem)
    own, spans = parts(usual), [span_of(graph.meaning) for graph in graphs]
    pairs = list(zip(own, spans, strict=True))
    if any(span > 1 and (part.table[:, N_OFFSET] % span).any() for part, span in pairs):
        with contextlib.suppress(BudgetError, ScheduleError, UnsupportedError):
            schedule = plan_schedule(keeping_spans(scheduler, problem, pairs), problem)
            schedule.cube_tile.check(problem.operands, problem.arch, acc_in_ub=problem.acc_in_ub)
            found = tilings(parts(schedule))
            if all(tiling.ub.arrangement.passes[0].sweeps for tiling in found):
                return schedule, found
    return usual, tilings(own)


def _default_scheduler(problem: Problem) -> str:
    if problem.shapes is not None:
        return "grouped_slice_m"
    return "swat" if problem.groups is None else "group_split_m"


def with_ub(options: Options, operands: Operands, schedule: Schedule, graph: Graph) -> Tiling:
    table, (m, n, _) = schedule.table, schedule.shape
    columns = np.array([[0, n]]) if graph.meaning.is_lane_wise else table[:, [N_OFFSET, N_SIZE]]
    blocks = Blocks.of(columns, int(table[:, M_SIZE].max(initial=1)), m, schedule.cores)
    arch, acc_in_ub = options.arch, options.acc_in_ub
    if operands.scale_depth:
        schedule.cube_tile.check(operands, arch, acc_in_ub=acc_in_ub)
    fit = functools.partial(lay_out, graph, blocks, arch, options.compute_length, acc_in_ub)
    *roomier, tightest = ways_to_hold(operands, schedule.cube_tile, arch, acc_in_ub)
    least = fit(tightest)
    for held in roomier:
        with contextlib.suppress(BudgetError, UnsupportedError):
            ub = fit(held)
            # A longer prologue is not worth a pass.
            if len(ub.arrangement.passes) <= len(least.arrangement.passes):
                return Tiling(schedule, ub)
    return Tiling(schedule, least)


def keeping_spans(
    scheduler: ConfiguredScheduler, problem: Problem, spans: Sequence[tuple[Schedule, int]]
) -> ConfiguredScheduler:
    """The scheduler with whatever it left open set so that blocks hold whole spans."""
    unit, usual = side_unit(problem), spans[0][0].params.base_n
    # A span that is a whole row needs only a block that is wide enough.
    step = math.lcm(unit, *(span for part, span in spans if span < part.shape[1]))
    least = round_up(max(span for _, span in spans), step)
    width = min(max(round_down(usual, step), least), round_up(problem.shape[1], unit))
    wanted = {"base_n": width, "n_tail_tile": 1, "split_last_group": False}
    free = settable_fields(scheduler.cls.Params).keys() - dict(scheduler.settings).keys()
    return scheduler.configure(**{name: value for name, value in wanted.items() if name in free})
