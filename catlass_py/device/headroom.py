"""What instructions demand of UB beyond their operands: scratch, reserved bytes, whole counts."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

import attrs

from catlass_py._support.integers import round_down, round_up
from catlass_py.device.arch import Arch
from catlass_py.device.cube import BLOCK_BYTES
from catlass_py.device.formats import DType
from catlass_py.device.instruction import Instruction, Scratch

SCRATCH, RESERVED = "scratch", "reserved"


class Use(NamedTuple):
    """An instruction on one type."""

    instruction: Instruction
    dtype: DType


class Area(NamedTuple):
    """Bytes of UB that no buffer may take: `SCRATCH`, or `RESERVED` at the very end."""

    kind: str
    users: str
    offset: int
    nbytes: int

    def __str__(self) -> str:
        return f"{self.kind} for {self.users}"


@attrs.frozen
class Headroom:
    """The demands of some instructions on one chip. They run in turn, so they share one scratch."""

    arch: Arch
    uses: frozenset[Use]
    """Those that demand anything."""

    @classmethod
    def of(cls, uses: Iterable[Use], arch: Arch) -> Headroom:
        def demands(use: Use) -> bool:
            row = use.instruction
            has_area = (arch.family, use.dtype) in row.scratch or arch.family in row.reserves
            return has_area or row.count_bytes > BLOCK_BYTES

        return cls(arch, frozenset(filter(demands, uses)))

    @property
    def count_multiple(self) -> int:
        """In lanes."""
        return math.lcm(*(row.count_multiple(dtype) for row, dtype in self.uses))

    @property
    def count_bytes(self) -> int:
        return math.lcm(*(row.count_bytes for row, _ in self.uses))

    @property
    def counters(self) -> str:
        """The instructions that demand whole counts."""
        return _names(row for row, _ in self.uses if row.count_bytes > 1)

    def room(self, limit: int, lanes: int, *, one_pass: bool = False) -> int:
        """Where buffers must end, by `limit`, so that the scratch serves `lanes`."""
        scratch = self._scratch_size(lanes, one_pass)
        top = min(limit, self.arch.ub_size - max(self._reserves().values(), default=0))
        return round_down(top, BLOCK_BYTES) - scratch if scratch else top

    def areas(self, limit: int, lanes: int, end: int) -> tuple[Area, ...]:
        """From the lowest. Scratch shrinks toward its least where buffers reach up to `end`."""
        areas = []
        if scratches := self._scratches():
            latest = self.room(limit, lanes)
            top = latest + self._scratch_size(lanes, one_pass=False)
            start = min(max(self.room(limit, lanes, one_pass=True), end), latest)
            areas.append(Area(SCRATCH, _names(row for row, _ in scratches), start, top - start))
        if reserves := self._reserves():
            size = max(reserves.values())
            areas.append(Area(RESERVED, _names(reserves), self.arch.ub_size - size, size))
        return tuple(areas)

    def _scratch_size(self, lanes: int, one_pass: bool) -> int:
        sizes = (
            max(least, per_lane * lanes if one_pass or not loops else 0)
            for least, per_lane, loops in self._scratches().values()
        )
        return round_up(max(sizes, default=0), BLOCK_BYTES)

    def _scratches(self) -> dict[Use, Scratch]:
        found = {
            use: use.instruction.scratch.get((self.arch.family, use.dtype)) for use in self.uses
        }
        return {use: scratch for use, scratch in found.items() if scratch}

    def _reserves(self) -> dict[Instruction, int]:
        family = self.arch.family
        return {row: row.reserves[family] for row, _ in self.uses if family in row.reserves}


def _names(instructions: Iterable[Instruction]) -> str:
    return ", ".join(sorted({each.cpp_name for each in instructions}))
