"""The part of a tensor that a copy or an mmad touches, checked against its buffer."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import attrs

from catlass_py._support.source import user_line
from catlass_py.device.ordering import Operation
from catlass_py.device.regions import Region
from catlass_py.errors import BudgetError, HazardError
from catlass_py.tla.errors import TlaCoreAPIError
from catlass_py.tla.machine.core import Core
from catlass_py.tla.machine.ledger import Use
from catlass_py.tla.machine.memory import Leak, Memory
from catlass_py.tla.machine.patches import Axis, Pair, Patch, Tile
from catlass_py.tla.machine.spaces import AddressSpace, Allocation
from catlass_py.tla.machine.steps import step_of
from catlass_py.tla.values.layouts import LayoutTag, tagged_layout
from catlass_py.tla.values.pointers import Pointer, allocation_of, memory_of
from catlass_py.tla.values.views import View


def matrix(extents: Sequence[int]) -> Pair:
    """Rows and columns. A vector is one row."""
    if len(extents) > 2:
        raise TlaCoreAPIError(f"This takes tiles of one or two axes, got the shape {extents}.")
    return (1, int(extents[0])) if len(extents) == 1 else (int(extents[0]), int(extents[1]))


def patch_of(memory: Memory, view: View, shape: Pair, skip: Pair = (0, 0)) -> Patch:
    """`shape` elements of a view, starting `skip` after its first."""
    axes, offset = view.layout.axes, view.offset
    if len(axes) == 1:
        axes, offset = (Axis(shape[1] * axes[0].step), axes[0]), (0, *offset)
    row, col = matrix(offset)
    corner, bits = (row + skip[0], col + skip[1]), view.ptr.dtype.format.bits
    return Patch(memory, view.ptr.address, (axes[0], axes[1]), corner, shape, bits)


def range_error(what: str, buffer: object, start: int, stop: int, size: int) -> HazardError:
    line = user_line()
    return HazardError(
        f"Out of range: {what} at {line} covers bytes {start} to {stop} of {buffer}, which has "
        f"{size}. Crop the tile, or enlarge the buffer.",
        buffer=str(buffer),
        lines=(line,),
        overlap=range(start, stop),
        available=size,
    )


def alignment_error(what: str, address: int, multiple: int, mend: str) -> HazardError:
    line = user_line()
    return HazardError(
        f"Misaligned: {what} at {line} is {address} bytes, not a multiple of {multiple}. {mend}",
        lines=(line,),
        address=address,
        alignment=multiple,
    )


def check_memory(what: str, memory: Memory, pointer: Pointer, start: int, stop: int) -> None:
    """Refuse bytes that a memory does not have."""
    if start >= 0 and stop <= memory.size:
        return
    if memory.space is AddressSpace.gm:
        raise range_error(what, memory.name, start, stop, memory.size)
    name, buffer = memory.space.name.upper(), pointer.allocation
    if buffer is None or buffer.stop <= memory.size:
        raise range_error(what, name, start, stop, memory.size)
    raise BudgetError(
        f"{buffer} ends at byte {buffer.stop}, but {name} has {memory.size}. Use smaller tiles.",
        memory=name,
        needed=buffer.stop,
        available=memory.size,
    )


def overrun(what: str, buffer: Allocation | None, start: int, stop: int) -> HazardError | None:
    """The error for bytes outside an allocation, if there are any."""
    if buffer is None or (buffer.start <= start and stop <= buffer.stop):
        return None
    size = buffer.stop - buffer.start
    return range_error(what, buffer, start - buffer.start, stop - buffer.start, size)


class Operand(NamedTuple):
    """`patch` is what moves, padding included. `regions` are the bytes that matter for ordering."""

    patch: Patch
    regions: Sequence[Region]
    allocation: Allocation | None

    def read(self, operation: Operation) -> Tile:
        memory = self.patch.memory
        if memory.watch is not None:
            memory.watch.record(memory, operation, "read", self.regions)
        return self.patch.read()

    def write(self, core: Core, operation: Operation, tile: Tile, *, atomic: bool = False) -> None:
        patch, memory = self.patch, self.patch.memory
        if memory.watch is None:
            patch.write(tile)
            return
        use: Use = "update" if atomic else "write"
        changes = None if atomic else lambda: patch.changes(tile)
        memory.watch.check_order(memory, operation, use, self.regions, changes)
        patch.write(tile)
        memory.watch.check_values(memory, operation, use, self.regions)
        if tile.unset is not None and memory.space is AddressSpace.gm:
            core.launch.leaks.append(Leak(step_of(operation), memory, self.regions))


def operand(
    core: Core,
    what: str,
    view: View,
    shape: Pair,
    padded: Pair | None = None,
    *,
    skip: Pair = (0, 0),
    memory: Memory | None = None,
    lenient: bool = False,
) -> Operand:
    """The checked `shape` elements of a view. Padding may leave the allocation; so may, with a
    note, all of a `lenient` operand."""
    memory = memory or memory_of(core, view.ptr)
    used = patch_of(memory, view, shape, skip)
    moved = used if padded in (None, shape) else patch_of(memory, view, padded or shape, skip)
    buffer = allocation_of(core.launch, view.ptr)
    error = overrun(what, buffer, used.start, used.stop)
    if error is not None and not lenient:
        raise error
    if error is not None:
        core.launch.findings.note("past-the-buffer", str(error))
    check_memory(what, memory, view.ptr, moved.start, moved.stop)
    return Operand(moved, used.regions if core.launch.check else (), buffer)


def compact(view: View, tag: LayoutTag, shape: Pair) -> View:
    """What hardware sees that is given only the address of a view, and a size."""
    pointer = attrs.evolve(view.ptr, address=view.address)
    return View(pointer, tagged_layout(tag, pointer.dtype, False, *shape), shape, shape, (0, 0))
