"""The tensors of a call as files: what `run` writes and an exported main reads."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

import attrs
import numpy as np

from catlass_py._support.files import file_name
from catlass_py._support.validate import one_of
from catlass_py.blocks.call.arguments import Interface, input_name
from catlass_py.blocks.call.operands import K_AXES, Pair
from catlass_py.blocks.plan.planned import Planned
from catlass_py.codegen.cpp.parameters import operand_layout
from catlass_py.device.arrays import TensorSpec
from catlass_py.device.casts import cast, scalar_as
from catlass_py.device.formats import FLOAT32, Array, as_tensor_format, is_integer
from catlass_py.device.layouts import COLUMN, ROW, Layout
from catlass_py.device.matrices import Matrix
from catlass_py.device.mx import MxTensor
from catlass_py.device.stored import ORDERS, Stored, mx_scales_of, stored_layout
from catlass_py.device.views import PackedView, ScaledView
from catlass_py.epilogue.meaning.forms import Apply, Convert, Read, Write
from catlass_py.errors import ArgumentError

OPERAND, INPUT, GOLDEN, GROUPS, RESULT = "operand", "input", "golden", "groups", "result"
AnyPlan = TypeVar("AnyPlan", bound=Planned)
# `prescaled` and `scale_bias` are no scales.
_SCALE = re.compile(r"(?i:scale)(?!d|(?i:.*(?:bias|offset|shift)))")


class Key(NamedTuple):
    """A tensor of a call. Goldens, and a kernel's results, go by the number of the output."""

    role: str
    name: str | int


def file_names(plan: Planned, file_format: str) -> dict[Key, str]:
    """A name for each tensor. Where two would clash, the later one gets underscores."""
    names: dict[Key, str] = {}
    for key, stem in _stems(plan):
        names[key] = file_name(stem, file_format, names.values())
    return names


def _stems(plan: Planned) -> Iterator[tuple[Key, str]]:
    inputs = (name for name, each in plan.named.items() if isinstance(each, TensorSpec))
    yield from ((Key(OPERAND, name), name) for name in "ab")
    yield from ((Key(INPUT, name), name) for name in inputs)
    yield from ((Key(GOLDEN, at), GOLDEN + x) for at, x in enumerate(output_suffixes(plan)))
    yield from ((Key(INPUT, name), name) for name in _loaded_numbers(plan))
    if groups_of(plan) is not None:
        yield Key(GROUPS, GROUPS), GROUPS
    yield from ((Key(RESULT, at), RESULT + x) for at, x in enumerate(output_suffixes(plan)))
    parts = (f"{name}_{part}" for part in ("scales", "offset") for name in "ab")
    yield from ((Key(OPERAND, name), name) for name in parts)


def groups_of(plan: Planned) -> tuple[int, ...] | None:
    """The rows of each group, or along K its depth."""
    return plan.schedule.groups if plan.depths is None else plan.depths


def _loaded_numbers(plan: Planned) -> dict[str, Array]:
    """The numbers of the call that a node loads from GM."""
    reads = (x for _, x in plan.graph.meaning.each(Read, idle=True) if x.source.member >= 0)
    types = {input_name(plan.graph, x.source): x.dtype for x in reads if not x.source.is_total}
    return {
        name: np.array(scalar_as(number, types[name]))
        for name, number in plan.named.items()
        if name in types and not isinstance(number, TensorSpec)
    }


def output_suffixes(plan: Planned) -> list[str]:
    """What tells the outputs apart: the name of a visitor's store, or else a number."""
    outputs = plan.graph.outputs
    return [
        f"_{each.name}" if each.name and not plan.is_traced else str(index) * (len(outputs) > 1)
        for index, each in enumerate(outputs)
    ]


def laid_out(plan: AnyPlan, layout_a: str | None, layout_b: str | None) -> AnyPlan:
    """The plan for operands in these layouts, where they are given."""
    given = {"layout_a": layout_a, "layout_b": layout_b}
    orders = {key: ORDERS[one_of(key, x, ORDERS)] for key, x in given.items() if x is not None}
    if plan.operands.mx and not set(orders.values()) <= {ROW, COLUMN}:
        raise ArgumentError("An MX operand lies by rows or by columns, and never in NZ.")
    layouts: dict[str, Any] = {key: Layout(order) for key, order in orders.items()}
    return attrs.evolve(plan, **layouts)


def operand_layouts(plan: Planned) -> dict[str, str]:
    """Those of the files of `a` and `b`."""
    layouts = {"a": plan.layout_a, "b": plan.layout_b}
    return {
        name: stored_layout(operand_layout(each, plan.operands)) for name, each in layouts.items()
    }


