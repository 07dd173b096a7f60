"""Scalars with the device's types: no promotion, wrapping integers, and C's division."""

from __future__ import annotations

import ctypes
import math
import numbers
import operator
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

import numpy as np

from catlass_py.device.casts import cast as cast_array
from catlass_py.device.formats import Array, DType, Format, as_format
from catlass_py.tla.errors import TlaCoreAPIError
from catlass_py.tla.params import ScalarRoundMode
from catlass_py.tla.scope import active_scope, doubt, is_tracing
from catlass_py.tla.values import threadwise

N = TypeVar("N", bound="Numeric")
Arithmetic = Callable[[Any, Any], Any]
Operator = Callable[["Numeric", Any], Any]

# What is known of a value. The level of a result is the bitwise or of its operands' levels.
CONSTANT, RUNTIME, UNWRITTEN = 0, 1, 3
_INT32_LIMIT = 2**31
PerThread = np.ndarray
"""The type of a `value` that differs between SIMT threads, while they run together."""


def make(kind: type[N], value: Any, level: int = RUNTIME) -> N:
    """A scalar from a value that its type holds exactly."""
    scalar = object.__new__(kind)
    scalar.value = value
    scalar.level = level
    return scalar


def from_array(kind: type[N], array: Array, level: int = RUNTIME) -> N:
    """A scalar from an array of its storage type: one value, or one for each SIMT thread."""
    return make(kind, threadwise.held(array, kind.is_float) if array.ndim else array.item(), level)


def _quotient(a: int, b: int) -> int:
    if b == 0:
        if (scope := active_scope()) is not None and scope.core is not None:
            scope.findings.note("zero-divisor", "An integer is divided by zero; the result is 0.")
        return 0
    return a // b if (a < 0) == (b < 0) else -(-a // b)


def _remainder(a: int, b: int) -> int:
    return a - b * _quotient(a, b)


def ieee(quick: Callable[..., float], function: np.ufunc) -> Callable[..., float]:
    """`quick` on Python floats. Where it raises, NumPy's `function` gives infinity or NaN."""

    def apply(*values: Any) -> Any:
        if type(values[0]) is PerThread:
            return function(*values)
        try:
            return quick(*values)
        except (ArithmeticError, ValueError):
            with np.errstate(all="ignore"):
                return float(function(*values))

    return apply


_square_root = ieee(math.sqrt, np.sqrt)


def _differ(a: float, b: float) -> bool:
    if a == a and b == b:
        return a != b
    # Only SIMT code follows IEEE here; the scalar unit finds every comparison with NaN false.
    scope = active_scope()
    return scope is not None and scope.mode == "simt"


def _shift_count(count: int) -> int:
    return min(max(count, 0), 64)


def common_type(symbol: str, left: Any, right: Any) -> tuple[Numeric, Numeric]:
    """Both operands in one type. They must have it already, as the language never promotes."""
    a, b = as_numeric(left), as_numeric(right)
    if type(a) is type(b):
        return a, b
    doubt(
        f"{symbol} needs operands of one type, got {type(a).__name__} and {type(b).__name__}. "
        f"Convert one, as in tla.{type(a).__name__}(x)."
    )
    ranked = [(s.is_float, s is given, s.width, type(s)) for s, given in ((a, left), (b, right))]
    kind = max(ranked, key=lambda entry: entry[:3])[3]
    return kind(left), kind(right)


def _operator(
    symbol: str,
    integers: Arithmetic | None,
    floats: Arithmetic | None,
    *,
    reflected: bool = False,
    compares: bool = False,
) -> Operator:
    def apply(self: Numeric, other: Any) -> Any:
        kind = type(self)
        if type(other) is kind:
            b, level = other.value, self.level | other.level
        elif type(other) is int and kind is Int32 and -_INT32_LIMIT <= other < _INT32_LIMIT:
            b, level = other, self.level
        elif isinstance(other, SCALARS):
            return apply(*common_type(symbol, self, other))
        else:
            return NotImplemented
        function = floats if kind.is_float else integers
        if function is None:
            takes = "integers" if kind.is_float else "floats"
            raise TlaCoreAPIError(f"{symbol} is for {takes} only, got {kind.__name__}.")
        a = self.value
        if type(a) is PerThread or type(b) is PerThread:
            a, b = threadwise.held(a, kind.is_float), threadwise.held(b, kind.is_float)
            function = threadwise.OPERATORS.get(symbol, function)
        result = function(b, a) if reflected else function(a, b)
        return make(Bool, result, level) if compares else make(kind, kind.fit(result), level)

    return apply


