"""Users' C++ ops: their records, their faults, and their way through the library."""

import functools
import pickle
from pathlib import Path

import numpy as np
import pytest

from catlass_py import Ascend950, AtlasA2, Gemm, fn, fuse
from catlass_py.cpp import CompileError, load_compute_fn
from catlass_py.cpp.loading import recording
from catlass_py.epilogue import (
    Scalar,
    TreeVisitor,
    VisitorAccLoad,
    VisitorAuxStore,
    VisitorCompute,
    ops,
)
from catlass_py.epilogue.compute.program import record
from catlass_py.errors import ArgumentError, GraphError, UnsupportedError
from catlass_py.testing import check_compute_fn, check_export
from catlass_py.testing.compute_fns import check_rules

HEADER = Path(__file__).with_name("own_ops.hpp")
A, B = (np.random.default_rng(0).integers(1, 4, x).astype("float16") for x in ((8, 16), (16, 64)))
ACC = A.astype("float64") @ B
OP = """template <class T> struct Op {{
    void operator()(AscendC::LocalTensor<T>& d, uint32_t n, AscendC::LocalTensor<T> const& a) {{
        {};
    }}
}};
"""
load = functools.cache(functools.partial(load_compute_fn, HEADER))


def steps(op, dtype, count=1):
    commands = record(op, np.dtype(dtype), count).commands
    return [(each.name, getattr(each, "operands", None)) for each in commands]


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


@pytest.mark.parametrize("dtype", ["float32", "float16", "int32"])
def test_a_variadic_op_has_the_record_of_its_twin(dtype):
    assert steps(load("Max")(), dtype, 3) == steps(ops.Max(), dtype, 3)
    with pytest.raises(GraphError, match="at least 2"):
        load("Max")().apply(A)


def test_scalars_are_recorded_before_rounding_and_anew():
    op = load("Affine")
    assert [x[1][1] for x in steps(op(0.3, 0), "float16")[::2]] == [0.3, 0.1]
    assert len(steps(op(0.3, 2), "float16")) == 7
    check_compute_fn(op(0.3, 1), lambda x: (0.3 * x + 0.1) * 2, dtypes=["float32", "float16"])
    with pytest.raises(AssertionError, match="values"):
        check_compute_fn(op(0.3, 1), lambda x: 0.6 * x + 0.1, dtypes="float16")
    with pytest.raises(ArgumentError, match=r"int32_t, which cannot hold 0\.5"):
        op(1, 0.5).apply(A)
    with pytest.raises(ArgumentError, match="whole number"):
        op(2, 0).apply(np.arange(3, dtype="int32"))
    with pytest.raises(ArgumentError, match="takes 2 scalars"):
        op(1)


@pytest.mark.parametrize("arch", [Ascend950, AtlasA2])
@pytest.mark.parametrize("options", [{"mode": "checked"}, {"fold": True}])
def test_each_chip_runs_its_own_branch(arch, options):
    compute = VisitorCompute(load("Over")(Scalar("top")), "float32")
    tree = TreeVisitor(VisitorAuxStore("float32"), TreeVisitor(compute, VisitorAccLoad("float32")))
    function = fuse(lambda acc, top: fn.call(load("Over")(top), acc))
    for epilogue in (tree, function):
        gemm = Gemm(epilogue, arch=arch, **options)
        for top in (3.0, -0.25):
            np.testing.assert_array_equal(gemm(A, B, top=top), (top / ACC).astype("float32"))


def test_an_op_may_compute_with_a_half_scalar():
    check_compute_fn(load("Over")(3), lambda x: 3 / x, dtypes="float16", arch=AtlasA2)


def test_the_rules_alone_are_checked_on_the_chips_own_branch():
    on_a2 = {"dtypes": ["float32"], "arch": AtlasA2, "input_count": None}
    assert "keeps the rules" in check_rules(load("Over")(3), **on_a2)
    with pytest.raises(AssertionError, match="CATLASS_ARCH=2201"):
        check_rules(load("Inverse")(), **on_a2)


def test_a_cast_within_one_type_is_an_op():
    floor = load("Cast<T, AscendC::RoundMode::CAST_FLOOR>")()
    np.testing.assert_array_equal(floor.apply(np.float32([-1.5, 2.75])), [-2, 2])


def test_an_op_that_a_chip_lacks_is_refused_there():
    with pytest.raises(AssertionError, match=r"\[chip\].*CATLASS_ARCH=2201"):
        check_compute_fn(load("Inverse"), lambda x: 1 / x, dtypes="float32", arch=AtlasA2)


