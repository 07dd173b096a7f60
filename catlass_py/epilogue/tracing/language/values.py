"""What a fused function computes with: a stand-in for an array, and the operators on it."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from catlass_py._support.source import user_line
from catlass_py.device.arrays import as_array, as_number
from catlass_py.device.formats import Array, DType, DTypeLike
from catlass_py.epilogue.tracing.language.expressions import (
    Call,
    Expr,
    Operation,
)
from catlass_py.epilogue.tracing.language.operations import (
    BOOL,
    COMPARE,
    device_type,
    evaluate,
    is_number,
    number_array,
    result_type,
)
from catlass_py.epilogue.tracing.language.trace import Trace
from catlass_py.errors import ArgumentError, CatlassError, GraphError, UnsupportedError


def refusal(kind: type[CatlassError], problem: str, mend: str = "") -> CatlassError:
    """An error that points at the user's line."""
    line = user_line()
    return kind(f"{problem}, at {line}. {mend}".rstrip(), line=line)


def _through_numpy(function: Callable[..., Any], *, reflected: bool = False) -> Any:
    def method(self: Value, /, *others: object, **options: object) -> Any:
        operands = (*others, self) if reflected else (self, *others)
        return _dispatch(function, operands, options)

    return method


def _both_ways(ufunc: np.ufunc) -> tuple[Any, Any]:
    return _through_numpy(ufunc), _through_numpy(ufunc, reflected=True)


def _dispatch(function: Any, args: Sequence[object], options: Mapping[str, object]) -> Any:
    # The language is written on values, and their operators in the language.
    from catlass_py.epilogue.tracing.language.from_numpy import call_numpy

    return call_numpy(function, args, options)


class Value:
    """An array or a number within a fused function.

    While tracing it holds an expression. On plain arrays it holds data, in float64 or int64 unless
    a cast has just rounded it. Either way, `dtype` is the type that a device would give it.
    """

    __slots__ = ("content", "dtype", "origin", "trace")

    def __init__(
        self, content: Expr | Array, dtype: DType, trace: Trace | None, origin: str | None = None
    ) -> None:
        self.content = content
        self.dtype = dtype
        self.trace = trace
        self.origin = origin
        """The input that gave it its shape, for messages."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The extents of the whole value, not of a tile."""
        return self.content.shape

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def astype(self, dtype: DTypeLike, *, copy: bool = True) -> Any:
        """`fn.cast`: ties go to even, and integers clamp. `copy` changes nothing."""
        return _dispatch(np.ndarray.astype, (self, dtype), {})

    __add__, __radd__ = _both_ways(np.add)
    __sub__, __rsub__ = _both_ways(np.subtract)
    __mul__, __rmul__ = _both_ways(np.multiply)
    __truediv__, __rtruediv__ = _both_ways(np.divide)
    __pow__, __rpow__ = _both_ways(np.power)
    __and__, __rand__ = _both_ways(np.bitwise_and)
    __or__, __ror__ = _both_ways(np.bitwise_or)
    __xor__, __rxor__ = _both_ways(np.bitwise_xor)
    __floordiv__, __rfloordiv__ = _both_ways(np.floor_divide)
    __mod__, __rmod__ = _both_ways(np.remainder)
    __divmod__, __rdivmod__ = _both_ways(np.divmod)
    __lshift__, __rlshift__ = _both_ways(np.left_shift)
    __rshift__, __rrshift__ = _both_ways(np.right_shift)
    __matmul__, __rmatmul__ = _both_ways(np.matmul)
    __lt__, __gt__ = _through_numpy(np.less), _through_numpy(np.greater)
    __le__, __ge__ = _through_numpy(np.less_equal), _through_numpy(np.greater_equal)
    __eq__, __ne__ = _through_numpy(np.equal), _through_numpy(np.not_equal)
    __neg__, __pos__ = _through_numpy(np.negative), _through_numpy(np.positive)
    __abs__, __invert__ = _through_numpy(np.absolute), _through_numpy(np.invert)
    __round__ = round = _through_numpy(np.round)
    __hash__ = object.__hash__
    clip = _through_numpy(np.clip)
    sum, max, min = _through_numpy(np.sum), _through_numpy(np.max), _through_numpy(np.min)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: object, **options: Any) -> Any:
        return _dispatch(ufunc if method == "__call__" else getattr(ufunc, method), args, options)

    def __array_function__(self, function: Any, _: object, args: Any, options: Any) -> Any:
        return _dispatch(function, args, options)

    def _data(self, use: str, mend: str) -> Array:
        if not isinstance(self.content, Expr):
            return self.content
        if is_number(self.dtype):
            mend += " A number that shapes the graph belongs in a closure or a default."
        raise refusal(GraphError, f"A traced value has no data {use}", mend)

    def __bool__(self) -> bool:
        mend = (
            "Use fn.where(condition, x, y), fn.maximum or fn.minimum; join conditions with & or |."
        )
        return bool(self._data("to branch on", mend))

    def __array__(self, dtype: DTypeLike = None, copy: bool | None = None) -> Array:
        return np.array(self._data("to make an array of", "Use the functions of `fn`."), dtype)

    def __float__(self) -> float:
        return float(self._data("to make a float of", "Use `fn` in place of `math`."))

    def __index__(self) -> int:
        return self._data("to make an int of", 'Use .astype("int32").').__index__()

    def __getitem__(self, *_: object) -> NoReturn:
        raise refusal(
            UnsupportedError,
            "A fused function cannot index or unpack a value",
            "Pass a column with shape (M, 1), take halves with fn.split(x, 2), and choose "
            "elements with fn.where.",
        )

    __setitem__ = __iter__ = __getitem__

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"A value of a fused function has no attribute {name!r}.")
        raise refusal(UnsupportedError, f"A fused function cannot use .{name}", "See `fn`.")

    def __repr__(self) -> str:
        if not isinstance(self.content, Expr):
            return repr(self.content)
        return "<traced number>" if is_number(self.dtype) else f"<traced {self.dtype} {self.shape}>"


