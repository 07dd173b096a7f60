"""Tensors, and the ways to make one from a pointer or from another."""

from __future__ import annotations

import sys
from typing import Any, ClassVar

from catlass_py.tla.errors import TlaCoreAPIError
from catlass_py.tla.machine.spaces import AddressSpace
from catlass_py.tla.ops import copies, indexing, loads, stores
from catlass_py.tla.params import LoadParams, StoreParams
from catlass_py.tla.scope import doubt, is_tracing
from catlass_py.tla.values.layouts import (
    FLAT_TAGS,
    Layout,
    LayoutTag,
    RuntimeInt,
    Tree,
    as_tag,
    as_tree,
    flattened,
    tagged_layout,
)
from catlass_py.tla.values.masks import MaskSSA
from catlass_py.tla.values.numeric import Numeric
from catlass_py.tla.values.pointers import Pointer
from catlass_py.tla.values.registers import VectorSSA
from catlass_py.tla.values.views import View

_L0_TAGS = {
    AddressSpace.l0a: LayoutTag.zN,
    AddressSpace.l0b: LayoutTag.nZ,
    AddressSpace.l0c: LayoutTag.L0Clayout,
}
_L1_TAGS = {
    LayoutTag.ColumnMajor: LayoutTag.nZ,
    LayoutTag.nZ: LayoutTag.nZ,
    LayoutTag.RowMajorMxScaleA: LayoutTag.zZMxScale,
    LayoutTag.ColMajorMxScaleA: LayoutTag.zZMxScale,
    LayoutTag.zZMxScale: LayoutTag.zZMxScale,
    LayoutTag.RowMajorMxScaleB: LayoutTag.nNMxScale,
    LayoutTag.ColMajorMxScaleB: LayoutTag.nNMxScale,
    LayoutTag.nNMxScale: LayoutTag.nNMxScale,
}


class Tensor(View):
    """A view of memory. Indexing reads or writes one scalar in GM or UB.

    A host builds a kernel argument by hand with `Tensor(shape, dtype, *, addrspace=gm, data_ptr=0,
    origin_shape=None, coord=None, stride=None, layout_tag=None)`. A `data_ptr` of 0 or None makes
    a placeholder to compile with. Any other must lie in a live torch tensor.
    """

    __slots__ = ()
    __iter__ = None
    _on_host: ClassVar[type[Tensor]]
    """The subclass that takes the host's arguments."""

    def __new__(cls, *args: Any, **named: Any) -> Tensor:
        by_hand = type(args[0]) is not Pointer if args else "shape" in named
        return object.__new__(cls._on_host if by_hand else cls)

    def load(self, params: LoadParams | None = None) -> Any:
        """A register, or a mask, from the UB bytes that start at the first element."""
        return loads.load(self, params, sys._getframe(1))

    def store(
        self,
        value: VectorSSA | MaskSSA,
        params: StoreParams | None = None,
        *,
        mask: MaskSSA | None = None,
    ) -> None:
        """Write a register to UB. With no mask, as many lanes go as the tile has elements."""
        stores.store(self, value, params, mask, sys._getframe(1))

    def fill(self, value: float) -> None:
        """Zero this L1 tile, from its first whole 32-byte block on."""
        copies.fill(self, value)

    def __getitem__(self, index: Any) -> Numeric:
        return indexing.read(self, index, sys._getframe(1))

    def __setitem__(self, index: Any, value: Any) -> None:
        indexing.write(self, index, value, sys._getframe(1))


def make_tensor(ptr: Pointer, layout: Layout, coord: Any = None) -> Tensor:
    """A tensor with that layout at `ptr`. Its first element is at `coord`, zero by default."""
    if not isinstance(ptr, Pointer) or not isinstance(layout, Layout):
        raise TlaCoreAPIError(f"make_tensor takes a pointer and a layout, got {ptr!r}, {layout!r}.")
    rank = len(layout.axes)
    offset = (0,) * rank if coord is None else as_tree(coord)
    if len(offset) != rank:
        raise TlaCoreAPIError(f"The layout has {rank} axes, but the coordinate is {offset}.")
    return Tensor(ptr, layout, layout.shape, layout.origin_shape, offset)


def make_tensor_like(ptr: Pointer, like: Tensor, layoutTag: Any = None) -> Tensor:
    """A compact on-chip tensor at `ptr` with the logical extent of `like`."""
    if not isinstance(ptr, Pointer) or not isinstance(like, View):
        raise TlaCoreAPIError(
            f"make_tensor_like takes a pointer and a tensor, got {ptr!r}, {like!r}."
        )
    if ptr.memspace is AddressSpace.gm:
        doubt("make_tensor_like takes an on-chip pointer; for GM use make_tensor.")
    tag = _default_tag(ptr.memspace, like.tag) if layoutTag is None else as_tag(layoutTag)
    extent = (1, *like.extent) if len(like.extent) == 1 and tag not in FLAT_TAGS else like.extent
    layout = tagged_layout(tag, ptr.dtype, True, *extent)
    return Tensor(ptr, layout, layout.shape, extent, (0,) * len(extent))


def _default_tag(space: AddressSpace, like: LayoutTag) -> LayoutTag:
    if space is AddressSpace.l1:
        return _L1_TAGS.get(like, LayoutTag.zN)
    if space in _L0_TAGS:
        return _L0_TAGS[space]
    doubt(f"{space.name.upper()} has no default layout; pass one, such as tla.arch.RowMajor.")
    return like if like in FLAT_TAGS else LayoutTag.RowMajor


def tile_view(source: Tensor, shape: Any, coord: Any) -> Tensor:
    """Tile number `coord` of a grid of tiles of that shape. Its `origin_shape` is cropped."""
    return _tile(source, as_tree(shape), as_tree(coord), by_tiles=True)


def get_tile(tensor: Tensor, coord: Any, shape: Any) -> Tensor:
    """The tile that starts at element `coord`, cropped to the tensor."""
    return _tile(tensor, as_tree(shape), as_tree(coord), by_tiles=False)


def _tile(source: Tensor, shape: Tree, coord: Tree, *, by_tiles: bool) -> Tensor:
    if not isinstance(source, View):
        raise TlaCoreAPIError(f"A tile is cut from a tensor, got {source!r}.")
    if not len(shape) == len(coord) == len(source.extent):
        raise TlaCoreAPIError(
            f"{source!r} has {len(source.extent)} axes, but the tile has the shape {shape} and "
            f"the coordinate {coord}."
        )
    if isinstance(shape[0], tuple):
        shape = flattened(shape)
    extent, offset = [], []
    for size, place, whole, base in zip(shape, coord, source.extent, source.offset, strict=False):
        start = place * size if by_tiles else place
        fixed = type(place) is int and (type(size) is int or not by_tiles)
        cropped = min(size, whole - start)
        if not (fixed and type(size) is int and type(whole) is int):
            cropped = RuntimeInt(cropped)
        elif start + by_tiles > whole and is_tracing():
            doubt(f"The tile starts at {start}, but that axis of {source!r} has {whole} elements.")
        extent.append(cropped)
        offset.append(base + start if fixed and type(base) is int else RuntimeInt(base + start))
    cut = tuple(extent)
    return Tensor(source.ptr, source.layout, shape if by_tiles else cut, cut, tuple(offset))
