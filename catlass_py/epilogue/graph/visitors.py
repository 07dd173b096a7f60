"""The two ways to write a graph by hand: a tree, and a list with edges."""

from __future__ import annotations

import graphlib
import itertools
import numbers
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import attrs

from catlass_py._support.limits import MAX_NODES
from catlass_py.epilogue.contract import VisitorImpl
from catlass_py.errors import GraphError


@attrs.frozen(eq=False, init=False, repr=False)
class Composite:
    """A graph of members, each a node or another graph."""

    members: tuple[Visitor, ...]
    """In member order, which governs arguments, UB and workspace."""
    size: int
    """The number of nodes, nested ones included."""

    def __init__(self, members: tuple[Visitor, ...]) -> None:
        object.__setattr__(self, "members", members)
        object.__setattr__(self, "size", _total_size(type(self).__name__, members))

    def placed(self, first: int) -> Iterator[tuple[Visitor, int]]:
        """Each member with the number of its first node, if this graph's is `first`."""
        starts = itertools.accumulate(map(_size, self.members), initial=first)
        return zip(self.members, starts, strict=False)

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickle and deepcopy recurse, so they are given a flat list, innermost members first.
        entries: list[VisitorImpl | _Joint] = []
        stack: list[Visitor] = [self]
        while stack:
            member = stack.pop()
            if isinstance(member, Composite):
                entries.append(_Joint(type(member), len(member.members), vars(member)))
                stack += member.members
            else:
                entries.append(member)
        return _assemble, (entries[::-1],)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.size} nodes>"


Visitor: TypeAlias = VisitorImpl | Composite


class _Joint(NamedTuple):
    """A graph without its members, which are the last `arity` that were assembled."""

    kind: type[Composite]
    arity: int
    attributes: dict[str, Any]


def _assemble(entries: Sequence[VisitorImpl | _Joint]) -> Visitor:
    done: list[Visitor] = []
    for entry in entries:
        if not isinstance(entry, _Joint):
            done.append(entry)
            continue
        graph = object.__new__(entry.kind)
        Composite.__init__(graph, tuple(done[-entry.arity :]))
        vars(graph).update(entry.attributes)
        done[-entry.arity :] = [graph]
    return done[0]


def _size(visitor: Visitor) -> int:
    return visitor.size if isinstance(visitor, Composite) else 1


def _total_size(kind: str, members: Sequence[Visitor]) -> int:
    for member in members:
        if not isinstance(member, (VisitorImpl, Composite)):
            raise GraphError(
                f"The members of a {kind} are nodes or graphs, got {member!r}. "
                "An op goes in a node: VisitorCompute(op, dtype)."
            )
    size = sum(map(_size, members))
    if size > MAX_NODES:
        raise GraphError(f"A graph of {size} nodes is past the limit of {MAX_NODES}.", nodes=size)
    return size


class TreeVisitor(Composite):
    """`parent` applied to the outputs of `children`. Its member order is children, then parent.

    Nothing is shared: a subtree written twice takes UB twice and runs twice. When a tree is given
    inputs, each of its children gets them all.
    """

    def __init__(self, parent: Visitor, *children: Visitor) -> None:
        super().__init__((*children, parent))


class TopologicalVisitor(Composite):
    """A list of ops in which `edges[i]` names the inputs of `ops[i]`. The last op is the root.

    An op runs once however often it is used. One that the root cannot reach never runs, but still
    takes its UB and its arguments.
    """

    edges: tuple[tuple[int, ...], ...]

    def __init__(self, edges: Iterable[Iterable[int]], *ops: Visitor) -> None:
        super().__init__(ops)
        object.__setattr__(self, "edges", _checked_edges(edges, len(ops)))


def _checked_edges(edges: Iterable[Iterable[int]], count: int) -> tuple[tuple[int, ...], ...]:
    try:
        lists = tuple(tuple(inputs) for inputs in edges)
    except TypeError:
        raise GraphError(
            f"edges must hold a list of input indices for each op, got {edges!r}."
        ) from None
    if not count or len(lists) != count:
        raise GraphError(
            "A TopologicalVisitor needs at least one op, and one list of inputs for each: "
            f"got {count} ops and {len(lists)} lists."
        )
    for op, inputs in enumerate(lists):
        for index in inputs:
            if not isinstance(index, numbers.Integral) or not 0 <= index < count:
                raise GraphError(f"Op {op} takes input {index!r}; the ops are 0 to {count - 1}.")
    try:
        graphlib.TopologicalSorter(dict(enumerate(lists))).prepare()
    except graphlib.CycleError as error:
        cycle = tuple(error.args[1])
        path = " -> ".join(map(str, cycle))
        raise GraphError(f"The edges form a cycle: {path}.", cycle=cycle, rule="H8") from None
    return tuple(tuple(map(int, inputs)) for inputs in lists)
