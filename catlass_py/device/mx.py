"""MX tensors: fp8 or fp4 elements that share one power-of-two scale in blocks of 32 along K."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

import attrs
import numpy as np

from catlass_py._support.integers import ceil_div, round_down
from catlass_py._support.validate import one_of, whole_number
from catlass_py.device import casts
from catlass_py.device.arrays import TensorSpec, is_array, view_array
from catlass_py.device.cube import MX_BLOCK
from catlass_py.device.exact_casts import E8M0, GRIDS, Grid
from catlass_py.device.formats import (
    FLOAT32,
    FLOAT64,
    FORMATS,
    PACKED_FP4,
    PACKED_FP4_NAME,
    Array,
    DTypeLike,
    Format,
    as_format,
    name_of,
)
from catlass_py.errors import ArgumentError

MX_FORMATS = tuple(map(as_format, ("e4m3", "e5m2", "e2m1", "e1m2")))

_E2M1 = as_format("e2m1")
SCALE_ROUNDINGS = ("down", "up")
_SCALE_BIAS = 127
_NAN_SCALE = 0xFF
_SCALES_A_GROUP = 2  # The device reads the scales of 64 elements at a time.


def as_mx_format(dtype: DTypeLike) -> Format:
    entry = _E2M1 if name_of(dtype) == PACKED_FP4_NAME else as_format(dtype)
    if entry not in MX_FORMATS:
        raise ArgumentError(
            f"MX elements cannot be {entry}. Choose from: {', '.join(map(str, MX_FORMATS))}.",
            given=dtype,
        )
    return entry


def _from_the_end(axis: int, ndim: int) -> int:
    if not ndim:
        raise ArgumentError("An MX tensor needs an axis to form blocks along, got a single number.")
    return whole_number("axis", axis, least=-ndim, most=ndim - 1) % ndim - ndim


def _with_extent(shape: Sequence[int], axis: int, extent: int) -> tuple[int, ...]:
    changed = list(shape)
    changed[axis] = extent
    return tuple(changed)


def _scale_shape(shape: Sequence[int], axis: int) -> tuple[int, ...]:
    return _with_extent(shape, axis, ceil_div(shape[axis], MX_BLOCK))


def _blocks(elements: Array, scales: Array, axis: int) -> Iterator[tuple[Array, Array]]:
    """Views (..., blocks, width) and (..., blocks, 1): the whole blocks, then a ragged one."""
    elements, scales = np.moveaxis(elements, axis, -1), np.moveaxis(scales, axis, -1)
    *others, depth = elements.shape
    count, edge = depth // MX_BLOCK, round_down(depth, MX_BLOCK)
    yield elements[..., :edge].reshape(*others, count, MX_BLOCK), scales[..., :count, None]
    if edge < depth:
        yield elements[..., None, edge:], scales[..., count:, None]


@attrs.frozen(init=False, repr=False, eq=False)
class MxTensor:
    """An MX operand. Make one with `quantize_mx`, or from a device's bytes with `from_packed`.

    `axis` is the block axis, which a matmul needs to be K: -1 for A, -2 for B.
    """

    codes: Array
    """The bit pattern of each element, as one uint8."""
    scales: Array
    """One e8m0 byte for each block: z stands for 2 ** (z - 127), and 255 for NaN."""
    format: Format
    axis: int
    """The block axis, counted from the end."""

    def __init__(self, codes: object, scales: object, dtype: DTypeLike, axis: int = -1) -> None:
        entry = as_mx_format(dtype)
        elements = casts.as_codes(codes, entry, "codes")
        shared = casts.as_codes(scales, E8M0, "scales")
        axis = _from_the_end(axis, elements.ndim)
        expected = _scale_shape(elements.shape, axis)
        if shared.shape != expected:
            raise ArgumentError(
                f"Codes of shape {elements.shape} in blocks of {MX_BLOCK} along axis {axis} need "
                f"scales of shape {expected}, got {shared.shape}. "
                "For the device's layout, use MxTensor.from_packed.",
                expected=expected,
                given=shared.shape,
            )
        self.__attrs_init__(elements, shared, entry, axis)

    def _view(self, codes: Array, scales: Array, axis: int) -> MxTensor:
        view = object.__new__(MxTensor)  # Skips the scan of the codes, which are known to be valid.
        view.__attrs_init__(codes, scales, self.format, axis)
        return view

    @property
    def shape(self) -> tuple[int, ...]:
        """The extents, in elements."""
        return tuple(self.codes.shape)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return self.codes.ndim

    @property
    def T(self) -> MxTensor:
        """A view with the last two axes swapped. The blocks move with their axis."""
        if self.ndim < 2:
            return self
        axis = {-1: -2, -2: -1}.get(self.axis, self.axis)
        return self._view(self.codes.swapaxes(-1, -2), self.scales.swapaxes(-1, -2), axis)

    def broadcast_to(self, shape: Sequence[int]) -> MxTensor:
        """A view repeated over new or unit axes. The block axis keeps its extent."""
        shape = TensorSpec(shape, self.format).shape
        if len(shape) < self.ndim or any(
            extent != shape[axis] and (extent != 1 or axis == self.axis)
            for axis, extent in enumerate(self.shape, -self.ndim)
        ):
            raise ArgumentError(f"{self!r} does not broadcast to {shape}.")
        scales = np.broadcast_to(self.scales, _scale_shape(shape, self.axis))
        return self._view(np.broadcast_to(self.codes, shape), scales, self.axis)

    def __getitem__(self, key: Any) -> MxTensor:
        """A view by ints and slices. The block axis takes a slice that starts on a block."""
        keys = self._one_key_an_axis(key)
        along = keys[self.axis]
        span = range(*along.indices(self.shape[self.axis])) if isinstance(along, slice) else None
        if span is None or (span and (span.step != 1 or span.start % MX_BLOCK)):
            raise ArgumentError(
                f"The block axis of an MxTensor takes only a slice of step 1 that starts at a "
                f"multiple of {MX_BLOCK}, got {along!r}. Index its dequantize() instead."
            )
        codes = self.codes[tuple(keys)]
        first = span.start // MX_BLOCK
        keys[self.axis] = slice(first, first + ceil_div(len(span), MX_BLOCK))
        axis = -sum(isinstance(entry, slice) for entry in keys[self.axis :])
        return self._view(codes, self.scales[tuple(keys)], axis)

    def _one_key_an_axis(self, key: Any) -> list[Any]:
        keys = list(key) if isinstance(key, tuple) else [key]
        gaps = [place for place, entry in enumerate(keys) if entry is Ellipsis]
        gap = gaps[0] if gaps else len(keys)
        keys[gap : gap + 1] = [slice(None)] * (self.ndim - len(keys) + bool(gaps))
        if len(keys) > self.ndim or not all(
            isinstance(entry, slice | numbers.Integral) and not isinstance(entry, bool)
            for entry in keys
        ):
            raise ArgumentError(f"{self!r} takes an int or a slice for each axis, got {key!r}.")
        return keys

    def dequantize(self, dtype: DTypeLike = "float32") -> Array:
        """Each element times its scale, rounded once to `dtype`, as a new array."""
        target = as_format(dtype)
        direct = target is FORMATS["float32"]
        values = casts.decode(self.codes, self.format)
        if not direct:
            values = values.astype(FLOAT64)
        with np.errstate(all="ignore"):
            for block, scale in _blocks(values, casts.decode(self.scales, E8M0), self.axis):
                block *= scale
        return values if direct else casts.cast(values, target)

    def to_packed(self) -> tuple[Array, Array]:
        """The device's bytes, as new uint8 arrays `(data, scales)`.

        The block axis comes last in both, so a (K, N) operand is stored N×K. `data` has one byte
        for each fp8 element, or for two fp4 ones with the even index in the low half. `scales` has
        the shape (..., ceil(K / 64), 2); a spare last entry holds 127, the scale 1.
        """
        codes, scales = (np.moveaxis(part, self.axis, -1) for part in (self.codes, self.scales))
        *rows, count = scales.shape
        groups = ceil_div(count, _SCALES_A_GROUP)
        padded = np.full((*rows, groups * _SCALES_A_GROUP), _SCALE_BIAS, np.uint8)
        padded[..., :count] = scales
        data = casts.pack(codes) if self.format.bits == 4 else codes.copy()
        return data, padded.reshape(*rows, groups, _SCALES_A_GROUP)

    @classmethod
    def from_packed(
        cls, data: object, scales: object, dtype: DTypeLike, shape: Sequence[int], axis: int = -1
    ) -> MxTensor:
        """The inverse of `to_packed`. `shape` and `axis` describe the tensor, not its storage.

        For B pass `shape=(K, N), axis=-2`. `data` and `scales` are arrays or `bytes`, flat or in
        the shapes that `to_packed` gives. They are copied. Torch's `float4_e2m1fn_x2` will do for
        the type of `data`, and as `dtype`.
        """
        entry = as_mx_format(dtype)
        shape = TensorSpec(shape, entry).shape
        axis = _from_the_end(axis, len(shape))
        rows = list(shape)
        depth = rows.pop(axis)
        if entry.bits == 4 and depth % 2:
            raise ArgumentError(
                f"Two {entry} elements share a byte, so K must be even, got {depth}."
            )
        count = ceil_div(depth, MX_BLOCK)
        groups = ceil_div(count, _SCALES_A_GROUP)
        what = f"{entry} of shape {shape} with blocks along axis {axis}"
        if is_array(data) and (packed := view_array(data, "data")).dtype == PACKED_FP4:
            if entry is not _E2M1:
                raise ArgumentError(
                    f"data is {PACKED_FP4_NAME}, but dtype is {entry}. Pass dtype={_E2M1.name!r}, "
                    "or view the data as uint8."
                )
            data = packed.view(np.uint8)
        byte = entry if entry.bits == 8 else FORMATS["uint8"]
        stored = _stored(data, byte, "data", what, rows, [entry.nbytes(depth)])
        shared = _stored(scales, E8M0, "scales", what, rows, [groups, _SCALES_A_GROUP])
        codes = casts.unpack(stored) if entry.bits == 4 else stored.copy()
        shared = shared[..., :count].copy()
        return cls(np.moveaxis(codes, -1, axis), np.moveaxis(shared, -1, axis), entry, axis)

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise ArgumentError("An MxTensor is only for matmul operands; pass its dequantize().")

    def __repr__(self) -> str:
        return f"MxTensor(shape={self.shape}, dtype={self.format.name!r}, axis={self.axis})"


def _stored(
    value: object, format: Format, name: str, what: str, rows: list[int], row: list[int]
) -> Array:
    """A caller's device bytes, with one last axis for all the bytes of a row."""
    array = casts.as_codes(value, format, name)
    expected, by_rows = (*rows, *row), (*rows, math.prod(row))
    if array.shape not in (expected, by_rows, (math.prod(expected),)):
        raise ArgumentError(
            f"For {what}, {name} must be {math.prod(expected)} bytes, flat or of shape {expected} "
            f"with K last; got {array.size} of shape {array.shape}.",
            expected=expected,
            given=array.shape,
        )
    return array.reshape(by_rows)


