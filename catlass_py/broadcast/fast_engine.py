"""Fast mode: the whole function as one loop, run chunk by chunk on the pool's threads."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from catlass_py._support.cache import BoundedCache
from catlass_py.broadcast.chunks import Access, Chunking, plan_chunks
from catlass_py.broadcast.dataflow import Dataflow
from catlass_py.codegen.backends import Kernel, compile_loop
from catlass_py.codegen.lowering import lower
from catlass_py.device.formats import Array
from catlass_py.epilogue.meaning.meaning import Meaning
from catlass_py.host.workers import Progress, run_batches

_Index: TypeAlias = tuple[Any, ...]
# NumPy repeats an element fewer times than this more slowly than it gathers by index.
_SHORT_RUN = 16
_KERNELS_KEPT = 8


class _Compiled(NamedTuple):
    kernel: Kernel
    parameters: Sequence[np.generic]
    order: Sequence[int]
    """For each slot of the loop, its place among the inputs and the outputs."""


class _Arranged(NamedTuple):
    """The arrays of a call, ready to be cut into chunks."""

    singles: list[Array]
    arrays: list[Array]
    chunking: Chunking
    compiled: _Compiled


class _OnePanel(NamedTuple):
    run: Callable[[Sequence[int]], None] | None
    """None if the arrays are not one panel as they lie."""
    order: Sequence[int] = ()


class FastEngine:
    """Runs a dataflow with one set of numbers. Threads may share it."""

    def __init__(self, flow: Dataflow, meaning: Meaning, backend: str) -> None:
        self._flow, self._meaning, self._backend = flow, meaning, backend
        read = [name for name, value in flow.values.items() if value.is_input]
        # A tensor of one element is the same panel in every chunk, so it needs no cutting.
        self._single = [name for name in read if math.prod(flow.input_shapes[name]) == 1]
        self._loaded = [name for name in read if name not in self._single]
        self._kernels: BoundedCache[_Compiled] = BoundedCache(_KERNELS_KEPT)
        self._read = (*self._single, *self._loaded)
        self._layouts: BoundedCache[_OnePanel] = BoundedCache(_KERNELS_KEPT)

    def run(
        self,
        inputs: Mapping[str, Array],
        outputs: Sequence[Array],
        threads: int | None,
        progress: Progress | None,
    ) -> None:
        """An output may be the very memory of an input, but must not overlap it otherwise."""
        if 0 in self._flow.shape:
            return
        given = [*map(inputs.__getitem__, self._read), *outputs]
        layout = tuple([(each.strides, each.dtype) for each in given])
        run, order = self._layouts.get(layout, lambda: self._as_one_panel(given))
        if run and progress is None:
            run([given[at].ctypes.data for at in order])
        else:
            self._run_chunks(self._arrange(given), threads, progress)

    def _arrange(self, given: Sequence[Array]) -> _Arranged:
        shape, count = self._flow.shape, len(self._single)
        singles = [each.reshape(1, 1) for each in given[:count]]
        arrays = [x if x.shape == shape else np.broadcast_to(x, shape) for x in given[count:]]
        chunking = plan_chunks(shape, tuple([array.strides for array in arrays]))
        arrays = [array.transpose(chunking.order).reshape(chunking.shape) for array in arrays]
        per_row = (True,) * count + tuple([how.per_row for how in chunking.accesses])
        compiled = self._kernels.get(per_row, lambda: self._compile(per_row))
        return _Arranged(singles, arrays, chunking, compiled)

    def _as_one_panel(self, given: Sequence[Array]) -> _OnePanel:
        """Cutting a small call takes longer than running it, so that is done once for a layout."""
        panels, arrays, chunking, (kernel, parameters, order) = self._arrange(given)
        first, *others = chunking.indices()
        if others or any(how.staged for how in chunking.accesses):
            return _OnePanel(None)
        pairs = zip(arrays, chunking.accesses, strict=True)
        panels += [_Direct(array, how, chunking).source(first) for array, how in pairs]
        rows, cols = panels[-1].shape
        return _OnePanel(
            kernel.for_layout(rows, cols, [panels[at] for at in order], parameters), order
        )

    def _run_chunks(
        self, arranged: _Arranged, threads: int | None, progress: Progress | None
    ) -> None:
        singles, arrays, chunking, (kernel, parameters, order) = arranged

        @contextlib.contextmanager
        def new_worker() -> Iterator[Callable[[_Index], None]]:
            pairs = zip(arrays, chunking.accesses, strict=True)
            feeds = [(_Staged if how.staged else _Direct)(x, how, chunking) for x, how in pairs]
            sources, targets = feeds[: len(self._loaded)], feeds[len(self._loaded) :]

            def work(index: _Index) -> None:
                panels = singles + [x.source(index) for x in sources]
                panels += [x.target(index) for x in targets]
                rows, cols = panels[-1].shape
                kernel.run(rows, cols, [panels[at] for at in order], parameters)
                for target in targets:
                    target.write_back(index)

            yield work

        run_batches([(index,) for index in chunking.indices()], new_worker, threads, progress)

    def _compile(self, per_row: Sequence[bool]) -> _Compiled:
        reads = [self._flow.values[name].number for name in self._read]
        rest = [number for number in range(len(self._meaning.forms)) if number not in reads]
        lowered = lower(self._meaning, rest, per_row={*itertools.compress(reads, per_row)})
        order = [*map(reads.index, lowered.loaded), *range(len(reads), len(per_row))]
        return _Compiled(compile_loop(lowered.loop, self._backend), lowered.parameters, order)


class _Direct:
    """One thread's way to an array whose chunks are panels as they lie."""

    def __init__(self, array: Array, access: Access, chunking: Chunking) -> None:
        self._array = array
        self._col_axes = chunking.col_axes
        self._first_col: Any = (..., *[slice(1)] * chunking.col_axes) if access.per_row else None

    def source(self, index: _Index) -> Array:
        return self._as_panel(self._chunk(index))

    def target(self, index: _Index) -> Array:
        return self.source(index)

    def write_back(self, index: _Index) -> None:
        pass

    def _chunk(self, index: _Index) -> Array:
        chunk: Array = self._array[index]
        return chunk[self._first_col] if self._first_col else chunk

    def _as_panel(self, chunk: Array) -> Array:
        return chunk.reshape(-1, math.prod(chunk.shape[-self._col_axes :]))


