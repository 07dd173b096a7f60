"""The generated matmul, on this CPU and with its features switched off."""

import functools
import itertools
import re
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from catlass_py import Gemm, GroupedGemm, fn
from catlass_py.blocks.call.operands import as_matrix, product_of
from catlass_py.blocks.fast.stack import Stack
from catlass_py.codegen.loop import Load, Loop, Reduce, Store
from catlass_py.device import ScaledTensor
from catlass_py.device.arch import get_arch
from catlass_py.device.cube import Operands
from catlass_py.device.formats import BFLOAT16, FLOAT32, INT8, as_format
from catlass_py.device.mx import MX_FORMATS, MxTensor, quantize_mx
from catlass_py.errors import ArgumentError
from tests.blocks.test_fast_engine import SUMS, exact, small
from tests.blocks.test_narrow_operands import KINDS, close, operand
from tests.codegen.loops import target_named

binding = pytest.importorskip("llvmlite.binding")

from catlass_py.blocks.fast.native import engine as native_engine  # noqa: E402
from catlass_py.blocks.fast.native import tasks  # noqa: E402
from catlass_py.codegen.llvm import jit  # noqa: E402
from catlass_py.codegen.llvm.matmul import call as matmul  # noqa: E402
from catlass_py.codegen.llvm.matmul import dots, multiplying, packing, product, tiles  # noqa: E402
from catlass_py.codegen.llvm.matmul.reading import MODERATE_SCALES, Reader  # noqa: E402

DTYPES = ["float32", "float16", "bfloat16", "float8_e4m3fn", "int8"]
# Ragged in every axis; several blocks along K, thin and not; several tasks across and down.
SHAPES = [(2, 2, 2), (33, 130, 7), (9, 65, 4200), (49, 17, 1100), (8, 2100, 3), (1100, 17, 3)]


