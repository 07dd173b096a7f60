"""A list of matmuls in one launch: each is planned as a `Gemm`, on its part of one schedule."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import attrs
import numpy as np

from catlass_py._support.cache import BoundedCache
from catlass_py.blocks.call.arguments import Arguments, by_name
from catlass_py.blocks.call.operands import Pair, as_matrix
from catlass_py.blocks.call.options import Options
from catlass_py.blocks.call.problems import count_problems, for_each_problem, in_problem, outs_of
from catlass_py.blocks.checked.runner import TileRunner
from catlass_py.blocks.frozen import FrozenCall
from catlass_py.blocks.pipeline import Call, Planner, Resolved, Runner
from catlass_py.blocks.plan.checks import problem_of
from catlass_py.blocks.plan.plan import Plan
from catlass_py.blocks.plan.tiling import Tiling, choose_tilings
from catlass_py.blocks.results import check_data
from catlass_py.device.cube import Operands
from catlass_py.device.formats import Array
from catlass_py.device.layouts import DENSE
from catlass_py.epilogue.graph.ub_plan import ub_used
from catlass_py.errors import ArgumentError
from catlass_py.host.destinations import SharedLaunch, check_destinations
from catlass_py.host.inputs import unlike_frozen
from catlass_py.host.workers import Progress
from catlass_py.scheduler.problem import Problem
from catlass_py.scheduler.schedule import Schedule

_LISTS_KEPT, _SHAPES_KEPT = 8, 1024
Result = TypeVar("Result")


class _Launch(NamedTuple):
    schedule: Schedule
    tilings: list[Tiling]
    runners: BoundedCache[Runner]


class ListPlanner:
    """The caches of one GroupedGemm for calls on lists. Threads may share it."""

    def __init__(self, options: Options) -> None:
        shared = {field.name: getattr(options, field.name) for field in attrs.fields(Options)}
        # Progress counts whole problems, so their runners report none.
        self._progress: Progress | None = shared.pop("progress")
        self._options = Options(**shared)
        self._planner = Planner(self._options, _SHAPES_KEPT)
        self._launches: BoundedCache[_Launch] = BoundedCache(_LISTS_KEPT)

    def run(self, call: Call) -> list[Any]:
        calls = _each(_with_data, _split(call))
        if not calls:
            return []
        resolved, launch = self._resolve(calls, planning=False)

        def prepare(own: Resolved, tiling: Tiling) -> tuple[Runner, Arguments]:
            runner = self._planner.runner(own, tiling, launch.runners)
            _refuse_batch(runner.plan.batch)
            return runner, own.arguments

        return _run(calls, _each(prepare, resolved, launch.tilings), self._progress)

    def plan(self, call: Call) -> Plan:
        calls = _split(call)
        resolved, launch = self._resolve(calls, planning=True)
        return _joined(self._plans(calls, resolved, launch), launch.schedule)

    def freeze(self, call: Call) -> FrozenList:
        calls = _split(call)
        resolved, launch = self._resolve(calls, planning=True)
        planners = [self._planner] * len(calls)
        frozen = _each(FrozenCall, planners, calls, resolved, launch.tilings)
        _each(_refuse_batch, [each.plan.batch for each in frozen])
        return FrozenList(frozen, self._progress)

    def _plans(self, calls: list[Call], resolved: list[Resolved], launch: _Launch) -> list[Plan]:
        plans = _each(self._planner.plan, calls, resolved, launch.tilings)
        _each(_refuse_batch, [plan.batch for plan in plans])
        SharedLaunch(
            check_destinations(plan.outputs, own.arguments.destinations, planning=True).values()
            for plan, own in zip(plans, resolved, strict=True)
        )
        return plans

    def _resolve(self, calls: list[Call], *, planning: bool) -> tuple[list[Resolved], _Launch]:
        if not calls:
            raise ArgumentError("The lists a and b are empty, so there is no kernel to plan.")
        options, planner = self._options, self._planner
        resolved = _each(lambda call: planner.resolve(call, planning=planning), calls)
        products = [each.recording.product for each in resolved]
        interfaces = tuple(each.recording.interface for each in resolved)
        graphs = [interface.graph for interface in interfaces]
        for index, product in enumerate(products):
            if _kind(product.operands) != _kind(products[0].operands):
                raise ArgumentError(
                    f"One kernel takes one pair of types, but problem 0 has {products[0]}, and "
                    f"problem {index} has {product}."
                )
        problem = _joint(
            _each(functools.partial(problem_of, options, groups=None), products, graphs)
        )

        def make() -> _Launch:
            schedule, tilings = choose_tilings(options, problem, graphs, apart=True)
            return _Launch(schedule, tilings, BoundedCache(2 * len(calls)))

        if not all(map(planner.can_keep_tiling, interfaces)):
            return resolved, make()
        return resolved, self._launches.get((interfaces, problem), make)


class FrozenList:
    """What `GroupedGemm.freeze` returns for lists. It takes lists of the same shapes and types."""

    def __init__(self, problems: list[FrozenCall], progress: Progress | None) -> None:
        self._problems, self._progress = problems, progress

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
    ) -> list[Any]:
        """Give each problem's output. Data and numbers may differ from call to call."""
        if (count := count_problems(a, b)) != len(self._problems):
            raise unlike_frozen("the number of problems", len(self._problems), count)
        calls = _each(_with_data, _split(Call(a, b, by_name(inputs, named), evg_args, out)))
        return _run(calls, _each(FrozenCall.prepare, self._problems, calls), self._progress)


