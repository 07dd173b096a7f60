import itertools
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from catlass_py import Gemm
from catlass_py.blocks.fast.blas import engine as fast_engine
from catlass_py.blocks.fast.blas import panels
from catlass_py.blocks.fast.blas.engine import FastEngine
from catlass_py.blocks.fast.stack import Segment
from catlass_py.codegen.loop import Load, Loop, Parameter, Reduce, Store
from catlass_py.device.arch import Ascend950
from catlass_py.device.casts import round_to_hf32
from catlass_py.device.cube import Operands
from catlass_py.device.formats import FLOAT32, INT8, INT32, as_format
from catlass_py.device.mx import MX_FORMATS, MxTensor
from tests.codegen.loops import BACKENDS, op, target_named

# (acc + row) * column + scalar
AFFINE = Loop(
    (
        Load(FLOAT32, 0),
        Load(FLOAT32, 1),
        op("add", 0, 1),
        Load(FLOAT32, 2, per_row=True),
        op("mul", 2, 3),
        Parameter(FLOAT32, 0),
        op("adds", 4, 5),
    ),
    (Store(3, 6),),
)
SUMS = Loop(
    (Load(FLOAT32, 0),),
    (Store(1, 0),),
    (Reduce(2, 0, "sum", 0), Reduce(3, 0, "sum", 1), Reduce(4, 0, "max", 1)),
)


@pytest.fixture(params=BACKENDS)
def backend(request):
    if request.param == "llvm":
        target_named("llvm")
    return request.param


@pytest.fixture(autouse=True)
def four_cores_and_a_strict_blas(monkeypatch):
    matmul = np.matmul

    def checked(a, b, out):
        for matrix in (a, b, out):
            assert matrix.dtype == FLOAT32
            assert matrix.flags.aligned
            assert matrix.flags.forc or min(matrix.strides) == 4
        return matmul(a, b, out=out)

    monkeypatch.setattr(np, "matmul", checked)
    monkeypatch.setattr(fast_engine, "usable_cores", lambda: 4)


def engine(loop, dtype, backend, threads=None, **options):
    operands = Operands(as_format(dtype), as_format(dtype), **options)
    return FastEngine(loop, operands, Ascend950, backend=backend, threads=threads)


def product(a, b, dtype, backend, **options):
    accumulator = INT32 if dtype == "int8" else FLOAT32
    out = np.full((a.shape[0], b.shape[1]), 7, accumulator)
    loop = Loop((Load(accumulator, 0),), (Store(1, 0),))
    engine(loop, dtype, backend, **options).run([Segment(a, b, (out,))], ())
    return out


def small(seed, dtype, *shapes):
    """Whole numbers that every type holds, and that add up exactly in any order."""
    rng = np.random.default_rng(seed)
    return [rng.integers(-4, 5, shape, INT8).astype(as_format(dtype).dtype) for shape in shapes]


def exact(a, b):
    return a.astype(float) @ b.astype(float)


SHAPES = [
    (1, 1, 1),
    (33, 130, 7),
    (0, 5, 3),
    (5, 0, 3),
    (5, 3, 0),
    (701, 1031, 40),
    (530, 470, 300),
    (3, 2500, 300),
    (700, 1, 2100),
    (70, 66, 9000),
]


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_an_epilogue_on_ragged_and_empty_shapes(backend, dtype):
    run = engine(AFFINE, dtype, backend).run
    for m, n, k in SHAPES:
        a, b = small(0, dtype, (m, k), (k, n))
        row, column, out = small(1, "float32", (1, n), (m, 1), (m, n))
        run([Segment(a, b, (row, column, out))], [np.float32(0.5)])
        np.testing.assert_array_equal(out, (exact(a, b) + row) * column + 0.5)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float8_e4m3fn", "float8_e5m2", "int8"])
