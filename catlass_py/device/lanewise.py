"""NumPy meanings of the vector instructions that no single ufunc has.

Operands are arrays or NumPy scalars of the type of `out`, and `out` may be one of them. The caller
silences NumPy's floating-point warnings.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from catlass_py.device.formats import FLOAT32, FLOAT64, Array
from catlass_py.device.rounding import RoundMode, round_to_whole

ERF_COEFFICIENTS = (
    0.12837924,
    0.102769926,
    -0.00019543825,
    -0.0006146944,
    8.4532236e-05,
    -4.780479e-06,
    2.6119146e-08,
    5.4773537e-09,
)
"""Of P in erf(x) = tanh(x + x P(x²)), lowest power first: a minimax fit for float32 on [0, 4].

Beyond 4 the argument keeps growing, so x needs no clamp.
"""

GELU_SCALE, GELU_CUBIC = math.sqrt(8 / math.pi), 0.044715

_ERF_FLOAT32 = tuple(map(np.float32, ERF_COEFFICIENTS))
_ONE = np.float32(1)
_TAIL = np.float32(80)  # Below minus this, exp(-x) comes close to overflowing float32.


def copy(x: Any, *, out: Array) -> None:
    out[...] = x


def to_whole(x: Any, *, mode: RoundMode, out: Array) -> None:
    out[...] = round_to_whole(x, mode)


def divide(x: Any, y: Any, *, out: Array) -> None:
    """Integers truncate toward zero, and give 0 for a zero divisor."""
    if out.dtype.kind == "f":
        np.divide(x, y, out=out)
    else:
        np.floor_divide(x - np.fmod(x, y), y, out=out)


def maximum(x: Any, y: Any, *, out: Array) -> None:
    """NaN propagates, and +0 is above -0."""
    _extreme(np.maximum, np.bitwise_and, x, y, out)


def minimum(x: Any, y: Any, *, out: Array) -> None:
    """NaN propagates, and -0 is below +0."""
    _extreme(np.minimum, np.bitwise_or, x, y, out)


def _extreme(pick: np.ufunc, merge_signs: np.ufunc, x: Any, y: Any, out: Array) -> None:
    can_tie = out.dtype.kind == "f" and (np.ndim(y) > 0 or y == 0)
    y = _spread(y, out)
    if not can_tie or not (ties := x == y).any():
        pick(x, y, out=out)
        return
    # Which zero NumPy picks depends on the CPU, so ties are settled on the bits.
    merged = merge_signs(_bits(x), _bits(y))
    pick(x, y, out=out)
    _blend(_all_ones_where(ties, out), merged, out, out)


def _spread(value: Any, out: Array) -> Any:
    """A scalar in every lane: NumPy vectorises maximum and minimum only between two arrays."""
    return value if np.ndim(value) else np.full_like(out, value)


def _bits(x: Any) -> Any:
    return x.view(f"i{x.itemsize}")


def _all_ones_where(condition: Any, out: Array) -> Any:
    return np.negative(condition, dtype=f"i{out.itemsize}")


def _blend(lanes: Any, x: Any, y: Any, out: Array) -> None:
    """`x` where `lanes` is all ones, else `y`. `np.where` would branch on every lane."""
    difference = np.bitwise_xor(_bits(x), _bits(y), out=_bits(np.empty_like(out)))
    difference &= lanes
    np.bitwise_xor(difference, _bits(y), out=_bits(out))


def relu(x: Any, *, out: Array) -> None:
    zero = out.dtype.type(0)
    np.maximum(x, _spread(zero, out), out=out)
    np.add(out, zero, out=out)  # Turns -0 into +0.


def add_relu(x: Any, y: Any, *, out: Array) -> None:
    relu(np.add(x, y, out=out), out=out)


def clamp(x: Any, low: Any, high: Any, *, out: Array) -> None:
    maximum(x, low, out=(above := np.empty_like(out)))
    minimum(above, high, out=out)


def multiply_add(x: Any, y: Any, addend: Any, *, out: Array) -> None:
    """In float64, where the product is exact."""
    out[...] = np.multiply(x, y, dtype=FLOAT64) + addend


def scale_and_add(factor: Any, addend: Any, x: Any, *, out: Array) -> None:
    multiply_add(factor, x, addend, out=out)


def shift_left(x: Any, bits: Any, *, out: Array) -> None:
    """The sign bit stays where it is."""
    limits = np.iinfo(out.dtype)
    out[...] = (x << np.clip(bits, 0, limits.bits - 1)) & limits.max | x & limits.min


def shift_right(x: Any, bits: Any, *, out: Array) -> None:
    out[...] = x >> np.clip(bits, 0, 8 * out.itemsize - 1)


def power(x: Any, y: Any, *, out: Array) -> None:
    """As C's `pow`. Integers wrap, and under a negative exponent they truncate."""
    if out.dtype.kind == "f":
        # NumPy takes a repeated 0.5 for a square root, which differs at -0 and minus infinity.
        np.power(x, np.broadcast_to(y, out.shape).copy(), out=out)
    else:
        out[...] = np.power(x, np.where(y < 0, y & 1, y)) * ((y >= 0) | (np.abs(x) == 1))


