"""Operations that make masks and registers, or that move values between lanes."""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from catlass_py._support.validate import one_of
from catlass_py.device.formats import Array
from catlass_py.tla.errors import TlaCoreAPIError
from catlass_py.tla.scope import doubt, in_function
from catlass_py.tla.values.layouts import as_index
from catlass_py.tla.values.masks import (
    MaskSSA,
    active_lanes,
    as_mask,
    lane_count,
    lanes_on,
    leading_mask,
    mask_of,
)
from catlass_py.tla.values.numeric import Float32, Int32, Numeric, as_type, make
from catlass_py.tla.values.registers import ReductionOp as ReductionOp  # For earlier pickles.
from catlass_py.tla.values.registers import (
    VectorSSA,
    as_vector,
    either,
    lane_type,
    lane_value,
    result,
)


class MaskPattern(str, enum.Enum):
    """All lanes, none, the first n, every third or fourth, or the first half or quarter."""

    ALL = "ALL"
    ALLF = "ALLF"
    VL1 = "VL1"
    VL2 = "VL2"
    VL3 = "VL3"
    VL4 = "VL4"
    VL8 = "VL8"
    VL16 = "VL16"
    VL32 = "VL32"
    VL64 = "VL64"
    VL128 = "VL128"
    M3 = "M3"
    M4 = "M4"
    H = "H"
    Q = "Q"


@functools.cache
def _pattern(pattern: str, lanes: int) -> MaskSSA:
    name = one_of("mask pattern", pattern, MaskPattern.__members__)
    if name.startswith("M"):
        return mask_of(np.arange(lanes) % int(name[1:]) == 0)
    counts = {"ALL": lanes, "ALLF": 0, "H": lanes // 2, "Q": lanes // 4}
    return leading_mask(counts[name] if name in counts else min(int(name[2:]), lanes), lanes)


def create_mask(*, pattern: Any = None, dtype: Any = Float32) -> MaskSSA:
    """The mask of a `tla.mask` pattern, for vectors of `dtype`."""
    in_function("create_mask")
    return _pattern(pattern, lane_count(as_type(dtype)))


def update_mask(true_shape: Any, dtype: Any = Float32) -> tuple[MaskSSA, Numeric]:
    """A mask of the first `true_shape` lanes, and that count less one vector's lanes."""
    in_function("update_mask")
    count, lanes = as_index(true_shape), lane_count(as_type(dtype))
    return leading_mask(min(max(int(count), 0), lanes), lanes), make(Int32, count - lanes)


def full(value: Any, dtype: Any, *, mask: MaskSSA | None = None) -> VectorSSA:
    """A scalar, or the result of a `reduce`, in every lane."""
    in_function("full")
    kind = lane_type(dtype)
    data, unset = np.empty(lane_count(kind), kind.storage), None
    if type(value) is not VectorSSA:
        data[:] = lane_value("full", kind, value)
    elif value.dtype is not kind:
        raise TlaCoreAPIError(f"full cannot spread {value.dtype.__name__} as {kind.__name__}.")
    else:
        data[:] = value.data[0]
        if value.unset is not None and value.unset[0]:
            unset = np.ones(len(data), bool)
    return result(data, kind, unset, active_lanes(mask, len(data)))


def arange(base: Any = 0, *, order: str = "increase", dtype: Any) -> VectorSSA:
    """`base`, `base + 1` and so on, from the first lane or, with "decrease", from the last."""
    in_function("arange")
    kind = lane_type(dtype)
    if not kind.is_integer:
        doubt(f"arange makes integer lanes, got {kind.__name__}. Convert afterwards with `to`.")
    steps = np.arange(lane_count(kind)).astype(kind.storage)
    if one_of("order", order, ("increase", "decrease")) == "decrease":
        steps = steps[::-1]
    return VectorSSA(steps + lane_value("arange", kind, base), kind)


def permute(source: VectorSSA, indices: VectorSSA, mask: Any) -> VectorSSA:
    """The form of `gather` whose source is a register."""
    if mask is not None or indices.dtype.width != source.dtype.width:
        raise TlaCoreAPIError(
            "gather from a register takes no mask, and integer indices as wide as its lanes."
        )
    places = indices.data.astype(np.int64) % len(source.data)
    unset = None if source.unset is None else source.unset[places]
    return VectorSSA(source.data[places], source.dtype, either(unset, indices.unset))


def squeeze(src: VectorSSA, mask: MaskSSA) -> VectorSSA:
    """The active lanes moved to the front, with zeros after them."""
    in_function("squeeze")
    on = active_lanes(as_mask(mask), len(as_vector("squeeze", src).data))
    if on is None:
        return src

    def packed(values: Array) -> Array:
        return np.concatenate([values[on], np.zeros_like(values[~on])])

    return VectorSSA(packed(src.data), src.dtype, None if src.unset is None else packed(src.unset))


def _zip(a: Array, b: Array) -> tuple[Array, Array]:
    both = np.empty(2 * len(a), a.dtype)
    both[0::2], both[1::2] = a, b
    return both[: len(a)], both[len(a) :]


def _unzip(a: Array, b: Array) -> tuple[Array, Array]:
    both = np.concatenate([a, b])
    return both[0::2].copy(), both[1::2].copy()


def _shuffle(
    op: str, shuffle: Callable[[Array, Array], tuple[Array, Array]], a: Any, b: Any
) -> tuple[Any, Any]:
    in_function(op)
    if type(a) is MaskSSA and type(b) is MaskSSA and a.lanes == b.lanes:
        low, high = shuffle(lanes_on(a, a.lanes), lanes_on(b, b.lanes))
        return mask_of(low), mask_of(high)
    if type(a) is not VectorSSA or type(b) is not VectorSSA or a.dtype is not b.dtype:
        raise TlaCoreAPIError(f"{op} takes two vectors of one type, or two masks of one size.")
    low, high = shuffle(a.data, b.data)
    if a.unset is None and b.unset is None:
        return VectorSSA(low, a.dtype), VectorSSA(high, a.dtype)
    none = np.zeros(len(low), bool)
    unset = shuffle(*(none if side.unset is None else side.unset for side in (a, b)))
    return VectorSSA(low, a.dtype, unset[0]), VectorSSA(high, a.dtype, unset[1])


def interleave(src0: Any, src1: Any) -> tuple[Any, Any]:
    """The two halves of the sequence a0, b0, a1, b1 and so on, for vectors or masks."""
    return _shuffle("interleave", _zip, src0, src1)


def deinterleave(src0: Any, src1: Any) -> tuple[Any, Any]:
    """The even lanes and the odd lanes of `src0` followed by `src1`, for vectors or masks."""
    return _shuffle("deinterleave", _unzip, src0, src1)
