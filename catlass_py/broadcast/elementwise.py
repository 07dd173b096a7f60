"""Elementwise: a function of arrays that broadcast, planned as a vector kernel and then run."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from catlass_py._support.cache import BoundedCache
from catlass_py.broadcast.arguments import Arguments, Callee
from catlass_py.broadcast.checked_engine import CheckedLaunch
from catlass_py.broadcast.dataflow import dataflow_of
from catlass_py.broadcast.fast_engine import FastEngine
from catlass_py.broadcast.options import Options
from catlass_py.broadcast.plan import ElementwisePlan
from catlass_py.broadcast.planning import make_plan
from catlass_py.broadcast.shapes import full_shape
from catlass_py.device.formats import Array
from catlass_py.epilogue.meaning.meaning import FrozenOps
from catlass_py.epilogue.tracing import FusedFunction
from catlass_py.epilogue.tracing.language.capture import capture, parameters_of
from catlass_py.host.destinations import check_destinations, detach_input, entries_of
from catlass_py.host.inputs import merge_inputs, unlike_frozen

_CACHE_SIZE = 32
_check_shapes = functools.lru_cache(maxsize=256)(full_shape)


class _Caches:
    def __init__(self) -> None:
        self.callees: BoundedCache[Callee] = BoundedCache(_CACHE_SIZE)
        self.plans: BoundedCache[ElementwisePlan] = BoundedCache(_CACHE_SIZE)
        self.engines: BoundedCache[FastEngine] = BoundedCache(_CACHE_SIZE)


@attrs.frozen(eq=False)
class Elementwise(Options):
    """An element-wise function, as a kernel on the vector cores would compute it.

    Several threads may use the same `Elementwise`.

    Args:
        function: A function in the language of `fuse`, with no accumulator, or a NumPy ufunc.
        arch: The chip, or its name.
        cores: Vector cores to use; by default all of the chip's.
        profile: What the kernel language can do: a `Profile`, `"AscendC"` or `"DSL"`.
        mode: `fast` runs one fused loop. `checked` replays the plan, and checks its ordering.
        backend: What runs the fast loop: `llvm`, `numpy`, or `auto` for llvm where installed.
        threads: Host threads in fast mode; by default all usable cores.
        merge_axes: Let the tiling join neighbouring axes on which the same tensors broadcast.
        max_live_buffers: The most buffers to use. By default register chains add some only
            while each keeps 48 KiB.
        steps: Your own steps, in place of those that a plan would derive. They are checked alike.
        progress: Called as `progress(done, total)` while a call runs.
    """

    _caches: _Caches = attrs.field(init=False, repr=False, factory=_Caches)

    def __call__(
        self,
        /,
        *args: object,
        out: object = None,
        inputs: Mapping[str, object] | None = None,
        **named: object,
    ) -> Any:
        """Give the function's output, or a tuple of several. Each has the full broadcast shape.

        Args:
            *args: Arrays, CPU torch tensors and Python numbers, in the order of the parameters.
            out: Arrays to write into, in the form of the result; an entry may be None, or an input.
            inputs: Arguments by name, whatever the name.
            **named: The same, as keywords.
        """
        return self._run(*self._prepare(args, inputs, named, planning=False), out)

    def freeze(
        self, /, *args: object, inputs: Mapping[str, object] | None = None, **named: object
    ) -> Callable[..., Any]:
        """Give a function that repeats this call with the least overhead, like `Gemm.freeze`."""
        plan, frozen = self._prepare(args, inputs, named, planning=True)
        plan._flow.bind(frozen.numbers, self.arch)
        callee = self._callee(len(args))
        kinds = callee.bind(args, merge_inputs(inputs, named), planning=True).kinds
        captured = {name: x for name, x in frozen.tensors.items() if name not in kinds}
        ops = FrozenOps(plan._flow.meaning)

        def call(*args: object, out: object = None, inputs: Any = None, **named: object) -> Any:
            arguments = callee.bind(args, merge_inputs(inputs, named), planning=False)
            if arguments.kinds != kinds:
                raise unlike_frozen("the inputs", kinds, arguments.kinds)
            arguments.tensors.update(captured)
            ops.check()
            return self._run(plan, arguments, out)

        return call

    def plan(
        self,
        /,
        *args: object,
        out: object = None,
        inputs: Mapping[str, object] | None = None,
        **named: object,
    ) -> ElementwisePlan:
        """Check a call without running it, and give its plan. Any array may be a `TensorSpec`."""
        plan, arguments = self._prepare(args, inputs, named, planning=True)
        plan._flow.bind(arguments.numbers, self.arch)
        check_destinations(plan.outputs, entries_of(out, len(plan.outputs)), planning=True)
        return plan

    def _prepare(
        self,
        args: Sequence[object],
        inputs: Mapping[str, object] | None,
        named: Mapping[str, object],
        *,
        planning: bool,
    ) -> tuple[ElementwisePlan, Arguments]:
        callee = self._callee(len(args))
        arguments = callee.bind(args, merge_inputs(inputs, named), planning=planning)
        # Its errors name the axis, which the tracer's cannot.
        _check_shapes(tuple([(name, array.shape) for name, array in arguments.tensors.items()]))
        run = capture(callee, arguments.specs, callee.parameters)

        def make() -> ElementwisePlan:
            flow = dataflow_of(run, arguments.tensors, self.arch, self.profile)
            plan = make_plan(flow, self)
            flow.bind(arguments.numbers, self.arch)  # Records its ops while they match the key.
            return plan

        key = run.record(arguments.numbers)
        # A plan holds this call's ops, so it must serve no call that would record them anew.
        numbers = bool(run.trace.calls) and repr(arguments.numbers)
        plan = self._caches.plans.get((key, numbers), make)
        for name, array in run.captured.items():
            if name in plan._flow.input_shapes:
                arguments.tensors[name] = array
        return plan, arguments

    def _callee(self, count: int) -> Callee:
        function = self.function
        if isinstance(function, FusedFunction):
            function = function.function
        if isinstance(function, np.ufunc):
            return self._caches.callees.get(count, lambda: Callee(self.function, count))
        names, positional, defaults, takes_any = parameters_of(function)
        key = count, names, positional, takes_any, *[(name, id(x)) for name, x in defaults.items()]
        return self._caches.callees.get(key, lambda: Callee(self.function, count))

    def _run(self, plan: ElementwisePlan, arguments: Arguments, out: object) -> Any:
        run = self._run_checked if self.mode == "checked" else self._run_fast
        if out is None:
            results: Sequence[object] = run(plan, arguments, {})
        else:
            given = entries_of(out, len(plan.outputs))
            outputs = run(plan, arguments, check_destinations(plan.outputs, given, planning=False))
            results = [given.get(index, output) for index, output in enumerate(outputs)]
        return tuple(results) if plan._flow.returns_tuple else results[0]

    def _run_fast(
        self, plan: ElementwisePlan, arguments: Arguments, destinations: Mapping[int, Array]
    ) -> list[Array]:
        tensors, numbers, _ = arguments
        # `repr` keeps 0.0 apart from -0.0.
        engine = self._caches.engines.get(
            (plan, repr(numbers)),
            lambda: FastEngine(plan._flow, plan._flow.bind(numbers, self.arch), plan.backend),
        )
        outputs = [
            destinations[index] if index in destinations else np.empty(spec.shape, spec.dtype)
            for index, spec in enumerate(plan.outputs)
        ]
        if destinations:
            tensors = {name: detach_input(x, destinations.values()) for name, x in tensors.items()}
        engine.run(tensors, outputs, self.threads, self.progress)
        return outputs

    def _run_checked(
        self, plan: ElementwisePlan, arguments: Arguments, destinations: Mapping[int, Array]
    ) -> list[Array]:
        launch = CheckedLaunch(
            plan, arguments.tensors, plan._flow.bind(arguments.numbers, self.arch)
        )
        outputs = launch.run(self.progress)
        for index, destination in destinations.items():
            destination[...] = outputs[index]
        return outputs
