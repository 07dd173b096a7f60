"""Walks the instruction table, so that each row is tested on every back end."""

import functools
import itertools
import shutil

import attrs
import numpy as np
import pytest

from catlass_py import Ascend950, AtlasA2, Gemm, fn, fuse
from catlass_py.blocks.plan.vector_work import vector_stage_of
from catlass_py.device import vec
from catlass_py.device.casts import cast
from catlass_py.device.formats import FLOAT16, FLOAT32, is_integer
from catlass_py.device.instructions import INSTRUCTIONS
from catlass_py.epilogue import ComputeFn, TopologicalVisitor, VisitorAuxStore, VisitorCompute
from catlass_py.epilogue.nodes.loads import TensorLoad
from tests.codegen.cpp.host import compile_exports, launch
from tests.codegen.loops import exactly
from tests.graphs import aux

TYPES = [np.dtype(x) for x in ("float32", "float16", "bfloat16", "int32", "int16", "int8")]
SHAPE = (6, 40)
A, B = np.ones((SHAPE[0], 16), FLOAT16), np.ones((16, SHAPE[1]), FLOAT16)
ENGINES = {"checked": {"mode": "checked"}, **{x: {"backend": x} for x in ("numpy", "llvm")}}
SELECT, EQUAL = INSTRUCTIONS["select"], INSTRUCTIONS["compare_eq"]
on_each_chip = pytest.mark.parametrize("arch", [AtlasA2, Ascend950], ids=str)
on_each_type = pytest.mark.parametrize("dtype", TYPES, ids=str)
pytestmark = pytest.mark.filterwarnings("ignore:.*compares with 'ne'")


@attrs.frozen
class Issue(ComputeFn):
    name: str
    form: str

    def __call__(self, dst, compute_length, *inputs):
        row = INSTRUCTIONS[self.name]
        modes = [row.mode] if row.mode else []
        operands = self.operands(*inputs)
        if row.reads_dst:
            vec.copy(dst, operands.pop(), compute_length)
            vec.pipe_barrier()
        getattr(vec, row.function)(dst, *operands, *modes, compute_length)

    def operands(self, *inputs):
        pairs = zip(self.form, itertools.cycle(inputs), itertools.count(2))
        return [x if kind == "t" else scalar for kind, x, scalar in pairs]


def issues(arch, dtype):
    """Each form of each instruction that the chip has. A mask is seen only through a select."""
    return [
        Issue(row.name, form)
        for row in INSTRUCTIONS.values()
        for form in row.forms
        if row.supports(dtype, arch) and (SELECT.supports(dtype, arch) or not row.has_mask)
    ]


def each_stored(ops, dtype):
    nodes, edges, stores = [aux("x", dtype), aux("y", dtype)], [[], []], []

    def add(node, *operands):
        nodes.append(node)
        edges.append(operands)
        return len(nodes) - 1

    for op in ops:
        row = INSTRUCTIONS[op.name]
        mask = [add(VisitorCompute(Issue(EQUAL.name, "tt"), dtype), 0, 1)] if row.takes_mask else []
        value = add(VisitorCompute(op, dtype), *mask, 0, 1)
        if row.gives_mask:
            value = add(VisitorCompute(Issue(SELECT.name, "ttt"), dtype), value, 0, 1)
        stores.append(add(VisitorAuxStore(dtype), value))
    add(aux("x", dtype), *stores)  # A leaf ignores its inputs.
    return TopologicalVisitor(edges, *nodes)


@functools.cache
def inputs_of(dtype):
    rng = np.random.default_rng(0)
    steps = rng.integers(1, 13, (2, *SHAPE)) * rng.choice([-1, 1], (2, *SHAPE))
    x, y = (steps if is_integer(dtype) else steps / 4).astype(dtype)
    return {"x": x, "y": y}


def expected(op, dtype):
    """The row's meaning in float64 or in the integer type, rounded once."""
    row, (x, y) = INSTRUCTIONS[op.name], inputs_of(dtype).values()
    operands = op.operands(x == y, x, y) if row.takes_mask else op.operands(x, y)
    if is_integer(dtype) or row.on_bits:
        result, bits = np.empty(SHAPE, dtype), f"i{dtype.itemsize}"
        row.meaning(*(np.full(SHAPE, x, dtype).view(bits) for x in operands), out=result.view(bits))
    else:
        result = cast(exactly(row, *(np.broadcast_to(each, SHAPE) for each in operands)), dtype)
    return np.where(result != 0, x, y) if row.gives_mask else result


