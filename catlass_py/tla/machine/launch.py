"""One launch: the scheduler that runs every core of every block, one at a time."""

from __future__ import annotations

import random
from collections.abc import Callable, Container, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from catlass_py.device.arch import A950, CHIPS, SUB_BLOCKS
from catlass_py.device.formats import Array
from catlass_py.device.ordering import Pipe
from catlass_py.errors import DeadlockError
from catlass_py.host.blas_threads import SingleThreadedBlas
from catlass_py.tla.machine.core import Block, Core, Lane, PipeId, Wait
from catlass_py.tla.machine.hazards import Leak, Watch
from catlass_py.tla.machine.memory import GlobalBuffer, Memory
from catlass_py.tla.machine.signals import Barrier, Seat, Signal
from catlass_py.tla.options import Settings
from catlass_py.tla.scope import Findings
from catlass_py.tla.values.pointers import AddressSpace, Allocation, Pointer

if TYPE_CHECKING:
    from catlass_py.tla.compiler.program import Program

_MOST_CUBE_CORES = max(chip.cores for chip in CHIPS.values() if chip.family == A950)
_WAITS_SHOWN = 8
_PIPES = (PipeId.MTE2, PipeId.VECTOR, PipeId.MTE3, PipeId.MTE1, PipeId.CUBE, PipeId.FIX)


def _is_starved(wait: Wait, queued: Container[object]) -> bool:
    """Whether it waits for a signal that has not fired, and that no queue holds a set of."""
    for signal in wait.signals:
        senders: Sequence[Signal] = signal.peers if isinstance(signal, Seat) else [signal]
        if not signal.pending and not any(sender.set in queued for sender in senders):
            return True
    return False


