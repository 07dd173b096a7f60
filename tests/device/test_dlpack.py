"""Arrays that offer DLPack and nothing else, and torch's packed fp4."""

import gc

import numpy as np
import pytest

from catlass_py import Gemm, GroupedGemm, collective, fn, fuse, tla
from catlass_py.broadcast import Elementwise
from catlass_py.device import MxTensor, cast, quantize_mx
from catlass_py.device.arrays import as_array, as_number, as_output
from catlass_py.epilogue import ops
from catlass_py.errors import ArgumentError
from catlass_py.testing import assert_close

X = np.arange(16, dtype=np.float32).reshape(4, 4)


class Foreign:
    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


class Older(Foreign):
    """From before version 1 of the protocol."""

    def __dlpack__(self, stream=None):
        return self._array.__dlpack__()


@fuse
def shifted(acc, bias):
    return acc + bias


CALLS = {
    "operands": lambda wrap: Gemm()(wrap(X.T), wrap(X[:, ::2])),
    "input": lambda wrap: Gemm(shifted)(X, X, bias=wrap(X[1])),
    "scalar": lambda wrap: Gemm(shifted)(X, X, bias=wrap(np.array(2.5))),
    "captured": lambda wrap: Gemm(lambda acc: acc * wrap(X))(X, X),
    "reference": lambda wrap: shifted(wrap(X), wrap(X[1])),
    "fn": lambda wrap: fn.relu(wrap(X - 5)),
    "groups": lambda wrap: GroupedGemm()(X, wrap(np.stack([X, -X])), groups=wrap(np.array([1, 3]))),
    "elementwise": lambda wrap: Elementwise(np.add)(wrap(X), wrap(X[1])),
    "collective": lambda wrap: collective.all_gather_matmul([wrap(X), wrap(-X)], wrap(X)),
    "apply": lambda wrap: ops.Add().apply(wrap(X), wrap(X)),
    "cast": lambda wrap: cast(wrap(X), "int8"),
    "mx": lambda wrap: quantize_mx(wrap(X), "e4m3").codes,
    "tla": lambda wrap: tla.from_dlpack(wrap(X)).data,
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_every_way_in(call):
    np.testing.assert_array_equal(call(Foreign), call(lambda array: array))


def test_outputs_are_compared():
    with pytest.raises(AssertionError, match="15 of 16"):
        assert_close(Foreign(X), Foreign(2 * X), k=1)


@pytest.mark.parametrize("wrap", [Foreign, Older])
def test_out_is_written_in_place(wrap):
    out = np.zeros((2, 4, 8), np.float32)[..., ::2]
    Gemm()(X, X, out=wrap(out[0]))
    Elementwise(np.add)(X, X, out=wrap(out[1]))
    np.testing.assert_array_equal(out, [X @ X, 2 * X])


def test_a_view_keeps_its_memory_alive():
    view = as_array(Foreign(np.full(100_000, 7)), "a")
    gc.collect()
    assert np.full(100_000, 1).sum() * 7 == view.sum()


def test_read_only_memory_is_not_written():
    frozen = X.copy()
    frozen.flags.writeable = False
    with pytest.raises(ArgumentError, match=r"out.*read-?only"):
        as_output(Foreign(frozen), "out")


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.1.0", reason="it cannot say so")
def test_an_exported_copy_is_not_written():
    class Copies(Foreign):
        def __dlpack__(self, **options):
            return self._array.__dlpack__(**options | {"copy": True})

    with pytest.raises(ArgumentError, match="read-only"):
        as_output(Copies(X), "out")


def test_a_producer_that_refuses():
    class OnDevice(Foreign):
        def __dlpack__(self, **options):
            raise BufferError("it is on an NPU")

    with pytest.raises(ArgumentError, match="a cannot be read as an array: it is on an NPU"):
        Gemm()(OnDevice(X), X)


@pytest.mark.parametrize("wrap", [Foreign, Older])
@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu"])
def test_types_that_numpy_lacks(name, wrap):
    torch = pytest.importorskip("torch")
    tensor = torch.tensor([[1, 2], [4, 0.5]]).to(getattr(torch, name))
    view = as_output(wrap(tensor.T), "out")
    assert (view.dtype.name, view.tolist()) == (name, [[1, 4], [2, 0.5]])
    view[0, 1] = 8
    assert tensor.float()[1, 0] == 8


@pytest.mark.parametrize("wrap", [Foreign, lambda tensor: tensor])
def test_packed_fp4(wrap):
    torch = pytest.importorskip("torch")
    data = torch.tensor([[0x21, 0xF7]], dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    scales = wrap(torch.tensor([[2.0, 1.0]]).to(torch.float8_e8m0fnu))
    for dtype in ("e2m1", data.dtype):
        tensor = MxTensor.from_packed(wrap(data), scales, dtype, (1, 4))
        assert tensor.dequantize().tolist() == [[1, 2, 12, -12]]
    bound = tla.from_dlpack(wrap(data))
    assert (bound.element_type, bound.origin_shape) == (tla.Float4E2M1, (1, 4))
    with pytest.raises(ArgumentError, match="but dtype is float4_e1m2"):
        MxTensor.from_packed(wrap(data), scales, "e1m2", (1, 4))
    with pytest.raises(ArgumentError, match="two values in a byte"):
        cast(wrap(data), "float32")
    with pytest.raises(ArgumentError, match="real number"):
        as_number(wrap(data[0, 0]), "alpha")