def _each(step: Callable[..., Result], *columns: Iterable[Any]) -> list[Result]:
    results = []
    for index, row in enumerate(zip(*columns, strict=True)):
        with in_problem(index):
            results.append(step(*row))
    return results


def _split(call: Call) -> list[Call]:
    a: Any = call.a
    b: Any = call.b
    count = count_problems(a, b)
    named = {name: for_each_problem(value, name, count) for name, value in call.named.items()}
    nested, outs = for_each_problem(call.evg_args, "evg_args", count), outs_of(call.out, count)
    return [
        Call(a[at], b[at], {name: own[at] for name, own in named.items()}, nested[at], outs[at])
        for at in range(count)
    ]


def _with_data(call: Call) -> Call:
    return call._replace(a=as_matrix(call.a, "a"), b=as_matrix(call.b, "b"))


def _refuse_batch(batch: tuple[int, ...]) -> None:
    if batch:
        raise ArgumentError(
            f"A problem is one pair of matrices, but its operands or inputs have the batch axes "
            f"{batch}. List each item as a problem of its own."
        )


def _kind(operands: Operands) -> Operands:
    """The length of a block of scales is a number that each problem brings."""
    return attrs.evolve(operands, scale_depth=operands.scale_depth and 1)


def _joint(problems: Sequence[Problem]) -> Problem:
    shapes = tuple(problem.shape for problem in problems)
    widest = max(problems, key=lambda problem: problem.operands.b_panels)
    return attrs.evolve(widest, shape=map(max, zip(*shapes, strict=True)), shapes=shapes)


def _joined(plans: Sequence[Plan], schedule: Schedule) -> Plan:
    fullest = max(plans, key=lambda plan: ub_used(plan.ub))
    layouts_a, layouts_b = {plan.layout_a for plan in plans}, {plan.layout_b for plan in plans}
    m, n, k = schedule.shape
    return attrs.evolve(
        fullest,
        problems=tuple(plans),
        schedule=schedule,
        problem_shape=attrs.evolve(fullest.problem_shape, m=m, n=n, k=k),
        outputs=tuple(spec for plan in plans for spec in plan.outputs),
        findings=tuple({str(each): each for plan in plans for each in plan.findings}.values()),
        layout_a=fullest.layout_a if len(layouts_a) == 1 else DENSE,
        layout_b=fullest.layout_b if len(layouts_b) == 1 else DENSE,
    )


def _run(
    calls: list[Call], prepared: list[tuple[Runner, Arguments]], progress: Progress | None
) -> list[Any]:
    """The caller's arrays are written only after every problem has been checked."""
    runners, arguments = zip(*prepared, strict=True)
    staged: list[dict[int, Array]] = [{} for _ in calls]
    if any(own.destinations for own in arguments):
        targets = _each(lambda x, own: check_data(x.plan, x.interface, own), runners, arguments)
        launch = SharedLaunch(each.values() for each in targets)
        # Checked mode may still find a hazard, and a later problem may read what an earlier wrote.
        if any(isinstance(runner, TileRunner) for runner in runners) or any(
            launch.endangers(index, (call.a, call.b, *own.tensors.values()))
            for index, (call, own) in enumerate(zip(calls, arguments, strict=True))
        ):
            staged = targets
    copies = [{at: np.array(array) for at, array in each.items()} for each in staged]
    results = []
    for index, (call, runner, own) in enumerate(zip(calls, runners, arguments, strict=True)):
        into_copies = attrs.evolve(own, destinations=own.destinations | copies[index])
        with in_problem(index):
            results.append(runner(Pair(call.a, call.b), into_copies))  # type: ignore[arg-type]
        if progress:
            progress(index + 1, len(calls))
    return list(map(_handed_over, results, copies, staged, arguments))


def _handed_over(
    result: Any, copies: Mapping[int, Array], targets: Mapping[int, Array], arguments: Arguments
) -> Any:
    """The result with the caller's own arrays, now filled, in place of their copies."""
    for at, copy in copies.items():
        targets[at][...] = copy
    given = {id(copy): arguments.destinations[at] for at, copy in copies.items()}
    if isinstance(result, tuple):
        return tuple(given.get(id(each), each) for each in result)
    return given.get(id(result), result)
