"""Cores and threads that reach the same bytes race only if their order can change a result."""

import functools
import random

import numpy as np
import pytest

from catlass_py import tla
from catlass_py.errors import HazardError
from tests.tla.kit import arch, chip_like, codes, flat, params, run, sync, tile, ub

MEET = ("meet", 0, 0)


def outcomes(programs):
    """What is read and what is left, under every interleaving of the programs."""

    @functools.cache
    def explore(places, memory):
        heads = {who: programs[who][at] for who, at in enumerate(places) if at < len(programs[who])}
        if not heads:
            return {(frozenset(), memory)}
        if set(heads.values()) == {MEET}:
            return explore(tuple(at + 1 for at in places), memory)
        found = set()
        for who, (kind, address, value) in heads.items():
            after = (*places[:who], places[who] + 1, *places[who + 1 :])
            if kind == "store":
                found |= explore(after, (*memory[:address], value, *memory[address + 1 :]))
            elif kind == "load":
                seen = (who, places[who], memory[address])
                found |= {(reads | {seen}, left) for reads, left in explore(after, memory)}
        return found

    return explore((0,) * len(programs), (0, 0))


def as_blocks(programs, memory, seed=None):
    def body(g):
        barrier = tla.cross_flag("barrier", mode=0)
        with tla.vector():
            for who, program in enumerate(programs):
                if arch.block_idx() == who:
                    perform(g, program, lambda: meet(barrier))

    return run(body, memory, block_num=len(programs), seed=seed)


def meet(barrier):
    tla.cross_core_set_flag(barrier, arch.SCALAR)
    tla.cross_core_wait_flag(barrier, arch.SCALAR)


def perform(g, program, meet):
    for kind, address, value in program:
        if kind == "store":
            g[address] = value
        elif kind == "load":
            g[address]
        else:
            meet()


def as_threads(programs, memory, seed=None):
    @tla.kernel
    def kernel(g):
        with tla.vector(), tla.vec.func(mode="simt", thread_block_dim=len(programs)):
            for who, program in enumerate(programs):
                if arch.thread_idx()[0] == who:
                    perform(g, program, arch.sync_threads)

    bound = tla.from_dlpack(memory)
    tla.compile(kernel, bound)(bound, seed=seed)


def draw_programs(rng, meets):
    """Mostly one program for all, as in real kernels, with a step changed here and there."""

    def step():
        kind = rng.choice(["store", "store", "store", "load"])
        return kind, rng.randrange(2), rng.randrange(1, 3)

    common = [step() for _ in range(rng.randrange(1, 5))]
    if meets:
        common.insert(rng.randrange(len(common) + 1), MEET)
    return [
        [step() if each != MEET and rng.random() < 0.15 else each for each in common]
        for _ in range(rng.randrange(2, 4))
    ]


@pytest.mark.parametrize(("runner", "meets"), [(as_blocks, 0), (as_blocks, 1), (as_threads, 0)])
def test_a_race_is_reported_exactly_when_some_order_changes_a_result(runner, meets):
    rng, verdicts = random.Random(0), set()
    for seed in range(80):
        programs, memory = draw_programs(rng, meets), np.zeros(2, np.int32)
        possible = outcomes(programs)
        try:
            runner(programs, memory, seed)
        except HazardError:
            assert len(possible) > 1, programs
        else:
            assert [left for _, left in possible] == [tuple(memory)], programs
        verdicts.add(len(possible) > 1)
    assert verdicts == {False, True}


def test_scalars_side_by_side_do_not_race():
    def body(bytes_, words):
        bytes_[arch.block_idx()] = 1
        words[1, arch.block_idx()] = arch.block_idx()

    bytes_, words = np.zeros(5, np.int8), np.zeros((2, 5), np.int32)
    assert not codes(run(body, bytes_, words, block_num=5))
    assert (bytes_.tolist(), words[1].tolist()) == ([1] * 5, [0, 1, 2, 3, 4])


def test_every_core_may_count_in_one_scalar():
    def body(g):
        with tla.cube():
            pass
        with tla.vector():
            pass
        for turn in tla.range(4):
            g[0] = turn

    g = np.zeros(1, np.int32)
    assert codes(run(body, g, block_num=3)) == {"equal-writes"}
    assert g[0] == 3


