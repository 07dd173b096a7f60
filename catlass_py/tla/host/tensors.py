"""Tensors as the host makes them: bound to a caller's array, or metadata alone."""

from __future__ import annotations

import copy
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from catlass_py._support.validate import whole_number
from catlass_py.device.arrays import view_array
from catlass_py.device.formats import PACKED_FP4, Array
from catlass_py.errors import ArgumentError
from catlass_py.tla.host.addresses import bytes_from, instances
from catlass_py.tla.machine.patches import Axis
from catlass_py.tla.machine.spaces import AddressSpace
from catlass_py.tla.tensor import Tensor, make_tensor
from catlass_py.tla.values.layouts import (
    FLAT_TAGS,
    SCALE_TAGS,
    Layout,
    LayoutTag,
    RuntimeInt,
    Tree,
    as_tag,
    as_tree,
    flattened,
    make_layout,
    map_leaves,
    tagged_layout,
)
from catlass_py.tla.values.numeric import Float4E2M1, Float8E8M0, Numeric, as_type
from catlass_py.tla.values.pointers import Pointer, as_space
from catlass_py.tla.values.views import View


class _Shown(Tensor):
    """The geometry of a host tensor. The host reads even its dynamic sizes as Python ints."""

    __slots__ = ()

    @staticmethod
    def _shown(tree: Tree) -> Tree:
        shown: Tree = map_leaves(int, tree)
        return shown


class HostTensor(Tensor):
    """A kernel argument: a geometry, and the bytes that it is bound to unless it is a placeholder.

    Scripts hang attributes of any name on one, so the library reads only its two private ones.
    """

    _geometry: Tensor
    _bytes: Array | None = None

    def __init__(
        self,
        shape: Any,
        dtype: Any,
        *,
        addrspace: Any = AddressSpace.gm,
        data_ptr: int | None = 0,
        origin_shape: Any = None,
        coord: Any = None,
        stride: Any = None,
        layout_tag: Any = None,
    ) -> None:
        kind, tag = as_type(dtype), as_tag(layout_tag)
        if stride is None:
            extents = flattened(as_tree(shape))
            compact = tagged_layout(tag, kind, False, *extents)
            shape, stride = compact.shape, compact.stride
            origin_shape = extents if origin_shape is None else origin_shape
        layout = make_layout(shape, stride, origin_shape=origin_shape, layoutTag=tag)
        self._geometry = _view_of(_pointer(kind, as_space(addrspace), None), layout, coord)
        self.data_ptr = data_ptr

    @staticmethod
    def _of(view: Tensor, data: Array | None) -> HostTensor:
        tensor = object.__new__(HostTensor)
        tensor._geometry, tensor._bytes = view, data
        return tensor

    def __copy__(self) -> HostTensor:
        twin = self._of(copy.copy(self._geometry), self._bytes)
        twin.__dict__ = vars(self) | vars(twin)
        return twin

    @property
    def data_ptr(self) -> int | None:
        """The address of the bound bytes, or 0. Assigning one binds the tensor anew."""
        return 0 if self._bytes is None else int(self._bytes.ctypes.data)

    @data_ptr.setter
    def data_ptr(self, address: int | None) -> None:
        address = 0 if address is None else whole_number("data_ptr", address)
        self._bytes = _resolved(self._geometry, address) if address else None

    def mark_layout_dynamic(self, leading_dim: int | None = None) -> HostTensor:
        """Let a launch give other extents and strides than the compile saw. Returns the tensor."""
        view, axes = self._geometry, _axes(self._geometry)
        _mark(view, axes)
        if view.tag in FLAT_TAGS:
            unit = leading_dim if leading_dim is not None else _inside_out(view)[0]
            _mark_strides(view, [axis for axis in axes if axis != axes[unit]])
        return self

    def mark_compact_shape_dynamic(
        self, mode: int, stride_order: tuple[int, ...] | None = None
    ) -> HostTensor:
        """As `mark_layout_dynamic`, for the extent `mode` and the strides that depend on it."""
        view = self._geometry
        if not -len(view.extent) <= mode < len(view.extent):
            raise ArgumentError(f"mode is an axis of {view!r}, got {mode}.")
        axis = _axes(view)[mode]
        _mark(view, [axis])
        if view.tag in FLAT_TAGS:
            order = _inside_out(view) if stride_order is None else list(stride_order)[::-1]
            _mark_strides(view, order[order.index(axis) + 1 :])
        return self


