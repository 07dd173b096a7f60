"""The one form of an epilogue: an ordered list of nodes with operand tuples."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import attrs

from catlass_py.device.formats import Array, DType, Number
from catlass_py.epilogue.compute.compute_fn import bind, scalar_names
from catlass_py.epilogue.compute.program import Program
from catlass_py.epilogue.contract import VisitorImpl
from catlass_py.epilogue.graph.visitors import Visitor
from catlass_py.epilogue.nodes import BUILT_IN, VisitorCompute
from catlass_py.epilogue.nodes.base import TypedNode


class Output(NamedTuple):
    """One result of a call, and the node that writes it: two, if each writes a half."""

    name: str | None
    members: tuple[int, ...]


@attrs.frozen(eq=False)
class Graph:
    """What a tree, a topological list or a traced function becomes.

    A node's number, its *member*, is its place in CATLASS's member order.
    """

    visitor: Visitor
    """The nesting as it was written, which the C++ type and the nested arguments follow."""
    nodes: tuple[VisitorImpl, ...]
    types: tuple[DType, ...]
    """The type that each node returns."""
    operands: tuple[tuple[int, ...], ...]
    """For each node, the members whose outputs it takes."""
    order: tuple[int, ...]
    """The members that run, in visit order. The last is the root."""
    outputs: tuple[Output, ...]
    """In the order in which a call returns them."""
    returns_tuple: bool
    captured: Mapping[str, Array | Number] = attrs.field(factory=dict, repr=False)
    """Arguments that a traced function brings along: its defaults, and arrays it closed over."""

    @property
    def b_panels(self) -> int:
        """2 for a gated epilogue, whose result is half as wide as the accumulator."""
        halves = (node.half for node in self.nodes if isinstance(node, TypedNode))
        return 2 if any(half is not None for half in halves) else 1

    @property
    def has_own_nodes(self) -> bool:
        """Whether a user's node runs, so that only a walk tile by tile can follow it."""
        return any(type(node) not in BUILT_IN for node in self.nodes)

    @property
    def scalar_names(self) -> tuple[str, ...]:
        """The arguments that `Scalar` fields stand for."""
        ops = (node.op for node in self.nodes if isinstance(node, VisitorCompute))
        return tuple(dict.fromkeys(name for op in ops for name in scalar_names(op)))

    def label(self, member: int) -> str:
        """The node as messages name it."""
        return f"node {member} ({self.nodes[member]})"

    def programs(self) -> Iterator[tuple[int, Program]]:
        """The record of each op that runs. The graph must be bound."""
        for member in self.order:
            node = self.nodes[member]
            if isinstance(node, VisitorCompute):
                yield member, node.get_program(len(self.operands[member]))

    def bind(
        self, values: Mapping[str, Number], overrides: Mapping[int, Sequence[Number]] | None = None
    ) -> Graph:
        """The graph with numbers in every op: `overrides` by member, then `values` by name."""
        nodes = list(self.nodes)
        for member, node in enumerate(nodes):
            if isinstance(node, VisitorCompute):
                override = overrides.get(member) if overrides else None
                op = bind(node.op.with_scalars(override) if override else node.op, values)
                # A new node records its op afresh, which may have changed since the last plan.
                nodes[member] = attrs.evolve(node, op=op)
        return attrs.evolve(self, nodes=tuple(nodes))

    def __len__(self) -> int:
        return len(self.nodes)
