"""The checked engine: one launch of the kernel, acted out core by core."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from catlass_py.blocks.call.arguments import Arguments
from catlass_py.blocks.call.operands import Given, Pair
from catlass_py.blocks.checked.block_epilogue import Block, BlockEpilogue
from catlass_py.blocks.checked.repeats import Repeats, Shapes, can_repeat
from catlass_py.blocks.checked.sub_block import Memory, Watcher
from catlass_py.blocks.plan.plan import Plan
from catlass_py.blocks.plan.walk import dealt_rows
from catlass_py.device import reductions
from catlass_py.device.arch import SUB_BLOCKS
from catlass_py.device.formats import Array, wide_type
from catlass_py.device.ordering import AccessLog, Pipe, join
from catlass_py.device.tensors import GlobalTensor, fresh_tensor
from catlass_py.epilogue.meaning.forms import Write
from catlass_py.epilogue.meaning.maps import ACCUMULATOR, Source
from catlass_py.epilogue.meaning.passes import Pass
from catlass_py.epilogue.meaning.stages import slots_shape
from catlass_py.errors import Finding


class _Piece(NamedTuple):
    core: int
    block: Block
    k_range: range


class CheckedLaunch:
    """Runs a plan on one batch item, a pass at a time. `hazards` gathers those that were met."""

    def __init__(
        self,
        plan: Plan,
        product: Pair | Given,
        arguments: Arguments,
        tensors: Mapping[Source, GlobalTensor],
        proved: set[Shapes],
        watch: Watcher | None = None,
    ) -> None:
        self._plan, self._product, self._watch = plan, product, watch
        self.hazards: list[Finding] = []
        self._barrier = Pipe("barrier")
        self._results, self._tensors = dict(tensors), dict(tensors)
        # A watcher wants to see every tile as a device has it.
        repeats = can_repeat(plan) and not watch
        self._c = None
        if not plan.acc_in_ub:
            shape = plan.m, plan.n * plan.operands.b_panels
            # Repeated blocks of a single pass leave it untouched, and poison would map it all.
            self._c = self._tensors[ACCUMULATOR] = (
                GlobalTensor("C", np.zeros(shape, plan.c_type), AccessLog("C"))
                if repeats and plan.passes == 1
                else fresh_tensor("C", shape, plan.c_type)
            )
        meaning, nodes = plan.graph.meaning, plan.graph.nodes
        self._params = {
            member: nodes[member].to_underlying_arguments(
                plan.problem_shape,
                arguments.for_node(nodes[member], member, tensors),
                fresh_tensor(
                    f"the workspace of {nodes[member]}", (plan.node_workspace_sizes[member],)
                ),
            )
            for member in sorted(x.member for x in meaning.units + meaning.idle if x.is_node)
        }
        self._hooked = [unit.member for unit in meaning.units if unit.is_node]
        self._memory = Memory(self._params, self._tensors)
        self._repeats = Repeats(plan, self._memory, proved) if repeats else None

    def begin(self) -> None:
        for member in self._hooked:
            self._plan.graph.nodes[member].initialize_workspace(self._params[member])

    def end(self) -> None:
        for member in self._hooked:
            self._plan.graph.nodes[member].finalize(self._params[member])

    def run_pass(self, current: Pass, on_piece: Callable[[], None]) -> None:
        """`on_piece` is called after each piece of the schedule."""
        writes = self._open_slots(current)
        pipes = [self._barrier]
        if not current.follows_cube:
            pipes += self._deal_rows(current)
        elif isinstance(self._product, Given):
            pipes += self._run_epilogues(self._given_blocks(self._product.accumulator))
        else:
            partials: list[tuple[_Piece, list[Array]]] = []
            pipes += self._run_epilogues(self._whole_blocks(self._product, partials, on_piece))
            # Every core has finished its partial sums before any is added up.
            pipes += self._run_epilogues(self._summed_blocks(partials))
        if writes or self._plan.passes > 1:
            join(pipes)
        for write in writes:
            self._merge(write)

    def publish(self, total: Source, array: Array) -> None:
        """Put a finished total into the workspace, for later passes to read."""
        name = f"the total of {self._plan.graph.label(total.member)}"
        tensor = self._tensors[total] = GlobalTensor(
            name, np.ascontiguousarray(array), AccessLog(name)
        )
        assert tensor.log is not None
        tensor.log.write(self._barrier.begin("the merge of the slots"), tensor.region)

    def _open_slots(self, current: Pass) -> list[Write]:
        """Empty slots for each form of this pass that reduces. A node's own hooks see to its."""
        plan, forms = self._plan, self._plan.graph.meaning.forms
        units = current.sweeps[-1].units if current.sweeps else ()
        own = (forms[unit.forms[0]] for unit in units if not unit.is_node)
        writes = [form for form in own if isinstance(form, Write) and form.reduces]
        for write in writes:
            shape = slots_shape(write.map, plan.m, write.width, plan.problem_shape.vector_cores)
            name = f"the workspace of {plan.graph.nodes[write.member]}"
            slots = fresh_tensor(name, shape, wide_type(write.dtype))
            slots.data[...] = reductions.identity(str(write.combine), write.dtype)
            self._tensors[write.source] = slots
        return writes

    def _merge(self, write: Write) -> None:
        slots, op = self._tensors[write.source], str(write.combine)
        assert slots.log is not None
        slots.log.write(self._barrier.begin("the merge of the slots"), slots.region)
        total = reductions.reduce(op, slots.data, 0)
        running = write.map.columns(self._results[write.source].data, write.width)
        part = running if write.map.stride else running[: total.size].T
        reductions.accumulate(op, part, total)

    def _epilogue(self, core: int) -> BlockEpilogue:
        return BlockEpilogue(
            self._plan, self._memory, core, self._c, self._barrier, self._watch, self._repeats
        )

    def _run_epilogues(self, blocks: Iterator[tuple[_Piece, list[Array]]]) -> list[Pipe]:
        pipes = []
        for core, own in itertools.groupby(blocks, lambda block: block[0].core):
            epilogue = self._epilogue(core)
            for piece, accumulators in own:
                epilogue.run(piece.block, accumulators)
            self.hazards += epilogue.finish()
            pipes += epilogue.pipes
        return pipes

    def _deal_rows(self, current: Pass) -> list[Pipe]:
        plan, pipes = self._plan, []
        shares = dealt_rows(plan.schedule, is_single_row=current.round.is_single_row)
        for core, own in itertools.groupby(shares, lambda share: share[0] // SUB_BLOCKS):
            epilogue = self._epilogue(core)
            for vector_core, rows, group in own:
                epilogue.run_rows(current.sweeps, vector_core % SUB_BLOCKS, rows, group)
            self.hazards += epilogue.finish()
            pipes += epilogue.pipes
        return pipes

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
        self, pair: Pair, partials: list[tuple[_Piece, list[Array]]], on_piece: Callable[[], None]
    ) -> Iterator[tuple[_Piece, list[Array]]]:
        """Multiply every piece. Those that span only part of K are set aside in `partials`."""
        plan = self._plan
        for piece in self._pieces():
            row, col, rows, cols, group = piece.block
            a, b = pair.a[row : row + rows], pair.b[group] if pair.b.ndim == 3 else pair.b
            starts = (col + half * plan.n for half in range(plan.operands.b_panels))
            products = [plan.mmad.multiply(a, b[:, at : at + cols], piece.k_range) for at in starts]
            if len(piece.k_range) == plan.schedule.shape[2]:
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
