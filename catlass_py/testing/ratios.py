"""The vendor's ratio test: a device's error against the truth, over that of a reference."""

from __future__ import annotations

from typing import NamedTuple

import attrs
import numpy as np

from catlass_py._support.text import counted
from catlass_py._support.validate import whole_number
from catlass_py.device.arrays import as_array
from catlass_py.device.casts import cast
from catlass_py.device.formats import BFLOAT16, FLOAT8_E4M3, FLOAT8_E5M2, FLOAT16, FLOAT32, Array
from catlass_py.errors import ArgumentError
from catlass_py.testing.values import widened

_FIGURES = "max relative error", "mean relative error", "RMS error", "errors among small values"
_LIMITS = (10, 2, 2, 2), (5, 1.5, 1.5, 2), (2, 1.2, 1.2, 2)
_SMALL_VALUES = {
    FLOAT16: (2.0**-11, 2.0**-16),
    BFLOAT16: (2.0**-8, 2.0**-16),
    FLOAT32: (2.0**-14, 2.0**-30),
    FLOAT8_E4M3: (2.0**-4, 2.0**-6),
    FLOAT8_E5M2: (2.0**-3, 2.0**-5),
}
"""For each type, the size below which a value is small, and the error that counts there."""
_GUARD = 1e-7


class Figures(NamedTuple):
    max_relative: float
    mean_relative: float
    rms: float
    small_values: float


@attrs.frozen
class ErrorRatios:
    """What the ratio test measured. Print it to read it."""

    level: int
    actual: Figures
    reference: Figures

    @property
    def ratios(self) -> Figures:
        """Each figure of `actual` over that of the reference."""
        *errors, count = self.reference
        pairs = zip(self.actual, (*errors, max(count, 1)), strict=True)
        return Figures(*(own / other if other else np.inf if own else 0.0 for own, other in pairs))

    @property
    def passes(self) -> bool:
        return all(x <= limit for x, limit in zip(self.ratios, _LIMITS[self.level], strict=True))

    def __str__(self) -> str:
        rows = zip(
            _FIGURES, self.actual, self.reference, self.ratios, _LIMITS[self.level], strict=True
        )
        lines = [
            f"  {name}: {own:.3g} against {other:.3g}, a ratio of {ratio:.3g}, "
            f"{'within' if ratio <= limit else 'PAST'} the limit of {limit}"
            for name, own, other, ratio, limit in rows
        ]
        verdict = "passes" if self.passes else "fails"
        return "\n".join([f"actual {verdict} the ratio test at level {self.level}.", *lines])


def assert_error_ratios(
    actual: object, truth: object, reference: object, *, level: int = 1
) -> ErrorRatios:
    """Raise an `AssertionError` if `actual` is much further from `truth` than `reference` is.

    `truth` is computed in a higher precision, as by `float64_truth`, and `reference` in that of
    `actual`, as by `same_precision_reference`. `level` is 0, 1 or 2, and 2 is the strictest.
    """
    level = whole_number("level", level, most=len(_LIMITS) - 1)
    got, wanted = as_array(actual, "actual"), widened(as_array(truth, "truth"))
    rival = as_array(reference, "reference")
    if got.dtype not in _SMALL_VALUES:
        raise ArgumentError(
            f"The ratio test is for the float types of a device, but actual is {got.dtype}. Pass "
            "the output in its own type, and compare integers with assert_close."
        )
    if rival.shape != wanted.shape:
        raise ArgumentError(f"reference has shape {rival.shape}, but truth has {wanted.shape}.")
    if got.shape != wanted.shape:
        raise AssertionError(f"actual has shape {got.shape}, but truth has {wanted.shape}.")
    rounded, values, rival = widened(cast(wanted, got.dtype)), widened(got), widened(rival)
    counts = np.isfinite(rounded) & np.isfinite(rival)
    if (np.isfinite(rounded) & ~counts).any():
        raise ArgumentError("reference has a NaN or an infinity where truth has none.")
    same = (values == rounded) | (np.isnan(values) & np.isnan(rounded))
    if stray := int(np.where(counts, ~np.isfinite(values), ~same).sum()):
        raise AssertionError(
            f"actual and truth disagree about a NaN or an infinity in {counted(stray, 'element')}."
        )
    figures = (
        _figures(x[counts], wanted[counts], *_SMALL_VALUES[got.dtype]) for x in (values, rival)
    )
    result = ErrorRatios(level, *figures)
    if not result.passes:
        raise AssertionError(str(result))
    return result


def _figures(values: Array, truth: Array, small: float, tolerated: float) -> Figures:
    """Small values are only counted, since one of them would decide any relative figure."""
    errors, is_small = abs(values - truth), abs(truth) < small
    relative = (errors / (abs(truth) + _GUARD))[~is_small]
    return Figures(
        float(relative.max(initial=0)),
        float(relative.sum() / max(relative.size, 1)),
        float(np.sqrt(np.square(errors).sum() / max(errors.size, 1))),
        int((errors[is_small] > tolerated).sum()),
    )
