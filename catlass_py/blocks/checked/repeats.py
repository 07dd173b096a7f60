"""Blocks that repeat what has been acted out already, and so need no checks in UB.

Under a lane-wise meaning without indices, what a vector core does to its UB depends on the shapes
of its blocks alone. So each sequence of shapes is acted out once a call, and that proves the
ordering in UB for every core that has it. The other blocks run the same stages in far larger
tiles. Accesses to GM differ from block to block, and are always checked.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from catlass_py._support.integers import round_up
from catlass_py.blocks.checked.sub_block import Memory, Stretched
from catlass_py.blocks.plan.plan import Plan
from catlass_py.device.allocator import poisoned
from catlass_py.device.cube import LANE_ALIGNMENT
from catlass_py.epilogue.contract import is_ours
from catlass_py.epilogue.graph.ub_plan import BUFFER_SETS, claim_set
from catlass_py.epilogue.meaning.stages import Room
from catlass_py.epilogue.visiting import Resource

Shapes: TypeAlias = tuple[tuple[int, int], ...]
_CACHED_BYTES = 2**20
"""What the buffers of a large tile may take, so that they stay in the host's cache."""
_LONGEST_RUN = 2
"""A second block of a shape meets what the first left behind. A third meets the same again."""


def can_repeat(plan: Plan) -> bool:
    """Whether only the shapes of the blocks decide the accesses to UB."""
    meaning = plan.graph.meaning
    return (
        meaning.is_lane_wise
        and not (meaning.has_indices or meaning.is_opaque)
        and all(is_ours(node.get_callbacks) for node in plan.graph.nodes)
    )


class Repeats:
    """The repeated blocks of a launch. `proved` has the sequences of shapes that were acted out."""

    def __init__(self, plan: Plan, memory: Memory, proved: set[Shapes]) -> None:
        self._plan, self._memory, self.proved = plan, memory, proved
        # The rounding of a sum depends on the tiles and on their order, so it keeps both.
        self._keeps_tiles = any(write.reduces for write in plan.graph.meaning.writes.values())
        one_set = max((plan.ub.end - plan.ub.base) // BUFFER_SETS, 1)
        stretch = 1 if self._keeps_tiles else max(_CACHED_BYTES // one_set, 1)
        self.compute_length = plan.ub.compute_length * stretch
        self._ub = poisoned(0)
        self._sets: dict[int, Stretched] = {}

    def may_go_ahead(self, shapes: Sequence[tuple[int, int]], shape: tuple[int, int]) -> bool:
        """Whether a block of `shape` has nothing to prove after those, and may run before them."""
        return not self._keeps_tiles and shapes[-_LONGEST_RUN:].count(shape) == _LONGEST_RUN

    def buffers(self, rows: int, cols: int) -> Stretched:
        """A set that holds just such a tile, so that ops spend nothing on dead rows."""
        lanes = rows * round_up(cols, LANE_ALIGNMENT)
        if lanes not in self._sets:
            plan, resource = self._plan, Resource(self._plan.arch, False, 0)
            rooms = [Room.of(lanes)] * len(plan.ub.rooms)
            claims = claim_set(plan.graph, resource, plan.ub.arrangement, rooms, *self._memory)
            if len(self._ub) < resource.ub_offset:
                self._ub = poisoned(resource.ub_offset)
            self._sets[lanes] = Stretched(claims, self._ub)
        return self._sets[lanes]
