"""Sweeps a scheduler over shapes, cores and groups, and reports the smallest case that fails."""

from __future__ import annotations

import contextlib
import itertools
import math
import random
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import attrs

from catlass_py._support.integers import ceil_div
from catlass_py._support.text import counted, printable
from catlass_py.device.arch import CHIPS, Arch, Ascend950
from catlass_py.device.formats import DTypeLike
from catlass_py.errors import ArgumentError, CatlassError, ScheduleError
from catlass_py.scheduler.base import ConfiguredScheduler
from catlass_py.scheduler.coverage import prove_coverage
from catlass_py.scheduler.listed import ListedScheduler, is_listed
from catlass_py.scheduler.planning import fill_params, plan_schedule
from catlass_py.scheduler.problem import Problem, make_problem
from catlass_py.scheduler.registry import SchedulerLike, as_scheduler, is_built_in
from catlass_py.scheduler.schedule import Schedule
from catlass_py.scheduler.tile_choice import choose_tile
from catlass_py.scheduler.walk import walk_listed
from catlass_py.testing.faults import place_of
from catlass_py.testing.watchdog import Stalled, Watchdog

_LARGE_SHAPE = (8192, 8192, 8192)
_GRIDS = (
    *itertools.product(range(1, 10), repeat=2),
    *itertools.product((10, 11, 12, 13, 17), (1, 2, 3)),
    *itertools.product((1, 2, 3), (10, 11, 12, 13, 17)),
    (16, 16),
)
_GRID_FOR_ANY_CORES = (9, 7)
_LONG_GRIDS = ((70, 2), (2, 70), (33, 35))
_GROUP_GRIDS = ((1,), (1, 1), (0, 1), (1, 0), (2, 1), (1, 2), (3, 0, 5), (5, 1, 0, 2), (1, 9, 4, 1))
_SMALL_CORE_COUNTS = (1, 2, 3, 4, 5, 8)
_CORES_IN_ANY_ORDER = 2
_K_STEPS = (1, 2, 3, 7, 16)
_OBLONG = {"base_m": 48, "base_n": 32}  # A square tile would hide a mix-up of the two.


@attrs.frozen
class SchedulerReport:
    """How many cases were proved exact, and how many the scheduler's own checks turned down."""

    name: str
    cases: int
    refused: int

    def __str__(self) -> str:
        refused = f"; its parameters rule out {self.refused} more" if self.refused else ""
        return f"{printable(self.name)}: exact in {counted(self.cases, 'case')}{refused}"


@attrs.frozen
class _Case:
    scheduler: ConfiguredScheduler
    problem: Problem
    tile: tuple[int, int, int]
    """The (base_m, base_n, l1_k) that the shape was built around."""

    def changed(self, **changes: Any) -> _Case:
        if changes.get("groups"):
            changes["shape"] = (sum(changes["groups"]), *self.problem.shape[1:])
        return attrs.evolve(self, problem=attrs.evolve(self.problem, **changes))


def check_scheduler(
    scheduler: SchedulerLike,
    *,
    dtype: DTypeLike = "float16",
    arch: Arch | str = Ascend950,
    timeout: float | None = 3.0,
) -> SchedulerReport:
    """Prove a scheduler exact over a fixed sweep of grids, tails, core counts and groups.

    It raises an `AssertionError` for the smallest case in which tiles are missed or repeated, a
    piece leaves the grid or outgrows the L1 tile, `get_tile_num` disagrees with `get_tile_idx`, the
    tiles depend on chance or on the order of the cores, or the scheduler raises or spends more
    than `timeout` seconds. The error has the attributes `shape`, `cores` and `groups`. Cases that
    `check_params` refuses are counted and left out. A C++ scheduler has its own limit of time.
    """
    configured = as_scheduler(scheduler)
    large = make_problem(_LARGE_SHAPE, dtype=dtype, arch=arch)
    cases, refusals = 0, []
    watchdog = Watchdog(timeout)
    # C++ runs in a child process, which has its own limit and can name the core.
    with contextlib.nullcontext() if is_listed(configured.cls) else watchdog:
        sweep = list(_sweep(configured, large))
        known = _attempt_together(configured.cls, sweep) if is_listed(configured.cls) else {}
        for index, case in enumerate(sweep):
            outcome = known[index] if index in known else _attempt(case, watchdog)
            if isinstance(outcome, _Refusal):
                refusals.append(outcome.error)
            elif outcome is None:
                cases += 1
            else:
                case, fault = _shrink(case, outcome, watchdog)
                raise _failure(case, fault, timeout) from fault
    if not cases:
        raise AssertionError(f"{configured.name} refuses every case. The last: {refusals[-1]}")
    return SchedulerReport(configured.name, cases, len(refusals))


