"""The chip: architectures, number formats and casts, vector instructions, on-chip memory."""

from catlass_py.device import vec
from catlass_py.device.arch import Arch, Ascend950, Ascend960DT, Ascend960PR, AtlasA2, get_arch
from catlass_py.device.arrays import TensorSpec
from catlass_py.device.casts import cast
from catlass_py.device.mx import MxTensor, quantize_mx
from catlass_py.device.packed import PackedTensor, pack
from catlass_py.device.rounding import RoundMode
from catlass_py.device.scaled import ScaledTensor
from catlass_py.device.tensors import GlobalTensor, LocalTensor

__all__ = [
    "Arch",
    "Ascend950",
    "Ascend960DT",
    "Ascend960PR",
    "AtlasA2",
    "GlobalTensor",
    "LocalTensor",
    "MxTensor",
    "PackedTensor",
    "RoundMode",
    "ScaledTensor",
    "TensorSpec",
    "cast",
    "get_arch",
    "pack",
    "quantize_mx",
    "vec",
]
