"""Decides by values whether unordered accesses of several cores can change a result.

Kernels often run the same stores on every core. That is harmless as long as each read could see
only one value, and only one value can be left at the end.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple, NoReturn

import attrs
import numpy as np

from catlass_py.device.formats import Array
from catlass_py.device.ordering import Access, Clock, Operation, Pipe, Race
from catlass_py.device.regions import Region
from catlass_py.tla.machine.steps import is_issued_after

Use = Literal["read", "write", "update"]
Refuse = Callable[[Race, bool], NoReturn]
"""Raises for a race. The flag says that its first access is a read that came too early."""


class _Event(NamedTuple):
    operation: Operation
    clock: Clock
    """What was finished once it was."""


@attrs.define(eq=False)
class _Trail:
    """What matters of all the reads, writes or atomic updates of one region by one pipe."""

    region: Region
    use: Use
    data: bytes | None
    """What the last access read or wrote. None is equal to nothing."""
    last: _Event
    since: _Event
    """The first of the latest accesses with that data."""
    other: Operation | None
    """The last access that had other data."""
    serial: int
    written: Array | None = None
    """Of a read, once it is needed: the bytes that were surely written before `since`."""

    def race(self, region: Region, second: Access, first: Operation | None = None) -> Race:
        overlap = self.region.first_overlap(region)
        assert overlap is not None
        access = Access(first or self.last.operation, self.use != "read")
        return Race("", overlap, access, second)


def _knows(clock: Clock, operation: Operation) -> bool:
    return clock.get(operation.pipe, 0) >= operation.number


def _shared(region: Region, other: Region) -> tuple[slice | Array, slice | Array]:
    """Where the bytes that both have lie in the data of each."""
    if region == other:
        return slice(None), slice(None)
    if region.length * region.rows > other.length * other.rows:
        return _shared(other, region)[::-1]
    starts = region.start - other.start + region.pitch * np.arange(region.rows)
    row, column = np.divmod(np.add.outer(starts, range(region.length)), other.pitch or other.length)
    inside = (row >= 0) & (row < other.rows) & (column < other.length)
    return np.flatnonzero(inside), (row * other.length + column)[inside]


def _bytes_at(data: bytes, places: slice | Array) -> Array:
    return np.frombuffer(data, np.uint8)[places]


class Ledger:
    """Keeps a trail of each pipe's accesses, and judges them once `contest` has been called.

    `overlapping` gives the regions in use that share a byte with a region.
    """

    def __init__(self, overlapping: Callable[[Region], Sequence[Region]]) -> None:
        self._overlapping = overlapping
        self._reads: dict[Region, dict[tuple[Pipe, Use], _Trail]] = {}
        self._writes: dict[Region, dict[tuple[Pipe, Use], _Trail]] = {}
        self._contested: dict[Region, Refuse] = {}
        self._serials = itertools.count()

    def contest(self, region: Region, refuse: Refuse) -> None:
        """Say that two cores reach some of these bytes in no fixed order."""
        self._contested[region] = refuse

    @property
    def is_contested(self) -> bool:
        """Until then every access is ordered, and there is nothing to judge."""
        return bool(self._contested)

    def is_written(self, region: Region) -> bool:
        return any(each in self._writes for each in self._overlapping(region))

    def enter(
        self,
        operation: Operation,
        use: Use,
        region: Region,
        data: bytes | None,
        steady: bool,
        clock: Clock | None = None,
    ) -> None:
        """Add an access. One that is not `steady` also met other data on its way.

        One that is entered late comes with the `clock` that its pipe had then.
        """
        trails = (self._reads if use == "read" else self._writes).setdefault(region, {})
        is_blank = use == "read" and data is None
        event = _Event(operation, {} if is_blank else clock or operation.pipe.release())
        trail = _Trail(region, use, data, event, event, None, next(self._serials))
        if not steady:
            trail.other = operation
        elif (old := trails.get((operation.pipe, use))) is not None:
            if data is not None and data == old.data:
                trail.since, trail.other, trail.written = old.since, old.other, old.written
            else:
                trail.other = old.last.operation
        trails[operation.pipe, use] = trail

    def judge(
        self,
        operation: Operation,
        use: Use,
        region: Region,
        data: bytes | None,
        steady: bool,
        refuse: Refuse,
    ) -> None:
        """Refuse an access, not yet entered, that makes some read depend on timing."""
        access, clock = Access(operation, use != "read"), operation.pipe.release()
        if use != "read":
            for read in self._near(self._reads, region):
                last = read.last.operation
                if not (_knows(clock, last) or is_issued_after(Access(last, False), operation)):
                    self._check_late_write(read, region, data if steady else None, access, refuse)
        writes = self._near(self._writes, region)
        if use == "read" and steady and _all_repeat(writes, region, data, clock):
            return
        loose = [
            each
            for each in writes
            if not _knows(clock, each.last.operation) and not use == each.use == "update"
        ]
        for each in loose:
            if "update" in (use, each.use) or (use == "read" and not steady):
                refuse(each.race(region, access), False)
        if use != "write":
            written = _written_before(region, writes, clock)
            for each in loose:
                if not written[_shared(region, each.region)[0]].all():
                    refuse(each.race(region, access), False)
            _check_agreement(region, writes, access, refuse)

    def close(self) -> None:
        """Refuse contested bytes whose last value depends on timing."""
        for region, refuse in self._contested.items():
            _check_agreement(region, self._near(self._writes, region), None, refuse)

    def _near(
        self, trails: dict[Region, dict[tuple[Pipe, Use], _Trail]], region: Region
    ) -> list[_Trail]:
        return [t for each in self._overlapping(region) for t in trails.get(each, {}).values()]

    def _check_late_write(
        self, read: _Trail, region: Region, data: bytes | None, write: Access, refuse: Refuse
    ) -> None:
        """A write that may come before `read` must only repeat one that surely does."""
        here, there = _shared(region, read.region)
        if read.data is None:
            refuse(read.race(region, write), read.other is not read.last.operation)
        if read.other is not None and not write.operation.pipe.follows(read.other):
            refuse(read.race(region, write, read.other), False)
        if data is None or _bytes_at(data, here).tobytes() != _bytes_at(read.data, there).tobytes():
            refuse(read.race(region, write), False)
        if read.written is None:
            writes = self._near(self._writes, read.region)
            read.written = _written_before(read.region, writes, read.since.clock)
        if not read.written[there].all():
            refuse(read.race(region, write), True)


def _all_repeat(writes: Sequence[_Trail], region: Region, data: bytes | None, clock: Clock) -> bool:
    """A quick answer for the usual case, in which every core has made the reader's own store."""
    same = all(t.region == region and t.data == data and t.other is None for t in writes)
    return same and any(_knows(clock, each.since.operation) for each in writes)


