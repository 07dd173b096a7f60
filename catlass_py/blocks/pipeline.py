"""Takes a call from its arguments to a runner, remembering what it can between calls."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple, TypeAlias

import attrs
import numpy as np

from catlass_py._support.cache import BoundedCache
from catlass_py._support.source import warn_user
from catlass_py.blocks.call.arguments import Arguments, Interface, as_input
from catlass_py.blocks.call.operands import Product, product_of, spec_of
from catlass_py.blocks.call.options import Options
from catlass_py.blocks.fast.runner import FastRunner, TileRunner
from catlass_py.blocks.plan.checks import make_plan, problem_of
from catlass_py.blocks.plan.plan import Plan
from catlass_py.device.arrays import TensorSpec
from catlass_py.device.formats import Array, Number
from catlass_py.epilogue.compute.compute_fn import behaviour_of, is_settled, rehearse
from catlass_py.epilogue.graph.building import build_graph, in_member_order
from catlass_py.epilogue.graph.folding import fold_chains
from catlass_py.epilogue.graph.graph import Graph
from catlass_py.epilogue.graph.ub_plan import UbPlan, plan_ub
from catlass_py.epilogue.graph.visitors import TreeVisitor, Visitor
from catlass_py.epilogue.nodes import VisitorAccLoad, VisitorAuxStore, VisitorCompute
from catlass_py.epilogue.tracing import FusedFunction
from catlass_py.epilogue.tracing.fused import graph_of, run_on
from catlass_py.epilogue.tracing.language.capture import InputSpec
from catlass_py.errors import ArgumentError, HazardWarning
from catlass_py.scheduler.planning import plan_schedule
from catlass_py.scheduler.problem import group_counts
from catlass_py.scheduler.registry import is_built_in
from catlass_py.scheduler.schedule import Schedule

_CACHE_SIZE = 32
Groups: TypeAlias = tuple[int, ...] | None
Runner: TypeAlias = FastRunner | TileRunner


class Call(NamedTuple):
    """What a caller passed. `grouping` is the group list and its type, for a grouped matmul."""

    a: object
    b: object
    named: Mapping[str, object]
    evg_args: object
    out: object
    grouping: tuple[object, str] | None = None


class _Epilogue(NamedTuple):
    interface: Interface
    ub: UbPlan
    has_own_nodes: bool


class Recording(NamedTuple):
    """What the user's epilogue said for one call's shapes and types."""

    product: Product
    epilogue: _Epilogue
    captured: Mapping[str, Array]


class Planner:
    """The caches of one Gemm. Threads may share it.

    Nothing of the user's is trusted to stay as it was. Every call runs their function, their ops
    and their scheduler again, and what those did is the key of each cache.
    """

    def __init__(self, options: Options) -> None:
        self._options = options
        self._products: BoundedCache[Product] = BoundedCache(_CACHE_SIZE)
        self._graphs: BoundedCache[Graph] = BoundedCache(_CACHE_SIZE)
        self._epilogues: BoundedCache[_Epilogue] = BoundedCache(_CACHE_SIZE)
        self._schedules: BoundedCache[Schedule] = BoundedCache(_CACHE_SIZE)
        self._runners: BoundedCache[Runner] = BoundedCache(_CACHE_SIZE)
        self.traces = isinstance(options.epilogue, FusedFunction)
        self._has_own_scheduler = options.scheduler and not is_built_in(options.scheduler.cls)
        nodes = in_member_order(options.epilogue) if isinstance(options.epilogue, Visitor) else ()
        self._has_own_ops = any(
            isinstance(node, VisitorCompute) and not is_settled(node.op) for node in nodes
        )

    def plan(self, call: Call) -> tuple[Plan, Arguments]:
        """Make every check, and compile nothing."""
        recording, arguments, groups = self.resolve(call, planning=True)
        plan = self._plan(recording, arguments, groups, self._schedule(recording, groups))
        graph = attrs.evolve(
            plan.graph, captured={name: recording.captured[name] for name in plan.graph.captured}
        )
        return warned(attrs.evolve(plan, graph=graph)), arguments

    def prepare(self, call: Call) -> tuple[Runner, Arguments]:
        recording, arguments, groups = self.resolve(call, planning=False)
        product, epilogue, _ = recording
        # A user's node may judge any of its arguments, so it is asked on every call.
        if epilogue.has_own_nodes:
            runner = self.new_runner(recording, arguments, groups)
        else:
            schedule = self._schedule(recording, groups) if self._has_own_scheduler else None
            ops = self._has_own_ops and _behaviours(
                epilogue.interface.graph.bind(arguments.scalars, arguments.overrides)
            )
            key = product, epilogue.interface, arguments.signature, groups, schedule, ops
            runner = self._runners.get(
                key, lambda: self.new_runner(recording, arguments, groups, schedule)
            )
        warned(runner.plan)
        return runner, arguments

    def resolve(self, call: Call, *, planning: bool) -> tuple[Recording, Arguments, Groups]:
        """Run the user's epilogue, and match the call's arguments to its nodes."""
        product = self.product(call)
        groups = None if call.grouping is None else group_counts(*call.grouping, product.m)
        if isinstance(self._options.epilogue, FusedFunction):
            named: Mapping[str, object] = take_inputs(call.named, planning)
            recording = self._trace(self._options.epilogue, product, named, groups)
        else:
            named, recording = call.named, self._build(product)
        return recording, self.bind(recording, call, named, planning=planning), groups

    def bind(
        self, recording: Recording, call: Call, named: Mapping[str, object], *, planning: bool
    ) -> Arguments:
        interface = recording.epilogue.interface
        if call.evg_args is not None and (self.traces or self._options.fold):
            raise ArgumentError(
                "evg_args follows the nesting of a graph as it was written, which tracing and "
                "folding do not keep. Pass the arguments by name."
            )
        if not self.traces:
            interface.refuse_unknown(named)
        if recording.captured:
            named = {**recording.captured, **named}
        return interface.bind(named, call.evg_args, call.out, planning=planning)

    def product(self, call: Call) -> Product:
        a, b, options = call.a, call.b, self._options

        def make() -> Product:
            specs, grouped = (spec_of(a, "a"), spec_of(b, "b")), call.grouping is not None
            return product_of(*specs, options.arch, hf32=options.hf32, grouped=grouped)

        if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
            return self._products.get((a.shape, a.dtype, b.shape, b.dtype), make)
        return make()

    def new_runner(
        self,
        recording: Recording,
        arguments: Arguments,
        groups: Groups,
        schedule: Schedule | None = None,
    ) -> Runner:
        plan = self._plan(
            recording, arguments, groups, schedule or self._schedule(recording, groups)
        )
        by_tile = self._options.mode == "checked" or recording.epilogue.has_own_nodes
        return (TileRunner if by_tile else FastRunner)(plan, self._options)

    def _trace(
        self, function: FusedFunction, product: Product, inputs: Mapping[str, Any], groups: Groups
    ) -> Recording:
        options, acc = self._options, product.accumulator
        specs = {name: _traced_as(name, value, product) for name, value in inputs.items()}
        run = run_on(function, acc, specs)
        key = run.record(inputs)
        if run.trace.calls:
            # The graph holds this call's ops, so it must serve no plan that would record them anew.
            key = key, product, groups, repr([x for x in inputs.values() if np.isscalar(x)])

        def make() -> _Epilogue:
            graph = graph_of(run, acc, arch=options.arch, fold=options.fold is not False)
            return self._epilogue(attrs.evolve(graph, captured=dict.fromkeys(graph.captured, 0)))

        return Recording(product, self._epilogues.get(key, make), run.captured)

    def _build(self, product: Product) -> Recording:
        visitor, dtype = self._options.epilogue, product.operands.accumulator
        assert not isinstance(visitor, FusedFunction)

        def build() -> Graph:
            return build_graph(
                visitor or TreeVisitor(VisitorAuxStore(dtype), VisitorAccLoad(dtype))
            )

        def make() -> _Epilogue:
            return self._epilogue(fold_chains(build()) if self._options.fold else build())

        ops = self._has_own_ops and _behaviours(self._graphs.get(dtype, build))
        epilogue = self._epilogues.get((dtype, ops), make)
        return Recording(product, make() if epilogue.has_own_nodes else epilogue, {})

    def _epilogue(self, graph: Graph) -> _Epilogue:
        options = self._options
        ub = plan_ub(
            graph,
            arch=options.arch,
            compute_length=options.compute_length,
            acc_in_ub=options.acc_in_ub,
        )
        return _Epilogue(Interface(graph), ub, graph.has_own_nodes)

    def _schedule(self, recording: Recording, groups: Groups) -> Schedule:
        options, graph = self._options, recording.epilogue.interface.graph
        problem = problem_of(options, recording.product, graph, groups)
        scheduler = options.scheduler or ("swat" if groups is None else "group_split_m")
        if self._has_own_scheduler:
            return plan_schedule(scheduler, problem)
        return self._schedules.get(problem, lambda: plan_schedule(scheduler, problem))

    def _plan(
        self, recording: Recording, arguments: Arguments, groups: Groups, schedule: Schedule
    ) -> Plan:
        product, (interface, ub, _), _ = recording
        problem = problem_of(self._options, product, interface.graph, groups)
        return make_plan(self._options, product, problem, interface.graph, arguments, ub, schedule)


def take_inputs(named: Mapping[str, object], planning: bool) -> dict[str, Array | Number]:
    """The arguments of a fused function. One that is None keeps its default."""
    return {name: as_input(x, name, planning) for name, x in named.items() if x is not None}


def _behaviours(graph: Graph) -> Hashable:
    """What the ops that can change do now."""
    return tuple(
        behaviour_of(node.op, rehearse(node.op, node.dtype, len(operands)))
        for node, operands in zip(graph.nodes, graph.operands, strict=True)
        if isinstance(node, VisitorCompute) and not is_settled(node.op)
    )


def _traced_as(name: str, value: Array | Number, product: Product) -> InputSpec:
    if not isinstance(value, np.ndarray):
        return type(value)
    groups = product.group_count
    if value.shape == (groups, product.n) and groups not in (1, product.m):
        raise ArgumentError(
            f"Input {name!r} has shape {value.shape}. For a row for each group, pass it with shape "
            f"(G, 1, N), as in {name}[:, None].",
            name=name,
            got=value.shape,
        )
    # Within one group, a (G, 1, N) input is a row.
    per_group = groups is not None and value.ndim == 3
    return TensorSpec(value.shape[1:], value.dtype) if per_group else value


def warned(plan: Plan) -> Plan:
    for finding in plan.findings:
        if finding.severity == "warning":
            warn_user(HazardWarning(f"{finding.code}: {finding.message}"))
    return plan
