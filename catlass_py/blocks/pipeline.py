"""Takes a call from its arguments to a runner, remembering what it can between calls."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple, TypeAlias

import attrs
import numpy as np

from catlass_py._support.cache import BoundedCache
from catlass_py._support.source import warn_user
from catlass_py.blocks.call.arguments import Arguments, Interface, input_name
from catlass_py.blocks.call.operands import Pair, Product, divided_along_k, product_of
from catlass_py.blocks.call.options import Options
from catlass_py.blocks.checked.runner import TileRunner
from catlass_py.blocks.fast.runner import FastRunner
from catlass_py.blocks.fast.stack import Launch
from catlass_py.blocks.plan.checks import make_plan, problem_of, with_layouts
from catlass_py.blocks.plan.plan import Plan
from catlass_py.blocks.plan.tensors import ask_nodes
from catlass_py.blocks.plan.tiling import Tiling, choose_tiling
from catlass_py.blocks.replays import Replays
from catlass_py.device.arrays import TensorSpec
from catlass_py.device.formats import Array, Number
from catlass_py.epilogue.compute.compute_fn import is_settled
from catlass_py.epilogue.contract import VisitorImpl, is_ours, statement_of
from catlass_py.epilogue.graph.building import build_graph, in_member_order
from catlass_py.epilogue.graph.folding import fold_chains
from catlass_py.epilogue.graph.graph import Graph
from catlass_py.epilogue.graph.visitors import TreeVisitor, Visitor
from catlass_py.epilogue.nodes import VisitorAccLoad, VisitorAuxStore, VisitorCompute
from catlass_py.epilogue.tracing import FusedFunction
from catlass_py.epilogue.tracing.chip.generated_ops import Copy
from catlass_py.epilogue.tracing.fused import graph_of, run_on
from catlass_py.epilogue.tracing.language.capture import InputSpec, check_names, parameters_of
from catlass_py.epilogue.tracing.matmul.leaves import Target
from catlass_py.errors import ArgumentError, HazardWarning
from catlass_py.host.destinations import check_destinations
from catlass_py.host.inputs import as_input
from catlass_py.scheduler.problem import group_counts
from catlass_py.scheduler.registry import is_built_in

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
    grouping: tuple[object, object] | None = None

    @property
    def is_plain(self) -> bool:
        """Whether all its arguments come by name, and all its outputs are fresh."""
        return self.out is None and self.evg_args is None


class Recording(NamedTuple):
    """What the user's epilogue said for one call's shapes and types."""

    product: Product
    interface: Interface
    captured: Mapping[str, Array]
    is_settled: bool = True
    """False if a visitor has nodes or ops of the user's, which may answer otherwise next time."""


Recorded: TypeAlias = tuple[Recording, Mapping[str, object], Groups]
"""With the call's arguments by name, as the epilogue took them."""


class Resolved(NamedTuple):
    """A call, matched to its epilogue. `groups` are those that divide M."""

    recording: Recording
    arguments: Arguments
    groups: Groups


