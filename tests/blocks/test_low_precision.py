"""fp8, MX and HF32 operands, in both kinds of matmul."""

import ml_dtypes
import numpy as np
import pytest

from catlass_py import AtlasA2, Gemm, GroupedGemm, TensorSpec
from catlass_py.device import quantize_mx
from catlass_py.epilogue import TreeVisitor, VisitorCast
from catlass_py.errors import ArgumentError, UnsupportedError
from tests.graphs import acc, on_every_path, store

E4M3, E5M2 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2
RNG = np.random.default_rng(0)
A = RNG.normal(size=(50, 192)) * 2.0 ** RNG.integers(-3, 4, (50, 1))
B = RNG.normal(size=(2, 192, 70))


def assert_both_kinds_match(a, b, exact_a, exact_b, **options):
    """Within float32's rounding of the sum, which is far below any error in a decoded operand."""
    exact_a, exact_b = exact_a.astype(np.float64), exact_b.astype(np.float64)
    bound = 2**-20 * (abs(exact_a) @ abs(exact_b))
    expected = exact_a @ exact_b
    assert (abs(Gemm(**options)(a, b) - expected) <= bound).all()
    grouped = GroupedGemm(**options)(a, b, groups=[20, 30])
    for group, rows in enumerate((slice(20), slice(20, None))):
        assert (abs(grouped[rows] - expected[group, rows]) <= bound[group, rows]).all()


@on_every_path
@pytest.mark.parametrize("types", [(E4M3, E4M3), (E4M3, E5M2), (E5M2, E4M3), (E5M2, E5M2)])
def test_fp8_operands(types, path):
    a, b = A.astype(types[0]), B.astype(types[1])
    assert_both_kinds_match(a, b, a, b, **path)


@on_every_path
@pytest.mark.parametrize("types", [("e4m3", "e5m2"), ("e2m1", "e2m1"), ("float4_e1m2", "e2m1")])
def test_mx_operands(types, path):
    a, b = quantize_mx(A, types[0], axis=-1), quantize_mx(B, types[1], axis=-2)
    assert_both_kinds_match(a, b, a.dequantize(), b.dequantize(), **path)


@on_every_path
@pytest.mark.parametrize(("arch", "bits"), [("Ascend950", 10), ("AtlasA2", 11)])
def test_hf32_rounds_the_operands(arch, bits, path):
    def rounded(x):
        fraction, exponent = np.frexp(x.astype(np.float64))
        return np.ldexp(np.rint(fraction * 2 ** (bits + 1)), exponent - bits - 1)

    a, b = A.astype(np.float32), B.astype(np.float32)
    assert_both_kinds_match(a, b, rounded(a), rounded(b), hf32=True, arch=arch, **path)


@on_every_path
@pytest.mark.parametrize(("saturate", "expected"), [(None, [18, np.nan]), (True, [18, 448])])
def test_fp8_outputs(saturate, expected, path):
    visitor = store(TreeVisitor(VisitorCast(E4M3, "f32", saturate=saturate), acc()), E4M3)
    result = Gemm(visitor, **path)(np.float32([[1]]), np.float32([[17.5, 1000]]))
    assert result.dtype == E4M3
    np.testing.assert_array_equal(result[0].astype(np.float32), expected)


MX_A, MX_B = quantize_mx(A, "e4m3"), quantize_mx(B[0], "e4m3", axis=0)


@pytest.mark.parametrize(
    ("options", "a", "b", "error", "message"),
    [
        ({"arch": AtlasA2}, A.astype(E4M3), B.astype(E4M3), UnsupportedError, "e4m3fn.*AtlasA2"),
        ({"arch": AtlasA2}, MX_A, MX_B, UnsupportedError, "MX float8_e4m3fn.*AtlasA2"),
        ({"hf32": True}, A.astype("f2"), B.astype("f2"), UnsupportedError, "HF32.*float16"),
        ({}, MX_A, B.astype(E4M3), ArgumentError, "both or neither"),
        ({}, MX_A, quantize_mx(B[0], "e4m3"), ArgumentError, "axis=-2"),
        ({}, MX_A, quantize_mx(B[0], "e1m2", axis=0), ArgumentError, "two fp8 types"),
        ({}, A.astype(ml_dtypes.float4_e2m1fn), MX_B, ArgumentError, "needs scales"),
    ],
)
def test_what_the_cube_lacks_is_refused_by_name(options, a, b, error, message):
    with pytest.raises(error, match=message):
        Gemm(**options)(a, b)


def test_mx_can_be_planned_without_data():
    plan = Gemm().plan(TensorSpec((512, 96), "e2m1"), TensorSpec((96, 512), "e2m1"))
    assert [finding.code for finding in plan.findings] == ["MX"]


@pytest.mark.parametrize("shapes", [((200, 300), (3, 300, 90)), ((3, 90, 300), (1, 300, 200))])
def test_hf32_never_takes_a_refilled_buffer_for_the_one_before(shapes):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-3, 4, shape).astype("float32") for shape in shapes)
    total = Gemm(lambda acc: acc.sum(axis=-1), hf32=True)(a, b)
    np.testing.assert_array_equal(total, (a @ b.sum(axis=-1, keepdims=True))[..., 0])


def test_mixed_mx_widths_are_refused_with_a_mend_that_exists():
    a, b = quantize_mx(np.ones((2, 32)), "e2m1"), quantize_mx(np.ones((32, 2)), "e4m3", axis=-2)
    with pytest.raises(ValueError, match="Quantize one of them again"):
        Gemm()(a, b)
