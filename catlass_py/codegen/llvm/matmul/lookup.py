"""Floats of a byte or less as bfloat16, from tables that lie in AVX-512's registers."""

from __future__ import annotations

import numpy as np

from catlass_py.codegen.llvm.ir.vectors import EXPONENT_BIAS, I16, Code, Vec, where
from catlass_py.device.casts import values_by_code
from catlass_py.device.formats import BFLOAT16, Format

_ENTRIES = 32  # Of a register.
_MANTISSA_WIDTH = 7
_MAGNITUDE = 0x7FFF


def as_bfloat16(codes: Vec, format: Format, scales: Vec | None) -> Vec:
    """The bits of the values, times any e8m0 `scales`, which must leave them normal numbers."""
    wide = codes.to("zext", I16)
    magnitudes = values_by_code(format)[: 1 << format.bits - 1]
    table = magnitudes.astype(BFLOAT16).view(np.int16) & _MAGNITUDE
    if scales is not None:
        # An entry that takes a scale is marked by the sign bit, and lacks the scale's bias.
        marked = table - (EXPONENT_BIAS << _MANTISSA_WIDTH) | ~_MAGNITUDE
        table = np.where(np.isfinite(magnitudes) & (magnitudes > 0), marked, table)
    entries = np.resize(table, 4 * _ENTRIES).tolist()
    x = _looked_up(entries[: 2 * _ENTRIES], wide)
    if not format.is_fp4:
        x = where(
            (codes & 2 * _ENTRIES).compare("eq", 0), x, _looked_up(entries[2 * _ENTRIES :], wide)
        )
    if scales is not None:
        x = where(x < 0, x + (scales.to("zext", I16) << _MANTISSA_WIDTH), x) & _MAGNITUDE
    return x | wide << 16 - format.bits & ~_MAGNITUDE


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
