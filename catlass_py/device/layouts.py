"""How a matrix lies in GM, as read from an array's strides or a `TensorSpec`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from catlass_py.device.arrays import TensorSpec, is_stand_in, view_array
from catlass_py.device.formats import HIFLOAT8, Array
from catlass_py.device.mx import MxTensor
from catlass_py.device.packed import NZ, PackedTensor
from catlass_py.device.scaled import ScaledTensor
from catlass_py.errors import ArgumentError

ROW, COLUMN, STRIDED = "row", "column", "strided"
ZN, TRANSPOSED_ZN = "zN", "nZ"


class Layout(NamedTuple):
    """`order` is `row`, `column`, `zN`, `nZ`, or `strided` where CATLASS has no layout."""

    order: str = ROW
    leading: int | None = None
    """Elements from one row (or column) to the next, where gaps lie between them."""

    def __str__(self) -> str:
        order = f"{self.order}-major" if self.order in (ROW, COLUMN) else self.order
        return order if self.leading is None else f"{order} with leading dimension {self.leading}"


DENSE = Layout()


class _Blank(np.ndarray):
    """The one element behind a stand-in. Every view of it keeps it among its bases."""

    layout = DENSE


def stand_in(spec: Any) -> Array:
    """An array that takes no memory, with the shape, type and layout of a spec or a meta tensor."""
    like = spec if isinstance(spec, TensorSpec) else TensorSpec(spec.shape, spec.dtype)
    if like.format is HIFLOAT8:
        raise ArgumentError("hifloat8 is only for matmul operands, but another tensor has it.")
    blank = _Blank((), like.dtype)
    blank[...], blank.layout = 0, layout_of(spec, "")
    return np.broadcast_to(blank, like.shape)


def layout_of(value: Any, name: str) -> Layout:
    """That of the last two axes. A vector is one row, and what is dense both ways is row-major."""
    if isinstance(value, ScaledTensor):
        value = value.values
    if isinstance(value, PackedTensor):
        orders = (ZN, TRANSPOSED_ZN) if value.layout == NZ else (ROW, COLUMN)
        return Layout(orders[value.is_transposed])
    if isinstance(value, TensorSpec):
        return Layout(value.layout)
    if is_stand_in(value):
        return _from_steps(value.shape, value.stride())
    array = view_array(value.codes if isinstance(value, MxTensor) else value, name)
    owner: Any = array
    while isinstance(owner, np.ndarray):
        if isinstance(owner, _Blank):
            return owner.layout
        owner = owner.base
    return _from_steps(array.shape, [stride / array.itemsize for stride in array.strides])


def _from_steps(shape: Sequence[int], steps: Sequence[float]) -> Layout:
    if 0 in shape:
        return DENSE
    rows, cols = (1, 1, *shape)[-2:]
    down, across = map(float, (0, 0, *steps)[-2:])
    found = _lines(ROW, rows, cols, down, across), _lines(COLUMN, cols, rows, across, down)
    return next(filter(None, found), Layout(STRIDED))


def _lines(order: str, count: int, length: int, pitch: float, step: float) -> Layout | None:
    """The layout of `count` lines that start `pitch` apart, if each is unbroken and on its own."""
    if length > 1 and step != 1:
        return None
    if count == 1 or pitch == length:
        return Layout(order)
    return Layout(order, int(pitch)) if pitch > length and pitch.is_integer() else None
