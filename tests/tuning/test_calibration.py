"""The model against published timings. benchmarks/cost_model.py has the error out of sample."""

import numpy as np
import pytest

from benchmarks import cost_model
from catlass_py.tuning import estimate
from catlass_py.tuning.calibration import FITTED


@pytest.fixture(scope="module")
def fitted():
    return [each for each in cost_model.read_timings() if not each.remark]


def errors(timings, constants):
    predicted = [each.predict(constants) for each in timings]
    return cost_model.errors_of(timings, predicted, scheduling_only=True)


def test_the_model_meets_its_targets(fitted):
    got = errors(fitted, FITTED)
    assert (got.rows, got.speed_ups) == (27, 14)
    assert got.median_time <= 0.12
    assert got.mean_speed_up <= 0.10


def test_wrong_constants_miss_them(fitted):
    got = errors(fitted, FITTED._replace(launch_us=20, reduction_us=20))
    assert got.median_time > 0.12
    assert got.mean_speed_up > 0.10


def test_the_constants_are_where_the_fit_rests(fitted):
    assert not any("grade=C" in each.row["notes"] for each in fitted)
    again = cost_model.fit(fitted, start=FITTED)
    np.testing.assert_allclose(cost_model.flatten(again), cost_model.flatten(FITTED), rtol=0.03)


def test_estimate_gives_the_time_that_was_fitted(fitted):
    [row] = [each for each in fitted if each.measured == 139.6]
    tile = {"base_m": 32, "base_n": 320, "l1_k": 128, "l0_k": 32}
    chip = {"dtype": "fp16", "arch": "910B3", "layout_b": "nz", "out_dtype": "fp16"}
    got = estimate("identity_swizzle", (20, 6144, 16384), **chip, **tile)
    assert got.time_us == pytest.approx(row.predict(FITTED))
