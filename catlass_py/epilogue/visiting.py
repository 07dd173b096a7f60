"""What a node is given while it runs: the stage, the tile, and its share of UB."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from catlass_py._support.validate import one_of, whole_number
from catlass_py.device.allocator import Allocator
from catlass_py.device.arch import Arch
from catlass_py.device.formats import DTypeLike, as_element_type
from catlass_py.device.headroom import Use
from catlass_py.device.instructions import INSTRUCTIONS
from catlass_py.device.tensors import GlobalTensor, LocalTensor


class VisitStage(enum.IntEnum):
    """The three passes over a graph for each tile."""

    LOAD = 0
    """Read GM into UB."""
    COMPUTE = 1
    """Work within UB."""
    STORE = 2
    """Write to GM."""


class Window(NamedTuple):
    """The columns of a value that a tile holds, and the lanes from one of its rows to the next."""

    first: int
    cols: int
    pitch: int


class TileView(NamedTuple):
    """The piece of the result that one visit works on."""

    rows: int
    cols: int
    group: int
    """0 unless the matmul is grouped."""
    vector_core: int
    """Twice the number of the cube core, plus the sub-block."""
    accumulators: Sequence[GlobalTensor | LocalTensor]
    """This tile of C, in GM or resident in UB; for a gated epilogue, of each half of C."""
    windows: Sequence[Window] = ()
    """For a view or a reduction, which columns of each input the tile holds."""

    @property
    def shape(self) -> tuple[int, int]:
        """The true (rows, cols), without padding."""
        return self.rows, self.cols


class Resource:
    """The UB of one vector core, from which nodes take their buffers."""

    def __init__(self, arch: Arch, acc_in_ub: bool, ub_offset: int) -> None:
        self.arch = arch
        self.acc_in_ub = acc_in_ub
        self.taken: list[LocalTensor] = []
        self.declared: set[Use] = set()
        self.input_count = 1
        """How many inputs the node whose turn it is will be given."""
        self._allocator = Allocator(ub_offset)

    @property
    def ub_offset(self) -> int:
        """The first free byte."""
        return self._allocator.offset

    def allocate(self, dtype: DTypeLike, count: int) -> LocalTensor:
        """Take a buffer of `count` elements, and advance `ub_offset` past it."""
        element, count = as_element_type(dtype), whole_number("The size of a buffer", count)
        self.taken.append(
            LocalTensor(element, self._allocator.take(count * element.itemsize), count)
        )
        return self.taken[-1]

    def reserve(self, function: str, dtype: DTypeLike) -> None:
        """Say that the node calls `vec.<function>` on `dtype`, so that the plan makes room for it.

        Those whose docstring says so take scratch, `select` the end of UB, and `compare` a
        `compute_length` of whole vectors. No other function needs it.
        """
        rows = {row.function: row for row in INSTRUCTIONS.values()}
        self.declared.add(Use(rows[one_of("vec function", function, rows)], as_element_type(dtype)))


class Callbacks(Protocol):
    """A node's work on one buffer set."""

    def visit(
        self,
        stage: VisitStage,
        tile: TileView,
        aligned_shape: tuple[int, int],
        global_offset: tuple[int, int],
        /,
        *inputs: LocalTensor,
    ) -> LocalTensor:
        """Do the work of `stage`, and return the node's output buffer, in every stage.

        Element (r, c) of the tile is lane `r * aligned_shape[1] + c` of a buffer, and element
        `global_offset + (r, c)` of the M×N result.
        """
