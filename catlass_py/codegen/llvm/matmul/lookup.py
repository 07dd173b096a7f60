"""Floats of a byte or less as bfloat16, from tables that lie in AVX-512's registers."""

from __future__ import annotations

import numpy as np

from catlass_py.codegen.llvm.ir.vectors import EXPONENT_BIAS, I16, Code, Vec, where
from catlass_py.device.casts import values_by_code
from catlass_py.device.formats import BFLOAT16, Format

_ENTRIES = 32  # Of a register.
_MANTISSA_WIDTH = 7


def as_bfloat16(codes: Vec, format: Format, scales: Vec | None) -> Vec:
    """The bits of the values, times any e8m0 `scales`, which must leave them normal numbers."""
    values, wide = values_by_code(format), codes.to("zext", I16)
    table = values.astype(BFLOAT16).view(np.int16).tolist()
    magnitudes = 1 << format.bits - 1
    if format.is_fp4:
        x = _looked_up(table[: 2 * magnitudes] * 4, wide)
    else:
        lower, upper = _looked_up(table[:64], wide), _looked_up(table[64:128], wide)
        x = where((wide & 64).compare("eq", 0), lower, upper) | wide << 8 & -0x8000
    if scales is None:
        return x
    largest = int(np.isfinite(values[:magnitudes]).sum()) - 1
    is_scaled = (wide - 1 & magnitudes - 1) < largest
    return where(is_scaled, x + (scales.to("zext", I16) - EXPONENT_BIAS << _MANTISSA_WIDTH), x)


def _looked_up(table: list[int], numbers: Vec) -> Vec:
    """In a table of 64, by the low six bits of each number."""
    lanes, code = numbers.code.lanes, numbers.code.with_lanes(_ENTRIES)
    name, own = "llvm.x86.avx512.vpermi2var.hi.512", code.type_of(I16)
    code.declarations[name] = f"declare {own} @{name}({own}, {own}, {own})"
    first, second = _constant(code, table[:_ENTRIES]), _constant(code, table[_ENTRIES:])
    pieces = []
    for start in range(0, lanes, _ENTRIES):
        piece = numbers.shuffle([(start + lane) % lanes for lane in range(_ENTRIES)])
        pieces.append(code.call(I16, name, [first, piece, second]))
    return pieces[0].shuffle(range(lanes), pieces[-1])


def _constant(code: Code, numbers: list[int]) -> Vec:
    return Vec(code, I16, "<" + ", ".join(f"{I16} {number}" for number in numbers) + ">")
