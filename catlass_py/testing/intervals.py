"""Arithmetic on intervals: all the values that a correct kernel may hold in each lane.

Rounding never reverses an order, so an exact instruction takes single values to single values, and
two roundings of one interval differ only where it holds a tie.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from catlass_py.device import lanewise, reductions
from catlass_py.device.casts import cast
from catlass_py.device.formats import FLOAT32, FLOAT64, Array, DType, is_integer
from catlass_py.device.instruction import Instruction
from catlass_py.testing.values import range_of, ulp, widened

_INEXACT_ULPS = 4
_TURNING = ("silu", "gelu", "sin", "cos")
_OVER_ONE_PLUS_EXP = ("silu", "sigmoid")


class Interval(NamedTuple):
    """Two float64 arrays. A lane is NaN in both, or spans everything if it may or may not be."""

    low: Array
    high: Array

    @classmethod
    def of(cls, values: Any) -> Interval:
        wide = widened(np.asarray(values))
        return cls(wide, wide)

    @property
    def is_wide(self) -> Array:
        return np.asarray(self.low < self.high)

    def each(self, change: Callable[[Array], Array]) -> Interval:
        """After a change that moves lanes, or keeps the order of values."""
        return Interval(change(self.low), change(self.high))

    def rounded(self, dtype: DType) -> Interval:
        return _corners(lambda x: cast(x, dtype), [self], FLOAT64)

    def padded(self, slack: Array) -> Interval:
        """An infinity stays as it is."""
        slack = np.where(np.isfinite(slack), slack, 0)
        return Interval(np.where(slack > 0, self.low - slack, self.low), self.high + slack)

    def holds(self, values: Array) -> Array:
        wide, (low, high) = widened(values), self
        may_be_nan = np.isnan(low) | (np.isneginf(low) & np.isposinf(high))
        return np.where(np.isnan(wide), may_be_nan, (low <= wide) & (wide <= high))


def _corners(
    function: Callable[..., Array], operands: Sequence[Interval], dtype: DType
) -> Interval:
    """The range of a function whose extremes lie at the ends of its operands, or at their zeros."""
    distinct = {id(each): each for each in operands}  # x * x and x != x have only one.
    low = high = some_nan = np.empty(0)
    for count, chosen in enumerate(itertools.product(*map(_points, distinct.values()))):
        given = dict(zip(distinct, (cast(each, dtype) for each in chosen), strict=True))
        value = widened(function(*(given[id(each)] for each in operands)))
        low, high = (np.fmin(low, value), np.fmax(high, value)) if count else (value, value)
        some_nan = some_nan | np.isnan(value) if count else np.isnan(value)
    unsure = some_nan & ~np.isnan(low)
    return Interval(np.where(unsure, -np.inf, low), np.where(unsure, np.inf, high))


def _points(interval: Interval) -> list[Array]:
    low, high = interval
    if not interval.is_wide.any():
        return [low]
    zeros = (0.0, (low <= 0) & (high > 0)), (-0.0, (low < 0) & (high >= 0))
    return [low, high, *(np.where(at, zero, low) for zero, at in zeros if at.any())]


def convert(function: Callable[[Array], Array], operand: Interval, source: DType) -> Interval:
    return _corners(function, [operand], source)


def execute(instruction: Instruction, operands: Sequence[Interval], dtype: DType) -> Interval:
    """The result of one instruction in `dtype`."""
    shape = np.broadcast_shapes(*(each.low.shape for each in operands), (1,))
    # The table counts rsqrt as exact, since every engine rounds it twice. A kernel need not.
    is_exact = is_integer(dtype) or (instruction.exact and instruction.meaning != lanewise.rsqrt)
    working = dtype if is_exact else FLOAT64

    def function(*arrays: Array) -> Array:
        instruction.execute(out := np.empty(shape, working), arrays)
        return out

    result = _corners(function, operands, working)
    if instruction.mode in ("eq", "ne") and operands[0] is not operands[1]:
        x, y = operands
        either = (x.is_wide | y.is_wide) & (x.low <= y.high) & (y.low <= x.high)
        return Interval(np.where(either, 0, result.low), np.where(either, 1, result.high))
    return result if is_exact else _with_error(instruction.name, operands[0], result, dtype)


def _with_error(name: str, x: Interval, exact: Interval, dtype: DType) -> Interval:
    """What an approximated function may give. The stand-in follows the vendor's formulas."""
    slack = _INEXACT_ULPS * ulp(np.fmax(abs(exact.low), abs(exact.high)), dtype)
    if name in _TURNING:  # Between the ends, the function bends by less than this.
        slack += (x.high - x.low) ** 2 / 4
    if name == "tanh":  # (e - 1) / (e + 1) cancels near zero.
        slack += ulp(1.0, FLOAT32)
    if name == "erf":  # The stated error of the vendor's quotient, which is 6 ulp just below 1.
        slack += 3.6e-7
    low, high = exact.padded(slack)
    if name in _OVER_ONE_PLUS_EXP:
        overflows = -x.low >= math.log(range_of(dtype)[1])
        low = np.where(overflows, np.minimum(low, 0), low)
        high = np.where(overflows, np.maximum(high, 0), high)
    return Interval(low, high).rounded(dtype)


