"""What CATLASS lacks: column and scalar broadcasts, reductions, gated halves and batches."""

import numpy as np
import pytest

from catlass_py import AtlasA2, Gemm, TensorSpec
from catlass_py.epilogue import (
    TreeVisitor,
    VisitorColBroadcast,
    VisitorReduce,
    VisitorScalarBroadcast,
    ops,
)
from catlass_py.errors import ArgumentError, BudgetError
from catlass_py.scheduler import SwatScheduler
from tests.graphs import acc, aux, compute, on_every_path, operands, row, store, whole_numbers

COLUMN = VisitorColBroadcast("float32", name="column")
NUMBER = VisitorScalarBroadcast("float32", name="number")
EVERY_LOAD = store(compute(ops.Add(), acc(), aux(), row(), COLUMN, NUMBER))


@on_every_path
@pytest.mark.parametrize("compute_length", [None, 64])
@pytest.mark.parametrize("number", [2.5, np.float32([2.5]), np.float32([[2.5]])])
def test_broadcasts_when_m_equals_n(number, compute_length, path):
    a, b, product = operands(70, 70, 9)
    x, bias, column = whole_numbers(70, 70), whole_numbers(70), whole_numbers(70, 1, seed=1)
    gemm = Gemm(EVERY_LOAD, compute_length=compute_length, cores=2, **path)
    result = gemm(a, b, x=x, bias=bias, column=column, number=number)
    assert (result == product + x + bias + column + 2.5).all()


@on_every_path
@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize(("op", "shift"), [("sum", 0), ("max", -1000), ("min", 1000)])
def test_reductions_ignore_padding(op, shift, dtype, path):
    a, b, product = operands(34, 130, 9, dtype)
    wide = "int32" if dtype == "int8" else "float32"
    visitor = compute(ops.Adds(shift), acc(wide), dtype=wide)
    for axis in (0, 1, None):
        visitor = TreeVisitor(VisitorReduce(op, wide, axis), visitor)
    results = Gemm(visitor, compute_length=96, cores=3, **path)(a, b)
    for axis, result in zip((0, 1, None), results, strict=True):
        expected = getattr(np, op)(product + shift, axis=axis)
        assert (result.shape, result.dtype) == (expected.shape, wide)
        assert (result == expected).all()


@on_every_path
def test_a_sum_never_varies_and_nan_reaches_a_max(path):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(900, 40)).astype("f4"), rng.normal(size=(40, 700)).astype("f4")
    gemm = Gemm(TreeVisitor(VisitorReduce("sum", "f32", 0), acc()), **path)
    assert len({gemm(a, b).tobytes() for _ in range(3)}) == 1
    a[3, 0] = np.nan
    tops = Gemm(TreeVisitor(VisitorReduce("max", "f32", 1), acc()), **path)(a, b)
    assert np.flatnonzero(np.isnan(tops)).tolist() == [3]


def test_a_reduction_takes_workspace_after_an_aligned_c():
    a, b, _ = operands(3, 5, 2)
    plan = Gemm(TreeVisitor(VisitorReduce("sum", "f32", 0), acc()), cores=1).plan(a, b)
    assert plan.workspace_size == 64 + 64


def biased(half):
    return compute(ops.Add(), acc(half=half), row(half=half))


GATED = store(
    compute(
        ops.Mul(),
        compute(ops.Relu(), store(biased(0), name="before", half=0)),
        store(biased(1), name="before", half=1),
        aux(),
    )
)


@on_every_path
@pytest.mark.parametrize("options", [{}, {"acc_in_ub": True}, {"scheduler": "split_k"}])
def test_gated_halves(options, path):
    a, b, product = operands(37, 2 * 101, 700)
    x, bias = whole_numbers(37, 101), whole_numbers(202)
    before, gated = Gemm(GATED, **options, **path)(a, b, x=x, bias=bias)
    assert (before == product + bias).all()
    assert (gated == np.maximum(before[:, :101], 0) * before[:, 101:] * x).all()


def test_both_halves_count_in_l0c():
    specs = {"x": TensorSpec((512, 512), "f32"), "bias": TensorSpec(1024, "f32")}
    a, b = TensorSpec((512, 64), "f16"), TensorSpec((64, 1024), "f16")
    tile = Gemm(GATED, arch=AtlasA2, cores=1).plan(a, b, **specs).schedule.cube_tile
    assert tile.m * 2 * tile.n * 4 <= AtlasA2.l0c_size
    with pytest.raises(BudgetError, match="L0C, counting both halves"):
        Gemm(GATED, scheduler=SwatScheduler.configure(base_m=256, base_n=256)).plan(a, b, **specs)
    with pytest.raises(ArgumentError, match="N is 7"):
        Gemm(GATED).plan(a, TensorSpec((64, 7), "f16"), **specs)


@on_every_path
@pytest.mark.parametrize(
    "batches",
    [
        ((3,), (), (3,), (), (3,), ()),
        ((2, 1), (3,), (), (2, 1), (1, 3), (3,)),
        ((), (), (4,), (), (), ()),
        ((), (2,), (), (1,), (), ()),
        ((0,), (), (), (), (), ()),
    ],
)
def test_batch_axes_broadcast_as_in_matmul(batches, path):
    matrices = [(5, 4), (4, 6), (5, 6), (1, 6), (5, 1), (1, 1)]
    a, b, x, bias, column, number = (
        whole_numbers(*batch, *matrix) for batch, matrix in zip(batches, matrices, strict=True)
    )
    visitor = TreeVisitor(VisitorReduce("sum", "f32", 1), EVERY_LOAD)
    visitor = TreeVisitor(VisitorReduce("sum", "f32"), visitor)
    results = Gemm(visitor, **path)(a, b, x=x, bias=bias, column=column, number=number)
    expected = a @ b + x + bias + column + number
    for result, wanted in zip(results, (expected, expected.sum(-1), expected.sum()), strict=True):
        np.testing.assert_array_equal(result, wanted, strict=True)