def test_operands_in_any_layout(backend, dtype):
    layouts = [
        np.asfortranarray,
        lambda x: x[::-1, ::-1],
        lambda x: x.repeat(2, 1)[:, ::2],
        lambda x: np.broadcast_to(x[:1], x.shape),
        lambda x: np.frombuffer(b"." + x.tobytes(), x.dtype, offset=1).reshape(x.shape),
    ]
    for layout, (m, n, k) in itertools.product(layouts, [(1, 9, 5), (9, 1, 5), (390, 380, 350)]):
        a, b = map(layout, small(2, dtype, (m, k), (k, n)))
        np.testing.assert_array_equal(product(a, b, dtype, backend), exact(a, b))


def test_int8_is_exact_past_float32_and_saturates(backend):
    rng = np.random.default_rng(3)
    a, b = rng.integers(100, 128, (150, 5000), INT8), rng.integers(-128, -100, (5000, 170), INT8)
    np.testing.assert_array_equal(product(a, b, "int8", backend), exact(a, b))
    a, b = np.full((3, 300_000), -128, INT8), np.full((300_000, 1), -128, INT8)
    a[1], a[2, 150_000:] = 127, 127
    assert product(a, b, "int8", backend)[:, 0].tolist() == [2**31 - 1, -(2**31), 128 * 150_000]


@pytest.mark.parametrize("format", MX_FORMATS, ids=str)
def test_mx_operands_are_dequantised_exactly(backend, format):
    rng = np.random.default_rng(4)
    codes = rng.integers(0, 2**format.bits, (300, 70), np.uint8)
    codes[1:][np.isin(codes[1:] & 0x7F, range(0x7C, 0x80))] = 0  # NaN would hide a whole row.
    scales = rng.integers(100, 140, (300, 3), np.uint8)
    one = MxTensor(np.eye(70, dtype=np.uint8) * 4, np.full((70, 3), 127, np.uint8), format)
    for order in "CF":
        x = MxTensor(codes.copy(order), scales.copy(order), format)
        with np.errstate(invalid="ignore"):
            expected = exact(x.dequantize(), one.dequantize())
        np.testing.assert_array_equal(product(x, one.T, format, backend, mx=True), expected)
        np.testing.assert_array_equal(product(one, x.T, format, backend, mx=True), expected.T)


def test_hf32_rounds_both_operands(backend):
    x = np.random.default_rng(5).normal(size=(90, 40)).astype(FLOAT32)
    one, rounded = np.eye(40, dtype=FLOAT32), round_to_hf32(x, Ascend950)
    np.testing.assert_array_equal(product(x, one, "float32", backend, hf32=True), rounded)
    np.testing.assert_array_equal(product(one, x.T, "float32", backend, hf32=True), rounded.T)


def test_gated_halves(backend):
    loop = Loop((Load(FLOAT32, 0), Load(FLOAT32, 1), op("sub", 0, 1)), (Store(2, 2),))
    for m, n, k in [(5, 3, 2), (900, 330, 260), (600, 1100, 40), (8, 700, 300)]:
        a, b = small(6, "float16", (m, k), (k, 2 * n))
        out = np.empty((m, n), FLOAT32)
        engine(loop, "float16", backend, b_panels=2).run([Segment(a, b, (out,))], ())
        np.testing.assert_array_equal(out, exact(a, b[:, :n]) - exact(a, b[:, n:]))


def with_sums(a, b, sizes, backend, threads=None, progress=None):
    """Groups of rows, which share their column sums and their overall maximum."""
    m, n = len(a), b.shape[2]
    out, down, across = (np.zeros(shape, FLOAT32) for shape in [(m, n), (1, n), (m, 1)])
    top = np.full((1, 1), -np.inf, FLOAT32)
    groups = itertools.starmap(slice, itertools.pairwise(np.cumsum([0, *sizes])))
    segments = [
        Segment(a[rows], weights, (out[rows], down, across[rows], top))
        for rows, weights in zip(groups, b, strict=True)
    ]
    engine(SUMS, a.dtype, backend, threads).run(segments, (), progress)
    return out, down, across, top


