"""The cube core: the operand types it takes, and the tiles that fit its buffers."""

from __future__ import annotations

import re
from types import MappingProxyType
from typing import NamedTuple

import attrs

from catlass_py._support.integers import ceil_div, round_up
from catlass_py.device.arch import A2, A950, SUB_BLOCKS, Arch
from catlass_py.device.formats import (
    BFLOAT16,
    FLOAT16,
    FLOAT32,
    KINDS,
    DType,
    DTypeLike,
    Format,
    as_format,
    wide_type,
)
from catlass_py.errors import ArgumentError, BudgetError, UnsupportedError

FRACTAL = 16
"""The cube works on 16 rows and 16 columns at a time."""
BLOCK_BYTES = 32
"""The unit of on-chip transfers."""
LANE_ALIGNMENT = 32
"""Elements to which the epilogue pads a row in UB, whatever the type."""
MX_BLOCK = 32
"""Elements along K that share one MX scale."""
SCALE_GROUP = 2 * MX_BLOCK
"""Elements along K whose two scales the device stores together."""

SCALING = "UB for the scaled sum and two products"

_LARGEST_INT8_PRODUCT = 128 * 128
EXACT_INT8_DEPTH = 2**24 // _LARGEST_INT8_PRODUCT
"""The K up to which every partial sum of int8 products is a float32."""
INT32_DEPTH = (2**31 - 1) // _LARGEST_INT8_PRODUCT
"""The K up to which no sum of them saturates."""
_ACCUMULATOR_BYTES = 4
_FP8 = ("float8_e4m3fn", "float8_e5m2")
_FP4 = ("float4_e2m1fn", "float4_e1m2")
_COMMON_MACS = {"float16": 4096, "bfloat16": 4096, "int8": 8192}
_HF32_MACS = 2048
_MACS_PER_CYCLE = MappingProxyType(
    {
        A2: {"float32": 1024, **_COMMON_MACS, "int4": 16384},
        A950: {
            "float32": 256,
            **_COMMON_MACS,
            **dict.fromkeys((*_FP8, "hifloat8"), 8192),
            **dict.fromkeys(_FP4, 16384),
        },
    }
)


