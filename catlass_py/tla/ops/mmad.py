"""The cube's matrix multiply, plain and with MX scales."""

from __future__ import annotations

from typing import Any

import numpy as np

from catlass_py._support.integers import round_up
from catlass_py.device.arch import A950
from catlass_py.device.casts import HF32_MANTISSA_BITS, Ties, cast_into, decode, round_mantissa
from catlass_py.device.cube import FRACTAL, SCALE_GROUP
from catlass_py.device.formats import FLOAT32, FLOAT64, Array
from catlass_py.device.ordering import Pipe
from catlass_py.device.rounding import RoundMode
from catlass_py.tla.errors import TlaCoreAPIError
from catlass_py.tla.machine.core import Core
from catlass_py.tla.machine.patches import Patch, Tile
from catlass_py.tla.machine.pipes import PipeId, Wait
from catlass_py.tla.machine.signals import fractals
from catlass_py.tla.ops.moves import check_start, scale_patch
from catlass_py.tla.ops.mutexes import auto_locked, claim_guards
from catlass_py.tla.ops.operands import compact, matrix, operand
from catlass_py.tla.ops.routes import CUBE_TYPES, FP4, FP8
from catlass_py.tla.params import ComputeOrder, HF32Mode
from catlass_py.tla.scope import doubt, in_region
from catlass_py.tla.values.layouts import LayoutTag, as_index
from catlass_py.tla.values.numeric import Bool, Float8E8M0, Numeric
from catlass_py.tla.values.registers import either
from catlass_py.tla.values.views import View

_PLACES = (
    ("acc", "l0c", LayoutTag.L0Clayout),
    ("lhs", "l0a", LayoutTag.zN),
    ("rhs", "l0b", LayoutTag.nZ),
)
_TIES: dict[HF32Mode, Ties] = {
    HF32Mode.HF32_NEAREST_ZERO: "zero",
    HF32Mode.HF32_NEAREST_EVEN: "even",
}
_LAST_STEP = 3


def _check(op: str, acc: View, lhs: View, rhs: View, init_c: Any) -> None:
    for view, (name, space, tag) in zip((acc, lhs, rhs), _PLACES, strict=True):
        if not isinstance(view, View) or (view.addrspace, view.tag) != (space, tag):
            raise TlaCoreAPIError(f"{name} of {op} is a {tag} tile in {space}, got {view!r}.")
    types = {lhs.dtype, rhs.dtype}
    if op == "mmad_mx":
        valid, takes = types <= set(FP8) or types <= set(FP4), "two fp8 or two fp4 operands"
    else:
        valid = types <= set(FP8) or (len(types) == 1 and types <= set(CUBE_TYPES))
        takes = "two operands of f32, f16, bf16 or i8, or two of fp8"
    if not valid:
        raise TlaCoreAPIError(f"{op} takes {takes}; got {lhs.dtype} and {rhs.dtype}.")
    total = "i32" if lhs.dtype == "i8" else "f32"
    if acc.dtype != total:
        raise TlaCoreAPIError(f"{lhs.dtype} operands add up in {total}, but acc is {acc.dtype}.")
    if not (init_c is None or isinstance(init_c, bool | np.bool_ | Bool)):
        doubt(f"init_c is a bool or a Bool, got {init_c!r}. Write a comparison, such as k == 0.")


def _values(tile: Tile, kind: type[Numeric], scales: Patch | None, ties: Ties | None) -> Tile:
    """An operand as float64, with zeros in place of what was never written.

    BLAS sums in an order that depends on a result's place in the tile. In float32 that would
    show, and `a @ a.T`, which is symmetric on the device, would not be.
    """
    unset = tile.unset
    if kind.is_integer:
        values = tile.bits.view(kind.storage)
    elif kind.width <= 8:
        values = decode(tile.bits, kind.format)
    else:
        values = np.empty(tile.bits.shape, FLOAT32)
        cast_into(values, tile.bits.view(kind.storage), RoundMode.NONE, None)
    if ties is not None and kind.width == 32:
        values = round_mantissa(values, HF32_MANTISSA_BITS[A950], ties)
    values = values.astype(FLOAT64)
    if scales is not None:
        codes, missing = scales.read()
        factors = decode(codes, Float8E8M0.format)
        if missing is not None:
            factors[missing], unset = 0, either(unset, missing & (values != 0))
        values *= factors
    if unset is not None:
        values[unset] = 0
    return Tile(values, unset)


def _spoilt(a: Tile, b: Tile) -> Array | None:
    """The results that depend on never-written operands. Their product with zero counts as zero."""
    weights = None
    if a.unset is not None:
        weights = a.unset.astype(FLOAT32) @ np.float32(either(b.bits != 0, b.unset))
    if b.unset is not None:
        more = (a.bits != 0).astype(FLOAT32) @ b.unset.astype(FLOAT32)
        weights = more if weights is None else weights + more
    return None if weights is None else weights > 0


