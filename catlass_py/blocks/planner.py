"""Takes a call from its arguments to a runner, remembering what it can between calls."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np

from catlass_py._support.cache import BoundedCache
from catlass_py._support.source import warn_user
from catlass_py.blocks.arguments import Arguments, Interface, as_input
from catlass_py.blocks.launch import FastRunner, TileRunner
from catlass_py.blocks.operands import Product, product_of, spec_of
from catlass_py.blocks.options import Options
from catlass_py.blocks.plan import Plan
from catlass_py.blocks.planning import make_plan, problem_of
from catlass_py.device.arrays import TensorSpec
from catlass_py.device.formats import Array, Number
from catlass_py.epilogue.building import build_graph
from catlass_py.epilogue.folding import fold_chains
from catlass_py.epilogue.graph import Graph
from catlass_py.epilogue.nodes import VisitorAccLoad, VisitorAuxStore
from catlass_py.epilogue.surroundings import Surroundings
from catlass_py.epilogue.tracing import FusedFunction
from catlass_py.epilogue.tracing.capture import InputSpec
from catlass_py.epilogue.ub_plan import UbPlan, plan_ub
from catlass_py.epilogue.visitors import TreeVisitor
from catlass_py.errors import ArgumentError, HazardWarning
from catlass_py.scheduler.planning import plan_schedule
from catlass_py.scheduler.problem import group_counts
from catlass_py.scheduler.schedule import Schedule

_CACHE_SIZE = 32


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


class Planner:
    """The caches of one Gemm. Threads may share it."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._surroundings = Surroundings(options.epilogue)
        self._products: BoundedCache[Product] = BoundedCache(_CACHE_SIZE)
        self._epilogues: BoundedCache[_Epilogue] = BoundedCache(_CACHE_SIZE)
        self._schedules: BoundedCache[Schedule] = BoundedCache(_CACHE_SIZE)
        self._runners: BoundedCache[FastRunner | TileRunner] = BoundedCache(_CACHE_SIZE)

    def plan(self, call: Call) -> tuple[Plan, Arguments]:
        """Make every check, and compile nothing."""
        product, epilogue, arguments, groups = self._resolve(call, planning=True)
        return _warned(self._plan(product, epilogue, arguments, groups)), arguments

    def prepare(self, call: Call) -> tuple[FastRunner | TileRunner, Arguments]:
        product, epilogue, arguments, groups = self._resolve(call, planning=False)

        def make() -> FastRunner | TileRunner:
            by_tile = self._options.mode == "checked" or epilogue.has_own_nodes
            plan = self._plan(product, epilogue, arguments, groups)
            return (TileRunner if by_tile else FastRunner)(plan, self._options)

        # A user's node may judge any of its arguments, so it is asked on every call.
        key = product, epilogue.interface, arguments.signature, groups
        runner = make() if epilogue.has_own_nodes else self._runners.get(key, make)
        _warned(runner.plan)
        return runner, arguments

    def _resolve(
        self, call: Call, *, planning: bool
    ) -> tuple[Product, _Epilogue, Arguments, tuple[int, ...] | None]:
        options, named = self._options, call.named
        product = self._product(call)
        groups = None if call.grouping is None else group_counts(*call.grouping, product.m)
        is_traced = isinstance(options.epilogue, FusedFunction)
        if call.evg_args is not None and (is_traced or options.fold):
            raise ArgumentError(
                "evg_args follows the nesting of a graph as it was written, which tracing and "
                "folding do not keep. Pass the arguments by name."
            )
        version = self._surroundings.version()
        if is_traced:
            inputs = {
                name: as_input(value, name, planning)
                for name, value in named.items()
                if value is not None
            }
            kinds = [(name, _kind(value)) for name, value in inputs.items()]
            key: Hashable = version, product, *kinds
            epilogue = self._epilogues.get(
                key, lambda: self._epilogue(self._trace(product, inputs))
            )
            named = inputs
        else:
            key = version, product.operands.accumulator
            epilogue = self._epilogues.get(key, lambda: self._epilogue(self._build(product)))
            epilogue.interface.refuse_unknown(named)
        arguments = epilogue.interface.bind(named, call.evg_args, call.out, planning=planning)
        return product, epilogue, arguments, groups

    def _product(self, call: Call) -> Product:
        a, b, options = call.a, call.b, self._options

        def make() -> Product:
            specs, grouped = (spec_of(a, "a"), spec_of(b, "b")), call.grouping is not None
            return product_of(*specs, options.arch, hf32=options.hf32, grouped=grouped)

        if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
            return self._products.get((a.shape, a.dtype, b.shape, b.dtype), make)
        return make()

    def _trace(self, product: Product, inputs: Mapping[str, Array | Number]) -> Graph:
        function, options = self._options.epilogue, self._options
        assert isinstance(function, FusedFunction)
        specs = {name: _traced_as(name, value, product) for name, value in inputs.items()}
        fold = options.fold is not False
        return function.trace(product.accumulator, specs, arch=options.arch, fold=fold)

    def _build(self, product: Product) -> Graph:
        visitor = self._options.epilogue
        assert not isinstance(visitor, FusedFunction)
        if visitor is None:
            dtype = product.operands.accumulator
            visitor = TreeVisitor(VisitorAuxStore(dtype), VisitorAccLoad(dtype))
        graph = build_graph(visitor)
        return fold_chains(graph) if self._options.fold else graph

    def _epilogue(self, graph: Graph) -> _Epilogue:
        options = self._options
        ub = plan_ub(
            graph,
            arch=options.arch,
            compute_length=options.compute_length,
            acc_in_ub=options.acc_in_ub,
        )
        self._surroundings.settle()
        return _Epilogue(Interface(graph), ub, graph.has_own_nodes)

    def _plan(
        self,
        product: Product,
        epilogue: _Epilogue,
        arguments: Arguments,
        groups: tuple[int, ...] | None,
    ) -> Plan:
        options, graph = self._options, epilogue.interface.graph
        problem = problem_of(options, product, graph, groups)
        scheduler = options.scheduler or ("swat" if groups is None else "group_split_m")
        schedule = self._schedules.get(problem, lambda: plan_schedule(scheduler, problem))
        plan = make_plan(options, product, problem, graph, arguments, epilogue.ub, schedule)
        self._surroundings.settle()
        return plan


def _kind(value: Array | Number) -> object:
    return (value.shape, value.dtype) if isinstance(value, np.ndarray) else type(value)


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
    return TensorSpec(value.shape[1:] if per_group else value.shape, value.dtype)


def _warned(plan: Plan) -> Plan:
    for finding in plan.findings:
        if finding.severity == "warning":
            warn_user(HazardWarning(f"{finding.code}: {finding.message}"))
    return plan
