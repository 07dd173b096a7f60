"""The extent that each route moves. One side of a copy decides it, and which side varies."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from catlass_py._support.integers import ceil_div, round_up
from catlass_py.device.cube import BLOCK_BYTES, FRACTAL, MX_BLOCK
from catlass_py.tla.errors import TlaCoreAPIError
from catlass_py.tla.machine.core import Core
from catlass_py.tla.machine.memory import Memory
from catlass_py.tla.machine.patches import Pair, Patch, Tile
from catlass_py.tla.machine.spaces import CAPACITY
from catlass_py.tla.ops.operands import Operand, alignment_error, compact, matrix, operand
from catlass_py.tla.values.layouts import SCALE_TAGS, LayoutTag, block_elements, flattened
from catlass_py.tla.values.views import View

SOURCE, TARGET = "the source of the copy", "the destination of the copy"
_BLOCKS_ALONG_ROWS = (LayoutTag.nZ, LayoutTag.nNMxScale, LayoutTag.ColumnMajor)


class Move(NamedTuple):
    source: Operand | None
    target: Operand
    convert: Callable[[Tile], Tile] | None = None


def block_axis(view: View) -> int:
    """The axis whose elements are adjacent in memory."""
    return 0 if view.tag in _BLOCKS_ALONG_ROWS and len(view.extent) > 1 else 1


def in_blocks(view: View, shape: Pair, across: int = 1) -> Pair:
    """A shape rounded up to 32 bytes on the adjacent axis, and to `across` on the other."""
    block = 2 if view.tag in SCALE_TAGS else block_elements(view.ptr.dtype)
    rows, cols = (across, block) if block_axis(view) else (block, across)
    return round_up(shape[0], rows), round_up(shape[1], cols)


def check_start(what: str, view: View) -> None:
    if view.address % BLOCK_BYTES:
        mend = "Transfers start on a 32-byte boundary; UnalignLoadParams reaches other elements."
        raise alignment_error(f"the address of {what}", view.address, BLOCK_BYTES, mend)


def _pitch(view: View, shape: Pair) -> int:
    """Bytes from one row of a flat tile to the next, or 0 if there is no next."""
    axis = 1 - block_axis(view)
    if shape[axis] == 1 or len(view.extent) == 1:
        return 0
    return view.layout.axes[axis].step * view.ptr.dtype.storage.itemsize


def check_ub(what: str, view: View, shape: Pair) -> None:
    check_start(what, view)
    if _pitch(view, shape) % BLOCK_BYTES:
        mend = "Pad the stride, as make_tensor_like does."
        raise alignment_error(f"the row pitch of {what}", _pitch(view, shape), BLOCK_BYTES, mend)


def _between_gm_and_ub(core: Core, dst: View, src: View, _: View | None) -> list[Move]:
    gm, ub, what = (src, dst, TARGET) if src.addrspace == "gm" else (dst, src, SOURCE)
    shape = matrix(gm.extent)
    row = shape[1] * ub.ptr.dtype.storage.itemsize
    if row % BLOCK_BYTES and _pitch(ub, shape) == row == _pitch(gm, shape):
        message = "The rows are not whole 32-byte blocks; this works only as one contiguous run."
        core.launch.findings.note("unpadded-rows", message)
        check_start(what, ub)
    else:
        check_ub(what, ub, shape)
    return [Move(operand(core, SOURCE, src, shape), operand(core, TARGET, dst, shape))]


def _within_ub(core: Core, dst: View, src: View, _: View | None) -> list[Move]:
    shape = matrix(src.extent)
    padded = in_blocks(src, shape)
    if block_axis(dst) == 0:
        cols = block_elements(src.ptr.dtype)
        rows = max(cols, FRACTAL)
        if shape[0] % rows or shape[1] % cols:
            raise TlaCoreAPIError(
                f"A transposing copy of {src.dtype} moves whole blocks of {rows} × {cols}, "
                f"but the tile is {shape[0]} × {shape[1]}."
            )
    for what, view in ((SOURCE, src), (TARGET, dst)):
        check_ub(what, view, shape)
        row = padded[block_axis(view)] * view.ptr.dtype.storage.itemsize
        if 0 < _pitch(view, shape) < row:
            raise TlaCoreAPIError(
                f"The rows of {what} lie {_pitch(view, shape)} bytes apart, but each moves {row}."
            )
    return [
        Move(operand(core, SOURCE, src, shape, padded), operand(core, TARGET, dst, shape, padded))
    ]


def _ub_to_l1(core: Core, dst: View, src: View, _: View | None) -> list[Move]:
    shape = moved = matrix(src.extent)
    if src.tag is LayoutTag.zN:
        shape = moved = (matrix(dst.extent)[0], shape[1])
    elif src.tag is LayoutTag.RowMajor:
        moved = matrix(flattened(src.requested))
        check_ub(SOURCE, src, moved)
    check_start(SOURCE, src)
    check_start(TARGET, dst)
    moved = in_blocks(dst, moved)
    source = operand(core, SOURCE, src, shape, moved, lenient=True)
    return [Move(source, operand(core, TARGET, dst, shape, moved))]


def _gm_to_l1(core: Core, dst: View, src: View, _: View | None) -> list[Move]:
    shape = matrix(src.extent)
    if dst.tag in SCALE_TAGS and src.tag is LayoutTag.RowMajor:
        # The host has laid these scales out already, so their bytes go across as they are.
        dst = compact(dst, LayoutTag.RowMajor, shape)
        return [Move(operand(core, SOURCE, src, shape), operand(core, TARGET, dst, shape))]
    padded = in_blocks(dst, shape)
    target = operand(core, TARGET, dst, padded)
    if dst.tag in SCALE_TAGS:
        return [Move(operand(core, SOURCE, src, shape, padded), target)]
    check_start(TARGET, dst)
    widths = ((0, padded[0] - shape[0]), (0, padded[1] - shape[1]))

    def zero_padded(tile: Tile) -> Tile:
        unset = None if tile.unset is None else np.pad(tile.unset, widths)
        return Tile(np.pad(tile.bits, widths), unset)

    return [
        Move(operand(core, SOURCE, src, shape), target, None if padded == shape else zero_padded)
    ]


def scale_patch(core: Core, view: View, shape: Pair) -> Patch:
    """The scales of an L0 tile. They lie in a side memory, one for each element."""
    space, planes = view.ptr.memspace, core.block.scales
    if space not in planes:
        planes[space] = Memory("scales", space, bytearray(2 * CAPACITY[space]), None)
    address = view.ptr.address * 8 // view.ptr.dtype.width
    rows, cols = view.layout.axes
    return Patch(planes[space], address, (rows, cols), matrix(view.offset), shape, 8)


def _l1_to_l0(core: Core, dst: View, src: View, scale: View | None) -> list[Move]:
    shape = matrix(dst.extent)
    padded = in_blocks(dst, shape, FRACTAL)
    check_start(SOURCE, src)
    check_start(TARGET, dst)
    source = operand(core, SOURCE, src, shape, padded, lenient=True)
    moves = [Move(source, operand(core, TARGET, dst, shape, padded))]
    core.block.scaled[dst.ptr.memspace, dst.address] = scale is not None
    if scale is None:
        return moves
    k_axis = block_axis(dst)
    groups = ceil_div(padded[k_axis], MX_BLOCK)

    def spread(tile: Tile) -> Tile:
        unset = None if tile.unset is None else tile.unset.repeat(MX_BLOCK, k_axis)
        return Tile(tile.bits.repeat(MX_BLOCK, k_axis), unset)

    grid = (shape[0], groups) if k_axis else (groups, shape[1])
    spread_shape = (shape[0], padded[1]) if k_axis else (padded[0], shape[1])
    scales = operand(core, "the scale of the copy", scale, grid, lenient=True)
    return [*moves, Move(scales, Operand(scale_patch(core, dst, spread_shape), (), None), spread)]


PLANS: dict[str, Callable[[Core, View, View, View | None], list[Move]]] = {
    "gm to ub": _between_gm_and_ub,
    "ub to gm": _between_gm_and_ub,
    "ub to ub": _within_ub,
    "ub to l1": _ub_to_l1,
    "gm to l1": _gm_to_l1,
    "l1 to l0a": _l1_to_l0,
    "l1 to l0b": _l1_to_l0,
}


def is_empty(name: str, dst: View, src: View) -> bool:
    """Whether the side that decides the extent has none."""
    decides = dst if name == "ub to gm" or name.startswith(("l1", "l0c")) else src
    return min(decides.extent) <= 0 or (src.tag is LayoutTag.zN and dst.extent[0] <= 0)
