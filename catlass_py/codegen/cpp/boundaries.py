"""Where a block may start: never within a byte of fp4, a fractal of NZ or a pair of MX scales."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import attrs

from catlass_py._support.integers import round_down
from catlass_py.codegen.cpp.parameters import operand_layout
from catlass_py.codegen.cpp.spec import KernelSpec
from catlass_py.codegen.cpp.spelling import cannot_export
from catlass_py.device.cube import BLOCK_BYTES, FRACTAL, SCALE_GROUP
from catlass_py.device.layouts import ROW, TRANSPOSED_ZN, ZN
from catlass_py.scheduler.configured import ConfiguredScheduler
from catlass_py.scheduler.planning import plan_schedule
from catlass_py.scheduler.problem import Problem
from catlass_py.scheduler.schedule import K_OFFSET, M_OFFSET, N_OFFSET
from catlass_py.scheduler.swizzle import GroupedSliceMScheduler, IdentitySwizzleScheduler

_OFFSETS = {"M": M_OFFSET, "N": N_OFFSET, "K": K_OFFSET}


class _Boundary(NamedTuple):
    """Along `axis`, a block must start at a multiple of `step`, or it would cut `unit`."""

    axis: str
    step: int
    unit: str


def on_boundaries(spec: KernelSpec) -> KernelSpec:
    """The plan with blocks that cut nothing. Only a schedule that nobody chose is replaced."""
    for axis, step, unit in _boundaries(spec):
        if spec.groups and axis == ("M" if spec.depths is None else "K"):
            problem = f"a group may start within {unit}. Pass that operand row-major."
            raise cannot_export(f"groups along {axis}", problem)
        if axis == "N" and spec.operands.b_panels > 1 and spec.n % step:
            problem = f"its second half starts within {unit}. Make N a multiple of {2 * step}."
            raise cannot_export("this gated epilogue", problem)
    if spec.scheduler_is_default and any(_cuts(spec)):
        scheduler = whole_tiles(spec, spec.schedule.cube_tile.m, spec.schedule.cube_tile.n)
        spec = attrs.evolve(spec, schedule=plan_schedule(scheduler, problem_of(spec)))
    for axis, step, unit in _cuts(spec):
        raise cannot_export(
            f"the schedule of {spec.schedule.scheduler.cls.name}",
            f"a block starts within {unit}. Along {axis}, blocks must start at multiples of "
            f"{step}: choose such a tile and split no tails, or leave the scheduler out.",
        )
    return spec


def whole_tiles(spec: KernelSpec, base_m: int, base_n: int) -> ConfiguredScheduler:
    """A scheduler that splits no tile, and whose tile is the nearest that cuts nothing."""
    sides = {}
    for name, axis, side in (("base_m", "M", base_m), ("base_n", "N", base_n)):
        step = math.lcm(*(each.step for each in _boundaries(spec) if each.axis == axis))
        sides[name] = max(round_down(side, step), step)
    return (GroupedSliceMScheduler if spec.groups else IdentitySwizzleScheduler).configure(**sides)


def problem_of(spec: KernelSpec) -> Problem:
    own = spec.schedule
    return Problem(
        own.shape, spec.operands, spec.arch, own.cores, spec.acc_in_ub, own.groups, own.shapes
    )


def _cuts(spec: KernelSpec) -> Iterator[_Boundary]:
    table, tile = spec.schedule.table, spec.schedule.cube_tile
    for each in _boundaries(spec):
        # For other groups than the planned ones, the kernel lays a grid of its own.
        grid_cuts = spec.groups and each.axis == "N" and tile.n < spec.n and tile.n % each.step
        if grid_cuts or (table[:, _OFFSETS[each.axis]] % each.step).any():
            yield each


def _boundaries(spec: KernelSpec) -> Iterator[_Boundary]:
    operands = spec.operands
    if operands.mx:
        yield _Boundary("K", SCALE_GROUP, "a pair of MX scales")
    sides = ("A", "MK", operands.a, spec.layout_a), ("B", "KN", operands.b, spec.layout_b)
    for name, axes, format, planned in sides:
        order = operand_layout(planned, operands).order
        across, along = list(axes if order in (ROW, ZN) else reversed(axes))
        if order in (ZN, TRANSPOSED_ZN):
            unit = f"a fractal of {name}, which is in NZ"
            yield _Boundary(across, FRACTAL, unit)
            yield _Boundary(along, BLOCK_BYTES * 8 // format.bits, unit)
        elif format.bits == 4:
            yield _Boundary(along, 2, f"a byte of {name}, which is {order}-major fp4")
