"""Control flow, regions, static allocation and the forms of arguments."""

from __future__ import annotations

import dataclasses
import sys
import threading
import traceback
import types

import numpy as np
import pytest

from catlass_py import tla
from catlass_py.errors import ArgumentError, BudgetError, HazardWarning, UnsupportedError
from tests.tla.kit import arch, flat, launch, run, sync, tile, ub

SCALE = 2


def ints(count):
    return np.zeros(count, np.int32)


def take(nbytes, alignment=32):
    return tla.allocate(nbytes, tla.Int8, arch.UB, alignment).address


def test_allocation_follows_the_trace():
    @tla.kernel
    def kernel(out, never):
        if never:
            take(40)  # 0 to 64
        else:
            out[0] = take(32)
        with tla.cube():
            take(1, 256)  # 256 to 512
        with tla.vector():
            for stage in tla.range_constexpr(2):
                for turn in tla.range(2):
                    if stage == 1 or turn == 1:
                        out[1 + 2 * stage + turn] = take(32)
            for turn in tla.range(2):
                out[5 + turn], out[7 + turn] = [take(32) for _ in range(2)]
            out[9] = take(32)

    out = ints(10)
    assert launch(kernel, out, False).get_kernel_ub_size() == 672
    assert out.tolist() == [64, 0, 512, 544, 576 - 32, 576, 576, 608, 608, 640]


def test_each_core_runs_its_own_regions_and_all_shared_code(capfd):
    def helper():
        with tla.vector():
            tla.print("vector {} {}", arch.block_idx(), arch.sub_block_idx())

    @tla.kernel
    def kernel():
        tla.print("any")
        with tla.cube():
            word = "cube {}"
            tla.print(word, arch.block_num())
        helper()
        with tla.vector():
            tla.print(word, 9)

    launch(kernel, block_num=2)
    vectors = [f"vector {block} {sub}" for block in (0, 1) for sub in (0, 1)]
    expected = ["any"] * 6 + ["cube 2"] * 2 + ["cube 9"] * 4 + vectors
    lines = [line.split(" ", 4) for line in capfd.readouterr().out.splitlines()]
    assert sorted(words[4] for words in lines) == expected
    assert len({words[2] for words in lines}) == 6


def test_run_time_control_flow():
    @tla.jit
    def clamp(x, low, high):
        return max(low, min(x, high))

    @tla.kernel
    def kernel(x, out, n):
        stage, total = 0, 0
        for i in tla.range(n - 1, -1, -1):
            stage = 1 - stage
            if i < 3 and x[i] > 0 or not i != 5:  # noqa: RUF021, SIM202
                total = total + 1
        out[0], out[1] = stage.to(tla.Int32), (total - 10) // 3
        while n > 1:
            n = n // 2 if n % 2 == 0 else 3 * n + 1
            out[2] = out[2] + 1
        out[3] = clamp(abs(x[1]), 0, 4)
        out[4] = (any(x[i] < 0 for i in range(3)) and not all([n == 1, bool(x[0])])).to(tla.Int32)

    out = ints(5)
    launch(kernel, np.array([1, -9, 1], np.int32), out, 7)
    assert out.tolist() == [1, -2, 16, 4, 0]


def test_the_builtin_range_works_under_either_of_its_meanings():
    @tla.kernel
    def as_a_loop(out):
        for i in range(3):
            out[i] = i.to(tla.Int32) + take(32)

    @tla.kernel
    def unrolled(out):
        for i in range(3):
            out[i] = [5, 6, 7][i] + take(32)

    for kernel, expected in ((as_a_loop, [0, 1, 2]), (unrolled, [5, 38, 71])):
        out = ints(3)
        launch(kernel, out)
        assert out.tolist() == expected


def test_what_a_run_time_construct_refuses():
    def breaks(n):
        for i in tla.range(n):
            if i == 1:
                break

    def returns(n):
        if n > 0:
            return

    def bad_arm(n):
        if n < 0:
            tla.mmad(None, None, None)

    for body, words in (
        (breaks, "`break` cannot"),
        (returns, "`return` cannot"),
        (bad_arm, "tla.cube"),
        (lambda n: tla.const_expr(n > 0), "compile-time"),
        (lambda n: take(n), "constant"),
    ):
        with pytest.raises(tla.TlaCoreAPIError, match=words):
            run(body, 3)


def test_globals_and_closures_are_read_when_compiling(monkeypatch):
    offset = 1

    def helper():
        return SCALE

    @tla.kernel
    def kernel(out):
        out[0] = helper() * 10 + offset

    out = ints(1)
    first = tla.compile(kernel, out)
    monkeypatch.setitem(globals(), "SCALE", 3)
    offset = 2
    second = tla.compile(kernel, out)
    for compiled, expected in ((first, 21), (second, 32)):
        compiled(out)
        assert out[0] == expected


