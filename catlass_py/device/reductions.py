"""Sum, max and min, in the form that every engine folds its partial results with."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from types import MappingProxyType

import numpy as np

from catlass_py.device import lanewise
from catlass_py.device.formats import Array, DType, Number, is_integer, wide_type
from catlass_py.errors import ArgumentError

REDUCTIONS = MappingProxyType({"sum": np.add, "max": np.maximum, "min": np.minimum})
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


def accumulate(op: str, running: Array, partial: Array) -> None:
    """Fold `partial` into `running`, in place."""
    _FOLDS[op](running, partial, out=running)