def _pair(
    symbol: str, integers: Arithmetic | None, floats: Arithmetic | None
) -> tuple[Operator, Operator]:
    return _operator(symbol, integers, floats), _operator(symbol, integers, floats, reflected=True)


def _comparison(symbol: str, test: Arithmetic, floats: Arithmetic | None = None) -> Operator:
    return _operator(symbol, test, floats or test, compares=True)


class Numeric:
    """Base of the scalar types. `width` is in bits, and `dtype` is the type's token."""

    __slots__ = ("level", "value")
    __array_ufunc__ = None

    width: ClassVar[int]
    dtype: ClassVar[str] = ""
    signed: ClassVar[bool] = True
    is_integer: ClassVar[bool] = False
    is_float: ClassVar[bool] = False
    format: ClassVar[Format]
    """How an element lies in memory."""
    storage: ClassVar[DType]

    value: Any
    level: int

    def __init_subclass__(cls, token: str = "") -> None:
        if token:
            cls.dtype = token
            cls.format = as_format("u8" if token == "i1" else token)
            cls.storage = cls.format.dtype
            cls.width = 1 if token == "i1" else cls.format.bits
            cls.signed = not token.startswith("u")

    def __init__(self, value: Any = 0) -> None:
        kind = type(self)
        if not kind.dtype:
            raise TlaCoreAPIError(f"{kind.__name__} is abstract; use a type such as tla.Int32.")
        if not isinstance(value, SCALARS):
            raise TlaCoreAPIError(f"{kind.__name__} needs a number, got {type(value).__name__}.")
        self.value = kind.convert(value.value if isinstance(value, Numeric) else value)
        self.level = value.level if isinstance(value, Numeric) else CONSTANT

    @classmethod
    def fit(cls, value: Any) -> Any:
        """An exact result of arithmetic, wrapped or rounded into the type."""
        raise NotImplementedError

    @classmethod
    def convert(cls, value: Any) -> Any:
        """Any Python or NumPy number as a value of the type."""
        raise NotImplementedError

    def to(self, dtype: Any, *, round_mode: ScalarRoundMode | None = None) -> Any:
        """The value in another type. Floats truncate to integers unless `round_mode` says else."""
        if dtype in (int, float, bool):
            return dtype(constant(self, f"to({dtype.__name__})"))
        kind = as_type(dtype)
        if round_mode is None:
            return kind(self)
        if not isinstance(round_mode, ScalarRoundMode):
            raise TlaCoreAPIError(f"round_mode must be a ScalarRoundMode, got {round_mode!r}.")
        covered = Float16 if round_mode is ScalarRoundMode.ODD else Int32
        if round_mode is not ScalarRoundMode.TRUNC and (type(self), kind) != (Float32, covered):
            doubt(
                f"{round_mode.name} rounds Float32 to {covered.__name__} only, "
                f"not {type(self).__name__} to {kind.__name__}."
            )
        if kind is type(self) or not self.is_float:
            return kind(self)
        return from_array(kind, cast_array(self.value, kind.format, round_mode.value), self.level)

    def bitcast(self, dtype: type[Numeric]) -> Numeric:
        """The same bits, read as another type of the same width."""
        kind = as_type(dtype)
        if kind is type(self):
            return self
        if kind.width != self.width or kind.width < 8:
            raise TlaCoreAPIError(
                f"bitcast keeps the width, but {type(self).__name__} has {self.width} bits and "
                f"{kind.__name__} has {kind.width}. Use `to` to convert."
            )
        return from_array(kind, np.array(self.value, self.storage).view(kind.storage), self.level)

    __add__, __radd__ = _pair("+", operator.add, operator.add)
    __sub__, __rsub__ = _pair("-", operator.sub, operator.sub)
    __mul__, __rmul__ = _pair("*", operator.mul, operator.mul)
    __truediv__, __rtruediv__ = _pair("/", None, ieee(operator.truediv, np.divide))
    __pow__, __rpow__ = _pair("**", None, ieee(math.pow, np.power))
    __floordiv__, __rfloordiv__ = _pair("//", _quotient, None)
    __mod__, __rmod__ = _pair("%", _remainder, None)
    __and__, __rand__ = _pair("&", operator.and_, None)
    __or__, __ror__ = _pair("|", operator.or_, None)
    __xor__, __rxor__ = _pair("^", operator.xor, None)
    __lshift__, __rlshift__ = _pair("<<", lambda a, b: a << _shift_count(b), None)
    __rshift__, __rrshift__ = _pair(">>", lambda a, b: a >> _shift_count(b), None)
    __lt__ = _comparison("<", operator.lt)
    __le__ = _comparison("<=", operator.le)
    __gt__ = _comparison(">", operator.gt)
    __ge__ = _comparison(">=", operator.ge)
    __eq__ = _comparison("==", operator.eq)
    __ne__ = _comparison("!=", operator.ne, _differ)

    def __neg__(self) -> Numeric:
        return make(
            type(self), self.fit(0 - self.value if self.is_integer else -self.value), self.level
        )

    def __pos__(self) -> Numeric:
        return self

    def __abs__(self) -> Numeric:
        return make(type(self), self.fit(abs(self.value)), self.level)

    def __bool__(self) -> bool:
        return bool(self.value)

    def __int__(self) -> int:
        return int(self.value)

    def __float__(self) -> float:
        return float(self.value)

    def __hash__(self) -> int:
        return hash(self.value)

    def __format__(self, spec: str) -> str:
        return format(self.value, spec)

    def __str__(self) -> str:
        return str(self.value)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.value})"


