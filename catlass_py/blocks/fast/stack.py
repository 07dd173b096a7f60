"""The arrays of a call as fast mode takes them: all at once, or as plain 2-D matmuls."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from catlass_py.device.formats import Array
from catlass_py.device.matrices import Matrix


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
    groups: Sequence[int] | None = None
    """For a *bundle* of small items, the rows of each.

    B is then (items, K, b_panels * N), and an input may be (items, 1, N or 1).
    """


class Stack(NamedTuple):
    """All segments of a call. Each array has the axes of `batch` first, or broadcasts over them.

    With `groups`, the rows of A are divided among them, and an array of three axes has one item
    for each.
    """

    a: Matrix
    b: Matrix
    tensors: Sequence[Array]
    batch: tuple[int, ...] = ()
    groups: tuple[int, ...] | None = None


class Launch(NamedTuple):
    """A run of machine code that `start` can repeat on the addresses of arrays that are alike."""

    addresses: Sequence[int]
    start: Callable[[Sequence[int]], None]
