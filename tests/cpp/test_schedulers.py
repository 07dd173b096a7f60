import functools
import multiprocessing
import pickle
import random
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

from catlass_py import Gemm, GroupedGemm
from catlass_py.cpp import load_scheduler
from catlass_py.errors import ArgumentError, ScheduleError
from catlass_py.scheduler import BlockCoord, make_schedule
from catlass_py.testing import check_export, check_scheduler
from catlass_py.tuning import compare, tune
from tests.cpp.programs import FOLDER, needs_a_compiler

pytestmark = needs_a_compiler

WINDOWS = "Windows<Shape<Int<48>, Int<32>, Int<64>>, tla::Shape<Int<48>, Int<32>, Int<32>>>"
TILE = {"base_m": 48, "base_n": 32, "l1_k": 64, "l0_k": 32}
FAULTS = [
    "none",
    "drops",
    "tail",
    "divides",
    "crashes",
    "spins",
    "wraps",
    "shares",
    "quits",
    "asserts",
]


@functools.cache
def right(name):
    return load_scheduler(FOLDER / "schedulers.hpp", name)


def faulty(fault):
    loaded = load_scheduler(FOLDER / "faulty_schedulers.hpp", "Mine::Faulty")
    return loaded.configure(swizzle_offset=FAULTS.index(fault) + 1)


def problems():
    draw = random.Random(0)
    for _ in range(15):
        shape = draw.randint(1, 500), draw.randint(1, 200), draw.randint(130, 700)
        yield shape, draw.choice([1, 3, 8, 20])


@pytest.mark.parametrize(
    ("name", "own", "twin", "settings"),
    [
        ("Bands<3, 1>", {}, "identity_swizzle", {"swizzle_offset": 3, "swizzle_direction": 1}),
        ("Bands", {}, "identity_swizzle", {}),
        ("Slices<2, 0>", {"split_k_factor": 3}, "split_k", {"swizzle_offset": 2}),
        ("Block::DynamicStream", {"swizzle_offset": 3}, "stream_k", {}),
    ],
)
def test_the_tiles_are_those_of_the_twin_in_its_order(name, own, twin, settings):
    for shape, cores in problems():
        ours = make_schedule(right(name), shape, cores=cores, **TILE, **own)
        theirs = make_schedule(twin, shape, cores=cores, **TILE, **own, **settings)
        assert ours.table.tolist() == theirs.table.tolist()
        assert ours.partial_elements == theirs.partial_elements


def test_aswt_has_the_tile_of_its_type_and_splits_its_tail_as_swat_does():
    for shape, cores in problems():
        ours = make_schedule(right(WINDOWS), shape, cores=cores)
        theirs = make_schedule("swat", shape, cores=cores, m_tail_tile=2, **TILE)
        assert (ours.table.tolist(), ours.cube_tile) == (theirs.table.tolist(), theirs.cube_tile)
    with pytest.raises(ScheduleError, match=r"base_m is 64, but Windows.* has 48 in its type"):
        make_schedule(right(WINDOWS), (99, 99, 99), base_m=64)


def test_groups_are_dealt_on_from_where_the_last_ended():
    options = {"cores": 8, "groups": [100, 0, 250, 30, 0], **TILE}
    for name, twin in [("Bands", "grouped_slice_m"), ("GroupWindows", "swat")]:
        ours, theirs = (make_schedule(x, (380, 70, 64), **options) for x in (right(name), twin))
        assert ours.table.tolist() == theirs.table.tolist()


def test_a_tail_split_is_told_from_a_whole_one_with_the_same_members():
    options = {"shape": (200, 32, 300), "cores": 4, **TILE}
    ours, theirs = (
        make_schedule(right(x), **options) for x in ("TailSlicesWithIndex", "TailSlices")
    )
    assert ours.table.tolist() == theirs.table.tolist()
    assert ours.tile_count == 8


def test_only_the_last_group_has_its_tail_split():
    schedule = make_schedule(right("GroupWindows"), (96, 32, 64), cores=4, groups=[48, 48], **TILE)
    pieces = [[(x.group, x.m_offset, x.m_size) for x in schedule.tiles(c)] for c in range(4)]
    assert pieces == [[(0, 0, 48)], [(1, 24, 24)], [(1, 0, 24)], []]


@pytest.mark.parametrize("name", ["TailSlices", "OwnSteps", "Columns", "GroupWindows", WINDOWS])
def test_right_schedulers_pass_the_sweep(name):
    assert check_scheduler(right(name)).cases > 900


