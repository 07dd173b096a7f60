"""Casts between number formats, mantissa rounding, and the codes of the small formats."""

from __future__ import annotations

import functools
import math
import sys
from typing import Any, Literal

import ml_dtypes
import numpy as np

from catlass_py._support.validate import one_of, optional_flag, whole_number
from catlass_py.device import hifloat8
from catlass_py.device.arch import A2, A950, Arch, get_arch
from catlass_py.device.arrays import as_array, as_number
from catlass_py.device.exact_casts import GRIDS, first_mode
from catlass_py.device.formats import (
    FLOAT32,
    FORMATS,
    HIFLOAT8,
    Array,
    DTypeLike,
    Format,
    as_format,
)
from catlass_py.device.quick_casts import Converter, converter, look_up
from catlass_py.device.rounding import RoundMode, as_round_mode, settle
from catlass_py.errors import ArgumentError

Ties = Literal["even", "zero", "away"]
HF32_MANTISSA_BITS = {A2: 11, A950: 10}

_STRIP = 32 * 1024  # Elements a step, so that temporaries stay in cache.
_E1M2 = FORMATS["float4_e1m2"]
_SIGN_OF_FP4 = 8
_LARGEST_FLOAT32 = GRIDS[FORMATS["float32"]].largest


def cast(
    x: object,
    dtype: DTypeLike,
    round_mode: RoundMode | str = "none",
    saturate: bool | None = None,
) -> Array:
    """`x` converted to `dtype` with a single rounding, as a new array of the same shape.

    `round_mode` is a `RoundMode` or its name. As on the device, float32 to float32 rounds to a
    whole number under any mode but `"none"`.

    By default floats overflow as IEEE does and integers clamp. With `saturate=True`, floats of 16
    bits or fewer clamp too, and NaN becomes 0. With `saturate=False`, integers keep their low bits.

    Any pair of formats is accepted, whether or not a chip has it. NumPy has no float4_e1m2 or
    hifloat8, so their values come back in float32. To hifloat8, ties go away from zero by default.
    """
    target, mode = as_format(dtype), as_round_mode(round_mode)
    saturate = optional_flag("saturate", saturate)
    with np.errstate(all="ignore"):
        if isinstance(x, int) and not -(2**63) <= x < 2**64:
            x = _shorten(x, target, mode, saturate)
        source = as_numbers(x, "x")
        out = np.empty_like(source, dtype=target.dtype)
        _by_strips(converter(source.dtype, target, mode, saturate), out, source)
    return out


def cast_into(out: Array, x: Array, round_mode: RoundMode, saturate: bool | None) -> None:
    """`cast` for the engines: one shape, any strides, no checks, and the caller silences NumPy."""
    if not x.dtype.isnative:
        x = x.astype(x.dtype.newbyteorder("="))
    if out.dtype.isnative:
        _by_strips(converter(x.dtype, as_format(out.dtype), round_mode, saturate), out, x)
    else:
        out[...] = cast(x, out.dtype, round_mode, saturate)


def as_numbers(x: object, name: str) -> Array:
    """An input as an array in one of the formats. Booleans count as 0 and 1."""
    array = as_array(x, name)
    return (
        array.astype(np.uint8) if array.dtype == bool else array.view(as_format(array.dtype).dtype)
    )


def _by_strips(convert: Converter, out: Array, x: Array) -> None:
    if x.ndim == 0:
        convert(out[None], x[None])
    elif x.size <= 2 * _STRIP:
        convert(out, x)
    elif abs(x.strides[0]) < abs(x.strides[-1]) and abs(out.strides[0]) < abs(out.strides[-1]):
        _by_strips(convert, out.T, x.T)
    elif rows := _STRIP * len(x) // x.size:
        for start in range(0, len(x), rows):
            convert(out[start : start + rows], x[start : start + rows])
    else:
        for out_row, row in zip(out, x, strict=True):
            _by_strips(convert, out_row, row)


def _shorten(number: int, target: Format, mode: RoundMode, saturate: bool | None) -> object:
    """A 64-bit stand-in that casts to the same result as a longer Python int."""
    if target.is_integer and saturate is False:
        return np.uint64(number % 2**64)
    largest = int(sys.float_info.max)
    nearest = float(max(-largest, min(number, largest)))
    error = number - int(nearest)
    if abs(error) >= math.ulp(nearest) / 2 and abs(number) > largest:
        raise ArgumentError(f"An integer of {number.bit_length()} bits is beyond every format.")
    # Only the sign of the error matters, and whether it is exactly half a step.
    tie = 2 * abs(error) == math.ulp(nearest)
    residue = float(error) if tie else float((error > 0) - (error < 0))
    return settle(np.array(nearest), np.array(residue), first_mode(target, mode))


def scalar_as(number: object, dtype: DTypeLike) -> Any:
    """An instruction's scalar operand as a NumPy scalar of `dtype`.

    Floats round once, to nearest even. An integer type takes only whole numbers in its range.
    """
    if dtype is FLOAT32 and type(number) is float and abs(number) <= _LARGEST_FLOAT32:
        return np.float32(number)
    target, value = as_format(dtype), as_number(number, "A scalar operand")
    if target.is_integer:
        limits = ml_dtypes.iinfo(target.dtype)
        if not limits.min <= value <= limits.max or value != int(value):
            raise ArgumentError(
                f"A scalar operand of {target} must be a whole number from {limits.min} to "
                f"{limits.max}, got {value!r}. For other values, compute in a float type.",
                given=value,
            )
        return target.dtype.type(int(value))
    # NumPy rounds a float64 straight to its own types; ml_dtypes goes through float32.
    if target.name in ("float32", "float16") and abs(value) <= min(GRIDS[target].largest, 2**53):
        return target.dtype.type(float(value))
    return cast(value, target)[()]


