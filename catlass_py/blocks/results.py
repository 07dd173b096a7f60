"""The arrays that a call writes: fresh ones or the caller's, which must not get in the way."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from catlass_py.blocks.fast.stack import Matrix
from catlass_py.blocks.plan.plan import Plan
from catlass_py.device import reductions
from catlass_py.device.casts import cast
from catlass_py.device.formats import Array, wide_type
from catlass_py.device.mx import MxTensor
from catlass_py.epilogue.nodes import VisitorReduce
from catlass_py.host.destinations import check_destinations, detach_input, threats_to


class Results:
    """Where each output node writes during a call, and what the call then returns.

    With `staged`, the caller's arrays are written only by `finish`, so an error leaves them whole.
    """

    def __init__(self, plan: Plan, given: Mapping[int, object], *, staged: bool) -> None:
        self._plan = plan
        self._given = given
        self._destinations = check_destinations(plan.outputs, given, planning=False)
        groups = plan.schedule.groups
        self._rows = plan.m if groups is None else sum(groups)
        self._working = [self._begin(index, staged) for index in range(len(plan.outputs))]
        self.tensors = {
            member: working
            for output, working in zip(plan.graph.outputs, self._working, strict=True)
            for member in output.members
        }

    def detach_operand(self, matrix: Matrix) -> Matrix:
        """A or B, copied if an output would overwrite it."""
        if not isinstance(matrix, MxTensor):
            return matrix.copy() if self._threats(matrix) else matrix
        if self._threats(matrix.codes) or self._threats(matrix.scales):
            return MxTensor(matrix.codes.copy(), matrix.scales.copy(), matrix.format, matrix.axis)
        return matrix

    def detach_input(self, array: Array) -> Array:
        """An input, copied if an output would overwrite it other than element for element."""
        return detach_input(array, self._destinations.values())

    def finish(self) -> Any:
        results = [self._end(index) for index in range(len(self._working))]
        return tuple(results) if self._plan.graph.returns_tuple else results[0]

    def _threats(self, array: Array) -> list[Array]:
        return threats_to(array, self._destinations.values())

    def _reduction(self, index: int) -> VisitorReduce | None:
        node = self._plan.graph.nodes[self._plan.graph.outputs[index].members[0]]
        return node if isinstance(node, VisitorReduce) else None

    def _begin(self, index: int, staged: bool) -> Array:
        plan, spec = self._plan, self._plan.outputs[index]
        if node := self._reduction(index):
            shape = (*plan.batch, *((1, plan.n) if node.axis == 0 else (plan.m, 1)))
            return np.full(shape, reductions.identity(node.op, node.dtype), wide_type(node.dtype))
        destination = self._destinations.get(index)
        if destination is None:
            allocate = np.zeros if staged or self._rows < plan.m else np.empty
            return allocate(spec.shape, spec.dtype)
        if staged or not destination.dtype.isnative:
            return np.array(destination, spec.dtype, order="C")
        return destination

    def _end(self, index: int) -> object:
        result, destination = self._working[index], self._destinations.get(index)
        if node := self._reduction(index):
            with np.errstate(all="ignore"):
                total = reductions.reduce(node.op, result, None) if node.axis is None else result
            result = cast(total, node.dtype).reshape(self._plan.outputs[index].shape)
            if node.axis == 1 and self._rows < self._plan.m:
                result[self._rows :] = 0 if destination is None else destination[self._rows :]
        if destination is None:
            return result
        if destination is not result:
            destination[...] = result
        return self._given[index]