def test_uneven_groups_with_shared_reductions(backend):
    sizes = [0, 1, 700, 0, 40, 650, 90, 3, 0]
    a, b = small(7, "bfloat16", (sum(sizes), 300), (len(sizes), 300, 500))
    reports = []
    out, down, across, top = with_sums(a, b, sizes, backend, None, lambda *at: reports.append(at))
    expected = np.concatenate(list(map(exact, np.split(a, np.cumsum(sizes)[:-1]), b)))
    np.testing.assert_array_equal(out, expected)
    np.testing.assert_array_equal(down[0], expected.sum(axis=0))
    np.testing.assert_array_equal(across[:, 0], expected.sum(axis=1))
    assert top.item() == expected.max()
    assert reports == sorted(set(reports))
    assert {total for _, total in reports} == {reports[-1][0]}


def test_no_bit_depends_on_the_threads_or_on_other_callers(backend):
    rng = np.random.default_rng(8)
    a, b = (rng.standard_normal(shape, FLOAT32) for shape in [(900, 50), (1, 50, 1100)])
    with ThreadPoolExecutor(3) as callers:
        first, *others = callers.map(lambda n: with_sums(a, b, [900], backend, n), [1, 2, 3, 4, 4])
    for other in others:
        assert [x.tobytes() for x in other] == [x.tobytes() for x in first]


def test_infinity_and_nan_raise_no_warning(backend):
    a = np.full((600, 64), np.inf, FLOAT32)
    assert np.isnan(product(a, np.zeros((64, 600), FLOAT32), "float32", backend)).all()


@pytest.mark.parametrize(("m", "n", "k"), [(4096, 4096, 8), (2, 4096, 4096), (4096, 2, 4096)])
def test_nothing_as_large_as_the_result_or_the_larger_operand_is_allocated(backend, m, n, k):
    a, b = np.zeros((m, k), INT8), np.zeros((k, n), INT8)
    top = np.full((m, 1), -1, INT32)
    loop = Loop((Load(INT32, 0),), (), (Reduce(1, 0, "max", 1),))
    tracemalloc.start()
    try:
        engine(loop, "int8", backend, threads=1).run([Segment(a, b, (top,))], ())
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert not top.any()
    assert peak < 8 * 2**20


EXTENTS = st.integers(0, 18).flatmap(lambda power: st.integers(2**power, 2 ** (power + 1)))


@given(
    st.tuples(EXTENTS, EXTENTS, EXTENTS),
    st.integers(1, 2),
    st.integers(1, 96),
    st.booleans(),
    st.booleans(),
)
def test_cuts_cover_the_problem_within_the_memory_budget(shape, halves, cores, is_int8, along_k):
    cuts = panels.cut(shape, halves, cores, 1024 if is_int8 else None, along_k)
    for runs, extent in zip(cuts[:2], shape[:2], strict=True):
        assert [0, *(run.stop for run in runs)] == [*(run.start for run in runs), extent]
        assert all(run.start % 64 == 0 for run in runs)
    rows, cols, depth = cuts.rows[0].stop, cuts.cols[0].stop, min(cuts.depth, shape[2])
    assert cuts.depth % 64 == 0
    assert depth <= 1024 or not is_int8
    strip = (rows if cuts.streams_a else cols * halves) * (shape[2] if cuts.keeps_strips else depth)
    panel_bytes = 4 * halves + 4 + 8 * (is_int8 and shape[2] >= 2**17)
    resident = 4 * fast_engine._PRIVATE_ALONE
    assert 4 * strip + rows * cols * panel_bytes + resident < 64 * 2**20


def test_a_deep_and_narrow_product_converts_neither_operand_whole(backend):
    a = np.broadcast_to(np.float16(1), (2, 2**21))
    gemm = Gemm(backend=backend)
    gemm(a[:, :9], a.T[:9])
    tracemalloc.start()
    try:
        result = gemm(a, a.T)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (result == 2**21).all()
    assert peak < 2**20
