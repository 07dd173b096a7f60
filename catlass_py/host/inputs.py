"""Taking a call's named inputs, and finding one matrix of a batch."""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from typing import TypeVar

import numpy as np

from catlass_py.device.arrays import as_array, as_number, is_stand_in
from catlass_py.device.formats import INT8, Array, Number, fits_int32, is_integer
from catlass_py.device.layouts import stand_in
from catlass_py.device.matrices import Matrix
from catlass_py.errors import ArgumentError

Tensor = TypeVar("Tensor", bound=Matrix)


def merge_inputs(
    inputs: Mapping[str, object] | None, named: Mapping[str, object]
) -> Mapping[str, object]:
    """A call's `inputs` mapping and its keywords, as one."""
    if inputs is None:
        return named
    if not isinstance(inputs, Mapping):
        raise ArgumentError(f"inputs must map names to values, got {type(inputs).__name__}.")
    if twice := sorted(inputs.keys() & named.keys()):
        raise ArgumentError(f"{twice[0]!r} is given both as a keyword and in inputs.")
    return {**inputs, **named}


def as_input(value: object, name: str, planning: bool) -> Array | Number:
    """An array, or a number if it has no axes. In a plan, a stand-in serves for either."""
    if type(value) is float or type(value) is int:
        return value
    if planning and is_stand_in(value):
        value = stand_in(value)
        if not value.ndim:
            return 1 if is_integer(value.dtype) or value.dtype == bool else 1.0
    if type(value) is not np.ndarray and isinstance(value, numbers.Real):
        return as_number(value, name)
    array = as_array(value, name)
    return array if array.ndim else as_number(array, name)


def mask_as_int8(array: Array) -> Array:
    """An input as the device holds it."""
    return array.view(INT8) if array.dtype.kind == "b" else array


def as_int32(array: Array, name: str) -> Array:
    """An int64 array, which is how NumPy and torch hold indices, as a device has it."""
    if array.dtype != np.int64:
        return array
    if not fits_int32(array):
        raise ArgumentError(f"{name} has values that int32 cannot hold.", name=name)
    return array.astype(np.int32)


def kinds_of(inputs: Mapping[str, object]) -> dict[str, object]:
    """What must stay the same between the calls of a frozen function."""
    return {
        name: (value.shape, value.dtype) if isinstance(value, np.ndarray) else type(value).__name__
        for name, value in inputs.items()
    }


def unlike_frozen(what: str, frozen: object, given: object) -> ArgumentError:
    return ArgumentError(
        f"This call was frozen with {what} as {frozen}, but got {given}. "
        "Freeze it again, or make an ordinary call."
    )


def batch_item(tensor: Tensor, index: tuple[int, ...]) -> Tensor:
    """The matrix at `index` of the batch, along axes that the tensor may broadcast or lack."""
    extents = tensor.shape[:-2]
    if not index or not extents:
        return tensor
    own = index[len(index) - len(extents) :]
    item: Tensor = tensor[  # type: ignore[assignment]
        tuple(at if extent > 1 else 0 for at, extent in zip(own, extents, strict=True))
    ]
    return item