def quantize_mx(
    x: object, dtype: DTypeLike, axis: int = -1, *, scale_rounding: str = "down"
) -> MxTensor:
    """`x` as an MX tensor of `dtype` elements, in blocks of 32 along `axis`: -1 for A, -2 for B.

    By the OCP MX rule, a block's scale puts its largest magnitude in the top binade of `dtype`.
    Elements round to nearest even and saturate. With `scale_rounding="up"`, the scale is the
    smallest at which nothing saturates. A block of zeros gets the smallest scale. One that holds
    NaN or infinity gets the NaN scale, and so reads as NaN throughout.
    """
    entry = as_mx_format(dtype)
    rounds_up = one_of("scale rounding", scale_rounding, SCALE_ROUNDINGS) == "up"
    source = casts.as_numbers(x, "x")
    axis = _from_the_end(axis, source.ndim)
    if source.itemsize <= 2 or source.dtype == FLOAT32:
        values = casts.cast(source, FLOAT32)
    else:
        values = casts.cast(source, FLOAT64, "odd")
    scales = np.empty(_scale_shape(values.shape, axis), np.uint8)
    with np.errstate(all="ignore"):
        for block, scale in _blocks(values, scales, axis):
            scale[...] = _normalise(block, GRIDS[entry], rounds_up)
    return MxTensor(casts.encode(values, entry, saturate=True), scales, entry, axis)


def _normalise(blocks: Array, grid: Grid, rounds_up: bool) -> Array:
    """Divide each block by its scale, in place, and give the scales' codes."""
    # Magnitudes rank as their bits do, NaN on top, and short runs of integers reduce faster.
    peak = np.abs(blocks).view(f"i{blocks.itemsize}").max(axis=-1, keepdims=True).view(blocks.dtype)
    exponent = np.where(peak > 0, np.frexp(peak)[1] - 1 - grid.max_exponent, -_SCALE_BIAS)
    if rounds_up:
        exponent += np.ldexp(peak, -exponent) > grid.largest
    exponent = exponent.clip(-_SCALE_BIAS, _SCALE_BIAS)
    finite = np.isfinite(peak)
    # Saturation later turns the NaN elements into zeros.
    blocks *= np.where(finite, np.ldexp(np.ones_like(peak), -exponent), np.nan)
    return np.where(finite, exponent + _SCALE_BIAS, _NAN_SCALE)
