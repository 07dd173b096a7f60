"""One pass through a SIMT body for all its threads at once, with an array for each scalar.

It is only ever a shortcut. At anything that might need a report, or that an array cannot stand
for, the pass is taken back and the threads run one by one, so every report comes from there.
"""

from __future__ import annotations

from types import FrameType
from typing import NamedTuple

import numpy as np

from catlass_py.device.formats import Array, DType
from catlass_py.tla.machine.hazards import overlap
from catlass_py.tla.machine.memory import Memory
from catlass_py.tla.machine.vector_function import Site, ThreadFunction

FEWEST_THREADS = 4
"""With fewer at work, arrays cost more than they save."""
_MOST_ACCESSES = 2**22
_STEPS_BEFORE_REVIEW = 1024


class Apart(BaseException):
    """The threads must run one by one."""


class _Entry(NamedTuple):
    """One execution of a load or a store, with an address and the bits for each active thread."""

    site: Site
    phase: int
    threads: Array
    starts: Array
    bits: Array


def _cells(plane: memoryview | bytearray, width: int) -> Array:
    """A plane as unsigned elements that begin at every byte, since a tensor may be unaligned."""
    return np.ndarray((len(plane) - width + 1,), f"u{width}", plane, 0, (1,))


def _new_groups(*keys: Array) -> Array:
    """Marks each place where any of the sorted keys changes."""
    new = np.ones(len(keys[0]), bool)
    new[1:] = np.logical_or.reduce([key[1:] != key[:-1] for key in keys])
    return new


class Lockstep:
    """`active` marks the threads that the enclosing branches and loops let through."""

    def __init__(self, function: ThreadFunction) -> None:
        self._function = function
        x, y, z = function.dims
        self.positions = tuple(np.indices((z, y, x), np.int64).reshape(3, -1)[::-1])
        self._everyone = self.active = np.ones(x * y * z, bool)
        self._log: list[_Entry] = []
        self._undo: list[tuple[Array, Array, Array]] = []
        self._phase = self._accesses = self._steps = self._work = 0
        self._next_review = _STEPS_BEFORE_REVIEW

    def among_active(self, values: Array | int | float) -> Array:
        if not isinstance(values, np.ndarray) or not values.ndim:
            return np.full(np.count_nonzero(self.active), values)
        return values if self.active is self._everyone else values[self.active]

    def barrier(self) -> None:
        if not self.active.all():
            raise Apart
        self._phase += 1

    def step(self) -> None:
        """Count an access or a turn of a loop. A long pass must be busy, and free of races."""
        self._function.core.strand.stop_if_cancelled()
        self._steps += 1
        self._work += int(np.count_nonzero(self.active))
        if self._steps == self._next_review:
            self._next_review *= 2
            if self._work < FEWEST_THREADS * self._steps:
                raise Apart
            self._review()

    def load(self, frame: FrameType, memory: Memory, starts: Array, storage: DType) -> Array:
        """A value for every thread, from an address for each active one."""
        width = storage.itemsize
        if memory.unset is not None and _cells(memory.unset, width)[starts].any():
            raise Apart
        bits = _cells(memory.raw, width)[starts]
        self._enter(frame, memory, False, starts, bits)
        values = np.zeros(len(self.active), storage)
        values[self.active] = bits.view(storage)
        return values

    def store(self, frame: FrameType, memory: Memory, starts: Array, values: Array) -> None:
        bits = values.view(f"u{values.itemsize}")
        memory.prepare_write()
        self._function.core.writes += 1
        for plane, new in ((memory.raw, bits), (memory.unset, 0)):
            if plane is not None:
                cells = _cells(plane, bits.itemsize)
                self._undo.append((cells, starts, cells[starts]))
                cells[starts] = new
        self._enter(frame, memory, True, starts, bits)

    def _enter(
        self, frame: FrameType, memory: Memory, writes: bool, starts: Array, bits: Array
    ) -> None:
        site = self._function.site(frame, memory, writes)
        self._log.append(_Entry(site, self._phase, np.flatnonzero(self.active), starts, bits))
        self._accesses += len(starts)
        if self._accesses > _MOST_ACCESSES:
            raise Apart
        self.step()

    def take_back(self) -> None:
        for cells, starts, old in reversed(self._undo):
            cells[starts] = old
        self._function.keep_sites([])

    def finish(self) -> None:
        """Leave the function's sites as the threads would have, one by one."""
        for site in self._review():
            site.steady = False
        entries: dict[Site, list[_Entry]] = {}
        for entry in sorted(self._log, key=lambda entry: (entry.phase, entry.threads[0])):
            entries.setdefault(entry.site, []).append(entry)
        for site, own in entries.items():
            starts = np.sort(np.concatenate([entry.starts for entry in own]))
            width, *others = {entry.bits.itemsize for entry in own}
            if others:
                raise Apart
            stops = starts + width
            gaps = starts[1:] > stops[:-1]
            firsts, lasts = starts[np.r_[True, gaps]], stops[np.r_[gaps, True]]
            site.spans.update(zip(firsts.tolist(), lasts.tolist(), strict=True))
        self._function.keep_sites(list(entries))

    def _review(self) -> set[Site]:
        """Give up if the threads' order could matter. Otherwise give the unsteady sites in GM."""
        ub = self._function.ub
        written = {entry.site.memory for entry in self._log if entry.site.writes}
        touched = {entry.site.memory for entry in self._log}
        exposed = {memory for memory in touched for other in written if overlap(memory, other)}
        log = [entry for entry in self._log if entry.site.memory in exposed]
        _review([entry for entry in log if entry.site.memory is ub])
        return _review([entry for entry in log if entry.site.memory is not ub])


def _review(log: list[_Entry]) -> set[Site]:
    """Check the accesses to one address space, sorted by address and then by time."""
    if not log:
        return set()
    addresses = np.concatenate([entry.starts + entry.site.memory.base for entry in log])
    order = np.argsort(addresses, kind="stable")
    addresses = addresses[order]
    source = np.repeat(np.arange(len(log)), [len(entry.starts) for entry in log])[order]
    facts = [(entry.phase, entry.bits.itemsize, entry.site.writes) for entry in log]
    phases, widths, writes = (np.array(column)[source] for column in zip(*facts, strict=True))
    threads = np.concatenate([entry.threads for entry in log])[order]
    bits = np.concatenate([entry.bits for entry in log])[order]

    new_address = _new_groups(addresses)
    overlaps = np.where(new_address[1:], np.diff(addresses) < widths[:-1], np.diff(widths) != 0)
    new_phase, new_bits = _new_groups(addresses, phases), _new_groups(bits)
    groups = np.flatnonzero(new_phase)

    def in_group(marks: Array) -> Array:
        return np.logical_or.reduceat(marks, groups)

    shared = in_group(_new_groups(threads) & ~new_phase) & in_group(writes)
    if overlaps.any() or (shared & in_group(~writes | (new_bits & ~new_phase))).any():
        raise Apart

    # An access is unsteady if other data, or the first store, comes later at its address.
    place = np.cumsum(new_address) - 1
    firsts, earlier_writes = np.flatnonzero(new_address), np.cumsum(writes) - writes
    changes = new_bits | (writes & (earlier_writes == earlier_writes[firsts][place]))
    position = np.arange(len(order))
    last_change = np.maximum.reduceat(np.where(changes, position, 0), firsts)
    return {log[entry].site for entry in set(source[position < last_change[place]].tolist())}
