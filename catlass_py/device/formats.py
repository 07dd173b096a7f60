"""Number formats: their facts, and the names they go by."""

from __future__ import annotations

from types import MappingProxyType
from typing import Any, TypeAlias

import attrs
import ml_dtypes
import numpy as np
import numpy.typing as npt

from catlass_py._support.validate import did_you_mean
from catlass_py.errors import ArgumentError

Array: TypeAlias = npt.NDArray[Any]
DType: TypeAlias = np.dtype[Any]
DTypeLike: TypeAlias = Any
"""A NumPy, ml_dtypes or torch type, a `Format`, or a name such as `"bfloat16"` or `"bf16"`."""
Number: TypeAlias = int | float


@attrs.frozen(eq=False)
class Format:
    """A number format. There is one object a format, so compare with `is` or `==`."""

    name: str
    bits: int
    dtype: DType = attrs.field(converter=np.dtype, repr=False)
    """The NumPy type that holds its values: float32 for the two that NumPy lacks."""
    aliases: tuple[str, ...] = attrs.field(default=(), repr=False)

    @property
    def is_integer(self) -> bool:
        return is_integer(self.dtype)

    @property
    def is_fp4(self) -> bool:
        """Whether it exists only as the elements of an MX tensor."""
        return self.bits == 4 and not self.is_integer

    @property
    def needs_packing(self) -> bool:
        """Whether only a `PackedTensor` holds it as a device does."""
        return self.name in ("int4", "hifloat8")

    def nbytes(self, count: int) -> int:
        """Device bytes of `count` elements; two 4-bit ones share a byte."""
        return (count * self.bits + 7) // 8

    def __reduce__(self) -> tuple[Any, ...]:
        return as_tensor_format, (self.name,)

    def __str__(self) -> str:
        return self.name


FORMATS = MappingProxyType(
    {
        entry.name: entry
        for entry in (
            Format("float64", 64, np.float64, ("f64", "fp64", "double")),
            Format("float32", 32, np.float32, ("f32", "fp32", "float", "single")),
            Format("float16", 16, np.float16, ("f16", "fp16", "half")),
            Format("bfloat16", 16, ml_dtypes.bfloat16, ("bf16", "bfloat16_t")),
            Format(
                "float8_e4m3fn",
                8,
                ml_dtypes.float8_e4m3fn,
                ("e4m3", "e4m3fn", "fp8_e4m3", "fp8_e4m3fn", "f8e4m3fn"),
            ),
            Format("float8_e5m2", 8, ml_dtypes.float8_e5m2, ("e5m2", "fp8_e5m2", "f8e5m2")),
            Format("float8_e8m0fnu", 8, ml_dtypes.float8_e8m0fnu, ("e8m0", "fp8_e8m0", "f8e8m0")),
            Format(
                "float4_e2m1fn", 4, ml_dtypes.float4_e2m1fn, ("e2m1", "fp4", "fp4_e2m1", "f4e2m1")
            ),
            Format("float4_e1m2", 4, np.float32, ("e1m2", "fp4_e1m2", "f4e1m2")),
            Format("hifloat8", 8, np.float32, ("hif8", "hifloat8_t")),
            Format("int4", 4, ml_dtypes.int4, ("int4b_t",)),
            *(
                Format(f"{kind}{bits}", bits, f"{kind}{bits}", (f"{kind[0]}{bits}",))
                for kind in ("int", "uint")
                for bits in (64, 32, 16, 8)
            ),
        )
    }
)
_BY_SPELLING = MappingProxyType(
    {spelling: entry for entry in FORMATS.values() for spelling in (entry.name, *entry.aliases)}
)
KINDS = MappingProxyType(
    {
        **dict.fromkeys(("fp8", "float8", "mxfp8"), ("float8_e4m3fn", "float8_e5m2")),
        "mxfp4": ("float4_e2m1fn", "float4_e1m2"),
    }
)
"""Names that settle what a matmul costs, but not the values of its elements."""
_BY_DTYPE = MappingProxyType(
    {entry.dtype: entry for entry in FORMATS.values() if entry.dtype.name == entry.name}
)
MASK = Format("bool", 8, np.bool_)
"""The type of a mask as a caller holds it. Nothing computes in it, so it is not among `FORMATS`."""

