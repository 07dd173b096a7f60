"""A value as a user's function sees it: with the operators and the methods of an array."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from catlass_py._support.source import refusal
from catlass_py.device.formats import Array, DTypeLike
from catlass_py.device.rounding import RoundMode
from catlass_py.epilogue.tracing.language import views
from catlass_py.epilogue.tracing.language.expressions import Expr
from catlass_py.epilogue.tracing.language.from_numpy import call_numpy, twin_of
from catlass_py.epilogue.tracing.language.functions import cast
from catlass_py.epilogue.tracing.language.indices import gather
from catlass_py.epilogue.tracing.language.operations import is_number
from catlass_py.epilogue.tracing.language.values import Value
from catlass_py.errors import GraphError, UnsupportedError


def _unary(ufunc: np.ufunc) -> Any:
    function = twin_of(ufunc)
    return lambda self: function(self)


def _binary(ufunc: np.ufunc) -> Any:
    function = twin_of(ufunc)
    return lambda self, other: function(self, other)


def _both_ways(ufunc: np.ufunc) -> tuple[Any, Any]:
    function = twin_of(ufunc)
    return _binary(ufunc), lambda self, other: function(other, self)


def _method(function: Callable[..., Any]) -> Any:
    return lambda *args, **options: call_numpy(function, args, options)


class Proxy(Value):
    """Stands for an array or a number, and turns what is done to it into the language."""

    __slots__ = ()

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
        return cast(self, dtype, RoundMode.NONE)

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
    __lt__, __gt__ = _binary(np.less), _binary(np.greater)
    __le__, __ge__ = _binary(np.less_equal), _binary(np.greater_equal)
    __eq__, __ne__ = _binary(np.equal), _binary(np.not_equal)
    __neg__, __pos__ = _unary(np.negative), _unary(np.positive)
    __abs__, __invert__ = _unary(np.absolute), _unary(np.invert)
    __round__ = round = _method(np.round)
    __hash__ = object.__hash__
    clip = _method(np.clip)
    sum, max, min = _method(np.sum), _method(np.max), _method(np.min)
    mean, var, std = _method(np.mean), _method(np.var), _method(np.std)
    argmax, argmin = _method(np.argmax), _method(np.argmin)
    squeeze, swapaxes, repeat = _method(np.squeeze), _method(np.swapaxes), _method(np.repeat)

    def reshape(self, *shape: Any) -> Any:
        """Its columns in other axes. One extent may be -1."""
        return views.reshape(self, shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> Any:
        """Its axes in another order, which must keep the batch and the rows first."""
        return views.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: object, **options: Any) -> Any:
        return call_numpy(ufunc if method == "__call__" else getattr(ufunc, method), args, options)

    def __array_function__(self, function: Any, _: object, args: Any, options: Any) -> Any:
        return call_numpy(function, args, options)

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
        mend = "Use the functions of `fn`. For table[rows], pass the table as an input."
        return np.array(self._data("to make an array of", mend), dtype)

    def __float__(self) -> float:
        return float(self._data("to make a float of", "Use `fn` in place of `math`."))

    def __index__(self) -> int:
        return self._data("to make an int of", 'Use .astype("int32").').__index__()

    def __getitem__(self, key: Any) -> Any:
        first, *rest = key if isinstance(key, tuple) and key else (key,)
        if not isinstance(first, (Value, np.ndarray)):
            return views.index(self, key)
        rows = gather(self, first)
        return views.index(rows, (*[slice(None)] * len(first.shape), *rest))

    def __setitem__(self, *_: object) -> NoReturn:
        raise refusal(
            UnsupportedError,
            "A fused function cannot assign to a part of a value",
            "Join the parts with np.concatenate, or choose elements with fn.where.",
        )

    def __iter__(self) -> NoReturn:
        problem = "A fused function cannot index or unpack a value row by row"
        raise refusal(UnsupportedError, problem, "Take columns with slices or fn.split.")

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"A value of a fused function has no attribute {name!r}.")
        raise refusal(UnsupportedError, f"A fused function cannot use .{name}", "See `fn`.")

    def __repr__(self) -> str:
        if not isinstance(self.content, Expr):
            return repr(self.content)
        return "<traced number>" if is_number(self.dtype) else f"<traced {self.dtype} {self.shape}>"
