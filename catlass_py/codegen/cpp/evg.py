"""A graph as CATLASS's visitor types, and as their nested `Arguments`."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping

from catlass_py.codegen.cpp.fields import FieldUse, field_use
from catlass_py.codegen.cpp.nesting import Edges, nest
from catlass_py.codegen.cpp.parameters import Parameters, has_tensor, make_layout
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
from catlass_py.epilogue import ops
from catlass_py.epilogue.compute.compute_fn import input_counts, rehearse
from catlass_py.epilogue.compute.program import Program
from catlass_py.epilogue.compute.scalar import Scalar
from catlass_py.epilogue.graph.graph import Graph
from catlass_py.epilogue.graph.ub_plan import UbPlan
from catlass_py.epilogue.meaning.catlass import catlass_node
from catlass_py.epilogue.meaning.forms import Apply, Convert, Form, Opaque, Read, Write
from catlass_py.epilogue.meaning.maps import IndexMap, Source
from catlass_py.errors import UnsupportedError

_DEEPEST_INDENT = 12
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
        layouts: Mapping[Source, Layout],
    ) -> None:
        self._graph, self._arch, self._acc_in_ub = graph, arch, bool(ub.base)
        self._forms = dict(sorted(graph.meaning.each(Form, idle=True), key=lambda x: x[1].member))
        """In member order. Each becomes one of CATLASS's nodes."""
        for form in self._forms.values():
            _check_form(form, graph)
        self._numbers = {number: index for index, number in enumerate(self._forms)}
        self._uses: dict[int, FieldUse] = {}
        self._op_names: dict[int, str] = {}
        self.structs = Structs(arch, ub.areas)
        for number, form in self._forms.items():
            if isinstance(form, Apply):
                program = _program(form, graph)
                use = self._uses[number] = field_use(form.op, form.dtype, len(program.inputs))
                self._op_names[number] = (
                    f"Fusion::{type(form.op).__name__}"
                    if type(form.op) in ops.IN_CATLASS
                    else self.structs.name_for(form.op, program, use)
                )
        self.parameters = Parameters(graph, self._forms, self._uses, operands, layouts)

    def type_lines(self) -> list[str]:
        """An alias for each node and each nested graph, ending in `EVG`."""
        forms = self._forms.values()
        lines = [_UNIT_SCALE] if any(map(_is_scaled, forms)) else []
        lines += [
            f"using {_layout_type(element)} = decltype({make_layout(element, '1u, 1u')});"
            for element in dict.fromkeys(type_name(x.dtype) for x in forms if has_tensor(x))
        ]
        nested = itertools.count()

        def of_form(number: int) -> str:
            form, name = self._forms[number], f"Node{self._numbers[number]}"
            start, end = f"Fusion::{catlass_node(form)}<", ">;"
            if _is_scaled(form):
                start, end = f"WithUnitScale<{start}", f">{end}"
            lines.extend(listed(f"using {name} = {start}", self._template_arguments(number), end))
            if label := self._graph.nodes[form.member].name:
                lines[-1] += f"  {comment(repr(label))}"
            return name

        def of_graph(edges: Edges | None, members: list[str], is_whole: bool) -> str:
            name = "EVG" if is_whole else f"Graph{next(nested)}"
            if edges is not None:
                lists = [f"tla::seq<{', '.join(map(str, each))}>" for each in edges]
                lines.append(f"using {name} = Fusion::TopologicalVisitor<")
                lines.extend(listed("tla::tuple<", lists, ">,", INDENT))
                lines.extend(filter(str.strip, listed("", members, ">;", INDENT)))
            else:
                start = f"using {name} = Fusion::TreeVisitor<"
                lines.extend(listed(start, [members[-1], *members[:-1]], ">;"))
            return name

        nest(self._graph, self._forms, of_form, of_graph)
        return lines

    def argument_lines(self) -> Iterator[str]:
        """The statement that makes `evgArguments`."""

        def of_form(number: int) -> list[str]:
            member = self._forms[number].member
            remark = comment(f"{member}: {self._graph.nodes[member]}")
            return [f"{self._arguments(number)},  {remark}"]

        def of_graph(_: object, members: list[list[str]], __: bool) -> list[str]:
            return ["{", *itertools.chain(*members), "},"]

        _, *inner, _ = nest(self._graph, self._forms, of_form, of_graph)
        yield f"{INDENT}EVG::Arguments evgArguments{{"
        depth = 2
        for line in inner:
            depth -= line == "},"
            yield INDENT * min(depth, _DEEPEST_INDENT) + line
            depth += line == "{"
        yield INDENT + "};"

    def _template_arguments(self, number: int) -> list[str]:
        form = self._forms[number]
        element = type_name(form.dtype)
        if isinstance(form, Apply):
            return [self._op_names[number], element, *[element] * len(self._uses[number].passed)]
        if isinstance(form, Convert):
            mode = _round_mode(form, self._arch)
            return [element, type_name(form.source_type), f"AscendC::RoundMode::CAST_{mode.name}"]
        if has_tensor(form):
            return [element, _layout_type(element)]
        return [element, "true"] if self._acc_in_ub else [element]

    def _arguments(self, number: int) -> str:
        form = self._forms[number]
        if has_tensor(form):
            extents = "m, n" if form.map.has_rows else "1u, n"
            tensor = self.parameters.tensors[form.source]
            return f"{{{tensor.arguments(type_name(form.dtype), extents)}}}"
        if not isinstance(form, Apply) or not self._uses[number].passed:
            return "{}"
        values, scalars = [], form.op.scalars
        for field in self._uses[number].passed:
            value = scalars[field]
            assert not isinstance(value, Scalar)
            values.append(
                self.parameters.numbers.get((number, field)) or constant(value, form.dtype)
            )
        return "{{" + ", ".join(values) + "}}"


