"""Expressions: an immutable DAG in which equal subexpressions are one object."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, NamedTuple

import attrs
import numpy as np

from catlass_py._support.source import SourceLine
from catlass_py.device.formats import DType
from catlass_py.device.rounding import RoundMode
from catlass_py.epilogue.compute.compute_fn import ComputeFn, fields_of


class Input(NamedTuple):
    """The argument of an `input`."""

    name: str
    half: int | None = None
    is_mask: bool = False
    """Whether the caller's array is bool, which reaches the device as int8."""


class Cast(NamedTuple):
    """The argument of a `cast`."""

    dtype: DType
    mode: RoundMode = RoundMode.NONE
    saturate: bool | None = None


class Reduction(NamedTuple):
    """The argument of a `reduce`. Axes count from the end: -1 is the last."""

    op: str
    axes: tuple[int, ...]
    keepdims: bool


@attrs.frozen(eq=False)
class Expr:
    """An `input`, a `constant`, or one of the `OPERATIONS` on `operands`.

    A number, as opposed to a tensor, has the type int64 or float64.
    """

    op: str
    dtype: DType
    shape: tuple[int, ...]
    operands: tuple[Expr, ...] = attrs.field(repr=False)
    arg: Any
    line: SourceLine | None = attrs.field(repr=False)
    number: int
    """Its place in the pool that made it."""

    @property
    def citation(self) -> str:
        """A sentence with a leading space that names the user's line, or nothing for an input."""
        return f" See {self.line}." if self.line else ""


class Pool:
    """Makes expressions, and hands back the first of any that are equal."""

    def __init__(self) -> None:
        self._known: dict[tuple[str, DType, tuple[Expr, ...], Hashable], Expr] = {}

    def add(
        self,
        op: str,
        dtype: DType,
        *operands: Expr,
        arg: Any = None,
        shape: tuple[int, ...] | None = None,
        line: SourceLine | None = None,
    ) -> Expr:
        """By default, the shape is that to which the operands broadcast."""
        key = op, dtype, operands, _identity(arg)
        if (expr := self._known.get(key)) is None:
            if shape is None:
                shape = np.broadcast_shapes(*{operand.shape for operand in operands})
            expr = self._known[key] = Expr(op, dtype, shape, operands, arg, line, len(self._known))
        return expr

    def record(self) -> Hashable:
        """Equal for two pools that were given the same, but for what their ComputeFns do."""
        return tuple(
            [
                (op, dtype, expr.shape, op == "call" or arg, *[each.number for each in operands])
                for (op, dtype, operands, arg), expr in self._known.items()
            ]
        )

    def __len__(self) -> int:
        return len(self._known)


def _identity(arg: Any) -> Hashable:
    """Python holds 0.0 and -0.0 equal, and NaN unequal to itself; their text does neither."""
    if arg is None:
        return None
    if isinstance(arg, float):
        return repr(arg)
    if not isinstance(arg, ComputeFn):
        return (arg,)
    try:
        hash(arg)
    except TypeError:
        return id(arg)
    return arg, repr(fields_of(arg))
