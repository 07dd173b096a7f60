"""Exports are compiled with g++ and run at another shape than they were planned for."""

import math
import re
import shutil

import attrs
import numpy as np
import pytest

from catlass_py import Ascend950, AtlasA2, Gemm, fn, get_arch
from catlass_py.cpp.compiler import CompileError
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
    stored: dict = attrs.field(factory=dict)
    """How A, B, an input or `out` lies in memory, if not densely by rows."""

    @property
    def arch(self):
        return self.options.get("arch", Ascend950)

    def lay_out(self, name, array):
        return self.stored.get(name, np.asarray)(array)

    def arguments(self, shape):
        a, b, _ = operands(*shape, self.dtype)
        inputs = dict(self.numbers)
        for seed, (name, form) in enumerate(self.tensors.items()):
            axes, dtype = form.split()
            values = data(*shape[2 - len(axes) : 2], dtype=dtype, seed=seed)
            inputs[name] = self.lay_out(name, values)
        return self.lay_out("a", a), self.lay_out("b", b), inputs

    def plan(self, shape):
        a, b, inputs = self.arguments(shape)
        out = self.lay_out("out", np.empty(shape[:2], "float32")) if "out" in self.stored else None
        return Gemm(self.epilogue, **self.options).plan(a, b, inputs=inputs, out=out)


def with_gaps(array):
    """The first columns of a matrix that has 64."""
    wide = np.zeros((len(array), 64), array.dtype)
    wide[:, : array.shape[1]] = array
    return wide[:, : array.shape[1]]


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


def composites(acc, p):
    x = acc / 8
    bent = fn.softplus(x, p), fn.mish(x), fn.elu(x), fn.hardswish(x + 4), np.log1p(abs(x))
    return *bent, np.exp2(x), np.sin(x), abs(x) ** p, (abs(x) + 1) ** x


def not_numbers(acc, x):
    ratio = acc / x * x
    either = np.logical_xor(ratio, x)
    return fn.where(np.isnan(ratio), 7, ratio), fn.where(ratio != x, 1, acc), fn.where(either, x, 2)


def whole(acc):
    x = acc * 0.3 + 50
    return np.floor(x), np.ceil(x), np.trunc(-x), np.rint(x), fn.cast(x, "float32", "round")


def integers(acc, x):
    big = acc * 2**20 + x
    return fn.where(big != x, big, 2**24 + 1), fn.where(acc * 0.5 > x, np.ones_like(x), big)


