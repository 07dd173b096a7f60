"""Faults of the vector cores' walk: data from an earlier turn, or another place in the tile."""

from __future__ import annotations

from collections.abc import Iterator

import attrs
import numpy as np

from catlass_py._support.integers import round_up
from catlass_py.device.cube import LANE_ALIGNMENT
from catlass_py.device.formats import Array
from catlass_py.epilogue.graph.ub_plan import BUFFER_SETS
from catlass_py.epilogue.meaning.forms import Read
from catlass_py.epilogue.meaning.maps import ACCUMULATOR, Source
from catlass_py.testing.diagnosis.cube import Places
from catlass_py.testing.diagnosis.errors import Errors
from catlass_py.testing.diagnosis.grid import Grid, Half
from catlass_py.testing.diagnosis.loads import name_of
from catlass_py.testing.diagnosis.replay import Fault, Replay, Sheet
from catlass_py.testing.diagnosis.stores import right_values
from catlass_py.testing.diagnosis.suspicion import Suspicion
from catlass_py.testing.intervals import Interval


@attrs.frozen
class _Elsewhere(Fault):
    """One read takes other elements, or without a `source`, the store does."""

    source: Source | None
    name: str
    grid: Grid = attrs.field(eq=False)

    def origins(self, half: Half, item: int, rows: Array, cols: Array) -> tuple[Array, Array]:
        """Where those elements of the half come from, or -1 for a lane that held nothing."""
        raise NotImplementedError

    def _moved(self, places: Places) -> tuple[Places, Array]:
        rows, cols = (np.array(x) for x in np.broadcast_arrays(places.rows, places.cols))
        from_rows, from_cols = rows.copy(), cols.copy()
        top, bottom, left, right = rows.min(), rows.max(), cols.min(), cols.max()
        for half in self.grid.halves(places.item):
            own, across = half.rows, half.cols
            if (
                own.start <= bottom
                and top < own.stop
                and across.start <= right
                and left < across.stop
            ):
                at = _inside(rows, own) & _inside(cols, across)
                from_rows[at], from_cols[at] = self.origins(half, places.item, rows[at], cols[at])
        lost = from_rows < 0
        return Places(
            places.item, np.where(lost, rows, from_rows), np.where(lost, cols, from_cols)
        ), lost

    def expected(self, replay: Replay, sheet: Sheet, places: Places, span: Array) -> Interval:
        if self.source is not None or sheet.actual.shape[-1] != replay.plan.n:
            return super().expected(replay, sheet, places, span)
        moved, _ = self._moved(places)
        rows, cols = (np.where(span, *pair) for pair in zip(moved[1:], places[1:], strict=True))
        return right_values(replay, sheet, Places(places.item, rows, cols))

    def read(self, replay: Replay, form: Read, places: Places) -> Interval | None:
        is_struck = form.source == self.source and form.width == replay.plan.n
        return replay.read(form, self._moved(places)[0]) if is_struck else None

    def hides(self, replay: Replay, places: Places) -> Array | bool:
        return self._moved(places)[1]


def _inside(numbers: Array, span: range) -> Array:
    return np.asarray((span.start <= numbers) & (numbers < span.stop))


@attrs.frozen
class Stale(_Elsewhere):
    """A race is lost only now and then, so a turn without a wrong element is left as it is."""

    cause = "stale"
    age: int
    errors: Errors = attrs.field(eq=False)

    def origins(self, half: Half, item: int, rows: Array, cols: Array) -> tuple[Array, Array]:
        walk = self.grid.walks(item)[half.core, half.side]
        from_rows, from_cols = rows.copy(), cols.copy()
        for (own, across), (before, beside) in zip(walk[self.age :], walk, strict=False):
            wrong = self.errors.wrong[item, own.start : own.stop, across.start : across.stop]
            if own.start in half.rows and across.start in half.cols and wrong.any():
                at = _inside(rows, own) & _inside(cols, across)
                # A buffer is one run of lanes, in which rows start at multiples of the alignment.
                lane = (rows[at] - own.start) * _pitch(across) + cols[at] - across.start
                row, col = np.divmod(lane, _pitch(beside))
                is_held = (row < len(before)) & (col < len(beside))
                from_rows[at] = np.where(is_held, before.start + row, -1)
                from_cols[at] = beside.start + col
        return from_rows, from_cols

    def __str__(self) -> str:
        held = "the other buffer set" if self.age < BUFFER_SETS else "its buffer two turns before"
        return f"A vector core took {self.name} from what was in {held}. A wait may be missing."


def _pitch(cols: range) -> int:
    return round_up(len(cols), LANE_ALIGNMENT)


@attrs.frozen
class OtherHalf(_Elsewhere):
    cause = "sub_block"

    def origins(self, half: Half, item: int, rows: Array, cols: Array) -> tuple[Array, Array]:
        tile = half.tile_rows
        moved = rows + (tile.start - half.rows.start if half.side else len(half.rows))
        return np.where(moved < tile.stop, moved, -1), cols

    def __str__(self) -> str:
        return f"A vector core took {self.name} from the other one's half of the tile."


@attrs.frozen
class NoOffset(_Elsewhere):
    cause = "input_offset"
    axes: str

    def origins(self, half: Half, item: int, rows: Array, cols: Array) -> tuple[Array, Array]:
        top, left = half.tile_rows.start, half.cols.start
        return rows - top * ("row" in self.axes), cols - left * ("column" in self.axes)

    def __str__(self) -> str:
        return f"The kernel read {self.name} without the tile's {self.axes} offset."


def forgotten_offsets(suspicion: Suspicion) -> Iterator[Fault]:
    replay = suspicion.replay
    for source in replay.reads(suspicion.sheet) if suspicion.patch.halves else ():
        for axes in ("row", "column", "row and column") if source != ACCUMULATOR else ():
            yield NoOffset(source, name_of(replay, source), suspicion.grid, axes)


def other_turns(suspicion: Suspicion) -> Iterator[Fault]:
    replay, sheet, grid = suspicion.replay, suspicion.sheet, suspicion.grid
    if not suspicion.patch.halves or suspicion.is_constant:
        return
    names = {None: "the result"} | {at: name_of(replay, at) for at in replay.reads(sheet)}
    for source, name in names.items():
        yield OtherHalf(source, name, grid)
        if not sheet.mixes_columns:
            for age in range(1, BUFFER_SETS + 1):
                yield Stale(source, name, grid, age, suspicion.errors)
