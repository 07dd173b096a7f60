"""Hypothesis strategies for shapes, tensors, graphs and schedulers. Needs the `testing` extra."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from catlass_py._support.extras import require
from catlass_py._support.validate import one_of, whole_number
from catlass_py.device.arch import Arch, Ascend950, get_arch
from catlass_py.device.arrays import TensorSpec
from catlass_py.device.casts import cast
from catlass_py.device.chip_casts import check_cast
from catlass_py.device.formats import (
    FLOAT16,
    FLOAT32,
    Array,
    DType,
    DTypeLike,
    as_element_type,
    is_integer,
)
from catlass_py.device.rounding import as_round_mode
from catlass_py.epilogue import nodes, ops
from catlass_py.epilogue.compute.compute_fn import ComputeFn
from catlass_py.epilogue.compute.program import record
from catlass_py.epilogue.contract import ProblemShape, VisitorImpl
from catlass_py.epilogue.graph.building import build_graph
from catlass_py.epilogue.graph.visitors import TopologicalVisitor, TreeVisitor, Visitor
from catlass_py.epilogue.nodes.loads import TensorLoad
from catlass_py.errors import UnsupportedError
from catlass_py.scheduler.base import ConfiguredScheduler
from catlass_py.scheduler.registry import SCHEDULERS
from catlass_py.testing.values import special_values

if TYPE_CHECKING:
    from hypothesis import strategies as st
else:
    st = require("hypothesis.strategies", extra="testing", feature="catlass_py.testing.strategies")

__all__ = ["graphs", "inputs", "schedulers", "shapes", "tensors"]

_OPS: tuple[tuple[ComputeFn, int], ...] = (
    *((op(), 2) for op in (ops.Add, ops.Mul, ops.Div, ops.Max, ops.Min, ops.AddRelu, ops.Prelu)),
    (ops.Sub(), 3),
    *((op, 1) for op in (ops.Muls(0.3), ops.Adds(-1.7), ops.LeakyRelu(0.1), ops.Clamp(-3, 0.0))),
    *((op(), 1) for op in (ops.Sqrt, ops.Rsqrt, ops.Abs)),
    *((op(), 1) for op in (ops.Exp, ops.Ln, ops.Sigmoid, ops.Silu, ops.Tanh, ops.Gelu)),
)
_LOADS = {
    "aux": nodes.VisitorAuxLoad,
    "row": nodes.VisitorRowBroadcast,
    "col": nodes.VisitorColBroadcast,
}
_STORED_TYPES = ("float32", "float16", "bfloat16", "int32", "int16")
_ROUND_MODES = ("rint", "floor", "ceil", "round", "trunc")
_LARGEST_TREE = 40
_VARIANT_SETTINGS: dict[str, dict[str, tuple[int, ...]]] = {
    "split_k": {"l1_k": (32, 64)},
    "stream_k": {"l1_k": (32, 64)},
    "swat": {"m_tail_tile": (1, 2), "n_tail_tile": (1, 2)},
    "identity_swizzle": {"swizzle_offset": (1, 2, 3), "swizzle_direction": (0, 1)},
}


def shapes(
    *, max_m: int = 70, max_n: int = 150, max_k: int = 300, min_k: int = 1
) -> st.SearchStrategy[tuple[int, int, int]]:
    """(M, N, K), with extents often at or beside a multiple of 16."""

    def extents(name: str, least: int, most: int) -> st.SearchStrategy[int]:
        whole_number(name, most, least=least)
        edges = st.builds(
            lambda n, off: 16 * n + off, st.integers(0, most // 16), st.integers(-1, 1)
        )
        return st.integers(least, most) | edges.map(lambda edge: min(max(edge, least), most))

    least_k = whole_number("min_k", min_k)
    return st.tuples(
        extents("max_m", 1, max_m), extents("max_n", 1, max_n), extents("max_k", least_k, max_k)
    )


def tensors(
    shape: Sequence[int], dtype: DTypeLike = "float32", *, values: str = "normal"
) -> st.SearchStrategy[Array]:
    """Arrays of one shape and type. Only a seed is drawn, so large ones are cheap.

    `values` is `normal`; `whole`, from -4 to 4, whose products sum exactly in any order; or
    `special`, normal but for a tenth that are ±0, subnormal, the largest, ±inf or NaN.
    """
    spec, kind = TensorSpec(shape, dtype), one_of("values", values, ("normal", "whole", "special"))

    def make(seed: int) -> Array:
        rng = np.random.default_rng(seed)
        if kind == "whole":
            return cast(rng.integers(-4, 5, spec.shape), spec.format)
        array = cast(rng.normal(0, 30 if is_integer(spec.dtype) else 1, spec.shape), spec.format)
        if kind == "special":
            chosen = rng.random(spec.shape) < 0.1
            array[chosen] = rng.choice(special_values(spec.dtype, None, ()), int(chosen.sum()))
        return array

    return st.integers(0, 2**32 - 1).map(make)


def graphs(
    *,
    accumulator: DTypeLike = "float32",
    max_ops: int = 5,
    exact: bool = False,
    arch: Arch | str = Ascend950,
) -> st.SearchStrategy[Visitor]:
    """Trees and topological graphs of built-in nodes that run on `arch`, with one output.

    They mix float32 and float16 ops, casts and loads; `inputs` draws what the loads need. With
    `exact`, they keep to ops for which every mode and backend gives the same bits.
    """
    chip, start = get_arch(arch), as_element_type(accumulator)
    most = whole_number("max_ops", max_ops, least=1)
    usable = [(op, count) for op, count in _OPS if _is_usable(op, count, chip, exact)]
    endings = [(FLOAT32, "none")] + [
        (as_element_type(dtype), mode) for dtype in _STORED_TYPES[1:] for mode in _ROUND_MODES
    ]

    @st.composite
    def build(draw: st.DrawFn) -> Visitor:
        graph = _Builder(chip)
        values = [graph.typed(graph.add(nodes.VisitorAccLoad(start)), FLOAT32)]
        for name in sorted(draw(st.sets(st.sampled_from(list(_LOADS))))):
            values.append(graph.add(_LOADS[name](FLOAT16, name=name)))
        for op, count in draw(st.lists(st.sampled_from(usable), min_size=1, max_size=most)):
            dtype = draw(st.sampled_from([FLOAT32, FLOAT16]))
            chosen = [values[-1]] + [draw(st.sampled_from(values)) for _ in range(count - 1)]
            operands = [graph.typed(each, dtype) for each in chosen]
            values.append(graph.add(nodes.VisitorCompute(op, dtype), *operands))
        dtype, mode = draw(st.sampled_from(endings[:1]) | st.sampled_from(endings))
        root = graph.add(nodes.VisitorAuxStore(dtype), graph.typed(values[-1], dtype, mode))
        if graph.tree_sizes[root] <= _LARGEST_TREE and draw(st.booleans()):
            return graph.as_tree(root)
        return TopologicalVisitor(graph.edges, *graph.members)

    return build()


def inputs(
    visitor: Visitor, shape: Sequence[int], *, values: str = "normal"
) -> st.SearchStrategy[dict[str, Array]]:
    """A tensor for each named built-in load of a graph, to pass as `gemm(a, b, **drawn)`."""
    problem = ProblemShape(shape[0], shape[1], 0, 0)
    return st.fixed_dictionaries(
        {
            node.name: tensors(node.get_matrix_shape(problem), node.dtype, values=values)
            for node in build_graph(visitor).nodes
            if isinstance(node, TensorLoad) and node.name is not None
        }
    )


def schedulers() -> st.SearchStrategy[ConfiguredScheduler]:
    """Built-in schedulers that serve any shape: as they come, or with small tiles and settings."""

    def variants(name: str) -> st.SearchStrategy[ConfiguredScheduler]:
        choices = {"base_m": (16, 32, 64), "base_n": (32, 64), **_VARIANT_SETTINGS.get(name, {})}
        drawn: dict[str, Any] = {key: st.sampled_from(each) for key, each in choices.items()}
        configure = SCHEDULERS[name].configure
        return st.builds(configure) | st.builds(configure, **drawn)

    return st.sampled_from(list(SCHEDULERS)).flatmap(variants)


def _is_usable(op: ComputeFn, count: int, arch: Arch, exact: bool) -> bool:
    instructions = [step.instruction for step in record(op, FLOAT32, count).steps]
    return all(each.supports(FLOAT32, arch) and (each.exact or not exact) for each in instructions)


class _Builder:
    def __init__(self, arch: Arch) -> None:
        self.members: list[VisitorImpl] = []
        self.edges: list[tuple[int, ...]] = []
        self.tree_sizes: list[int] = []
        self._arch = arch

    def add(self, node: VisitorImpl, *operands: int) -> int:
        self.members.append(node)
        self.edges.append(operands)
        self.tree_sizes.append(1 + sum(self.tree_sizes[each] for each in operands))
        return len(self.members) - 1

    def typed(self, member: int, dtype: DType, mode: str = "none") -> int:
        """The member's value as `dtype`: through float32, if the chip lacks the direct cast."""
        held = self.members[member].element_output
        if held == dtype:
            return member
        try:
            check_cast(self._arch, held, dtype, as_round_mode(mode))
        except UnsupportedError:
            if FLOAT32 in (held, dtype):
                raise
            return self.typed(self.typed(member, FLOAT32), dtype, mode)
        return self.add(nodes.VisitorCast(dtype, held, mode), member)

    def as_tree(self, member: int) -> Visitor:
        node, children = self.members[member], self.edges[member]
        return TreeVisitor(node, *map(self.as_tree, children)) if children else node
