"""The three stages of the stand-in's epilogue, over enough blocks to need a reverse flag."""

import numpy as np
import pytest

from catlass_py import Ascend950
from tests.cpp.programs import FOLDER, compile_cases, needs_a_compiler, run_case

pytestmark = needs_a_compiler

M, N, K = 257, 233, 5  # The last blocks have one row, which leaves a vector core idle.
A, B = (np.random.default_rng(0).integers(-4, 5, x).astype("float32") for x in ((M, K), (K, N)))
RESULTS = {
    "store_of_a_load": A @ B,
    "store_of_the_resident": A @ B,
    "row_broadcast": A @ B + B[0],
    "own_node": A @ B,
    "split_rows": -A @ B,
    "split_rows_in_ub": -A @ B,
}
RULES = {
    "no_barrier": "[no barrier]",
    "own_store_of_a_load": "[no event]",
    "own_store_of_the_resident": "[no cross-core flag]",
    "keeps_atomic": "[atomic left on] on vector core 0, in the end of STORE",
    "takes_all_ub": "[UB bounds]",
}


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return compile_cases(FOLDER / "epilogues.cpp", tmp_path_factory.mktemp("epilogues"), Ascend950)


@pytest.mark.parametrize("name", RESULTS)
def test_sound_nodes_run_and_so_do_the_gaps_of_catlass(program, name):
    out = np.zeros((M, N), "float32")
    assert run_case(program, name, [A, B, out], (M, N, K)) is None
    np.testing.assert_array_equal(out, RESULTS[name])


@pytest.mark.parametrize("name", RULES)
def test_another_node_may_leave_no_such_gap(program, name):
    assert RULES[name] in run_case(program, name, [A, B, np.zeros((M, N), "float32")], (M, N, K))


def test_members_take_the_workspace_in_order(program):
    found = np.zeros(24, "uint64")
    assert run_case(program, "shares", [found]) is None
    assert list(found[:5]) == [0, 32, 96, 160, 192]
