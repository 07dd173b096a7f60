import attrs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from catlass_py.device.arch import Ascend950, AtlasA2
from catlass_py.device.cube import Operands
from catlass_py.device.formats import as_format
from catlass_py.scheduler import BlockScheduler, Problem, SwatScheduler, make_schedule
from catlass_py.scheduler.planning import plan_schedule
from catlass_py.scheduler.registry import SCHEDULERS, as_scheduler
from tests.scheduler.samples import RoundRobin

KIB = 1024
CHIPS = [AtlasA2, Ascend950]
CHIPS += [
    attrs.evolve(chip, l1_size=40 * KIB, l0a_size=8 * KIB, l0b_size=16 * KIB, l0c_size=20 * KIB)
    for chip in CHIPS
]


@st.composite
def problems(draw):
    arch = draw(st.sampled_from(CHIPS))
    small = ["float8_e4m3fn", "float4_e2m1fn"] if arch.family == "Ascend950" else []
    dtype = as_format(draw(st.sampled_from(["float32", "float16", "int8", *small])))
    operands = Operands(dtype, dtype, mx=dtype.name in small, b_panels=draw(st.integers(1, 2)))
    extent = st.integers(0, 40) | st.integers(41, 1500)
    shape = draw(extent), draw(extent), draw(extent | st.just(1024))
    return Problem(shape, operands, arch, draw(st.integers(1, 64)), draw(st.booleans()))


@settings(max_examples=400)
@given(
    problems(),
    st.sampled_from(["swat", "swat", *SCHEDULERS]),
    st.dictionaries(st.sampled_from(["base_m", "base_n", "l1_k", "l0_k"]), st.just(32)),
)
def test_defaults_fit_the_chip(problem, name, given):
    if problem.operands.mx:
        given = {size: 64 if size.endswith("_k") else 32 for size in given}
    schedule = plan_schedule(as_scheduler(name).configure(**given), problem)
    schedule.cube_tile.check(problem.operands, problem.arch, acc_in_ub=problem.acc_in_ub)
    assert given.items() <= attrs.asdict(schedule.params).items()
    assert plan_schedule(schedule.scheduler, problem) == schedule


@pytest.mark.parametrize(
    ("options", "tile"),
    [
        ({"arch": "910B3"}, (128, 256, 256, 64)),
        ({"arch": "910B3", "dtype": "int8"}, (128, 256, 512, 128)),
        ({"arch": "910B3", "base_m": 256}, (256, 128, 256, 64)),
        ({}, (256, 256, 256, 64)),
        ({"l0_k": 128}, (128, 128, 256, 128)),
        ({"l1_k": 48}, (256, 256, 48, 48)),
    ],
)
def test_large_problems_get_large_tiles(options, tile):
    assert attrs.astuple(make_schedule("swat", (4096,) * 3, **options).cube_tile) == tile


def test_room_is_left_for_a_height_that_balancing_raises():
    arch = attrs.evolve(Ascend950, l0c_size=120 * 256 * 4)
    schedule = make_schedule("group_split_m", (240, 512, 64), arch=arch, base_m=120)
    assert (schedule.cube_tile.m, schedule.cube_tile.n) == (128, 128)


def tail_settings(**given):
    params = make_schedule(SwatScheduler.configure(**given), (1217, 1163, 4096), cores=20).params
    return attrs.astuple(params)[4:]


def test_explicit_settings_mean_just_that():
    assert tail_settings() == (2, 2, 1, 5, 0, 240)
    assert tail_settings(base_m=256, base_n=256) == (1, 1, 1, 1, 0, 0)
    assert tail_settings(m_tail_tile=2) == (2, 1, 1, 1, 0, 0)
    assert tail_settings(base_m=128, base_n=256, m_tail_tile=2) == (2, 1, 1, 1, 0, 0)


def test_with_one_side_given_the_rest_is_derived_for_it():
    # 10 x 5 tiles leave 10 for the last round, so 20 cores can halve each.
    assert tail_settings(base_m=128) == (1, 2, 1, 5, 0, 240)
    assert make_schedule("swat", (128, 1024, 64), cores=16, base_m=64).params.base_n == 128


def test_a_subclass_chooses_its_own_defaults():
    class Banded(RoundRobin):
        @attrs.frozen
        class Params(BlockScheduler.Params):
            base_m: int = 512
            band: int = 1

        @classmethod
        def default_params(cls, problem, given):
            return super().default_params(problem, given) | {"band": 64 // problem.shape[0] + 2}

    params = make_schedule(Banded, (4096, 4096, 64)).params
    assert (params.base_m, params.base_n, params.band) == (512, 128, 2)
    assert make_schedule(Banded, (64, 64, 64), band=7).params.band == 7
    assert make_schedule(Banded, (0, 64, 64)).tile_count == 0


@pytest.mark.parametrize(("k", "factor", "l1_k"), [(256, 4, 64), (100, 7, 16), (4096, 4, 256)])
def test_the_default_depth_leaves_a_step_for_each_slice_of_k(k, factor, l1_k):
    schedule = make_schedule("split_k", (64, 64, k), split_k_factor=factor)
    assert (schedule.params.l1_k, schedule.tile_count) == (l1_k, factor)
    assert schedule.params.l0_k <= l1_k
