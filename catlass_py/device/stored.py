"""A tensor as a kernel reads it: turned, in fractals, two to a byte, or as pairs of MX scales."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from catlass_py._support.integers import ceil_div
from catlass_py.device import casts
from catlass_py.device.arrays import TensorSpec
from catlass_py.device.cube import BLOCK_BYTES, FRACTAL, MX_BLOCK
from catlass_py.device.exact_casts import E8M0
from catlass_py.device.formats import FORMATS, HIFLOAT8, INT4, Array, Format
from catlass_py.device.fractals import Fractals, zn_layout
from catlass_py.device.layouts import COLUMN, ROW, TRANSPOSED_ZN, ZN, Layout
from catlass_py.device.packed import NZ, PackedTensor
from catlass_py.device.views import swapped

COLUMN_NZ = "column-nz"
ORDERS = {ROW: ROW, COLUMN: COLUMN, NZ: ZN, COLUMN_NZ: TRANSPOSED_ZN}
"""The order of a `Layout`, by the name that files and flags have for it."""
_BYTE = FORMATS["uint8"]
_SCALE_ONE = 127


def stored_layout(layout: Layout) -> str:
    """That of the file, which has no gaps between its lines."""
    return next(name for name, order in ORDERS.items() if order == layout.order)


class Stored(NamedTuple):
    """Turns a tensor's elements into the array that its file holds, and back.

    The elements of fp4, hifloat8 and MX scales are their codes, one uint8 each.
    """

    shape: tuple[int, ...]
    format: Format
    layout: str = ROW
    k_axis: int | None = None
    """Set for MX scales, which come in pairs along K."""

    @property
    def is_turned(self) -> bool:
        return self.layout in (COLUMN, COLUMN_NZ) and len(self.shape) > 1

    @property
    def is_fractal(self) -> bool:
        return self.layout in (NZ, COLUMN_NZ)

    @property
    def spec(self) -> TensorSpec:
        """That of the file."""
        shape = self._lines
        if self.k_axis:
            *leading, rows, cols = shape
            along, across = (rows, ceil_div(cols, 2)), (ceil_div(rows, 2), cols)
            shape = (*leading, *(along if self._has_k_along_lines else across), 2)
        elif self.is_fractal:
            (rows, cols), run = self._fractals.padded, BLOCK_BYTES * 8 // self._unit.bits
            shape = (*shape[:-2], cols // run, ceil_div(rows, FRACTAL) * FRACTAL, run)
        return TensorSpec(shape, self._unit)

    def lay_out(self, elements: Array) -> Array:
        """Padding is zero, and a spare scale is 1."""
        lines = elements.swapaxes(-1, -2) if self.is_turned else elements
        if self.format.bits == 4:
            lines = casts.pack(_made_even(lines.view(np.uint8) & np.uint8(0xF), -1, 0))
        lines, shape = lines.view(self._unit.dtype), self.spec.shape
        if self.k_axis and self._has_k_along_lines:
            return _made_even(lines, -1, _SCALE_ONE).reshape(shape)
        if self.k_axis:
            return _made_even(lines, -2, _SCALE_ONE).reshape(swapped(shape)).swapaxes(-1, -2)
        return self._fractals.pack(lines).reshape(shape) if self.is_fractal else lines

    def elements_of(self, content: Array) -> Array:
        """The inverse of `lay_out`."""
        if len(self.shape) < 2:
            return content
        *leading, rows, cols = self._lines
        if self.k_axis and self._has_k_along_lines:
            content = content.reshape(*leading, rows, 2 * content.shape[-2])
        elif self.k_axis:
            content = content.swapaxes(-1, -2).reshape(*leading, 2 * content.shape[-3], cols)
        elif self.is_fractal:
            content = self._fractals.unpack(content.reshape(*leading, np.prod(content.shape[-3:])))
        lines = content[..., :rows, :cols]
        if self.format.bits == 4:
            codes = casts.unpack(lines)[..., : self.shape[-2 if self.is_turned else -1]]
            lines = codes.view(INT4) if self.format.is_integer else codes
        return lines.swapaxes(-1, -2) if self.is_turned else lines

    @property
    def _unit(self) -> Format:
        is_coded = self.format.bits == 4 or self.format is HIFLOAT8 or self.k_axis
        return _BYTE if is_coded else self.format

    @property
    def _lines(self) -> tuple[int, ...]:
        """The shape in units, with the axis that is unbroken in memory last."""
        shape = swapped(self.shape) if self.is_turned else self.shape
        return (*shape[:-1], ceil_div(shape[-1], 2)) if self.format.bits == 4 else shape

    @property
    def _has_k_along_lines(self) -> bool:
        return (self.k_axis == -1) != self.is_turned

    @property
    def _fractals(self) -> Fractals:
        *_, rows, cols = self._lines
        return zn_layout(rows, cols, BLOCK_BYTES * 8 // self._unit.bits)


def mx_scales_of(codes: Stored, k_axis: int) -> Stored:
    shape = list(codes.shape)
    shape[k_axis] = ceil_div(shape[k_axis], MX_BLOCK)
    return Stored(tuple(shape), E8M0, codes.layout, k_axis)


def as_operand(elements: Array, format: Format) -> Array | PackedTensor:
    """What a call takes for them, unless they are MX."""
    if not format.needs_packing:
        return elements
    return PackedTensor(Stored(elements.shape, format).lay_out(elements), format, elements.shape)


def _made_even(array: Array, axis: int, fill: int) -> Array:
    widths = [(0, 0)] * array.ndim
    widths[axis] = (0, array.shape[axis] % 2)
    return np.pad(array, widths, constant_values=fill)