def assert_within(ulps, found, wanted, label):
    unit = 0 if is_integer(found.dtype) else float(np.spacing(found.dtype.type(1)))
    found, wanted = found.astype(float), wanted.astype(float)
    np.testing.assert_allclose(found, wanted, rtol=ulps * unit, err_msg=str(label))


def allowed_ulps(row):
    """Rsqrt rounds twice."""
    return int(row.name == "rsqrt") if row.exact else 4


def run(ops, dtype, **options):
    if options.get("backend") == "llvm":
        pytest.importorskip("llvmlite")
    results = Gemm(each_stored(ops, dtype), **options)(A, B, **inputs_of(dtype))
    return results if isinstance(results, tuple) else (results,)


@on_each_chip
@on_each_type
@pytest.mark.parametrize("engine", ENGINES)
def test_every_engine_gives_the_meaning(arch, dtype, engine):
    ops = issues(arch, dtype)
    for op, found in zip(ops, run(ops, dtype, arch=arch, **ENGINES[engine]), strict=True):
        assert_within(allowed_ulps(INSTRUCTIONS[op.name]), found, expected(op, dtype), op)


def test_the_walk_notices_a_wrong_instruction():
    (found,) = run([Issue("tanh", "t")], FLOAT16, backend="numpy")
    with pytest.raises(AssertionError):
        assert_within(4, found, expected(Issue("erf", "t"), FLOAT16), "erf")


@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
@on_each_chip
def test_the_export_gives_the_meaning_on_the_stand_in(arch, tmp_path):
    plans = {
        dtype: Gemm(each_stored(issues(arch, dtype), dtype), arch=arch).plan(
            A, B, **inputs_of(dtype)
        )
        for dtype in TYPES
    }
    texts = {str(dtype): (plan.to_cpp(), []) for dtype, plan in plans.items()}
    library = compile_exports(tmp_path, arch, texts)
    for dtype, plan in plans.items():
        ops = issues(arch, dtype)
        outputs = [np.full(SHAPE, 99, dtype) for _ in ops]
        loads = dict.fromkeys(x.name for x in plan.graph.nodes if isinstance(x, TensorLoad))
        tensors = [*map(inputs_of(dtype).get, loads), *outputs]
        assert launch(library, str(dtype), A, B, tensors) is None
        for op, found in zip(ops, outputs, strict=True):
            row, wanted = INSTRUCTIONS[op.name], expected(op, dtype)
            if arch.family in row.rough_on:
                np.testing.assert_allclose(found, wanted, rtol=2**-8)
            else:
                assert_within(allowed_ulps(row), found, wanted, op)


@on_each_chip
@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT16], ids=str)
def test_fn_and_the_ufunc_give_the_meaning(arch, dtype, engine):
    if engine == "llvm":
        pytest.importorskip("llvmlite")
    pairs = [
        (row, function)
        for row in INSTRUCTIONS.values()
        if row.fn
        for function in (getattr(fn, row.fn), row.meaning)
        if function is not row.meaning or isinstance(function, np.ufunc)
    ]

    @fuse
    def each_function(acc, x, y):
        return tuple(function(*(x, y)[: len(row.forms[0])]) for row, function in pairs)

    fused = Gemm(each_function, arch=arch, **ENGINES[engine])(A, B, **inputs_of(dtype))
    plain = each_function(A @ B, **inputs_of(dtype))
    for (row, _), found, reference in zip(pairs, fused, plain, strict=True):
        wanted = expected(Issue(row.name, row.forms[0]), dtype)
        assert_within(allowed_ulps(row), found, wanted, row)
        assert_within(0, cast(reference, dtype), wanted, row)


@on_each_chip
def test_an_estimate_charges_each_instruction_its_cycles(arch):
    for op in issues(arch, FLOAT32):
        gemm = Gemm(each_stored([op], FLOAT32), arch=arch, compute_length=256)
        row, stage = INSTRUCTIONS[op.name], vector_stage_of(gemm.plan(A, B, **inputs_of(FLOAT32)))
        partners = [EQUAL] * row.takes_mask + [SELECT] * row.gives_mask
        partners += [INSTRUCTIONS["copy"], *[row] * (op.form == "ttt")] * row.reads_dst
        assert stage.pass_cycles == sum(x.cycles(256, FLOAT32, arch) for x in (row, *partners)) > 0
