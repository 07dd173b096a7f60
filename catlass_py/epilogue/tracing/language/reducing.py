"""Reductions and rankings, and the norms that feed them back."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from catlass_py._support.source import refusal
from catlass_py.device.formats import FLOAT32
from catlass_py.epilogue.tracing.language import derived_fn, functions, views
from catlass_py.epilogue.tracing.language.expressions import Reduce
from catlass_py.epilogue.tracing.language.operations import (
    ADD,
    DIV,
    FILL,
    MUL,
    SUB,
    is_number,
    promote,
)
from catlass_py.epilogue.tracing.language.values import apply, as_value
from catlass_py.errors import ArgumentError

__all__ = [
    "argmax",
    "argmin",
    "layer_norm",
    "log_softmax",
    "max",
    "mean",
    "min",
    "rms_norm",
    "softmax",
    "sum",
    "top_k",
]

Axis = int | Sequence[int] | None


def sum(x: Any, axis: Axis = None, *, keepdims: bool = False) -> Any:
    """The sum along `axis`, or of everything, taken in float32 or int32."""
    return _reduce("sum", x, axis, keepdims)


def mean(x: Any, axis: Axis = None, *, keepdims: bool = False) -> Any:
    """The float32 sum along `axis`, or of everything, divided by the count."""
    return _reduce("mean", x, axis, keepdims)


def max(x: Any, axis: Axis = None, *, keepdims: bool = False) -> Any:
    """The largest value along `axis`, or of all. NaN propagates."""
    return _reduce("max", x, axis, keepdims, "To compare two values, use fn.maximum.")


def min(x: Any, axis: Axis = None, *, keepdims: bool = False) -> Any:
    """The smallest value along `axis`, or of all. NaN propagates."""
    return _reduce("min", x, axis, keepdims, "To compare two values, use fn.minimum.")


def argmax(x: Any, axis: int | None = -1, *, keepdims: bool = False) -> Any:
    """The int32 place of the largest value in each row. NaN wins, and then the first of equals."""
    return _reduce("argtop", x, axis, keepdims)


def argmin(x: Any, axis: int | None = -1, *, keepdims: bool = False) -> Any:
    """The int32 place of the smallest value in each row. NaN wins, and then the first of equals."""
    return _reduce("argmin", x, axis, keepdims)


def top_k(x: Any, k: int) -> tuple[Any, Any]:
    """The k largest values along the last axis, descending, and their int32 places.

    NaN is the largest, and equal values come in the order of their places.
    """
    shape = as_value(x).shape
    if not 1 <= (keep := operator.index(k)) <= shape[views.axis_of(shape, -1)]:
        raise refusal(ArgumentError, f"k must be from 1 to {shape[-1]}, got {k}")
    kept = (*shape[:-1], keep)
    values, places = (apply(Reduce(op, (-1,), keep), x, shape=kept) for op in ("top", "argtop"))
    return values, places


def _reduce(op: str, x: Any, axis: Axis, keepdims: bool, mend: str = "") -> Any:
    shape = as_value(x).shape
    axes, every = views.axes_of(shape, axis, mend), range(-len(shape), 0)
    if op.startswith("arg") and not all(shape[each] for each in axes):
        raise refusal(ArgumentError, f"A value of shape {shape} has nothing to rank")
    result = apply(Reduce(op, axes), x, shape=tuple(1 if at in axes else shape[at] for at in every))
    return result if keepdims else views.squeeze(result, axes)


def var(x: Any, axis: Axis = None, *, ddof: int = 0, keepdims: bool = False) -> Any:
    def variance(x: Any) -> Any:
        centred = _centred(x, axis)
        squares = mean(apply(MUL, centred, centred), axis, keepdims=keepdims)
        if not ddof:
            return squares
        # With groups, only the device knows how many rows count.
        count = sum(apply(FILL, x, 1), axis, keepdims=keepdims)
        return apply(DIV, apply(MUL, squares, count), apply(SUB, count, ddof))

    return _in_float32(variance, x)


def std(x: Any, axis: Axis = None, *, ddof: int = 0, keepdims: bool = False) -> Any:
    return _in_float32(lambda x: derived_fn.sqrt(var(x, axis, ddof=ddof, keepdims=keepdims)), x)


def softmax(x: Any, axis: int = -1) -> Any:
    """exp(x) over its sum along `axis`, in float32. The largest value is subtracted first."""

    def normalised(x: Any) -> Any:
        powers = derived_fn.exp(_below_zero(x, axis))
        return apply(DIV, powers, sum(powers, axis, keepdims=True))

    return _in_float32(normalised, x)


def log_softmax(x: Any, axis: int = -1) -> Any:
    """The logarithm of `softmax`, which stays finite where that is zero."""

    def normalised(x: Any) -> Any:
        shifted = _below_zero(x, axis)
        total = sum(derived_fn.exp(shifted), axis, keepdims=True)
        return apply(SUB, shifted, derived_fn.log(total))

    return _in_float32(normalised, x)


def rms_norm(x: Any, weight: Any = None, eps: Any = 1e-6, *, axis: Axis = -1) -> Any:
    """x * rsqrt(mean(x * x) + eps) * weight, along `axis`, in float32."""

    def normalised(x: Any, weight: Any) -> Any:
        squares = mean(apply(MUL, x, x), axis, keepdims=True)
        unit = apply(MUL, x, derived_fn.rsqrt(apply(ADD, squares, eps)))
        return unit if weight is None else apply(MUL, unit, weight)

    return _in_float32(normalised, x, weight)


def layer_norm(
    x: Any, weight: Any = None, bias: Any = None, eps: Any = 1e-5, *, axis: Axis = -1
) -> Any:
    """(x - mean) * rsqrt(variance + eps) * weight + bias, along `axis`, in float32."""

    def normalised(x: Any, weight: Any, bias: Any) -> Any:
        scaled = rms_norm(_centred(x, axis), weight, eps, axis=axis)
        return scaled if bias is None else apply(ADD, scaled, bias)

    return _in_float32(normalised, x, weight, bias)


def _centred(x: Any, axis: Axis) -> Any:
    return apply(SUB, x, mean(x, axis, keepdims=True))


def _below_zero(x: Any, axis: int) -> Any:
    return apply(SUB, x, max(x, axis, keepdims=True))


def _in_float32(function: Callable[..., Any], x: Any, *others: Any) -> Any:
    """Works in float32 and rounds once, as torch does. The reference never rounds here."""
    values = [as_value(each) for each in (x, *others) if each is not None]
    if not any(each.trace for each in values):
        return function(x, *others)
    dtype = promote([each.dtype for each in values], to_float=True)
    is_wide = values[0].dtype == FLOAT32 or is_number(values[0].dtype)
    result = function(x if is_wide else functions.cast(x, FLOAT32), *others)
    return result if result.dtype == dtype else functions.cast(result, dtype)
