"""Calls a user's float64 reference, however it is written."""

from __future__ import annotations

import functools
import inspect
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from catlass_py._support.text import counted
from catlass_py.device.formats import FLOAT64, Array
from catlass_py.errors import ArgumentError

Reference: TypeAlias = Callable[..., Any]


def check_callable(function: object, what: str) -> None:
    if not callable(function):
        raise ArgumentError(f"{what} must be a function, got {function!r}.")


def check_takes(function: Reference, role: str, what: str, /, *given: Any, **named: Any) -> None:
    """Refuse a function whose signature does not suit the arguments that it is about to get."""
    if (parameters := _parameters(function)) is None:
        return
    try:
        inspect.Signature(parameters).bind(*given, **named)
    except TypeError as error:
        count = counted(len(given) + len(named), "argument")
        raise ArgumentError(f"{role} must take {count} ({what}): {error}.") from None


def _parameters(function: Reference) -> list[inspect.Parameter] | None:
    try:
        return list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return None


def arity(function: Reference) -> int | None:
    """How many arguments it needs by position; None if it takes any number or does not say."""
    if isinstance(function, np.ufunc):
        return function.nin
    parameters = _parameters(function.pyfunc if isinstance(function, np.vectorize) else function)
    if parameters is None or any(p.kind is p.VAR_POSITIONAL for p in parameters):
        return None
    return sum(p.kind < p.VAR_POSITIONAL and p.default is p.empty for p in parameters)


def with_keywords(function: Reference, values: Mapping[str, object]) -> Reference:
    """`function`, given those of `values` that it has a parameter for."""
    named = {p.name: values[p.name] for p in _parameters(function) or () if p.name in values}
    return functools.partial(function, **named) if named else function


def wants_shape(function: Reference) -> bool:
    return any(p.name == "shape" and p.default is p.empty for p in _parameters(function) or ())


def call_quietly(function: Reference, *arguments: object, **keywords: object) -> Any:
    """Call it with NumPy's warnings off, as the inputs are meant to overflow."""
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return function(*arguments, **keywords)


def evaluate(reference: Reference, columns: Sequence[Array]) -> Array:
    """Its value for each row of float64 inputs: in one call, or else number by number."""
    try:
        result = np.asarray(call_quietly(reference, *(each.copy() for each in columns)))
        if result.shape == columns[0].shape and not np.iscomplexobj(result):
            return result.astype(FLOAT64)
    except (TypeError, ValueError, ArithmeticError):
        pass
    try:
        return np.array(call_quietly(_one_by_one, reference, columns), FLOAT64)
    except (TypeError, ValueError) as error:
        raise ArgumentError(
            f"The reference must take {counted(len(columns), 'float64 array')} or as many numbers, "
            f"and return one. Calling it gave {type(error).__name__}: {error}"
        ) from error


def leaves_float64(reference: Reference, columns: Sequence[Array]) -> bool:
    """Whether it overflows or underflows on the way, as `exp(x) / (1 + exp(x))` does at 710."""
    events: list[object] = []

    def watched(*arguments: object) -> Any:
        try:
            with np.errstate(over="call", under="call", call=lambda kind, _: events.append(kind)):
                return reference(*arguments)
        except OverflowError as error:
            events.append(error)
            raise

    evaluate(watched, columns)
    return bool(events)


def _one_by_one(reference: Reference, columns: Sequence[Array]) -> list[float]:
    results = []
    for row in zip(*(each.tolist() for each in columns), strict=True):
        try:
            value = reference(*row)
        except (ArithmeticError, ValueError):  # Where NumPy gives inf or NaN, `math` raises.
            value = np.nan
        results.append(np.nan if isinstance(value, complex) else float(value))
    return results
