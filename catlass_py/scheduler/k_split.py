"""CATLASS's two ways of sharing one tile's K among several cores."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import attrs

from catlass_py._support.integers import ceil_div, round_down
from catlass_py._support.text import counted
from catlass_py.errors import ScheduleError
from catlass_py.scheduler.dealt import Piece
from catlass_py.scheduler.host_rules import host_split_k_factor
from catlass_py.scheduler.params import whole_field
from catlass_py.scheduler.problem import Problem, Shape
from catlass_py.scheduler.swizzle import IdentitySwizzleScheduler
from catlass_py.scheduler.tile_choice import depths_for_steps


class SplitKScheduler(IdentitySwizzleScheduler):
    """`split_k`: K in equal slices, each summed into its own M×N plane of the workspace."""

    name = "split_k"

    @attrs.frozen(kw_only=True)
    class Params(IdentitySwizzleScheduler.Params):
        """`split_k_factor` is the number of slices; each is a whole number of `l1_k` steps."""

        split_k_factor: int = whole_field(1)

    @classmethod
    def default_params(cls, problem: Problem, given: Mapping[str, Any]) -> dict[str, Any]:
        """A tile that fits, and the factor that CATLASS's host code picks for it.

        A factor that is given makes the default `l1_k` shallow enough for each slice to get a step.
        """
        tile = super().default_params(problem, given)
        if "split_k_factor" in given and "l1_k" not in (sizes := cls._with_declared_sizes(given)):
            depths = depths_for_steps(problem, tile, given["split_k_factor"])
            tile |= depths if depths["l1_k"] >= sizes.get("l0_k", 0) else {}
        cells = problem.count_cells(tile["base_m"], tile["base_n"])
        factor = host_split_k_factor(cells, problem.cores, problem.shape[2], tile["l1_k"])
        return tile | {"split_k_factor": factor}

    @classmethod
    def check_params(cls, problem: Problem, params: Any) -> None:
        """Refuse more slices than K has steps, which on a device would read past K."""
        k, factor = problem.shape[2], params.split_k_factor
        steps = ceil_div(k, params.l1_k)
        if 0 < steps < factor:
            raise ScheduleError(
                f"split_k_factor is {factor}, but K = {k} has only {counted(steps, 'step')} of "
                f"l1_k = {params.l1_k}. Lower split_k_factor to {steps}, or lower l1_k.",
                given=factor,
                most=steps,
            )

    @classmethod
    def _count_tiles(cls, problem: Problem, params: Any) -> int:
        return sum(
            ceil_div(m, params.base_m) * ceil_div(n, params.base_n) * _slice_count(k, params)
            for m, n, k in problem.group_shapes
        )

    def _begin_problem(self, shape: Shape) -> None:
        super()._begin_problem(shape)
        self._k_steps = ceil_div(shape[2], self.params.l1_k)
        self._k_slices = _slice_count(shape[2], self.params)
        self._task_count = self._dealt_count = self.m_cnt * self.n_cnt * self._k_slices

    def _task_piece(self, task: int) -> Piece:
        k_slice, number = divmod(task, self.m_cnt * self.n_cnt)
        start, stop = _share(self._k_steps, self._k_slices, k_slice)
        return _over_steps(self._whole_cell(number), start, stop, self.params.l1_k)


class _Stream(NamedTuple):
    """One group's part of a launch, whose streamed steps lie end to end on one line."""

    whole: int
    """How many of its cells are dealt whole. The others are streamed."""
    start: int
    stop: int
    """Where its steps lie on the line."""
    length: int
    """Of the line."""


class StreamKScheduler(IdentitySwizzleScheduler):
    """`stream_k`: whole tiles while they fill a round; the K steps of the rest shared evenly.

    The tiles of all groups count as one sequence, so only the launch's last round is shared. Only
    the ends of a share can be partial, so two slots of workspace a core still suffice.
    """

    name = "stream_k"

    @classmethod
    def _partial_elements(cls, problem: Problem, params: Any, partial_area: int) -> int:
        return int(2 * problem.cores * params.base_m * params.base_n)

    @classmethod
    def _parts_of_launch(cls, problem: Problem, params: Any) -> Sequence[object]:
        return _streams(problem.group_shapes, params, problem.cores)

    @property
    def _stream(self) -> _Stream:
        """A cursor that is driven by hand knows of no other group."""
        stream: _Stream = self._part or _streams([self.shape], self.params, self.block_num)[0]
        return stream

    def _busy_cores(self) -> Iterator[int]:
        is_streamed = self._stream.whole < self._task_count
        return iter(range(self.block_num)) if is_streamed else super()._busy_cores()

    def _pieces_of(self, core: int) -> list[Piece]:
        stream, l1_k = self._stream, self.params.l1_k
        steps = max(1, ceil_div(self.shape[2], l1_k))
        start, stop = _share(stream.length, self.block_num, core)
        start, stop = max(start, stream.start), min(stop, stream.stop)
        share = []
        while start < stop:
            tile, first = divmod(start - stream.start, steps)
            end = min(steps, first + stop - start)
            share.append(_over_steps(self._whole_cell(stream.whole + tile), first, end, l1_k))
            start += end - first
        turn = (core - self.start_core) % self.block_num
        pieces = list(map(self._whole_cell, range(turn, stream.whole, self.block_num)))
        # The share comes before the last whole tile, so that summing overlaps the last round.
        return pieces[:-1] + share + pieces[-1:]


def _streams(shapes: Sequence[Shape], params: Any, cores: int) -> list[_Stream]:
    cells = [ceil_div(m, params.base_m) * ceil_div(n, params.base_n) for m, n, _ in shapes]
    left, at, parts = round_down(sum(cells), cores), 0, []
    for count, (_, _, k) in zip(cells, shapes, strict=True):
        whole = min(count, left)
        stop = at + (count - whole) * max(1, ceil_div(k, params.l1_k))
        parts.append((whole, at, stop))
        left, at = left - whole, stop
    return [_Stream(*part, at) for part in parts]


def _slice_count(k: int, params: Any) -> int:
    return max(1, min(int(params.split_k_factor), ceil_div(k, params.l1_k)))


def _share(total: int, parts: int, index: int) -> tuple[int, int]:
    """The start and end of one part, where the first parts take one more than the others."""
    size, longer = divmod(total, parts)
    start = index * size + min(index, longer)
    return start, start + size + (index < longer)


def _over_steps(cell: Piece, start: int, stop: int, l1_k: int) -> Piece:
    return (*cell[:6], start * l1_k, min(cell[7], stop * l1_k) - start * l1_k)
