import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from catlass_py.errors import ScheduleError
from catlass_py.scheduler import make_schedule
from tests.scheduler.samples import RoundRobin, cover_count, listing

SHAPE = (6, 5, 4)


def plan(pieces, shape=SHAPE, **options):
    options = {"cores": 3, "base_m": shape[0], "base_n": shape[1]} | options
    return make_schedule(listing(pieces), shape, **options)


@st.composite
def near_tilings(draw):
    """The box cut up at random, then perhaps with pieces dropped or added."""
    boxes = [[(0, extent) for extent in SHAPE]]
    for _ in range(draw(st.integers(0, 8))):
        box, axis = draw(st.sampled_from(boxes)), draw(st.integers(0, 2))
        start, stop = box[axis]
        cut = draw(st.integers(start, stop))
        box[axis] = start, cut
        boxes.append([*box[:axis], (cut, stop), *box[axis + 1 :]])
    del boxes[: draw(st.integers(0, 2))]
    spans = [st.tuples(*[st.integers(0, extent)] * 2).map(sorted) for extent in SHAPE]
    boxes += draw(st.lists(st.tuples(*spans), max_size=2))
    return [
        (m, n, m_end - m, n_end - n, k, k_end - k) for (m, m_end), (n, n_end), (k, k_end) in boxes
    ]


@settings(max_examples=200)
@given(near_tilings())
def test_the_proof_and_its_regions_agree_with_counting(pieces):
    count = cover_count(pieces, SHAPE)
    if (count == 1).all():
        partial = sum(piece[2] * piece[3] for piece in pieces if 0 < piece[5] < SHAPE[2])
        assert plan(pieces).partial_elements == partial
        return
    with pytest.raises(ScheduleError) as caught:
        plan(pieces)
    np.testing.assert_array_equal(cover_count(caught.value.missed, SHAPE), count == 0)
    np.testing.assert_array_equal(cover_count(caught.value.repeated, SHAPE), count > 1)
    for region in caught.value.repeated:
        inside = cover_count([region], SHAPE)
        cores = [c for c in range(3) if (cover_count(pieces[c::3], SHAPE) * inside).any()]
        assert list(region.cores) == cores


def test_a_pinwheel_is_exact():
    pieces = [(0, 0, 1, 2), (0, 2, 2, 1), (2, 1, 1, 2), (1, 0, 2, 1), (1, 1, 1, 1)]
    assert plan(pieces, (3, 3, 1)).tile_count == 5


def test_the_message_names_regions_and_cores():
    with pytest.raises(ScheduleError) as caught:
        plan([(0, 0, 3, 5, 0, 4), (3, 0, 3, 5, 0, 2), (0, 0, 3, 5, 2, 2)])
    assert str(caught.value).splitlines()[1:] == [
        "  missed: rows 3:6, columns 0:5, k 2:4",
        "  repeated: rows 0:3, columns 0:5, k 2:4, by cores 0, 2",
    ]
    assert caught.value.cores == (0, 2)


def test_regions_are_given_by_group():
    with pytest.raises(ScheduleError, match="rows 0:2, columns 4:5 of group 2") as caught:
        plan([(0, 0, None, 4)], groups=[3, 0, 2])
    assert [(r.group, r.m_offset, r.m_size) for r in caught.value.missed] == [(0, 0, 3), (2, 0, 2)]


def test_extents_whose_product_overflows():
    side, half = 2**40, 2**39
    pieces = [(0, 0, side, side, 0, half), (0, 0, side, side, half, half)]
    assert plan(pieces, (side,) * 3).partial_elements == 2**81
    with pytest.raises(ScheduleError) as caught:
        plan([pieces[0], (0, 0, side, side - 1, half, half)], (side,) * 3)
    assert caught.value.missed == ((0, side - 1, side, 1, half, half, 0, ()),)


def test_scattered_faults_are_outlined_without_a_large_grid():
    side = 5000
    with pytest.raises(ScheduleError, match="and more") as caught:
        plan([(i, i, 1, 1, i, 1) for i in range(side)], (side,) * 3)
    assert caught.value.missed[0][:2] == (0, 0)
    assert caught.value.repeated == ()


@pytest.mark.parametrize(
    "piece", [(-1, 0, 2, 5), (5, 0, 2, 5), (0, 3, 6, 3), (0, 0, -1, 5), (0, 0, 6, 5, 2, 3)]
)
def test_a_piece_outside_the_problem(piece):
    with pytest.raises(ScheduleError, match=r"core 1.*leaves the problem") as caught:
        plan([(0, 0, 1, 1), piece])
    assert caught.value.tile[:4] == piece[:4]


def test_a_piece_may_not_reach_into_the_next_group():
    with pytest.raises(ScheduleError, match="group 0 leaves the problem"):
        plan([(0, 0, 4, 5)], groups=[2, 4])


def test_a_piece_larger_than_the_l1_tile():
    with pytest.raises(ScheduleError, match="larger than the L1 tile of 4x5"):
        plan([(0, 0, 6, 5)], base_m=4)


def test_rows_past_the_groups_are_left_alone():
    schedule = make_schedule(RoundRobin, (100, 8, 8), cores=1, groups=[3, 4])
    assert [(tile.group, tile.m_size) for tile in schedule.tiles(0)] == [(0, 3), (1, 4)]
