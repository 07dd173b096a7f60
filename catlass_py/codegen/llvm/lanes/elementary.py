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
    DOUBLE,
    EXPONENT_BIAS,
    FLOAT,
    I32,
    I64,
    MANTISSA_WIDTH,
    Vec,
    rarely,
    where,
)
from catlass_py.codegen.llvm.lanes.conversions import round_to_whole
from catlass_py.device.lanewise import GELU_CUBIC, GELU_SCALE
from catlass_py.device.rounding import RoundMode

_LN2_HIGH = 355 / 512  # So few bits that its product with an exponent is exact.
_LN2_LOW = math.log(2) - _LN2_HIGH
_ROUNDER = 1.5 * 2**23  # Adding it leaves the nearest whole number in the low bits.
_EXPM1_SERIES = tuple(1 / math.factorial(power) for power in range(2, 8))
_ATANH_SERIES = (2 / 3, 2 / 5, 2 / 7, 2 / 9)
_SQRT_HALF_BITS = 0x3F35_04F3
_SMALLEST_NORMAL = 2.0**-126
_EXP_IS_NORMAL = 80.0
_EXP_OVERFLOWS = 89.0
_EXP_VANISHES = -104.0
_SILU_VANISHES = -109.0
_FIRST_SCALE = 60  # 2**n is applied in two factors, so that only the last can leave the range.
_EXP2_OVERFLOWS = 129.0
_EXP2_VANISHES = -160.0
_WIDE_ROUNDER = 1.5 * 2**52
_SINE_SERIES = tuple((-1) ** term / math.factorial(2 * term + 1) for term in range(7))
_FAR_ANGLE = 2.0**20
_PI_HIGH = round(math.pi * 2**29) / 2**29  # Its product with a near count of half turns is exact.
_PI_LOW = math.pi - _PI_HIGH + math.sin(math.pi)  # The sine is what `math.pi` lacks of π.
_INVERSE_PI = 0xA2F9836E_4E441529_FC2757D1_F534DDC0_DB629599_3C439041_FE5163AB
_INVERSE_PI_BITS = 225
_PIECE_BITS = 26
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


def _by_size(name: str, x: Vec, moderate: Vec, far: Callable[[Vec], Vec]) -> Vec:
    """Minding the ends of the range doubles the work, and few arguments come near them."""
    return rarely(f"far_{name}", ~(abs(x) < _EXP_IS_NORMAL), far, x, moderate)


def _moderate_exp(x: Vec) -> Vec:
    n, r = _reduce(x)
    return (_exp_near_zero(r).bits() + (n << MANTISSA_WIDTH)).as_float()


def exp(x: Vec) -> Vec:
    def far(x: Vec) -> Vec:
        head, rest = _exp_in_two_factors(x.at_most(_EXP_OVERFLOWS), _EXP_VANISHES)
        return head * rest

    return _by_size("exp", x, _moderate_exp(x), far)


def sigmoid(x: Vec) -> Vec:
    def far(x: Vec) -> Vec:
        head, rest = _exp_in_two_factors(-abs(x), _EXP_VANISHES)
        return where(x < 0, head * rest, 1.0) / (head + 1)

    return _by_size("sigmoid", x, 1 / (_moderate_exp(-x) + 1), far)


def silu(x: Vec) -> Vec:
    def far(x: Vec) -> Vec:
        return _times_sigmoid(x, *_exp_in_two_factors(-abs(x), _SILU_VANISHES))

    return _by_size("silu", x, x / (_moderate_exp(-x) + 1), far)


def _times_sigmoid(x: Vec, head: Vec, rest: Vec) -> Vec:
    """x sigmoid(z) for a z of the sign of x, given the two factors of exp(-|z|)."""
    is_negative = x < 0
    return x * where(is_negative, head, 1.0) / (head + 1) * where(is_negative, rest, 1.0)


def tanh(x: Vec) -> Vec:
    n, r = _reduce(abs(x).at_most(_TANH_IS_ONE) * 2)
    scale = _power_of_two(n)
    near_zero = (r * _polynomial(r, _EXPM1_SERIES)).multiply_add(r, r)
    expm1 = near_zero.multiply_add(scale, scale - 1)
    return (expm1 / (expm1 + 2)).with_sign_of(x)


def _split(x: Vec) -> tuple[Vec, Vec]:
    """A whole n and a small f with x = 2**n (1 + f), for a positive and finite x."""
    # The bits of a subnormal number, read as an integer, are its value times 2**149.
    is_subnormal = x < _SMALLEST_NORMAL
    normal = where(is_subnormal, x.bits().to("sitofp", FLOAT), x)
    shifted = normal.bits() + ((EXPONENT_BIAS << MANTISSA_WIDTH) - _SQRT_HALF_BITS)
    bias = where(is_subnormal, EXPONENT_BIAS + 149, EXPONENT_BIAS)
    exponent = ((shifted >> MANTISSA_WIDTH) - bias).to("sitofp", FLOAT)
    return exponent, ((shifted & (1 << MANTISSA_WIDTH) - 1) + _SQRT_HALF_BITS).as_float() - 1


def _with_edges(x: Vec, logarithm: Vec) -> Vec:
    """`logarithm` for a positive and finite x, and elsewhere what every logarithm gives."""
    result = where(x < math.inf, logarithm, x)
    return where(x < 0, math.nan, where(x.compare("eq", 0), -math.inf, result))


