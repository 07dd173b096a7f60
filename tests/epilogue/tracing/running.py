"""Runs fused functions on a chip, beside their own references."""

import numpy as np
import pytest

from catlass_py import Ascend950, AtlasA2, Gemm, TensorSpec, fuse
from tests.graphs import operands

M, N, K = 34, 130, 8
CHIPS = (AtlasA2, Ascend950)
on_both_chips = pytest.mark.parametrize("arch", CHIPS, ids=str)


def normal(*shape, dtype="float32", seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def as_tuple(result):
    return result if isinstance(result, tuple) else (result,)


def agrees(function, options=(), *, shape=(M, N, K), dtype="float32", tolerance=0.0, **inputs):
    """Hold every output to the function's own reference, and return them."""
    a, b, product = operands(*shape, dtype)
    acc = product.astype(np.int32) if dtype == "int8" else product
    got = Gemm(fuse(function), **dict(options))(a, b, **inputs)
    assert_matches(got, fuse(function)(acc, **inputs), tolerance)
    return got


def assert_matches(got, expected, tolerance=0.0):
    assert isinstance(got, tuple) == isinstance(expected, tuple)
    for ours, golden in zip(as_tuple(got), as_tuple(expected), strict=True):
        assert ours.shape == golden.shape
        ours, golden = ours.astype(np.float64), golden.astype(np.float64)
        np.testing.assert_allclose(ours, golden, rtol=tolerance, atol=tolerance)


def on_inputs(function, options=(), **inputs):
    """The outputs of a function that ignores the accumulator, so that any bits can go in."""
    rows, cols = next(iter(inputs.values())).shape
    a, b = np.zeros((rows, 1), np.float32), np.zeros((1, cols), np.float32)
    return Gemm(fuse(function), **dict(options))(a, b, **inputs)


def assert_same_bits(got, expected, context=""):
    """NaN payloads aside."""
    assert got.dtype == expected.dtype, context
    with np.errstate(invalid="ignore"):
        ours, golden = got.astype(np.float64), expected.astype(np.float64)
    same = (ours == golden) & (np.signbit(ours) == np.signbit(golden))
    wrong = ~(same | (np.isnan(ours) & np.isnan(golden)))
    assert not wrong.any(), f"{context}: got {ours[wrong][:4]}, expected {golden[wrong][:4]}"


def graph_of(function, *, acc="float32", shape=(M, N), arch=Ascend950, fold=True, **inputs):
    specs = {
        name: spec if isinstance(spec, (type, TensorSpec)) else TensorSpec(spec, "float32")
        for name, spec in inputs.items()
    }
    return fuse(function).trace(TensorSpec(shape, acc), specs, arch=arch, fold=fold)


def nodes_of(function, **options):
    return [str(node) for node in graph_of(function, **options).nodes]
