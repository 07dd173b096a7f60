"""Runs a scheduler as a kernel would, group by group, and writes down what each core is given."""

from __future__ import annotations

import inspect
import numbers
from array import array
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from catlass_py._support.limits import MAX_TILES
from catlass_py._support.text import counted
from catlass_py._support.validate import whole_number
from catlass_py.device.cube import CubeTile
from catlass_py.errors import ScheduleError
from catlass_py.scheduler.base import BlockCoord, BlockScheduler
from catlass_py.scheduler.dealt import DealtScheduler
from catlass_py.scheduler.listed import Launch, ListedScheduler, is_listed
from catlass_py.scheduler.problem import Problem
from catlass_py.scheduler.registry import is_built_in
from catlass_py.scheduler.schedule import CORE, K_SIZE, M_SIZE, N_SIZE, Table

_COORD_FIELDS = len(BlockCoord._fields)


class Walk(NamedTuple):
    """The non-empty tiles as in `Schedule.table`, each core's rounds, and the tile in force."""

    table: Table
    rounds: tuple[int, ...]
    cube_tile: CubeTile


class _Log:
    """Pieces as they are issued, in runs that each belong to one group and core."""

    def __init__(self, params: Any) -> None:
        self.fields = array("q")
        self.runs = array("q")
        self.l0_k: int = params.l0_k
        self.l1_shape: tuple[int, int, int] = params.base_m, params.base_n, params.l1_k

    def make_room(self, scheduler: BlockScheduler) -> None:
        m, n, k = _l1_shape_of(scheduler)
        self.l1_shape = max(self.l1_shape[0], m, scheduler.base_m), max(self.l1_shape[1], n), k

    def finish(self, cores: int) -> Walk:
        runs = np.array(self.runs, np.int64).reshape(-1, 3)
        pieces = np.frombuffer(self.fields, np.int64).reshape(-1, _COORD_FIELDS)
        table = np.hstack([pieces[:, 2:], np.repeat(runs[:, :2], runs[:, 2], axis=0)])
        return _by_core(table, cores, CubeTile(*self.l1_shape, self.l0_k))


def _by_core(table: Table, cores: int, tile: CubeTile) -> Walk:
    rounds = np.bincount(table[:, CORE], minlength=cores)
    order = np.argsort(table[:, CORE], kind="stable")
    filled = (table[:, M_SIZE] != 0) & (table[:, N_SIZE] != 0) & (table[:, K_SIZE] != 0)
    return Walk(table[order[filled[order]]], tuple(rounds.tolist()), tile)


def _l1_shape_of(scheduler: BlockScheduler) -> tuple[int, int, int]:
    given = scheduler.get_tile_l1_shape()
    try:
        m, n, k = (whole_number("A size", size, least=1) for size in given)
    except (TypeError, ValueError):
        raise ScheduleError(
            f"{scheduler.name}: get_tile_l1_shape() must return three sizes, (m, n, k); "
            f"got {given!r}."
        ) from None
    return m, n, k


def _start(cls: type[BlockScheduler], *arguments: Any) -> BlockScheduler:
    problem = (
        f"{cls.name}.__init__ must take (shape, params, block_idx, block_num) and pass them to "
        "super().__init__. Settings of its own belong in Params."
    )
    try:
        scheduler = cls(*arguments)
    except TypeError:
        if _takes(cls, arguments):
            raise
        raise ScheduleError(problem) from None
    if not hasattr(scheduler, "m_cnt"):
        raise ScheduleError(problem)
    return scheduler


def _takes(cls: type[BlockScheduler], arguments: tuple[Any, ...]) -> bool:
    try:
        inspect.signature(cls).bind(*arguments)
    except TypeError:
        return False
    return True


def walk(cls: type[BlockScheduler], params: Any, problem: Problem) -> Walk:
    """Every round of every core. K must not be 0."""
    _check_count(cls.name, cls._count_tiles(problem, params))
    if is_listed(cls):
        return next(walk_listed(cls, [(params, problem)]))
    log = _Log(params)
    if is_built_in(cls):
        _walk_built_in(cls, params, problem, log)
    else:
        _walk_cursors(cls, params, problem, log)
    return log.finish(problem.cores)


def walk_listed(cls: type[ListedScheduler], launches: Sequence[Launch]) -> Iterator[Walk]:
    """The walk of each launch, for the price of one run of the scheduler."""
    for (params, problem), table in zip(launches, cls._list_rounds(launches), strict=True):
        tile = CubeTile(params.base_m, params.base_n, params.l1_k, params.l0_k)
        yield _by_core(table, problem.cores, tile)


def _check_count(name: str, tiles: int) -> None:
    if tiles > MAX_TILES:
        raise ScheduleError(
            f"{name} needs {tiles} tiles, past the limit of {MAX_TILES}. "
            "Raise base_m or base_n, or cut the problem into parts.",
            tiles=tiles,
            limit=MAX_TILES,
        )


def _each_group(
    cls: type[BlockScheduler], params: Any, problem: Problem, instances: int
) -> Iterator[tuple[int, list[Any]]]:
    """Each non-empty group's index, with the schedulers of the first cores set up for it."""
    shapes, parts = problem.group_shapes, cls._parts_of_launch(problem, params)
    schedulers: list[BlockScheduler] = []
    for group, (rows, n, k) in enumerate(shapes):
        if rows == 0 or n == 0:
            continue
        if not schedulers:
            schedulers = [
                _start(cls, (rows, n, k), params, core, problem.cores) for core in range(instances)
            ]
        if problem.is_grouped or cls._always_grouped:
            height = cls._group_base_m(params, rows)
            for scheduler in schedulers:
                scheduler.is_last_group = group == len(shapes) - 1
                if height is not None:
                    scheduler.update_base_m(height)
                scheduler.update_next_problem((rows, n, k))
                scheduler._part = parts[group] if parts else None
        yield group, schedulers


