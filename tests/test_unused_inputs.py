"""A keyword that cannot take effect is named, and the result is that of leaving it out."""

from functools import partial

import numpy as np
import pytest

from catlass_py import Gemm
from catlass_py.collective import Rounds, check_design
from catlass_py.errors import UnusedInputWarning
from catlass_py.scheduler import SwatScheduler, make_schedule
from catlass_py.testing import assert_close
from catlass_py.tuning import compare, estimate

SHAPE, CHIP = (96, 64, 128), {"dtype": "float16", "arch": "910B3"}


def tiles(**keywords):
    return make_schedule("swat", SHAPE, base_m=64, base_n=64, cores=1, **keywords).tiles(0)


def rounds(**keywords):
    cut = Rounds(3, 16, **keywords)
    return check_design("all_gather", SHAPE, ranks=2, dtype="float16", rounds=cut).rounds


@pytest.mark.parametrize(
    ("call", "idle", "words"),
    [
        (tiles, {"group_list_type": "cumsum"}, "no groups"),
        (tiles, {"m_tail_main": 48}, "m_base_tail_split_cnt"),
        (partial(estimate, "swat", SHAPE, **CHIP), {"group_list_type": "cumsum"}, "no groups"),
        (
            partial(compare, SwatScheduler.configure(base_m=32), SHAPE, **CHIP),
            {"base_m": 64},
            "base_m=64",
        ),
        (rounds, {"padded": True}, "tail_count of 0"),
        (rounds, {"tail_rows": 8}, "tail_count of 0"),
    ],
)
def test_an_idle_keyword_is_named_at_the_callers_line(call, idle, words):
    with pytest.warns(UnusedInputWarning, match=words) as caught:
        result = call(**idle)
    assert result == call()
    assert caught[0].filename == __file__


def test_a_plan_for_another_shape_is_pointed_out():
    square = np.ones((4, 4), "float32")
    with pytest.raises(AssertionError, match="plan is not used"):
        assert_close(square[:2], 2 * square[:2], k=4, plan=Gemm().plan(square, square))
