"""What every family of hypotheses is given: a wrong patch, and a quick way to thin out guesses."""

from __future__ import annotations

from collections.abc import Callable

import attrs
import numpy as np

from catlass_py.device.formats import Array
from catlass_py.epilogue.meaning.forms import Read
from catlass_py.epilogue.meaning.maps import Source
from catlass_py.testing.diagnosis.cube import Places
from catlass_py.testing.diagnosis.errors import Errors
from catlass_py.testing.diagnosis.grid import Grid, Patch, spans_of
from catlass_py.testing.diagnosis.replay import Fault, Replay, Sheet
from catlass_py.testing.intervals import Interval
from catlass_py.testing.values import widened

_PROBES = 8
_LANES = 2**16
SURVIVORS = 6
Guesses = Callable[[Read, Places, Array], Interval]
"""What a read gives at the places, with a row for each of the numbered guesses."""


@attrs.frozen(eq=False)
class _Trial(Fault):
    source: Source
    guesses: Guesses
    numbers: Array

    def read(self, replay: Replay, form: Read, places: Places) -> Interval | None:
        return self.guesses(form, places, self.numbers) if form.source == self.source else None


@attrs.frozen(eq=False)
class Suspicion:
    replay: Replay
    grid: Grid
    patch: Patch

    @property
    def errors(self) -> Errors:
        return self.patch.errors

    @property
    def sheet(self) -> Sheet:
        return self.patch.errors.sheet

    @property
    def is_constant(self) -> bool:
        values = widened(self.patch.of(self.sheet.actual)[self.patch.wrong])
        return bool((values == values[0]).all() or np.isnan(values).all())

    def screen(self, source: Source, count: int, guesses: Guesses, share: float = 1) -> list[int]:
        """The best few of `count` guesses that reproduce that share of a probe's elements."""
        probe = self.patch.probe(_PROBES)
        values, found = self.sheet.actual[probe], []
        lanes = self.replay.plan.n if self.sheet.mixes_columns else _PROBES
        share = 1 if self.sheet.mixes_columns else share
        for span, _ in spans_of(self.patch, self.replay.plan.n):
            scores = np.zeros(count)
            for numbers in np.array_split(np.arange(count), count * lanes // _LANES + 1):
                if len(numbers):
                    expected = self.replay.run(
                        self.sheet, probe, _Trial(source, guesses, numbers), span
                    )
                    scores[numbers] = self.errors.allows(expected, values).mean(1)
            best = np.argsort(-scores, kind="stable")[:SURVIVORS]
            found += best[scores[best] >= share].tolist()
        return list(dict.fromkeys(found))
