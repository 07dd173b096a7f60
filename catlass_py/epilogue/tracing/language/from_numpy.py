"""NumPy's functions and Python's operators, as the language reads them."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NoReturn

import numpy as np

from catlass_py._support.source import refusal
from catlass_py.device.instructions import COMPARISONS, INSTRUCTIONS
from catlass_py.device.rounding import RoundMode
from catlass_py.epilogue.tracing.language import (
    derived_fn,
    functions,
    indices,
    operations,
    reducing,
    views,
)
from catlass_py.epilogue.tracing.language.expressions import (
    Elementwise,
    Round,
)
from catlass_py.epilogue.tracing.language.operations import (
    COMPARE,
    is_whole,
)
from catlass_py.epilogue.tracing.language.values import (
    apply,
    as_truth,
    as_value,
    constant_of,
    is_truth,
)
from catlass_py.errors import UnsupportedError


def _operation(op: Elementwise) -> Callable[..., Any]:
    return functools.partial(apply, op)


def _logical(op: Elementwise) -> Callable[..., Any]:
    return lambda x, y: apply(op, as_truth(x), as_truth(y))


def _logical_not(x: Any) -> Any:
    return apply(COMPARE["eq"], x, 0)


def _bitwise(op: Elementwise, logical: Callable[..., Any]) -> Callable[..., Any]:
    def bitwise(*operands: Any) -> Any:
        values = [as_value(each) for each in operands]
        if all(map(is_truth, values)):
            return logical(*operands)
        if not all(is_whole(each.dtype) for each in values):
            raise refusal(
                UnsupportedError,
                "&, |, ^ and ~ take comparisons, masks and integers only",
                "Put each comparison in brackets: (x > 0) & (x < 1).",
            )
        result = apply(op, *operands)
        limits = np.iinfo(result.dtype)
        for constant in map(constant_of, values):
            if constant is not None and not limits.min <= constant <= limits.max:
                problem = f"{constant} does not fit {result.dtype}"
                raise refusal(UnsupportedError, problem, 'Cast first, with .astype("int32").')
        return result

    return bitwise


def _to_whole(mode: RoundMode) -> Callable[..., Any]:
    return lambda x: x if is_whole(x.dtype) else apply(Round(mode), x)


def _round(a: Any, decimals: int | None = 0) -> Any:
    if decimals:
        raise refusal(UnsupportedError, "A fused function rounds only to whole numbers")
    return _to_whole(RoundMode.RINT)(a)


def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    if (a_min is not None and min is not None) or (a_max is not None and max is not None):
        raise refusal(UnsupportedError, "np.clip is given a bound twice")
    return functions.clip(a, min if a_min is None else a_min, max if a_max is None else a_max)


def _split(ary: Any, indices_or_sections: Any, axis: int = 0) -> Any:
    return views.split(ary, indices_or_sections, axis)


def _take(a: Any, indices_: Any, /, axis: int | None = None) -> Any:
    if axis != 0 and (axis, np.ndim(a)) != (None, 1):
        raise refusal(UnsupportedError, "A fused function takes rows only, with axis=0")
    return indices.gather(a, indices_)


def _ranking(rank: Callable[..., Any], a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return rank(a, axis, keepdims=keepdims)


_FUNCTIONS: Mapping[Any, Callable[..., Any]] = MappingProxyType(
    {
        np.add: _operation(operations.ADD),
        np.subtract: _operation(operations.SUB),
        np.multiply: _operation(operations.MUL),
        np.divide: _operation(operations.DIV),
        np.negative: _operation(operations.NEG),
        np.positive: lambda x: x,
        np.power: functions.power,
        np.exp2: functions.exp2,
        np.expm1: functions.expm1,
        np.log1p: functions.log1p,
        np.square: lambda x: functions.power(x, 2),
        np.reciprocal: lambda x: apply(operations.DIV, 1, x),
        **{ufunc: _operation(COMPARE[mode]) for mode, ufunc in COMPARISONS.items()},
        np.logical_and: _logical(operations.AND),
        np.logical_or: _logical(operations.OR),
        np.logical_xor: _logical(COMPARE["ne"]),
        np.logical_not: _logical_not,
        np.bitwise_and: _bitwise(operations.BIT_AND, _logical(operations.AND)),
        np.bitwise_or: _bitwise(operations.BIT_OR, _logical(operations.OR)),
        np.bitwise_xor: _bitwise(operations.BIT_XOR, _logical(COMPARE["ne"])),
        np.invert: _bitwise(operations.BIT_NOT, _logical_not),
        np.isnan: lambda x: apply(COMPARE["ne"], x, x),
        np.isinf: lambda x: apply(COMPARE["eq"], derived_fn.abs(x), np.inf),
        np.isfinite: lambda x: apply(COMPARE["lt"], derived_fn.abs(x), np.inf),
        np.rint: _to_whole(RoundMode.RINT),
        np.floor: _to_whole(RoundMode.FLOOR),
        np.ceil: _to_whole(RoundMode.CEIL),
        np.trunc: _to_whole(RoundMode.TRUNC),
        np.round: _round,
        np.around: _round,
        **{
            row.meaning: getattr(derived_fn, row.fn)
            for row in INSTRUCTIONS.values()
            if row.fn and isinstance(row.meaning, np.ufunc)
        },
        np.fabs: derived_fn.abs,
        np.maximum: functions.maximum,
        np.minimum: functions.minimum,
        np.where: functions.where,
        np.clip: _clip,
        np.split: _split,
        np.reshape: views.reshape,
        np.expand_dims: views.expand_dims,
        np.squeeze: views.squeeze,
        np.transpose: views.transpose,
        np.swapaxes: views.swapaxes,
        np.broadcast_to: views.broadcast_to,
        np.repeat: views.repeat,
        np.concatenate: views.concatenate,
        np.hstack: lambda tup: views.concatenate(tup, min(np.ndim(tup[0]) - 1, 1)),
        np.stack: views.stack,
        np.take: _take,
        np.mean: reducing.mean,
        np.var: reducing.var,
        np.std: reducing.std,
        np.argmax: functools.partial(_ranking, reducing.argmax),
        np.argmin: functools.partial(_ranking, reducing.argmin),
        np.sum: reducing.sum,
        np.max: reducing.max,
        np.amax: reducing.max,
        np.min: reducing.min,
        np.amin: reducing.min,
        np.zeros_like: lambda x: apply(operations.FILL, x, 0),
        np.ones_like: lambda x: apply(operations.FILL, x, 1),
        np.shape: lambda x: x.shape,
        np.ndim: lambda x: x.ndim,
    }
)


def _refuse(function: Any, *_: object) -> NoReturn:
    owner = getattr(function, "__self__", None)
    name = f"{owner.__name__}." if isinstance(owner, np.ufunc) else ""
    # SciPy's functions are ufuncs too.
    is_foreign = isinstance(function, np.ufunc) and not hasattr(np, function.__name__)
    offered = ", ".join(sorted([*derived_fn.__all__, *functions.__all__, *reducing.__all__]))
    raise refusal(
        UnsupportedError,
        f"A fused function cannot use {'' if is_foreign else 'np.'}{name}{function.__name__}",
        f"Build it from arithmetic and `fn` ({offered}), or write a ComputeFn and use fn.call.",
    )


def twin_of(ufunc: np.ufunc) -> Callable[..., Any]:
    """The language's function for a ufunc, or one that refuses it by name."""
    return _FUNCTIONS.get(ufunc) or functools.partial(_refuse, ufunc)


def call_numpy(function: Any, args: Sequence[object], options: Mapping[str, object]) -> Any:
    """What a NumPy function gives when one of its arguments is a value of a fused function."""
    if function not in _FUNCTIONS:
        _refuse(function)
    if not isinstance(function, np.ufunc):
        _check_call(function, len(args), tuple(options))
    elif options:
        raise refusal(
            UnsupportedError,
            f"A fused function cannot pass {', '.join(options)} to np.{function.__name__}",
            "Assign the result, as in y = y + x, and cast it with .astype.",
        )
    return _FUNCTIONS[function](*args, **options)


@functools.lru_cache(maxsize=256)
def _check_call(function: Any, count: int, keywords: tuple[str, ...]) -> None:
    try:
        inspect.signature(_FUNCTIONS[function]).bind(*range(count), **dict.fromkeys(keywords))
    except TypeError as error:
        problem = f"A fused function cannot call np.{function.__name__} in this way: {error}"
        raise refusal(UnsupportedError, problem) from None