@pytest.fixture(autouse=True, scope="module")
def _at_every_size():
    """On Arm, the larger of these products would be left to BLAS."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CATLASS_PY_BLAS_ABOVE", "inf")
        yield


def engine(loop, a, b, target="llvm", threads=None):
    is_mx = isinstance(a, MxTensor)
    operands = Operands(*(x.format if is_mx else as_format(x.dtype) for x in (a, b)), mx=is_mx)
    target = target_named(target)
    if matmul.tiling_for(operands, target) is None:
        pytest.skip("This CPU leaves these types to BLAS.")
    return native_engine.NativeEngine(loop, operands, threads=threads, target=target)


def multiply(a, b, target="llvm"):
    dtype = np.dtype("int32" if getattr(a, "dtype", None) == INT8 else "float32")
    framed = np.full((a.shape[0] + 2, b.shape[1] + 2), 7, dtype)
    stack = Stack(a, b, [framed[1:-1, 1:-1]])
    runner = engine(Loop((Load(dtype, 0),), (Store(1, 0),)), a, b, target)
    assert runner.takes(stack)
    runner.run(stack, ())
    result = stack.tensors[0].copy()
    stack.tensors[0][...] = 7
    assert (framed == 7).all()
    return result


def inside_nan(x):
    """`x` with surroundings that would spoil any sum that they got into."""
    framed = np.full(np.add(x.shape, 2), 99 if x.dtype == INT8 else np.nan, x.dtype)
    framed[1:-1, 1:-1] = x
    return framed[1:-1, 1:-1]


@pytest.mark.parametrize(
    ("dtype", "target"), [*itertools.product(DTYPES, ["llvm", "avx2"]), ("int8", "avxvnni")]
)
def test_products_are_exact_in_both_layouts_of_each_operand(dtype, target):
    for m, n, k in SHAPES:
        a, b = small(0, dtype, (m, k), (k, n))
        for right in (inside_nan(b), inside_nan(b.T).T):
            np.testing.assert_array_equal(multiply(inside_nan(a), right, target), exact(a, b))
        np.testing.assert_array_equal(multiply(inside_nan(a.T).T, b, target), exact(a, b))


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_every_shape_of_a_last_tile_adds_up_over_several_blocks(dtype):
    a, b = small(0, dtype, (12, 1100), (1100, 128))
    for m, n in itertools.product(range(7, 13), (65, 81, 97, 128)):
        np.testing.assert_array_equal(multiply(a[:m], b[:, :n]), exact(a[:m], b[:, :n]))


@pytest.mark.parametrize("orders", ["CC", "CF", "FC"])
def test_a_step_past_the_end_of_k_finds_nothing_of_the_block_before(orders):
    a, b = small(0, "float32", (50, 310), (310, 20))
    a[0], b[:, 0] = np.inf, np.inf
    for k in range(301, 310):
        left, right = np.array(a[:, :k], order=orders[0]), np.array(b[:k], order=orders[1])
        product = multiply(left, right, "avx2")
        np.testing.assert_array_equal(product[1:, 1:], exact(left[1:], right[:, 1:]))
        assert product[0, 0] == np.inf


def test_reversed_repeated_and_unaligned_rows():
    a, b = small(1, "float32", (20, 40), (40, 70))
    layouts = [
        lambda x: x[::-1],
        lambda x: np.broadcast_to(x[:1], x.shape),
        lambda x: np.frombuffer(b"." + x.tobytes(), x.dtype, offset=1).reshape(x.shape),
    ]
    for layout in layouts:
        np.testing.assert_array_equal(multiply(layout(a), layout(b)), exact(layout(a), layout(b)))


@pytest.mark.parametrize("target", ["llvm", "avx2"])
def test_int8_is_exact_at_the_extremes_where_sums_could_wrap_or_saturate(target):
    a = np.array([[-128], [127], [-1]], INT8).repeat(131_071, axis=1)
    np.testing.assert_array_equal(multiply(a, a.T.copy(), target), exact(a, a.T))


@pytest.mark.parametrize(
    "dtypes", [("bfloat16",) * 2, ("float16",) * 2, ("float8_e4m3fn", "float8_e5m2")]
)
def test_every_code_of_an_operand_arrives(dtypes):
    def codes(name):
        dtype = as_format(name).dtype
        return np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}").view(dtype)

    a, b = map(codes, dtypes)
    with np.errstate(invalid="ignore"):
        expected = a.astype(FLOAT32), b.astype(FLOAT32)
    np.testing.assert_array_equal(multiply(a[:, None], np.ones((1, 1), b.dtype))[:, 0], expected[0])
    np.testing.assert_array_equal(multiply(np.ones((1, 1), a.dtype), b[None])[0], expected[1])


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("powers", [(-133, 100), (100, -133), (-70, -70), (-56, -56)])
def test_one_tiny_bfloat16_product_is_not_flushed(powers, order):
    for row, k, col in (59, 699, 89), (0, 0, 0), (47, 2, 64):
        a, b = np.zeros((60, 700), BFLOAT16, order), np.zeros((700, 90), BFLOAT16, order)
        a[row, k], b[k, col] = (2.0**power for power in powers)
        np.testing.assert_array_equal(multiply(a, b), exact(a, b))


@pytest.mark.parametrize(
    ("format", "target"), list(zip(MX_FORMATS, ["llvm", "avx2"] * 2, strict=True))
)
def test_every_mx_code_meets_every_scale(format, target):
    codes, scales = np.indices((2**format.bits, 256), np.uint8).reshape(2, -1, 1)
    every = MxTensor(np.pad(codes, [(0, 0), (40, 0)]), np.pad(scales, [(0, 0), (1, 0)]), format)
    one = quantize_mx(np.eye(41, dtype=FLOAT32)[-2:], format)
    with np.errstate(all="ignore"):
        expected = exact(every.dequantize(), one.T.dequantize())
    row_major = MxTensor(every.codes.T.copy(), every.scales.T.copy(), format, axis=-2)
    np.testing.assert_array_equal(multiply(every, one.T, target), expected)
    for b in (every.T, row_major):
        np.testing.assert_array_equal(multiply(one, b, target), expected.T)


@pytest.mark.parametrize("format", MX_FORMATS)
@pytest.mark.parametrize("beyond", [(0, 0), (-1, 0), (0, 1)])
def test_every_mx_code_meets_every_moderate_scale_and_the_next(format, beyond):
    ends = np.add((MODERATE_SCALES.start, MODERATE_SCALES.stop), beyond)
    grid = np.meshgrid(np.arange(2**format.bits), np.arange(*ends))
    codes, scales = (x.reshape(-1, 1).astype(np.uint8) for x in grid)
    every = MxTensor(codes, scales, format)
    turned = MxTensor(codes.T.copy(), scales.T.copy(), format, axis=-2)
    tiny = MxTensor(np.ones((1, 1), np.uint8), np.uint8([[MODERATE_SCALES.start]]), format)
    with np.errstate(all="ignore"):
        expected = every.dequantize() * tiny.dequantize()
    np.testing.assert_array_equal(multiply(every, tiny.T), expected)
    np.testing.assert_array_equal(multiply(tiny, turned), expected.T)


@pytest.mark.parametrize("is_column_major", [False, True])
def test_mx_operands_multiply_in_every_layout(is_column_major):
    def laid_out(x):
        order = "F" if is_column_major else "C"
        return MxTensor(x.codes.copy(order), x.scales.copy(order), x.format, x.axis)

    a, b = small(5, "float32", (70, 300), (300, 90))
    a, b = quantize_mx(a, "e4m3"), quantize_mx(b, "e2m1", axis=-2)
    got = Gemm(backend="llvm")(laid_out(a), laid_out(b))
    np.testing.assert_array_equal(got, exact(a.dequantize(), b.dequantize()))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8"])
def test_a_split_k_is_exact_in_batches_groups_and_halves(dtype):
    k = 33_001
    a, b = small(6, dtype, (2, 9, k), (2, k, 20))
    tiling = engine(Loop((), ()), a, b)._tiling
    assert tasks.cut((2,), (9, 10, k), None, False, tiling, halves=2, cores=2).parts
    expected = np.stack(list(map(exact, a, b))).astype(FLOAT32)

    def difference(acc):
        left, right = fn.split(fn.cast(acc, "float32"), 2)
        return left - right

    got = Gemm(difference, backend="llvm")(a, b)
    np.testing.assert_array_equal(got, expected[..., :10] - expected[..., 10:])
    got = GroupedGemm(backend="llvm")(a.reshape(18, k)[4:], b, groups=[5, 9])
    np.testing.assert_array_equal(got, expected.reshape(18, 20)[4:])


@pytest.mark.parametrize("depth", [128, 40_000])
def test_a_split_k_takes_scales_after_the_cube(depth):
    a, b = small(7, "int8", (9, 40_000), (40_000, 20))
    scale = 2.0 ** np.random.default_rng(7).integers(2, size=(9, -(-40_000 // depth)))
    scaled = ScaledTensor(a, scale.astype(FLOAT32), block=(1, depth))
    expected = a * scale.repeat(depth, axis=1)[:, :40_000] @ b
    np.testing.assert_array_equal(Gemm(backend="llvm")(scaled, b), expected)


def test_a_split_k_depends_on_neither_threads_nor_cores_and_takes_little_memory(monkeypatch):
    rng = np.random.default_rng(8)
    a, b = (rng.standard_normal(shape, FLOAT32) for shape in [(48, 50_000), (50_000, 80)])
    results = set()
    for cores, threads in [(1, 1), (3, 2), (64, 1), (64, 5)]:
        monkeypatch.setattr(native_engine, "usable_cores", lambda cores=cores: cores)
        out = np.empty((48, 80), FLOAT32)
        runner = engine(Loop((Load(FLOAT32, 0),), (Store(1, 0),)), a, b, threads=threads)
        assert peak_of(functools.partial(runner.run, Stack(a, b, [out]), ())) < 2**20
        results.add(out.tobytes())
    assert len(results) == 1
    np.testing.assert_allclose(out, a.astype(float) @ b, atol=1e-3)


@pytest.mark.parametrize("backend", ["llvm", "numpy"])
def test_column_reductions_over_many_groups_keep_no_row_for_each(backend):
    count, n = 600, 4096
    a, b = small(9, "float32", (2 * count, 2), (2, n))
    a, weights, expected = a / 3, np.broadcast_to(b, (count, 2, n)), exact(a, b) / 3

    def run(threads):
        gemm = GroupedGemm(
            lambda acc: (acc.sum(axis=0), acc.max(axis=0), acc.min(axis=1)),
            backend=backend,
            threads=threads,
        )
        return functools.partial(gemm, a, weights, groups=[2] * count)

    total, top, least = first = run(1)()
    np.testing.assert_allclose(total, expected.sum(axis=0), atol=1e-2)
    np.testing.assert_allclose(top, expected.max(axis=0), atol=1e-5)
    np.testing.assert_allclose(least, expected.min(axis=1), atol=1e-5)
    assert [x.tobytes() for x in run(3)()] == [x.tobytes() for x in first]
    assert peak_of(run(1)) < count * n * FLOAT32.itemsize / 2


def test_reductions_do_not_depend_on_the_threads(monkeypatch):
    monkeypatch.setattr(native_engine, "usable_cores", lambda: 4)
    rng = np.random.default_rng(2)
    a, b = (rng.standard_normal(shape, FLOAT32) for shape in [(1100, 20), (20, 2100)])

    def results(threads):
        tensors = [np.zeros(shape, FLOAT32) for shape in [(1100, 2100), (1, 2100), (1100, 1)]]
        tensors.append(np.full((1100, 1), -np.inf, FLOAT32))
        engine(SUMS, a, b, threads=threads).run(Stack(a, b, tensors), ())
        return tensors

    out, down, across, top = first = results(1)
    np.testing.assert_allclose(down[0], out.sum(axis=0, dtype=float), atol=1e-2)
    np.testing.assert_allclose(across[:, 0], out.sum(axis=1, dtype=float), atol=1e-2)
    np.testing.assert_array_equal(top[:, 0], out.max(axis=1))
    for threads in (2, 4):
        assert [x.tobytes() for x in results(threads)] == [x.tobytes() for x in first]


def test_what_the_machine_code_cannot_reach_is_declined():
    a, b, out = small(3, "float32", (9, 9), (9, 9), (9, 9))
    runner = engine(Loop((Load(FLOAT32, 0),), (Store(1, 0),)), a, b)
    swapped = a.astype(a.dtype.newbyteorder())
    assert runner.takes(Stack(a, b, [out]))
    for stack in [
        Stack(a[::-1, ::-1], b, [out]),
        Stack(a, b[::-1, ::-1], [out]),
        Stack(a, b, [out.T]),
        Stack(swapped, b, [out]),
        Stack(a, b, [swapped]),
        Stack(a, b, [out[:, :1]]),
        Stack(a[:, :0], b[:0], [out]),
    ]:
        assert not runner.takes(stack)


def test_new_shapes_and_scalars_compile_nothing(monkeypatch):
    gemm = Gemm(lambda acc, alpha: fn.relu(acc * alpha), backend="llvm")
    gemm(*small(4, "float32", (9, 9), (9, 9)), alpha=2.0)
    monkeypatch.setattr(jit.MachineCode, "__init__", None)
    for m, n, k in SHAPES:
        a, b = small(4, "float32", (m, k), (k, n))
        np.testing.assert_array_equal(gemm(a, b, alpha=k / 2), np.maximum(exact(a, b) * k / 2, 0))


def test_threads_that_start_on_bands_together_compile_one_matmul(monkeypatch):
    monkeypatch.setattr("catlass_py.blocks.fast.bands._CACHED_ELEMENTS", 1)
    a, b = small(4, "float32", (2000, 8), (8, 40))
    engine(Loop((), ()), a, b)
    matmul._compile.cache_clear()
    Gemm(fn.softmax, backend="llvm", threads=4)(a, b)
    assert matmul._compile.cache_info().misses == 1


def peak_of(call):
    call()
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_no_operand_and_no_accumulator_is_held_whole():
    a, b = np.zeros((2048, 1024), BFLOAT16), np.zeros((1024, 2048), BFLOAT16)
    top = np.full((2048, 1), -1, FLOAT32)
    runner = engine(Loop((Load(FLOAT32, 0),), (), (Reduce(1, 0, "max", 1),)), a, b, threads=1)
    assert peak_of(lambda: runner.run(Stack(a, b, [top]), ())) < a.nbytes
    assert not top.any()


def table_of(*waves):
    return np.concatenate([run for wave in waves for (run,) in wave])


EXTENTS = st.integers(0, 13).flatmap(lambda power: st.integers(2**power, 2 ** (power + 1)))
TILINGS = st.builds(
    tiles.Tiling, st.sampled_from([dots.FloatDot(), dots.QuadDot()]), st.sampled_from([8, 16])
)


@given(st.tuples(EXTENTS, EXTENTS, EXTENTS), st.booleans(), st.integers(1, 2), TILINGS, EXTENTS)
def test_tasks_cover_the_problem_and_fit_the_buffers(shape, transposed, halves, tiling, cores):
    cut = tasks.cut((), shape, None, transposed, tiling, halves=halves, cores=cores % 97 + 1)
    rows, cols, *_, row, col = table_of(*cut.waves).T
    assert rows.max() <= cut.blocking.rows
    assert cols.max() <= cut.blocking.cols
    assert cut.blocking.depth <= tiles.MOST_CELLS * tiling.dot.group
    down, across = (sorted(set(zip(*x, strict=True))) for x in [(row, rows), (col, cols)])
    assert len(set(zip(row, col, strict=True))) == len(rows) == len(down) * len(across)
    for spans, extent in zip((down, across), shape, strict=False):
        assert [0, *map(sum, spans)] == [*(start for start, _ in spans), extent]


@pytest.mark.parametrize("shape", [(4096, 4096, 64), (2048, 2048, 1024), (16, 11008, 4096)])
def test_the_last_runs_are_short_so_that_cores_end_together(shape):
    cut = tasks.cut((), shape, None, False, tiles.Tiling(dots.FloatDot(), 16), halves=1, cores=2)
    shares = [run[:, 0] @ run[:, 1] / (shape[0] * shape[1]) for (run,) in cut.waves[0]]
    assert len(shares) < 32
    assert max(shares[-2:]) < 1 / 32


ARM = "aarch64-unknown-linux-gnu"


@pytest.mark.parametrize(("dtype", "instruction"), [("float32", "fmla"), ("int8", "sdot")])
def test_a_neon_tile_stays_in_registers(dtype, instruction):
    target, format = jit.Target(ARM, "generic", ("+dotprod",)), as_format(dtype)
    tiling = matmul.tiling_for(Operands(format, format), target)
    a, b = (packing.Packer(tiling, Reader(format, along)) for along in (True, False))
    module = binding.parse_assembly(product.write_module(a, b, multiplying.Scales.NONE))
    blocks = re.split(r"\n\.LBB.*:|\n\tb\.", target.machine().emit_assembly(module))
    inner = max(blocks, key=lambda block: block.count(instruction))
    assert inner.count(instruction) == 24
    assert not re.search(r"\b(sp|st[rp1]|mov)\b", inner)


def generates(target, dtype, side):
    a = np.zeros((side, side), dtype)
    out = np.empty(a.shape, "int32" if dtype == "int8" else "float32")
    loop, operands = Loop((Load(out.dtype, 0),), (Store(1, 0),)), Operands(*[as_format(dtype)] * 2)
    runner = native_engine.NativeEngine(loop, operands, threads=1, target=target)
    return runner.takes(Stack(a, a, [out]))


def test_blas_keeps_large_float_products_on_arm_until_told_otherwise(monkeypatch):
    monkeypatch.delenv("CATLASS_PY_BLAS_ABOVE", raising=False)
    arm = jit.Target(ARM, "generic", ("+dotprod",))
    assert [generates(arm, "float16", side) for side in (128, 129)] == [True, False]
    assert generates(arm, "int8", 1000)
    assert not generates(jit.Target(ARM), "int8", 9)
    assert not generates(jit.Target("x86_64-unknown-linux-gnu"), "float32", 9)
    for limit, taken in [("inf", [True, True]), ("1e6", [True, False]), ("0", [False, False])]:
        monkeypatch.setenv("CATLASS_PY_BLAS_ABOVE", limit)
        assert [generates(arm, "float16", side) for side in (100, 1000)] == taken
    for limit in ("many", "-1", "nan"):
        monkeypatch.setenv("CATLASS_PY_BLAS_ABOVE", limit)
        with pytest.raises(ArgumentError, match=f"CATLASS_PY_BLAS_ABOVE must be .*{limit}"):
            generates(arm, "float16", 9)


@pytest.mark.parametrize("shape", [(2000, 512, 2**21), (16, 2048, 2**22), (1000, 3, 2**22)])
def test_a_deep_k_gets_small_tasks_so_that_an_interrupt_is_seen(shape):
    cut = tasks.cut((), shape, None, False, tiles.Tiling(dots.FloatDot(), 16), halves=1, cores=1)
    runs = [run.T[:4] for wave in (cut.parts, *cut.waves) for (run,) in wave]
    work = [(rows * cols) @ (stop - start) for rows, cols, start, stop in runs]
    assert sum(work) == np.prod(shape)
    assert max(work) <= 2**34


@pytest.mark.parametrize("target", ["llvm", "avx2"])
@pytest.mark.parametrize("kind", ["nz", "w4a4", "w8a16", "w4a16", "deepseek", "w4a8 by group"])
def test_packed_and_scaled_operands_are_read_where_they_lie(kind, target):
    (arch, of_a, of_b), rng = KINDS[kind], np.random.default_rng(9)
    for _ in range(4):
        a, left = operand(rng, (13, 301), *of_a, may_turn=False)
        b, right = operand(rng, (301, 150), *of_b)
        operands = product_of(a, b, get_arch(arch), hf32=False, grouped=False).operands
        if matmul.tiling_for(operands, target_named(target)) is None:
            pytest.skip("This CPU leaves these types to BLAS.")
        loop = Loop((Load(operands.accumulator, 0),), (Store(1, 0),))
        runner = native_engine.NativeEngine(loop, operands, threads=1, target=target_named(target))
        out = np.empty((13, 150), operands.accumulator)
        stack = Stack(as_matrix(a, "a"), as_matrix(b, "b"), [out])
        assert runner.takes(stack)
        runner.run(stack, ())
        close(out, left @ right)
