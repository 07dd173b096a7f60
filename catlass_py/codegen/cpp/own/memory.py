"""How our kernel reaches each tensor: the caller's, and those in its workspace."""

from __future__ import annotations

import math
from typing import NamedTuple

from catlass_py._support.integers import round_up
from catlass_py.codegen.cpp.parameters import Parameters, Tensor
from catlass_py.codegen.cpp.spec import KernelSpec
from catlass_py.codegen.cpp.spelling import type_name
from catlass_py.device.arch import SUB_BLOCKS
from catlass_py.device.cube import BLOCK_BYTES, FRACTAL
from catlass_py.device.formats import DType, wide_type
from catlass_py.device.layouts import COLUMN, TRANSPOSED_ZN, ZN
from catlass_py.epilogue.meaning.forms import Access, Write
from catlass_py.epilogue.meaning.maps import ACCUMULATOR, Source

ARGUMENTS = "p."
_PRODUCTS_A_CORE = 2


class Place(NamedTuple):
    """A tensor as C++ expressions."""

    address: str
    dtype: DType
    shape: tuple[int, ...]
    leading: str

    def matrix(self, first: str = "0", leading: str | None = None) -> str:
        own = self.leading if leading is None else leading
        return f"Matrix<{type_name(self.dtype)}>{{{self.address}, {first}, {own}}}"


class Memory:
    """The workspace has C for every item, partial sums, unscaled products, totals and slots."""

    def __init__(self, spec: KernelSpec, parameters: Parameters, partial_elements: int) -> None:
        self._spec, self._tensors = spec, parameters.tensors
        self.items = spec.batch or (len(spec.groups) if spec.groups else 1,)
        """The batch axes, or the groups."""
        size = math.prod(spec.batch) * spec.operands.b_panels * spec.c_type.itemsize
        self.size = 0
        self._take(0 if spec.acc_in_ub else spec.m * spec.n * size)
        self.partials_at = self._take(partial_elements * size)
        tile, is_scaled = spec.schedule.cube_tile, bool(spec.operands.scale_depth)
        products = _PRODUCTS_A_CORE * spec.schedule.cores * tile.m * tile.n * is_scaled
        self.products_at = self._take(products * spec.operands.product_type.itemsize)
        self._totals: dict[Source, Place] = {}
        self._slots: dict[Place, Place] = {}
        for _, write in spec.graph.meaning.each(Write):
            if write.source.is_total:
                shape = (*write.map.shared(spec.batch), 1, write.extent)
                self._totals[write.source] = self._new(write.dtype, shape)
            if write.reduces and (target := self.place(write.source)) not in self._slots:
                shape = spec.schedule.cores * SUB_BLOCKS, math.prod(target.shape)
                self._slots[target] = self._new(wide_type(write.dtype), shape)

    def _take(self, nbytes: int) -> int:
        first, self.size = self.size, self.size + round_up(nbytes, BLOCK_BYTES)
        return first

    def _new(self, dtype: DType, shape: tuple[int, ...]) -> Place:
        at = self._take(math.prod(shape) * dtype.itemsize)
        return Place(f"{ARGUMENTS}workspace + {at}", dtype, shape, str(shape[-1]))

    def place(self, source: Source) -> Place:
        if source == ACCUMULATOR:
            width = self._spec.n * self._spec.operands.b_panels
            return Place("tile.c", self._spec.c_type, (self._spec.m, width), str(width))
        if source.is_total:
            return self._totals[source]
        buffer, shape = self._tensors[source]
        leading = ARGUMENTS + buffer.leading if buffer.leading else str(shape[-1])
        return Place(ARGUMENTS + buffer.parameter, buffer.format.dtype, shape, leading)

    def slots(self, write: Write) -> Place:
        """A row for each vector core, each a copy of the write's whole tensor."""
        return self._slots[self.place(write.source)]

    def in_tile(self, source: Source, offset: int = 0, leading: str | None = None) -> str:
        """The matrix of the tile's item, from a column on."""
        place = self.place(source)
        return place.matrix(_sum(self._first(place), offset), leading)

    def of(self, form: Access) -> str:
        if isinstance(form, Write) and form.reduces:
            slots = self.slots(form)
            own = f"int64_t(tile.vectorCore) * {slots.leading}"
            return slots.matrix(
                _sum(own, self._first(self.place(form.source)), form.map.offset), "0"
            )
        is_scalar = not form.map.has_rows and not form.map.stride
        return self.in_tile(form.source, form.map.offset, "0" if is_scalar else None)

    def _first(self, place: Place) -> str | int:
        index = self.index_of(place.shape[:-2], "tile.item")
        return f"{index} * {place.shape[-2]} * {place.leading}" if index else 0

    def index_of(self, batch: tuple[int, ...], item: str) -> str:
        """Which matrix of a tensor with these leading axes an item has. Empty for the only one."""
        if math.prod(batch) == 1:
            return ""
        if math.prod(batch) == math.prod(self.items):
            return f"int64_t({item})"
        terms = (
            f"{item} / {_after(self.items, axis)} % {batch[axis]} * {_after(batch, axis)}"
            for axis in range(-len(batch), 0)
            if batch[axis] != 1
        )
        return f"int64_t({' + '.join(terms)})"

    def operand(self, tensor: Tensor) -> str:
        """The address of an item's matrix of A or B."""
        buffer, (*batch, rows, cols) = tensor
        order, format = buffer.layout.order, buffer.format
        lines, length = (cols, rows) if order in (COLUMN, TRANSPOSED_ZN) else (rows, cols)
        size = str(lines * format.nbytes(length))
        if order in (ZN, TRANSPOSED_ZN):
            size = str(round_up(lines, FRACTAL) * round_up(format.nbytes(length), BLOCK_BYTES))
        elif buffer.leading:
            size = f"{lines * format.nbytes(1)} * {ARGUMENTS}{buffer.leading}"
        return self.item_address(buffer.parameter, tuple(batch), size)

    def item_address(self, pointer: str, batch: tuple[int, ...], nbytes: object) -> str:
        index = self.index_of(batch, "item")
        return f"{ARGUMENTS}{pointer} + {index} * {nbytes}" if index else ARGUMENTS + pointer


def _sum(*terms: str | int) -> str:
    return " + ".join(str(each) for each in terms if each) or "0"


def _after(extents: tuple[int, ...], axis: int) -> int:
    return math.prod(extents[axis:][1:])
