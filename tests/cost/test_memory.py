"""The cache replay and the cost of runs, against slow and plain counts."""

from collections import OrderedDict

import numpy as np
import pytest

from catlass_py.cost.l2 import Reads, _strips, replay
from catlass_py.cost.timing import _share_memory
from catlass_py.cost.transfers import strided


def run(rows, columns, *, capacity, k=(0, 10), start=None, written=0):
    """Tiles of one row and one column, each of which is as many bytes as K is deep."""
    ones = np.ones(len(rows), int)
    operands = tuple(Reads(0 * ones, np.array(each), ones, 1) for each in (rows, columns))
    start = np.arange(len(rows)) if start is None else np.array(start)
    times = {"start": start, "duration": ones}
    return replay(operands, ones * k[0], ones * k[1], ones * written, capacity=capacity, **times)


@pytest.mark.parametrize("slots", [2, 5, 9, 100])
def test_tiles_in_turn_miss_as_in_a_plain_lru_cache(slots):
    rows, columns = np.random.default_rng(slots).integers(0, 8, (2, 200))
    cache, expected = OrderedDict(), np.zeros((2, 200))
    for tile, pair in enumerate(zip(rows, columns, strict=True)):
        for key in enumerate(pair):
            expected[key[0], tile] = 0 if cache.pop(key, False) else 10
            cache[key] = True
            if len(cache) > slots:
                cache.popitem(last=False)
    np.testing.assert_array_equal(run(rows, columns, capacity=10 * slots).fetched, expected)


def test_cores_in_step_share_a_fetch_that_the_cache_cannot_hold():
    got = run([0, 0, 0], [0, 1, 2], capacity=1, start=[0, 0, 5])
    assert got.fetched[0].tolist() == [10, 0, 10]
    assert got.awaited[0].tolist() == [10, 10, 10]


def test_only_the_missing_stretches_of_k_are_fetched():
    k = np.array([2, 7, 0]), np.array([2, 1, 12])
    assert run([0, 0, 0], [0, 0, 0], capacity=99, k=k).fetched[0].tolist() == [2, 1, 9]


def test_output_reaches_gm_only_when_it_is_pushed_out():
    assert run([0] * 9, [0] * 9, capacity=1000, written=100).written_back.sum() == 0
    assert run([0] * 9, [0] * 9, capacity=330, written=100).written_back.sum() == 600


def test_the_replay_says_whose_output_has_left():
    evicted = run([0] * 9, [0] * 9, capacity=330, written=100).is_evicted
    assert evicted.tolist() == [True] * 6 + [False] * 3


@pytest.mark.parametrize(
    ("pitch", "offset", "step", "steps"),
    [
        (8192, 0, 512, 4),
        (8192, 0, 128, 4),
        (16000, 0, 512, 4),
        (12288, 0, 640, 4),
        (24574, 0, 512, 4),
        (8256, 512, 512, 1),
        (1024, 320, 320, 1),
        (1024, 0, 320, 1),
        (256, 160, 96, 1),
        (4096, 0, 160, 16),
    ],
)
def test_lines_and_sectors_match_a_count_of_addresses(pitch, offset, step, steps):
    starts = (np.arange(256)[:, None] * pitch + offset + np.arange(steps) * step).ravel()
    lines, sectors = ((starts + step - 1) // size - starts // size + 1 for size in (512, 128))
    got = strided(*np.array([[256], [offset], [steps * step]]), step=step, pitch=pitch, line=512)
    assert (got.line_bytes[0], got.sector_bytes[0]) == (512 * lines.sum(), 128 * sectors.sum())
    assert got.straddles[0] == np.count_nonzero((starts % 512 > 0) & (lines > 1))
    assert got.ragged_runs[0] == np.count_nonzero(starts % 128 + (starts + step) % 128)


def test_whole_short_rows_are_one_run():
    got = strided(*np.array([[100], [0], [6]]), step=32, pitch=6, line=512)
    assert (got.line_bytes[0], got.straddles[0], got.gm_weight[0]) == (600, 0, 1)


def test_time_stretches_only_while_the_memory_is_short():
    start, end = _share_memory(np.array([0, 0, 10]), np.array([10, 10, 20]), np.array([8, 7, 9]))
    assert (start.tolist(), end.tolist()) == ([0, 0, 15], [15, 15, 25])


def test_groups_of_many_heights_do_not_cut_each_others_strips():
    heights = np.arange(1, 201)
    reads = Reads(np.arange(200), 0 * heights, heights, 1)
    widths, [(first, last), _] = _strips((reads, reads))
    assert (np.subtract(last, first) == 1).all()
    assert [widths[strip] for strip in first] == heights.tolist()
