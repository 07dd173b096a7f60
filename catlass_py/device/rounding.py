"""Round modes, and what each does to a number."""

from __future__ import annotations

import enum

import numpy as np

from catlass_py._support.validate import one_of
from catlass_py.device.formats import Array


class RoundMode(enum.Enum):
    """How a cast rounds: AscendC's `CAST_NONE`, `CAST_RINT` and so on."""

    NONE = "none"
    """Ties to even where precision is lost; the identity on equal types."""
    RINT = "rint"
    """Nearest, ties to even."""
    FLOOR = "floor"
    CEIL = "ceil"
    ROUND = "round"
    """Nearest, ties away from zero."""
    TRUNC = "trunc"
    ODD = "odd"
    """Truncate, then set the last kept bit if anything was lost."""


_MODE_NAMES = tuple(mode.value for mode in RoundMode)
NEAREST_EVEN = (RoundMode.NONE, RoundMode.RINT)
TO_WHOLE = (RoundMode.RINT, RoundMode.FLOOR, RoundMode.CEIL, RoundMode.ROUND, RoundMode.TRUNC)
"""The modes in which a chip rounds to a whole number."""
_UFUNCS: dict[RoundMode, np.ufunc] = {
    RoundMode.NONE: np.rint,
    RoundMode.RINT: np.rint,
    RoundMode.FLOOR: np.floor,
    RoundMode.CEIL: np.ceil,
    RoundMode.TRUNC: np.trunc,
}


def as_round_mode(mode: RoundMode | str) -> RoundMode:
    if isinstance(mode, RoundMode):
        return mode
    name = mode.lower().removeprefix("cast_") if isinstance(mode, str) else mode
    return RoundMode(one_of("round mode", name, _MODE_NAMES))


def round_to_whole(x: Array, mode: RoundMode) -> Array:
    """Floats rounded to whole numbers, in a new array. Signs of zero are kept."""
    if mode in _UFUNCS:
        return np.asarray(_UFUNCS[mode](x))
    whole = np.trunc(x)
    if mode is RoundMode.ROUND:
        away = np.abs(x - whole) >= 0.5
    else:
        away = (x != whole) & (np.trunc(whole / 2) * 2 == whole)
    return np.asarray(whole + np.copysign(away.astype(x.dtype), x))


def settle(nearest: Array, error: Array, mode: RoundMode) -> Array:
    """`nearest + error` rounded to float64, where `nearest` is its ties-to-even rounding."""
    neighbour = np.nextafter(nearest, np.copysign(np.inf, error))
    outward = np.signbit(error) == np.signbit(nearest)
    match mode:
        case RoundMode.NONE | RoundMode.RINT:
            return nearest
        case RoundMode.FLOOR:
            move = error < 0
        case RoundMode.CEIL:
            move = error > 0
        case RoundMode.TRUNC:
            move = ~outward
        case RoundMode.ROUND:
            move = outward & (2 * error == neighbour - nearest)
        case RoundMode.ODD:
            move = nearest.view(np.int64) % 2 == 0
    return np.where(move & (error != 0), neighbour, nearest)