def test_tracebacks_and_breakpoints_point_at_the_kernel(monkeypatch):
    @tla.kernel
    def kernel(x, outside=7):
        with tla.vector(), tla.vec.func(mode="simt", thread_block_dim=2):
            me = arch.thread_idx()[0]
            breakpoint()
            x[me * 9] = 1

    seen, threads = [], threading.active_count()

    def look():
        names = sys._getframe(1).f_locals
        seen.append(names["me"].value + names["outside"].value)

    monkeypatch.setattr(sys, "breakpointhook", look)
    with pytest.raises(Exception, match="Out of range") as caught:
        launch(kernel, ints(2), block_num=3)
    mine = [frame.line for frame in traceback.extract_tb(caught.tb) if frame.filename == __file__]
    assert (mine[-1], seen, threading.active_count()) == ("x[me * 9] = 1", [7, 8], threads)


@dataclasses.dataclass(frozen=True)
class Tiling:
    count: tla.Constexpr[int]


@dataclasses.dataclass
class Bundle:
    out: tla.Tensor
    step: tla.Int32
    op: tla.Constexpr


def test_forms_of_arguments():
    @tla.kernel
    def kernel(tiling: Tiling, first: tla.Constexpr[int], bundle: Bundle, pair, extra=100):
        for i in tla.range_constexpr(first, tiling.count):
            bundle.out[i] = bundle.op(bundle.step, i) + pair[0].to(tla.Int32) + extra

    out = ints(3)
    fake = tla.make_fake_tensor(tla.Int32, (3,), (1,))
    compiled = tla.compile(
        kernel, Tiling(3), 1, Bundle(fake, 0, lambda a, b: a * b), (tla.Int8(0), 0.5)
    )
    bundle = Bundle(tla.from_dlpack(out), 10, None)
    compiled(bundle, (tla.Int8(1), 0.5))
    assert out.tolist() == [0, 111, 121]
    compiled(args=(Tiling(3), bundle, (2, 0.5), 0), block_dim=1)
    assert out.tolist() == [0, 12, 22]
    with pytest.raises(tla.TlaExecutionError, match="fake"):
        compiled(Bundle(fake, 1, None), (1, 0.5))
    with pytest.raises(ArgumentError, match=r"takes \(bundle, pair, extra\)"):
        compiled(bundle)
    with pytest.raises(TypeError, match="is a kernel"):
        kernel(out)


def test_a_kernel_in_a_class():
    class Fill:
        def __init__(self, value):
            self.value = value

        @tla.jit
        def __call__(self, out):
            self.fill(out)

        @tla.kernel
        def fill(self, out):
            out[arch.block_idx()] = self.value

    out, fill = ints(2), Fill(4)
    compiled = tla.compile(fill, type_args=(out,), arch_scope="aiv.c310", cache=False)
    fill.value = 5
    compiled(out, block_num=2)
    assert out.tolist() == [4, 4]


def test_each_core_has_its_own_arguments_and_its_own_self():
    class Counter:
        def __init__(self):
            self.__calls = 0

        @tla.kernel
        def count(self, bundle, items):
            self.__calls += 1
            bundle.step += 10
            items[0] += 100
            bundle.out[arch.block_idx()] = self.__calls + bundle.step + items[0]

    out = ints(3)
    launch(Counter().count, Bundle(tla.from_dlpack(out), 0, None), [0], block_num=3)
    assert out.tolist() == [111] * 3


def test_a_sibling_modules_names_are_read_when_compiling(monkeypatch):
    sibling = types.ModuleType("sibling")
    vars(sibling).update(__file__="sibling.py", SIZE=1)
    monkeypatch.setitem(globals(), "sibling_module", sibling)

    @tla.kernel
    def kernel(out):
        out[0] = sibling_module.SIZE  # noqa: F821

    out = ints(1)
    first = tla.compile(kernel, out)
    sibling.SIZE = 2
    first(out)
    assert out[0] == 1
    assert first.cache_key != tla.compile(kernel, out).cache_key


def test_the_cache_key_follows_constants_and_not_run_time_values(monkeypatch):
    @tla.kernel
    def kernel(out, value, op: tla.Constexpr):
        with tla.vector(), tla.vec.func():
            out[0] = op(value) * SCALE

    def key(size=1, value=1, step=1):
        out = tla.from_dlpack(ints(size)).mark_layout_dynamic()
        return tla.compile(kernel, out, value, lambda x: x + step).cache_key

    first = key()
    assert first == key(size=2, value=2) != key(step=2)
    monkeypatch.setitem(globals(), "SCALE", 3)
    assert key() != first


def test_a_jit_function_runs_on_the_host():
    @tla.jit
    def triangle(n):
        return sum(tla.range(n + 1))

    assert triangle(4) == 10


