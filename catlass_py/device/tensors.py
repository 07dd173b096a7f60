"""Handles on memory, as ops and nodes see it: a buffer in UB, and a tensor in GM."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, NoReturn

import attrs

from catlass_py._support.source import is_own_file, user_line
from catlass_py.device.allocator import poisoned
from catlass_py.device.formats import Array, DType, DTypeLike, as_format
from catlass_py.device.ordering import AccessLog
from catlass_py.device.regions import Region
from catlass_py.errors import GraphError, HazardError

RECEIVER: ContextVar[Callable[[Any], None] | None] = ContextVar("receiver", default=None)
"""Takes this thread's commands while an op or a visit runs."""


def _asked_by_device_code() -> bool:
    """Whether the method that calls this was called by a user's op or visit."""
    caller = sys._getframe(2).f_code.co_filename
    return not is_own_file(caller) and not caller.startswith("<attrs") and bool(RECEIVER.get())


@attrs.frozen(eq=False)
class LocalTensor:
    """`size` elements of `dtype` at byte `offset` of UB. Only `vec` instructions reach the data."""

    dtype: DType
    offset: int
    size: int

    @property
    def nbytes(self) -> int:
        """The size in bytes."""
        return self.size * self.dtype.itemsize

    def __getitem__(self, lanes: int | slice) -> LocalTensor:
        """`buffer[k]`, as in AscendC, and `buffer[k:]` are the buffer from lane `k` on."""
        chosen = range(self.size)[lanes if isinstance(lanes, slice) else slice(lanes, None)]
        if chosen.step != 1:
            raise GraphError(f"The lanes of a UB buffer cannot be strided, at {user_line()}.")
        return LocalTensor(
            self.dtype, self.offset + chosen.start * self.dtype.itemsize, len(chosen)
        )

    def __eq__(self, other: object) -> bool:
        """Whether two handles name the same lanes. Device code would take a no to be about data."""
        if isinstance(other, LocalTensor) and self._place() == other._place():
            return True
        if other is not None and _asked_by_device_code():
            self._refuse_data()
        return False

    def __hash__(self) -> int:
        return hash(self.offset)

    def _place(self) -> tuple[int, int, DType]:
        return self.offset, self.size, self.dtype

    def _refuse_data(self, *_: object, **__: object) -> NoReturn:
        line = user_line()
        raise GraphError(
            f"A UB buffer holds no data that Python can read, write or branch on, at {line}. "
            "Work on it with `vec` instructions, as in vec.add(dst, a, b, compute_length), and "
            "choose between values with vec.compare and vec.select.",
            rule="F1",
            line=line,
        )

    __array__ = __iter__ = __setitem__ = __float__ = __neg__ = __abs__ = _refuse_data
    __add__ = __sub__ = __mul__ = __truediv__ = __pow__ = _refuse_data
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = _refuse_data
    __lt__ = __le__ = __gt__ = __ge__ = __bool__ = _refuse_data
    __int__ = __index__ = __round__ = __len__ = __contains__ = _refuse_data
    __mod__ = __floordiv__ = __and__ = __or__ = __xor__ = __invert__ = _refuse_data
    __array_ufunc__ = __array_function__ = _refuse_data


class SymbolicTensor(LocalTensor):
    """Stands for any buffer, in the record of an op."""

    __slots__ = ()

    def __hash__(self) -> int:
        # As in `src in {0, 1}`. Unlike a node, an op has no reason to keep a table of buffers.
        if _asked_by_device_code():
            self._refuse_data()
        return hash(self.offset)


@attrs.frozen(eq=False)
class GlobalTensor:
    """A row-major tensor in GM, or a tile of one. Nodes move its data with `vec` copies."""

    name: str
    data: Array = attrs.field(repr=False)
    log: AccessLog | None = attrs.field(default=None, repr=False)
    """Watches an output or the workspace. An input has none, and cannot be written."""
    start: int = attrs.field(default=0, repr=False)
    """Where it starts in the log's memory, in bytes."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The extents."""
        return self.data.shape

    @property
    def dtype(self) -> DType:
        """The element type."""
        return self.data.dtype

    @property
    def region(self) -> Region:
        """The bytes of a tile."""
        rows, cols = self.data.shape
        return Region.strided(self.start, cols * self.data.itemsize, rows, self.data.strides[0])

    def __getitem__(self, index: int) -> GlobalTensor:
        """One item along the first axis, such as the tensor of one group."""
        return GlobalTensor(
            self.name, self.data[index], self.log, self.start + index * self.data.strides[0]
        )

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, GlobalTensor | None) and _asked_by_device_code():
            self._refuse_data()
        return self is other

    __hash__ = object.__hash__

    def __bool__(self) -> bool:
        """True, as in `if params.bias:`, unless it is one element, whose value would be meant."""
        if not self.data.ndim and _asked_by_device_code():
            self._refuse_data()
        return True

    def _refuse_data(self) -> NoReturn:
        line = user_line()
        raise GraphError(
            f"{self.name} is a tensor in GM, which a visit cannot branch on, at {line}. Load it "
            "with vec.copy_gm_to_ub, and choose between values with vec.compare and vec.select.",
            rule="F1",
            line=line,
        )

    def tile(self, offset: Sequence[int], shape: Sequence[int]) -> GlobalTensor:
        """`shape` (rows, cols) elements from `offset` (row, col). A vector counts as one row."""
        matrix = self.data.reshape(1, -1) if self.data.ndim < 2 else self.data
        (row, col), (rows, cols) = offset, shape
        if matrix.ndim > 2 or not (
            0 <= row <= row + rows <= matrix.shape[0] and 0 <= col <= col + cols <= matrix.shape[1]
        ):
            raise HazardError(
                f"A {rows}x{cols} tile at ({row}, {col}) lies outside {self.name}, which has shape "
                f"{self.shape}, at {user_line()}. A layout describes the whole tensor.",
                rule="N3",
            )
        start = self.start + row * matrix.strides[0] + col * matrix.itemsize
        return GlobalTensor(self.name, matrix[row : row + rows, col : col + cols], self.log, start)

    def view(self, dtype: DTypeLike, shape: Sequence[int], offset: int = 0) -> GlobalTensor:
        """Workspace bytes from byte `offset` on, as a tensor of `dtype` and `shape`."""
        element = as_format(dtype).dtype
        stop = offset + math.prod(shape) * element.itemsize
        if offset < 0 or stop > self.data.nbytes:
            raise HazardError(
                f"Workspace overrun: a {element} view of shape {tuple(shape)} ends at byte {stop} "
                f"of {self.name}, which has {self.data.nbytes}, at {user_line()}. "
                "Ask for more in get_workspace_size.",
                rule="workspace",
            )
        data = self.data.reshape(-1).view("uint8")[offset:stop].view(element).reshape(shape)
        return GlobalTensor(self.name, data, self.log, self.start + offset)


def fresh_tensor(name: str, shape: Sequence[int], dtype: DTypeLike = "uint8") -> GlobalTensor:
    """Poisoned memory, with a log of its own."""
    element = as_format(dtype).dtype
    data = poisoned(math.prod(shape) * element.itemsize).view(element).reshape(shape)
    return GlobalTensor(name, data, AccessLog(name))
