"""A call whose epilogue and schedule are taken as they were once, for loops of many calls."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

from catlass_py._support.cache import BoundedCache
from catlass_py.blocks.call.arguments import Arguments, by_name
from catlass_py.blocks.call.operands import Pair, as_matrix
from catlass_py.blocks.pipeline import Call, Planner, Resolved, Runner, run_in_full, warned
from catlass_py.blocks.plan.tiling import Tiling
from catlass_py.blocks.replays import Replays
from catlass_py.epilogue.meaning.meaning import FrozenOps
from catlass_py.host.inputs import kinds_of, unlike_frozen

_RUNNERS_KEPT = 32


class FrozenCall:
    """What `Gemm.freeze` returns. Call it as the `Gemm`, with the same shapes and types."""

    def __init__(
        self, planner: Planner, call: Call, resolved: Resolved, tiling: Tiling | None = None
    ) -> None:
        self._planner = planner
        self._recording, arguments, groups = resolved
        self._grouping = call.grouping and (copy.deepcopy(call.grouping[0]), call.grouping[1])
        self._kinds = kinds_of(planner.take_inputs(call.named, True)) if planner.traces else None
        self._runners: BoundedCache[Runner] = BoundedCache(_RUNNERS_KEPT)
        self._replays = Replays()
        self._division = groups, self._recording.product.depths
        self._tiling = tiling or planner.tiling(self._recording, groups)
        runner = planner.new_runner(self._recording, arguments, groups, self._tiling)
        self._runners.get((arguments.signature, self._division), lambda: runner)
        self._ops = FrozenOps(self._recording.interface.graph.meaning)
        self.plan = warned(runner.plan)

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
        grouping = self._grouping
        if grouping is not None:
            grouping = named.pop("groups", grouping[0]), named.pop("group_list_type", grouping[1])
        pair = Pair(as_matrix(a, "a"), as_matrix(b, "b"))
        call = Call(*pair, by_name(inputs, named), evg_args, out, grouping)
        if not call.is_plain:
            return run_in_full(*self.prepare(call), call)[0]
        division = grouping and self._planner.product(call)
        given = {**self._recording.captured, **call.named}
        return self._replays.run(
            division, pair, given, lambda: run_in_full(*self.prepare(call), call)
        )

    def prepare(self, call: Call) -> tuple[Runner, Arguments]:
        """The runner of a call that is like the frozen one, and its arguments."""
        planner, recording = self._planner, self._recording
        product, groups = planner.product(call)
        if product != recording.product:
            if product._replace(depths=recording.product.depths) != recording.product:
                raise unlike_frozen("a and b", recording.product, product)
            recording = recording._replace(product=product)
        given: Mapping[str, object] = call.named
        if self._kinds is not None:
            given = planner.take_inputs(given, False)
            if (kinds := kinds_of(given)) != self._kinds:
                raise unlike_frozen("the inputs", self._kinds, kinds)
        arguments = planner.bind(recording, call, given, planning=False)
        division = groups, product.depths

        def make() -> Runner:
            self._ops.check(arguments.overrides)
            tiling = self._tiling if division == self._division else None
            return planner.new_runner(recording, arguments, groups, tiling)

        if recording.interface.graph.meaning.is_opaque:
            return make(), arguments
        return self._runners.get((arguments.signature, division), make), arguments