class Launch:
    def __init__(self, program: Program, block_count: int, ub: int, settings: Settings) -> None:
        self.program = program
        self.block_count = block_count
        self.check = settings.check
        self.random = None if settings.seed is None else random.Random(settings.seed)
        self.slow_pipe = None if settings.seed is None else _PIPES[settings.seed % len(_PIPES)]
        """With a seed, one pipe moves only when nothing else can, which exposes most races."""
        self.findings = Findings(settings.strict)
        self.dynamic_ub = program.dynamic_ub(ub)
        self.arguments: Any = None
        self.buffers: list[GlobalBuffer] = []
        self.barriers: dict[tuple[str, str], Barrier] = {}
        self.leaks: list[Leak] = []
        self._gm_watch = self.new_watch(AddressSpace.gm)
        self._live: list[Core] = []
        self._started = 0

    def new_watch(self, space: AddressSpace) -> Watch | None:
        # Both vector cores of a block can write its L1.
        in_l1 = space is AddressSpace.l1 and "vector" in self.program.kinds
        return Watch(self, shared=space is AddressSpace.gm or in_l1) if self.check else None

    def bind(self, name: str, data: Array) -> GlobalBuffer:
        """The GM buffer of a caller's bytes. An array that is passed twice is one buffer."""
        buffer = GlobalBuffer(f"GM tensor `{name}`", data, self._gm_watch)
        for known in self.buffers:
            if (known.base, known.size) == (buffer.base, buffer.size):
                return known
        self.buffers.append(buffer)
        return buffer

    def allocation_at(self, space: AddressSpace, address: int) -> Allocation | None:
        for allocation in (*self.program.allocations, self.dynamic_ub):
            if allocation and allocation.space is space and allocation.holds(address):
                return allocation
        return None

    def allocation_of(self, pointer: Pointer) -> Allocation | None:
        """The buffer that a pointer is in. Arithmetic may have moved it out of its first one."""
        own = pointer.allocation
        if own is None or own.holds(pointer.address):
            return own
        return self.allocation_at(pointer.memspace, pointer.address) or own

    def locate(self, memory: Memory, address: int) -> tuple[str, int]:
        """The buffer that holds an address, in words, and the offset within it."""
        if memory.space is AddressSpace.gm:
            return memory.name, address
        allocation = self.allocation_at(memory.space, address)
        if allocation is None:
            return f"{memory.space.name.upper()} of {memory.name}", address
        return f"{allocation} of {memory.name}", address - allocation.start

    def run(self, arguments: Any) -> None:
        self.arguments = arguments
        try:
            # Tiles are too small to gain from BLAS's threads, and lose much on a busy machine.
            with np.errstate(all="ignore"), SingleThreadedBlas():
                while self._live or self._started < self.block_count:
                    self._resume(self._choose())
            if self._gm_watch and self._gm_watch.ledger:
                self._gm_watch.ledger.close()
            self._report_leaks()
        except BaseException:
            for core in self._live:
                core.strand.cancel()
            for buffer in reversed(self._gm_watch.written if self._gm_watch else []):
                buffer.restore()
            raise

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

    def _resume(self, core: Core) -> None:
        core.strand.resume()
        if core.strand.finished:
            self._live.remove(core)
            for flag in core.flags.values():
                if flag.pending:
                    message = f"The flag `{flag.name}` is still set when the kernel ends."
                    self.findings.note("flag-left-set", message, self.program.flag_lines[flag.name])

    def _runnable(self) -> list[Core]:
        return [core for core in self._live if core.blocked is None or core.blocked.ready()]

    def _choose(self) -> Core:
        while True:
            runnable = self._runnable()
            lanes = (
                [] if runnable else [lane for core in self._live for lane in core.lanes.values()]
            )
            if not runnable:
                self.drain(lanes)
                runnable = self._runnable()
            if not runnable or (self.random is not None and self.random.random() < 0.5):
                runnable += self._start_block()
            if runnable:
                return runnable[0] if self.random is None else self.random.choice(runnable)
            if not any(lane.advance() for lane in lanes):
                return self._most_patient()

    def _most_patient(self) -> Core:
        for core in self._live:
            if core.patient:
                # To the back, so that two patient cores take turns.
                self._live.remove(core)
                self._live.append(core)
                return core
        raise self._deadlock()

    def _start_block(self) -> list[Core]:
        """The cores of the next block, if there is one and the largest chip has room for it."""
        room = _MOST_CUBE_CORES * (1 if "cube" in self.program.kinds else SUB_BLOCKS)
        if self._started == self.block_count or len({core.block for core in self._live}) >= room:
            return []
        cores = Block(self, self._started).cores
        self._started += 1
        self._live += cores
        return cores

    def _deadlock(self) -> DeadlockError:
        cores = sorted(self._live, key=lambda core: core.block.index)
        queued = {
            entry[0] for core in cores for lane in core.lanes.values() for entry in lane.queue
        }
        waits = [entry for core in cores for entry in core.waits()]
        # Causes come before the waits that they hold up. Blocks tend to be stuck alike.
        waits.sort(key=lambda entry: not _is_starved(entry[1], queued))
        distinct: dict[object, tuple[Pipe, Wait]] = {}
        for pipe, wait in waits:
            distinct.setdefault((pipe.name, wait.awaited, wait.line), (pipe, wait))
        shown = list(distinct.values())
        lines = [
            f"{pipe} waits for {wait.awaited} at {wait.line}"
            + ("; nothing is on its way to end this" if _is_starved(wait, queued) else "")
            for pipe, wait in shown[:_WAITS_SHOWN]
        ]
        if len(waits) > len(lines):
            lines.append(f"and {len(waits) - len(lines)} more")
        if self._started < self.block_count:
            lines.append(f"only {self._started} of the {self.block_count} blocks fit on a chip")
        return DeadlockError(
            "\n  ".join(["Deadlock: nothing that could end these waits can run.", *lines]),
            lines=tuple(wait.line for _, wait in shown),
            pipes=tuple(pipe.name for pipe, _ in shown),
        )

    def _report_leaks(self) -> None:
        # Judged last: a race would be the cause, and a later write may cover the bytes.
        for leak in self.leaks:
            if (error := leak.error()) is not None:
                self.findings.doubt("never-written", error, leak.step.line)
