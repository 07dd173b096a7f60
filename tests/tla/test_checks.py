"""Races, deadlocks and bad accesses are reported, and valid programs are left in peace."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from catlass_py import tla
from catlass_py.errors import ArgumentError, BudgetError, DeadlockError, HazardError
from tests.tla.kit import arch, chip_like, codes, flat, launch, params, random, run, sync, tile, ub

ATOMIC = params.CopyUbToGmParams(params.AtomicMode.ADD)


def arrays(count=64):
    return random(count), np.zeros(count, np.float32)


def test_a_race_names_both_lines_and_leaves_the_arrays_as_they_were():
    def body(x, y):
        staging = ub(64)
        with tla.vector():
            y[63] = 1.0
            tla.copy(staging, x)
            tla.copy(tile(y, [8], 0), tile(staging, [8], 2))

    x, y = arrays()
    for seed in (None, 0, 1, 2):
        with pytest.raises(HazardError, match="a flag from MTE2 to MTE3") as caught:
            run(body, x, y, seed=seed)
        error = caught.value
        assert [line.text[:12] for line in error.lines] == ["tla.copy(sta", "tla.copy(til"]
        assert (error.pipes, error.overlap, y.any()) == (("MTE2", "MTE3"), range(64, 96), False)
        assert "UB buffer" in error.buffer
    run(body, x, y, check=False)
    assert_array_equal(y[:8], x[16:24])


def test_a_wait_holds_only_its_pipe_so_a_body_may_come_before_its_data():
    def body(x, y):
        a, b = ub(128), ub(128)
        loaded, done = (
            tla.flag("loaded", arch.MTE2, arch.VECTOR),
            tla.flag("done", arch.VECTOR, arch.MTE3),
        )
        with tla.vector():
            tla.wait_flag(loaded)
            for i in tla.range(2):
                with tla.vec.func():
                    tile(b, [64], i).store(tile(a, [64], i).load() + (i + 1).to(tla.Float32))
            tla.set_flag(done)
            tla.wait_flag(done)
            tla.copy(y, b)
            tla.copy(a, x)
            tla.set_flag(loaded)

    x, y = arrays(128)
    run(body, x, y)
    assert_array_equal(y, x + np.float32([1, 2]).repeat(64))


@pytest.mark.parametrize("missing", [None, "to_scalar", "from_scalar"])
def test_scalar_access_to_ub_needs_flags(missing):
    def body(x, y):
        a = ub(64)
        flags = (
            tla.flag("to_scalar", arch.MTE2, arch.SCALAR),
            tla.flag("from_scalar", arch.SCALAR, arch.MTE3),
        )
        with tla.vector():
            tla.copy(a, x)
            for flag in flags:
                if flag.name != missing:
                    tla.set_flag(flag)
                    tla.wait_flag(flag)
                if flag.name == "to_scalar":
                    a[0] = a[1] + a[2]
            tla.copy(y, a)

    x, y = arrays()
    if missing:
        with pytest.raises(HazardError, match="SCALAR"):
            run(body, x, y)
    for seed in () if missing else range(4):
        run(body, x, y, seed=seed)
        assert_array_equal(y, np.r_[x[1] + x[2], x[1:]])


@pytest.mark.parametrize("barrier", [True, False])
def test_two_transfers_on_one_pipe_may_overlap(barrier):
    def body(x, y):
        a = ub(64)
        with tla.vector():
            tla.copy(a, x)
            sync()
            tla.copy(y, a)
            if barrier:
                tla.pipe_barrier(arch.MTE3)
            tla.copy(y, a, ATOMIC)
            tla.copy(y, a, ATOMIC)

    x, y = arrays()
    if barrier:
        run(body, x, y)
        assert_array_equal(y, x + x + x)
    else:
        with pytest.raises(HazardError, match=r"pipe_barrier\(tla.arch.MTE3\)"):
            run(body, x, y)


def test_blocks_may_write_equal_bytes_but_not_different_ones():
    def body(x, y, stride):
        a = ub(8)
        with tla.vector():
            for target, source in (
                (a, tile(x, [8], arch.block_idx() * stride)),
                (tile(y, [8], 0), a),
                (a, tile(y, [8], 0)),
            ):
                tla.copy(target, source)
                sync()

    assert codes(run(body, *arrays(), 0, block_num=3)) == {"equal-writes"}
    with pytest.raises(HazardError, match="cross-core flag"):
        run(body, *arrays(), 1, block_num=3)


def test_equal_writes_do_not_excuse_a_read_that_follows_none_of_them():
    def body(x, y):
        a = ub(64)
        with tla.vector():
            if arch.block_idx() < 2:
                tla.copy(a, x)
                sync()
                tla.copy(y, a)
            else:
                tla.copy(a, y)

    with pytest.raises(HazardError, match="Race on GM tensor"):
        run(body, *arrays(), block_num=3)


def test_a_read_that_came_too_early_is_told_to_wait_for_the_other_core():
    def body(x, y):
        a = ub(64)
        with tla.vector():
            tla.copy(a, y if arch.block_idx() == 0 else x)
            sync()
            if arch.block_idx() == 1:
                tla.copy(y, a)

    with pytest.raises(HazardError, match=r"flag from MTE3 .* block 1 to MTE2 .* block 0"):
        run(body, *arrays(), block_num=2)


def test_a_buffer_refilled_too_early_needs_a_flag_from_its_reader():
    def body(x, y):
        a, loaded = ub(32), tla.flag("loaded", arch.MTE2, arch.MTE3)
        with tla.vector():
            for i in tla.range(2):
                tla.copy(a, tile(x, [32], i))
                tla.set_flag(loaded)
                tla.wait_flag(loaded)
                tla.copy(tile(y, [32], i), a)

    with pytest.raises(HazardError, match="a flag from MTE3 to MTE2"):
        run(body, *arrays())


def test_a_read_races_with_any_unordered_atomic_add():
    def body(x, y):
        a = ub(64)
        with tla.vector():
            tla.copy(a, x)
            sync()
            tla.copy(y, a, ATOMIC)
            sync()
            if arch.block_idx() == 1:
                tla.copy(a, y)

    with pytest.raises(HazardError, match="Race on GM"):
        run(body, *arrays(), block_num=2)


@pytest.mark.parametrize(("mode", "blocks"), [(0, 3), (1, 1)])
def test_barriers_between_vector_cores_work_round_after_round(mode, blocks):
    def body(ring):
        barrier = tla.cross_flag("barrier", mode=mode)
        with tla.cube():
            pass
        with tla.vector():
            me = arch.block_idx() * 2 + arch.sub_block_idx()
            for turn in tla.range(3):
                ring[turn + 1, me] = ring[turn, (me + 1) % (2 * blocks)]
                tla.cross_core_set_flag(barrier, arch.SCALAR)
                tla.cross_core_wait_flag(barrier, arch.SCALAR)

    ring = np.zeros((4, 2 * blocks), np.int32)
    ring[0] = np.arange(2 * blocks)
    run(body, ring, block_num=blocks, seed=1)
    assert_array_equal(ring[3], np.roll(ring[0], -3))


def test_mutexes_by_hand_can_be_chosen_at_run_time():
    def body(x, y):
        buffers, locks = [ub(8), ub(8)], [tla.mutex("ping", 0), tla.mutex("pong", 1)]
        with tla.vector():
            for i in tla.range(8):
                buffer, lock = (buffers[0], locks[0]) if i % 2 == 0 else (buffers[1], locks[1])
                lock.lock(pipe=arch.MTE2)
                tla.copy(buffer, tile(x, [8], i))
                lock.unlock(pipe=arch.MTE2)
                tla.mutex_lock(lock, pipe=arch.MTE3)
                tla.copy(tile(y, [8], i), buffer)
                tla.mutex_unlock(lock, pipe=arch.MTE3)

    x, y = arrays()
    run(body, x, y, seed=3)
    assert_array_equal(y, x)


def cube_steps(x, y, last=3, rows=16):
    l1, acc = chip_like(x, arch.L1), chip_like(y, arch.L0C)
    l0a, l0b = chip_like(tile(x, (rows, 16), 0, 0), arch.L0A), chip_like(x, arch.L0B)
    with tla.cube():
        for target, source in ((l1, x), (l0a, l1), (l0b, l1)):
            tla.copy(target, source)
            yield
        for _ in tla.range(2):
            tla.mmad(acc, l0a, l0b, init_c=True, unit_flag=last)
            tla.copy(y, acc, params.CopyL0C2DstParams(unit_flag=3))


def test_auto_sync_orders_the_cube():
    @tla.kernel(auto_sync="v0")
    def kernel(x, y):
        list(cube_steps(x, y))

    x, y = random((16, 16)), np.zeros((16, 16), np.float32)
    launch(kernel, x, y, seed=5)
    np.testing.assert_allclose(y, x @ x, atol=1e-5)


@pytest.mark.parametrize(("value", "notes"), [(np.nan, {"nan-operand"}), (1, set())])
def test_a_nan_operand_of_an_mmad_is_a_note(value, notes):
    @tla.kernel(auto_sync="v0")
    def kernel(x, y):
        list(cube_steps(x, y))

    x = random((16, 16))
    x[3, 5] = value
    assert codes(launch(kernel, x, np.zeros_like(x))) == notes


@pytest.mark.parametrize(("last", "rows"), [(2, 32), (3, 16)])
def test_a_unit_flag_copy_hangs_on_what_no_last_step_wrote(last, rows):
    def body(x, y):
        for _ in cube_steps(x, y, last, rows):
            sync()

    with pytest.raises(DeadlockError, match=r"FIX of the cube core.*unit_flag=3"):
        run(body, random((32, 16)), np.zeros((32, 16), np.float32))


def test_a_last_step_that_no_copy_takes_is_a_note():
    def body(x):
        l1, l0a, l0b, acc = (chip_like(x, s) for s in (arch.L1, arch.L0A, arch.L0B, arch.L0C))
        with tla.cube():
            for target, source in ((l1, x), (l0a, l1), (l0b, l1)):
                tla.copy(target, source)
                sync()
            for _ in tla.range(2):
                tla.mmad(acc, l0a, l0b, init_c=True, unit_flag=3)

    assert codes(run(body, random((16, 16)))) == {"unit-flag-raised"}


def test_padding_past_the_end_of_a_buffer_is_a_note():
    def body(x):
        l1 = chip_like(x, arch.L1)
        with tla.cube():
            tla.copy(l1, x)
            sync()
            tla.copy(tla.make_tensor_like(tla.allocate(32, tla.Float32, arch.L0A, 32), l1), l1)

    assert codes(run(body, random((4, 8)))) == {"padding-past-the-buffer"}


@pytest.mark.parametrize("mode", [0, 2])
def test_a_deadlock_names_its_cause_first(mode):
    def body():
        held_up = tla.flag("held_up", arch.MTE3, arch.VECTOR)
        cause = tla.cross_flag("cause", mode=mode)
        with tla.vector():
            tla.cross_core_wait_flag(cause, arch.MTE3)
            tla.set_flag(held_up)
            tla.wait_flag(held_up)

    with pytest.raises(DeadlockError) as caught:
        run(body, block_num=2)
    _, first, second, rest = str(caught.value).splitlines()
    assert ("`cause`" in first, "on its way" in first, "on its way" in second) == (1, 1, 0)
    assert (caught.value.pipes, rest.strip()) == (("MTE3", "VECTOR"), "and 2 more")


def waits_twice():
    flag = tla.flag("once", arch.MTE2, arch.VECTOR)
    with tla.vector():
        tla.set_flag(flag)
        for _ in tla.range(2):
            tla.wait_flag(flag)


def never_set():
    with tla.vector():
        tla.wait_flag(tla.flag("never", arch.MTE2, arch.VECTOR))


def one_vector_core_signals():
    flag = tla.cross_flag("both")
    with tla.cube():
        tla.cross_core_wait_flag(flag, arch.FIX)
    with tla.vector():
        if arch.sub_block_idx() == 0:
            tla.cross_core_set_flag(flag, arch.MTE3)


def never_unlocks():
    lock = tla.mutex("held", 0)
    with tla.vector():
        lock.lock(pipe=arch.MTE2)
        lock.lock(pipe=arch.MTE3)


def meets_everyone():
    flag = tla.cross_flag("all", mode=0)
    with tla.cube():
        tla.cross_core_set_flag(flag, arch.FIX)
        tla.cross_core_wait_flag(flag, arch.FIX)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (waits_twice, "VECTOR of vector core 0 of block 0 waits for the flag `once`"),
        (never_set, "sets it nowhere"),
        (one_vector_core_signals, "FIX of the cube core of block 0 waits for .* `both`"),
        (never_unlocks, "MTE3 .* the mutex `held`"),
        (meets_everyone, "only 36 of the 37 blocks"),
    ],
)
def test_deadlocks(body, words):
    with pytest.raises(DeadlockError, match=words) as caught:
        run(body, block_num=37 if body is meets_everyone else 2)
    assert [line.filename for line in caught.value.lines] == [__file__]


def test_a_spin_loop_ends_in_a_report(monkeypatch):
    def body(flag, writer):
        if arch.block_idx() == writer:
            flag[0] = 1
        while flag[0] == 0:
            pass

    monkeypatch.setattr("catlass_py.tla.ops.flow.MAX_IDLE_ITERATIONS", 3000)
    with pytest.raises(DeadlockError, match="gone round"):
        run(body, np.zeros(1, np.int32), 9, block_num=2)
    with pytest.raises(HazardError, match="Race"):
        run(body, np.zeros(1, np.int32), 1, block_num=2)


def test_never_written_data_is_followed_lane_by_lane():
    def body(x, y, count):
        a, b = ub(64), ub(64)
        with tla.vector():
            tla.copy(a, tile(x, [40], 0))
            sync()
            with tla.vec.func():
                b.store(tla.add(a.load(), 1.0, mask=tla.update_mask(count)[0]))
            sync()
            tla.copy(y, b)

    assert not codes(run(body, *arrays(), 40))
    with pytest.raises(HazardError, match=r"Never-written data reaches GM.*8 of the 256 bytes"):
        run(body, *arrays(), 42)


def test_a_load_may_run_past_its_tile_into_a_buffer_in_use():
    def body(x, y):
        a, neighbour = ub(8), ub(64)
        with tla.vector():
            tla.copy(a, tile(x, [8], 0))
            sync()
            tla.copy(neighbour, x)
            with tla.vec.func():
                a.store(a.load() * 2)
            sync()
            tla.copy(tile(y, [8], 0), a)

    x, y = arrays()
    assert not codes(run(body, x, y))
    assert_array_equal(y[:8], 2 * x[:8])


def matrix(pointer, rows, cols, pitch):
    return tla.make_tensor(pointer, tla.make_layout((rows, cols), (pitch, 1)))


@pytest.mark.parametrize(
    ("action", "error", "words"),
    [
        (lambda x: tla.copy(ub(32), x), HazardError, "bytes 0 to 256 of UB buffer"),
        (lambda x: tla.copy(ub(64), flat(x.ptr + 1, 64)), HazardError, "bytes 4 to 260 of GM"),
        (lambda x: tla.copy(flat(ub(80).ptr + 1, 64), x), HazardError, "Misaligned: the address"),
        (
            lambda x: tla.copy(matrix(ub(64).ptr, 2, 4, 5), matrix(x.ptr, 2, 4, 8)),
            HazardError,
            "row pitch",
        ),
        (lambda x: x[64], HazardError, "Out of range"),
        (lambda x: ub(248 * 256 + 1), BudgetError, "253952"),
        (lambda x: ub(8)[8], tla.TlaCoreAPIError, "outside"),
        (lambda x: tile(x, [32], 2), tla.TlaCoreAPIError, "starts at 64"),
        (lambda x: tla.copy(x, x), tla.TlaCoreAPIError, "No copy goes from gm to gm"),
        (lambda x: tla.copy(ub(64, tla.Int32), x), tla.TlaCoreAPIError, "turns f32 into f32"),
        (lambda x: tla.copy(chip_like(x, tag=arch.zN), x), tla.TlaCoreAPIError, "RowMajor to zN"),
        (
            lambda x: tla.copy(chip_like(x, arch.L1), x),
            tla.TlaCoreAPIError,
            r"inside `with tla.cube",
        ),
        (lambda x: ub(64).load(), tla.TlaCoreAPIError, "vec.func"),
        (lambda x: tla.pipe_barrier(arch.VECTOR), tla.TlaCoreAPIError, "takes MTE2, MTE3, ALL"),
        (
            lambda x: tla.cross_core_set_flag(tla.cross_flag("f", mode=4), arch.MTE3),
            tla.TlaCoreAPIError,
            "aiv_id",
        ),
        (
            lambda x: [tla.flag("f", arch.MTE2, arch.MTE3) for _ in "ab"],
            tla.TlaCoreAPIError,
            "taken",
        ),
        (
            lambda x: [tla.set_flag(tla.flag(n, arch.MTE2, arch.MTE3)) for n in "abcdefghi"],
            tla.TlaCoreAPIError,
            "most 8",
        ),
    ],
)
def test_bad_accesses_and_broken_rules(action, error, words):
    def body(x):
        with tla.vector():
            action(x)

    with pytest.raises(error, match=words):
        run(body, random(64))


def test_a_buffer_past_the_end_of_l1_is_refused_once_it_is_used():
    def body(x, used):
        chip_like(x, arch.L1, nbytes=512 * 1024)
        extra = chip_like(x, arch.L1)
        with tla.cube():
            if used:
                tla.copy(extra, x)

    assert codes(run(body, random(64), False)) == {"past-capacity"}
    with pytest.raises(BudgetError, match="L1 has 524288"):
        run(body, random(64), True)


def test_a_read_only_array_is_not_written():
    def body(x):
        x[0] = 1.0

    with pytest.raises(ArgumentError, match="read-only"):
        run(body, np.frombuffer(bytes(8), np.float32))


def test_a_flag_left_set_is_a_note():
    def body():
        flag = tla.flag("f", arch.MTE2, arch.VECTOR)
        with tla.vector():
            tla.set_flag(flag)
            tla.set_flag(flag)

    assert codes(run(body)) == {"flag-set-twice", "flag-left-set"}


def test_simt_threads_have_their_own_locals_and_may_meet_in_a_helper():
    @tla.jit
    def swap(shared, me, value):
        shared[me] = value
        arch.sync_threads()
        return shared[23 - me]

    def body(out):
        shared, base = ub(24), 100.0
        with tla.vector(), tla.vec.func(mode="simt", thread_block_dim=(4, 3, 2)):
            (x, y, z), (width, height, _) = arch.thread_idx(), arch.thread_block_dim()
            me = x + width * (y + height * z)
            base = base + me.to(tla.Float32)
            out[me] = tla.where(me < 12, tla.max(swap(shared, me, base), 0.0), tla.sqrt(base))

    out, me = np.zeros(24, np.float32), np.arange(24, dtype=np.float32)
    run(body, out, seed=1)
    assert_array_equal(out, np.where(me < 12, 123 - me, np.sqrt(100 + me)))
