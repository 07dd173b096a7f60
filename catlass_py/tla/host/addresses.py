"""Finds the live memory that holds a raw address, so that no other address is ever read."""

from __future__ import annotations

import contextlib
import gc
import sys
from collections.abc import Iterator
from typing import Any, TypeVar

from catlass_py.device.formats import Array
from catlass_py.errors import ArgumentError

Kind = TypeVar("Kind")


def instances(kind: type[Kind]) -> list[Kind]:
    """Every live object of a class. Proxies are not asked what they stand for."""
    objects = gc.get_objects()
    kinds = {each for each in set(map(type, objects)) if issubclass(each, kind)}
    return [each for each in objects if type(each) in kinds]


def _torch_bytes(address: int) -> Iterator[Array]:
    torch: Any = sys.modules.get("torch")
    for tensor in instances(torch.Tensor) if torch else ():
        # Sparse and wrapped tensors have no storage to show.
        with contextlib.suppress(RuntimeError):
            storage = tensor.untyped_storage()
            if storage.device.type == "cpu" and 0 <= address - storage.data_ptr() < len(storage):
                yield torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage).numpy()


def bytes_from(address: int, bound: Iterator[Array]) -> Array:
    """The bytes from `address` to the end of the storage that holds it, which they keep alive.

    That is the storage of a torch tensor or, failing that, one of the `bound` arrays.
    """
    for arrays in (_torch_bytes(address), bound):
        places = ((array, address - array.ctypes.data) for array in arrays)
        if tails := [array[start:] for array, start in places if 0 <= start < len(array)]:
            return max(tails, key=len)
    raise ArgumentError(
        f"data_ptr={address:#x} lies in no live torch tensor. Keep the tensor in a variable while "
        "you use its data_ptr(), or bind any array with from_dlpack."
    )
