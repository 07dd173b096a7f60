"""Finishes strips of whole rows: the loops and the moves of columns that follow the matmul."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from catlass_py._support.integers import ceil_div
from catlass_py.blocks.fast.rows import Rows
from catlass_py.blocks.fast.scatter import scatter_for
from catlass_py.blocks.plan.plan import Plan
from catlass_py.codegen.backends import compile_chain, rank
from catlass_py.codegen.chaining import Handover, chained
from catlass_py.codegen.steps import RunLoop
from catlass_py.device import reductions
from catlass_py.device.casts import cast
from catlass_py.device.formats import Array, wide_type
from catlass_py.epilogue.meaning.forms import Read, Reduce, Write
from catlass_py.epilogue.meaning.maps import ACCUMULATOR, Source
from catlass_py.host.in_order import InOrder
from catlass_py.host.inputs import batch_item
from catlass_py.host.workers import run_batches

Action: TypeAlias = Callable[[], object]
Values: TypeAlias = dict[int | Source, Array]
"""By the number of a form, or under `ACCUMULATOR`. The first axis of each is the rows."""
_STRIP_ELEMENTS = 192 * 1024  # Enough to repay Python's calls, and few enough to stay in cache.
_MOST_JOINED = 6  # Strips. Rows that are gathered for them are still copied.


class Strips:
    """Runs the later steps of one round. It holds no state of a call, so threads may share it."""

    def __init__(self, plan: Plan, steps: Sequence[RunLoop | int]) -> None:
        self._plan = plan
        self._forms = plan.graph.meaning.forms
        own = [self._forms[number] for step in steps for number in _numbers_of(step)]
        self._height = max(_STRIP_ELEMENTS // max([1, *(form.width for form in own)]), 1)
        # What folds into a tensor of each batch item must come from one item at a time.
        self._keeps_items_apart = bool(plan.batch) and any(
            isinstance(form, Write) and (form.base or not form.map.has_rows) for form in own
        )
        self._reads = [
            (x, form)
            for x in steps
            if isinstance(x, int) and isinstance(form := self._forms[x], Read)
        ]
        stages, self._shared, self._constants = chained(self._forms, steps)
        self._stages = [
            x if isinstance(x, Handover) else compile_chain(x, plan.backend) for x in stages
        ]
        stored = (x for step in steps if isinstance(step, RunLoop) for x in step.lowered.stored)
        self._writes = [(x, form) for x in stored if isinstance(form := self._forms[x], Write)]
        self._scatters = {
            x: scatter_for(form, plan.backend)
            for x in steps
            if isinstance(x, int) and isinstance(form := self._forms[x], Write)
        }
        # Machine code works a row at a time, and only a fold down the rows shows where cuts are.
        folds_down = any(form.combine and form.map.stride for _, form in self._writes)
        self._may_join = plan.backend == "llvm" and not (folds_down or self._shared)
        groups = plan.schedule.groups
        self._ends = np.cumsum(groups) if groups else None

    def run(
        self,
        rows: range,
        tensors: Mapping[Source, Array],
        kept: Values,
        folder: InOrder,
        threads: int,
    ) -> None:
        """`rows` count through all batch items. `kept` has those rows of what the matmul left.

        `folder` gets what must wait for earlier rows.
        """

        def work(strip: range) -> None:
            with np.errstate(all="ignore"):
                folder.add(strip.start, self._run_strip(strip, rows, tensors, kept), len(strip))

        batches = [[strip] for strip in self._cut(rows, threads)]
        run_batches(batches, lambda: contextlib.nullcontext(work), threads)

    def run_once(self, tensors: Mapping[Source, Array]) -> None:
        """For values that have one row, and that for each batch item."""
        for item in np.ndindex(*self._plan.batch):
            own = {source: batch_item(tensor, item) for source, tensor in tensors.items()}
            with np.errstate(all="ignore"):
                self._finish(Rows(range(1), own), {})

    def _cut(self, rows: range, threads: int) -> Iterator[range]:
        most = self._height
        if self._may_join:
            most = min(max(ceil_div(len(rows), threads), most), _MOST_JOINED * most)
        length = self._plan.m if self._keeps_items_apart else len(rows)
        for start in rows[::length]:
            count = min(length, rows.stop - start)
            height = ceil_div(count, ceil_div(count, most))
            for top in range(start, start + count, height):
                yield range(top, min(top + height, start + count))

    def _run_strip(
        self, strip: range, rows: range, tensors: Mapping[Source, Array], kept: Values
    ) -> list[Action]:
        own = slice(strip.start - rows.start, strip.stop - rows.start)
        finder = Rows(strip, tensors, self._plan.batch, self._plan.m, self._ends)
        return self._finish(finder, {key: array[own] for key, array in kept.items()})

    def _finish(self, rows: Rows, kept: Values) -> list[Action]:
        """Gives what must wait for earlier strips."""
        actions: list[Action] = []
        memories = {key: array for key, array in kept.items() if isinstance(key, int)}
        memories |= {x.number: np.empty((rows.count, x.width), x.dtype) for x in self._shared}
        memories |= {number: _read(form, rows, kept) for number, form in self._reads}
        memories |= self._constants
        targets = {number: _target(form, rows, actions) for number, form in self._writes}
        memories |= {number: _dense(target) for number, target in targets.items()}
        ranked: dict[object, Array] = {}
        for stage in self._stages:
            if not isinstance(stage, Handover):
                stage(rows.count, memories)
                continue
            form = self._forms[stage.number]
            of = self._forms[form.operands[0]]
            operand = memories[stage.memory.number][:, stage.offset : stage.offset + of.width]
            operand = np.broadcast_to(operand.view(of.dtype), (rows.count, of.width))
            if isinstance(form, Reduce):
                memories[stage.number] = _rank(form, operand, ranked, self._plan.backend)
            elif isinstance(form, Write) and (index := form.map.index):
                target = form.map.columns(rows.item_of(form.source), form.width)
                scatter = self._scatters[stage.number]
                actions.append(functools.partial(scatter, target, rows.named_by(index), operand))
        for number, target in targets.items():
            if memories[number] is not target:
                target[...] = memories[number]
        return actions


def _numbers_of(step: RunLoop | int) -> Sequence[int]:
    return (step,) if isinstance(step, int) else step.lowered.loaded + step.lowered.stored


def _read(form: Read, rows: Rows, kept: Values) -> Array:
    if form.source == ACCUMULATOR:
        part = form.map.columns(kept[ACCUMULATOR], form.width)
        part = part if part.dtype == form.dtype else cast(part, form.dtype)
    else:
        named = rows.named_by(form.map.index) if form.map.index else None
        part = form.map.columns(rows.of(form.source, named), form.width)
    if form.map.stride and part.shape[-1] != form.width:
        part = np.broadcast_to(part, (len(part), form.width))
    return _dense(part)


def _dense(matrix: Array) -> Array:
    """As a chain takes it."""
    if matrix.dtype.isnative and (matrix.shape[-1] == 1 or matrix.strides[-1] == matrix.itemsize):
        return matrix
    return np.array(matrix, matrix.dtype.newbyteorder("="), order="C")


def _rank(form: Reduce, operand: Array, ranked: dict[object, Array], backend: str) -> Array:
    """The best values and their places share one ranking."""
    runs = operand.reshape(len(operand), -1, form.run)
    key = form.operands, form.op == "argmin", form.run, form.keep
    if key not in ranked:
        ranked[key] = rank(form.op, runs, form.keep, backend)
    best = np.take_along_axis(runs, ranked[key], -1) if form.op == "top" else ranked[key]
    return np.ascontiguousarray(best, form.dtype).reshape(len(operand), -1)


def _target(form: Write, rows: Rows, actions: list[Action]) -> Array:
    if form.combine is None or not form.map.stride:
        return form.map.columns(rows.to_write(form.source), form.width)
    identity = reductions.identity(form.combine, form.dtype)
    partial = np.full((1, form.width), identity, wide_type(form.dtype))
    running = form.map.columns(rows.item_of(form.source), form.width)
    actions.append(functools.partial(reductions.accumulate, form.combine, running, partial))
    return partial
