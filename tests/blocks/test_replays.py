"""A call that is like an earlier one skips to its machine code, and must give the same."""

import numpy as np
import pytest

from catlass_py import Gemm, GroupedGemm, fn
from catlass_py.blocks.fast.runner import FastRunner
from catlass_py.errors import ArgumentError

pytest.importorskip("llvmlite")
WEIGHT = np.ones(12, "float32")


def whole(seed, *shape):
    return np.random.default_rng(seed).integers(-4, 5, shape).astype("float32")


def epilogue(acc, x, scale):
    gate, up = fn.split(acc * scale + x, 2)
    return gate * up * WEIGHT, gate.astype("float16")


@pytest.fixture
def full_runs(monkeypatch):
    calls, run = [], FastRunner.run
    monkeypatch.setattr(FastRunner, "run", lambda *args: calls.append(1) or run(*args))
    return calls


@pytest.mark.parametrize("frozen", [False, True])
def test_new_data_strides_and_numbers_all_count(frozen, full_runs):
    gemm = Gemm(epilogue)
    call = (
        gemm.freeze(whole(0, 9, 8), whole(0, 8, 24), x=whole(0, 9, 24), scale=1.0)
        if frozen
        else gemm
    )
    variants = [
        lambda seed: (whole(seed, 8, 24), whole(seed, 9, 24), 1.0),
        lambda seed: (whole(seed, 24, 8).T, whole(seed, 9, 24), 1.0),
        lambda seed: (whole(seed, 8, 24), whole(seed, 9, 30)[::-1, 3:27], 1.0),
        lambda seed: (whole(seed, 8, 24), whole(seed, 9, 24), 2.0),
    ]
    results = []
    for seed, variant in enumerate(variants * 3):
        a, (b, x, scale) = whole(seed + 50, 9, 8), variant(seed)
        gate, up = np.split(a @ b * scale + x, 2, -1)
        results.append((call(a, b, x=x, scale=scale), (gate * up, gate)))
    for got, want in results:
        np.testing.assert_array_equal(got, want)
    assert len(full_runs) == len(variants)


def test_arguments_that_share_memory_are_not_mistaken_for_each_other():
    gemm, (x, y, z) = Gemm(lambda acc, r: acc + r), (whole(seed, 16, 16) for seed in range(3))
    np.testing.assert_array_equal(gemm(x, x, r=x), x @ x + x)
    np.testing.assert_array_equal(gemm(x, y, r=z), x @ y + z)


def test_a_captured_array_and_the_groups_are_read_anew():
    bias, (a, b) = whole(0, 16), (whole(1, 10, 8), whole(2, 2, 8, 16))
    gemm = GroupedGemm(lambda acc: acc + bias)
    for first, second in [(4, 6), (4, 6), (7, 3), (2, 2), (2, 2)]:
        bias += 1
        want = np.zeros((10, 16))
        want[:first], want[first:][:second] = (
            a[:first] @ b[0] + bias,
            a[first:][:second] @ b[1] + bias,
        )
        np.testing.assert_array_equal(gemm(a, b, groups=[first, second]), want)


def test_an_input_that_is_narrowed_is_checked_every_time():
    gemm, a = Gemm(lambda acc, x: fn.where(x > 0, acc, 0)), whole(0, 8, 8)
    gemm(a, a.copy(), x=np.ones(8, "int64"))
    with pytest.raises(ArgumentError, match="int32 cannot hold"):
        gemm(a, a.copy(), x=np.full(8, 2**40))
