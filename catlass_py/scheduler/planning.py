"""From a scheduler and a problem to a proved schedule."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import attrs
import numpy as np

from catlass_py.device.arch import Arch, Ascend950
from catlass_py.device.formats import DTypeLike
from catlass_py.errors import ArgumentError
from catlass_py.scheduler.base import ConfiguredScheduler
from catlass_py.scheduler.coverage import prove_coverage
from catlass_py.scheduler.params import settable_fields
from catlass_py.scheduler.problem import Problem, Shape, make_problem
from catlass_py.scheduler.registry import SchedulerLike, as_scheduler
from catlass_py.scheduler.schedule import GROUP, K_SIZE, Schedule, area_of
from catlass_py.scheduler.walk import walk


def make_schedule(
    scheduler: SchedulerLike,
    shape: Iterable[int],
    *,
    cores: int | None = None,
    dtype: DTypeLike = "float16",
    arch: Arch | str = Ascend950,
    groups: object = None,
    group_list_type: str | int = "count",
    **params: Any,
) -> Schedule:
    """Run a scheduler on the shape (M, N, K) and prove that it covers the output exactly once.

    `scheduler` is a name, a class or a configured one, and `params` are its parameters. `dtype` and
    `arch` only guide the defaults: tile sizes that you give are not held to the chip here.
    `groups` lists each group's rows, as counts or, with `group_list_type="cumsum"`, running totals.

    Raises `ArgumentError` for a bad argument and `ScheduleError` for settings that do not suit the
    shape or tiles that are not exact; the latter's `missed` and `repeated` list the regions.
    """
    configured = as_scheduler(scheduler).configure(**params)
    problem = make_problem(
        shape, cores=cores, dtype=dtype, arch=arch, groups=groups, group_list_type=group_list_type
    )
    return plan_schedule(configured, problem)


def fill_params(scheduler: ConfiguredScheduler, problem: Problem) -> Any:
    """The scheduler's `Params` for this problem, checked. No tile is listed."""
    cls, given = scheduler.cls, dict(scheduler.settings)
    defaults = cls.default_params(_without_zeros(problem), dict(given))
    if not isinstance(defaults, Mapping):
        raise ArgumentError(
            f"{cls.name}.default_params() must return a dict of parameters, got {defaults!r}."
        )
    values = dict(cls.configure(**(dict(defaults) | given)).settings)
    for name, field in settable_fields(cls.Params).items():
        if field.default is attrs.NOTHING and name not in values:
            raise ArgumentError(
                f"{cls.name} has no value for its parameter {name}. "
                "Pass it to configure(), or return it from default_params()."
            )
    params = cls.Params(**values)
    cls.check_params(problem, params)
    return params


def _without_zeros(problem: Problem) -> Problem:
    """Spares every rule for defaults a division by zero: an empty problem is shown 1 wide."""
    if 0 not in problem.shape:
        return problem
    return attrs.evolve(problem, shape=[max(extent, 1) for extent in problem.shape])


def _with_depth(shape: Shape) -> Shape:
    return shape[0], shape[1], max(shape[2], 1)


def plan_schedule(scheduler: SchedulerLike, problem: Problem) -> Schedule:
    """The proved schedule of a problem."""
    configured = as_scheduler(scheduler)
    cls, params = configured.cls, fill_params(configured, problem)
    # With K = 0 each tile must still come once, for the epilogue. Schedulers that count steps of
    # K would issue none, so they are shown K = 1.
    shapes = problem.shapes and tuple(map(_with_depth, problem.shapes))
    shown = attrs.evolve(problem, shape=_with_depth(problem.shape), shapes=shapes)
    table, rounds, cube_tile = walk(cls, params, shown)
    prove_coverage(cls.name, table, shown, cube_tile)
    depths = np.array([k for _, _, k in problem.group_shapes], np.int64)[table[:, GROUP]]
    table[depths == 0, K_SIZE] = 0
    table.flags.writeable = False

    partial_area = area_of(table[table[:, K_SIZE] != depths])
    partial_elements = cls._partial_elements(problem, params, partial_area) if partial_area else 0
    settings = tuple((name, getattr(params, name)) for name in settable_fields(cls.Params))
    return Schedule(
        scheduler=ConfiguredScheduler(cls, settings),
        params=params,
        shape=problem.shape,
        cores=problem.cores,
        groups=problem.groups,
        shapes=problem.shapes,
        cube_tile=cube_tile,
        rounds=rounds,
        splits_k=partial_area > 0,
        partial_elements=partial_elements,
        table=table,
    )
