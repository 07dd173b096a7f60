"""Judges the races that the ordering checker finds, and words them for a kernel's author."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple, cast

import attrs
import numpy as np

from catlass_py._support.source import SourceLine
from catlass_py.device.formats import Array
from catlass_py.device.ordering import Access, AccessLog, Operation, Pipe, Race
from catlass_py.device.regions import Region
from catlass_py.errors import HazardError
from catlass_py.tla.machine.memory import GlobalBuffer, Memory
from catlass_py.tla.values.pointers import AddressSpace

if TYPE_CHECKING:
    from catlass_py.tla.machine.launch import Launch

Use = Literal["read", "write", "update"]
Changes = Callable[[], Array]
"""Gives the addresses at which a write alters memory."""


@attrs.define(eq=False)
class Step:
    """An operation of a kernel. `serial` is its place in the program order of its core."""

    name: str
    line: SourceLine
    serial: int = 0
    twins: dict[Pipe, Operation] = attrs.Factory(dict)
    """If others write the very same bytes in no fixed order: the first such write of each pipe."""

    def __str__(self) -> str:
        return f"{self.name} at {self.line}"


def _step(access: Access) -> Step:
    return cast(Step, access.operation.label)


def _hits(addresses: Array, region: Region) -> bool:
    inside = addresses[(addresses >= region.start) & (addresses < region.stop)] - region.start
    return bool(np.any(inside % region.pitch < region.length) if region.rows > 1 else inside.size)


class Watch:
    """Logs the accesses to one address space, and raises for each race that can change a result."""

    def __init__(self, launch: Launch) -> None:
        self.written: list[GlobalBuffer] = []
        self._launch = launch
        self._races: list[Race] = []
        self._log = AccessLog("", self._races.append)

    def record(
        self,
        memory: Memory,
        operation: Operation,
        use: Use,
        regions: Sequence[Region],
        changes: Changes | None = None,
    ) -> None:
        log, base = getattr(self._log, use), memory.base
        for region in regions:
            log(operation, Region(region[0] + base, *region[1:]) if base else region)
        if not self._races:
            return
        # Equal writes come first, as they can excuse the races of reads with them.
        races = sorted(self._races, key=lambda race: not (race.first.writes and race.second.writes))
        self._races.clear()
        changed = None if changes is None else changes() + base
        faults = []
        for race in races:
            if excuse := _excuse(race, memory, changed):
                self._launch.findings.note(*excuse, _step(race.second).line)
            else:
                faults.append(race)
        if faults:
            # Refilling a buffer too early races with its reader and with the fill before. A flag
            # from the reader mends both, and a barrier on the filling pipe only the second.
            across = (race for race in faults if race.first.operation.pipe is not operation.pipe)
            raise race_error(self._launch, memory, next(across, faults[0]))


def _reads_the_same_either_way(race: Race) -> bool:
    """Whether the write only repeats one that the read comes after."""
    if race.first.writes:
        return any(map(race.second.operation.pipe.follows, _step(race.first).twins.values()))
    return bool(_step(race.second).twins)  # The read was checked against the twins when it ran.


def _excuse(race: Race, memory: Memory, changed: Array | None) -> tuple[str, str] | None:
    first, second = _step(race.first), _step(race.second)
    source, target = race.first.operation.pipe, race.second.operation.pipe
    apart = source.core != target.core
    if race.first.writes and race.second.writes:
        assert race.first_region is not None
        equal = changed is not None and not _hits(changed, race.first_region)
        if equal and (apart or source is target):
            pair = {target: race.second.operation, source: race.first.operation}
            first.twins = second.twins = pair | second.twins | first.twins
            return "equal-writes", f"This and {first} write the same bytes in no fixed order."
        if source is target and "fill" in (first.name, second.name):
            return "fill-order", f"Nothing orders this after {first}, unless fill runs in order."
    elif apart and _reads_the_same_either_way(race):
        return "equal-writes", f"This races with {first}, but every writer writes the same bytes."
    elif source.name == "SCALAR" and memory.space is AddressSpace.gm:
        issued_after_the_read = not (apart or race.first.writes) and first.serial < second.serial
        if issued_after_the_read:
            return "scalar-read", f"No flag orders this after {first}, only the order of issue."
    return None


def _mend(first: Access, second: Access) -> str:
    source, target = first.operation.pipe, second.operation.pipe
    if source is target:
        return f"tla.pipe_barrier(tla.arch.{source.name})"
    if source.core == target.core:
        return f"a flag from {source.name} to {target.name}"
    return f"a cross-core flag from {source} to {target}"


def race_error(launch: Launch, memory: Memory, race: Race, mend: str | None = None) -> HazardError:
    first, second = race.first, race.second
    address = race.overlap.start - memory.base
    # Name them in the order that was meant, which need not be the one in which they ran.
    if first.operation.pipe.core == second.operation.pipe.core:
        backwards = _step(first).serial > _step(second).serial
    else:
        backwards = not first.writes and memory.is_fresh(address, address + len(race.overlap))
    if backwards:
        first, second = second, first
    buffer, start = launch.locate(memory, address)
    shared, mend = range(start, start + len(race.overlap)), mend or _mend(first, second)
    accesses = "".join(
        f"\n  {'written' if access.writes else 'read'} on {access.operation.pipe} "
        f"by {_step(access)}"
        for access in (first, second)
    )
    return HazardError(
        f"Race on {buffer}, bytes {shared.start} to {shared.stop}:{accesses}\n"
        f"Nothing orders the two. Put {mend} between them.",
        race=race,
        buffer=buffer,
        overlap=shared,
        lines=(_step(first).line, _step(second).line),
        pipes=(first.operation.pipe.name, second.operation.pipe.name),
        mend=mend,
    )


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
