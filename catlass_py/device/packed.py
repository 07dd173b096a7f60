"""Operands as they lie in GM: row-major or NZ, with two int4 in a byte."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NoReturn

import attrs
import numpy as np

from catlass_py._support.integers import ceil_div, round_up
from catlass_py._support.validate import one_of
from catlass_py.device import casts
from catlass_py.device.arrays import TensorSpec, as_array, view_array
from catlass_py.device.cube import BLOCK_BYTES, FRACTAL
from catlass_py.device.formats import HIFLOAT8, Array, DTypeLike, Format, as_format
from catlass_py.device.views import PackedView, swapped
from catlass_py.errors import ArgumentError

ROW, NZ = "row", "nz"


def _as_packed_format(dtype: DTypeLike) -> Format:
    entry = as_format(dtype)
    if entry.is_fp4:
        raise ArgumentError(f"{entry} needs MX scales: use quantize_mx or MxTensor.from_packed.")
    return entry


def _stored_shape(shape: Sequence[int], format: Format, layout: str) -> tuple[int, ...]:
    """The bytes as (..., strips of columns, rows, bytes of a row in a strip)."""
    if len(shape) < 2:
        raise ArgumentError(f"Only matrices are packed, but the shape is {tuple(shape)}.")
    *leading, rows, cols = shape
    if layout == ROW:
        return (*leading, 1, rows, format.nbytes(cols))
    strips = ceil_div(format.nbytes(cols), BLOCK_BYTES)
    return (*leading, strips, round_up(rows, FRACTAL), BLOCK_BYTES)


def _as_bytes(data: object) -> Array:
    if isinstance(data, bytes | bytearray | memoryview):
        return np.frombuffer(data, np.uint8)
    array = view_array(data, "data")
    if array.dtype not in (np.uint8, np.int8):
        raise ArgumentError(
            f"data must be bytes or a uint8 array, got {array.dtype}. If it holds the device's "
            "bytes, view it as uint8; if it holds values, use pack()."
        )
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


@attrs.frozen(init=False, repr=False, eq=False)
class PackedTensor:
    """An operand as a device's bytes, which are not copied. `pack` makes one from values.

    `data` is `bytes` or a uint8 array. `shape` is (..., R, C) as it is stored, and `layout` is
    `"row"` or `"nz"`. Leading axes are matrices one after another.
    """

    data: Array
    """The bytes, as flat uint8."""
    format: Format
    shape: tuple[int, ...]
    layout: str
    is_transposed: bool
    """Whether the last two axes of `shape` are swapped from how they are stored."""

    def __init__(
        self, data: object, dtype: DTypeLike, shape: Sequence[int], layout: str = ROW
    ) -> None:
        entry, layout = _as_packed_format(dtype), one_of("layout", layout, (ROW, NZ))
        shape, flat = TensorSpec(shape, entry).shape, _as_bytes(data)
        expected = math.prod(_stored_shape(shape, entry, layout))
        if flat.size != expected:
            raise ArgumentError(
                f"{entry} of shape {shape} in the layout {layout!r} takes {expected} bytes, got "
                f"{flat.size}.{_what_fits(flat.size, entry, shape)}",
                expected=expected,
                given=flat.size,
            )
        self.__attrs_init__(flat, entry, shape, layout, False)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def T(self) -> PackedTensor:
        """The same bytes, with the last two axes swapped."""
        view = object.__new__(PackedTensor)
        shape = swapped(self.shape)
        view.__attrs_init__(self.data, self.format, shape, self.layout, not self.is_transposed)
        return view

    def unpack(self) -> Array:
        """The values, as a new array: in float32 for hifloat8."""
        elements = view_of(self).elements()
        return casts.decode(elements, HIFLOAT8) if self.format is HIFLOAT8 else elements.copy()

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise ArgumentError("A PackedTensor is only for matmul operands; pass its unpack().")

    def __repr__(self) -> str:
        shape = swapped(self.shape) if self.is_transposed else self.shape
        stored = f"shape={shape}, dtype={self.format.name!r}, layout={self.layout!r}"
        return f"PackedTensor({stored}){'.T' * self.is_transposed}"


def _what_fits(count: int, format: Format, shape: tuple[int, ...]) -> str:
    for other in (shape, swapped(shape)):
        for layout in (ROW, NZ):
            if math.prod(_stored_shape(other, format, layout)) == count:
                turn = "" if other == shape else f" and shape {other}, followed by .T"
                return f" That many would fit layout={layout!r}{turn}."
    if format.bits == 4 and count == math.prod(shape):
        return " That is one for each element, but two share a byte: use pack()."
    return ""


def view_of(packed: PackedTensor) -> PackedView:
    shape = swapped(packed.shape) if packed.is_transposed else packed.shape
    stored = packed.data.reshape(_stored_shape(shape, packed.format, packed.layout))
    rows, cols = shape[-2:]
    return PackedView(stored[..., :rows, :], packed.format, range(cols), packed.is_transposed)


def pack(x: object, dtype: DTypeLike = None, layout: str = ROW) -> PackedTensor:
    """The matrices `x` as a device holds them, after a `cast` to `dtype` if that is given.

    `layout="nz"` is CATLASS's zN and torch_npu's FRACTAL_NZ. Padding is zero.
    """
    values, layout = as_array(x, "x"), one_of("layout", layout, (ROW, NZ))
    entry = _as_packed_format(values.dtype if dtype is None else dtype)
    *leading, strips, rows, run = _stored_shape(values.shape, entry, layout)
    codes = casts.encode(values, entry) if entry.bits <= 8 else casts.cast(values, entry)
    padded = np.zeros((*leading, rows, strips * run * 8 // entry.bits), codes.dtype)
    padded[..., : values.shape[-2], : values.shape[-1]] = codes
    lines = casts.pack(padded & np.uint8(0xF)) if entry.bits == 4 else padded.view(np.uint8)
    stored = lines.reshape(*leading, rows, strips, run).swapaxes(-2, -3)
    return PackedTensor(stored, entry, values.shape, layout)