class _Forwarded:
    """A member under another name. Having no setter, it gives way to a script's own attribute."""

    def __init__(self, path: str) -> None:
        self._read = operator.attrgetter(path)

    def __get__(self, tensor: HostTensor | None, owner: type | None = None) -> Any:
        return self if tensor is None else self._read(tensor)


_PATHS = {name: f"_geometry.{name}" for name in vars(View) if not name.startswith("_")}
for _name, _path in (_PATHS | {"data": "_bytes"}).items():
    setattr(HostTensor, _name, _Forwarded(_path))
Tensor._on_host = HostTensor


def _view_of(ptr: Pointer, layout: Layout, coord: Any = None) -> Tensor:
    view = make_tensor(ptr, layout, coord)
    return _Shown(ptr, layout, view.requested, view.extent, view.offset)


def _resolved(view: Tensor, address: int) -> Array:
    """The bytes at a raw address, which must hold every element of `view`."""
    kind = view.ptr.dtype
    if view.ptr.memspace is not AddressSpace.gm:
        raise ArgumentError(f"Only a tensor in GM takes a data_ptr, got {view!r}.")
    data = bytes_from(address, _bound_bytes())
    if address % kind.format.nbytes(1):
        raise ArgumentError(
            f"data_ptr={address:#x} is not aligned for {view.dtype}. An offset counts in bytes."
        )
    if min(view.extent) > 0:
        reaches = list(map(_reach, view.layout.axes, view.offset, view.extent))
        start = sum(map(min, reaches)) * kind.format.bits // 8
        stop = kind.format.nbytes(sum(map(max, reaches)) + 1)
        if start < 0 or stop > len(data):
            raise ArgumentError(
                f"{view!r} covers bytes {start} to {stop} from data_ptr={address:#x}, but the "
                f"tensor there has {len(data)} bytes left. Check the shape, stride and offset."
            )
    return data


def _bound_bytes() -> Iterator[Array]:
    for tensor in instances(HostTensor):
        if (data := tensor._bytes) is not None:
            yield data


def _reach(axis: Axis, first: int, count: int) -> list[int]:
    """Offsets along an axis, among which are the least and the greatest."""
    last = first + count - 1
    ends_a_block = last - last % axis.inner - 1 if axis.inner else last
    return [axis.offset(index) for index in (first, max(ends_a_block, first), last)]


def _axes(view: View) -> list[int]:
    return list(range(len(view.extent)))


def _inside_out(view: View) -> list[int]:
    return _axes(view) if view.tag is LayoutTag.ColumnMajor else _axes(view)[::-1]


def _mark(view: View, axes: list[int]) -> None:
    view.extent = _dynamic(view.extent, axes)
    if view.tag in FLAT_TAGS:
        shape, stride = _dynamic(view.requested, axes), view.layout.stride
    else:
        pattern = tagged_layout(view.tag, view.ptr.dtype, False, *view.extent)
        shape, stride = map_leaves(
            lambda leaf, model: type(model)(leaf),
            (view.layout.shape, view.layout.stride),
            (pattern.shape, pattern.stride),
        )
    view.requested = shape
    view.layout = view.layout._replace(shape=shape, stride=stride, origin_shape=view.extent)


def _mark_strides(view: View, axes: list[int]) -> None:
    view.layout = view.layout._replace(stride=_dynamic(view.layout.stride, axes))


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
    return HostTensor._of(_view_of(_pointer(kind, AddressSpace.gm, assumed_align), layout), data)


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
    pointer = _pointer(as_type(dtype), as_space(addrspace), assumed_align)
    return HostTensor._of(_view_of(pointer, layout, coord), None)