def _logarithm(x: Vec, join: Callable[[Vec, Vec], Vec]) -> Vec:
    """`join(n, ln(1 + f))` for the parts of x."""
    exponent, f = _split(x)
    # ln(1 + f) = 2 atanh(s), and 2 s = f - s f.
    s = f / (f + 2)
    square = s * s
    near_one = s.multiply_add(square.multiply_add(_polynomial(square, _ATANH_SERIES), -f), f)
    return _with_edges(x, join(exponent, near_one))


def ln(x: Vec) -> Vec:
    return _logarithm(x, lambda n, rest: n.multiply_add(_LN2_HIGH, n.multiply_add(_LN2_LOW, rest)))


def log2(x: Vec) -> Vec:
    return _logarithm(x, lambda n, rest: rest.multiply_add(1 / math.log(2), n))


def _nearest_whole(wide: Vec) -> tuple[Vec, Vec]:
    """Of a float64 below 2**51: the whole number, and its low 32 bits as an integer."""
    shifted = wide + _WIDE_ROUNDER
    return shifted - _WIDE_ROUNDER, shifted.to("bitcast", I64).to("trunc", I32)


def _exp2_in_two_factors(wide: Vec) -> tuple[Vec, Vec]:
    """2 to the power of a float64, as two float32: a normal number, and a power of two or 0."""
    inside = wide.at_least(_EXP2_VANISHES).at_most(_EXP2_OVERFLOWS)
    whole, n = _nearest_whole(inside)
    first = n.at_least(-_FIRST_SCALE).at_most(_FIRST_SCALE)
    near_one = _exp_near_zero(((inside - whole) * math.log(2)).to("fptrunc", FLOAT))
    rest = where(wide < _EXP2_VANISHES, 0.0, _power_of_two(n - first))
    return near_one * _power_of_two(first), rest


def gelu(x: Vec) -> Vec:
    size = abs(x).to("fpext", DOUBLE)
    argument = (size * size * GELU_CUBIC + 1) * size * (-GELU_SCALE / math.log(2))
    return _times_sigmoid(x, *_exp2_in_two_factors(argument))


def power(x: Vec, y: Vec) -> Vec:
    if not x.is_float:
        return _integer_power(x, y)
    size = abs(x)
    exponent, f = _split(size)
    # The result's relative error is the product's absolute one, so that takes float64.
    f, exponent, factor = (v.to("fpext", DOUBLE) for v in (f, _with_edges(size, exponent), y))
    s = f / (f + 2)
    square, series = s * s, s.like(0)
    for odd in range(13, 0, -2):
        series = series * square + 2 / math.log(2) / odd
    head, rest = _exp2_in_two_factors((exponent + s * series) * factor)
    is_whole, is_even = (round_to_whole(v, RoundMode.RINT).compare("eq", v) for v in (y, y * 0.5))
    result = where(size.compare("eq", 1) & is_whole, 1.0, head * rest)
    result = where(is_even | ~is_whole, result, result.with_sign_of(x))
    result = where((x < 0) & (size < math.inf) & ~is_whole, math.nan, result)
    return where(x.compare("eq", 1) | y.compare("eq", 0), 1.0, result)


def _integer_power(x: Vec, y: Vec) -> Vec:
    result, square = x.like(1), x
    for bit in range(x.width - 1):
        result = where((y & 1 << bit).compare("ne", 0), result * square, result)
        square = square * square
    return where((y < 0) & abs(x).compare("ne", 1), 0, result)


def sin(x: Vec) -> Vec:
    return _sine(x, "sin", 0.0)


def cos(x: Vec) -> Vec:
    return _sine(x, "cos", 0.5)


def _sine(x: Vec, name: str, shift: float) -> Vec:
    """sin(x + shift π), from an angle within ±π/2 that has the same sine."""
    wide = x.to("fpext", DOUBLE)
    whole, half_turns = _nearest_whole(wide * (1 / math.pi) + shift)
    near = wide - (whole - shift) * _PI_HIGH - (whole - shift) * _PI_LOW
    far = functools.partial(_far_angle, shift=shift)
    angle = rarely(f"far_{name}", abs(x) > _FAR_ANGLE, far, x, _turned(near, half_turns))
    return angle * _polynomial(angle * angle, _SINE_SERIES)


def _far_angle(x: Vec, shift: float) -> Vec:
    """Sums x / π piece by piece. Each product is exact, and whole half turns leave at once."""
    wide = x.to("fpext", DOUBLE)
    size = abs(x).to("fpext", DOUBLE)
    rest, half_turns = wide.like(shift), x.bits().like(0)
    for place in range(_PIECE_BITS, _INVERSE_PI_BITS, _PIECE_BITS):
        piece = _INVERSE_PI >> _INVERSE_PI_BITS - place & (1 << _PIECE_BITS) - 1
        # Past this size, the product with the piece's last bit is an even number.
        part = where(size < 2.0 ** (place + 24), wide, 0.0) * math.ldexp(piece, -place)
        whole, first = _nearest_whole(part)
        rest += part - whole
        whole, second = _nearest_whole(rest)
        rest, half_turns = rest - whole, half_turns + first + second
    return where(abs(x) < math.inf, _turned(rest * math.pi, half_turns), math.nan)


def _turned(wide: Vec, half_turns: Vec) -> Vec:
    """The angle as a float32, negated for an odd number of half turns."""
    return (wide.to("fptrunc", FLOAT).bits() ^ half_turns << 31).as_float()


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
