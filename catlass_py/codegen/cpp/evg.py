"""A graph as CATLASS's visitor types, and as their nested `Arguments`."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import TypeGuard

from catlass_py.codegen.cpp.nesting import Edges, nest
from catlass_py.codegen.cpp.ops import Ops, round_mode
from catlass_py.codegen.cpp.parameters import Parameters, has_tensor, make_layout
from catlass_py.codegen.cpp.spec import KernelSpec
from catlass_py.codegen.cpp.spelling import (
    INDENT,
    camel_case,
    comment,
    listed,
    type_name,
)
from catlass_py.device.chip_casts import is_scaled
from catlass_py.epilogue.graph.graph import Graph
from catlass_py.epilogue.meaning.catlass import catlass_node
from catlass_py.epilogue.meaning.forms import Apply, Convert, Form, Read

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


def forms_of(graph: Graph) -> dict[int, Form]:
    """In member order. Each becomes one node."""
    return dict(sorted(graph.meaning.each(Form, idle=True), key=lambda x: x[1].member))


def visitor_of(form: Form) -> str | None:
    """The node for it in a visitor graph: CATLASS's, or one of our two."""
    if name := catlass_node(form):
        return f"Fusion::{name}"
    if _is_spread(form):
        return f"CatlassPy::Visitor{'Col' if form.map.has_rows else 'Scalar'}Broadcast"
    return None


def _is_spread(form: Form) -> TypeGuard[Read]:
    return isinstance(form, Read) and not form.map.stride


class Evg:
    """The C++ of a bound graph, all of whose forms have a node."""

    def __init__(self, spec: KernelSpec) -> None:
        self._graph, self._arch, self._acc_in_ub = spec.graph, spec.arch, spec.acc_in_ub
        self._forms = forms_of(spec.graph)
        self._numbers = {number: index for index, number in enumerate(self._forms)}
        self.ops = Ops(spec.graph, self._forms, spec.arch, spec.ub.areas)
        self.parameters = Parameters(spec, self._forms, self.ops.uses)
        self.includes = ["catlass_py/broadcasts.hpp"] * any(map(_is_spread, self._forms.values()))

    def type_lines(self) -> list[str]:
        """An alias for each node and each nested graph, ending in `EVG`."""
        forms = self._forms.values()
        lines = [_UNIT_SCALE] if any(map(_is_scaled, forms)) else []
        lines += [
            f"using {_layout_type(element)} = decltype({make_layout(element, '1u, 1u')});"
            for element in dict.fromkeys(
                type_name(x.dtype) for x in forms if has_tensor(x) and x.map.stride
            )
        ]
        nested = itertools.count()

        def of_form(number: int) -> str:
            form, name = self._forms[number], f"Node{self._numbers[number]}"
            start, end = f"{visitor_of(form)}<", ">;"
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
            use = self.ops.uses[number]
            kinds = (use.types[field] for field in use.passed)
            return [self.ops.names[number], element, *(element if x == "T" else x for x in kinds)]
        if isinstance(form, Convert):
            return [element, type_name(form.source_type), round_mode(form, self._arch)]
        if has_tensor(form):
            return [element, _layout_type(element)] if form.map.stride else [element]
        return [element, "true"] if self._acc_in_ub else [element]

    def _arguments(self, number: int) -> str:
        form = self._forms[number]
        if has_tensor(form):
            tensor = self.parameters.tensors[form.source]
            if not form.map.stride:
                step = tensor.buffer.leading or int(form.map.has_rows)
                return f"{{{tensor.buffer.parameter}, {step}}}"
            extents = "m, n" if form.map.has_rows else "1u, n"
            return f"{{{tensor.arguments(type_name(form.dtype), extents)}}}"
        if not isinstance(form, Apply) or not self.ops.uses[number].passed:
            return "{}"
        return "{" + self.ops.fields(number, form, self.parameters.numbers) + "}"


def _is_scaled(form: Form) -> bool:
    return isinstance(form, Convert) and is_scaled(form.source_type, form.dtype)


def _layout_type(element: str) -> str:
    return "Layout" + camel_case(element.removesuffix("_t"))