FLOAT64 = FORMATS["float64"].dtype
FLOAT32 = FORMATS["float32"].dtype
FLOAT16 = FORMATS["float16"].dtype
BFLOAT16 = FORMATS["bfloat16"].dtype
FLOAT8_E4M3 = FORMATS["float8_e4m3fn"].dtype
FLOAT8_E5M2 = FORMATS["float8_e5m2"].dtype
INT32 = FORMATS["int32"].dtype
INT16 = FORMATS["int16"].dtype
INT8 = FORMATS["int8"].dtype
INT4 = FORMATS["int4"].dtype
HIFLOAT8 = FORMATS["hifloat8"]

PACKED_FP4_NAME = "float4_e2m1fn_x2"
PACKED_FP4: DType = np.dtype([(PACKED_FP4_NAME, np.uint8)])
"""Torch's and DLPack's byte of two fp4 values. As a record, it cannot pass for a number."""

ELEMENT_TYPES = (FLOAT32, FLOAT16, BFLOAT16, FLOAT8_E4M3, FLOAT8_E5M2, INT32, INT16, INT8)
"""What a node's UB buffer can hold."""


_BY_SCALAR_TYPE = MappingProxyType({dtype.type: entry for dtype, entry in _BY_DTYPE.items()})


def name_of(dtype: DTypeLike) -> str:
    if isinstance(dtype, str) or type(dtype).__module__ == "torch":
        return str(dtype).strip().lower().removeprefix("torch.")
    try:
        # NumPy would read None as float64.
        return "None" if dtype is None else str(np.dtype(dtype).name)
    except (TypeError, ValueError):
        return repr(dtype)


def as_format(dtype: DTypeLike) -> Format:
    """The format that a type or a name means. Names are read in any case."""
    if isinstance(dtype, Format):
        return dtype
    if isinstance(dtype, type) and dtype in _BY_SCALAR_TYPE:
        return _BY_SCALAR_TYPE[dtype]
    if isinstance(dtype, np.dtype) and dtype in _BY_DTYPE:
        return _BY_DTYPE[dtype]
    name = name_of(dtype)
    if name in KINDS:
        raise ArgumentError(
            f"{name!r} does not say which type the elements have. "
            f"Write {' or '.join(KINDS[name])}.",
            given=dtype,
        )
    if name not in _BY_SPELLING:
        raise ArgumentError(
            f"Unknown type {name!r}.{did_you_mean(name, _BY_SPELLING)} "
            f"Choose from: {', '.join(FORMATS)}.",
            given=dtype,
        )
    return _BY_SPELLING[name]


def as_tensor_format(dtype: DTypeLike) -> Format:
    """Like `as_format`, for a caller's tensor, which may also be a mask."""
    if isinstance(dtype, np.dtype):  # Asking NumPy for a type's name is slow.
        return MASK if dtype.kind == "b" else as_format(dtype)
    return MASK if not isinstance(dtype, Format) and name_of(dtype) == "bool" else as_format(dtype)


def as_element_type(dtype: DTypeLike) -> DType:
    """The NumPy type of a node's elements."""
    entry = as_format(dtype)
    if entry.name not in (element.name for element in ELEMENT_TYPES):
        raise ArgumentError(
            f"A node cannot hold {entry}. Choose from: {', '.join(map(str, ELEMENT_TYPES))}.",
            given=dtype,
        )
    return entry.dtype


def is_integer(dtype: DType) -> bool:
    return dtype.kind in "iu" or dtype.type is INT4.type


def fits_int32(array: Array) -> bool:
    """Whether int32 holds every value of an integer array."""
    return bool(np.can_cast(array.dtype, INT32) or np.array_equal(array.astype(INT32), array))


def wide_type(dtype: DType) -> DType:
    """The type in which values of `dtype` are summed: one of 32 bits, except for float64."""
    return INT32 if is_integer(dtype) else FLOAT64 if dtype == FLOAT64 else FLOAT32