def _is_scaled(form: Form) -> bool:
    return isinstance(form, Convert) and is_scaled(form.source_type, form.dtype)


def _layout_type(element: str) -> str:
    return "Layout" + element.removesuffix("_t").capitalize()


def _check_form(form: Form, graph: Graph) -> None:
    label = graph.label(form.member)
    if catlass_node(form) is None:
        kind = type(graph.nodes[form.member]).__name__
        raise cannot_export(label, f"CATLASS has no {kind}. {_mend(form)}".rstrip())
    if not isinstance(form, Convert):
        return
    if form.saturate not in (None, is_integer(form.dtype)):
        raise cannot_export(
            label,
            f"CATLASS's VisitorCast has no saturate={form.saturate}. "
            "Leave it out, and clamp before the cast if need be.",
        )
    if _is_scaled(form) and form.round_mode not in NEAREST_EVEN:
        problem = "a device scales this cast, and ignores its round mode. Cast through float32."
        raise cannot_export(label, problem)


def _mend(form: Form) -> str:
    match form:
        case Opaque():
            return "A node that states no meaning must be written in C++ by hand."
        case Read(map=IndexMap(stride=0)) if form.map.has_rows:
            return "Pass the column expanded to (M, N)."
        case Read(map=IndexMap(stride=0)):
            return "Use a number as an op's scalar, or pass a row of it."
        case Write(reduces=True):
            return "Store the values, and reduce them in a second kernel."
    return ""


def _program(form: Apply, graph: Graph) -> Program:
    if form.member in graph.order:
        return form.program
    # It never runs, so any input count that the op accepts will do.
    least, _ = input_counts(form.op)
    for count in range(least, least + 3):
        if program := rehearse(form.op, form.dtype, count):
            return program
    problem = "it never runs, and cannot be recorded. Remove it."
    raise cannot_export(graph.label(form.member), problem)


def _round_mode(form: Convert, arch: Arch) -> RoundMode:
    """Its mode, or RINT where the vendor lists that and not NONE, which rounds alike."""
    try:
        notes = [
            check_cast(arch, form.source_type, form.dtype, mode)
            for mode in (form.round_mode, RoundMode.RINT)
        ]
    except UnsupportedError:
        return form.round_mode
    swap = form.round_mode is RoundMode.NONE and notes[0] and not notes[1]
    return RoundMode.RINT if swap else form.round_mode
