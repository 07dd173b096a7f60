"""Arguments as people pass them, and the errors for the wrong ones."""

import concurrent.futures
import pickle
import tracemalloc

import ml_dtypes
import numpy as np
import pytest

from catlass_py import Gemm, TensorSpec
from catlass_py.codegen import backends as kernel
from catlass_py.epilogue import Scalar, TreeVisitor, VisitorCast, ops
from catlass_py.errors import ArgumentError, UnsupportedError
from tests.graphs import acc, aux, compute, on_every_path, operands, row, store, whole_numbers

A, B, PRODUCT = operands(33, 130, 17)
X, BIAS = whole_numbers(33, 130), whole_numbers(130)
SUM = store(compute(ops.Add(), acc(), aux(), row()), name="d")
SCALED = store(compute(ops.Muls(Scalar("alpha")), acc()))


def memory_mapped(array, folder):
    np.save(folder / f"{array.shape}.npy", array)
    return np.load(folder / f"{array.shape}.npy", mmap_mode="r")


def misaligned(array, _):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


FORMS = {
    "transposed": lambda array, _: np.asfortranarray(array),
    "strided": lambda array, _: np.repeat(array, 3, axis=-1)[..., ::3],
    "reversed": lambda array, _: array[::-1].copy()[::-1],
    "byte-swapped": lambda array, _: array.astype(array.dtype.newbyteorder()),
    "memory-mapped": memory_mapped,
    "misaligned and read-only": misaligned,
}


@on_every_path
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_inputs_in_any_form(form, path, tmp_path):
    a, b, x, bias = (form(array, tmp_path) for array in (A, B, X, BIAS))
    assert (Gemm(SUM, **path)(a, b, x=x, bias=bias) == PRODUCT + X + BIAS).all()


@on_every_path
@pytest.mark.parametrize("form", ["transposed", "strided", "reversed", "byte-swapped"])
def test_outputs_in_any_form(form, path):
    out = FORMS[form](np.zeros_like(X), None)
    assert Gemm(SUM, **path)(A, B, x=X, bias=BIAS, out=out) is out
    assert (out == PRODUCT + X + BIAS).all()


@on_every_path
def test_torch_tensors(path):
    torch = pytest.importorskip("torch")
    a, b = torch.tensor(A).bfloat16().requires_grad_(), torch.tensor(B.T.copy()).bfloat16().T
    visitor = store(TreeVisitor(VisitorCast("bf16", "f32"), acc()), "bf16")
    out = torch.zeros(33, 130, dtype=torch.bfloat16)
    assert Gemm(visitor, **path)(a, b, out=out) is out
    assert torch.equal(out, torch.tensor(PRODUCT).bfloat16())


@on_every_path
@pytest.mark.parametrize("dtype", ["float32", "float16", ml_dtypes.bfloat16, "int8"])
@pytest.mark.parametrize("shape", [(0, 5, 3), (5, 0, 3), (5, 3, 0), (0, 0, 0), (70, 90, 1500)])
def test_operand_types_and_empty_shapes(shape, dtype, path):
    a, b, product = operands(*shape, dtype)
    result = Gemm(**path)(a, b)
    assert result.dtype == ("int32" if dtype == "int8" else "float32")
    np.testing.assert_array_equal(result, product)


@on_every_path
def test_k_of_zero_runs_the_epilogue_on_zeros(path):
    assert (Gemm(SUM, **path)(A[:, :0], B[:0], x=X, bias=BIAS) == X + BIAS).all()


@on_every_path
@pytest.mark.parametrize("k", [70_001, 140_000])
def test_int8_is_exact_past_float32_and_saturates_past_int32(k, path):
    a, b = np.full((2, k), -127, np.int8), np.full((k, 2), 127, np.int8)
    assert (Gemm(**path)(a, b) == max(-127 * 127 * k, -(2**31))).all()


@on_every_path
def test_nested_arguments(path):
    visitor = store(compute(ops.Clamp(-1, 1), compute(ops.Add(), acc(), aux(None), row(None))))
    out = np.empty_like(X)
    nested = ((((), (X, (33, 130)), (BIAS,), ()), ((-5, 7),)), (out,))
    assert Gemm(visitor, **path)(A, B, evg_args=nested) is out
    assert (out == np.clip(PRODUCT + X + BIAS, -5, 7)).all()


