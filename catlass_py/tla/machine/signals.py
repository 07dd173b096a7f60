"""What cores and pipes wait for: flags, cross-core barriers and the handshake on L0C."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Protocol

from catlass_py.device.ordering import Clock, Flag, Pipe
from catlass_py.device.regions import Region

_FRACTAL_BYTES = 1024


class Signal(Protocol):
    """Something that a pipe can wait for once `pending` is not zero."""

    @property
    def pending(self) -> int: ...

    def set(self, source: Pipe) -> None: ...

    def wait(self, target: Pipe) -> None: ...


class Flags(dict[tuple[str, object], Flag]):
    """Flags by name and channel, made when first named."""

    def __missing__(self, key: tuple[str, object]) -> Flag:
        flag = self[key] = Flag(key[0])
        return flag


class Barrier:
    """Rounds in which `size` cores meet: a core's n-th wait needs the n-th set of every one."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.seats: list[Seat] = []
        self.meetings: list[Pipe] = []
        self.arrivals: Counter[int] = Counter()


class Seat:
    """One core's place at a barrier."""

    def __init__(self, barrier: Barrier) -> None:
        self._barrier = barrier
        self._sets = self._waits = 0
        barrier.seats.append(self)
        self.peers = barrier.seats

    @property
    def pending(self) -> int:
        return self._barrier.arrivals[self._waits] == self._barrier.size

    @property
    def is_left_set(self) -> bool:
        """Whether this core has yet to wait for a round that some core has joined."""
        return self._waits < len(self._barrier.meetings)

    def set(self, source: Pipe) -> None:
        barrier = self._barrier
        if self._sets == len(barrier.meetings):
            barrier.meetings.append(Pipe("barrier"))
        barrier.meetings[self._sets].acquire(source.release())
        barrier.arrivals[self._sets] += 1
        self._sets += 1

    def wait(self, target: Pipe) -> None:
        target.acquire(self._barrier.meetings[self._waits].release())
        self._waits += 1


def fractals(regions: Iterable[Region]) -> int:
    """The 16 × 16 fractals of L0C that the regions touch, one bit each."""
    touched = 0
    for start, length, rows, pitch in regions:
        for row in range(rows):
            first = (start + row * pitch) // _FRACTAL_BYTES
            last = (start + row * pitch + length - 1) // _FRACTAL_BYTES
            touched |= (2 << last) - (1 << first)
    return touched


class Handshake:
    """The unit flags of one L0C: the last step of an mmad raises them, and a copy lowers them."""

    def __init__(self) -> None:
        self.raised = 0
        self.copies_issued = 0
        self._copies_done = 0
        self._filled: dict[int, Clock] = {}
        self._freed: dict[int, Clock] = {}

    def can_fill(self, area: int, earlier_copies: int) -> bool:
        return not self.raised & area or self._copies_done >= earlier_copies

    def can_drain(self, area: int) -> bool:
        return self.raised & area == area

    def before_fill(self, area: int, pipe: Pipe) -> None:
        _acquire(self._freed, area, pipe)

    def before_drain(self, area: int, pipe: Pipe) -> None:
        _acquire(self._filled, area, pipe)

    def filled(self, area: int, pipe: Pipe) -> None:
        self.raised |= area
        self._filled[area] = pipe.release()

    def drained(self, area: int, pipe: Pipe) -> None:
        self.raised &= ~area
        self._freed[area] = pipe.release()
        self._copies_done += 1


def _acquire(clocks: dict[int, Clock], area: int, pipe: Pipe) -> None:
    for other, clock in clocks.items():
        if other & area:
            pipe.acquire(clock)