@pytest.mark.parametrize(
    ("fault", "report", "cores"),
    [
        ("drops", r"5x1 grid(?s:.*)missed: rows", 1),
        ("tail", "leaves the problem", 1),
        ("divides", r"on core 2 divides by zero \(at .*faulty_schedulers.hpp:\d+\)", 3),
        ("crashes", "on core 2 crashes: Segmentation", 3),
        ("asserts", r"on core 2 crashes.*fault != asserts", 3),
        ("quits", "on core 2 exits before", 3),
        ("wraps", "on core 0 counts 4294967295 rounds", 1),
        ("shares", "cores run in another order", 2),
    ],
)
def test_a_planted_fault_is_reported_on_its_smallest_case(fault, report, cores):
    with pytest.raises(AssertionError, match=report) as caught:
        check_scheduler(faulty(fault))
    assert caught.value.cores == cores


def test_code_that_never_ends_is_reported_with_its_shape_core_and_group():
    report = r"on core 3 in group 1 does not end within 2 s. The shape is \(200, 32, 8\)"
    with pytest.raises(ScheduleError, match=report) as caught:
        make_schedule(faulty("spins"), (200, 32, 8), cores=4, groups=[48, 152], **TILE)
    assert (caught.value.core, caught.value.shape) == (3, (200, 32, 8))


def test_a_class_with_part_of_a_protocol_is_told_what_was_looked_for():
    with pytest.raises(ArgumentError, match="Partial follows no protocol") as caught:
        load_scheduler(FOLDER / "faulty_schedulers.hpp", "Partial")
    assert "GetActualBlockShape(at), GetTailOffset()*" in str(caught.value)
    assert "first two of ColumnBlockSwizzle" in str(caught.value)
    assert "GetStreamkBlockDec(i, filled)*" in str(caught.value)


def test_a_template_without_defaults_needs_its_arguments():
    with pytest.raises(ArgumentError, match="Slices is a template"):
        right("Slices")


def test_a_shape_past_32_bits_is_refused():
    with pytest.raises(ScheduleError, match="32 bits"):
        make_schedule(right("Bands"), (1, 1, 2**32))


@pytest.mark.parametrize("mode", ["fast", "checked"])
def test_it_multiplies(mode):
    draw = np.random.default_rng(0)
    a, b = (draw.integers(-3, 4, size).astype("float16") for size in [(70, 200), (200, 50)])
    exact = a.astype("float64") @ b.astype("float64")
    options = {"scheduler": right("TailSlices").configure(**TILE), "cores": 3, "mode": mode}
    np.testing.assert_array_equal(Gemm(**options)(a, b), exact)
    np.testing.assert_array_equal(
        GroupedGemm(**options)(a, np.stack([b, b]), groups=[9, 61]), exact
    )


def test_an_export_runs_its_schedule():
    draw = np.random.default_rng(0)
    a, b = (draw.integers(-3, 4, size).astype("float16") for size in [(70, 200), (200, 50)])
    gemm = Gemm(lambda acc: acc * 2, scheduler=right(WINDOWS), cores=3)
    assert "Windows<" in gemm.plan(a, b).to_cpp()
    check_export(gemm, a, b)


def test_a_worker_process_gets_the_same_estimates():
    entrants = [right("Bands<3, 1>"), right("Slices<2, 0>").configure(split_k_factor=2)]
    options = {"dtype": "float16", "arch": "Ascend950"}
    here = compare(entrants, (900, 900, 4096), **options)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        there = compare(entrants, (900, 900, 4096), executor=pool, **options)
    assert [(x.scheduler, x.time_us) for x in there] == [(x.scheduler, x.time_us) for x in here]


def test_a_search_tries_only_the_parameters_that_the_class_has():
    names = ["Slices<2, 0>", WINDOWS]
    found = tune((200, 200, 512), dtype="float16", arch="Ascend950", schedulers=map(right, names))
    assert {each.name for each in found} <= set(names)


def test_a_subclass_may_use_the_cursor():
    class Mirrored(right("Bands")):
        def get_tile_idx(self):
            at = super().get_tile_idx()
            return at and BlockCoord(self.m_cnt - 1 - at.m_idx, at.n_idx)

    tiles = make_schedule(Mirrored, (100, 32, 8), cores=2, **TILE).tiles(0)
    assert [tile.m_offset for tile in tiles] == [96, 0]
    assert pickle.loads(pickle.dumps(right("Bands"))) is right("Bands")


def test_a_checkouts_own_swizzle_wins_over_the_stand_ins(tmp_path):
    header = tmp_path / "catlass/gemm/block/block_swizzle.hpp"
    header.parent.mkdir(parents=True)
    (tmp_path / "catlass/catlass.hpp").write_text("#error Only a device's compiler reads this.\n")
    text = (FOLDER / "schedulers.hpp").read_text().replace(" Bands", " GemmIdentityBlockSwizzle")
    header.write_text(text.replace("Band = 1", "Band = 2"))
    loaded = load_scheduler(header, "GemmIdentityBlockSwizzle<>", include_dirs=[tmp_path])
    assert make_schedule(loaded, (96, 64, 8), cores=1, **TILE).tiles(0)[1].m_offset == 48
