"""Judges the races that the ordering checker finds, and words them for a kernel's author."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NoReturn, Protocol

import numpy as np

from catlass_py.device.formats import Array
from catlass_py.device.ordering import Access, AccessLog, Operation, Race
from catlass_py.device.regions import Region
from catlass_py.errors import HazardError
from catlass_py.tla.findings import Findings
from catlass_py.tla.machine.backlog import Backlog, Postponed
from catlass_py.tla.machine.ledger import Ledger, Refuse, Use
from catlass_py.tla.machine.spaces import AddressSpace
from catlass_py.tla.machine.steps import Step, is_issued_after, step_of


class Watched(Protocol):
    """What a watch needs to know of a memory."""

    name: str
    space: AddressSpace
    base: int
    size: int

    def contents(self, region: Region) -> bytes: ...

    def is_fresh(self, start: int, stop: int) -> bool: ...


Locate = Callable[[Watched, int], tuple[str, int]]
"""Gives the buffer that holds an address, in words, and the offset within it."""
Changes = Callable[[], Array]
"""Gives the addresses at which a write alters memory."""


def overlap(one: Watched, other: Watched) -> bool:
    """Whether two memories of one address space share a byte."""
    return one.base < other.base + other.size and other.base < one.base + one.size


def _step(access: Access) -> Step:
    return step_of(access.operation)


def _hits(addresses: Array, region: Region) -> bool:
    inside = addresses[(addresses >= region.start) & (addresses < region.stop)] - region.start
    return bool(np.any(inside % region.pitch < region.length) if region.rows > 1 else inside.size)


class Watch:
    """Logs the accesses to one address space, and raises for each race that can change a result.

    If the space is `shared`, so that several cores may write it, their races are judged by value.
    """

    def __init__(self, findings: Findings, locate: Locate, *, shared: bool) -> None:
        self._findings = findings
        self._locate = locate
        self._races: list[Race] = []
        self._log = AccessLog("", self._races.append)
        self.ledger = Ledger(self._log.overlapping) if shared else None
        self._logged: set[Watched] = set()
        self._backlogs: dict[Watched, Backlog] = {}

    def postpone(self, memory: Watched, access: Postponed) -> bool:
        """Keep an access aside if it meets no other, and say whether that was so."""
        others = (*self._logged, *(each for each in self._backlogs if each is not memory))
        if any(overlap(memory, other) for other in others):
            return False
        if memory not in self._backlogs:
            self._backlogs[memory] = Backlog(memory.size)
        return self._backlogs[memory].add(access)

    def _catch_up(self, reached: Watched) -> None:
        """Log what was kept aside, before the first access that may meet it."""
        self._logged.add(reached)
        for memory in [each for each in self._backlogs if overlap(each, reached)]:
            self._logged.add(memory)
            for operation, clock, use, regions, contents in self._backlogs.pop(memory).accesses:
                for own, data in zip(regions, contents, strict=True):
                    region = Region(own.start + memory.base, *own[1:])
                    getattr(self._log, use)(operation, region)
                    if self.ledger is not None:
                        stored = data if use == "write" else None
                        self.ledger.enter(operation, use, region, stored, True, clock)

    def record(
        self,
        memory: Watched,
        operation: Operation,
        use: Use,
        regions: Sequence[Region],
        contents: Sequence[bytes] | None = None,
        *,
        steady: bool = True,
    ) -> None:
        """An access. `contents` has each region's bytes, unless the memory holds them now."""
        self.check_order(memory, operation, use, regions)
        self.check_values(memory, operation, use, regions, contents, steady=steady)

    def check_order(
        self,
        memory: Watched,
        operation: Operation,
        use: Use,
        regions: Sequence[Region],
        changes: Changes | None = None,
    ) -> None:
        if memory not in self._logged:
            self._catch_up(memory)
        log, base = getattr(self._log, use), memory.base
        for region in regions:
            log(operation, Region(region[0] + base, *region[1:]) if base else region)
        if not self._races:
            return
        faults = [race for race in self._races if not self._excuse(race, memory, changes)]
        self._races.clear()
        if faults:
            # Refilling a buffer too early races with its reader and with the fill before. A flag
            # from the reader mends both, and a barrier on the filling pipe only the second.
            across = (race for race in faults if race.first.operation.pipe is not operation.pipe)
            raise race_error(self._locate, memory, next(across, faults[0]))

    def check_values(
        self,
        memory: Watched,
        operation: Operation,
        use: Use,
        regions: Sequence[Region],
        contents: Sequence[bytes] | None = None,
        *,
        steady: bool = True,
    ) -> None:
        if (ledger := self.ledger) is None:
            return
        for index, own in enumerate(regions):
            if not own.length:
                continue
            region, data = Region(own.start + memory.base, *own[1:]), None
            if use == "write" or (use == "read" and steady and ledger.is_written(region)):
                data = memory.contents(own) if contents is None else contents[index]
            if ledger.is_contested:
                ledger.judge(operation, use, region, data, steady, self._refusal(memory))
            ledger.enter(operation, use, region, data, steady)

    def _refusal(self, memory: Watched) -> Refuse:
        def refuse(race: Race, too_early: bool) -> NoReturn:
            raise race_error(self._locate, memory, race, too_early=too_early)

        return refuse

    def _excuse(self, race: Race, memory: Watched, changes: Changes | None) -> bool:
        """Note a race that is harmless or that the ledger will judge, and say whether it is one."""
        first, second = _step(race.first), _step(race.second)
        source, target = race.first.operation.pipe, race.second.operation.pipe
        assert race.first_region is not None
        if source.core != target.core and self.ledger is not None:
            self.ledger.contest(race.first_region, self._refusal(memory))
            note = "equal-writes", f"Only equal values keep this from racing with {first}."
        elif source is target and changes and not _hits(changes() + memory.base, race.first_region):
            note = "equal-writes", f"This and {first} write the same bytes in no fixed order."
        elif source is target and "fill" in (first.name, second.name):
            note = "fill-order", f"Nothing orders this after {first}, unless fill runs in order."
        elif memory.space is AddressSpace.gm and is_issued_after(race.first, race.second.operation):
            note = "scalar-read", f"No flag orders this after {first}, only the order of issue."
        else:
            return False
        self._findings.note(*note, second.line)
        return True


def _mend(first: Access, second: Access) -> str:
    source, target = first.operation.pipe, second.operation.pipe
    if source is target:
        return f"tla.pipe_barrier(tla.arch.{source.name})"
    if source.core == target.core:
        return f"a flag from {source.name} to {target.name}"
    return f"a cross-core flag from {source} to {target}"


def race_error(
    locate: Locate, memory: Watched, race: Race, mend: str | None = None, *, too_early: bool = False
) -> HazardError:
    first, second = race.first, race.second
    address = race.overlap.start - memory.base
    # Name them in the order that was meant, which need not be the one in which they ran.
    if first.operation.pipe.core == second.operation.pipe.core:
        backwards = _step(first).serial > _step(second).serial
    else:
        is_fresh = memory.is_fresh(address, address + len(race.overlap))
        backwards = too_early or (not first.writes and is_fresh)
    if backwards:
        first, second = second, first
    buffer, start = locate(memory, address)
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