@attrs.frozen
class Operands:
    """What the cube multiplies. `b_panels` is 2 when a block holds both halves of a gated N.

    `a` and `b` are the types in L1. Where a prologue widens one, `narrow_a` or `narrow_b` is its
    type in GM. Where scales apply after the cube, `scale_depth` of K share one.
    """

    a: Format
    b: Format
    mx: bool = False
    hf32: bool = False
    b_panels: int = 1
    narrow_a: Format | None = None
    narrow_b: Format | None = None
    scale_depth: int | None = None

    @classmethod
    def of(cls, a: Format, b: Format, *, mx: bool = False, hf32: bool = False) -> Operands:
        """From the types in GM. In two mixed pairs, a prologue widens b."""
        if (a.name, b.name) == ("int8", "int4"):
            return cls(a, a, mx, hf32, narrow_b=b)
        if mx and a.name in _FP8 and b.name == "float4_e2m1fn":
            return cls(a, as_format("e4m3"), mx, hf32, narrow_b=b)
        return cls(a, b, mx, hf32)

    @classmethod
    def of_one_type(cls, dtype: DTypeLike) -> Operands:
        """A and B for planning alone, where a kind such as `fp8` or `mxfp8` says enough.

        A pair, or text such as `float16,int4`, gives each its own type. Beside a 16-bit a, a
        narrower b is widened to it.
        """
        if isinstance(dtype, str) and len(pair := re.split(r"\s+x\s+|,", dtype.strip())) == 2:
            dtype = pair[0].strip(), pair[1].strip()
        if isinstance(dtype, tuple) and len(dtype) == 2:
            first, second = map(cls.of_one_type, dtype)
            a, b = first.a, second.a
            if a.dtype in (FLOAT16, BFLOAT16) and b.bits <= 8 and not second.mx:
                return cls(a, a, narrow_b=b)
            return cls.of(a, b, mx=first.mx or second.mx)
        kind = dtype.strip().lower() if isinstance(dtype, str) else ""
        operand = as_format(KINDS[kind][0] if kind in KINDS else dtype)
        return cls(operand, operand, mx=operand.is_fp4 or kind == "mxfp8")

    @property
    def type_name(self) -> str:
        """A name from which `of_one_type` gives operands of the same cost, if one type does."""
        name = "mxfp8" if self.mx and self.a.bits == 8 else self.a.name
        return f"{name} x {self.narrow_b}" if self.narrow_b else name

    @property
    def stored(self) -> tuple[Format, Format]:
        """The types of A and B in GM."""
        return self.narrow_a or self.a, self.narrow_b or self.b

    @property
    def has_prologue(self) -> bool:
        return bool(self.narrow_a or self.narrow_b)

    @property
    def product_type(self) -> DType:
        """In which the cube sums."""
        return wide_type(self.a.dtype)

    @property
    def accumulator(self) -> DType:
        return FLOAT32 if self.scale_depth else self.product_type

    @property
    def special_need(self) -> str | None:
        """What a kernel for plain or MX operands could not take, by name."""
        if self.scale_depth:
            return "scales that apply after the cube (ScaledTensor)"
        if self.has_prologue:
            return f"a prologue that widens {self.narrow_b or self.narrow_a}"
        return f"{self.a} operands" if self.a.needs_packing else None

    def macs_per_cycle(self, arch: Arch) -> int:
        return _HF32_MACS if self.hf32 else _MACS_PER_CYCLE[arch.family][self.a.name]

    def check(self, arch: Arch) -> None:
        """Refuse types that the chip's cube lacks, or does not pair."""
        known = _MACS_PER_CYCLE[arch.family]
        for name, operand in (("a", self.a), ("b", self.b)):
            if operand.name in known:
                continue
            if operand.name in _MACS_PER_CYCLE[A950]:
                mend = "Use arch=Ascend950."
                if not self.mx:
                    mend = f"Use arch=Ascend950, or widen both operands: {_widening(name)}."
            elif operand.name == "int4":
                mend = f"Use arch=AtlasA2, make a int8, or widen it: {_widening(name)}."
            else:
                nearest = "int8" if operand.is_integer else "float32"
                mend = f'It takes {", ".join(known)}: cast first, as in {name}.astype("{nearest}").'
            kind = f"MX {operand}" if self.mx else operand.name
            raise UnsupportedError(
                f"{name} is {kind}, which the cube of {arch} does not multiply. {mend}",
                operand=name,
                dtype=operand.name,
            )
        names = {self.a.name, self.b.name}
        small = names <= set(_FP8) or names <= set(_FP4)
        if len(names) > 1 and not small:
            mend = "Quantize one of them again" if self.mx else "Cast one of them with astype"
            sides = (("a", self.a, self.b), ("b", self.b, self.a))
            for name, narrow, wide in sides:
                if narrow.bits <= 8 and wide.bits == 16 and not self.mx:
                    mend += f", or have a prologue widen {name}: {_widening(name, wide.name)}"
            raise ArgumentError(
                f"a is {self.a} and b is {self.b}; the cube needs one type for both "
                f"(or two fp8 types, two fp4 types, int8 by int4, or MX fp8 by e2m1). {mend}."
            )
        if self.mx and not small:
            raise UnsupportedError(f"MX operands are fp8 or fp4, got {self.a}.")
        if self.hf32 and names != {"float32"}:
            raise UnsupportedError(f"HF32 rounding is for float32 operands, got {self.a}.")


def _widening(name: str, wide: str = "float16") -> str:
    return f'ScaledTensor({name}, scale, widen="{wide}")'


class Use(NamedTuple):
    """Bytes that a tile needs of one memory."""

    memory: str
    needed: int
    available: int


def resident_size(arch: Arch) -> int:
    """Bytes at the start of each UB that hold the accumulator on the UB path."""
    return arch.l0c_size // SUB_BLOCKS


