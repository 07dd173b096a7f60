"""Everything that an estimate depends on, other than the scheduler."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from typing import Any

import attrs

from catlass_py._support.validate import flag, one_of
from catlass_py.blocks.call.options import Epilogue
from catlass_py.blocks.gemm import Gemm, GroupedGemm
from catlass_py.device.arch import Arch
from catlass_py.device.arrays import TensorSpec
from catlass_py.device.formats import FORMATS, DTypeLike, Format, as_format
from catlass_py.device.scaled import ScaledTensor
from catlass_py.errors import ArgumentError, UnsupportedError
from catlass_py.scheduler.problem import Problem, Shape, make_problem
from catlass_py.tuning.vector_stage import VectorStage, vector_stage_of

LAYOUTS = ("row", "column", "nz")


@attrs.frozen
class Workload:
    """Plain values only, so that it can travel to another process."""

    problem: Problem
    layout_a: str
    layout_b: str
    out: Format
    """What the cube writes when there is no vector stage."""
    stage: VectorStage | None
    double_buffer: bool

    @property
    def shape(self) -> Shape:
        """(M, N, K) as the caller gave it: N counts both halves of a gated B."""
        m, n, k = self.problem.shape
        return m, n * self.problem.operands.b_panels, k


def refuse_unmodelled(shape: object, keywords: Mapping[str, object]) -> None:
    """Name the kinds of launch that `GroupedGemm` plans but the model does not price."""
    mend = "Estimate each problem apart; GroupedGemm.plan gives the schedule of the launch."
    if "group_axis" in keywords:
        raise UnsupportedError(
            f"An estimate takes no group_axis, since groups along K are not modelled. {mend}"
        )
    if isinstance(shape, list | tuple) and shape and isinstance(shape[0], list | tuple):
        raise UnsupportedError(f"An estimate takes one (M, N, K), not a list of shapes. {mend}")


def make_workload(
    shape: Iterable[int],
    *,
    dtype: DTypeLike,
    arch: Arch | str,
    cores: int | None = None,
    groups: object = None,
    group_list_type: str | int = "count",
    layout_a: str = "row",
    layout_b: str = "row",
    out_dtype: DTypeLike = None,
    epilogue: Epilogue | None = None,
    inputs: Mapping[str, object] | None = None,
    acc_in_ub: bool = False,
    hf32: bool = False,
    double_buffer: bool = True,
) -> Workload:
    problem = make_problem(
        shape, dtype=dtype, arch=arch, cores=cores, groups=groups, group_list_type=group_list_type
    )
    problem = attrs.evolve(
        problem, operands=attrs.evolve(problem.operands, hf32=flag("hf32", hf32))
    )
    problem.operands.check(problem.arch)
    layouts = one_of("layout_a", layout_a, LAYOUTS), one_of("layout_b", layout_b, LAYOUTS)
    if epilogue is None and (inputs or acc_in_ub):
        raise ArgumentError("inputs and acc_in_ub belong to an epilogue: pass epilogue= too.")
    if epilogue is not None and out_dtype is not None:
        raise ArgumentError("An epilogue decides the type of its outputs: leave out out_dtype.")

    out = _usual_output(problem) if out_dtype is None else as_format(out_dtype)
    stage = None
    if epilogue is not None:
        stage = _plan_stage(problem, epilogue, inputs, acc_in_ub)
        m, n, k = problem.shape
        problem = attrs.evolve(
            problem,
            shape=(m, n // stage.b_panels, k),
            operands=attrs.evolve(problem.operands, b_panels=stage.b_panels),
            acc_in_ub=acc_in_ub,
        )
    elif problem.operands.a.is_integer and not out.is_integer:
        stage = _dequantising_stage(problem.arch, out)
    return Workload(problem, *layouts, out, stage, flag("double_buffer", double_buffer))


def _usual_output(problem: Problem) -> Format:
    """The accumulator, as from a bare `Gemm`; but quantised kernels give 16 bits."""
    return FORMATS["float32" if problem.operands.a.bits > 8 else "float16"]


def _plan_stage(
    problem: Problem, epilogue: Epilogue, inputs: Mapping[str, object] | None, acc_in_ub: bool
) -> VectorStage:
    (m, n, k), operands, groups = problem.shape, problem.operands, problem.groups
    options: dict[str, Any] = {"arch": problem.arch, "acc_in_ub": acc_in_ub, "backend": "numpy"}
    a = TensorSpec((m, k), operands.a)
    stack = () if groups is None else (len(groups),)
    b: object = TensorSpec((*stack, k, n), operands.a)
    if operands.narrow_b:
        a = TensorSpec((m, k), operands.a, mx=operands.mx)
        b = TensorSpec((*stack, k, n), operands.narrow_b)
        if operands.b.bits == 16:
            b = ScaledTensor(b, 1, widen=operands.b)
    if groups is None:
        plan = Gemm(epilogue, **options).plan(a, b, inputs=inputs)
    else:
        plan = GroupedGemm(epilogue, **options).plan(a, b, groups=groups, inputs=inputs)
    return vector_stage_of(plan)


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
    return _plan_stage(problem, dequantise, scales, acc_in_ub=False)
