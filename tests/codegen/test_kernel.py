"""How kernels walk memory, on both backends."""

import gc
import subprocess
import sys
import weakref

import numpy as np
import pytest

from catlass_py._support import extras
from catlass_py.codegen.backends import compile_loop, resolve_backend
from catlass_py.codegen.loop import Convert, Load, Loop, Parameter, Reduce, Store
from catlass_py.device import reductions
from catlass_py.device.formats import BFLOAT16, FLOAT16, FLOAT32, INT8, INT32, wide_type
from catlass_py.device.rounding import RoundMode
from catlass_py.errors import ArgumentError, UnsupportedError
from tests.codegen.loops import BACKENDS, TARGETS, kernel_for, op, storing_each, target_named

EVERYWHERE = ("numpy", *TARGETS)

# (x + row) * (column * scalar), stored as float32 and as bfloat16, with the maximum of each row.
MIXED = Loop(
    (
        Load(FLOAT16, 0),
        Convert(FLOAT32, 0),
        Load(FLOAT32, 1),
        op("add", 1, 2),
        Load(INT8, 2, per_row=True),
        Convert(FLOAT32, 4),
        Parameter(FLOAT32, 0),
        op("muls", 5, 6),
        op("mul", 3, 7),
        Convert(BFLOAT16, 8),
    ),
    (Store(3, 8), Store(4, 9)),
    (Reduce(5, 8, "max", 1),),
)


