import math
import pickle

import numpy as np
import pytest

from catlass_py.device import MxTensor, cast, quantize_mx
from catlass_py.errors import ArgumentError
from tests.device import oracle
from tests.device.oracle import assert_same

TOP_EXPONENTS = {"float8_e4m3fn": 8, "float8_e5m2": 15, "float4_e2m1fn": 2, "float4_e1m2": 0}
every_format = pytest.mark.parametrize("name", TOP_EXPONENTS)


def sample(*shape):
    rng = np.random.default_rng(0)
    return (rng.standard_normal(shape) * 4.0 ** rng.integers(-3, 4, shape)).astype(np.float32)


def quantize_row(row, name):
    scales, values = [], []
    for start in range(0, len(row), 32):
        block = row[start : start + 32].astype(np.float64)
        exponent = math.floor(math.log2(np.abs(block).max())) - TOP_EXPONENTS[name]
        exponent = max(-127, min(exponent, 127))
        scales.append(exponent + 127)
        scale = 2.0**exponent
        values.extend(oracle.to_narrow_float(block / scale, name, "rint", True) * scale)
    return scales, values


@every_format
@pytest.mark.parametrize("size", [1, 2.0**-135, 2.0**118])
def test_quantize_follows_the_ocp_rule(name, size):
    x = (sample(3, 70).astype(np.float64) * size).astype(np.float32)
    kept = x.copy()
    scales, values = zip(*(quantize_row(row, name) for row in x), strict=True)
    for tensor in (quantize_mx(x, name), quantize_mx(x.T.copy(), name, axis=0).T):
        assert (tensor.shape, tensor.axis, tensor.format.name) == ((3, 70), -1, name)
        assert np.array_equal(tensor.scales, scales)
        assert_same(tensor.dequantize("float64"), values)
        assert_same(tensor.dequantize(), np.array(values, np.float32))
    assert np.array_equal(x, kept)


@every_format
def test_every_code_under_every_scale(name):
    values = oracle.values_by_code(name)
    codes = np.tile(np.arange(256, dtype=np.uint8) % np.uint16(len(values)), (256, 1))
    scales = np.repeat(np.arange(256, dtype=np.uint8)[:, None], 8, axis=1)
    exact = values[codes] * np.where(scales[:, :1] == 255, np.nan, 2.0 ** (scales[:, :1] - 127.0))
    tensor = MxTensor(codes, scales, name)
    with np.errstate(over="ignore"):
        single = exact.astype(np.float32)
    assert_same(tensor.dequantize(), single)
    assert_same(tensor.dequantize("f16"), oracle.to_narrow_float(exact, "float16", "rint", None))


@every_format
def test_special_blocks_leave_their_neighbours_alone(name):
    x = np.ones((4, 32), np.float32)
    x[0], x[1, 3], x[2, 5] = 0, np.nan, -np.inf
    tensor = quantize_mx(x.ravel(), name)
    assert tensor.scales.tolist() == [0, 255, 255, 127 - TOP_EXPONENTS[name]]
    assert not tensor.codes[:96].any()
    assert_same(tensor.dequantize(), np.repeat([0, np.nan, np.nan, 1], 32))


def test_elements_saturate_and_round_once():
    assert quantize_mx([511.0, 1], "e4m3").dequantize().tolist() == [448, 1]
    assert quantize_mx([4, 2.5 + 2**-40], "e2m1").dequantize().tolist() == [4, 3]
    assert quantize_mx([1e300], "e2m1").dequantize("f64") == 6 * 2.0**127


@pytest.mark.parametrize("source", ["f16", "bf16", "i8", "i64"])
def test_any_source_type(source):
    x = cast(sample(2, 40), source)
    assert np.array_equal(quantize_mx(x, "e4m3").codes, quantize_mx(cast(x, "f32"), "e4m3").codes)


