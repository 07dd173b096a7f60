"""The 256-byte vector register, with what its own methods and operators do."""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any

import numpy as np

from catlass_py.device import lanewise, reductions
from catlass_py.device.formats import Array
from catlass_py.tla.errors import TlaCoreAPIError
from catlass_py.tla.params import CastParams
from catlass_py.tla.scope import doubt, in_function
from catlass_py.tla.values.conversions import convert
from catlass_py.tla.values.masks import active_lanes
from catlass_py.tla.values.numeric import SCALARS, BFloat16, Bool, Float8E8M0, Numeric, as_type


class ReductionOp(enum.Enum):
    """What `VectorSSA.reduce` computes."""

    ADD = "sum"
    MAX = "max"
    MIN = "min"


class VectorSSA:
    """A register. `data` holds its lanes, and `unset` marks any that stem from unwritten memory."""

    __slots__ = ("data", "dtype", "unset")
    __array_ufunc__ = None

    def __init__(self, data: Array, dtype: type[Numeric], unset: Array | None = None) -> None:
        self.data = data
        self.dtype = dtype
        self.unset = unset

    def to(self, dst_type: Any, params: CastParams | None = None, mask: Any = None) -> VectorSSA:
        """A cast. It never packs: a narrow value stays within the bytes of its wide lane."""
        target, params = lane_type(dst_type), params or CastParams()
        in_function("VectorSSA.to")
        data, unset, on = convert(self.data, self.unset, self.dtype, target, params, mask)
        return result(data, target, unset, on)

    def bitcast(self, dst_type: Any) -> VectorSSA:
        """The same bits, read as another type of the same width."""
        target = lane_type(dst_type)
        in_function("VectorSSA.bitcast")
        if target is self.dtype:
            return self
        if target.width != self.dtype.width:
            raise TlaCoreAPIError(
                f"bitcast keeps the width, but {self.dtype.__name__} has {self.dtype.width} bits "
                f"and {target.__name__} has {target.width}. Use `to` to convert."
            )
        return VectorSSA(self.data.view(target.storage), target, self.unset)

    def reduce(
        self, kind: Any, *, mask: Any, init_value: None = None, reduction_profile: None = None
    ) -> VectorSSA:
        """The sum, maximum or minimum of the active lanes, in lane 0."""
        if init_value is not None or reduction_profile is not None:
            raise TlaCoreAPIError("reduce takes no init_value and no reduction_profile yet.")
        return _reduce(self, kind, mask)

    def __add__(self, other: Any) -> Any:
        return combine("add", np.add, self, other)

    def __radd__(self, other: Any) -> Any:
        return combine("add", np.add, other, self)

    def __sub__(self, other: Any) -> Any:
        return combine("sub", np.subtract, self, other)

    def __rsub__(self, other: Any) -> Any:
        doubt("A scalar cannot stand left of -; broadcast it with tla.full.")
        return combine("sub", np.subtract, other, self)

    def __mul__(self, other: Any) -> Any:
        return combine("mul", np.multiply, self, other)

    def __rmul__(self, other: Any) -> Any:
        return combine("mul", np.multiply, other, self)

    def __truediv__(self, other: Any) -> Any:
        return combine("div", lane_divide, self, other)

    def __rtruediv__(self, other: Any) -> Any:
        doubt("A scalar cannot stand left of /; broadcast it with tla.full.")
        return combine("div", lane_divide, other, self)

    def __neg__(self) -> Any:
        return transform("neg", np.negative, self)

    def __repr__(self) -> str:
        return f"VectorSSA({self.dtype.__name__}, {self.data})"


def lane_type(dtype: Any) -> type[Numeric]:
    kind = as_type(dtype)
    if kind.width < 8 or kind in (Bool, Float8E8M0):
        raise TlaCoreAPIError(f"A vector cannot hold {kind.__name__}.")
    return kind


def as_vector(op: str, value: Any) -> VectorSSA:
    if type(value) is not VectorSSA:
        raise TlaCoreAPIError(f"{op} takes a vector register, got {value!r}.")
    return value


