import pickle

import attrs
import numpy as np
import pytest

from catlass_py.device.allocator import POISON, Allocator
from catlass_py.device.arch import CHIPS, Ascend950, AtlasA2, core_count, get_arch
from catlass_py.device.cube import CubeTile, Operands
from catlass_py.device.formats import ELEMENT_TYPES, FORMATS, as_element_type, as_format
from catlass_py.errors import ArgumentError, BudgetError, UnsupportedError


def test_chip_names_in_any_spelling():
    assert get_arch("ascend 910b3") is CHIPS["910B3"]
    assert get_arch("a2") is get_arch("Atlas_A2") is get_arch(AtlasA2) is AtlasA2
    assert all(get_arch(name.upper()) is chip for name, chip in CHIPS.items())
    assert (get_arch("910B3").cores, get_arch("910B3").vector_cores) == (20, 40)
    with pytest.raises(ArgumentError, match="Did you mean 'Ascend950'"):
        get_arch("Acsend950")


def test_a_changed_chip_is_checked():
    assert attrs.evolve(Ascend950, ub_size=1024) != Ascend950
    for change in ({"cores": 0}, {"ub_size": 1.5}, {"family": "A3"}):
        with pytest.raises(ArgumentError):
            attrs.evolve(Ascend950, **change)
    assert (core_count(None, AtlasA2), core_count(3, AtlasA2)) == (24, 3)


def test_type_names_in_any_spelling():
    for entry in FORMATS.values():
        assert all(as_format(name.upper()) is entry for name in (entry.name, *entry.aliases))
        assert pickle.loads(pickle.dumps(entry)) is entry
    assert as_format(np.dtype(">f4")) is as_format(np.float32) is FORMATS["float32"]
    assert [as_format(name).nbytes(5) for name in ("e1m2", "e4m3", "bf16")] == [3, 5, 10]


@pytest.mark.parametrize("dtype", [None, "complex64", bool, 3, "float64", "e1m2"])
def test_types_that_no_node_holds(dtype):
    with pytest.raises(ArgumentError, match="Choose from"):
        as_element_type(dtype)


def operands(a, b=None, **options):
    return Operands(as_format(a), as_format(b or a), **options)


@pytest.mark.parametrize(
    ("given", "arch", "error", "message"),
    [
        (operands("f64"), Ascend950, UnsupportedError, r'a.astype\("float32"\)'),
        (operands("e4m3"), AtlasA2, UnsupportedError, "Use arch=Ascend950"),
        (operands("f16", "bf16"), Ascend950, ArgumentError, "one type for both"),
        (operands("e4m3", "e2m1", mx=True), Ascend950, ArgumentError, "two fp4 types"),
        (operands("f16", mx=True), Ascend950, UnsupportedError, "fp8 or fp4"),
        (operands("f16", hf32=True), AtlasA2, UnsupportedError, "HF32"),
    ],
)
def test_operands_that_the_cube_refuses(given, arch, error, message):
    with pytest.raises(error, match=message):
        given.check(arch)


def test_mixed_fp8_accumulates_in_float32():
    mixed = operands("e4m3", "e5m2", mx=True)
    mixed.check(Ascend950)
    assert (mixed.accumulator, operands("i8").accumulator) == (np.float32, np.int32)


@pytest.mark.parametrize(
    ("change", "memory", "needed"),
    [
        ({"m": 144}, "L0C", 144 * 256 * 4),
        ({"l1_k": 352}, "L1", (128 + 256) * 352 * 2 * 2),
        ({"l0_k": 80}, "L0B", 256 * 80 * 2 * 2),
        ({"m": 256, "n": 128, "l0_k": 80}, "L0A", 256 * 80 * 2 * 2),
    ],
)
def test_a_tile_one_step_too_large(change, memory, needed):
    tile = CubeTile(128, 256, 256, 64)
    assert tile.fits(operands("f16"), AtlasA2)
    with pytest.raises(BudgetError) as caught:
        attrs.evolve(tile, **change).check(operands("f16"), AtlasA2)
    assert (caught.value.memory, caught.value.needed) == (memory, needed)


def test_tile_rules():
    assert not CubeTile(16, 16, 32, 64).fits(operands("f16"), Ascend950)
    assert not CubeTile(16, 32, 32, 32).fits(operands("i8"), AtlasA2)
    assert CubeTile(16, 32, 32, 32).fits(operands("i8"), Ascend950)
    padded = CubeTile(272, 240, 32, 32)
    assert padded.fits(operands("f16"), Ascend950)
    assert not padded.fits(operands("f16"), Ascend950, acc_in_ub=True)


def test_the_allocator_aligns_starts_and_sizes():
    allocator = Allocator(1)
    assert [allocator.take(33), allocator.take(0), allocator.take(1, 512)] == [32, 96, 512]
    assert allocator.offset == 1024


def test_poison_reads_as_nan():
    for dtype in ELEMENT_TYPES[:5]:
        assert np.isnan(np.full(4, POISON, np.uint8).view(dtype)).all()


def test_a_product_line_stands_for_one_chip():
    names = [get_arch(name).name for name in ("Ascend910B", "950pr", "Ascend 950DT")]
    assert names == ["910B2", "950PR_9589", "950DT_9581"]


def test_a_kind_of_type_will_do_for_planning_but_not_for_values():
    kinds = [Operands.of_one_type(name) for name in ("FP8", "mxfp8", "fp4", "MXFP4")]
    assert [(each.a.bits, each.mx) for each in kinds] == [(8, 0), (8, 1), (4, 1), (4, 1)]
    assert [Operands.of_one_type(each.type_name) for each in kinds] == kinds
    with pytest.raises(ArgumentError, match="Write float8_e4m3fn or float8_e5m2"):
        as_format("fp8")