@on_every_path
def test_several_stores_come_back_in_member_order(path):
    visitor = store(compute(ops.Neg(), store(compute(ops.Relu(), acc()), name="first")))
    given = np.empty_like(X)
    for options in ({"out": (given, None)}, {"first": given}):
        first, second = Gemm(visitor, **path)(A, B, **options)
        assert first is given
        assert (first == np.maximum(PRODUCT, 0)).all()
        assert (second == -first).all()


@on_every_path
def test_scalars_come_from_the_call(path):
    gemm = Gemm(SCALED, **path)
    for alpha in (2, 0.5, np.float16(3), np.array(4.0)):
        assert (gemm(A, B, alpha=alpha) == PRODUCT * float(alpha)).all()
    assert (gemm(A, B, evg_args=(((), ((5,),)), ())) == PRODUCT * 5).all()
    one = np.ones((1, 1), np.float32)
    assert [np.signbit(gemm(one, one, alpha=zero).item()) for zero in (0.0, -0.0)] == [False, True]


def test_new_scalars_and_shapes_do_not_compile_again():
    gemm = Gemm(SCALED, backend="llvm")
    gemm(A, B, alpha=1.0)
    before = kernel.compile_loop.cache_info().misses
    gemm(A, B, alpha=2.5)
    gemm(*operands(7, 300, 5)[:2], alpha=-1)
    assert kernel.compile_loop.cache_info().misses == before


def test_any_name_can_go_through_inputs():
    visitor = store(compute(ops.Add(), acc(), aux("out"), aux("a"), row("two words")))
    result = Gemm(visitor)(A, B, a=X, inputs={"out": X, "two words": BIAS})
    assert (result == PRODUCT + 2 * X + BIAS).all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": None}, "Missing argument 'x'"),
        ({"bais": BIAS}, "Unexpected argument 'bais'. Did you mean 'bias'"),
        ({"x": X.T}, r"x must have shape \(33, 130\).*got \(130, 33\)"),
        ({"x": 2.0}, r"x must have shape"),
        ({"bias": BIAS[:33]}, r"bias must have shape \(130,\).*A column is \(33, 1\)"),
        ({"x": X.astype(np.float64)}, r'x is float64.*astype\("float32"\)'),
        ({"x": "text"}, "x must be an array of real numbers"),
        ({"x": TensorSpec((33, 130), "f32")}, "only planning takes"),
        ({"inputs": {"x": X}}, "both as a keyword and in inputs"),
        ({"groups": [33]}, "keyword of GroupedGemm"),
        ({"out": np.zeros((33, 130))}, "out must be float32 of shape"),
        ({"out": (None, None)}, "1, not 2"),
        ({"out": np.broadcast_to(BIAS, (33, 130))}, "read-only"),
        ({"out": X.copy(), "d": X.copy()}, "two different arrays"),
        ({"evg_args": ((), (), ())}, "evg_args must be a tuple of 2 entries, got 3"),
        ({"evg_args": (((), ()), ())}, r"evg_args\[0\] must be a tuple of 4"),
        ({"evg_args": (((), (X,), (), ()), ())}, "both by name and in evg_args"),
        ({"evg_args": (((), (), (), ((1,),)), ())}, "room for 0 scalars"),
        ({"x": None, "evg_args": (((), (X, (33, 131)), (), ()), ())}, "layout"),
    ],
)
def test_a_wrong_argument_is_named(changes, message):
    with pytest.raises(ArgumentError, match=message):
        Gemm(SUM)(A, B, **{"x": X, "bias": BIAS} | changes)


