from itertools import accumulate

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from catlass_py.errors import ScheduleError
from catlass_py.scheduler import make_schedule
from catlass_py.scheduler.registry import SCHEDULERS
from tests.scheduler.samples import RoundRobin, all_tiles, cover_count, through_cursors

EVERY = pytest.mark.parametrize("scheduler", [*SCHEDULERS, RoundRobin])
SMALL = st.integers(1, 6)
SWIZZLE = {"swizzle_offset": SMALL, "swizzle_direction": st.integers(0, 1)}
OWN_PARAMS = {
    "swat": {"m_tail_tile": SMALL, "n_tail_tile": SMALL},
    "group_split_m": {
        "m_tail_align": SMALL,
        "n_tail_align": st.integers(1, 20),
        "split_last_group": st.booleans(),
    },
    "identity_swizzle": SWIZZLE,
    "grouped_slice_m": SWIZZLE,
    "split_k": SWIZZLE,
    "stream_k": SWIZZLE,
}


@pytest.mark.parametrize("name", SCHEDULERS)
@settings(max_examples=40)
@given(data=st.data())
def test_every_point_is_covered_once(name, data):
    sizes = {"base_m": st.integers(2, 20), "base_n": st.integers(2, 9), "l1_k": st.integers(1, 4)}
    params = data.draw(st.fixed_dictionaries(sizes | OWN_PARAMS.get(name, {})))
    rows = data.draw(st.lists(st.integers(0, 50), min_size=1, max_size=4))
    shape = sum(rows), data.draw(st.integers(1, 30)), data.draw(st.integers(1, 12))
    if data.draw(st.booleans()):
        params["groups"] = rows
    params["cores"] = data.draw(st.integers(1, 33))
    schedule = make_schedule(name, shape, **params)
    starts = [0, *accumulate(rows)]
    tiles = all_tiles(schedule)
    placed = [tile._replace(m_offset=tile.m_offset + starts[tile.group]) for tile in tiles]
    assert (cover_count(placed, shape) == 1).all()
    assert all(0 < tile.m_size <= schedule.cube_tile.m for tile in tiles)
    assert all_tiles(make_schedule(through_cursors(SCHEDULERS[name]), shape, **params)) == tiles