def test_different_last_values_name_both_stores_and_are_taken_back():
    def body(g):
        g[0] = 1
        if arch.block_idx() == 1:
            g[0] = 2

    g = np.zeros(1, np.int32)
    with pytest.raises(HazardError, match="cross-core flag") as caught:
        run(body, g, block_num=2)
    assert [line.text for line in caught.value.lines] == ["g[0] = 1", "g[0] = 2"]
    assert g[0] == 0


def test_a_wide_store_races_with_a_different_byte_inside_it():
    def body(g):
        if arch.block_idx() == 0:
            flat(tla.recast_ptr(g.ptr, dtype=tla.Int8), 4)[2] = 7
        else:
            g[0] = 1

    with pytest.raises(HazardError, match="bytes 2 to 3"):
        run(body, np.zeros(1, np.int32), block_num=2)


@pytest.mark.parametrize("peeks", [False, True])
def test_blocks_whose_vector_functions_store_in_turn(peeks):
    def body(g, seen):
        with tla.vector(), tla.vec.func(mode="simt", thread_block_dim=2):
            me = arch.thread_idx()[0]
            g[me] = 1
            if peeks:
                seen[arch.block_idx(), me] = g[me]
            g[me] = 2

    g, seen = np.zeros(2, np.int32), np.zeros((3, 2), np.int32)
    if peeks:
        with pytest.raises(HazardError, match="Race on GM"):
            run(body, g, seen, block_num=3)
    else:
        run(body, g, seen, block_num=3)
        assert g.tolist() == [2, 2]


def test_a_load_before_its_own_store_in_a_vector_function_races():
    def body(g):
        with tla.vector(), tla.vec.func(mode="simt", thread_block_dim=1):
            for place in tla.range(2):
                g[place] = 2
                if arch.block_idx() == 1:
                    g[1]

    with pytest.raises(HazardError, match="Race on GM"):
        run(body, np.zeros(2, np.int32), block_num=2)


@pytest.mark.parametrize(
    ("last", "is_race"), [(None, False), ("skip", True), ("read", True), ("add", True)]
)
def test_blocks_that_fill_a_matrix_and_then_overwrite_a_tile_of_it(last, is_race):
    def body(x, y):
        whole, corner = chip_like(x), chip_like(tile(x, [2, 8], 0, 0))
        with tla.vector():
            tla.copy(whole, x)
            tla.copy(corner, tile(x, [2, 8], 0, 0))
            sync()
            tla.copy(y, whole)
            sync()
            if last != "skip" or arch.block_idx() == 0:
                tla.copy(tile(y, [2, 8], 1, 1), corner)
            sync()
            if last == "read":
                tla.copy(corner, tile(y, [2, 8], 1, 1))
            elif last == "add":
                atomic = params.CopyUbToGmParams(params.AtomicMode.ADD)
                tla.copy(tile(y, [2, 8], 0, 0), corner, atomic)

    x, y = np.arange(96, dtype=np.float32).reshape(4, 24), np.zeros((4, 24), np.float32)
    if is_race:
        with pytest.raises(HazardError, match="Race on GM"):
            run(body, x, y, block_num=3)
    else:
        run(body, x, y, block_num=3)
        expected = x.copy()
        expected[2:, 8:16] = x[:2, :8]
        np.testing.assert_array_equal(y, expected)


@pytest.mark.parametrize("spread", [0, 1])
def test_atomic_adds_may_follow_stores_that_agree(spread):
    def body(x, y):
        a, barrier = ub(8), tla.cross_flag("barrier", mode=0)
        with tla.vector():
            tla.copy(a, x)
            y[0] = 5.0
            y[0] = (arch.block_idx() * spread).to(tla.Float32)
            sync()
            meet(barrier)
            tla.copy(y, a, params.CopyUbToGmParams(params.AtomicMode.ADD))

    x, y = np.ones(8, np.float32), np.zeros(8, np.float32)
    if spread:
        with pytest.raises(HazardError, match="bytes 0 to 4"):
            run(body, x, y, block_num=3)
    else:
        run(body, x, y, block_num=3)
        assert y.tolist() == [3] * 8
