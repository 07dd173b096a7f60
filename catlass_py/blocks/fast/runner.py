"""Runs a plan in fast mode: round by round, and within a round band by band."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from catlass_py.blocks.call.arguments import Arguments, Interface
from catlass_py.blocks.call.operands import Given, Pair
from catlass_py.blocks.call.options import Options
from catlass_py.blocks.fast.bands import MOST_ITEMS, band_rows, bands_of
from catlass_py.blocks.fast.fused import FusedMatmul
from catlass_py.blocks.fast.stack import Launch
from catlass_py.blocks.fast.strips import Strips, Values
from catlass_py.blocks.plan.plan import Plan
from catlass_py.blocks.results import Results
from catlass_py.codegen.steps import reads_accumulator, steps_of
from catlass_py.device import reductions
from catlass_py.device.formats import Array, DType
from catlass_py.epilogue.meaning.forms import Form, Reduce, Write
from catlass_py.epilogue.meaning.maps import ACCUMULATOR, Source
from catlass_py.epilogue.meaning.passes import Round, rounds_of
from catlass_py.host.in_order import InOrder
from catlass_py.host.workers import run_as_team, usable_cores

_CACHE_LINE = 64


class FastRunner:
    """Holds a plan's loops and its scalars, ready to run."""

    def __init__(self, plan: Plan, interface: Interface, options: Options) -> None:
        self.plan, self.interface, self._options = plan, interface, options
        meaning, accumulator = plan.graph.meaning, plan.operands.accumulator
        self._first, *self._later = rounds_of(meaning)
        needed = meaning.needed_by(sink for each in self._later for sink in each.sinks)
        self._keeps_c = any(reads_accumulator(meaning.forms[number]) for number in needed)
        self._steps = steps = steps_of(meaning, self._first.sinks, accumulator, keeps=self._keeps_c)
        self._matmul = FusedMatmul(plan, steps.fused, options.threads) if steps.fused else None
        self._cores = usable_cores()
        self._threads = options.threads or self._cores
        self._alone = None
        # A fold down the rows within the matmul needs its bands in order.
        if steps.fused and steps.later and all(x.axis for x in steps.fused.loop.reductions):
            self._alone = FusedMatmul(plan, steps.fused, threads=1, cores=1)
        self._rest = Strips(plan, steps.later) if steps.later else None
        self._from_c: dict[Round, Strips] = {}
        self._is_one_band = not (self._rest or self._keeps_c or math.prod(plan.batch) > MOST_ITEMS)
        self._band_rows = band_rows(plan.n * meaning.b_panels, plan.k)

    def __call__(self, product: Pair | Given, arguments: Arguments) -> Any:
        return self.run(product, arguments)[0]

    def run(self, product: Pair | Given, arguments: Arguments) -> tuple[Any, Launch | None]:
        """The result, and the launch if that alone read the data and filled the outputs."""
        plan, c, launch = self.plan, None, None
        results = Results(plan, self.interface, arguments, staged=False)
        if isinstance(product, Given):
            *_, rows, cols = product.accumulator.shape
            c = np.broadcast_to(product.accumulator, (*plan.batch, rows, cols))
            c = c.reshape(math.prod(plan.batch) * rows, cols)
            self._run_round(self._first, results, c)
        else:
            if arguments.destinations:
                product = Pair(*map(results.detach_operand, product))
            if self._keeps_c:
                c = self._new_c(math.prod(plan.batch) * plan.rows)
            if self._matmul and self._is_one_band:
                launch = self._matmul.run(
                    product, results.tensors, None, (), self._options.progress
                )
            else:
                self._multiply(product, results.tensors, c)
        for before, each in zip((self._first, *self._later), self._later, strict=False):
            results.settle(before)
            self._run_round(each, results, c)
        does_more = self._later or plan.rows < plan.m or plan.graph.column_numbers
        return results.finish(), None if does_more else launch

    def _multiply(self, product: Pair, tensors: Mapping[Source, Array], c: Array | None) -> None:
        plan, progress = self.plan, self._options.progress
        most_rows = self._band_rows if self._rest else None
        bands = bands_of(plan.batch, plan.m, plan.schedule.groups, most_rows) if plan.n else []
        folder = InOrder()
        # A band stays in the cache of one thread. Only the last ones are cut so that all can help.
        alone = len(bands) - self._cores if self._alone else 0

        def work(number: int) -> None:
            band, is_alone = bands[number], number < alone
            kept = self._memory_for(band.numbers, c)
            if matmul := self._alone if is_alone else self._matmul:
                matmul.run(product, tensors, band, tuple(kept.values()), None)
            if self._rest:
                self._rest.run(
                    band.numbers, tensors, kept, folder, 1 if is_alone else self._threads
                )

        if self._alone and len(bands) > 1:
            run_as_team(range(len(bands)), work, self._threads, progress)
            return
        for number in range(len(bands)):
            work(number)
            if progress:
                progress(number + 1, len(bands))

    def _memory_for(self, rows: range, c: Array | None) -> Values:
        """For what the matmul leaves to the steps after it."""
        forms, fused = self.plan.graph.meaning.forms, self._steps.fused
        kept: Values = {
            number: _fresh(forms[number], len(rows))
            for number in (fused.stored if fused else ())
            if not isinstance(forms[number], Write)
        }
        if self._steps.keeps_accumulator:
            kept[ACCUMULATOR] = self._new_c(len(rows)) if c is None else c[rows.start : rows.stop]
        return kept

    def _new_c(self, rows: int) -> Array:
        operands = self.plan.operands
        return _aligned(rows, self.plan.n * operands.b_panels, operands.accumulator)

    def _run_round(self, round: Round, results: Results, c: Array | None) -> None:
        """One that finds the accumulator made."""
        plan = self.plan
        if round not in self._from_c:
            steps = steps_of(plan.graph.meaning, round.sinks, None).later
            self._from_c[round] = Strips(plan, steps)
        rows = range(math.prod(plan.batch) * plan.rows)
        if round.is_single_row and plan.n:
            self._from_c[round].run_once(results.tensors)
        elif rows and plan.n:
            kept: Values = {} if c is None else {ACCUMULATOR: c}
            self._from_c[round].run(rows, results.tensors, kept, InOrder(), self._threads)


def _fresh(form: Form, rows: int) -> Array:
    """Memory for so many rows of a value, in which a reduction can start."""
    if isinstance(form, Reduce):
        return np.full((rows, form.width), reductions.identity(form.op, form.dtype), form.dtype)
    return _aligned(rows, form.width, form.dtype)


def _aligned(rows: int, cols: int, dtype: DType) -> Array:
    """A vector that straddles two cache lines takes twice as long to store."""
    size = rows * cols * dtype.itemsize
    memory = np.empty(size + _CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    return memory[start : start + size].view(dtype).reshape(rows, cols)
