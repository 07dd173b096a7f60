"""Follows a NaN or an infinity in a call's output back to the node that made it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from catlass_py._support.text import printable
from catlass_py.blocks.checked.sub_block import Traversal
from catlass_py.blocks.gemm import Gemm, GroupedGemm
from catlass_py.blocks.pipeline import Call
from catlass_py.device.casts import cast
from catlass_py.device.formats import Array
from catlass_py.epilogue.contract import VisitorImpl
from catlass_py.epilogue.graph.graph import Graph
from catlass_py.epilogue.meaning.forms import LANE_WISE, Apply, Form, Read
from catlass_py.epilogue.meaning.maps import ACCUMULATOR
from catlass_py.epilogue.visiting import VisitStage
from catlass_py.errors import ArgumentError
from catlass_py.testing.faults import is_users
from catlass_py.testing.values import spell, widened
from catlass_py.testing.watching import WatchedCall


@attrs.frozen(kw_only=True)
class NonFinite:
    """Where a NaN or an infinity arose."""

    node: VisitorImpl
    member: int
    """The node's number in `plan.graph`."""
    index: tuple[int, ...]
    """The element: batch axes, row and column. If a reduction overflowed, its own index."""
    value: float
    inputs: tuple[float, ...]
    """What the node was given there."""
    cause: str

    def __str__(self) -> str:
        origin = f"node {self.member} ({printable(self.node)})"
        return f"{origin} gives {self.value} at {self.index}{self.cause}"


def find_non_finite(
    gemm: Gemm | GroupedGemm, a: object, b: object, /, **arguments: Any
) -> NonFinite | None:
    """Run `gemm(a, b, **arguments)` tile by tile, and find where an output's NaN or inf arose.

    It follows the first such element back to the node that made it from finite values. It
    gives None if every output is finite, so padding, and an infinity that a later node absorbs,
    never count. Nothing is written to `out`.
    """
    if not isinstance(gemm, (Gemm, GroupedGemm)):
        raise ArgumentError(f"gemm must be a Gemm or a GroupedGemm, got {gemm!r}; wrap it in one.")
    gemm.plan(a, b, **arguments)
    call = WatchedCall(gemm, _as_call(gemm, a, b, arguments))
    search = _Search(call.plan.graph)
    results = call.run(search.watch)
    graph, found = call.plan.graph, []
    for output, result in zip(graph.outputs, results, strict=True):
        if (bad := ~np.isfinite(widened(result))).any():
            traced = [search.found[each] for each in output.members if each in search.found]
            found += traced or [_in_output(graph, output.members[0], result, bad)]
    place = {member: position for position, member in enumerate(graph.order)}
    return min(found, key=lambda each: (each.index, place[each.member]), default=None)


def _as_call(gemm: object, a: object, b: object, named: dict[str, Any]) -> Call:
    if isinstance(gemm, GroupedGemm) and named.get("groups") is None:
        raise ArgumentError(
            "A GroupedGemm is searched with its groups. Search a problem of a list with a Gemm."
        )
    named.pop("out", None)
    evg_args, inputs = named.pop("evg_args", None), named.pop("inputs", None) or {}
    grouping = None
    if "groups" in named:
        grouping = named.pop("groups"), named.pop("group_list_type", "count")
    return Call(a, b, {**inputs, **named}, evg_args, None, grouping)


def _in_output(graph: Graph, member: int, result: Array, bad: Array) -> NonFinite:
    index = tuple(np.argwhere(bad)[0].tolist())
    return NonFinite(
        node=graph.nodes[member],
        member=member,
        index=index,
        value=float(result[index]),
        inputs=(),
        cause=" of its output, although every element that it was given is finite.",
    )


class _Search:
    """Keeps, for each output node, the origin of the first non-finite element that it sees."""

    def __init__(self, graph: Graph) -> None:
        self.found: dict[int, NonFinite] = {}
        self._graph = graph

    def watch(self, item: tuple[int, ...], traversal: Traversal) -> None:
        if traversal.stage is not VisitStage.STORE:
            return
        forms, top = self._graph.meaning.forms, traversal.place.row
        for member in (member for output in self._graph.outputs for member in output.members):
            if (number := self._graph.values[member]) not in traversal.values:
                continue
            places = np.argwhere(~np.isfinite(_live_lanes(traversal, number)))
            if len(places):
                row, col = places[0].tolist()
                index = (*item, top + row, traversal.values[number].window.first + col)
                if member not in self.found or index < self.found[member].index:
                    self.found[member] = self._origin(traversal, forms, number, (row, col), index)

    def _origin(
        self,
        traversal: Traversal,
        forms: Sequence[Form],
        number: int,
        lane: tuple[int, int],
        index: tuple[int, ...],
    ) -> NonFinite:
        while True:
            form = forms[number]
            operands = [each for each in form.operands if each in traversal.values]
            lanes = [_lane_in(traversal, form, each, lane) for each in operands]
            inputs = tuple(
                float(_live_lanes(traversal, each)[at])
                for each, at in zip(operands, lanes, strict=True)
            )
            culprits, step = _culprits(form, inputs)
            if not culprits:
                break
            number, lane = min((operands[each], lanes[each]) for each in culprits)
        if inputs:
            types = [forms[each].dtype for each in operands]
            cause = f" in {form.dtype}, from {', '.join(map(spell, inputs, types))}.{step}"
        elif isinstance(form, Read) and form.source == ACCUMULATOR:
            cause = ": it comes from a @ b. On a device, a NaN in a or b may stop the kernel."
        elif form.operands or (isinstance(form, Read) and form.source.is_total):
            cause = ": it comes from a reduction over other tiles."
        else:
            cause = ": it comes from its input."
        return NonFinite(
            node=self._graph.nodes[form.member],
            member=form.member,
            index=index,
            value=float(_live_lanes(traversal, number)[lane]),
            inputs=inputs,
            cause=cause,
        )


def _lane_in(
    traversal: Traversal, form: Form, operand: int, lane: tuple[int, int]
) -> tuple[int, int]:
    """Where columns are mixed, the operand's first lane in that row that is not finite."""
    if isinstance(form, LANE_WISE):
        return lane
    return lane[0], int(np.isfinite(_live_lanes(traversal, operand)[lane[0]]).argmin())


def _culprits(form: Form, inputs: tuple[float, ...]) -> tuple[list[int], str]:
    """The inputs that passed the non-finite value on, and for an op, words on the step."""
    spoilt = [index for index, value in enumerate(inputs) if not np.isfinite(value)]
    if not isinstance(form, Apply) or len(inputs) != len(form.operands):
        return spoilt, ""
    # A folded chain may absorb one infinity and then make another, so go back step by step.
    program = form.program
    arrays = [cast(np.array([value]), form.dtype) for value in inputs]
    finite = [np.isfinite(widened(result)[0]) for _, result in program.run_steps(arrays)]
    steps, first = program.steps, len(finite) - 1
    while program.dst in steps[first].operands and not finite[first - 1]:
        first -= 1
    step = steps[first]
    place = f", at {step.line}" if is_users(step.line) else ""
    culprits = [index for index in spoilt if program.inputs[index] in step.operands]
    return culprits, f" It starts in step {first + 1}, vec.{step.name}{place}."


def _live_lanes(traversal: Traversal, number: int) -> Array:
    buffer, (_, cols, pitch) = traversal.values[number]
    strides = pitch * buffer.dtype.itemsize, buffer.dtype.itemsize
    shape = traversal.place.rows, cols
    return widened(np.ndarray(shape, buffer.dtype, traversal.ub, buffer.offset, strides))
