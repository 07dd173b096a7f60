"""A graph as CATLASS's visitor types, and as their nested `Arguments`."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping

from catlass_py.codegen.cpp.fields import field_use
from catlass_py.codegen.cpp.parameters import Parameters, make_layout
from catlass_py.codegen.cpp.spelling import (
    INDENT,
    cannot_export,
    comment,
    constant,
    listed,
    type_name,
)
from catlass_py.codegen.cpp.structs import Structs
from catlass_py.device.arch import Arch
from catlass_py.device.chip_casts import check_cast, is_scaled
from catlass_py.device.formats import is_integer
from catlass_py.device.layouts import Layout
from catlass_py.device.rounding import NEAREST_EVEN, RoundMode
from catlass_py.epilogue import nodes, ops
from catlass_py.epilogue.compute.compute_fn import input_counts, rehearse
from catlass_py.epilogue.compute.program import Program
from catlass_py.epilogue.compute.scalar import Scalar
from catlass_py.epilogue.contract import VisitorImpl
from catlass_py.epilogue.graph.graph import Graph
from catlass_py.epilogue.graph.nesting import inside_out
from catlass_py.epilogue.graph.ub_plan import UbPlan
from catlass_py.epilogue.graph.visitors import Composite, TopologicalVisitor
from catlass_py.epilogue.nodes import VisitorAccLoad, VisitorCast, VisitorCompute
from catlass_py.epilogue.nodes.base import TensorNode
from catlass_py.errors import UnsupportedError

_DEEPEST_INDENT = 12
_MENDS = {
    nodes.VisitorColBroadcast: " Pass the column expanded to (M, N).",
    nodes.VisitorScalarBroadcast: " Use a number as an op's scalar, or pass a row of it.",
    nodes.VisitorReduce: " Store the values, and reduce them in a second kernel.",
}

_UNIT_SCALE = """\
// The cast from int32_t to half multiplies by the scale that was last set, so this sets it to 1.
template <class Cast>
struct WithUnitScale : Cast {
    using Cast::Cast;

