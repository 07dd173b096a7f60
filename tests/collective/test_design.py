import json

import attrs
import pytest

from catlass_py import Ascend950
from catlass_py.collective import Link, Rounds, check_design, overlap_time
from catlass_py.errors import ArgumentError, CatlassError, HazardError
from catlass_py.scheduler import SwatScheduler
from catlass_py.tuning import estimate
from tests.collective.goldens import KINDS, operator_of


def design(operator="all_gather", shape=(512, 64, 512), **options):
    return check_design(operator, shape, **{"ranks": 2, "dtype": "e4m3", "cores": 4, **options})


def test_the_worked_window():
    found = design(shape=(4 * 2048, 256, 3584), ranks=4, window_size=30277632)
    assert [(area.offset, area.row_bytes, area.nbytes) for area in found.window] == [
        (0, 3584, 29360128),
        (29360128, 112, 917504),
    ]
    assert (found.window_bytes, found.staging_bytes, found.ub_bytes) == (30277632, 0, 1056)


def test_other_budgets():
    found = design("All-To-All", dtype="fp4_e2m1", window_offset=128)
    assert [area.offset for area in found.window] == [128, 128 + 512 * 128]
    assert found.window_bytes == 128 + 512 * (128 + 8)
    found = design("matmul_reduce_scatter")
    assert (found.window_bytes, found.staging_bytes, found.ub_bytes) == (65536, 65536, 544)
    assert design(mx=False).window_bytes == 512 * 512


def test_split_k_num():
    found = [design(ranks=4, cores=5, **operator_of(kind)).split_k_num for kind in KINDS]
    assert found == [1, 4, 3, 4, 1]


@pytest.mark.parametrize(
    ("operator", "ids", "count"),
    [("all_gather", [0, 1, 2, 3], 1), ("all_to_all", [0, 1, 2], 1), ("reduce_scatter", [0, 1], 3)],
)
def test_the_flag_table(operator, ids, count):
    flags = design(operator, rounds=3).flags
    assert [(flag.id, flag.sets, flag.waits) for flag in flags] == [(i, count, count) for i in ids]


def test_double_buffering_halves_the_default_tile():
    options = {"shape": (4096, 1024, 128), "dtype": "bf16"}
    assert design(**options).l0c_bytes == 256 * 256 * 4
    assert design(**options, l0c_double_buffer=True).l0c_bytes == 2 * 128 * 256 * 4