class Integer(Numeric):
    """Base of the integer types."""

    __slots__ = ()
    is_integer = True
    least: ClassVar[int]
    most: ClassVar[int]

    def __init_subclass__(cls, token: str = "") -> None:
        super().__init_subclass__(token)
        cls.least = -(2 ** (cls.width - 1)) if cls.signed and cls.width > 1 else 0
        cls.most = cls.least + 2**cls.width - 1

    @classmethod
    def fit(cls, value: Any) -> Any:
        """The low bits of a whole number."""
        if type(value) is PerThread:
            return threadwise.wrapped(value, cls.storage)
        if cls.least <= value <= cls.most:
            return value
        return (value - cls.least) % 2**cls.width + cls.least

    @classmethod
    def convert(cls, value: Any) -> Any:
        """Whole numbers wrap. Floats truncate and clamp, and NaN gives 0."""
        if isinstance(value, int | np.integer | np.bool_):
            return cls.fit(int(value))
        if type(value) is PerThread:
            is_float = value.dtype.kind == "f"
            return threadwise.truncated(value, cls.least, cls.most) if is_float else cls.fit(value)
        number = float(value)
        return 0 if math.isnan(number) else int(min(max(number, cls.least), cls.most))

    def __invert__(self) -> Numeric:
        return make(type(self), self.fit(-1 - self.value), self.level)

    def __index__(self) -> int:
        return int(constant(self, "A Python index or count"))


class Float(Numeric):
    """Base of the floating-point types."""

    __slots__ = ()
    is_float = True

    @classmethod
    def fit(cls, value: Any) -> Any:
        """The nearest value of the type."""
        if type(value) is PerThread:
            return threadwise.rounded(value, cls.storage)
        if cls.width == 32:
            return ctypes.c_float(value).value
        if cls.width == 16:
            with np.errstate(all="ignore"):
                return float(cls.storage.type(value))
        return float(cast_array(value, cls.format))

    @classmethod
    def convert(cls, value: Any) -> Any:
        """The nearest value of the type, with a single rounding."""
        if type(value) is PerThread:
            return cls.fit(value)
        number = float(value)
        if isinstance(value, int) and number != value:
            return float(cast_array(value, cls.format))
        return cls.fit(number)

    def sqrt(self) -> Float:
        """The square root. Outside SIMT code it takes Float32 only."""
        scope = active_scope()
        if self.width != 32 and not (scope is not None and scope.mode == "simt"):
            doubt(f"Outside SIMT, sqrt takes Float32, got {type(self).__name__}. Convert it first.")
        return make(type(self), self.fit(_square_root(self.value)), self.level)


