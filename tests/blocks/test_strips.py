"""Fast mode finishes whole rows band by band: its memory, its threads, and the views it reads."""

import tracemalloc

import numpy as np
import pytest

from catlass_py import Gemm, GroupedGemm, fn
from catlass_py.blocks.fast import bands
from catlass_py.device import MxTensor, reductions
from tests.epilogue.tracing.running import as_tuple, assert_same_bits, normal, on_inputs

on_both_backends = pytest.mark.parametrize("backend", ["llvm", "numpy"])


def quantised(acc):
    gate, up = fn.split(acc, 2)
    y = fn.silu(gate) * up
    scale = fn.max(abs(y), axis=-1, keepdims=True) / 127
    return (y * (1 / scale)).astype("int8"), scale


def turned(acc, table, rows):
    x = acc.reshape(len(acc), -1, 128)
    y = np.concatenate([-x[..., 64:], x[..., :64]], axis=-1) * table[rows][:, None, :]
    return (x + y).astype("bfloat16")


EPILOGUES = {
    "quantised": quantised,
    "norm": lambda acc: fn.layer_norm(acc).astype("bfloat16"),
    "rope": turned,
    "combine": lambda acc, base, rows: fn.index_add(base, rows, acc),
    "top_k": lambda acc: fn.top_k(acc, 4),
    "mx": lambda acc: fn.quantize_mx(acc, "e4m3"),
    "sum of softmax": lambda acc: fn.sum(fn.softmax(acc), axis=0),
    "softmax and sum": lambda acc: (fn.softmax(acc).astype("float16"), fn.sum(acc, axis=0)),
}


def problem(name, m, n):
    every = {"table": normal(50, 128), "base": normal(50, n), "rows": np.arange(m) ** 2 % 50}
    code = EPILOGUES[name].__code__
    inputs = {each: every[each] for each in code.co_varnames[1 : code.co_argcount]}
    return normal(m, 8), normal(8, n), inputs


def arrays_of(result):
    return (result.codes, result.scales) if isinstance(result, MxTensor) else as_tuple(result)


@pytest.mark.parametrize("name", EPILOGUES)
def test_no_temporary_has_the_size_of_the_product(name, monkeypatch):
    monkeypatch.setattr(bands, "_CACHED_ELEMENTS", 64 * 1024)
    m, n = 8192, 512
    (a, b, inputs), gemm = problem(name, m, n), Gemm(EPILOGUES[name], backend="llvm", threads=1)
    gemm(a, b, **inputs)
    tracemalloc.start()
    try:
        outputs = arrays_of(gemm(a, b, **inputs))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert 0 < peak - sum(each.nbytes for each in outputs) < m * n * 4 / 12


@on_both_backends
@pytest.mark.parametrize("name", EPILOGUES)
def test_no_bit_depends_on_the_threads(name, backend, monkeypatch):
    monkeypatch.setattr(bands, "_CACHED_ELEMENTS", 1)
    monkeypatch.setattr("catlass_py.blocks.fast.strips._STRIP_ELEMENTS", 8 * 1024)
    a, b, inputs = problem(name, 1500, 256)
    first, *others = (
        arrays_of(Gemm(EPILOGUES[name], backend=backend, threads=threads)(a, b, **inputs))
        for threads in (1, 2, 5)
    )
    for other in others:
        assert [x.tobytes() for x in other] == [x.tobytes() for x in first]


@on_both_backends
def test_bands_on_two_threads_add_every_row_of_every_group(backend, monkeypatch):
    monkeypatch.setattr(bands, "_CACHED_ELEMENTS", 1)
    rng, groups = np.random.default_rng(0), [300, 0, 1, 700, 99, 130]
    a, b = rng.integers(-4, 5, (1240, 8), "int8"), rng.integers(-4, 5, (6, 8, 37), "int8")
    base, rows = np.ones((9, 37), "int32"), rng.integers(-1, 9, 1240, "int32")
    done = []
    gemm = GroupedGemm(
        EPILOGUES["combine"], backend=backend, threads=2, progress=lambda *both: done.append(both)
    )
    want = np.ones((10, 37), "int32")  # The last row takes those that are skipped.
    products = np.einsum("mk,mkn->mn", a[:1230].astype("int32"), b.repeat(groups, axis=0))
    np.add.at(want, rows[:1230], products)
    np.testing.assert_array_equal(gemm(a, b, groups=groups, base=base, rows=rows), want[:9])
    assert done[-1][0] == done[-1][1] >= 8


