"""Tensors as the host makes them: bound to a caller's array, or metadata alone."""

from __future__ import annotations

from typing import Any

import numpy as np

from catlass_py.device.arrays import view_array
from catlass_py.device.formats import PACKED_FP4, Array
from catlass_py.errors import ArgumentError
from catlass_py.tla.machine.spaces import AddressSpace
from catlass_py.tla.tensor import Tensor
from catlass_py.tla.values.layouts import (
    FLAT_TAGS,
    SCALE_TAGS,
    Layout,
    LayoutTag,
    RuntimeInt,
    Tree,
    as_tag,
    as_tree,
    make_layout,
    map_leaves,
    tagged_layout,
)
from catlass_py.tla.values.numeric import Float4E2M1, Float8E8M0, Numeric, as_type
from catlass_py.tla.values.pointers import Pointer, as_space


class HostTensor(Tensor):
    """A kernel argument. `data` is the bytes of the bound array, or None for a fake tensor."""

    __slots__ = ("data",)

    def __init__(self, ptr: Pointer, layout: Layout, offset: Tree, data: Array | None) -> None:
        super().__init__(ptr, layout, layout.shape, layout.origin_shape, offset)
        self.data = data

    @staticmethod
    def _shown(tree: Tree) -> Tree:
        shown: Tree = map_leaves(int, tree)
        return shown

    def mark_layout_dynamic(self, leading_dim: int | None = None) -> HostTensor:
        """Let a launch give other extents and strides than the compile saw. Returns the tensor."""
        self._mark(list(range(len(self.extent))))
        if self.tag in FLAT_TAGS:
            unit = leading_dim if leading_dim is not None else self._inside_out()[0]
            self._mark_strides([axis for axis in self._axes() if axis != self._axes()[unit]])
        return self

    def mark_compact_shape_dynamic(
        self, mode: int, stride_order: tuple[int, ...] | None = None
    ) -> HostTensor:
        """As `mark_layout_dynamic`, for the extent `mode` and the strides that depend on it."""
        if not -len(self.extent) <= mode < len(self.extent):
            raise ArgumentError(f"mode is an axis of {self!r}, got {mode}.")
        axis = self._axes()[mode]
        self._mark([axis])
        if self.tag in FLAT_TAGS:
            order = self._inside_out() if stride_order is None else list(stride_order)[::-1]
            self._mark_strides(order[order.index(axis) + 1 :])
        return self

    def _axes(self) -> list[int]:
        return list(range(len(self.extent)))

    def _inside_out(self) -> list[int]:
        return self._axes() if self.tag is LayoutTag.ColumnMajor else self._axes()[::-1]

    def _mark(self, axes: list[int]) -> None:
        self.extent = _dynamic(self.extent, axes)
        if self.tag in FLAT_TAGS:
            shape, stride = _dynamic(self.requested, axes), self.layout.stride
        else:
            pattern = tagged_layout(self.tag, self.ptr.dtype, False, *self.extent)
            shape, stride = map_leaves(
                lambda leaf, model: type(model)(leaf),
                (self.layout.shape, self.layout.stride),
                (pattern.shape, pattern.stride),
            )
        self.requested = shape
        self.layout = self.layout._replace(shape=shape, stride=stride, origin_shape=self.extent)

    def _mark_strides(self, axes: list[int]) -> None:
        self.layout = self.layout._replace(stride=_dynamic(self.layout.stride, axes))


def _dynamic(values: Tree, axes: list[int]) -> Tree:
    return tuple(RuntimeInt(value) if axis in axes else value for axis, value in enumerate(values))


def _array_of(x: Any) -> Array:
    array = view_array(x, "The buffer of from_dlpack")
    copied = array is not x and array.flags.owndata and array.size
    if copied or not array.dtype.isnative:
        raise ArgumentError(
            "from_dlpack binds a CPU array in native byte order, without a copy; "
            f"got {type(x).__name__}."
        )
    return array


def _bytes_of(array: Array, *, raw: bool) -> Array:
    """The memory under an array. For `raw` storage, any order of its axes will do."""
    dense = (
        array.transpose(np.argsort([-abs(s) for s in array.strides], kind="stable"))
        if raw
        else array
    )
    if not dense.flags.c_contiguous:
        raise ArgumentError(
            f"from_dlpack needs a C-contiguous buffer, got the shape {array.shape} with byte "
            f"strides {array.strides}. For ColumnMajor, pass the transpose, made contiguous."
        )
    return dense.reshape(-1).view(np.uint8)


def from_dlpack(
    x: Any,
    *,
    layout_tag: Any = LayoutTag.RowMajor,
    origin_shape: Any = None,
    assumed_align: int | None = None,
    stream: Any = -1,
    element_type: Any = None,
) -> HostTensor:
    """Bind a CPU array of NumPy, torch or any DLPack producer as a GM tensor, without copying it.

    With `ColumnMajor`, a buffer of shape (N, M) is the matrix (M, N). With `origin_shape`, `x` is
    raw storage for that logical shape. `element_type` reads its bytes as another type.
    """
    array, tag = _array_of(x), as_tag(layout_tag)
    if array.dtype == PACKED_FP4 and element_type is None:
        element_type = Float4E2M1
    kind = as_type(array.dtype if element_type is None else element_type)
    if array.itemsize * 8 % kind.format.bits:
        raise ArgumentError(
            f"Storage of {array.dtype} cannot be read as the wider {kind.__name__}."
        )
    if kind.width == 4 and element_type is None:
        raise ArgumentError("Pack fp4 two to a byte, and pass element_type= and origin_shape=.")
    if tag in SCALE_TAGS and kind is not Float8E8M0:
        raise ArgumentError(f"A {tag} tensor needs element_type=tla.Float8E8M0, got {kind.dtype}.")
    if origin_shape is not None:
        extents = map_leaves(int, as_tree(origin_shape))
    else:
        *outer, inner = array.shape or (1,)
        extents = (*outer, inner * array.itemsize * 8 // kind.format.bits)
        extents = extents[::-1] if tag is LayoutTag.ColumnMajor else extents
    data = _bytes_of(array, raw=origin_shape is not None)
    layout = tagged_layout(tag, kind, False, *extents)
    return HostTensor(
        _pointer(kind, AddressSpace.gm, assumed_align), layout, (0,) * len(extents), data
    )


def _pointer(kind: type[Numeric], space: AddressSpace, alignment: int | None) -> Pointer:
    return Pointer(kind, space, 0, alignment or kind.format.nbytes(1))


def make_fake_tensor(
    dtype: Any,
    shape: Any,
    stride: Any,
    *,
    layout_tag: Any = None,
    addrspace: Any = AddressSpace.gm,
    origin_shape: Any = None,
    coord: Any = None,
    assumed_align: int | None = None,
) -> HostTensor:
    """A tensor with no data, to compile a kernel with. A launch refuses it."""
    layout = make_layout(shape, stride, origin_shape=origin_shape, layoutTag=layout_tag)
    offset = (0,) * len(layout.axes) if coord is None else as_tree(coord)
    return HostTensor(
        _pointer(as_type(dtype), as_space(addrspace), assumed_align), layout, offset, None
    )
