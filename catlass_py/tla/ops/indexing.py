"""Reading and writing one scalar of a tensor."""

from __future__ import annotations

from types import FrameType
from typing import Any

import numpy as np

from catlass_py._support.source import SourceLine
from catlass_py.device.formats import Array
from catlass_py.device.regions import Region
from catlass_py.errors import HazardError
from catlass_py.tla.errors import TlaCoreAPIError
from catlass_py.tla.machine.core import Core
from catlass_py.tla.machine.lockstep import Apart, Lockstep
from catlass_py.tla.machine.memory import UNSET, Leak, Memory
from catlass_py.tla.machine.pipes import PipeId
from catlass_py.tla.machine.spaces import AddressSpace
from catlass_py.tla.machine.steps import Step
from catlass_py.tla.machine.vector_function import VectorFunction
from catlass_py.tla.ops.flags import refuse_auto_sync
from catlass_py.tla.ops.operands import overrun, range_error
from catlass_py.tla.scope import Scope, doubt, in_kernel
from catlass_py.tla.values.layouts import FLAT_TAGS, as_index
from catlass_py.tla.values.numeric import (
    RUNTIME,
    SCALARS,
    UNWRITTEN,
    Bool,
    Integer,
    Numeric,
    PerThread,
    from_array,
    make,
)
from catlass_py.tla.values.pointers import allocation_of, memory_of
from catlass_py.tla.values.views import View


def _check(scope: Scope, view: View, indices: list[int]) -> None:
    space = view.ptr.memspace
    if space is not AddressSpace.gm and (space is not AddressSpace.ub or scope.region != "vector"):
        raise TlaCoreAPIError(f"Scalars are indexed in GM, or in UB inside tla.vector(): {view!r}.")
    if view.tag not in FLAT_TAGS or view.ptr.dtype.format.bits < 8:
        raise TlaCoreAPIError(f"Only RowMajor and ColumnMajor bytes can be indexed, got {view!r}.")
    if len(indices) != len(view.extent):
        raise TlaCoreAPIError(f"{view!r} needs {len(view.extent)} indices, got {len(indices)}.")
    if space is AddressSpace.ub and scope.core is None:
        if scope.mode is None:
            refuse_auto_sync(scope, "Indexing UB outside a vec.func")
        for index, extent in zip(indices, view.extent, strict=True):
            if type(index) is int and (index < 0 or (type(extent) is int and index >= extent)):
                doubt(f"The index {index} is outside {view!r}.")


def _index_of_threads(index: Any) -> Any:
    if isinstance(index, Integer) and type(index.value) is PerThread:
        # Larger ones could wrap round into the buffer, once they are multiplied by a stride.
        return index.value if index.width <= 32 else np.clip(index.value, -(2**32), 2**32)
    return as_index(index)


def _locate(view: View, index: Any) -> tuple[Scope, Any]:
    scope = in_kernel("Indexing a tensor")
    whole = as_index if scope.lockstep is None else _index_of_threads
    indices = [whole(i) for i in index] if type(index) is tuple else [whole(index)]
    if scope.core is None or len(indices) != len(view.extent):
        _check(scope, view, indices)
    elements = 0
    for axis, base, place in zip(view.layout.axes, view.offset, indices, strict=False):
        elements = elements + axis[0] * (base + place)
    return scope, view.ptr.address + elements * view.ptr.dtype.storage.itemsize


def _outside(
    core: Core, what: str, view: View, memory: Memory, start: int, stop: int
) -> HazardError | None:
    if start < 0 or stop > memory.size:
        name = memory.name if view.ptr.buffer else "UB"
        return range_error(what, name, start, stop, memory.size)
    return (
        None
        if view.ptr.buffer
        else overrun(what, allocation_of(core.launch, view.ptr), start, stop)
    )