class Planner:
    """The caches of one Gemm. Threads may share it.

    Nothing of the user's is trusted to stay as it was. Every call runs their function, their nodes,
    their ops and their scheduler again, and what those did is the key of each cache.
    """

    def __init__(self, options: Options, shapes_kept: int = _CACHE_SIZE) -> None:
        self._options = options
        self._products: BoundedCache[Product] = BoundedCache(shapes_kept)
        self._interfaces: BoundedCache[Interface] = BoundedCache(shapes_kept)
        self._tilings: BoundedCache[Tiling] = BoundedCache(_CACHE_SIZE)
        self._runners: BoundedCache[Runner] = BoundedCache(_CACHE_SIZE)
        self._replays = Replays()
        self.traces = isinstance(options.epilogue, FusedFunction)
        self._has_own_scheduler = options.scheduler and not is_built_in(options.scheduler.cls)
        nodes = in_member_order(options.epilogue) if isinstance(options.epilogue, Visitor) else ()
        self._doubtful = [x for x in nodes if not is_ours(type(x)) or not _is_settled(x)]

    def plan(self, call: Call, resolved: Resolved, tiling: Tiling | None = None) -> Plan:
        """Make every check, and compile nothing."""
        recording, arguments, groups = resolved
        plan = self._plan(recording, arguments, groups, tiling or self.tiling(recording, groups))
        graph = attrs.evolve(
            plan.graph, captured={name: recording.captured[name] for name in plan.graph.captured}
        )
        plan = warned(attrs.evolve(plan, graph=graph))
        check_destinations(plan.outputs, arguments.destinations, planning=True)
        named = self._described(call, plan.graph, arguments)
        plan = attrs.evolve(plan, named=named, is_traced=self.traces)
        if self._options.epilogue is None:
            load, store = graph.nodes
            copied = TreeVisitor(store, TreeVisitor(VisitorCompute(Copy(), plan.c_type), load))
            plan = attrs.evolve(plan, graph_for_export=build_graph(copied, plan.n).bind({}))
        return with_layouts(plan, call.a, call.b, arguments)

    def _described(
        self, call: Call, graph: Graph, arguments: Arguments
    ) -> dict[str, TensorSpec | Number]:
        """The named inputs in the call's order, and then the other tensors."""
        bound = {input_name(graph, at): x for at, x in arguments.tensors.items()}
        known = {**arguments.scalars, **bound}
        given = {
            name: x if self.traces or isinstance(x, int | float) else known.get(name)
            for name, x in call.named.items()
        }
        given = {name: x for name, x in given.items() if x is not None}
        given |= {name: x for name, x in {**graph.captured, **bound}.items() if name not in given}
        return {
            name: TensorSpec(x.shape, x.dtype) if isinstance(x, np.ndarray) else x
            for name, x in self.take_inputs(given, planning=True).items()
        }

    def run(self, call: Call) -> Any:
        """The result of a call whose operands are matrices."""
        recording, named, groups = recorded = self._record(call, planning=False)
        if self._has_own_scheduler or not recording.is_settled or not call.is_plain:
            return run_in_full(*self.prepare(call, recorded), call)[0]
        return self._replays.run(
            (recording.interface, recording.product, groups),
            call[:2],
            {**recording.captured, **named},
            lambda: run_in_full(*self.prepare(call, recorded), call),
        )

    def prepare(self, call: Call, recorded: Recorded | None = None) -> tuple[Runner, Arguments]:
        """The runner of a call, and its arguments."""
        recording, named, groups = recorded or self._record(call, planning=False)
        arguments = self.bind(recording, call, named, planning=False)
        resolved = Resolved(recording, arguments, groups)
        tiling = self.tiling(recording, groups) if self._has_own_scheduler else None
        return self.runner(resolved, tiling, self._runners), arguments

    def runner(
        self, resolved: Resolved, tiling: Tiling | None, kept: BoundedCache[Runner]
    ) -> Runner:
        """One from `kept`, where a key can vouch for it."""
        recording, arguments, groups = resolved
        product, interface = recording[:2]

        def make() -> Runner:
            return self.new_runner(recording, arguments, groups, tiling)

        key: Hashable = product, interface, arguments.signature, groups, tiling and tiling.schedule
        if recording.is_settled:
            runner = kept.get(key, make)
        elif self.runs_own_stages(interface):
            runner = make()
        else:
            graph = interface.graph.overridden(arguments.overrides).bind(arguments.scalars)
            runner = kept.get((key, graph.meaning.record()), make)
            ask_nodes(interface, graph, arguments, runner.plan.problem_shape, runner.plan.batch)
        warned(runner.plan)
        return runner

    def can_keep_tiling(self, interface: Interface) -> bool:
        """Whether no code of the user's has a say in it."""
        return not (self._has_own_scheduler or self.runs_own_stages(interface))

    def runs_own_stages(self, interface: Interface) -> bool:
        """Whether a call runs stages that a user wrote, whose plan no key can vouch for."""
        is_checked = self._options.mode == "checked"
        return interface.graph.meaning.is_opaque or (
            is_checked and not all(is_ours(node.get_callbacks) for node in self._doubtful)
        )

    def resolve(self, call: Call, *, planning: bool) -> Resolved:
        """Run the user's epilogue, and match the call's arguments to its nodes."""
        recording, named, groups = self._record(call, planning=planning)
        return Resolved(recording, self.bind(recording, call, named, planning=planning), groups)

    def _record(self, call: Call, *, planning: bool) -> Recorded:
        product, groups = self.product(call)
        if not isinstance(self._options.epilogue, FusedFunction):
            return self._build(product), call.named, groups
        named = self.take_inputs(call.named, planning)
        return self._trace(self._options.epilogue, product, named, groups), named, groups

    def take_inputs(self, named: Mapping[str, object], planning: bool) -> dict[str, Array | Number]:
        """The arguments of a fused function. One that is None keeps its default."""
        taken = {name: as_input(x, name, planning) for name, x in named.items() if x is not None}
        if len(taken) < len(named) and isinstance(fused := self._options.epilogue, FusedFunction):
            parameters = parameters_of(fused.function)
            if unknown := [name for name in named if name not in parameters.names]:
                given = dict.fromkeys((*parameters.positional[:1], *taken, *unknown))
                check_names(fused.__name__, parameters, given)
        return taken

    def bind(
        self, recording: Recording, call: Call, named: Mapping[str, object], *, planning: bool
    ) -> Arguments:
        interface = recording.interface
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

    def product(self, call: Call) -> tuple[Product, Groups]:
        """What the call multiplies, and the groups that divide its rows."""
        divides_k = getattr(self._options, "group_axis", "m") == "k"
        product = self._undivided(call.a, call.b, call.grouping is not None and not divides_k)
        if call.grouping is None:
            return product, None
        if divides_k:
            return divided_along_k(product, group_counts(*call.grouping, product.k, "K")), None
        return product, group_counts(*call.grouping, product.m)

    def _undivided(self, a: object, b: object, grouped: bool) -> Product:
        options = self._options

        def make() -> Product:
            return product_of(a, b, options.arch, hf32=options.hf32, grouped=grouped)

        if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
            return self._products.get((a.shape, a.dtype, b.shape, b.dtype, grouped), make)
        return make()

    def tiling(self, recording: Recording, groups: Groups) -> Tiling:
        """The schedule, and the passes and the UB that go with it."""
        options, interface = self._options, recording.interface
        problem = problem_of(options, recording.product, interface.graph, groups)

        def make() -> Tiling:
            return choose_tiling(options, problem, interface.graph)

        if not self.can_keep_tiling(interface):
            return make()
        return self._tilings.get((interface, problem), make)

    def new_runner(
        self, recording: Recording, arguments: Arguments, groups: Groups, tiling: Tiling | None
    ) -> Runner:
        plan = self._plan(recording, arguments, groups, tiling or self.tiling(recording, groups))
        by_tile = self._options.mode == "checked" or plan.graph.meaning.is_opaque
        return (TileRunner if by_tile else FastRunner)(plan, recording.interface, self._options)

    def _trace(
        self, function: FusedFunction, product: Product, inputs: Mapping[str, Any], groups: Groups
    ) -> Recording:
        options, acc = self._options, product.accumulator
        specs = {name: _traced_as(name, value, product) for name, value in inputs.items()}
        try:
            run = run_on(function, acc, specs)
        except ArgumentError as error:
            raise _for_each_group(inputs, product, error) from error.__cause__
        key: Hashable = run.record(inputs), groups is None
        if run.trace.calls:
            # The graph holds this call's ops, so it must serve no plan that would record them anew.
            key = key, product, groups, repr([x for x in inputs.values() if np.isscalar(x)])

        def make() -> Interface:
            target = Target(acc, groups is not None, options.acc_in_ub)
            graph = graph_of(run, target, arch=options.arch, fold=options.fold is not False)
            return Interface(attrs.evolve(graph, captured=dict.fromkeys(graph.captured, 0)))

        return Recording(product, self._interfaces.get(key, make), run.captured)

    def _build(self, product: Product) -> Recording:
        visitor, dtype = self._options.epilogue, product.operands.accumulator
        assert not isinstance(visitor, FusedFunction)

        def build() -> Graph:
            plain = visitor or TreeVisitor(VisitorAuxStore(dtype), VisitorAccLoad(dtype))
            return build_graph(plain, product.n).on_chip(self._options.arch)

        def finished(graph: Graph) -> Interface:
            return Interface(fold_chains(graph) if self._options.fold else graph)

        if all(map(_is_settled, self._doubtful)):
            interface = self._interfaces.get((dtype, product.n), lambda: finished(build()))
            return Recording(product, interface, {})
        graph = build()
        key = graph.meaning.record(), tuple([node.name for node in graph.nodes])
        make = functools.partial(finished, graph)
        interface = make() if graph.meaning.is_opaque else self._interfaces.get(key, make)
        return Recording(product, interface, {}, is_settled=False)

    def _plan(
        self, recording: Recording, arguments: Arguments, groups: Groups, tiling: Tiling
    ) -> Plan:
        options, (product, interface, _, _) = self._options, recording
        problem = problem_of(options, product, interface.graph, groups)
        return make_plan(options, product, problem, interface, arguments, tiling)


