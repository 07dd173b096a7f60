"""int4, hifloat8, and the bytes of packed and scaled operands."""

import ml_dtypes
import numpy as np
import pytest

from catlass_py.device import PackedTensor, ScaledTensor, TensorSpec, cast, pack
from catlass_py.errors import ArgumentError

EVERY_HIF8 = PackedTensor(bytes(range(256)), "hif8", (1, 256)).unpack()[0]
SIZES = np.unique(np.abs(EVERY_HIF8[np.isfinite(EVERY_HIF8)])).astype("float64")


def test_int4_rounds_to_even_and_clamps_or_wraps():
    x = np.float32([-100, -8.5, -2.5, 0.5, 1.5, 7.6, np.nan])
    assert cast(x, "int4").dtype == ml_dtypes.int4
    assert cast(x, "int4").astype(int).tolist() == [-8, -8, -2, 0, 2, 7, 0]
    assert cast(x, "int4", "floor").astype(int).tolist() == [-8, -8, -3, 0, 1, 7, 0]
    assert cast([8, 17, -9, 300], "int4", saturate=False).astype(int).tolist() == [-8, 1, 7, -4]
    assert cast(np.int8([-8, 7]).astype(ml_dtypes.int4), "uint8").tolist() == [0, 7]
    assert not TensorSpec((2, 2), "int4").mx


def test_hifloat8_codes():
    known = {0: 0, 1: 2**-22, 7: 2**-16, 0x09: 1.125, 0x10: 2, 0x18: 0.5, 0x2F: 15, 0x3F: 15 / 64}
    known |= {0x40: 16, 0x5F: 1.75 / 128, 0x6E: 32768, 0x6F: np.inf, 0x7F: 1.5 * 2**-15, 0x88: -1}
    assert {code: EVERY_HIF8[code] for code in known} == known
    assert np.isnan(EVERY_HIF8[0x80])
    assert len(SIZES) == 127
    assert pack(EVERY_HIF8[None], "hif8").data.tolist() == list(range(256))


@pytest.mark.parametrize("source", ["float32", "float64"])
def test_hifloat8_rounds_to_nearest_with_ties_away(source):
    low, high = SIZES, np.append(SIZES[1:], np.inf)
    ties = np.append((low[1:] + low[:-1]) / 2, 40960).astype(source)
    for sign in (1, -1):
        np.testing.assert_array_equal(cast(sign * ties, "hif8"), sign * high)
        np.testing.assert_array_equal(cast(sign * np.nextafter(ties, 0), "hif8"), sign * low)
        np.testing.assert_array_equal(cast(sign * ties, "hif8", "trunc"), sign * low)
    assert not np.signbit(cast(np.array([-0.0, -1e-9], source), "hif8")).any()
    assert cast(np.array([1e9, np.nan], source), "hif8", saturate=True).tolist() == [32768, 0]


@pytest.mark.parametrize("layout", ["row", "nz"])
@pytest.mark.parametrize(("dtype", "bits"), [("int4", 4), ("int8", 8), ("f16", 16), ("f32", 32)])
def test_each_element_lies_where_the_layout_says(dtype, bits, layout):
    x = cast(np.random.default_rng(0).integers(-8, 8, (2, 19, 71)), dtype)
    packed, c = pack(x, layout=layout), 256 // bits
    item, i, j = np.indices(x.shape)
    if layout == "nz":
        size = 32 * -(-71 // c) * c
        place = item * size + j // c * 32 * c + i * c + j % c
    else:
        pitch = 72 if bits == 4 else 71
        size, place = 19 * pitch, (item * 19 + i) * pitch + j
    expected = np.zeros(2 * size, "int8" if bits == 4 else x.dtype)
    expected[place] = x.astype(expected.dtype)
    if bits == 4:
        expected = (expected[::2] & 15) | expected[1::2] << 4
    assert packed.data.tobytes() == expected.tobytes()
    again = PackedTensor(expected.tobytes(), dtype, x.shape, layout=layout)
    assert again.T.shape == (2, 71, 19)
    assert again.T.data is again.data
    assert again.unpack().dtype == x.dtype
    np.testing.assert_array_equal(again.T.unpack().astype(int), x.astype(int).swapaxes(1, 2))


@pytest.mark.parametrize(
    ("data", "layout", "message"),
    [
        (bytes(80), "nz", "takes 512 bytes, got 80. That many would fit layout='row'"),
        (bytes(1024), "nz", r"layout='nz' and shape \(20, 8\), followed by .T"),
        (bytes(160), "row", "two share a byte"),
        (np.zeros(20, "int32"), "row", "view it as uint8"),
        (bytes(80), "zn", "layout"),
    ],
)
def test_wrong_bytes_are_refused_with_what_would_fit(data, layout, message):
    with pytest.raises(ArgumentError, match=message):
        PackedTensor(data, "int4", (8, 20), layout=layout)


@pytest.mark.parametrize(
    ("scale", "options", "message"),
    [
        ((20, 1), {}, r"\(1, 20\) for b .* Its transpose, \(1, 20\), would fit"),
        ((64, 20), {}, "unless block= is given"),
        ((64,), {}, r"scale\[..., None\]"),
        ((20, 2), {"block": (32, 1)}, r"must have shape \(2, 20\).*transpose"),
        ((2, 20), {"block": 32}, "block must be"),
        ((2, 20), {"block": (0, 1)}, "block"),
        ((1, 20), {"offset": 1}, "cannot apply after the cube"),
        ((1, 20), {"offset": np.ones(3), "widen": "f16"}, "shape of scale"),
        ((1, 20), {"widen": "float32"}, "widen must be"),
    ],
)
def test_wrong_scales_are_refused_with_what_would_fit(scale, options, message):
    with pytest.raises(ArgumentError, match=message):
        ScaledTensor(np.zeros((64, 20), "int8"), np.ones(scale), **options)


def test_values_must_be_narrow():
    with pytest.raises(ArgumentError, match="int8, int4, fp8 or hifloat8, got uint8"):
        ScaledTensor(np.zeros((64, 20), "uint8"), 1)


def test_the_bits_of_a_scale_are_not_taken_for_its_value():
    with pytest.raises(ArgumentError, match="float8_e8m0fnu"):
        ScaledTensor(np.ones((64, 8), "int8"), np.full((2, 8), 127, "uint8"), block=(32, 1))
