"""What a fused function computes with: stand-ins for arrays, and operations on them."""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from catlass_py._support.source import refusal
from catlass_py.device.arrays import as_array, as_number
from catlass_py.device.formats import Array, DType, Number
from catlass_py.epilogue.tracing.language.expressions import (
    Call,
    Elementwise,
    Expr,
    Input,
    Operation,
    Reshape,
    Take,
)
from catlass_py.epilogue.tracing.language.operations import (
    BOOL,
    COMPARE,
    INT64,
    device_type,
    evaluate,
    is_number,
    number_array,
    result_type,
)
from catlass_py.epilogue.tracing.language.trace import Trace
from catlass_py.errors import ArgumentError, CatlassError, GraphError


class Value:
    """An array or a number within a fused function.

    While tracing it holds an expression. On plain arrays it holds data, in float64 or int64 unless
    a cast has just rounded it. Either way, `element_type` is the type that a device would give it.
    """

    __slots__ = ("__weakref__", "content", "element_type", "origin", "trace", "view_of", "views")

    def __init__(
        self, content: Expr | Array, dtype: DType, trace: Trace | None, origin: str | None = None
    ) -> None:
        self.content = content
        self.element_type = dtype
        self.trace = trace
        self.origin = origin
        """The input that gave it its shape, for messages."""
        self.view_of: tuple[Value, Operation] | None = None
        """The value whose memory it would share in torch, which a change in place reaches too."""
        self.views: tuple[weakref.ref[Value], ...] = ()

    @property
    def dtype(self) -> DType:
        """The type of its elements."""
        return self.element_type

    @property
    def is_retired(self) -> bool:
        """Whether it lost its content when a value that shares its memory was changed."""
        try:
            object.__getattribute__(self, "content")
        except AttributeError:
            return True
        return False

    def live_views(self) -> list[Value]:
        return [view for each in self.views if (view := each()) is not None]

    @property
    def shape(self) -> tuple[int, ...]:
        """The extents of the whole value, not of a tile."""
        return self.content.shape


def as_value(operand: object, origin: str | None = None, kind: type[Value] = Value) -> Value:
    """A value as it is, or a plain array or a number as a `kind`. What has no axes is a number."""
    if isinstance(operand, Value):
        return operand
    if isinstance(operand, float) or type(operand) is int:
        number = number_array(operand)
        return kind(number, number.dtype, None, origin)
    if not isinstance(operand, int):
        try:
            array = as_array(operand, origin or "An operand")
        except ArgumentError as error:
            raise refusal(ArgumentError, str(error).rstrip(".")) from None
        if array.ndim:
            dtype = BOOL if array.dtype == BOOL else device_type(array.dtype)
            return kind(array, dtype, None, origin)
    number = number_array(as_number(operand, "An operand"))
    return kind(number, number.dtype, None, origin)


def apply(op: Operation, *operands: object, shape: tuple[int, ...] | None = None) -> Any:
    """One operation: traced if an operand is, and a plain array if all of them are plain.

    Otherwise the result has the most derived class among its operands, and so their operators.
    """
    # This runs for each operation of each call, so it reads every attribute of a value only once.
    values, contents = [], []
    forms: list[object] = []
    kind = trace = origin = None
    is_traced = True
    for operand in operands:
        if isinstance(operand, Value):
            value, own = operand, operand.trace
            trace = trace or own
            if kind is None or isinstance(operand, kind):
                kind = type(operand)
        else:
            value, own = as_value(operand), None
        content: Any = value.content
        is_traced = is_traced and own is trace and type(content) is Expr
        values.append(value)
        contents.append(content)
        forms += value.element_type, content.shape
    # What a ComputeFn does can change, so its type is never remembered.
    dtype, joint, givers = (_result if type(op) is Call else _known_result)(op, shape, *forms)
    if joint is None:
        raise _mismatch(values)
    for at in givers:
        if origin := values[at].origin:
            break
    if kind and trace:
        if not is_traced:
            contents = [expression_of(value, trace) for value in values]
        result = kind(trace.add(op, dtype, joint, contents), dtype, trace, origin)
    else:
        data = evaluate(op, dtype, [np.asarray(each) for each in contents])
        if not kind:
            return data
        result = kind(data, dtype, None, origin)
    if isinstance(op, (Take, Reshape)):
        result.view_of = values[0], op
        values[0].views += (weakref.ref(result),)
    return result


def constant_of(value: Value) -> Number | None:
    """The number that it is, if that is known while the function runs."""
    content = value.content
    return content.item() if is_number(value.dtype) and not isinstance(content, Expr) else None


def is_truth(value: Value) -> bool:
    """A bool array reaches the device as int8, and a comparison of numbers is a number."""
    content = value.content
    if not isinstance(content, Expr):
        return value.dtype == BOOL or (value.dtype == INT64 and content in (0, 1))
    while isinstance(content.op, (Take, Reshape)):
        content = content.operands[0]
    match content.op:
        case Input(is_mask=is_mask):
            return is_mask
        case Elementwise(gives="truth"):
            return True
    return content.dtype == BOOL


def as_truth(operand: object) -> Any:
    """A comparison as it is, and of anything else, whether it is not zero."""
    return operand if as_value(operand).dtype == BOOL else apply(COMPARE["ne"], operand, 0)


def expression_of(value: Value, trace: Trace) -> Expr:
    if not isinstance(value.content, Expr):
        return trace.bring(value.content, value.element_type)
    if value.trace is not trace:
        raise refusal(GraphError, "A value kept from an earlier trace is used again")
    return value.content


def _result(
    op: Operation, shape: tuple[int, ...] | None, *forms: Any
) -> tuple[DType, tuple[int, ...] | None, tuple[int, ...]]:
    """From each operand's type and shape: the result's, and the operands that have its shape."""
    dtype, shapes = result_type(op, *forms[::2]), forms[1::2]
    if shape is None:
        with contextlib.suppress(ValueError):
            shape = np.broadcast_shapes(*shapes)
    return dtype, shape, tuple(at for at, own in enumerate(shapes) if own == shape)


_known_result = functools.lru_cache(maxsize=4096, typed=True)(_result)


def _mismatch(values: Sequence[Value]) -> CatlassError:
    shapes = " and ".join(
        f"{each.shape} of {each.origin!r}" if each.origin else str(each.shape)
        for each in values
        if each.shape
    )
    rows = {value.shape[-2] for value in values if len(value.shape) > 1}
    widths = {value.shape[-1] for value in values if value.shape} - {1}
    hints = [column_hint(x.shape) for x in values if len(x.shape) == 1 and x.shape[0] in rows]
    hints += [
        f"For one value a column, transpose {x.shape} to {(*x.shape[:-2], 1, x.shape[-2])}."
        for x in values
        if len(x.shape) > 1 and x.shape[-1] == 1 and x.shape[-2] in widths
    ]
    return refusal(ArgumentError, f"The shapes {shapes} do not broadcast", "".join(hints[:1]))


def column_hint(shape: tuple[int, ...]) -> str:
    return (
        f"A 1-D array is always a row. For one value a row, pass it with shape (M, 1), here "
        f"({shape[0]}, 1), as in x[:, None]."
    )
