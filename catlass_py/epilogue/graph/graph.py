"""The one form of an epilogue: an ordered list of nodes with operand tuples."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import attrs

from catlass_py.device.arch import Arch
from catlass_py.device.formats import Array, DType, Format, Number
from catlass_py.epilogue.compute.compute_fn import ComputeFn, bind, scalar_names, with_fields
from catlass_py.epilogue.compute.cpp_fn import on_chip
from catlass_py.epilogue.contract import VisitorImpl
from catlass_py.epilogue.graph.visitors import Visitor
from catlass_py.epilogue.meaning.forms import Write
from catlass_py.epilogue.meaning.maps import ColumnNumbers, Source
from catlass_py.epilogue.meaning.meaning import Meaning
from catlass_py.epilogue.nodes import VisitorCompute


class Output(NamedTuple):
    """One result of a call, and the arguments of the nodes that write it or its parts."""

    name: str | None
    targets: tuple[Source, ...]
    shape: tuple[int, ...] | None = None
    """With its batch axes, where a traced function has settled it."""
    mx: Format | None = None
    """If it holds the codes of an `MxTensor`, whose scales are the next output."""

    @property
    def members(self) -> tuple[int, ...]:
        return tuple(target.member for target in self.targets)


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
    meaning: Meaning
    unbound: Meaning = attrs.field(repr=False)
    """The same, with each `Scalar` as it was before `bind`."""
    values: tuple[int, ...]
    """For each node, the form whose value it returns."""
    outputs: tuple[Output, ...]
    """In the order in which a call returns them."""
    returns_tuple: bool
    captured: Mapping[str, Array | Number] = attrs.field(factory=dict, repr=False)
    """Arguments that a traced function brings along: its defaults, and arrays it closed over."""
    column_numbers: tuple[tuple[str, ColumnNumbers], ...] = attrs.field(default=(), repr=False)
    """The inputs, by name, with which a traced function picks columns."""

    @property
    def b_panels(self) -> int:
        """2 for a gated epilogue, whose result is half as wide as the accumulator."""
        return self.meaning.b_panels

    @property
    def scalar_names(self) -> tuple[str, ...]:
        """The arguments that `Scalar` fields stand for."""
        ops = (node.op for node in self.nodes if isinstance(node, VisitorCompute))
        names = (*(name for op in ops for name in scalar_names(op)), *self.meaning.scalar_names)
        return tuple(name for name in dict.fromkeys(names) if name not in self.meaning.numbers)

    def label(self, member: int) -> str:
        """The node as messages name it."""
        return f"node {member} ({self.nodes[member]})"

    def write_of(self, output: Output) -> Write | None:
        """The write of an output, or of its first part. None if only an opaque node knows it."""
        write = self.meaning.writes.get(output.targets[0])
        # What an opaque node inherits has no operand. Of that, only a running result still counts.
        return write if write and (write.operands or write.reduces) else None

    def overridden(self, overrides: Mapping[int, Sequence[Number]]) -> Graph:
        """The graph with other scalars in the ops of those members."""
        return self._with_ops(
            lambda at, op: op.with_scalars(overrides[at]) if at in overrides else op
        )

    def bind(self, values: Mapping[str, Number]) -> Graph:
        """The graph with a number in place of each `Scalar`."""
        return self._with_ops(lambda _, op: bind(op, values))

    def on_chip(self, arch: Arch) -> Graph:
        """The graph with each C++ op as `arch` compiles it."""
        meaning = self.meaning.with_ops(lambda _, op: on_chip(op, arch))
        if all(new is old for new, old in zip(meaning.forms, self.meaning.forms, strict=True)):
            return self
        unbound = self.unbound.with_ops(lambda _, op: on_chip(op, arch))
        return attrs.evolve(self._with_ops(lambda _, op: on_chip(op, arch)), unbound=unbound)

    def _with_ops(self, change: Callable[[int, ComputeFn], ComputeFn]) -> Graph:
        nodes = tuple(
            with_fields(node, {"op": change(member, node.op)})
            if isinstance(node, VisitorCompute)
            else node
            for member, node in enumerate(self.nodes)
        )
        return attrs.evolve(self, nodes=nodes, meaning=self.meaning.with_ops(change))

    def __len__(self) -> int:
        return len(self.nodes)
