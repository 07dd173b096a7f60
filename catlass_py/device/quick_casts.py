"""For each kind of cast, the quickest NumPy calls that give the bits of `exact_casts.convert`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from catlass_py.device import exact_casts
from catlass_py.device.exact_casts import GRIDS
from catlass_py.device.formats import (
    BFLOAT16,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT4,
    INT32,
    Array,
    DType,
    Format,
    is_integer,
)
from catlass_py.device.rounding import NEAREST_EVEN, RoundMode, round_to_whole

Converter: TypeAlias = Callable[[Array, Array], None]
"""`converter(out, x)`, on arrays of one shape with at least one axis, in native byte order."""

_FEW = 2048  # Below this many elements, the number of NumPy calls matters more than their speed.


@functools.lru_cache(maxsize=128)
def converter(source: DType, target: Format, mode: RoundMode, saturate: bool | None) -> Converter:
    if source == FLOAT32 and target.dtype == FLOAT16 and mode in NEAREST_EVEN and not saturate:
        return _narrow_to_float16
    if _numpy_agrees(source, target, mode, saturate):
        return _assign
    if source.itemsize <= 2:
        return functools.partial(look_up, _table(source, target, mode, saturate))
    if source == FLOAT32 and target.is_integer:
        if 8 <= target.bits <= 16 and saturate is not False:
            limits = np.iinfo(target.dtype)
            return functools.partial(_clamp, mode, np.float32(limits.min), np.float32(limits.max))
    elif source == FLOAT32 and target.bits <= 8:
        return functools.partial(_look_up_by_top_half, _table(BFLOAT16, target, mode, saturate))
    elif source == FLOAT32 and target.bits == 16 and mode in NEAREST_EVEN:
        largest = np.float32(GRIDS[target].largest)
        return functools.partial(_clamp, None, -largest, largest)
    return lambda out, x: _assign(out, exact_casts.convert(x, target, mode, saturate))


def _numpy_agrees(source: DType, target: Format, mode: RoundMode, saturate: bool | None) -> bool:
    """Whether NumPy's own conversion is right, and no slower than a table."""
    if INT4 in (source, target.dtype):
        return False
    if target.is_integer:
        return is_integer(source) and (saturate is False or np.can_cast(source, target.dtype))
    if target.bits <= 16 and (saturate or target.dtype.name != target.name):
        return False
    if source == target.dtype:
        return source != FLOAT32 or mode is RoundMode.NONE
    if target.bits <= 16:
        return source == FLOAT32 and target.dtype == BFLOAT16 and mode in NEAREST_EVEN
    if source.itemsize <= 2:
        return is_integer(source) or source == BFLOAT16
    if target.dtype == FLOAT64:
        return source.itemsize == 4
    return source in (INT32, FLOAT64) and mode in NEAREST_EVEN


def _assign(out: Array, x: Array) -> None:
    out[...] = x


def _table(source: DType, target: Format, mode: RoundMode, saturate: bool | None) -> Array:
    every_code = np.arange(1 << 8 * source.itemsize, dtype=f"u{source.itemsize}")
    with np.errstate(all="ignore"):
        return exact_casts.convert(every_code.view(source), target, mode, saturate)


def look_up(table: Array, out: Array, x: Array) -> None:
    """Index `table` with the bits of `x`."""
    # Under the default mode, NumPy would check each index and write through a copy of `out`.
    table.take(x.view(f"u{x.itemsize}"), out=out, mode="wrap")


def _look_up_by_top_half(table: Array, out: Array, x: Array) -> None:
    """Round to odd in bfloat16, which keeps all that a rounding to 8 bits or fewer depends on."""
    bits = x.view(np.uint32)
    index = bits & np.uint32(0xFFFF)
    index += np.uint32(0xFFFF)
    index |= bits
    index >>= np.uint32(16)
    look_up(table, out, index)


@functools.cache
def _float16_addends() -> Array:
    """For each sign and exponent of float32, what to add to leave its float16 bits at the low end.

    The addend is 2 ** 13 times as large, so the sum's last place is float16's and the addition
    does the rounding. Its own low bits supply the sign and the exponent. NaN marks overflow.
    """
    sign, exponent = np.divmod(np.arange(512, dtype=np.uint32), np.uint32(256))
    smallest, largest = 127 - 14, 127 + 15
    binade = exponent.clip(smallest, largest)
    addends = sign << 31 | (binade + 13) << 23 | sign << 15 | (binade - smallest) << 10
    return np.where(exponent > largest, np.float32(np.nan), addends.view(FLOAT32))


def _narrow_to_float16(out: Array, x: Array) -> None:
    """Ties to even, without the branch on every element that slows NumPy's own conversion."""
    if x.size >= _FEW:
        sums = _float16_addends().take(x.view(np.uint32) >> np.uint32(23), mode="wrap")
        sums += x
        if not np.isnan(sums.max()):
            out.view(np.uint16)[...] = sums.view(np.uint32)
            return
    out[...] = x


def _clamp(mode: RoundMode | None, low: np.float32, high: np.float32, out: Array, x: Array) -> None:
    """Saturate float32, and round it to whole numbers if there is a `mode`."""
    inside = x.clip(low, high)
    if inside.size and np.isnan(inside.max()):
        inside[np.isnan(inside)] = 0
    out[...] = inside if mode is None else round_to_whole(inside, mode)
