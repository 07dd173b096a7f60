"""Views the memory of any DLPack producer, including what `np.from_dlpack` alone cannot.

NumPy knows neither bfloat16 nor the small floats, and NumPy 1 makes every view read-only.
"""

from __future__ import annotations

import ctypes
from types import SimpleNamespace
from typing import Any

import numpy as np

from catlass_py.device.formats import PACKED_FP4, Array, DType, as_format

_UNSIGNED = 1
_OTHER_TYPES = {
    # (code, bits, lanes), as in dlpack.h
    (4, 16, 1): as_format("bfloat16").dtype,
    (10, 8, 1): as_format("float8_e4m3fn").dtype,
    (12, 8, 1): as_format("float8_e5m2").dtype,
    (14, 8, 1): as_format("float8_e8m0fnu").dtype,
    (17, 4, 2): PACKED_FP4,
}
_READ_ONLY, _COPIED = 1, 2


class _Tensor(ctypes.Structure):
    """The start of a DLTensor, and so of a capsule from before version 1."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p * 2),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


def _capsule_call(name: str, result: Any, *arguments: object) -> Any:
    signature = ctypes.PYFUNCTYPE(result, ctypes.py_object, *[ctypes.c_char_p] * len(arguments[1:]))
    return signature((f"PyCapsule_{name}", ctypes.pythonapi))(*arguments)


class _Export:
    """Passes a producer's capsule on to NumPy, with any of the other types labelled as unsigned."""

    def __init__(self, producer: Any) -> None:
        self.producer = producer
        self.dtype: DType | None = None
        self.flags = 0

    def __dlpack_device__(self) -> Any:
        return self.producer.__dlpack_device__()

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self.producer.__dlpack__(**options)
        name = _capsule_call("GetName", ctypes.c_char_p, capsule)
        address = _capsule_call("GetPointer", ctypes.c_void_p, capsule, name)
        if name == b"dltensor":
            self._relabel(_Tensor.from_address(address))
        elif (
            name == b"dltensor_versioned" and (head := _Versioned.from_address(address)).major == 1
        ):
            self.flags = head.flags
            self._relabel(head.tensor)
        return capsule

    def _relabel(self, tensor: _Tensor) -> None:
        self.dtype = _OTHER_TYPES.get((tensor.code, tensor.bits, tensor.lanes))
        if self.dtype is not None:
            tensor.code, tensor.bits, tensor.lanes = _UNSIGNED, 8 * self.dtype.itemsize, 1


def view_dlpack(producer: object) -> Array:
    """Its memory as an array: writable, unless the producer forbids that or exported a copy."""
    export = _Export(producer)
    owner = np.from_dlpack(export)
    place = owner.__array_interface__["data"][0], bool(export.flags & (_READ_ONLY | _COPIED))
    interface = {**owner.__array_interface__, "data": place}
    array = np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner))
    return array if export.dtype is None else array.view(export.dtype)
