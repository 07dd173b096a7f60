"""One plain 2-D matmul of a call, as the fast engine takes it."""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

from catlass_py.device.formats import Array
from catlass_py.device.mx import MxTensor

Matrix: TypeAlias = Array | MxTensor


class Segment(NamedTuple):
    """A batch item or a group: views of the caller's arrays, with any strides.

    The loop's first `b_panels` slots are the accumulator: columns [0, N) of `a @ b`, then for a
    gated epilogue columns [N, 2N). `tensors` fills the slots after them.
    """

    a: Matrix
    """(rows, K)"""
    b: Matrix
    """(K, b_panels * N)"""
    tensors: tuple[Array, ...]
    """Each is (rows or 1, N or 1). Segments may share the running result of a reduction."""