def leaky_relu(x: Any, slope: Any, *, out: Array) -> None:
    """The sign bit decides, so -0 gives -0 times the slope."""
    _blend(_bits(x) >> (8 * out.itemsize - 1), x * slope, x, out)


def select(mask: Any, x: Any, y: Any, *, out: Array) -> None:
    _blend(_all_ones_where(mask != 0, out), x, y, out)


def rsqrt(x: Any, *, out: Array) -> None:
    np.reciprocal(np.sqrt(x, out=out), out=out)


def silu(x: Any, *, out: Array) -> None:
    """x / (1 + exp(-x)), which is NaN at minus infinity."""
    _over_one_plus_exp(x, x, out)


def sigmoid(x: Any, *, out: Array) -> None:
    _over_one_plus_exp(_ONE, x, out)


def _over_one_plus_exp(numerator: Any, x: Any, out: Array) -> None:
    """numerator / (1 + exp(-x))."""
    if out.dtype != FLOAT32:
        out[...] = _over_one_plus_exp_in_float64(numerator, x)
        return
    work = np.negative(x, out=np.empty_like(out))
    tail = None if not out.size or work.max() <= _TAIL else work > _TAIL
    if tail is not None and not tail.any():  # The maximum was a NaN, as dead lanes hold.
        tail = None
    if tail is not None:
        above = np.broadcast_to(numerator, out.shape)[tail]
        tail_values = _over_one_plus_exp_in_float64(above, -work[tail])
    np.exp(work, out=work)
    work += _ONE
    np.divide(numerator, work, out=out)
    if tail is not None:
        out[tail] = tail_values


def _over_one_plus_exp_in_float64(numerator: Any, x: Any) -> Any:
    x = x.astype(FLOAT64)
    return numerator.astype(FLOAT64) * np.exp(np.minimum(x, 0)) / (1 + np.exp(-np.abs(x)))


def gelu(x: Any, *, out: Array) -> None:
    """The tanh form. In float64, since exp would magnify the rounding of its argument."""
    x = x.astype(FLOAT64, copy=False)
    out[...] = x / (1 + np.exp(-GELU_SCALE * (x + GELU_CUBIC * x * x * x)))


def erf(x: Any, *, out: Array) -> None:
    if out.dtype != FLOAT32:
        out[...] = np.fromiter(map(math.erf, x.flat), FLOAT64, x.size).reshape(x.shape)
        return
    square = x * x
    argument = square * _ERF_FLOAT32[-1]
    for coefficient in _ERF_FLOAT32[-2:0:-1]:
        argument += coefficient
        argument *= square
    argument += _ERF_FLOAT32[0]
    argument *= x
    argument += x
    np.tanh(argument, out=out)
