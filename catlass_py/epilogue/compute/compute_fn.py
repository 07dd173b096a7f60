"""ComputeFn: an element-wise op, written once as vector instructions."""

from __future__ import annotations

import copy
import dataclasses
import inspect
import numbers
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import attrs
import numpy as np
from typing_extensions import Self

from catlass_py.device.arrays import as_array, as_number
from catlass_py.device.formats import ELEMENT_TYPES, FLOAT64, Array, DType, Number, is_integer
from catlass_py.epilogue.compute.program import Program, record
from catlass_py.epilogue.compute.scalar import Scalar
from catlass_py.errors import ArgumentError, GraphError

_STAND_IN = 3


def fields_of(value: Any) -> dict[str, Any]:
    """The fields of an attrs class or a dataclass, in order."""
    if attrs.has(type(value)):
        names = [field.name for field in attrs.fields(type(value))]
    elif dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value)]
    else:
        names = list(getattr(value, "__dict__", ()))
    return {name: getattr(value, name) for name in names}


def with_fields(value: Any, changes: Mapping[str, object]) -> Any:
    """A copy with some fields changed, whether or not its class is frozen."""
    changed = copy.copy(value)
    for name, field in changes.items():
        object.__setattr__(changed, name, field)
    return changed


class ComputeFn:
    """An element-wise op for `VisitorCompute`.

    Subclass it as an `@attrs.frozen` class whose fields are its scalars, and define
    `__call__(self, dst, compute_length, *inputs)` with `vec` instructions. Every step writes `dst`
    over `compute_length` lanes, with `vec.pipe_barrier()` between steps. There is no scratch
    buffer and no branch on data.
    """

    __slots__ = ()
    __call__: Callable[..., None]

    @property
    def scalars(self) -> tuple[Number | Scalar, ...]:
        """The fields that hold a number or a `Scalar`, in order."""
        return tuple(_scalar_fields(self).values())

    def with_scalars(self, scalars: Sequence[Number | Scalar]) -> Self:
        """A copy with other values for the first of its `scalars`."""
        names = _scalar_fields(self)
        if len(scalars) > len(names):
            raise ArgumentError(f"{self} has room for {len(names)} scalars, got {len(scalars)}.")
        changed: Self = with_fields(self, dict(zip(names, scalars, strict=False)))
        return changed

    def apply(self, /, *inputs: object, **scalars: float) -> Array:
        """Run the op on plain arrays of one type, rounding each step as a device would.

        Keywords give the values of its `Scalar` fields.
        """
        arrays = [as_array(value, f"Input {index}") for index, value in enumerate(inputs)]
        check_input_count(self, len(arrays))
        types = {array.dtype for array in arrays}
        if len(types) != 1 or not types <= {*ELEMENT_TYPES, FLOAT64}:
            raise ArgumentError(
                f"{self} takes arrays of one type, a node's or float64; "
                f"got {', '.join(str(array.dtype) for array in arrays) or 'none'}."
            )
        try:
            np.broadcast_shapes(*(array.shape for array in arrays))
        except ValueError:
            shapes = ", ".join(str(array.shape) for array in arrays)
            raise ArgumentError(f"The inputs of {self} do not broadcast: {shapes}.") from None
        if set(scalars) != set(scalar_names(self)):
            raise ArgumentError(
                f"{self} takes the keywords {list(scalar_names(self))}, got {list(scalars)}."
            )
        values = {name: as_number(value, name) for name, value in scalars.items()}
        program = record(bind(self, values), types.pop(), len(arrays))
        if is_integer(program.dtype):
            program.check_integers()
        return program.evaluate(arrays)

    def __str__(self) -> str:
        fields = ", ".join(map(str, fields_of(self).values()))
        return f"{type(self).__name__}({fields})" if fields else type(self).__name__


def _scalar_fields(op: ComputeFn) -> dict[str, Any]:
    return {
        name: value
        for name, value in fields_of(op).items()
        if isinstance(value, (numbers.Real, np.generic, Scalar))
    }


def scalar_names(op: ComputeFn) -> tuple[str, ...]:
    """The arguments of the call that the op's `Scalar` fields stand for."""
    names = (name for each in op.scalars if isinstance(each, Scalar) for name in each.names)
    return tuple(dict.fromkeys(names))


def bind(op: ComputeFn, values: Mapping[str, Number]) -> ComputeFn:
    """The op with a number in place of each `Scalar`."""
    if not any(isinstance(each, Scalar) for each in op.scalars):
        return op
    return op.with_scalars(
        [each.evaluate(values) if isinstance(each, Scalar) else each for each in op.scalars]
    )


def rehearse(op: ComputeFn, dtype: DType, input_count: int) -> Program | None:
    """The op's record before its `Scalar` fields have values, or None if that fails."""
    try:
        scalars = [_STAND_IN if isinstance(each, Scalar) else each for each in op.scalars]
        return record(op.with_scalars(scalars), dtype, input_count)
    except Exception:
        # Either the stand-in does not suit the op, or planning will report the fault.
        return None


def is_settled(op: ComputeFn) -> bool:
    """Whether the op is one of the library's with plain fields, and so can never change."""
    fields = fields_of(op).values()
    return type(op).__module__.startswith("catlass_py.") and all(
        isinstance(each, (numbers.Real, np.generic, Scalar, str, type(None))) for each in fields
    )


def behaviour_of(op: ComputeFn, program: Program | None) -> Hashable:
    """Equal for two bound ops that issued the same. `program` is None if that failed."""
    steps = program and [
        (each.name, getattr(each, "operands", None), getattr(each, "round_mode", None))
        for each in program.commands
    ]
    # Spelt out, two NaNs are equal and the two zeros are not.
    return type(op).__qualname__, repr((op.scalars, steps))


def input_counts(op: ComputeFn) -> tuple[int, int | None]:
    """The least and the most inputs that the op takes; None for any number."""
    parameters = inspect.signature(op.__call__).parameters.values()
    named = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    least = max(sum(p.default is p.empty for p in named) - 2, 0)
    variadic = any(p.kind is p.VAR_POSITIONAL for p in parameters)
    if (len(named) < 2 and not variadic) or any(
        p.kind is p.KEYWORD_ONLY and p.default is p.empty for p in parameters
    ):
        raise GraphError(
            f"{op} must be called as __call__(self, dst, compute_length, *inputs) (rule F4).",
            rule="F4",
        )
    return least, None if variadic else len(named) - 2


def check_input_count(op: ComputeFn, count: int) -> None:
    least, most = input_counts(op)
    if count < least or (most is not None and count > most):
        expected = least if least == most else f"{least} to {most}" if most else f"at least {least}"
        noun = "input" if most == least == 1 else "inputs"
        raise GraphError(f"{op} takes {expected} {noun}, got {count}.", rule="F4")


def as_compute_fn(op: ComputeFn | type[ComputeFn]) -> ComputeFn:
    """`op` itself, or an instance of a class that needs no scalars."""
    if isinstance(op, type) and issubclass(op, ComputeFn):
        try:
            op = op()
        except TypeError:
            # CATLASS would compile this and run it with a scalar of 0.
            name = getattr(op, "__name__", op)
            raise GraphError(f"{name} needs its scalars, as in {name}(0.5).", rule="H7") from None
    if not isinstance(op, ComputeFn) or not callable(op):
        raise GraphError(f"Expected a ComputeFn with a __call__, such as ops.Add(), got {op!r}.")
    return op
