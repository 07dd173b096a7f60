"""The tensors of a call as dense, row-major files: what `run` writes and an exported main reads."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from catlass_py._support.files import file_name
from catlass_py.blocks.call.arguments import Interface, input_name
from catlass_py.blocks.call.operands import Pair
from catlass_py.blocks.plan.planned import Planned
from catlass_py.device.arrays import TensorSpec
from catlass_py.device.casts import cast, scalar_as
from catlass_py.device.formats import FLOAT32, Array
from catlass_py.device.matrices import Matrix
from catlass_py.device.mx import MxTensor
from catlass_py.device.views import PackedView, ScaledView
from catlass_py.epilogue.meaning.forms import Read, Write

OPERAND, INPUT, GOLDEN, GROUPS, RESULT = "operand", "input", "golden", "groups", "result"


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
    for name, block in zip(("a_scales", "b_scales"), plan.scale_blocks, strict=True):
        if block or plan.operands.mx:
            yield Key(OPERAND, name), name
    if groups_of(plan) is not None:
        yield Key(GROUPS, GROUPS), GROUPS
    yield from ((Key(RESULT, at), RESULT + x) for at, x in enumerate(output_suffixes(plan)))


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


def input_arrays(plan: Planned, operands: Pair, inputs: Mapping[str, Any]) -> dict[Key, Array]:
    """What a kernel reads. An MX operand is its codes, one byte each, and its scales."""
    arrays = {Key(OPERAND, name): _elements(x) for name, x in zip("ab", operands, strict=True)}
    named = {**plan.graph.captured, **inputs, **_loaded_numbers(plan)}
    arrays |= {Key(INPUT, name): x for name, x in named.items() if isinstance(x, np.ndarray)}
    for name, operand in zip("ab", operands, strict=True):
        if isinstance(operand, MxTensor):
            arrays[Key(OPERAND, f"{name}_scales")] = operand.scales
        elif isinstance(operand, ScaledView):
            arrays[Key(OPERAND, f"{name}_scales")] = cast(operand.scale, FLOAT32)
    if (groups := groups_of(plan)) is not None:
        arrays[Key(GROUPS, GROUPS)] = np.cumsum(groups, dtype=np.int64)
    return arrays


def _elements(matrix: Matrix) -> Array:
    if isinstance(matrix, ScaledView):
        return _elements(matrix.values)
    if isinstance(matrix, PackedView):
        return matrix.elements()
    return matrix.codes if isinstance(matrix, MxTensor) else matrix


def output_arrays(plan: Planned, results: Any) -> list[Array]:
    """What a call returned, as an array for each of `plan.outputs`."""
    arrays: list[Array] = []
    for each in results if plan.graph.returns_tuple else [results]:
        arrays += (each.codes, each.scales) if isinstance(each, MxTensor) else (np.asarray(each),)
    return [array.view(spec.dtype) for array, spec in zip(arrays, plan.outputs, strict=True)]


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
