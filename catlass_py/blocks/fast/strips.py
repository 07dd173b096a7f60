"""Finishes strips of whole rows: the loops and the moves of columns that follow the matmul."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeAlias

import numpy as np
from numpy.lib.stride_tricks import as_strided

from catlass_py._support.integers import ceil_div
from catlass_py.blocks.fast.rows import Rows
from catlass_py.blocks.plan.plan import Plan
from catlass_py.codegen.backends import compile_loop
from catlass_py.codegen.steps import RunLoop
from catlass_py.device import reductions
from catlass_py.device.casts import cast
from catlass_py.device.formats import Array, wide_type
from catlass_py.epilogue.meaning.forms import Form, Piece, Read, Reduce, View, Write
from catlass_py.epilogue.meaning.maps import ACCUMULATOR, Source
from catlass_py.host.in_order import InOrder
from catlass_py.host.inputs import batch_item
from catlass_py.host.workers import run_batches, usable_cores

Action: TypeAlias = Callable[[], object]
Values: TypeAlias = dict[int | Source, Array]
"""By the number of a form, or under `ACCUMULATOR`. The first axis of each is the rows."""
_STRIP_ELEMENTS = 192 * 1024  # Enough to repay Python's calls, and few enough to stay in cache.
_WIDE_ROW = 512  # From here on, a call of NumPy for each row is quicker than indexing.


class Strips:
    """Runs the later steps of one round. It holds no state of a call, so threads may share it."""

    def __init__(self, plan: Plan, steps: Sequence[RunLoop | int], threads: int | None) -> None:
        self._plan, self._steps, self._threads = plan, steps, threads or usable_cores()
        self._forms = plan.graph.meaning.forms
        own = [self._forms[number] for step in steps for number in _numbers_of(step)]
        self._height = max(_STRIP_ELEMENTS // max([1, *(form.width for form in own)]), 1)
        # What folds into a tensor of each batch item must come from one item at a time.
        self._keeps_items_apart = bool(plan.batch) and any(
            isinstance(form, Write) and (form.base or not form.map.has_rows) for form in own
        )
        groups = plan.schedule.groups
        self._ends = np.cumsum(groups) if groups else None

    def run(self, rows: range, tensors: Mapping[Source, Array], kept: Values) -> None:
        """`rows` count through all batch items. `kept` has those rows of what the matmul left."""
        plan, strips, folder = self._plan, list(self._cut(rows)), InOrder()

        def work(number: int) -> None:
            strip = strips[number]
            own = slice(strip.start - rows.start, strip.stop - rows.start)
            given = {key: array[own] for key, array in kept.items()}
            with np.errstate(all="ignore"):
                finder = Rows(strip, tensors, plan.batch, plan.m, self._ends)
                folder.add(number, self._finish(finder, given))

        batches = [[number] for number in range(len(strips))]
        run_batches(batches, lambda: contextlib.nullcontext(work), self._threads)

    def run_once(self, tensors: Mapping[Source, Array]) -> None:
        """For values that have one row, and that for each batch item."""
        for item in np.ndindex(*self._plan.batch):
            own = {source: batch_item(tensor, item) for source, tensor in tensors.items()}
            with np.errstate(all="ignore"):
                self._finish(Rows(range(1), own), {})

    def _cut(self, rows: range) -> Iterator[range]:
        length = self._plan.m if self._keeps_items_apart else len(rows)
        for start in rows[::length]:
            count = min(length, rows.stop - start)
            height = ceil_div(count, ceil_div(count, self._height))
            for top in range(start, start + count, height):
                yield range(top, min(top + height, start + count))

    def _finish(self, rows: Rows, values: Values) -> list[Action]:
        """Gives what must wait for earlier strips."""
        actions: list[Action] = []
        for step in self._steps:
            if isinstance(step, RunLoop):
                self._run_loop(step, rows, values, actions)
                continue
            form = self._forms[step]
            operands = [values[operand] for operand in form.operands]
            match form:
                case Read():
                    values[step] = _read(form, rows, values)
                case View():
                    values[step] = _view(form, operands)
                case Reduce():
                    values[step] = _rank(form, operands[0])
                case Write() if index := form.map.index:
                    target = form.map.columns(rows.item_of(form.source), form.width)
                    how = rows.named_by(index), operands[0].reshape(rows.count, -1), form.combine
                    actions.append(functools.partial(_scatter, target, *how))
        return actions

    def _run_loop(self, step: RunLoop, rows: Rows, values: Values, actions: list[Action]) -> None:
        lowered, run, per_row = step
        arrays, copies = [], []
        for number in lowered.loaded:
            runs = values[number].reshape(rows.count, -1, run)
            runs = runs[..., :1] if number in per_row else runs
            arrays.append(runs.reshape(-1, runs.shape[-1]))
        for number in lowered.stored:
            form = self._forms[number]
            if isinstance(form, Write):
                target = _target(form, rows, actions)
            else:
                target = values[number] = fresh(form, rows.count)
            is_folded = isinstance(form, Reduce) or target.shape[-1] == 1
            arrays.append(target.reshape(-1, 1 if is_folded else run))
            if not target.flags.c_contiguous and arrays[-1].shape != target.shape:
                copies.append((target, arrays[-1]))
        kernel = compile_loop(lowered.loop, self._plan.backend)
        kernel.run(len(arrays[0]), run, arrays, lowered.parameters)
        for target, written in copies:
            target[...] = written.reshape(target.shape)


def _numbers_of(step: RunLoop | int) -> Sequence[int]:
    return (step,) if isinstance(step, int) else step.lowered.loaded + step.lowered.stored


def fresh(form: Form, rows: int) -> Array:
    """Memory for so many rows of a value, in which a reduction can start."""
    if isinstance(form, Reduce):
        return np.full((rows, form.width), reductions.identity(form.op, form.dtype), form.dtype)
    return np.empty((rows, form.width), form.dtype)


def _read(form: Read, rows: Rows, values: Values) -> Array:
    if form.source == ACCUMULATOR:
        part = form.map.columns(values[ACCUMULATOR], form.width)
        return part if part.dtype == form.dtype else cast(part, form.dtype)
    named = rows.named_by(form.map.index) if form.map.index else None
    part, shape = (
        form.map.columns(rows.of(form.source, named), form.width),
        (rows.count, form.width),
    )
    return part if part.shape == shape else np.broadcast_to(part, shape)


def _view(form: View, operands: Sequence[Array]) -> Array:
    pieces = [_piece(form, *pair) for pair in zip(form.pieces, operands, strict=True)]
    return (pieces[0] if len(pieces) == 1 else np.concatenate(pieces, axis=-1)).view(form.dtype)


def _piece(form: View, piece: Piece, operand: Array) -> Array:
    # NumPy moves the types of ml_dtypes an element a call, but their bits at full speed.
    matrix = operand.view(f"u{operand.itemsize}").reshape(len(operand), -1)
    down, across = matrix.strides
    shape = len(matrix), *form.shape[:-1], piece.extent
    strides = down, *[stride * across for stride in piece.strides]
    return as_strided(matrix[:, piece.offset :], shape, strides, writeable=False)


def _rank(form: Reduce, operand: Array) -> Array:
    runs = operand.reshape(len(operand), -1, form.run)
    places = reductions.rank(form.op, runs, form.keep)
    best = np.take_along_axis(runs, places, -1) if form.op == "top" else places
    return best.astype(form.dtype, copy=False)


def _target(form: Write, rows: Rows, actions: list[Action]) -> Array:
    if form.combine is None or not form.map.stride:
        return form.map.columns(rows.to_write(form.source), form.width)
    identity = reductions.identity(form.combine, form.dtype)
    partial = np.full((1, form.width), identity, wide_type(form.dtype))
    running = form.map.columns(rows.item_of(form.source), form.width)
    actions.append(functools.partial(reductions.accumulate, form.combine, running, partial))
    return partial


def _scatter(target: Array, named: Array, moved: Array, op: str | None) -> None:
    """Rows that go to one place are folded in their order."""
    waiting = np.flatnonzero(named >= 0)
    if op is None:
        target[named[waiting]] = moved[waiting]
    elif target.shape[-1] >= _WIDE_ROW:
        for at, row in zip(waiting.tolist(), named[waiting].tolist(), strict=True):
            reductions.accumulate(op, target[row], moved[at])
    else:
        while len(waiting):
            places, firsts = np.unique(named[waiting], return_index=True)
            sums = target[places]
            reductions.accumulate(op, sums, moved[waiting[firsts]])
            target[places], waiting = sums, np.delete(waiting, firsts)
