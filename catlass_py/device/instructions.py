"""The lane-wise vector instructions: every fact about one stands in its row here.

The functions of `vec` and `fn`, the NumPy twins, the C++ and the cost all follow from the rows.
"""

from __future__ import annotations

import copyreg
import functools
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any

import numpy as np

from catlass_py.device import lanewise
from catlass_py.device.arch import A2, A950, KIB, Family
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
    DType,
)
from catlass_py.device.instruction import VECTOR_BYTES, Instruction, Scratch
from catlass_py.device.rounding import TO_WHOLE, RoundMode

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


def _types(both: tuple[DType, ...], *added_by_950: DType) -> Mapping[Family, tuple[DType, ...]]:
    return {A2: both, A950: both + added_by_950}


def _scratch(on_float32: int, on_float16: int, *, on_950: bool = False) -> Mapping[Any, Scratch]:
    """A2 takes so many vectors of each type. The 950 may demand a buffer that it never touches."""
    sizes: dict[tuple[Family, DType], Scratch] = {}
    for dtype, vectors in ((FLOAT32, on_float32), (FLOAT16, on_float16)):
        if vectors:
            sizes[A2, dtype] = Scratch(vectors * VECTOR_BYTES, vectors * dtype.itemsize)
        if on_950:
            sizes[A950, dtype] = Scratch(VECTOR_BYTES)
    return sizes


def _on_a2(scratch: Scratch) -> Mapping[Any, Scratch]:
    return {(A2, dtype): scratch for dtype in (FLOAT32, FLOAT16)}


def _formula(
    name: str,
    gives: str,
    meaning: Callable[..., object],
    cpp_meaning: str,
    speed: Mapping[Family, int],
    **rules: Any,
) -> Instruction:
    """A function that the vendor builds from several steps, with `dst` as working space."""
    rules = {"exact": False, "in_place": False, "fn": name, **rules}
    return Instruction(name, name.title(), _T, gives, meaning, cpp_meaning, _FLOATS, speed, **rules)


def _compare(mode: str) -> Instruction:
    return Instruction(
        f"compare_{mode}",
        "Compare",
        ("tt", "ts"),
        f"whether {{0}} is `{mode}` {{1}}",
        COMPARISONS[mode],
        None,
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
        "{0} as a whole number",
        functools.partial(lanewise.to_whole, mode=mode),
        None,
        _types((FLOAT32,)),
        mode=mode.value,
        drops_minus_zero_on=(A2,),
    )


_FLOATS = _types((FLOAT32, FLOAT16))
_FLOATS_ON_950 = _types((), FLOAT32, FLOAT16)
_ADDITIVE = _types((FLOAT32, FLOAT16, INT32, INT16), BFLOAT16, INT8)
_MULTIPLICATIVE = _types((FLOAT32, FLOAT16, INT32, INT16), BFLOAT16)
_BITS = _types((INT32, INT16), INT8)
_SELECTABLE = _types((FLOAT32, FLOAT16), INT32, INT16, INT8, BFLOAT16)
_FILLABLE = _types((FLOAT32, FLOAT16, INT32, INT16, BFLOAT16), INT8, FLOAT8_E4M3, FLOAT8_E5M2)
_SLOW: Mapping[Family, int] = {A2: 32, A950: 16}
_SLOW_ON_950: Mapping[Family, int] = {A950: 16}
_EXP_AND_DIV: Mapping[Family, int] = {A2: 16, A950: 8}
_T, _TT, _TS = ("t",), ("tt",), ("ts",)

# With a scalar, A2 takes one vector more than with two buffers. These sizes serve both.
_POWER_SCRATCH = {
    **_scratch(6, 8),
    (A2, INT32): Scratch(7 * VECTOR_BYTES, 7 * INT32.itemsize),
    **{(A950, each): Scratch(0, 12, loops=False) for each in (FLOAT32, FLOAT16, BFLOAT16)},
}
_SHIFTABLE = _types((INT32, INT16), INT8)
_MULTIPLY_ADD = _types(_FLOATS[A2], BFLOAT16)

