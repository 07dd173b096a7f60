"""The 256-byte vector register, and the mask that has a bit for each of its bytes."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from catlass_py.device.formats import Array
from catlass_py.tla.errors import TlaCoreAPIError
from catlass_py.tla.params import CastParams
from catlass_py.tla.scope import doubt
from catlass_py.tla.values.numeric import SCALARS, Bool, Float8E8M0, Numeric, as_type

REGISTER_BYTES = 256


class MaskSSA:
    """A predicate on `lanes` lanes. Lane i of a type of w bytes obeys bit i × w."""

    __slots__ = ("bits", "lanes", "leading")

    def __init__(self, bits: Array, lanes: int, leading: int | None = None) -> None:
        self.bits = bits
        self.lanes = lanes
        self.leading = leading
        """How many lanes are on, if those are known to be the first ones."""

    def __repr__(self) -> str:
        return f"MaskSSA({''.join('01'[int(on)] for on in lanes_on(self, self.lanes))})"


def mask_of(on: Array, leading: int | None = None) -> MaskSSA:
    bits = np.zeros(REGISTER_BYTES, bool)
    bits[:: REGISTER_BYTES // len(on)] = on
    return MaskSSA(bits, len(on), leading)


@functools.cache
def leading_mask(count: int, lanes: int) -> MaskSSA:
    return mask_of(np.arange(lanes) < count, count)


def lanes_on(mask: MaskSSA, lanes: int) -> Array:
    return mask.bits[:: REGISTER_BYTES // lanes]


def as_mask(mask: Any) -> MaskSSA:
    if type(mask) is not MaskSSA:
        raise TlaCoreAPIError(f"Expected a mask from create_mask or update_mask, got {mask!r}.")
    return mask


def active_lanes(mask: Any, lanes: int) -> Array | None:
    """The lanes that a mask leaves on, or None for all of them."""
    if mask is None:
        return None
    if as_mask(mask).lanes != lanes:
        doubt(f"The mask has {mask.lanes} lanes and the vector {lanes}; make it with that dtype.")
    elif mask.leading == lanes:
        return None
    return lanes_on(mask, lanes)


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
        return conversions.convert(self, lane_type(dst_type), params or CastParams(), mask)

    def bitcast(self, dst_type: Any) -> VectorSSA:
        """The same bits, read as another type of the same width."""
        return conversions.reinterpret(self, lane_type(dst_type))

    def reduce(
        self, kind: Any, *, mask: Any, init_value: None = None, reduction_profile: None = None
    ) -> VectorSSA:
        """The sum, maximum or minimum of the active lanes, in lane 0."""
        if init_value is not None or reduction_profile is not None:
            raise TlaCoreAPIError("reduce takes no init_value and no reduction_profile yet.")
        return lanes.reduce(self, kind, mask)

    def __add__(self, other: Any) -> Any:
        return arithmetic.add(self, other)

    def __radd__(self, other: Any) -> Any:
        return arithmetic.add(other, self)

    def __sub__(self, other: Any) -> Any:
        return arithmetic.sub(self, other)

    def __rsub__(self, other: Any) -> Any:
        doubt("A scalar cannot stand left of -; broadcast it with tla.full.")
        return arithmetic.sub(other, self)

    def __mul__(self, other: Any) -> Any:
        return arithmetic.mul(self, other)

    def __rmul__(self, other: Any) -> Any:
        return arithmetic.mul(other, self)

    def __truediv__(self, other: Any) -> Any:
        return arithmetic.div(self, other)

    def __rtruediv__(self, other: Any) -> Any:
        doubt("A scalar cannot stand left of /; broadcast it with tla.full.")
        return arithmetic.div(other, self)

    def __neg__(self) -> Any:
        return arithmetic.neg(self)

    def __repr__(self) -> str:
        return f"VectorSSA({self.dtype.__name__}, {self.data})"


def lane_type(dtype: Any) -> type[Numeric]:
    kind = as_type(dtype)
    if kind.width < 8 or kind in (Bool, Float8E8M0):
        raise TlaCoreAPIError(f"A vector cannot hold {kind.__name__}.")
    return kind


def lane_count(kind: type[Numeric]) -> int:
    return REGISTER_BYTES // kind.storage.itemsize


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


# The operations build registers, so they can be imported only once the classes exist.
from catlass_py.tla.ops import arithmetic, conversions, lanes  # noqa: E402
