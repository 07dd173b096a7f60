"""Exports are compiled with g++ and run at another shape than they were planned for."""

import math
import shutil

import attrs
import numpy as np
import pytest

from catlass_py import Gemm, fn
from catlass_py.device import vec
from catlass_py.epilogue import (
    ComputeFn,
    Scalar,
    TopologicalVisitor,
    TreeVisitor,
    VisitorAuxStore,
    VisitorCast,
    VisitorCompute,
    ops,
)
from catlass_py.epilogue.nodes.loads import TensorLoad
from tests.codegen.cpp.host import compile_exports, launch
from tests.graphs import REFERENCE, acc, aux, compute, from_reference, operands, row, store
from tests.graphs import whole_numbers as data

pytestmark = pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")

PLANNED, RUN = (300, 40, 8), (7, 45, 5)
HOSTILE = 'x"; */ #error\n偏置 ??/ \\'


@attrs.frozen
class Affine(ComputeFn):
    """`scale` is used twice as it is, `shift` only through a derived value."""

    scale: float
    shift: float
    twice: bool = False

    def __call__(self, dst, compute_length, src):
        vec.muls(dst, src, self.scale, compute_length)
        vec.pipe_barrier()
        vec.adds(dst, dst, min(self.shift, 5), compute_length)
        if self.twice:
            vec.pipe_barrier()
            vec.muls(dst, dst, self.scale, compute_length)


@attrs.frozen
class Constant(ComputeFn):
    """A string is no scalar, so the number lands inside the struct."""

    text: str

    def __call__(self, dst, compute_length, src):
        vec.maxs(dst, src, float(self.text), compute_length)


def named(name, step):
    def call(self, dst, compute_length, src):
        step(dst, src, 3, compute_length)

    return type(name, (ComputeFn,), {"__call__": call})()


def pipeline(*steps):
    visitor = acc()
    for op in steps:
        visitor = compute(op, visitor)
    return store(visitor)


def each_stored(dtype, steps):
    """Every op on the input `x`, stored on its own. The leaf at the root ignores them all."""
    nodes, edges = [aux(dtype=dtype)], [[]]
    for op in steps:
        edges += [[0], [len(nodes)]]
        nodes += [VisitorCompute(op, dtype), VisitorAuxStore(dtype)]
    return TopologicalVisitor([*edges, range(2, len(nodes), 2)], *nodes, aux(dtype=dtype))


def constants(dtype, *values):
    steps = [*map(ops.Muls, values), *(Constant(repr(value)) for value in values[:2])]
    return Case(each_stored(dtype, steps), {"x": f"MN {dtype}"})


@attrs.frozen
class Case:
    epilogue: object
    tensors: dict = attrs.field(factory=dict)
    """For each name, its axes and type."""
    numbers: dict = attrs.field(factory=dict)
    passed: dict = attrs.field(factory=dict)
    """Numbers that the C++ call gives other values, in the order of its parameters."""
    dtype: str = "float32"
    options: dict = attrs.field(factory=dict)
    rtol: float = 0

    def arguments(self, shape):
        a, b, _ = operands(*shape, self.dtype)
        inputs = dict(self.numbers)
        for seed, (name, form) in enumerate(self.tensors.items()):
            axes, dtype = form.split()
            inputs[name] = data(*shape[2 - len(axes) : 2], dtype=dtype, seed=seed)
        return a, b, inputs

    def plan(self, shape):
        a, b, inputs = self.arguments(shape)
        return Gemm(self.epilogue, **self.options).plan(a, b, inputs=inputs)


def layer(acc, bias, residual):
    before = acc + bias
    return (fn.relu(before) * before - residual).astype("bfloat16"), before, acc


def masks(acc, x):
    first = fn.where(acc > x, acc, 0.25) + fn.where(acc <= 1, 7, x)
    return first + fn.where(acc != x, x, acc) * (acc >= 0) + (x < acc) - (acc == 2)


def elementary(acc):
    x = abs(acc) / 8 + 0.5
    y = fn.gelu(x) + fn.gelu(x, approximate="tanh") + fn.tanh(x) + fn.log(x + 1) + fn.exp(-x)
    return y + fn.sigmoid(x) + fn.silu(x) + fn.sqrt(x) * fn.rsqrt(x) + 3 / x


def requantise(acc, scale):
    floor = fn.cast(acc * 0.3, "int32", round_mode="floor")
    return fn.cast(acc * scale * 7.5, "int8"), floor, acc + 3