    template <class Tag>
    CATLASS_DEVICE auto get_callbacks(
        Catlass::Arch::Resource<Tag>& resource, uint32_t& ub_offset, uint32_t compute_length)
    {
        AscendC::SetDeqScale(static_cast<half>(1.0f));
        return Cast::get_callbacks(resource, ub_offset, compute_length);
    }
};
"""


class Evg:
    """The C++ of a bound graph. Making one refuses what CATLASS cannot express."""

    def __init__(
        self,
        graph: Graph,
        arch: Arch,
        ub: UbPlan,
        operands: tuple[Layout, Layout],
        layouts: Mapping[int, Layout],
    ) -> None:
        _check_nodes(graph)
        self._graph, self._arch, self._acc_in_ub = graph, arch, bool(ub.base)
        self._uses = {}
        self._op_names = {}
        self.structs = Structs(arch, ub.areas)
        for member, node in enumerate(graph.nodes):
            if not isinstance(node, VisitorCompute):
                continue
            program = _program(graph, member, node)
            use = field_use(node.op, node.dtype, len(program.inputs))
            self._uses[member] = use
            self._op_names[member] = (
                f"Fusion::{type(node.op).__name__}"
                if type(node.op) in ops.IN_CATLASS
                else self.structs.name_for(node.op, program, use)
            )
        self.parameters = Parameters(graph, self._uses, operands, layouts)

    def type_lines(self) -> list[str]:
        """An alias for each node and each nested graph, ending in `EVG`."""
        tensors = (node for node in self._graph.nodes if isinstance(node, TensorNode))
        lines = [_UNIT_SCALE] if any(map(_is_scaled, self._graph.nodes)) else []
        lines += [
            f"using {_layout_type(element)} = decltype({make_layout(element, '1u, 1u')});"
            for element in dict.fromkeys(type_name(node.dtype) for node in tensors)
        ]
        numbers = itertools.count()

        def of_node(member: int, _: VisitorImpl) -> str:
            node = self._graph.nodes[member]
            start, end = f"Fusion::{type(node).__name__}<", ">;"
            if _is_scaled(node):
                start, end = f"WithUnitScale<{start}", f">{end}"
            arguments = self._template_arguments(member, node)
            lines.extend(listed(f"using Node{member} = {start}", arguments, end))
            if node.name:
                lines[-1] += f"  {comment(repr(node.name))}"
            return f"Node{member}"

        def of_graph(graph: Composite, members: list[str]) -> str:
            name = "EVG" if graph is self._graph.visitor else f"Graph{next(numbers)}"
            if isinstance(graph, TopologicalVisitor):
                edges = [f"tla::seq<{', '.join(map(str, each))}>" for each in graph.edges]
                lines.append(f"using {name} = Fusion::TopologicalVisitor<")
                lines.extend(listed("tla::tuple<", edges, ">,", INDENT))
                lines.extend(filter(str.strip, listed("", members, ">;", INDENT)))
            else:
                start = f"using {name} = Fusion::TreeVisitor<"
                lines.extend(listed(start, [members[-1], *members[:-1]], ">;"))
            return name

        inside_out(self._graph.visitor, of_node, of_graph)
        return lines

    def argument_lines(self) -> Iterator[str]:
        """The statement that makes `evgArguments`."""

        def of_node(member: int, _: VisitorImpl) -> list[str]:
            node = self._graph.nodes[member]
            return [f"{self._arguments(member, node)},  {comment(f'{member}: {node}')}"]

        def of_graph(_: Composite, members: list[list[str]]) -> list[str]:
            return ["{", *itertools.chain(*members), "},"]

        _, *inner, _ = inside_out(self._graph.visitor, of_node, of_graph)
        yield f"{INDENT}EVG::Arguments evgArguments{{"
        depth = 2
        for line in inner:
            depth -= line == "},"
            yield INDENT * min(depth, _DEEPEST_INDENT) + line
            depth += line == "{"
        yield INDENT + "};"

    def _template_arguments(self, member: int, node: VisitorImpl) -> list[str]:
        element = type_name(self._graph.types[member])
        if isinstance(node, VisitorAccLoad):
            return [element, "true"] if self._acc_in_ub else [element]
        if isinstance(node, VisitorCompute):
            return [self._op_names[member], element, *[element] * len(self._uses[member].passed)]
        if isinstance(node, VisitorCast):
            mode = _round_mode(node, self._arch)
            return [element, type_name(node.from_), f"AscendC::RoundMode::CAST_{mode.name}"]
        return [element, _layout_type(element)]

    def _arguments(self, member: int, node: VisitorImpl) -> str:
        if isinstance(node, TensorNode):
            tensor, extents = self.parameters.tensors[member], "m, n" if node.spans[0] else "1u, n"
            return f"{{{tensor.arguments(type_name(node.dtype), extents)}}}"
        if not isinstance(node, VisitorCompute) or not self._uses[member].passed:
            return "{}"
        values, scalars = [], node.op.scalars
        for field in self._uses[member].passed:
            value = scalars[field]
            assert not isinstance(value, Scalar)
            values.append(
                self.parameters.numbers.get((member, field)) or constant(value, node.dtype)
            )
        return "{{" + ", ".join(values) + "}}"


def _is_scaled(node: VisitorImpl) -> bool:
    return isinstance(node, VisitorCast) and is_scaled(node.from_, node.to)


def _layout_type(element: str) -> str:
    return "Layout" + element.removesuffix("_t").capitalize()


def _check_nodes(graph: Graph) -> None:
    for member, node in enumerate(graph.nodes):
        kind, label = type(node), graph.label(member)
        if kind not in nodes.IN_CATLASS:
            mend = _MENDS.get(kind, " A node of your own must be written in C++ by hand.")
            raise cannot_export(label, f"CATLASS has no {kind.__name__}.{mend}")
        if isinstance(node, VisitorCast) and node.saturate not in (None, is_integer(node.to)):
            raise cannot_export(
                label,
                f"CATLASS's VisitorCast has no saturate={node.saturate}. "
                "Leave it out, and clamp before the cast if need be.",
            )
        if (
            isinstance(node, VisitorCast)
            and _is_scaled(node)
            and node.round_mode not in NEAREST_EVEN
        ):
            raise cannot_export(
                label,
                "a device scales this cast, and ignores its round mode. Cast through float32.",
            )


def _program(graph: Graph, member: int, node: VisitorCompute) -> Program:
    if graph.operands[member] or member in graph.order:
        return node.get_program(len(graph.operands[member]))
    # It never runs, so any input count that the op accepts will do.
    least, _ = input_counts(node.op)
    for count in range(least, least + 3):
        if program := rehearse(node.op, node.dtype, count):
            return program
    raise cannot_export(graph.label(member), "it never runs, and cannot be recorded. Remove it.")


def _round_mode(node: VisitorCast, arch: Arch) -> RoundMode:
    """The node's mode, or RINT where the vendor lists that and not NONE, which rounds alike."""
    try:
        notes = [
            check_cast(arch, node.from_, node.to, mode)
            for mode in (node.round_mode, RoundMode.RINT)
        ]
    except UnsupportedError:
        return node.round_mode
    swap = node.round_mode is RoundMode.NONE and notes[0] and not notes[1]
    return RoundMode.RINT if swap else node.round_mode