class _Staged(_Direct):
    """The same through a dense buffer, which is kept while chunks repeat the same elements."""

    def __init__(self, array: Array, access: Access, chunking: Chunking) -> None:
        # NumPy moves the types of ml_dtypes an element a call, but their bits at full speed.
        super().__init__(array.view(f"u{array.itemsize}"), access, chunking)
        self._dtype = array.dtype
        first = self._chunk((0,) * chunking.axis + (slice(chunking.length),))
        self._buffer = np.empty(first.shape, first.dtype)
        self._held: object = None
        self._positions: Array | None = None

    def source(self, index: _Index) -> Array:
        chunk = self._chunk(index)
        if (place := (chunk.ctypes.data, len(chunk))) != self._held:
            self._fill(self._buffer[: len(chunk)], chunk)
            self._held = place
        return self.target(index)

    def target(self, index: _Index) -> Array:
        return self._as_panel(self._buffer[: len(self._array[index])]).view(self._dtype)

    def write_back(self, index: _Index) -> None:
        chunk = self._chunk(index)
        chunk[...] = self._buffer[: len(chunk)]

    def _fill(self, buffer: Array, chunk: Array) -> None:
        """Gather the runs that follow the last repeated axis, where that beats NumPy's copy."""
        outer = max((axis + 1 for axis, step in enumerate(chunk.strides) if not step), default=0)
        repeats_long = outer == chunk.ndim and chunk.shape[-1] >= _SHORT_RUN
        # A table of positions pays only from the second chunk on.
        if self._held is None or not outer or repeats_long:
            buffer[...] = chunk
            return
        own = chunk[tuple(slice(None if step else 1) for step in chunk.strides)]
        runs = own.reshape(-1, *chunk.shape[outer:])
        if self._positions is None or len(self._positions) < len(chunk):
            positions = np.arange(len(runs)).reshape(own.shape[:outer])
            self._positions = np.broadcast_to(positions, chunk.shape[:outer]).copy()
        np.take(runs, self._positions[: len(chunk)], axis=0, out=buffer, mode="clip")
