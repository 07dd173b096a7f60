"""CATLASS's two ways of sharing one tile's K among several cores."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import attrs

from catlass_py._support.integers import ceil_div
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


class StreamKScheduler(IdentitySwizzleScheduler):
    """`stream_k`: whole tiles while they fill a round; the K steps of the rest shared evenly."""

    name = "stream_k"

    @classmethod
    def check_params(cls, problem: Problem, params: Any) -> None:
        """Refuse groups: each would need the same two workspace slots of a core."""
        if problem.is_grouped:
            raise ScheduleError(
                f"{cls.name} does not run groups, since a core has workspace for one share only. "
                "Use group_split_m, grouped_slice_m or split_k."
            )

    @classmethod
    def _partial_elements(cls, problem: Problem, params: Any, partial_area: int) -> int:
        return int(2 * problem.cores * params.base_m * params.base_n)

    def _busy_cores(self) -> Iterator[int]:
        return iter(range(self.block_num))

    def _pieces_of(self, core: int) -> list[Piece]:
        streamed = self._task_count % self.block_num
        whole = self._task_count - streamed
        steps = max(1, ceil_div(self.shape[2], self.params.l1_k))
        start, stop = _share(streamed * steps, self.block_num, core)
        share = []
        while start < stop:
            tile, first = divmod(start, steps)
            end = min(steps, first + stop - start)
            share.append(_over_steps(self._whole_cell(whole + tile), first, end, self.params.l1_k))
            start += end - first
        pieces = list(map(self._whole_cell, range(core, whole, self.block_num)))
        # The share comes before the last whole tile, so that summing overlaps the last round.
        return pieces[:-1] + share + pieces[-1:]


def _slice_count(k: int, params: Any) -> int:
    return max(1, min(int(params.split_k_factor), ceil_div(k, params.l1_k)))


def _share(total: int, parts: int, index: int) -> tuple[int, int]:
    """The start and end of one part, where the first parts take one more than the others."""
    size, longer = divmod(total, parts)
    start = index * size + min(index, longer)
    return start, start + size + (index < longer)


def _over_steps(cell: Piece, start: int, stop: int, l1_k: int) -> Piece:
    return (*cell[:6], start * l1_k, min(cell[7], stop * l1_k) - start * l1_k)
