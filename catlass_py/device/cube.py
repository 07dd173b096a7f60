"""The cube core: the operand types it takes, and the tiles that fit its buffers."""

from __future__ import annotations

from types import MappingProxyType
from typing import NamedTuple

import attrs

from catlass_py._support.integers import ceil_div, round_up
from catlass_py.device.arch import A2, A950, SUB_BLOCKS, Arch
from catlass_py.device.formats import KINDS, DType, DTypeLike, Format, as_format, wide_type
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
        A2: {"float32": 1024, **_COMMON_MACS},
        A950: {
            "float32": 256,
            **_COMMON_MACS,
            **dict.fromkeys(_FP8, 8192),
            **dict.fromkeys(_FP4, 16384),
        },
    }
)


@attrs.frozen
class Operands:
    """What the cube multiplies. `b_panels` is 2 when a block holds both halves of a gated N."""

    a: Format
    b: Format
    mx: bool = False
    hf32: bool = False
    b_panels: int = 1

    @classmethod
    def of_one_type(cls, dtype: DTypeLike) -> Operands:
        """A and B for planning alone, where a kind such as `fp8` or `mxfp8` says enough."""
        kind = dtype.strip().lower() if isinstance(dtype, str) else ""
        operand = as_format(KINDS[kind][0] if kind in KINDS else dtype)
        return cls(operand, operand, mx=operand.bits == 4 or kind == "mxfp8")

    @property
    def type_name(self) -> str:
        """A name from which `of_one_type` gives operands of the same cost."""
        return "mxfp8" if self.mx and self.a.bits == 8 else self.a.name

    @property
    def accumulator(self) -> DType:
        return wide_type(self.a.dtype)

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
            raise ArgumentError(
                f"a is {self.a} and b is {self.b}; the cube needs one type for both "
                f"(or two fp8 types, or two fp4 types). {mend}."
            )
        if self.mx and not small:
            raise UnsupportedError(f"MX operands are fp8 or fp4, got {self.a}.")
        if self.hf32 and names != {"float32"}:
            raise UnsupportedError(f"HF32 rounding is for float32 operands, got {self.a}.")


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
        if acc_in_ub:
            lanes = ceil_div(self.m, SUB_BLOCKS) * round_up(self.n, LANE_ALIGNMENT)
            needed = lanes * operands.b_panels * _ACCUMULATOR_BYTES
            uses.append(Use("UB accumulator area", needed, resident_size(arch)))
        return uses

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
