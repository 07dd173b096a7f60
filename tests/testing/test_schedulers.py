import ctypes
import itertools
import time

import pytest

from catlass_py.errors import ArgumentError, ScheduleError
from catlass_py.scheduler import BlockCoord, SplitKScheduler, make_schedule
from catlass_py.scheduler.registry import SCHEDULERS
from catlass_py.testing import check_scheduler
from catlass_py.testing.watchdog import Stalled, Watchdog
from tests.scheduler.samples import RoundRobin


class GuideSnake(RoundRobin):
    """Takes its direction from an unclamped window number, so it turns inside the last window."""

    def coord(self, number):
        last = max(1, self.m_cnt // 4) - 1
        unclamped = number // (4 * self.n_cnt)
        window = min(unclamped, last)
        height = self.m_cnt - 4 * last if window == last else 4
        column, row = divmod(number - 4 * self.n_cnt * window, height)
        return BlockCoord(4 * window + row, self.n_cnt - 1 - column if unclamped % 2 else column)


def failure(scheduler=RoundRobin, timeout=3.0, **methods):
    with pytest.raises(AssertionError) as caught:
        check_scheduler(type("Broken", (scheduler,), methods), timeout=timeout)
    return caught.value


@pytest.mark.parametrize("name", SCHEDULERS)
def test_built_ins_pass(name):
    report = check_scheduler(name)
    assert report.cases > 1000
    assert report.refused == 0


def test_the_guides_snake_is_caught_at_its_smallest():
    with pytest.raises(AssertionError, match="5x2 grid") as caught:
        check_scheduler(GuideSnake.configure(base_m=16, base_n=16))
    error = caught.value
    assert (error.shape, error.cores, error.groups) == ((65, 17, 1), 1, None)
    assert [region[:4] for region in error.__cause__.repeated] == [(48, 0, 17, 16)]
    assert [region[:4] for region in error.__cause__.missed] == [(48, 16, 17, 1)]
    with pytest.raises(ScheduleError) as again:
        eval(str(error).splitlines()[1], {"make_schedule": make_schedule, "GuideSnake": GuideSnake})
    assert str(again.value) in str(error)


def test_a_count_over_all_cores():
    error = failure(get_tile_num=lambda self: self.m_cnt * self.n_cnt)
    assert (error.shape, error.cores) == ((1, 1, 1), 2)
    assert "get_tile_num() is 1, but get_tile_idx() ends after 0" in str(error)


def test_a_mix_up_that_square_tiles_hide():
    def coord(self, number):
        row, column = divmod(number, self.n_cnt)
        return BlockCoord(row, column, n_offset=column * self.params.base_m)

    assert "columns" in str(failure(coord=coord))


def test_leaving_the_grid():
    error = failure(coord=lambda self, number: BlockCoord(*divmod(number, self.m_cnt)))
    assert "leaves the grid" in str(error)


def test_a_fault_in_groups_only():
    error = failure(numbers=lambda self: RoundRobin.numbers(self)[self.start_core :])
    assert (error.groups, error.cores) == ((1, 1), 2)


def test_a_cursor_that_never_runs_out():
    assert "never ends" in str(failure(get_tile_idx=lambda self: BlockCoord(0, 0)))


def test_a_method_that_never_returns():
    def spin(self):
        while True:
            pass

    assert "stopped after 0.2 s" in str(failure(timeout=0.2, get_tile_idx=spin))
    with pytest.raises(ArgumentError, match="timeout"):
        check_scheduler("swat", timeout=0)


def test_an_exception_comes_with_its_case():
    error = failure(get_tile_num=lambda self: len(self.numbers()) // (self.m_cnt != 3))
    assert isinstance(error.__cause__, ZeroDivisionError)
    assert "3x1 grid" in str(error)
    assert "self.m_cnt != 3" in str(error)


def test_faults_on_one_core_count_and_on_long_grids():
    def without(is_lost):
        return lambda self: [] if is_lost(self) else RoundRobin.numbers(self)

    assert failure(numbers=without(lambda self: self.block_num == 20)).cores == 20
    assert "1x65 grid" in str(failure(numbers=without(lambda self: self.n_cnt > 64)))


def test_refusing_everything_is_no_pass():
    with pytest.raises(AssertionError, match="refuses every case"):
        check_scheduler(SplitKScheduler.configure(split_k_factor=1000))


def test_cores_that_share_a_queue_fail():
    queue = []

    def coord(self, number):
        queue[:] = queue or range(self.m_cnt * self.n_cnt)
        return RoundRobin.coord(self, queue.pop())

    error = failure(coord=coord)
    assert error.cores == 2
    assert "share no state" in str(error)


def test_the_cores_of_the_largest_chip_are_tried():
    def numbers(self):
        return range(self.block_idx % 32, self.m_cnt * self.n_cnt, self.block_num)

    assert failure(numbers=numbers).cores == 33


def test_a_pause_of_the_whole_process_is_no_stall():
    sleep_holding_the_gil = ctypes.PyDLL(None).usleep
    with Watchdog(0.2) as watchdog:
        sleep_holding_the_gil(400_000)
        time.sleep(0.02)
        watchdog.feed()
        with pytest.raises(Stalled):
            sum(1 for _ in itertools.count())
