"""Runs a function on symbolic values, and keeps what it returns as expressions."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Collection, Hashable, Mapping
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from catlass_py._support.order import in_order
from catlass_py._support.validate import did_you_mean
from catlass_py.device.arrays import TensorSpec
from catlass_py.device.formats import (
    ELEMENT_TYPES,
    FLOAT32,
    FLOAT64,
    INT8,
    INT32,
    Array,
    DType,
    Format,
    Number,
)
from catlass_py.epilogue.compute.compute_fn import (
    ComputeFn,
    behaviour_of,
    bind,
    rehearse,
    scalar_names,
    with_fields,
)
from catlass_py.epilogue.tracing.language.expressions import Expr, Input
from catlass_py.epilogue.tracing.language.formulas import as_field
from catlass_py.epilogue.tracing.language.mx_output import MxValue
from catlass_py.epilogue.tracing.language.operations import BOOL, INT64, device_type, is_number
from catlass_py.epilogue.tracing.language.proxy import Proxy
from catlass_py.epilogue.tracing.language.trace import Trace
from catlass_py.epilogue.tracing.language.values import Value, as_value, expression_of
from catlass_py.errors import ArgumentError, GraphError

InputSpec: TypeAlias = TensorSpec | Array | type[int] | type[float]
"""A tensor, of which only the shape and type count, or a number whose value comes with a call."""


class Capture(NamedTuple):
    """What a function computes."""

    outputs: tuple[Expr, ...]
    returns_tuple: bool
    trace: Trace
    mx: Mapping[int, Format]
    """The outputs that are the codes of an MX tensor. The next one has its scales."""

    @property
    def captured(self) -> dict[str, Array]:
        """The arrays of its closure and its defaults, by the names of their `Input`."""
        return self.trace.captured

    @property
    def captured_in_use(self) -> dict[str, Array]:
        """Those of them that an output depends on."""
        used = {each.op.name for each in in_order(self.outputs) if isinstance(each.op, Input)}
        return {name: array for name, array in self.captured.items() if name in used}

    def record(self, numbers: Mapping[str, Any]) -> Hashable:
        """Equal for two runs that did the same, to the same kinds of input.

        `numbers` holds those of the call. They count only if the function calls a ComputeFn,
        whose steps may depend on them.
        """
        outputs = tuple([each.number for each in self.outputs])
        calls = tuple([_behaviour(op, call, numbers) for op, call in self.trace.calls])
        facts = (*self.mx.items(), *self.trace.column_numbers)
        return self.trace.pool.record(), outputs, self.returns_tuple, calls, facts


def _behaviour(op: ComputeFn, call: Expr, numbers: Mapping[str, Number]) -> Hashable:
    names = scalar_names(op)
    count = len(call.operands) - len(names)
    fields = dict(zip(names, map(as_field, call.operands[count:]), strict=True))
    op = bind(with_fields(op, fields), numbers)
    # A chip that lacks the op's instructions in its own type runs it in float32.
    types = (FLOAT32,) if is_number(call.dtype) else dict.fromkeys((call.dtype, FLOAT32))
    return tuple([behaviour_of(op, rehearse(op, dtype, count)) for dtype in types])


class Parameters(NamedTuple):
    """Those of a function."""

    names: tuple[str, ...]
    """All but `*args` and `**kwargs`."""
    positional: tuple[str, ...]
    defaults: Mapping[str, Any]
    takes_any: bool


def parameters_of(function: Callable[..., Any]) -> Parameters:
    """As they are now: a notebook's autoreload gives a function new code and new defaults."""
    function = _declaring(function)
    # `inspect` takes longer than most traces, so it is kept for what has no code of its own.
    plain = function.__func__ if isinstance(function, MethodType) else function
    if type(plain) is not FunctionType or plain.__dict__:
        return _inspect(function)
    parameters = _parameters_of_code(plain.__code__, plain is not function)
    if not plain.__defaults__ and not plain.__kwdefaults__:
        return parameters
    names, positional, _, takes_any = parameters
    last_first = zip(positional[::-1], (plain.__defaults__ or ())[::-1], strict=False)
    defaults = dict([*last_first][::-1]) | (plain.__kwdefaults__ or {})
    return Parameters(names, positional, defaults, takes_any)


@functools.lru_cache(maxsize=256)
def _parameters_of_code(code: CodeType, is_bound: bool) -> Parameters:
    blank = FunctionType(code, {}, closure=tuple(CellType() for _ in code.co_freevars))
    return _inspect(MethodType(blank, object()) if is_bound else blank)


