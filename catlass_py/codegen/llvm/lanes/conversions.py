"""`cast` between the element types, on vectors, bit for bit as `device.exact_casts` defines it.

A value is held as it is in memory: float32 as floats, and every other type as its bits.
"""

from __future__ import annotations

import math
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from catlass_py.codegen.llvm.ir.vectors import (
    EXPONENT_BIAS,
    FLOAT,
    HALF,
    I16,
    I32,
    INFINITY_BITS,
    MAGNITUDE_BITS,
    MANTISSA_WIDTH,
    SIGN_BIT,
    Vec,
    where,
)
from catlass_py.device.exact_casts import GRIDS
from catlass_py.device.formats import (
    BFLOAT16,
    FLOAT8_E4M3,
    FLOAT8_E5M2,
    FLOAT16,
    FLOAT32,
    INT32,
    DType,
    Format,
    as_format,
    is_integer,
)
from catlass_py.device.rounding import NEAREST_EVEN, RoundMode

_ALL_WHOLE = 2.0**MANTISSA_WIDTH  # From here up, every float32 is a whole number.


class _Encoding(NamedTuple):
    """The bits of a float type of 16 bits or fewer."""

    mantissa_width: int
    lowest_exponent: int
    """Float32's exponent field at the type's smallest normal value."""
    sign: int
    largest: int
    """The code after it is infinity, or NaN in a type that has none."""


def _encoding(dtype: DType) -> _Encoding:
    grid = GRIDS[as_format(dtype)]
    largest = int(np.array(grid.largest, dtype).view(f"u{dtype.itemsize}"))
    sign = 1 << 8 * dtype.itemsize - 1
    return _Encoding(grid.mantissa_bits, grid.min_exponent + EXPONENT_BIAS, sign, largest)


_ENCODINGS = MappingProxyType(
    {dtype: _encoding(dtype) for dtype in (FLOAT16, BFLOAT16, FLOAT8_E4M3, FLOAT8_E5M2)}
)


def kind_of(dtype: DType) -> str:
    """The LLVM type of an element in memory."""
    return FLOAT if dtype == FLOAT32 else f"i{8 * dtype.itemsize}"


def widen(x: Vec, dtype: DType) -> Vec:
    """The same values in the wide type: float32 or int32."""
    if dtype == FLOAT32 or is_integer(dtype):
        return x if x.is_float else x.to("sext", I32)
    if dtype == BFLOAT16:
        return (x.to("zext", I32) << 16).as_float()
    if not x.code.has_half:
        return _decode(x, dtype)
    if dtype == FLOAT8_E4M3:
        # With the sign's copy cleared, only NaN's code carries into the top bit of the exponent.
        half = x.to("sext", I16) << 7 & ~0x4000
        return widen(half | half + 0x80 & 0x4000, FLOAT16) * 2.0**8
    half = x if dtype == FLOAT16 else x.to("zext", I16) << 8
    return half.to("bitcast", HALF).to("fpext", FLOAT)


def widen_scale(codes: Vec, *, is_normal: bool) -> Vec:
    """An e8m0 code is an exponent field. The lowest is subnormal, and the highest NaN."""
    field = codes.to("zext", I32)
    if is_normal:
        return (field << MANTISSA_WIDTH).as_float()
    is_extreme = (field + 1 & 0xFF) < 2
    return (field << MANTISSA_WIDTH | where(is_extreme, 1 << MANTISSA_WIDTH - 1, 0)).as_float()


def widen_finite(codes: Vec, format: Format) -> Vec:
    """Codes of a byte each, by putting their fields into a float16's and mending the bias."""
    grid, half, sign = GRIDS[format], GRIDS[as_format(FLOAT16)], 1 << format.bits - 1
    wide = codes.to("zext", I16)
    magnitude = (wide & sign - 1) << half.mantissa_bits - grid.mantissa_bits
    bits = (wide & sign) << 16 - format.bits | magnitude
    return widen(bits, FLOAT16) * 2.0 ** (grid.min_exponent - half.min_exponent)


