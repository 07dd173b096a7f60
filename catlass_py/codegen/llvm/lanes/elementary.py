"""exp, ln and their kin on float32 vectors, within 4 ulp of exact with or without FMA.

Each instruction that is not exact has the function of its name here.

Many CPUs are a hundred times slower on subnormal numbers, so intermediate values stay normal
unless the argument is tiny or the result is itself subnormal.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from catlass_py.codegen.llvm.ir.vectors import (
    EXPONENT_BIAS,
    FLOAT,
    MANTISSA_WIDTH,
    Vec,
    where,
)

_LN2_HIGH = 355 / 512  # So few bits that its product with an exponent is exact.
_LN2_LOW = math.log(2) - _LN2_HIGH
_ROUNDER = 1.5 * 2**23  # Adding it leaves the nearest whole number in the low bits.
_EXPM1_SERIES = tuple(1 / math.factorial(power) for power in range(2, 8))
_ATANH_SERIES = (2 / 3, 2 / 5, 2 / 7, 2 / 9)
_SQRT_HALF_BITS = 0x3F35_04F3
_SMALLEST_NORMAL = 2.0**-126
_EXP_OVERFLOWS = 89.0
_EXP_VANISHES = -104.0
_SILU_VANISHES = -109.0
_FIRST_SCALE = 60  # 2**n is applied in two factors, so that only the last can leave the range.
_TANH_IS_ONE = 10.0
_ERF_IS_ONE = 4.0


def _polynomial(x: Vec, coefficients: Sequence[float]) -> Vec:
    """Lowest power first."""
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.multiply_add(x, coefficient)
    return total


def _power_of_two(n: Vec) -> Vec:
    return ((n + EXPONENT_BIAS) << MANTISSA_WIDTH).as_float()


def _reduce(x: Vec) -> tuple[Vec, Vec]:
    """A whole n and a small r with x = n ln 2 + r."""
    shifted = x.multiply_add(1 / math.log(2), _ROUNDER)
    n = shifted - _ROUNDER
    r = n.multiply_add(-_LN2_LOW, n.multiply_add(-_LN2_HIGH, x))
    return shifted.bits() - x.like(_ROUNDER).bits(), r


def _exp_near_zero(r: Vec) -> Vec:
    return _polynomial(r, (1, 1, *_EXPM1_SERIES))


def _exp_in_two_factors(x: Vec, vanishes: float) -> tuple[Vec, Vec]:
    """A normal number and a power of two, which is 1 for moderate x and 0 below `vanishes`."""
    n, r = _reduce(x.at_least(vanishes))
    first = n.at_least(-_FIRST_SCALE).at_most(_FIRST_SCALE)
    rest = where(x < vanishes, 0.0, _power_of_two(n - first))
    return _exp_near_zero(r) * _power_of_two(first), rest


def exp(x: Vec) -> Vec:
    head, rest = _exp_in_two_factors(x.at_most(_EXP_OVERFLOWS), _EXP_VANISHES)
    return head * rest


def sigmoid(x: Vec) -> Vec:
    head, rest = _exp_in_two_factors(-abs(x), _EXP_VANISHES)
    return where(x < 0, head * rest, 1.0) / (head + 1)


def silu(x: Vec) -> Vec:
    head, rest = _exp_in_two_factors(-abs(x), _SILU_VANISHES)
    is_negative = x < 0
    return x * where(is_negative, head, 1.0) / (head + 1) * where(is_negative, rest, 1.0)


def tanh(x: Vec) -> Vec:
    n, r = _reduce(abs(x).at_most(_TANH_IS_ONE) * 2)
    scale = _power_of_two(n)
    near_zero = (r * _polynomial(r, _EXPM1_SERIES)).multiply_add(r, r)
    expm1 = near_zero.multiply_add(scale, scale - 1)
    return (expm1 / (expm1 + 2)).with_sign_of(x)


def _logarithm(x: Vec, join: Callable[[Vec, Vec], Vec]) -> Vec:
    """`join(n, ln(m))` for a whole n and an m near 1 with x = 2**n m, where there are such."""
    # The bits of a subnormal number, read as an integer, are its value times 2**149.
    is_subnormal = x < _SMALLEST_NORMAL
    normal = where(is_subnormal, x.bits().to("sitofp", FLOAT), x)
    shifted = normal.bits() + ((EXPONENT_BIAS << MANTISSA_WIDTH) - _SQRT_HALF_BITS)
    bias = where(is_subnormal, EXPONENT_BIAS + 149, EXPONENT_BIAS)
    exponent = ((shifted >> MANTISSA_WIDTH) - bias).to("sitofp", FLOAT)
    f = ((shifted & (1 << MANTISSA_WIDTH) - 1) + _SQRT_HALF_BITS).as_float() - 1
    # ln(1 + f) = 2 atanh(s), and 2 s = f - s f.
    s = f / (f + 2)
    square = s * s
    near_one = s.multiply_add(square.multiply_add(_polynomial(square, _ATANH_SERIES), -f), f)
    result = where(x < math.inf, join(exponent, near_one), x)
    return where(x < 0, math.nan, where(x.compare("eq", 0), -math.inf, result))


def ln(x: Vec) -> Vec:
    return _logarithm(x, lambda n, rest: n.multiply_add(_LN2_HIGH, n.multiply_add(_LN2_LOW, rest)))


def log2(x: Vec) -> Vec:
    return _logarithm(x, lambda n, rest: rest.multiply_add(1 / math.log(2), n))


def _interpolate(function: Callable[[float], float], degree: int, end: float) -> list[float]:
    """The coefficients of the polynomial that meets `function` at Chebyshev points of [0, end]."""
    series = np.polynomial.Chebyshev.interpolate(np.vectorize(function), degree, domain=(0, end))
    return [float(term) for term in series.convert(kind=np.polynomial.Polynomial).coef]


@functools.cache
def _erf_polynomials() -> tuple[list[float], list[float]]:
    return (
        _interpolate(lambda square: math.erf(square**0.5) / square**0.5 - 1, 6, 1.0),
        _interpolate(lambda excess: math.log(math.erfc(1 + excess)), 8, _ERF_IS_ONE - 1),
    )


def erf(x: Vec) -> Vec:
    below_one, above_one = _erf_polynomials()
    size = abs(x).at_most(_ERF_IS_ONE)
    small = size.multiply_add(_polynomial(size * size, below_one), size)
    n, r = _reduce(_polynomial(size - 1, above_one))
    large = (-_exp_near_zero(r)).multiply_add(_power_of_two(n), 1.0)
    return where(size < 1, small, large).with_sign_of(x)
