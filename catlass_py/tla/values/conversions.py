"""The cast of a register's lanes, with its rules for slots, rounding and saturation."""

from __future__ import annotations

from typing import Any

import numpy as np

from catlass_py.device.casts import cast_into
from catlass_py.device.formats import Array
from catlass_py.device.rounding import RoundMode as DeviceRoundMode
from catlass_py.tla.errors import TlaCoreAPIError
from catlass_py.tla.params import CastParams, RoundMode, SatMode
from catlass_py.tla.scope import doubt
from catlass_py.tla.values.masks import as_mask, lane_count, lanes_on
from catlass_py.tla.values.numeric import BFloat16, Float16, Numeric

_ROUNDING = {
    mode: DeviceRoundMode("round" if mode is RoundMode.CAST_HYBRID else mode.value)
    for mode in RoundMode
}


def _is_fp8(kind: type[Numeric]) -> bool:
    return kind.is_float and kind.width == 8


def _check(source: type[Numeric], target: type[Numeric], params: CastParams) -> None:
    if not isinstance(params, CastParams) or params.round_mode not in _ROUNDING:
        raise TlaCoreAPIError(f"A vector cast takes CastParams with a RoundMode, got {params!r}.")
    pair = f"{source.__name__} to {target.__name__}"
    narrow, wide = sorted((source, target), key=lambda kind: kind.width)
    if params.reg_slot >= max(wide.width // narrow.width, 2):
        raise TlaCoreAPIError(f"Slots TWO and THREE need widths that differ fourfold, got {pair}.")
    if not (source.signed and target.signed):
        doubt(f"There is no cast from {pair}; bitcast unsigned lanes to a signed type.")
    elif (_is_fp8(source) or _is_fp8(target)) and (wide.width == 8 or wide.is_integer):
        doubt(f"There is no cast from {pair}; go through Float32.")
    elif (source, target) == (Float16, BFloat16) and params.sat_mode is not SatMode.UNKNOWN:
        doubt(f"The cast from {pair} takes sat_mode=SatMode.UNKNOWN only.")


def convert(
    values: Array,
    marks: Array | None,
    source: type[Numeric],
    target: type[Numeric],
    params: CastParams,
    mask: Any,
) -> tuple[Array, Array | None, Array | None]:
    """The new lanes, those that stem from lanes that `marks` has as unset, and those left on."""
    lanes, new_lanes = len(values), lane_count(target)
    if source is not target:
        _check(source, target, params)
    taken = slice(params.reg_slot, None, lanes // new_lanes) if new_lanes < lanes else slice(None)
    given = slice(params.reg_slot, None, new_lanes // lanes) if new_lanes > lanes else slice(None)

    data = np.zeros(new_lanes, target.storage)
    if source is target:
        data[:] = values
    else:
        cast_into(data[given], values[taken], _rounding(target, params), _clamp(source, params))
    unset = on = None
    if marks is not None:
        unset = np.zeros(new_lanes, bool)
        unset[given] = marks[taken]
    if mask is not None and not as_mask(mask).leading == mask.lanes == lanes:
        on = np.zeros(new_lanes, bool)
        of_wide_lanes = mask.lanes == new_lanes < lanes
        on[given] = lanes_on(mask, new_lanes) if of_wide_lanes else lanes_on(mask, lanes)[taken]
    return data, unset, on


def _rounding(target: type[Numeric], params: CastParams) -> DeviceRoundMode:
    # The instruction that makes fp8 has one way to round to nearest: ties go to even.
    if _is_fp8(target) and params.round_mode is RoundMode.CAST_ROUND:
        return DeviceRoundMode.RINT
    return _ROUNDING[params.round_mode]


def _clamp(source: type[Numeric], params: CastParams) -> bool | None:
    if params.sat_mode is SatMode.SAT:
        return True
    return False if source.is_integer else None