def _decode(x: Vec, dtype: DType) -> Vec:
    width, lowest, sign, largest = _ENCODINGS[dtype]
    signed = x.to("sext", I32)
    code = signed & sign - 1
    normal = (code << MANTISSA_WIDTH - width) + (lowest - 1 << MANTISSA_WIDTH)
    subnormal = code.to("sitofp", FLOAT) * 2.0 ** (lowest - EXPONENT_BIAS - width)
    finite = where(code < 1 << width, subnormal.bits(), normal)
    return (where(code > largest, normal | INFINITY_BITS, finite) | signed & SIGN_BIT).as_float()


def narrow(x: Vec, dtype: DType, mode: RoundMode = RoundMode.NONE, saturate: bool = False) -> Vec:
    """Float32 values rounded to a float type."""
    if dtype == FLOAT32:
        return x
    if saturate:
        largest = GRIDS[as_format(dtype)].largest
        x = where(x.is_nan(), 0.0, x.at_least(-largest).at_most(largest))
    if mode in NEAREST_EVEN and dtype == FLOAT16 and x.code.has_half:
        return x.to("fptrunc", HALF).to("bitcast", I16)
    if mode in NEAREST_EVEN and dtype == BFLOAT16:
        rounded = _shift_rounding(x.bits(), 16, mode, x < 0)
        return where(x.is_nan(), 0x7FC0, rounded).to("trunc", I16)
    return _encode(x, dtype, mode)


def _encode(x: Vec, dtype: DType, mode: RoundMode) -> Vec:
    width, lowest, sign, largest = _ENCODINGS[dtype]
    is_negative = x.bits() < 0
    magnitude = x.bits() & MAGNITUDE_BITS
    # Rebased so that the target's normal numbers keep an exponent field above their mantissa, and
    # its subnormal ones a bare significand, which loses a bit more for each step below `lowest`.
    exponent = (magnitude >> MANTISSA_WIDTH).at_least(1).at_most(lowest)
    rebased = magnitude - (exponent - 1 << MANTISSA_WIDTH)
    dropped = (MANTISSA_WIDTH - width + lowest - exponent).at_most(MANTISSA_WIDTH + 2)
    code = _shift_rounding(rebased, dropped, mode, is_negative)
    if mode in (*NEAREST_EVEN, RoundMode.ROUND):
        code = code.at_most(largest + 1)
    else:
        overflows = magnitude >= INFINITY_BITS
        if mode in (RoundMode.FLOOR, RoundMode.CEIL):
            overflows |= _rounds_outward(mode, is_negative)
        code = code.at_most(where(overflows, largest + 1, largest))
    code = where(magnitude > INFINITY_BITS, sign - 1, code)
    return (code | where(is_negative, sign, 0)).to("trunc", kind_of(dtype))


def _rounds_outward(mode: RoundMode, is_negative: Vec) -> Vec:
    """For FLOOR and CEIL, the lanes in which the magnitude goes up."""
    return is_negative if mode is RoundMode.FLOOR else ~is_negative


def _shift_rounding(magnitude: Vec, dropped: Vec | int, mode: RoundMode, is_negative: Vec) -> Vec:
    lost = (magnitude.like(1) << dropped) - 1
    if mode in NEAREST_EVEN:
        return magnitude + (lost >> 1) + (magnitude >> dropped & 1) >> dropped
    if mode is RoundMode.ROUND:
        return magnitude + (lost >> 1) + 1 >> dropped
    if mode is RoundMode.TRUNC:
        return magnitude >> dropped
    if mode is RoundMode.ODD:
        return (magnitude | (magnitude & lost) + lost) >> dropped
    return magnitude + where(_rounds_outward(mode, is_negative), lost, 0) >> dropped