def _walk_built_in(cls: type[BlockScheduler], params: Any, problem: Problem, log: _Log) -> None:
    """One instance can speak for every core, so cores that a group leaves idle cost nothing."""
    scheduler: DealtScheduler
    for group, (scheduler,) in _each_group(cls, params, problem, instances=1):
        log.make_room(scheduler)
        for core in scheduler._busy_cores():
            pieces = scheduler._pieces_of(core)
            log.fields.extend(chain.from_iterable(pieces))
            log.runs.extend((group, core, len(pieces)))


def _walk_cursors(cls: type[BlockScheduler], params: Any, problem: Problem, log: _Log) -> None:
    visits = problem.cores * sum(map(bool, problem.row_counts))
    if visits > MAX_TILES:
        raise ScheduleError(
            f"{cls.name} would be started {visits} times, once for each core and group, past the "
            f"limit of {MAX_TILES}. Use fewer groups or a built-in scheduler.",
            limit=MAX_TILES,
        )
    total = 0
    for group, schedulers in _each_group(cls, params, problem, instances=problem.cores):
        cursors = [
            _Cursor(scheduler, core, group if problem.is_grouped else None)
            for core, scheduler in enumerate(schedulers)
        ]
        promised = [cursor.count_rounds() for cursor in cursors]
        total += sum(promised)
        if total > MAX_TILES:
            raise ScheduleError(
                f"{cls.name}: get_tile_num() adds up to {total} tiles over the cores, past the "
                f"limit of {MAX_TILES}. It must count this core's rounds only.",
                tiles=total,
                limit=MAX_TILES,
            )
        for cursor, rounds in zip(cursors, promised, strict=True):
            cursor.drain(rounds, log.fields)
            log.make_room(cursor.scheduler)
            log.runs.extend((group, cursor.core, rounds))


class _Cursor(NamedTuple):
    """One core's instance of a user's scheduler, none of whose answers is trusted."""

    scheduler: BlockScheduler
    core: int
    group: int | None

    def count_rounds(self) -> int:
        rounds: object = self.scheduler.get_tile_num()
        if not isinstance(rounds, numbers.Integral) or int(rounds) < 0:
            raise self._fault(f"get_tile_num() must return a count of 0 or more, got {rounds!r}.")
        return int(rounds)

    def drain(self, promised: int, fields: array[int]) -> None:
        for issued in range(promised):
            coord = self.scheduler.get_tile_idx()
            if coord is None:
                raise self._miscount(promised, f"ends after {issued}", issued=issued)
            self._record(coord, fields)
        if self.scheduler.get_tile_idx() is not None:
            outcome = "goes on past that, and perhaps never ends"
            raise self._miscount(promised, outcome, issued=promised + 1)

    def _record(self, coord: object, fields: array[int]) -> None:
        if not isinstance(coord, BlockCoord):
            raise self._fault(f"get_tile_idx() must return a BlockCoord or None, got {coord!r}.")
        scheduler = self.scheduler
        try:
            fields.extend(coord[:2])
            fields.extend(scheduler._origin_of(coord))
        except (TypeError, OverflowError):
            raise self._not_whole(coord) from None
        if (coord.m_offset is None and not 0 <= coord.m_idx < scheduler.m_cnt) or (
            coord.n_offset is None and not 0 <= coord.n_idx < scheduler.n_cnt
        ):
            raise self._fault(
                f"cell ({coord.m_idx}, {coord.n_idx}) leaves the grid of "
                f"{counted(scheduler.m_cnt, 'row')} and {counted(scheduler.n_cnt, 'column')}.",
                coord=coord,
            )
        m_size, n_size = scheduler.get_block_shape(coord)
        try:
            k_offset = coord.k_offset or 0
            k_size = scheduler.shape[2] - k_offset if coord.k_size is None else coord.k_size
            fields.extend((m_size, n_size, k_offset, k_size))
        except (TypeError, OverflowError):
            raise self._not_whole(coord._replace(m_size=m_size, n_size=n_size)) from None

    def _not_whole(self, coord: BlockCoord) -> ScheduleError:
        return self._fault(
            f"a piece is placed with 64-bit whole numbers, got {coord}.", coord=coord
        )

    def _miscount(self, promised: int, outcome: str, *, issued: int) -> ScheduleError:
        mend = "It must return None after as many rounds as get_tile_num() gives this core."
        keeps_state = (
            type(self.scheduler).update_next_problem is not BlockScheduler.update_next_problem
        )
        if self.group and keeps_state:
            mend += " An override of update_next_problem must also rewind the cursor."
        return self._fault(
            f"get_tile_num() is {promised}, but get_tile_idx() {outcome}. {mend}",
            promised=promised,
            issued=issued,
        )

    def _fault(self, text: str, **figures: object) -> ScheduleError:
        in_group = "" if self.group is None else f" in group {self.group}"
        return ScheduleError(
            f"{type(self.scheduler).name} on core {self.core}{in_group}: {text}",
            core=self.core,
            group=self.group or 0,
            **figures,
        )
