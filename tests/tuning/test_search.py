import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import attrs
import pytest

from catlass_py import Gemm, TensorSpec
from catlass_py.errors import ArgumentError, BudgetError, ScheduleError
from catlass_py.scheduler import SwatScheduler
from catlass_py.tuning import compare, estimate, tune
from catlass_py.tuning.ranking import ranked
from tests.tuning.samples import Backwards, Forgetful

FP16 = {"dtype": "float16", "arch": "Ascend950"}
SHAPE = (2208, 2048, 1024)


def test_compare_lists_the_estimates_fastest_first():
    got = compare(["row_major", Backwards, SwatScheduler], SHAPE, **FP16)
    assert got[0] == estimate("swat", SHAPE, **FP16)
    assert [each.time_us for each in got] == sorted(each.time_us for each in got)
    assert {each.name for each in got} == {"row_major", "Backwards", "swat"}


@pytest.mark.parametrize(
    ("times", "ranks"),
    [([100, 102, 104, 106, 200], [1, 1, 3, 3, 5]), ([5, 5.9, 6.1], [1, 1, 3]), ([7], [1])],
)
def test_a_tie_is_measured_from_its_leader(times, ranks):
    one = estimate("swat", (16, 16, 16), **FP16)
    got = ranked(attrs.evolve(one, time_us=time) for time in reversed(times))
    assert [each.rank for each in got] == ranks


def test_a_parameter_goes_to_the_schedulers_that_have_it_open():
    entrants = [SwatScheduler.configure(base_m=64), "identity_swizzle"]
    got = compare(entrants, SHAPE, base_m=128, swizzle_offset=3, **FP16)
    params = {each.name: each.schedule.params for each in got}
    assert (params["swat"].base_m, params["identity_swizzle"].base_m) == (64, 128)
    assert params["identity_swizzle"].swizzle_offset == 3


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((600, 512, 512), FP16 | {"cores": 5}),
        ((20, 1536, 4096), {"dtype": "int8", "arch": "910B3", "layout_b": "nz", "cores": 8}),
        ((300, 512, 512), {"dtype": "float4_e2m1fn", "arch": "950", "groups": [100, 0, 200]}),
        ((1, 1, 0), {"dtype": "float32", "arch": "910B4"}),
        ((0, 64, 64), FP16 | {"groups": []}),
    ],
)
def test_tune_never_loses_to_the_defaults(shape, options):
    found = tune(shape, top=3, **options)
    assert 1 <= len(found) <= 3
    assert found[0].time_us <= compare(None, shape, **options)[0].time_us * (1 + 1e-9)
    assert estimate(found[0].scheduler, shape, **options) == found[0]


def test_tune_finds_the_split_that_a_deep_problem_needs():
    calls = []
    options = {"dtype": "bf16", "arch": "910B3", "base_m": 128, "base_n": 256}
    found = tune((128, 256, 65536), progress=lambda *call: calls.append(call), **options)
    assert found[0].schedule.splits_k
    assert {(each.schedule.params.base_m, each.schedule.params.base_n) for each in found} == {
        (128, 256)
    }
    assert [done for done, _ in calls] == list(range(1, calls[-1][1] + 1))
    a, b = TensorSpec((128, 65536), "bf16"), TensorSpec((65536, 256), "bf16")
    assert Gemm(arch="910B3", scheduler=found[0].scheduler).plan(a, b).schedule == found[0].schedule


def test_a_process_pool_gives_the_same_answers():
    entrants, options = ["swat", Backwards], FP16 | {"epilogue": lambda acc: acc * 2}
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert compare(entrants, SHAPE, executor=pool, **options) == compare(
            entrants, SHAPE, **options
        )
        search = {"schedulers": entrants, "cores": 4, **FP16}
        assert tune((96, 96, 512), executor=pool, **search) == tune((96, 96, 512), **search)
        with pytest.raises(BudgetError) as caught:
            compare("swat", SHAPE, base_m=1024, base_n=1024, executor=pool, **FP16)
    assert caught.value.memory == "L0C"


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"schedulers": ["swat", Forgetful]}, ScheduleError, "Forgetful"),
        ({"base_m": 1024, "base_n": 1024}, BudgetError, "L0C"),
        ({"schedulers": []}, ArgumentError, "empty"),
        ({"layoutb": "nz"}, ArgumentError, "Did you mean 'layout_b'"),
        ({"executor": 4}, ArgumentError, "executor"),
        ({"progress": True}, ArgumentError, "progress"),
        ({"top": 0}, ArgumentError, "top"),
    ],
)
def test_refusals(options, error, words):
    with pytest.raises(error, match=words):
        tune((512, 512, 512), **FP16, **options)
