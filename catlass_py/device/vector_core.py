"""A vector core: a UB of real bytes, and three pipes whose ordering is checked."""

from __future__ import annotations

import functools
from collections.abc import Callable

from catlass_py.device.allocator import poisoned
from catlass_py.device.commands import Barrier, Command, CopyIn, CopyOut, Span
from catlass_py.device.cube import BLOCK_BYTES
from catlass_py.device.formats import Array
from catlass_py.device.ordering import AccessLog, Flag, Operation, Pipe, Race, raise_race
from catlass_py.device.regions import Region
from catlass_py.errors import HazardError


class VectorCore:
    """Runs commands at once, in program order, and reports those that a device might reorder.

    The first `resident` bytes of UB hold an accumulator that the cube writes.
    """

    def __init__(
        self,
        name: str,
        ub_size: int,
        *,
        resident: int = 0,
        on_race: Callable[[Race], None] = raise_race,
    ) -> None:
        self.name = name
        # The dead lanes of a resident tile can run past the end of UB.
        self._size = 2 * ub_size if resident else ub_size
        self.log = AccessLog(f"the UB of {name}", on_race)
        self.pipes = {pipe: Pipe(pipe, name) for pipe in ("MTE2", "V", "MTE3")}
        self._resident = resident
        self._events: dict[tuple[str, int], Flag] = {}

    @functools.cached_property
    def ub(self) -> Array:
        return poisoned(self._size)

    def set_flag(self, event: str, event_id: int) -> None:
        """Signal an event such as `MTE2_V` once its source pipe's earlier work is done."""
        self._flag(event, event_id).set(self.pipes[event.partition("_")[0]])

    def wait_flag(self, event: str, event_id: int) -> None:
        """Hold the event's target pipe until it has consumed one signal."""
        self._flag(event, event_id).wait(self.pipes[event.partition("_")[2]])

    def execute(self, command: Command, label: object) -> None:
        """Check and run a command. `str(label)` describes it in a report."""
        pipe = self.pipes[command.pipe]
        if isinstance(command, Barrier):
            pipe.barrier()
            return
        operation = pipe.begin(label)
        for span in command.reads():
            self.log.read(operation, self._region(span, label))
        for span in command.writes():
            self.log.write(operation, self._region(span, label, command.write_alignment))
        _check_gm(command, operation)
        command.run(self.ub)

    def repeat(self, command: Command, label: object, ub: Array) -> None:
        """Run a command whose ordering in UB is proved, on any `ub`. Only GM is checked."""
        _check_gm(command, self.pipes[command.pipe].begin(label))
        command.run(ub)

    def _flag(self, event: str, event_id: int) -> Flag:
        if (event, event_id) not in self._events:
            self._events[event, event_id] = Flag(f"{event} {event_id}")
        return self._events[event, event_id]

    def _region(self, span: Span, label: object, alignment: int = BLOCK_BYTES) -> Region:
        tensor, lanes = span
        start, length = tensor.offset, lanes * tensor.dtype.itemsize
        if lanes > tensor.size or not 0 <= start <= self._size - length:
            raise HazardError(
                f"{label} touches {lanes} lanes of a buffer that has {tensor.size}: "
                "UB that the node did not claim.",
                rule="N4",
            )
        if start % alignment:
            raise HazardError(
                f"{label} starts at byte {start} of UB, which is no multiple of {alignment}.",
                rule="alignment",
            )
        if start < self._resident:
            # Lanes past the accumulator's area are dead, whoever else is writing there.
            length = min(length, self._resident - start)
        return Region(start, length)


def _check_gm(command: Command, operation: Operation) -> None:
    if isinstance(command, CopyIn) and command.src.log:
        command.src.log.read(operation, command.src.region)
    elif isinstance(command, CopyOut) and command.dst.log:
        # Atomic updates commute with each other, as reads do.
        access = command.dst.log.read if command.atomic else command.dst.log.write
        access(operation, command.dst.region)
