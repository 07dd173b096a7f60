"""Cuts a batched or grouped call into plain 2-D matmuls."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeVar

import numpy as np

from catlass_py.blocks.fast.blas.multiplier import EXACT_INT8_DEPTH
from catlass_py.blocks.fast.stack import Matrix, Segment, Stack
from catlass_py.blocks.plan.plan import Plan
from catlass_py.device.formats import Array
from catlass_py.device.mx import MxTensor
from catlass_py.epilogue.contract import VisitorImpl
from catlass_py.epilogue.nodes import VisitorColBroadcast, VisitorReduce
from catlass_py.epilogue.nodes.base import TensorNode

Tensor = TypeVar("Tensor", bound=Matrix)

_BUNDLE_ELEMENTS = 512 * 1024
_FEWEST_IN_A_BUNDLE = 8
_MOST_ITEMS = 16 * 1024  # Of a batch at a time: the engines keep a record of each.


def as_2d(node: VisitorImpl, array: Array) -> Array:
    """A node's input with at least two axes: a vector is a row, except for a column node."""
    if array.ndim >= 2:
        return array
    if array.ndim == 0:
        return array.reshape(1, 1)
    return array[:, None] if isinstance(node, VisitorColBroadcast) else array[None]


def batch_item(tensor: Tensor, index: tuple[int, ...]) -> Tensor:
    """The matrix at `index` of the batch, along axes that the tensor may broadcast or lack."""
    extents = tensor.shape[:-2]
    if not index or not extents:
        return tensor
    own = index[len(index) - len(extents) :]
    item: Tensor = tensor[  # type: ignore[assignment]
        tuple(at if extent > 1 else 0 for at, extent in zip(own, extents, strict=True))
    ]
    return item


def stack_of(
    plan: Plan,
    a: Matrix,
    b: Matrix,
    tensors: Mapping[int, Array],
    members: Sequence[int],
    accumulator: Array | None = None,
) -> Stack:
    """The work of a call, with the tensors of `members` in that order."""
    nodes = [plan.graph.nodes[member] for member in members]
    slots = [tensors[member] for member in members]
    batch = plan.batch
    if batch and accumulator is None and (stacked := _stack_rows(plan, a, b, nodes, slots)):
        (a, *slots), batch = stacked, ()
    if plan.operands.b_panels > 1:
        slots = [_half(node, slot, plan.n) for node, slot in zip(nodes, slots, strict=True)]
    return Stack(a, b, slots, batch, plan.schedule.groups, accumulator)


def parts_of(stack: Stack) -> list[Stack]:
    """A long batch as several shorter ones."""
    a, b, slots, batch, _, accumulator = stack
    if math.prod(batch) <= _MOST_ITEMS:
        return [stack]
    steps, room = [], _MOST_ITEMS
    for extent in reversed(batch):
        steps.append(min(extent, room))
        room //= steps[-1]
    by_axis = [
        [slice(start, min(start + step, extent)) for start in range(0, extent, step)]
        for extent, step in zip(batch, reversed(steps), strict=True)
    ]
    return [
        Stack(
            _batch_part(a, spans),
            _batch_part(b, spans),
            [_batch_part(slot, spans) for slot in slots],
            tuple(span.stop - span.start for span in spans),
            accumulator=None if accumulator is None else _batch_part(accumulator, spans),
        )
        for spans in itertools.product(*by_axis)
    ]


def _batch_part(tensor: Tensor, spans: Sequence[slice]) -> Tensor:
    extents = tensor.shape[:-2]
    own = zip(spans[len(spans) - len(extents) :], extents, strict=True)
    part: Tensor = tensor[  # type: ignore[assignment]
        tuple(span if extent > 1 else slice(None) for span, extent in own)
    ]
    return part


def segments_of(stack: Stack, *, sums_down: bool) -> list[Segment]:
    """`sums_down` tells whether a slot is the running result of a reduction over rows."""
    if stack.batch and not sums_down and _can_bundle(stack, stack.a.shape[-2]):
        stack = _as_groups(stack) or stack
    a, b, slots, batch, groups, accumulator = stack
    if groups is not None:
        return list(_by_group(stack, groups))
    if not batch:
        return [Segment(a, b, tuple(slots), accumulator)]
    return [
        Segment(
            batch_item(a, at),
            batch_item(b, at),
            tuple(batch_item(t, at) for t in slots),
            None if accumulator is None else batch_item(accumulator, at),
        )
        for at in np.ndindex(*batch)
    ]


def _half(node: VisitorImpl, tensor: Array, n: int) -> Array:
    if isinstance(node, TensorNode) and node.half is not None:
        return tensor[..., node.half * n : (node.half + 1) * n]
    return tensor


def _elements(stack: Stack, rows: int) -> int:
    """Of the operands and the accumulator of an item."""
    k, n = stack.b.shape[-2:]
    return rows * (k + n) + k * n


def _can_bundle(stack: Stack, rows: int) -> bool:
    """Whether Python would take longer over such an item than BLAS does."""
    is_plain = not isinstance(stack.b, MxTensor) and 0 < stack.b.shape[-2] <= EXACT_INT8_DEPTH
    return is_plain and _elements(stack, rows) <= _BUNDLE_ELEMENTS // _FEWEST_IN_A_BUNDLE


def _as_groups(stack: Stack) -> Stack | None:
    """A batch as groups of equal height, if that takes no copy."""
    a, b, slots, batch, _, _ = stack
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


def _stack_rows(
    plan: Plan, a: Matrix, b: Matrix, nodes: Sequence[VisitorImpl], slots: Sequence[Array]
) -> list[Array] | None:
    """A and the slots as one tall problem, if every item shares B: it is then read only once."""
    if isinstance(a, MxTensor) or b.ndim > 2:
        return None
    along_rows = [
        node.axis != 0 if isinstance(node, VisitorReduce) else getattr(node, "spans", (True,))[0]
        for node in nodes
    ]
    stacked = []
    for tensor, has_rows in zip((a, *slots), (True, *along_rows), strict=True):
        if has_rows and tensor.shape[:-2] == plan.batch and tensor.flags.c_contiguous:
            stacked.append(tensor.reshape(math.prod(tensor.shape[:-1]), tensor.shape[-1]))
        elif not has_rows and tensor.ndim == 2:
            stacked.append(tensor)
        else:
            return None
    return stacked
