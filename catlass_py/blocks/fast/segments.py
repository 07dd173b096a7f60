"""Cuts a batched or grouped call into plain 2-D matmuls."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from catlass_py.blocks.fast.stack import Segment, Stack
from catlass_py.device.cube import EXACT_INT8_DEPTH
from catlass_py.device.formats import Array
from catlass_py.host.inputs import batch_item

_BUNDLE_ELEMENTS = 512 * 1024
_FEWEST_IN_A_BUNDLE = 8


def segments_of(stack: Stack, *, sums_down: bool) -> list[Segment]:
    """`sums_down` tells whether a slot is the running result of a reduction over rows."""
    if stack.batch and not sums_down and _can_bundle(stack, stack.a.shape[-2]):
        stack = _as_groups(stack) or stack
    a, b, slots, batch, groups = stack
    if groups is not None:
        return list(_by_group(stack, groups))
    if not batch:
        return [Segment(a, b, tuple(slots))]
    return [
        Segment(batch_item(a, at), batch_item(b, at), tuple(batch_item(t, at) for t in slots))
        for at in np.ndindex(*batch)
    ]


def segments_along_k(stack: Stack, runs: Sequence[slice]) -> list[Segment]:
    """Each item of the one batch axis multiplies its own run of K."""
    a, b, slots = stack[:3]
    return [
        Segment(a[:, ks], b[ks], tuple(batch_item(tensor, (group,)) for tensor in slots))
        for group, ks in enumerate(runs)
    ]


def _elements(stack: Stack, rows: int) -> int:
    """Of the operands and the accumulator of an item."""
    k, n = stack.b.shape[-2:]
    return rows * (k + n) + k * n


def _can_bundle(stack: Stack, rows: int) -> bool:
    """Whether Python would take longer over such an item than BLAS does."""
    is_plain = isinstance(stack.a, np.ndarray) and isinstance(stack.b, np.ndarray)
    is_plain = is_plain and 0 < stack.b.shape[-2] <= EXACT_INT8_DEPTH
    return is_plain and _elements(stack, rows) <= _BUNDLE_ELEMENTS // _FEWEST_IN_A_BUNDLE


def _as_groups(stack: Stack) -> Stack | None:
    """A batch as groups of equal height, if that takes no copy."""
    a, b, slots, batch, _ = stack
    assert isinstance(a, np.ndarray)
    assert isinstance(b, np.ndarray)
    items, m = math.prod(batch), a.shape[-2]
    arrays = []
    for place, array in enumerate((a, b, *slots)):
        is_b = place == 1
        if place > 1 and array.shape[:-1] == (1,):
            arrays.append(array)
        elif array.shape[:-2] == batch and (array.flags.c_contiguous or (is_b and len(batch) == 1)):
            rows, cols = array.shape[-2:]
            arrays.append(
                array.reshape((items, rows, cols) if is_b or rows != m else (items * m, cols))
            )
        else:
            return None
    return Stack(arrays[0], arrays[1], arrays[2:], groups=(m,) * items)


def _by_group(stack: Stack, groups: Sequence[int]) -> Iterator[Segment]:
    a, b, slots = stack[:3]
    first = 0
    for items in _bundles(stack, groups):
        counts = groups[items]
        rows = slice(first, first := first + sum(counts))
        if rows.stop > rows.start:
            key = items if len(counts) > 1 else items.start
            own = (
                (t[key] if len(t) > 1 else t[0]) if t.ndim == 3 else t if len(t) == 1 else t[rows]
                for t in slots
            )
            yield Segment(a[rows], b[key], tuple(own), groups=counts if len(counts) > 1 else None)


def _bundles(stack: Stack, groups: Sequence[int]) -> Iterator[slice]:
    """Runs of small groups that stay in cache together, and the other groups one by one."""
    sizes = {
        rows: _elements(stack, rows) if _can_bundle(stack, rows) else _BUNDLE_ELEMENTS
        for rows in set(groups)
    }
    start = size = 0
    for group, rows in enumerate(groups):
        size += sizes[rows]
        if size > _BUNDLE_ELEMENTS and group > start:
            yield slice(start, group)
            start, size = group, sizes[rows]
    yield slice(start, len(groups))


def as_one_matrix(stack: Stack, along_rows: Sequence[bool]) -> Stack:
    """A batch as one tall problem, if every item shares B: that is then read only once.

    `along_rows` tells which of the tensors have a row for each row of A.
    """
    a, b, slots, batch, _ = stack
    if not isinstance(a, np.ndarray) or b.ndim > 2:
        return stack
    stacked = []
    for tensor, has_rows in zip((a, *slots), (True, *along_rows), strict=True):
        if has_rows and tensor.shape[:-2] == batch and _has_even_rows(tensor):
            stacked.append(tensor.reshape(math.prod(tensor.shape[:-1]), tensor.shape[-1]))
        elif not has_rows and tensor.ndim == 2:
            stacked.append(tensor)
        else:
            return stack
    return Stack(stacked[0], b, stacked[1:])


def _has_even_rows(tensor: Array) -> bool:
    """Whether its rows lie evenly apart through all items, so that joining them copies nothing."""
    axes = [pair for pair in zip(tensor.shape[:-1], tensor.strides, strict=False) if pair[0] > 1]
    return all(outer == extent * inner for (_, outer), (extent, inner) in itertools.pairwise(axes))
