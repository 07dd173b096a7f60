"""Fits the cost model's constants to timings, whichever fields `Calibration` has."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from catlass_py.cost.calibration import Calibration
from catlass_py.cost.demand import Demand
from catlass_py.cost.timing import make_timeline
from catlass_py.device.formats import Array

PRIOR_WEIGHT = 0.04
"""Moving a constant by a factor of e costs as much as an error of 4% on one row."""
OUTLIER = 0.1
"""Errors past this count linearly, not squared: some timings hold effects that nobody explains."""
_SCATTER = 0.5


class Observation(NamedTuple):
    """One kernel, and how long a device took for it."""

    demand: Demand
    time_us: float
    comparison: Hashable = None
    """Shared by kernels that differ only in a user's choice: the gaps between them count too."""
    is_absolute: bool = True
    """False if only those gaps can be trusted."""
    weight: float = 1.0
    """How many rows this one counts for."""

    def predict(self, constants: Calibration) -> float:
        return make_timeline(self.demand, constants).time_us


def flatten(constants: Calibration) -> Array:
    return np.hstack(constants).astype(float)


def unflatten(values: Array, like: Calibration) -> Calibration:
    numbers = iter(values.tolist())
    return Calibration._make(
        tuple(next(numbers) for _ in field) if isinstance(field, tuple) else next(numbers)
        for field in like
    )


def pairs_of(comparisons: Iterable[Hashable]) -> Iterator[tuple[int, int]]:
    """The places of each comparison's first row, and of each of its other rows."""
    first: dict[Hashable, int] = {}
    for place, comparison in enumerate(comparisons):
        if comparison is not None and first.setdefault(comparison, place) != place:
            yield first[comparison], place


def fit(
    observations: Sequence[Observation],
    prior: Calibration,
    *,
    start: Calibration | None = None,
    prior_weight: float = PRIOR_WEIGHT,
    steps: int = 40,
    restarts: int = 0,
) -> Calibration:
    """Least squares on the logarithms of the times, of the gaps and of the constants.

    A constant of which no observation speaks stays at `prior`, and none changes its sign. Since a
    time is the longest of several, there are local minima: `restarts` adds seeded random starts.
    """

    def predict(numbers: Array) -> list[float]:
        constants = unflatten(numbers, prior)
        return [each.predict(constants) for each in observations]

    found = fit_numbers(
        observations,
        predict,
        flatten(prior),
        start=flatten(start or prior),
        prior_weight=prior_weight,
        steps=steps,
        restarts=restarts,
    )
    return unflatten(found, prior)


def fit_numbers(
    observations: Sequence[Observation],
    predict: Callable[[Array], ArrayLike],
    prior: Array,
    *,
    start: Array | None = None,
    prior_weight: float | Array,
    steps: int,
    restarts: int = 0,
    nudge: float = 1e-3,
) -> Array:
    """As `fit`, for any numbers from which `predict` gives the observations' times."""
    from scipy.optimize import least_squares  # Slow to import, and only a fit needs it.

    measured = np.log([each.time_us for each in observations])
    weights = np.sqrt([each.weight for each in observations])
    absolute = np.flatnonzero([each.is_absolute for each in observations])
    pairs = list(pairs_of(each.comparison for each in observations))
    base, other = np.array(pairs, int).reshape(-1, 2).T
    weights = np.concatenate([weights[absolute], weights[other]])

    def numbers_at(point: Array) -> Array:
        # The solver sizes its first step and its differences by the point, so the prior is at 1.
        numbers: Array = prior * np.exp(point - 1)
        return numbers

    def residuals(point: Array) -> Array:
        errors = np.log(predict(numbers_at(point))) - measured
        errors = np.concatenate([errors[absolute], errors[other] - errors[base]])
        softened = errors * np.sqrt(2 / (1 + np.hypot(1, errors / OUTLIER)))
        return np.concatenate([weights * softened, prior_weight * (point - 1)])

    ratios = np.divide(
        prior if start is None else start, prior, np.ones(len(prior)), where=prior != 0
    )
    scatter = np.random.default_rng(0).normal(1, _SCATTER, (restarts, len(prior)))
    results = [
        least_squares(residuals, point, diff_step=nudge, ftol=1e-5, max_nfev=steps)
        for point in (1 + np.log(ratios), *scatter)
    ]
    found = min(results, key=lambda result: result.cost)
    return numbers_at(found.x)