def _written_before(region: Region, writes: Sequence[_Trail], clock: Clock) -> Array:
    """Which bytes were surely written by then. The others may still hold the caller's data."""
    written = np.zeros(region.length * region.rows, bool)
    for each in writes:
        if _knows(clock, each.other or each.since.operation):
            written[_shared(region, each.region)[0]] = True
    return written


def _check_agreement(
    region: Region, writes: Sequence[_Trail], reader: Access | None, refuse: Refuse
) -> None:
    """Every write that a reader might see must hold the same bytes. None reads after the end."""
    clock = None if reader is None else reader.operation.pipe.release()
    # Updates commute, and the first of them has checked what it builds on.
    is_update = reader is not None and reader.writes

    def precedes(operation: Operation) -> bool:
        return clock is None or _knows(clock, operation)

    def covering(operation: Operation, own: _Trail) -> Iterator[_Trail]:
        """The writes that come after `operation` and before the reader."""
        for each in itertools.chain([own], writes):
            if (is_update and each.use == "update") or any(
                (event.operation is not operation)
                and precedes(event.operation)
                and _knows(event.clock, operation)
                for event in (each.since, each.last)
            ):
                yield each

    plain = [(t, t.data, *_shared(region, t.region)) for t in writes if t.data is not None]
    size = region.length * region.rows
    newest, author = np.zeros(size, np.uint8), np.zeros(size, np.intp)
    plain.sort(key=lambda entry: entry[0].serial)
    for index, (_, data, here, there) in enumerate(plain):
        newest[here], author[here] = _bytes_at(data, there), index
    for trail, data, here, there in plain:
        differs = _bytes_at(data, there) != newest[here]
        doubts = [(trail.last.operation, differs)] if differs.any() else []
        if trail.other is not None and not precedes(trail.since.operation):
            doubts.append((trail.other, np.ones_like(differs)))
        for operation, wrong in doubts:
            visible = np.zeros(size, bool)
            visible[here] = wrong
            for each in covering(operation, trail):
                visible[_shared(region, each.region)[0]] = False
                if not visible.any():
                    break
            else:
                rival = plain[author[visible.argmax()]][0]
                for each in (trail, rival):
                    if reader is not None and not precedes(each.last.operation):
                        first = None if precedes(operation) or each is rival else operation
                        refuse(each.race(region, reader, first), False)
                refuse(trail.race(rival.region, Access(rival.last.operation, True)), False)
