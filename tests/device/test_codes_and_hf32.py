import math
from fractions import Fraction

import numpy as np
import pytest

from catlass_py.device.casts import decode, encode, pack, round_mantissa, round_to_hf32, unpack
from catlass_py.errors import ArgumentError
from tests.device.oracle import NARROW_FLOATS, assert_same, values_by_code


@pytest.mark.parametrize("name", NARROW_FLOATS[2:])
def test_every_code_decodes_and_encodes(name):
    values = values_by_code(name)
    codes = np.arange(len(values), dtype=np.uint8)
    assert_same(decode(codes, name), values)
    numbers = ~np.isnan(values)
    assert np.array_equal(encode(values, name)[numbers], codes[numbers])
    assert np.isnan(decode(encode(values[~numbers], name), name)).all()


def test_the_published_values():
    assert decode(range(8), "e2m1").tolist() == [0, 0.5, 1, 1.5, 2, 3, 4, 6]
    assert decode(range(8), "e1m2").tolist() == [0, 0.25, 0.5, 0.75, 1, 1.25, 1.5, 1.75]
    assert (decode(0x7E, "e4m3"), decode(0x7B, "e5m2")) == (448, 57344)
    assert_same(decode(range(256), "e8m0"), [2.0 ** (z - 127) for z in range(255)] + [np.nan])
    assert encode([np.nan, np.inf, -9], "e1m2").tolist() == [0, 7, 15]


def test_bad_codes():
    with pytest.raises(ArgumentError, match="from 0 to 15"):
        decode(np.array([16], np.uint8), "e2m1")
    with pytest.raises(ArgumentError, match="bit patterns"):
        decode([1.0], "e4m3")
    with pytest.raises(ArgumentError, match="8 bits or fewer"):
        encode([1.0], "f16")


def test_the_even_index_takes_the_low_half():
    codes = np.array([[1, 2, 15, 0]], np.uint8)
    assert pack(codes).tolist() == [[0x21, 0x0F]]
    assert np.array_equal(unpack(pack(codes)), codes)
    with pytest.raises(ArgumentError, match="must be even"):
        pack(codes[:, :3])


def nearest(value, bits, ties):
    step = Fraction(2) ** (max(math.frexp(value)[1] - 1, -126) - bits)
    inner, rest = divmod(abs(Fraction(value)), step)
    on_tie = {"even": inner % 2, "zero": 0, "away": 1}[ties]
    return math.copysign((inner + (on_tie if 2 * rest == step else 2 * rest > step)) * step, value)


@pytest.mark.parametrize("ties", ["even", "zero", "away"])
@pytest.mark.parametrize("bits", [1, 10, 11, 22, 23])
def test_round_mantissa_at_and_beside_ties(bits, ties):
    kept = np.random.default_rng(0).integers(0, 0x7E00_0000, 30) >> 23 - bits
    kept[:2] = 1, 2**bits - 1
    middle = (kept << 23 - bits) + (1 << 23 - bits) // 2
    x = np.concatenate([middle - 1, middle, middle + 1, middle + 2**31]).astype("u4").view("f4")
    assert_same(round_mantissa(x, bits, ties), [nearest(v, bits, ties) for v in x.tolist()])


def test_hf32_keeps_one_more_bit_on_a2():
    x = np.float32(1 + 2**-11)
    assert (round_to_hf32(x, "A2"), round_to_hf32(x, "950")) == (x, 1)


def test_hf32_at_the_edges():
    bits = [0x7F80_0001, 0xFFFF_FFFF, 0xFF80_0000, 0x7F7F_FFFF, 0x8000_0000]
    x = np.array(bits, np.uint32).view(np.float32)
    assert_same(round_to_hf32(x, "950"), [np.nan, np.nan, -np.inf, np.inf, -0.0])
    with pytest.raises(ArgumentError, match="must be float32"):
        round_to_hf32(np.ones(2), "950")
