"""Choosing a backend, and compiling a `Loop` or a `Chain` with it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping

from catlass_py._support import extras
from catlass_py._support.validate import one_of
from catlass_py.codegen.chain import Chain, NumpyChain
from catlass_py.codegen.kernel import Kernel
from catlass_py.codegen.loop import Loop
from catlass_py.codegen.numpy_kernel import NumpyKernel
from catlass_py.device import reductions
from catlass_py.device.formats import Array, is_integer

__all__ = ["BACKENDS", "Kernel", "compile_chain", "compile_loop", "rank", "resolve_backend"]

BACKENDS = ("auto", "llvm", "numpy")
_KERNELS_KEPT = 256


def resolve_backend(backend: str) -> str:
    """`"llvm"` or `"numpy"`. `"auto"` takes llvm where llvmlite is installed."""
    name = one_of("backend", backend, BACKENDS)
    if name == "numpy":
        return name
    if extras.is_installed("llvmlite"):
        return "llvm"
    if name == "llvm":
        _require_llvmlite()
    return "numpy"


def _require_llvmlite() -> None:
    extras.require("llvmlite.binding", extra="jit", feature='backend="llvm"')


@functools.lru_cache(maxsize=_KERNELS_KEPT)
def compile_loop(loop: Loop, backend: str) -> Kernel:
    """The kernel that runs `loop`. Recent ones are kept, and an evicted one stays usable."""
    if resolve_backend(backend) == "numpy":
        return NumpyKernel(loop)
    _require_llvmlite()
    from catlass_py.codegen.llvm.loop.kernel import LlvmKernel

    return LlvmKernel(loop)


def compile_chain(chain: Chain, backend: str) -> Callable[[int, Mapping[int, Array]], None]:
    """A function that runs `chain` on a positive number of rows, given its memories by number."""
    if resolve_backend(backend) == "numpy":
        return NumpyChain(chain).run
    from catlass_py.codegen.llvm.loop.chain import LlvmChain

    return LlvmChain(chain, lambda loop: compile_loop(loop, backend)).run


def rank(op: str, values: Array, keep: int, backend: str) -> Array:
    """`reductions.rank`, in machine code where that is the quicker."""
    if backend == "llvm" and keep > 1 and not is_integer(values.dtype):
        from catlass_py.codegen.llvm.loop import ranking

        if keep <= ranking.MOST_KEPT:
            return ranking.best_places(values, keep)
    return reductions.rank(op, values, keep)