# fmt: off
_TABLE = (
    Instruction("add", "Add", _TT, "{0} + {1}. Integers wrap", np.add, "a + b", _ADDITIVE),
    Instruction("adds", "Adds", _TS, "{0} + {1}", np.add, "a + b", _ADDITIVE),
    Instruction("sub", "Sub", _TT, "{0} - {1}. Integers wrap", np.subtract, "a - b", _ADDITIVE),
    Instruction("subs", "Subs", ("ts", "st"), "{0} - {1}, one of which is a scalar",
                np.subtract, "a - b", _types((), *_MULTIPLICATIVE[A950])),
    Instruction("neg", "Neg", _T, "-{0}", np.negative, "-a", _types((), *_ADDITIVE[A2], INT8)),
    Instruction("mul", "Mul", _TT, "{0} * {1}. Integers wrap",
                np.multiply, "Times<T>(a, b)", _MULTIPLICATIVE),
    Instruction("muls", "Muls", _TS, "{0} * {1}", np.multiply, "Times<T>(a, b)", _MULTIPLICATIVE),
    Instruction("axpy", "Axpy", ("tst",), "dst + {0} * {1}", lanewise.multiply_add, "a * b + c",
                _MULTIPLY_ADD, reads_dst=True, widens_float16=True),
    Instruction("mul_add_dst", "MulAddDst", ("ttt",), "dst + {0} * {1}", lanewise.multiply_add,
                "a * b + c", _MULTIPLY_ADD, reads_dst=True, widens_float16=True),
    Instruction("fused_mul_add", "FusedMulAdd", ("ttt",), "{0} * dst + {1}",
                lanewise.scale_and_add, "a * c + b", _MULTIPLY_ADD, reads_dst=True),
    Instruction("div", "Div", _TT, "{0} / {1}. Integers truncate",
                lanewise.divide, "a / b", _types(_FLOATS[A2], INT32, INT16), _SLOW),
    Instruction("divs", "Divs", ("ts", "st"), "{0} / {1}, one of which is a scalar",
                lanewise.divide, "a / b", _FLOATS_ON_950, _SLOW),
    Instruction("max", "Max", _TT, "the larger of {0} and {1}. NaN propagates",
                lanewise.maximum, "Larger(a, b)", _ADDITIVE),
    Instruction("maxs", "Maxs", _TS, "the larger of {0} and {1}. NaN propagates",
                lanewise.maximum, "Larger(a, b)", _ADDITIVE),
    Instruction("min", "Min", _TT, "the smaller of {0} and {1}. NaN propagates",
                lanewise.minimum, "Smaller(a, b)", _ADDITIVE),
    Instruction("mins", "Mins", _TS, "the smaller of {0} and {1}. NaN propagates",
                lanewise.minimum, "Smaller(a, b)", _ADDITIVE),
    Instruction("clamp", "Clamp", ("tss",), "{0}, kept between {1} and {2}. NaN propagates",
                lanewise.clamp, "Smaller(Larger(a, b), c)", _types((), *_ADDITIVE[A950]),
                in_place=False),
    Instruction("clamp_max", "ClampMax", _TS, "the smaller of {0} and {1}. Prefer `mins`",
                lanewise.minimum, "Smaller(a, b)", _FLOATS,
                in_place=False, scratch=_on_a2(Scratch(128, 1))),
    Instruction("abs", "Abs", _T, "|{0}|",
                np.absolute, "std::fabs(a)", _types(_FLOATS[A2], INT32, INT16, INT8), fn="abs"),
    Instruction("relu", "Relu", _T, "max({0}, 0). NaN propagates",
                lanewise.relu, "a <= 0 ? 0 : a", _types((FLOAT32, FLOAT16, INT32)), fn="relu"),
    Instruction("add_relu", "AddRelu", _TT, "max({0} + {1}, 0)", lanewise.add_relu,
                "Larger(double(Narrow<T>(a + b)), 0)", _types((FLOAT32, FLOAT16, INT16))),
    Instruction("leaky_relu", "LeakyRelu", _TS, "{0} where it is not negative, else {0} * {1}",
                lanewise.leaky_relu, "a >= 0 ? a : a * b", _FLOATS),
    Instruction("prelu", "Prelu", _TT, "{0} where it is not negative, else {0} * {1}",
                lanewise.leaky_relu, "a >= 0 ? a : a * b", _FLOATS_ON_950),
    Instruction("sqrt", "Sqrt", _T, "the square root of {0}",
                np.sqrt, "std::sqrt(a)", _FLOATS, _SLOW, fn="sqrt"),
    Instruction("rsqrt", "Rsqrt", _T, "1 / sqrt({0})", lanewise.rsqrt, "1 / std::sqrt(a)",
                _FLOATS, _SLOW_ON_950, fn="rsqrt", rough_on=(A2,)),
    Instruction("reciprocal", "Reciprocal", _T, "1 / {0}",
                np.reciprocal, "1 / a", _FLOATS, _SLOW_ON_950, rough_on=(A2,)),
    Instruction("exp", "Exp", _T, "e to the power of {0}",
                np.exp, "std::exp(a)", _FLOATS, _SLOW, exact=False, fn="exp"),
    Instruction("ln", "Ln", _T, "the natural logarithm of {0}",
                np.log, "std::log(a)", _FLOATS, _SLOW, exact=False, fn="log"),
    _formula("log2", "the base-2 logarithm of {0}", np.log2, "std::log2(a)", _SLOW,
             scratch=_scratch(1, 2)),  # Assumed: Ln and Muls, with float16 widened.
    _formula("silu", "{0} / (1 + exp(-{0}))", lanewise.silu, "a / OnePlusExp<T>(-a)", _EXP_AND_DIV),
    _formula("sigmoid", "1 / (1 + exp(-{0}))", lanewise.sigmoid,
             "1 / OnePlusExp<SigmoidType<T>>(-a)", _EXP_AND_DIV,
             scratch=_scratch(1, 1, on_950=True)),
    _formula("tanh", "the hyperbolic tangent of {0}", np.tanh, "TanhFormula(a)", _SLOW,
             scratch=_scratch(1, 4)),
    _formula("erf", "the error function of {0}", lanewise.erf, "ErfFormula(a)", _SLOW,
             scratch=_scratch(3, 8, on_950=True)),
    _formula("gelu", "the tanh form of GELU of {0}", lanewise.gelu,
             "a / (1 + std::exp(-1.5957691216057308 * (a + 0.044715 * a * a * a)))", _EXP_AND_DIV,
             fn=None, in_place=True, scratch=_on_a2(Scratch(768, 12))),
    _formula("sin", "the sine of {0}, in radians", np.sin, "std::sin(a)", _SLOW,
             scratch=_scratch(3, 8), largest_input=65504),
    _formula("cos", "the cosine of {0}, in radians", np.cos, "std::cos(a)", _SLOW,
             scratch=_scratch(3, 8), largest_input=65504),
    Instruction("power", "Power", ("tt", "ts", "st"), "{0} to the power of {1}. Integers wrap",
                lanewise.power, "PowerOf<T>(a, b)",
                _types((FLOAT32, FLOAT16, INT32), BFLOAT16, INT16, INT8), _EXP_AND_DIV,
                exact=False, in_place=False, scratch=_POWER_SCRATCH),
    Instruction("floor", "Floor", _T, "{0}, rounded down", np.floor, "std::floor(a)", _FLOATS,
                in_place=False, scratch=_scratch(0, 2)),
    Instruction("ceil", "Ceil", _T, "{0}, rounded up", np.ceil, "std::ceil(a)", _FLOATS,
                in_place=False, scratch=_scratch(1, 2)),
    Instruction("round", "Round", _T, "the nearest whole number to {0}, with ties to even",
                np.rint, "std::nearbyint(a)", _FLOATS, in_place=False, scratch=_scratch(0, 1)),
    Instruction("shift_left", "ShiftLeft", _TS, "{0} << {1}, except that the sign bit stays",
                lanewise.shift_left, "ShiftedLeft<T>(a, b)", _SHIFTABLE, counts_bits=True),
    Instruction("shift_right", "ShiftRight", _TS, "{0} >> {1}, which keeps the sign",
                lanewise.shift_right, "int64_t(a) >> int(b)", _SHIFTABLE, counts_bits=True),
    Instruction("bitwise_and", "And", _TT, "{0} & {1}, on integers",
                np.bitwise_and, "int32_t(a) & int32_t(b)", _BITS, halves_int32_on=(A2,)),
    Instruction("bitwise_or", "Or", _TT, "{0} | {1}, on integers",
                np.bitwise_or, "int32_t(a) | int32_t(b)", _BITS, halves_int32_on=(A2,)),
    Instruction("bitwise_not", "Not", _T, "{0} with every bit inverted", np.invert,
                "~int32_t(a)", _types(_BITS[A2], INT8, *_FLOATS[A2]), on_bits=True,
                halves_int32_on=(A2,)),
    Instruction("copy", "DataCopy", _T, "{0}, within UB", lanewise.copy, "a",
                _types(ELEMENT_TYPES), in_place=False, count_bytes=BLOCK_BYTES),
    Instruction("duplicate", "Duplicate", ("s",), "{0}", lanewise.copy, "a", _FILLABLE),
    *map(_compare, COMPARISONS),
    Instruction("select", "Select", ("ttt", "tts"), "{1} where {0} is set, else {2}",
                lanewise.select, None, _SELECTABLE, takes_mask=True, reserves={A2: 8 * KIB}),
    *map(_to_whole, TO_WHOLE),
)
# fmt: on

INSTRUCTIONS = MappingProxyType({instruction.name: instruction for instruction in _TABLE})


def _named(name: str) -> Instruction:
    return INSTRUCTIONS[name]


copyreg.pickle(Instruction, lambda row: (_named, (row.name,)))
