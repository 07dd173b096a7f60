"""The instructions of `device.instructions`, on vectors."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType

from catlass_py.codegen.llvm.ir.vectors import DOUBLE, FLOAT, I32, Vec, where
from catlass_py.codegen.llvm.lanes import elementary
from catlass_py.codegen.llvm.lanes.conversions import narrow, round_to_whole, widen
from catlass_py.device.formats import DType, is_integer
from catlass_py.device.instruction import Instruction
from catlass_py.device.instructions import COMPARISONS, INSTRUCTIONS
from catlass_py.device.rounding import TO_WHOLE, RoundMode


def _divide(x: Vec, y: Vec) -> Vec:
    if x.is_float:
        return x / y
    # No CPU here divides integer vectors, but a float64 quotient truncates to the right one.
    quotient = (
        (x.to("sitofp", DOUBLE) / y.to("sitofp", DOUBLE)).to("fptosi", I32).to("trunc", x.kind)
    )
    return where(y.compare("eq", 0), 0, where(y.compare("eq", -1), -x, quotient))


def _maximum(x: Vec, y: Vec) -> Vec:
    if not x.is_float:
        return x.at_least(y)
    # The two choices differ only for zeros of both signs, and for NaN.
    larger = (x.at_least(y).bits() & y.at_least(x).bits()).as_float()
    return where(x.is_nan() | y.is_nan(), math.nan, larger)


def _minimum(x: Vec, y: Vec) -> Vec:
    if not x.is_float:
        return x.at_most(y)
    # Merging the bits of the two choices keeps a -0, and keeps a NaN.
    return (x.at_most(y).bits() | y.at_most(x).bits()).as_float()


def _leaky_relu(x: Vec, slope: Vec) -> Vec:
    return where(x.bits() < 0, x * slope, x)


def _relu(x: Vec) -> Vec:
    return where(x <= 0, 0, x)


def _multiply_add(x: Vec, y: Vec, addend: Vec) -> Vec:
    x, y, addend = (each.to("fpext", DOUBLE) for each in (x, y, addend))
    return (x * y + addend).to("fptrunc", FLOAT)


def _shift_left(x: Vec, bits: Vec) -> Vec:
    sign = -(1 << x.width - 1)
    return (x << bits.at_least(0).at_most(x.width - 1)) & ~sign | x & sign


def _shift_right(x: Vec, bits: Vec) -> Vec:
    bits = bits.at_least(0).at_most(x.width - 1)
    return where(x < 0, ~(~x >> bits), x >> bits)


def _compare(x: Vec, y: Vec, mode: str) -> Vec:
    return where(x.compare(mode, y), x.like(1), 0)


FOLDS: Mapping[str, Callable[[Vec, Vec], Vec]] = MappingProxyType(
    {"sum": operator.add, "max": _maximum, "min": _minimum}
)

_MEANINGS: Mapping[str, Callable[..., Vec]] = MappingProxyType(
    {
        **dict.fromkeys(("add", "adds"), operator.add),
        **dict.fromkeys(("mul", "muls"), operator.mul),
        **dict.fromkeys(("div", "divs"), _divide),
        **dict.fromkeys(("max", "maxs"), _maximum),
        **dict.fromkeys(("min", "mins", "clamp_max"), _minimum),
        **dict.fromkeys(("leaky_relu", "prelu"), _leaky_relu),
        **dict.fromkeys(("sub", "subs"), operator.sub),
        **dict.fromkeys(("axpy", "mul_add_dst"), _multiply_add),
        "fused_mul_add": lambda factor, addend, x: _multiply_add(factor, x, addend),
        "neg": operator.neg,
        "clamp": lambda x, low, high: _minimum(_maximum(x, low), high),
        "add_relu": lambda x, y: _relu(x + y),
        "shift_left": _shift_left,
        "shift_right": _shift_right,
        "floor": functools.partial(round_to_whole, mode=RoundMode.FLOOR),
        "ceil": functools.partial(round_to_whole, mode=RoundMode.CEIL),
        "round": functools.partial(round_to_whole, mode=RoundMode.RINT),
        "bitwise_and": operator.and_,
        "bitwise_or": operator.or_,
        "bitwise_not": operator.invert,
        "abs": abs,
        "relu": _relu,
        "sqrt": lambda x: x.intrinsic("sqrt"),
        "rsqrt": lambda x: 1 / x.intrinsic("sqrt"),
        "reciprocal": lambda x: 1 / x,
        "select": lambda mask, x, y: where(mask.compare("ne", 0), x, y),
        **{name: getattr(elementary, name) for name, row in INSTRUCTIONS.items() if not row.exact},
        **{f"compare_{mode}": functools.partial(_compare, mode=mode) for mode in COMPARISONS},
        **{f"cast_{mode.value}": functools.partial(round_to_whole, mode=mode) for mode in TO_WHOLE},
    }
)


def apply(instruction: Instruction, dtype: DType, operands: Sequence[Vec]) -> Vec:
    """As `Instruction.execute`: floats compute in float32, and round once to `dtype`."""
    if instruction.only_moves:
        return operands[0]
    if instruction.on_bits and operands[0].is_float:
        return _MEANINGS[instruction.name](*(each.bits() for each in operands)).as_float()
    if is_integer(dtype) or instruction.on_bits:
        return _MEANINGS[instruction.name](*operands)
    wide = [widen(operand, dtype) for operand in operands]
    return narrow(_MEANINGS[instruction.name](*wide), dtype)
