"""The passes that a device makes over the accumulator, with a barrier of all cores between them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from catlass_py._support.integers import ceil_div, round_down, round_up
from catlass_py._support.limits import MAX_MIXED_COLUMNS
from catlass_py.device.arch import SUB_BLOCKS
from catlass_py.device.cube import LANE_ALIGNMENT
from catlass_py.device.formats import Array
from catlass_py.epilogue.meaning.forms import Form, Opaque, Read, Reduce, Write
from catlass_py.epilogue.meaning.frames import SMALL, Columns, Frames
from catlass_py.epilogue.meaning.maps import ACCUMULATOR
from catlass_py.epilogue.meaning.meaning import Meaning, Unit
from catlass_py.epilogue.meaning.stages import Room
from catlass_py.errors import UnsupportedError


class Round(NamedTuple):
    """The writes that can happen together, once the totals of all earlier rounds are known."""

    sinks: tuple[int, ...]
    is_single_row: bool = False


def rounds_of(meaning: Meaning) -> list[Round]:
    """One round, and one more for each reduction across rows that waits for another."""
    levels = [0] * len(meaning.forms)
    totals: dict[int, int] = {}
    outputs: list[int] = []
    single: list[int] = []
    for number, form in meaning.each(Form):
        levels[number] = max((levels[each] for each in form.operands), default=0)
        if isinstance(form, Read) and isinstance(writer := form.source.field, int):
            levels[number] = totals[writer] + 1
        elif isinstance(form, Write) and form.source.is_total:
            totals[number] = levels[number]
        elif isinstance(form, (Write, Opaque)):
            (single if isinstance(form, Write) and form.is_single_row else outputs).append(number)
    # An output may be the memory of an input, so none is written while a later round reads rows.
    last = max([0, *totals.values(), *(levels[each] for each in outputs)])
    totals |= dict.fromkeys(outputs, last)
    rounds = [
        Round(tuple(sorted(each for each, own in totals.items() if own == level)))
        for level in range(last + 1)
    ]
    return rounds + [Round(tuple(single), is_single_row=True)] * bool(single)


class Sweep(NamedTuple):
    """One trip along the columns of some rows."""

    units: tuple[Unit, ...]
    columns: Columns


class Pass(NamedTuple):
    """What the vector cores do between two barriers. A first pass may leave them idle."""

    sweeps: tuple[Sweep, ...]
    """Several if a row is wider than UB: one for each level of its reductions, and the last."""
    follows_cube: bool
    """Whether its tiles are cut from the cube's blocks. If not, whole rows are dealt evenly."""
    round: Round

    @property
    def span(self) -> int:
        return max((sweep.columns.span for sweep in self.sweeps), default=1)


