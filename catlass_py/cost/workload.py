"""Everything that an estimate depends on, other than the scheduler."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import attrs
import numpy as np

from catlass_py._support.text import printable
from catlass_py.cost.vector_stage import VectorStage
from catlass_py.device.formats import Array, Format
from catlass_py.scheduler.problem import (
    Problem,
    Shape,
)


class Extents(NamedTuple):
    """For each tile, facts of the matmul that it belongs to, in elements."""

    n: Array
    k: Array
    pitch_a: Array
    """From one row of A to the next, or from column to column if it is stored so."""
    pitch_b: Array


@attrs.frozen
class Workload:
    """Plain values only, so that it can travel to another process."""

    problem: Problem
    layout_a: str
    layout_b: str
    out: Format
    """What the cube writes when there is no vector stage."""
    stage: VectorStage | None
    double_buffer: bool
    pitches: tuple[tuple[int, int], ...] = attrs.field(kw_only=True)
    """Of A and B: for each problem of a list, and otherwise once."""
    launches: int = attrs.field(default=1, kw_only=True)
    """The items of a batch."""
    is_strided: bool = attrs.field(default=False, kw_only=True)

    @property
    def shape(self) -> Shape:
        """(M, N, K) as the caller gave it: N counts both halves of a gated B."""
        m, n, k = self.problem.shape
        return m, n * self.problem.operands.b_panels, k

    def extents(self, group: Array) -> Extents:
        def of_tiles(rows: object) -> Array:
            table = np.array(rows, np.int64)
            return table[group if len(table) > 1 else np.zeros_like(group)].T

        _, n, k = of_tiles(self.problem.shapes or [self.problem.shape])
        return Extents(n, k, *of_tiles(self.pitches))


def notes_on(workload: Workload) -> Iterator[str]:
    """What the time of such a kernel leaves out."""
    for node in workload.stage.unpriced if workload.stage else ():
        yield (
            f"Could not price {printable(node)}, which states no meaning: it counts as one "
            "instruction that moves no data, so the time may be too low."
        )
    if workload.launches != 1:
        yield (
            f"The batch counts as {workload.launches} launches, each from an empty L2. "
            "One kernel for all of it would be faster."
        )
    if workload.is_strided:
        yield "An operand is neither row-major nor column-major, and is priced as row-major."


def dense_pitches(shape: Shape, layout_a: str, layout_b: str) -> tuple[int, int]:
    m, n, k = shape
    return m if layout_a == "column" else k, k if layout_b == "column" else n
