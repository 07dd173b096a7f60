"""Scalar arithmetic on arrays that hold a value for each SIMT thread.

Whole numbers are held as int64 and floats as float64, so each result is the one that Python gives
a single thread, and is then fitted to its type in the same way.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from catlass_py.device.formats import Array, DType
from catlass_py.tla.machine.lockstep import Apart
from catlass_py.tla.scope import active_lockstep

_EXACT_IN_FLOAT64 = 2**53


def _remainder(a: Any, b: Any) -> Any:
    lockstep = active_lockstep()
    if lockstep is None or not lockstep.among_active(b).all():
        raise Apart
    return np.fmod(a, b)


def _quotient(a: Any, b: Any) -> Any:
    return (a - _remainder(a, b)) // b


# Those for which Python's operator on arrays differs from the scalar rule.
OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "/": np.divide,
    "**": np.power,
    "//": _quotient,
    "%": _remainder,
    "<<": lambda a, b: np.left_shift(a, np.clip(b, 0, 64)),
    ">>": lambda a, b: np.right_shift(a, np.clip(b, 0, 64)),
    "!=": np.not_equal,
}


def held(values: Any, is_float: bool) -> Array:
    """Values in the array type that holds them."""
    array = np.asarray(values)
    if array.dtype == np.uint64:
        raise Apart
    return array.astype(np.float64 if is_float else np.int64, copy=False)


def picked(test: Array, first: Any, second: Any, is_float: bool) -> Array:
    return np.where(test, held(first, is_float), held(second, is_float))


def wrapped(values: Array, storage: DType) -> Array:
    return held(values.astype(storage), False)


def rounded(values: Array, storage: DType) -> Array:
    too_long = values.dtype.kind == "i" and np.abs(held(values, True)).max() >= _EXACT_IN_FLOAT64
    if too_long or storage.itemsize == 1:
        raise Apart
    return held(held(values, True).astype(storage), True)


def truncated(values: Array, least: int, most: int) -> Array:
    """Floats as whole numbers: they truncate and clamp, and NaN gives 0."""
    if most >= 2**63:
        raise Apart
    whole = np.clip(np.nan_to_num(values), least, most).astype(np.int64)
    return np.where(values >= most, most, whole)