def heads(x, size):
    return x.reshape(len(x), -1, size)


VIEWS = {
    "every other": lambda x: x[:, 1::2],
    "every third": lambda x: x[:, 2::3],
    "every seventh": lambda x: x[:, 6::7],
    "a view of a view": lambda x: heads(x, 42)[..., 3:40].reshape(len(x), -1)[:, 5::2],
    "short runs": lambda x: heads(x, 6)[..., 1:4],
    "three axes": lambda x: x.reshape(len(x), 5, 7, 6)[:, 1:4, ::2, 1:],
    "pairs": lambda x: np.stack([x[:, 1::2], -x[:, ::2]], axis=-1),
    "fives": lambda x: np.stack([x[:, at::5] for at in (4, 2, 0, 1, 3)], axis=-1),
    "uneven parts": lambda x: np.concatenate([heads(x, 35)[..., 2:], heads(x, 35)[..., :2]], -1),
}


@on_both_backends
@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("name", VIEWS)
def test_views_take_numpys_columns_from_any_layout(name, dtype, backend):
    x = normal(5, 210, dtype=dtype)
    for given in (x, np.asfortranarray(x), x.astype(x.dtype.newbyteorder())):
        got = on_inputs(lambda acc, x: VIEWS[name](x), {"backend": backend}, x=given)
        assert_same_bits(got, VIEWS[name](x))


@on_both_backends
def test_the_extremes_of_a_row_keep_nan_infinity_and_the_sign_of_zero(backend):
    nan, inf = np.nan, np.inf
    pairs = [
        (-0.0, 0.0),
        (-0.0, -0.0),
        (-inf, -inf),
        (inf, inf),
        (nan, inf),
        (-nan, -inf),
        (-1, -2),
    ]
    x = np.float32([[first] * 18 + [last] for first, last in pairs])
    most, least = on_inputs(lambda acc, x: (x.max(-1), x.min(-1)), {"backend": backend}, x=x)
    assert_same_bits(most, np.float32([0.0, -0.0, -inf, inf, nan, nan, -1]))
    assert_same_bits(least, np.float32([-0.0, -0.0, -inf, inf, nan, nan, -2]))


@pytest.mark.parametrize("keep", [2, 9, 64, 65])
@pytest.mark.parametrize("dtype", ["float32", "float16", "int32"])
def test_a_ranking_is_a_stable_sort_even_among_the_lowest_values(dtype, keep):
    x = np.random.default_rng(keep).integers(-3, 3, (4, 70)).astype(dtype)
    masked = np.where(np.arange(70) == 30, x, reductions.identity("max", x.dtype)).astype(dtype)
    for values in (x, masked):
        want = np.argsort(-values.astype("float64"), axis=-1, kind="stable")[:, :keep]
        np.testing.assert_array_equal(reductions.rank("argtop", values, keep), want)


@on_both_backends
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(("keep", "n"), [(2, 2), (8, 37), (17, 1001), (128, 300), (129, 300)])
def test_top_k_puts_nan_first_and_ties_in_order(keep, n, dtype, backend):
    x = np.random.default_rng(keep).integers(-40, 1, (6, n)).astype("float32")
    x[0, -1], x[1, ::9], x[2, 1], x[3, 1:], x[4] = 1, -np.nan, np.inf, -np.inf, np.sort(x[4])
    x[5, :2] = -0.0, 0.0
    want = np.argsort(-np.nan_to_num(x, nan=1e9, posinf=1e8), axis=-1, kind="stable")[:, :keep]
    x = x.astype(dtype)
    values, places = on_inputs(lambda acc, x: fn.top_k(x, keep), {"backend": backend}, x=x)
    np.testing.assert_array_equal(places, want)
    assert_same_bits(values.astype(dtype), np.take_along_axis(x, want, -1))
