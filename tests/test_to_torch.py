import numpy as np
import pytest

from catlass_py import Gemm, fn, to_torch
from catlass_py.errors import ArgumentError
from tests.graphs import operands

torch = pytest.importorskip("torch")


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "float32", "int8"])
def test_a_result_enters_torch_without_a_copy(dtype):
    a, b, _ = operands(5, 7, 3)
    result = Gemm(lambda acc: acc.astype(dtype))(a, b)
    tensor = to_torch(result.T)
    assert (tensor.dtype, tensor.data_ptr()) == (getattr(torch, dtype), result.ctypes.data)
    assert tensor.float().tolist() == result.T.astype("float32").tolist()


def test_tuples_numbers_and_mx_tensors():
    a, b, product = operands(5, 64, 3)
    results = Gemm(lambda acc: (acc.sum(), fn.quantize_mx(acc, "e4m3")))(a, b)
    total, (codes, scales) = to_torch(results)
    assert total.item() == product.sum()
    values = codes.float() * scales.float().repeat_interleave(32, -1)
    assert values.tolist() == results[1].dequantize().tolist()


def test_what_torch_cannot_share_is_refused():
    with pytest.raises(ArgumentError, match="reversed axis"):
        to_torch(np.ones(3)[::-1])
    with pytest.raises(ArgumentError, match="no int4"):
        to_torch(np.ones(3, "int4"))