def lane_value(op: str, kind: type[Numeric], scalar: Any) -> Any:
    """A scalar operand in the type of the lanes."""
    if not isinstance(scalar, SCALARS):
        raise TlaCoreAPIError(f"{op} takes vectors and scalars, got {scalar!r}.")
    return kind.storage.type(kind.convert(scalar.value if isinstance(scalar, Numeric) else scalar))


def result(data: Array, kind: type[Numeric], unset: Array | None, on: Array | None) -> VectorSSA:
    """A register from a fresh array, with the lanes that are not `on` zeroed."""
    if on is not None:
        data[~on] = 0
        unset = None if unset is None else unset & on
    return VectorSSA(data, kind, unset)


def either(a: Array | None, b: Array | None) -> Array | None:
    """The lanes that are unset in either operand."""
    return b if a is None else a if b is None else a | b


def paired(op: str, lhs: Any, rhs: Any) -> tuple[Any, Any, VectorSSA, Array | None]:
    """The lanes of two operands, one that is a register, and the lanes unset in either."""
    in_function(op)
    if type(rhs) is not VectorSSA:
        return as_vector(op, lhs).data, lane_value(op, lhs.dtype, rhs), lhs, lhs.unset
    if type(lhs) is not VectorSSA:
        return lane_value(op, rhs.dtype, lhs), rhs.data, rhs, rhs.unset
    if lhs.dtype is not rhs.dtype:
        raise TlaCoreAPIError(
            f"{op} needs vectors of one type, got {lhs.dtype.__name__} and {rhs.dtype.__name__}. "
            "Convert one with `to` or `bitcast`."
        )
    return lhs.data, rhs.data, lhs, either(lhs.unset, rhs.unset)


def combine(op: str, lanes: Callable[..., Any], lhs: Any, rhs: Any, mask: Any = None) -> VectorSSA:
    """A function of the lanes of two operands, of which one may be a scalar."""
    a, b, vector, unset = paired(op, lhs, rhs)
    data = lanes(a, b)
    return result(data, vector.dtype, unset, active_lanes(mask, len(data)))


def transform(op: str, lanes: np.ufunc, vector: VectorSSA, mask: Any = None) -> VectorSSA:
    """A function of each lane."""
    in_function(op)
    data = lanes(vector.data)
    return result(data, vector.dtype, vector.unset, active_lanes(mask, len(data)))


def returning(instruction: Callable[..., None]) -> Callable[[Any, Any], Array]:
    def apply(a: Any, b: Any) -> Array:
        a, b = (a, b) if a.ndim else (np.full_like(b, a), b)
        out: Array = np.empty_like(a)
        instruction(a, b, out=out)
        return out

    return apply


_integer_divide = returning(lanewise.divide)


def lane_divide(a: Any, b: Any) -> Any:
    return _integer_divide(a, b) if a.dtype.kind in "iu" else np.divide(a, b)


def _reduce(vector: VectorSSA, kind: Any, mask: Any) -> VectorSSA:
    in_function("VectorSSA.reduce")
    if not isinstance(kind, ReductionOp):
        raise TlaCoreAPIError(f"reduce takes tla.ReductionOp.ADD, MAX or MIN, got {kind!r}.")
    if vector.dtype.width not in (16, 32) or vector.dtype is BFloat16:
        doubt(f"reduce takes 16- and 32-bit lanes but for BFloat16, got {vector.dtype.__name__}.")
    on = active_lanes(mask, len(vector.data))
    chosen = slice(None) if on is None else on
    values = vector.data[chosen]
    data, unset = np.zeros(len(vector.data), values.dtype), None
    if values.dtype.kind == "u":
        data[:1] = reductions.REDUCTIONS[kind.value].reduce(values) if len(values) else 0
    else:
        data[:1] = reductions.reduce(kind.value, values, None)
    if vector.unset is not None and vector.unset[chosen].any():
        unset = np.arange(len(data)) == 0
    return VectorSSA(data, vector.dtype, unset)
