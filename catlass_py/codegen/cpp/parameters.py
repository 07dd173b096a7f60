"""What the exported function takes: pointers, the call's numbers, and leading dimensions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypeGuard

from catlass_py._support.integers import ceil_div
from catlass_py.codegen.cpp.fields import FieldUse
from catlass_py.codegen.cpp.spec import Buffer, KernelSpec
from catlass_py.codegen.cpp.spelling import INDENT, camel_case, comment, type_name, unused
from catlass_py.device.arrays import TensorSpec
from catlass_py.device.cube import MX_BLOCK, Operands
from catlass_py.device.exact_casts import E8M0
from catlass_py.device.formats import FORMATS, Format
from catlass_py.device.layouts import COLUMN, DENSE, ROW, STRIDED, ZN, Layout
from catlass_py.epilogue.compute.scalar import Scalar
from catlass_py.epilogue.contract import signature_of
from catlass_py.epilogue.graph.graph import Graph
from catlass_py.epilogue.meaning.forms import Access, Apply, Form, Read, Write
from catlass_py.epilogue.meaning.maps import ACCUMULATOR, Source


class Parameter(NamedTuple):
    type: str
    name: str
    remark: str
    default: object = None


class Tensor(NamedTuple):
    """How the kernel reaches a tensor."""

    buffer: Buffer
    matrix: tuple[int, ...]
    """The shape in which it sees the tensor."""

    @property
    def tag(self) -> str:
        """CATLASS's name of its layout."""
        order = self.buffer.layout.order
        return f"{order.title()}Major" if order in (ROW, COLUMN) else order

    def layout(self, element: str, extents: str, owner: str = "") -> str:
        """The expression of its layout. `owner` leads the names of parameters."""
        if self.buffer.leading is None:
            return make_layout(element, extents, self.tag)
        strides = [owner + self.buffer.leading, "tla::Int<1>{}"][
            :: 1 if self.tag == "RowMajor" else -1
        ]
        return f"tla::MakeLayout(tla::MakeShape({extents}), tla::MakeStride({', '.join(strides)}))"

    def arguments(self, element: str, extents: str) -> str:
        return f"{self.buffer.parameter}, {self.layout(element, extents)}"


def has_tensor(form: Form) -> TypeGuard[Access]:
    """Whether the caller of the kernel passes a pointer for it."""
    return isinstance(form, Access) and form.source != ACCUMULATOR and not form.source.is_total


def operand_layout(planned: Layout, operands: Operands) -> Layout:
    """That in which the kernel takes A or B."""
    return DENSE if planned.order == STRIDED or (operands.mx and planned.leading) else planned


def make_layout(element: str, extents: str, tag: str = "RowMajor") -> str:
    return f"tla::MakeLayout<{element}, {tag}>({extents})"


