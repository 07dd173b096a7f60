"""The operations of the language: the type of each result, and its meaning in float64."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

import numpy as np

from catlass_py.device import lanewise, reductions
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
from catlass_py.device.instructions import COMPARISONS
from catlass_py.device.rounding import round_to_whole
from catlass_py.epilogue.compute.compute_fn import ComputeFn, bind, rehearse, scalar_names

BOOL: DType = np.dtype(bool)
INT64: DType = np.dtype(np.int64)


class Operation(NamedTuple):
    """One element-wise operation."""

    meaning: Callable[..., object]
    """`meaning(*operands, out=)`, on float64 or int64 arrays."""
    gives: Literal["same", "bits", "float", "truth"]
    """Whether integers become int32, keep their width or become floats, or it gives a truth."""
    symbol: str | None = None


def _gelu(x: Array, *, out: Array) -> None:
    out[...] = np.frompyfunc(math.erfc, 1, 1)(-x / math.sqrt(2))
    out *= x / 2


def _gelu_tanh(x: Array, *, out: Array) -> None:
    out[...] = x / (1 + np.exp(-math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x)))


def _fill(_: Array, number: Array, *, out: Array) -> None:
    out[...] = number


OPERATIONS = MappingProxyType(
    {
        "add": Operation(np.add, "same", "+"),
        "sub": Operation(np.subtract, "same", "-"),
        "mul": Operation(np.multiply, "same", "*"),
        "div": Operation(np.divide, "float", "/"),
        "power": Operation(np.power, "float", "**"),
        "max": Operation(lanewise.maximum, "same"),
        "min": Operation(lanewise.minimum, "same"),
        "neg": Operation(np.negative, "same"),
        "abs": Operation(np.absolute, "same"),
        "relu": Operation(lanewise.relu, "same"),
        "where": Operation(lanewise.select, "same"),
        "fill": Operation(_fill, "same"),
        "leaky_relu": Operation(lanewise.leaky_relu, "float"),
        "sqrt": Operation(np.sqrt, "float"),
        "rsqrt": Operation(lanewise.rsqrt, "float"),
        "exp": Operation(np.exp, "float"),
        "ln": Operation(np.log, "float"),
        "tanh": Operation(np.tanh, "float"),
        "erf": Operation(lanewise.erf, "float"),
        "sigmoid": Operation(lanewise.sigmoid, "float"),
        "silu": Operation(lanewise.silu, "float"),
        "gelu": Operation(_gelu, "float"),
        "gelu_tanh": Operation(_gelu_tanh, "float"),
        "bit_and": Operation(np.bitwise_and, "bits", "&"),
        "bit_or": Operation(np.bitwise_or, "bits", "|"),
        "bit_xor": Operation(np.bitwise_xor, "bits", "^"),
        "bit_not": Operation(np.invert, "bits"),
        "and": Operation(np.logical_and, "truth", "&"),
        "or": Operation(np.logical_or, "truth", "|"),
        **{mode: Operation(compare, "truth") for mode, compare in COMPARISONS.items()},
    }
)
"""Beside these, `cast`, `round`, `call`, `half` and `reduce` each take an argument."""


def is_number(dtype: DType) -> bool:
    """Whether this is the type of a number, which lives on the host and takes no buffer."""
    return dtype in (INT64, FLOAT64)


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
    is_int64 = isinstance(number, int) and -(2**63) <= number < 2**63
    return np.array(number, INT64) if is_int64 else cast(number, FLOAT64)


def promote(dtypes: Sequence[DType], *, to_float: bool = False) -> DType:
    """The type in which tensors of these types compute. Numbers and truths follow the others."""
    tensors = {dtype for dtype in dtypes if not is_number(dtype) and dtype != BOOL}
    if tensors in ({FLOAT16}, {BFLOAT16}):
        return tensors.pop()
    return INT32 if all(map(is_whole, dtypes)) and not to_float else FLOAT32


def result_type(op: str, dtypes: Sequence[DType], arg: Any) -> DType:
    """The type of `op` on operands of these types. Numbers alone give a number."""
    # What a ComputeFn does can change, so its type is never remembered.
    return (_result_type if op == "call" else _known_result_type)(op, tuple(dtypes), arg)


def _result_type(op: str, dtypes: Sequence[DType], arg: Any) -> DType:
    dtype = _tensor_type(op, dtypes, arg)
    return exact_type(dtype) if all(map(is_number, dtypes)) else dtype


_known_result_type = functools.lru_cache(maxsize=1024)(_result_type)


def _tensor_type(op: str, dtypes: Sequence[DType], arg: Any) -> DType:
    match op:
        case "cast":
            target: DType = arg.dtype
            return target
        case "half":
            return dtypes[0]
        case "reduce" if arg.op != "sum" and is_integer(dtypes[0]):
            return dtypes[0]
        case "reduce" | "round":
            return promote(dtypes)
        case "call":
            count = len(dtypes) - len(scalar_names(arg))
            return promote(dtypes, to_float=not _suits_integers(arg, count))
    gives = OPERATIONS[op].gives
    if gives == "bits":
        tensors = (each for each in dtypes if is_integer(each) and not is_number(each))
        return max(tensors, key=lambda dtype: dtype.itemsize, default=INT32)
    return BOOL if gives == "truth" else promote(dtypes, to_float=gives == "float")


def _suits_integers(op: ComputeFn, input_count: int) -> bool:
    """Whether the op means on int32 what it means on real numbers."""
    program = rehearse(op, INT32, input_count)
    # Division truncates, A2 selects no integers, and callers rely on floats from an op that fills.
    return program is not None and all(
        step.instruction.takes_integers
        and not step.instruction.has_mask
        and step.name not in ("div", "duplicate")
        for step in program.steps
    )


def evaluate(op: str, dtype: DType, operands: Sequence[Array], arg: Any) -> Array:
    """`op` on whole arrays, for a result of nominal type `dtype`. Only a cast rounds."""
    if op == "half":
        return np.split(operands[0], 2, axis=-1)[int(arg)].copy()
    with np.errstate(all="ignore"):
        wide = [each.astype(exact_type(each.dtype), copy=False) for each in operands]
        if op == "cast":
            return cast(wide[0], *arg)
        if op == "round":
            return round_to_whole(wide[0], arg)
        if op == "reduce":
            fold, initial = reductions.REDUCTIONS[arg.op], reductions.identity(arg.op, dtype)
            return np.asarray(
                fold.reduce(wide[0], arg.axes, keepdims=arg.keepdims, initial=initial)
            )
        if op == "call":
            return _call(arg, wide).astype(exact_type(dtype), copy=False)
        shape = np.broadcast_shapes(*(each.shape for each in wide))
        out = np.empty(shape, BOOL if dtype == BOOL else exact_type(dtype))
        if OPERATIONS[op].gives != "truth":
            wide = [each.astype(out.dtype, copy=False) for each in wide]
        OPERATIONS[op].meaning(*wide, out=out)
    return out


def _call(op: ComputeFn, operands: Sequence[Array]) -> Array:
    """The op's inputs come first, then a number for each of its `Scalar` fields."""
    names = scalar_names(op)
    count = len(operands) - len(names)
    bound = bind(
        op, {name: each.item() for name, each in zip(names, operands[count:], strict=True)}
    )
    return bound.apply(*(each.astype(FLOAT64, copy=False) for each in operands[:count]))
