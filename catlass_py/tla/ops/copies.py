"""`copy` and `fill`: checked when issued, and carried out when their pipe reaches them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from catlass_py.device.formats import DType
from catlass_py.device.ordering import Pipe
from catlass_py.tla.errors import TlaCoreAPIError
from catlass_py.tla.machine.patches import Tile
from catlass_py.tla.machine.pipes import PipeId, Wait
from catlass_py.tla.machine.signals import fractals
from catlass_py.tla.machine.spaces import AddressSpace
from catlass_py.tla.ops import fixpipe
from catlass_py.tla.ops.moves import PLANS, Move, block_axis, in_blocks, is_empty
from catlass_py.tla.ops.mutexes import auto_locked, claim_guards
from catlass_py.tla.ops.operands import matrix, operand, patch_of
from catlass_py.tla.ops.routes import FP4, FP8, find_route, route_name
from catlass_py.tla.params import AtomicMode, CopyL0C2DstParams, CopyParams
from catlass_py.tla.scope import Scope, doubt, in_region
from catlass_py.tla.values.layouts import LayoutTag, block_elements
from catlass_py.tla.values.numeric import constant
from catlass_py.tla.values.pointers import memory_of
from catlass_py.tla.values.registers import either
from catlass_py.tla.values.views import View

_SCALE_TAG = {AddressSpace.l0a: LayoutTag.zZMxScale, AddressSpace.l0b: LayoutTag.nNMxScale}


def _atomic_type(dst: View, params: CopyParams | None) -> DType | None:
    """The type in which the copy adds to its destination, if it does."""
    if params is not None and not isinstance(params, CopyParams):
        raise TlaCoreAPIError(f"copy takes CopyL0C2DstParams or CopyUbToGmParams, got {params!r}.")
    if getattr(params, "atomic_mode", None) is not AtomicMode.ADD:
        return None
    if dst.ptr.memspace is not AddressSpace.gm or dst.dtype in FP8:
        raise TlaCoreAPIError(f"AtomicMode.ADD adds into GM, and not in fp8; got {dst!r}.")
    return dst.ptr.dtype.storage


def _check_scale(dst: View, scale: View) -> None:
    tag = _SCALE_TAG[dst.ptr.memspace]
    if not isinstance(scale, View) or (scale.addrspace, scale.tag) != ("l1", tag):
        raise TlaCoreAPIError(
            f"The scale for {dst.addrspace} is a {tag} tile in L1, got {scale!r}."
        )
    if scale.ptr.dtype.width != 8:
        raise TlaCoreAPIError(f"A scale holds Float8E8M0, got {scale.dtype}.")


def copy(
    dst: View, src: View, params: CopyParams | None = None, *, scale: View | None = None
) -> None:
    """Copy a tile. The two address spaces choose the route and the pipe, and the tags the format.

    `scale` attaches MX scales to a tile on its way from L1 to L0A or L0B.
    """
    route, name = find_route(dst, src, scaled=scale is not None), route_name(dst, src)
    scope = in_region(f"A copy from {name}", route.kind)
    adds = _atomic_type(dst, params)
    options = params if isinstance(params, CopyL0C2DstParams) else CopyL0C2DstParams()
    if route.pipe is PipeId.FIX:
        fixpipe.check_options(dst, src, options)
    if scale is not None:
        _check_scale(dst, scale)
    claim_guards(scope, route.pipe)
    core = scope.core
    if core is None:
        return
    if is_empty(name, dst, src):
        scope.findings.note("empty-copy", "The copy has an empty extent, so it does nothing.")
    elif route.pipe is not PipeId.FIX:
        _submit(scope, "copy", route.pipe, PLANS[name](core, dst, src, scale), adds)
    else:
        moves, area = fixpipe.plan(core, dst, src, options), 0
        if options.unit_flag:
            area = fractals(patch_of(memory_of(core, src.ptr), src, matrix(dst.extent)).regions)
        _submit(scope, "copy", route.pipe, moves, adds, area)


def _added(old: Tile, new: Tile, dtype: DType) -> Tile:
    total = old.bits.view(dtype) + new.bits.view(dtype)
    return Tile(total.view(old.bits.dtype), either(old.unset, new.unset))


def _submit(
    scope: Scope,
    name: str,
    pipe_id: PipeId,
    moves: Sequence[Move],
    adds: DType | None = None,
    unit_area: int = 0,
) -> None:
    """Queue the moves as one operation. `unit_area` is the L0C whose unit flags it takes."""
    core = scope.core
    assert core is not None
    step, handshake = core.step(name), core.block.handshake

    def run(pipe: Pipe) -> None:
        if unit_area:
            handshake.before_drain(unit_area, pipe)
        operation = pipe.begin(step)
        for source, target, convert in moves:
            tile = source.read(operation) if source else Tile(np.empty(0), None)
            tile = tile if convert is None else convert(tile)
            tile = tile if adds is None else _added(target.patch.read(), tile, adds)
            target.write(core, operation, tile, atomic=adds is not None)
        if unit_area:
            handshake.drained(unit_area, pipe)

    for _, target, _ in moves:
        if target.allocation is not None and target.patch.stop > target.allocation.stop:
            message = f"The padding that this writes runs past the end of {target.allocation}."
            core.launch.findings.note("padding-past-the-buffer", message)
    wait, sides = None, [side for move in moves for side in (move.source, move.target)]
    if unit_area:
        awaited = "an mmad with unit_flag=3 over all of the tile that it copies"
        wait, sides = Wait(lambda: handshake.can_drain(unit_area), awaited, step.line), sides[1::2]
        handshake.copies_issued += 1
    with auto_locked(scope, pipe_id, (side.allocation for side in sides if side)):
        core.issue(pipe_id, run, wait)


def fill(view: View, value: float) -> None:
    scope = in_region("Tensor.fill", "cube")
    if view.addrspace != "l1" or view.tag not in (LayoutTag.zN, LayoutTag.nZ):
        raise TlaCoreAPIError(f"fill takes a zN or nZ tile in L1, got {view!r}.")
    if constant(value, "The value of fill") != 0:
        raise TlaCoreAPIError(f"fill can write only 0, got {value!r}.")
    if view.dtype not in (*FP8, *FP4):
        doubt(f"fill takes fp8 and fp4 tiles, got {view.dtype}.")
    claim_guards(scope, PipeId.MTE2)
    axis, (rows, cols) = block_axis(view), matrix(view.extent)
    ragged = -view.offset[axis] % block_elements(view.ptr.dtype)
    skip = (0, ragged) if axis else (ragged, 0)
    shape = in_blocks(view, (rows - skip[0], cols - skip[1]))
    if scope.core is not None and min(shape) > 0:
        target = operand(scope.core, "the filled tile", view, shape, skip=skip)
        zeros = Tile(np.zeros(shape, f"u{view.ptr.dtype.format.nbytes(1)}"), None)
        _submit(scope, "fill", PipeId.MTE2, [Move(None, target, lambda _: zeros)])