def round_mantissa(x: object, bits: int, ties: Ties = "even") -> Array:
    """Float32 values rounded to nearest with `bits` stored mantissa bits, as a new float32 array.

    Ties go to `"even"`, toward `"zero"` or `"away"` from it. Overflow gives infinity; NaN stays.
    """
    dropped = 23 - whole_number("bits", bits, least=1, most=23)
    ties = one_of("tie rule", ties, ("even", "zero", "away"))
    source = as_array(x, "x")
    if source.dtype != FLOAT32:
        raise ArgumentError(f'x must be float32, got {source.dtype}. Use x.astype("float32").')
    if not dropped:
        return source.copy()
    out = np.empty_like(source)
    with np.errstate(all="ignore"):
        _by_strips(functools.partial(_drop_bits, dropped, ties), out, source)
    return out


def _drop_bits(dropped: int, ties: Ties, out: Array, x: Array) -> None:
    bits, rounded = x.view(np.uint32), out.view(np.uint32)
    np.add(bits, np.uint32((1 << dropped - 1) - (ties != "away")), out=rounded)
    if ties == "even":
        rounded += (bits >> np.uint32(dropped)) & np.uint32(1)
    rounded &= np.uint32(2**32 - (1 << dropped))
    if x.size and np.isnan(x.max()):
        np.copyto(out, x, where=np.isnan(x))


def round_to_hf32(x: object, arch: Arch | str) -> Array:
    """Float32 values as the cube reads them in HF32 mode, as a new float32 array."""
    return round_mantissa(x, HF32_MANTISSA_BITS[get_arch(arch).family])


def _as_small_format(dtype: DTypeLike) -> Format:
    entry = as_format(dtype)
    if entry.bits > 8:
        raise ArgumentError(f"Codes are for formats of 8 bits or fewer, got {entry}.", given=dtype)
    return entry


def encode(
    values: object,
    format: DTypeLike,
    round_mode: RoundMode | str = "none",
    saturate: bool | None = None,
) -> Array:
    """The bit patterns of `cast(values, format, ...)`, one uint8 for each element."""
    entry = _as_small_format(format)
    rounded = cast(values, entry, round_mode, saturate)
    if entry is HIFLOAT8:
        return hifloat8.codes_of(rounded)
    if entry is not _E1M2:
        return rounded.view(np.uint8)
    quarters = np.abs(rounded * 4).astype(np.uint8)
    return np.asarray(quarters | np.signbit(rounded) * np.uint8(_SIGN_OF_FP4))


def as_codes(codes: object, format: Format, name: str) -> Array:
    """A caller's bit patterns as uint8: bytes, an array of the format itself, or integers."""
    if isinstance(codes, bytes | bytearray):
        codes = np.frombuffer(codes, np.uint8)
    array = as_array(codes, name)
    if array.itemsize == 1 and array.dtype in (format.dtype, np.uint8, np.int8):
        array = array.view(np.uint8)
    elif array.dtype.kind not in "iu":
        raise ArgumentError(
            f"{name} must hold {format} bit patterns as uint8, got an array of {array.dtype}."
        )
    most = 2**format.bits - 1
    could_exceed = array.size and (array.dtype != np.uint8 or format.bits < 8)
    if could_exceed and (array.min() < 0 or array.max() > most):
        raise ArgumentError(
            f"{name} must hold one {format} code for each element, from 0 to {most}; "
            f"got values from {array.min()} to {array.max()}."
        )
    return array.astype(np.uint8, copy=False)


@functools.cache
def values_by_code(format: Format) -> Array:
    if format is HIFLOAT8:
        return hifloat8.values_by_code()
    codes = np.arange(2**format.bits, dtype=np.uint8)
    if format is _E1M2:
        magnitudes = codes[:_SIGN_OF_FP4].astype(FLOAT32) / 4
        return np.concatenate([magnitudes, -magnitudes])
    return cast(codes.view(format.dtype), FLOAT32)


def decode(codes: object, format: DTypeLike) -> Array:
    """The values of bit patterns, one for each element, as a new float32 array."""
    entry = _as_small_format(format)
    indices = as_codes(codes, entry, "codes")
    out = np.empty_like(indices, dtype=FLOAT32)
    _by_strips(functools.partial(look_up, values_by_code(entry)), out, indices)
    return out


def pack(codes: Array) -> Array:
    """4-bit uint8 codes, two to a byte along the last axis, the even index in the low half."""
    if codes.shape[-1] % 2:
        raise ArgumentError(
            f"Two 4-bit elements share a byte, so the packed axis must be even, got "
            f"{codes.shape[-1]}. Pad it with a zero."
        )
    return np.ascontiguousarray(codes[..., 0::2] | (codes[..., 1::2] << np.uint8(4)))


def unpack(packed: Array) -> Array:
    """The inverse of `pack`: one uint8 code for each element."""
    codes = np.empty((*packed.shape[:-1], 2 * packed.shape[-1]), np.uint8)
    codes[..., 0::2] = packed & np.uint8(0xF)
    codes[..., 1::2] = packed >> np.uint8(4)
    return codes