def as_value(operand: object, origin: str | None = None) -> Value:
    """A value, a plain array or a number as a value. Whatever has no axes is a number."""
    if isinstance(operand, Value):
        return operand
    if isinstance(operand, float) or type(operand) is int:
        number = number_array(operand)
        return Value(number, number.dtype, None, origin)
    if not isinstance(operand, int):
        try:
            array = as_array(operand, origin or "An operand")
        except ArgumentError as error:
            raise refusal(ArgumentError, str(error).rstrip(".")) from None
        if array.ndim:
            dtype = BOOL if array.dtype == BOOL else device_type(array.dtype)
            return Value(array, dtype, None, origin)
    number = number_array(as_number(operand, "An operand"))
    return Value(number, number.dtype, None, origin)


def apply(op: Operation, *operands: object, shape: tuple[int, ...] | None = None) -> Any:
    """One operation: traced if an operand is, and a plain array if all of them are plain."""
    values, dtypes, shapes = [], [], []
    trace = origin = None
    for operand in operands:
        value = operand if isinstance(operand, Value) else as_value(operand)
        values.append(value)
        dtypes.append(value.dtype)
        shapes.append(value.content.shape)
        trace = trace or value.trace
    # What a ComputeFn does can change, so its type is never remembered.
    dtype = (result_type if isinstance(op, Call) else _known_result_type)(op, *dtypes)
    if shape is None:
        try:
            shape = _broadcast_shapes(*shapes)
        except ValueError:
            raise _mismatch(values) from None
    for value in values:
        if value.origin and value.content.shape == shape:
            origin = value.origin
            break
    if trace:
        expressions = [expression_of(value, trace) for value in values]
        return Value(trace.add(op, dtype, shape, expressions), dtype, trace, origin)
    data = evaluate(op, dtype, [np.asarray(value.content) for value in values])
    is_plain = not any(isinstance(operand, Value) for operand in operands)
    return data if is_plain else Value(data, dtype, None, origin)


def as_truth(operand: object) -> Any:
    """A comparison as it is, and of anything else, whether it is not zero."""
    return operand if as_value(operand).dtype == BOOL else apply(COMPARE["ne"], operand, 0)


def expression_of(value: Value, trace: Trace) -> Expr:
    if not isinstance(value.content, Expr):
        return trace.bring(value.content, value.dtype)
    if value.trace is not trace:
        raise refusal(GraphError, "A value kept from an earlier trace is used again")
    return value.content


_known_result_type = functools.lru_cache(maxsize=1024, typed=True)(result_type)
_broadcast_shapes = functools.lru_cache(maxsize=1024)(np.broadcast_shapes)


def _mismatch(values: Sequence[Value]) -> CatlassError:
    shapes = " and ".join(
        f"{each.shape} of {each.origin!r}" if each.origin else str(each.shape)
        for each in values
        if each.shape
    )
    rows = {value.shape[-2] for value in values if value.ndim > 1}
    hints = [column_hint(each.shape) for each in values if each.ndim == 1 and each.size in rows]
    return refusal(ArgumentError, f"The shapes {shapes} do not broadcast", "".join(hints[:1]))


def column_hint(shape: tuple[int, ...]) -> str:
    return (
        f"A 1-D array is always a row. For one value a row, pass it with shape (M, 1), here "
        f"({shape[0]}, 1), as in x[:, None]."
    )
