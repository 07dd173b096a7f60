import pytest

from catlass_py.errors import ScheduleError
from catlass_py.scheduler import BlockCoord, GroupSplitMScheduler, make_schedule
from tests.scheduler.samples import RoundRobin, all_tiles

TILE = {"base_m": 16, "base_n": 16, "l1_k": 64, "l0_k": 32}
GROUPED = {"cores": 4, "groups": [40, 0, 16, 33], **TILE}


class Rotating(RoundRobin):
    def __init__(self, shape, params, block_idx, block_num):
        super().__init__(shape, params, block_idx, block_num)
        self.first = (block_idx - self.start_core) % block_num

    def numbers(self):
        return range(self.first, self.m_cnt * self.n_cnt, self.block_num)


def test_the_six_methods():
    cursor = RoundRobin((20, 40, 8), RoundRobin.Params(**TILE), 1, 4)
    assert (cursor.get_tile_num(), cursor.get_block_coord()) == (2, None)
    assert list(iter(cursor.get_tile_idx, None)) == [BlockCoord(0, 1), BlockCoord(1, 2)]
    assert cursor.get_block_shape(cursor.get_block_coord()) == (4, 8)
    assert cursor.get_block_shape(BlockCoord(0, 0, m_size=0)) == (0, 0)
    assert (cursor.get_tile_l1_shape(), cursor.get_tile_l0_shape()) == ((16, 16, 64), (16, 16))


def test_groups_by_hand():
    params = GroupSplitMScheduler.Params(**TILE | {"base_m": 256}, split_last_group=False)
    cursor = GroupSplitMScheduler((300, 16, 8), params, 0, 3)
    seen = []
    for height in (160, 256):
        cursor.update_base_m(height)
        cursor.update_next_problem((300, 16, 8))
        seen.append((cursor.start_core, cursor.get_block_shape(cursor.get_tile_idx())))
    assert seen == [(0, (160, 16)), (2, (44, 16))]


def test_start_core_may_be_ignored_or_followed():
    assert make_schedule(RoundRobin, (89, 16, 8), **GROUPED).rounds == (3, 2, 2, 0)
    rotated = make_schedule(Rotating, (89, 16, 8), **GROUPED)
    assert rotated.rounds == (2, 2, 2, 1)
    assert all_tiles(rotated) == all_tiles(make_schedule("row_major", (89, 16, 8), **GROUPED))


def test_an_override_keeps_its_state_and_may_change_the_height():
    class Growing(RoundRobin):
        height = 8

        def update_next_problem(self, shape):
            self.height *= 2
            self.update_base_m(self.height)
            super().update_next_problem(shape)
            self.round = 0

    schedule = make_schedule(Growing, (89, 16, 8), **GROUPED | {"cores": 1})
    assert [tile.m_size for tile in schedule.tiles(0)] == [16, 16, 8, 16, 33]
    assert schedule.cube_tile.m == 64


def test_an_override_that_does_not_rewind_is_told_so():
    class Forgetful(RoundRobin):
        def update_next_problem(self, shape):
            super().update_next_problem(shape)

    with pytest.raises(ScheduleError, match=r"in group 2.*must also rewind"):
        make_schedule(Forgetful, (89, 16, 8), **GROUPED)


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"get_tile_idx": lambda self: BlockCoord(0, 0)}, "never ends"),
        ({"get_tile_num": lambda self: 5}, r"get_tile_num\(\) is 5, but .* ends after 2"),
        ({"get_tile_num": lambda self: 10**12}, "past the limit"),
        ({"get_tile_num": lambda self: 2.0}, "must return a count"),
        ({"get_tile_num": lambda self: -1}, "must return a count"),
        ({"coord": lambda self, number: BlockCoord(number, 0)}, r"\(2, 0\) leaves the grid"),
        ({"coord": lambda self, number: BlockCoord(0, -1)}, "leaves the grid"),
        ({"coord": lambda self, number: (0, 0)}, "must return a BlockCoord"),
        ({"coord": lambda self, number: BlockCoord(number / 2, 0)}, "whole numbers"),
        ({"coord": lambda self, number: BlockCoord(0, 0, k_size=2**70)}, "whole numbers"),
        ({"get_block_shape": lambda self, coord: (8, 16)}, "missed: rows 8:16"),
    ],
)
def test_a_broken_cursor_is_refused(methods, message):
    with pytest.raises(ScheduleError, match=message):
        make_schedule(type("Broken", (RoundRobin,), methods), (32, 32, 8), cores=2, **TILE)


def test_too_many_restarts_are_refused():
    with pytest.raises(ScheduleError, match="once for each core and group"):
        make_schedule(RoundRobin, (1000, 1, 1), cores=4096, groups=[1] * 1000)


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"__init__": lambda self: None}, "__init__ must take"),
        ({"__init__": lambda self, *arguments: None}, r"pass them to super\(\)"),
        ({"get_tile_l1_shape": lambda self: (16, 16)}, "three sizes"),
        ({"get_tile_l1_shape": lambda self: (16, 16, 0)}, "three sizes"),
    ],
)
def test_a_slip_in_an_override_is_named(methods, message):
    with pytest.raises(ScheduleError, match=message):
        make_schedule(type("Slip", (RoundRobin,), methods), (20, 40, 8))


def test_an_error_within_a_constructor_is_the_users_own():
    slip = type("Slip", (RoundRobin,), {"__init__": lambda self, *arguments: len(3)})
    with pytest.raises(TypeError, match="has no len"):
        make_schedule(slip, (20, 40, 8))
