"""The accesses of one `vec.func`, gathered by source line and logged together when it ends."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable, Iterable
from types import FrameType
from typing import NamedTuple

import attrs

from catlass_py._support.source import SourceLine
from catlass_py.device.ordering import Access, Operation, Pipe, Race
from catlass_py.device.regions import Region
from catlass_py.tla.machine.backlog import Postponed
from catlass_py.tla.machine.core import Core
from catlass_py.tla.machine.hazards import race_error
from catlass_py.tla.machine.ledger import Use
from catlass_py.tla.machine.memory import Memory
from catlass_py.tla.machine.spaces import AddressSpace, Allocation
from catlass_py.tla.machine.steps import Step

Span = tuple[int, int]
Triple = tuple[int, int, int]
_Place = tuple[AddressSpace, int]
"""An address that is the same through every GM tensor that covers it."""
_USES: tuple[Use, Use] = ("read", "write")


@attrs.define(eq=False)
class Site:
    """One load or store in the source, and all the bytes that it has touched."""

    step: Step
    memory: Memory
    writes: bool
    spans: set[Span] = attrs.Factory(set)
    steady: bool = True
    """In GM: whether the data that it moved is the data that the function leaves there."""


def _runs(spans: Iterable[Span]) -> list[Span]:
    runs: list[Span] = []
    for start, stop in sorted(spans):
        if runs and start <= runs[-1][1]:
            runs[-1] = (runs[-1][0], max(stop, runs[-1][1]))
        else:
            runs.append((start, stop))
    return runs


def as_regions(spans: Iterable[Span]) -> list[Region]:
    """The same bytes in few regions: spans that touch become a run, and even runs a grid."""
    regions: list[Region] = []
    for start, stop in _runs(spans):
        if regions and regions[-1].length == stop - start:
            first, length, rows, pitch = regions[-1]
            if rows == 1 or start == first + rows * pitch:
                regions[-1] = Region(first, length, rows + 1, pitch or start - first)
                continue
        regions.append(Region(start, stop - start))
    return regions


class VectorFunction:
    def __init__(self, core: Core, serial: int) -> None:
        self.core = core
        self.ub = core.block.memory(AddressSpace.ub, core.sub_block)
        self.unfenced: deque[Span] = deque(maxlen=64)
        """The latest vector stores since the last `local_mem_bar`."""
        self._serial = serial
        self._sites: dict[tuple[int, int, Memory], Site] = {}
        self._in_gm: dict[int, tuple[bytes, bool, set[Site]]] = {}
        """By address: the latest data, whether it was stored here, and the sites that moved it."""

    def site(self, frame: FrameType, memory: Memory, writes: bool) -> Site:
        code, place = frame.f_code, frame.f_lasti
        # Once Python has specialised an instruction, it may point into the zeros that follow it.
        while not code.co_code[place]:
            place -= 2
        key = (id(code), place, memory)
        site = self._sites.get(key)
        if site is None:
            step = Step("store" if writes else "load", SourceLine.of(frame), self._serial)
            site = self._sites[key] = Site(step, memory, writes)
        return site

    def scalar_access(self, site: Site, start: int, data: bytes) -> None:
        self._add(site, start, data)
        loads_ub = not site.writes and site.memory is self.ub
        if loads_ub and any(low <= start < high for low, high in self.unfenced):
            self.unfenced.clear()
            message = "This reads a vector store with no local_mem_bar in between."
            self.core.launch.findings.note("local-barrier", message)

    def _add(self, site: Site, start: int, data: bytes) -> None:
        site.spans.add((start, start + len(data)))
        if site.memory is self.ub:
            return
        address = site.memory.base + start
        latest, stored, sites = self._in_gm.get(address) or (data, False, set())
        # Sites are logged in no order of time, so a store must not seem to precede such a load.
        if latest != data or (site.writes and not stored):
            while sites:
                sites.pop().steady = False
        sites.add(site)
        self._in_gm[address] = data, stored or site.writes, sites

    def allocations(self) -> list[Allocation]:
        """The UB buffers that the function has touched."""
        runs = (_runs(site.spans) for site in self._sites.values() if site.memory is self.ub)
        spans = _runs(itertools.chain.from_iterable(runs))
        launch = self.core.launch
        return [
            buffer
            for buffer in (*launch.allocations, launch.dynamic_ub)
            if buffer is not None and buffer.space is AddressSpace.ub
            if any(start < buffer.stop and buffer.start < stop for start, stop in spans)
        ]

    def finish(self) -> Callable[[Pipe], None]:
        """Call it once the body has run. It gives the action that logs the accesses on a pipe."""
        records = []
        for site in self._sites.values():
            memory, regions = site.memory, as_regions(site.spans)
            contents = (
                [memory.contents(each) for each in regions] if memory is not self.ub else None
            )
            records.append((site, regions, contents))

        def commit(pipe: Pipe) -> None:
            for site, regions, contents in records:
                if (watch := site.memory.watch) is not None:
                    operation, use = pipe.begin(site.step), _USES[site.writes]
                    if contents is not None and site.steady:
                        access = Postponed(operation, pipe.release(), use, regions, contents)
                        if watch.postpone(site.memory, access):
                            continue
                    watch.record(site.memory, operation, use, regions, contents, steady=site.steady)

        return commit


class _Touch(NamedTuple):
    thread: Triple
    site: Site
    data: bytes


class _Witnesses(list[_Touch]):
    """Enough accesses to one address to find one by another thread with other data, if any was."""

    def add(self, touch: _Touch) -> None:
        alike = [(each.thread == touch.thread, each.data == touch.data) for each in self]
        # Two with one thread, or with one value, answer for a third; and of any five, one answers.
        is_new = (True, True) not in alike and len(self) < 5
        if is_new and max(alike.count((True, False)), alike.count((False, True))) < 2:
            self.append(touch)

    def against(self, touch: _Touch) -> _Touch | None:
        return next((t for t in self if t.thread != touch.thread and t.data != touch.data), None)


class _Cell:
    """One address between two barriers, once it has had a second access."""

    def __init__(self, initial: bytes, first: _Touch) -> None:
        self.last_writes: dict[Triple, _Touch] = {}
        self._initial = initial
        self._reads, self._writes = _Witnesses(), _Witnesses()
        self.add(first)

    def add(self, touch: _Touch) -> _Touch | None:
        """Give an earlier access of another thread that races with this one."""
        if touch.site.writes:
            self._writes.add(touch)
            self.last_writes[touch.thread] = touch
            return self._reads.against(touch)
        own = self.last_writes.get(touch.thread)
        alone = _Touch(touch.thread, touch.site, self._initial if own is None else own.data)
        self._reads.add(alone)
        return self._writes.against(alone)


class ThreadFunction(VectorFunction):
    """A SIMT body. Between two barriers nothing orders its threads, so they race wherever their
    order decides what one of them reads, or what is left at the barrier."""

    def __init__(self, core: Core, serial: int, dims: Triple) -> None:
        super().__init__(core, serial)
        self.dims = dims
        self.thread: Triple = (0, 0, 0)
        self.pause: Callable[[], None] = lambda: None
        """Stops the current thread at a barrier that a helper function reaches."""
        self._firsts: dict[_Place, tuple[bytes, Triple, Site, bytes]] = {}
        """For each address, what it held at the last barrier, and the first access since."""
        self._cells: dict[_Place, _Cell] = {}

    def keep_sites(self, sites: list[Site]) -> None:
        """Keep only these, in this order. The order decides which of several races is reported."""
        keys = {site: key for key, site in self._sites.items()}
        self._sites = {keys[site]: site for site in sites}

    def next_phase(self) -> None:
        for (_, start), cell in self._cells.items():
            for first, second in itertools.pairwise(cell.last_writes.values()):
                if first.data != second.data:
                    self._raise(first, second, start)
        self._firsts.clear()
        self._cells.clear()

    def scalar_access(self, site: Site, start: int, data: bytes) -> None:
        self._add(site, start, data)
        key = site.memory.space, site.memory.base + start
        if key not in self._firsts:
            initial = bytes(site.memory.raw[start : start + len(data)]) if site.writes else data
            self._firsts[key] = initial, self.thread, site, data
            return
        if key not in self._cells:
            self._cells[key] = _Cell(self._firsts[key][0], _Touch(*self._firsts[key][1:]))
        touch = _Touch(self.thread, site, data)
        if (rival := self._cells[key].add(touch)) is not None:
            self._raise(rival, touch, key[1])

    def _raise(self, first: _Touch, second: _Touch, start: int) -> None:
        one, other = (
            Access(Operation(Pipe(f"thread {thread}", self.core.name), 0, site.step), site.writes)
            for thread, site, _ in (first, second)
        )
        memory = first.site.memory
        race = Race(memory.name, range(start, start + len(first.data)), one, other)
        raise race_error(self.core.launch.locate, memory, race, "tla.arch.sync_threads()")
