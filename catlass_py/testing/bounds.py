"""The least and the greatest value that a correct kernel can give for each element of a call.

Kernels differ in the order of their sums and in how they approximate exp and its kin. Those two
errors are carried through the forms of the meaning as intervals.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence

import attrs
import numpy as np

from catlass_py.blocks.call.arguments import Arguments, Interface
from catlass_py.blocks.call.operands import Pair
from catlass_py.blocks.fast.rows import Rows
from catlass_py.blocks.plan.plan import Plan
from catlass_py.blocks.results import Results
from catlass_py.device import reductions
from catlass_py.device.casts import cast, round_to_hf32, scalar_as
from catlass_py.device.formats import FLOAT64, Array, DType, wide_type
from catlass_py.device.matrices import Matrix
from catlass_py.device.tensors import LocalTensor
from catlass_py.device.views import ScaledView
from catlass_py.epilogue.meaning.forms import Apply, Convert, Form, Read, Reduce, View, Write
from catlass_py.epilogue.meaning.maps import ACCUMULATOR, Source
from catlass_py.epilogue.meaning.passes import Round, rounds_of
from catlass_py.host.inputs import batch_item
from catlass_py.testing import intervals
from catlass_py.testing.intervals import Interval
from catlass_py.testing.values import widened


def bounds_of(plan: Plan, operands: Pair, arguments: Arguments) -> list[Interval]:
    """An interval for each of `plan.outputs`."""
    multiply = functools.partial(_product, is_scaled=bool(plan.operands.scale_depth))
    sums = (accumulator_of(plan, operands, index, multiply) for index in np.ndindex(*plan.batch))
    return evaluate(plan, arguments, sums, Item)[0]


def evaluate(
    plan: Plan, arguments: Arguments, accumulators: Iterable[Interval], kind: Callable[..., Item]
) -> tuple[list[Interval], list[dict[Source, Array]]]:
    """The outputs, from each item's accumulator. Also all tensors, with low and high results."""
    # The codes and the scales of an MX output stay apart, as they are on a device.
    outputs = tuple(each._replace(mx=None) for each in plan.graph.outputs)
    plan = attrs.evolve(plan, graph=attrs.evolve(plan.graph, outputs=outputs, returns_tuple=True))
    ends = [Results(plan, Interface(plan.graph), arguments, staged=True) for _ in Interval._fields]
    with np.errstate(all="ignore"):
        pairs = zip(np.ndindex(*plan.batch), accumulators, strict=True)
        items = [kind(plan, index, accumulator, ends) for index, accumulator in pairs]
        for round in rounds_of(plan.graph.meaning):
            for item in items:
                item.run(round)
            for results in ends:
                results.settle(round)
    low, high = ([widened(each) for each in results.finish()] for results in ends)
    return list(map(Interval, low, high)), [results.tensors for results in ends]


def factor_of(
    plan: Plan, operand: Matrix, side: int, index: tuple[int, ...], dtype: DType
) -> Array:
    """The numbers that the cube multiplies for one item: of A on side 0, and of B on side 1."""
    matrix = batch_item(operand, index)
    if plan.depths is not None:
        ks = slice(sum(plan.depths[: index[0]]), sum(plan.depths[: index[0] + 1]))
        matrix = matrix[ks] if side else matrix[:, ks]
    values = matrix if isinstance(matrix, np.ndarray) else matrix.dequantize()
    values = cast(round_to_hf32(values, plan.arch) if plan.operands.hf32 else values, dtype)
    if isinstance(matrix, ScaledView) and matrix.widen is None:  # These apply after the cube.
        values *= matrix.of_each(matrix.scale)
    return values


def accumulator_of(
    plan: Plan,
    operands: Pair,
    index: tuple[int, ...],
    multiply: Callable[[Array, Array, DType], Interval],
) -> Interval:
    """That of one item, from the product of each group of rows."""
    left, right = (factor_of(plan, x, side, index, FLOAT64) for side, x in enumerate(operands))
    dtype = plan.operands.accumulator
    tops = itertools.accumulate(plan.schedule.groups or (plan.m,), initial=0)
    products = (
        multiply(left[top:bottom], right[group] if right.ndim == 3 else right, dtype)
        for group, (top, bottom) in enumerate(itertools.pairwise(tops))
    )
    return Interval(*map(np.concatenate, zip(*products, strict=True)))


def _product(x: Array, y: Array, dtype: DType, *, is_scaled: bool) -> Interval:
    total, step = x @ y, intervals.quantum(x, 1) * intervals.quantum(y, 0)
    # Besides the K - 1 additions, the products of each sign may round, and so may two scales.
    error = intervals.summing_error(len(y) + 1 + 2 * is_scaled, total, abs(x) @ abs(y), step, dtype)
    return Interval(total, total).padded(error).rounded(dtype)


