"""What all the cores of one launch share: its settings, its buffers and its findings."""

from __future__ import annotations

import random
from collections.abc import Callable, Collection, Sequence

from catlass_py.device.formats import Array
from catlass_py.tla.findings import Findings
from catlass_py.tla.machine.hazards import Watch, Watched
from catlass_py.tla.machine.memory import GlobalBuffer, Leak
from catlass_py.tla.machine.pipes import Kind, Lane, PipeId
from catlass_py.tla.machine.signals import Barrier
from catlass_py.tla.machine.spaces import AddressSpace, Allocation
from catlass_py.tla.options import Settings

_PIPES = (PipeId.MTE2, PipeId.VECTOR, PipeId.MTE3, PipeId.MTE1, PipeId.CUBE, PipeId.FIX)


class Launch:
    def __init__(
        self,
        kinds: Collection[Kind],
        allocations: Sequence[Allocation],
        dynamic_ub: Allocation | None,
        block_count: int,
        settings: Settings,
    ) -> None:
        self.kinds = kinds
        self.allocations = allocations
        self.dynamic_ub = dynamic_ub
        self.block_count = block_count
        self.check = settings.check
        self.random = None if settings.seed is None else random.Random(settings.seed)
        self.slow_pipe = None if settings.seed is None else _PIPES[settings.seed % len(_PIPES)]
        """With a seed, one pipe moves only when nothing else can, which exposes most races."""
        self.findings = Findings(settings.strict)
        self.buffers: list[GlobalBuffer] = []
        self.barriers: dict[tuple[str, str], Barrier] = {}
        self.leaks: list[Leak] = []
        self._gm_watch = self.new_watch(AddressSpace.gm)
        self._written: list[GlobalBuffer] = []

    def new_watch(self, space: AddressSpace) -> Watch | None:
        # Both vector cores of a block can write its L1.
        in_l1 = space is AddressSpace.l1 and "vector" in self.kinds
        shared = space is AddressSpace.gm or in_l1
        return Watch(self.findings, self.locate, shared=shared) if self.check else None

    def bind(self, name: str, data: Array) -> GlobalBuffer:
        """The GM buffer of a caller's bytes. An array that is passed twice is one buffer."""
        buffer = GlobalBuffer(f"GM tensor `{name}`", data, self._gm_watch, self._written)
        for known in self.buffers:
            if (known.base, known.size) == (buffer.base, buffer.size):
                return known
        self.buffers.append(buffer)
        return buffer

    def allocation_at(self, space: AddressSpace, address: int) -> Allocation | None:
        for allocation in (*self.allocations, self.dynamic_ub):
            if allocation and allocation.space is space and allocation.holds(address):
                return allocation
        return None

    def locate(self, memory: Watched, address: int) -> tuple[str, int]:
        """The buffer that holds an address, in words, and the offset within it."""
        if memory.space is AddressSpace.gm:
            return memory.name, address
        allocation = self.allocation_at(memory.space, address)
        if allocation is None:
            return f"{memory.space.name.upper()} of {memory.name}", address
        return f"{allocation} of {memory.name}", address - allocation.start

    def drain(self, lanes: Sequence[Lane], until: Callable[[], object] = bool) -> bool:
        """Run queued operations until none can run or `until` holds, and say whether it does."""
        moved = True
        while moved:
            moved = False
            busy = [lane for lane in lanes if lane.queue and not lane.slow]
            if self.random is not None:
                self.random.shuffle(busy)
            for lane in busy:
                while lane.advance():
                    moved = True
                    if until():
                        return True
                    if self.random is not None and self.random.random() < 0.5:
                        break
        return False

    def finish(self) -> None:
        """Judge what only the end of the launch can settle."""
        if self._gm_watch and self._gm_watch.ledger:
            self._gm_watch.ledger.close()
        # Judged last: a race would be the cause, and a later write may cover the bytes.
        for leak in self.leaks:
            if (error := leak.error()) is not None:
                self.findings.doubt("never-written", error, leak.step.line)

    def take_back(self) -> None:
        """Leave the callers' arrays as they were, if checks are on."""
        for buffer in reversed(self._written):
            buffer.restore()
