"""Takes a device's outputs in whatever form they were saved."""

from __future__ import annotations

import math

import numpy as np

from catlass_py._support.text import counted
from catlass_py.blocks.plan.plan import Plan
from catlass_py.device.arrays import TensorSpec, as_array
from catlass_py.device.casts import cast
from catlass_py.device.formats import Array, is_integer
from catlass_py.device.mx import MxTensor
from catlass_py.errors import ArgumentError
from catlass_py.testing.values import widened


def dumps_of(actual: object, plan: Plan) -> list[Array | None]:
    """An array of the planned shape and type for each of `plan.outputs`, or None if left out."""
    is_several = isinstance(actual, tuple) or (isinstance(actual, list) and len(plan.outputs) > 1)
    entries: list[object] = []
    for each in actual if is_several else [actual]:  # type: ignore[attr-defined]
        entries += (each.codes, each.scales) if isinstance(each, MxTensor) else (each,)
    if len(entries) != len(plan.outputs):
        raise ArgumentError(
            f"The call has {counted(len(plan.outputs), 'output')}, but actual has {len(entries)}. "
            "Pass a tuple in the order of the results, with None for one that you lack."
        )
    if all(each is None for each in entries):
        raise ArgumentError("actual holds no array, so there is nothing to diagnose.")
    names = [f"actual[{at}]" for at in range(len(entries))] if len(entries) > 1 else ["actual"]
    return [
        None if each is None else _shaped(each, spec, name)
        for each, spec, name in zip(entries, plan.outputs, names, strict=True)
    ]


def _shaped(value: object, spec: TensorSpec, name: str) -> Array:
    is_bytes = isinstance(value, bytes | bytearray)
    array = np.frombuffer(value, np.uint8) if is_bytes else as_array(value, name)  # type: ignore[call-overload]
    size = math.prod(spec.shape)
    holds_bits = array.dtype.kind in "uV" or (
        array.dtype.kind == "i" and not is_integer(spec.dtype)
    )
    is_raw = (
        holds_bits and array.dtype.isbuiltin != 2 and array.nbytes == size * spec.dtype.itemsize
    )
    if is_raw:
        array = np.ascontiguousarray(array).view(spec.dtype)
    if np.squeeze(array).shape not in ((size,), tuple(x for x in spec.shape if x != 1)):
        raise ArgumentError(
            f"{name} has shape {array.shape}, but the call gives {spec.format} {spec.shape}. "
            f"A flat array needs {counted(size, 'element')}."
        )
    if array.dtype != spec.dtype:
        narrow = cast(array, spec.dtype)
        if not np.array_equal(widened(narrow), widened(array), equal_nan=True):
            raise ArgumentError(
                f"{name} is {array.dtype}, with values that the call's {spec.format} cannot hold. "
                f"Read the dump as {spec.format}, or mend the epilogue's last cast."
            )
        array = narrow
    return np.ascontiguousarray(array).reshape(spec.shape)
