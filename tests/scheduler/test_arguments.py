import pickle

import attrs
import numpy as np
import pytest

import catlass_py.scheduler
from catlass_py.errors import ArgumentError
from catlass_py.scheduler import BlockScheduler, SwatScheduler, make_schedule
from catlass_py.scheduler.problem import group_counts
from catlass_py.scheduler.registry import SCHEDULERS, as_scheduler
from tests.scheduler.samples import RoundRobin


@pytest.mark.parametrize("spelling", ["split_k", "Split-K", "SPLITK", "SplitKScheduler"])
def test_names_in_any_spelling(spelling):
    assert as_scheduler(spelling).name == "split_k"


@pytest.mark.parametrize("name", SCHEDULERS)
def test_a_configured_scheduler_is_a_value(name):
    schedule = make_schedule(name, (1000, 700, 512), base_m=np.int64(64))
    scheduler = schedule.scheduler
    pasted = eval(repr(scheduler), dict(vars(catlass_py.scheduler)))
    assert {pasted, pickle.loads(pickle.dumps(scheduler))} == {scheduler}
    assert pickle.loads(pickle.dumps(schedule)) == schedule
    with pytest.raises(attrs.exceptions.FrozenInstanceError):
        scheduler.settings = ()
    with pytest.raises(ValueError, match="read-only"):
        schedule.table[0, 0] = 1


def test_configuring_again():
    first = SwatScheduler.configure(base_n=64, base_m=32)
    assert first == SwatScheduler.configure(base_m=32, base_n=64)
    assert (
        repr(first.configure(base_n=None, l1_k=8)) == "SwatScheduler.configure(base_m=32, l1_k=8)"
    )


def test_a_schedule_prints_one_line():
    schedule = make_schedule("swat", (512, 256, 64), base_m=128, base_n=256, m_tail_tile=2)
    assert str(schedule) == (
        "swat: 8 tiles of up to 128x256 (l1_k 256, l0_k 64), "
        "1 round on 8 of 32 cores, m_tail_tile=2"
    )
    with pytest.raises(ArgumentError, match="core is 32"):
        schedule.tiles(32)


class Undecorated(RoundRobin):
    class Params(BlockScheduler.Params):
        band: int = 1


class Demanding(RoundRobin):
    @attrs.frozen
    class Params(BlockScheduler.Params):
        bands: tuple


@pytest.mark.parametrize(
    ("scheduler", "options", "message"),
    [
        ("swatt", {}, "Did you mean 'swat'"),
        (None, {}, "must be a name"),
        (BlockScheduler, {}, "defines get_tile_idx and get_tile_num"),
        (Undecorated, {}, "attrs.frozen"),
        (Demanding, {}, "no value for its parameter bands"),
        (Demanding, {"bands": [1]}, "bands must be hashable"),
        ("swat", {"baseM": 16}, "swat parameter 'baseM'. Did you mean 'base_m'"),
        ("swat", {"base_m": 0}, "base_m must be at least 1"),
        ("swat", {"base_m": 16.0}, "base_m must be a whole number"),
        ("split_k", {"swizzle_direction": 2}, "swizzle_direction"),
        ("group_split_m", {"split_last_group": "no"}, "True or False"),
        ("swat", {"cores": 0}, "cores"),
        ("swat", {"shape": (8, 8)}, r"\(M, N, K\)"),
        ("swat", {"shape": (8, -8, 8)}, "N must be at least 0"),
        ("swat", {"shape": (8, 8, 2**70)}, "K is .* past the limit"),
        ("swat", {"group_list_type": "sums"}, "group_list_type"),
    ],
)
def test_bad_arguments_are_named(scheduler, options, message):
    with pytest.raises(ArgumentError, match=message):
        make_schedule(scheduler, **{"shape": (8, 8, 8)} | options)


@pytest.mark.parametrize("form", [list, tuple, np.array, lambda x: np.array(x, ">u2")])
def test_group_lists(form):
    assert group_counts(form([3, 0, 4]), "count", 9) == (3, 0, 4)
    assert group_counts(form([3, 3, 7]), "CumSum", 7) == (3, 0, 4)
    assert group_counts(form([]), "cumsum", 0) == ()


def test_a_torch_group_list():
    torch = pytest.importorskip("torch")
    assert group_counts(torch.tensor([3, 3, 7]), "cumsum", 7) == (3, 0, 4)


@pytest.mark.parametrize(
    ("groups", "kind", "message"),
    [
        ([3, -1], "count", r"groups\[1\] is -1"),
        ([-1], "cumsum", "cannot fall below 0"),
        (np.array([5, 3], np.uint8), "cumsum", "cannot fall below 5"),
        ([4, 8], "count", 'hold 12 rows, but M is 8.*"cumsum"'),
        ([2**62] * 4, "count", "but M is 8"),
        ([1.0], "count", "whole numbers"),
        ([1, True], "count", "whole numbers"),
        ([[1], [2]], "count", "flat list"),
        (3, "count", "flat list"),
        ("34", "count", "groups"),
        (range(10**12), "count", "past the limit"),
    ],
)
def test_bad_group_lists(groups, kind, message):
    with pytest.raises(ArgumentError, match=message):
        group_counts(groups, kind, 8)


def test_a_configured_scheduler_loads_under_its_earlier_module():
    scheduler = SwatScheduler.configure(base_m=64)
    pickled = pickle.dumps(scheduler, protocol=0)
    earlier = pickled.replace(b".base\nConfiguredScheduler", b".configured\nConfiguredScheduler")
    assert earlier != pickled
    assert pickle.loads(earlier) == scheduler
