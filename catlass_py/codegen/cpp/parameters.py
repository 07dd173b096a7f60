"""What the exported function takes: pointers, the call's numbers, and leading dimensions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from catlass_py.codegen.cpp.fields import FieldUse
from catlass_py.codegen.cpp.spelling import camel_case, constant, type_name, unused
from catlass_py.device.layouts import COLUMN, DENSE, ROW, Layout
from catlass_py.epilogue.compute.scalar import Scalar
from catlass_py.epilogue.contract import VisitorImpl
from catlass_py.epilogue.graph.graph import Graph
from catlass_py.epilogue.graph.nesting import inside_out
from catlass_py.epilogue.nodes import VisitorCompute
from catlass_py.epilogue.nodes.base import TensorNode


class Parameter(NamedTuple):
    declaration: str
    remark: str


class Tensor(NamedTuple):
    """How the kernel reaches a tensor."""

    pointer: str
    tag: str
    """CATLASS's name of its layout."""
    leading: str | None
    """The parameter that holds its leading dimension, unless it is dense."""

    def arguments(self, element: str, extents: str) -> str:
        """Its pointer and its layout."""
        if self.leading is None:
            return f"{self.pointer}, {make_layout(element, extents, self.tag)}"
        strides = [self.leading, "tla::Int<1>{}"][:: 1 if self.tag == "RowMajor" else -1]
        parts = f"tla::MakeShape({extents}), tla::MakeStride({', '.join(strides)})"
        return f"{self.pointer}, tla::MakeLayout({parts})"


def make_layout(element: str, extents: str, tag: str = "RowMajor") -> str:
    return f"tla::MakeLayout<{element}, {tag}>({extents})"


class Parameters:
    """A, B, inputs in member order, outputs as a call returns them, numbers, leading dimensions."""

    def __init__(
        self,
        graph: Graph,
        uses: Mapping[int, FieldUse],
        operands: tuple[Layout, Layout],
        layouts: Mapping[int, Layout],
    ) -> None:
        self.declared: list[Parameter] = []
        self.to_copy: list[str] = []
        """The pointers whose tensors were planned in a layout that the kernel cannot follow."""
        self._leading: list[Parameter] = []
        self._taken: set[str] = set()
        self.a = self._add_tensor("A", "ElementA (m, k)", operands[0])
        self.b = self._add_tensor("B", "ElementB (k, n)", operands[1])
        self.tensors: dict[int, Tensor] = {}
        """For each node that has one."""
        self.numbers: dict[tuple[int, int], str] = {}
        """The parameter of a node's field, by member and field."""
        self.fixed: list[str] = []
        """The call's numbers that are no parameters, as they keep their planned values."""
        self._add_node_tensors(graph, layouts)
        self._add_numbers(graph, uses)
        self.declared += self._leading

    def _new_name(self, prefix: str, name: str) -> str:
        spelt = unused(prefix + camel_case(name), self._taken)
        self._taken.add(spelt)
        return spelt

    def _add_tensor(
        self, name: str, remark: str, layout: Layout, orders: tuple[str, ...] = (ROW, COLUMN)
    ) -> Tensor:
        pointer, leading = self._new_name("ptr", name), None
        if layout.order not in orders:
            self.to_copy.append(pointer)
            remark += f", dense and row-major, NOT {Layout(layout.order)} as planned"
            layout = DENSE
        elif layout != DENSE:
            remark += f", {layout.order}-major"
        if layout.leading is not None:
            leading = self._new_name("ld", name)
            step = f"elements from one {layout.order} of {pointer} to the next"
            self._leading.append(Parameter(f"int64_t {leading} = {layout.leading}", step))
        self.declared.append(Parameter(f"GM_ADDR {pointer}", remark))
        return Tensor(pointer, f"{layout.order.title()}Major", leading)

    def _add_node_tensors(self, graph: Graph, layouts: Mapping[int, Layout]) -> None:
        stores = dict.fromkeys(member for output in graph.outputs for member in output.members)
        sharing: dict[str | int, list[int]] = defaultdict(list)
        for member in (*(each for each in range(len(graph)) if each not in stores), *stores):
            if isinstance(node := graph.nodes[member], TensorNode):
                sharing[node.name or member].append(member)
        for key, members in sharing.items():
            node = graph.nodes[members[0]]
            assert isinstance(node, TensorNode)
            roles = dict.fromkeys("output" if each in stores else "input" for each in members)
            title = repr(key) if node.name else f"of node {key}"
            remark = f"{' and '.join(roles)} {title}: {type_name(node.dtype)} "
            remark += "(m, n)" if node.spans[0] else "(1, n)"
            if key in graph.captured:
                remark += ", an array that the function holds itself"
            name = camel_case(node.name or "") or f"Node{members[0]}"
            # CATLASS's nodes take only row-major tensors.
            tensor = self._add_tensor(name, remark, layouts.get(members[0], DENSE), (ROW,))
            self.tensors.update(dict.fromkeys(members, tensor))

    def _add_numbers(self, graph: Graph, uses: Mapping[int, FieldUse]) -> None:
        places: dict[str, list[tuple[int, int]]] = defaultdict(list)
        derived: set[str] = set()
        for member, field, scalar in _scalar_fields(graph):
            is_direct = uses[member].direct[field]
            if is_direct and field not in uses[member].sources:
                continue  # The op never reads it.
            for name in scalar.names:
                places[name].append((member, field))
                if type(scalar) is not Scalar or not is_direct:
                    derived.add(name)
        for name, fields in places.items():
            forms = {_typed_value(graph, *place) for place in fields if name not in derived}
            if len(forms) != 1:
                self.fixed.append(name)
                continue
            ((element, default),) = forms
            spelt = self._new_name("scalar", name)
            self.numbers.update(dict.fromkeys(fields, spelt))
            self.declared.append(Parameter(f"{element} {spelt} = {default}", f"number {name!r}"))


def _scalar_fields(graph: Graph) -> list[tuple[int, int, Scalar]]:
    """Each `Scalar` with its member and field, from the visitor, which planning leaves unbound."""
    found = []

    def note(member: int, node: VisitorImpl) -> None:
        for field, scalar in enumerate(node.op.scalars if isinstance(node, VisitorCompute) else ()):
            if isinstance(scalar, Scalar):
                found.append((member, field, scalar))

    inside_out(graph.visitor, note, lambda _, __: None)
    return found


def _typed_value(graph: Graph, member: int, field: int) -> tuple[str, str]:
    node = graph.nodes[member]
    assert isinstance(node, VisitorCompute)
    value = node.op.scalars[field]
    assert not isinstance(value, Scalar)
    return type_name(node.dtype), constant(value, node.dtype)
