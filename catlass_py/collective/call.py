"""Takes an operator's arguments and makes every check, before any multiply or transfer."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import attrs
import numpy as np

from catlass_py._support.text import counted
from catlass_py._support.validate import did_you_mean
from catlass_py.blocks import pipeline
from catlass_py.blocks.call.arguments import Arguments, by_name
from catlass_py.blocks.call.operands import Given, as_matrix, product_of, spec_of
from catlass_py.blocks.gemm import Gemm
from catlass_py.blocks.pipeline import Planner
from catlass_py.collective.acting import Omit, as_omit
from catlass_py.collective.kernel import Kernel, check_ranks, make_kernel
from catlass_py.collective.kinds import ALL_GATHER, ALL_TO_ALL, Operator
from catlass_py.collective.rules import apply_rules, largest_tile
from catlass_py.collective.sums import sum_type
from catlass_py.device.arrays import TensorSpec
from catlass_py.device.casts import cast
from catlass_py.device.formats import FLOAT32, Array, is_integer
from catlass_py.device.matrices import Matrix
from catlass_py.device.mx import MxTensor
from catlass_py.device.packed import PackedTensor
from catlass_py.device.scaled import ScaledTensor
from catlass_py.epilogue.graph.graph import Graph, Output
from catlass_py.errors import ArgumentError, UnsupportedError

_GEMM_OPTIONS = ("arch", "cores", "scheduler", "mode", "backend", "threads")
_KERNEL_OPTIONS = ("rounds", "accumulate", "out_dtype", "window_size", "window_offset")


class Request(NamedTuple):
    """What a caller passed. `named` holds the keywords that are no options."""

    operator: Operator
    a: object
    b: object
    options: Mapping[str, Any]
    named: dict[str, object]


@attrs.frozen(eq=False)
class Call:
    """A checked call. Its lists have an entry for each rank that this process computes."""

    kernel: Kernel
    batch: tuple[int, ...]
    a: Sequence[Matrix]
    b: Sequence[Matrix]
    finishers: Sequence[Callable[[Array], Any]]
    """Each takes a finished sum to the rank's output."""
    omit: Omit | None

    def new_sum(self) -> Array:
        return np.empty((*self.batch, *self.kernel.output_shape), sum_type(self.kernel))


def take_all_ranks(request: Request) -> Call:
    operator, a, b = request.operator, request.a, request.b
    if not isinstance(a, (list, tuple)):
        raise ArgumentError(
            f"a must be a list with one array a rank, got {type(a).__name__}. For an array whose "
            "first axis is the rank, pass list(a); for this process's shard, pass comm."
        )
    ranks = check_ranks(operator, len(a))
    if not isinstance(b, (list, tuple)):
        b_shards = [as_matrix(b, "b")] * ranks
    elif operator is ALL_GATHER:
        b_shards = _shards(_each_rank(b, "b", ranks), "b")
    else:
        raise ArgumentError(f"{operator.name} takes one (K, N) array b for all ranks, got a list.")
    named = {name: _each_rank(value, name, ranks) for name, value in _inputs(request).items()}
    inputs = [{name: values[rank] for name, values in named.items()} for rank in range(ranks)]
    return _take(request, ranks, _shards(a, "a"), b_shards, inputs)


def take_own_rank(request: Request, ranks: int) -> Call:
    for name, value in (("a", request.a), ("b", request.b)):
        if isinstance(value, (list, tuple)):
            raise ArgumentError(f"With comm, {name} is this rank's own array, not a list.")
    a, b = as_matrix(request.a, "a"), as_matrix(request.b, "b")
    return _take(request, check_ranks(request.operator, ranks), [a], [b], [_inputs(request)])


def _inputs(request: Request) -> Mapping[str, object]:
    named = by_name(request.options["inputs"], request.named)
    if named and request.options["epilogue"] is None:
        name = next(iter(named))
        raise ArgumentError(
            f"Unexpected argument {name!r} of {request.operator.name}, which has no epilogue to "
            f"take it.{did_you_mean(name, request.options)}",
            name=name,
        )
    return named


def _each_rank(value: object, name: str, ranks: int) -> Sequence[object]:
    if not isinstance(value, (list, tuple)):
        return [value] * ranks
    if len(value) != ranks:
        raise ArgumentError(
            f"{name} is a list of {len(value)}, but a list has one entry a rank and a has "
            f"{counted(ranks, 'rank')}. For one value on all ranks, pass an array.",
            name=name,
            expected=ranks,
            got=len(value),
        )
    return value


