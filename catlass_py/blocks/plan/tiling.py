"""Settles the schedule, and after it the passes and the UB, which depend on its tile."""

from __future__ import annotations

import contextlib
import math
from typing import NamedTuple

import numpy as np

from catlass_py._support.integers import ceil_div, round_down, round_up
from catlass_py.blocks.call.options import Options
from catlass_py.device.arch import SUB_BLOCKS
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


class Tiling(NamedTuple):
    schedule: Schedule
    ub: UbPlan


def choose_tiling(options: Options, problem: Problem, graph: Graph) -> Tiling:
    """What the caller left open of the scheduler is chosen to save a pass if that can be done."""
    default = "swat" if problem.groups is None else "group_split_m"
    scheduler = as_scheduler(options.scheduler or default)
    usual, span = plan_schedule(scheduler, problem), span_of(graph.meaning)
    if span > 1 and (usual.table[:, N_OFFSET] % span).any():
        with contextlib.suppress(BudgetError, ScheduleError, UnsupportedError):
            schedule = plan_schedule(_keeping_spans(scheduler, problem, usual, span), problem)
            schedule.cube_tile.check(problem.operands, problem.arch, acc_in_ub=problem.acc_in_ub)
            tiling = with_ub(options, schedule, graph)
            if tiling.ub.arrangement.passes[0].sweeps:
                return tiling
    return with_ub(options, usual, graph)


def with_ub(options: Options, schedule: Schedule, graph: Graph) -> Tiling:
    table, (m, n, _) = schedule.table, schedule.shape
    rows = ceil_div(int(table[:, M_SIZE].max(initial=1)), SUB_BLOCKS)
    columns = np.array([[0, n]])
    if not graph.meaning.is_lane_wise:
        columns = np.unique(table[:, [N_OFFSET, N_SIZE]], axis=0)
    blocks = Blocks(columns[:, 0], columns[:, 1], rows, ceil_div(m, schedule.cores * SUB_BLOCKS))
    ub = lay_out(graph, blocks, options.arch, options.compute_length, options.acc_in_ub)
    return Tiling(schedule, ub)


def _keeping_spans(
    scheduler: ConfiguredScheduler, problem: Problem, usual: Schedule, span: int
) -> ConfiguredScheduler:
    """The scheduler with whatever it left open set so that blocks hold whole spans."""
    unit = side_unit(problem)
    step = math.lcm(span, unit)
    width = min(max(round_down(usual.params.base_n, step), step), round_up(problem.shape[1], unit))
    wanted = {"base_n": width, "n_tail_tile": 1, "split_last_group": False}
    free = settable_fields(scheduler.cls.Params).keys() - dict(scheduler.settings).keys()
    return scheduler.configure(**{name: value for name, value in wanted.items() if name in free})
