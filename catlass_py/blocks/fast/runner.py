"""Runs a plan on data, with the engine that suits it."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from catlass_py._support.source import warn_user
from catlass_py.blocks.call.arguments import Arguments
from catlass_py.blocks.call.options import Options
from catlass_py.blocks.checked.launch import CheckedLaunch
from catlass_py.blocks.checked.sub_block import Traversal
from catlass_py.blocks.fast.blas.engine import FastEngine
from catlass_py.blocks.fast.segments import as_2d, batch_item, parts_of, segments_of, stack_of
from catlass_py.blocks.fast.stack import Matrix, Stack
from catlass_py.blocks.plan.plan import Plan
from catlass_py.blocks.results import Results
from catlass_py.codegen.lowering import lower
from catlass_py.device.formats import Array
from catlass_py.device.ordering import AccessLog
from catlass_py.device.tensors import GlobalTensor
from catlass_py.errors import HazardWarning
from catlass_py.host.workers import Progress


class FastRunner:
    """Holds a plan's loop and its scalars, ready to run."""

    def __init__(self, plan: Plan, options: Options) -> None:
        self.plan = plan
        self._progress = options.progress
        self._lowered = lower(plan.graph, plan.operands.accumulator)
        self._engine = FastEngine(
            self._lowered.loop,
            plan.operands,
            plan.arch,
            backend=plan.backend,
            threads=options.threads,
        )
        self._native = None
        if plan.backend == "llvm":
            from catlass_py.blocks.fast.native.engine import NativeEngine

            self._native = NativeEngine(self._lowered.loop, plan.operands, threads=options.threads)

    def __call__(
        self, a: Matrix, b: Matrix, arguments: Arguments, accumulator: Array | None = None
    ) -> Any:
        plan, inputs = self.plan, arguments.tensors
        results = Results(plan, arguments.destinations, staged=False)
        if arguments.destinations:
            a, b = results.detach_operand(a), results.detach_operand(b)
            inputs = {member: results.detach_input(array) for member, array in inputs.items()}
        nodes = plan.graph.nodes
        tensors = {member: as_2d(nodes[member], array) for member, array in inputs.items()}
        tensors |= results.tensors
        stack = stack_of(plan, a, b, tensors, self._lowered.members, accumulator)
        parts = parts_of(stack)
        if len(parts) == 1:
            self._run(stack, self._progress)
        else:
            for done, part in enumerate(parts, 1):
                self._run(part, None)
                if self._progress:
                    self._progress(done, len(parts))
        return results.finish()

    def _run(self, stack: Stack, progress: Progress | None) -> None:
        if self._native and self._native.takes(stack):
            self._native.run(stack, self._lowered.parameters, progress)
        else:
            sums_down = any(fold.axis == 0 for fold in self._lowered.loop.reductions)
            segments = segments_of(stack, sums_down=sums_down)
            self._engine.run(segments, self._lowered.parameters, progress)


class TileRunner:
    """Launches the checked engine once for each item of the batch.

    `watch` is given the item's index and each traversal of the graph.
    """

    def __init__(
        self,
        plan: Plan,
        options: Options,
        watch: Callable[[tuple[int, ...], Traversal], None] | None = None,
    ) -> None:
        self.plan = plan
        self._watch = watch
        self._progress = options.progress

    def __call__(
        self, a: Matrix, b: Matrix, arguments: Arguments, accumulator: Array | None = None
    ) -> Any:
        plan = self.plan
        results = Results(plan, arguments.destinations, staged=True)
        total, done = math.prod(plan.batch) * plan.schedule.tile_count, itertools.count(1)

        def on_piece() -> None:
            if self._progress:
                self._progress(next(done), total)

        known = {finding.code for finding in plan.findings}
        for index in np.ndindex(*plan.batch):
            per_node = self._node_arguments(arguments, results, index)
            watch = functools.partial(self._watch, index) if self._watch else None
            operands = batch_item(a, index), batch_item(b, index)
            launch = CheckedLaunch(plan, *operands, per_node, watch)
            given = None if accumulator is None else batch_item(accumulator, index)
            for hazard in launch.run(on_piece, given):
                # Planning cannot see into a user's node, so its hazards show only now.
                if plan.graph.has_own_nodes and hazard.code not in known:
                    known.add(hazard.code)
                    warn_user(HazardWarning(f"{hazard.code}: {hazard.message}"))
        return results.finish()

    def _node_arguments(
        self, arguments: Arguments, results: Results, index: tuple[int, ...]
    ) -> list[Any]:
        graph, group_count = self.plan.graph, self.plan.problem_shape.group_count

        def as_input(name: str, array: Array) -> GlobalTensor:
            item = batch_item(array, index).view()
            item.flags.writeable = False
            return GlobalTensor(name, item)

        tensors = {}
        for member, array in arguments.tensors.items():
            if group_count is not None and array.ndim == 3:
                array = np.broadcast_to(array, (group_count, *array.shape[1:]))
            tensors[member] = as_input(str(graph.nodes[member]), as_2d(graph.nodes[member], array))
        whole_item: Any = (*index, ...)
        for output in graph.outputs:
            name = f"the output of {graph.label(output.members[0])}"
            item = results.tensors[output.members[0]][whole_item]
            tensors |= dict.fromkeys(output.members, GlobalTensor(name, item, AccessLog(name)))
        return [
            arguments.for_node(graph, member, tensors.get(member), as_input)
            for member in range(len(graph))
        ]
