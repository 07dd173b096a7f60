"""Joins the steps after the matmul into chains, with a place in memory for each value.

A view is only an address wherever a loop can read it so. Otherwise its columns are moved.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from catlass_py.codegen.chain import Chain, Link, Memory, Place
from catlass_py.codegen.steps import SHORTEST_RUN, RunLoop
from catlass_py.device import reductions
from catlass_py.device.formats import Array, DType, wide_type
from catlass_py.epilogue.meaning.forms import Access, Form, Read, Reduce, View, Write


class Handover(NamedTuple):
    """A ranking or a scatter, which NumPy runs on dense columns of a memory."""

    number: int
    memory: Memory
    offset: int


class Chained(NamedTuple):
    """A form's own memory has the form's number, and any other a negative one."""

    stages: tuple[Chain | Handover, ...]
    shared: tuple[Memory, ...]
    """Those that one stage fills for another."""
    constants: dict[int, Array]


class _Columns(NamedTuple):
    """Where the columns of a value lie: an offset, and the extent and stride of each axis."""

    memory: Memory
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def in_runs(self, run: int) -> Place | None:
        """If runs of that length are evenly spaced, and so are the elements of each."""
        *outer, (extent, step) = _merged(self.shape, self.strides)
        if not outer:
            return Place(self.memory, self.offset, run * step, step if run > 1 else 1)
        if len(outer) == 1 and extent == run:
            return Place(self.memory, self.offset, outer[0][1], step)
        return None


def chained(forms: Sequence[Form], steps: Sequence[RunLoop | int]) -> Chained:
    builder = _Builder(forms)
    for step in steps:
        builder.add(step)
    return builder.finish()


class _Builder:
    def __init__(self, forms: Sequence[Form]) -> None:
        self._forms = forms
        self._columns: dict[int, _Columns] = {}
        self._stages: list[list[Link] | Handover] = []
        self._links: list[Link] = []
        self._made: set[Memory] = set()
        self._constants: dict[int, Array] = {}
        self._numbers = itertools.count(-1, -1)

    def add(self, step: RunLoop | int) -> None:
        if isinstance(step, RunLoop):
            self._add_loop(step)
        elif isinstance(form := self._forms[step], View):
            self._add_view(step, form)
        elif not isinstance(form, Read):
            memory, offset, _, _ = self._dense(form.operands[0])
            self._stages += self._links, Handover(step, memory, offset)
            self._links = []

    def finish(self) -> Chained:
        stages = [stage for stage in (*self._stages, self._links) if stage]
        used = [
            {stage.memory: None}
            if isinstance(stage, Handover)
            else dict.fromkeys(place.memory for link in stage for place in link.places)
            for stage in stages
        ]
        users = Counter(itertools.chain(*used))
        own = {memory for memory in self._made if users[memory] == 1}
        chains = (
            stage
            if isinstance(stage, Handover)
            else Chain(
                tuple(stage),
                tuple(each for each in memories if each not in own),
                tuple(each for each in memories if each in own),
            )
            for stage, memories in zip(stages, used, strict=True)
        )
        return Chained(tuple(chains), tuple(self._made - own), self._constants)

    def _of(self, number: int) -> _Columns:
        """Of a value that no link makes, the caller brings the memory."""
        if number not in self._columns:
            form = self._forms[number]
            repeats = isinstance(form, Read) or (isinstance(form, Write) and form.reduces)
            step = form.map.stride if repeats and isinstance(form, Access) else 1
            dtype = (
                wide_type(form.dtype) if isinstance(form, Write) and form.reduces else form.dtype
            )
            memory = Memory(number, dtype, form.width if step else 1)
            self._columns[number] = _Columns(memory, 0, (form.width,), (step,))
        return self._columns[number]

    def _new(self, dtype: DType, width: int) -> _Columns:
        memory = Memory(next(self._numbers), dtype, width)
        self._made.add(memory)
        return _Columns(memory, 0, (width,), (1,))

    def _dense(self, number: int) -> _Columns:
        columns, form = self._of(number), self._forms[number]
        if form.width > 1 and _merged(columns.shape, columns.strides) != [(form.width, 1)]:
            self._columns[number] = target = self._new(form.dtype, form.width)
            self._move(columns, target.memory, 0, _dense_strides(columns.shape))
        return self._columns[number]

    def _add_view(self, number: int, form: View) -> None:
        pieces = []
        for (offset, strides, extent), operand in zip(form.pieces, form.operands, strict=True):
            columns = self._of(operand)
            if len(_merged(columns.shape, columns.strides)) > 1:
                columns = self._dense(operand)
            ((_, step),) = _merged(columns.shape, columns.strides)
            shape, steps = (*form.shape[:-1], extent), tuple(each * step for each in strides)
            pieces.append(_Columns(columns.memory, columns.offset + offset * step, shape, steps))
        if len(pieces) == 1:
            self._columns[number] = pieces[0]
            return
        self._columns[number] = target = self._new(form.dtype, form.width)
        starts = itertools.accumulate((piece.extent for piece in form.pieces), initial=0)
        for piece, start in zip(pieces, starts, strict=False):
            self._move(piece, target.memory, start, _dense_strides(form.shape))

    def _move(self, source: _Columns, target: Memory, offset: int, strides: Sequence[int]) -> None:
        if math.prod(source.shape):
            self._links += _moves(source, _Columns(target, offset, source.shape, tuple(strides)))

    def _add_loop(self, step: RunLoop) -> None:
        lowered, run, per_row = step
        places = [self._to_load(number, run, number in per_row) for number in lowered.loaded]
        places += [self._to_store(number, run) for number in lowered.stored]
        runs = self._forms[lowered.loaded[0]].width // run
        if runs:
            self._links.append(Link(runs, run, tuple(places), lowered.loop, lowered.parameters))

    def _to_load(self, number: int, run: int, is_per_row: bool) -> Place:
        place = self._of(number).in_runs(run)
        if place is None or not (is_per_row or place.step == 1):
            memory, offset, _, _ = self._dense(number)
            place = Place(memory, offset, run, 1)
        return place._replace(step=0) if is_per_row else place

    def _to_store(self, number: int, run: int) -> Place:
        form = self._forms[number]
        if not isinstance(form, Write):
            self._columns[number] = self._new(form.dtype, form.width)
        memory = self._of(number).memory
        if isinstance(form, Reduce):
            start = Memory(next(self._numbers), form.dtype, 1)
            identity = reductions.identity(form.op, form.dtype)
            self._constants[start.number] = np.full((1, 1), identity, form.dtype)
            self._move(_Columns(start, 0, (form.width,), (0,)), memory, 0, (1,))
        is_folded = isinstance(form, Reduce) or memory.width == 1
        return Place(memory, 0, 1, 0) if is_folded else Place(memory, 0, run, 1)


def _moves(source: _Columns, target: _Columns) -> Iterator[Link]:
    """A link takes two axes: the longest, unless the last fills a vector, and the next longest."""
    axes = _merged(source.shape, source.strides, target.strides)
    inner = axes.pop(-1 if axes[-1][0] >= SHORTEST_RUN else axes.index(max(axes)))
    *rest, outer = sorted(axes) or [(1, 0, 0)]
    for index in np.ndindex(*(axis[0] for axis in rest)):
        places = []
        for side, (memory, offset, _, _) in enumerate((source, target), 1):
            offset += sum(at * axis[side] for at, axis in zip(index, rest, strict=True))
            places.append(Place(memory, offset, outer[side], inner[side]))
        yield Link(outer[0], inner[0], tuple(places))


def _merged(shape: Sequence[int], *strides: Sequence[int]) -> list[tuple[int, ...]]:
    """The extent and the strides of as few axes as reach the same columns in the same order."""
    axes: list[tuple[int, ...]] = []
    for extent, *steps in zip(shape, *strides, strict=True):
        if axes and axes[-1][1:] == tuple(step * extent for step in steps):
            axes[-1] = axes[-1][0] * extent, *steps
        elif extent != 1:
            axes.append((extent, *steps))
    return axes or [(1, *[1] * len(strides))]


def _dense_strides(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
