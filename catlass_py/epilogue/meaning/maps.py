"""Index maps: which element of a tensor belongs to each element of a value."""

from __future__ import annotations

from typing import Any, NamedTuple

import attrs

from catlass_py._support.limits import MAX_AXES
from catlass_py._support.validate import one_of, whole_number
from catlass_py.device.formats import Array
from catlass_py.errors import ArgumentError

OWN, FIRST = "own", "first"
EVERY_BATCH_AXIS = tuple(range(-MAX_AXES, 0))


class Source(NamedTuple):
    """A field of a node's `Arguments`, or if `field` is a number, a total in its workspace."""

    member: int
    field: str | int

    @property
    def is_total(self) -> bool:
        return isinstance(self.field, int)


ACCUMULATOR = Source(-1, "acc")


@attrs.frozen(kw_only=True)
class IndexMap:
    """Element (r, c) of a value is column `offset + c * stride` of the tensor, in the row `row`.

    A tensor with leading axes has a matrix for each group or batch item.

    Args:
        row: `"own"` for row r, `"first"` for its only row, or a value that was read with `COLUMN`,
            which names a row for each r.
        offset: The first column.
        stride: 1, or 0 for a tensor of one column.
        extent: The tensor's columns, where the value covers only some of them.
        half: In a gated epilogue, the half of a tensor twice as wide as the result.
        shared_axes: The batch axes, counted from the end, along which all items write one place.
        shape: The shape in which to see the tensor, if not its own.
    """

    row: Any = OWN
    offset: int = 0
    stride: int = 1
    extent: int | None = None
    half: int | None = None
    shared_axes: tuple[int, ...] = ()
    shape: tuple[int, ...] | None = None

    def __attrs_post_init__(self) -> None:
        if isinstance(self.row, str) and self.row != one_of("row", self.row, (OWN, FIRST)):
            raise ArgumentError(f"Write row={self.row.lower()!r}, in lower case.")
        whole_number("offset", self.offset)
        whole_number("The stride of a tensor's columns", self.stride, most=1)
        if self.half not in (None, 0, 1):
            raise ArgumentError(f"half must be 0, 1 or None, got {self.half!r}.")

    @property
    def index(self) -> Source | None:
        """The tensor that names the rows, for a gather or a scatter."""
        return self.row if isinstance(self.row, Source) else None

    @property
    def has_rows(self) -> bool:
        """Whether rows of the value reach different rows of the tensor."""
        return bool(self.row != FIRST)

    def shared(self, batch: tuple[int, ...]) -> tuple[int, ...]:
        """The batch axes of the tensor, where the call has `batch`."""
        axes = enumerate(batch, -len(batch))
        return tuple(1 if axis in self.shared_axes else extent for axis, extent in axes)

    def matrix_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """With at least two axes. A vector is a row, unless the map has only rows."""
        if self.shape is not None or len(shape) >= 2:
            return self.shape or shape
        return (*shape, 1) if shape and self.has_rows and not self.stride else (1, 1, *shape)[-2:]

    def as_matrix(self, array: Array) -> Array:
        """The tensor in that shape."""
        shape = self.matrix_shape(array.shape)
        return array if shape == array.shape else array.reshape(shape)

    def columns(self, matrix: Array, width: int) -> Array:
        """The part of the tensor that a value of that width covers."""
        if not self.stride or matrix.shape[-1] == width:
            return matrix
        return matrix[..., self.offset : self.offset + width]


FULL = IndexMap()
"""The tensor has an element for each element of the value."""
ROW = IndexMap(row=FIRST)
"""The tensor is one row, which serves every row of the value."""
COLUMN = IndexMap(stride=0)
"""The tensor is one column, which serves every column of the value."""
SCALAR = IndexMap(row=FIRST, stride=0)
"""The tensor is one element, which serves the whole value."""


class ColumnNumbers(NamedTuple):
    """What an input may hold if it names columns, as the classes of a loss do."""

    columns: int
    ignored: int | None = None

    def check(self, name: str, values: Array) -> None:
        wrong = ((values < 0) | (values >= self.columns)) & (values != self.ignored)
        if wrong.any():
            skip = "" if self.ignored is None else f", or {self.ignored} to ignore a row"
            raise ArgumentError(
                f"{name} holds {values[wrong][0]}, but there are {self.columns} columns. "
                f"An index runs from 0 to {self.columns - 1}{skip}.",
                name=name,
                given=int(values[wrong][0]),
            )