def _reached(core: Core, lockstep: Lockstep, view: View, start: Any) -> tuple[Memory, Array]:
    """The memory and the addresses of the active threads, which must all be in range."""
    memory, starts = memory_of(core, view.ptr), lockstep.among_active(start)
    first, stop = int(starts.min()), int(starts.max()) + view.ptr.dtype.storage.itemsize
    if _outside(core, "", view, memory, first, stop) is not None:
        raise Apart
    return memory, starts


def _log(
    core: Core,
    function: VectorFunction | None,
    memory: Memory,
    start: int,
    data: bytes,
    writes: bool,
    frame: FrameType,
) -> None:
    """Log a load of `data`, or a store of it that is about to happen."""
    if memory.watch is None:
        return
    if function is not None:
        function.scalar_access(function.site(frame, memory, writes), start, data)
        return
    step = core.step("store" if writes else "load", SourceLine.of(frame))
    memory.watch.record(
        memory,
        core.lanes[PipeId.SCALAR].pipe.begin(step),
        "write" if writes else "read",
        [Region(start, len(data))],
        [data],
    )


def read(view: View, index: Any, frame: FrameType) -> Numeric:
    (scope, start), kind = _locate(view, index), view.ptr.dtype
    core = scope.core
    if core is None:
        return make(kind, kind.convert(0))
    if (lockstep := scope.lockstep) is not None:
        values = lockstep.load(frame, *_reached(core, lockstep, view, start), kind.storage)
        if kind is Bool:
            values = values != 0
        same = type(start) is not PerThread
        return from_array(kind, values[lockstep.active.argmax(), ...] if same else values)
    memory, stop = memory_of(core, view.ptr), start + kind.storage.itemsize
    if (error := _outside(core, "the load", view, memory, start, stop)) is not None:
        scope.findings.doubt("past-the-buffer", error)
        if start < 0 or stop > memory.size:
            return make(kind, kind.convert(float("nan")), UNWRITTEN)
    _log(core, scope.function, memory, start, bytes(memory.raw[start:stop]), False, frame)
    value = np.frombuffer(memory.raw, kind.storage, 1, start).item()
    level = UNWRITTEN if memory.has_unset(start, stop) else RUNTIME
    return make(kind, bool(value) if kind is Bool else value, level)


def _stored(view: View, value: Any) -> Numeric:
    kind = view.ptr.dtype
    if type(value) is kind:
        return value
    if not isinstance(value, SCALARS):
        raise TlaCoreAPIError(f"An element takes a scalar, got {value!r}.")
    if isinstance(value, Numeric):
        doubt(
            f"A {type(value).__name__} cannot go into a {view.dtype} tensor; convert it with `to`."
        )
    elif issubclass(kind, Integer) and kind.convert(value) != value:
        doubt(f"{value!r} does not fit a {view.dtype} tensor.")
    return kind(value)


def write(view: View, index: Any, value: Any, frame: FrameType) -> None:
    (scope, start), scalar = _locate(view, index), _stored(view, value)
    core = scope.core
    if core is None:
        return
    if (lockstep := scope.lockstep) is not None:
        if scalar.level == UNWRITTEN:
            raise Apart
        values = lockstep.among_active(scalar.value).astype(scalar.storage)
        lockstep.store(frame, *_reached(core, lockstep, view, start), values)
        return
    data = np.array(scalar.value, scalar.storage).tobytes()
    memory, stop = memory_of(core, view.ptr), start + len(data)
    if (error := _outside(core, "the store", view, memory, start, stop)) is not None:
        raise error
    memory.prepare_write()
    core.writes += 1
    _log(core, scope.function, memory, start, data, True, frame)
    memory.raw[start:stop] = data
    if scalar.level == UNWRITTEN:
        memory.unset_plane()[start:stop] = bytes([UNSET]) * len(data)
        if view.ptr.buffer and core.launch.check:
            step = Step("store", SourceLine.of(frame))
            core.launch.leaks.append(Leak(step, memory, [Region(start, len(data))]))
    elif memory.unset is not None:
        memory.unset[start:stop] = bytes(len(data))
