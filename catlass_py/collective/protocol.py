"""The program of every core: multiplies, pushes, flags and barriers, in the kernel's order."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from catlass_py.blocks.plan.block_mmad import BlockMmad
from catlass_py.collective.kernel import Kernel
from catlass_py.collective.kinds import ALL_GATHER, ATOMIC_ADD, DEFERRED_SYNC
from catlass_py.collective.rounds import rows_of
from catlass_py.scheduler.schedule import Tile

CUBE, VECTOR = "AIC", "AIV"
SYNCHRONISING = ("set", "wait", "drain", "barrier", "sync_all", "pipe_barrier")
"""The kinds of step that only keep order. The others move or compute data."""
PEERS_DONE, OWN_DONE = 0, 1
"""The fixed flag ids of a kernel that computes first."""


class Step(NamedTuple):
    """One thing that one core does."""

    kind: str
    """`set` or `wait` on a flag, `drain` of the core's pushes, cross-device `barrier`, `sync_all`
    of a rank's vector cores, `pipe_barrier`; or `push`, `multiply`, `store`, `atomic_add`,
    `reduce`."""
    rank: int
    core: int
    unit: str
    """`AIC` or `AIV`."""
    round: int | None
    """None for work on the rank's own rows that belongs to no round."""
    flag: int | None = None

    def __str__(self) -> str:
        when = "before the first round" if self.round is None else f"round {self.round}"
        return f"rank {self.rank}, {self.unit} core {self.core}, {when}"


class Rows(NamedTuple):
    """Rows that come from a peer or go to it. The peer may be the rank itself."""

    peer: int
    span: range


class Work(NamedTuple):
    """What a step acts on."""

    rows: tuple[Rows, ...] = ()
    columns: range = range(0)
    mmad: BlockMmad | None = None
    peers: Sequence[int] = ()
    """The ranks that a barrier meets."""


Program = Iterator[tuple[Step, Work]]
_NOTHING = Work()


