"""Address spaces, static allocations and typed pointers."""

from __future__ import annotations

import enum
import re
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import attrs

from catlass_py._support.source import SourceLine
from catlass_py._support.validate import one_of
from catlass_py.device.arch import KIB, Ascend950
from catlass_py.tla.values.layouts import as_index
from catlass_py.tla.values.numeric import Numeric

if TYPE_CHECKING:
    from catlass_py.tla.machine.memory import Memory


class AddressSpace(enum.IntEnum):
    """Global memory, or one of the memories on the chip."""

    generic = 0
    gm = 1
    l1 = 2
    l0a = 3
    l0b = 4
    l0c = 5
    ub = 6

    def __str__(self) -> str:
        return self.name


CAPACITY = MappingProxyType(
    {
        AddressSpace.l1: Ascend950.l1_size,
        AddressSpace.l0a: Ascend950.l0a_size,
        AddressSpace.l0b: Ascend950.l0b_size,
        AddressSpace.l0c: Ascend950.l0c_size,
        AddressSpace.ub: 256 * KIB,
    }
)


def as_space(space: Any) -> AddressSpace:
    if isinstance(space, int):
        return AddressSpace(space)
    return AddressSpace[one_of("address space", space, AddressSpace.__members__)]


@attrs.frozen(eq=False)
class Allocation:
    """A buffer on the chip. Every core has it at the same address."""

    space: AddressSpace
    start: int
    stop: int
    line: SourceLine

    def holds(self, address: int) -> bool:
        return self.start <= address < self.stop

    def __str__(self) -> str:
        assigned = re.match(r"(\w+)\s*=", self.line.text)
        name = f" `{assigned[1]}`" if assigned else ""
        place = f"{self.line.filename}:{self.line.lineno}"
        return f"{self.space.name.upper()} buffer{name} (allocated at {place})"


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
