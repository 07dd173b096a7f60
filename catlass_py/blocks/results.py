"""The arrays that a call writes: fresh ones or the caller's, which must not get in the way."""

from __future__ import annotations

from typing import Any

import numpy as np

from catlass_py.blocks.call.arguments import Arguments, Interface
from catlass_py.blocks.plan.plan import Plan
from catlass_py.blocks.plan.tensors import check_column_numbers, check_distinct, check_indices
from catlass_py.device import reductions
from catlass_py.device.casts import cast
from catlass_py.device.formats import Array, wide_type
from catlass_py.device.matrices import Matrix, with_parts
from catlass_py.device.mx import MxTensor
from catlass_py.epilogue.meaning.forms import Write
from catlass_py.epilogue.meaning.maps import Source
from catlass_py.epilogue.meaning.passes import Round
from catlass_py.host.destinations import check_destinations, detach_input, threats_to


def check_data(plan: Plan, interface: Interface, arguments: Arguments) -> dict[int, Array]:
    """Make the checks that need addresses or values, and give the caller's arrays by output."""
    destinations = check_destinations(plan.outputs, arguments.destinations, planning=False)
    check_column_numbers(interface, arguments, plan.rows)
    if plan.graph.meaning.has_indices:
        matrices = interface.matrices(arguments)
        check_indices(interface, matrices, plan.rows)
        check_distinct(interface, matrices, plan.batch, plan.rows)
    return destinations


class Results:
    """The tensor behind each form during a call, and what the call then returns.

    With `staged`, the caller's arrays are written only by `finish`, so an error leaves them whole.
    A write that reduces has a running result: (..., 1, N) down the rows, and else (..., M, 1).
    """

    def __init__(
        self, plan: Plan, interface: Interface, arguments: Arguments, *, staged: bool
    ) -> None:
        self._plan, self._given, graph = plan, arguments.destinations, plan.graph
        self._destinations = check_data(plan, interface, arguments)
        self.tensors = interface.matrices(arguments)
        self._writes = [graph.write_of(output) for output in graph.outputs]
        if self._destinations and not staged:
            self._detach_inputs()
        self._working = [self._begin(index, staged) for index in range(len(plan.outputs))]
        for output, write, working in zip(graph.outputs, self._writes, self._working, strict=True):
            self.tensors |= dict.fromkeys(output.targets, self._as_matrix(write, working))
        for source, write in graph.meaning.writes.items():
            if source.is_total:
                self.tensors[source] = self._running(write)

    def detach_operand(self, matrix: Matrix) -> Matrix:
        """A or B, copied if an output would overwrite it."""
        return with_parts(matrix, lambda part: part.copy() if self._threats(part) else part)

    def settle(self, round: Round) -> list[Source]:
        """Turn the running results of a finished round into the totals that later ones read."""
        sinks = (self._plan.graph.meaning.forms[sink] for sink in round.sinks)
        totals = [form for form in sinks if isinstance(form, Write) and form.source.is_total]
        for write in totals:
            self.tensors[write.source] = _total(write, self.tensors[write.source])
        return [write.source for write in totals]

    def finish(self) -> Any:
        results = [self._end(index) for index in range(len(self._working))]
        for index, output in reversed([*enumerate(self._plan.graph.outputs)]):
            if output.mx:
                codes, scales = (np.asarray(x).view(np.uint8) for x in results[index : index + 2])
                results[index : index + 2] = [MxTensor(codes, scales, output.mx)]
        return tuple(results) if self._plan.graph.returns_tuple else results[0]

    def _threats(self, array: Array) -> list[Array]:
        return threats_to(array, self._destinations.values())

    def _detach_inputs(self) -> None:
        """Copy each input that an output would overwrite before all of it has been read."""
        meaning, destinations = self._plan.graph.meaning, self._destinations
        # A base is copied into its own output at the start, and never read again.
        bases = {write.base: at for at, write in enumerate(self._writes) if write and write.base}
        for source, array in self.tensors.items():
            if source in bases and all(form.source != source for form in meaning.accesses):
                others = [each for at, each in destinations.items() if at != bases[source]]
                self.tensors[source] = array.copy() if threats_to(array, others) else array
            elif meaning.is_one_loop:
                self.tensors[source] = detach_input(array, destinations.values())
            elif self._threats(array):
                self.tensors[source] = array.copy()

    def _running(self, write: Write) -> Array:
        plan = self._plan
        assert write.combine is not None
        shape = (*plan.batch, *((1, write.extent) if write.map.stride else (plan.m, 1)))
        return np.full(
            shape, reductions.identity(write.combine, write.dtype), wide_type(write.dtype)
        )

    def _begin(self, index: int, staged: bool) -> Array:
        plan, spec, write = self._plan, self._plan.outputs[index], self._writes[index]
        if write and write.reduces:
            return self._running(write)
        working = self._destinations.get(index)
        if working is None:
            is_covered = not staged and plan.rows == plan.m
            working = (np.empty if is_covered else np.zeros)(spec.shape, spec.dtype)
        elif staged or not working.dtype.isnative or not self._can_write(working):
            working = np.array(working, spec.dtype, order="C")
        if write and write.base:
            working[...] = self.tensors[write.base].reshape(spec.shape)
        return working

    def _can_write(self, array: Array) -> bool:
        """A loop on panels takes any strides, but strips of rows need dense ones."""
        plan = self._plan
        is_panel = array.shape[:-1] == (*plan.batch, plan.m) and plan.graph.meaning.is_one_loop
        return is_panel or array.flags.c_contiguous

    def _as_matrix(self, write: Write | None, working: Array) -> Array:
        if write is None or write.reduces:
            return working
        if write.base:
            return working.reshape(self.tensors[write.base].shape)
        plan, map = self._plan, write.map
        batch = map.shared(plan.batch) if map.shared_axes else plan.batch
        shape = (*batch, plan.m if map.has_rows else 1, write.extent)
        return working if working.shape == shape else working.reshape(shape)

    def _end(self, index: int) -> object:
        plan, write = self._plan, self._writes[index]
        result, destination = self._working[index], self._destinations.get(index)
        if write and write.reduces:
            result = cast(_total(write, result), write.dtype).reshape(plan.outputs[index].shape)
            if write.map.has_rows and plan.rows < plan.m:
                result[plan.rows :] = 0 if destination is None else destination[plan.rows :]
        if destination is None:
            return result
        if destination is not result:
            destination[...] = result
        return self._given[index]


def _total(write: Write, running: Array) -> Array:
    map, batch = write.map, range(-running.ndim, -2)
    axes = [axis for axis in batch if axis + 2 in map.shared_axes]
    if not map.has_rows and not map.stride:
        axes.append(-2)
    if not axes:
        return running
    assert write.combine is not None
    with np.errstate(all="ignore"):
        return reductions.reduce(write.combine, running, tuple(axes))