def test_byte_layout_of_b():
    codes = (np.arange(96 * 2).reshape(96, 2) % 13).astype(np.uint8)
    scales = np.array([[1, 2], [3, 4], [5, 6]], np.uint8)
    data, packed_scales = MxTensor(codes, scales, "e2m1", axis=0).to_packed()
    assert data.shape == (2, 48)
    assert data.flags.c_contiguous
    for k, n in np.ndindex(96, 2):
        assert data[n, k // 2] >> 4 * (k % 2) & 15 == codes[k, n]
    assert packed_scales.tolist() == [[[1, 3], [5, 127]], [[2, 4], [6, 127]]]


@every_format
@pytest.mark.parametrize(
    ("shape", "axis"), [((5, 64), -1), ((70, 3), 0), ((2, 34, 5), 1), ((3, 0), 1), ((0, 32), 1)]
)
def test_packed_round_trip(name, shape, axis):
    tensor = quantize_mx(sample(*shape), name, axis)
    data, scales = tensor.to_packed()
    for parts in ((data, scales), (data.tobytes(), scales.tobytes())):
        again = MxTensor.from_packed(*parts, name, shape, axis)
        assert np.array_equal(again.codes, tensor.codes)
        assert np.array_equal(again.scales, tensor.scales)
        assert again.axis == tensor.axis
        assert not np.shares_memory(again.codes, data)


def test_torch_bytes():
    torch = pytest.importorskip("torch")
    data = torch.full((2, 64), 1.5).to(torch.float8_e4m3fn)
    scales = torch.full((2, 2), 4.0).to(torch.float8_e8m0fnu)
    assert (MxTensor.from_packed(data, scales, data.dtype, (2, 64)).dequantize() == 6).all()


@pytest.mark.parametrize(
    "key",
    [1, (0, slice(32, 70)), (..., 2), (slice(None), slice(64, None), slice(None, None, -2)),
     (-1, slice(0, 40), np.int64(3)), (0, slice(5, 5)), (..., slice(32, 999), slice(1, 3))],
)  # fmt: skip
def test_views(key):
    tensor = quantize_mx(sample(2, 100, 5), "e2m1", axis=1)
    view = tensor[key]
    assert np.array_equal(view.dequantize(), tensor.dequantize()[key])
    assert view.codes.base is not None


def test_transpose_broadcast_and_pickle():
    tensor = quantize_mx(sample(1, 40, 3), "e5m2", axis=-2)
    values = tensor.dequantize()
    assert np.array_equal(tensor.T.dequantize(), values.swapaxes(1, 2))
    wide = tensor.broadcast_to((2, 4, 40, 3))
    assert np.array_equal(wide.dequantize(), np.broadcast_to(values, wide.shape))
    assert np.array_equal(pickle.loads(pickle.dumps(tensor)).dequantize(), values)


A = quantize_mx(sample(4, 64), "e2m1")


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: quantize_mx(sample(4), "f16"), "MX elements cannot be float16"),
        (lambda: quantize_mx(sample(4), "e4m3", axis=1), "axis"),
        (lambda: quantize_mx(1.0, "e4m3"), "needs an axis"),
        (lambda: A[:, 16:], "multiple of 32"),
        (lambda: A[:, 3], "multiple of 32"),
        (lambda: A[:, ::2], "step 1"),
        (lambda: A[[0, 1]], "an int or a slice"),
        (lambda: A[0, :, :], "an int or a slice"),
        (lambda: A.broadcast_to((5, 64)), "does not broadcast"),
        (lambda: A[:, :1].broadcast_to((4, 64)), "does not broadcast"),
        (lambda: A[:, :33].to_packed(), "must be even"),
        (lambda: cast(A, "f16"), "dequantize"),
        (lambda: MxTensor(A.codes, A.scales.T, "e2m1"), r"scales of shape \(4, 2\)"),
        (lambda: MxTensor(A.codes + 16, A.scales, "e2m1"), "from 0 to 15"),
        (lambda: MxTensor.from_packed(*A.to_packed(), "e4m3", (4, 64)), "must be 256 bytes"),
        (lambda: MxTensor.from_packed(*A.to_packed(), "e2m1", (4, 63)), "must be even"),
        (lambda: MxTensor.from_packed(A.to_packed()[0].T, A.scales, "e2m1", (4, 64)), "K last"),
        (lambda: MxTensor.from_packed(bytes(128), bytes(4), "e2m1", (4, 64)), "must be 8 bytes"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(ArgumentError, match=message):
        mistake()


@pytest.mark.parametrize("name", TOP_EXPONENTS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_scale_that_rounds_up_is_the_smallest_that_clips_nothing(name, dtype):
    largest = {8: 448, 15: 57344, 2: 6, 0: 1.75}[TOP_EXPONENTS[name]]
    rng = np.random.default_rng(0)
    x = (rng.normal(size=(200, 32)) * 2.0 ** rng.integers(-100, 100, (200, 1))).astype(dtype)
    x[:2] = 0
    x[:2, 0] = edge = np.array(largest, dtype)
    x[1, 0] = np.nextafter(edge, edge * 2)
    up = quantize_mx(x, name, scale_rounding="up")
    scales, peaks = 2.0 ** (up.scales[:, 0] - 127.0), np.abs(x).max(axis=1)
    assert ((peaks <= scales * largest) & (peaks > scales / 2 * largest)).all()
    assert set((up.scales - quantize_mx(x, name).scales).ravel().tolist()) == {0, 1}
    assert up.dequantize()[0, 0] == largest


def test_a_scale_that_rounds_up_keeps_the_special_blocks():
    x = np.repeat([[0], [np.nan], [np.inf], [1e300], [1e-300]], 32, axis=1)
    scales = quantize_mx(x, "float8_e4m3fn", scale_rounding="up").scales
    assert scales.ravel().tolist() == [0, 255, 255, 254, 0]
    with pytest.raises(ArgumentError, match="scale rounding"):
        quantize_mx(x, "float8_e4m3fn", scale_rounding="ceil")
