"""The definition of a cast: any pair, any mode, one rounding. `quick_casts` has the short cuts.

Arrays here have at least one axis, and the caller silences NumPy's floating-point warnings.
"""

from __future__ import annotations

import math
from types import MappingProxyType
from typing import Literal, NamedTuple

import numpy as np

from catlass_py.device import hifloat8
from catlass_py.device.formats import (
    FLOAT32,
    FLOAT64,
    FORMATS,
    HIFLOAT8,
    INT4,
    INT8,
    Array,
    Format,
    is_integer,
)
from catlass_py.device.rounding import NEAREST_EVEN, RoundMode, round_to_whole, settle


class Grid(NamedTuple):
    """The values of a float format."""

    mantissa_bits: int
    min_exponent: int
    """Of the smallest normal value. Below it the spacing stays the same."""
    largest: float
    overflow: Literal["ieee", "optional", "clamp"]
    """Whether results never saturate, saturate on request, or have no code to overflow to."""

    @property
    def max_exponent(self) -> int:
        return math.frexp(self.largest)[1] - 1


E8M0 = FORMATS["float8_e8m0fnu"]
GRIDS = MappingProxyType(
    {
        FORMATS["float32"]: Grid(23, -126, (2 - 2.0**-23) * 2.0**127, "ieee"),
        FORMATS["float16"]: Grid(10, -14, 65504.0, "optional"),
        FORMATS["bfloat16"]: Grid(7, -126, (2 - 2.0**-7) * 2.0**127, "optional"),
        FORMATS["float8_e4m3fn"]: Grid(3, -6, 448.0, "optional"),
        FORMATS["float8_e5m2"]: Grid(2, -14, 57344.0, "optional"),
        FORMATS["float4_e2m1fn"]: Grid(1, 0, 6.0, "clamp"),
        FORMATS["float4_e1m2"]: Grid(2, 0, 1.75, "clamp"),
        HIFLOAT8: Grid(3, hifloat8.MIN_EXPONENT, hifloat8.LARGEST, "optional"),
        E8M0: Grid(0, -127, 2.0**127, "clamp"),
    }
)


def convert(x: Array, target: Format, mode: RoundMode, saturate: bool | None) -> Array:
    """`x` in the target format, as a new array."""
    if x.dtype == INT4:
        x = x.astype(INT8)
    if target.dtype == INT4:
        whole = convert(x, FORMATS["int8"], mode, saturate)
        return (whole if saturate is False else whole.clip(-8, 7)).astype(INT4)
    if target.is_integer:
        to_integer = _integer_to_integer if is_integer(x.dtype) else _float_to_integer
        return to_integer(x, target, mode, saturate is not False)
    if x.dtype == FLOAT32 and target.name == "float32" and mode is not RoundMode.NONE:
        return round_to_whole(x, mode)
    wide = _as_float64(x, first_mode(target, mode))
    if target.dtype == FLOAT64:
        return wide
    grid = GRIDS[target]
    if target is HIFLOAT8:
        rounded = _round_to_hifloat8(wide, mode)
    else:
        rounded = _round_to_grid(wide, grid, mode)
    if target is E8M0:
        # A scale has no sign and no zero, and its NaN survives saturation.
        rounded = np.where(wide < 0, np.nan, np.clip(rounded, 2.0**grid.min_exponent, grid.largest))
    elif grid.overflow == "clamp" or (saturate and grid.overflow == "optional"):
        rounded = np.where(np.isnan(wide), 0.0, np.clip(rounded, -grid.largest, grid.largest))
    else:
        _overflow(rounded, wide, grid, mode)
    return rounded.astype(target.dtype)


def first_mode(target: Format, mode: RoundMode) -> RoundMode:
    """How a long integer rounds to float64 on its way to `target`.

    Rounding to odd keeps the trace of lost bits that a later, coarser rounding needs.
    """
    return mode if target.dtype == FLOAT64 else RoundMode.ODD


def _as_float64(x: Array, mode: RoundMode) -> Array:
    if not is_integer(x.dtype) or x.itemsize < 8:
        return x.astype(FLOAT64)
    low = x & x.dtype.type(0xFFFF_FFFF)
    upper, lower = (x - low).astype(FLOAT64), low.astype(FLOAT64)
    nearest = upper + lower
    return settle(nearest, lower - (nearest - upper), mode)


def _round_to_grid(x: Array, grid: Grid, mode: RoundMode) -> Array:
    """Round as if the exponent had no upper limit."""
    step = np.maximum(np.frexp(x)[1] - 1, grid.min_exponent) - grid.mantissa_bits
    return np.asarray(np.ldexp(round_to_whole(np.ldexp(x, -step), mode), step))


def _round_to_hifloat8(x: Array, mode: RoundMode) -> Array:
    """Its own rounding takes ties away from zero. Adding 0 removes the -0 that it lacks."""
    exponent = np.maximum(np.frexp(x)[1] - 1, hifloat8.MIN_EXPONENT)
    step = (exponent - hifloat8.mantissa_bits(exponent)).astype(np.intc)
    mode = RoundMode.ROUND if mode is RoundMode.NONE else mode
    return np.asarray(np.ldexp(round_to_whole(np.ldexp(x, -step), mode), step) + 0.0)


def _overflow(rounded: Array, x: Array, grid: Grid, mode: RoundMode) -> None:
    """IEEE's rule: a finite value becomes infinite only in a direction that the mode rounds in."""
    beyond = np.abs(rounded) > grid.largest
    if not beyond.any():
        return
    nearest = mode in NEAREST_EVEN or mode is RoundMode.ROUND
    above = np.inf if nearest or mode is RoundMode.CEIL else grid.largest
    below = -np.inf if nearest or mode is RoundMode.FLOOR else -grid.largest
    given = x[beyond]
    rounded[beyond] = np.where(np.isinf(given), given, np.where(given > 0, above, below))


def _integer_to_integer(x: Array, target: Format, _: RoundMode, clamp: bool) -> Array:
    if clamp:
        own, limits = np.iinfo(x.dtype), np.iinfo(target.dtype)
        scalar = x.dtype.type
        x = np.clip(x, scalar(max(own.min, limits.min)), scalar(min(own.max, limits.max)))
    return x.astype(target.dtype)


def _float_to_integer(x: Array, target: Format, mode: RoundMode, clamp: bool) -> Array:
    whole = round_to_whole(x.astype(FLOAT64), mode)
    limits = np.iinfo(target.dtype)
    # Comparing with max + 1, a power of two, is exact where max itself is not a float64.
    above = whole >= (float(limits.max + 1) if clamp else np.inf)
    below = whole <= (float(limits.min) if clamp else -np.inf)
    whole[above | below | np.isnan(whole)] = 0
    result = whole.astype(target.dtype) if clamp else _low_bits(whole).astype(target.dtype)
    result[above] = limits.max
    result[below] = limits.min
    return result


def _low_bits(whole: Array) -> Array:
    magnitude = np.fmod(np.abs(whole), 2.0**64).astype(np.uint64)
    return np.where(whole < 0, -magnitude, magnitude)
