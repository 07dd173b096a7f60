"""What the exported function takes: pointers, the call's numbers, and leading dimensions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeGuard

from catlass_py.codegen.cpp.fields import FieldUse
from catlass_py.codegen.cpp.spelling import camel_case, constant, type_name, unused
from catlass_py.device.layouts import COLUMN, DENSE, ROW, Layout
from catlass_py.epilogue.compute.scalar import Scalar
from catlass_py.epilogue.contract import signature_of
from catlass_py.epilogue.graph.graph import Graph
from catlass_py.epilogue.meaning.forms import Access, Apply, Form, Write
from catlass_py.epilogue.meaning.maps import ACCUMULATOR, Source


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


def has_tensor(form: Form) -> TypeGuard[Access]:
    """Whether the caller of the kernel passes a pointer for it."""
    return isinstance(form, Access) and form.source != ACCUMULATOR


def make_layout(element: str, extents: str, tag: str = "RowMajor") -> str:
    return f"tla::MakeLayout<{element}, {tag}>({extents})"


class Parameters:
    """A, B, inputs in member order, outputs as a call returns them, numbers, leading dimensions."""

    def __init__(
        self,
        graph: Graph,
        forms: Mapping[int, Form],
        uses: Mapping[int, FieldUse],
        operands: tuple[Layout, Layout],
        layouts: Mapping[Source, Layout],
    ) -> None:
        self.declared: list[Parameter] = []
        self.to_copy: list[str] = []
        """The pointers whose tensors were planned in a layout that the kernel cannot follow."""
        self._leading: list[Parameter] = []
        self._taken: set[str] = set()
        self.a = self._add_tensor("A", "ElementA (m, k)", operands[0])
        self.b = self._add_tensor("B", "ElementB (k, n)", operands[1])
        self.tensors: dict[Source, Tensor] = {}
        self.numbers: dict[tuple[int, int], str] = {}
        """The parameter of an op's field, by form and field."""
        self.fixed: list[str] = []
        """The call's numbers that are no parameters, as they keep their planned values."""
        self._add_node_tensors(graph, [x for x in forms.values() if has_tensor(x)], layouts)
        self._add_numbers(graph, forms, uses)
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

    def _add_node_tensors(
        self, graph: Graph, accesses: Sequence[Access], layouts: Mapping[Source, Layout]
    ) -> None:
        targets = [target for output in graph.outputs for target in output.targets]
        sharing: dict[str | Source, list[Access]] = defaultdict(list)
        for form in sorted(
            accesses, key=lambda x: targets.index(x.source) if x.source in targets else -1
        ):
            sharing[_name_of(graph, form.source) or form.source].append(form)
        for key, forms in sharing.items():
            form = forms[0]
            roles = dict.fromkeys("output" if isinstance(x, Write) else "input" for x in forms)
            title = repr(key) if isinstance(key, str) else f"of node {form.member}"
            remark = f"{' and '.join(roles)} {title}: {type_name(form.dtype)} "
            remark += "(m, n)" if form.map.has_rows else "(1, n)"
            if key in graph.captured:
                remark += ", an array that the function holds itself"
            name = camel_case(key if isinstance(key, str) else "") or f"Node{form.member}"
            # CATLASS's nodes take only row-major tensors.
            tensor = self._add_tensor(name, remark, layouts.get(form.source, DENSE), (ROW,))
            self.tensors.update({each.source: tensor for each in forms})

    def _add_numbers(
        self, graph: Graph, forms: Mapping[int, Form], uses: Mapping[int, FieldUse]
    ) -> None:
        places: dict[str, list[tuple[int, int]]] = defaultdict(list)
        derived: set[str] = set()
        for number, use in uses.items():
            unbound = graph.unbound.forms[number]
            assert isinstance(unbound, Apply)
            for field, scalar in enumerate(unbound.op.scalars):
                is_direct = use.direct[field]
                if not isinstance(scalar, Scalar) or (is_direct and field not in use.sources):
                    continue  # It is a constant, or the op never reads it.
                for name in scalar.names:
                    places[name].append((number, field))
                    if type(scalar) is not Scalar or not is_direct:
                        derived.add(name)
        for name, fields in places.items():
            values = {_typed_value(forms[at], field) for at, field in fields if name not in derived}
            if len(values) != 1:
                self.fixed.append(name)
                continue
            ((element, default),) = values
            spelt = self._new_name("scalar", name)
            self.numbers.update(dict.fromkeys(fields, spelt))
            self.declared.append(Parameter(f"{element} {spelt} = {default}", f"number {name!r}"))


def _name_of(graph: Graph, source: Source) -> str | None:
    """That of the node, and also of the field if the node has several."""
    node = graph.nodes[source.member]
    is_alone = len(signature_of(node.Arguments).parameters) == 1
    return node.name if is_alone or node.name is None else f"{node.name}.{source.field}"


def _typed_value(form: Form, field: int) -> tuple[str, str]:
    assert isinstance(form, Apply)
    value = form.op.scalars[field]
    assert not isinstance(value, Scalar)
    return type_name(form.dtype), constant(value, form.dtype)
