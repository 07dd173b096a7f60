"""From the keywords of `estimate` to a workload, by planning the call that they describe."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Mapping
from typing import Any

import attrs
import numpy as np

from catlass_py._support.integers import ceil_div
from catlass_py._support.limits import MAX_EXTENT
from catlass_py._support.validate import flag, one_of, warn_unused, whole_number
from catlass_py.blocks.call.options import Epilogue
from catlass_py.blocks.gemm import Gemm, GroupedGemm
from catlass_py.blocks.plan.planned import Planned
from catlass_py.blocks.plan.vector_work import vector_stage_of
from catlass_py.blocks.plan.workload import workload_of
from catlass_py.cost.vector_stage import VectorStage
from catlass_py.cost.workload import Workload, dense_pitches
from catlass_py.device.arch import Arch
from catlass_py.device.arrays import TensorSpec
from catlass_py.device.cube import Operands
from catlass_py.device.formats import FORMATS, DTypeLike, Format, as_format
from catlass_py.device.scaled import ScaledTensor
from catlass_py.errors import ArgumentError
from catlass_py.scheduler.problem import (
    Problem,
    Shape,
    as_problem_shape,
    group_counts,
    make_problem,
)

LAYOUTS = ("row", "column", "nz")
Shapes = Iterable[int] | Iterable[Iterable[int]]
"""One (M, N, K), or a list of them."""


def make_workload(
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
) -> Workload:
    """What the keywords of `estimate` describe, for any scheduler."""
    chip: dict[str, Any] = {"dtype": dtype, "arch": arch, "cores": cores}
    problem, matrices = _problem(shape, chip, groups, group_list_type, group_axis)
    operands = _scaled(attrs.evolve(problem.operands, hf32=flag("hf32", hf32)), widen, scale_block)
    operands.check(problem.arch)
    problem = attrs.evolve(problem, operands=operands)
    layouts = one_of("layout_a", layout_a, LAYOUTS), one_of("layout_b", layout_b, LAYOUTS)
    if epilogue is None and (inputs or acc_in_ub):
        raise ArgumentError("inputs and acc_in_ub belong to an epilogue: pass epilogue= too.")
    if epilogue is None and (compute_length is not None or fold is not None):
        raise ArgumentError("compute_length and fold belong to an epilogue: pass epilogue= too.")
    if epilogue is not None and out_dtype is not None:
        raise ArgumentError("An epilogue decides the type of its outputs: leave out out_dtype.")
    if batch is not None and problem.is_grouped:
        raise ArgumentError("Groups and lists of shapes take no batch.")
    items = () if batch is None else (whole_number("batch", batch, least=1, most=MAX_EXTENT),)

    out = _usual_output(problem) if out_dtype is None else as_format(out_dtype)
    stage, launches = None, math.prod(items)
    if epilogue is None and operands.scale_depth:
        epilogue = functools.partial(_converted, out)
    if epilogue is not None:
        options = {"acc_in_ub": acc_in_ub, "compute_length": compute_length, "fold": fold}
        plan = _plan(problem, matrices, items, epilogue, inputs, **options)
        planned, stage = workload_of(plan), vector_stage_of(plan, for_any_schedule=True)
        problem, launches = planned.problem, planned.launches
    elif operands.a.is_integer and not out.is_integer:
        stage = _dequantising_stage(problem.arch, out)
    each = matrices if isinstance(matrices, list) else [matrices]
    return Workload(
        problem,
        *layouts,
        out,
        stage,
        flag("double_buffer", double_buffer),
        pitches=tuple(dense_pitches(own, *layouts) for own in each),
        launches=launches,
    )


def _problem(
    shape: Any, chip: Mapping[str, Any], groups: object, list_type: str | int, group_axis: str
) -> tuple[Problem, Shape | list[Shape]]:
    """The problem, and the extents of A and B, which groups along K take only a part of."""
    divides_k = one_of("group_axis", group_axis, ("m", "k")) == "k"
    if divides_k and groups is None:
        warn_unused("group_axis", "there are no groups.")
    matrices: Shape | list[Shape]
    if isinstance(shape, list | tuple) and shape and np.iterable(shape[0]):
        if groups is not None:
            raise ArgumentError("A list of shapes is grouped already: leave out groups.")
        matrices = shapes = list(map(as_problem_shape, shape))
        problem = make_problem(
            map(max, zip(*shapes, strict=True)), **chip, group_list_type=list_type
        )
    elif divides_k and groups is not None:
        m, n, k = matrices = as_problem_shape(shape)
        depths = group_counts(groups, list_type, k, "K")
        shapes = [(m, n, depth) for depth in depths]
        problem = make_problem((m, n, max(depths, default=0)), **chip)
    else:
        problem = make_problem(shape, **chip, groups=groups, group_list_type=list_type)
        return problem, problem.shape
    return attrs.evolve(problem, shapes=tuple(shapes)), matrices


def _scaled(operands: Operands, widen: DTypeLike, scale_block: int | None) -> Operands:
    if operands.mx and (widen is not None or scale_block is not None):
        raise ArgumentError("MX operands bring their own scales: leave out widen and scale_block.")
    if widen is not None:
        (a, b), wide = operands.stored, as_format(widen)
        if scale_block is not None:
            raise ArgumentError("A prologue applies the scales itself: leave out scale_block.")
        if wide.name not in ("float16", "bfloat16"):
            raise ArgumentError(f'widen must be "float16" or "bfloat16", got {wide}.', given=widen)
        if b.bits > 8 or (a.bits > 8 and a is not wide):
            raise ArgumentError(f"A prologue cannot widen {a} and {b} operands to {wide}.")
        return Operands(
            wide, wide, hf32=operands.hf32, narrow_a=a if a.bits <= 8 else None, narrow_b=b
        )
    if scale_block is None:
        return operands
    if operands.a.bits > 8:
        raise ArgumentError(f"scale_block is for operands of 8 bits or fewer, got {operands.a}.")
    depth = whole_number("scale_block", scale_block, least=1, most=MAX_EXTENT)
    return attrs.evolve(operands, scale_depth=depth)


def _usual_output(problem: Problem) -> Format:
    """The accumulator, as from a bare `Gemm`; but quantised kernels give 16 bits."""
    return FORMATS["float32" if problem.operands.a.bits > 8 else "float16"]


def _converted(out: Format, acc: Any) -> Any:
    return acc.astype(out.name)


def _plan(
    problem: Problem,
    matrices: Shape | list[Shape],
    batch: tuple[int, ...],
    epilogue: Epilogue,
    inputs: Mapping[str, object] | None,
    **options: Any,
) -> Planned:
    """The call that the problem stands for, planned with the default scheduler."""
    operands, groups = problem.operands, problem.groups
    options |= {"arch": problem.arch, "cores": problem.cores, "hf32": operands.hf32}
    options["backend"] = "numpy"
    if isinstance(matrices, list):
        left, right = zip(*(_specs(operands, each, (), ()) for each in matrices), strict=True)
        return GroupedGemm(epilogue, **options).plan(list(left), list(right), inputs=inputs)
    a, b = _specs(operands, matrices, batch, batch if groups is None else (len(groups),))
    if problem.shapes is not None:
        groups, options["group_axis"] = tuple(k for _, _, k in problem.shapes), "k"
    if groups is None:
        return Gemm(epilogue, **options).plan(a, b, inputs=inputs)
    return GroupedGemm(epilogue, **options).plan(a, b, groups=groups, inputs=inputs)


def _specs(
    operands: Operands, shape: Shape, stack_a: tuple[int, ...], stack_b: tuple[int, ...]
) -> tuple[object, object]:
    (m, n, k), (stored_a, stored_b) = shape, operands.stored
    a = TensorSpec((*stack_a, m, k), stored_a, mx=operands.mx)
    b = TensorSpec((*stack_b, k, n), stored_b, mx=operands.mx)
    if depth := operands.scale_depth:
        scale = TensorSpec((*stack_a, m, ceil_div(k, depth)), "float32")
        return ScaledTensor(a, scale, block=(1, depth)), b
    if operands.b.bits == 16 and operands.narrow_b:
        widened = functools.partial(ScaledTensor, scale=1, widen=operands.b)
        return widened(a) if operands.narrow_a else a, widened(b)
    return a, b


@functools.lru_cache(maxsize=32)
def _dequantising_stage(arch: Arch, out: Format) -> VectorStage:
    """A scale for each column and for each token. Its cost does not depend on the shape."""

    def dequantise(acc: Any, scale: Any, token_scale: Any) -> Any:
        return (acc.astype("float32") * scale * token_scale).astype(out.name)

    side = 32
    scales = {
        "scale": TensorSpec((1, side), "float32"),
        "token_scale": TensorSpec((side, 1), "float32"),
    }
    problem = make_problem((side, side, side), dtype="int8", arch=arch)
    return vector_stage_of(_plan(problem, problem.shape, (), dequantise, scales))
