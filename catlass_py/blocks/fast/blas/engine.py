"""Fast mode through BLAS: each thread multiplies a panel, and finishes it while it is in cache."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from catlass_py._support.integers import ceil_div
from catlass_py.blocks.fast.blas import panels
from catlass_py.blocks.fast.blas.multiplier import Converted, Multiplier, place_of
from catlass_py.blocks.fast.stack import Segment
from catlass_py.codegen.backends import Kernel, compile_loop
from catlass_py.codegen.kernel import window
from catlass_py.codegen.loop import Loop
from catlass_py.device import reductions
from catlass_py.device.arch import Arch
from catlass_py.device.cube import EXACT_INT8_DEPTH, Operands
from catlass_py.device.formats import Array, wide_type
from catlass_py.device.matrices import Matrix
from catlass_py.device.views import PackedView, ScaledView
from catlass_py.host.blas_threads import SingleThreadedBlas
from catlass_py.host.in_order import InOrder
from catlass_py.host.widening import Widener, is_column_major
from catlass_py.host.work import shares, work_of
from catlass_py.host.workers import Progress, report_after, run_batches, usable_cores

# Elements of a resident operand that each thread converts for itself, rather than all together:
# when several threads work on the segment, and when one does.
_PRIVATE_AMONG_SEVERAL = 128 * 1024
_PRIVATE_ALONE = 4 * 1024 * 1024
_MOST_UNPACKED = 4 * 1024 * 1024  # Elements of a packed or scaled operand to convert whole.
# Multiply-adds. Threads with less to do in each panel would only queue for the GIL.
_LEAST_THREADED_PANEL = 1024 * 1024


class _Panel(NamedTuple):
    number: int
    segment: Segment
    cuts: panels.Cuts
    rows: slice
    cols: slice
    resident: Array | None
    """The smaller operand in float32, if the threads share one copy."""


class _Phase(NamedTuple):
    """Segments whose panels can run in any order."""

    segments: list[tuple[Segment, panels.Cuts]]
    shared: Matrix | None
    """The resident operand of them all, if it is to be converted first."""


class FastEngine:
    """Runs the segments of one plan. It holds no state of a call, so threads may share it.

    Panels are cut for the machine's cores whatever `threads` is, so that `threads` changes no bit
    of a result.
    """

    def __init__(
        self, loop: Loop, operands: Operands, arch: Arch, *, backend: str, threads: int | None
    ) -> None:
        self._loop = loop
        self._backend = backend
        self._halves = operands.b_panels
        self._product_type, self._scale_depth = operands.product_type, operands.scale_depth
        self._deepest = EXACT_INT8_DEPTH if operands.a.is_integer else None
        self._widener = Widener(backend, arch if operands.hf32 else None)
        self._cores = usable_cores()
        self._threads = threads or self._cores
        self._kernel: Kernel | None = None  # Compiled by the first run: planning alone needs none.

    def run(
        self,
        segments: Sequence[Segment],
        parameters: Sequence[np.generic],
        progress: Progress | None = None,
    ) -> None:
        """Fill the segments' outputs. `progress(done, total)` counts panels, in this thread."""
        sized = [
            (segment, shape) for segment in segments if all((shape := self._shape(segment))[:2])
        ]
        if not sized:
            return
        costs = [work_of(m, n * self._halves, k) for _, (m, n, k) in sized]
        work = sum(costs)
        cores = shares(work, self._cores)
        phases = self._phases(sized, [ceil_div(cores * cost, work) for cost in costs])
        total = sum(len(c.rows) * len(c.cols) for phase in phases for _, c in phase.segments)
        threads = shares(work, self._threads) if work >= total * _LEAST_THREADED_PANEL else 1
        if self._kernel is None:
            self._kernel = compile_loop(self._loop, self._backend)
        folder = InOrder()
        new_worker = functools.partial(self._worker, self._kernel, parameters, folder)
        done = 0
        for phase in phases:
            batches = self._batches(phase, done, threads)
            report = progress and functools.partial(report_after, progress, done, total)
            run_batches(batches, new_worker, threads, report)
            done += sum(map(len, batches))
            del batches  # Frees the shared operand before the next is converted.

    def _shape(self, segment: Segment) -> tuple[int, int, int]:
        m, k = segment.a.shape
        return m, segment.b.shape[-1] // self._halves, k

    def _phases(
        self, sized: Sequence[tuple[Segment, tuple[int, int, int]]], cores: Sequence[int]
    ) -> list[_Phase]:
        phases: list[_Phase] = []
        last_place = None
        for (segment, shape), share in zip(sized, cores, strict=True):
            cuts, shared = self._cut(segment, shape, share)
            place = None if shared is None else (cuts.streams_a, place_of(shared))
            if not phases or place != last_place:
                phases.append(_Phase([], shared))
            phases[-1].segments.append((segment, cuts))
            last_place = place
        return phases

    def _cut(
        self, segment: Segment, shape: tuple[int, int, int], cores: int
    ) -> tuple[panels.Cuts, Matrix | None]:
        """The panels, and the resident operand if the threads are to share one copy of it."""
        if segment.groups:
            return panels.whole(shape), None
        of_a = panels.streams_a(shape[0], segment.b.shape[1])
        streamed, resident = (segment.a, segment.b) if of_a else (segment.b, segment.a)
        runs_along_k = is_column_major(streamed) != of_a
        cuts = panels.cut(shape, self._halves, cores, self._deepest, runs_along_k)
        if (
            isinstance(resident, PackedView | ScaledView)
            and math.prod(resident.shape) > _MOST_UNPACKED
        ):
            cuts = panels.in_chunks(cuts)
        private = _PRIVATE_ALONE if cores == 1 else _PRIVATE_AMONG_SEVERAL
        is_shared = math.prod(resident.shape) > private and not self._widener.is_ready(resident)
        return cuts, resident if is_shared and cuts.keeps_resident(shape[2]) else None

    def _batches(self, phase: _Phase, number: int, threads: int) -> list[list[_Panel]]:
        """The panels, numbered from `number`. Those that convert the same strip go together."""
        shared = None if phase.shared is None else self._widener.widened(phase.shared, threads)
        batches: list[list[_Panel]] = []
        for segment, cuts in phase.segments:
            if cuts.streams_a:
                strips = [[(rows, cols) for cols in cuts.cols] for rows in cuts.rows]
            else:
                strips = [[(rows, cols) for rows in cuts.rows] for cols in cuts.cols]
            streamed = segment.a if cuts.streams_a else segment.b
            together = cuts.keeps_strips and not self._widener.is_ready(streamed)
            together = together and len(strips) * len(phase.segments) >= threads
            for strip in strips:
                for place, (rows, cols) in enumerate(strip):
                    if not (together and place):
                        batches.append([])
                    batches[-1].append(_Panel(number, segment, cuts, rows, cols, shared))
                    number += 1
        return batches

    @contextlib.contextmanager
    def _worker(
        self, kernel: Kernel, parameters: Sequence[np.generic], folder: InOrder
    ) -> Iterator[Callable[[_Panel], None]]:
        multiplier = Multiplier(self._widener, self._product_type)

        def finish(panel: _Panel) -> None:
            arrays = self._accumulate(multiplier, panel)
            rows, cols = arrays[0].shape
            for tensor in panel.segment.tensors:
                if tensor.ndim == 3:  # A row for each item of a bundle.
                    tensor = tensor[:, 0].repeat(panel.segment.groups or 1, axis=0)
                arrays.append(window(tensor, panel.rows, panel.cols))
            partials = self._detach_reductions(arrays, rows, cols)
            kernel.run(rows, cols, arrays, parameters)
            if partials:
                folder.add(panel.number, partials)

        with SingleThreadedBlas(), np.errstate(all="ignore"):
            yield finish

    def _accumulate(self, multiplier: Multiplier, panel: _Panel) -> list[Array]:
        a, b, cuts, resident = panel.segment.a, panel.segment.b, panel.cuts, panel.resident
        if panel.segment.groups:
            return np.hsplit(multiplier.bundle(a, b, panel.segment.groups), self._halves)
        if resident is None and cuts.keeps_resident(a.shape[1]):
            resident = multiplier.widened("resident", b if cuts.streams_a else a)
        if resident is not None:
            a, b = (a, resident) if cuts.streams_a else (resident, b)
        n = b.shape[1] // self._halves
        a = a[panel.rows]
        if cuts.keeps_strips and cuts.streams_a:
            a = multiplier.widened("a", a)
        streamed_is_wide, resident_is_wide = cuts.keeps_strips, resident is not None
        converted = Converted(
            a=streamed_is_wide if cuts.streams_a else resident_is_wide,
            b=resident_is_wide if cuts.streams_a else streamed_is_wide,
        )
        products = []
        for half in range(self._halves):
            cols = slice(half * n + panel.cols.start, half * n + panel.cols.stop)
            part = b[:, cols]
            if cuts.keeps_strips and not cuts.streams_a:
                part = multiplier.widened(("b", half), part)
            multiply = multiplier.product
            if self._scale_depth:
                scaled = panel.segment.a[panel.rows], panel.segment.b[:, cols]
                multiply = functools.partial(multiplier.scaled_product, scaled, self._scale_depth)
            products.append(multiply(a, part, cuts.depth, half, converted))
        return products

    def _detach_reductions(
        self, arrays: list[Array], rows: int, cols: int
    ) -> list[Callable[[], None]]:
        """Put a fresh partial result in place of each running one, which threads would race on."""
        partials: list[Callable[[], None]] = []
        for slot, value, op, axis in self._loop.reductions:
            dtype = self._loop.values[value].dtype
            shape = (rows, 1) if axis else (1, cols)
            partial = np.full(shape, reductions.identity(op, dtype), wide_type(dtype))
            partials.append(functools.partial(_fold, op, arrays[slot], partial))
            arrays[slot] = partial
        return partials


def _fold(op: str, running: Array, partial: Array) -> None:
    if running.shape != partial.shape:  # A reduction over both axes.
        partial = reductions.reduce(op, partial, None)
    reductions.accumulate(op, running, partial)
