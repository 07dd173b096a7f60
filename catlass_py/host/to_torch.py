"""Hands results to torch, which takes neither bfloat16 nor fp8 from NumPy."""

from __future__ import annotations

import importlib
from typing import Any

from catlass_py.device.arrays import as_array
from catlass_py.device.exact_casts import E8M0
from catlass_py.device.mx import MxTensor
from catlass_py.errors import ArgumentError, UnsupportedError


def to_torch(result: object) -> Any:
    """What a call returned, as CPU tensors of torch that share its memory.

    A tuple or a list gives one of tensors. An `MxTensor` gives `(codes, scales)`: the codes in
    their fp8 type, or for fp4 as one uint8 each, and the scales as `float8_e8m0fnu`.
    """
    if isinstance(result, MxTensor):
        codes = result.codes if result.format.is_fp4 else result.codes.view(result.format.dtype)
        result = codes, result.scales.view(E8M0.dtype)
    if isinstance(result, list | tuple):
        return (list if isinstance(result, list) else tuple)(map(to_torch, result))
    try:
        torch = importlib.import_module("torch")
    except ModuleNotFoundError:
        raise UnsupportedError("to_torch needs torch: pip install torch.") from None
    array = as_array(result, "result")
    if array.dtype.name == "int4" or not hasattr(torch, array.dtype.name):
        raise ArgumentError(f"Torch has no {array.dtype}. Cast the result first.")
    if any(stride < 0 for stride in array.strides):
        raise ArgumentError("Torch cannot share an array with a reversed axis. Pass its copy().")
    return torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, array.dtype.name))
