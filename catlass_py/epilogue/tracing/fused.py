"""`@fuse`: a Python function as an epilogue, and as its own reference."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Mapping
from typing import Any

import attrs
import numpy as np

from catlass_py.device.arch import A950, Arch, get_arch
from catlass_py.device.arrays import TensorSpec, is_array
from catlass_py.epilogue.graph.building import build_graph
from catlass_py.epilogue.graph.folding import fold_members
from catlass_py.epilogue.graph.graph import Graph
from catlass_py.epilogue.nodes import VisitorAccLoad
from catlass_py.epilogue.tracing.chip.legalise import legalise
from catlass_py.epilogue.tracing.language.capture import (
    Capture,
    InputSpec,
    capture,
    name_of,
    parameters_of,
    signature_of,
)
from catlass_py.epilogue.tracing.language.operations import exact_type
from catlass_py.epilogue.tracing.language.proxy import Proxy
from catlass_py.epilogue.tracing.language.trace import unused_name
from catlass_py.epilogue.tracing.language.values import Value, as_value
from catlass_py.epilogue.tracing.matmul.leaves import Target
from catlass_py.epilogue.tracing.matmul.outputs import Layout
from catlass_py.epilogue.tracing.matmul.placement import place
from catlass_py.epilogue.tracing.matmul.rooting import with_one_root
from catlass_py.errors import ArgumentError, UnsupportedError


class FusedFunction:
    """A function in the language of `fn`, as `fuse` returns it."""

    __name__: str
    __qualname__: str

    def __init__(self, function: Callable[..., Any]) -> None:
        if isinstance(function, FusedFunction):
            function = function.function
        if _takes_one_array(function):
            self.__name__ = self.__qualname__ = function.__name__
            function = functools.partial(_call_on, function)
        else:
            self.__name__ = self.__qualname__ = name_of(function)
            functools.update_wrapper(self, function, updated=())
        try:
            inspect.signature(function)
        except (TypeError, ValueError):
            raise ArgumentError(f"fuse takes a Python function, got {function!r}.") from None
        self.function: Callable[..., Any] = function
        """The function as it was written."""

    @property
    def __signature__(self) -> inspect.Signature:
        return signature_of(self.function)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """The reference: the result on whole arrays in float64, rounded only by its own casts.

        Within another fused function, it becomes part of that one.
        """
        if any(map(_holds_value, (*args, *kwargs.values()))):
            return self.function(*args, **kwargs)
        signature = self.__signature__
        try:
            bound = signature.bind(*args, **kwargs)
        except TypeError as error:
            raise ArgumentError(f"{self.__name__}{signature}: {error}.") from None
        names = iter(bound.arguments)
        given = [_as_reference(each, next(names, None)) for each in args]
        for each in signature.parameters.values():
            is_left_out = each.name not in bound.arguments and each.kind is not each.POSITIONAL_ONLY
            if is_left_out and isinstance(each.default, np.ndarray):
                kwargs[each.name] = each.default
        result = self.function(*given, **{k: _as_reference(v, k) for k, v in kwargs.items()})
        return tuple(map(_plain, result)) if isinstance(result, (tuple, list)) else _plain(result)

    def trace(
        self,
        acc: TensorSpec,
        inputs: Mapping[str, InputSpec],
        *,
        arch: Arch | str,
        fold: bool = True,
    ) -> Graph:
        """The graph for an accumulator of shape (..., M, N), which is the first parameter.

        Each input is a `TensorSpec`, or `int` or `float` for a number that comes with each call.
        """
        return graph_of(run_on(self, acc, inputs), Target(acc), arch=get_arch(arch), fold=fold)

    def __get__(self, instance: object, owner: type | None = None) -> FusedFunction:
        bind = getattr(self.function, "__get__", None)
        return self if instance is None or bind is None else FusedFunction(bind(instance, owner))

    def __reduce__(self) -> str | tuple[Any, ...]:
        # As a decorator it takes the function's name, so the function itself cannot be looked up.
        if getattr(sys.modules.get(self.__module__), self.__qualname__, None) is self:
            return str(self.__qualname__)
        return FusedFunction, (self.function,)

    def __repr__(self) -> str:
        return f"<fused {self.__name__}{self.__signature__}>"


def fuse(function: Callable[..., Any]) -> FusedFunction:
    """Make an epilogue of a function whose first parameter is the accumulator.

    The function uses arithmetic, `fn` and NumPy's ufuncs, and returns one value or a tuple.
    You can also call the decorated function on plain arrays. It then computes in float64, which
    gives a reference for the kernel's output.
    """
    return FusedFunction(function)


def run_on(fused: FusedFunction, acc: TensorSpec, inputs: Mapping[str, InputSpec]) -> Capture:
    """What the function does now, with `acc` as its first argument."""
    parameters = parameters_of(fused.function)
    positional = parameters.positional
    if not positional:
        raise ArgumentError(
            f"The first parameter of an epilogue is the accumulator, as in def f(acc, bias); "
            f"got {fused.__name__}{fused.__signature__}."
        )
    if positional[0] in inputs:
        raise ArgumentError(
            f"{positional[0]!r} is the first parameter of {fused.__name__}, so it is the "
            "accumulator, which the matmul supplies. Leave it out of the inputs."
        )
    return capture(fused.function, {positional[0]: acc, **inputs}, parameters)


def graph_of(run: Capture, target: Target, *, arch: Arch, fold: bool) -> Graph:
    """The nodes that do on `arch` what `run_on` saw."""
    if run.mx and arch.family != A950:
        raise UnsupportedError(f"fn.quantize_mx needs Ascend950; {arch} has no MX types.")
    suffixes = range(len(run.outputs)) if run.returns_tuple or run.mx else [""]
    names = [unused_name(f"output{suffix}", run.trace.taken) for suffix in suffixes]
    layout = Layout(run, names, target, arch)
    values = legalise([write.value for write in layout.writes], arch)
    members = place([w._replace(value=x) for w, x in zip(layout.writes, values, strict=True)])
    if fold:
        members = fold_members(members, list(members))
    spare = VisitorAccLoad(target.acc.dtype, half=0 if layout.is_gated else None)
    graph = build_graph(with_one_root(members, spare), target.acc.shape[-1], gated=layout.is_gated)
    by_name = {output.name: output for output in graph.outputs}
    outputs = (
        by_name[name]._replace(shape=expr.shape, mx=run.mx.get(number))
        for number, (name, expr) in enumerate(zip(names, run.outputs, strict=True))
    )
    return attrs.evolve(
        graph,
        outputs=tuple(outputs),
        returns_tuple=run.returns_tuple,
        captured=run.captured_in_use,
        column_numbers=tuple(run.trace.column_numbers),
    )


def _takes_one_array(function: object) -> bool:
    """A unary ufunc, or a function such as `torch.relu`, which does not tell its parameters."""
    if isinstance(function, np.ufunc):
        return function.nin == 1
    return inspect.isbuiltin(function) and str(function.__module__).startswith("torch")


def _call_on(function: Callable[..., Any], acc: Any) -> Any:
    return function(acc)


def _holds_value(argument: object) -> bool:
    items = argument if isinstance(argument, (tuple, list)) else (argument,)
    return any(isinstance(each, Value) for each in items)


def _as_reference(argument: object, name: str | None) -> object:
    """Arrays and numbers as values. Options, such as None or a string, stay as they are."""
    if not isinstance(argument, (int, float, list)) and not is_array(argument):
        return argument
    value = as_value(argument, name)
    data = np.asarray(value.content)
    return Proxy(data.astype(exact_type(data.dtype), copy=False), value.dtype, None, name)


def _plain(result: object) -> object:
    return np.asarray(result) if isinstance(result, Value) and not result.trace else result
