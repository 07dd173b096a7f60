"""The one way to take an array from a caller, and its stand-in for planning."""

from __future__ import annotations

import math
import numbers
import sys
from collections.abc import Iterable
from typing import Any

import attrs
import numpy as np

from catlass_py._support.limits import MAX_AXES, MAX_ELEMENTS
from catlass_py._support.validate import one_of, whole_number
from catlass_py.device.dlpack import view_dlpack
from catlass_py.device.formats import (
    PACKED_FP4,
    PACKED_FP4_NAME,
    Array,
    DType,
    DTypeLike,
    Format,
    Number,
    as_format,
    as_tensor_format,
    name_of,
)
from catlass_py.errors import ArgumentError

_NUMPY_PROTOCOLS = ("__array__", "__array_interface__")


def _as_shape(shape: Iterable[int] | int) -> tuple[int, ...]:
    extents = shape if isinstance(shape, Iterable) else (shape,)
    checked = tuple(whole_number("An extent of a shape", extent) for extent in extents)
    whole_number("The number of axes", len(checked), most=MAX_AXES)
    if math.prod(filter(None, checked)) > MAX_ELEMENTS:
        raise ArgumentError(
            f"The shape {checked} is past the limit of {MAX_ELEMENTS} elements.", given=checked
        )
    return checked


@attrs.frozen(init=False, repr=False)
class TensorSpec:
    """The shape and type of a tensor, for planning without data.

    `mx=True` describes an `MxTensor`; an fp4 type implies it. A mask's type is `"bool"`.
    `layout="column"` says that each matrix is stored column by column, as `weight.T` is.
    """

    shape: tuple[int, ...]
    format: Format
    mx: bool
    layout: str

    def __init__(
        self, shape: Iterable[int] | int, dtype: DTypeLike, *, mx: bool = False, layout: str = "row"
    ) -> None:
        entry, extents = as_tensor_format(dtype), _as_shape(shape)
        layout = one_of("layout", layout, ("row", "column"))
        if layout != "row" and len(extents) < 2:
            raise ArgumentError(f"Only a matrix has a column layout, but the shape is {extents}.")
        self.__attrs_init__(extents, entry, mx or entry.is_fp4, layout)

    @property
    def dtype(self) -> DType:
        """The NumPy type that holds the values."""
        return self.format.dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    def __repr__(self) -> str:
        options = ", mx=True" * self.mx + f", layout={self.layout!r}" * (self.layout != "row")
        return f"TensorSpec({self.shape}, {self.format.name!r}{options})"


def is_stand_in(value: object) -> bool:
    """Whether it has a shape and a type but no data: a `TensorSpec`, or torch's meta tensor."""
    return isinstance(value, TensorSpec) or getattr(value, "is_meta", None) is True


def _view_torch(tensor: Any, name: str) -> Array:
    torch = sys.modules["torch"]
    if tensor.is_meta:
        raise ArgumentError(
            f"{name} is a meta tensor, which has no data and which only planning takes; "
            "pass a dense one on the CPU."
        )
    if tensor.device.type != "cpu" or tensor.layout != torch.strided:
        raise ArgumentError(
            f"{name} is a {tensor.layout} tensor on {tensor.device}; pass a dense one on the CPU."
        )
    tensor = tensor.detach().resolve_neg().resolve_conj()
    try:
        return np.asarray(tensor.numpy())
    except TypeError:
        # Torch cannot hand NumPy bfloat16 or fp8, so they travel as integers of the same width.
        is_packed = name_of(tensor.dtype) == PACKED_FP4_NAME
        dtype = PACKED_FP4 if is_packed else as_format(tensor.dtype).dtype
        integers = tensor.view(getattr(torch, f"int{8 * dtype.itemsize}"))
        return np.asarray(integers.numpy()).view(dtype)


def is_array(value: object) -> bool:
    """Whether `value` is an array of some library, as opposed to a list, a number or an option."""
    offers = hasattr(value, "__array__") or hasattr(value, "__dlpack__")
    return offers and not isinstance(value, type)


def view_array(value: object, name: str) -> Array:
    """`value` as a NumPy array that shares its memory where it has any."""
    if type(value) is np.ndarray:
        return value
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        return _view_torch(value, name)
    if isinstance(value, TensorSpec):
        raise ArgumentError(f"{name} is a TensorSpec, which only planning takes; pass an array.")
    if isinstance(value, np.ma.MaskedArray):
        raise ArgumentError(f"{name} is a masked array; pass {name}.filled(value) instead.")
    try:
        if is_array(value) and not any(hasattr(value, each) for each in _NUMPY_PROTOCOLS):
            return view_dlpack(value)
        return np.asarray(value)
    except (TypeError, ValueError, BufferError, RuntimeError) as error:
        raise ArgumentError(f"{name} cannot be read as an array: {error}") from error


def as_array(value: object, name: str) -> Array:
    """An input as a NumPy array of numbers in native byte order, copied only if it must be."""
    array = view_array(value, name)
    if array.dtype.kind in "OSUcMm" or array.dtype.names:
        if array.dtype == PACKED_FP4:
            raise ArgumentError(
                f"{name} is {PACKED_FP4_NAME}, with two values in a byte. Give it and its scales "
                "to MxTensor.from_packed."
            )
        what = f"an array of {array.dtype}" if array.ndim else type(value).__name__
        raise ArgumentError(f"{name} must be an array of real numbers, got {what}.")
    if array.ndim > MAX_AXES:
        raise ArgumentError(
            f"{name} has {array.ndim} axes, past the limit of {MAX_AXES}. Squeeze or reshape it.",
            given=array.ndim,
        )
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def as_output(value: object, name: str) -> Array:
    """A caller's array to write into. It keeps its byte order, since a copy would be lost."""
    array = view_array(value, name)
    if array is not value and array.flags.owndata:
        raise ArgumentError(f"{name} must be an array to write into, got {type(value).__name__}.")
    if not array.flags.writeable:
        raise ArgumentError(f"{name} is read-only; pass a writable array.")
    reach = array.itemsize
    for stride, extent in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if array.size and extent > 1 and stride < reach:
            raise ArgumentError(f"Elements of {name} share memory; pass an ordinary array.")
        reach += stride * (extent - 1)
    return array


def as_number(value: object, name: str) -> Number:
    """A Python int or float from a number, a NumPy scalar or a 0-d array."""
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real):
        return float(value)
    array = view_array(value, name)
    if array.ndim or array.dtype.kind in "OSUcMm" or array.dtype.names:
        what = f"an array of shape {array.shape}" if array.ndim else repr(array.item())
        raise ArgumentError(f"{name} must be a real number, got {what}.")
    return int(array) if array.dtype.kind in "iub" else float(array)
