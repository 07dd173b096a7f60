"""The functions of the language, on which `fn`, the operators and NumPy's functions all rest."""

from __future__ import annotations

import copy
import functools
import operator
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

from catlass_py._support.source import refusal
from catlass_py._support.validate import one_of
from catlass_py.device.formats import ELEMENT_TYPES, FLOAT32, DTypeLike, as_format
from catlass_py.device.rounding import RoundMode, as_round_mode
from catlass_py.epilogue.compute.compute_fn import (
    ComputeFn,
    as_compute_fn,
    check_input_count,
    fields_of,
    scalar_names,
    with_fields,
)
from catlass_py.epilogue.compute.scalar import Scalar
from catlass_py.epilogue.tracing.language import operations
from catlass_py.epilogue.tracing.language.expressions import (
    Call,
    Cast,
    Half,
    Reduce,
    Round,
)
from catlass_py.epilogue.tracing.language.operations import is_number
from catlass_py.epilogue.tracing.language.values import Value, apply, as_truth, as_value
from catlass_py.errors import ArgumentError, UnsupportedError

__all__ = [
    "call",
    "cast",
    "clip",
    "gelu",
    "leaky_relu",
    "max",
    "maximum",
    "min",
    "minimum",
    "split",
    "sum",
    "where",
]

_Axis = int | Sequence[int] | None
_NODE_FORMATS = tuple(map(as_format, ELEMENT_TYPES))


def leaky_relu(x: Any, slope: Any = 0.01) -> Any:
    """x where it is not negative, else slope * x. `slope` is a number or a tensor."""
    return apply(operations.LEAKY_RELU, x, slope)


def gelu(x: Any, approximate: str = "none") -> Any:
    """x * (1 + erf(x / sqrt(2))) / 2, or with `approximate="tanh"` the tanh form of it."""
    form = one_of("GELU approximation", approximate, ("none", "tanh"))
    return apply(operations.GELU_TANH if form == "tanh" else operations.GELU, x)


def maximum(x: Any, y: Any, *more: Any) -> Any:
    """The largest operand, element by element. NaN propagates."""
    return functools.reduce(functools.partial(apply, operations.MAX), (y, *more), x)


def minimum(x: Any, y: Any, *more: Any) -> Any:
    """The smallest operand, element by element. NaN propagates."""
    return functools.reduce(functools.partial(apply, operations.MIN), (y, *more), x)


def clip(x: Any, low: Any = None, high: Any = None) -> Any:
    """minimum(maximum(x, low), high). A bound of None is left out."""
    above = x if low is None else maximum(x, low)
    return above if high is None else minimum(above, high)


def where(condition: Any, x: Any, y: Any) -> Any:
    """x where the condition is true or not zero, else y. Both sides are always computed."""
    return apply(operations.WHERE, as_truth(condition), x, y)


def cast(
    x: Any, dtype: DTypeLike, round_mode: RoundMode | str = "none", saturate: bool | None = None
) -> Any:
    """x rounded once to `dtype`, as `catlass_py.device.cast` does it.

    By default ties go to even, floats overflow to infinity and integers clamp. As on the device,
    float32 to float32 rounds to a whole number under any mode but `"none"`.
    """
    value, target, mode = as_value(x), as_format(dtype), as_round_mode(round_mode)
    if target not in _NODE_FORMATS:
        known = ", ".join(map(str, ELEMENT_TYPES))
        raise refusal(ArgumentError, f"A node cannot hold {target}", f"Choose from: {known}.")
    if saturate not in (None, True, False):
        raise refusal(ArgumentError, f"saturate must be True, False or None, got {saturate!r}")
    if value.dtype == target.dtype == FLOAT32 and mode is not RoundMode.NONE:
        x, mode = apply(Round(mode), x), RoundMode.NONE
    saturate = None if saturate is None else bool(saturate)
    return apply(Cast(target.dtype, mode, saturate), x)


def call(op: ComputeFn | type[ComputeFn], *inputs: Any) -> Any:
    """A ComputeFn on `inputs`. A number that the function was given can be one of its fields."""
    op = as_compute_fn(op)
    check_input_count(op, len(inputs))
    if names := scalar_names(op):
        raise refusal(
            ArgumentError,
            f"{op} holds Scalar({names[0]!r})",
            f"Make {names[0]} a parameter of the function, and put that in the field.",
        )
    fields = {name: field for name, field in fields_of(op).items() if isinstance(field, Value)}
    if not inputs or not all(is_number(field.dtype) for field in fields.values()):
        problem = f"{type(op).__name__} takes its tensors as inputs, and numbers as fields"
        raise refusal(ArgumentError, problem, "Write fn.call(Op(number), x, y).")
    # The function may change a table of the op's between two uses of it.
    tables = {
        k: copy.copy(x) for k, x in fields_of(op).items() if isinstance(x, (list, dict, np.ndarray))
    }
    blank = with_fields(op, tables | {name: Scalar(name) for name in fields})
    return apply(Call(blank), *inputs, *fields.values())


def split(x: Any, sections: int = 2, axis: int = -1) -> tuple[Any, Any]:
    """The left and the right half of the columns of x, as in `gate, up = fn.split(x, 2)`."""
    shape = as_value(x).shape
    if not isinstance(sections, Integral) or sections != 2 or axis not in (-1, len(shape) - 1):
        problem = f"A value splits into 2 along its last axis, got {sections!r} along axis {axis}"
        raise refusal(UnsupportedError, problem)
    if not shape or shape[-1] % 2:
        raise refusal(ArgumentError, f"fn.split needs an even number of columns, got shape {shape}")
    half = (*shape[:-1], shape[-1] // 2)
    return apply(Half(0), x, shape=half), apply(Half(1), x, shape=half)


def sum(x: Any, axis: _Axis = None, *, keepdims: bool = False) -> Any:
    """The sum along `axis`, or of everything. In an epilogue it can only be returned."""
    return _reduce("sum", x, axis, keepdims)


def max(x: Any, axis: _Axis = None, *, keepdims: bool = False) -> Any:
    """The largest value along `axis`, or of all. In an epilogue it can only be returned."""
    return _reduce("max", x, axis, keepdims)


def min(x: Any, axis: _Axis = None, *, keepdims: bool = False) -> Any:
    """The smallest value along `axis`, or of all. In an epilogue it can only be returned."""
    return _reduce("min", x, axis, keepdims)


def _reduce(op: str, x: Any, axis: _Axis, keepdims: bool) -> Any:
    shape = as_value(x).shape
    every = range(-len(shape), 0)
    given = every if axis is None else axis if isinstance(axis, (tuple, list)) else (axis,)
    try:
        axes = tuple(sorted({every[operator.index(each)] for each in given}))
    except (IndexError, TypeError, ValueError):
        problem = f"A value of shape {shape} has no axis {axis!r}"
        mend = "" if op == "sum" else f"To compare two values, use fn.{op}imum."
        raise refusal(ArgumentError, problem, mend) from None
    kept = tuple(1 if at in axes else shape[at] for at in every if keepdims or at not in axes)
    return apply(Reduce(op, axes, bool(keepdims)), x, shape=kept)
