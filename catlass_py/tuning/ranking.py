"""Several schedulers on one problem, fastest first."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from functools import partial
from typing import Any, TypeAlias

import attrs

from catlass_py._support.validate import unknown_name, warn_unused
from catlass_py.cost.estimate import Estimate
from catlass_py.cost.workload import Workload
from catlass_py.device.arch import Arch
from catlass_py.device.formats import DTypeLike
from catlass_py.errors import ArgumentError
from catlass_py.scheduler.base import ConfiguredScheduler
from catlass_py.scheduler.params import settable_fields
from catlass_py.scheduler.registry import SchedulerLike, as_scheduler
from catlass_py.tuning.estimates import estimate_on
from catlass_py.tuning.workload import Shapes, make_workload

Progress: TypeAlias = Callable[[int, int], None]
Schedulers: TypeAlias = Iterable[SchedulerLike] | SchedulerLike | None

TIE_US = 1.0
"""What the vendor treats as noise on a device."""
TIE_SHARE = 0.03
"""About the model's mean error on a speed-up."""

_PLAIN = ("swat", "identity_swizzle", "row_major", "column_major", "split_k", "stream_k")
_GROUPED = ("group_split_m", "grouped_slice_m", "swat", "column_major", "split_k", "stream_k")
WORKLOAD_OPTIONS = tuple(inspect.signature(make_workload).parameters)


def built_in_schedulers(*, grouped: bool) -> tuple[str, ...]:
    """The variants that are worth comparing on such a problem."""
    return _GROUPED if grouped else _PLAIN


def compare(
    schedulers: Schedulers,
    shape: Shapes,
    *,
    dtype: DTypeLike,
    arch: Arch | str,
    executor: Executor | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> list[Estimate]:
    """Estimate each scheduler, and list them fastest first. Ties share a `rank`.

    Args:
        schedulers: Names, classes or configured schedulers; None for the built-in ones.
        executor: Any `concurrent.futures` executor, to spread the work. Another process must be
            able to import a scheduler of your own.
        progress: Called as `progress(done, total)`.
        **options: The other keywords of `estimate`. A scheduler parameter, such as `base_m`, goes
            to every scheduler that has it and has not been configured with it.
    """
    workload, entrants = prepare(schedulers, shape, {"dtype": dtype, "arch": arch, **options})
    sweep = Sweep(executor, progress)
    return ranked(sweep.run(partial(estimate_on, workload), entrants))


def prepare(
    schedulers: Schedulers, shape: Shapes, options: Mapping[str, Any]
) -> tuple[Workload, list[ConfiguredScheduler]]:
    """Share the keywords out between the workload and the schedulers."""
    params = {name: value for name, value in options.items() if name not in WORKLOAD_OPTIONS}
    workload = make_workload(shape, **{name: options[name] for name in options.keys() - params})
    if schedulers is None:
        schedulers = built_in_schedulers(grouped=workload.problem.is_grouped)
    elif isinstance(schedulers, str) or not isinstance(schedulers, Iterable):
        schedulers = [schedulers]
    entrants = [as_scheduler(scheduler) for scheduler in schedulers]
    if not entrants:
        raise ArgumentError("schedulers is empty. Name at least one, or pass None for all.")
    known = parameters_of(entrants)
    for name in params.keys() - known:
        raise unknown_name("parameter", name, [*known, *WORKLOAD_OPTIONS])
    entrants = [with_defaults(entrant, params) for entrant in entrants]
    for name, value in params.items():
        if value is not None and all((name, value) not in each.settings for each in entrants):
            warn_unused(f"{name}={value!r}", "each scheduler that has it is configured already.")
    return workload, entrants


def parameters_of(schedulers: Iterable[ConfiguredScheduler]) -> list[str]:
    """The names of the parameters that any of them has."""
    return list({name: None for each in schedulers for name in settable_fields(each.cls.Params)})


def with_defaults(scheduler: ConfiguredScheduler, params: Mapping[str, Any]) -> ConfiguredScheduler:
    """`scheduler` with those of `params` that it has and that are still open."""
    open_names = settable_fields(scheduler.cls.Params).keys() - dict(scheduler.settings)
    return scheduler.configure(**{name: params[name] for name in params.keys() & open_names})


class Sweep:
    """Runs batches of jobs, here or on an executor, and counts them for `progress`."""

    def __init__(self, executor: Executor | None, progress: Progress | None) -> None:
        if executor is not None and not hasattr(executor, "submit"):
            raise ArgumentError(
                f"executor must be a concurrent.futures executor, got {executor!r}."
            )
        if progress is not None and not callable(progress):
            raise ArgumentError(f"progress must be a function (done, total), got {progress!r}.")
        self._executor, self._progress = executor, progress
        self._done = self._total = 0

    def run(self, job: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
        """The results in order. Jobs that have not started are cancelled after an error."""
        self._total += len(items)
        for result in map(job, items) if self._executor is None else self._executor.map(job, items):
            self._done += 1
            if self._progress is not None:
                self._progress(self._done, self._total)
            yield result


def by_time(estimate: Estimate) -> float:
    """A sort key on which rounding noise does not reorder equal estimates."""
    return float(f"{estimate.time_us:.9g}")


def ranked(estimates: Iterable[Estimate]) -> list[Estimate]:
    """Fastest first. Each takes the rank of the fastest one that it ties with."""
    ordered, leader = sorted(estimates, key=by_time), 0
    for place, estimate in enumerate(ordered):
        best = ordered[leader].time_us
        if estimate.time_us - best > max(TIE_US, TIE_SHARE * best):
            leader = place
        ordered[place] = attrs.evolve(estimate, rank=leader + 1)
    return ordered