@pytest.mark.parametrize(
    ("fault", "rule"), list(enumerate(["F3", "overlap", "length", "input", "F1", "state"]))
)
def test_a_fault_is_reported_at_its_line(fault, rule):
    with pytest.raises(AssertionError) as caught:
        check_compute_fn(load("Faulty")(fault), np.exp, dtypes="float32")
    assert (caught.value.rule, caught.value.line.filename) == (rule, str(HEADER.resolve()))
    assert caught.value.line.text.endswith(f"// {rule}")


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (6, r"divides by zero \(at .*own_ops.hpp:\d+"),
        (7, "calls GetValue"),
        (8, "crashes"),
        (9, "does not end within 1 s"),
        (10, "limit of"),
    ],
)
def test_a_crash_or_a_hang_becomes_a_report(fault, words, monkeypatch):
    monkeypatch.setattr(recording, "_SECONDS", 1)
    monkeypatch.setattr(recording, "_OUTPUT_MIB", 1)
    with pytest.raises(AssertionError, match=words):
        check_compute_fn(load("Faulty")(fault), np.exp, dtypes="float32")


def test_a_folded_export_runs_the_users_source():
    @fuse
    def epilogue(acc, scale):
        return fn.call(load("Over")(2.0), fn.call(load("Affine")(scale, 1), acc * 0.5) + 1)

    gemm = Gemm(epilogue)
    text = gemm.plan(A, B, scale=0.3).to_cpp()
    assert text.count("struct Affine {") == 1
    assert "LoadedAffine<T>{" in text
    assert "float scalarScale = 0.3f" in text
    check_export(gemm, A, B, scale=0.3)


def test_an_op_pickles_with_its_source_and_an_edited_include_is_seen(tmp_path):
    write(tmp_path / "lib/factor.hpp", "#pragma once\nconstexpr int factor = 2;")
    text = '#include "factor.hpp"\n' + OP.format("AscendC::Muls(d, a, T(factor), n)")
    header = write(tmp_path / "my ops/op.hpp", text)
    old = load_compute_fn(header, "Op", include_dirs=[tmp_path / "lib"])
    write(tmp_path / "lib/factor.hpp", "#pragma once\nconstexpr int factor = 3;")
    new = load_compute_fn(header, "Op", include_dirs=[tmp_path / "lib"])
    header.unlink()
    np.testing.assert_array_equal(new().apply(A), 3 * A)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(old())).apply(A), 2 * A)
    assert "factor = 2;" in Gemm(fuse(lambda acc: fn.call(old, acc))).plan(A, B).to_cpp()
    with pytest.raises(UnsupportedError, match="two versions"):
        Gemm(fuse(lambda acc: fn.call(old, fn.call(new, acc)))).plan(A, B).to_cpp()


def test_a_header_of_a_checkout_gets_the_standins_base(tmp_path):
    base = "#ifndef CATLASS_HPP\n#define CATLASS_HPP\n#include <vendor.h>\n#endif\n"
    write(tmp_path / "catlass/catlass.hpp", base)
    write(tmp_path / "catlass/detail/macros.hpp", "#pragma once\n#include <vendor.h>\n")
    names = ("../../catlass.hpp", "catlass/catlass.hpp", "catlass/detail/macros.hpp")
    includes = "".join(f'#include "{name}"\n' for name in names)
    body = f"namespace Catlass {{ namespace Mine {{ {OP.format('AscendC::Abs(d, a, n)')} }} }}"
    op = load_compute_fn(write(tmp_path / "catlass/epilogue/fusion/op.hpp", includes + body), "Op")
    np.testing.assert_array_equal(op().apply(-A), A)
    text = Gemm(fuse(lambda acc: fn.call(op, acc))).plan(A, B).to_cpp()
    assert "../" not in text
    assert "vendor.h" not in text


def test_a_call_that_the_standin_lacks_is_named_at_its_line(tmp_path):
    header = write(tmp_path / "op.hpp", OP.format("AscendC::Frobnicate(d, a, n)"))
    with pytest.raises(CompileError, match="lacks AscendC::Frobnicate") as caught:
        load_compute_fn(header, "Op")
    assert caught.value.line.lineno == 3
    assert len(str(caught.value).splitlines()) == 3


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("Afine", "It has Affine"),
        ("Max; int x", "Expected the name"),
        ("Max<1>, Max<2>", "Expected the name"),
        ("Cast", "VisitorCast"),
    ],
)
def test_a_name_that_is_no_op_is_refused(name, words):
    with pytest.raises(ValueError, match=words):
        load(name)
