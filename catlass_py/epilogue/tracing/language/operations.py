"""The operations of the language: the type of each result, and its meaning in float64."""

from __future__ import annotations

import math
from collections.abc import Sequence
from types import MappingProxyType

import numpy as np

from catlass_py.device import lanewise
from catlass_py.device.arch import A950
from catlass_py.device.casts import cast
from catlass_py.device.formats import (
    BFLOAT16,
    ELEMENT_TYPES,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT8,
    INT32,
    Array,
    DType,
    Number,
    is_integer,
)
from catlass_py.device.instructions import COMPARISONS, INSTRUCTIONS
from catlass_py.device.rounding import round_to_whole
from catlass_py.epilogue.compute.compute_fn import ComputeFn, bind, rehearse, scalar_names
from catlass_py.epilogue.tracing.language import moves
from catlass_py.epilogue.tracing.language.expressions import (
    Bits,
    Call,
    Cast,
    Elementwise,
    Gather,
    Join,
    Move,
    Operation,
    Reduce,
    Reshape,
    Round,
    Scatter,
    Take,
)

BOOL: DType = np.dtype(bool)
INT64: DType = np.dtype(np.int64)


def _gelu(x: Array, *, out: Array) -> None:
    out[...] = np.frompyfunc(math.erfc, 1, 1)(-x / math.sqrt(2))
    out *= x / 2


def _softplus(x: Array, beta: Array, threshold: Array, *, out: Array) -> None:
    out[...] = np.where(x * beta > threshold, x, np.logaddexp(0, x * beta) / beta)


def _mish(x: Array, *, out: Array) -> None:
    out[...] = x * np.tanh(np.logaddexp(0, x))


def _hardsigmoid(x: Array, *, out: Array) -> None:
    out[...] = np.clip(x + 3, 0, 6) / 6


def _hardswish(x: Array, *, out: Array) -> None:
    _hardsigmoid(x, out=out)
    out *= x


def _elu(x: Array, alpha: Array, *, out: Array) -> None:
    out[...] = np.where(x > 0, x, alpha * np.expm1(x))


def _fill(_: Array, number: Array, *, out: Array) -> None:
    out[...] = number


ADD = Elementwise("add", np.add, "same", "+")
SUB = Elementwise("sub", np.subtract, "same", "-")
MUL = Elementwise("mul", np.multiply, "same", "*")
DIV = Elementwise("div", np.divide, "float", "/")
POWER = Elementwise("power", lanewise.power, "float", "**")
MAX = Elementwise("max", lanewise.maximum, "same")
MIN = Elementwise("min", lanewise.minimum, "same")
NEG = Elementwise("neg", np.negative, "same")
WHERE = Elementwise("where", lanewise.select, "same")
FILL = Elementwise("fill", _fill, "same")
LEAKY_RELU = Elementwise("leaky_relu", lanewise.leaky_relu, "float")
GELU = Elementwise("gelu", _gelu, "float")
GELU_TANH = Elementwise("gelu_tanh", lanewise.gelu, "float")
SOFTPLUS = Elementwise("softplus", _softplus, "float")
MISH = Elementwise("mish", _mish, "float")
HARDSIGMOID = Elementwise("hardsigmoid", _hardsigmoid, "float")
HARDSWISH = Elementwise("hardswish", _hardswish, "float")
ELU = Elementwise("elu", _elu, "float")
LOG1P = Elementwise("log1p", np.log1p, "float")
EXPM1 = Elementwise("expm1", np.expm1, "float")
EXP2 = Elementwise("exp2", np.exp2, "float")
BIT_AND = Elementwise("bit_and", np.bitwise_and, "bits", "&")
BIT_OR = Elementwise("bit_or", np.bitwise_or, "bits", "|")
BIT_XOR = Elementwise("bit_xor", np.bitwise_xor, "bits", "^")
BIT_NOT = Elementwise("bit_not", np.invert, "bits")
AND = Elementwise("and", np.logical_and, "truth", "&")
OR = Elementwise("or", np.logical_or, "truth", "|")
COMPARE = MappingProxyType(
    {mode: Elementwise(mode, compare, "truth") for mode, compare in COMPARISONS.items()}
)
OF_INSTRUCTION = MappingProxyType(
    {
        name: Elementwise(name, row.meaning, "same" if row.takes_integers else "float")
        for name, row in INSTRUCTIONS.items()
        if row.fn
    }
)
"""The operations that are one instruction, by its name."""


def comparison_of(op: Operation) -> str | None:
    """The mode, such as `lt`, if the operation is a comparison."""
    return op.name if isinstance(op, Elementwise) and op.name in COMPARE else None


_NUMBER_TYPES = frozenset((INT64, FLOAT64))


def is_number(dtype: DType) -> bool:
    """Whether this is the type of a number, which lives on the host and takes no buffer."""
    return dtype in _NUMBER_TYPES


