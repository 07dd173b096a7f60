"""assert_close and find_non_finite."""

import ml_dtypes
import numpy as np
import pytest

from catlass_py import Gemm, GroupedGemm, fn
from catlass_py.epilogue import TreeVisitor, VisitorAccLoad, VisitorCast, VisitorReduce, ops
from catlass_py.scheduler import RowMajorScheduler
from catlass_py.testing import assert_close, find_non_finite
from tests.graphs import acc, compute, operands, store

A, B, PRODUCT = operands(70, 100, 4)
TILED = {"scheduler": RowMajorScheduler.configure(base_m=32, base_n=32), "cores": 3}


def message(actual, golden, k=1, **options):
    with pytest.raises(AssertionError) as caught:
        assert_close(actual, golden, k=k, **options)
    return str(caught.value)


@pytest.mark.parametrize(
    ("dtype", "k", "golden", "allowed"),
    [
        (np.float32, 2047, 0, 2**-8),
        (np.float32, 2048, 0, 2**-7),
        (np.float16, 1, 512, 2),
        (ml_dtypes.bfloat16, 1, 0, 2**-15),
        (ml_dtypes.bfloat16, 4096, 64, 1),
        (ml_dtypes.float8_e4m3fn, 1, 0, 2**-3),
        (np.int32, 1, 2**30, 0),
    ],
)
def test_the_criterion_of_each_type(dtype, k, golden, allowed):
    assert_close(np.array([golden + allowed], dtype), [golden], k=k)
    beyond = np.array([golden + (2 * allowed or 1)], dtype)
    assert "1 of 1" in message(beyond, [golden], k)


def test_only_a_stray_nan_or_infinity_fails():
    assert_close(np.float16([np.nan, np.inf, -np.inf]), [np.nan, 1e6, -np.inf], k=1)
    assert_close(np.float32(1), 1.0, k=1)
    for got, wanted in [(np.nan, 1), (np.inf, 6e4), (1, np.nan), (1, np.inf), (np.inf, -np.inf)]:
        assert "first at ()" in message(np.float16(got), wanted)


def test_shapes_must_be_equal():
    assert "shape (3,)" in message(np.ones(3), np.ones((3, 1)))


@pytest.mark.parametrize(
    ("area", "said", "unsaid"),
    [
        (np.s_[64:], "all in tail rows", "one tile"),
        (np.s_[:, 96:], "all in tail columns", "tail rows"),
        (np.s_[32:64, 64:96], "all in one tile: rows 32:64, columns 64:96", "sub-block"),
        (np.s_[[*range(16, 32), *range(48, 64), 67, 68, 69]], "all in sub-block 1", "core"),
    ],
)
def test_clusters_with_a_plan(area, said, unsaid):
    actual = PRODUCT.astype(np.float32)
    actual[area] += 1
    text = message(actual, PRODUCT, plan=Gemm(**TILED).plan(A, B))
    assert said in text
    assert unsaid not in text


def test_clusters_without_a_plan():
    actual = PRODUCT.astype(np.float32)
    actual[64:] = np.nan
    text = message(actual, PRODUCT)
    assert "all in rows 64:70 of 70, the last 6" in text
    assert "not finite: 600" in text
    assert "columns" not in text


def first(mask):
    return tuple(np.argwhere(mask)[0])


@pytest.mark.parametrize("acc_in_ub", [False, True])
def test_dead_lanes_do_not_count(acc_in_ub):
    visitor = store(compute(ops.Ln(), compute(ops.Adds(100), acc())))
    assert find_non_finite(Gemm(visitor, acc_in_ub=acc_in_ub), A, B) is None


@pytest.mark.parametrize("acc_in_ub", [False, True])
def test_the_first_element_and_its_node(acc_in_ub):
    cast = TreeVisitor(VisitorCast("half", "float32"), compute(ops.Muls(2000), acc()))
    visitor = store(compute(ops.Neg(), cast, dtype="half"), "half")
    found = find_non_finite(Gemm(visitor, acc_in_ub=acc_in_ub, **TILED), A, B)
    assert (found.member, found.index) == (2, first(abs(PRODUCT) * 2000 > 65520))
    assert found.inputs == (2000 * PRODUCT[found.index],)


def test_a_traced_chain_names_the_step_and_skips_what_is_absorbed():
    def epilogue(acc, mask, scale):
        return fn.exp(acc + mask - 50) + fn.sqrt(acc * scale + 30)

    out, mask = np.zeros((2, 70, 100), np.float32), np.full(100, -np.inf, np.float32)
    found = find_non_finite(Gemm(epilogue), np.stack([0 * A, A]), B, mask=mask, scale=1, out=out)
    assert found.index == (1, *first(PRODUCT < -30))
    assert "vec.sqrt" in str(found)
    assert not out.any()


def test_a_bad_operand_is_blamed_on_the_accumulator():
    a = A.copy()
    a[41, 0] = np.nan
    found = find_non_finite(GroupedGemm(fn.relu), a, np.stack([B, B]), groups=[30, 40])
    assert (type(found.node), found.index) == (VisitorAccLoad, (41, 0))


def test_a_reduction_that_overflows():
    visitor = TreeVisitor(VisitorReduce("sum", "float32", 0), compute(ops.Adds(1e38), acc()))
    found = find_non_finite(Gemm(visitor), A, B)
    assert (type(found.node), found.index, found.value) == (VisitorReduce, (0,), np.inf)


def test_an_integer_mismatch_shows_every_digit():
    with pytest.raises(AssertionError, match="16777217, expected 16777216"):
        assert_close(np.int32([2**24 + 1]), np.int32([2**24]), k=1)


def test_a_golden_too_small_to_judge_by_gives_a_warning():
    golden = np.linspace(-1e-3, 1e-3, 50)
    assert_close(golden.astype(np.float16), golden, k=8)
    with pytest.warns(UserWarning, match="zeros would pass too"):
        assert_close(np.zeros(50, np.float16), golden, k=8)
