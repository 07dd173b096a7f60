"""From a register to UB: the store modes and mask stores."""

from __future__ import annotations

import math
from types import FrameType
from typing import Any

import numpy as np

from catlass_py._support.validate import unknown_name
from catlass_py.device.cube import BLOCK_BYTES
from catlass_py.device.formats import Array
from catlass_py.tla.errors import TlaCoreAPIError
from catlass_py.tla.machine.memory import UNSET
from catlass_py.tla.machine.vector_function import VectorFunction
from catlass_py.tla.ops.loads import check_mask_address, in_ub, note_unaligned
from catlass_py.tla.ops.operands import check_memory, overrun
from catlass_py.tla.params import (
    BlockStoreParams,
    MaskStoreParams,
    StoreParams,
    UnalignStoreParams,
)
from catlass_py.tla.scope import doubt
from catlass_py.tla.values.layouts import as_index
from catlass_py.tla.values.masks import MaskSSA, active_lanes, as_mask, lanes_on
from catlass_py.tla.values.pointers import allocation_of
from catlass_py.tla.values.registers import VectorSSA, as_vector
from catlass_py.tla.values.views import View

# The bytes of what each mode writes at a time, or 0 for the vector's own elements.
_MODES = {
    "norm": 0,
    "pack_b16": 1,
    "pack_b32": 2,
    "first_element_b8": 1,
    "first_element_b16": 2,
    "first_element_b32": 4,
}


def store(view: View, value: Any, params: StoreParams | None, mask: Any, frame: FrameType) -> None:
    scope, start = in_ub("Tensor.store", view), view.address
    if params is not None and not isinstance(params, StoreParams):
        raise TlaCoreAPIError(f"Tensor.store takes the params of a store, got {params!r}.")
    if type(value) is MaskSSA or type(params) is MaskStoreParams:
        if mask is not None:
            raise TlaCoreAPIError("A store of a mask takes no mask of its own.")
        check_mask_address(scope, view, BLOCK_BYTES)
        bits = np.packbits(as_mask(value).bits, bitorder="little")
        if scope.function is not None:
            _put(scope.function, view, start, bits, None, frame)
        return
    name = getattr(params, "store_dist", "norm")
    data, unset, on = _lanes(view, as_vector("Tensor.store", value), name, mask)
    function = scope.function
    if function is None:
        return
    if start % BLOCK_BYTES and type(params) is not UnalignStoreParams and "first" not in name:
        note_unaligned(scope, start)
    if isinstance(params, BlockStoreParams) and (stride := as_index(params.block_stride)) != 1:
        _put_blocks(function, view, BLOCK_BYTES * stride, data, unset, on, frame)
    else:
        _put_active(function, view, start, data, unset, on, frame)


def _lanes(
    view: View, value: VectorSSA, name: str, mask: Any
) -> tuple[Array, Array | None, int | Array]:
    """What a store writes, what of it is unset, and the lanes that go: a count or a choice."""
    if name not in _MODES:
        raise unknown_name("store_dist", name, _MODES)
    data, unset, width = value.data, value.unset, _MODES[name]
    elements = math.prod(view.extent) if min(view.extent) > 0 else 0
    if name.startswith("pack"):
        if unset is not None:
            unset = unset.repeat(data.itemsize)[:: 2 * width]
        data = data.view(f"u{width}")[::2]
        whole = elements * view.ptr.dtype.storage.itemsize // width
        return data, unset, whole if mask is None else _count(as_mask(mask), len(data))
    if value.dtype is not view.ptr.dtype:
        doubt(f"A {value.dtype.dtype} vector cannot go into a {view.dtype} tile; convert it first.")
    if width:
        if mask is not None or width != data.itemsize:
            raise TlaCoreAPIError(f"{name} takes no mask, and elements of {width} bytes.")
        return data, unset, 1
    if mask is None:
        return data, unset, elements
    all_on = active_lanes(mask, len(data)) is None
    return data, unset, len(data) if all_on else _count(mask, len(data))


def _count(mask: MaskSSA, lanes: int) -> int | Array:
    if mask.lanes == lanes and mask.leading is not None:
        return mask.leading
    return lanes_on(mask, lanes)


def _put_blocks(
    function: VectorFunction,
    view: View,
    pitch: int,
    data: Array,
    unset: Array | None,
    on: int | Array,
    frame: FrameType,
) -> None:
    size, start = BLOCK_BYTES // data.itemsize, view.address
    for first in range(0, len(data), size):
        block = slice(first, first + size)
        part = on - first if isinstance(on, int) else on[block]
        marks = None if unset is None else unset[block]
        _put_active(function, view, start + first // size * pitch, data[block], marks, part, frame)


def _put_active(
    function: VectorFunction,
    view: View,
    start: int,
    data: Array,
    unset: Array | None,
    on: int | Array,
    frame: FrameType,
) -> None:
    if isinstance(on, int):
        runs = [[0, on]] if on > 0 else []
    else:
        runs = np.flatnonzero(np.diff(on, prepend=False, append=False)).reshape(-1, 2).tolist()
    for first, stop in runs:
        marks = None if unset is None else unset[first:stop]
        _put(function, view, start + first * data.itemsize, data[first:stop], marks, frame)


def _put(
    function: VectorFunction,
    view: View,
    start: int,
    data: Array,
    unset: Array | None,
    frame: FrameType,
) -> None:
    ub, nbytes, buffer = function.ub, data.nbytes, view.ptr.allocation
    span = (start, start + nbytes)
    if buffer is None or start < buffer.start or span[1] > buffer.stop:
        launch = function.core.launch
        check_memory("the store", ub, view.ptr, *span)
        if (error := overrun("the store", allocation_of(launch, view.ptr), *span)) is not None:
            launch.findings.doubt("past-the-buffer", error)
    ub.raw[start : span[1]] = data.tobytes()
    marks = (
        bytes(nbytes)
        if unset is None
        else (unset * np.uint8(UNSET)).repeat(data.itemsize).tobytes()
    )
    ub.unset[start : span[1]] = marks
    if ub.watch is not None:
        function.site(frame, ub, True).spans.add(span)
        function.unfenced.append(span)