class Bool(Integer, token="i1"):
    """A truth value, which comparisons give."""

    __slots__ = ()

    @classmethod
    def fit(cls, value: Any) -> Any:
        """The lowest bit."""
        return cls.convert(value & 1)

    @classmethod
    def convert(cls, value: Any) -> Any:
        """Whether the number is not zero."""
        return value != 0 if type(value) is PerThread else bool(value)


def _concrete(name: str, base: type[N], token: str) -> type[N]:
    members = {
        "__slots__": (),
        "__doc__": f"A scalar of {as_format(token)}.",
        "__module__": __name__,
    }
    return type(name, (base,), members, token=token)


Int8 = _concrete("Int8", Integer, "i8")
Int16 = _concrete("Int16", Integer, "i16")
Int32 = _concrete("Int32", Integer, "i32")
Int64 = _concrete("Int64", Integer, "i64")
UInt8 = _concrete("UInt8", Integer, "u8")
UInt16 = _concrete("UInt16", Integer, "u16")
UInt32 = _concrete("UInt32", Integer, "u32")
UInt64 = _concrete("UInt64", Integer, "u64")
Float16 = _concrete("Float16", Float, "f16")
BFloat16 = _concrete("BFloat16", Float, "bf16")
Float32 = _concrete("Float32", Float, "f32")
Float8E4M3FN = _concrete("Float8E4M3FN", Float, "f8e4m3fn")
Float8E5M2 = _concrete("Float8E5M2", Float, "f8e5m2")
Float8E8M0 = _concrete("Float8E8M0", Float, "f8e8m0")
Float4E2M1 = _concrete("Float4E2M1", Float, "f4e2m1")
Float4E1M2 = _concrete("Float4E1M2", Float, "f4e1m2")

SCALARS = (Numeric, int, float, np.number, np.bool_)
_BY_FORMAT: dict[Format, type[Numeric]] = {
    kind.format: kind
    for kind in (*Integer.__subclasses__(), *Float.__subclasses__())
    if kind is not Bool
}


def as_type(dtype: Any) -> type[Numeric]:
    """The scalar type that a class, a token such as "f16", or a NumPy or torch type means."""
    if isinstance(dtype, type) and issubclass(dtype, Numeric):
        if not dtype.dtype:
            raise TlaCoreAPIError(f"{dtype.__name__} is abstract; use a type such as tla.Int32.")
        return dtype
    if str(dtype) in ("i1", "bool", "torch.bool"):
        return Bool
    entry = as_format(dtype)
    if entry not in _BY_FORMAT:
        raise TlaCoreAPIError(f"The device has no {entry}; convert the data to float32 first.")
    return _BY_FORMAT[entry]


def as_numeric(obj: Any) -> Numeric:
    """A Python number as a Bool, an Int32 (Int64 if it needs more bits) or a Float32."""
    if isinstance(obj, Numeric):
        return obj
    if isinstance(obj, bool | np.bool_):
        return Bool(obj)
    if isinstance(obj, numbers.Integral):
        return Int32(obj) if -_INT32_LIMIT <= int(obj) < _INT32_LIMIT else Int64(obj)
    if isinstance(obj, numbers.Real):
        return Float32(float(obj))
    raise TlaCoreAPIError(f"Expected a bool, an int, a float or a Numeric, got {obj!r}.")


def at_run_time(value: Any, level: int = RUNTIME) -> Numeric:
    scalar = as_numeric(value)
    return make(type(scalar), scalar.value, scalar.level | level)


def constant(value: Any, what: str) -> Any:
    """The Python value of something that must be known when the kernel compiles."""
    if not isinstance(value, Numeric):
        return value
    if value.level and is_tracing():
        doubt(f"{what} needs a compile-time constant, got a run-time {type(value).__name__}.")
    return value.value


def cast(value: Any, dtype: Any, *, round_mode: ScalarRoundMode | None = None) -> Any:
    """A scalar converted to `dtype`, as `Numeric.to` does."""
    if round_mode is None and not isinstance(value, Numeric):
        return as_type(dtype)(value)
    return as_numeric(value).to(dtype, round_mode=round_mode)


def dtype_size_bytes(dtype: Any) -> int:
    """The bytes that one element of a type, or of a token such as "f16", takes up."""
    return as_type(dtype).format.nbytes(1)