def activations(acc, bias):
    return fn.silu(acc + bias) + fn.sigmoid(acc + 1) * fn.where(acc > 0, fn.tanh(acc + 2), 9)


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
A2 = {"arch": AtlasA2}
DT, PR = ({"arch": get_arch(name)} for name in ("960DT", "960PR"))
X = {"x": "MN float32"}
TANH = next(entry["graph"] for entry in REFERENCE if entry.get("name") == "example_tanh")
CASES = {
    "layer": Case(layer, LAYER, dtype="float16", options={"compute_length": 64}),
    "layer_in_ub": Case(layer, LAYER, dtype="bfloat16", options={"acc_in_ub": True}),
    "masks": Case(masks, {"x": "MN float32"}, options=A2),
    "elementary": Case(elementary, rtol=1e-6),
    "elementary_on_a2": Case(elementary, options=A2, rtol=1e-6),
    "composites": Case(composites, numbers={"p": 0.75}, passed={"p": 2.5}, rtol=1e-6),
    "composites_on_a2": Case(composites, numbers={"p": 0.75}, options=A2, rtol=1e-6),
    "on_960dt": Case(activations, {"bias": "N float32"}, options=DT, rtol=1e-4),
    "on_960pr": Case(elementary, options={**PR, "acc_in_ub": True}, rtol=1e-6),
    "requantise": Case(requantise, {"scale": "N float32"}, dtype="int8", options=A2),
    "not_numbers": Case(not_numbers, X, options=A2),
    "whole": Case(whole),
    "whole_on_a2": Case(whole, options=A2),
    "integers": Case(integers, {"x": "MN int32"}, dtype="int8"),
    "integers_on_a2": Case(integers, {"x": "MN int32"}, dtype="int8", options=A2),
    "bits": Case(lambda acc, x: ~(acc ^ x), {"x": "MN int32"}, dtype="int8"),
    "activations": Case(activations, {"bias": "N float32"}, options=A2, rtol=1e-4),
    "odd_length": Case(masks, X, options={**A2, "compute_length": 96}),
    "gelu_op": Case(pipeline(ops.Muls(0.05), ops.Gelu()), options=A2, rtol=1e-6),
    "rsqrt": Case(lambda acc: fn.rsqrt(abs(acc) + 1), options=A2),
    "unequal": Case(lambda acc: fn.where(np.isnan(acc / acc), acc, 7), options=A2),
    "sqrt": Case(pipeline(ops.Muls(0), ops.Adds(1), ops.Sqrt()), options=A2),
    "scaled_cast": Case(
        store(TreeVisitor(VisitorCast("half", "int32"), acc("int32")), "half"),
        dtype="int8",
        options=A2,
    ),
    "weight": Case(fn.relu, stored={"b": np.asfortranarray}, options=A2),
    "gaps": Case(
        lambda acc, x: acc + x,
        X,
        stored={"a": with_gaps, "b": lambda b: with_gaps(b.T).T, "x": with_gaps, "out": with_gaps},
    ),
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


# For each fault: the case, a pattern and its replacement, and the rule that the stand-in then
# names. With None it runs, and gives other values.
FAULTS = {
    "no_barrier": ("own_op", r"AscendC::PipeBarrier<PIPE_V>\(\);", "", "no barrier"),
    "in_place": ("activations", r"Silu\(dst, a,", "Silu(dst, compute_length ? dst : a,", "overlap"),
    "no_scratch": (
        "activations",
        r"(AscendC::\w+\(dst, a), scratch",
        r"(void)scratch, \1",
        "scratch",
    ),
    "scratch_on_a_buffer": (
        "activations",
        r"scratchAddress = \d+",
        "scratchAddress = 0",
        "scratch",
    ),
    "short_scratch": ("composites", r"scratchBytes = \d+", "scratchBytes = 2048", "scratch"),
    "reserved": ("odd_length", "computeLength = 128", "computeLength = {full}", "reserved UB"),
    "count": ("odd_length", "computeLength = 128", "computeLength = 96", "count"),
    "not_equal": ("unequal", r"(?s)::EQ(.*)dst, b, A", r"::NE\1b, dst, A", None),
    "rough": ("sqrt", "Fusion::Sqrt,", "Fusion::RsqrtFast,", None),
    "unset_scale": ("scaled_cast", r"AscendC::SetDeqScale.*", "", "scale"),
    "row_major": ("weight", r"(B, )ColumnMajor", r"\1RowMajor", None),
    "no_sync": ("weight", r"//  .*\n.*SyncAddr.*\n(.*), syncAddress", r"\1", "sync address"),
}


def with_fault(name, text):
    case, pattern, replacement, _ = FAULTS[name]
    ub = CASES[case].plan(PLANNED).ub
    full = ub.budget // (ub.end // ub.compute_length) // 64 * 64
    broken = re.sub(pattern, replacement.format(full=full), text)
    assert broken != text
    return broken


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    exports = {case.arch: {} for case in CASES.values()}
    for name, case in CASES.items():
        text, numbers = case.plan(PLANNED).to_cpp(), list(map(repr, case.passed.values()))
        exports[case.arch][name] = text, numbers
        for fault in (fault for fault, (source, *_) in FAULTS.items() if source == name):
            exports[case.arch][fault] = with_fault(fault, text), numbers
    return {
        arch: compile_exports(tmp_path_factory.mktemp("cpp"), arch, texts)
        for arch, texts in exports.items()
    }


def run(libraries, name, case):
    """The rule that the export broke, its outputs, and those of Gemm."""
    a, b, inputs = case.arguments(RUN)
    gemm = Gemm(case.epilogue, backend="numpy", **case.options)
    result = gemm(a, b, inputs={**inputs, **case.passed})
    expected = result if isinstance(result, tuple) else (result,)
    nodes = case.plan(RUN).graph.nodes
    loads = dict.fromkeys(node.name for node in nodes if isinstance(node, TensorLoad))
    outputs = [case.lay_out("out", np.full_like(each, 99)) for each in expected]
    rule = launch(libraries[case.arch], name, a, b, [*(inputs[each] for each in loads), *outputs])
    return rule, outputs, expected


@pytest.mark.parametrize("name", CASES)
def test_compiled_export_computes_what_gemm_does(libraries, name):
    case = CASES[name]
    rule, outputs, expected = run(libraries, name, case)
    assert rule is None
    for found, wanted in zip(outputs, expected, strict=True):
        found, wanted = found.astype("float64"), wanted.astype("float64")
        np.testing.assert_allclose(found, wanted, rtol=case.rtol)
        assert (np.signbit(found) == np.signbit(wanted))[~np.isnan(wanted)].all()


@pytest.mark.parametrize("name", FAULTS)
def test_the_stand_in_catches_a_fault(libraries, name):
    case, _, _, broken_rule = FAULTS[name]
    rule, outputs, expected = run(libraries, name, CASES[case])
    assert rule == broken_rule
    assert rule or not np.allclose(outputs, expected, rtol=1e-4, equal_nan=True)


def test_on_a2_nothing_compiles_without_the_visitor_header(tmp_path):
    text = re.sub(".*block_epilogue_visitor.*", "", CASES["weight"].plan(PLANNED).to_cpp())
    with pytest.raises(CompileError, match=r"BlockEpilogue"):
        compile_exports(tmp_path, AtlasA2, {"weight": (text, [])})
