"""Runs a function on symbolic values, and keeps what it returns as expressions."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from catlass_py._support.validate import did_you_mean
from catlass_py.device.arrays import TensorSpec
from catlass_py.device.formats import ELEMENT_TYPES, FLOAT64, Array
from catlass_py.epilogue.tracing.expressions import Expr, Input, in_order
from catlass_py.epilogue.tracing.operations import INT64, device_type
from catlass_py.epilogue.tracing.trace import Trace
from catlass_py.epilogue.tracing.values import Value, as_value, expression_of
from catlass_py.errors import ArgumentError, GraphError

InputSpec: TypeAlias = TensorSpec | type[int] | type[float]
"""A tensor, or a number whose value comes with each call."""


class Capture(NamedTuple):
    """What a function computes."""

    outputs: tuple[Expr, ...]
    returns_tuple: bool
    captured: dict[str, Array]
    """The arrays of its closure and its defaults, by the names of their `input` expressions."""


def name_of(function: Callable[..., Any]) -> str:
    return getattr(function, "__name__", type(function).__name__)


def named_parameters(signature: inspect.Signature) -> list[inspect.Parameter]:
    variadic = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    return [each for each in signature.parameters.values() if each.kind not in variadic]


def capture(function: Callable[..., Any], inputs: Mapping[str, InputSpec]) -> Capture:
    """Trace `function`, which takes every input by the name of its parameter."""
    signature = inspect.signature(function)
    check_names(name_of(function), signature, inputs)
    trace = Trace({*inputs, *signature.parameters})
    values: dict[str, Any] = {name: _symbol(trace, name, spec) for name, spec in inputs.items()}
    positional = []
    for each in named_parameters(signature):
        if each.name not in values and isinstance(each.default, np.ndarray):
            default = as_value(each.default)
            values[each.name] = Value(
                expression_of(default, trace), default.dtype, trace, each.name
            )
        if each.kind is not each.KEYWORD_ONLY:
            positional.append(values.pop(each.name, each.default))
    result = function(*positional, **values)
    returns_tuple = isinstance(result, (tuple, list))
    results = list(result) if returns_tuple else [result]
    if not results or not all(isinstance(each, Value) for each in results):
        raise GraphError(
            f"{name_of(function)} must return a value computed from its arguments, or a tuple of "
            f"them; got {', '.join(type(each).__name__ for each in results) or 'an empty one'}."
        )
    outputs = tuple(expression_of(each, trace) for each in results)
    used = {each.arg.name for each in in_order(outputs) if each.op == "input"}
    return Capture(outputs, returns_tuple, trace.captured(used))


def check_names(function: str, signature: inspect.Signature, given: Collection[str]) -> None:
    """Refuse inputs that the function has no parameter for, and name those that are missing."""
    parameters = named_parameters(signature)
    names = [each.name for each in parameters]
    missing = [p.name for p in parameters if p.default is p.empty and p.name not in given]
    takes_any = any(each.kind is each.VAR_KEYWORD for each in signature.parameters.values())
    unknown = [] if takes_any else [name for name in given if name not in names]
    problems = [
        f"{function} has no input {name!r}.{did_you_mean(name, set(names) - set(given))}"
        for name in unknown
    ]
    if missing:
        problems.append(f"{function} needs {', '.join(map(repr, missing))}, by keyword.")
    if problems:
        raise ArgumentError(
            f"{' '.join(problems)} Its parameters are: {', '.join(names)}.",
            missing=tuple(missing),
            unknown=tuple(unknown),
        )


def _symbol(trace: Trace, name: str, spec: InputSpec) -> Value:
    if isinstance(spec, TensorSpec):
        dtype, shape = spec.dtype, spec.shape
        _check_type(name, spec)
    else:
        dtype, shape = INT64 if issubclass(spec, int) else FLOAT64, ()
    return Value(trace.pool.add("input", dtype, arg=Input(name), shape=shape), dtype, trace, name)


def _check_type(name: str, spec: TensorSpec) -> None:
    if spec.mx:
        raise ArgumentError(f"Input {name!r} is an MX tensor. Pass {name}.dequantize().")
    if spec.dtype not in ELEMENT_TYPES:
        raise ArgumentError(
            f"Input {name!r} is {spec.format}, which a node cannot hold. "
            f'Pass {name}.astype("{device_type(spec.dtype)}").',
            got=spec.dtype,
        )
