"""Each check of the stand-in fires on a small kernel that breaks its rule, and on no other."""

import re

import numpy as np
import pytest

from catlass_py import Ascend950, AtlasA2
from tests.cpp.programs import FOLDER, compile_cases, needs_a_compiler, run_case

pytestmark = needs_a_compiler

SOURCE = FOLDER / "faults.cpp"
CHIPS = {"A2": AtlasA2, "950": Ascend950}
CASE = re.compile(r"^// (A2|950)? ?(?:sound|(\[.*\]) (.*))\n(?:ON_\w+\(|Case )(\w+)", re.MULTILINE)
CASES = {name: expected for *expected, name in CASE.findall(SOURCE.read_text())}


@pytest.fixture(scope="module", params=CHIPS)
def chip(request):
    return request.param


@pytest.fixture(scope="module")
def program(chip, tmp_path_factory):
    return compile_cases(SOURCE, tmp_path_factory.mktemp("faults"), CHIPS[chip])


def test_every_case_says_what_it_expects():
    assert len(CASES) == len(re.findall(r"^(ON_|Case )", SOURCE.read_text(), re.MULTILINE))


@pytest.mark.parametrize("name", CASES)
def test_the_message_names_the_rule_the_core_and_the_call(chip, program, name):
    only_on, rule, words = CASES[name]
    message = run_case(program, name, np.zeros((3, 4096), "float32"), (8, 40, 8))
    if rule and only_on in ("", chip):
        start = rf"stand-in: {re.escape(rule)} on (the host|(cube|vector) core \d+), in .+: "
        assert re.match(start, message or "It ran.")
        assert words in message
    else:
        assert message is None
