"""hifloat8: a float of one byte whose mantissa shortens as its exponent leaves zero."""

from __future__ import annotations

import functools

import numpy as np

from catlass_py.device.formats import FLOAT32, Array

LARGEST = 2.0**15
MIN_EXPONENT = -22
_NAN = 0x80
_INFINITY = 0x6F
# For each prefix from 001 up: its least |exponent|, and its bits of exponent and of mantissa.
_RANGES = ((1, 0, 3), (2, 1, 3), (4, 2, 2), (8, 3, 1))


def mantissa_bits(exponent: Array) -> Array:
    """Of the values in each binade. Above the largest it stays 1, which decides what overflows."""
    size = np.abs(exponent)
    return np.select([size < 4, size < 8, exponent > -16], [3, 2, 1], 0)


@functools.cache
def values_by_code() -> Array:
    sizes = [0.0, *(2.0 ** (code - 23) for code in range(1, 8)), *(1 + m / 8 for m in range(8))]
    for least, exponent_bits, bits in _RANGES:
        sizes += [
            2.0 ** (sign * (least + more)) * (1 + mantissa / 2**bits)
            for sign in (1, -1)
            for more in range(2**exponent_bits)
            for mantissa in range(2**bits)
        ]
    sizes[_INFINITY] = np.inf
    values = np.array([*sizes, *(-size for size in sizes)], FLOAT32)
    values[_NAN] = np.nan
    return values


@functools.cache
def _codes_by_top_half() -> Array:
    """Every value is a bfloat16, so the upper half of its float32 tells which it is."""
    codes = np.full(2**16, _NAN, np.uint8)
    codes[values_by_code().view(np.uint32) >> 16] = np.arange(256)
    return codes


def codes_of(values: Array) -> Array:
    """The bit patterns of float32 values that are hifloat8's own."""
    return np.asarray(_codes_by_top_half()[values.view(np.uint32) >> np.uint32(16)])