def _sweep(scheduler: ConfiguredScheduler, large: Problem) -> Iterator[_Case]:
    """Plain problems from small to large, then grouped ones."""
    free_sides = {
        name: size for name, size in _OBLONG.items() if name not in dict(scheduler.settings)
    }
    variants = [scheduler, scheduler.configure(**free_sides)]
    tiles = [_tile_of(variant, large) for variant in variants]
    core_counts = sorted({*_SMALL_CORE_COUNTS, large.cores})
    most_cores = max(chip.cores for chip in (large.arch, *CHIPS.values()))
    grouped = [(True, heights, columns) for heights in _GROUP_GRIDS for columns in (1, 3)]
    draw = random.Random(0)

    def plain(grids: Iterable[Sequence[int]]) -> list[tuple[bool, tuple[int, ...], int]]:
        return [(False, (rows,), columns) for rows, columns in grids]

    def extent(cells: int, size: int) -> int:
        tail = draw.choice((1, size, draw.randint(1, size)))
        return (cells - 1) * size + tail if cells else 0

    for (in_groups, heights, columns), cores in itertools.chain(
        itertools.product(plain(sorted(_GRIDS, key=math.prod)), core_counts),
        itertools.product(plain([_GRID_FOR_ANY_CORES]), range(1, most_cores + 1)),
        itertools.product(plain(_LONG_GRIDS), (1, large.cores)),
        itertools.product(grouped, core_counts),
    ):
        for variant, (base_m, base_n, l1_k) in zip(variants, tiles, strict=True):
            rows = tuple(extent(height, base_m) for height in heights)
            shape = sum(rows), extent(columns, base_n), extent(draw.choice(_K_STEPS), l1_k)
            groups = rows if in_groups else None
            problem = attrs.evolve(large, shape=shape, cores=cores, groups=groups)
            yield _Case(variant, problem, (base_m, base_n, l1_k))


def _tile_of(scheduler: ConfiguredScheduler, problem: Problem) -> tuple[int, int, int]:
    try:
        sizes = attrs.asdict(fill_params(scheduler, problem), recurse=False)
    except Exception:  # If this is a fault, the sweep meets it too, and on a smaller case.
        sizes = choose_tile(problem, dict(scheduler.settings))
    return sizes["base_m"], sizes["base_n"], sizes["l1_k"]


@attrs.frozen
class _Refusal:
    error: CatlassError


def _attempt(case: _Case, watchdog: Watchdog) -> BaseException | _Refusal | None:
    watchdog.feed()
    try:
        try:
            fill_params(case.scheduler, case.problem)
        except (ArgumentError, ScheduleError) as error:
            return _Refusal(error)
        schedule = plan_schedule(case.scheduler, case.problem)
        if case.problem.groups is None and case.problem.cores == _CORES_IN_ANY_ORDER:
            _check_independence(case, schedule)
    except (Exception, Stalled) as error:
        return error
    return None


def _attempt_together(
    cls: type[ListedScheduler], cases: Sequence[_Case]
) -> dict[int, _Refusal | None]:
    """The outcomes of one run for all cases, up to the first fault, which is left to try alone."""
    outcomes: dict[int, _Refusal | None] = {}
    launches = {}
    with contextlib.suppress(Exception):
        for index, case in enumerate(cases):
            try:
                launches[index] = fill_params(case.scheduler, case.problem), case.problem
            except (ArgumentError, ScheduleError) as error:
                outcomes[index] = _Refusal(error)
        for index, walk in zip(launches, walk_listed(cls, [*launches.values()]), strict=True):
            prove_coverage(cls.name, walk.table, cases[index].problem, walk.cube_tile)
            outcomes[index] = None
    return outcomes


