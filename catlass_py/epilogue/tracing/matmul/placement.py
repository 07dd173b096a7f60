"""Makes the nodes of a matmul's graph from legal expressions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from types import MappingProxyType

from catlass_py._support.order import in_order
from catlass_py.epilogue import nodes
from catlass_py.epilogue.contract import VisitorImpl
from catlass_py.epilogue.graph.folding import Wired
from catlass_py.epilogue.tracing.chip.generated_ops import Copy
from catlass_py.epilogue.tracing.language.expressions import (
    Cast,
    Compute,
    Expr,
    Input,
)
from catlass_py.epilogue.tracing.matmul.outputs import Write

_LOADS = MappingProxyType(
    {
        (kind.index_map.has_rows, bool(kind.index_map.stride)): kind
        for kind in (
            nodes.VisitorAuxLoad,
            nodes.VisitorRowBroadcast,
            nodes.VisitorColBroadcast,
            nodes.VisitorScalarBroadcast,
        )
    }
)


def place(writes: Sequence[Write], names: Sequence[str], acc: str, width: int) -> dict[int, Wired]:
    """A node for each expression and each write, numbered so that inputs come before readers.

    `names` are those of the outputs, `acc` is the input that is the accumulator, and `width` is
    that of the result.
    """
    members: dict[int, Wired] = {}

    def add(node: VisitorImpl, *operands: int) -> int:
        members[len(members)] = Wired(node, operands)
        return len(members) - 1

    writes_of = defaultdict(list)
    for write in writes:
        writes_of[write.value].append(write)
    placed: dict[Expr, int] = {}
    for expr in in_order(writes_of):
        last = add(_node(expr, acc, width), *(placed[each] for each in expr.operands))
        stores = [write for write in writes_of.get(expr, ()) if not write.reduce]
        if stores and isinstance(expr.op, Input):
            # The next load could overwrite a leaf's buffer while it is being stored.
            last = add(nodes.VisitorCompute(Copy(), expr.dtype), last)
        for store in stores:
            name = names[store.output]
            last = add(nodes.VisitorAuxStore(expr.dtype, name=name, half=store.half), last)
        # Readers take the value through its stores, which so lie on the way to the root.
        placed[expr] = last
        for output, _, _, reduce in writes_of.get(expr, ()):
            if reduce:
                op, axis, keepdims = reduce
                name = names[output]
                last = add(
                    nodes.VisitorReduce(op, expr.dtype, axis, keepdims=keepdims, name=name), last
                )
    return members


def _node(expr: Expr, acc: str, width: int) -> VisitorImpl:
    match expr.op:
        case Compute(op):
            return nodes.VisitorCompute(op, expr.dtype)
        case Cast(to, mode, saturate):
            return nodes.VisitorCast(to, expr.operands[0].dtype, mode, saturate=saturate)
    assert isinstance(expr.op, Input)
    name, half, _ = expr.op
    if name == acc:
        return nodes.VisitorAccLoad(expr.dtype, half=half)
    rows, cols = (1, 1, *expr.shape)[-2:]
    return _LOADS[rows != 1, cols == width](expr.dtype, name=name, half=half)