def input_files(
    plan: Planned, operands: Pair, inputs: Mapping[str, Any]
) -> dict[Key, tuple[Stored, Array]]:
    """What a kernel reads: how each tensor is stored, and its elements."""
    files: dict[Key, tuple[Stored, Array]] = {}
    for (name, layout), matrix in zip(operand_layouts(plan).items(), operands, strict=True):
        parts = _parts(matrix, layout, K_AXES[name])
        files |= {Key(OPERAND, name + suffix): part for suffix, part in parts.items()}
    named = {**plan.graph.captured, **inputs, **_loaded_numbers(plan)}
    files |= {Key(INPUT, name): _plain(x) for name, x in named.items() if isinstance(x, np.ndarray)}
    if (groups := groups_of(plan)) is not None:
        files[Key(GROUPS, GROUPS)] = _plain(np.cumsum(groups, dtype=np.int64))
    return files


def _plain(array: Array, layout: str = ROW) -> tuple[Stored, Array]:
    return Stored(array.shape, as_tensor_format(array.dtype), layout), array


def _parts(matrix: Matrix, layout: str, k_axis: int) -> dict[str, tuple[Stored, Array]]:
    """By what each adds to the operand's name. Scales are turned with their operand."""
    if isinstance(matrix, MxTensor):
        codes = Stored(matrix.shape, matrix.format, layout)
        return {"": (codes, matrix.codes), "_scales": (mx_scales_of(codes, k_axis), matrix.scales)}
    if isinstance(matrix, PackedView):
        return {"": (Stored(matrix.shape, matrix.format, layout), matrix.elements())}
    if not isinstance(matrix, ScaledView):
        return {"": _plain(matrix, layout)}
    parts = _parts(matrix.values, layout, k_axis)
    own = COLUMN if parts[""][0].is_turned else ROW
    scale = cast(matrix.scale, FLOAT32) if matrix.widen is None else matrix.scale
    others = {"_scales": scale, "_offset": matrix.offset}
    return parts | {suffix: _plain(x, own) for suffix, x in others.items() if x is not None}


def output_arrays(plan: Planned, results: Any) -> list[Array]:
    """What a call returned, as an array for each of `plan.outputs`."""
    arrays: list[Array] = []
    for each in results if plan.graph.returns_tuple else [results]:
        arrays += (each.codes, each.scales) if isinstance(each, MxTensor) else (np.asarray(each),)
    return [array.view(spec.dtype) for array, spec in zip(arrays, plan.outputs, strict=True)]


def is_quantised(plan: Planned, output: int) -> bool:
    """Whether the output holds integers that were rounded from floats."""
    meaning, targets = plan.graph.meaning, plan.graph.outputs[output].targets
    writes = [number for number, form in meaning.each(Write) if form.source in targets]
    return plan.outputs[output].format.is_integer and any(
        isinstance(form, Convert) and is_integer(form.dtype) and not is_integer(form.source_type)
        for form in (meaning.forms[number] for number in meaning.needed_by(writes))
    )


def scales_of(plan: Planned) -> set[str]:
    """The inputs that are called scales, and the rows and columns that scale a low-bit product."""
    names = {name for name in plan.named if _SCALE.search(name)}
    if plan.operands.stored[1].bits > 8:
        return names
    forms = plan.graph.meaning.forms
    uses: dict[str, set[str]] = {}
    for _, form in plan.graph.meaning.each(Apply):
        for buffer, number in zip(form.program.inputs, form.operands, strict=True):
            while isinstance(read := forms[number], Convert):
                number = read.operands[0]
            if not isinstance(read, Read) or read.source.member < 0 or read.source.is_total:
                continue
            if not (read.map.has_rows and read.map.stride):
                steps = (x.name for x in form.program.steps if any(y is buffer for y in x.operands))
                uses.setdefault(input_name(plan.graph, read.source), set()).update(steps)
    return names | {name for name, steps in uses.items() if steps and steps <= {"mul", "div"}}


class Index(NamedTuple):
    """What an input that names rows or columns may hold."""

    rows: int
    may_skip: bool
    """Whether -1 is allowed, as it is where only scatters use it."""
    is_distinct: bool


def indices_of(plan: Planned) -> dict[str, Index]:
    """By the name of the input."""
    graph, reads = plan.graph, Interface(plan.graph).reads
    found: dict[str, Index] = {}
    for form in graph.meaning.accesses:
        if form.map.index:
            scatter = form if isinstance(form, Write) else None
            table = (scatter and scatter.base) or form.source
            spec = plan.named[input_name(graph, table)]
            shape = reads[table].map.matrix_shape(getattr(spec, "shape", ()))
            own = Index(shape[-2], bool(scatter), bool(scatter and not scatter.combine))
            other = found.get(name := input_name(graph, form.map.index), own)
            found[name] = Index(
                min(own.rows, other.rows),
                own.may_skip and other.may_skip,
                own.is_distinct or other.is_distinct,
            )
    for name, numbers in graph.column_numbers:
        other = found.get(name, Index(numbers.columns, False, False))
        found[name] = Index(min(numbers.columns, other.rows), False, other.is_distinct)
    return found