def round_to_whole(x: Vec, mode: RoundMode) -> Vec:
    """By addition, since `llvm.floor` and its kin call libm on a plain x86-64."""
    size = abs(x)
    whole = size + _ALL_WHOLE - _ALL_WHOLE
    if mode not in NEAREST_EVEN:
        whole = where(whole > size, whole - 1, whole)
    if mode is RoundMode.ROUND:
        whole = where(size - whole >= 0.5, whole + 1, whole)
    elif mode is RoundMode.ODD:
        odd = ((whole + _ALL_WHOLE).bits() | 1).as_float() - _ALL_WHOLE
        whole = where(whole < size, odd, whole)
    elif mode in (RoundMode.FLOOR, RoundMode.CEIL):
        whole = where((whole < size) & _rounds_outward(mode, x < 0), whole + 1, whole)
    return where(size < _ALL_WHOLE, whole.with_sign_of(x), x)


def _float_to_integer(x: Vec, dtype: DType, mode: RoundMode, clamp: bool) -> Vec:
    least, most = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    x = where(x.is_nan(), 0.0, x)
    if clamp and dtype != INT32:
        return round_to_whole(x.at_least(least).at_most(most), mode).to("fptosi", I32)
    whole = round_to_whole(x, mode)
    beyond = where(x < 0, least, most)
    if not clamp:
        beyond = where(abs(x) < math.inf, _low_bits(x), beyond)
    return where(abs(whole) < 2.0**31, whole.to("fptosi", I32), beyond)


def _low_bits(x: Vec) -> Vec:
    """Of a finite number of magnitude 2**31 or more."""
    significand = x.bits() & (1 << MANTISSA_WIDTH) - 1 | 1 << MANTISSA_WIDTH
    shift = (abs(x).bits() >> MANTISSA_WIDTH) - (EXPONENT_BIAS + MANTISSA_WIDTH)
    low = where(shift < 32, significand << (shift & 31), 0)
    return where(x < 0, -low, low)


def _int32_to_float(x: Vec, mode: RoundMode) -> Vec:
    nearest = x.to("sitofp", FLOAT)
    if mode in NEAREST_EVEN:
        return nearest
    # Both parts are exact in float32, and so is the error of their sum.
    error = (x & ~0xFF).to("sitofp", FLOAT) - nearest + (x & 0xFF).to("sitofp", FLOAT)
    is_inexact = error.compare("ne", 0)
    inner = nearest.bits() - (error * nearest < 0).to("zext", I32)
    if mode is RoundMode.TRUNC:
        return inner.as_float()
    if mode is RoundMode.ODD:
        return (inner | is_inexact.to("zext", I32)).as_float()
    outer = (inner + 1).as_float()
    if mode is RoundMode.ROUND:
        return where(is_inexact & (error * 2).compare("eq", outer - nearest), outer, nearest)
    return where(is_inexact & _rounds_outward(mode, x < 0), outer, inner.as_float())


def convert(x: Vec, source: DType, target: DType, mode: RoundMode, saturate: bool | None) -> Vec:
    wide = widen(x, source)
    if is_integer(target):
        clamp = saturate is not False
        if not is_integer(source):
            wide = _float_to_integer(wide, target, mode, clamp)
        elif clamp and target.itemsize < source.itemsize:
            wide = wide.at_least(int(np.iinfo(target).min)).at_most(int(np.iinfo(target).max))
        return wide.to("trunc", kind_of(target))
    if source == INT32:
        # Rounding to odd keeps the trace of lost bits that a second, coarser rounding needs.
        wide = _int32_to_float(wide, mode if target == FLOAT32 else RoundMode.ODD)
    elif is_integer(source):
        wide = wide.to("sitofp", FLOAT)
    elif source == target == FLOAT32 and mode is not RoundMode.NONE:
        return round_to_whole(x, mode)
    return narrow(wide, target, mode, bool(saturate))
