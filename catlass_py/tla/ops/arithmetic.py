"""Lane-by-lane arithmetic, logic, comparison and selection, and their scalar forms."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from catlass_py._support.validate import one_of
from catlass_py.device import lanewise
from catlass_py.device.formats import Array
from catlass_py.device.instructions import COMPARISONS
from catlass_py.tla.errors import TlaCoreAPIError
from catlass_py.tla.scope import doubt, in_function
from catlass_py.tla.values.masks import MaskSSA, active_lanes, as_mask, lanes_on, mask_of
from catlass_py.tla.values.numeric import (
    SCALARS,
    Float,
    Float16,
    Float32,
    Numeric,
    PerThread,
    as_numeric,
    at_run_time,
    common_type,
    ieee,
    make,
)
from catlass_py.tla.values.registers import (
    VectorSSA,
    as_vector,
    combine,
    either,
    lane_divide,
    lane_value,
    paired,
    result,
    returning,
    transform,
)
from catlass_py.tla.values.threadwise import picked

_OF_SCALARS = {"exp": ieee(math.exp, np.exp), "log": ieee(math.log, np.log)}


def _binary(
    op: str, lanes: Callable[..., Any], scalars: Callable[..., Any], lhs: Any, rhs: Any, mask: Any
) -> Any:
    if type(lhs) is not VectorSSA and type(rhs) is not VectorSSA:
        _refuse_mask(op, mask, lhs, rhs)
        return scalars(lhs, rhs)
    return combine(op, lanes, lhs, rhs, mask)


def _refuse_mask(op: str, mask: Any, *operands: Any) -> None:
    for operand in operands:
        if not isinstance(operand, SCALARS):
            raise TlaCoreAPIError(f"{op} takes vectors and scalars, got {operand!r}.")
    if mask is not None:
        raise TlaCoreAPIError(f"{op} of scalars takes no mask.")


_lane_maximum, _lane_minimum = returning(lanewise.maximum), returning(lanewise.minimum)


def _alike(op: str, x: Any, y: Any) -> tuple[Numeric, Numeric]:
    """Two scalars to pick from. A literal takes the type of the other one if it can."""
    if type(x) is type(y) and isinstance(x, Numeric):
        return x, y

    def adopted(value: Any, other: Any) -> Any:
        fits = isinstance(other, Numeric) and (other.is_float or isinstance(value, int))
        return type(other)(value) if fits and not isinstance(value, Numeric) else value

    return common_type(op, adopted(x, y), adopted(y, x))


def _scalar_extreme(pick: Callable[[Any, Any], Any], lhs: Any, rhs: Any) -> Any:
    """`max` or `min` of two scalars. NaN propagates."""
    if not isinstance(lhs, Numeric) and not isinstance(rhs, Numeric):
        return pick(lhs, rhs)
    a, b = _alike(pick.__name__, lhs, rhs)
    beats = (b.value > a.value if pick is max else b.value < a.value) | (b.value != b.value)
    if type(beats) is PerThread:
        return make(type(a), picked(beats, b.value, a.value, a.is_float), a.level | b.level)
    return make(type(a), b.value if beats else a.value, a.level | b.level)


def add(lhs: Any, rhs: Any, *, mask: MaskSSA | None = None) -> Any:
    """The sum. Here and in the other operations, lanes that the mask turns off give zero."""
    return _binary("add", np.add, operator.add, lhs, rhs, mask)


def sub(lhs: Any, rhs: Any, *, mask: MaskSSA | None = None) -> Any:
    """The difference."""
    return _binary("sub", np.subtract, operator.sub, lhs, rhs, mask)


def mul(lhs: Any, rhs: Any, *, mask: MaskSSA | None = None) -> Any:
    """The product."""
    return _binary("mul", np.multiply, operator.mul, lhs, rhs, mask)


def div(lhs: Any, rhs: Any, *, mask: MaskSSA | None = None) -> Any:
    """The quotient. Integer lanes truncate toward zero."""
    return _binary("div", lane_divide, operator.truediv, lhs, rhs, mask)


def maximum(lhs: Any, rhs: Any, *, mask: MaskSSA | None = None) -> Any:
    """The larger of two vectors or scalars. NaN propagates."""
    return _binary("max", _lane_maximum, lambda a, b: _scalar_extreme(max, a, b), lhs, rhs, mask)


def minimum(lhs: Any, rhs: Any, *, mask: MaskSSA | None = None) -> Any:
    """The smaller of two vectors or scalars. NaN propagates."""
    return _binary("min", _lane_minimum, lambda a, b: _scalar_extreme(min, a, b), lhs, rhs, mask)


def _unary(op: str, lanes: np.ufunc, scalar: Callable[[Any], Any], operand: Any, mask: Any) -> Any:
    if type(operand) is not VectorSSA:
        _refuse_mask(op, mask, operand)
        return scalar(operand)
    return transform(op, lanes, operand, mask)


def _transcendental(function: np.ufunc, operand: Any, mask: Any) -> Any:
    op = function.__name__
    kind = operand.dtype if type(operand) is VectorSSA else type(as_numeric(operand))
    if not kind.is_float:
        raise TlaCoreAPIError(f"{op} takes floats, got {kind.__name__}. Convert with `to` first.")
    if type(operand) is VectorSSA and kind is not Float32 and kind is not Float16:
        doubt(f"{op} takes Float16 or Float32 lanes, got {kind.__name__}. Convert with `to` first.")

    def scalar(value: Any) -> Numeric:
        x = as_numeric(value)
        if function is np.sqrt and isinstance(x, Float):
            return x.sqrt()
        return make(kind, kind.fit(_OF_SCALARS[op](x.value)), x.level)

    return _unary(op, function, scalar, operand, mask)


def exp(operand: Any, *, mask: MaskSSA | None = None) -> Any:
    """e to the power of each lane, or of a scalar."""
    return _transcendental(np.exp, operand, mask)


def log(operand: Any, *, mask: MaskSSA | None = None) -> Any:
    """The natural logarithm of each lane, or of a scalar."""
    return _transcendental(np.log, operand, mask)


def sqrt(operand: Any, *, mask: MaskSSA | None = None) -> Any:
    """The square root of each lane, or of a scalar."""
    return _transcendental(np.sqrt, operand, mask)


def absolute(operand: Any, *, mask: MaskSSA | None = None) -> Any:
    """The magnitude of each lane, or of a scalar."""
    return _unary("abs", np.absolute, abs, operand, mask)


def neg(operand: Any, *, mask: MaskSSA | None = None) -> Any:
    """The negative of each lane."""
    return _unary("neg", np.negative, operator.neg, operand, mask)


def _shift(op: str, function: np.ufunc, source: Any, shift: Any, mask: Any) -> VectorSSA:
    in_function(op)
    kind = as_vector(op, source).dtype
    if not kind.is_integer:
        raise TlaCoreAPIError(f"{op} takes integer lanes, got {kind.__name__}; bitcast them first.")
    if not kind.signed or kind.width > 32:
        doubt(f"{op} takes Int8, Int16 or Int32 lanes, got {kind.__name__}.")
    if type(shift) is VectorSSA:
        counts, unset = shift.bitcast(kind).data, either(source.unset, shift.unset)
    else:
        count = as_numeric(shift)
        if count.value < 0 and not count.level:
            raise TlaCoreAPIError(f"{op} needs a count of at least 0, got {count}.")
        counts, unset = lane_value(op, kind, min(count.value, kind.width)), source.unset
    data = function(source.data, counts)
    return result(data, kind, unset, active_lanes(mask, len(data)))


def shift_left(source: VectorSSA, shift: Any, *, mask: MaskSSA | None = None) -> VectorSSA:
    """Each lane shifted left, by one count or by a vector of them."""
    return _shift("shift_left", np.left_shift, source, shift, mask)


def shift_right(source: VectorSSA, shift: Any, *, mask: MaskSSA | None = None) -> VectorSSA:
    """Each lane shifted right. Signed lanes keep their sign."""
    return _shift("shift_right", np.right_shift, source, shift, mask)


def _masked(on: Array, mask: Any) -> MaskSSA:
    active = active_lanes(mask, len(on))
    return mask_of(on if active is None else on & active)


def _bitwise(op: str, function: Callable[[Any, Any], Any], lhs: Any, rhs: Any, mask: Any) -> Any:
    if type(lhs) is MaskSSA:
        in_function(op)
        other = active_lanes(as_mask(rhs), lhs.lanes)
        return _masked(function(lanes_on(lhs, lhs.lanes), True if other is None else other), mask)
    a, b, vector, unset = paired(op, lhs, rhs)
    bits = f"u{a.itemsize}"
    data = function(a.view(bits), b.view(bits)).view(a.dtype)
    return result(data, vector.dtype, unset, active_lanes(mask, len(data)))


def bitwise_and(src0_reg: Any, src1_reg: Any, *, mask: MaskSSA | None = None) -> Any:
    """The and of two masks, or of the bits of two vectors."""
    return _bitwise("bitwise_and", np.bitwise_and, src0_reg, src1_reg, mask)


def bitwise_or(src0_reg: Any, src1_reg: Any, *, mask: MaskSSA | None = None) -> Any:
    """The or of two masks, or of the bits of two vectors."""
    return _bitwise("bitwise_or", np.bitwise_or, src0_reg, src1_reg, mask)


def bitwise_xor(src0_reg: Any, src1_reg: Any, *, mask: MaskSSA | None = None) -> Any:
    """The exclusive or of two masks, or of the bits of two vectors."""
    return _bitwise("bitwise_xor", np.bitwise_xor, src0_reg, src1_reg, mask)


def bitwise_not(operand: Any, *, mask: MaskSSA | None = None) -> Any:
    """The complement of a mask, or of the bits of a vector."""
    return _bitwise("bitwise_not", lambda a, _: ~a, operand, operand, mask)


def cmp(lhs: VectorSSA, rhs: Any, mode: str, *, mask: MaskSSA | None = None) -> MaskSSA:
    """The mask of lanes where the comparison holds. `mode` is lt, le, gt, ge, eq or ne."""
    a, b, _, _ = paired("cmp", lhs, rhs)
    return _masked(COMPARISONS[one_of("comparison", mode, COMPARISONS)](a, b), mask)


def where(mask: Any, x: Any, y: Any) -> Any:
    """`x` where the mask is on and `y` elsewhere. In SIMT code it picks between two scalars."""
    if isinstance(mask, SCALARS):
        test, (first, second) = as_numeric(mask), _alike("where", x, y)
        if type(test.value) is PerThread:
            value = picked(test.value, first.value, second.value, first.is_float)
            return make(type(first), value, test.level | first.level | second.level)
        return at_run_time(first if mask else second, test.level)
    a, b, vector, unset = paired("where", x, y)
    on = active_lanes(as_mask(mask), len(vector.data))
    on = np.ones(len(vector.data), bool) if on is None else on
    if unset is not None:
        sides = [getattr(side, "unset", None) for side in (x, y)]
        unset = np.where(on, *(False if side is None else side for side in sides))
    return VectorSSA(np.where(on, a, b), vector.dtype, unset)