def quantum(values: Array, axis: int | tuple[int, ...]) -> Array:
    """The largest power of two of which all values along the axis are multiples."""
    counts = np.isfinite(values) & (values != 0)
    fraction, exponent = np.frexp(np.where(counts, values, 1))
    digits = np.ldexp(fraction, 53).astype(np.int64)
    last = np.ldexp((digits & -digits).astype(FLOAT64), exponent - 53)
    return np.asarray(np.min(last, axis, keepdims=True, where=counts, initial=np.inf))


def summing_error(terms: Any, total: Array, mass: Array, step: Any, dtype: DType) -> Array:
    """The most by which a sum in `dtype` can be off, in any order.

    `mass` is the sum of the magnitudes, and every term is a multiple of `step`.
    """
    if is_integer(dtype):
        return np.zeros_like(mass)
    half_ulp, least = ulp(1.0, dtype) / 2, ulp(0.0, dtype)
    # No partial sum passes that of all the terms of one sign.
    peak = (mass + abs(total)) / 2
    error = np.expm1(terms * np.log1p(half_ulp)) * peak + terms * least * (mass > 0)
    return np.where((peak * half_ulp <= step) & (step >= least), 0, error)


def reduce(
    op: str, x: Interval, axis: int | tuple[int, ...], dtype: DType, parts: int = 1
) -> Interval:
    """A sum, a max or a min. Each result will be combined with `parts - 1` others like it."""
    if op != "sum":
        return x.each(lambda ends: reductions.REDUCTIONS[op].reduce(ends, axis, keepdims=True))
    total = x.each(lambda ends: ends.sum(axis, keepdims=True))
    mass = np.maximum(abs(x.low), abs(x.high)).sum(axis, keepdims=True)
    step = np.where(total.is_wide | (parts > 1), 0, quantum(x.low, axis))
    terms = (x.low.size // max(mass.size, 1) + 1) * parts
    larger = np.maximum(abs(total.low), abs(total.high))
    result = total.padded(summing_error(terms, larger, mass, step, dtype))
    if is_integer(dtype):
        return result.each(lambda ends: widened(cast(ends, dtype, saturate=False)))
    return result.rounded(dtype)


def rank(op: str, runs: Interval, keep: int) -> Interval:
    """A ranking along the last axis. A place is open only to values that may have that rank."""
    if op == "argmin":
        runs = Interval(-runs.high, -runs.low)
    low, high = runs.each(lambda ends: np.where(np.isnan(ends), np.inf, ends))
    orders = runs.each(lambda ends: np.lexsort((-ends, ~np.isnan(ends)))[..., :keep])
    if op == "top":
        return Interval(*(np.take_along_axis(*each, -1) for each in zip(runs, orders, strict=True)))
    least, most = np.take_along_axis(low, orders.low, -1), np.take_along_axis(high, orders.high, -1)
    rivals = (high[..., None, :] >= least[..., None]) & (low[..., None, :] <= most[..., None])
    is_open = (rivals & runs.is_wide[..., None, :]).any(-1)
    ends = rivals.argmax(-1), rivals.shape[-1] - 1 - rivals[..., ::-1].argmax(-1)
    return Interval(*(widened(np.where(is_open, end, orders.low)) for end in ends))
