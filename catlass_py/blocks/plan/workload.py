"""A plan as the cost model takes it."""

from __future__ import annotations

import math

from catlass_py.blocks.plan.planned import Planned
from catlass_py.blocks.plan.vector_work import vector_stage_of
from catlass_py.cost.workload import Workload, dense_pitches
from catlass_py.device.formats import as_format
from catlass_py.device.layouts import COLUMN, STRIDED, TRANSPOSED_ZN, ZN
from catlass_py.scheduler.problem import (
    Problem,
)

_LAYOUT_OF_ORDER = {COLUMN: "column", ZN: "nz", TRANSPOSED_ZN: "nz"}


def workload_of(plan: Planned) -> Workload:
    """What a plan describes. Its stage is laid out for the plan's own schedule."""
    schedule, parts = plan.schedule, plan.problems or (plan,)
    problem = Problem(
        schedule.shape,
        plan.operands,
        plan.arch,
        schedule.cores,
        plan.acc_in_ub,
        schedule.groups,
        schedule.shapes,
    )
    largest = max(parts, key=lambda part: part.m * part.n * part.k)
    layouts = [_LAYOUT_OF_ORDER.get(x.order, "row") for x in (largest.layout_a, largest.layout_b)]

    def pitches(part: Planned) -> tuple[int, int]:
        a, b = dense_pitches((part.m, part.n * part.graph.b_panels, part.k), *layouts)
        return part.layout_a.leading or a, part.layout_b.leading or b

    has_stage = plan.has_epilogue or plan.operands.scale_depth
    return Workload(
        problem,
        layouts[0],
        layouts[1],
        as_format(plan.c_type),
        vector_stage_of(plan) if has_stage else None,
        double_buffer=True,
        pitches=tuple(map(pitches, parts)),
        launches=math.prod(plan.batch) if plan.depths is None else 1,
        is_strided=any(STRIDED in (x.layout_a.order, x.layout_b.order) for x in parts),
    )
