"""Memories as real bytes, each with a record of the bytes that were never written."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from catlass_py.device.allocator import POISON
from catlass_py.device.formats import Array
from catlass_py.device.regions import Region
from catlass_py.errors import ArgumentError, HazardError
from catlass_py.tla.machine.hazards import Watch
from catlass_py.tla.machine.spaces import CAPACITY, AddressSpace
from catlass_py.tla.machine.steps import Step

UNSET = 0xFF
"""In a memory's `unset` plane, marks a byte that no written data has reached."""


class Memory:
    """One on-chip memory of one core, or one buffer in GM."""

    def __init__(
        self, name: str, space: AddressSpace, data: bytearray | Array, watch: Watch | None
    ) -> None:
        self.name = name
        self.space = space
        self.raw = memoryview(data)  # type: ignore[arg-type]
        self.size = len(data)
        self.unset: bytearray | None = None
        self.watch = watch
        self.base = 0
        """Where byte 0 lies among the addresses that `watch` sees."""

    def prepare_write(self) -> None:
        """Called before every write that could reach a caller's array."""

    def has_unset(self, start: int, stop: int) -> bool:
        return self.unset is not None and self.unset.find(UNSET, start, stop) >= 0

    def is_fresh(self, start: int, stop: int) -> bool:
        """Whether no written data has reached any of these bytes."""
        return self.unset is not None and self.unset.count(UNSET, start, stop) == stop - start

    def contents(self, region: Region) -> bytes:
        start, length, rows, pitch = region
        return np.ndarray((rows, length), np.uint8, self.raw, start, (pitch, 1)).tobytes()

    def unset_plane(self) -> bytearray:
        if self.unset is None:
            self.unset = bytearray(self.size)
        return self.unset

    def count_unset(self, regions: Sequence[Region]) -> int:
        plane = self.unset_plane()
        return sum(
            int(np.count_nonzero(np.ndarray((rows, length), np.uint8, plane, start, (pitch, 1))))
            for start, length, rows, pitch in regions
        )


class ChipMemory(Memory):
    unset: bytearray

    def __init__(self, space: AddressSpace, core: str, watch: Watch | None) -> None:
        size = CAPACITY[space]
        super().__init__(core, space, bytearray([POISON]) * size, watch)
        self.unset = bytearray([UNSET]) * size


class GlobalBuffer(Memory):
    """A caller's array. Buffers share one watch, since two of them may overlap.

    If it is watched, its first write keeps a copy for `restore` and enters it in `written`.
    """

    def __init__(
        self, name: str, data: Array, watch: Watch | None, written: list[GlobalBuffer]
    ) -> None:
        super().__init__(name, AddressSpace.gm, data, watch)
        self.base = data.ctypes.data
        self._data = data
        self._written = written
        self._before: Array | None = None

    def prepare_write(self) -> None:
        if self.raw.readonly:
            raise ArgumentError(f"The kernel writes {self.name}, which is read-only; pass a copy.")
        if self._before is None and self.watch is not None:
            self._before = self._data.copy()
            self._written.append(self)

    def restore(self) -> None:
        """Take back what a failed launch wrote."""
        if self._before is not None:
            self._data[:] = self._before


class Leak(NamedTuple):
    """A write to GM that held never-written data. A later write may still cover it."""

    step: Step
    memory: Memory
    regions: Sequence[Region]

    def error(self) -> HazardError | None:
        count = self.memory.count_unset(self.regions)
        if not count:
            return None
        total = sum(region.length * region.rows for region in self.regions)
        return HazardError(
            f"Never-written data reaches {self.memory.name}: {count} of the {total} bytes from "
            f"{self.step} stem from on-chip memory that nothing wrote. "
            "Write it first, or copy less.",
            buffer=self.memory.name,
            lines=(self.step.line,),
            count=count,
        )
