"""One vector core's share of an epilogue: two buffer sets, and the events between its pipes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from catlass_py.blocks.checked.node_guard import NodeGuard
from catlass_py.blocks.plan.plan import Plan
from catlass_py.device.commands import Command, issuing_to
from catlass_py.device.formats import Array
from catlass_py.device.ordering import Race, raise_race
from catlass_py.device.rules import Masks
from catlass_py.device.tensors import LocalTensor
from catlass_py.device.vector_core import VectorCore
from catlass_py.epilogue.contract import Resource, TileView, VisitorImpl, VisitStage
from catlass_py.epilogue.graph.review import stored_load
from catlass_py.epilogue.graph.ub_plan import BUFFER_SETS, claim_set
from catlass_py.epilogue.nodes import BUILT_IN, VisitorRowBroadcast
from catlass_py.errors import Finding, GraphError

# For one tile: each stage, the events that it waits for, and those that it then signals.
PROTOCOL = (
    (VisitStage.LOAD, ("V_MTE2",), ("MTE2_V",)),
    (VisitStage.COMPUTE, ("MTE2_V", "MTE3_V"), ("V_MTE2", "V_MTE3")),
    (VisitStage.STORE, ("V_MTE3",), ("MTE3_V",)),
)
# These say that a set is free, so they are signalled at the start and consumed at the end.
_FREE_EVENTS = ("V_MTE2", "MTE3_V")


class _Issued(NamedTuple):
    member: int
    node: VisitorImpl
    command: Command

    def __str__(self) -> str:
        line = "" if type(self.node) in BUILT_IN else f" at {self.command.line}"
        return f"vec.{self.command.name} of node {self.member} ({self.node}){line}"


class Traversal(NamedTuple):
    """One finished stage of one tile, as a watcher sees it."""

    stage: VisitStage
    tile: TileView
    aligned_cols: int
    global_offset: tuple[int, int]
    issued: Sequence[tuple[int, Command]]
    """Each command, after the member that issued it."""
    outputs: Mapping[int, LocalTensor]
    ub: Array


Watcher: TypeAlias = Callable[[Traversal], None]


class SubBlock:
    """Visits the graph three times a tile. `hazards` gathers the faults that only a device has."""

    def __init__(
        self, plan: Plan, params: Sequence[Any], number: int, watch: Watcher | None = None
    ) -> None:
        self.number = number
        self._watch = watch
        self.hazards: dict[str, Finding] = {}
        self.core = VectorCore(
            f"vector core {number}", plan.arch.ub_size, resident=plan.ub.base, on_race=self._judge
        )
        self._masks = Masks()
        self._graph = graph = plan.graph
        resource = Resource(plan.arch, plan.acc_in_ub, plan.ub.base)
        self._sets = [
            claim_set(graph, resource, plan.ub.compute_length, params) for _ in range(BUFFER_SETS)
        ]
        if resource.ub_offset != plan.ub.end:
            raise GraphError(
                f"The nodes took UB up to byte {resource.ub_offset}, but up to {plan.ub.end} when "
                "planned. What get_callbacks takes may depend only on compute_length (rule N4).",
                rule="N4",
            )
        self._guards = [
            {
                member: NodeGuard(
                    graph.label(member), graph.types[member], claim.buffers, plan.arch, plan.ub
                )
                for member, claim in enumerate(claims)
                if watch or type(graph.nodes[member]) not in BUILT_IN
            }
            for claims in self._sets
        ]
        for buffer_index in range(BUFFER_SETS):
            for event in _FREE_EVENTS:
                self.core.set_flag(event, buffer_index)

    def run_tile(
        self, tile: TileView, aligned_cols: int, global_offset: tuple[int, int], buffer_index: int
    ) -> None:
        for stage, waits, signals in PROTOCOL:
            for event in waits:
                self.core.wait_flag(event, buffer_index)
            self._traverse(stage, tile, (tile.rows, aligned_cols), global_offset, buffer_index)
            for event in signals:
                self.core.set_flag(event, buffer_index)

    def drain(self) -> None:
        for buffer_index in range(BUFFER_SETS):
            for event in _FREE_EVENTS:
                self.core.wait_flag(event, buffer_index)

    def _traverse(
        self,
        stage: VisitStage,
        tile: TileView,
        aligned_shape: tuple[int, int],
        global_offset: tuple[int, int],
        buffer_index: int,
    ) -> None:
        graph, claims, guards = self._graph, self._sets[buffer_index], self._guards[buffer_index]
        resident = [each for each in tile.accumulators if isinstance(each, LocalTensor)]
        outputs: dict[int, LocalTensor] = {}
        issued: list[tuple[int, Command]] = []

        def execute(command: Command) -> None:
            if member in guards:
                for hazard in guards[member].check_command(command, stage, inputs + resident):
                    self.hazards.setdefault(hazard.code, hazard)
            if guards:
                self._masks.follow(command, graph.nodes[member])
            self.core.execute(command, _Issued(member, graph.nodes[member], command))
            issued.append((member, command))

        with issuing_to(execute):
            for member in graph.order:
                inputs = [outputs[operand] for operand in graph.operands[member]]
                outputs[member] = claims[member].visit(
                    stage, tile, aligned_shape, global_offset, *inputs
                )
                if member in guards:
                    guards[member].check_output(outputs[member], stage, inputs + resident)
        if self._watch:
            pitch, ub = aligned_shape[1], self.core.ub
            self._watch(Traversal(stage, tile, pitch, global_offset, issued, outputs, ub))

    def _judge(self, race: Race) -> None:
        """Let pass the three races that CATLASS's own protocol leaves open."""
        first, second = race.first.operation, race.second.operation
        pipes = first.pipe.name, second.pipe.name
        if pipes in (("MTE3", "MTE2"), ("MTE3", "FIX")):
            hazard = stored_load(str(first.label), str(second.label), resident="FIX" in pipes)
            self.hazards.setdefault(hazard.code, hazard)
            return
        after_row_broadcast = isinstance(first.label, _Issued) and isinstance(
            first.label.node, VisitorRowBroadcast
        )
        if pipes != ("V", "V") or not after_row_broadcast or race.second.writes:
            raise_race(race)