def test_only_marked_extents_follow_the_launch():
    @tla.kernel
    def kernel(x, out):
        for i, value in enumerate((*x.origin_shape, x.stride[0])):
            out[i], out[3 + i] = value, int(isinstance(value, tla.Int32))

    def seen(mark, shape):
        out = ints(6)
        tla.compile(kernel, mark(tla.from_dlpack(ints((2, 3)))), out)(ints(shape), out)
        return out.tolist()

    assert seen(lambda x: x.mark_layout_dynamic(), (4, 5)) == [4, 5, 5, 1, 1, 1]
    assert seen(lambda x: x.mark_compact_shape_dynamic(0), (4, 3)) == [4, 3, 3, 1, 0, 0]
    assert seen(lambda x: x.mark_compact_shape_dynamic(1), (2, 5)) == [2, 5, 5, 0, 1, 1]
    with pytest.warns(HazardWarning, match="mark_layout_dynamic"):
        assert seen(lambda x: x, (4, 3)) == [2, 3, 3, 0, 0, 0]


def test_dynamic_ub_and_capacity():
    @tla.kernel
    def kernel(x, y):
        area = arch.get_dyn_ub(tla.Float32, byte_alignment=256)
        ub(8)
        with tla.vector():
            tla.copy(flat(area + 8, 8), x)
            sync()
            tla.copy(y, tile(flat(area, 16), [8], 1))

    x, y = np.arange(8, dtype=np.float32), np.zeros(8, np.float32)
    compiled = launch(kernel, x, y, ub=64)
    assert (y.tolist(), compiled.max_ub_bytes) == (x.tolist(), 248 * 1024 - 256)
    with pytest.raises(Exception, match="Out of range"):
        compiled(x, y, ub=32)
    with pytest.raises(BudgetError, match="bytes of UB"):
        compiled(x, y, ub=compiled.max_ub_bytes + 1)
    freed = tla.compile(kernel, x, y, options="--npu-arch 3510 --cce-disable-asc-reserved-ubuf")
    assert freed.max_ub_bytes == compiled.max_ub_bytes + 2048


def test_raw_addresses_and_the_earlier_allocator():
    def body(x, address):
        with tla.vector():
            raw = tla.utils.LocalmemAllocator().allocate(32, 32, tla.AddressSpace.ub)
            tla.copy(
                flat(tla.recast_ptr(raw, dtype=tla.Int32), 2),
                flat(tla.make_ptr(tla.Int32, address), 2),
            )
            sync()
            x[0] = flat(tla.make_ptr(tla.Int32, 4, arch.UB), 1)[0]

    x = np.arange(4, dtype=np.int32)
    run(body, x, tla.Int64(x.ctypes.data + 8))
    assert x[0] == 3


def test_a_kernel_without_source_still_runs_on_one_kind_of_core():
    names = {"tla": tla}
    exec("def fill(out):\n    with tla.vector(), tla.vec.func():\n        out[0] = 3", names)
    out = ints(1)
    launch(tla.kernel(names["fill"]), out)
    assert out[0] == 3


def test_extern_is_refused():
    @tla.extern(source="extern.cpp")
    def native(): ...

    with pytest.raises(UnsupportedError, match="Ascend C"):
        run(native)


@pytest.mark.parametrize(
    ("x", "options"),
    [
        ([1.0], {}),
        (np.zeros(4), {}),
        (np.zeros((4, 4), np.float32).T[:2], {}),
        (np.zeros(4, np.int8), {"element_type": tla.Float32}),
        (np.zeros((4, 2), np.int8), {"layout_tag": arch.RowMajorMxScaleA}),
    ],
)
def test_from_dlpack_refuses(x, options):
    with pytest.raises(ArgumentError):
        tla.from_dlpack(x, **options)


def test_ping_pong_in_the_style_of_earlier_releases():
    """Plain Python indices, buffers chosen at run time, and a compile that never sees the size."""

    @tla.kernel
    def kernel(x: tla.Tensor, y: tla.Tensor):
        pointers = [tla.allocate(64, tla.Float32, arch.UB, 256) for _ in range(2)]
        locks = [tla.mutex(f"buffer{i}", i) for i in range(2)]
        index = 0
        for i in range((x.origin_shape[0] + 63) // 64):
            with tla.vector():
                gm_x = tile(x, [64], i)
                pointer, lock = pointers[0], locks[0]
                if index == 1:
                    pointer, lock = pointers[1], locks[1]
                staged = tla.make_tensor_like(pointer, gm_x, arch.RowMajor)
                with tla.mutex_guard(lock):
                    tla.copy(staged, gm_x)
                with tla.mutex_guard(lock), tla.vec.func():
                    staged.store(staged.load() + index)
                with tla.mutex_guard(lock):
                    tla.copy(tile(y, [64], i), staged)
            index = 1 - index

    fake = tla.make_fake_tensor(tla.Float32, (1,), (1,)).mark_compact_shape_dynamic(0)
    compiled = tla.compile(kernel, fake, fake)
    for seed in (None, 0, 1, 2):
        y = np.zeros(300, np.float32)
        compiled(np.ones(300, np.float32), y, seed=seed)
        assert y.tolist() == (1 + np.arange(300) // 64 % 2).tolist()
    assert compiled.findings == ()
