"""Makes the nodes of a matmul's graph from legal expressions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from catlass_py._support.order import in_order
from catlass_py.epilogue import nodes
from catlass_py.epilogue.contract import VisitorImpl
from catlass_py.epilogue.graph.folding import Wired
from catlass_py.epilogue.nodes import traced
from catlass_py.epilogue.tracing.chip.generated_ops import Copy
from catlass_py.epilogue.tracing.language.expressions import Cast, Compute, Expr, Placed
from catlass_py.epilogue.tracing.matmul.outputs import Write

_COMPUTED = (traced.View, traced.RowReduce)


def place(writes: Sequence[Write]) -> dict[int, Wired]:
    """A node for each expression and each write, numbered so that inputs come before readers."""
    members: dict[int, Wired] = {}

    def add(node: VisitorImpl, *operands: int) -> int:
        members[len(members)] = Wired(node, operands)
        return len(members) - 1

    writes_of = defaultdict(list)
    for write in writes:
        writes_of[write.value].append(write)
    placed: dict[Expr, int] = {}
    for expr in in_order([*(each for write in writes for each in write.others), *writes_of]):
        last = add(_node(expr), *(placed[each] for each in expr.operands))
        stores = [write for write in writes_of.get(expr, ()) if not write.reduces]
        if stores and isinstance(expr.op, Placed) and not isinstance(expr.op.node, _COMPUTED):
            # The next load could overwrite a leaf's buffer while it is being stored.
            last = add(nodes.VisitorCompute(Copy(), expr.dtype), last)
        for store in stores:
            last = add(store.node, last, *(placed[each] for each in store.others))
        # Readers take the value through its stores, which so lie on the way to the root.
        placed[expr] = last
        for write in writes_of.get(expr, ()):
            if write.reduces:
                last = add(write.node, last)
    return members


def _node(expr: Expr) -> VisitorImpl:
    match expr.op:
        case Compute(op):
            return nodes.VisitorCompute(op, expr.dtype)
        case Cast(to, mode, saturate):
            return nodes.VisitorCast(to, expr.operands[0].dtype, mode, saturate=saturate)
    assert isinstance(expr.op, Placed)
    return expr.op.node
