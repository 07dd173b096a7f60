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
from catlass_py.epilogue.tracing.language import derived_fn, operations
from catlass_py.epilogue.tracing.language.expressions import (
    Call,
    Cast,
    Round,
)
from catlass_py.epilogue.tracing.language.operations import exact_type, is_number, is_whole
from catlass_py.epilogue.tracing.language.values import (
    Value,
    apply,
    as_truth,
    as_value,
    constant_of,
)
from catlass_py.errors import ArgumentError

__all__ = [
    "call",
    "cast",
    "clip",
    "elu",
    "exp2",
    "expm1",
    "gelu",
    "hardsigmoid",
    "hardswish",
    "leaky_relu",
    "log1p",
    "maximum",
    "minimum",
    "mish",
    "power",
    "relu6",
    "softplus",
    "where",
]

_PLAIN_EXPONENTS = frozenset((0.5, -0.5, *range(-16, 17)))
_NODE_FORMATS = tuple(map(as_format, ELEMENT_TYPES))


def leaky_relu(x: Any, slope: Any = 0.01) -> Any:
    """x where it is not negative, else slope * x. `slope` is a number or a tensor."""
    return apply(operations.LEAKY_RELU, x, slope)


def gelu(x: Any, approximate: str = "none") -> Any:
    """x * (1 + erf(x / sqrt(2))) / 2, or with `approximate="tanh"` the tanh form of it."""
    form = one_of("GELU approximation", approximate, ("none", "tanh"))
    return apply(operations.GELU_TANH if form == "tanh" else operations.GELU, x)


def relu6(x: Any) -> Any:
    """min(max(x, 0), 6)."""
    return clip(x, 0, 6)


def elu(x: Any, alpha: Any = 1.0) -> Any:
    """x where it is positive, else alpha * (exp(x) - 1)."""
    return apply(operations.ELU, x, alpha)


def softplus(x: Any, beta: Any = 1.0, threshold: Any = 20.0) -> Any:
    """log(1 + exp(beta * x)) / beta, or x itself where beta * x is above `threshold`."""
    return apply(operations.SOFTPLUS, x, beta, threshold)


def mish(x: Any) -> Any:
    """x * tanh(softplus(x))."""
    return apply(operations.MISH, x)


def hardsigmoid(x: Any) -> Any:
    """relu6(x + 3) / 6."""
    return apply(operations.HARDSIGMOID, x)


def hardswish(x: Any) -> Any:
    """x * hardsigmoid(x)."""
    return apply(operations.HARDSWISH, x)


def log1p(x: Any) -> Any:
    """log(1 + x), which stays accurate near 0."""
    return apply(operations.LOG1P, x)


def expm1(x: Any) -> Any:
    """exp(x) - 1, which stays accurate near 0."""
    return apply(operations.EXPM1, x)


def exp2(x: Any) -> Any:
    """2 to the power of x."""
    return apply(operations.EXP2, x)


def power(x: Any, y: Any) -> Any:
    """x ** y. A negative x gives NaN unless y is whole.

    A constant y that is ±0.5, or whole and within ±16, becomes a root or products. Integers stay
    integers only under such a y that is an int and not negative.
    """
    given = as_value(y)
    base, exponent = as_value(x, kind=type(given)), constant_of(given)
    if is_number(base.dtype) or exponent is None or exponent not in _PLAIN_EXPONENTS:
        return apply(operations.POWER, x, y)
    if exponent in (0.5, -0.5):
        return derived_fn.sqrt(x) if exponent > 0 else derived_fn.rsqrt(x)
    if is_whole(base.dtype) and (exponent < 0 or not is_whole(given.dtype)):
        base = cast(base, "float32")
    if exponent == 0:
        product = apply(operations.FILL, base, 1)
    else:
        # From the left, each product reads the one before and the base, so all share one buffer.
        product = functools.reduce(
            functools.partial(apply, operations.MUL), [base] * abs(int(exponent))
        )
    result = product if exponent >= 0 else apply(operations.DIV, 1, product)
    return result if isinstance(x, Value) or isinstance(y, Value) else _as_plain(result)


def _as_plain(value: Value) -> Any:
    data = np.asarray(value.content)
    return data.astype(exact_type(data.dtype))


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
