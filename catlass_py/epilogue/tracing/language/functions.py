"""The functions of the language, on which `fn`, the operators and NumPy's functions all rest."""

from __future__ import annotations

import copy
import functools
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
    Round,
)
from catlass_py.epilogue.tracing.language.operations import is_number
from catlass_py.epilogue.tracing.language.values import Value, apply, as_truth, as_value
from catlass_py.errors import ArgumentError

__all__ = [
    "call",
    "cast",
    "clip",
    "gelu",
    "leaky_relu",
    "maximum",
    "minimum",
    "where",
]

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
