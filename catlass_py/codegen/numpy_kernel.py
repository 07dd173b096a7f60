"""A `Loop` as in-place NumPy calls on strips that stay in cache."""

from __future__ import annotations

import collections
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from catlass_py._support.integers import ceil_div
from catlass_py.codegen.kernel import Kernel, operands_of, window
from catlass_py.codegen.loop import Apply, Convert, Load, Loop, Parameter, Reduce, Value
from catlass_py.device import reductions
from catlass_py.device.casts import cast_into
from catlass_py.device.formats import Array, DType, wide_type

_CACHE_BYTES = 1024 * 1024
_SMALLEST_STRIP, _LARGEST_STRIP = 4 * 1024, 128 * 1024
_DOWN, _ACROSS = 1, 2  # The axes along which a value varies, as bits.


class _Step(NamedTuple):
    number: int
    value: Value
    buffer: int | None
    """Where the result goes. None is the array itself for a load, and the output otherwise."""


class _Program(NamedTuple):
    once: list[_Step]
    """The values that are the same in every row."""
    each_strip: list[_Step]
    buffers: list[tuple[DType, int]]
    """The type of each, and the axes along which it varies."""
    stored_directly: bool
    strip: int


class NumpyKernel(Kernel):
    """The backend that needs no compiler."""

    def _sweep(
        self, rows: int, cols: int, arrays: Sequence[Array], parameters: Sequence[np.generic]
    ) -> None:
        repeated = frozenset(
            slot.position
            for slot in self.slots
            if rows > 1 and (len(array := arrays[slot.position]) == 1 or not array.strides[0])
        )
        program = _plan(self.loop, repeated)
        width = ceil_div(cols, ceil_div(cols, program.strip))
        height = min(rows, program.strip // width)
        buffers = [
            np.empty((height if axes & _DOWN else 1, width if axes & _ACROSS else 1), dtype)
            for dtype, axes in program.buffers
        ]
        values: list[Any] = [None] * len(self.loop.values)
        with np.errstate(all="ignore"):
            if (height, width) == (rows, cols):
                self._evaluate(
                    program.once, values, buffers, _first_rows(program, arrays), parameters
                )
                self._strip(program, (rows, cols), values, buffers, arrays)
                return
            for left in range(0, cols, width):
                across = slice(left, min(left + width, cols))
                narrowed = [buffer[:, : across.stop - left] for buffer in buffers]
                first = [window(array, slice(1), across) for array in arrays]
                self._evaluate(program.once, values, narrowed, first, parameters)
                for top in range(0, rows, height):
                    if rows - top < height:
                        narrowed = [buffer[: rows - top] for buffer in narrowed]
                    strip = [window(array, slice(top, top + height), across) for array in arrays]
                    shape = min(height, rows - top), across.stop - left
                    self._strip(program, shape, values, narrowed, strip)

    def _evaluate(
        self,
        steps: Sequence[_Step],
        values: list[Any],
        buffers: Sequence[Array],
        arrays: Sequence[Array],
        parameters: Sequence[np.generic] = (),
    ) -> None:
        for number, value, buffer in steps:
            if isinstance(value, Parameter):
                values[number] = parameters[value.index]
                continue
            if isinstance(value, Load) and buffer is None:
                values[number] = arrays[value.slot]
                continue
            out = arrays[self.loop.stores[0].slot] if buffer is None else buffers[buffer]
            if isinstance(value, Apply):
                value.instruction.execute(out, [values[operand] for operand in value.operands])
            elif isinstance(value, Convert):
                source = values[value.operand].reshape(out.shape)
                if value.keeps_bits:
                    out[...] = source.view(out.dtype)
                else:
                    cast_into(out, source, value.round_mode, value.saturate)
            else:
                out[...] = arrays[value.slot]
            values[number] = out

    def _strip(
        self,
        program: _Program,
        shape: tuple[int, int],
        values: list[Any],
        buffers: Sequence[Array],
        arrays: Sequence[Array],
    ) -> None:
        self._evaluate(program.each_strip, values, buffers, arrays)
        for reduction in self.loop.reductions:
            _fold(
                reduction, np.broadcast_to(values[reduction.value], shape), arrays[reduction.slot]
            )
        if not program.stored_directly:
            for slot, number in self.loop.stores:
                arrays[slot][...] = values[number]


def _first_rows(program: _Program, arrays: Sequence[Array]) -> Sequence[Array]:
    return [array[:1] for array in arrays] if program.once else arrays


def _fold(reduction: Reduce, values: Array, running: Array) -> None:
    wide = values.astype(wide_type(values.dtype), copy=False)
    reductions.accumulate(
        reduction.op, running, reductions.reduce(reduction.op, wide, reduction.axis)
    )


def _varying_axes(loop: Loop, repeated: frozenset[int]) -> list[int]:
    axes: list[int] = []
    for value in loop.values:
        own = 0
        if isinstance(value, Load):
            own = (0 if value.slot in repeated else _DOWN) | (0 if value.per_row else _ACROSS)
        for operand in operands_of(value):
            own |= axes[operand]
        axes.append(own)
    return axes


def _last_readers(loop: Loop, axes: Sequence[int]) -> dict[int, int]:
    """For each value whose buffer can be used again, the last value that reads it."""
    last = {}
    kept = {store.value for store in loop.stores} | {fold.value for fold in loop.reductions}
    for number, value in enumerate(loop.values):
        for operand in operands_of(value):
            last[operand] = number
            if (axes[number] ^ axes[operand]) & _DOWN:
                kept.add(operand)  # Computed once, and read by every strip.
    return {operand: reader for operand, reader in last.items() if operand not in kept}


def _can_store_directly(loop: Loop, axes: Sequence[int]) -> bool:
    """Whether the last step may write the output, as nothing reads an input after it."""
    return (
        [store.value for store in loop.stores] == [len(loop.values) - 1]
        and axes[-1] == _DOWN | _ACROSS
        and bool(operands_of(loop.values[-1]))
        and not any(isinstance(loop.values[fold.value], Load) for fold in loop.reductions)
    )


@functools.lru_cache(maxsize=512)
def _plan(loop: Loop, repeated: frozenset[int]) -> _Program:
    """Give each value a buffer, when the slots in `repeated` hold a single row."""
    axes = _varying_axes(loop, repeated)
    last_reader = _last_readers(loop, axes)
    direct = _can_store_directly(loop, axes)
    # One store could overwrite an input that another passes on unchanged.
    copied = {store.value for store in loop.stores} if len(loop.stores) > 1 else set()
    buffers: list[tuple[DType, int]] = []
    free: dict[tuple[DType, int], list[int]] = collections.defaultdict(list)
    steps: list[_Step] = []
    for number, value in enumerate(loop.values):
        for operand in dict.fromkeys(operands_of(value)):
            if last_reader.get(operand) == number and (dead := steps[operand].buffer) is not None:
                free[buffers[dead]].append(dead)
        buffer = None
        if isinstance(value, Load):
            needs_buffer = number in copied
        else:
            needs_buffer = bool(operands_of(value)) and not (direct and number == len(axes) - 1)
        if needs_buffer:
            kind = value.dtype, axes[number]
            if not free[kind]:
                free[kind].append(len(buffers))
                buffers.append(kind)
            buffer = free[kind].pop()
        steps.append(_Step(number, value, buffer))
    element_bytes = sum(dtype.itemsize for dtype, varying in buffers if varying & _ACROSS)
    return _Program(
        [step for step in steps if not axes[step.number] & _DOWN],
        [step for step in steps if axes[step.number] & _DOWN],
        buffers,
        direct,
        strip=max(_SMALLEST_STRIP, min(_CACHE_BYTES // max(element_bytes, 1), _LARGEST_STRIP)),
    )