def tile_size(cols: int, compute_length: int, span: int) -> tuple[int, int]:
    """The most rows and columns of a tile, in a block that is `cols` wide."""
    if cols <= max(compute_length, span):
        return max(compute_length // round_up(max(cols, 1), LANE_ALIGNMENT), 1), max(cols, 1)
    return 1, max(round_down(compute_length, span), span)


class Blocks(NamedTuple):
    """What the passes need to know of a schedule."""

    starts: Array
    widths: Array
    """Each range of columns that some block has."""
    rows: int
    """The most rows that a vector core gets of one block."""
    dealt_rows: int
    """The most that it gets of the whole result."""

    @classmethod
    def of(cls, columns: Array, tallest: int, m: int, cores: int) -> Blocks:
        """From each block's first column and width, and the rows of the tallest."""
        starts, widths = np.unique(columns, axis=0).T
        return cls(starts, widths, ceil_div(tallest, SUB_BLOCKS), ceil_div(m, cores * SUB_BLOCKS))


class Arrangement(NamedTuple):
    """One way for a device to run a meaning."""

    passes: tuple[Pass, ...]
    frames: Frames
    least_length: int
    """The shortest `compute_length` under which it is what it says."""

    def rooms(self, blocks: Blocks, n: int, compute_length: int, unit: int) -> tuple[Room, ...]:
        """For each frame, the most that it holds of any tile."""
        sizes = np.zeros((len(self.frames.widths), 3), np.int64)
        whole_tile = 0
        for sweep, rows, starts, stops in self._tiles(blocks, n, compute_length):
            whole_tile = max(whole_tile, rows * int(round_up(stops - starts, LANE_ALIGNMENT).max()))
            for frame in {self.frames.of[number] for each in sweep.units for number in each.forms}:
                cols = sweep.columns.bounds(frame, starts, stops)[1].max()
                pitch = round_up(int(cols), self.frames.alignments[frame])
                sizes[frame] = np.maximum(sizes[frame], (rows * pitch, rows, pitch))
        # What is as large as the tile gets `compute_length` lanes, as in any other graph.
        longest = max(compute_length, whole_tile)
        return tuple(
            Room(round_up(longest if lanes == whole_tile else max(lanes, 1), unit), rows, cols)
            for lanes, rows, cols in sizes.tolist()
        )

    def _tiles(
        self, blocks: Blocks, n: int, compute_length: int
    ) -> Iterator[tuple[Sweep, int, Array, Array]]:
        for each in self.passes:
            starts, widths, most = blocks[:3] if each.follows_cube else _whole_rows(blocks, n)
            for sweep in each.sweeps:
                for width in np.unique(widths).tolist():
                    rows, step = tile_size(width, compute_length, sweep.columns.span)
                    if each.round.is_single_row or len(each.sweeps) > 1:
                        rows = 1
                    corners = starts[widths == width, None]
                    within = np.arange(0, width, step)
                    ends = np.minimum(within + step, width)
                    if len(within):
                        yield sweep, min(rows, most), corners + within, corners + ends


def _whole_rows(blocks: Blocks, n: int) -> tuple[Array, Array, int]:
    return np.array([0]), np.array([n]), max(blocks.dealt_rows, 1)


def span_of(meaning: Meaning) -> int:
    """The width of the aligned runs of columns that the first pass must see together."""
    if meaning.is_lane_wise:
        return 1
    return _pass(meaning, _frames(meaning), rounds_of(meaning)[0], follows_cube=True).span


def arrangements(meaning: Meaning, blocks: Blocks) -> Iterator[Arrangement]:
    """From the best to the last resort. Whether one fits UB is for the caller to find."""
    frames, (first, *later) = _frames(meaning), rounds_of(meaning)
    fused = _pass(meaning, frames, first, follows_cube=True, runs_all=not later)
    edges = np.concatenate([blocks.starts, blocks.starts + blocks.widths])
    starts = [([fused], later)] if not (edges[edges != meaning.n] % fused.span).any() else []
    if fused.span > 1:
        starts.append(([Pass((), True, Round(()))], [first, *later]))
    for start, rounds in starts:
        for in_chunks in (False, True) if rounds else (False,):
            rest = [_pass(meaning, frames, each, in_chunks=in_chunks) for each in rounds]
            spans = [each.span for each in (start if in_chunks else start + rest)]
            if meaning.is_opaque and sum(len(each.sweeps) for each in start + rest) > 1:
                raise UnsupportedError(
                    "A node that states no meaning runs once for each tile, so its graph cannot "
                    "feed back a reduction across rows, or one of a row that is wider than UB."
                )
            yield Arrangement((*start, *rest), frames, round_up(max(spans), LANE_ALIGNMENT))


def _frames(meaning: Meaning) -> Frames:
    frames = Frames(meaning)
    if not meaning.is_lane_wise and (widest := max(meaning.n, *frames.widths)) > MAX_MIXED_COLUMNS:
        raise UnsupportedError(
            f"A value has {widest} columns, past the limit of {MAX_MIXED_COLUMNS} for an epilogue "
            "with views or with reductions that feed back."
        )
    return frames


def _pass(
    meaning: Meaning,
    frames: Frames,
    round: Round,
    *,
    follows_cube: bool = False,
    in_chunks: bool = False,
    runs_all: bool = False,
) -> Pass:
    """With `runs_all`, nodes whose values nothing needs still run, as they do in CATLASS."""
    needed = [n for n, _ in meaning.each(Form)] if runs_all else meaning.needed_by(round.sinks)
    levels = _held_levels(meaning, needed) if in_chunks else {}
    goals: list[Sequence[int]] = [
        [number for number, own in levels.items() if own == level]
        for level in sorted(set(levels.values()))
    ]
    sweeps = []
    for numbers in (meaning.needed_by(goal, levels) for goal in (*goals, round.sinks)):
        chosen = set(needed if runs_all else numbers)
        units = tuple(unit for unit in meaning.units if chosen.intersection(unit.forms))
        numbers = [number for unit in units for number in unit.forms]
        columns = Columns(meaning, frames, numbers, levels, from_workspace=not follows_cube)
        sweeps.append(Sweep(units, columns))
    return Pass(tuple(sweeps), follows_cube, round)


def _held_levels(meaning: Meaning, numbers: Sequence[int]) -> dict[int, int]:
    """The reductions of whole rows, each with the number of those that it waits for in turn."""
    held: dict[int, int] = {}
    depth: dict[int, int] = {}
    is_wide: dict[int, bool] = {}
    for number in numbers:
        form = meaning.forms[number]
        depth[number] = max((depth[each] for each in form.operands), default=0)
        is_wide[number] = form.width > SMALL or any(is_wide[each] for each in form.operands)
        if isinstance(form, Read) and form.source == ACCUMULATOR:
            is_wide[number] = form.width > LANE_ALIGNMENT
        elif isinstance(form, Reduce) and form.width == form.keep and is_wide[form.operands[0]]:
            held[number], depth[number], is_wide[number] = depth[number], depth[number] + 1, False
    return held
