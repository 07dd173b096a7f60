"""Schedulers that run elsewhere, and so list all rounds of many launches at one time."""

from __future__ import annotations

import abc
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias, TypeGuard

from catlass_py.scheduler.base import BlockScheduler
from catlass_py.scheduler.dealt import DealtScheduler, Piece
from catlass_py.scheduler.problem import Problem, make_problem
from catlass_py.scheduler.schedule import CORE, GROUP, Table

Launch: TypeAlias = tuple[Any, Problem]
"""Filled `Params`, and the problem to cover with them."""


class ListedScheduler(DealtScheduler):
    """Its cursor reads from the list."""

    @classmethod
    @abc.abstractmethod
    def _list_rounds(cls, launches: Sequence[Launch]) -> Iterator[Table]:
        """For each launch its rounds, empty ones included, in the columns of `Schedule.table`."""

    def _cell_at(self, number: int) -> tuple[int, int]:
        rank, turn = number % self.block_num, number // self.block_num
        return self._pieces_of(self.start_core + rank)[turn][:2]

    def _pieces_of(self, core: int) -> list[Piece]:
        problem = make_problem(self.shape, dtype="float16", arch="Ascend950", cores=self.block_num)
        (table,) = self._list_rounds([(self.params, problem)])
        rows = table[table[:, CORE] == (core - self.start_core) % self.block_num, :GROUP].tolist()
        return [(m // self.base_m, n // self.params.base_n, m, n, *rest) for m, n, *rest in rows]


def is_listed(cls: type[BlockScheduler]) -> TypeGuard[type[ListedScheduler]]:
    """False for a subclass with a cursor of its own."""
    cursor = "get_tile_idx", "get_tile_num", "get_block_shape"
    return issubclass(cls, ListedScheduler) and all(
        getattr(cls, name) is getattr(ListedScheduler, name) for name in cursor
    )
