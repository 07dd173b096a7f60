"""Replays a call on chosen elements, as it should be or with a fault."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import ClassVar

import attrs
import numpy as np

from catlass_py._support.text import printable
from catlass_py.blocks.call.arguments import Arguments, Interface
from catlass_py.blocks.call.operands import Pair
from catlass_py.blocks.plan.plan import Plan
from catlass_py.device.formats import Array, is_integer, wide_type
from catlass_py.epilogue.meaning.forms import Convert, Form, Read, Reduce, View, Write
from catlass_py.epilogue.meaning.maps import ACCUMULATOR, OWN, Source
from catlass_py.testing import intervals
from catlass_py.testing.bounds import Item, evaluate, value_of
from catlass_py.testing.diagnosis.cube import Cube, Places
from catlass_py.testing.intervals import Interval
from catlass_py.testing.values import widened


@attrs.frozen(eq=False, kw_only=True)
class Sheet:
    """An output, or the columns of it that one node writes, as (items, rows, columns)."""

    output: int
    name: str
    actual: Array
    golden: Array
    is_tiled: bool
    """Whether it has the rows of the result, so that each belongs to a tile."""
    forms: tuple[int, ...] = ()
    """Those that make it, if each row can be replayed alone."""
    bounds: Interval | None = None
    """Otherwise, what each element may be."""
    mixes_columns: bool = False
    is_quantised: bool = False
    """Whether it holds integers that were rounded from floats, and is no mask."""


class Fault:
    """A way in which a kernel may go wrong. As it stands, it is the kernel without a fault."""

    cause: ClassVar[str] = ""
    rank: int = 0
    """One of a higher rank is a looser account of the same values, and gives way."""

    def expected(self, replay: Replay, sheet: Sheet, places: Places, span: Array) -> Interval:
        """What the sheet holds if the fault strikes the columns of the result that `span` marks."""
        return replay.run(sheet, places, self, span)

    def read(self, replay: Replay, form: Read, places: Places) -> Interval | None:
        """What a read gives, or None if it is as it should be."""
        return None

    def compute(self, number: int, form: Form, operands: list[Interval]) -> Interval | None:
        """The same for any other form."""
        return None

    def hides(self, replay: Replay, places: Places) -> Array | bool:
        """Where it makes the kernel read memory that we do not have."""
        return False


NO_FAULT = Fault()
EVERY_COLUMN = np.ones(1, bool)


class Replay:
    """One call with its data. Each of `tensors` is (matrices, rows, columns)."""

    def __init__(self, plan: Plan, operands: Pair, arguments: Arguments) -> None:
        self.plan, self.cube, self.meaning = plan, Cube(plan, operands), plan.graph.meaning
        self.interface, self._arguments = Interface(plan.graph), arguments
        given = self.interface.matrices(arguments)
        self._whole: list[Interval] = []
        self._totals: dict[Source, tuple[Array, Array]] = {}
        if not self.meaning.is_opaque and not all(map(_is_local, self.meaning.writes.values())):
            self._run_whole()
        given |= {source: ends[0] for source, ends in self._totals.items()}
        given = {source: x for source, x in given.items() if x.ndim >= 2}
        self._leading = {source: x.shape[:-2] for source, x in given.items()}
        self.tensors = {source: _stacked(x) for source, x in given.items()}

    def _run_whole(self) -> None:
        plan, cube = self.plan, self.cube
        rows, cols = np.ogrid[: plan.rows, : cube.sums.shape[-1]]
        sums = (
            cube.at(Places(item, rows, cols)).rounded(plan.operands.accumulator)
            for item in range(len(cube.indices))
        )
        self._whole, (low, high) = evaluate(plan, self._arguments, sums, Item)
        self._totals = {at: (low[at], high[at]) for at in low if at.is_total}

    def sheets(self, output: int, actual: Array, golden: Array) -> Iterator[Sheet]:
        plan, meaning, own = self.plan, self.meaning, self.plan.graph.outputs[output]
        name = f"output {output}" if len(plan.outputs) > 1 else "the output"
        name += f" ({printable(own.name)})" * bool(own.name and "output" not in own.name)
        writes = {x.source: (at, x) for at, x in meaning.each(Write) if x.source in own.targets}
        if meaning.is_opaque or not all(_is_local(write) for _, write in writes.values()):
            bounds = self._whole[output] if self._whole else Interval.of(golden)
            is_tiled = meaning.is_opaque and actual.shape == (*plan.batch, plan.m, plan.n)
            yield Sheet(
                output=output,
                name=name,
                actual=_stacked(actual),
                golden=_stacked(golden),
                is_tiled=is_tiled,
                bounds=bounds.each(_stacked),
            )
            return
        for number, write in (x for x in meaning.each(Write) if x[1].source in own.targets):
            shape = len(self.cube.indices), plan.m, write.extent
            numbers = meaning.needed_by([number])
            forms = [meaning.forms[each] for each in numbers]
            yield Sheet(
                output=output,
                name=name,
                actual=write.map.columns(actual.reshape(shape), write.width),
                golden=write.map.columns(golden.reshape(shape), write.width),
                is_tiled=True,
                forms=tuple(numbers),
                mixes_columns=write.reduces
                or any(isinstance(x, View | Reduce) or x.width != plan.n for x in forms),
                is_quantised=any(map(_quantises, forms))
                and bool((golden.view(f"u{golden.itemsize}") > 1).any()),
            )

    def reads(self, sheet: Sheet) -> dict[Source, Read]:
        """The accumulator and the inputs that the sheet is made from."""
        forms = (self.meaning.forms[number] for number in sheet.forms)
        return {x.source: x for x in forms if isinstance(x, Read) and not x.source.is_total}

    def run(
        self, sheet: Sheet, places: Places, fault: Fault = NO_FAULT, span: Array = EVERY_COLUMN
    ) -> Interval:
        """If the sheet mixes columns, `places` name whole rows, and whole rows come back."""
        if sheet.bounds is not None:
            return sheet.bounds.each(lambda ends: ends[places])
        values: dict[int, Interval] = {}
        for number in sheet.forms:
            form = self.meaning.forms[number]
            operands = [values[each] for each in form.operands]
            own = (
                places._replace(cols=np.arange(form.width)[None]) if sheet.mixes_columns else places
            )
            if isinstance(form, Read):
                changed = fault.read(self, form, own)
            else:
                changed = fault.compute(number, form, operands)
            is_partial = not span.all() and form.width == len(span)
            if changed is None or is_partial:
                value = self.read(form, own) if isinstance(form, Read) else _value(form, operands)
                if changed is not None:
                    value = Interval(
                        *(np.where(span, *x) for x in zip(changed, value, strict=True))
                    )
            else:
                value = changed
            shape = np.broadcast_shapes(value.low.shape, own.rows.shape, own.cols.shape)
            values[number] = value if isinstance(form, Write) else _spread(value, shape)
        return values[sheet.forms[-1]]

    def read(self, form: Read, places: Places) -> Interval:
        return self.fetch(form, *self.address(form, places))

    def address(self, form: Read, places: Places) -> tuple[Array, Array, Array]:
        """The matrix, row and column of the tensor that each element is read from."""
        item, rows, cols = places
        if form.source == ACCUMULATOR:
            return np.array(item), rows, cols + (form.map.half or 0) * self.plan.n
        _, height, width = self.tensors[form.source].shape
        first = form.map.offset if width != form.width else 0
        cols = cols + first if form.map.stride and width > 1 else np.zeros((1, 1), int)
        matrix = self._matrix(form.source, places)
        if index := form.map.index:
            named = self.tensors[index]
            rows = named[self._matrix(index, places), rows % named.shape[1], 0].astype(int)
        return matrix, rows if height > 1 else np.zeros((1, 1), int), cols

    def _matrix(self, source: Source, places: Places) -> Array:
        leading = self._leading[source]
        if math.prod(leading) == 1:
            return np.array(0)
        if self.plan.schedule.groups is not None:
            return np.asarray(self.cube.group_of[places.rows])
        numbers = np.arange(math.prod(leading)).reshape(leading)
        return np.array(np.broadcast_to(numbers, self.plan.batch)[self.cube.indices[places.item]])

    def extents(self, source: Source) -> tuple[int, ...]:
        return (self.cube.sums if source == ACCUMULATOR else self.tensors[source]).shape

    def fetch(self, form: Read, matrix: Array, rows: Array, cols: Array) -> Interval:
        if form.source == ACCUMULATOR:
            return self.cube.at(Places(int(matrix.flat[0]), rows, cols)).rounded(form.dtype)
        if form.source.is_total:
            ends = map(_stacked, self._totals[form.source])
            return Interval(*(widened(x[matrix, rows, cols]) for x in ends))
        return Interval.of(self.tensors[form.source][matrix, rows, cols])


def _is_local(write: Write) -> bool:
    """Whether each row of the tensor comes from the same row of one item alone."""
    return write.map.row == OWN and not write.map.shared_axes and not write.source.is_total


def _quantises(form: Form) -> bool:
    return isinstance(form, Convert) and is_integer(form.dtype) and not is_integer(form.source_type)


def _stacked(array: Array) -> Array:
    return array.reshape(math.prod(array.shape[:-2]), *(1, 1, *array.shape)[-2:])


def _spread(value: Interval, shape: tuple[int, ...]) -> Interval:
    return value if value.low.shape == shape else value.each(lambda x: np.broadcast_to(x, shape))


def _value(form: Form, operands: list[Interval]) -> Interval:
    if len({each.low.shape[0] for each in operands}) > 1:
        height = max(len(each.low) for each in operands)
        operands = [_spread(each, (height, each.low.shape[1])) for each in operands]
    if not isinstance(form, Write):
        return value_of(form, operands)
    if form.combine and not form.map.stride:
        return intervals.reduce(form.combine, operands[0], 1, wide_type(form.dtype)).rounded(
            form.dtype
        )
    return operands[0]
