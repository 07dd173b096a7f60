"""The six forms: read, apply, convert, view, reduce and write.

A value has a row for each row of the result, and `width` columns. A form names its operands by
their places in the `Meaning`. A reduction across rows needs no form of its own: it is a `Write`
that combines, and a `Read` of what that wrote feeds it back.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import attrs
import numpy as np

from catlass_py.device.formats import Array, DType
from catlass_py.device.rounding import RoundMode
from catlass_py.epilogue.compute.compute_fn import ComputeFn
from catlass_py.epilogue.compute.program import Program, record
from catlass_py.epilogue.meaning.maps import IndexMap, Source


@attrs.frozen(kw_only=True)
class Form:
    dtype: DType
    width: int
    operands: tuple[int, ...] = ()
    member: int = 0
    """The node that states it."""


@attrs.frozen(kw_only=True)
class Access(Form):
    """A form that reaches a tensor in GM."""

    source: Source
    map: IndexMap

    @property
    def extent(self) -> int:
        """The tensor's columns."""
        return self.map.extent or (self.width if self.map.stride else 1)


@attrs.frozen(kw_only=True)
class Read(Access):
    """Loads, broadcasts or gathers."""


@attrs.frozen(kw_only=True)
class Apply(Form):
    """Runs a ComputeFn on operands of its own type and width."""

    op: ComputeFn
    _recorded: list[Program] = attrs.field(factory=list, init=False, eq=False, repr=False)

    @property
    def program(self) -> Program:
        """The record of the op, which must hold no `Scalar` any more."""
        if not self._recorded:
            self._recorded.append(record(self.op, self.dtype, len(self.operands)))
        return self._recorded[0]


@attrs.frozen(kw_only=True)
class Convert(Form):
    """Casts, or with `keeps_bits` sees the same bits as another type of their size."""

    source_type: DType
    round_mode: RoundMode = RoundMode.NONE
    saturate: bool | None = None
    keeps_bits: bool = False


class Piece(NamedTuple):
    """One operand of a view: element `i` of the piece is its column `offset + i · strides`."""

    offset: int
    strides: tuple[int, ...]
    extent: int
    """Along the last axis, on which pieces are joined."""

    @classmethod
    def of(cls, chosen: Array) -> Piece:
        """From a NumPy view of the numbers of the operand's columns."""
        steps = zip(chosen.shape, chosen.strides, strict=True)
        strides = tuple(stride // chosen.itemsize * (extent > 1) for extent, stride in steps)
        return cls(int(chosen.flat[0]) if chosen.size else 0, strides, chosen.shape[-1])


@attrs.frozen(kw_only=True)
class View(Form):
    """Rearranges columns within each row. `shape` has the axes that its columns form."""

    shape: tuple[int, ...]
    pieces: tuple[Piece, ...]

    @property
    def repeats_one_column(self) -> bool:
        return len(self.pieces) == 1 and not any(self.pieces[0].strides)

    def moves(self) -> Iterator[tuple[Array, Array]]:
        """For each piece, the columns that it fills and those of its operand that go there."""
        own, start = np.arange(math.prod(self.shape)).reshape(self.shape), 0
        for offset, strides, extent in self.pieces:
            axes = np.indices((*self.shape[:-1], extent), sparse=True)
            taken = sum((axis * step for axis, step in zip(axes, strides, strict=True)), offset)
            yield own[..., start : start + extent].ravel(), np.ravel(taken)
            start += extent


@attrs.frozen(kw_only=True)
class Reduce(Form):
    """Gives `keep` columns for each `run` of its operand's. `device.reductions` has the ops."""

    op: str
    run: int
    keep: int = 1


@attrs.frozen(kw_only=True)
class Write(Access):
    """Stores or scatters. With `combine`, whatever goes to one place is folded by that op."""

    combine: str | None = None
    base: Source | None = None
    """What the tensor holds before a scatter."""

    @property
    def reduces(self) -> bool:
        return self.combine is not None and self.map.index is None

    @property
    def is_single_row(self) -> bool:
        """Whether it stores a value that is the same in every row, and so runs only once."""
        return self.combine is None and not self.map.has_rows


@attrs.frozen(kw_only=True)
class Opaque(Form):
    """Stands for a node that states no meaning. Only its own code can run it."""

    accesses: tuple[Access, ...] = ()
    """Those of the meaning that it lost, which still describe its arguments."""


LANE_WISE = (Apply, Convert, Write, Opaque)
