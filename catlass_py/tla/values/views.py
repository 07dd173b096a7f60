"""The geometry of a tensor: a base pointer, a layout and a coordinate."""

from __future__ import annotations

from catlass_py.tla.values.layouts import (
    FLAT_TAGS,
    Layout,
    LayoutTag,
    Tree,
    exposed,
    is_nested,
    tagged_layout,
)
from catlass_py.tla.values.numeric import Numeric
from catlass_py.tla.values.pointers import Pointer


class View:
    """Where a tensor's elements lie. `extent` and `offset` hold `origin_shape` and `coord`."""

    __slots__ = ("extent", "layout", "offset", "ptr", "requested")

    def __init__(
        self, ptr: Pointer, layout: Layout, requested: Tree, extent: Tree, offset: Tree
    ) -> None:
        self.ptr = ptr
        self.layout = layout
        self.requested = requested
        self.extent = extent
        self.offset = offset

    @property
    def tag(self) -> LayoutTag:
        """The layout's tag, as `tla.arch` has it."""
        return self.layout.tag

    @property
    def shape(self) -> Tree:
        """The physical shape, nested for a blocked layout. A tile's is not cropped."""
        shape = self.requested
        if self.tag not in FLAT_TAGS and not is_nested(shape):
            shape = tagged_layout(self.tag, self.ptr.dtype, False, *shape).shape
        return self._shown(shape)

    @property
    def stride(self) -> Tree:
        """The strides in elements, nested as `shape` is."""
        return self._shown(self.layout.stride)

    @property
    def origin_shape(self) -> Tree:
        """The logical extent that holds data."""
        return self._shown(self.extent)

    @property
    def coord(self) -> Tree:
        """The logical position of the first element, counted from `ptr`."""
        return self._shown(self.offset)

    @property
    def element_type(self) -> type[Numeric]:
        """The class of the elements."""
        return self.ptr.dtype

    @property
    def dtype(self) -> str:
        """The token of the element type, such as "f16"."""
        return self.ptr.dtype.dtype

    @property
    def addrspace(self) -> str:
        """The name of the address space, such as "gm"."""
        return self.ptr.memspace.name

    @property
    def layout_tag(self) -> str:
        """The name of the layout, such as "RowMajor"."""
        return self.tag.name

    @property
    def address(self) -> int:
        """The byte address of the first element."""
        elements = 0
        for (step, inner, jump), index in zip(self.layout.axes, self.offset, strict=False):
            elements += index % inner * step + index // inner * jump if inner else index * step
        return self.ptr.address + elements * self.ptr.dtype.format.bits // 8

    _shown = staticmethod(exposed)

    def __repr__(self) -> str:
        return f"Tensor({self.dtype}, {self.addrspace}, {self.tag}, origin_shape={self.extent})"