@attrs.frozen
class CubeTile:
    """The L1 tile (m, n, l1_k) and the L0 tile (m, n, l0_k) of `MmadPingpong`."""

    m: int
    n: int
    l1_k: int
    l0_k: int

    def uses(
        self, operands: Operands, arch: Arch, *, acc_in_ub: bool = False, stages: int = 2
    ) -> list[Use]:
        """`stages` counts the buffers of L1A, L1B, L0A and L0B. L0C has one."""
        a, b, n = operands.a, operands.b, self.n * operands.b_panels
        l1 = a.nbytes(self.m * self.l1_k) + b.nbytes(n * self.l1_k)
        if operands.mx:
            l1 += (self.m + n) * ceil_div(self.l1_k, MX_BLOCK)
        uses = [
            Use("L0C", self.m * n * _ACCUMULATOR_BYTES, arch.l0c_size),
            Use("L1", l1 * stages, arch.l1_size),
            Use("L0A", a.nbytes(self.m * self.l0_k) * stages, arch.l0a_size),
            Use("L0B", b.nbytes(n * self.l0_k) * stages, arch.l0b_size),
        ]
        if operands.scale_depth:
            uses.append(Use(SCALING, 3 * self.share_bytes(operands), arch.ub_size))
        elif acc_in_ub:
            uses.append(Use("UB accumulator area", self.share_bytes(operands), resident_size(arch)))
        return uses

    def share_bytes(self, operands: Operands) -> int:
        """Of one vector core's half of a block's accumulator."""
        lanes = ceil_div(self.m, SUB_BLOCKS) * round_up(self.n, LANE_ALIGNMENT)
        return lanes * operands.b_panels * _ACCUMULATOR_BYTES

    def fits(self, operands: Operands, arch: Arch, *, acc_in_ub: bool = False) -> bool:
        try:
            self.check(operands, arch, acc_in_ub=acc_in_ub)
        except (BudgetError, UnsupportedError):
            return False
        return True

    def check(
        self, operands: Operands, arch: Arch, *, acc_in_ub: bool = False, stages: int = 2
    ) -> None:
        """Refuse a tile that `BlockMmadTla` would not compile, or that overflows the UB path."""
        for use in self.uses(operands, arch, acc_in_ub=acc_in_ub, stages=stages):
            if use.needed > use.available:
                depth = {"L1": "l1_k, ", "L0A": "l0_k, ", "L0B": "l0_k, "}.get(use.memory, "")
                halves = ", counting both halves of N" if operands.b_panels > 1 else ""
                raise BudgetError(
                    f"The {operands.a} tile {self} needs {use.needed} bytes of {use.memory}"
                    f"{halves}, but {arch} has {use.available}. Lower {depth}base_m or base_n.",
                    **use._asdict(),
                )
        if self.l0_k > self.l1_k:
            raise UnsupportedError(f"l0_k ({self.l0_k}) must not exceed l1_k ({self.l1_k}).")
        for name, size in (("l1_k", self.l1_k), ("l0_k", self.l0_k)):
            if operands.mx and size % SCALE_GROUP:
                raise UnsupportedError(
                    f"For MX operands, {name} must be a multiple of {SCALE_GROUP}, got {size}. "
                    f"Use {round_up(size, SCALE_GROUP)}, or leave it out."
                )
        if arch.family == A2:
            multiple = BLOCK_BYTES * 8 // operands.a.bits
            sizes = {"base_m": self.m, "base_n": self.n, "l1_k": self.l1_k, "l0_k": self.l0_k}
            for name, size in sizes.items():
                if size % multiple:
                    raise UnsupportedError(
                        f"On {arch}, {name} must be a multiple of {multiple} for {operands.a} "
                        f"({BLOCK_BYTES} bytes), got {size}."
                    )

    def __str__(self) -> str:
        return f"{self.m}x{self.n} (l1_k {self.l1_k}, l0_k {self.l0_k})"
