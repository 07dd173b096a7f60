"""Sum, max, min and rankings, in the form that every engine folds its partial results with."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from types import MappingProxyType

import numpy as np

from catlass_py.device import lanewise
from catlass_py.device.formats import Array, DType, Number, is_integer, wide_type
from catlass_py.errors import ArgumentError

REDUCTIONS = MappingProxyType({"sum": np.add, "max": np.maximum, "min": np.minimum})
RANKINGS = ("top", "argtop", "argmin")
"""The largest values of a run, their places, and the place of the smallest."""
_MOST_PICKED = 64  # So many sweeps of argmax still take less time than one partition.
_FOLDS: Mapping[str, Callable[..., object]] = MappingProxyType(
    {"sum": np.add, "max": lanewise.maximum, "min": lanewise.minimum}
)


def as_axis(axis: object) -> int | None:
    """An axis of a matrix as 0, 1 or None for both."""
    if axis is not None and axis not in (0, 1, -1, -2):
        raise ArgumentError(f"axis must be 0, 1 or None, got {axis!r}.")
    return None if axis is None else int(axis in (1, -1))


def identity(op: str, dtype: DType) -> Number:
    """The result of `op` over no elements of `dtype`."""
    if op == "sum":
        return 0
    if is_integer(dtype):
        return int(np.iinfo(dtype).min if op == "max" else np.iinfo(dtype).max)
    return -np.inf if op == "max" else np.inf


def reduce(op: str, values: Array, axis: int | tuple[int, ...] | None) -> Array:
    """`op` along `axis`, which stays with extent 1, in the values' wide type. NaN propagates."""
    wide = wide_type(values.dtype)
    values = values.astype(wide, copy=False)
    result: Array = REDUCTIONS[op].reduce(
        values,
        axis=axis,
        dtype=wide,
        keepdims=True,
        initial=identity(op, values.dtype),
    )
    if op != "sum" and not is_integer(wide) and not result.all():
        # Which zero NumPy picks depends on the CPU; on the device +0 is above -0.
        merge_signs = np.all if op == "max" else np.any
        negative = merge_signs(np.signbit(values), axis=axis, keepdims=True)
        np.copysign(result, np.where(negative, -1, 1), out=result, where=result == 0)
    return result


def rank(op: str, values: Array, keep: int) -> Array:
    """The places of the `keep` best along the last axis. NaN is best, then the first of equals."""
    if keep == 1:
        return np.asarray((np.argmin if op == "argmin" else np.argmax)(values, -1, keepdims=True))
    if keep <= _MOST_PICKED and (places := _picked(values, keep)) is not None:
        return places
    if is_integer(values.dtype):
        keys = values.astype(np.int64)
    else:
        # The bits of a magnitude rank as it does, and both zeros get the same key.
        bits = values.astype(np.float32, copy=False).view(np.int32)
        size = (bits & 0x7FFF_FFFF).astype(np.int64)
        keys = np.where(np.isnan(values), 2**31 - 1, np.where(bits < 0, -size, size))
    keys <<= 32
    keys |= np.arange(values.shape[-1])[::-1]
    keys.partition(-keep, axis=-1)
    best = np.sort(keys[..., -keep:], axis=-1)[..., ::-1]
    return np.asarray(values.shape[-1] - 1 - (best & 0xFFFF_FFFF))


def _picked(values: Array, keep: int) -> Array | None:
    """Takes out the largest again and again. None if it meets the value that marks those taken."""
    left = np.array(values, wide_type(values.dtype), order="C").reshape(-1, values.shape[-1])
    flat, starts = left.reshape(-1), np.arange(len(left)) * values.shape[-1]
    places, taken = np.empty((len(left), keep), np.intp), identity("max", left.dtype)
    for turn in range(keep):
        places[:, turn] = best = left.argmax(-1)
        best += starts
        if turn == keep - 1 and (flat[best] == taken).any():
            return None
        flat[best] = taken
    return places.reshape(*values.shape[:-1], keep)


def accumulate(op: str, running: Array, partial: Array) -> None:
    """Fold `partial` into `running`, in place."""
    _FOLDS[op](running, partial, out=running)
