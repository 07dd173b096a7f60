"""Finds the elements of a dump that no correct kernel gives."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from catlass_py.device.formats import BFLOAT16, FLOAT32, Array, is_integer
from catlass_py.testing.diagnosis.cube import Places
from catlass_py.testing.diagnosis.replay import Replay, Sheet
from catlass_py.testing.intervals import Interval
from catlass_py.testing.values import ulp, widened

_CHUNK = 2**15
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
            slack = None if self.sheet.is_exact else np.ones(1)
        else:
            share = 2.0**-7 if dtype == BFLOAT16 else 2.0**-8
            slack = np.fmax(share * np.fmax(size, self.floor), ulp(size, dtype))
        return (expected if slack is None else expected.padded(slack)).holds(values)


def errors_of(replay: Replay, sheet: Sheet) -> tuple[Errors, Errors]:
    """Those past rounding, and those among them that are also past the vendor's tolerance."""
    blank = [np.zeros(sheet.actual.shape, bool) for _ in range(2)]
    both = Errors(sheet, blank[0]), Errors(sheet, blank[1], _floor(sheet.golden))
    for places in _suspects(replay, sheet):
        expected, values = replay.run(sheet, places), sheet.actual[places]
        for errors in both:
            errors.wrong[places] = ~errors.allows(expected, values)
    return both


def _floor(golden: Array) -> float:
    """The vendor's floor is 1, under which a small result would pass whatever it was."""
    sizes = abs(widened(golden.flat[:: golden.size // _SAMPLE + 1]))
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    return min(1.0, float(sizes.mean())) if sizes.size else 0.0


def _suspects(replay: Replay, sheet: Sheet) -> Iterator[Places]:
    """Only what differs from the golden is worth a replay."""
    height, width = sheet.actual.shape[1:]
    height = replay.plan.rows if sheet.is_tiled else height
    for item, pair in enumerate(zip(sheet.actual, sheet.golden, strict=True)):
        actual, golden = (each[:height] for each in pair)
        if actual.dtype == FLOAT32:
            differs = ~(abs(actual - golden) <= _NEGLIGIBLE * abs(golden)) | np.isinf(golden)
        else:
            differs = actual.view(bits := f"u{actual.itemsize}") != golden.view(bits)
        if sheet.mixes_columns:
            rows, step = np.flatnonzero(differs.any(1)), _CHUNK // max(replay.plan.n, 1) + 1
            for start in range(0, len(rows), step):
                yield Places(item, rows[start : start + step, None], np.arange(width)[None])
            continue
        flat = np.flatnonzero(differs)
        for start in range(0, len(flat), _CHUNK):
            yield Places(item, *np.divmod(flat[None, start : start + _CHUNK], width))
