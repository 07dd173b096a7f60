"""Casts worked out from the bit fields of each format, with no code of the library."""

import functools
import math
from fractions import Fraction

import numpy as np

MODES = ("none", "rint", "floor", "ceil", "round", "trunc", "odd")
INTEGERS = tuple(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64))
FIELDS = {
    # exponent bits, mantissa bits, bias, codes at the top that are infinity or NaN
    "float64": (11, 52, 1023, 2**52),
    "float32": (8, 23, 127, 2**23),
    "float16": (5, 10, 15, 2**10),
    "bfloat16": (8, 7, 127, 2**7),
    "float8_e5m2": (5, 2, 15, 4),
    "float8_e4m3fn": (4, 3, 7, 1),
    "float4_e2m1fn": (2, 1, 1, 0),
    "float4_e1m2": (1, 2, 1, 0),
}
NARROW_FLOATS = tuple(FIELDS)[2:]


def finite_codes(name):
    exponent_bits, mantissa_bits, _, special = FIELDS[name]
    return 2 ** (exponent_bits + mantissa_bits) - special


def magnitude(name, code):
    _, mantissa_bits, bias, _ = FIELDS[name]
    exponent, mantissa = divmod(code, 2**mantissa_bits)
    significand = mantissa + (2**mantissa_bits if exponent else 0)
    return significand * Fraction(2) ** (max(exponent, 1) - bias - mantissa_bits)


@functools.cache
def ladder(name):
    """The magnitude of each finite code, and the one that would come next."""
    return np.array([float(magnitude(name, code)) for code in range(finite_codes(name) + 1)])


def infinity(name):
    return np.nan if name == "float8_e4m3fn" else np.inf


@functools.cache
def values_by_code(name):
    half = np.full(finite_codes(name) + FIELDS[name][3], np.nan)
    half[: finite_codes(name)] = ladder(name)[:-1]
    if FIELDS[name][3]:
        half[finite_codes(name)] = infinity(name)
    return np.concatenate([half, -half])


def goes_outward(mode, negative, above_half, at_half, inner_is_odd):
    """Whether a magnitude strictly between two neighbours rounds to the outer one."""
    if mode in ("none", "rint"):
        return above_half | (at_half & inner_is_odd)
    return {
        "round": above_half | at_half,
        "trunc": False,
        "floor": negative,
        "ceil": negative ^ True,
        "odd": inner_is_odd ^ True,
    }[mode]


def to_narrow_float(x, name, mode, saturate):
    """Float64 values rounded by a search among all the values of the target."""
    steps = ladder(name)
    top = len(steps) - 1
    size = np.abs(x)
    inner = np.minimum(np.searchsorted(steps, size, side="right") - 1, top - 1)
    half = (steps[inner] + steps[inner + 1]) / 2
    outward = goes_outward(mode, x < 0, size > half, size == half, inner % 2 == 1)
    if mode == "odd":
        outward &= inner < top - 1
    code = np.where(np.isinf(x), top, inner + (outward & (size != steps[inner])))
    clamps = saturate or not FIELDS[name][3]
    result = np.where(code == top, steps[-2] if clamps else infinity(name), steps[code])
    return np.where(np.isnan(x), 0.0 if clamps else np.nan, np.copysign(result, x))


def to_whole(x, mode):
    """Float64 values as Python ints. NaN and infinity give 0."""
    size = np.where(np.isfinite(x), np.abs(x), 0)
    rest, inner = np.modf(size)
    odd = inner.clip(max=2**53).astype(np.int64) % 2 == 1
    outward = goes_outward(mode, x < 0, rest > 0.5, rest == 0.5, odd) & (rest > 0)
    return np.frompyfunc(int, 1, 1)(np.copysign(inner + outward, x))


def to_integer(whole, x, name, saturate):
    limits = np.iinfo(name)
    if saturate is False:
        result = (whole & (2**limits.bits - 1)).astype(f"uint{limits.bits}").view(name)
    else:
        result = whole.clip(limits.min, limits.max).astype(name)
    result[x == np.inf] = limits.max
    result[x == -np.inf] = limits.min
    return result


def to_wide_float(number, name, mode):
    """One int or float within range of float32 or float64, rounded in exact fractions."""
    _, mantissa_bits, bias, _ = FIELDS[name]
    size = abs(Fraction(number))
    exponent = size.numerator.bit_length() - size.denominator.bit_length()
    step = Fraction(2) ** (max(exponent, 1 - bias) - mantissa_bits)
    inner, rest = divmod(size, step)
    outward = rest > 0 and goes_outward(
        mode, number < 0, 2 * rest > step, 2 * rest == step, inner % 2 == 1
    )
    return math.copysign((inner + outward) * step, number)


def assert_same(actual, expected, context=""):
    """Equal values and equal signs of zero; any NaN matches any other."""
    if actual.dtype.kind in "iu":
        wrong = actual != expected
    else:
        with np.errstate(invalid="ignore"):
            actual, expected = actual.astype(np.float64), np.asarray(expected, np.float64)
        wrong = (actual != expected) | (np.signbit(actual) != np.signbit(expected))
        wrong &= ~(np.isnan(actual) & np.isnan(expected))
    assert not wrong.any(), (context, np.argwhere(wrong)[:3], actual[wrong][:3])