NESTED = store(
    TreeVisitor(
        TreeVisitor(
            VisitorCompute(ops.Sub(), "float32"),
            VisitorCompute(ops.Add(), "float32"),
            VisitorCompute(ops.Mul(), "float32"),
        ),
        TopologicalVisitor(
            [[2, 2], [2], [], [0, 2]],
            VisitorCompute(ops.Mul(), "float32"),
            VisitorCompute(ops.Clamp(1, 2), "float32"),
            acc(),
            VisitorCompute(ops.Sub(), "float32"),
        ),
        TreeVisitor(VisitorCast("float32", "float16"), row(dtype="float16")),
        TopologicalVisitor([[]], aux()),
    )
)
EDGES = (-math.inf, -0.0, math.inf, math.nan, 0.1)
LAYER = {"bias": "N float16", "residual": "MN float32"}
A2 = {"arch": "AtlasA2"}
TANH = next(entry["graph"] for entry in REFERENCE if entry.get("name") == "example_tanh")
CASES = {
    "layer": Case(layer, LAYER, dtype="float16", options={"compute_length": 64}),
    "layer_in_ub": Case(layer, LAYER, dtype="bfloat16", options={"acc_in_ub": True}),
    "masks": Case(masks, {"x": "MN float32"}, options=A2),
    "elementary": Case(elementary, rtol=1e-6),
    "elementary_on_a2": Case(elementary, options=A2, rtol=1e-6),
    "requantise": Case(requantise, {"scale": "N float32"}, dtype="int8", options=A2),
    "tanh_example": Case(from_reference(TANH), rtol=1e-6),
    "nested": Case(NESTED, {"bias": "N float16", "x": "MN float32"}),
    "narrow_c": Case(
        store(compute(ops.Muls(0.1), acc("half"), dtype="half"), "half"), dtype="float16"
    ),
    "float32_constants": constants("float32", *EDGES, 1e-45, 3.4028235e38 / 4, 16777217),
    "float16_constants": constants("float16", *EDGES, 6e-8, 1 + 2**-11 + 2**-30),
    "bfloat16_constants": constants("bfloat16", 1e-40, 1 + 2**-8 + 2**-30, math.inf),
    "int32_constants": constants("int32", -(2**31), 2**31 - 1),
    "int16_constants": constants("int16", -(2**15), 3),
    "numbers": Case(
        lambda acc, c, alpha, beta: alpha * acc + (1 - beta) * c + alpha + beta,
        {"c": "MN float32"},
        numbers={"alpha": 0.5, "beta": 0.25},
        passed={"alpha": -3.0},
    ),
    "own_op": Case(
        pipeline(Affine(Scalar("s"), Scalar("t"), True), Affine(2, 9), Affine(Scalar("u"), 1)),
        numbers={"s": 1, "t": 1, "u": 0.75},
        passed={"s": 2.5},
    ),
    "names": Case(
        store(
            compute(
                ops.Add(),
                pipeline(
                    *(named(name, vec.adds) for name in ("float", "T", "NULL", "AscendC", "Add")),
                    *(named(name, vec.muls) for name in ("Add", "偏置", "2x", HOSTILE)),
                    ops.Muls(Scalar("m")),
                ),
                *map(aux, ("a", "A", HOSTILE, "é")),
            ),
            name="int",
        ),
        dict.fromkeys(("a", "A", HOSTILE, "é"), "MN float32"),
        numbers={"m": 2},
    ),
}


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    exports = {
        name: (case.plan(PLANNED).to_cpp(), list(map(repr, case.passed.values())))
        for name, case in CASES.items()
    }
    text, _ = exports["own_op"]
    exports["no_barrier"] = text.replace("AscendC::PipeBarrier<PIPE_V>();", ""), []
    return compile_exports(tmp_path_factory.mktemp("cpp"), exports)


@pytest.mark.parametrize("name", CASES)
def test_compiled_export_computes_what_gemm_does(library, name):
    case = CASES[name]
    a, b, inputs = case.arguments(RUN)
    gemm = Gemm(case.epilogue, backend="numpy", **case.options)
    result = gemm(a, b, inputs={**inputs, **case.passed})
    expected = result if isinstance(result, tuple) else (result,)
    nodes = case.plan(RUN).graph.nodes
    loads = dict.fromkeys(node.name for node in nodes if isinstance(node, TensorLoad))
    outputs = [np.full_like(each, 99) for each in expected]
    assert launch(library, name, a, b, [*(inputs[each] for each in loads), *outputs]) is None
    for found, wanted in zip(outputs, expected, strict=True):
        found, wanted = found.astype("float64"), wanted.astype("float64")
        np.testing.assert_allclose(found, wanted, rtol=case.rtol)
        assert (np.signbit(found) == np.signbit(wanted))[~np.isnan(wanted)].all()


def test_the_stand_in_misses_a_barrier(library):
    a, b, _ = operands(*RUN)
    assert launch(library, "no_barrier", a, b, [np.empty(RUN[:2], "float32")]) == b"no barrier"
