"""A call whose epilogue and schedule are taken as they were once, for loops of many calls."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

from catlass_py._support.cache import BoundedCache
from catlass_py.blocks.call.arguments import by_name
from catlass_py.blocks.call.operands import Pair, as_matrix
from catlass_py.blocks.pipeline import Call, Planner, Runner, take_inputs, warned
from catlass_py.epilogue.meaning.meaning import FrozenOps
from catlass_py.host.inputs import kinds_of, unlike_frozen
from catlass_py.scheduler.problem import group_counts

_RUNNERS_KEPT = 32


class FrozenCall:
    """What `Gemm.freeze` returns. Call it as the `Gemm`, with the same shapes and types."""

    def __init__(self, planner: Planner, call: Call) -> None:
        self._planner = planner
        self._recording, arguments, groups = planner.resolve(call, planning=True)
        self._grouping = call.grouping and (copy.deepcopy(call.grouping[0]), call.grouping[1])
        self._kinds = kinds_of(take_inputs(call.named, True)) if planner.traces else None
        self._runners: BoundedCache[Runner] = BoundedCache(_RUNNERS_KEPT)
        self._tiling = planner.tiling(self._recording, groups)
        runner = planner.new_runner(self._recording, arguments, groups, self._tiling)
        self._runners.get((arguments.signature, groups), lambda: runner)
        self._ops = FrozenOps(self._recording.interface.graph.meaning)
        warned(runner.plan)

    def __call__(
        self,
        a: object,
        b: object,
        /,
        *,
        out: object = None,
        evg_args: object = None,
        inputs: Mapping[str, object] | None = None,
        **named: object,
    ) -> Any:
        """Give the epilogue's output. Data, numbers and groups may differ from call to call."""
        planner, recording, grouping = self._planner, self._recording, self._grouping
        if grouping is not None:
            kind: Any = named.pop("group_list_type", grouping[1])
            grouping = named.pop("groups", grouping[0]), kind
        left, right = as_matrix(a, "a"), as_matrix(b, "b")
        call = Call(left, right, by_name(inputs, named), evg_args, out, grouping)
        if (product := planner.product(call)) != recording.product:
            raise unlike_frozen("a and b", recording.product, product)
        given: Mapping[str, object] = call.named
        if self._kinds is not None:
            given = take_inputs(given, False)
            if (kinds := kinds_of(given)) != self._kinds:
                raise unlike_frozen("the inputs", self._kinds, kinds)
        arguments = planner.bind(recording, call, given, planning=False)
        groups = None if grouping is None else group_counts(*grouping, product.m)

        def make() -> Runner:
            self._ops.check(arguments.overrides)
            tiling = self._tiling if groups == self._tiling.schedule.groups else None
            return planner.new_runner(recording, arguments, groups, tiling)

        if recording.interface.graph.meaning.is_opaque:
            return make()(Pair(left, right), arguments)
        return self._runners.get((arguments.signature, groups), make)(Pair(left, right), arguments)
