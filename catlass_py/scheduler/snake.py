"""The snake order: `swat` with its tail policies, and `group_split_m` for groups."""

from __future__ import annotations

import abc
from collections.abc import Mapping
from typing import Any

import attrs

from catlass_py._support.integers import ceil_div, round_up
from catlass_py._support.validate import warn_unused
from catlass_py.device.cube import FRACTAL
from catlass_py.errors import ScheduleError
from catlass_py.scheduler.base import BlockScheduler
from catlass_py.scheduler.dealt import DealtScheduler, Piece, axis_spans
from catlass_py.scheduler.host_rules import (
    WINDOW_ROWS,
    even_size,
    host_merge,
    host_sides,
    host_tail_split,
    last_window,
)
from catlass_py.scheduler.params import TILE_SIZES, flag_field, settable_fields, whole_field
from catlass_py.scheduler.problem import Problem, Shape


class SnakeScheduler(DealtScheduler):
    """The snake order, in which idle cores may share the tiles of the very last round."""

    def _begin_problem(self, shape: Shape) -> None:
        super()._begin_problem(shape)
        self._last_window = last_window(self.m_cnt)
        self._first_cut_task = cells = self._task_count
        if cells and self.is_last_group:
            cores_in_use = (self.start_core + cells - 1) % self.block_num + 1
            tail = min(cores_in_use, cells)
            sharers = (self.block_num - cores_in_use) // tail + 1
            self._cuts = self._tail_cuts(cores_in_use, sharers)
            self._first_cut_task = cells - tail
            self._task_count = cells + tail * (self._cuts[0] * self._cuts[1] - 1)

    @abc.abstractmethod
    def _tail_cuts(self, cores_in_use: int, sharers: int) -> tuple[int, int]:
        """The cuts along M and N of each last tile, which up to `sharers` cores can share."""

    def _tail_alignment(self) -> tuple[int, int]:
        return 1, 1

    def _cell_at(self, number: int) -> tuple[int, int]:
        window = min(number // (WINDOW_ROWS * self.n_cnt), self._last_window)
        top = window * WINDOW_ROWS
        height = self.m_cnt - top if window == self._last_window else WINDOW_ROWS
        column, row = divmod(number - top * self.n_cnt, height)
        return top + row, self.n_cnt - 1 - column if window % 2 else column

    def _task_piece(self, task: int) -> Piece:
        if task < self._first_cut_task:
            return self._whole_cell(task)
        m_cuts, n_cuts = self._cuts
        m_align, n_align = self._tail_alignment()
        number = self._first_cut_task + (task - self._first_cut_task) // (m_cuts * n_cuts)
        row, column, m_offset, n_offset, height, width, _, k = self._whole_cell(number)
        # A core picks its piece by its own number, so the pieces may come in rotated order.
        core = (self.start_core + task) % self.block_num
        n_part, m_part = divmod(core % (m_cuts * n_cuts), m_cuts)
        m_step, n_step = even_size(height, m_cuts, m_align), even_size(width, n_cuts, n_align)
        top, left = m_part * m_step, n_part * n_step
        if top >= height or left >= width:
            return row, column, m_offset, n_offset, 0, 0, 0, k
        m_size, n_size = min(m_step, height - top), min(n_step, width - left)
        return row, column, m_offset + top, n_offset + left, m_size, n_size, 0, k


class SwatScheduler(SnakeScheduler):
    """`swat`: the snake order, with short tails left alone, merged, or split among idle cores."""

    name = "swat"

    @attrs.frozen(kw_only=True)
    class Params(BlockScheduler.Params):
        """The tail policies, for rows (`m_`) and columns (`n_`).

        `m_tail_tile` cuts each tile of the last round, if there are cores for every piece. The
        last `m_base_tail_split_cnt` rows are merged: all but one become `m_tail_main` high.
        """

        m_tail_tile: int = whole_field(1)
        n_tail_tile: int = whole_field(1)
        m_base_tail_split_cnt: int = whole_field(1)
        n_base_tail_split_cnt: int = whole_field(1)
        m_tail_main: int = whole_field(0, least=0)
        n_tail_main: int = whole_field(0, least=0)

    @classmethod
    def default_params(cls, problem: Problem, given: Mapping[str, Any]) -> dict[str, Any]:
        """The host's rule. Tails are left alone if both sides or any tail parameter are given."""
        if problem.is_grouped:
            return super().default_params(problem, given)
        given = cls._with_declared_sizes(given)
        sides = host_sides(problem, given)
        tile = super().default_params(problem, sides | given)
        if given.keys() >= sides.keys() or given.keys() & _TAIL_PARAMETERS:
            return tile
        return tile | host_merge(problem, **sides) | host_tail_split(problem, **sides)

    @classmethod
    def check_params(cls, problem: Problem, params: Any) -> None:
        """Refuse a merge that would leave the output, or make a tile empty or too large."""
        if problem.groups is not None and params.m_base_tail_split_cnt > 1:
            raise ScheduleError(
                f"{cls.name} cannot merge rows in groups, whose heights differ. Leave out "
                "m_base_tail_split_cnt, or use group_split_m, which balances each group."
            )
        shapes = problem.shapes or (problem.shape,)
        for m in sorted({m for m, _, _ in shapes}):
            _check_merge("m", m, params.base_m, params.m_base_tail_split_cnt, params.m_tail_main)
        for n in sorted({n for _, n, _ in shapes}):
            _check_merge("n", n, params.base_n, params.n_base_tail_split_cnt, params.n_tail_main)

    def _begin_problem(self, shape: Shape) -> None:
        super()._begin_problem(shape)
        params = self.params
        self._row_span = axis_spans(
            shape[0], self.base_m, params.m_base_tail_split_cnt, params.m_tail_main
        )
        self._column_span = axis_spans(
            shape[1], params.base_n, params.n_base_tail_split_cnt, params.n_tail_main
        )

    def _tail_cuts(self, cores_in_use: int, sharers: int) -> tuple[int, int]:
        m_cuts, n_cuts = self.params.m_tail_tile, self.params.n_tail_tile
        return (m_cuts, n_cuts) if m_cuts * n_cuts <= sharers else (1, 1)


_TAIL_PARAMETERS = frozenset(settable_fields(SwatScheduler.Params)).difference(TILE_SIZES)


def _check_merge(axis: str, extent: int, base: int, merged: int, main: int) -> None:
    if merged == 1 and main:
        warn_unused(f"{axis}_tail_main", f"it needs an {axis}_base_tail_split_cnt of 2 or more.")
    if merged == 1 or extent == 0:
        return
    cells = ceil_div(extent, base)
    count_name, lines = f"{axis}_base_tail_split_cnt", "rows" if axis == "m" else "columns"
    if merged > cells:
        raise ScheduleError(
            f"{count_name} is {merged}, but {axis.upper()} = {extent} with base_{axis} = {base} "
            f"gives a grid of only {cells} {lines}. Lower it to {cells} or less.",
            given=merged,
            most=cells,
        )
    shared = extent - (cells - merged) * base
    least = max(1, ceil_div(shared - base, merged - 1))
    if not least <= main <= base:
        raise ScheduleError(
            f"{axis}_tail_main is {main}: the {merged} merged {lines} that share the last {shared} "
            f"of {axis.upper()} would measure {main} each and {shared - (merged - 1) * main} at "
            f"the end, but all must be 1 to base_{axis} = {base}. Choose from {least} to {base}.",
            given=main,
            least=least,
            most=base,
        )


class GroupSplitMScheduler(SnakeScheduler):
    """`group_split_m`: each group in the snake order, with rows of balanced height."""

    name = "group_split_m"
    _always_grouped = True

    @attrs.frozen(kw_only=True)
    class Params(BlockScheduler.Params):
        """Whether idle cores share the last group's last tiles, and how the pieces are aligned."""

        m_tail_align: int = whole_field(FRACTAL)
        n_tail_align: int = whole_field(FRACTAL)
        split_last_group: bool = flag_field(True)

    @classmethod
    def default_params(cls, problem: Problem, given: Mapping[str, Any]) -> dict[str, Any]:
        """A tile that still fits when balancing rounds its height up to a multiple of 16."""
        given = cls._with_declared_sizes(given)
        if "base_m" not in given:
            return super().default_params(problem, given)
        raised = given | {"base_m": round_up(given["base_m"], FRACTAL)}
        return super().default_params(problem, raised) | {"base_m": given["base_m"]}

    @classmethod
    def _group_base_m(cls, params: Any, rows: int) -> int:
        return even_size(rows, ceil_div(rows, params.base_m))

    @classmethod
    def _count_tiles(cls, problem: Problem, params: Any) -> int:
        return problem.count_cells(round_up(params.base_m, FRACTAL), params.base_n)

    def _tail_alignment(self) -> tuple[int, int]:
        return self.params.m_tail_align, self.params.n_tail_align

    def _tail_cuts(self, cores_in_use: int, sharers: int) -> tuple[int, int]:
        if not self.params.split_last_group or cores_in_use > self.block_num // 2:
            return 1, 1
        corner = self._row_span(self.m_cnt - 1)[1], self._column_span(self.n_cnt - 1)[1]
        m_cuts, n_cuts = (
            min(sharers, ceil_div(size, min(FRACTAL, alignment)))
            for size, alignment in zip(corner, self._tail_alignment(), strict=True)
        )
        while m_cuts * n_cuts > sharers:
            m_cuts, n_cuts = (m_cuts - 1, n_cuts) if m_cuts >= n_cuts else (m_cuts, n_cuts - 1)
        return m_cuts, n_cuts
