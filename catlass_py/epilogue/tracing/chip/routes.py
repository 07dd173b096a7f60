"""Casts that round once, made from those that a chip has."""

from __future__ import annotations

import math
from collections.abc import Callable

from catlass_py.device.chip_casts import check_cast, has_cast, is_scaled
from catlass_py.device.exact_casts import GRIDS, Grid
from catlass_py.device.formats import (
    BFLOAT16,
    FLOAT16,
    FLOAT32,
    INT8,
    INT16,
    INT32,
    DType,
    as_format,
    is_integer,
)
from catlass_py.device.rounding import NEAREST_EVEN, RoundMode
from catlass_py.epilogue import ops
from catlass_py.epilogue.tracing.chip.emitter import Emitter, Mask
from catlass_py.epilogue.tracing.chip.generated_ops import ToWhole
from catlass_py.epilogue.tracing.language.expressions import Cast, Expr

_DIRECTED = (RoundMode.FLOOR, RoundMode.CEIL, RoundMode.TRUNC)
_ALWAYS_WHOLE = 2.0**23
"""From here on, a float32 has no fraction."""


class Router(Emitter):
    """An emitter that also converts between any two element types."""

    def convert(
        self, x: Expr, dtype: DType, mode: RoundMode = RoundMode.NONE, saturate: bool | None = None
    ) -> Expr:
        """The bits of `cast(x, dtype, mode, saturate)`, except that float32 stays as it is."""
        if is_integer(dtype):
            return self._to_integer(x, dtype, mode, wrap=saturate is False)
        if saturate and dtype != FLOAT32 and (x.dtype, dtype) != (INT32, BFLOAT16):
            x = self._saturated(self._widen(x), GRIDS[as_format(dtype)])
        return self._to_float(x, dtype, mode)

    def _saturated(self, x: Expr, grid: Grid) -> Expr:
        """A Cast has no argument for it, so it takes steps of its own."""
        inside = self.compute(ops.Clamp(-grid.largest, grid.largest), x)
        return self.select(self.compare("eq", inside, inside), inside, 0)

    def round_to_whole(self, x: Expr, mode: RoundMode) -> Expr:
        """A float32 as a whole number. That takes an op, as a VisitorCast cannot keep its type."""
        if mode is RoundMode.ODD:
            return self._odd(x, self.round_to_whole)
        return self.compute(ToWhole((RoundMode.RINT if mode in NEAREST_EVEN else mode).value), x)

    def _direct(
        self, x: Expr, dtype: DType, mode: RoundMode = RoundMode.NONE, saturate: bool | None = None
    ) -> Expr:
        if mode in NEAREST_EVEN:
            # The two names round alike. Take the one that the vendor lists for the pair.
            unlisted = check_cast(self.arch, x.dtype, dtype, RoundMode.NONE)
            mode = RoundMode.RINT if unlisted else RoundMode.NONE
        check_cast(self.arch, x.dtype, dtype, mode)
        return self.pool.add(Cast(dtype, mode, saturate), dtype, x)

    def _has_direct(self, x: Expr, dtype: DType, mode: RoundMode = RoundMode.NONE) -> bool:
        mode = RoundMode.NONE if mode in NEAREST_EVEN else mode
        is_plain = x.dtype != dtype and not is_scaled(x.dtype, dtype)
        return is_plain and has_cast(self.arch, x.dtype, dtype, mode)

    def _widen(self, x: Expr) -> Expr:
        """As float32, which is exact for every type but int32."""
        if x.dtype == INT8:
            x = self._direct(x, FLOAT16)
        return x if x.dtype == FLOAT32 else self._direct(x, FLOAT32)

    def _to_float(self, x: Expr, dtype: DType, mode: RoundMode) -> Expr:
        if x.dtype == dtype:
            return x
        if self._has_direct(x, dtype, mode):
            return self._direct(x, dtype, mode)
        if x.dtype == INT32 and dtype == FLOAT32:
            return self._odd_float32(x)
        if x.dtype == INT32 and dtype == BFLOAT16:
            # Rounding twice is harmless in one direction, or after a rounding to odd.
            wide = self.convert(x, FLOAT32, mode if mode in _DIRECTED else RoundMode.ODD)
        else:
            # An int32 that float32 rounds lies far beyond the range of the other floats.
            wide = self._widen(x)
        if dtype == FLOAT32:
            return wide
        if dtype == BFLOAT16 and mode is RoundMode.ODD:
            wide = self._odd(wide, lambda y, way: self._widen(self._direct(y, dtype, way)))
            mode = RoundMode.NONE
        elif dtype.itemsize == 1 and mode not in NEAREST_EVEN:
            wide, mode = self._round_to_grid(wide, GRIDS[as_format(dtype)], mode), RoundMode.NONE
        return self._direct(wide, dtype, mode)

    def _round_to_grid(self, x: Expr, grid: Grid, mode: RoundMode) -> Expr:
        """A float32 rounded to the values of fp8, whose own cast knows only RINT."""
        # Only a mode that rounds away from zero on a side may overflow there.
        low = -grid.largest * (2 if mode in (RoundMode.ROUND, RoundMode.FLOOR) else 1)
        high = grid.largest * (2 if mode in (RoundMode.ROUND, RoundMode.CEIL) else 1)
        inside = self.compute(ops.Clamp(low, high), x)
        # The last place of this product is worth the leading bit of `inside`.
        shifted = self.binary("mul", self.compute(ops.Abs(), inside), _ALWAYS_WHOLE + 1)
        leading = self.binary("sub", shifted, self.binary("mul", shifted, 1 - 2.0**-24))
        leading = self.binary("max", leading, 2.0**grid.min_exponent)
        spacing = self.binary("mul", leading, 2.0**-grid.mantissa_bits)
        steps = self.round_to_whole(self.binary("div", inside, spacing), mode)
        return self.select(self._is_infinite(x), x, self.binary("mul", steps, spacing))

    def _is_infinite(self, x: Expr) -> Mask:
        return self.compare("eq", self.compute(ops.Abs(), x), math.inf)

    def _to_integer(self, x: Expr, dtype: DType, mode: RoundMode, *, wrap: bool) -> Expr:
        saturate = False if wrap else None
        if is_integer(x.dtype):
            return self._between_integers(x, dtype, saturate)
        if self._has_direct(x, dtype, mode):
            return self._direct(x, dtype, mode, saturate)
        x = self._widen(x)
        if mode is RoundMode.ODD:
            x, mode = self.round_to_whole(x, mode), RoundMode.NONE
        if dtype != INT8:
            return self._direct(x, dtype, mode, saturate)
        if wrap:
            # Infinities go to the limits even when finite values wrap.
            x = self.select(self._is_infinite(x), self.compute(ops.Clamp(-128, 127), x), x)
        return self._between_integers(self._direct(x, INT16, mode, saturate), INT8, saturate)

    def _between_integers(self, x: Expr, dtype: DType, saturate: bool | None) -> Expr:
        if x.dtype == dtype:
            return x
        if self._has_direct(x, dtype):
            return self._direct(x, dtype, saturate=saturate)
        if dtype != INT8:
            return self._direct(self._direct(x, FLOAT16 if x.dtype == INT8 else FLOAT32), dtype)
        short = self._between_integers(x, INT16, saturate)
        if saturate is None:
            # Float16 rounds only values that clamp anyway.
            return self._direct(self._direct(short, FLOAT16), INT8)
        low_byte = self._direct(self.binary("mul", short, 256), FLOAT16)
        return self._direct(self.binary("mul", low_byte, 1 / 256), INT8)

    def _odd(self, x: Expr, to_grid: Callable[[Expr, RoundMode], Expr]) -> Expr:
        """Of the two neighbours of a float32 on a coarser grid, the odd one."""
        low, high = to_grid(x, RoundMode.FLOOR), to_grid(x, RoundMode.CEIL)
        even = to_grid(self._midpoint(low, high), RoundMode.RINT)
        return self.select(self.compare("eq", even, low), high, low)

    def _odd_float32(self, x: Expr) -> Expr:
        low, high = (self._direct(x, FLOAT32, way) for way in (RoundMode.FLOOR, RoundMode.CEIL))
        # Float32 cannot hold this midpoint, so the sum itself goes to the even neighbour.
        return self.select(self.compare("eq", self._midpoint(low, high), low), high, low)

    def _midpoint(self, low: Expr, high: Expr) -> Expr:
        return self.binary("add", self.binary("mul", low, 0.5), self.binary("mul", high, 0.5))