class _Stage(NamedTuple):
    """One multiply, of a tensor that is assembled from the same rows of several ranks."""

    round: int | None
    peers: Sequence[int]
    span: range
    pitch: int
    """The rows that the multiply sees of each rank: those of `span`, then padding."""

    @property
    def height(self) -> int:
        return len(self.peers) * self.pitch

    def rows_of(self, tile: Tile) -> tuple[Rows, ...]:
        """The real rows of a block."""
        start, stop = tile.m_offset, tile.m_offset + tile.m_size
        found = []
        for place in range(start // self.pitch, (stop - 1) // self.pitch + 1):
            first = place * self.pitch
            if span := self.span[max(start - first, 0) : stop - first]:
                found.append(Rows(self.peers[place], span))
        return tuple(found)


def _stages(kernel: Kernel, rank: int) -> list[_Stage]:
    rounds, peers = kernel.rounds, kernel.peers(rank)
    heads, last = rounds.head_count * rounds.head_rows, rounds.count - 1

    def stage(index: int, ranks: Sequence[int]) -> _Stage:
        return _Stage(index, ranks, rows_of(rounds, index), kernel.rows_seen(index))

    if kernel.operator.computes_first:
        return [stage(index, ranks) for index in range(rounds.count) for ranks in (peers, [rank])]
    if kernel.operator is ALL_GATHER:
        return [
            _Stage(None, [rank], range(heads), heads),
            *(stage(index, peers) for index in range(rounds.head_count)),
            *([stage(last, range(kernel.ranks))] if rounds.tail_count else []),
        ]
    seen = heads + rounds.tail_count * kernel.rows_seen(last)
    return [_Stage(None, [rank], range(kernel.rows), seen)]


def stage_heights(kernel: Kernel) -> set[int]:
    """The distinct M of the kernel's multiplies."""
    return {stage.height for stage in _stages(kernel, 0)} - {0}


def count_blocks(kernel: Kernel) -> int:
    """The blocks that the cube cores of one rank compute."""
    tiles = {rows: kernel.plan(rows).schedule.tile_count for rows in stage_heights(kernel)}
    return sum(tiles.get(stage.height, 0) for stage in _stages(kernel, 0))


class Protocol:
    """Writes the programs of a kernel."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self._stages = [_stages(kernel, rank) for rank in range(kernel.ranks)]
        self._plans = {rows: kernel.plan(rows) for rows in stage_heights(kernel)}
        self._tiles = {
            (rows, core): [tile for tile in plan.schedule.tiles(core) if not tile.k_offset]
            for rows, plan in self._plans.items()
            for core in range(kernel.cores)
        }

    def program(self, rank: int, core: int, unit: str) -> Program:
        step = functools.partial(_step, rank, core, unit)
        if self.kernel.operator.computes_first:
            write = self._produce if unit == CUBE else self._scatter_and_reduce
        elif unit == VECTOR:
            write = self._communicate
        else:
            write = self._gather if self.kernel.operator is ALL_GATHER else self._sum_over_ranks
        return write(rank, core, step)

    def _blocks(self, stage: _Stage, core: int) -> Iterator[Work]:
        for tile in self._tiles.get((stage.height, core), ()):
            if rows := stage.rows_of(tile):
                columns = range(tile.n_offset, tile.n_offset + tile.n_size)
                yield Work(rows, columns, self._plans[stage.height].mmad)

    def _communicate(self, rank: int, core: int, step: _StepMaker) -> Program:
        kernel = self.kernel
        if kernel.operator is ALL_GATHER:
            yield step("set", None, flag=0)
        for index in range(kernel.rounds.count):
            if core < kernel.ranks and core != rank:
                yield from self._push(core, index, step)
                yield step("barrier", index, Work(peers=[core]))
            yield step("sync_all", index)
            yield step("set", index, flag=kernel.operator.flag(index))

    def _push(self, peer: int, index: int, step: _StepMaker) -> Program:
        yield step("push", index, Work((Rows(peer, rows_of(self.kernel.rounds, index)),)))
        yield step("drain", index)

    def _gather(self, rank: int, core: int, step: _StepMaker) -> Program:
        waits = _Waits(self.kernel, step)
        yield step("wait", None, flag=0)
        for stage in self._stages[rank]:
            for block in self._blocks(stage, core):
                if stage.round is not None:
                    yield from waits.up_to(stage.round)
                yield step("multiply", stage.round, block)
                yield step("store", stage.round, block)
        yield from waits.up_to(self.kernel.rounds.count - 1)

    def _sum_over_ranks(self, rank: int, core: int, step: _StepMaker) -> Program:
        kernel, waits = self.kernel, _Waits(self.kernel, step)
        mode, last = kernel.accumulate, kernel.rounds.count - 1
        blocks = list(self._blocks(self._stages[rank][0], core))
        if mode == ATOMIC_ADD:
            for block in blocks:
                yield step("multiply", None, block)
                yield step("store", None, block)
            yield step("pipe_barrier", None)
        sources = kernel.peers(rank) if mode in (ATOMIC_ADD, DEFERRED_SYNC) else range(kernel.ranks)
        for block in blocks if sources or mode != ATOMIC_ADD else ():
            span = block.rows[0].span
            index = min(span[-1] // kernel.rounds.head_rows, last)
            if mode == DEFERRED_SYNC:
                yield step("multiply", index, block)
            yield from waits.up_to(index)
            for source in sources:
                yield step("multiply", index, block._replace(rows=(Rows(source, span),)))
            yield step("atomic_add" if mode == ATOMIC_ADD else "store", index, block)
        yield from waits.up_to(last)

    def _produce(self, rank: int, core: int, step: _StepMaker) -> Program:
        for stage in self._stages[rank]:
            for block in self._blocks(stage, core):
                yield step("multiply", stage.round, block)
                yield step("store", stage.round, block)
            yield step("set", stage.round, flag=OWN_DONE if rank in stage.peers else PEERS_DONE)

    def _scatter_and_reduce(self, rank: int, core: int, step: _StepMaker) -> Program:
        kernel = self.kernel
        job = kernel.cores - 1 - core
        for index in range(kernel.rounds.count):
            yield step("wait", index, flag=PEERS_DONE)
            yield step("sync_all", index)
            if job < kernel.ranks and job != rank:
                yield from self._push(job, index, step)
            if index:
                yield from self._reduce(rank, core, index - 1, step)
            yield step("wait", index, flag=OWN_DONE)
            yield step("sync_all", index)
            if job == 0:
                yield step("barrier", index, Work(peers=kernel.peers(rank)))
            yield step("sync_all", index)
        yield from self._reduce(rank, core, kernel.rounds.count - 1, step)

    def _reduce(self, rank: int, core: int, index: int, step: _StepMaker) -> Program:
        rows, reducers = rows_of(self.kernel.rounds, index), self.kernel.cores - self.kernel.ranks
        each, extra = divmod(len(rows), reducers)
        start = core * each + min(core, extra)
        if core < reducers and (span := rows[start : start + each + (core < extra)]):
            yield step("reduce", index, Work((Rows(rank, span),)))


def _step(
    rank: int,
    core: int,
    unit: str,
    kind: str,
    index: int | None,
    work: Work = _NOTHING,
    flag: int | None = None,
) -> tuple[Step, Work]:
    return Step(kind, rank, core, unit, index, flag), work


_StepMaker = Callable[..., tuple[Step, Work]]


class _Waits:
    """Waits for each round's flag once, when a block first needs it."""

    def __init__(self, kernel: Kernel, step: _StepMaker) -> None:
        self._operator, self._step, self._next = kernel.operator, step, 0

    def up_to(self, last: int) -> Program:
        for index in range(self._next, last + 1):
            yield self._step("wait", index, flag=self._operator.flag(index))
        self._next = max(self._next, last + 1)
