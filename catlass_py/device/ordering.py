"""Happens-before over pipes, flags and byte ranges. It knows nothing of kernels.

Call it in any order in which the work could really run: a wait after the set that it consumes.
Two accesses race when they share a byte, one of them writes, and no chain of flags and barriers
leads from the first to the second.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple, NoReturn, TypeAlias

import attrs

from catlass_py.device.regions import Region, RegionIndex
from catlass_py.errors import DeadlockError, HazardError

Clock: TypeAlias = Mapping["Pipe", int]
"""For each pipe, how many of its operations are known to be finished."""


class Pipe:
    """A queue of operations that start in order but may overlap, unless it is `in_order`."""

    __slots__ = ("_finished", "_issued", "core", "in_order", "name")

    def __init__(self, name: str, core: str = "", *, in_order: bool = False) -> None:
        self.name = name
        self.core = core
        self.in_order = in_order
        self._issued = 0
        self._finished: dict[Pipe, int] = {}

    def begin(self, label: object) -> Operation:
        """Start an operation. `str(label)` describes it in a report."""
        if self.in_order:
            self.barrier()
        self._issued += 1
        return Operation(self, self._issued, label)

    def barrier(self) -> None:
        """Hold later operations of this pipe until its earlier ones are finished."""
        self._finished[self] = self._issued

    def release(self) -> Clock:
        """What is finished when a signal issued now fires."""
        return {**self._finished, self: self._issued}

    def acquire(self, clock: Clock) -> None:
        """Hold later operations of this pipe until the signal that gave `clock` fires."""
        finished = self._finished
        for pipe, count in clock.items():
            if finished.get(pipe, 0) < count:
                finished[pipe] = count

    def follows(self, operation: Operation) -> bool:
        """Whether `operation` is finished before this pipe's current one starts."""
        return self._finished.get(operation.pipe, 0) >= operation.number

    def __str__(self) -> str:
        return f"{self.name} of {self.core}" if self.core else self.name


def join(pipes: Iterable[Pipe]) -> None:
    """A barrier across pipes: what any of them does next follows all that they did before."""
    pipes = list(pipes)
    meeting = Pipe("barrier")
    for pipe in pipes:
        meeting.acquire(pipe.release())
    for pipe in pipes:
        pipe.acquire(meeting._finished)


class Flag:
    """A counter of signals: a set adds one, and a wait takes the oldest."""

    __slots__ = ("_signals", "name")

    def __init__(self, name: str) -> None:
        self.name = name
        self._signals: deque[Clock] = deque()

    @property
    def pending(self) -> int:
        """Sets that no wait has consumed."""
        return len(self._signals)

    def set(self, source: Pipe) -> None:
        self._signals.append(source.release())

    def wait(self, target: Pipe) -> None:
        if not self._signals:
            raise DeadlockError(
                f"{target} waits for the flag {self.name}, which nothing sets.",
                flag=self.name,
                pipe=target.name,
            )
        target.acquire(self._signals.popleft())


class Operation(NamedTuple):
    pipe: Pipe
    number: int
    label: object


class Access(NamedTuple):
    operation: Operation
    writes: bool

    def __str__(self) -> str:
        verb = "writes" if self.writes else "reads"
        return f"{self.operation.label} {verb} on {self.operation.pipe}"


@attrs.frozen
class Race:
    """Two conflicting accesses that nothing orders. `overlap` is the first run of shared bytes."""

    memory: str
    overlap: range
    first: Access
    second: Access
    first_region: Region | None = None
    """Every byte that the first access touched."""

    @property
    def mend(self) -> str:
        source, target = self.first.operation.pipe, self.second.operation.pipe
        if source is target:
            return f"a barrier on {source.name}"
        if source.core == target.core:
            return f"a {source.name}_{target.name} flag"
        return f"a cross-core flag from {source} to {target}"

    def __str__(self) -> str:
        return (
            f"Race on {self.memory}, bytes {self.overlap.start} to {self.overlap.stop}: "
            f"{self.first}, and {self.second}, in no fixed order. Put {self.mend} between them."
        )


def raise_race(race: Race) -> NoReturn:
    raise HazardError(str(race), race=race)


class _History:
    """The accesses to one exact region that can still race: its last write and later reads."""

    __slots__ = ("neighbours", "reads", "region", "updates", "write")

    def __init__(self, region: Region) -> None:
        self.region = region
        self.write: Operation | None = None
        self.reads: dict[Pipe, Operation] = {}
        self.updates: dict[Pipe, Operation] = {}
        self.neighbours = [self]


class AccessLog:
    """Watches one memory. An access costs as much as the regions it overlaps, however long the run.

    `on_race` may return instead of raising, to excuse a race.
    """

    def __init__(self, memory: str, on_race: Callable[[Race], None] = raise_race) -> None:
        self.memory = memory
        self._on_race = on_race
        self._histories: dict[Region, _History] = {}
        self._index = RegionIndex()

    def read(self, operation: Operation, region: Region) -> None:
        if region.length:
            history = self._histories.get(region) or self._open(region)
            for other in history.neighbours:
                if other.write is not None and not _ordered(other.write, operation):
                    self._report(other, Access(other.write, True), region, Access(operation, False))
                if other.updates:
                    self._check_updates(other, region, Access(operation, False))
            history.reads[operation.pipe] = operation

    def write(self, operation: Operation, region: Region) -> None:
        if region.length:
            history = self._check_write(operation, region, atomic=False)
            history.write = operation
            history.reads.clear()
            history.updates.clear()

    def update(self, operation: Operation, region: Region) -> None:
        """An atomic update. It conflicts with reads and writes, but not with other updates."""
        if region.length:
            self._check_write(operation, region, atomic=True).updates[operation.pipe] = operation

    def overlapping(self, region: Region) -> list[Region]:
        """The regions accessed so far that share a byte with one of them, itself included."""
        return [each.region for each in self._histories[region].neighbours]

    def _check_write(self, operation: Operation, region: Region, *, atomic: bool) -> _History:
        history = self._histories.get(region) or self._open(region)
        for other in history.neighbours:
            for read in other.reads.values():
                if not _ordered(read, operation):
                    self._report(other, Access(read, False), region, Access(operation, True))
            if other.write is not None and not _ordered(other.write, operation):
                self._report(other, Access(other.write, True), region, Access(operation, True))
            if other.updates and not atomic:
                self._check_updates(other, region, Access(operation, True))
        return history

    def _check_updates(self, earlier: _History, region: Region, access: Access) -> None:
        for update in earlier.updates.values():
            if not _ordered(update, access.operation):
                self._report(earlier, Access(update, True), region, access)

    def _open(self, region: Region) -> _History:
        history = self._histories[region] = _History(region)
        for known in self._index.overlapping(region):
            history.neighbours.append(self._histories[known])
            self._histories[known].neighbours.append(history)
        self._index.add(region)
        return history

    def _report(self, earlier: _History, first: Access, region: Region, second: Access) -> None:
        overlap = earlier.region.first_overlap(region)
        assert overlap is not None
        self._on_race(Race(self.memory, overlap, first, second, earlier.region))


def _ordered(earlier: Operation, later: Operation) -> bool:
    return earlier is later or later.pipe.follows(earlier)
