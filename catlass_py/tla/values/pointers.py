"""Typed pointers, and the memory and the buffer that one points into."""

from __future__ import annotations

from typing import Any

import attrs

from catlass_py._support.validate import one_of
from catlass_py.tla.errors import TlaCoreAPIError
from catlass_py.tla.machine.core import Core
from catlass_py.tla.machine.launch import Launch
from catlass_py.tla.machine.memory import Memory
from catlass_py.tla.machine.spaces import CAPACITY, AddressSpace, Allocation
from catlass_py.tla.values.layouts import as_index
from catlass_py.tla.values.numeric import Numeric


def as_space(space: Any) -> AddressSpace:
    if isinstance(space, int):
        return AddressSpace(space)
    return AddressSpace[one_of("address space", space, AddressSpace.__members__)]


@attrs.define(eq=False, repr=False)
class Pointer:
    """A typed address. Adding n moves it by n elements."""

    dtype: type[Numeric]
    memspace: AddressSpace
    address: int
    """Bytes from the start of the on-chip memory, or of the bound GM buffer."""
    alignment: int
    allocation: Allocation | None = None
    buffer: Memory | None = None
    """The GM buffer that a launch has bound."""

    def __add__(self, count: Any) -> Pointer:
        address = self.address + as_index(count) * self.dtype.format.bits // 8
        return Pointer(
            self.dtype, self.memspace, address, self.alignment, self.allocation, self.buffer
        )

    __radd__ = __add__

    def __repr__(self) -> str:
        return f"Pointer({self.dtype.__name__}, {self.memspace.name}, {self.address})"


def memory_of(core: Core, pointer: Pointer) -> Memory:
    if pointer.buffer is None and pointer.memspace not in CAPACITY:
        raise TlaCoreAPIError("A kernel reaches GM only through its arguments; pass the tensor.")
    return pointer.buffer or core.block.memory(pointer.memspace, core.sub_block)


def allocation_of(launch: Launch, pointer: Pointer) -> Allocation | None:
    """The buffer that a pointer is in. Arithmetic may have moved it out of its first one."""
    own = pointer.allocation
    if own is None or own.holds(pointer.address):
        return own
    return launch.allocation_at(pointer.memspace, pointer.address) or own