def _declaring(function: Callable[..., Any]) -> Callable[..., Any]:
    """A module of torch's takes any arguments, and hands them to its `forward`."""
    torch = sys.modules.get("torch")
    return function.forward if torch and isinstance(function, torch.nn.Module) else function


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    return inspect.signature(_declaring(function))


def _inspect(function: Callable[..., Any]) -> Parameters:
    signature = inspect.signature(function)
    named = named_parameters(signature)
    return Parameters(
        names=tuple(each.name for each in named),
        positional=tuple(each.name for each in named if each.kind is not each.KEYWORD_ONLY),
        defaults={each.name: each.default for each in named if each.default is not each.empty},
        takes_any=any(each.kind is each.VAR_KEYWORD for each in signature.parameters.values()),
    )


def named_parameters(signature: inspect.Signature) -> list[inspect.Parameter]:
    variadic = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    return [each for each in signature.parameters.values() if each.kind not in variadic]


def name_of(function: Callable[..., Any]) -> str:
    return getattr(function, "__name__", type(function).__name__)


def capture(
    function: Callable[..., Any],
    inputs: Mapping[str, InputSpec],
    parameters: Parameters | None = None,
) -> Capture:
    """Trace `function`, which takes every input by the name of its parameter."""
    parameters = parameters or parameters_of(function)
    if {*inputs, *parameters.defaults} != {*parameters.names}:
        check_names(name_of(function), parameters, inputs)
    trace = Trace((*inputs, *parameters.names))
    values: dict[str, Any] = {name: _symbol(trace, name, spec) for name, spec in inputs.items()}
    for name, default in parameters.defaults.items():
        if name not in values and isinstance(default, np.ndarray):
            plain = as_value(default)
            values[name] = Proxy(expression_of(plain, trace), plain.dtype, trace, name)
    positional = [values.pop(name, parameters.defaults.get(name)) for name in parameters.positional]
    result = function(*positional, **values)
    returns_tuple = isinstance(result, (tuple, list))
    results: list[Any] = []
    mx: dict[int, Format] = {}
    for each in result if returns_tuple else (result,):
        if isinstance(each, MxValue):
            mx[len(results)] = each.format
        results += (each.codes, each.scales) if isinstance(each, MxValue) else (each,)
    if not results or not all(isinstance(each, Value) for each in results):
        raise GraphError(
            f"{name_of(function)} must return a value computed from its arguments, or a tuple of "
            f"them; got {', '.join(type(each).__name__ for each in results) or 'an empty one'}."
        )
    outputs = tuple([expression_of(each, trace) for each in results])
    return Capture(outputs, returns_tuple, trace, mx)


def check_names(function: str, parameters: Parameters, given: Collection[str]) -> None:
    """Refuse inputs that the function has no parameter for, and name those that are missing."""
    names = parameters.names
    missing = [name for name in names if name not in parameters.defaults and name not in given]
    unknown = [] if parameters.takes_any else [name for name in given if name not in names]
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
    if isinstance(spec, type):
        op, dtype = _input(name, INT64 if issubclass(spec, int) else FLOAT64, is_number=True)
        return Proxy(trace.pool.intern(op, dtype, (), (), None), dtype, trace, name)
    if getattr(spec, "mx", False):
        raise ArgumentError(f"Input {name!r} is an MX tensor. Pass {name}.dequantize().")
    op, dtype = _input(name, spec.dtype)
    return Proxy(trace.pool.intern(op, dtype, spec.shape, (), None), dtype, trace, name)


@functools.lru_cache(maxsize=1024)
def _input(name: str, dtype: DType, *, is_number: bool = False) -> tuple[Input, DType]:
    """With the type that it has in the function."""
    if is_number or dtype in ELEMENT_TYPES:
        return Input(name), dtype
    if dtype in (BOOL, INT64):
        return Input(name, dtype == BOOL, dtype == INT64), INT8 if dtype == BOOL else INT32
    raise ArgumentError(
        f"Input {name!r} is {dtype}, which a node cannot hold. "
        f'Pass {name}.astype("{device_type(dtype)}").',
        got=dtype,
    )


def wide_input(name: str) -> ArgumentError:
    """An int64 input comes as int32, whose arithmetic would wrap sooner than the caller expects."""
    return ArgumentError(
        f"Input {name!r} is int64, which a node cannot hold. In a matmul's epilogue it may name "
        f'rows, be compared or be cast. To compute with it, pass {name}.astype("int32").',
        got=INT64,
    )
