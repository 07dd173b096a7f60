import itertools

import pytest

from catlass_py.device.arch import Ascend950, AtlasA2
from catlass_py.device.chip_casts import cast_route, check_cast, has_cast
from catlass_py.device.formats import BFLOAT16, ELEMENT_TYPES, FLOAT16, FLOAT32, INT8, INT32
from catlass_py.device.rounding import RoundMode
from catlass_py.errors import UnsupportedError

FIVE = "none rint floor ceil round trunc"


@pytest.mark.parametrize(
    ("source", "target", "on_a2", "on_950"),
    [
        ("f32", "f16", f"{FIVE} odd", f"{FIVE} odd"),
        ("f32", "bf16", FIVE, FIVE),
        ("f32", "f32", FIVE, FIVE),
        ("f16", "f16", "none", "none"),
        ("f16", "f32", "none", "none"),
        ("f16", "bf16", "", FIVE),
        ("f32", "e4m3", "", "none rint"),
        ("i8", "i32", "", "none"),
        ("f32", "i8", "", ""),
    ],
)
def test_modes_by_chip(source, target, on_a2, on_950):
    for arch, expected in ((AtlasA2, on_a2), (Ascend950, on_950)):
        modes = [mode.value for mode in RoundMode if has_cast(arch, source, target, mode)]
        assert modes == expected.split()


def test_check_refuses_exactly_what_the_chip_lacks():
    cases = itertools.product((AtlasA2, Ascend950), ELEMENT_TYPES, ELEMENT_TYPES, RoundMode)
    for case in cases:
        if has_cast(*case):
            check_cast(*case)
        else:
            with pytest.raises(UnsupportedError):
                check_cast(*case)


def test_every_step_of_a_route_exists():
    for source, target in itertools.permutations(ELEMENT_TYPES, 2):
        route = cast_route(Ascend950, source, target)
        assert route[-1].dtype == target
        assert all(has_cast(Ascend950, *pair) for pair in itertools.pairwise((source, *route)))


@pytest.mark.parametrize(
    ("source", "target", "mode", "message"),
    [
        (FLOAT32, INT8, "rint", "float32 to float16 to int8"),
        (FLOAT16, BFLOAT16, "none", "float16 to float32 to bfloat16"),
        (INT32, INT8, "none", "int32 to float32 to float16 to int8"),
        (FLOAT32, "e4m3", "none", "Use arch=Ascend950"),
        (FLOAT32, "e8m0", "none", "No chain"),
        (FLOAT32, BFLOAT16, "odd", "Choose from: none, rint, floor, ceil, round, trunc"),
    ],
)
def test_a_refusal_names_the_mend(source, target, mode, message):
    with pytest.raises(UnsupportedError, match=message):
        check_cast(AtlasA2, source, target, RoundMode(mode))


def test_notes():
    assert "'rint'" in check_cast(AtlasA2, FLOAT32, BFLOAT16, RoundMode.NONE)
    assert "scale" in check_cast(Ascend950, INT32, FLOAT16, RoundMode.RINT)
    assert "does not list" in check_cast(Ascend950, INT32, FLOAT32, RoundMode.NONE)
    assert check_cast(AtlasA2, INT32, FLOAT32, RoundMode.NONE) is None
    assert check_cast(AtlasA2, FLOAT32, FLOAT32, RoundMode.NONE) is None
    assert check_cast(AtlasA2, FLOAT32, BFLOAT16, RoundMode.RINT) is None
