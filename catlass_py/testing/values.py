"""The values of a number type: its range and spacing, and inputs to try on it."""

from __future__ import annotations

import itertools
import numbers
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

from catlass_py.device.casts import cast
from catlass_py.device.formats import FLOAT64, Array, DType, is_integer
from catlass_py.errors import ArgumentError

Domain: TypeAlias = tuple[float, float]

_SAMPLES = 20_000


def widened(values: Array) -> Array:
    """A float64 copy. Signalling NaNs pass quietly."""
    with np.errstate(all="ignore"):
        return values.astype(FLOAT64)


def range_of(dtype: DType) -> Domain:
    """The least and the largest finite value."""
    info = np.iinfo(dtype) if is_integer(dtype) else ml_dtypes.finfo(dtype)
    return float(info.min), float(info.max)


def ulp(values: Any, dtype: DType) -> Array:
    """The spacing of `dtype` at each value. Past its range, the last spacing; for integers, 1."""
    if is_integer(dtype):
        return np.ones(np.shape(values))
    info = ml_dtypes.finfo(dtype)
    magnitudes = np.fmin(np.fmax(np.abs(values), float(info.tiny)), float(info.max))
    return np.asarray(np.ldexp(1.0, np.frexp(magnitudes)[1] - 1 - info.nmant))


def spell(value: float, dtype: DType = FLOAT64) -> str:
    """The shortest decimal that means this value of `dtype`; for a float64, nine digits at most."""
    if not np.isfinite(value) or (value == round(value) and abs(value) <= 2**31):
        return f"{value:.0f}"
    spellings = [f"{value:.{digits}g}" for digits in range(1, 10)]
    return next((text for text in spellings if cast(float(text), dtype) == value), spellings[-1])


def as_domain(domain: Any) -> Domain | None:
    if domain is None:
        return None
    ends = tuple(domain) if isinstance(domain, Iterable) else ()
    if len(ends) != 2 or not all(isinstance(end, numbers.Real) for end in ends):
        raise ArgumentError(f"domain must be two numbers, (low, high), got {domain!r}.")
    if not ends[0] <= ends[1]:
        raise ArgumentError(f"domain must be (low, high) with low <= high, got {domain!r}.")
    return float(ends[0]), float(ends[1])


def complexity(columns: Sequence[Array]) -> Array:
    """Ranks rows of float64 inputs: few binary digits come first, then small, then positive."""
    total = np.zeros(len(columns[0]))
    for column in columns:
        size = np.where(np.isfinite(column), np.abs(column), 2.0**1000)
        fraction, exponent = np.frexp(size)
        digits = np.ldexp(fraction, 53).astype(np.int64)
        last_digit = exponent - 54 + np.frexp(digits & -digits)[1]
        length = np.maximum(exponent, 0) + 2 * np.where(size > 0, np.maximum(-last_digit, 0), 0)
        total += length + (fraction + 1e-6 * np.signbit(column)) / 16
    return total


def simple_values(dtype: DType, domain: Domain | None) -> Array:
    """Whole numbers, quarters and powers of two."""
    powers = np.ldexp(1.0, np.arange(-149, 128))
    sizes = np.concatenate([np.arange(257), np.arange(64) / 4, powers])
    return _within(cast(np.concatenate([sizes, -sizes]), dtype), domain)


def is_exhaustive(dtype: DType, count: int) -> bool:
    """Whether `count` inputs are few enough bits to try every combination."""
    return dtype.itemsize * count <= 2


def inputs_to_try(
    dtype: DType, count: int, domain: Domain | None, scalars: Sequence[float]
) -> list[Array]:
    """One array of `dtype` for each input. The same arguments always give the same values."""
    if is_exhaustive(dtype, count):
        every = np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype)
        return [grid.ravel() for grid in np.meshgrid(*[_within(every, domain)] * count)]
    rng = np.random.default_rng(0)
    special = special_values(dtype, domain, scalars)
    chosen = np.concatenate([special, simple_values(dtype, domain)])
    drawn = _random_values(dtype, domain, rng)
    if count == 1:
        return [np.concatenate([chosen, drawn])]
    pairs = np.array(list(itertools.product(range(len(special)), repeat=2)), np.intp).reshape(-1, 2)
    mixed = np.concatenate([drawn, np.resize(chosen, len(drawn) // 3)])
    # Inputs of like magnitude, so that sums cancel and no input drowns the others.
    by_size = drawn[np.argsort(np.abs(widened(drawn)))]
    places = np.arange(0, len(drawn), 4)
    return [
        np.concatenate(
            [
                special[pairs[:, index] if index < 2 else rng.permutation(pairs[:, 0])],
                rng.permutation(mixed),
                by_size.take(places + rng.integers(-50, 51, len(places)), mode="clip"),
            ]
        )
        for index in range(count)
    ]


def _within(values: Array, domain: Domain | None) -> Array:
    if domain is None:
        return values
    wide = widened(values)
    inside: Array = values[(domain[0] <= wide) & (wide <= domain[1])]
    return inside


def special_values(dtype: DType, domain: Domain | None, scalars: Sequence[float]) -> Array:
    low, high = range_of(dtype)
    sizes = [0.0, 1.0, 2.0, high, -low]
    if not is_integer(dtype):
        tiny, least = float(ml_dtypes.finfo(dtype).tiny), float(ulp(0.0, dtype))
        sizes += [least, tiny - least, tiny, np.inf, np.nan]
    marks = widened(cast(np.array([*scalars[:16], *(domain or ())], FLOAT64), dtype))
    near = np.concatenate([sizes, marks, marks - ulp(marks, dtype), marks + ulp(marks, dtype)])
    return _within(cast(np.concatenate([near, -near]), dtype), domain)


def _random_values(dtype: DType, domain: Domain | None, rng: np.random.Generator) -> Array:
    """A third each: of every magnitude, near 1, and spread evenly over the domain."""
    share, (low, high) = _SAMPLES // 3, range_of(dtype)
    exponents = rng.uniform(np.log2(ulp(0.0, dtype)), np.log2(high), share)
    sizes = np.exp2(np.concatenate([exponents, rng.uniform(-6, 7, share)]))
    start, stop = np.clip(domain or (-10, 10), low, high)
    values = np.concatenate(
        [sizes * rng.choice((-1, 1), 2 * share), rng.uniform(start, stop, share)]
    )
    return _within(cast(values, dtype), domain)
