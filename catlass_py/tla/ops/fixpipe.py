"""Copies out of L0C: narrowing, ReLU, and the split between two vector cores."""

from __future__ import annotations

import numpy as np

from catlass_py._support.integers import ceil_div, round_up
from catlass_py.device import lanewise
from catlass_py.device.casts import cast_into
from catlass_py.device.rounding import RoundMode
from catlass_py.tla.errors import TlaCoreAPIError
from catlass_py.tla.machine.core import Core
from catlass_py.tla.machine.patches import Tile
from catlass_py.tla.machine.spaces import AddressSpace
from catlass_py.tla.ops.moves import SOURCE, TARGET, Move, check_start, check_ub, in_blocks
from catlass_py.tla.ops.operands import matrix, operand
from catlass_py.tla.params import CopyL0C2DstParams, L0C2UBMode, QuantMode
from catlass_py.tla.scope import doubt
from catlass_py.tla.values.layouts import LayoutTag
from catlass_py.tla.values.numeric import constant
from catlass_py.tla.values.views import View

_SPLITS = (L0C2UBMode.SPLIT_M, L0C2UBMode.SPLIT_N)
_SPLIT_N_UNIT = 32


def check_options(dst: View, src: View, params: CopyL0C2DstParams) -> None:
    if params.quant_mode != QuantMode.NO_QUANT:
        raise TlaCoreAPIError("No route out of L0C quantises; use QuantMode.NO_QUANT.")
    if constant(params.unit_flag, "The unit_flag of a copy") not in (0, 3):
        raise TlaCoreAPIError(f"The unit_flag of a copy is 0 or 3, got {params.unit_flag}.")
    if dst.ptr.memspace is AddressSpace.ub and params.l0c2ub_mode in _SPLITS:
        if dst.tag is not LayoutTag.RowMajor:
            raise TlaCoreAPIError(f"A split copy to UB writes RowMajor, got {dst.tag}.")
        if params.relu_enable or dst.ptr.dtype is not src.ptr.dtype:
            doubt("A split copy to UB can neither change the type nor apply ReLU.")


def plan(core: Core, dst: View, src: View, params: CopyL0C2DstParams) -> list[Move]:
    source_type, target_type = src.ptr.dtype.storage, dst.ptr.dtype.storage
    relu = bool(params.relu_enable)

    def finish(tile: Tile) -> Tile:
        values = tile.bits.view(source_type)
        if relu:
            lanewise.relu(values, out=values)
        if source_type.itemsize == target_type.itemsize:
            return tile
        narrow = np.empty(values.shape, target_type)
        cast_into(narrow, values, RoundMode.RINT, None)
        return Tile(narrow.view(f"u{narrow.itemsize}"), tile.unset)

    rows, cols = shape = matrix(dst.extent)
    if dst.ptr.memspace is not AddressSpace.ub:
        padded = shape if dst.ptr.memspace is AddressSpace.gm else in_blocks(dst, shape)
        if dst.ptr.memspace is AddressSpace.l1:
            check_start(TARGET, dst)
        source = operand(core, SOURCE, src, shape, padded)
        return [Move(source, operand(core, TARGET, dst, shape, padded), finish)]

    shares = {int(params.l0c2ub_mode): (0, 0)}
    if params.l0c2ub_mode == L0C2UBMode.SPLIT_M:
        shape = (ceil_div(rows, 2), cols)
        shares = {0: (0, 0), 1: (shape[0], 0)}
    elif params.l0c2ub_mode == L0C2UBMode.SPLIT_N:
        shape = (rows, round_up(cols, _SPLIT_N_UNIT) // 2)
        shares = {0: (0, 0), 1: (0, shape[1])}
    check_ub(TARGET, dst, shape)
    padded = in_blocks(dst, shape)
    return [
        Move(
            operand(core, SOURCE, src, shape, padded, skip=skip, lenient=any(skip)),
            operand(
                core, TARGET, dst, shape, padded, memory=core.block.memory(AddressSpace.ub, aiv)
            ),
            finish,
        )
        for aiv, skip in shares.items()
    ]
