"""Which columns of each value belong to a tile, when views and reductions mix columns.

Values that meet lane by lane share a *frame*. Each column of a frame depends on some columns of
the accumulator, its *hull*. A tile may end only where it cuts no hull, and then holds the columns
whose hulls lie within it. A frame that depends on inputs alone is *free*: a tile holds whichever
of its columns are asked for.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from catlass_py._support.integers import round_up
from catlass_py.device.cube import BLOCK_BYTES, LANE_ALIGNMENT
from catlass_py.device.formats import Array
from catlass_py.epilogue.meaning.forms import LANE_WISE, Form, Opaque, Read, Reduce, View, Write
from catlass_py.epilogue.meaning.maps import ACCUMULATOR
from catlass_py.epilogue.meaning.meaning import Meaning
from catlass_py.epilogue.visiting import Window

SMALL = 256
"""A free frame of up to so many columns is whole in every tile."""
_NOWHERE = np.iinfo(np.int64).max


class Frames:
    """The frame of each value, and the width and the alignment of each frame."""

    def __init__(self, meaning: Meaning) -> None:
        leaders = list(range(len(meaning.forms)))

        def leader(number: int) -> int:
            while leaders[number] != number:
                leaders[number] = leaders[leaders[number]]
                number = leaders[number]
            return number

        for unit in meaning.units:
            if unit.is_node or isinstance(meaning.forms[unit.forms[0]], LANE_WISE):
                for number in (*unit.forms, *unit.inputs):
                    leaders[leader(number)] = leader(unit.result)
        if meaning.is_lane_wise:
            leaders = [0] * len(leaders)
        numbers: dict[int, int] = {}
        self.of = [numbers.setdefault(leader(each), len(numbers)) for each in range(len(leaders))]
        self.widths, sizes = [meaning.n] * len(numbers), [4] * len(numbers)
        for number, form in meaning.each(Form):
            frame = self.of[number]
            self.widths[frame], sizes[frame] = form.width, min(sizes[frame], form.dtype.itemsize)
        # A row of a reduced value takes 32 bytes, and not 32 lanes.
        self.alignments = [
            LANE_ALIGNMENT if width >= LANE_ALIGNMENT or width == meaning.n else BLOCK_BYTES // size
            for width, size in zip(self.widths, sizes, strict=True)
        ]


class _Hull(NamedTuple):
    """For each column of a frame, the first and the last of the accumulator's. Neither falls."""

    low: Array
    high: Array

    @classmethod
    def rising(cls, low: Array, high: Array) -> _Hull:
        return cls(np.minimum.accumulate(low[::-1])[::-1], np.maximum.accumulate(high))


