"""Compose, check and run CATLASS matmul epilogues and schedulers on a CPU."""

from catlass_py._version import __version__
from catlass_py.blocks import Gemm, GroupedGemm, Plan
from catlass_py.device import Ascend950, Ascend960DT, Ascend960PR, AtlasA2, TensorSpec, get_arch
from catlass_py.epilogue import fn
from catlass_py.epilogue.tracing import fuse
from catlass_py.host.to_torch import to_torch

__all__ = [
    "Ascend950",
    "Ascend960DT",
    "Ascend960PR",
    "AtlasA2",
    "Gemm",
    "GroupedGemm",
    "Plan",
    "TensorSpec",
    "__version__",
    "fn",
    "fuse",
    "get_arch",
    "to_torch",
]
