"""A value as a user's function sees it: with the operators and the methods of an array."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable
from types import MappingProxyType
from typing import Any, NoReturn

import numpy as np

from catlass_py._support.source import refusal
from catlass_py.device.formats import Array, DTypeLike
from catlass_py.device.instructions import COMPARISONS
from catlass_py.device.rounding import RoundMode
from catlass_py.epilogue.tracing.language import torch_forms, views
from catlass_py.epilogue.tracing.language.expressions import Expr
from catlass_py.epilogue.tracing.language.from_numpy import call_numpy, twin_of
from catlass_py.epilogue.tracing.language.from_torch import (
    call_method,
    call_torch,
    has_twin,
    is_method,
)
from catlass_py.epilogue.tracing.language.functions import cast
from catlass_py.epilogue.tracing.language.operations import is_number
from catlass_py.epilogue.tracing.language.spelling import (
    is_subscripting,
    is_torch_call,
    refuse_beside_torch,
    type_for,
)
from catlass_py.epilogue.tracing.language.torch_types import (
    as_torch_type,
    promoting,
    scaling,
    type_of,
)
from catlass_py.epilogue.tracing.language.values import Value
from catlass_py.errors import GraphError, UnsupportedError

_PAIR_HINT = "x.max(-1) is NumPy's here; for torch's values and indices, write x.max(dim=-1)."
_ALIKE_IN_BOTH = ("any", "all", "flatten")
_OPERATORS = MappingProxyType(
    {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "pow": np.power}
    | {"__and__": np.bitwise_and, "__or__": np.bitwise_or, "__xor__": np.bitwise_xor}
    | {"__eq__": np.equal, **COMPARISONS}
)
"""What torch calls for `tensor * x` and the like, which NumPy's code may hold as well."""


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
    """A method that a tensor has too."""
    name = function.__name__

    def method(self: Proxy, *args: Any, **options: Any) -> Any:
        if isinstance(self, TorchProxy) or is_torch_call(name, self.shape, args, options):
            return _torch_method(self, name, *args, **options)
        if name == "transpose" and len(args) > 1:
            args = (args,)
        result = call_numpy(function, (self, *args), options)
        if name in ("max", "min") and args and not options:
            result._is_pair_in_torch = True
        return result

    return method


def _torch_method(self: Proxy, name: str, /, *args: Any, **options: Any) -> Any:
    result = call_method(name, (self, *args), options)
    is_numpy = name in _ALIKE_IN_BOTH and not is_torch_call(name, self.shape, args, options)
    return result if is_numpy else _as_tensor(result)


def _as_tensor(result: Any) -> Any:
    for each in result if isinstance(result, tuple) else (result,):
        if isinstance(each, Proxy):
            # It stays one object, since a change in place must reach all its names.
            each.__class__ = TorchProxy
    return result


class _Size(int):
    """NumPy's `x.size` is a number, and torch's `x.size(dim)` is a call."""

    extents: tuple[int, ...]

    def __call__(self, dim: int | None = None) -> Any:
        return self.extents if dim is None else self.extents[views.axis_of(self.extents, dim)]


class Proxy(Value):
    """Stands for an array or a number, and turns what is done to it into the language."""

    __slots__ = ("_is_pair_in_torch",)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements. Called as in torch, it gives the shape or one extent."""
        size = _Size(math.prod(self.shape))
        size.extents = self.shape
        return size

    @property
    def dtype(self) -> Any:
        """The type of its elements, which compares equal to NumPy's and to torch's."""
        return type_for(sys._getframe(1), self.element_type, lambda: as_torch_type(type_of(self)))

    @property
    def device(self) -> Any:
        """Where the tensors that it meets are made."""
        return sys.modules["torch"].device("cpu") if "torch" in sys.modules else "cpu"

    def __len__(self) -> int:
        if is_subscripting(sys._getframe(1)):
            # In `tensor[rows]`, torch would unpack a short sequence into one index an axis.
            raise TypeError("An index is not a sequence.")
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
    transpose = _method(np.transpose)

    def reshape(self, *shape: Any) -> Any:
        """Its columns in other axes. One extent may be -1."""
        return views.reshape(self, shape[0] if len(shape) == 1 else shape)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: object, **options: Any) -> Any:
        return call_numpy(ufunc if method == "__call__" else getattr(ufunc, method), args, options)

    def __array_function__(self, function: Any, _: object, args: Any, options: Any) -> Any:
        return call_numpy(function, args, options)

    @classmethod
    def __torch_function__(
        cls, function: Any, _: object, args: Any = (), options: Any = None
    ) -> Any:
        name = function.__name__
        if cls is Proxy and not options and name in _OPERATORS and is_method(function):
            return twin_of(_OPERATORS[name])(*args)
        return _as_tensor(call_torch(function, args, options or {}))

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
        if isinstance(key, int) and hasattr(self, "_is_pair_in_torch"):
            refuse_beside_torch("max or .min", _PAIR_HINT)
        return torch_forms.getitem(self, key)

    def __setitem__(self, *_: object) -> NoReturn:
        raise refusal(
            UnsupportedError,
            "A fused function cannot assign to a part of a value",
            "Join the parts with np.concatenate, or choose elements with fn.where.",
        )

    def __iter__(self) -> NoReturn:
        problem = "A fused function cannot index or unpack a value row by row"
        is_pair = hasattr(self, "_is_pair_in_torch")
        mend = _PAIR_HINT if is_pair else "Take columns with slices or fn.split."
        raise refusal(UnsupportedError, problem, mend)

    def __getattr__(self, name: str) -> Any:
        if name == "content":
            problem = "This value shares its memory with one that was changed in place"
            raise refusal(UnsupportedError, problem, "Use the form that is not in place.")
        if name in ("values", "indices"):
            raise refusal(UnsupportedError, f"A value has no .{name}", _PAIR_HINT)
        if has_twin(name):
            return functools.partial(_torch_method, self, name)
        tensor = getattr(sys.modules.get("torch"), "Tensor", None)
        if name.startswith("_") or not (hasattr(np.ndarray, name) or hasattr(tensor, name)):
            raise AttributeError(f"A value of a fused function has no attribute {name!r}.")
        raise refusal(UnsupportedError, f"A fused function cannot use .{name}", "See `fn`.")

    def __repr__(self) -> str:
        if not isinstance(self.content, Expr):
            return repr(self.content)
        return "<traced number>" if is_number(self.dtype) else f"<traced {self.dtype} {self.shape}>"


def _torch_operator(ufunc: np.ufunc, name: str) -> tuple[Any, Any, Any]:
    function = (scaling if name in ("mul", "div") else promoting)(twin_of(ufunc))
    return (
        lambda self, other: function(self, other),
        lambda self, other: function(other, self),
        lambda self, other: call_method(f"{name}_", (self, other), {}),
    )


class TorchProxy(Proxy):
    """A value that came out of torch, or from such a value. Shared names mean what torch's do."""

    __slots__ = ()

    __add__, __radd__, __iadd__ = _torch_operator(np.add, "add")
    __sub__, __rsub__, __isub__ = _torch_operator(np.subtract, "sub")
    __mul__, __rmul__, __imul__ = _torch_operator(np.multiply, "mul")
    __truediv__, __rtruediv__, __itruediv__ = _torch_operator(np.divide, "div")
    __pow__, __rpow__, __ipow__ = _torch_operator(np.power, "pow")

    def __neg__(self) -> Any:
        return call_method("neg", (self,), {})

    def __abs__(self) -> Any:
        return call_method("abs", (self,), {})
