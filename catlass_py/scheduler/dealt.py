"""What the built-in schedulers share: numbered tasks, dealt to the cores in turn."""

from __future__ import annotations

import abc
from collections.abc import Callable, Iterator
from typing import TypeAlias

from catlass_py._support.integers import ceil_div
from catlass_py.scheduler.base import BlockCoord, BlockScheduler
from catlass_py.scheduler.problem import Shape

Piece: TypeAlias = tuple[int, int, int, int, int, int, int, int]
"""Every field of a `BlockCoord`, as a plain tuple because that is quicker to build."""


def axis_spans(
    extent: int, base: int, merged: int = 1, main: int = 0
) -> Callable[[int], tuple[int, int]]:
    """Index to (offset, size) along one axis, whose last `merged` cells share what is left."""
    last = ceil_div(extent, base) - 1
    first_merged = last + 1 - merged

    def span(index: int) -> tuple[int, int]:
        if index < first_merged:
            return index * base, base
        offset = first_merged * base + (index - first_merged) * main
        return offset, extent - offset if index == last else main

    return span


class DealtScheduler(BlockScheduler):
    """Task t goes to core (start_core + t) mod block_num. By default a task is a whole cell."""

    def get_tile_num(self) -> int:
        """How many rounds this core runs in the current problem, empty ones included."""
        return len(self._own_pieces())

    def get_tile_idx(self) -> BlockCoord | None:
        """Move to this core's next round and return its coordinate, or None when none is left."""
        pieces = self._own_pieces()
        if self._pieces_issued == len(pieces):
            return None
        self._pieces_issued += 1
        return BlockCoord(*pieces[self._pieces_issued - 1])

    def _begin_problem(self, shape: Shape) -> None:
        super()._begin_problem(shape)
        self._task_count = self._dealt_count
        self._row_span = axis_spans(shape[0], self.base_m)
        self._column_span = axis_spans(shape[1], self.params.base_n)
        self._listed_pieces: list[Piece] | None = None
        self._pieces_issued = 0

    @abc.abstractmethod
    def _cell_at(self, number: int) -> tuple[int, int]:
        """The order: the grid cell that has this sequence number."""

    def _whole_cell(self, number: int) -> Piece:
        row, column = self._cell_at(number)
        m_offset, m_size = self._row_span(row)
        n_offset, n_size = self._column_span(column)
        return row, column, m_offset, n_offset, m_size, n_size, 0, self.shape[2]

    def _task_piece(self, task: int) -> Piece:
        return self._whole_cell(task)

    def _pieces_of(self, core: int) -> list[Piece]:
        first = (core - self.start_core) % self.block_num
        return list(map(self._task_piece, range(first, self._task_count, self.block_num)))

    def _busy_cores(self) -> Iterator[int]:
        turns = range(min(self._task_count, self.block_num))
        return ((self.start_core + turn) % self.block_num for turn in turns)

    def _own_pieces(self) -> list[Piece]:
        if self._listed_pieces is None:
            self._listed_pieces = self._pieces_of(self.block_idx)
        return self._listed_pieces