@pytest.mark.parametrize(
    ("a", "b", "error", "message"),
    [
        (A.astype(np.float64), B, UnsupportedError, r'a.astype\("float32"\)'),
        (A, B.astype(np.int64), UnsupportedError, r'b.astype\("int8"\)'),
        (A, B.astype(np.float16), ArgumentError, "a is float32 and b is float16"),
        (A, B.T, ArgumentError, "pass its transpose"),
        (A[0], B, ArgumentError, r"a as \(M, K\)"),
        (np.stack([A] * 2), np.stack([B] * 3), ArgumentError, "batch axes do not broadcast"),
    ],
)
def test_wrong_operands_are_named(a, b, error, message):
    with pytest.raises(error, match=message):
        Gemm()(a, b)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ({"mode": "check"}, "Did you mean 'checked'"),
        ({"backend": "lvm"}, "Did you mean 'llvm'"),
        ({"arch": "910B33"}, "Did you mean '910B3'"),
        ({"scheduler": "swot"}, "Did you mean 'swat'"),
        ({"cores": 0}, "cores must be at least 1"),
        ({"threads": 0}, "threads must be at least 1"),
        ({"epilogue": ops.Relu()}, "a visitor or a function"),
    ],
)
def test_a_wrong_option_is_named(option, message):
    with pytest.raises(ValueError, match=message):
        Gemm(**option)


def test_a_plan_needs_no_data():
    m = n = 20_000
    specs = {"x": TensorSpec((m, n), "f32"), "bias": TensorSpec(n, "f32")}
    a, b = TensorSpec((m, 64), "fp16"), TensorSpec((64, n), "fp16")
    plan = Gemm(SUM).plan(a, b, **specs)
    assert plan.workspace_size == m * n * 4
    assert plan.outputs == (TensorSpec((m, n), "float32"),)
    assert Gemm(SUM, acc_in_ub=True).plan(a, b, **specs).workspace_size == 0


@on_every_path
def test_one_gemm_serves_several_threads(path):
    gemm, (a, b, product) = Gemm(SCALED, cores=2, **path), operands(300, 400, 200)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda alpha: gemm(a, b, alpha=alpha), range(12)))
    assert all((result == product * alpha).all() for alpha, result in enumerate(results))


@on_every_path
def test_progress_counts_up_to_its_total(path):
    seen = []
    Gemm(progress=lambda *report: seen.append(report), **path)(*operands(900, 900, 8)[:2])
    assert seen == sorted(seen)
    assert seen[-1][0] == seen[-1][1] > 1


def test_a_used_gemm_can_be_pickled():
    gemm = Gemm(SUM, arch="910B3")
    expected = gemm(A, B, x=X, bias=BIAS)
    assert (pickle.loads(pickle.dumps(gemm))(A, B, x=X, bias=BIAS) == expected).all()


@pytest.mark.parametrize("backend", ["numpy", "llvm"])
def test_fast_mode_makes_no_m_by_n_temporary(backend):
    a, b, x = whole_numbers(2048, 8), whole_numbers(8, 2048), np.zeros((2048, 2048), np.float32)
    gemm = Gemm(SUM, backend=backend, threads=1)
    gemm(a, b, x=x, bias=b[0], out=x)
    tracemalloc.start()
    gemm(a, b, x=x, bias=b[0], out=x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 4


@on_every_path
def test_a_function_takes_a_bool_mask_and_none_for_its_default(path):
    def masked(acc, mask, bias=None):
        return np.where(mask, acc if bias is None else acc + bias, -1)

    gemm = Gemm(masked, **path)
    assert (gemm(A, B, mask=X > 0, bias=None) == np.where(X > 0, PRODUCT, -1)).all()
    assert (gemm(A, B, mask=X > 0, bias=BIAS) == np.where(X > 0, PRODUCT + BIAS, -1)).all()


@pytest.mark.parametrize("option", ["acc_in_ub", "hf32", "fold"])
def test_a_word_is_no_flag(option):
    with pytest.raises(ArgumentError, match=f"{option} must be True"):
        Gemm(**{option: "no"})


def test_a_word_is_no_overflow_rule():
    with pytest.raises(ArgumentError, match="saturate must be True"):
        VisitorCast("float16", "float32", saturate="no")


def test_a_layout_that_is_no_shape():
    graph = store(compute(ops.Add(), acc(), aux()))
    with pytest.raises(ArgumentError, match="The layout of"):
        Gemm(graph)(A, B, evg_args=(((), (X, (33, (130, 1))), ()), ()))


def test_a_spec_stands_for_an_overriding_scalar():
    graph = store(compute(ops.Muls(2.0), acc()))
    plan = Gemm(graph).plan(A, B, evg_args=(((), (TensorSpec((), "float32"),)), ()))
    assert plan.outputs == (TensorSpec(PRODUCT.shape, "float32"),)
