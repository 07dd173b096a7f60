import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from catlass_py.blocks import walk_block
from catlass_py.errors import ArgumentError
from tests.graphs import REFERENCE


@pytest.mark.parametrize("case", [case for case in REFERENCE if case["kind"] == "walk"])
def test_the_walk_is_that_of_catlass(case):
    walks = walk_block(*case["block"], case["compute_length"])
    assert [list(map(list, walk)) for walk in walks] == case["tiles"]


@given(st.integers(0, 40), st.integers(0, 300), st.integers(1, 20))
def test_tiles_fit_a_buffer_and_cover_the_block_once(rows, cols, multiple):
    visits = np.zeros((rows, cols), int)
    for tile in (tile for walk in walk_block(rows, cols, 32 * multiple) for tile in walk):
        assert 0 < tile.rows * tile.aligned_cols <= 32 * multiple
        visits[tile.row : tile.row + tile.rows, tile.col : tile.col + tile.cols] += 1
    assert (visits == 1).all()


def test_h10_a_length_of_zero_cannot_hang_the_walk():
    with pytest.raises(ArgumentError, match="compute_length"):
        walk_block(4, 4, 0)
