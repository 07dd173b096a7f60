"""Torch's rules for types, where they differ from the language's own."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from catlass_py._support.source import refusal
from catlass_py.device.casts import cast
from catlass_py.device.formats import (
    BFLOAT16,
    FLOAT16,
    FLOAT32,
    INT32,
    DType,
    as_format,
    is_integer,
)
from catlass_py.epilogue.tracing.language import functions
from catlass_py.epilogue.tracing.language.expressions import Constant, Expr
from catlass_py.epilogue.tracing.language.operations import (
    ADD,
    BIT_AND,
    BOOL,
    COMPARE,
    INT64,
    MAX,
    MIN,
    SUB,
    is_number,
    is_whole,
)
from catlass_py.epilogue.tracing.language.spelling import EitherType
from catlass_py.epilogue.tracing.language.values import (
    Value,
    apply,
    as_value,
    constant_of,
    is_truth,
)
from catlass_py.errors import UnsupportedError


def type_of(x: Any) -> DType:
    """As torch would have it: a mask is bool, though it reaches the device as int8."""
    value = as_value(x)
    dtype = value.element_type
    return BOOL if not is_number(dtype) and is_truth(value) else dtype


def as_torch_type(dtype: DType) -> Any:
    return getattr(sys.modules["torch"], dtype.name)


def convert(x: Any, dtype: Any) -> Any:
    """`x.to(dtype)`: floats are truncated to integers, and integers wrap. int64 is int32 here."""
    if dtype is None:
        return x
    if isinstance(dtype, EitherType):
        dtype = dtype.of_torch
    name = str(dtype).removeprefix("torch.")
    target = BOOL if name == "bool" else INT32 if name == "int64" else as_format(dtype).dtype
    source = type_of(x)
    if target == source:
        return x
    if target == BOOL:
        return apply(COMPARE["ne"], x, 0)
    if not is_integer(target) or source == BOOL:
        # Torch clamps to the one float type that has no infinity.
        return functions.cast(x, target, saturate=target.name == "float8_e4m3fn" or None)
    if not is_whole(source):
        return functions.cast(x, target, "trunc")
    half = 1 << (8 * target.itemsize - 1)
    low, high = _bounds(as_value(x).content)
    if source.itemsize > target.itemsize and target != INT32 and not -half <= low <= high < half:
        x = apply(SUB, apply(BIT_AND, apply(ADD, x, half), 2 * half - 1), half)
    return functions.cast(x, target)


def _bounds(content: object) -> tuple[float, float]:
    """What a clamp guarantees. It spares the steps that wrap."""
    if not isinstance(content, Expr):
        return -np.inf, np.inf
    if isinstance(content.op, Constant):
        return content.op.value, content.op.value
    if content.op is MAX or content.op is MIN:
        pick = max if content.op is MAX else min
        lows, highs = zip(*map(_bounds, content.operands), strict=True)
        return pick(lows), pick(highs)
    if is_integer(content.dtype):
        return np.iinfo(content.dtype).min, np.iinfo(content.dtype).max
    return -np.inf, np.inf


@functools.lru_cache(maxsize=256)
def _narrow_result(*dtypes: DType) -> DType | None:
    """The type that torch computes in, if the language would take a wider one."""
    tensors = {each for each in dtypes if not is_number(each)}
    floats = {each for each in tensors if not is_whole(each)}
    if floats in ({FLOAT16}, {BFLOAT16}):
        return floats.pop() if len(tensors) > 1 else None
    if not tensors or not all(map(is_whole, dtypes)) or INT32 in tensors:
        return None
    if tensors == {BOOL}:
        return None if INT64 in dtypes else BOOL
    return max(tensors - {BOOL}, key=lambda each: each.itemsize)


def promoting(function: Callable[..., Any]) -> Callable[..., Any]:
    """In torch, integers follow a 16-bit float beside them, and narrow integers stay narrow."""

    def promoted(*operands: Any) -> Any:
        values = [each if each is None else as_value(each) for each in operands]
        dtype = _narrow_result(*[type_of(each) for each in values if each is not None])
        if dtype is None:
            return function(*operands)
        if not is_whole(dtype):
            return function(*[_follow(each, dtype) for each in operands])
        result = function(*operands)
        return convert(result, dtype) if is_integer(type_of(result)) else result

    return promoted


def scaling(function: Callable[..., Any]) -> Callable[..., Any]:
    """The same for * and /, where torch does not round a number to the 16-bit type beside it."""
    promoted = promoting(function)

    def scaled(x: Any, y: Any) -> Any:
        tensor, number = (x, y) if is_number(type_of(y)) else (y, x)
        dtype = type_of(tensor)
        if dtype not in (FLOAT16, BFLOAT16) or not is_number(type_of(number)):
            return promoted(x, y)
        constant = constant_of(as_value(number))
        is_exact = constant is not None and float(cast(constant, dtype)) == constant
        if is_exact or not as_value(tensor).trace:
            return function(x, y)
        wide = functions.cast(tensor, FLOAT32)
        return functions.cast(function(*((wide, y) if tensor is x else (x, wide))), dtype)

    return scaled


def _follow(operand: Any, dtype: DType) -> Any:
    if operand is None or is_number(type_of(operand)) or not is_integer(type_of(operand)):
        return operand
    return functions.cast(operand, dtype)


def to(x: Any, *targets: Any, dtype: Any = None, device: Any = None, **options: Any) -> Any:
    """`Tensor.to`, whose target is a type, a tensor or a device. Devices change nothing."""
    torch = sys.modules.get("torch")
    for each in targets:
        if isinstance(each, Value) or (torch and isinstance(each, torch.Tensor)):
            dtype = type_of(each) if isinstance(each, Value) else each.dtype
        elif isinstance(each, str):
            if each.partition(":")[0] not in ("cpu", "npu", "cuda"):
                problem = f".to takes a type of torch's, a tensor or a device, got {each!r}"
                raise refusal(UnsupportedError, problem, "Use .astype for a type's name.")
        elif not isinstance(each, int) and not (torch and isinstance(each, torch.device)):
            dtype = each
    result = convert(x, dtype)
    return clone(result) if options.get("copy") else result


def clone(x: Any, *, memory_format: Any = None) -> Any:
    return type(x)(x.content, x.element_type, x.trace) if isinstance(x, Value) else x
