"""What the library must know of an op that is written in C++."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from catlass_py.device.arch import Arch
from catlass_py.device.formats import DType
from catlass_py.epilogue.compute.compute_fn import ComputeFn

Files = tuple[tuple[Path, tuple[str | Path, ...]], ...]
"""Headers, the op's own first. Each is pieces of text, and between them those that it includes."""


class Shipped(NamedTuple):
    """What an export needs of such an op."""

    template: str
    """Its type for the element type `T`, as in `::Mine::Clamp<T>`."""
    fields: tuple[str, ...]
    """The C++ type of each scalar, which may be `T`."""
    files: Files


class CppFn(ComputeFn):
    """Unlike a Python op, it may take other steps on another chip, and has a source to export."""

    __slots__ = ()

    def on_chip(self, arch: Arch) -> CppFn:
        raise NotImplementedError

    def shipped(self, dtype: DType, input_count: int) -> Shipped:
        raise NotImplementedError


def on_chip(op: ComputeFn, arch: Arch) -> ComputeFn:
    """The op as `arch` compiles it."""
    return op.on_chip(arch) if isinstance(op, CppFn) else op
