"""Pointers to memory: static allocation, the dynamic UB area, and raw addresses."""

from __future__ import annotations

import math
from typing import Any

import attrs

from catlass_py._support.source import user_line
from catlass_py._support.validate import whole_number
from catlass_py.device.cube import BLOCK_BYTES
from catlass_py.errors import HazardError
from catlass_py.tla.errors import TlaCoreAPIError
from catlass_py.tla.machine.spaces import CAPACITY, AddressSpace
from catlass_py.tla.ops.flags import refuse_auto_sync
from catlass_py.tla.scope import doubt, in_kernel
from catlass_py.tla.values.layouts import RuntimeInt, as_index, as_tree, flattened
from catlass_py.tla.values.numeric import Int8, as_type
from catlass_py.tla.values.pointers import Pointer, as_space


def _on_chip(op: str, space: Any) -> AddressSpace:
    if as_space(space) not in CAPACITY:
        raise TlaCoreAPIError(f"{op} takes l1, l0a, l0b, l0c or ub; got {as_space(space).name}.")
    return as_space(space)


def allocate(shape: Any, dtype: Any, mem_scope: Any, byte_alignment: int) -> Pointer:
    """A buffer on the chip. It is static: a run-time loop gets the same one on every turn."""
    scope, kind, extents = in_kernel("allocate"), as_type(dtype), flattened(as_tree(shape))
    if RuntimeInt in map(type, extents):
        raise TlaCoreAPIError("allocate needs a shape that is constant when the kernel compiles.")
    count = math.prod(whole_number("An extent of allocate", extent) for extent in extents)
    alignment = whole_number("byte_alignment", as_index(byte_alignment), least=1)
    space = _on_chip("allocate", mem_scope)
    buffer = scope.allocate(space, kind.format.nbytes(count), alignment)
    return Pointer(kind, space, buffer.start, alignment, buffer)


class LocalmemAllocator:
    """The allocator of earlier releases, which counts in bytes."""

    def allocate(self, nbytes: int, alignment: int, space: Any) -> Pointer:
        """As `tla.allocate` of that many Int8."""
        return allocate(nbytes, Int8, space, alignment)


def get_dyn_ub(dtype: Any, byte_alignment: int | None = None) -> Pointer:
    """The UB above all the allocations. The launch gives its size, as `ub=`."""
    scope, alignment = in_kernel("get_dyn_ub"), byte_alignment or BLOCK_BYTES
    if scope.core is None:
        if scope.program.dynamic_request is not None:
            doubt("A kernel has one dynamic UB area; divide it with pointer arithmetic.")
        scope.program.dynamic_request = (alignment, user_line())
    area = scope.core.launch.dynamic_ub if scope.core else None
    return Pointer(as_type(dtype), AddressSpace.ub, area.start if area else 0, alignment, area)


def get_capacity_in_bytes(mem_scope: Any) -> int:
    """The size of an on-chip memory. Of the UB, a kernel gets 8 KiB less than this."""
    return CAPACITY[_on_chip("get_capacity_in_bytes", mem_scope)]


def recast_ptr(ptr: Pointer, *, dtype: Any) -> Pointer:
    """The same address with another element type."""
    if not isinstance(ptr, Pointer):
        raise TlaCoreAPIError(f"recast_ptr takes a pointer, got {ptr!r}.")
    return attrs.evolve(ptr, dtype=as_type(dtype))


def make_ptr(
    dtype: Any, value: Any, mem_space: Any = AddressSpace.gm, *, assumed_align: int | None = None
) -> Pointer:
    """A pointer from a byte address. One into GM must lie in a tensor that the launch is given."""
    scope, kind, address = in_kernel("make_ptr"), as_type(dtype or Int8), int(as_index(value))
    space, alignment = as_space(mem_space), assumed_align or kind.format.nbytes(1)
    if space in CAPACITY:
        refuse_auto_sync(scope, "make_ptr on the chip")
        return Pointer(kind, space, address, alignment)
    if scope.core is None:
        return Pointer(kind, AddressSpace.gm, 0, alignment)
    for buffer in scope.core.launch.buffers:
        if 0 <= address - buffer.base < buffer.size:
            return Pointer(kind, AddressSpace.gm, address - buffer.base, alignment, None, buffer)
    raise HazardError(
        f"Out of range: the address {address:#x} at {user_line()} lies in none of the kernel's "
        "tensors. Pass the tensor as an argument too.",
        address=address,
    )