@pytest.mark.parametrize(
    ("options", "rule"),
    [
        ({"rounds": 14}, "flag_ids"),
        ({"operator": "all_to_all", "rounds": 15}, "flag_ids"),
        ({"rounds": Rounds(3, 64, 2, 32)}, "several_tails"),
        ({"window_size": 512 * 528 - 1}, "window"),
        ({"window_size": 512 * 528, "window_offset": 128}, "window"),
        ({"ranks": 3}, "split_axis"),
        ({"operator": "all_to_all", "shape": (512, 64, 513)}, "split_axis"),
        ({"ranks": 64}, "ranks"),
        ({"operator": "all_to_all", "ranks": 128}, "ranks"),
        ({"ranks": 8}, "cores"),
        ({"operator": "reduce_scatter", "ranks": 4}, "cores"),
        ({"shape": (512, 64, 192)}, "mx_depth"),
        ({"shape": (512, 64, 112)}, "mx_depth"),
        ({"operator": "all_to_all", "shape": (512, 64, 192)}, "mx_depth"),
        ({"operator": "reduce_scatter", "dtype": "e2m1", "shape": (512, 64, 127)}, "mx_depth"),
        ({"accumulate": "atomic_add"}, "accumulate"),
        ({"scheduler": SwatScheduler.configure(base_m=512, base_n=256)}, "l0c"),
        ({"arch": attrs.evolve(Ascend950, ub_size=1024)}, "ub"),
        (
            {
                "l0c_double_buffer": True,
                "scheduler": SwatScheduler.configure(base_m=256, base_n=256),
            },
            "l0c",
        ),
        *(
            ({"declared": {name: value}}, name)
            for name, value in [
                ("input_axis", "K"),
                ("output_axis", "M"),
                ("split_k_num", 2),
                ("total_jobs", 1),
                ("vectors_per_cube", 2),
                ("data_offset", 128),
                ("scale_offset", 0),
                ("counter_bytes", 128),
                ("schedule_mode", 1),
                ("entry_points", "e4m3/e5m2, e5m2"),
            ]
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_limit_is_refused_by_name(options, rule):
    with pytest.raises(CatlassError) as caught:
        design(**options)
    assert caught.value.rule == rule


def test_true_declarations_close_every_check():
    declared = {
        "input_axis": "k",
        "output_axis": "M",
        "split_k_num": 1,
        "total_jobs": 2,
        "vectors_per_cube": 1,
        "data_offset": 128,
        "scale_offset": 128 + 512 * 256,
        "counter_bytes": 128,
        "schedule_mode": 0,
        "entry_points": ["e4m3", "e4m3/e5m2"],
        "tolerance": "rtol 0.01",
        "nan_policy": "must match",
    }
    options = {"accumulate": "atomic_add", "dtype_b": "e5m2", "window_offset": 128}
    found = design("all_to_all", declared=declared, window_size=2**20, **options)
    assert {check.status for check in found.checks} == {"ok"}
    assert not found.findings
    still_open = {c.rule for c in design("all_to_all", **options).checks if c.status == "open"}
    assert still_open == {*declared, "window"}


@pytest.mark.parametrize(
    ("options", "codes"),
    [
        ({"rounds": 10}, []),
        ({"rounds": 13}, ["flag-ids"]),
        ({"operator": "all_to_all", "rounds": 11}, []),
        ({"operator": "reduce_scatter", "rounds": 64}, ["pending-sets"]),
        ({"ranks": 16, "cores": 16}, ["ranks"]),
        ({"dtype": "bf16"}, ["types"]),
    ],
)
def test_findings(options, codes):
    assert [finding.code for finding in design(**options).findings] == codes


@pytest.mark.parametrize("shape", [(512, 64, 512), (2**15, 2**13, 512)], ids=["small", "large"])
def test_the_protocol_is_acted_out_without_data(shape):
    with pytest.raises(HazardError, match="before they are published"):
        design(shape=shape, rounds=2, omit=lambda step: step.kind == "barrier")


def test_the_worked_overlap_totals():
    assert overlap_time([3] * 4, [5] * 4) == 23
    assert overlap_time([3] * 4, [5] * 4, reductions=[1] * 4) == 24
    assert overlap_time([5] * 4, [3] * 4, setup=2) == 25
    assert overlap_time([3] * 4, [5] * 4, local=10) == 30
    assert overlap_time([1] * 2, [1] * 2, reductions=[6] * 2, setup=2) == 16


@pytest.mark.parametrize("times", [([1], [1, 2]), ([], []), ([-1], [1]), (3, 5), (None, [1])])
def test_bad_times(times):
    with pytest.raises(ArgumentError):
        overlap_time(*times)


def test_overlap_takes_matmul_times_from_the_cost_model():
    found = design("all_to_all", (2048, 256, 1024), dtype="bf16", link=Link(20, 3, 7))
    assert [each.rounds.count for each in found.overlaps] == list(range(1, 15))
    one = estimate("swat", (256, 256, 1024), dtype="bf16", arch="950", cores=4, out_dtype="bf16")
    matmul, transfer = one.time_us - one.breakdown["launch"], 20 * (256 * 512 * 2 / 2**20) + 3
    four = found.overlaps[3]
    assert four.serial_us == pytest.approx(7 + 4 * (transfer + matmul))
    assert four.time_us == pytest.approx(7 + transfer + matmul + 3 * max(transfer, matmul))
    assert found.fastest.time_us == min(each.time_us for each in found.overlaps)


@pytest.mark.parametrize("kind", KINDS)
def test_only_local_work_overlaps_a_single_round(kind):
    overlaps = design(shape=(12, 64, 512), link=Link(1, 50), **operator_of(kind)).overlaps
    assert [each.rounds.count for each in overlaps] == [1, 2, 3, 6]
    hidden = overlaps[0].serial_us - overlaps[0].time_us
    assert (hidden > 1e-6) == (kind not in ("remote_only", "reduce_scatter"))


def test_the_three_forms_agree_and_keep_user_text_inert():
    found = design(rounds=Rounds(2, 120, 1, 16, padded=True), declared={"tolerance": "<b>|\x1b_x_"})
    assert json.loads(json.dumps(found.to_dict()))["window_bytes"] == 270336
    for text in (str(found), found.to_markdown()):
        assert "Window 270336 bytes" in text
        assert "1 padded tail of 16" in text
        assert "\x1b" not in text
    assert r"\<b\>\|\\x1b_x\_" in found.to_markdown()


@pytest.mark.parametrize(
    "options",
    [
        {"operator": "all_reduce"},
        {"link": (1, 2, 3)},
        {"declared": {"splitknum": 1}},
        {"omit": "wait"},
        {"dtype": "e2m1", "mx": False},
    ],
    ids=str,
)
def test_bad_arguments(options):
    with pytest.raises(ArgumentError):
        design(**options)


def test_flag_ids_are_named_before_a_cut_that_they_forbid_anyway():
    with pytest.raises(CatlassError, match="at most 13 rounds") as caught:
        design(shape=(80, 64, 512), rounds=16)
    assert caught.value.rule == "flag_ids"


def test_a_design_that_survives_omit_says_what_was_left_out():
    def detail(omit):
        return next(each.detail for each in design(omit=omit).checks if each.rule == "protocol")

    assert "omit met no step" in detail(lambda step: step.kind == "pipe_barrier")
    # The flag for a rank's own rows publishes nothing: 2 ranks of 4 cores set it and await it.
    assert "with 16 steps omitted" in detail(lambda step: step.flag == 0)


@pytest.mark.parametrize("name", ["mx", "l0c_double_buffer"])
def test_a_word_is_no_switch(name):
    with pytest.raises(ArgumentError, match=f"{name} must be True"):
        design(**{name: "no"})
