"""Expressions: an immutable DAG in which equal subexpressions are one object."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from typing import Final, Literal, NamedTuple, TypeAlias

import attrs
import numpy as np

from catlass_py._support.source import SourceLine
from catlass_py.device.formats import DType, Number
from catlass_py.device.rounding import RoundMode
from catlass_py.epilogue.compute.compute_fn import ComputeFn, fields_of
from catlass_py.epilogue.contract import VisitorImpl

# Every call of a Gemm hashes and compares its operations. Named tuples do that in C, so an
# operation is one wherever the equality of its fields will do.


class Input(NamedTuple):
    """An argument of the call, or an array that the function holds."""

    name: str
    is_mask: bool = False
    """Whether the caller's array is bool, which reaches the device as int8."""
    is_wide: bool = False
    """Whether it is int64, which reaches the device as int32."""


@attrs.frozen(cache_hash=True)
class Constant:
    """A number that the function holds."""

    value: Number = attrs.field(eq=repr)
    """Python holds 0.0 and -0.0 equal, and NaN unequal to itself; their text does neither."""


class Elementwise(NamedTuple):
    """An operation that takes nothing but operands."""

    name: str
    meaning: Callable[..., object]
    """`meaning(*operands, out=)`, on float64 or int64 arrays."""
    gives: Literal["same", "bits", "float", "truth"]
    """Whether integers become int32, keep their width or become floats, or it gives a truth."""
    symbol: str | None = None


class Cast(NamedTuple):
    """Rounds once to another type."""

    dtype: DType
    mode: RoundMode = RoundMode.NONE
    saturate: bool | None = None


class Round(NamedTuple):
    """Rounds a float to a whole number."""

    mode: RoundMode


def _identity(op: ComputeFn) -> Hashable:
    try:
        hash(op)
    except TypeError:
        return id(op)
    return op, repr(fields_of(op))


@attrs.frozen(cache_hash=True)
class Call:
    """A user's op. The operands are its inputs, and then a number for each `Scalar` field."""

    op: ComputeFn = attrs.field(eq=_identity)


@attrs.frozen(cache_hash=True)
class Compute:
    """An op that the chip can run, on tensors of the result's type. `legalise` makes these."""

    op: ComputeFn = attrs.field(eq=_identity)


class Bits(NamedTuple):
    """The same bits as another type."""

    dtype: DType


class Along(NamedTuple):
    """One axis of a `Take`: so many steps along the operand's `axis`. A step of 0 repeats."""

    axis: int
    start: int
    step: int
    extent: int


class Take(NamedTuple):
    """Slices, transposes or broadcasts. Here and below, axes count from the end: -1 is the last."""

    axes: tuple[Along, ...]


class Reshape(NamedTuple):
    shape: tuple[int, ...]


class Join(NamedTuple):
    axis: int


class Reduce(NamedTuple):
    """`mean`, or an op of `device.reductions`. Each of its axes stays, with the extent `keep`."""

    op: str
    axes: tuple[int, ...]
    keep: int = 1


class Gather(NamedTuple):
    """Rows of its first operand, which the second names."""


class Scatter(NamedTuple):
    """Its operands are a base, row numbers and rows. With no `op`, a row replaces the base's."""

    op: str | None


class Placed(NamedTuple):
    """A node of a graph. Equal ones that serve different frames stay apart."""

    node: VisitorImpl
    frame: Hashable


Move: TypeAlias = Take | Reshape | Join | Gather | Scatter
"""What only moves elements, and so keeps their type."""
Operation: TypeAlias = (
    Input | Constant | Elementwise | Cast | Round | Call | Compute | Bits | Move | Reduce | Placed
)


@attrs.define(eq=False)  # A frozen class takes several times as long to make.
class Expr:
    """An operation on operands. A number, as opposed to a tensor, has the type int64 or float64."""

    op: Final[Operation]
    dtype: Final[DType]
    shape: Final[tuple[int, ...]]
    operands: Final[tuple[Expr, ...]] = attrs.field(repr=False)
    line: Final[SourceLine | None] = attrs.field(repr=False)
    number: Final[int]
    """Its place in the pool that made it."""

    @property
    def citation(self) -> str:
        """A sentence with a leading space that names the user's line, or nothing for an input."""
        return f" See {self.line}." if self.line else ""


class Pool:
    """Makes expressions, and hands back the first of any that are equal."""

    def __init__(self) -> None:
        # The class is in the key because tuples of two classes can be equal.
        self._known: dict[tuple[type, Operation, DType, tuple[Expr, ...]], Expr] = {}
        self._record: list[object] = []

    def add(
        self,
        op: Operation,
        dtype: DType,
        *operands: Expr,
        shape: tuple[int, ...] | None = None,
        line: SourceLine | None = None,
    ) -> Expr:
        """By default, the shape is that to which the operands broadcast."""
        if shape is None:
            shape = np.broadcast_shapes(*{operand.shape for operand in operands})
        return self.intern(op, dtype, shape, operands, line)

    def intern(
        self,
        op: Operation,
        dtype: DType,
        shape: tuple[int, ...],
        operands: tuple[Expr, ...],
        line: SourceLine | None,
    ) -> Expr:
        """`add` with nothing left to find out, which is quicker."""
        kind, known, record = type(op), self._known, self._record
        new = Expr(op, dtype, shape, operands, line, len(known))
        if (expr := known.setdefault((kind, op, dtype, operands), new)) is new:
            record += kind, kind is Call or op, dtype, shape
            for operand in operands:
                record.append(operand.number)
        return expr

    def record(self) -> Hashable:
        """Equal for two pools that were given the same, but for what their ComputeFns do."""
        return tuple(self._record)

    def __iter__(self) -> Iterator[Expr]:
        return iter(self._known.values())

    def __len__(self) -> int:
        return len(self._known)


def unshaped(expr: Expr) -> Expr:
    """The value under any reshapes."""
    while isinstance(expr.op, Reshape):
        expr = expr.operands[0]
    return expr
