"""From UB to a register: the load modes, mask loads and gathers."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from catlass_py._support.validate import unknown_name
from catlass_py.device.allocator import POISON
from catlass_py.device.cube import BLOCK_BYTES
from catlass_py.device.formats import Array
from catlass_py.tla.errors import TlaCoreAPIError
from catlass_py.tla.machine.spaces import AddressSpace
from catlass_py.tla.machine.vector_function import VectorFunction
from catlass_py.tla.ops import lanes as lane_ops
from catlass_py.tla.ops.operands import alignment_error
from catlass_py.tla.params import (
    BlockLoadParams,
    LoadParams,
    MaskLoadParams,
    NormalLoadParams,
    PostMode,
    UnalignLoadParams,
)
from catlass_py.tla.scope import Scope, doubt, in_function
from catlass_py.tla.values.layouts import LayoutTag, RuntimeInt, as_index, flattened
from catlass_py.tla.values.masks import REGISTER_BYTES, MaskSSA, active_lanes, lane_count
from catlass_py.tla.values.registers import VectorSSA, as_vector, lane_type, result
from catlass_py.tla.values.views import View

Marks = bytes | bytearray | None
"""The unset marks of some bytes, if they have any."""

BLOCKS = REGISTER_BYTES // BLOCK_BYTES
_LONGEST_STRIDE = 65535


class _Mode(NamedTuple):
    nbytes: int
    width: int
    """The bytes of an element, or 0 for any."""
    aligned: bool
    spread: Callable[[Array], Array]


def _every_other(values: Array) -> Array:
    lanes = np.zeros(2 * len(values), values.dtype)
    lanes[::2] = values
    return lanes


_MODES = {
    "norm": _Mode(256, 0, True, lambda values: values),
    "brc_b16": _Mode(2, 2, False, lambda values: values.repeat(128)),
    "brc_b32": _Mode(4, 0, False, lambda values: values[None].repeat(64, 0).ravel()),
    "us_b8": _Mode(128, 1, True, lambda values: values.repeat(2)),
    "us_b16": _Mode(128, 2, True, lambda values: values.repeat(2)),
    "unpack_b16": _Mode(128, 2, True, _every_other),
    "e2b_b16": _Mode(16, 2, False, lambda values: values.repeat(16)),
    "e2b_b32": _Mode(32, 4, True, lambda values: values.repeat(8)),
    "blk": _Mode(32, 0, True, lambda values: np.tile(values, BLOCKS)),
    "dintlv_b32": _Mode(512, 4, True, lambda values: values.reshape(-1, 2).T.ravel()),
}
# Bytes read, and the alignment that they need.
_MASK_MODES = {"norm": (32, 32), "us": (16, 16), "ds": (64, 32)}


def in_ub(op: str, view: View) -> Scope:
    scope = in_function(op)
    if view.ptr.memspace is not AddressSpace.ub:
        raise TlaCoreAPIError(f"{op} takes a tile in UB, got {view!r}. Copy it there first.")
    return scope


def note_unaligned(scope: Scope, address: int) -> None:
    message = f"The address {address} is not a multiple of 32; the Unalign params take any."
    if scope.core is not None:
        scope.findings.note("unaligned-register-access", message)


def _own_bytes(view: View) -> int:
    """The bytes from a tile's first element on that are the tile's own."""
    extent, axes = view.extent, view.layout.axes
    count = extent[-1]
    if len(extent) == 2:
        if view.tag is not LayoutTag.RowMajor or axes[0].step == count:
            count *= extent[0]
        elif extent[0] <= 0:
            count = 0
    return int(count * view.ptr.dtype.storage.itemsize)


def _fetch(
    function: VectorFunction | None, view: View, start: int, nbytes: int, own: int, frame: FrameType
) -> tuple[bytes, Marks]:
    """Bytes of UB and their unset marks. Only the first `own` can race: the rest get dropped."""
    if function is None:
        return bytes(nbytes), None
    ub, stop = function.ub, start + nbytes
    if ub.watch is not None:
        buffer, last = view.ptr.allocation, start + min(own, nbytes)
        if buffer is not None and start < buffer.stop < last:
            last = buffer.stop
        if last > start:
            function.site(frame, ub, False).spans.add((start, last))
    if start >= 0 and stop <= ub.size:
        marks = ub.unset[start:stop] if ub.has_unset(start, stop) else None
        return ub.raw[start:stop].tobytes(), marks
    inside, poison = slice(start if start >= 0 else ub.size, stop), bytes([POISON])
    return bytes(ub.raw[inside]).ljust(nbytes, poison), ub.unset[inside].ljust(nbytes, poison)


def _unset_lanes(marks: Marks, width: int) -> Array | None:
    return None if marks is None else np.frombuffer(marks, f"u{width}").astype(bool)


def load(view: View, params: LoadParams | None, frame: FrameType) -> Any:
    scope, start, kind = in_ub("Tensor.load", view), view.address, view.ptr.dtype
    if isinstance(params, MaskLoadParams):
        return _load_mask(scope, view, params, frame)
    mode, width = _MODES["norm"], kind.storage.itemsize
    if scope.core is None:
        lane_type(kind)
    if params is not None:
        mode = _mode(view, params)
    if start % BLOCK_BYTES and mode.aligned and type(params) is not UnalignLoadParams:
        note_unaligned(scope, start)
    if isinstance(params, BlockLoadParams):
        data, marks = _fetch_blocks(scope, view, params, frame)
    else:
        data, marks = _fetch(scope.function, view, start, mode.nbytes, _own_bytes(view), frame)
    values, unset = mode.spread(np.frombuffer(data, kind.storage)), _unset_lanes(marks, width)
    unset = None if unset is None else mode.spread(unset)
    if mode.nbytes <= REGISTER_BYTES:
        return VectorSSA(values, kind, unset)
    halves = (slice(len(values) // 2), slice(len(values) // 2, None))
    return tuple(VectorSSA(values[h], kind, None if unset is None else unset[h]) for h in halves)


def _mode(view: View, params: LoadParams) -> _Mode:
    if not isinstance(params, NormalLoadParams | UnalignLoadParams | BlockLoadParams):
        raise TlaCoreAPIError(f"Tensor.load takes the params of a load, got {params!r}.")
    moved = params.post_update_stride and not isinstance(params, BlockLoadParams)
    if moved or params.post_mode != PostMode.POST_MODE_NORMAL or getattr(params, "is_pre", False):
        doubt("A load takes no is_pre, post_mode or post_update_stride; move the tile instead.")
    name = getattr(params, "load_dist", "norm")
    if name not in _MODES:
        raise unknown_name("load_dist", name, _MODES)
    mode = _MODES[name]
    if mode.width not in (0, view.ptr.dtype.storage.itemsize):
        raise TlaCoreAPIError(f"{name} loads elements of {mode.width} bytes, got {view.dtype}.")
    return mode


def _fetch_blocks(
    scope: Scope, view: View, params: BlockLoadParams, frame: FrameType
) -> tuple[bytes, Marks]:
    stride, skipped = as_index(params.block_stride), as_index(params.post_update_stride)
    if view.ptr.dtype.width not in (16, 32):
        doubt(f"A block load takes elements of 2 or 4 bytes, got {view.dtype}.")
    if scope.core and not (0 <= stride <= _LONGEST_STRIDE and 0 <= skipped <= _LONGEST_STRIDE):
        raise TlaCoreAPIError(f"The strides of a block load lie from 0 to 65535, got {params}.")
    first, buffer, blocks = view.address, view.ptr.allocation, []
    for k in range(BLOCKS):
        start = first + BLOCK_BYTES * (skipped + k * stride)
        own = 0 if buffer is not None and first < buffer.stop <= start else BLOCK_BYTES
        blocks.append(_fetch(scope.function, view, start, BLOCK_BYTES, own, frame))
    marks = b"".join(marks or bytes(BLOCK_BYTES) for _, marks in blocks)
    return b"".join(data for data, _ in blocks), marks if any(marks) else None


def check_mask_address(scope: Scope, view: View, multiple: int) -> None:
    if scope.core is not None and view.address % multiple:
        raise alignment_error("the address of the mask", view.address, multiple, "Move the tile.")


def _load_mask(scope: Scope, view: View, params: MaskLoadParams, frame: FrameType) -> MaskSSA:
    if params.load_dist not in _MASK_MODES:
        raise unknown_name("load_dist", params.load_dist, _MASK_MODES)
    nbytes, alignment = _MASK_MODES[params.load_dist]
    check_mask_address(scope, view, alignment)
    data, _ = _fetch(scope.function, view, view.address, nbytes, _own_bytes(view), frame)
    bits = np.unpackbits(np.frombuffer(data, np.uint8), bitorder="little").view(bool)
    bits = bits.repeat(2) if params.load_dist == "us" else bits[:: len(bits) // REGISTER_BYTES]
    if params.load_dist == "norm":
        return MaskSSA(bits, lane_count(view.ptr.dtype))
    shape = flattened(view.requested)
    size = 0 if RuntimeInt in map(type, shape) else int(np.prod(shape))
    return MaskSSA(bits, size if size in (32, 64, 128) else REGISTER_BYTES)


def gather(x: View | VectorSSA, y: VectorSSA, *, mask: MaskSSA | None = None) -> VectorSSA:
    """The elements of a UB tile, or the lanes of a register, that the indices `y` name."""
    in_function("gather")
    if not as_vector("gather", y).dtype.is_integer:
        raise TlaCoreAPIError(f"gather takes integer indices, got {y.dtype.__name__}.")
    if isinstance(x, VectorSSA):
        return lane_ops.permute(x, y, mask)
    function, kind = in_ub("gather", x).function, lane_type(x.ptr.dtype)
    data, width = np.zeros(lane_count(kind), kind.storage), kind.storage.itemsize
    on = active_lanes(mask, len(y.data))
    if function is None:
        return VectorSSA(data, kind)
    ub, count = function.ub, min(len(data), len(y.data))
    places = x.address // width + y.data[:count].astype(np.int64)
    wild = (places < 0) | (places >= ub.size // width)
    if y.unset is not None:
        wild |= y.unset[:count]
    places[wild] = 0
    unset, active = np.zeros(len(data), bool), np.zeros(len(data), bool)
    data[:count] = np.frombuffer(ub.raw, kind.storage)[places]
    unset[:count] = wild | (np.frombuffer(ub.unset, f"u{width}")[places] != 0)
    active[:count] = True if on is None else on[:count]
    if ub.watch is not None:
        starts, buffer = places[active[:count] & ~wild] * width, x.ptr.allocation
        if buffer is not None:
            starts = starts[(starts >= buffer.start) & (starts < buffer.stop)]
        spans = function.site(sys._getframe(1), ub, False).spans
        spans.update((start, start + width) for start in starts.tolist())
    return result(data, kind, unset if unset.any() else None, active)
