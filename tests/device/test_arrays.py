import numpy as np
import pytest

from catlass_py.device.arrays import TensorSpec, as_array, as_number, as_output
from catlass_py.device.formats import BFLOAT16
from catlass_py.errors import ArgumentError


def test_views_are_not_copied():
    x = np.ones((4, 6), np.float32)
    for view in (x.T, x[::-1, ::2], x[:0], x[:, None]):
        assert as_array(view, "a") is view
        assert as_output(view, "out") is view


def test_byte_swapped():
    x = np.array([1.5, -2], ">f4")
    array = as_array(x, "a")
    assert (array.dtype, array.tolist()) == (np.float32, [1.5, -2])
    assert as_output(x, "out") is x


def test_memory_mapped(tmp_path):
    mapped = np.memmap(tmp_path / "x.bin", np.float16, "w+", shape=(2, 3))
    as_output(mapped, "out")[...] = 2
    mapped.flush()
    read_only = np.memmap(tmp_path / "x.bin", np.float16, "r")
    assert as_array(read_only, "a").tolist() == [2] * 6
    with pytest.raises(ArgumentError, match="out is read-only"):
        as_output(read_only, "out")


@pytest.mark.parametrize("name", ["float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_torch_tensors_share_their_memory(name):
    torch = pytest.importorskip("torch")
    tensor = torch.tensor([[1.5, -2], [3, 4]], requires_grad=True).to(getattr(torch, name)).T
    array = as_array(tensor, "a")
    assert (array.dtype.name, array.tolist()) == (name, [[1.5, 3], [-2, 4]])
    as_output(tensor, "out")[0, 1] = 8
    assert tensor[0, 1].item() == 8
    assert as_number(tensor[0, 0], "alpha") == 1.5


def test_torch_tensors_without_dense_data():
    torch = pytest.importorskip("torch")
    for tensor in (torch.empty(2, device="meta"), torch.ones(2).to_sparse()):
        with pytest.raises(ArgumentError, match="dense one on the CPU"):
            as_array(tensor, "a")


@pytest.mark.parametrize(
    "value",
    [None, "text", [1j], [[1], [1, 2]], np.ma.ones(2), np.zeros(2, "f4,f4"), TensorSpec(2, "f32")],
)
def test_what_is_not_an_array_is_refused_by_name(value):
    with pytest.raises(ArgumentError, match=r"^bias "):
        as_array(value, "bias")


def test_outputs_that_would_lose_writes():
    with pytest.raises(ArgumentError, match="to write into"):
        as_output([1.0, 2.0], "out")
    with pytest.raises(ArgumentError, match="share memory"):
        as_output(np.lib.stride_tricks.as_strided(np.zeros(9), (3, 3), (8, 8)), "out")


def test_numbers():
    numbers = [as_number(v, "x") for v in (np.int8(3), np.True_, BFLOAT16.type(1.5), np.array(2.0))]
    assert list(map(repr, numbers)) == ["3", "1", "1.5", "2.0"]
    for value in ([1.0], "1", None, 1j):
        with pytest.raises(ArgumentError, match="x must be a real number"):
            as_number(value, "x")


def test_tensor_spec():
    assert TensorSpec([2, np.int64(3)], "half") == TensorSpec((2, 3), np.float16)
    assert TensorSpec(64, "e2m1").mx
    for shape in ((2, -1), (2.0, 3), "23"):
        with pytest.raises(ArgumentError, match="extent"):
            TensorSpec(shape, "f32")


@pytest.mark.parametrize("shape", [(2**40, 2**40), (0, 2**70)])
def test_a_spec_that_no_array_could_have(shape):
    with pytest.raises(ArgumentError, match="past the limit"):
        TensorSpec(shape, "float16")


def test_a_conjugated_torch_tensor_is_refused_as_complex():
    torch = pytest.importorskip("torch")
    with pytest.raises(ArgumentError, match="real numbers"):
        as_array(torch.ones(2, dtype=torch.complex64).conj(), "x")
