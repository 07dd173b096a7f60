"""The checked engine: one launch of the kernel, acted out core by core."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from catlass_py.blocks.checked.block_epilogue import Block, BlockEpilogue
from catlass_py.blocks.checked.sub_block import Watcher
from catlass_py.blocks.fast.stack import Matrix
from catlass_py.blocks.plan.plan import Plan
from catlass_py.device.allocator import poisoned
from catlass_py.device.formats import Array
from catlass_py.device.ordering import AccessLog
from catlass_py.device.tensors import GlobalTensor
from catlass_py.errors import Finding


class _Piece(NamedTuple):
    core: int
    block: Block
    k_range: range


class CheckedLaunch:
    """Runs a plan on one A and one B (or one B a group). `arguments` are the nodes' `Arguments`."""

    def __init__(
        self,
        plan: Plan,
        a: Matrix,
        b: Matrix,
        arguments: Sequence[Any],
        watch: Watcher | None = None,
    ) -> None:
        self._plan, self._a, self._b, self._watch = plan, a, b, watch
        self._hazards: list[Finding] = []
        c_shape = plan.m, plan.n * plan.operands.b_panels
        self._c = None
        if not plan.acc_in_ub:
            area = _workspace("C", c_shape[0] * c_shape[1] * plan.c_type.itemsize)
            self._c = area.view(plan.c_type, c_shape)
        self._params = [
            node.to_underlying_arguments(
                plan.problem_shape, args, _workspace(f"the workspace of {node}", size)
            )
            for node, args, size in zip(
                plan.graph.nodes, arguments, plan.node_workspace_sizes, strict=True
            )
        ]

    def run(self, on_piece: Callable[[], None], accumulator: Array | None = None) -> list[Finding]:
        """Give the hazards that were met. `on_piece` is called after each piece of the schedule.

        An `accumulator` takes the place of the product.
        """
        running = [(self._plan.graph.nodes[i], self._params[i]) for i in self._plan.graph.order]
        # Dead lanes hold NaN and stale values, whose overflows mean nothing.
        with np.errstate(all="ignore"):
            for node, params in running:
                node.initialize_workspace(params)
            partials: list[tuple[_Piece, list[Array]]] = []
            if accumulator is None:
                self._run_epilogues(self._whole_blocks(partials, on_piece))
            else:
                self._run_epilogues(self._given_blocks(accumulator))
            # Every core has finished its partial sums before any is added up.
            self._run_epilogues(self._summed_blocks(partials))
            for node, params in running:
                node.finalize(params)
        return self._hazards

    def _run_epilogues(self, blocks: Iterator[tuple[_Piece, list[Array]]]) -> None:
        for core, own in itertools.groupby(blocks, lambda block: block[0].core):
            epilogue = BlockEpilogue(self._plan, self._params, core, self._c, self._watch)
            for piece, accumulators in own:
                epilogue.run(piece.block, accumulators)
            self._hazards += epilogue.finish()

    def _pieces(self) -> Iterator[_Piece]:
        schedule = self._plan.schedule
        first_rows = list(itertools.accumulate(schedule.groups or (), initial=0))
        for core in range(schedule.cores):
            for tile in schedule.tiles(core):
                row = first_rows[tile.group] + tile.m_offset
                block = Block(row, tile.n_offset, tile.m_size, tile.n_size, tile.group)
                yield _Piece(core, block, range(tile.k_offset, tile.k_offset + tile.k_size))

    def _given_blocks(self, accumulator: Array) -> Iterator[tuple[_Piece, list[Array]]]:
        halves = np.hsplit(accumulator, self._plan.operands.b_panels)
        for piece in self._pieces():
            row, col, rows, cols, _ = piece.block
            if piece.k_range.start == 0:
                yield piece, [half[row : row + rows, col : col + cols] for half in halves]

    def _whole_blocks(
        self, partials: list[tuple[_Piece, list[Array]]], on_piece: Callable[[], None]
    ) -> Iterator[tuple[_Piece, list[Array]]]:
        """Multiply every piece. Those that span only part of K are set aside in `partials`."""
        plan = self._plan
        for piece in self._pieces():
            row, col, rows, cols, group = piece.block
            a, b = self._a[row : row + rows], self._b[group] if self._b.ndim == 3 else self._b
            starts = (col + half * plan.n for half in range(plan.operands.b_panels))
            products = [plan.mmad.multiply(a, b[:, at : at + cols], piece.k_range) for at in starts]
            if len(piece.k_range) == plan.k:
                yield piece, products
            else:
                partials.append((piece, products))
            on_piece()

    def _summed_blocks(
        self, partials: list[tuple[_Piece, list[Array]]]
    ) -> Iterator[tuple[_Piece, list[Array]]]:
        """Add the partial sums in rising k. The core that began a block runs its epilogue."""
        if not partials:
            return
        plan = self._plan
        sums = np.zeros((plan.operands.b_panels, plan.m, plan.n), plan.operands.accumulator)

        def area(block: Block) -> Array:
            return sums[:, block.row : block.row + block.rows, block.col : block.col + block.cols]

        for piece, products in sorted(partials, key=lambda partial: partial[0].k_range.start):
            so_far = area(piece.block)
            so_far[...] = plan.mmad.add(so_far, np.stack(products))
        for piece, _ in partials:
            if piece.k_range.start == 0:
                yield piece, list(area(piece.block))


def _workspace(name: str, nbytes: int) -> GlobalTensor:
    return GlobalTensor(name, poisoned(nbytes), AccessLog(name))
