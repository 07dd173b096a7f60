"""The lane-wise vector instructions: every fact about one stands in its row here."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

import attrs
import numpy as np

from catlass_py._support.integers import ceil_div
from catlass_py.device import lanewise
from catlass_py.device.arch import A2, A950, Arch, Family
from catlass_py.device.casts import cast_into
from catlass_py.device.formats import (
    BFLOAT16,
    ELEMENT_TYPES,
    FLOAT16,
    FLOAT32,
    INT8,
    INT16,
    INT32,
    Array,
    DType,
)
from catlass_py.device.rounding import RoundMode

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
    confirmed: bool = True
    """False where the vendor's pages give no facts, and those of its nearest kin stand in."""
    comparison: str | None = None
    """The mode of a compare, a key of `COMPARISONS`."""

    @property
    def takes_integers(self) -> bool:
        return INT32 in self.types[A950]

    def supports(self, dtype: DType, arch: Arch) -> bool:
        return dtype in self.types[arch.family]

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
        if out.dtype.itemsize >= 4 or out.dtype.kind == "i" or self.name == "copy":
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


_FLOATS = _types((FLOAT32, FLOAT16))
_FLOATS_ON_950 = _types((), FLOAT32, FLOAT16)
_ADDITIVE = _types((FLOAT32, FLOAT16, INT32, INT16), BFLOAT16, INT8)
_MULTIPLICATIVE = _types((FLOAT32, FLOAT16, INT32, INT16), BFLOAT16)
_BITS = _types((INT16,), INT32, INT8)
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
    Instruction("rsqrt", "Rsqrt", _T, lanewise.rsqrt, _FLOATS, _SLOW_ON_950),
    Instruction("reciprocal", "Reciprocal", _T, np.reciprocal, _FLOATS, _SLOW_ON_950),
    Instruction("exp", "Exp", _T, np.exp, _FLOATS, _SLOW, exact=False),
    Instruction("ln", "Ln", _T, np.log, _FLOATS, _SLOW, exact=False),
    Instruction("silu", "Silu", _T, lanewise.silu, _FLOATS, _EXP_AND_DIV, exact=False),
    Instruction("sigmoid", "Sigmoid", _T, lanewise.sigmoid, _FLOATS, _EXP_AND_DIV, exact=False),
    Instruction("tanh", "Tanh", _T, np.tanh, _FLOATS, _SLOW, exact=False, confirmed=False),
    Instruction("erf", "Erf", _T, lanewise.erf, _FLOATS, _SLOW, exact=False, confirmed=False),
    Instruction("bitwise_and", "And", _TT, np.bitwise_and, _BITS),
    Instruction("bitwise_or", "Or", _TT, np.bitwise_or, _BITS),
    Instruction("bitwise_not", "Not", _T, np.invert, _BITS),
    Instruction("copy", "DataCopy", _T, lanewise.copy, _types(ELEMENT_TYPES)),
    Instruction("duplicate", "Duplicate", ("s",), lanewise.copy, _FLOATS, confirmed=False),
    Instruction("select", "Select", ("ttt", "tts"), lanewise.select, _FLOATS, confirmed=False),
    *(
        Instruction(
            f"compare_{mode}",
            "Compare",
            ("tt", "ts"),
            compare,
            _FLOATS,
            confirmed=False,
            comparison=mode,
        )
        for mode, compare in COMPARISONS.items()
    ),
)

INSTRUCTIONS = MappingProxyType({instruction.name: instruction for instruction in _TABLE})
