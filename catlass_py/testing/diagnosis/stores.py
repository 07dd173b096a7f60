"""Faults of the store: an area that was never written, or that holds another's values."""

from __future__ import annotations

from collections.abc import Iterator

import attrs
import numpy as np

from catlass_py.device.casts import cast
from catlass_py.device.formats import FLOAT32, Array, is_integer
from catlass_py.testing.diagnosis.cube import Places
from catlass_py.testing.diagnosis.replay import Fault, Replay, Sheet
from catlass_py.testing.diagnosis.suspicion import SURVIVORS, Suspicion
from catlass_py.testing.intervals import Interval
from catlass_py.testing.values import spell, ulp, widened

_SAMPLES = 12
_NEAR = 2.0**-5
_SIDES = np.array([-1, 1])


class StoreFault(Fault):
    """It leaves the values as they should be, and fails to put them in their places."""

    def stored(self, replay: Replay, sheet: Sheet, places: Places) -> Interval | None:
        raise NotImplementedError

    def expected(self, replay: Replay, sheet: Sheet, places: Places, span: Array) -> Interval:
        stored = self.stored(replay, sheet, places)
        if stored is not None and span.all():
            return stored
        right = replay.run(sheet, places)
        if stored is None or len(span) != right.low.shape[1]:
            return right
        return Interval(*(np.where(span, *ends) for ends in zip(stored, right, strict=True)))


def right_values(replay: Replay, sheet: Sheet, places: Places) -> Interval:
    """What belongs at any places, even where a replay needs whole rows."""
    if not sheet.mixes_columns:
        return replay.run(sheet, places)
    rows, within = np.unique(places.rows, return_inverse=True)
    whole = replay.run(sheet, Places(places.item, rows[:, None], places.cols))
    return whole.each(lambda ends: ends[within.reshape(places.rows.shape), places.cols])


@attrs.frozen
class Unwritten(StoreFault):
    cause = "unwritten"
    fill: str

    def stored(self, replay: Replay, sheet: Sheet, places: Places) -> Interval:
        return Interval.of(np.full(np.broadcast(*places).shape, float(self.fill)))

    def __str__(self) -> str:
        return f"Nothing was written: the area holds {spell(float(self.fill), FLOAT32)} throughout."


def unwritten(suspicion: Suspicion) -> Iterator[Fault]:
    patch = suspicion.patch
    if suspicion.is_constant:
        yield Unwritten(repr(float(patch.of(suspicion.sheet.actual)[patch.wrong][0])))


@attrs.frozen
class Misplaced(StoreFault):
    """Each element holds the value from so many items, rows and columns further on."""

    cause = "misplaced"
    shift: tuple[int, int, int]
    rank: int = attrs.field(eq=False)

    def stored(self, replay: Replay, sheet: Sheet, places: Places) -> Interval | None:
        item, rows, cols = places.item + self.shift[0], places.rows + self.shift[1], places.cols
        items, height, width = sheet.actual.shape
        if not 0 <= item < items:
            return None
        source = Places(item, rows % height, (cols + self.shift[2]) % width)
        return right_values(replay, sheet, source)

    def __str__(self) -> str:
        return f"The area holds the values that belong {distance(self.shift, 'batch item')}."


def distance(shift: tuple[int, ...], matrix: str) -> str:
    words = (matrix, "later", "earlier"), ("row", "down", "up"), ("column", "right", "left")
    return " and ".join(
        f"{abs(step)} {noun}{'s' * (abs(step) > 1)} {back if step < 0 else on}"
        for step, (noun, on, back) in zip(shift, words, strict=True)
        if step
    )


def misplaced(suspicion: Suspicion) -> Iterator[Fault]:
    """Looks for a few of the wrong values in the golden: at each tile first, and then anywhere."""
    if suspicion.is_constant:
        return
    patch, golden = suspicion.patch, suspicion.sheet.golden
    samples = patch.samples(_SAMPLES)
    rows, cols = samples.rows[0], samples.cols[0]
    values = widened(suspicion.sheet.actual[samples])[0]
    sizes = abs(values[np.isfinite(values)])
    slack = _NEAR * (abs(values) + sizes.mean() / 4) if sizes.size else np.zeros(_SAMPLES)
    slack = np.ones(_SAMPLES) if is_integer(golden.dtype) else slack + ulp(values, golden.dtype)
    order = np.argsort(-np.nan_to_num(abs(values), posinf=0))

    def surviving(shifts: Array) -> list[tuple[int, int, int]]:
        misses = np.zeros(len(shifts))
        for at in order:
            row, col = (rows[at] + shifts[:, 1]) % height, (cols[at] + shifts[:, 2]) % width
            found = widened(golden[patch.item + shifts[:, 0], row, col])
            miss = np.where(found == values[at], 0, abs(found - values[at]) / slack[at])
            miss[np.isnan(found) & np.isnan(values[at])] = 0
            shifts, misses = shifts[miss <= 1], (misses + miss)[miss <= 1]
        best = shifts[np.argsort(misses, kind="stable")[:SURVIVORS]]
        return [(item, row, col) for item, row, col in best.tolist() if item or row or col]

    items, height, width = golden.shape
    homes = {(half.tile_rows.start, half.cols.start) for half in patch.halves}
    tiles = [
        np.insert(suspicion.grid.corners(item) - home, 0, item - patch.item, axis=1)
        for item in range(items)
        for home in homes
    ]
    shifts = np.unique(np.concatenate([np.zeros((0, 3), int), *tiles]), axis=0)
    is_inside = (rows.max() + shifts[:, 1] < height) & (cols.max() + shifts[:, 2] < width)
    aligned = surviving(shifts[is_inside])
    yield from (Misplaced(shift, 0) for shift in aligned)
    if not aligned:
        at = order[0]
        wide, (low, high) = cast(golden, FLOAT32), cast(values[at] + slack[at] * _SIDES, FLOAT32)
        flat = np.flatnonzero((low <= wide) & (wide <= high))
        near = np.column_stack(np.unravel_index(flat, golden.shape))
        for shift in surviving(near - (patch.item, rows[at], cols[at])):
            yield Misplaced(shift, 1)


@attrs.frozen
class Transposed(StoreFault):
    cause = "layout"

    def stored(self, replay: Replay, sheet: Sheet, places: Places) -> Interval:
        _, height, width = sheet.actual.shape
        cols, rows = np.divmod(places.rows * width + places.cols, height)
        return right_values(replay, sheet, Places(places.item, rows, cols))

    def __str__(self) -> str:
        return "The output lies column by column, and was taken to lie row by row."


def transposed(suspicion: Suspicion) -> Iterator[Fault]:
    yield Transposed()