class Columns:
    """How one sweep over some forms divides their columns among tiles.

    `held` reductions gather a row from several tiles. With `from_workspace` the accumulator lies
    in GM, so a tile need not hold the very columns that it is named for.
    """

    def __init__(
        self,
        meaning: Meaning,
        frames: Frames,
        numbers: Sequence[int],
        held: Collection[int] = (),
        *,
        from_workspace: bool = False,
    ) -> None:
        self._meaning, self._frames, self._numbers, self._held = meaning, frames, numbers, held
        self._hulls: dict[int, _Hull] = {}
        self._asked: dict[int, _Hull] = {}
        self._is_lane_wise = meaning.is_lane_wise
        self._undivided = {frames.of[number] for number in held}
        self.span = 1
        """Tiles may end at its multiples."""
        if not self._is_lane_wise and meaning.n:
            self._anchor(from_workspace)
            self._ask()
            self.span = self._find_span()

    def bounds(self, frame: int, starts: Array, stops: Array) -> tuple[Array, Array]:
        """The first of the frame's columns that each tile holds, and how many."""
        if self._is_lane_wise:
            return starts, stops - starts
        if (hull := self._hulls.get(frame) or self._asked.get(frame)) is None:
            return np.zeros_like(starts), np.full_like(starts, self._frames.widths[frame])
        first = np.searchsorted(hull.high, starts)
        return first, np.maximum(np.searchsorted(hull.low, stops) - first, 0)

    def window(self, frame: int, start: int, stop: int) -> Window:
        first, cols = (
            (start, stop - start)
            if self._is_lane_wise
            else map(int, self.bounds(frame, np.array(start), np.array(stop)))
        )
        return Window(first, cols, round_up(cols, self._frames.alignments[frame]))

    def is_shared(self, frame: int) -> bool:
        """Whether several tiles hold the same columns of it, so that only the first may write."""
        return not self._is_lane_wise and frame not in self._hulls

    def _anchor(self, from_workspace: bool) -> None:
        forms, n, frame_of = self._meaning.forms, self._meaning.n, self._frames.of
        for number in self._numbers:
            form = forms[number]
            if isinstance(form, Opaque):
                self._merge(frame_of[number], np.arange(n), np.arange(n))
            elif isinstance(form, Read) and form.source == ACCUMULATOR:
                columns = np.arange(form.width) + (0 if from_workspace else form.map.offset % n)
                if not from_workspace or form.width > LANE_ALIGNMENT:
                    self._merge(frame_of[number], columns, columns)
        self._spread()
        for number in self._numbers:
            form = forms[number]
            if isinstance(form, Write) or number in self._held:
                # What comes from inputs alone is dealt out evenly, if it is to leave the tile.
                frame = frame_of[form.operands[0]]
                width = self._frames.widths[frame]
                if frame not in self._hulls and (width > SMALL or number in self._held):
                    columns = np.arange(width) * min(n, width) // width
                    self._merge(frame, columns, columns)
                    self._spread()

    def _spread(self) -> None:
        """Carry hulls through views and reductions until they stand still."""
        for _ in range(len(self._frames.widths) + 2):
            if not sum(map(self._carry, self._numbers)):
                return
        # They grow a little in each round, as under a shift. So only whole rows will do.
        for frame, (low, _) in self._hulls.items():
            self._hulls[frame] = _Hull(np.zeros_like(low), np.full_like(low, self._meaning.n - 1))
        self._spread()

    def _carry(self, number: int) -> bool:
        form, frame_of = self._meaning.forms[number], self._frames.of
        sources = [self._hulls.get(frame_of[operand]) for operand in form.operands]
        if isinstance(form, Reduce) and sources[0] and number not in self._held:
            low, high = sources[0].low[:: form.run], sources[0].high[form.run - 1 :: form.run]
            return self._merge(frame_of[number], low.repeat(form.keep), high.repeat(form.keep))
        if not isinstance(form, View) or not any(sources):
            return False
        low, high = np.full(form.width, -1), np.full(form.width, -1)
        for source, (own, taken) in zip(sources, form.moves(), strict=True):
            if source:
                low[own], high[own] = source.low[taken], source.high[taken]
        if (known := high >= 0).all():
            return self._merge(frame_of[number], low, high)
        # A piece from inputs alone goes with its neighbour.
        nearest = np.maximum.accumulate(np.where(known, np.arange(form.width), known.argmax()))
        return self._merge(frame_of[number], low[nearest], high[nearest])

    def _merge(self, frame: int, low: Array, high: Array) -> bool:
        if before := self._hulls.get(frame):
            low, high = np.minimum(low, before.low), np.maximum(high, before.high)
        if frame in self._undivided:
            low, high = np.full_like(low, low.min()), np.full_like(high, high.max())
        after = self._hulls[frame] = _Hull.rising(low, high)
        return not before or not all(map(np.array_equal, before, after))

    def _ask(self) -> None:
        """Find what tiles need of each wide, free frame that only anchored views read."""
        frame_of, widths = self._frames.of, self._frames.widths
        whole = set(self._undivided)
        for number in self._numbers:
            form, hull = self._meaning.forms[number], self._hulls.get(frame_of[number])
            if isinstance(form, Reduce) or (isinstance(form, View) and hull is None):
                whole.update(frame_of[operand] for operand in form.operands)
            elif isinstance(form, View) and hull:
                for operand, (own, taken) in zip(form.operands, form.moves(), strict=True):
                    frame, width = frame_of[operand], widths[frame_of[operand]]
                    if frame not in self._hulls and width > SMALL:
                        nothing = _Hull(np.full(width, _NOWHERE), np.full(width, -1))
                        low, high = self._asked.setdefault(frame, nothing)
                        np.minimum.at(low, taken, hull.low[own])
                        np.maximum.at(high, taken, hull.high[own])
        # What fills a free frame in part would have to know which part.
        mixers = (each for each in self._numbers if isinstance(self._meaning.forms[each], Reduce))
        whole.update(frame_of[number] for number in mixers)
        self._asked = {
            frame: _Hull.rising(*hull) for frame, hull in self._asked.items() if frame not in whole
        }

    def _find_span(self) -> int:
        n = self._meaning.n
        opened = np.zeros(n + 1, np.int64)
        for low, high in self._hulls.values():
            opened += np.bincount(low + 1, minlength=n + 1) - np.bincount(high + 1, minlength=n + 1)
        is_inside = np.cumsum(opened)[:n] > 0
        cuts = (int(cut) for cut in np.flatnonzero(~is_inside)[1:])
        return next((cut for cut in cuts if not is_inside[::cut].any()), n)
