"""Fits the cost model to one user's chip, and checks the fit on kernels that it did not see."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import attrs
import numpy as np

from catlass_py.cost.calibration import constants_of, named_constants
from catlass_py.device.arch import Arch
from catlass_py.device.formats import Array
from catlass_py.errors import CatlassError
from catlass_py.tuning.fitting import Observation, fit_numbers
from catlass_py.tuning.kernels import Kernel

MOST_KERNELS = 120
"""More tell a dozen constants nothing new, and only make the fit slow."""
_FOLDS = 4
_CLOCK_STIFFNESS = 2.0
"""The clock moves every estimate, so it needs more evidence than any other constant."""
_WILDEST = 5.0
"""No chip differs from the model by this factor: such a time is of some other kernel or unit."""
_STEPS = 12
_NUDGE = 0.01
"""Far above the rounding of the clock to whole megahertz."""


class Lesson(NamedTuple):
    """`before` and `after` are each kernel's relative error; `after`, by a fit that left it out."""

    arch: Arch
    timings: dict[Kernel, float]
    before: Array
    after: Array | None
    left_out: str
    """What each of those fits was kept from: `shape` or `kernel`."""

    @property
    def is_gain(self) -> bool:
        return self.after is None or bool(self.after.mean() < self.before.mean())


def observe(
    timings: Mapping[Kernel, float], arch: Arch
) -> tuple[dict[Kernel, Observation], dict[Kernel, str]]:
    """Up to `MOST_KERNELS` that the model can price, and for each of the others, the reason."""
    observed: dict[Kernel, Observation] = {}
    refused: dict[Kernel, str] = {}
    for kernel in _in_turns(timings):
        if len(observed) == MOST_KERNELS:
            refused[kernel] = f"not needed: {MOST_KERNELS} kernels are enough"
            continue
        try:
            observation = Observation(kernel.demand_on(arch), timings[kernel])
        except CatlassError as error:
            memory = getattr(error, "memory", None)
            refused[kernel] = f"the tile does not fit {memory}" if memory else str(error)
            continue
        if 1 / _WILDEST < observation.time_us / observation.predict(constants_of(arch)) < _WILDEST:
            observed[kernel] = observation
        else:
            refused[kernel] = f"the time is over {_WILDEST:g} times off the estimate"
    return observed, refused


def _in_turns(timings: Mapping[Kernel, float]) -> list[Kernel]:
    """One kernel of each shape, then a second, and so on; whatever order the files have."""
    ordered = sorted(timings, key=repr)
    turns, seen = {}, Counter[Hashable]()
    for place in np.random.default_rng(0).permutation(len(ordered)):
        kernel = ordered[place]
        turns[kernel] = seen[kernel.shape]
        seen[kernel.shape] += 1
    return sorted(turns, key=turns.__getitem__)


def learn(observed: Mapping[Kernel, Observation], arch: Arch) -> Lesson:
    """Leaves out whole shapes if there are enough, since tiles of one shape share their errors."""
    kernels, by_shape = list(observed), len({kernel.shape for kernel in observed}) >= _FOLDS
    units: list[Hashable] = [kernel.shape if by_shape else kernel for kernel in kernels]
    folds = {unit: place % _FOLDS for place, unit in enumerate(dict.fromkeys(units))}
    fold_of = dict(zip(kernels, map(folds.__getitem__, units), strict=True))
    measured = np.array([each.time_us for each in observed.values()])
    after = None
    if len(kernels) > 1:
        unseen = {
            fold: fit_chip({k: each for k, each in observed.items() if fold_of[k] != fold}, arch)
            for fold in set(folds.values())
        }
        times = [predict([each], unseen[fold_of[k]])[0] for k, each in observed.items()]
        after = abs(times / measured - 1)
    return Lesson(
        fit_chip(observed, arch),
        {kernel: each.time_us for kernel, each in observed.items()},
        abs(predict(list(observed.values()), arch) / measured - 1),
        after,
        "shape" if by_shape else "kernel",
    )


def fit_chip(observed: Mapping[Kernel, Observation], arch: Arch) -> Arch:
    """`arch` with its own clock and constants, held nearer to ours the fewer shapes there are."""
    counts = Counter(kernel.shape for kernel in observed)
    observations = [
        each._replace(
            comparison=(kernel.shape, *kernel.problem.values()) if kernel.scheduler else None,
            weight=counts[kernel.shape] ** -0.5,
        )
        for kernel, each in observed.items()
    ]
    ours = named_constants(arch)

    def chip_at(numbers: Array) -> Arch:
        clock_mhz, *values = numbers.tolist()
        return attrs.evolve(
            arch,
            clock_mhz=max(round(clock_mhz), 1),
            constants=tuple(
                (name, float(f"{x:.5g}")) for name, x in zip(ours, values, strict=True)
            ),
            baseline=tuple(ours.items()),
        )

    found = fit_numbers(
        observations,
        lambda numbers: predict(observations, chip_at(numbers)),
        np.array([arch.clock_mhz, *ours.values()]),
        prior_weight=np.array([_CLOCK_STIFFNESS, *[1] * len(ours)]) / math.sqrt(len(counts)),
        steps=_STEPS,
        nudge=_NUDGE,
    )
    return chip_at(found)


def predict(observations: Sequence[Observation], chip: Arch) -> Array:
    """Their times with that chip's clock and constants. What they ask of it stays the same."""
    constants, times = constants_of(chip), []
    for each in observations:
        workload = each.demand.workload
        workload = attrs.evolve(workload, problem=attrs.evolve(workload.problem, arch=chip))
        times.append(
            each._replace(demand=attrs.evolve(each.demand, workload=workload)).predict(constants)
        )
    return np.array(times)
