"""The ratio test, and the truth and the reference that an epilogue gives for it."""

import math

import ml_dtypes
import numpy as np
import pytest

from catlass_py import Gemm, GroupedGemm, fn
from catlass_py.device import ScaledTensor, cast
from catlass_py.epilogue import (
    TreeVisitor,
    VisitorAccLoad,
    VisitorAuxStore,
    VisitorCast,
    VisitorCompute,
    ops,
)
from catlass_py.errors import ArgumentError, UnsupportedError
from catlass_py.testing import assert_error_ratios, float64_truth, same_precision_reference
from tests.testing.test_nodes import Store

RNG = np.random.default_rng(0)
A, B = (RNG.normal(size=shape).astype("float16") for shape in ((40, 64), (64, 96)))
BIAS = RNG.normal(size=96).astype("float16")
ACC = A.astype(float) @ B.astype(float)


def silu(x):
    return x / (1 + np.exp(-x))


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


@pytest.mark.parametrize(
    ("epilogue", "expected"),
    [
        (lambda acc: fn.silu(acc.astype("float16") * 0.1 + BIAS), silu(ACC * 0.1 + BIAS)),
        (lambda acc: fn.gelu(acc), ACC * (1 + np.vectorize(math.erf)(ACC / math.sqrt(2))) / 2),
        (lambda acc: fn.silu(acc[:, :48]) * acc[:, 48:], silu(ACC[:, :48]) * ACC[:, 48:]),
        (lambda acc: fn.softmax(acc, -1).astype("bfloat16"), softmax(ACC)),
        (lambda acc: acc - acc.mean(0), ACC - ACC.mean(0)),
        (lambda acc: (acc * acc).sum(), (ACC * ACC).sum()),
        (lambda acc: fn.where(acc > 1, -acc, abs(acc)), np.where(ACC > 1, -ACC, abs(ACC))),
        (lambda acc: (acc * 9).astype("int8"), np.clip(np.rint(ACC * 9), -128, 127)),
    ],
)
def test_the_truth_rounds_no_float(epilogue, expected):
    truth = float64_truth(Gemm(epilogue, backend="numpy"), A, B)
    assert truth.dtype == np.float64
    np.testing.assert_allclose(truth, expected, rtol=1e-11, atol=1e-13)


def test_the_truth_of_a_visitor_graph_and_of_groups():
    value = TreeVisitor(VisitorCompute(ops.Silu(), "float32"), VisitorAccLoad("float32"))
    graph = TreeVisitor(
        VisitorAuxStore("float16"), TreeVisitor(VisitorCast("float16", "float32"), value)
    )
    truth = float64_truth(GroupedGemm(graph), A, np.stack([B, -B]), groups=[10, 30])
    np.testing.assert_allclose(truth, silu(np.vstack([ACC[:10], -ACC[10:]])), rtol=1e-11)
    with pytest.raises(UnsupportedError, match="states no meaning"):
        float64_truth(Gemm(TreeVisitor(Store(), VisitorAccLoad("float32"))), A, B)


def test_the_truth_has_the_scales_that_apply_after_the_cube():
    a, b = (cast(20 * x, "int8") for x in (A, B))
    rows, blocks = (RNG.uniform(1, 2, shape).astype("float32") for shape in ((40, 1), (2, 96)))
    operands = ScaledTensor(a, rows), ScaledTensor(b, blocks, block=(32, 1))
    expected = (a * rows.astype(float)) @ (b * np.repeat(blocks.astype(float), 32, 0))
    np.testing.assert_allclose(float64_truth(Gemm(), *operands), expected, rtol=1e-11)


def test_the_reference_rounds_after_each_operator():
    gemm = Gemm(lambda acc, bias: ((acc + bias) * bias).astype("float16"), backend="numpy")
    expected = (ACC.astype("float16") + BIAS) * BIAS
    assert np.mean(same_precision_reference(gemm, A, B, bias=BIAS) == expected) > 0.999
    plain = Gemm(backend="numpy")
    assert np.array_equal(same_precision_reference(plain, A, B), plain(A, B))


@pytest.mark.parametrize("activation", ["relu", "silu", "gelu"])
@pytest.mark.parametrize("k", [64, 1024])
def test_torchs_bfloat16_forward_passes_and_worse_ones_fail(activation, k):
    torch = pytest.importorskip("torch")
    torch.manual_seed(k)
    layer, x = torch.nn.Linear(k, 128).bfloat16(), torch.randn(96, k).bfloat16()
    ours, theirs = getattr(fn, activation), getattr(torch.nn.functional, activation)
    gemm = Gemm(lambda acc, bias: ours(acc + bias).astype("bfloat16"), backend="numpy")
    w, bias = layer.weight.detach().T, layer.bias.detach()
    marks = [each(gemm, x, w, bias=bias) for each in (float64_truth, same_precision_reference)]
    for correct in (theirs(layer(x)), theirs(x @ w + bias), gemm(x, w, bias=bias)):
        assert_error_ratios(correct, *marks)
    summed_in_bfloat16 = sum(x[:, at : at + 2] @ w[at : at + 2] for at in range(0, k, 2))
    for worse in (theirs(summed_in_bfloat16 + bias), theirs(layer(x)) * 1.01):
        with pytest.raises(AssertionError, match="fails the ratio test at level 1"):
            assert_error_ratios(worse, *marks)


def test_the_figures_and_the_levels():
    truth = np.array([1.0, 2.0, 4.0, 0.0])
    reference = (truth + 2.0**-6 * np.array([1, 2, 4, 0])).astype("float16")
    actual = (truth + 2.0**-6 * np.array([2, 2, 4, 1])).astype("float16")
    result = assert_error_ratios(actual, truth, reference)
    assert result.ratios == pytest.approx((2, 4 / 3, math.sqrt(25 / 21), 1))
    with pytest.raises(AssertionError, match=r"mean relative error.*PAST the limit of 1.2"):
        assert_error_ratios(actual, truth, reference, level=2)


def test_small_values_are_counted():
    truth = np.array([1.0, 0, 0, 0])
    reference, actual = np.float16([1.25, 0, 0, 0]), np.float16([1, 1e-4, 1e-4, 1e-4])
    with pytest.raises(AssertionError, match="small values: 3 against 0"):
        assert_error_ratios(actual, truth, reference)


def test_truncation_fails_against_rounding():
    nearest, truncated = (cast(ACC, ml_dtypes.bfloat16, mode) for mode in ("rint", "trunc"))
    assert assert_error_ratios(nearest, ACC, nearest, level=2).ratios.rms == 1
    with pytest.raises(AssertionError, match="fails"):
        assert_error_ratios(truncated, ACC, nearest)


def test_a_nan_passes_only_where_the_truth_has_one():
    truth, values = np.array([1, np.nan, 1e9]), np.float16([1, np.nan, np.inf])
    assert assert_error_ratios(values, truth, values).passes
    with pytest.raises(AssertionError, match="NaN or an infinity in 1 element"):
        assert_error_ratios(np.float16([np.nan, np.nan, np.inf]), truth, values)


def test_bad_arguments():
    half = ACC.astype("float16")
    with pytest.raises(ArgumentError, match="level"):
        assert_error_ratios(half, ACC, half, level=3)
    with pytest.raises(ArgumentError, match="actual is int8"):
        assert_error_ratios(ACC.astype("int8"), ACC, half)
    with pytest.raises(ArgumentError, match="reference has shape"):
        assert_error_ratios(half, ACC, half[1:])
    with pytest.raises(ArgumentError, match="reference has a NaN"):
        assert_error_ratios(half, ACC, half * np.nan)