def _check_scales(core: Core, op: str, *views: View) -> None:
    for view in views:
        scaled = core.block.scaled.get((view.ptr.memspace, view.address))
        if scaled is not None and scaled != (op == "mmad_mx"):
            raise TlaCoreAPIError(
                f"The {view.addrspace} operand of {op} was loaded with{'out' * (not scaled)} a "
                "scale. Use mmad_mx after copy(..., scale=...), and mmad otherwise."
            )


def _multiply(
    op: str, acc: View, lhs: View, rhs: View, init_c: Any, unit_flag: Any, ties: Ties | None
) -> None:
    scope = in_region(op, "cube")
    _check(op, acc, lhs, rhs, init_c)
    claim_guards(scope, PipeId.CUBE)
    if scope.core is None:
        return
    core, fresh, unit = scope.core, bool(init_c), int(as_index(unit_flag or 0))
    if unit not in (0, 2, _LAST_STEP):
        raise TlaCoreAPIError(f"The unit_flag of {op} is 0, 2 or 3, got {unit}.")
    (m, k), n = matrix(lhs.extent), matrix(rhs.extent)[1]
    if min(m, n, k) <= 0:
        scope.findings.note("empty-mmad", f"The {op} has an empty extent, so it does nothing.")
        return
    _check_scales(core, op, lhs, rhs)
    if op == "mmad_mx" and k % SCALE_GROUP:
        scope.findings.note("mx-depth", f"K is {k}, but the device takes it in steps of 64.")
    tall, wide = round_up(m, FRACTAL), round_up(n, FRACTAL)
    shapes = (((m, n), (tall, wide)), ((m, k), (tall, k)), ((k, n), (k, wide)))
    sides, scales = [], []
    for view, (name, _, tag), (shape, padded) in zip((acc, lhs, rhs), _PLACES, shapes, strict=True):
        check_start(f"{name} of the {op}", view)
        seen = compact(view, tag, shape)
        sides.append(operand(core, f"{name} of the {op}", seen, shape, padded))
        scales.append(
            scale_patch(core, seen, padded) if op == "mmad_mx" and view is not acc else None
        )
    total, left, right = sides
    step, handshake = core.step(op), core.block.handshake
    area = fractals(total.patch.regions) if unit else 0

    def run(pipe: Pipe) -> None:
        if handshake.raised & area:
            message = "No copy has taken the last unit_flag=3 on this L0C; a device may hang here."
            core.launch.findings.note("unit-flag-raised", message, step.line)
        handshake.before_fill(area, pipe)
        operation = pipe.begin(step)
        a = _values(left.read(operation), lhs.ptr.dtype, scales[1], ties)
        b = _values(right.read(operation), rhs.ptr.dtype, scales[2], ties)
        product, unset = (a.bits @ b.bits).astype(acc.ptr.dtype.storage), _spoilt(a, b)
        if _hides_garbage(a, b, unset, m, n):
            message = "Never-written data is multiplied by zero; on a device it may be NaN."
            core.launch.findings.note("zero-times-unwritten", message, step.line)
        if np.isnan(a.bits[:m]).any() or np.isnan(b.bits[:, :n]).any():
            message = f"An operand of the {op} holds NaN, which may stop a device with an error."
            core.launch.findings.note("nan-operand", message, step.line)
        if unset is not None:
            product.view(np.int32)[unset] = -1
        if not fresh:
            before = total.patch.read()
            product += before.bits.view(product.dtype)
            unset = either(unset, before.unset)
        total.write(core, operation, Tile(product.view(np.uint32), unset))
        if unit == _LAST_STEP:
            handshake.filled(area, pipe)

    earlier = handshake.copies_issued
    wait = Wait(lambda: handshake.can_fill(area, earlier), "a copy to free L0C", step.line)
    with auto_locked(scope, PipeId.CUBE, (side.allocation for side in sides[bool(unit) :])):
        core.issue(PipeId.CUBE, run, wait)


def _hides_garbage(a: Tile, b: Tile, spoilt: Array | None, m: int, n: int) -> bool:
    if spoilt is None or spoilt[:m, :n].any():
        return False
    in_a = a.unset is not None and a.unset[:m].any()
    return bool(in_a or (b.unset is not None and b.unset[:, :n].any()))


def mmad(
    acc: View,
    lhs: View,
    rhs: View,
    init_c: Any = None,
    unit_flag: Any = None,
    compute_order: ComputeOrder = ComputeOrder.M_FIRST,
    hf32_mode: HF32Mode = HF32Mode.HF32_DISABLE,
) -> None:
    """Add `lhs @ rhs` to `acc`, or with `init_c` replace it.

    `unit_flag` is 2 while accumulating and 3 on the last step, to hand L0C to a copy without flags.
    """
    _multiply("mmad", acc, lhs, rhs, init_c, unit_flag, _TIES.get(hf32_mode))


def mmad_mx(
    acc: View,
    lhs: View,
    rhs: View,
    init_c: Any = None,
    unit_flag: Any = None,
    compute_order: ComputeOrder = ComputeOrder.M_FIRST,
) -> None:
    """`mmad` of fp8 or fp4 operands that were loaded with `copy(..., scale=...)`."""
    _multiply("mmad_mx", acc, lhs, rhs, init_c, unit_flag, None)
