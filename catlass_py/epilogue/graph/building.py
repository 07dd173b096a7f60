"""Flattens nested visitors into a `Graph`, and refuses what CATLASS would not compile."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from typing import TypeAlias

from catlass_py._support.limits import TWO_STEPS
from catlass_py._support.text import counted
from catlass_py.device.formats import DType, as_element_type
from catlass_py.epilogue.contract import VisitorImpl
from catlass_py.epilogue.graph.graph import Graph, Output
from catlass_py.epilogue.graph.visitors import Composite, TopologicalVisitor, Visitor
from catlass_py.epilogue.nodes import VisitorAccLoad, VisitorAuxStore, VisitorReduce
from catlass_py.errors import GraphError

# A request to visit a member: itself, the number of its first node, and its inputs.
_Request: TypeAlias = tuple[Visitor, int, tuple[int, ...]]
_Visit: TypeAlias = Generator[_Request, int, int]


def build_graph(visitor: Visitor) -> Graph:
    """The graph of a node, a tree or a topological list, with its types checked."""
    if not isinstance(visitor, (VisitorImpl, Composite)):
        raise GraphError(
            f"Expected a TreeVisitor, a TopologicalVisitor or a node, got {visitor!r}."
        )
    nodes = in_member_order(visitor)
    given = _visit_all(visitor)
    operands = [
        given[member] if member in given and _input_types(node, len(given[member])) else ()
        for member, node in enumerate(nodes)
    ]
    outputs = _outputs(nodes)
    graph = Graph(
        visitor=visitor,
        nodes=nodes,
        types=tuple(map(_output_type, nodes)),
        operands=tuple(operands),
        order=tuple(given),
        outputs=outputs,
        returns_tuple=len(outputs) != 1,
    )
    for member in graph.order:
        _check_inputs(graph, member)
    _check_feedback(graph)
    _check_halves(graph)
    return graph


def in_member_order(visitor: Visitor) -> tuple[VisitorImpl, ...]:
    nodes, stack = [], [visitor]
    while stack:
        member = stack.pop()
        if isinstance(member, Composite):
            stack.extend(reversed(member.members))
        else:
            nodes.append(member)
    return tuple(nodes)


def _visit_all(visitor: Visitor) -> dict[int, tuple[int, ...]]:
    """The inputs handed to each node that runs, in visit order.

    Visits are generators on an explicit stack, so nesting never meets the recursion limit.
    """
    given: dict[int, tuple[int, ...]] = {}

    def visit(member: Visitor, first: int, inputs: tuple[int, ...]) -> _Visit:
        if isinstance(member, TopologicalVisitor):
            return (yield from _visit_list(member, first))
        if isinstance(member, Composite):
            return (yield from _visit_tree(member, first, inputs))
        given[first] = inputs
        return first

    stack = [visit(visitor, 0, ())]
    result: int | None = None
    while stack:
        try:
            request = next(stack[-1]) if result is None else stack[-1].send(result)
        except StopIteration as finished:
            stack.pop()
            result = finished.value
        else:
            stack.append(visit(*request))
            result = None
    return given


def _visit_tree(tree: Composite, first: int, inputs: tuple[int, ...]) -> _Visit:
    *children, parent = tree.placed(first)
    outputs = []
    for child, start in children:
        outputs.append((yield child, start, inputs))
    return (yield (*parent, tuple(outputs)))


def _visit_list(graph: TopologicalVisitor, first: int) -> _Visit:
    placed = list(graph.placed(first))
    root = len(placed) - 1
    outputs: dict[int, int] = {}
    stack = [(root, iter(graph.edges[root]))]
    while stack:
        op, pending = stack[-1]
        needed = next((index for index in pending if index not in outputs), None)
        if needed is None:
            stack.pop()
            outputs[op] = yield (*placed[op], tuple(outputs[index] for index in graph.edges[op]))
        else:
            stack.append((needed, iter(graph.edges[needed])))
    return outputs[root]


def _output_type(node: VisitorImpl) -> DType:
    if not hasattr(node, "element_output"):
        raise GraphError(f"{node} must have element_output, the type of the buffer it returns.")
    if type(node).get_callbacks is VisitorImpl.get_callbacks:
        raise GraphError(f"{node} must define get_callbacks.")
    return as_element_type(node.element_output)


def _input_types(node: VisitorImpl, count: int) -> list[DType]:
    _output_type(node)
    return [as_element_type(dtype) for dtype in node.get_input_types(count)]


def _check_inputs(graph: Graph, member: int) -> None:
    operands = graph.operands[member]
    expected = _input_types(graph.nodes[member], len(operands))
    if len(expected) != len(operands):
        raise GraphError(
            f"In the graph, {graph.label(member)} takes {counted(len(expected), 'input')}, "
            f"got {len(operands)}."
        )
    for operand, dtype in zip(operands, expected, strict=True):
        if graph.types[operand] != dtype:
            raise GraphError(
                f"In the graph, {graph.label(member)} takes {dtype}, but {graph.label(operand)} "
                f'gives {graph.types[operand]}. Put VisitorCast("{dtype}", '
                f'"{graph.types[operand]}") between them.',
                expected=dtype,
                got=graph.types[operand],
            )


def _check_feedback(graph: Graph) -> None:
    reduced: set[int] = set()
    for member in graph.order:
        node, fed = graph.nodes[member], reduced.intersection(graph.operands[member])
        if fed and not isinstance(node, (VisitorAuxStore, VisitorReduce)):
            raise GraphError(f"In the graph, {graph.label(member)} uses a reduction. {TWO_STEPS}")
        if fed or isinstance(node, VisitorReduce):
            reduced.add(member)


def _check_halves(graph: Graph) -> None:
    if graph.b_panels == 1:
        return
    for member, node in enumerate(graph.nodes):
        if isinstance(node, VisitorAccLoad) and node.half is None:
            raise GraphError(f"In a gated graph, {graph.label(member)} needs half=0 or half=1.")


def _outputs(nodes: Sequence[VisitorImpl]) -> tuple[Output, ...]:
    writers: dict[str | int, list[int]] = {}
    for member, node in enumerate(nodes):
        if type(node).get_output_spec is not VisitorImpl.get_output_spec:
            writers.setdefault(node.name or member, []).append(member)
    for members in writers.values():
        group = [nodes[member] for member in members]
        halves = [node.half if isinstance(node, VisitorAuxStore) else None for node in group]
        if halves not in ([None], [0, 1], [1, 0]) or len(set(map(_output_type, group))) > 1:
            raise GraphError(
                f"{' and '.join(map(str, group))}: an output is written by one node, or by two "
                "stores of one name and type with half=0 and half=1.",
                rule="H11",
            )
    return tuple(Output(nodes[members[0]].name, tuple(members)) for members in writers.values())
