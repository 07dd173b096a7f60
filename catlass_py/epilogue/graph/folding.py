"""Folds chains of ops into one that works in place on `dst`, so that they share a buffer."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import attrs
from typing_extensions import Self

from catlass_py._support.limits import MAX_STEPS
from catlass_py.device import vec
from catlass_py.device.commands import issue
from catlass_py.device.formats import Number, as_element_type
from catlass_py.device.tensors import LocalTensor
from catlass_py.epilogue.compute.compute_fn import ComputeFn, rehearse
from catlass_py.epilogue.compute.program import Program, record
from catlass_py.epilogue.compute.scalar import Scalar
from catlass_py.epilogue.contract import VisitorImpl, statement_of
from catlass_py.epilogue.graph.building import build_graph
from catlass_py.epilogue.graph.graph import Graph
from catlass_py.epilogue.graph.visitors import TopologicalVisitor, Visitor
from catlass_py.epilogue.meaning.flattening import only_apply
from catlass_py.epilogue.meaning.forms import Apply
from catlass_py.epilogue.nodes import VisitorCompute
from catlass_py.errors import ArgumentError, GraphError

_LINKS_IN_A_NAME = 5


class Link(NamedTuple):
    """One op of a chain."""

    op: ComputeFn
    sources: tuple[int | None, ...]
    """For each of its inputs, which input of the chain it is; None for the result so far."""


@attrs.frozen
class Chain(ComputeFn):
    """Ops that run one after another on one `dst`. An input that no link reads is ignored."""

    links: tuple[Link, ...]

    def __call__(self, dst: LocalTensor, compute_length: int, *inputs: LocalTensor) -> None:
        for index, (op, sources) in enumerate(self.links):
            # Recorded alone, an op meets every rule under its own name.
            program = record(op, dst.dtype, len(sources))
            if not _may_be_dst(program, [at for at, each in enumerate(sources) if each is None]):
                raise GraphError(
                    f"{op} was folded to work in place, but with these scalars its input cannot "
                    "lie in dst. Pass fold=False."
                )
            if index:
                vec.pipe_barrier()
            buffers = [dst if source is None else inputs[source] for source in sources]
            for command in program.on(dst, buffers, compute_length):
                issue(command)

    @property
    def scalars(self) -> tuple[Number | Scalar, ...]:
        """Those of its ops, in order."""
        return tuple(scalar for link in self.links for scalar in link.op.scalars)

    def with_scalars(self, scalars: Sequence[Number | Scalar]) -> Self:
        """A copy with other values for the first of its `scalars`."""
        rest = iter(scalars)
        links = tuple(
            Link(op.with_scalars(list(itertools.islice(rest, len(op.scalars)))), sources)
            for op, sources in self.links
        )
        if next(rest, None) is not None:
            room = len(self.scalars)
            raise ArgumentError(f"{self} has room for {room} scalars, got {len(scalars)}.")
        return attrs.evolve(self, links=links)

    def __str__(self) -> str:
        if len(self.links) <= _LINKS_IN_A_NAME:
            return " -> ".join(str(link.op) for link in self.links)
        first, second, *middle, last = self.links
        return f"{first.op} -> {second.op} -> {len(middle)} more -> {last.op}"


def _may_be_dst(program: Program, positions: Iterable[int]) -> bool:
    """Whether the inputs at `positions` may lie in `dst`, which the first step overwrites."""
    first, *later = program.steps
    needed = [operand for step in later for operand in step.operands]
    needed += [
        each for at, each in enumerate(first.operands) if not first.instruction.may_overwrite(at)
    ]
    return all(program.inputs[position] not in needed for position in positions)


@attrs.define
class _OpenChain:
    """A chain that may still grow at its end."""

    links: list[Link] = attrs.field(factory=list)
    inputs: dict[int, int] = attrs.field(factory=dict)
    """The position of each member that it reads."""
    commands: int = 0

    def add(self, op: ComputeFn, operands: Sequence[int], so_far: int | None, size: int) -> None:
        sources = (
            None if each == so_far else self.inputs.setdefault(each, len(self.inputs))
            for each in operands
        )
        self.links.append(Link(op, tuple(sources)))
        self.commands += size


class Wired(NamedTuple):
    """A node, and the members whose outputs it takes."""

    node: VisitorImpl
    operands: tuple[int, ...]


def fold_members(members: Mapping[int, Wired], order: Sequence[int]) -> dict[int, Wired]:
    """`members` with each chain in the place of its last op. `order` has inputs before readers."""
    readers = defaultdict(set)
    for member in order:
        for operand in members[member].operands:
            readers[operand].add(member)
    folded = dict(members)
    chains: dict[int, _OpenChain] = {}
    for member in order:
        node, operands = members[member]
        # A name is how a call reaches the scalars of one op, so that op stays a node.
        if node.name or not operands or (form := _only_apply(node, len(operands))) is None:
            continue
        if not (program := rehearse(form.op, form.dtype, len(operands))):
            continue
        size = len(program.commands) + 1
        candidates = (
            operand
            for operand in operands
            if operand in chains
            and len(readers[operand]) == 1
            and chains[operand].commands + size <= MAX_STEPS
            and _may_be_dst(program, [at for at, each in enumerate(operands) if each == operand])
        )
        if (previous := next(candidates, None)) is None:
            chains[member] = _OpenChain()
        else:
            chains[member] = chains.pop(previous)
            del folded[previous]
        chains[member].add(form.op, operands, previous, size)
    for member, chain in chains.items():
        if len(chain.links) > 1:
            node = VisitorCompute(Chain(tuple(chain.links)), members[member].node.element_output)
            folded[member] = Wired(node, tuple(chain.inputs))
    return folded


def _only_apply(node: VisitorImpl, count: int) -> Apply | None:
    statement = statement_of(node, 0)
    is_plain = statement.holds and not statement.has_own_stages and not statement.fields
    has_one_type = set(map(as_element_type, node.get_input_types(count))) == {statement.dtype}
    return only_apply(statement, count) if is_plain and has_one_type else None


def fold_chains(graph: Graph) -> Graph:
    """The same values, bit for bit, from fewer buffers.

    The result is one topological list, in which the nodes that remain keep their member order.
    """
    members = dict(enumerate(map(Wired, graph.nodes, graph.operands)))
    folded = fold_members(members, graph.order)
    if len(folded) == len(members):
        return graph
    number = {member: index for index, member in enumerate(folded)}
    ignored = _ignored_inputs(graph)
    edges = [ignored.get(member, operands) for member, (_, operands) in folded.items()]
    ops = [
        _ignoring_inputs(node) if member in ignored else node
        for member, (node, _) in folded.items()
    ]
    visitor = TopologicalVisitor([[number[each] for each in edge] for edge in edges], *ops)
    outputs = (
        each._replace(targets=tuple(x._replace(member=number[x.member]) for x in each.targets))
        for each in graph.outputs
    )
    return attrs.evolve(
        build_graph(visitor, graph.meaning.n * graph.b_panels, gated=graph.b_panels > 1),
        outputs=tuple(outputs),
        returns_tuple=graph.returns_tuple,
        captured=graph.captured,
    )


def _ignored_inputs(graph: Graph) -> dict[int, tuple[int, ...]]:
    """Hangs each node that runs without being read on the next leaf, so that it still runs."""
    read = {operand for operands in graph.operands for operand in operands}
    hung: dict[int, tuple[int, ...]] = {}
    waiting: list[int] = []
    for member in graph.order:
        if waiting and not graph.operands[member]:
            hung[member], waiting = tuple(waiting), []
        if member not in read:
            waiting.append(member)
    return hung


def _ignoring_inputs(leaf: VisitorImpl) -> Visitor:
    """A nested list discards its inputs, whatever the node within it would make of them."""
    return TopologicalVisitor([[]], leaf)
