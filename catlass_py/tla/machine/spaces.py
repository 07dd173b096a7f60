"""Address spaces, their sizes, and the static allocations in them."""

from __future__ import annotations

import enum
import re
from types import MappingProxyType

import attrs

from catlass_py._support.source import SourceLine
from catlass_py.device.arch import KIB, Ascend950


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
