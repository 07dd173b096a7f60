"""The lanes of a register, and the mask that has a bit for each of its bytes."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from catlass_py.device.formats import Array
from catlass_py.tla.errors import TlaCoreAPIError
from catlass_py.tla.scope import doubt
from catlass_py.tla.values.numeric import Numeric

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


def lane_count(kind: type[Numeric]) -> int:
    return REGISTER_BYTES // kind.storage.itemsize
