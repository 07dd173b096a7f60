"""Tests hypotheses against the wrong patches, and keeps those that reproduce them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from catlass_py.device.formats import Array
from catlass_py.testing.diagnosis import loads, steps, stores, sums, turns
from catlass_py.testing.diagnosis.grid import Grid, Half, Patch, spans_of
from catlass_py.testing.diagnosis.replay import Fault, Replay
from catlass_py.testing.diagnosis.suspicion import Suspicion
from catlass_py.testing.values import widened

Family = Callable[[Suspicion], Iterator[Fault]]
_OF_ANY_OUTPUT: tuple[Family, ...] = stores.unwritten, stores.misplaced, stores.transposed
_OF_REPLAYED_OUTPUTS: tuple[Family, ...] = (
    turns.other_turns,
    sums.k_slices,
    sums.operand_layouts,
    sums.operand_offsets,
    loads.input_offsets,
    turns.forgotten_offsets,
    loads.input_layouts,
    steps.skipped_nodes,
    steps.round_modes,
)
_REPLAYED_ELEMENTS = 2**19
_RIVALS_OF_A_CAUSE = 8
_FULL_SEARCHES = 3
_FEW_LANES = 4096
_DISTINCT_VALUES, _MANY_VALUES, _LEAST_FILL = 5, 32, 4


class Fit(NamedTuple):
    """How a fault reproduces a patch."""

    is_whole: bool
    """Whether it gives every element, and not only those in rows and columns with a wrong one."""
    halves: tuple[Half, ...]
    values: Array
    """The wrong ones that it was seen to give."""


class Account(NamedTuple):
    """Some patches, and each fault that reproduces them all. One is kept of each cause."""

    faults: tuple[Fault, ...]
    fits: dict[Patch, Fit]


class Search:
    """Gives accounts of the wrong patches of one grid, the worst first."""

    def __init__(self, replay: Replay, grid: Grid, patches: Sequence[Patch]) -> None:
        self._replay, self.grid, self.patches = replay, grid, patches
        self.area = sum(patch.wrong.size for patch in patches)
        self._stride = self.area // _REPLAYED_ELEMENTS + 1
        self._proven: dict[Family, None] = {}
        self.accounts: list[Account] = []
        self.unexplained = sorted(patches, key=lambda x: (-x.errors.wrong.shape[-1], -x.count))

    def run(self, patience: int) -> None:
        """It gives up once so many patches have defied every hypothesis."""
        for seed in list(self.unexplained):
            if patience and seed in self.unexplained:
                if account := self._explain(seed):
                    self.accounts.append(account)
                    self.unexplained = [x for x in self.unexplained if x not in account.fits]
                else:
                    patience -= 1

    def _explain(self, seed: Patch) -> Account | None:
        families = _OF_ANY_OUTPUT + _OF_REPLAYED_OUTPUTS * bool(seed.errors.sheet.forms)
        # A wrong order of tiles takes a search for each, so what has worked goes first.
        likely = [x for x in self._proven if x in families and len(self.accounts) >= _FULL_SEARCHES]
        return self._best(seed, likely) or self._best(seed, families)

    def _best(self, seed: Patch, families: Sequence[Family]) -> Account | None:
        suspicion, found = Suspicion(self._replay, self.grid, seed), []
        for family in families:
            own = {x: fit for x in family(suspicion) if (fit := self._fit(x, seed, is_seed=True))}
            for fault in sorted(own, key=lambda x: x.rank)[:_RIVALS_OF_A_CAUSE]:
                found.append((family, fault, {seed: own[fault]}))
        for _, fault, fits in found:
            others = (x for x in self.unexplained if x is not seed)
            fits.update({x: fit for x in others if (fit := self._fit(fault, x))})
        known = {fault.cause for account in self.accounts for fault in account.faults}
        found = [x for x in found if x[1].cause in known or _is_telling(x[1], x[2])]
        if not found:
            return None

        def merit(fault: Fault, fits: dict[Patch, Fit]) -> tuple[int, bool, int]:
            reproduced = sum(patch.count for patch, fit in fits.items() if len(fit.values))
            return reproduced, fits[seed].is_whole, -fault.rank

        best = max(merit(*each[1:]) for each in found)
        found = [each for each in found if merit(*each[1:]) == best]
        self._proven |= dict.fromkeys(family for family, _, _ in found)
        by_cause = {fault.cause: fault for _, fault, _ in reversed(found)}
        return Account(tuple(reversed(by_cause.values())), found[0][2])

    def _fit(self, fault: Fault, patch: Patch, *, is_seed: bool = False) -> Fit | None:
        wrong = patch.wrong
        worst, rows = wrong.sum(1).argmax(keepdims=True), np.arange(len(wrong))
        rows = rows if is_seed else np.union1d(rows[:: self._stride], worst)
        partial = None
        for span, halves in spans_of(patch, self._replay.plan.n):
            if (is_seed or len(rows) * len(patch.cols) > _FEW_LANES) and self._compare(
                fault, patch, worst, span
            ) is None:
                continue
            if compared := self._compare(fault, patch, rows, span):
                is_whole, values = compared
                if not is_seed or 4 * len(values) >= patch.count:
                    if is_whole:
                        return Fit(True, halves, values)
                    partial = partial or Fit(False, halves, values)
        return partial

    def _compare(
        self, fault: Fault, patch: Patch, rows: Array, span: Array
    ) -> tuple[bool, Array] | None:
        replay, errors, places = self._replay, patch.errors, patch.places(rows)
        if not errors.sheet.forms and not isinstance(fault, stores.StoreFault):
            return None
        values, wrong = errors.sheet.actual[places], patch.wrong[rows]
        expected = fault.expected(replay, errors.sheet, places, span)
        hidden = not errors.sheet.mixes_columns and fault.hides(replay, places)
        holds = errors.allows(expected, values) | hidden
        if not holds[_struck(fault, patch.wrong, rows)].all():
            return None
        # An interval as wide as the error itself, as from 0 / 0, would hold any dump.
        width, error = (
            expected.high - expected.low,
            widened(values) - widened(errors.sheet.golden[places]),
        )
        is_open = (expected.low < expected.high) & (np.isinf(width) | (width >= abs(error)))
        return bool(holds.all()), values[wrong & ~(is_open | hidden)]


def _struck(fault: Fault, wrong: Array, rows: Array) -> Array:
    """What a fault must reproduce. It strikes a rectangle, but a copy may stop within a row."""
    own = wrong[rows]
    if isinstance(fault, stores.Unwritten) and own.sum() >= _MANY_VALUES * own.any(1).sum() / 2:
        ahead, behind = (np.logical_or.accumulate(x, 1) for x in (own, own[:, ::-1]))
        return np.asarray(ahead & behind[:, ::-1])
    return np.asarray(own.any(1, keepdims=True) & wrong.any(0))


def _is_telling(fault: Fault, fits: dict[Patch, Fit]) -> bool:
    """Among thousands of hypotheses, one would reproduce a few values by chance."""
    count = sum(len(fit.values) for fit in fits.values())
    if isinstance(fault, stores.Unwritten):
        is_blank = float(fault.fill) == 0 or fault.fill == "nan"
        return count >= _LEAST_FILL or (is_blank and all(x.is_whole for x in fits.values()))
    distinct = {float(x) for fit in fits.values() for x in fit.values[:_MANY_VALUES]}
    return count >= _MANY_VALUES or len(distinct) >= _DISTINCT_VALUES
