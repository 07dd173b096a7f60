"""The estimate of one scheduler on one problem."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any

from catlass_py.blocks.call.options import Epilogue
from catlass_py.blocks.plan.tiling import keeping_spans
from catlass_py.cost.demand import Demand, measure
from catlass_py.cost.estimate import Estimate, estimate_of
from catlass_py.cost.workload import Workload
from catlass_py.device.arch import Arch
from catlass_py.device.formats import DTypeLike
from catlass_py.errors import BudgetError, ScheduleError, UnsupportedError
from catlass_py.scheduler.base import ConfiguredScheduler
from catlass_py.scheduler.planning import plan_schedule
from catlass_py.scheduler.registry import SchedulerLike, as_scheduler
from catlass_py.scheduler.schedule import Schedule
from catlass_py.tuning.workload import Shapes, make_workload


def estimate(
    scheduler: SchedulerLike,
    shape: Shapes,
    *,
    dtype: DTypeLike,
    arch: Arch | str,
    cores: int | None = None,
    groups: object = None,
    group_list_type: str | int = "count",
    group_axis: str = "m",
    batch: int | None = None,
    layout_a: str = "row",
    layout_b: str = "row",
    widen: DTypeLike = None,
    scale_block: int | None = None,
    out_dtype: DTypeLike = None,
    epilogue: Epilogue | None = None,
    inputs: Mapping[str, object] | None = None,
    acc_in_ub: bool = False,
    compute_length: int | None = None,
    fold: bool | None = None,
    hf32: bool = False,
    double_buffer: bool = True,
    **params: Any,
) -> Estimate:
    """Estimate the time of an (M, N, K) matmul on a chip, starting from an empty L2.

    Args:
        scheduler: A name, a class or a configured scheduler. `params` are its parameters.
        shape: (M, N, K), or a list of them that one launch takes in turn.
        dtype: The type of A and B, or a pair such as `("float16", "int4")` if a prologue widens B.
            An fp4 type brings its MX scales, and so does `mxfp8`.
        groups: The rows of each group, as `make_schedule` takes them, or with `group_axis="k"`
            its share of K.
        batch: How many such matmuls there are. Each is a launch.
        layout_a: `row`, `column` or `nz`, like `layout_b`. A B stored as (N, K) is `column`.
        widen: The 16-bit type to which a prologue widens each narrower operand.
        scale_block: How much of K shares a scale, where scales apply after the cube.
        out_dtype: The type of C when there is no epilogue: by default float32, or float16 for
            operands of 8 bits or fewer. From int8 to a float type takes a dequantising epilogue,
            which is then counted.
        epilogue: A fused function or a visitor, as for `Gemm`, like `acc_in_ub`,
            `compute_length`, `fold` and `hf32`.
        inputs: The epilogue's arguments by name, with a `TensorSpec` for each array.
        double_buffer: False for a kernel with one buffer in L1 and L0, whose tile may be twice as
            deep but whose pipes take turns. `Gemm` always has two.

    Raises `BudgetError` if the tile does not fit the chip, and whatever `make_schedule` raises.
    """
    configured = as_scheduler(scheduler).configure(**params)
    workload = make_workload(
        shape,
        dtype=dtype,
        arch=arch,
        cores=cores,
        groups=groups,
        group_list_type=group_list_type,
        group_axis=group_axis,
        batch=batch,
        layout_a=layout_a,
        layout_b=layout_b,
        widen=widen,
        scale_block=scale_block,
        out_dtype=out_dtype,
        epilogue=epilogue,
        inputs=inputs,
        acc_in_ub=acc_in_ub,
        compute_length=compute_length,
        fold=fold,
        hf32=hf32,
        double_buffer=double_buffer,
    )
    return estimate_on(workload, configured)


def demand_of(workload: Workload, scheduler: ConfiguredScheduler) -> Demand:
    """Plan, prove, hold the tile to the chip, and count."""
    problem, stage = workload.problem, workload.stage

    def checked(schedule: Schedule) -> Schedule:
        stages = 2 if workload.double_buffer else 1
        schedule.cube_tile.check(
            problem.operands, problem.arch, acc_in_ub=problem.acc_in_ub, stages=stages
        )
        return schedule

    usual = plan_schedule(scheduler, problem)
    if stage and stage.is_cut_by(usual) and not stage.is_idle:
        # As in `Gemm`, what the caller left open is chosen to save a pass.
        count = len(stage.spans)
        parts = map(usual.of_problem, range(count)) if count > 1 else [usual]
        wider = keeping_spans(scheduler, problem, list(zip(parts, stage.spans, strict=True)))
        with contextlib.suppress(BudgetError, ScheduleError, UnsupportedError):
            if not stage.is_cut_by(schedule := checked(plan_schedule(wider, problem))):
                return measure(schedule, workload)
    return measure(checked(usual), workload)


def estimate_on(workload: Workload, scheduler: ConfiguredScheduler) -> Estimate:
    return estimate_of(demand_of(workload, scheduler))