class Item:
    """One matrix of the batch. `ends` hold the call's tensors, with low and with high results."""

    def __init__(
        self, plan: Plan, index: tuple[int, ...], accumulator: Interval, ends: Sequence[Results]
    ) -> None:
        self._plan, self._index, self._accumulator, self._ends = plan, index, accumulator, ends

    def run(self, round: Round) -> None:
        plan, meaning = self._plan, self._plan.graph.meaning
        count = 1 if round.is_single_row else plan.rows
        if not count:
            return
        groups = None if round.is_single_row else plan.schedule.groups
        self._rows = [
            Rows(
                range(count),
                {at: batch_item(tensor, self._index) for at, tensor in results.tensors.items()},
                ends=np.cumsum(groups) if groups else None,
            )
            for results in self._ends
        ]
        values: dict[int, Interval] = {}
        for number in meaning.needed_by(round.sinks):
            form = meaning.forms[number]
            values[number] = self.value(form, [values[each] for each in form.operands])

    def value(self, form: Form, operands: Sequence[Interval]) -> Interval:
        if isinstance(form, Read):
            return self._read(form)
        if not isinstance(form, Write):
            return value_of(form, operands)
        if form.base:
            self._scatter(form, operands[0])
        else:
            self._write(form, operands[0])
        return operands[0]

    def _read(self, form: Read) -> Interval:
        if form.source == ACCUMULATOR:
            start = (form.map.half or 0) * self._plan.n
            half = self._accumulator.each(lambda ends: ends[:, start : start + self._plan.n])
            return half.each(lambda ends: form.map.columns(ends, form.width)).rounded(form.dtype)

        def read(rows: Rows) -> Array:
            named = rows.named_by(form.map.index) if form.map.index else None
            part = form.map.columns(rows.of(form.source, named), form.width)
            return widened(np.broadcast_to(part, (rows.count, form.width)))

        return Interval(*map(read, self._rows))

    def _targets(self, form: Write) -> list[Array]:
        return [form.map.columns(rows.item_of(form.source), form.width) for rows in self._rows]

    def _write(self, form: Write, x: Interval) -> None:
        if form.combine:
            axes = (0,) * (not form.map.has_rows) + (1,) * (not form.map.stride)
            parts = math.prod(self._plan.batch) if form.map.shared_axes else 1
            x = intervals.reduce(form.combine, x, axes, wide_type(form.dtype), parts)
        for target, ends in zip(self._targets(form), x, strict=True):
            if form.combine:
                reductions.accumulate(form.combine, target[: len(ends)], cast(ends, target.dtype))
            else:
                target[: len(ends)] = cast(ends, target.dtype)

    def _scatter(self, form: Write, x: Interval) -> None:
        assert form.map.index
        named, targets = self._rows[0].named_by(form.map.index), self._targets(form)
        for row in np.unique(named[named >= 0]):
            moved = Interval(*(ends[named == row] for ends in x))
            if form.combine:
                pairs = zip(targets, moved, strict=True)
                terms = Interval(*(np.vstack([widened(base[row]), ends]) for base, ends in pairs))
                moved = intervals.reduce(form.combine, terms, 0, form.dtype, self._sharing(form))
            for target, ends in zip(targets, moved, strict=True):
                target[row] = cast(ends[0], target.dtype)

    def _sharing(self, form: Write) -> int:
        """How many items of the batch add into each matrix of a scatter."""
        matrices = math.prod(self._ends[0].tensors[form.source].shape[:-2])
        return max(math.prod(self._plan.batch) // matrices, 1)


def value_of(form: Form, operands: Sequence[Interval]) -> Interval:
    """That of a form which reaches no tensor."""
    match form:
        case Apply():
            return apply(form, operands, {})
        case Convert():
            return _convert(form, operands[0])
        case View():
            return Interval(*(_view(form, ends) for ends in zip(*operands, strict=True)))
    assert isinstance(form, Reduce)
    return _reduce(form, operands[0])


def apply(form: Apply, inputs: Sequence[Interval], skipped: Mapping[int, int]) -> Interval:
    """`skipped` has the steps that do nothing, each with the operand that it hands on."""
    program = form.program
    held = dict(zip(program.inputs, inputs, strict=True))
    for at, step in enumerate(program.steps):
        operands = [
            held[x] if isinstance(x, LocalTensor) else Interval.of([scalar_as(x, form.dtype)])
            for x in step.operands
        ]
        held[program.dst] = (
            operands[skipped[at]]
            if at in skipped
            else intervals.execute(step.instruction, operands, form.dtype)
        )
    return held[program.dst].each(lambda ends: np.broadcast_to(ends, inputs[0].low.shape))


def _convert(form: Convert, x: Interval) -> Interval:
    def convert(values: Array) -> Array:
        if form.keeps_bits:
            return values.view(form.dtype)
        return cast(values, form.dtype, form.round_mode, form.saturate)

    return intervals.convert(convert, x, form.source_type)


def _view(form: View, operands: Sequence[Array]) -> Array:
    result = np.empty((len(operands[0]), form.width))
    for (own, taken), operand in zip(form.moves(), operands, strict=True):
        result[:, own] = operand[:, taken]
    return result


def _reduce(form: Reduce, x: Interval) -> Interval:
    runs = x.each(lambda ends: ends.reshape(len(ends), -1, form.run))
    if form.op in reductions.REDUCTIONS:
        result = intervals.reduce(form.op, runs, -1, form.dtype)
    else:
        result = intervals.rank(form.op, runs, form.keep)
    return result.each(lambda ends: ends.reshape(len(ends), -1))