def _check_independence(case: _Case, schedule: Schedule) -> None:
    """The proof runs the cores one after another, which a device does not."""
    cls, problem = case.scheduler.cls, case.problem

    def tiles(core: int) -> list[object]:
        scheduler = cls(problem.shape, schedule.params, core, problem.cores)
        return [scheduler.get_tile_idx() for _ in range(scheduler.get_tile_num())]

    if is_built_in(cls) or is_listed(cls) or cls._always_grouped:
        return
    cores = range(problem.cores)
    if [tiles(core) for core in cores] != [tiles(core) for core in reversed(cores)][::-1]:
        raise ScheduleError(
            "A core's tiles change when the cores run again in another order. On a device they "
            "share no state: derive them from shape, params, block_idx and block_num alone."
        )


def _shrink(case: _Case, fault: BaseException, watchdog: Watchdog) -> tuple[_Case, BaseException]:
    """Go down to a case of which no simpler form fails. A stall is too slow to try again."""
    while not (isinstance(fault, Stalled) or getattr(fault, "stalled", False)):
        for simpler in _simpler_cases(case):
            outcome = _attempt(simpler, watchdog)
            if isinstance(outcome, BaseException):
                case, fault = simpler, outcome
                break
        else:
            break
    return case, fault


def _simpler_cases(case: _Case) -> Iterator[_Case]:
    shape, groups = case.problem.shape, case.problem.groups
    for cores in range(1, case.problem.cores):
        yield case.changed(cores=cores)
    for axis in range(0 if groups is None else 1, 3):
        for extent in _smaller_extents(shape[axis], case.tile[axis]):
            yield case.changed(shape=(*shape[:axis], extent, *shape[axis + 1 :]))
    if groups is None:
        return
    for index, rows in enumerate(groups):
        before, after = groups[:index], groups[index + 1 :]
        if any(before + after):
            yield case.changed(groups=before + after)
        for extent in _smaller_extents(rows, case.tile[0]):
            yield case.changed(groups=(*before, extent, *after))


def _smaller_extents(extent: int, size: int) -> list[int]:
    """For each count of cells, the extents with the shortest and with the longest last cell."""
    ends = (start + tail for start in range(0, extent, size) for tail in (1, size))
    return [end for end in ends if end < extent]


def _failure(case: _Case, fault: BaseException, timeout: float | None) -> AssertionError:
    problem = case.problem
    if isinstance(fault, Stalled):
        what = f"It was stopped after {timeout} s{place_of(fault)}, and perhaps never ends."
    elif isinstance(fault, ScheduleError):
        what = str(fault)
    else:
        what = f"It raised {type(fault).__name__}{place_of(fault)}: {fault}"
    options = f"cores={problem.cores}"
    if problem.groups is not None:
        options += f", groups={list(problem.groups)}"
    if problem.operands.a.name != "float16":
        options += f", dtype={problem.operands.a.name!r}"
    if problem.arch != Ascend950:
        options += f", arch={problem.arch.name!r}"
    grid = "" if isinstance(fault, Stalled) else _grid_text(case)
    error = AssertionError(
        f"{case.scheduler.name} fails. The smallest case found{grid}:\n"
        f"  make_schedule({case.scheduler!r}, {problem.shape}, {options})\n{what}"
    )
    vars(error).update(shape=problem.shape, cores=problem.cores, groups=problem.groups)
    return error


def _grid_text(case: _Case) -> str:
    if case.problem.groups is not None:
        return ""
    base_m, base_n, _ = _tile_of(case.scheduler, case.problem)
    m, n, _ = case.problem.shape
    return f" is a {ceil_div(m, base_m)}x{ceil_div(n, base_n)} grid of {base_m}x{base_n} tiles"
