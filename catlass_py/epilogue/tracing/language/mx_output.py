"""An output in an MX format, written in the language itself."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple, NoReturn

import numpy as np

from catlass_py._support.integers import round_down
from catlass_py._support.source import refusal
from catlass_py._support.validate import one_of
from catlass_py.device import mx
from catlass_py.device.cube import MX_BLOCK
from catlass_py.device.exact_casts import GRIDS, Grid
from catlass_py.device.formats import FLOAT32, INT8, INT32, DTypeLike, Format
from catlass_py.epilogue.tracing.language import functions, reducing, views
from catlass_py.epilogue.tracing.language.expressions import Bits
from catlass_py.epilogue.tracing.language.values import Value, apply, as_value
from catlass_py.errors import UnsupportedError

_EXPONENT_FIELD, _ONE_BINADE = 0x7F80_0000, 2**23
_LAST_FINITE, _NOT_FINITE = 254, 255


class MxValue:
    """What `quantize_mx` gives while tracing: two outputs that the call joins in an `MxTensor`."""

    def __init__(self, codes: Value, scales: Value, format: Format) -> None:
        self.codes, self.scales, self.format = codes, scales, format

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise refusal(UnsupportedError, "The result of fn.quantize_mx can only be returned")

    __array__ = __getitem__ = __neg__ = __add__ = __radd__ = __sub__ = __rsub__ = _refuse
    __mul__ = __rmul__ = __truediv__ = __rtruediv__ = astype = dequantize = reshape = _refuse


class _Blocks(NamedTuple):
    codes: Any
    scales: Any


def quantize_mx(x: Any, dtype: DTypeLike, *, scale_rounding: str = "down") -> Any:
    """x as an `MxTensor` with blocks along its last axis, as `catlass_py.device.quantize_mx`.

    It can only be returned, and needs an Ascend 950.
    """
    value, format = as_value(x), mx.as_mx_format(dtype)
    if not value.trace:
        return mx.quantize_mx(value.content, format, scale_rounding=scale_rounding)
    rounds_up = one_of("scale rounding", scale_rounding, mx.SCALE_ROUNDINGS) == "up"
    lead, width = value.shape[:-1], value.shape[views.axis_of(value.shape, -1)]
    # Rounding to odd keeps the later rounding of a wide integer a single one.
    wide = functions.cast(x, FLOAT32, "odd" if value.dtype == INT32 else "none")
    # The whole blocks, and then the short one that may end the row.
    edge, parts = round_down(width, MX_BLOCK), []
    for start, stop in ((0, edge), (edge, width)):
        if start < stop:
            run = min(stop - start, MX_BLOCK)
            blocks = _quantised(wide[..., start:stop].reshape(*lead, -1, run), format, rounds_up)
            parts.append([each.reshape(*lead, -1) for each in blocks])
    codes, scales = (views.concatenate(each, -1) for each in zip(*parts, strict=True))
    return MxValue(codes, scales, format)


def _quantised(blocks: Any, format: Format, rounds_up: bool) -> _Blocks:
    grid = GRIDS[format]
    peak = reducing.max(abs(blocks), -1, keepdims=True)
    field = functions.cast(apply(Bits(INT32), peak) & _EXPONENT_FIELD, FLOAT32) * (1 / _ONE_BINADE)
    byte = functions.maximum(field - grid.max_exponent, 0)
    if rounds_up:
        byte = functions.minimum(byte + (peak * _inverse(byte, grid) > grid.largest), _LAST_FINITE)
    is_finite = field < _NOT_FINITE
    scaled = blocks * functions.where(is_finite, _inverse(byte, grid), np.nan)
    # No node holds uint8, so the byte goes out as the int8 with its bits. 0xFF is NaN.
    signed = byte - 256 * (byte > 127)
    scales = functions.cast(functions.where(is_finite, signed, -1), INT8)
    if format.bits == 8:
        return _Blocks(functions.cast(scaled, format, saturate=True), scales)
    return _Blocks(_four_bit_codes(scaled, grid), scales)


def _inverse(byte: Any, grid: Grid) -> Any:
    """One over the scale that a byte stands for."""
    field = _LAST_FINITE - byte
    normal = apply(Bits(FLOAT32), functions.cast(field * _ONE_BINADE, INT32))
    # Only the inverse of the last scale is subnormal, and few formats reach that scale.
    return normal if grid.max_exponent > 1 else functions.where(field == 0, 2.0**-127, normal)


def _four_bit_codes(x: Any, grid: Grid) -> Any:
    """No node holds fp4. Codes rise ever more slowly, so the least of all binades' is right."""
    size, steps = functions.minimum(abs(x), grid.largest), 2**grid.mantissa_bits
    by_binade = (
        np.rint(size * (steps / 2**exponent)) + count * steps
        for count, exponent in enumerate(range(grid.min_exponent, grid.max_exponent + 1))
    )
    sign = functions.where(functions.cast(apply(Bits(INT32), x), FLOAT32) < 0, 8.0, 0.0)
    code = functools.reduce(functions.minimum, by_binade) + sign
    return functions.cast(functions.where(np.isnan(x), 0, code), INT8)
