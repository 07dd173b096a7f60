"""Many small batch items or groups in one call, which each backend takes several at a time."""

import numpy as np
import pytest

from catlass_py import Gemm, GroupedGemm, fn
from catlass_py.blocks.fast import bands, runner
from catlass_py.blocks.fast import segments as segmenting
from catlass_py.device import quantize_mx
from tests.blocks.test_fast_engine import backend, exact, small  # noqa: F401


@pytest.fixture(autouse=True)
def small_bundles(monkeypatch):
    monkeypatch.setattr(segmenting, "_BUNDLE_ELEMENTS", 4000)


def gated(acc, row, own_row, column, whole):
    left, right = fn.split((acc + row) * own_row, 2)
    y = (left - right) * column + whole
    return y, fn.max(y, axis=-1)


def expected_of(acc, row, own_row, column, whole):
    left, right = np.split((acc + row) * own_row, 2, axis=-1)
    y = (left - right) * column + whole
    return y, y.max(axis=-1)


def assert_all_equal(actual, expected):
    for first, second in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
@pytest.mark.parametrize(("batch", "m"), [((41,), 7), ((3, 14), 7), ((41,), 1)])
def test_batches(backend, dtype, batch, m):  # noqa: F811
    a, b = small(0, dtype, (*batch, m, 5), (*batch, 5, 18))
    shapes = (18,), (*batch, 1, 18), (*batch, m, 1), (*batch, m, 9)
    row, own_row, column, whole = small(1, "float32", *shapes)
    gemm = Gemm(gated, backend=backend)
    transposed = b.swapaxes(-1, -2).copy().swapaxes(-1, -2)
    for right, aux in [(b, whole), (transposed, whole), (b, whole[0]), (b[:1], whole)]:
        inputs = {"row": row, "own_row": own_row, "column": column, "whole": aux}
        assert_all_equal(gemm(a, right, **inputs), expected_of(exact(a, right), **inputs))


@pytest.mark.parametrize("m", [1, 7])
def test_each_item_has_its_own_column_sums(backend, m):  # noqa: F811
    a, b = small(2, "float32", (30, m, 5), (30, 5, 9))
    sums = Gemm(lambda acc: fn.sum(acc, axis=-2), backend=backend)(a, b)
    np.testing.assert_array_equal(sums, exact(a, b).sum(axis=1))


@pytest.mark.parametrize("dtype", ["float16", "int8"])
def test_uneven_groups(backend, dtype):  # noqa: F811
    groups = [0, 3, 1, 0, 0, 200, 7, *[5] * 40, 0, 1100, 0, 0, 2, 0]
    m, count = sum(groups), len(groups)
    a, b = small(3, dtype, (m, 5), (count, 5, 18))
    row, own_row, column, whole = small(4, "float32", (18,), (count, 1, 18), (m, 1), (m, 9))
    inputs = {"row": row, "own_row": own_row, "column": column, "whole": whole}
    actual = GroupedGemm(gated, backend=backend)(a, b, groups=groups, **inputs)
    acc = np.concatenate(list(map(exact, np.split(a, np.cumsum(groups)[:-1]), b)))
    inputs["own_row"] = own_row[:, 0].repeat(groups, axis=0)
    assert_all_equal(actual, expected_of(acc, **inputs))
    sums = GroupedGemm(lambda acc: fn.sum(acc, axis=0), backend=backend)(a, b, groups=groups)
    np.testing.assert_array_equal(sums, acc.sum(axis=0))


@pytest.mark.parametrize("m", [5, 70])
def test_gated_mx_batches_over_several_blocks(backend, m):  # noqa: F811
    def difference(acc):
        left, right = fn.split(acc, 2)
        return left - right

    rng = np.random.default_rng(5)
    a, b = (2.0 ** rng.integers(0, 3, (3, extent, 35)).repeat(32, -1) for extent in (m, 140))
    a, b = (x[..., :1100] * small(6, "float32", x[..., :1100].shape)[0] for x in (a, b))
    gemm, left = Gemm(difference, backend=backend), quantize_mx(a, "e4m3")
    b = b.swapaxes(-1, -2)
    for right in (
        quantize_mx(b.copy(), "e4m3", axis=-2),
        quantize_mx(b.swapaxes(-1, -2), "e4m3").T,
    ):
        np.testing.assert_array_equal(gemm(left, right), a @ (b[..., :70] - b[..., 70:]))


@pytest.mark.parametrize("most", [1, 3, 9, 25])
def test_a_long_batch_runs_in_parts(backend, most, monkeypatch):  # noqa: F811
    monkeypatch.setattr(bands, "MOST_ITEMS", most)
    monkeypatch.setattr(runner, "MOST_ITEMS", most)
    shapes = (3, 1, 4, 5, 7), (5, 1, 7, 6), (6,), (4, 1, 6), (3, 5, 4, 5, 1), (5, 4, 5, 3)
    a, b, *arrays = small(9, "float32", *shapes)
    inputs = dict(zip(("row", "own_row", "column", "whole"), arrays, strict=True))
    reports = []
    gemm = Gemm(gated, backend=backend, progress=lambda *report: reports.append(report))
    assert_all_equal(gemm(a, b, **inputs), expected_of(a @ b, **inputs))
    assert reports == [(done + 1, len(reports)) for done in range(len(reports))]
    assert len(reports) >= 60 / most
