"""Flattens nested visitors into a `Graph`, and refuses what CATLASS would not compile."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Generator, Sequence
from typing import TypeAlias

import attrs

from catlass_py._support.order import unwound
from catlass_py._support.text import counted
from catlass_py.device.formats import DType, as_element_type
from catlass_py.epilogue.contract import VisitorImpl, signature_of, statement_of
from catlass_py.epilogue.graph.graph import Graph, Output
from catlass_py.epilogue.graph.visitors import Composite, TopologicalVisitor, Visitor
from catlass_py.epilogue.meaning.builder import GatedError, Value
from catlass_py.epilogue.meaning.flattening import NOMINAL_COLUMNS, Flattener
from catlass_py.epilogue.meaning.forms import Read, Write
from catlass_py.epilogue.meaning.maps import ACCUMULATOR, Source
from catlass_py.epilogue.meaning.meaning import Meaning
from catlass_py.epilogue.nodes import VisitorAuxStore, VisitorReduce
from catlass_py.epilogue.nodes.traced import Ends
from catlass_py.errors import GraphError

_MOST_INPUTS_TRIED = 17
# A request to visit a member: itself, the number of its first node, and its inputs.
_Request: TypeAlias = tuple[Visitor, int, tuple[int, ...]]
_Visit: TypeAlias = Generator[_Request, int, int]


def build_graph(visitor: Visitor, columns: int = NOMINAL_COLUMNS, *, gated: bool = False) -> Graph:
    """The graph of a node, a tree or a topological list, for an accumulator of so many columns.

    Its types are checked. It is gated if a node asks for a half, or if the caller knows so.
    """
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
    graph = Graph(
        visitor=visitor,
        nodes=nodes,
        types=tuple(map(_output_type, nodes)),
        operands=tuple(operands),
        order=tuple(given),
        meaning=Meaning((), columns),
        unbound=Meaning((), columns),
        values=(),
        outputs=(),
        returns_tuple=False,
    )
    for member in graph.order:
        _check_inputs(graph, member)
    _check_feedback(graph)
    try:
        meaning, values = _flatten(graph, Flattener(columns // (1 + gated), is_gated=gated))
    except GatedError:
        meaning, values = _flatten(graph, Flattener(columns // 2, is_gated=True))
    _check_halves(graph, meaning)
    outputs = _outputs(nodes, meaning)
    return attrs.evolve(
        graph,
        meaning=meaning,
        unbound=meaning,
        values=values,
        outputs=outputs,
        returns_tuple=len(outputs) != 1,
    )


def _flatten(graph: Graph, flat: Flattener) -> tuple[Meaning, tuple[int, ...]]:
    values: dict[int, Value] = {}
    for member in graph.order:
        inputs = [values[operand] for operand in graph.operands[member]]
        values[member] = flat.add(statement_of(graph.nodes[member], member), inputs)
    for member, node in enumerate(graph.nodes):
        if member not in values:
            inputs = [flat.placeholder(dtype) for dtype in fewest_inputs(node)]
            values[member] = flat.add(statement_of(node, member), inputs, runs=False)
    return flat.finish(), tuple(values[member].number for member in range(len(graph)))


def fewest_inputs(node: VisitorImpl) -> list[DType]:
    """For a node that never runs, any count that it accepts will do."""
    for count in range(1, _MOST_INPUTS_TRIED):
        with contextlib.suppress(GraphError):
            return _input_types(node, count)
    return []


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
    """The inputs handed to each node that runs, in visit order."""
    given: dict[int, tuple[int, ...]] = {}

    def visit(request: _Request) -> _Visit:
        member, first, inputs = request
        if isinstance(member, TopologicalVisitor):
            return (yield from _visit_list(member, first))
        if isinstance(member, Composite):
            return (yield from _visit_tree(member, first, inputs))
        given[first] = inputs
        return first

    root: _Request = visitor, 0, ()
    unwound(visit, root)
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
    kind = type(node)
    if kind.get_callbacks is VisitorImpl.get_callbacks and kind.meaning is VisitorImpl.meaning:
        raise GraphError(f"{node} must define get_callbacks, or state its meaning.")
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
        if fed and not isinstance(node, (VisitorAuxStore, VisitorReduce, Ends)):
            raise GraphError(
                f"In the graph, {graph.label(member)} uses a reduction, but a VisitorReduce hands "
                "on its input and not its result. To feed a reduction back, write the epilogue as "
                "a fused function, or use m.reduce in a node's meaning."
            )
        if fed or isinstance(node, VisitorReduce):
            reduced.add(member)


def _check_halves(graph: Graph, meaning: Meaning) -> None:
    for form in meaning.accesses if meaning.b_panels > 1 else ():
        if isinstance(form, Read) and form.source == ACCUMULATOR and form.map.half is None:
            raise GraphError(
                f"In a gated graph, {graph.label(form.member)} needs half=0 or half=1."
            )


def _outputs(nodes: Sequence[VisitorImpl], meaning: Meaning) -> tuple[Output, ...]:
    """Writes to one name are parts of one output."""
    writes: dict[Source, list[Write]] = {}
    for form in meaning.accesses:
        if isinstance(form, Write) and not form.source.is_total:
            writes.setdefault(form.source, []).append(form)
    writers = {source.member for source in writes}
    for member, node in enumerate(nodes):
        if member not in writers and type(node).get_output_spec is not VisitorImpl.get_output_spec:
            writes[Source(member, next(iter(signature_of(node.Arguments).parameters), ""))] = []
    targets: dict[object, list[Source]] = {}
    for source in sorted(writes, key=lambda source: source.member):
        targets.setdefault((nodes[source.member].name or source.member, source.field), []).append(
            source
        )
    for group in targets.values():
        parts = [part for source in group for part in writes[source]]
        if len(parts) < len(group) > 1 or not _are_one_output(parts):
            raise GraphError(
                f"{' and '.join(str(nodes[source.member]) for source in group)}: an output is "
                "written by one node, or in parts of one type that cover it once, such as two "
                "stores of one name with half=0 and half=1.",
                rule="H11",
            )
    return tuple(Output(nodes[group[0].member].name, tuple(group)) for group in targets.values())


def _are_one_output(parts: Sequence[Write]) -> bool:
    kinds = {(x.dtype, x.extent, x.combine, x.map.has_rows, x.map.stride) for x in parts}
    if len(kinds) != 1:
        return not kinds
    if not parts[0].map.stride:
        return len(parts) == 1 or parts[0].map.extent is not None
    spans = sorted((part.map.offset, part.map.offset + part.width) for part in parts)
    edges = [0, *itertools.chain(*spans), parts[0].extent]
    return edges[::2] == edges[1::2]
