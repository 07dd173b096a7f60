"""Which core made which part of an output, and in what order."""

from __future__ import annotations

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import attrs
import numpy as np

from catlass_py.blocks.plan.plan import Plan
from catlass_py.blocks.plan.walk import sub_block_rows, walk_rows
from catlass_py.device.formats import Array
from catlass_py.scheduler.schedule import Schedule
from catlass_py.testing.diagnosis.cube import Places
from catlass_py.testing.diagnosis.errors import Errors


class Half(NamedTuple):
    """The rows of a tile that one vector core finishes."""

    rows: range
    cols: range
    core: int
    side: int
    tile_rows: range


@attrs.frozen(eq=False)
class Patch:
    """What is explained as one: a half, or whole rows if the epilogue mixes columns."""

    errors: Errors
    item: int
    rows: range
    cols: range
    halves: tuple[Half, ...]
    count: int
    """Of its wrong elements."""

    def of(self, array: Array) -> Array:
        return array[self.item, self.rows.start : self.rows.stop, self.cols.start : self.cols.stop]

    @property
    def wrong(self) -> Array:
        return self.of(self.errors.wrong)

    def places(self, rows: Array) -> Places:
        """Those of its rows, counted from its top."""
        return Places(self.item, self.rows.start + rows[:, None], np.array(self.cols)[None])

    def probe(self, count: int) -> Places:
        """A few wrong elements, as unlike each other as they come. One row, if columns mix."""
        if self.errors.sheet.mixes_columns:
            return self.places(self.wrong.sum(1).argmax(keepdims=True))
        return self.samples(count)

    def samples(self, count: int) -> Places:
        rows, cols = np.nonzero(self.wrong)
        values = self.of(self.errors.sheet.actual)[rows, cols]
        firsts = np.sort(np.unique(values.view(f"u{values.itemsize}"), return_index=True)[1])
        among = firsts if len(firsts) >= count else np.arange(len(rows))
        chosen = among[np.linspace(0, len(among) - 1, count).astype(int)]
        return Places(
            self.item, self.rows.start + rows[None, chosen], self.cols.start + cols[None, chosen]
        )


class Grid:
    """The tiles of one schedule, over the rows of the result."""

    def __init__(self, plan: Plan, schedule: Schedule, title: str) -> None:
        self.plan, self.schedule, self.title = plan, schedule, title
        self.halves = functools.cache(self._halves)
        """Those of an item: by core, and then in the order in which it makes them."""
        self.walks = functools.cache(self._walks)

    def _halves(self, item: int) -> list[Half]:
        if item and self.plan.depths is None:
            return self.halves(0)
        schedule = self.schedule if self.plan.depths is None else self.schedule.of_problem(item)
        tops, halves = list(itertools.accumulate(schedule.groups or (), initial=0)), []
        # Under split K, the core that began a block runs its epilogue.
        for top, left, height, width, k, _, group, core in schedule.table.tolist():
            rows = range(tops[group] + top, tops[group] + top + height)
            for side, own in enumerate(sub_block_rows(height) if k == 0 else ()):
                if own:
                    cols = range(left, left + width)
                    halves.append(Half(rows[own.start : own.stop], cols, core, side, rows))
        return halves

    def _walks(self, item: int) -> dict[tuple[int, int], list[tuple[range, range]]]:
        """For each vector core, the rows and columns that it has in UB, turn by turn."""
        walks = defaultdict(list)
        for half in self.halves(item):
            for x in walk_rows(half.rows, len(half.cols), self.plan.ub.compute_length):
                turn = range(x.row, x.row + x.rows), half.cols[x.col : x.col + x.cols]
                walks[half.core, half.side].append(turn)
        return walks

    def corners(self, item: int) -> Array:
        """The first row and column of each tile."""
        firsts = [(x.rows.start, x.cols.start) for x in self.halves(item) if not x.side]
        return np.array(firsts, int).reshape(-1, 2)

    def patches(self, errors: Errors) -> Iterator[Patch]:
        """Those that hold a wrong element."""
        for item in np.flatnonzero(errors.wrong.any((1, 2))).tolist():
            for rows, cols, halves in self._areas(errors, item):
                wrong = errors.wrong[item, rows.start : rows.stop, cols.start : cols.stop]
                if count := np.count_nonzero(wrong):
                    if len(cols) == self.plan.n:  # Whole rows may be wrong in only some tiles.
                        halves = tuple(
                            x for x in halves if wrong[:, x.cols.start : x.cols.stop].any()
                        )
                    yield Patch(errors, item, rows, cols, halves, int(count))

    def _areas(self, errors: Errors, item: int) -> Iterator[tuple[range, range, tuple[Half, ...]]]:
        (_, height, width), halves = errors.wrong.shape, self.halves(item)
        if not errors.sheet.is_tiled or not halves:
            yield range(height if not errors.sheet.is_tiled else self.plan.rows), range(width), ()
        elif not errors.sheet.mixes_columns:
            yield from ((half.rows, half.cols, (half,)) for half in halves)
        else:
            cuts = sorted({end for x in halves for end in (x.rows.start, x.rows.stop)})
            for top, bottom in itertools.pairwise(cuts):
                yield range(top, bottom), range(width), tuple(x for x in halves if top in x.rows)


def spans_of(patch: Patch, n: int) -> Iterator[tuple[Array, tuple[Half, ...]]]:
    """The columns of the result that a fault may strike: all, a tile's, or those of a core."""
    yield np.ones(1, bool), patch.halves
    if not patch.errors.sheet.mixes_columns:
        return
    cores = (tuple(x for x in patch.halves if x.core == half.core) for half in patch.halves)
    for halves in dict.fromkeys([*((half,) for half in patch.halves), *cores]):
        if sum(len(half.cols) for half in halves) < n:
            span = np.zeros(n, bool)
            for half in halves:
                span[half.cols.start : half.cols.stop] = True
            yield span, halves