def _is_settled(node: VisitorImpl) -> bool:
    """Whether the node is, or does no more than, one of the library's that cannot change."""
    is_plain = is_ours(node.meaning) and is_ours(node.can_implement) and statement_of(node, 0).holds
    return is_plain and (not isinstance(node, VisitorCompute) or is_settled(node.op))


def _traced_as(name: str, value: Array | Number, product: Product) -> InputSpec:
    if not isinstance(value, np.ndarray):
        return type(value)
    groups = product.group_count
    # Within one group, a (G, 1, N) input is a row.
    per_group = groups is not None and value.ndim == 3
    return TensorSpec(value.shape[1:], value.dtype) if per_group else value


def _for_each_group(inputs: Mapping[str, Any], product: Product, error: ArgumentError) -> Exception:
    """The error, or a better one if it is about a (G, N) input."""
    count = product.group_count if product.depths is None else len(product.depths)
    for name, value in inputs.items():
        if np.shape(value) == (count, product.n) and repr(name) in str(error):
            return ArgumentError(
                f"Input {name!r} has shape {value.shape}. For a row for each group, pass it with "
                f"shape (G, 1, N), as in {name}[:, None].",
                name=name,
                got=value.shape,
            )
    return error


def run_in_full(runner: Runner, arguments: Arguments, call: Call) -> tuple[Any, Launch | None]:
    """The result, and the launch if a call that is alike needs nothing else."""
    operands: Any = call[:2]
    if isinstance(runner, TileRunner) or any(x.severity == "warning" for x in runner.plan.findings):
        return runner(Pair(*operands), arguments), None
    return runner.run(Pair(*operands), arguments)


def warned(plan: Plan) -> Plan:
    for finding in plan.findings:
        if finding.severity == "warning":
            warn_user(HazardWarning(f"{finding.code}: {finding.message}"))
    return plan
