"""The lane-wise vector instructions: every fact about one stands in its row here."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import attrs
import numpy as np

from catlass_py._support.integers import ceil_div
from catlass_py.device import lanewise
from catlass_py.device.arch import A2, A950, KIB, Arch, Family
from catlass_py.device.casts import cast_into
from catlass_py.device.cube import BLOCK_BYTES
from catlass_py.device.formats import (
    BFLOAT16,
    ELEMENT_TYPES,
    FLOAT8_E4M3,
    FLOAT8_E5M2,
    FLOAT16,
    FLOAT32,
    INT8,
    INT16,
    INT32,
    Array,
    DType,
)
from catlass_py.device.rounding import TO_WHOLE, RoundMode

VECTOR_BYTES = 256
"""What a full-rate instruction handles in one cycle."""

COMPARISONS = MappingProxyType(
    {
        "lt": np.less,
        "le": np.less_equal,
        "gt": np.greater,
        "ge": np.greater_equal,
        "eq": np.equal,
        "ne": np.not_equal,
    }
)


class Scratch(NamedTuple):
    """Bytes of UB that an instruction works in, apart from its operands."""

    least: int = 0
    per_lane: int = 0
    """With this much for every lane it makes one pass, and with less it loops."""


@attrs.frozen(eq=False, repr=False)
class Instruction:
    """One instruction. There is one object for each, in `INSTRUCTIONS`."""

    name: str
    cpp_name: str
    forms: tuple[str, ...]
    """The operands after `dst` that it accepts, a letter each: `t` a tensor, `s` a scalar."""
    meaning: Callable[..., object]
    """`meaning(*operands, out=)` on float32, float64 or integer arrays; `out` may be an operand."""
    types: Mapping[Family, tuple[DType, ...]]
    lanes_per_cycle: Mapping[Family, int] = attrs.field(factory=dict)
    """Given where the instruction is slower than `VECTOR_BYTES` a cycle."""
    exact: bool = True
    """Whether every engine gives the same bits. The others stay within 4 ulp of the true value."""
    mode: str | None = None
    """The comparison or the round mode, where one function has a row for each."""
    in_place: bool = True
    """Whether `dst` may be a source of values. Buffers may never overlap in part."""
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
    false_for_nan_on: tuple[Family, ...] = ()
    """Where it gives false for a NaN, although `meaning` gives true."""
    drops_minus_zero_on: tuple[Family, ...] = ()
    """Where it turns -0 into +0, although `meaning` keeps it."""

    @property
    def function(self) -> str:
        """The `vec` function that issues it."""
        return self.name.removesuffix(f"_{self.mode}")

    @property
    def only_moves(self) -> bool:
        """Whether the result is the operand, bit for bit."""
        return self.meaning is lanewise.copy

    @property
    def has_mask(self) -> bool:
        return self.gives_mask or self.takes_mask

    @property
    def takes_integers(self) -> bool:
        return INT32 in self.types[A950]

    def supports(self, dtype: DType, arch: Arch) -> bool:
        return dtype in self.types[arch.family]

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
        if out.dtype.itemsize >= 4 or out.dtype.kind == "i" or self.only_moves:
            self.meaning(*operands, out=out)
            return
        # Float32 has over twice the bits of the 16-bit types, so rounding twice does no harm.
        wide = np.empty(out.shape, FLOAT32)
        self.meaning(*map(_widened, operands), out=wide)
        cast_into(out, wide, RoundMode.NONE, None)

    def __reduce__(self) -> tuple[Any, ...]:
        return _named, (self.name,)

    def __repr__(self) -> str:
        return self.name


def _widened(operand: Any) -> Any:
    if not operand.ndim:
        return operand.astype(FLOAT32)
    wide = np.empty(operand.shape, FLOAT32)
    cast_into(wide, operand, RoundMode.NONE, None)
    return wide


def _named(name: str) -> Instruction:
    return INSTRUCTIONS[name]


def _types(both: tuple[DType, ...], *added_by_950: DType) -> Mapping[Family, tuple[DType, ...]]:
    return {A2: both, A950: both + added_by_950}


def _scratch(on_float32: int, on_float16: int, *, on_950: bool = False) -> Mapping[Any, Scratch]:
    """A2 takes so many vectors of each type. The 950 may demand a buffer that it never touches."""
    sizes: dict[tuple[Family, DType], Scratch] = {}
    for dtype, vectors in ((FLOAT32, on_float32), (FLOAT16, on_float16)):
        sizes[A2, dtype] = Scratch(vectors * VECTOR_BYTES, vectors * dtype.itemsize)
        if on_950:
            sizes[A950, dtype] = Scratch(VECTOR_BYTES)
    return sizes


def _formula(
    name: str, meaning: Callable[..., object], speed: Mapping[Family, int], **rules: Any
) -> Instruction:
    """A function that the vendor builds from several steps, with `dst` as working space."""
    return Instruction(
        name, name.title(), _T, meaning, _FLOATS, speed, exact=False, in_place=False, **rules
    )


def _compare(mode: str) -> Instruction:
    return Instruction(
        f"compare_{mode}",
        "Compare",
        ("tt", "ts"),
        COMPARISONS[mode],
        {**_SELECTABLE, A2: (*_FLOATS[A2], INT32)} if mode == "eq" else _SELECTABLE,
        mode=mode,
        in_place=False,
        gives_mask=True,
        count_bytes=VECTOR_BYTES,
        false_for_nan_on=(A2,) if mode == "ne" else (),
    )


def _to_whole(mode: RoundMode) -> Instruction:
    """A cast that keeps its type, and so only rounds."""
    return Instruction(
        f"cast_{mode.value}",
        "Cast",
        _T,
        functools.partial(lanewise.to_whole, mode=mode),
        _types((FLOAT32,)),
        mode=mode.value,
        drops_minus_zero_on=(A2,),
    )


_FLOATS = _types((FLOAT32, FLOAT16))
_FLOATS_ON_950 = _types((), FLOAT32, FLOAT16)
_ADDITIVE = _types((FLOAT32, FLOAT16, INT32, INT16), BFLOAT16, INT8)
_MULTIPLICATIVE = _types((FLOAT32, FLOAT16, INT32, INT16), BFLOAT16)
_BITS = _types((INT16,), INT32, INT8)
_SELECTABLE = _types((FLOAT32, FLOAT16), INT32, INT16, INT8, BFLOAT16)
_FILLABLE = _types((FLOAT32, FLOAT16, INT32, INT16, BFLOAT16), INT8, FLOAT8_E4M3, FLOAT8_E5M2)
_SLOW: Mapping[Family, int] = {A2: 32, A950: 16}
_SLOW_ON_950: Mapping[Family, int] = {A950: 16}
_EXP_AND_DIV: Mapping[Family, int] = {A2: 16, A950: 8}
_T, _TT, _TS = ("t",), ("tt",), ("ts",)

_TABLE = (
    Instruction("add", "Add", _TT, np.add, _ADDITIVE),
    Instruction("sub", "Sub", _TT, np.subtract, _ADDITIVE),
    Instruction("mul", "Mul", _TT, np.multiply, _MULTIPLICATIVE),
    Instruction("div", "Div", _TT, lanewise.divide, _types(_FLOATS[A2], INT32, INT16), _SLOW),
    Instruction("max", "Max", _TT, lanewise.maximum, _ADDITIVE),
    Instruction("min", "Min", _TT, lanewise.minimum, _ADDITIVE),
    Instruction("adds", "Adds", _TS, np.add, _ADDITIVE),
    Instruction("muls", "Muls", _TS, np.multiply, _MULTIPLICATIVE),
    Instruction("divs", "Divs", ("ts", "st"), lanewise.divide, _FLOATS_ON_950, _SLOW),
    Instruction("maxs", "Maxs", _TS, lanewise.maximum, _ADDITIVE),
    Instruction("mins", "Mins", _TS, lanewise.minimum, _ADDITIVE),
    Instruction("abs", "Abs", _T, np.absolute, _types(_FLOATS[A2], INT32, INT16, INT8)),
    Instruction("relu", "Relu", _T, lanewise.relu, _types((FLOAT32, FLOAT16, INT32))),
    Instruction("leaky_relu", "LeakyRelu", _TS, lanewise.leaky_relu, _FLOATS),
    Instruction("prelu", "Prelu", _TT, lanewise.leaky_relu, _FLOATS_ON_950),
    Instruction("sqrt", "Sqrt", _T, np.sqrt, _FLOATS, _SLOW),
    Instruction("rsqrt", "Rsqrt", _T, lanewise.rsqrt, _FLOATS, _SLOW_ON_950, rough_on=(A2,)),
    Instruction(
        "reciprocal", "Reciprocal", _T, np.reciprocal, _FLOATS, _SLOW_ON_950, rough_on=(A2,)
    ),
    Instruction("exp", "Exp", _T, np.exp, _FLOATS, _SLOW, exact=False),
    Instruction("ln", "Ln", _T, np.log, _FLOATS, _SLOW, exact=False),
    Instruction("bitwise_and", "And", _TT, np.bitwise_and, _BITS),
    Instruction("bitwise_or", "Or", _TT, np.bitwise_or, _BITS),
    Instruction("bitwise_not", "Not", _T, np.invert, _BITS),
    _formula("silu", lanewise.silu, _EXP_AND_DIV),
    _formula("sigmoid", lanewise.sigmoid, _EXP_AND_DIV, scratch=_scratch(1, 1, on_950=True)),
    _formula("tanh", np.tanh, _SLOW, scratch=_scratch(1, 4)),
    _formula("erf", lanewise.erf, _SLOW, scratch=_scratch(3, 8, on_950=True)),
    Instruction(
        "copy",
        "DataCopy",
        _T,
        lanewise.copy,
        _types(ELEMENT_TYPES),
        in_place=False,
        count_bytes=BLOCK_BYTES,
    ),
    Instruction("duplicate", "Duplicate", ("s",), lanewise.copy, _FILLABLE),
    Instruction(
        "select",
        "Select",
        ("ttt", "tts"),
        lanewise.select,
        _SELECTABLE,
        takes_mask=True,
        reserves={A2: 8 * KIB},
    ),
    *map(_compare, COMPARISONS),
    *map(_to_whole, TO_WHOLE),
)

INSTRUCTIONS = MappingProxyType({instruction.name: instruction for instruction in _TABLE})
