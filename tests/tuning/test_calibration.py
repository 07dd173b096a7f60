"""The model against published timings. benchmarks/cost_model.py has the error out of sample."""

from collections import Counter

import attrs
import numpy as np
import pytest

from benchmarks import cost_model
from catlass_py import get_arch
from catlass_py.cost.calibration import FITTED
from catlass_py.cost.evidence import EVIDENCE, TIMED_SCHEDULERS
from catlass_py.tuning import compare, estimate
from catlass_py.tuning.report import format_ranking
from tests.tuning.samples import Backwards

TIMED = {"shape": (4096, 4096, 4096), "dtype": "float16", "arch": "910B3"}


@pytest.fixture(scope="module")
def timings():
    return [each for each in cost_model.read_timings() if each.use != "none"]


def predicted(timings, constants=FITTED):
    return {each.line: each.predict(constants) for each in timings}


def test_the_model_meets_its_targets_on_the_rows_that_it_was_fitted_to(timings):
    got = cost_model.mean_errors(timings, predicted(timings))
    assert np.less(got, (0.045, 0.15, 0.05, 0.02)).all()


def test_wrong_constants_miss_them(timings):
    wrong = FITTED._replace(launch_us=20, step_cycles=2000, miss_delay=(0, 9))
    got = cost_model.mean_errors(timings, predicted(timings, wrong))
    assert np.greater(got[:3], (0.045, 0.15, 0.05)).all()


@pytest.mark.parametrize(
    ("measured", "tolerance"),
    [
        (884.174, 0.08),  # Partial sums that exceed L2.
        (205.911, 0.02),  # A drain that the next tile waits for.
        (3147.0, 0.01),  # Long K at the cube's rate.
        (711.42, 0.05),  # Rows that start on a sector, but not on a line.
        (4071.1, 0.05),
        (988.808, 0.1),  # An epilogue's loads, through the workspace and in UB.
        (770.783, 0.1),
        (212.24, 0.1),  # Ragged stores after a short K.
        (10.7, 0.05),  # Little but the launch.
    ],
)
def test_each_mechanism_explains_the_timing_that_shows_it(timings, measured, tolerance):
    [row] = [each for each in timings if each.measured == measured]
    assert row.predict(FITTED) == pytest.approx(measured, rel=tolerance)


@pytest.mark.parametrize(("dtype", "measured"), [("bf16", 2230), ("mxfp8", 1118), ("mxfp4", 566)])
def test_mx_scales_do_not_hold_up_the_cube(dtype, measured):
    """DeepGEMM-Ascend's times. It publishes no tiles, so they are in no fit."""
    got = estimate("swat", (4096, 7168, 16384), dtype=dtype, arch="950DT", layout_b="column")
    assert got.time_us == pytest.approx(measured, rel=0.04)


def test_the_constants_are_where_the_fit_rests(timings):
    again = cost_model.fit(timings, start=FITTED, steps=2)
    ours, refitted = (list(predicted(timings, each).values()) for each in (FITTED, again))
    np.testing.assert_allclose(ours, refitted, rtol=0.02)


def test_no_fit_sees_the_dataset_that_it_predicts(timings):
    def fit(rows):
        return FITTED._replace(launch_us=1e9 * len(rows))

    sizes = Counter(each.dataset for each in timings)
    unseen = cost_model.predict_unseen(timings, fit)
    assert all(round(unseen[t.line] / 1e9) == len(timings) - sizes[t.dataset] for t in timings)


def test_estimate_gives_the_time_that_was_fitted(timings):
    [row] = [each for each in timings if each.measured == 139.6]
    tile = {"base_m": 32, "base_n": 320, "l1_k": 128, "l0_k": 32}
    chip = {"dtype": "fp16", "arch": "AtlasA2", "cores": 20, "layout_b": "nz", "out_dtype": "fp16"}
    got = estimate("identity_swizzle", (20, 6144, 16384), **chip, **tile)
    assert got.time_us == pytest.approx(row.predict(FITTED))


@pytest.mark.parametrize("family", EVIDENCE)
def test_the_evidence_is_what_the_timings_cover(timings, family):
    known = EVIDENCE[family]
    own = [t for t in timings if t.use == "time" and get_arch(t.row["arch"]).family == family]
    workloads = [each.demand.workload for each in own]
    assert set(known.chips) == {each.problem.arch.name for each in workloads}
    assert set(known.operand_bits) == {each.problem.operands.a.bits for each in workloads}
    shapes = np.array([each.shape for each in workloads])
    assert (known.smallest, known.largest) == (tuple(shapes.min(0)), tuple(shapes.max(0)))
    assert set(TIMED_SCHEDULERS) < {each.row["scheduler"] for each in timings}
    assert np.less(list(cost_model.spreads_of(own, predicted(own))), known.spreads).all()


def test_an_estimate_within_the_evidence_has_a_range_and_no_note():
    got = estimate("identity_swizzle", **TIMED)
    low, high = got.range_us
    assert got.time_us / low == pytest.approx(high / got.time_us)
    assert high / got.time_us == pytest.approx(EVIDENCE["AtlasA2"].spreads[1])
    short = estimate("identity_swizzle", **TIMED | {"shape": (512, 512, 512)})
    assert short.range_us[1] / short.time_us > high / got.time_us
    assert (got.outside_evidence, got.notes) == ((), ())
    assert f"likely {low:.1f} to {high:.1f} us" in str(got)


@pytest.mark.parametrize(
    ("change", "part"),
    [
        ({"scheduler": "swat"}, "swat"),
        ({"scheduler": "stream_k"}, "stream_k"),
        ({"scheduler": Backwards}, "Backwards"),
        ({"arch": "950DT"}, "950DT_9581"),
        ({"arch": attrs.evolve(get_arch("910B3"), gm_rate=64)}, "910B3 with these figures"),
        ({"dtype": "float32"}, "float32 on AtlasA2"),
        ({"dtype": "float32", "arch": "950PR", "hf32": True}, "HF32 on Ascend950"),
        ({"shape": (1, 4096, 4096)}, "M = 1"),
        ({"shape": (512, 512, 50000)}, "K = 50000"),
        ({"scheduler": "column_major", "groups": [96, 4000]}, "groups"),
        ({"double_buffer": False}, "single buffering"),
    ],
)
def test_an_estimate_names_what_no_timing_covers(change, part):
    got = estimate(**{"scheduler": "identity_swizzle"} | TIMED | change)
    assert got.outside_evidence == (part,)
    assert part in got.notes[-1]


def test_a_comparison_marks_each_row_outside_the_evidence_and_explains_it_once():
    lines = format_ranking(compare(["swat", "stream_k", "row_major"], **TIMED)).splitlines()
    assert {line.split()[1] for line in lines if " ?" in line} == {"swat", "stream_k"}
    assert [line.startswith("?: Outside") for line in lines].count(True) == 1
    assert "swat" in lines[-1]
    assert "stream_k" in lines[-1]
