"""Compose, check and run CATLASS matmul epilogues and schedulers on a CPU."""

from importlib import import_module
from typing import TYPE_CHECKING

from catlass_py._version import __version__

if TYPE_CHECKING:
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

# These load on first use, because the command cannot handle Ctrl-C until this file has run.
_HOMES = {
    **dict.fromkeys(["Gemm", "GroupedGemm", "Plan"], "blocks"),
    **dict.fromkeys(["Ascend950", "Ascend960DT", "Ascend960PR", "AtlasA2"], "device"),
    **dict.fromkeys(["TensorSpec", "get_arch"], "device"),
    "fn": "epilogue",
    "fuse": "epilogue.tracing",
    "to_torch": "host.to_torch",
}

if not TYPE_CHECKING:  # A checker would accept any misspelt name.

    def __getattr__(name):
        if name in _HOMES:
            return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
        if name in ("blocks", "codegen", "device", "epilogue", "errors", "host", "scheduler"):
            return import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return sorted({*globals(), *__all__})
