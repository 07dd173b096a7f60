"""Names the arguments of a call, and tells its tensors from its numbers."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from catlass_py.device.arrays import TensorSpec, as_array
from catlass_py.device.casts import scalar_as
from catlass_py.device.formats import ELEMENT_TYPES, FLOAT32, INT32, Array, Number
from catlass_py.device.layouts import stand_in
from catlass_py.epilogue.tracing.language.capture import (
    InputSpec,
    check_names,
    name_of,
    parameters_of,
)
from catlass_py.epilogue.tracing.language.trace import unused_name
from catlass_py.errors import ArgumentError
from catlass_py.host.inputs import as_input, kinds_of, mask_as_int8

_Parameter = inspect.Parameter


class Arguments(NamedTuple):
    tensors: dict[str, Array]
    numbers: dict[str, Number]
    masks: set[str]
    """The tensors that came as bool."""

    @property
    def kinds(self) -> dict[str, object]:
        return kinds_of(self._as_given() | self.numbers)

    @property
    def specs(self) -> dict[str, InputSpec]:
        return self._as_given() | {name: type(number) for name, number in self.numbers.items()}

    def _as_given(self) -> dict[str, Any]:
        if not self.masks:
            return self.tensors
        return {name: x.view(bool) if name in self.masks else x for name, x in self.tensors.items()}


class Callee:
    """A function as one with a name for each of `count` positional arguments.

    Those that go to `*xs` are `xs0`, `xs1` and so on.
    """

    def __init__(self, function: Callable[..., Any], count: int) -> None:
        self._function = function
        self.__name__ = name_of(function)
        if isinstance(function, np.ufunc):
            own = [_Parameter(f"x{at}", _Parameter.POSITIONAL_ONLY) for at in range(function.nin)]
        else:
            own = list(inspect.signature(function).parameters.values())
        self.__signature__ = inspect.Signature(_spread(own, count))
        parameters = self.__signature__.parameters.values()
        self._positional = [x.name for x in parameters if x.kind < _Parameter.VAR_POSITIONAL]
        self._names = tuple(self.__signature__.parameters)
        self.parameters = parameters_of(self)
        if count > len(self._positional):
            raise ArgumentError(
                f"{self.__name__} takes {len(self._positional)} inputs by position "
                f"({', '.join(self._positional)}), got {count}. Arrays to write into go in out=."
            )

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)

    def bind(
        self, args: Sequence[object], named: Mapping[str, object], *, planning: bool
    ) -> Arguments:
        given = dict(zip(self._positional, args, strict=False))
        if named:
            if not given.keys().isdisjoint(named):
                twice = next(name for name in named if name in given)
                raise ArgumentError(f"{twice!r} is given both by position and by name.")
            for name in self._names:
                if name in named:
                    given[name] = None  # It takes its place in the order of the parameters.
            given.update(named)
        tensors, numbers, masks = arguments = Arguments({}, {}, set())
        for name, value in given.items():
            if value is None:
                continue  # The parameter keeps its default.
            taken = value if type(value) is float else _take(value, name, planning)
            if not isinstance(taken, np.ndarray):
                numbers[name] = taken
            elif (held := mask_as_int8(taken)) is taken:
                tensors[name] = taken
            else:
                tensors[name] = held
                masks.add(name)
        return arguments if tensors else self._as_rank_0(numbers)

    def _as_rank_0(self, numbers: Mapping[str, Number]) -> Arguments:
        """A call with numbers alone, as in a check by hand, runs on tensors of one element."""
        if not numbers:
            check_names(self.__name__, self.parameters, ())
            raise ArgumentError(f"{self.__name__} needs at least one input.")
        dtype = INT32 if all(type(each) is int for each in numbers.values()) else FLOAT32
        return Arguments(
            {name: np.array(scalar_as(x, dtype)) for name, x in numbers.items()}, {}, set()
        )


def _spread(parameters: Sequence[_Parameter], count: int) -> list[_Parameter]:
    taken = {each.name for each in parameters}
    spread: list[_Parameter] = []
    for each in parameters:
        if each.kind is each.VAR_POSITIONAL:
            names = [unused_name(f"{each.name}{at}", taken) for at in range(count - len(spread))]
            # The default is never used, but lets them follow a parameter that has one.
            spread += [_Parameter(name, each.POSITIONAL_OR_KEYWORD, default=None) for name in names]
        else:
            spread.append(each)
    return spread


def _take(value: object, name: str, planning: bool) -> Array | Number:
    """Whatever has a type that UB can hold is a tensor, even at rank 0."""
    if type(value) is not np.ndarray and isinstance(value, (int, float)):
        return as_input(value, name, planning)
    if planning and isinstance(value, TensorSpec):
        if value.mx:
            raise ArgumentError(f"Input {name!r} is an MX tensor. Pass {name}.dequantize().")
        array = stand_in(value)
    else:
        array = as_array(value, name)
    if array.ndim or array.dtype in ELEMENT_TYPES or array.dtype == bool:
        return array
    return as_input(value, name, planning)
