"""What both backends share: a kernel's slots, and passing odd arrays through plain buffers."""

from __future__ import annotations

import abc
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from catlass_py.codegen.loop import Apply, Convert, Load, Loop, Value
from catlass_py.device.formats import Array, DType, wide_type

_STAGED_COLS = 256
_STAGED_BYTES = 512 * 1024
_FEWEST_STAGED_ROWS = 16


class Slot(NamedTuple):
    """How a loop uses one of the caller's arrays."""

    position: int
    dtype: DType
    per_row: bool
    read: bool
    written: bool


def slots_of(loop: Loop) -> tuple[Slot, ...]:
    """The slots that `loop` touches, each once."""
    slots = {
        value.slot: Slot(value.slot, value.dtype, value.per_row, read=True, written=False)
        for value in loop.values
        if isinstance(value, Load)
    }
    for slot, value in loop.stores:
        read = slot in slots and slots[slot].read
        slots[slot] = Slot(slot, loop.values[value].dtype, False, read, written=True)
    for slot, value, _, axis in loop.reductions:
        slots[slot] = Slot(slot, wide_type(loop.values[value].dtype), axis == 1, True, True)
    return tuple(slots.values())


def operands_of(value: Value) -> tuple[int, ...]:
    if isinstance(value, Apply):
        return value.operands
    return (value.operand,) if isinstance(value, Convert) else ()


def window(array: Array, rows: slice, cols: slice) -> Array:
    """Part of a 2-D array. An axis of extent 1 is broadcast, so it stays whole."""
    height, width = array.shape
    if height == 1:
        return array if width == 1 else array[:, cols]
    return array[rows] if width == 1 else array[rows, cols]


class Kernel(abc.ABC):
    """A compiled `Loop`. It holds no state of a call, so threads may share it."""

    def __init__(self, loop: Loop) -> None:
        self.loop = loop
        self.slots = slots_of(loop)

    @abc.abstractmethod
    def _sweep(
        self, rows: int, cols: int, arrays: Sequence[Array], parameters: Sequence[np.generic]
    ) -> None:
        """`run` on arrays in native byte order whose rows are dense."""

    def run(
        self, rows: int, cols: int, arrays: Sequence[Array], parameters: Sequence[np.generic]
    ) -> None:
        """Run the loop on a (rows, cols) panel. `arrays` are 2-D, by slot, with any strides."""
        if not rows or not cols:
            return
        odd = [
            slot for slot in self.slots if not _is_plain(slot, arrays[slot.position], rows, cols)
        ]
        if odd:
            self._run_staged(rows, cols, arrays, parameters, odd)
        else:
            self._sweep(rows, cols, arrays, parameters)

    def for_layout(
        self, rows: int, cols: int, arrays: Sequence[Array], parameters: Sequence[np.generic]
    ) -> Callable[[Sequence[int]], None] | None:
        """`run` with its checks made, for panels laid out like these, given by their addresses.

        None if the backend needs more than addresses.
        """
        return None

    def _are_plain(self, rows: int, cols: int, arrays: Sequence[Array]) -> bool:
        return all(_is_plain(slot, arrays[slot.position], rows, cols) for slot in self.slots)

    def _run_staged(
        self,
        rows: int,
        cols: int,
        arrays: Sequence[Array],
        parameters: Sequence[np.generic],
        staged: Sequence[Slot],
    ) -> None:
        """Tile by tile, with the arrays of `staged` copied into buffers and back."""
        elements = _STAGED_BYTES // sum(slot.dtype.itemsize for slot in staged)
        width = min(cols, max(elements // rows, _STAGED_COLS))
        height = min(rows, max(elements // width, _FEWEST_STAGED_ROWS))
        buffers = [
            np.empty((min(height, len(arrays[at])), 1 if per_row else width), dtype)
            for at, dtype, per_row, _, _ in staged
        ]
        for top, left in itertools.product(range(0, rows, height), range(0, cols, width)):
            down, across = slice(top, top + height), slice(left, left + width)
            tile = [window(array, down, across) for array in arrays]
            tile_cols = min(width, cols - left)
            results = []
            for slot, buffer in zip(staged, buffers, strict=True):
                given = tile[slot.position]
                tile[slot.position] = used = buffer[: len(given), :tile_cols]
                if slot.read:
                    _copy(used, given)
                if slot.written:
                    results.append((given, used))
            self._sweep(min(height, rows - top), tile_cols, tile, parameters)
            for given, used in results:
                _copy(given, used)


def _copy(target: Array, source: Array) -> None:
    if target.dtype.kind not in "fi" or target.itemsize == 1:
        # NumPy moves the types of ml_dtypes an element a call, but their bits at full speed.
        bits = np.dtype(f"u{target.itemsize}")
        target = target.view(bits if target.dtype.isnative else bits.newbyteorder())
        source = source.view(bits if source.dtype.isnative else bits.newbyteorder())
    target[...] = source


def _is_plain(slot: Slot, array: Array, rows: int, cols: int) -> bool:
    """Whether a backend can take `array` as it is. Machine code checks nothing, so this does."""
    height, width = array.shape
    expected = 1 if slot.per_row else cols
    if (height != rows and height != 1) or (width != expected and (width != 1 or slot.written)):
        raise ValueError(f"Slot {slot.position} is {array.shape}, in a {rows}x{cols} panel.")
    if slot.written and not array.flags.writeable:
        raise ValueError(f"Slot {slot.position} is an output, but its array is read-only.")
    if array.dtype != slot.dtype:
        if array.dtype.newbyteorder("=") != slot.dtype:
            raise ValueError(f"Slot {slot.position} holds {slot.dtype}, got {array.dtype}.")
        return False
    return width == expected and (width == 1 or array.strides[1] == array.itemsize)
