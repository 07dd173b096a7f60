"""The facts that make up a lane-wise vector instruction. `instructions` has the table of them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import attrs
import numpy as np

from catlass_py._support.integers import ceil_div
from catlass_py.device import lanewise
from catlass_py.device.arch import A950, Arch, Family
from catlass_py.device.casts import cast_into
from catlass_py.device.formats import (
    FLOAT32,
    INT32,
    Array,
    DType,
)
from catlass_py.device.rounding import RoundMode

VECTOR_BYTES = 256
"""What a full-rate instruction handles in one cycle."""


class Scratch(NamedTuple):
    """Bytes of UB that an instruction works in, apart from its operands."""

    least: int = 0
    per_lane: int = 0
    """With this much for every lane it makes one pass, and with less it loops."""
    loops: bool = True
    """If it cannot loop, it needs `per_lane` for every lane."""


@attrs.frozen(eq=False, repr=False)
class Instruction:
    """One instruction. There is one object for each, in `INSTRUCTIONS`."""

    name: str
    cpp_name: str
    forms: tuple[str, ...]
    """The operands after `dst` that it accepts, a letter each: `t` a tensor, `s` a scalar."""
    gives: str
    """Its result in words, for docstrings. `{0}` and `{1}` stand for the operands."""
    meaning: Callable[..., object]
    """`meaning(*operands, out=)` on float32, float64 or integer arrays; `out` may be an operand."""
    cpp_meaning: str | None
    """For the host's stand-in of AscendC: a lane's value, from the doubles `a`, `b` and `c`.

    None where the stand-in needs more than an expression, and so has a function of its own.
    """
    types: Mapping[Family, tuple[DType, ...]]
    lanes_per_cycle: Mapping[Family, int] = attrs.field(factory=dict)
    """Given where the instruction is slower than `VECTOR_BYTES` a cycle."""
    exact: bool = True
    """Whether every engine gives the same bits. The others stay within 4 ulp of the true value."""
    fn: str | None = None
    """Its name in `fn`. If `meaning` is a ufunc, fused functions take that for it too."""
    mode: str | None = None
    """The comparison or the round mode, where one function has a row for each."""
    in_place: bool = True
    """Whether `dst` may be a source of values. Buffers may never overlap in part."""
    reads_dst: bool = False
    """Whether the last operand is `dst` itself, which a call leaves out.

    With two other buffers it runs at half rate.
    """
    widens_float16: bool = False
    """Whether a float32 `dst` may take float16 sources, though not in place."""
    on_bits: bool = False
    """Whether it takes floats as the integers that have their bits."""
    halves_int32_on: tuple[Family, ...] = ()
    """Where it has no int32 form, so that C++ passes the buffers as twice as many int16."""
    counts_bits: bool = False
    """Whether its scalar must lie between 0 and the width of the type."""
    gives_mask: bool = False
    """Whether `dst` gets a bit for each lane, in place of values."""
    takes_mask: bool = False
    """Whether the first operand is such a mask."""
    count_bytes: int = 1
    """The lanes must fill a multiple of this many bytes."""
    scratch: Mapping[tuple[Family, DType], Scratch] = attrs.field(factory=dict)
    reserves: Mapping[Family, int] = attrs.field(factory=dict)
    """Bytes at the end of UB that it overwrites."""
    rough_on: tuple[Family, ...] = ()
    """Where it is an estimate, far coarser than `meaning`."""
    largest_input: float | None = None
    """The magnitude up to which a device follows `meaning`."""
    false_for_nan_on: tuple[Family, ...] = ()
    """Where it gives false for a NaN, although `meaning` gives true."""
    drops_minus_zero_on: tuple[Family, ...] = ()
    """Where it turns -0 into +0, although `meaning` keeps it."""

    @property
    def function(self) -> str:
        """The `vec` function that issues it."""
        return self.name.removesuffix(f"_{self.mode}")

    @property
    def call_forms(self) -> tuple[str, ...]:
        """Its `forms` as a call spells them."""
        return tuple(form[:-1] for form in self.forms) if self.reads_dst else self.forms

    @property
    def only_moves(self) -> bool:
        """Whether the result is the operand, bit for bit."""
        return self.meaning is lanewise.copy

    @property
    def has_mask(self) -> bool:
        return self.gives_mask or self.takes_mask

    @property
    def is_plain(self) -> bool:
        """Whether a call takes only `dst`, values and a count, so that its function is derived."""
        return not (self.mode or self.has_mask)

    @property
    def takes_integers(self) -> bool:
        return INT32 in self.types[A950]

    def supports(self, dtype: DType, arch: Arch) -> bool:
        return dtype in self.types[arch.family]

    def runs_on_halves(self, dtype: DType, arch: Arch) -> bool:
        return dtype == INT32 and arch.family in self.halves_int32_on

    def may_overwrite(self, position: int) -> bool:
        """Whether `dst` may be the operand at `position`. A mask's bits never line up with it."""
        return self.in_place and not (self.takes_mask and position == 0)

    def count_multiple(self, dtype: DType) -> int:
        """The number of lanes of which a count must be a multiple."""
        return ceil_div(self.count_bytes, dtype.itemsize)

    def cycles(self, count: int, dtype: DType, arch: Arch) -> int:
        """Estimated vector cycles for `count` lanes."""
        lanes = self.lanes_per_cycle.get(arch.family, VECTOR_BYTES // dtype.itemsize)
        if dtype == INT32 and arch.family == A950:
            lanes = min(lanes, 32)
        return ceil_div(count, lanes)

    def execute(self, out: Array, operands: Sequence[Any]) -> None:
        """Compute into `out`, rounding once to its type, which the operands have too.

        The caller silences NumPy's floating-point warnings.
        """
        if self.on_bits and out.dtype.kind == "f":
            bits = f"i{out.itemsize}"
            out, operands = out.view(bits), [each.view(bits) for each in operands]
        if out.dtype.itemsize >= 4 or out.dtype.kind == "i" or self.only_moves:
            self.meaning(*operands, out=out)
            return
        # Float32 has over twice the bits of the 16-bit types, so rounding twice does no harm.
        wide = np.empty(out.shape, FLOAT32)
        self.meaning(*map(_widened, operands), out=wide)
        cast_into(out, wide, RoundMode.NONE, None)

    def __repr__(self) -> str:
        return self.name


def _widened(operand: Any) -> Any:
    if not operand.ndim:
        return operand.astype(FLOAT32)
    wide = np.empty(operand.shape, FLOAT32)
    cast_into(wide, operand, RoundMode.NONE, None)
    return wide