@given(m=st.integers(1, 40), merged=st.integers(2, 7), main=st.integers(0, 10))
def test_a_merge_is_refused_exactly_when_a_height_is_wrong(m, merged, main):
    plain = -(-m // 8) - merged
    heights = [8] * plain + [main] * (merged - 1)
    heights.append(m - sum(heights))
    params = {"base_m": 8, "base_n": 8, "m_base_tail_split_cnt": merged, "m_tail_main": main}
    if plain >= 0 and all(1 <= height <= 8 for height in heights):
        tiles = make_schedule("swat", (m, 8, 8), cores=1, **params).tiles(0)
        assert [tile.m_size for tile in tiles] == heights
    else:
        with pytest.raises(ScheduleError, match=r"m_tail_main|m_base_tail_split_cnt"):
            make_schedule("swat", (m, 8, 8), **params)


@pytest.mark.parametrize(("merged", "main"), [(3, 272), (4, 176), (3, 64), (3, 0)])
def test_merges_that_upstream_gets_wrong_are_refused(merged, main):
    with pytest.raises(ScheduleError, match=r"n_tail_main|n_base_tail_split_cnt"):
        make_schedule(
            "swat", (16, 520, 64), base_n=256, n_base_tail_split_cnt=merged, n_tail_main=main
        )


@pytest.mark.parametrize("shape", [(512, 1024, 64), (256, 1280, 64)])
def test_a_split_without_cores_for_it_is_ignored(shape):
    schedule = make_schedule("swat", shape, cores=8, base_m=256, base_n=256, m_tail_tile=2)
    assert {tile[2:4] for tile in all_tiles(schedule)} == {(256, 256)}


def test_an_empty_piece_counts_as_a_round():
    schedule = make_schedule("swat", (5, 16, 8), cores=5, base_m=16, base_n=16, m_tail_tile=4)
    assert [tile.m_size for tile in all_tiles(schedule)] == [2, 2, 1]
    assert (schedule.rounds, schedule.tile_count) == ((1, 1, 1, 1, 0), 3)


@pytest.mark.parametrize(("groups", "pieces"), [([256, 256], [1, 6]), ([256, 0], [1, 0])])
def test_only_the_last_entry_of_a_group_list_is_split(groups, pieces):
    tiles = all_tiles(make_schedule("group_split_m", (512, 256, 64), cores=8, groups=groups))
    assert [sum(tile.group == group for tile in tiles) for group in (0, 1)] == pieces


def test_balancing_may_raise_the_cube_tile():
    schedule = make_schedule("group_split_m", (240, 16, 16), cores=1, base_m=120)
    assert [tile.m_size for tile in schedule.tiles(0)] == [128, 112]
    assert (schedule.params.base_m, schedule.cube_tile.m, schedule.groups) == (120, 128, None)


def test_more_slices_than_steps_are_refused():
    with pytest.raises(ScheduleError, match="only 2 steps") as caught:
        make_schedule("split_k", (16, 16, 300), l1_k=256, split_k_factor=3)
    assert caught.value.most == 2
    assert make_schedule("split_k", (16, 16, 40000), l1_k=32768).params.split_k_factor == 2


def test_workspace_for_partial_sums():
    def partials(name, cores, **params):
        tile = {"base_m": 64, "base_n": 32, "l1_k": 16}
        schedule = make_schedule(name, (100, 50, 64), cores=cores, **tile, **params)
        return schedule.splits_k, schedule.partial_elements

    assert partials("split_k", 3, split_k_factor=3) == (True, 3 * 100 * 50)
    assert partials("stream_k", 3) == (True, 2 * 3 * 64 * 32)
    assert partials("split_k", 3, split_k_factor=1) == partials("stream_k", 4) == (False, 0)


@pytest.mark.parametrize(
    ("name", "params"),
    [("swat", {"base_m": 16, "m_base_tail_split_cnt": 2, "m_tail_main": 16})],
)
def test_what_cannot_run_groups_says_so(name, params):
    with pytest.raises(ScheduleError, match=f"{name}.*groups.*group_split_m"):
        make_schedule(name, (64, 64, 64), groups=[32, 32], **params)


def test_stream_k_shares_the_last_round_of_all_groups():
    tile = {"base_m": 16, "base_n": 16, "l1_k": 16, "cores": 4}
    schedule = make_schedule("stream_k", (112, 16, 64), groups=[80, 0, 16, 16], **tile)
    steps = [
        [(t.group, t.k_offset // 16, t.k_size // 16) for t in schedule.tiles(c)] for c in range(4)
    ]
    whole = 0, 0, 4
    assert steps == [
        [(0, 0, 3), whole],
        [(0, 3, 1), whole, (2, 0, 2)],
        [whole, (2, 2, 2), (3, 0, 1)],
        [whole, (3, 1, 3)],
    ]
    assert schedule.partial_elements == 2 * 4 * 16 * 16
    one, plain = (make_schedule("stream_k", (112, 16, 64), groups=g, **tile) for g in ([112], None))
    assert all_tiles(one) == all_tiles(plain)


def test_baselines():
    def cells(name):
        tiles = make_schedule(name, (2, 3, 1), cores=1, base_m=1, base_n=1).tiles(0)
        return [tile[:2] for tile in tiles]

    assert cells("row_major") == [(0, 0), (0, 1), (0, 2), (1, 0), (1, 1), (1, 2)]
    assert cells("column_major") == [(0, 0), (1, 0), (0, 1), (1, 1), (0, 2), (1, 2)]


@EVERY
@pytest.mark.parametrize("shape", [(0, 40, 8), (40, 0, 8), (0, 0, 0)])
def test_an_empty_output_has_no_tiles(scheduler, shape):
    schedule = make_schedule(scheduler, shape, cores=3)
    assert (schedule.tile_count, schedule.rounds, schedule.tiles(2)) == (0, (0, 0, 0), [])


@pytest.mark.parametrize("groups", [[], [0], [0, 0, 0]])
def test_empty_groups_have_no_tiles(groups):
    for name in SCHEDULERS:
        schedule = make_schedule(name, (40, 40, 8), groups=groups)
        assert (schedule.tile_count, schedule.groups) == (0, tuple(groups))


@EVERY
def test_without_k_each_tile_still_comes_once(scheduler):
    params = {"split_k_factor": 4} if scheduler == "split_k" else {}
    schedule = make_schedule(scheduler, (600, 300, 0), cores=4, **params)
    tiles = all_tiles(schedule)
    assert {tile[4:6] for tile in tiles} == {(0, 0)}
    assert (cover_count([tile._replace(k_size=1) for tile in tiles], (600, 300, 1)) == 1).all()
    assert (schedule.splits_k, schedule.partial_elements) == (False, 0)


@EVERY
def test_too_many_tiles_are_refused_unlisted(scheduler):
    with pytest.raises(ScheduleError, match="past the limit") as caught:
        make_schedule(scheduler, (2**30, 2**30, 64))
    assert caught.value.tiles == 2**44


def test_k_slices_count_towards_the_limit():
    with pytest.raises(ScheduleError, match="past the limit"):
        make_schedule("split_k", (16, 16, 2**30), l1_k=16, split_k_factor=2**25)