class Parameters:
    """A, B, inputs in member order, outputs as a call returns them, numbers, leading dimensions.

    Scales follow their operand, and a group list follows B. Only a kernel with `tables`, which come
    after the outputs, is for one shape.
    """

    def __init__(
        self,
        spec: KernelSpec,
        forms: Mapping[int, Form],
        uses: Mapping[int, FieldUse],
        *,
        has_tables: bool = False,
    ) -> None:
        self._spec, self._is_for_one_shape = spec, has_tables
        self.declared: list[Parameter] = []
        self.buffers: list[Buffer] = []
        self.to_copy: list[str] = []
        """The pointers whose tensors were planned in a layout that the kernel cannot follow."""
        self.scales: dict[str, Buffer] = {}
        """Those that apply after the cube, by the role of their operand."""
        self._leading: list[Parameter] = []
        self._taken: set[str] = set()
        self.a = self._add_operand("a", spec.operands.a, spec.layout_a, spec.operand_shapes[0])
        self.b = self._add_operand("b", spec.operands.b, spec.layout_b, spec.operand_shapes[1])
        if spec.groups is not None:
            shape = (len(spec.groups),)
            ends = Buffer("ptrGroups", "groups", None, shape, FORMATS["int64"], DENSE)
            self._add(ends, f"int64_t {shape}: where each group ends, rising")
        self._taken.add("ptrTables" * has_tables)
        self.tensors: dict[Source, Tensor] = {}
        self.numbers: dict[tuple[int, int], str] = {}
        """The parameter of an op's field, by form and field."""
        self.fixed: list[str] = []
        """The call's numbers that are no parameters, as they keep their planned values."""
        self._add_node_tensors(forms)
        if has_tables:
            tables = Buffer("ptrTables", "tables", None, (), FORMATS["int32"], DENSE)
            self._add(tables, "a copy of kernelTables in GM")
        self._add_numbers(spec.graph, forms, uses)
        self.declared += self._leading

    def signature(self) -> Iterator[str]:
        """The head of `MakeArguments`."""
        yield "inline MatmulKernel::Arguments MakeArguments("
        yield f"{INDENT}uint32_t m, uint32_t n, uint32_t k,"
        for each in self.declared:
            default = "" if each.default is None else f" = {each.default}"
            end = ")" if each is self.declared[-1] else ","
            yield f"{INDENT}{each.type} {each.name}{default}{end}  {comment(each.remark)}"

    def _new_name(self, prefix: str, name: str) -> str:
        spelt = unused(prefix + camel_case(name), self._taken)
        self._taken.add(spelt)
        return spelt

    def _add(self, buffer: Buffer, remark: str) -> Buffer:
        self._taken.add(buffer.parameter)
        self.declared.append(Parameter("GM_ADDR", buffer.parameter, remark))
        self.buffers.append(buffer)
        return buffer

    def _add_laid_out(self, name: str, buffer: Buffer, remark: str, *, can_follow: bool) -> Buffer:
        pointer, layout, leading = self._new_name("ptr", name), buffer.layout, None
        if not can_follow:
            self.to_copy.append(pointer)
            planned = Layout(layout.order) if layout.order != ROW else layout
            remark += f", dense and row-major, NOT {planned} as planned"
            layout = DENSE
        elif layout != DENSE:
            remark += f", {Layout(layout.order)}"
        if layout.leading is not None:
            leading = self._new_name("ld", name)
            step = f"elements from one {layout.order} of {pointer} to the next"
            self._leading.append(Parameter("int64_t", leading, step, layout.leading))
        return self._add(buffer._replace(parameter=pointer, layout=layout, leading=leading), remark)

    def _add_operand(
        self, role: Any, format: Format, layout: Layout, shape: tuple[int, ...]
    ) -> Tensor:
        name, is_mx = role.upper(), self._spec.operands.mx
        extents = shape if self._is_for_one_shape else "(m, k)" if role == "a" else "(k, n)"
        can_follow = layout == operand_layout(layout, self._spec.operands)
        buffer = Buffer("", role, None, shape, format, layout)
        buffer = self._add_laid_out(name, buffer, f"Element{name} {extents}", can_follow=can_follow)
        if block := self._spec.scale_blocks["ab".index(role)]:
            self._add_scales(buffer, block)
        elif is_mx:
            *lead, rows, cols = shape
            blocks = ceil_div(self._spec.k, MX_BLOCK)
            own = (*lead, rows, blocks) if role == "a" else (*lead, blocks, cols)
            of: Any = f"{role}_scales"
            scales = Buffer(f"ptrScalesOf{name}", of, None, own, E8M0, buffer.layout)
            self._add(scales, f"e8m0 {own}, {buffer.layout}, with the blocks in pairs")
        return Tensor(buffer, shape)

    def _add_scales(self, operand: Buffer, block: tuple[int, ...]) -> None:
        shape = (*operand.shape[:-2], *map(ceil_div, operand.shape[-2:], block))
        layout = Layout(ROW if operand.layout.order in (ROW, ZN) else COLUMN)
        role: Any = f"{operand.role}_scales"
        name = f"ptrScalesOf{operand.role.upper()}"
        scales = Buffer(name, role, None, shape, FORMATS["float32"], layout)
        self.scales[operand.role] = self._add(
            scales, f"float {shape}, {layout}, for blocks of {block}"
        )

    def _add_node_tensors(self, forms: Mapping[int, Form]) -> None:
        spec, graph = self._spec, self._spec.graph
        place = {x: at for at, output in enumerate(graph.outputs) for x in output.targets}
        sharing: dict[object, dict[Source, Access]] = defaultdict(dict)
        for source, form in sorted(_tensors_of(forms), key=lambda x: place.get(x[0], -1)):
            own = spec.outputs[place[source]] if source in place else spec.inputs[source]
            sharing[_name_of(graph, source) or source, own.dtype][source] = form
        for sources in sharing.values():
            (source, form), name = next(iter(sources.items())), _name_of(graph, next(iter(sources)))
            output = next((place[each] for each in sources if each in place), None)
            own = spec.outputs[place[source]] if source in place else spec.inputs[source]
            matrices = {each: self._matrix(each, sources[each], own) for each in sources}
            roles: list[Any] = [
                *dict.fromkeys("output" if x in place else "input" for x in sources)
            ]
            extents = f"({'m' if form.map.has_rows else 1}, {'n' if form.map.stride else 1})"
            title = repr(name) if name else f"of node {source.member}"
            remark = f"{' and '.join(roles)} {title}: {type_name(own.dtype)} "
            remark += str(own.shape) if self._is_for_one_shape else extents
            remark += ", an array that the function holds itself" * (name in graph.captured)
            layout = spec.tensor_layouts.get(source, DENSE)
            is_reduced = isinstance(form, Write) and form.reduces
            is_matrix = not is_reduced and all(x == own.shape for x in matrices.values())
            buffer = self._add_laid_out(
                camel_case(name or "") or f"Node{source.member}",
                Buffer("", roles[0], source, own.shape, own.format, layout, None, output),
                remark,
                # Nodes take only row-major tensors.
                can_follow=layout == DENSE or (layout.order == ROW and is_matrix),
            )
            self.tensors |= {each: Tensor(buffer, matrix) for each, matrix in matrices.items()}

    def _matrix(self, source: Source, form: Access, own: TensorSpec) -> tuple[int, ...]:
        spec = self._spec
        if isinstance(form, Write) and source == form.source:
            if form.base:
                return self._matrix(form.base, form, spec.inputs[form.base])
            return (*form.map.shared(spec.batch), spec.m if form.map.has_rows else 1, form.extent)
        reads = (x for x in spec.graph.meaning.forms if isinstance(x, Read) and x.source == source)
        return next((read.map.matrix_shape(own.shape) for read in reads), own.shape)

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
            values = {
                _typed_value(forms[at], uses[at], field)
                for at, field in fields
                if name not in derived
            }
            if len(values) != 1:
                self.fixed.append(name)
                continue
            ((element, default),) = values
            spelt = self._new_name("scalar", name)
            self.numbers.update(dict.fromkeys(fields, spelt))
            self.declared.append(Parameter(element, spelt, f"number {name!r}", default))


def _tensors_of(forms: Mapping[int, Form]) -> Iterator[tuple[Source, Access]]:
    """Each tensor with a form that reaches it, in member order."""
    found = [
        (source, form)
        for form in forms.values()
        if has_tensor(form)
        for source in (form.source, form.map.index, getattr(form, "base", None))
        if source is not None
    ]
    return iter(sorted(found, key=lambda pair: pair[0].member))


def _name_of(graph: Graph, source: Source) -> str | None:
    """That of the node, and also of the field if the node has several."""
    node = graph.nodes[source.member]
    is_alone = len(signature_of(node.Arguments).parameters) == 1
    return node.name if is_alone or node.name is None else f"{node.name}.{source.field}"


def _typed_value(form: Form, use: FieldUse, field: int) -> tuple[str, str]:
    assert isinstance(form, Apply)
    value = form.op.scalars[field]
    assert not isinstance(value, Scalar)
    return use.typed(field, value, form.dtype)
