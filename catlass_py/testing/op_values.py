"""Judges an op's results against a float64 reference, and explains the simplest wrong one."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import attrs
import ml_dtypes
import numpy as np

from catlass_py._support.source import SourceLine
from catlass_py.device.casts import cast
from catlass_py.device.formats import BFLOAT16, FLOAT16, FLOAT32, Array, DType, is_integer
from catlass_py.epilogue.compute.program import Program
from catlass_py.testing.op_rounding import exact_steps, reference_noise, unavoidable_loss
from catlass_py.testing.reference import Reference, evaluate, leaves_float64
from catlass_py.testing.values import complexity, range_of, spell, ulp, widened

FORMULA_ULP = 2
"""How far the steps, computed without rounding, may be from the reference."""
MOST_ULP = 16
"""The limit of what rounding may then cost, even where it cannot be avoided."""
MOST_FLOAT32_ULP = 256
"""The same in float32, where `exp` multiplies the relative error of its operand by up to 88."""

# The vendor's rule for small values: below the first figure, an error up to the second is none.
_SMALL_VALUES = {
    FLOAT32: (2.0**-14, 2.0**-30),
    FLOAT16: (2.0**-11, 2.0**-16),
    BFLOAT16: (2.0**-8, 2.0**-16),
}
_FLOAT64_NOISE = 2.0**-48
_ROWS_TRIED_ALONE = 64
# Add itself overflows in a + b - c, and so does AddRelu on integers: no order of steps avoids it.
_CANCELLING_STEPS = ("add", "sub", "relu")


class Trial(NamedTuple):
    """An op and its reference on rows of inputs. Every array has an entry a row, in float64."""

    inputs: Sequence[Array]
    steps: Sequence[Array]
    """What each step leaves in `dst`."""
    exact_steps: Sequence[Array]
    """The same, had neither scalars nor results been rounded."""
    expected: Array
    errors: Array
    """In ulp of the expected value, and 0 below the absolute floor."""
    judged: Array
    """False where there is no right answer."""
    wrong: Array


@attrs.frozen
class Judge:
    program: Program
    reference: Reference
    max_ulp: float | None
    atol: float | None
    partial_steps: Collection[int]
    """In a fold of many inputs, the steps that end the op on fewer."""
    peak: float = np.inf
    """The largest result in the domain, which the absolute floor must not drown."""
    is_proportional: bool = False
    """Whether the reference is so plain that nothing need be approximated, even near zero."""

    @property
    def dtype(self) -> DType:
        return self.program.dtype

    def run(self, arrays: Sequence[Array], expected: Array | None = None) -> Trial:
        inputs = [widened(array) for array in arrays]
        if expected is None:
            expected = evaluate(self.reference, inputs)
        steps = [widened(result) for _, result in self.program.run_steps(arrays)]
        with np.errstate(all="ignore"):
            exact = list(exact_steps(self.program, inputs))
            errors = self._errors(steps[-1], expected)
            judged = self._has_answer(inputs, steps[-1], expected)
            trial = Trial(inputs, steps, exact, expected, errors, judged, judged)
            judged &= (errors < 1) | ~self._overflows_anyway(trial)
            contradicts = self._contradicts_non_finite(trial)
            wrong = contradicts | (judged & self._too_far(trial))
            return trial._replace(judged=judged | contradicts, wrong=wrong)

    def simplest(self, trial: Trial, simple: Array) -> Trial:
        """The trial of one wrong row, in which no input can give way to a simpler value."""
        row = _simplest_wrong(trial)
        for index in range(len(row) if len(row) > 1 else 0):
            arrays = [cast(np.full(len(simple) + 1, value), self.dtype) for value in row]
            arrays[index][1:] = simple
            row = _simplest_wrong(self.run(arrays))
        return self.run([cast(np.array([value]), self.dtype) for value in row])

    def explain(self, trial: Trial) -> tuple[str, str, SourceLine]:
        """The rule, the problem and the line, for a trial of one wrong row."""
        steps, error = self.program.steps, float(trial.errors[0])
        is_measurable = np.isfinite([error, trial.steps[-1][0]]).all()
        amount = f": {error:.5g} ulp off" if is_measurable else ""
        limit = "" if self.max_ulp is None else f", past max_ulp={self.max_ulp:g}"
        text = (
            f"At {spell_row([each[0] for each in trial.inputs], self.dtype)} it gives "
            f"{spell(trial.steps[-1][0], self.dtype)}, and the reference "
            f"{spell(trial.expected[0])}{amount}{limit}."
        )
        with np.errstate(all="ignore"):
            rule, index, cause = self._cause(trial)
        listing = "".join(
            f"\n  {number}. {step.name} gives {spell(value[0], self.dtype)}, at {step.line}"
            for number, (step, value) in enumerate(zip(steps, trial.steps, strict=True), 1)
        )
        return rule, f"{text}\n{cause}{listing}", steps[index].line

    def _cause(self, trial: Trial) -> tuple[str, int, str]:
        steps, last = self.program.steps, len(trial.steps) - 1
        if not np.isfinite(trial.expected[0]):
            cause = "If that is meant, say so in the reference, or pass a `domain` without it."
            return "values", last, cause
        overflows = [index for index, out in enumerate(self._overflows(trial)) if out[0]]
        # Where float64 overflows too, the unrounded steps say nothing about the formula.
        unknown = bool(overflows) and not np.isfinite(trial.exact_steps[-1][0])
        if not unknown and not self._has_right_formula(trial)[0]:
            return "values", last, "Rounding is not the cause: the steps compute something else."
        if overflows:
            index = overflows[0]
            cause = (
                f"Step {index + 1}, vec.{steps[index].name}, overflows {self.dtype}. Rearrange the "
                "steps, compute in a wider type, or pass a `domain`."
            )
            return "overflow", index, cause
        drifts = [
            self._errors(rounded, exact)[0]
            for rounded, exact in zip(trial.steps, trial.exact_steps, strict=True)
        ]
        index = int(np.argmax(np.diff(np.minimum(drifts, 1e300), prepend=0)))
        cause = (
            f"The formula is right, but rounding spoils it, most of all in step {index + 1}, "
            f"vec.{steps[index].name}."
        )
        return "precision", index, cause

    def _out_of_range(self, values: Array) -> Array:
        low, high = range_of(self.dtype)
        return (values < low) | (values > high)

    def _clipped(self, values: Array) -> Array:
        """Infinity is the value after the largest, so that both sides may overflow."""
        low, high = range_of(self.dtype)
        gap = ulp(high, self.dtype)
        return np.asarray(np.clip(values, low - gap, high + gap))

    def _errors(self, actual: Array, expected: Array, noise: Array | float = 0.0) -> Array:
        distance = np.where(
            self._out_of_range(actual),
            np.abs(self._clipped(actual) - self._clipped(expected)),
            np.abs(actual - expected),
        )
        if self.atol is None:
            small, floor = _SMALL_VALUES.get(self.dtype, (0.0, 0.0))
            floor = min(floor, float(ulp(self.peak, self.dtype)))
            negligible = (np.abs(expected) < small) & (distance <= floor)
        else:
            negligible = distance <= self.atol
        errors = np.where(negligible | (distance <= noise), 0, distance / ulp(expected, self.dtype))
        return np.where(np.isnan(errors), np.inf, errors)

    def _has_answer(self, inputs: Sequence[Array], actual: Array, expected: Array) -> Array:
        if is_integer(self.dtype):
            low, high = range_of(self.dtype)
            return (low <= expected) & (expected <= high)
        # Libraries disagree on relu(NaN), on inf * 0 and on the sign at a pole.
        by_convention = np.isnan(inputs).any(0) | (np.isinf(inputs).any(0) & np.isnan(actual))
        return np.asarray((np.isfinite(expected) | (actual == expected)) & ~by_convention)

    def _contradicts_non_finite(self, trial: Trial) -> Array:
        """Where the reference is rightly NaN or infinite, and the op is not, even unrounded."""
        inputs, expected = trial.inputs, trial.expected
        found = ~np.isfinite(expected) & (not is_integer(self.dtype))
        for result in (trial.steps[-1], trial.exact_steps[-1]):
            found &= np.isfinite(result) | (np.isnan(result) != np.isnan(expected))
        has_nan = np.isnan(inputs).any(0)
        # An op may not swallow a NaN in its first input. Prelu's unused slope and inf * 0 are
        # matters of convention.
        found &= np.where(
            has_nan,
            np.isnan(expected) & np.isnan(inputs[0]),
            np.isfinite(inputs).all(0) | (np.isinf(expected) & np.isfinite(trial.steps[-1])),
        )
        if len(rows := np.flatnonzero(found & ~has_nan)):
            found[rows] = self._can_trust([each[rows] for each in inputs], expected[rows])
        return np.asarray(found)

    def _can_trust(self, inputs: Sequence[Array], expected: Array) -> Array:
        """Which non-finite values belong to the function, and not to how the reference is spelt."""
        trusted = np.ones(len(expected), bool)
        if leaves_float64(self.reference, inputs):
            trusted[:] = False
            for row in np.argsort(complexity(inputs))[:_ROWS_TRIED_ALONE]:
                trusted[row] = not leaves_float64(self.reference, [each[[row]] for each in inputs])
        # A NaN beside a number is an edge or a gap of the domain, as in x * log(x) at 0.
        for moved in self._nudged(inputs):
            trusted &= ~(np.isnan(expected) & np.isfinite(moved))
        return trusted

    def _nudged(self, inputs: Sequence[Array]) -> Iterator[Array]:
        """The reference with each input in turn an ulp higher, and an ulp lower."""
        for index, column in enumerate(inputs):
            for nudge in (ulp(column, self.dtype), -ulp(column, self.dtype)):
                moved = [*inputs[:index], column + nudge, *inputs[index + 1 :]]
                yield evaluate(self.reference, moved)

    def _overflows(self, trial: Trial) -> Iterator[Array]:
        """For each step, the rows on which it leaves the type's range."""
        for rounded, exact in zip(trial.steps, trial.exact_steps, strict=True):
            yield self._out_of_range(exact) if is_integer(self.dtype) else np.isinf(rounded)

    def _overflows_anyway(self, trial: Trial) -> Array:
        """Where a right formula has a partial result out of range, as a built-in fold would."""
        excused = np.zeros(len(trial.expected), bool)
        if len(trial.inputs) == 1:
            return excused
        tiny = 0.0 if is_integer(self.dtype) else float(ml_dtypes.finfo(self.dtype).tiny)
        for index, (before, after) in enumerate(itertools.pairwise(trial.exact_steps)):
            too_large = self._out_of_range(before)
            if index in self.partial_steps:
                excused |= too_large | ((before != 0) & (np.abs(before) < tiny))
            elif self.program.steps[index + 1].name in _CANCELLING_STEPS:
                excused |= too_large & ~self._out_of_range(after)
        return np.asarray(excused & self._has_right_formula(trial))

    def _too_far(self, trial: Trial) -> Array:
        if self.max_ulp is not None:
            return trial.errors > self.max_ulp
        if is_integer(self.dtype):
            return trial.errors >= 1
        is_right = self._has_right_formula(trial)
        distance = trial.errors * ulp(trial.expected, self.dtype)
        far = np.where(
            is_right,
            trial.errors > FORMULA_ULP,
            self._formula_errors(trial.steps[-1], trial.expected) > 1,
        )
        if len(rows := np.flatnonzero(far & trial.judged & is_right)):
            far[rows] = distance[rows] > self._rounding_allowance(trial, rows)
        return far

    def _has_right_formula(self, trial: Trial) -> Array:
        noise = _FLOAT64_NOISE * _scale(trial.inputs)
        errors = self._formula_errors(trial.exact_steps[-1], trial.expected, noise)
        if is_integer(self.dtype):
            return errors < 1
        return errors <= (1 if self.is_proportional else FORMULA_ULP)

    def _formula_errors(self, actual: Array, expected: Array, noise: Array | float = 0.0) -> Array:
        judge = attrs.evolve(self, atol=self.atol or 0) if self.is_proportional else self
        return judge._errors(actual, expected, noise)

    def _rounding_allowance(self, trial: Trial, rows: Array) -> Array:
        """For each rounding, an ulp of the result or of whatever must show in it."""
        inputs, expected = [each[rows] for each in trial.inputs], trial.expected[rows]
        unit, at_pole = ulp(expected, self.dtype), np.zeros(len(rows), bool)
        for moved in self._nudged(inputs):
            shift = np.abs(self._clipped(moved) - self._clipped(expected))
            unit = np.fmax(unit, np.where(np.isfinite(moved), shift, 0))
            at_pole |= ~(np.abs(moved - expected) <= np.abs(expected) / 4)
        inherent = 2 * reference_noise(self.reference, inputs, self.dtype)
        # An overflow may only flush a result that is negligible, as in a sigmoid's tail.
        overflowed = np.any(list(self._overflows(trial)), axis=0)[rows]
        least = ulp(_scale(inputs), self.dtype)
        floor = np.minimum(least * np.where(overflowed, 1, MOST_ULP), self.peak / 4)
        most = np.maximum(floor, unit * (MOST_FLOAT32_ULP if self.dtype == FLOAT32 else MOST_ULP))
        allowance = unavoidable_loss(
            self.program, inputs, np.fmax(unit, inherent), needs_functions=not self.is_proportional
        )
        allowance = np.where(overflowed, np.maximum(allowance, floor), allowance)
        # Rounding a scalar can move a pole onto the input beside it, or off it.
        hits_pole = at_pole & (~np.isfinite(trial.steps[-1][rows]) | self._out_of_range(expected))
        return np.where(hits_pole, np.inf, np.minimum(allowance, most))


def spell_row(row: Sequence[float], dtype: DType) -> str:
    """`12` for one input, `(1, 2)` for several."""
    text = ", ".join(spell(value, dtype) for value in row)
    return text if len(row) == 1 else f"({text})"


def _scale(inputs: Sequence[Array]) -> Array:
    """The size of the terms that may cancel: 1, or with several inputs the largest of them."""
    if len(inputs) == 1:
        return np.ones(len(inputs[0]))
    return np.asarray(np.max(np.abs(inputs), axis=0, initial=1, where=np.isfinite(inputs)))


def _simplest_wrong(trial: Trial) -> list[float]:
    columns = [column[trial.wrong] for column in trial.inputs]
    best = np.argmin(complexity(columns))
    return [float(column[best]) for column in columns]
