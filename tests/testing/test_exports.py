"""`check_export` passes what is right, whatever its layout, and fails on planted faults."""

import numpy as np
import pytest

from catlass_py import Gemm, GroupedGemm, TensorSpec, fn
from catlass_py.blocks.plan import project
from catlass_py.cpp.project import programs
from catlass_py.device import pack, quantize_mx
from catlass_py.epilogue import (
    TreeVisitor,
    VisitorAccLoad,
    VisitorAuxLoad,
    VisitorAuxStore,
    VisitorCompute,
    VisitorScalarBroadcast,
    ops,
)
from catlass_py.errors import ArgumentError, UnsupportedError
from catlass_py.scheduler import IdentitySwizzleScheduler
from catlass_py.testing import check_export

RNG = np.random.default_rng(0)
A, B = (RNG.normal(size=shape).astype("float16") for shape in ((70, 96), (96, 130)))
BIAS = RNG.normal(size=130).astype("float32")
EXACT = A.astype("float64") @ B.astype("float64")
TILED = IdentitySwizzleScheduler.configure(base_m=32, base_n=64)


def layer(acc, bias):
    return fn.silu(acc * 0.125 + bias)


def test_a_right_export_passes_and_leaves_out_alone():
    out = np.zeros((70, 130), "float32")
    report = check_export(Gemm(layer, scheduler=TILED), A, B, bias=BIAS, out=out)
    x = EXACT / 8 + BIAS
    np.testing.assert_allclose(report.outputs[0], x / (1 + np.exp(-x)), atol=1e-5)
    assert f"{report.unequal} of 9100 elements differ, all within rounding" in str(report)
    assert not out.any()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0.125f", "0.12505f", "elements are wrong"),
        ("AscendC::PipeBarrier<PIPE_V>();", "", "(?si)stopped on the stand-in.*barrier"),
        ("GemmCoord{m, n, k}", "GemmCoord{m - 6, n, k}", "rows 64:70"),
        ("GemmCoord{m, n, k}", "GemmCoord{m, n, k - 1}", "elements are wrong"),
        ("0.125f", "0.125q3", "does not compile"),
    ],
    ids=["constant", "barrier", "last tiles", "last product", "syntax"],
)
def test_a_planted_fault_fails(monkeypatch, old, new, message):
    export_of_plan = project.export_of_plan

    def spoilt(plan):
        export = export_of_plan(plan)
        assert old in export.text
        return export._replace(text=export.text.replace(old, new, 1))

    monkeypatch.setattr(project, "export_of_plan", spoilt)
    with pytest.raises(AssertionError, match=message):
        check_export(Gemm(layer, scheduler=TILED), A, B, bias=BIAS)


def by_columns(x):
    return quantize_mx(np.ascontiguousarray(x.T), "e2m1", -1 if x is B else -2).T


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (np.asfortranarray(A), np.hstack([B, B])[:, :130]),
        (pack(A, layout="nz"), pack(B.T, layout="nz").T),
        (quantize_mx(A, "e4m3"), quantize_mx(B, "e5m2", -2)),
        (by_columns(A), by_columns(B)),
        (np.stack([A, -A]), B),
    ],
    ids=["columns and gaps", "nz", "mx by rows", "mx by columns", "batch"],
)
def test_main_lays_operands_out(a, b):
    left, right = (getattr(x, "dequantize", getattr(x, "unpack", x.__array__))() for x in (a, b))
    (result,) = check_export(Gemm(lambda acc: acc * 2, scheduler=TILED), a, b).outputs
    np.testing.assert_allclose(result, 2 * (left.astype("float64") @ right), atol=1e-4)


def test_codes_and_rankings_in_groups():
    def quantise(acc):
        scale = abs(acc).max(-1, keepdims=True) / 127
        return fn.cast(acc / scale, "int8", "rint"), scale, acc.argmax(-1)

    codes, _, best = check_export(
        GroupedGemm(quantise), A, np.stack([B, B]), groups=[9, 50]
    ).outputs
    assert np.array_equal(best[:59], EXACT[:59].argmax(-1))
    assert not codes[59:].any()


def test_it_needs_a_gemm_and_data():
    with pytest.raises(ArgumentError, match="must be a Gemm"):
        check_export(layer, A, B)
    with pytest.raises(ArgumentError, match="only planning takes"):
        check_export(Gemm(), TensorSpec(A.shape, A.dtype), B)


def test_only_new_text_is_compiled(monkeypatch):
    check_export(Gemm(layer, scheduler=TILED), A, B, bias=BIAS)
    monkeypatch.setattr(programs, "build", lambda *_, **__: 1 / 0)
    check_export(Gemm(layer, scheduler=TILED), -A, B, bias=BIAS)
    with pytest.raises(ZeroDivisionError):
        check_export(Gemm(lambda acc: acc * 0.7654321), A, B)


def test_without_a_compiler_it_says_which_to_install(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CXX", raising=False)
    with pytest.raises(UnsupportedError, match=r"apt install g\+\+"):
        check_export(Gemm(fn.relu), A, B)


@pytest.mark.parametrize(("arch", "dtype"), [("910B3", "float16"), ("Ascend950", "float32")])
def test_the_vendors_formulas_raise_no_alarm(arch, dtype):
    def functions(acc, x):
        steps = fn.tanh, fn.erf, fn.sigmoid, fn.silu, fn.exp, fn.log, fn.rsqrt, fn.sin, fn.gelu
        return acc * 1, *(step(x) for step in steps), fn.gelu(x, approximate="tanh")

    sizes = np.append(np.geomspace(1e-7, 120, 20 * 130), np.linspace(3.5, 5.6, 15 * 130))
    x = np.concatenate([sizes, -sizes]).reshape(70, 130).astype(dtype)
    assert check_export(Gemm(functions, arch=arch), A, B, x=x).unequal


def test_a_visitor_may_work_in_place_and_load_a_number():
    def add(*terms):
        return TreeVisitor(VisitorCompute(ops.Add(), "float32"), *terms)

    loads = VisitorAuxLoad("float32", name="d"), VisitorScalarBroadcast("float32", name="s")
    gemm = Gemm(
        TreeVisitor(
            VisitorAuxStore("float32", name="d"), add(VisitorAccLoad("float32"), add(*loads))
        )
    )
    d = np.ones((70, 130), "float32")
    np.testing.assert_allclose(
        check_export(gemm, A, B, d=d, s=2.0).outputs[0], EXACT + 3, atol=1e-4
    )
    assert (d == 1).all()
