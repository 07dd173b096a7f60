"""The ways in which a CPU multiplies and adds: in float32, bfloat16 pairs or int8 quadruples.

Each packs `group` neighbours along K into a 32-bit *cell*, and adds the dot product of a cell of A
and a cell of B to each lane of a sum. So one blocking and one layout serve them all.
"""

from __future__ import annotations

import attrs

from catlass_py.codegen.llvm.ir.vectors import EXPONENT_BIAS, FLOAT, I8, I16, I32, Vec
from catlass_py.codegen.llvm.jit import Target
from catlass_py.codegen.llvm.lanes.conversions import widen
from catlass_py.device.cube import Operands
from catlass_py.device.formats import BFLOAT16, HIFLOAT8, DType

CELL_BYTES = 4


@attrs.frozen
class FloatDot:
    """Any float type, widened to float32."""

    group = 1
    sum_kind = FLOAT

    def element(self, x: Vec, dtype: DType) -> Vec:
        """Stored elements as parts of cells."""
        return widen(x, dtype).bits()

    def of_b(self, cells: Vec) -> Vec:
        """Cells as they are packed for B."""
        return cells

    def add(self, total: Vec, a: Vec, b: Vec) -> Vec:
        return a.as_float().multiply_add(b.as_float(), total)


class UnpackedPairDot(FloatDot):
    """Pairs of bfloat16, one at a time in float32. It stands in for `PairDot` on tiny numbers."""

    group = 2

    def element(self, x: Vec, dtype: DType) -> Vec:
        return x if dtype == BFLOAT16 else (widen(x, dtype).bits() >> 16).to("trunc", I16)

    def add(self, total: Vec, a: Vec, b: Vec) -> Vec:
        return super().add(super().add(total, a << 16, b << 16), a & -0x10000, b & -0x10000)


class PairDot(UnpackedPairDot):
    """AVX-512's bfloat16 instruction, which also holds every fp8 value.

    It flushes subnormal operands and sums to zero. None can arise while all operands but zeros
    are at least `SAFE`: every product and every sum is then a multiple of 2**-126.
    """

    SAFE = EXPONENT_BIAS - 56 << 7
    """The bits of 2**-56."""

    def add(self, total: Vec, a: Vec, b: Vec) -> Vec:
        pairs = (x.regrouped("bfloat", 2 * x.code.lanes) for x in (b, a))
        return _instruction("avx512bf16.dpbf16ps.512", total, total, *pairs)


class QuadDot(FloatDot):
    """VNNI's product of unsigned and signed bytes.

    B is packed with 128 added, so a sum starts at -128 times the sum of its row of A. Sums wrap,
    which leaves the result exact whenever it fits.
    """

    group = 4
    sum_kind = I32

    def element(self, x: Vec, dtype: DType) -> Vec:
        return x

    def of_b(self, cells: Vec) -> Vec:
        return cells ^ 0x8080_8080 - 2**32

    def add(self, total: Vec, a: Vec, b: Vec) -> Vec:
        return _instruction(f"avx512.vpdpbusd.{8 * CELL_BYTES * a.code.lanes}", total, total, b, a)


class ShortPairDot(FloatDot):
    """Bytes as pairs of int16, for AVX2 without VNNI. Its product of bytes would saturate."""

    group = 2
    sum_kind = I32

    def element(self, x: Vec, dtype: DType) -> Vec:
        return x.to("sext", I16)

    def add(self, total: Vec, a: Vec, b: Vec) -> Vec:
        pairs = (x.regrouped(I16, 2 * x.code.lanes) for x in (b, a))
        return total + _instruction("avx2.pmadd.wd", total, *pairs)


class SignedQuadDot(FloatDot):
    """NEON's product of signed bytes, which takes a vector one register at a time."""

    group = 4
    sum_kind = I32

    def element(self, x: Vec, dtype: DType) -> Vec:
        return x

    def add(self, total: Vec, a: Vec, b: Vec) -> Vec:
        name, lanes = "llvm.aarch64.neon.sdot.v4i32.v16i8", total.code.lanes
        total.code.declarations[name] = (
            f"declare <4 x i32> @{name}(<4 x i32>, <16 x i8>, <16 x i8>)"
        )
        halves = []
        for register in (range(4), range(4, lanes)):
            own, *cells = (x.shuffle(register) for x in (total, b, a))
            quads = [x.regrouped(I8, 16) for x in cells]
            halves.append(own.code.call(I32, name, [own, *quads]))
        return halves[0].shuffle(range(lanes), halves[1])


def _instruction(stem: str, like: Vec, *operands: Vec) -> Vec:
    code, name = like.code, f"llvm.x86.{stem}"
    types = ", ".join(x.code.type_of(x.kind) for x in operands)
    code.declarations[name] = f"declare {code.type_of(like.kind)} @{name}({types})"
    return code.call(like.kind, name, operands)


def dot_for(operands: Operands, target: Target) -> FloatDot | None:
    """The fastest way for `target`, or None where BLAS is the better choice."""
    features = set(target.features)
    is_able = target.is_arm or {"+avx2", "+fma", "+f16c"} <= features
    if operands.hf32 or HIFLOAT8 in operands.stored or not is_able:
        return None
    if operands.a.is_integer and target.is_arm:
        return SignedQuadDot() if "+dotprod" in features else None
    if operands.a.is_integer and target.lanes == 16:
        return QuadDot() if "+avx512vnni" in features else None
    if operands.a.is_integer:
        return QuadDot() if "+avxvnni" in features else ShortPairDot()
    # A scale can take an MX element below the range of bfloat16.
    fits_pairs = operands.a.dtype == BFLOAT16 or (operands.a.bits <= 8 and not operands.mx)
    # Only on AMD's cores is the instruction known to be quicker than float32.
    has_pairs = "+avx512bf16" in features and target.cpu.startswith("znver")
    return PairDot() if fits_pairs and has_pairs else FloatDot()
