"""Cuts a batched or grouped call into plain 2-D matmuls."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeVar

import numpy as np

from catlass_py.blocks.plan import Plan
from catlass_py.blocks.segment import Matrix, Segment, Stack
from catlass_py.device.formats import Array
from catlass_py.device.mx import MxTensor
from catlass_py.epilogue.contract import VisitorImpl
from catlass_py.epilogue.nodes import VisitorColBroadcast, VisitorReduce
from catlass_py.epilogue.nodes.base import TensorNode

Tensor = TypeVar("Tensor", bound=Matrix)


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


def segments_of(stack: Stack) -> list[Segment]:
    a, b, slots, batch, groups, accumulator = stack
    if groups is not None:
        return list(_by_group(groups, a, b, slots))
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


def _by_group(
    groups: Sequence[int], a: Matrix, b: Matrix, slots: Sequence[Array]
) -> Iterator[Segment]:
    first = 0
    for group, count in enumerate(groups):
        rows = slice(first, first + count)
        first += count
        if count:
            own = (
                batch_item(t, (group,)) if t.ndim == 3 else t if len(t) == 1 else t[rows]
                for t in slots
            )
            yield Segment(a[rows], b[group], tuple(own))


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