def is_whole(dtype: DType) -> bool:
    return dtype == BOOL or is_integer(dtype)


def exact_type(dtype: DType) -> DType:
    """The type in which the reference holds values of `dtype`."""
    return INT64 if is_whole(dtype) else FLOAT64


def device_type(dtype: DType) -> DType:
    """The element type that stands for an array's type."""
    if dtype in ELEMENT_TYPES:
        return dtype
    return INT8 if dtype == BOOL else INT32 if is_integer(dtype) else FLOAT32


def number_array(number: Number) -> Array:
    """A number as a 0-d int64 or float64."""
    if isinstance(number, float):
        return np.array(number, FLOAT64)
    return np.array(number, INT64) if -(2**63) <= number < 2**63 else cast(number, FLOAT64)


def promote(dtypes: Sequence[DType], *, to_float: bool = False) -> DType:
    """The type in which tensors of these types compute. Numbers and truths follow the others."""
    tensors = {dtype for dtype in dtypes if not is_number(dtype) and dtype != BOOL}
    if tensors in ({FLOAT16}, {BFLOAT16}):
        return tensors.pop()
    return INT32 if all(map(is_whole, dtypes)) and not to_float else FLOAT32


def result_type(op: Operation, *dtypes: DType) -> DType:
    """The type of `op` on operands of these types. Numbers alone give a number."""
    dtype = _tensor_type(op, dtypes)
    return exact_type(dtype) if all(map(is_number, dtypes)) else dtype


def _tensor_type(op: Operation, dtypes: Sequence[DType]) -> DType:
    match op:
        case Elementwise(gives="truth"):
            return BOOL
        case Elementwise(gives="bits"):
            tensors = (each for each in dtypes if is_integer(each) and not is_number(each))
            return max(tensors, key=lambda dtype: dtype.itemsize, default=INT32)
        case Elementwise(gives="float"):
            return promote(dtypes, to_float=True)
        case Cast(to) | Bits(to):
            return to
        case Take() | Reshape() | Gather() | Scatter():
            return dtypes[0]
        case Join() if len(set(dtypes)) == 1:
            return dtypes[0]
        case Reduce("max" | "min" | "top") if is_integer(dtypes[0]):
            return dtypes[0]
        case Reduce("argtop" | "argmin"):
            return INT32
        case Reduce("mean"):
            return promote(dtypes, to_float=True)
        case Call(called):
            count = len(dtypes) - len(scalar_names(called))
            return promote(dtypes, to_float=not _suits_integers(called, count))
    return promote(dtypes)


def _suits_integers(op: ComputeFn, input_count: int) -> bool:
    """Whether the op means on int32 what it means on real numbers."""
    program = rehearse(op, INT32, input_count)
    # Quotients and powers truncate, A2 selects no integers, and an op that fills must give floats.
    return program is not None and all(
        step.instruction.takes_integers
        and not step.instruction.has_mask
        and step.name not in ("div", "power", "duplicate")
        for step in program.steps
    )


def evaluate(op: Operation, dtype: DType, operands: Sequence[Array]) -> Array:
    """`op` on whole arrays, for a result of nominal type `dtype`. Only a cast rounds."""
    if isinstance(op, Move) and (moved := moves.moved(op, operands)) is not None:
        return moved
    with np.errstate(all="ignore"):
        wide = [each.astype(exact_type(each.dtype), copy=False) for each in operands]
        match op:
            case Cast(to, mode, saturate):
                return cast(wide[0], to, mode, saturate)
            case Round(mode):
                return round_to_whole(wide[0], mode)
            case Reduce():
                return moves.reduced(op, wide[0], dtype)
            case Join(axis):
                return np.concatenate(wide, axis)
            case Scatter(fold):
                return moves.scattered(fold, wide)
            case Call(called):
                return _call(called, dtype, wide).astype(exact_type(dtype), copy=False)
        assert isinstance(op, Elementwise)
        shape = np.broadcast_shapes(*(each.shape for each in wide))
        out = np.empty(shape, BOOL if dtype == BOOL else exact_type(dtype))
        if op.gives != "truth":
            wide = [each.astype(out.dtype, copy=False) for each in wide]
        op.meaning(*wide, out=out)
    return out


def _call(op: ComputeFn, dtype: DType, operands: Sequence[Array]) -> Array:
    names = scalar_names(op)
    count = len(operands) - len(names)
    bound = bind(
        op, {name: each.item() for name, each in zip(names, operands[count:], strict=True)}
    )
    # Bits and shifts have no meaning on real numbers.
    program = rehearse(op, dtype, count) if is_integer(dtype) else None
    rows = [step.instruction for step in program.steps] if program else []
    work = dtype if any(row.on_bits or FLOAT32 not in row.types[A950] for row in rows) else FLOAT64
    return bound.apply(*(each.astype(work, copy=False) for each in operands[:count]))
