"""What the exported function takes: a pointer for each tensor, and the call's numbers."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from catlass_py.codegen.cpp.fields import FieldUse
from catlass_py.codegen.cpp.spelling import camel_case, constant, type_name, unused
from catlass_py.epilogue.contract import VisitorImpl
from catlass_py.epilogue.graph import Graph
from catlass_py.epilogue.nesting import inside_out
from catlass_py.epilogue.nodes import VisitorCompute
from catlass_py.epilogue.nodes.base import TensorNode
from catlass_py.epilogue.scalar import Scalar


class Parameter(NamedTuple):
    declaration: str
    remark: str


class Parameters:
    """A and B, inputs in member order, outputs as a call returns them, and then numbers."""

    def __init__(self, graph: Graph, uses: Mapping[int, FieldUse]) -> None:
        self.declared = [
            Parameter("GM_ADDR ptrA", "ElementA (m, k)"),
            Parameter("GM_ADDR ptrB", "ElementB (k, n)"),
        ]
        self.pointers: dict[int, str] = {}
        """The parameter of each node that has a tensor."""
        self.numbers: dict[tuple[int, int], str] = {}
        """The parameter of a node's field, by member and field."""
        self.fixed: list[str] = []
        """The call's numbers that are no parameters, as they keep their planned values."""
        self._taken = {"ptrA", "ptrB"}
        self._add_pointers(graph)
        self._add_numbers(graph, uses)

    def _new_name(self, prefix: str, name: str) -> str:
        spelt = unused(prefix + camel_case(name), self._taken)
        self._taken.add(spelt)
        return spelt

    def _add_pointers(self, graph: Graph) -> None:
        stores = dict.fromkeys(member for output in graph.outputs for member in output.members)
        sharing: dict[str | int, list[int]] = defaultdict(list)
        for member in (*(each for each in range(len(graph)) if each not in stores), *stores):
            if isinstance(node := graph.nodes[member], TensorNode):
                sharing[node.name or member].append(member)
        for key, members in sharing.items():
            node = graph.nodes[members[0]]
            assert isinstance(node, TensorNode)
            name = self._new_name("ptr", camel_case(node.name or "") or f"Node{members[0]}")
            self.pointers.update(dict.fromkeys(members, name))
            roles = dict.fromkeys("output" if each in stores else "input" for each in members)
            title = repr(key) if node.name else f"of node {key}"
            remark = f"{' and '.join(roles)} {title}: {type_name(node.dtype)} "
            remark += "(m, n)" if node.spans[0] else "(1, n)"
            if key in graph.captured:
                remark += ", an array that the function holds itself"
            self.declared.append(Parameter(f"GM_ADDR {name}", remark))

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