def unaligned(x):
    copy = np.empty(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    copy[...] = x
    return copy


LAYOUTS = {
    "dense": np.array,
    "transposed": np.asfortranarray,
    "reversed": lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
    "upside down": lambda x: x[::-1].copy()[::-1],
    "strided": lambda x: x.repeat(2, 0).repeat(3, 1)[::2, ::3],
    "unaligned": unaligned,
    "byte-swapped": lambda x: x if x.dtype == BFLOAT16 else x.astype(x.dtype.newbyteorder()),
}


@pytest.mark.parametrize("backend", EVERYWHERE)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_and_shape(backend, layout):
    rng = np.random.default_rng(0)
    for rows, cols in [(1, 1), (1, 7), (17, 1), (33, 130), (301, 517), (2, 70_001), (0, 3), (3, 0)]:
        x = rng.normal(size=(rows, cols)).astype(FLOAT16)
        row = rng.normal(size=(1, cols)).astype(FLOAT32)
        column = rng.integers(-128, 128, (rows, 1), INT8)
        scalar = np.float32(rng.normal())
        inputs = [LAYOUTS[layout](array) for array in (x, row, column)]
        for array in inputs:
            array.flags.writeable = False
        blanks = (
            np.zeros_like(x, FLOAT32),
            np.zeros_like(x, BFLOAT16),
            np.full((rows, 1), -9e9, "f"),
        )
        wide, short, top = map(LAYOUTS[layout], blanks)
        kernel_for(MIXED, backend).run(rows, cols, [*inputs, wide, short, top], [scalar])
        expected = (x + row) * (column.astype(FLOAT32) * scalar)
        np.testing.assert_array_equal(wide, expected)
        np.testing.assert_array_equal(short, expected.astype(BFLOAT16))
        np.testing.assert_array_equal(top, expected.max(axis=1, keepdims=True, initial=-9e9))


@pytest.mark.parametrize("backend", BACKENDS)
def test_broadcast_inputs_fill_the_output(backend):
    loop = storing_each(FLOAT32, 2, [op("sub", 0, 1)])
    x, y = np.random.default_rng(1).normal(size=(2, 300, 300)).astype(FLOAT32)
    forms = [
        x[:1],
        x[:, :1],
        x[:1, :1],
        np.broadcast_to(x[:1], x.shape),
        np.broadcast_to(x[:, :1], x.shape),
    ]
    for form in forms:
        for other in (y, y[:1]):
            out = np.empty_like(x)
            kernel_for(loop, backend).run(300, 300, [form, other, out], ())
            np.testing.assert_array_equal(out, np.broadcast_to(form - other, x.shape))


@pytest.mark.parametrize("backend", TARGETS)
@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT16, INT8], ids=str)
def test_a_ragged_row_ends_where_it_ends(backend, dtype):
    """Each row lies against a page that cannot be touched, so a lane too many would crash."""
    if sys.platform == "win32":
        pytest.skip("Needs mprotect.")
    import ctypes
    import mmap

    memory = np.frombuffer(mmap.mmap(-1, 2 * mmap.PAGESIZE), dtype)
    fence = ctypes.c_void_p(memory.ctypes.data + mmap.PAGESIZE)
    assert ctypes.CDLL(None).mprotect(fence, mmap.PAGESIZE, 0) == 0
    page = memory[: len(memory) // 2]
    kernel = kernel_for(storing_each(dtype, 1, [op("add", 0, 0, dtype=dtype)]), backend)
    for cols in range(1, 35):
        page[...] = 1
        kernel.run(1, cols, [page[None, -cols:]] * 2, ())
        assert page.tolist() == [1] * (len(page) - cols) + [2] * cols


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("layout", ["dense", "transposed"])
def test_an_output_may_be_an_input(backend, layout):
    loads = Load(FLOAT32, 0), Load(FLOAT32, 1)
    x, y = 9 * np.random.default_rng(2).normal(size=(2, 300, 301)).astype(FLOAT32)

    def run(values, stores, folds=(), outputs=lambda p, q: (p, q)):
        p, q = (LAYOUTS[layout](array) for array in (x, y))
        arrays = [p, q, *outputs(p[:], q[:])]
        kernel_for(Loop((*loads, *values), stores, folds), backend).run(*x.shape, arrays, ())
        return arrays[2:]

    np.testing.assert_array_equal(run([], (Store(2, 1), Store(3, 0))), [y, x])
    np.testing.assert_array_equal(run([op("add", 0, 1)], (Store(2, 2), Store(3, 0))), [x + y, x])
    np.testing.assert_array_equal(
        run([op("prelu", 1, 0)], (Store(2, 2),))[0], np.where(y < 0, y * x, y)
    )
    whole = run(
        [Convert(INT32, 0, RoundMode.FLOOR)], (Store(2, 2),), (), lambda p, q: [p.view(INT32)]
    )
    np.testing.assert_array_equal(whole[0], np.floor(x))
    top = np.full((300, 1), -np.inf, FLOAT32)
    run([op("add", 0, 1)], (Store(2, 2),), (Reduce(3, 0, "max", 1),), lambda p, q: (p, top))
    np.testing.assert_array_equal(top[:, 0], x.max(axis=1))


@pytest.mark.parametrize("backend", EVERYWHERE)
@pytest.mark.parametrize("dtype", [FLOAT32, BFLOAT16, INT8], ids=str)
def test_reductions_ignore_dead_lanes_and_keep_nan(backend, dtype):
    folds = [(name, axis) for name in reductions.REDUCTIONS for axis in (0, 1)]
    loop = Loop(
        (Load(dtype, 0),), (), tuple(Reduce(at, 0, *fold) for at, fold in enumerate(folds, 1))
    )
    for sign in (1, -1):
        x = (sign * np.random.default_rng(3).integers(1, 100, (34, 131))).astype(dtype)
        if dtype != INT8:
            x[3, 130] = x[5, 0] = np.nan
        running = [
            np.full(
                (34, 1) if axis else (1, 131), reductions.identity(name, dtype), wide_type(dtype)
            )
            for name, axis in folds
        ]
        for _ in range(2):
            kernel_for(loop, backend).run(34, 131, [x, *running], ())
        for (name, axis), result in zip(folds, running, strict=True):
            expected = getattr(x.astype(float), name)(axis=axis, keepdims=True)
            np.testing.assert_array_equal(result, expected * (2 if name == "sum" else 1))


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_sum_of_a_long_row_is_accurate(backend):
    x, total = np.full((1, 2_000_003), 0.1, FLOAT32), np.zeros((1, 1), FLOAT32)
    loop = Loop((Load(FLOAT32, 0),), (), (Reduce(1, 0, "sum", 1),))
    kernel_for(loop, backend).run(*x.shape, [x, total], ())
    assert total.item() == pytest.approx(x.sum(dtype=float), rel=2e-6)


@pytest.mark.parametrize("backend", BACKENDS)
def test_thousands_of_values(backend):
    rng = np.random.default_rng(4)
    x = rng.normal(size=(3, 21)).astype(FLOAT16)
    scalars = list(rng.normal(size=700).astype(FLOAT16))
    values, expected = [Load(FLOAT16, 0)], x
    for index, scalar in enumerate(scalars):
        last = len(values) - 1
        values.append(Parameter(FLOAT16, index))
        values += op("adds", last, last + 1, dtype=FLOAT16), op("max", last + 2, 0, dtype=FLOAT16)
        expected = np.maximum(expected + scalar, x)
    values += Load(FLOAT16, 1, per_row=True), op("sub", 2100, 2101, dtype=FLOAT16)
    loop = Loop(
        tuple(values), (Store(2, 2102),), (Reduce(3, 2102, "min", 0), Reduce(4, 2102, "min", 1))
    )
    out, down, across = np.empty_like(x), np.full((1, 21), 99, "f"), np.full((3, 1), 99, "f")
    kernel_for(loop, backend).run(3, 21, [x, x[:, 4:5], out, down, across], scalars)
    np.testing.assert_array_equal(out, expected - x[:, 4:5])
    np.testing.assert_array_equal(down[0], out.min(axis=0))
    np.testing.assert_array_equal(across[:, 0], out.min(axis=1))


@pytest.mark.parametrize("backend", BACKENDS)
def test_arrays_that_do_not_fit_the_loop_are_refused(backend):
    kernel = kernel_for(storing_each(FLOAT32, 1, [op("abs", 0)]), backend)
    good = np.zeros((4, 5), FLOAT32)
    for bad in (good[:3], good[:, :1], good.astype(FLOAT16), np.broadcast_to(good, good.shape)):
        with pytest.raises(ValueError, match="Slot 1"):
            kernel.run(4, 5, [good, bad], ())


def test_equal_loops_share_a_kernel_which_outlives_the_cache():
    target_named("llvm")
    kernel = compile_loop(storing_each(FLOAT32, 1, [op("abs", 0)]), "llvm")
    assert compile_loop(storing_each(FLOAT32, 1, [op("abs", 0)]), "llvm") is kernel
    dropped = weakref.ref(compile_loop(storing_each(FLOAT32, 1, [op("sqrt", 0)]), "llvm"))
    compile_loop.cache_clear()
    gc.collect(0)
    assert dropped() is None
    compile_loop(storing_each(FLOAT32, 1, [op("relu", 0)]), "llvm")
    x = np.full((2, 3), -2, FLOAT32)
    kernel.run(2, 3, [x, x], ())
    assert (x == 2).all()


def test_backend_names(monkeypatch):
    assert resolve_backend("NumPy") == "numpy"
    with pytest.raises(ArgumentError, match="Did you mean 'llvm'"):
        resolve_backend("lvm")
    monkeypatch.setattr(extras, "is_installed", lambda package: False)
    monkeypatch.setitem(sys.modules, "llvmlite.binding", None)
    assert resolve_backend("auto") == "numpy"
    with pytest.raises(UnsupportedError, match="'jit' extra"):
        resolve_backend("llvm")


def test_choosing_a_backend_loads_no_compiler():
    program = (
        "import sys, catlass_py.blocks.fast.blas.engine, catlass_py.codegen.backends as kernel;"
        "kernel.resolve_backend('auto'); sys.exit('llvmlite' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program], timeout=60).returncode == 0
