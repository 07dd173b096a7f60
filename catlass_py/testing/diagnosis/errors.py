"""Finds the elements of a dump that no correct kernel gives."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from catlass_py.device.casts import cast
from catlass_py.device.formats import BFLOAT16, FLOAT32, Array, is_integer
from catlass_py.testing.diagnosis.cube import Places
from catlass_py.testing.diagnosis.replay import Replay, Sheet
from catlass_py.testing.intervals import Interval
from catlass_py.testing.values import ulp, widened

_BAND = 2**15
_MOST_REPLAYED = 2**19
_FAR = 2.0**-7
_NEGLIGIBLE = 2.0**-16
_SAMPLE = 2**16


class Errors(NamedTuple):
    """The wrong elements of a sheet, by one of two standards."""

    sheet: Sheet
    wrong: Array
    floor: float | None = None
    """None where only rounding is allowed. Otherwise, the size below which slack stays the same."""

    def allows(self, expected: Interval, values: Array) -> Array:
        """Where the dump's `values` meet the standard."""
        dtype, size = self.sheet.actual.dtype, abs(widened(values))
        if self.floor is None:
            slack = _NEGLIGIBLE * size if dtype == FLOAT32 else None
        elif is_integer(dtype):
            slack = np.ones(1) if self.sheet.is_quantised else None
        else:
            share = 2.0**-7 if dtype == BFLOAT16 else 2.0**-8
            slack = np.fmax(share * np.fmax(size, self.floor), ulp(size, dtype))
        return (expected if slack is None else expected.padded(slack)).holds(values)


def errors_of(replay: Replay, sheet: Sheet) -> tuple[Errors, Errors]:
    """Those past rounding, and those among them that are also past the vendor's tolerance."""
    blank = [np.zeros(sheet.actual.shape, bool) for _ in range(2)]
    floor = _floor(sheet.golden)
    both = Errors(sheet, blank[0]), Errors(sheet, blank[1], floor)
    spent, is_far_wrong = 0, True
    for item, top, differs in _bands(replay, sheet):
        band = item, slice(top, top + len(differs))
        is_dense = np.count_nonzero(differs) > differs.size // 16
        far = differs & (is_dense and _is_far(sheet.actual[band], sheet.golden[band], floor))
        if spent > _MOST_REPLAYED and is_far_wrong:
            # Enough elements have shown that rounding moves none this far.
            differs &= ~far
            blank[0][band] = blank[1][band] = far
        if differs.any():
            if sheet.mixes_columns:
                rows, cols = np.flatnonzero(differs.any(1))[:, None], np.arange(far.shape[1])[None]
            else:
                rows, cols = (each[None] for each in np.nonzero(differs))
            places = Places(item, top + rows, cols)
            expected, values = replay.run(sheet, places), sheet.actual[places]
            for errors in both:
                errors.wrong[places] = ~errors.allows(expected, values)
            spent += int(np.count_nonzero(far))
            is_far_wrong &= bool((blank[1][band] >= far).all())
    return both


def _is_far(actual: Array, golden: Array, floor: float) -> Array:
    got, wanted = cast(actual, FLOAT32), cast(golden, FLOAT32)
    share = 1 / 2 if actual.itemsize == 1 else 2 * _FAR if actual.dtype == BFLOAT16 else _FAR
    least = 1 if is_integer(actual.dtype) else share * floor
    return np.asarray(abs(got - wanted) > np.maximum(share * abs(wanted), least))


def _floor(golden: Array) -> float:
    """The vendor's floor is 1, under which a small result would pass whatever it was."""
    sizes = abs(widened(golden.flat[:: golden.size // _SAMPLE + 1]))
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    return min(1.0, float(sizes.mean())) if sizes.size else 0.0


def _bands(replay: Replay, sheet: Sheet) -> Iterator[tuple[int, int, Array]]:
    """The item and top of each band of rows, and where it differs from the golden."""
    items, height, width = sheet.actual.shape
    height = replay.plan.rows if sheet.is_tiled else height
    step = _BAND // max(replay.plan.n, width, 1) + 1
    for item, top in itertools.product(range(items), range(0, height, step)):
        actual, golden = (
            x[item, top : min(top + step, height)] for x in (sheet.actual, sheet.golden)
        )
        if actual.dtype == FLOAT32:
            yield (
                item,
                top,
                ~(abs(actual - golden) < _NEGLIGIBLE * abs(golden)) & (actual != golden),
            )
        else:
            yield item, top, actual.view(bits := f"u{actual.itemsize}") != golden.view(bits)
