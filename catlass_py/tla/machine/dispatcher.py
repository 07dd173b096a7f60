"""Runs every core of every block of a launch, one at a time."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence

import numpy as np

from catlass_py._support.source import SourceLine
from catlass_py.device.arch import A950, CHIPS, SUB_BLOCKS
from catlass_py.device.ordering import Pipe
from catlass_py.errors import DeadlockError
from catlass_py.host.blas_threads import SingleThreadedBlas
from catlass_py.tla.machine.core import Block, Core
from catlass_py.tla.machine.launch import Launch
from catlass_py.tla.machine.pipes import Wait
from catlass_py.tla.machine.signals import Seat, Signal

_MOST_CUBE_CORES = max(chip.cores for chip in CHIPS.values() if chip.family == A950)
_WAITS_SHOWN = 8


def _is_starved(wait: Wait, queued: Container[object]) -> bool:
    """Whether it waits for a signal that has not fired, and that no queue holds a set of."""
    for signal in wait.signals:
        senders: Sequence[Signal] = signal.peers if isinstance(signal, Seat) else [signal]
        if not signal.pending and not any(sender.set in queued for sender in senders):
            return True
    return False


class Dispatcher:
    """Each core runs `body`. The two mappings say where each flag was declared."""

    def __init__(
        self,
        launch: Launch,
        body: Callable[[Core], None],
        flag_lines: Mapping[str, SourceLine],
        cross_flag_lines: Mapping[str, SourceLine],
    ) -> None:
        self._launch = launch
        self._body = body
        self._flag_lines = flag_lines
        self._cross_flag_lines = cross_flag_lines
        self._live: list[Core] = []
        self._started = 0

    def run(self) -> None:
        try:
            # Tiles are too small to gain from BLAS's threads, and lose much on a busy machine.
            with np.errstate(all="ignore"), SingleThreadedBlas():
                while self._live or self._started < self._launch.block_count:
                    self._resume(self._choose())
            self._launch.finish()
        except BaseException:
            for core in self._live:
                core.strand.cancel()
            self._launch.take_back()
            raise

    def _resume(self, core: Core) -> None:
        core.strand.resume()
        if core.strand.finished:
            self._live.remove(core)
            self._note_leftovers(core)

    def _note_leftovers(self, ended: Core) -> None:
        def note(kind: str, name: str, lines: Mapping[str, SourceLine]) -> None:
            message = f"The {kind} `{name}` is still set when the kernel ends."
            self._launch.findings.note("flag-left-set", message, lines[name])

        for flag in ended.flags.values():
            if flag.pending:
                note("flag", flag.name, self._flag_lines)
        block = ended.block
        if all(core.strand.finished for core in block.cores):
            left = [flag.name for flag in block.flags.values() if flag.pending]
            for core in block.cores:
                left += [name for (name, _), seat in core.seats.items() if seat.is_left_set]
            for name in left:
                note("cross-core flag", name, self._cross_flag_lines)

    def _runnable(self) -> list[Core]:
        return [core for core in self._live if core.blocked is None or core.blocked.ready()]

    def _choose(self) -> Core:
        random = self._launch.random
        while True:
            runnable = self._runnable()
            lanes = (
                [] if runnable else [lane for core in self._live for lane in core.lanes.values()]
            )
            if not runnable:
                self._launch.drain(lanes)
                runnable = self._runnable()
            if not runnable or (random is not None and random.random() < 0.5):
                runnable += self._start_block()
            if runnable:
                return runnable[0] if random is None else random.choice(runnable)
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
        room = _MOST_CUBE_CORES * (1 if "cube" in self._launch.kinds else SUB_BLOCKS)
        if (
            self._started == self._launch.block_count
            or len({core.block for core in self._live}) >= room
        ):
            return []
        cores = Block(self._launch, self._started, self._body).cores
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
        if self._started < self._launch.block_count:
            lines.append(
                f"only {self._started} of the {self._launch.block_count} blocks fit on a chip"
            )
        return DeadlockError(
            "\n  ".join(["Deadlock: nothing that could end these waits can run.", *lines]),
            lines=tuple(wait.line for _, wait in shown),
            pipes=tuple(pipe.name for pipe, _ in shown),
        )
