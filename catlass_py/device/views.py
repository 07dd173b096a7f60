"""Packed and scaled operands as the engines take them: views that decode only what is sliced."""

from __future__ import annotations

import functools
from typing import Any, TypeVar

import attrs
import numpy as np

from catlass_py._support.integers import ceil_div
from catlass_py.device import casts
from catlass_py.device.formats import FLOAT16, FLOAT32, HIFLOAT8, Array, DType, Format

Item = TypeVar("Item")
WHOLE = 2**40
"""The extent of a block that spans its axis, however long."""


def swapped(items: tuple[Item, ...]) -> tuple[Item, ...]:
    return (*items[:-2], items[-1], items[-2])


def _split_key(key: Any, shape: tuple[int, ...]) -> tuple[tuple[Any, ...], range, range]:
    """The keys of the leading axes, and the rows and columns. Those take slices of step 1."""
    keys = list(key) if isinstance(key, tuple) else [key]
    gap = next((place for place, each in enumerate(keys) if each is Ellipsis), None)
    if gap is not None:
        keys[gap : gap + 1] = [slice(None)] * (len(shape) - len(keys) + 1)
    keys += [slice(None)] * (len(shape) - len(keys))
    return (
        tuple(keys[:-2]),
        range(*keys[-2].indices(shape[-2])),
        range(*keys[-1].indices(shape[-1])),
    )


def _as_slice(span: range) -> slice:
    return slice(span.start, span.start + len(span))


@functools.cache
def _values_by_byte(format: Format) -> Array:
    """The two float32 values of each byte, as one word."""
    codes = casts.unpack(np.arange(256, dtype=np.uint8))
    return casts.values_by_code(format)[codes].view(np.uint64)


@attrs.frozen(eq=False)
class PackedView:
    """Some rows and columns of a `PackedTensor`."""

    stored: Array
    """Bytes, as (..., strips of columns, rows, bytes of a row in a strip)."""
    format: Format
    cols: range
    """Of the matrix as it is stored."""
    is_transposed: bool

    @property
    def shape(self) -> tuple[int, ...]:
        shape = (*self.stored.shape[:-3], self.stored.shape[-2], len(self.cols))
        return swapped(shape) if self.is_transposed else shape

    @property
    def ndim(self) -> int:
        return self.stored.ndim - 1

    @property
    def T(self) -> PackedView:
        return PackedView(self.stored, self.format, self.cols, not self.is_transposed)

    @property
    def is_array(self) -> bool:
        """Whether `elements` gives the values without a copy."""
        return self.stored.shape[-3] == 1 and not self.format.needs_packing

    def __getitem__(self, key: Any) -> PackedView:
        leading, rows, cols = _split_key(key, self.shape)
        if self.is_transposed:
            rows, cols = cols, rows
        stored = self.stored[(*leading, slice(None), _as_slice(rows))]
        return PackedView(stored, self.format, self.cols[_as_slice(cols)], self.is_transposed)

    def elements(self) -> Array:
        """In the format's own type, or as codes for hifloat8."""
        lines, first = self._lines()
        if self.format.bits == 4:
            lines = casts.unpack(lines)
        return self._cut(lines if self.format is HIFLOAT8 else lines.view(self.format.dtype), first)

    def dequantize(self) -> Array:
        """The values, as a new float32 array."""
        if self.format.bits == 4:
            lines, first = self._lines()
            words = _values_by_byte(self.format).take(lines, mode="wrap")
            return self._cut(words.view(FLOAT32), first)
        if self.format is HIFLOAT8:
            return casts.decode(self.elements(), HIFLOAT8)
        return casts.cast(self.elements(), FLOAT32)

    def _lines(self) -> tuple[Array, int]:
        """The bytes of each row that hold the columns, and the column with which they begin."""
        *leading, strips, rows, run = self.stored.shape
        bits = self.format.bits
        start, stop = self.cols.start * bits // 8, self.format.nbytes(self.cols.stop)
        if strips == 1:
            return self.stored[..., 0, :, start:stop], start * 8 // bits
        used = self.stored[..., start // run : ceil_div(stop, run), :, :]
        lines = used.swapaxes(-2, -3).reshape(*leading, rows, used.shape[-3] * run)
        return lines, start // run * run * 8 // bits

    def _cut(self, lines: Array, first: int) -> Array:
        own = lines[..., self.cols.start - first :][..., : len(self.cols)]
        return own.swapaxes(-1, -2) if self.is_transposed else own


@attrs.frozen(eq=False)
class ScaledView:
    """Some rows and columns of a `ScaledTensor`. Its parts all have the same leading axes."""

    values: Array | PackedView
    scale: Array
    offset: Array | None
    block: tuple[int, ...]
    widen: DType | None
    origin: tuple[int, ...] = (0, 0)
    """The row and the column within the first block at which the values begin."""

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.values.shape)

    @property
    def ndim(self) -> int:
        return self.values.ndim

    @property
    def T(self) -> ScaledView:
        """Of a single matrix."""
        offset = None if self.offset is None else self.offset.T
        block, origin = swapped(self.block), swapped(self.origin)
        return ScaledView(self.values.T, self.scale.T, offset, block, self.widen, origin)

    def __getitem__(self, key: Any) -> ScaledView:
        leading, *spans = _split_key(key, self.shape)
        blocks, origin = [], []
        for span, before, size in zip(spans, self.origin, self.block, strict=True):
            first, within = divmod(before + span.start, size)
            blocks.append(slice(first, first + ceil_div(within + len(span), size)))
            origin.append(within)
        own = (*leading, *blocks)
        values = self.values[(*leading, *map(_as_slice, spans))]
        offset = None if self.offset is None else self.offset[own]
        return ScaledView(values, self.scale[own], offset, self.block, self.widen, tuple(origin))

    def spread(self, part: Array, axis: int) -> Array:
        """The scale or the offset with an entry for each element along `axis`."""
        size, first = self.block[axis], self.origin[axis]
        if size == 1:
            return part
        return part.take(np.arange(first, first + self.shape[axis]) // size, axis)

    def of_each(self, part: Array) -> Array:
        """The scale or the offset in float32, broadcasting against the values."""
        part = casts.cast(part, FLOAT32)
        for axis in (-1, -2):
            if part.shape[axis] > 1:
                part = self.spread(part, axis)
        return part

    def dequantize(self) -> Array:
        """What the cube multiplies, as a new float32 array. Only a prologue applies the scale."""
        values = self.values
        x = values.dequantize() if isinstance(values, PackedView) else casts.cast(values, FLOAT32)
        if self.widen is None or not x.size:
            return x
        with np.errstate(all="ignore"):
            if self.offset is not None:
                x += self.of_each(self.offset)
                if self.widen == FLOAT16:
                    x = casts.cast(casts.cast(x, FLOAT16), FLOAT32)
            x *= self.of_each(self.scale)
        return casts.cast(casts.cast(x, self.widen), FLOAT32)
