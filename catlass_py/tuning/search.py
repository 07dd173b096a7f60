"""The search for the best scheduler, tile and tail settings."""

from __future__ import annotations

import hashlib
from collections.abc import Hashable, Iterable
from concurrent.futures import Executor
from functools import partial
from typing import Any

from catlass_py._support.validate import whole_number
from catlass_py.cost.estimate import Estimate
from catlass_py.cost.workload import Workload
from catlass_py.device.arch import Arch
from catlass_py.device.formats import DTypeLike
from catlass_py.errors import BudgetError, CatlassError, ScheduleError, UnsupportedError
from catlass_py.scheduler.base import ConfiguredScheduler
from catlass_py.scheduler.planning import fill_params
from catlass_py.scheduler.registry import SCHEDULERS
from catlass_py.tuning.candidates import (
    Settings,
    other_depths,
    promising_sides,
    usual_settings,
    variations,
)
from catlass_py.tuning.estimates import estimate_on
from catlass_py.tuning.ranking import (
    Progress,
    Schedulers,
    Sweep,
    by_time,
    prepare,
    ranked,
    with_defaults,
)
from catlass_py.tuning.workload import Shapes

_REFINED = 4
"""How many of the best tiles, and then of the best settings, get a closer look."""


def tune(
    shape: Shapes,
    *,
    dtype: DTypeLike,
    arch: Arch | str,
    schedulers: Schedulers = None,
    top: int = 5,
    executor: Executor | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> list[Estimate]:
    """Search schedulers, tiles and tail settings that fit the chip; list the `top` fastest.

    The other arguments are those of `compare`. A parameter that you set is held fixed. The search
    goes in three passes (tile sides, then order and splits, then depth), so the total that
    `progress` is told grows twice. A scheduler that leaves gaps or overlaps raises `ScheduleError`.
    """
    top = whole_number("top", top, least=1)
    workload, entrants = prepare(schedulers, shape, {"dtype": dtype, "arch": arch, **options})
    problem, search = workload.problem, _Search(workload, Sweep(executor, progress), top)
    fixed = {entrant.settings for entrant in entrants}
    sides_for = {settings: promising_sides(problem, dict(settings)) for settings in fixed}

    search.attempt(
        [(entrant, {}) for entrant in entrants]
        + [
            (entrant, usual_settings(entrant, problem, sides))
            for entrant in entrants
            for sides in sides_for[entrant.settings]
        ]
    )
    search.attempt(
        (entrant, settings)
        for sides in search.best_sides()
        for entrant in entrants
        for settings in variations(entrant, problem, sides)
    )
    search.attempt(
        (entrant, settings)
        for entrant, estimate in search.best[:_REFINED]
        for settings in other_depths(problem, dict(estimate.scheduler.settings))
    )
    return ranked(estimate for _, estimate in search.best[:top])


class _Search:
    """Keeps only the best estimates, since each holds a row for every tile."""

    def __init__(self, workload: Workload, sweep: Sweep, top: int) -> None:
        self.best: list[tuple[ConfiguredScheduler, Estimate]] = []
        self._workload, self._sweep, self._room = workload, sweep, max(top, _REFINED)
        self._time_of_sides: dict[tuple[int, int], float] = {}
        self._seen: set[Hashable] = set()

    def attempt(self, trials: Iterable[tuple[ConfiguredScheduler, Settings]]) -> None:
        fresh = {with_defaults(entrant, settings): entrant for entrant, settings in trials}
        fresh = {trial: entrant for trial, entrant in fresh.items() if self._is_new(trial)}
        results = self._sweep.run(partial(_estimate_or_refusal, self._workload), list(fresh))
        refusals = []
        for entrant, result in zip(fresh.values(), results, strict=True):
            if isinstance(result, CatlassError):
                refusals.append(result)
            elif self._is_new(_fingerprint(result)):
                self._keep(entrant, result)
        if not self.best:
            raise refusals[0]

    def best_sides(self) -> list[Settings]:
        ordered = sorted(self._time_of_sides, key=self._time_of_sides.__getitem__)
        return [{"base_m": height, "base_n": width} for height, width in ordered[:_REFINED]]

    def _keep(self, entrant: ConfiguredScheduler, estimate: Estimate) -> None:
        sides = estimate.schedule.params.base_m, estimate.schedule.params.base_n
        time = estimate.time_us
        self._time_of_sides[sides] = min(time, self._time_of_sides.get(sides, time))
        self.best.append((entrant, estimate))
        self.best.sort(key=lambda entry: by_time(entry[1]))
        del self.best[self._room :]

    def _is_new(self, key: Hashable) -> bool:
        is_new = key not in self._seen
        self._seen.add(key)
        return is_new


def _fingerprint(estimate: Estimate) -> Hashable:
    """The same for two settings of the built-in schedulers that give the same kernel."""
    schedule, cls = estimate.schedule, estimate.scheduler.cls
    own = None if cls in SCHEDULERS.values() else cls
    return own, schedule.cube_tile, hashlib.sha256(schedule.table.tobytes()).digest()


def _estimate_or_refusal(
    workload: Workload, scheduler: ConfiguredScheduler
) -> Estimate | CatlassError:
    """Settings that do not suit the problem or the chip are expected; inexact tiles are not."""
    try:
        fill_params(scheduler, workload.problem)
    except ScheduleError as refusal:
        return refusal
    try:
        return estimate_on(workload, scheduler)
    except (BudgetError, UnsupportedError, ScheduleError) as refusal:
        if isinstance(refusal, ScheduleError) and not hasattr(refusal, "limit"):
            raise
        return refusal
