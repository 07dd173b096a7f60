"""A proved schedule: every core's tiles, in order."""

from __future__ import annotations

from typing import Any, NamedTuple, TypeAlias

import attrs
import numpy as np
from numpy.typing import NDArray

from catlass_py._support.text import counted, printable
from catlass_py._support.validate import whole_number
from catlass_py.device.cube import CubeTile
from catlass_py.errors import ArgumentError
from catlass_py.scheduler.base import ConfiguredScheduler
from catlass_py.scheduler.problem import Shape

Table: TypeAlias = NDArray[np.int64]
M_OFFSET, N_OFFSET, M_SIZE, N_SIZE, K_OFFSET, K_SIZE, GROUP, CORE = range(8)
"""The columns of `Schedule.table`."""


def area_of(table: Table) -> int:
    """The elements of those tiles, which may be past 64 bits."""
    return int(table[:, M_SIZE].astype(object) @ table[:, N_SIZE].astype(object))


class Tile(NamedTuple):
    """One core's work in one round. The offsets count from the start of `group`."""

    m_offset: int
    n_offset: int
    m_size: int
    n_size: int
    k_offset: int
    k_size: int
    group: int


@attrs.frozen(kw_only=True, repr=False)
class Schedule:
    """Tiles that cover the output exactly once. `make_schedule` builds it."""

    scheduler: ConfiguredScheduler
    """The scheduler with every parameter filled: planning it again gives this schedule."""
    params: Any
    """The same parameters, as an instance of the scheduler's `Params`."""
    shape: Shape
    cores: int
    groups: tuple[int, ...] | None
    """The rows of each group, or None for a plain matmul."""
    shapes: tuple[Shape, ...] | None = None
    """For groups along K and for a list, each (M, N, K). `shape` has the largest of each extent."""
    cube_tile: CubeTile
    """The L1 and L0 tile that holds every piece."""
    rounds: tuple[int, ...]
    """How many rounds each core runs, empty ones included."""
    splits_k: bool
    """Whether some tile covers only a part of K."""
    partial_elements: int
    """Accumulator elements of workspace that the partial sums take, for each panel of B."""
    table: Table = attrs.field(eq=attrs.cmp_using(eq=np.array_equal), hash=False)
    """A read-only row for each tile: the fields of `Tile`, then the core. By core, then round."""

    @property
    def name(self) -> str:
        """The variant's name, or the name of the user's class."""
        return self.scheduler.name

    @property
    def tile_count(self) -> int:
        """The non-empty tiles of all cores."""
        return len(self.table)

    def tiles(self, core: int) -> list[Tile]:
        """That core's non-empty tiles, in the order in which it computes them."""
        core = whole_number("core", core, most=self.cores - 1)
        start, stop = np.searchsorted(self.table[:, CORE], (core, core + 1))
        return list(map(Tile._make, self.table[start:stop, :CORE].tolist()))

    def of_problem(self, index: int) -> Schedule:
        """The tiles of one of `shapes`, on the cores that they were dealt to. No round is empty."""
        if self.shapes is None:
            raise ArgumentError("Only groups along K and a list of matmuls have separate problems.")
        shape = self.shapes[whole_number("index", index, most=len(self.shapes) - 1)]
        table = self.table[self.table[:, GROUP] == index]
        table[:, GROUP] = 0
        table.flags.writeable = False
        partial = table[table[:, K_SIZE] != shape[2]]
        return attrs.evolve(
            self,
            shape=shape,
            shapes=None,
            rounds=tuple(np.bincount(table[:, CORE], minlength=self.cores).tolist()),
            splits_k=len(partial) > 0,
            partial_elements=area_of(partial),
            table=table,
        )

    def __str__(self) -> str:
        busy = len(np.unique(self.table[:, CORE]))
        facts = [
            f"{counted(self.tile_count, 'tile')} of up to {self.cube_tile}",
            f"{counted(max(self.rounds), 'round')} on {busy} of {counted(self.cores, 'core')}",
        ]
        if self.groups is not None:
            facts.append(counted(len(self.groups), "group"))
        if self.shapes is not None:
            facts.append(f"{counted(len(self.shapes), 'problem')} dealt in turn")
        facts += [
            f"{field.name}={getattr(self.params, field.name)!r}"
            for field in attrs.fields(type(self.params))
            if field.default is not attrs.NOTHING
            and field.default != getattr(self.params, field.name)
        ]
        return printable(f"{self.name}: {', '.join(facts)}")

    def __repr__(self) -> str:
        return f"<Schedule for {self.shape}, {self}>"
