"""Runs a plan on the checked engine: a launch for each item of the batch, pass by pass."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import attrs
import numpy as np

from catlass_py._support.integers import runs_of
from catlass_py._support.source import warn_user
from catlass_py.blocks.call.arguments import Arguments, Interface
from catlass_py.blocks.call.operands import Given, Pair
from catlass_py.blocks.call.options import Options
from catlass_py.blocks.checked.launch import CheckedLaunch
from catlass_py.blocks.checked.repeats import Shapes
from catlass_py.blocks.checked.sub_block import Traversal
from catlass_py.blocks.plan.plan import Plan
from catlass_py.blocks.results import Results
from catlass_py.device.ordering import AccessLog
from catlass_py.device.tensors import GlobalTensor
from catlass_py.epilogue.contract import is_ours
from catlass_py.epilogue.meaning.maps import Source
from catlass_py.errors import HazardWarning
from catlass_py.host.inputs import batch_item

Index = tuple[int, ...]


class TileRunner:
    """`watch` is given the index of a batch item, and each traversal of the graph."""

    def __init__(
        self,
        plan: Plan,
        interface: Interface,
        options: Options,
        watch: Callable[[Index, Traversal], None] | None = None,
    ) -> None:
        self.plan, self.interface = plan, interface
        self._watch, self._ks = watch, runs_of(plan.depths or ())
        self._progress = options.progress

    def __call__(self, product: Pair | Given, arguments: Arguments) -> Any:
        plan, passes = self.plan, self.plan.ub.arrangement.passes
        results = Results(plan, self.interface, arguments, staged=True)
        launch_count = math.prod(plan.batch) if plan.depths is None else 1
        total, done = launch_count * plan.schedule.tile_count, itertools.count(1)

        def on_piece() -> None:
            if self._progress:
                self._progress(next(done), total)

        known = {finding.code for finding in plan.findings}
        launches: dict[Index, CheckedLaunch] = {}
        proved: set[Shapes] = set()
        # Dead lanes hold NaN and stale values, whose overflows mean nothing.
        with np.errstate(all="ignore"):
            # A total may run over the batch, so no item starts a pass before all end the last.
            for current in passes:
                for index in np.ndindex(*plan.batch):
                    if current is passes[0]:
                        launches[index] = self._launch(product, arguments, results, index, proved)
                    launches[index].run_pass(current, on_piece)
                    if current is passes[-1]:
                        self._end(launches.pop(index), known)
                for source in results.settle(current.round):
                    for index, launch in launches.items():
                        launch.publish(source, batch_item(results.tensors[source], index))
        return results.finish()

    def _launch(
        self,
        product: Pair | Given,
        arguments: Arguments,
        results: Results,
        index: Index,
        proved: set[Shapes],
    ) -> CheckedLaunch:
        items: list[Any] = [batch_item(each, index) for each in product]
        plan, own = self.plan, type(product)(*items)
        if plan.depths is not None:
            (group,), (a, b) = index, items
            plan, ks = attrs.evolve(plan, schedule=plan.schedule.of_problem(group)), self._ks[group]
            own = Pair(a[:, ks], b[ks])
        watch = functools.partial(self._watch, index) if self._watch else None
        tensors = self._tensors(arguments, results, index)
        launch = CheckedLaunch(plan, own, arguments, tensors, proved, watch)
        launch.begin()
        return launch

    def _end(self, launch: CheckedLaunch, known: set[str]) -> None:
        launch.end()
        # Planning cannot see into a user's stages, so their hazards show only now.
        if not all(is_ours(node.get_callbacks) for node in self.plan.graph.nodes):
            for hazard in launch.hazards:
                if hazard.code not in known:
                    known.add(hazard.code)
                    warn_user(HazardWarning(f"{hazard.code}: {hazard.message}"))

    def _tensors(
        self, arguments: Arguments, results: Results, index: Index
    ) -> dict[Source, GlobalTensor]:
        graph, groups = self.plan.graph, self.plan.problem_shape.group_count
        tensors = {}
        for source, array in results.tensors.items():
            if source in arguments.tensors:
                item = batch_item(array, index)
                is_per_group = (
                    groups is not None and item.ndim == 3 and source in self.interface.reads
                )
                item = np.broadcast_to(
                    item, (groups or 0, *item.shape[1:]) if is_per_group else item.shape
                )
                tensors[source] = GlobalTensor(self.interface.name_of(source), item)
            elif source.is_total:
                tensors[source] = GlobalTensor("a running total", batch_item(array, index))
        for output in graph.outputs:
            name, array = (
                f"the output of {graph.label(output.members[0])}",
                results.tensors[output.targets[0]],
            )
            # What an opaque node gives for one item need not be a matrix.
            whole_item: Any = (*index, ...)
            item = batch_item(array, index) if graph.write_of(output) else array[whole_item]
            tensors |= dict.fromkeys(output.targets, GlobalTensor(name, item, AccessLog(name)))
        return tensors
