"""The product with the loop that is fused into it, on whichever engine suits a call."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from catlass_py._support.integers import runs_of
from catlass_py.blocks.call.operands import Pair
from catlass_py.blocks.fast.bands import Band
from catlass_py.blocks.fast.blas.engine import FastEngine
from catlass_py.blocks.fast.segments import as_one_matrix, segments_along_k, segments_of
from catlass_py.blocks.fast.stack import Launch, Stack
from catlass_py.blocks.plan.plan import Plan
from catlass_py.codegen.lowering import Lowered
from catlass_py.device.formats import Array
from catlass_py.epilogue.meaning.forms import Access, Write
from catlass_py.epilogue.meaning.maps import Source
from catlass_py.host.workers import Progress


class FusedMatmul:
    """It holds no state of a call, so threads may share it."""

    def __init__(
        self, plan: Plan, lowered: Lowered, threads: int | None, cores: int | None = None
    ) -> None:
        self._plan, self._parameters = plan, lowered.parameters
        self._forms = [plan.graph.meaning.forms[x] for x in lowered.loaded + lowered.stored]
        loop, operands = lowered.loop, plan.operands
        self._sums_down = any(fold.axis == 0 for fold in loop.reductions)
        self._engine = FastEngine(loop, operands, plan.arch, backend=plan.backend, threads=threads)
        self._ks = runs_of(plan.depths or ())
        self._native = None
        if plan.backend == "llvm":
            from catlass_py.blocks.fast.native.engine import NativeEngine

            self._native = NativeEngine(loop, operands, threads=threads, cores=cores)

    def run(
        self,
        product: Pair,
        tensors: Mapping[Source, Array],
        band: Band | None,
        kept: tuple[Array, ...],
        progress: Progress | None,
    ) -> Launch | None:
        """Of the whole call if there is no `band`. `kept` ends with the accumulator, if it is."""
        plan, (a, b), spare = self._plan, product, iter(kept)
        batch, groups = (band.batch, band.counts) if band else (plan.batch, plan.schedule.groups)
        slots, along_rows = [], []
        for form in self._forms:
            if isinstance(form, Access):
                # The running result of a reduction has a row for each row, unless it runs down.
                has_rows = form.map.has_rows or (isinstance(form, Write) and not form.map.stride)
                tensor = form.map.columns(tensors[form.source], form.width)
                slots.append(band.part(tensor, has_rows) if band else tensor)
            else:
                has_rows, tensor = True, next(spare)
                slots.append(tensor.reshape(*batch, -1, tensor.shape[-1]))
            along_rows.append(has_rows)
        for c in spare:
            slots += np.split(c.reshape(*batch, -1, c.shape[-1]), plan.operands.b_panels, axis=-1)
            along_rows += [True] * plan.operands.b_panels
        if band:
            a, b = band.part(a, True), band.part(b, False)
        stack = Stack(a, b, slots, batch, groups)
        if plan.depths is not None:
            ks = self._ks[band.items[0]] if band else self._ks
            self._engine.run(segments_along_k(stack, ks), self._parameters, progress)
            return None
        if batch:
            stack = as_one_matrix(stack, along_rows)
        if self._native and self._native.takes(stack):
            return self._native.run(stack, self._parameters, progress)
        self._engine.run(segments_of(stack, sums_down=self._sums_down), self._parameters, progress)
        return None