def _shards(values: Sequence[object], name: str) -> list[Matrix]:
    shards, specs = [], []
    for rank, value in enumerate(values):
        try:
            if isinstance(value, PackedTensor | ScaledTensor):
                raise UnsupportedError(
                    f"{name} is a {type(value).__name__}, but collectives take arrays or MX."
                )
            shards.append(as_matrix(value, name))
            specs.append(spec_of(shards[-1], name))
        except ArgumentError as error:
            raise ArgumentError(f"On rank {rank}: {error}", rank=rank) from None
    check_equal(name, [describe(spec) for spec in specs], "equal_shapes")
    return shards


def describe(spec: TensorSpec) -> str:
    return f"{'MX ' if spec.mx else ''}{spec.format} of shape {spec.shape}"


def check_equal(name: str, by_rank: Sequence[object], rule: str) -> None:
    for rank, value in enumerate(by_rank):
        if value != by_rank[0]:
            what = "have unequal shapes or types" if rule == "equal_shapes" else "disagree"
            raise ArgumentError(
                f"The ranks {what}: {name} is {by_rank[0]} on rank 0, but {value} on rank {rank}. "
                "All must pass the same.",
                rule=rule,
                rank=rank,
            )


def _take(
    request: Request,
    ranks: int,
    a: Sequence[Matrix],
    b: Sequence[Matrix],
    inputs: Sequence[Mapping[str, object]],
) -> Call:
    operator, options = request.operator, request.options
    gemm = Gemm(**{name: options[name] for name in _GEMM_OPTIONS})
    b_spec = spec_of(b[0], "b")
    a_spec = _whole_a(operator, spec_of(a[0], "a"), b_spec, ranks)
    product = product_of(a_spec, b_spec, gemm.arch, hf32=False, grouped=False)
    shape = product.m * (ranks if operator is ALL_GATHER else 1), product.n, product.k
    chosen: dict[str, Any] = {name: options.get(name) for name in _KERNEL_OPTIONS}
    kernel = make_kernel(operator, shape, ranks, product.operands, gemm, **chosen)
    apply_rules(kernel)
    largest_tile(kernel)  # Proves the schedules, and holds their tiles to the chip.
    omit = as_omit(options["omit"])
    if omit and gemm.mode != "checked":
        raise ArgumentError('omit drops steps of the protocol, which only mode="checked" acts out.')
    if options["epilogue"] is None:
        finishers = [lambda total: cast(total, kernel.out_dtype)] * len(a)
        return Call(kernel, product.batch, a, b, finishers, omit)
    planner = Planner(attrs.evolve(gemm, epilogue=options["epilogue"]))
    specs = kernel.operand_specs(*product.batch, kernel.output_shape[0])
    calls = (pipeline.Call(*specs, named, None, None) for named in inputs)
    epilogues = [_Epilogue(kernel, *planner.prepare(call)) for call in calls]
    return Call(kernel, product.batch, a, b, epilogues, omit)


def _whole_a(operator: Operator, a: TensorSpec, b: TensorSpec, ranks: int) -> TensorSpec:
    """A with all of K, as B meets it."""
    if operator is not ALL_TO_ALL or min(a.ndim, b.ndim) < 2:
        return a
    depth, k = a.shape[-1], b.shape[-2]
    if depth * ranks != k:
        fault = f"{ranks} ranks do not divide" if k % ranks else f"each a needs {k // ranks} of"
        raise ArgumentError(
            f"{operator.name} splits K among the ranks: a is (M, K / ranks) and b is (K, N). "
            f"a has shape {a.shape} and b {b.shape}, but {fault} K = {k}.",
            rule="split_axis",
            axis="K",
            extent=k,
            ranks=ranks,
        )
    return TensorSpec((*a.shape[:-1], k), a.format, mx=a.mx)


@attrs.frozen
class _Epilogue:
    kernel: Kernel
    runner: pipeline.Runner
    arguments: Arguments

    def __call__(self, total: Array) -> Any:
        accumulator, out_dtype = self.kernel.operands.accumulator, self.kernel.out_dtype
        given = Given(total if total.dtype == accumulator else cast(total, accumulator))
        result, graph = self.runner(given, self.arguments), self.runner.plan.graph
        unrounded = {accumulator} if is_integer(out_dtype) else {accumulator, FLOAT32}
        # An MX tensor is one result of two outputs, and its scales stand for it here.
        returned = (output for output in graph.outputs if not output.mx)
        outputs = tuple(
            cast(array, out_dtype)
            if not isinstance(array, MxTensor)
            and array.dtype in unrounded
            and _is_stored(graph, output)
            else array
            for output, array in zip(
                returned, result if graph.returns_tuple else (result,), strict=True
            )
        )
        return outputs if graph.returns_tuple else outputs[0]


def _is_stored(graph: Graph, output: Output) -> bool:
    """Whether an output holds the result element by element, rather than a reduction of it."""
    write = graph.meaning.writes.get(output.targets[0])
    return write is not None and not write.reduces and (write.extent > 1 or graph.meaning.n == 1)
