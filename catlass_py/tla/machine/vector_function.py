"""The accesses of one `vec.func`, gathered by source line and logged together when it ends."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable, Iterable
from types import FrameType

import attrs
import numpy as np

from catlass_py._support.source import SourceLine
from catlass_py.device.ordering import Access, Operation, Pipe, Race
from catlass_py.device.regions import Region
from catlass_py.tla.machine.core import Core
from catlass_py.tla.machine.hazards import Step, race_error
from catlass_py.tla.machine.memory import Memory
from catlass_py.tla.values.pointers import AddressSpace, Allocation

Span = tuple[int, int]
Triple = tuple[int, int, int]


@attrs.define(eq=False)
class Site:
    """One load or store in the source, and all the bytes that it has touched."""

    step: Step
    memory: Memory
    writes: bool
    spans: set[Span] = attrs.Factory(set)
    changed: list[int] = attrs.Factory(list)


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

    def site(self, frame: FrameType, memory: Memory, writes: bool) -> Site:
        key = (id(frame.f_code), frame.f_lasti, memory)
        site = self._sites.get(key)
        if site is None:
            step = Step("store" if writes else "load", SourceLine.of(frame), self._serial)
            site = self._sites[key] = Site(step, memory, writes)
        return site

    def scalar_access(self, site: Site, span: Span, changed: bool) -> None:
        site.spans.add(span)
        if changed:
            site.changed.append(span[0])
        loads_ub = not site.writes and site.memory is self.ub
        if loads_ub and any(start <= span[0] < stop for start, stop in self.unfenced):
            self.unfenced.clear()
            message = "This reads a vector store with no local_mem_bar in between."
            self.core.launch.findings.note("local-barrier", message)

    def allocations(self) -> list[Allocation]:
        """The UB buffers that the function has touched."""
        runs = (_runs(site.spans) for site in self._sites.values() if site.memory is self.ub)
        spans = _runs(itertools.chain.from_iterable(runs))
        launch = self.core.launch
        return [
            buffer
            for buffer in (*launch.program.allocations, launch.dynamic_ub)
            if buffer is not None and buffer.space is AddressSpace.ub
            if any(start < buffer.stop and buffer.start < stop for start, stop in spans)
        ]

    def commit(self, pipe: Pipe) -> None:
        for site in self._sites.values():
            memory = site.memory
            if memory.watch is not None:
                judged = site.writes and memory.space is AddressSpace.gm
                memory.watch.record(
                    memory,
                    pipe.begin(site.step),
                    "write" if site.writes else "read",
                    as_regions(site.spans),
                    (lambda site=site: np.array(site.changed, np.int64)) if judged else None,  # type: ignore[misc]
                )


class ThreadFunction(VectorFunction):
    """A SIMT body. Between two barriers nothing orders its threads, so any conflict is a race."""

    def __init__(self, core: Core, serial: int, dims: Triple) -> None:
        super().__init__(core, serial)
        self.dims = dims
        self.thread: Triple = (0, 0, 0)
        self.pause: Callable[[], None] = lambda: None
        """Stops the current thread at a barrier that a helper function reaches."""
        self._readers: dict[tuple[Memory, int], list[tuple[Triple, Site]]] = {}
        self._writers: dict[tuple[Memory, int], tuple[Triple, Site, bool]] = {}

    def next_phase(self) -> None:
        self._readers.clear()
        self._writers.clear()

    def scalar_access(self, site: Site, span: Span, changed: bool) -> None:
        site.spans.add(span)
        key, thread = (site.memory, span[0]), self.thread
        writer = self._writers.get(key)
        foreign = writer is not None and writer[0] != thread
        if writer is not None and foreign and (changed if site.writes else writer[2]):
            self._raise(writer[:2], (thread, site), span)
        if not site.writes:
            readers = self._readers.setdefault(key, [])
            if not readers or (len(readers) == 1 and readers[0][0] != thread):
                readers.append((thread, site))
            return
        if changed:
            site.changed.append(span[0])
            for reader in self._readers.get(key, ()):
                if reader[0] != thread:
                    self._raise(reader, (thread, site), span)
        self._writers[key] = (thread, site, changed or bool(writer and not foreign and writer[2]))

    def _raise(self, first: tuple[Triple, Site], second: tuple[Triple, Site], span: Span) -> None:
        one, other = (
            Access(Operation(Pipe(f"thread {thread}", self.core.name), 0, site.step), site.writes)
            for thread, site in (first, second)
        )
        memory = first[1].memory
        race = Race(memory.name, range(span[0] + memory.base, span[1] + memory.base), one, other)
        raise race_error(self.core.launch, memory, race, "tla.arch.sync_threads()")
