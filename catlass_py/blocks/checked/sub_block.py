"""One vector core's share of an epilogue: two buffer sets, and the events between its pipes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from catlass_py._support.source import is_own_file
from catlass_py.blocks.checked.node_guard import NodeGuard
from catlass_py.blocks.plan.plan import Plan
from catlass_py.device.commands import Broadcast, Command, issuing_to
from catlass_py.device.formats import FLOAT32, Array
from catlass_py.device.ordering import Race, raise_race
from catlass_py.device.rules import Masks
from catlass_py.device.tensors import GlobalTensor, LocalTensor
from catlass_py.device.vector_core import VectorCore
from catlass_py.epilogue.contract import VisitorImpl, is_ours
from catlass_py.epilogue.graph.review import stored_load
from catlass_py.epilogue.graph.ub_plan import BUFFER_SETS, Claim, claim_set
from catlass_py.epilogue.meaning.forms import Reduce, View, Write
from catlass_py.epilogue.meaning.meaning import Unit
from catlass_py.epilogue.meaning.passes import Sweep
from catlass_py.epilogue.meaning.stages import Tensors
from catlass_py.epilogue.visiting import Resource, TileView, VisitStage, Window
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
        line = "" if is_own_file(self.command.line.filename) else f" at {self.command.line}"
        return f"vec.{self.command.name} of node {self.member} ({self.node}){line}"


class Place(NamedTuple):
    """The rows of a tile, and the columns of the result that it is named for."""

    row: int
    rows: int
    col: int
    cols: int
    group: int
    buffer_index: int


class Held(NamedTuple):
    """The part of a value that a tile holds."""

    buffer: LocalTensor
    window: Window


class Traversal(NamedTuple):
    """One finished stage of one tile, as a watcher sees it."""

    stage: VisitStage
    place: Place
    issued: Sequence[tuple[int, Command]]
    """Each command, after the member that issued it."""
    values: Mapping[int, Held]
    """By the numbers of their forms."""
    ub: Array


_NOTHING = Held(LocalTensor(FLOAT32, 0, 0), Window(0, 0, 0))
Watcher: TypeAlias = Callable[[Traversal], None]
Accumulators: TypeAlias = Callable[[Window], Sequence[GlobalTensor | LocalTensor]]
"""Gives a tile's part of each panel of C."""


class Memory(NamedTuple):
    """What the nodes of one launch reach in GM."""

    params: Mapping[int, Any]
    """For each node that writes its own stages."""
    tensors: Tensors


class Stretched(NamedTuple):
    """A buffer set that fits one tile, however large, and the bytes that it lies in."""

    claims: Mapping[Unit, Claim]
    ub: Array


class _Visit(NamedTuple):
    unit: Unit
    tile: TileView
    window: Window


class SubBlock:
    """Visits the graph three times a tile. `hazards` gathers the faults that only a device has."""

    def __init__(
        self, plan: Plan, memory: Memory, number: int, watch: Watcher | None = None
    ) -> None:
        self.number = number
        self._watch = watch
        self.hazards: dict[str, Finding] = {}
        self.core = VectorCore(
            f"vector core {number}", plan.arch.ub_size, resident=plan.ub.base, on_race=self._judge
        )
        self._masks = Masks()
        self._plan, self._graph, self._memory = plan, plan.graph, memory
        self._frame_of = plan.ub.arrangement.frames.of
        # A reduction of a long row is read in later sweeps, from where its own sweep left it.
        self._values: list[dict[int, Held]] = [{} for _ in range(BUFFER_SETS)]
        for buffer_index in range(BUFFER_SETS):
            for event in _FREE_EVENTS:
                self.core.set_flag(event, buffer_index)

    @functools.cached_property
    def _sets(self) -> list[dict[Unit, Claim]]:
        plan, ub = self._plan, self._plan.ub
        resource = Resource(plan.arch, plan.acc_in_ub, ub.base)
        sets = [
            claim_set(plan.graph, resource, ub.arrangement, ub.rooms, *self._memory)
            for _ in range(BUFFER_SETS)
        ]
        if resource.ub_offset != ub.end:
            raise GraphError(
                f"The nodes took UB up to byte {resource.ub_offset}, but up to {ub.end} when "
                "planned. What get_callbacks takes may depend only on compute_length (rule N4).",
                rule="N4",
            )
        return sets

    @functools.cached_property
    def _guards(self) -> list[dict[Unit, NodeGuard]]:
        plan, graph = self._plan, self._graph
        return [
            {
                unit: NodeGuard(
                    graph.label(unit.member),
                    graph.meaning.forms[unit.result].dtype,
                    claim.buffers,
                    plan.arch,
                    plan.ub,
                )
                for unit, claim in claims.items()
                if self._watch
                or (unit.is_node and not is_ours(graph.nodes[unit.member].get_callbacks))
            }
            for claims in self._sets
        ]

    def run_tile(
        self,
        sweep: Sweep,
        place: Place,
        accumulators: Accumulators,
        stretched: Stretched | None = None,
    ) -> None:
        """With `stretched`, the ordering in UB is taken as proved."""
        visits = self._visits(sweep, place, accumulators)
        for stage, waits, signals in PROTOCOL if visits else ():
            for event in waits:
                self.core.wait_flag(event, place.buffer_index)
            self._traverse(stage, place, visits, stretched)
            for event in signals:
                self.core.set_flag(event, place.buffer_index)

    def drain(self) -> None:
        for buffer_index in range(BUFFER_SETS):
            for event in _FREE_EVENTS:
                self.core.wait_flag(event, buffer_index)

    def _visits(self, sweep: Sweep, place: Place, accumulators: Accumulators) -> list[_Visit]:
        """The units that have columns in this tile."""
        meaning, frame_of, columns = self._graph.meaning, self._frame_of, sweep.columns
        tiles: dict[int, tuple[TileView, Window]] = {}

        def tile_of(number: int) -> tuple[TileView, Window]:
            if (frame := frame_of[number]) not in tiles:
                window = columns.window(frame, place.col, place.col + place.cols)
                of_c = accumulators(window) if meaning.forms[number].width == meaning.n else ()
                tiles[frame] = (
                    TileView(place.rows, window.cols, place.group, self.number, of_c),
                    window,
                )
            return tiles[frame]

        visits = []
        for unit in sweep.units:
            tile, window = tile_of(unit.result)
            form = None if unit.is_node else meaning.forms[unit.forms[0]]
            if isinstance(form, (View, Reduce)):
                tile = tile._replace(windows=[tile_of(each)[1] for each in unit.inputs])
                if isinstance(form, Reduce) and not tile.windows[0].cols:
                    continue
            elif isinstance(form, Write) and place.col and columns.is_shared(frame_of[unit.result]):
                continue
            if window.cols:
                visits.append(_Visit(unit, tile, window))
        return visits

    def _traverse(
        self, stage: VisitStage, place: Place, visits: Sequence[_Visit], stretched: Stretched | None
    ) -> None:
        nodes, index = self._graph.nodes, place.buffer_index
        claims = stretched.claims if stretched else self._sets[index]
        guards, values = {} if stretched else self._guards[index], self._values[index]
        issued: list[tuple[int, Command]] = []
        lent: list[LocalTensor] = []

        def execute(command: Command) -> None:
            if stretched and command.pipe == "V":  # It reaches no GM.
                command.run(stretched.ub)
                return
            member = unit.member
            label = _Issued(member, nodes[member], command)
            if stretched:
                self.core.repeat(command, label, stretched.ub)
                return
            if guard:
                for hazard in guard.check_command(command, stage, lent):
                    self.hazards.setdefault(hazard.code, hazard)
            if guards:
                self._masks.follow(command, nodes[member])
            self.core.execute(command, label)
            issued.append((member, command))

        with issuing_to(execute):
            for unit, tile, window in visits:
                # A view may have no use for one of its inputs here, which then has not run.
                inputs = [values.get(each, _NOTHING).buffer for each in unit.inputs]
                if guard := guards.get(unit) if guards else None:
                    lent = inputs + [x for x in tile.accumulators if isinstance(x, LocalTensor)]
                geometry = (place.rows, window.pitch), (place.row, window.first)
                output = claims[unit].visit(stage, tile, *geometry, *inputs)
                if guard:
                    guard.check_output(output, stage, lent)
                values[unit.result] = Held(output, window)
        if self._watch:
            own = {unit.result: values[unit.result] for unit, _, _ in visits}
            self._watch(Traversal(stage, place, issued, own, self.core.ub))

    def _judge(self, race: Race) -> None:
        """Let pass the three races that CATLASS's own protocol leaves open."""
        first, second = race.first.operation, race.second.operation
        pipes = first.pipe.name, second.pipe.name
        if pipes in (("MTE3", "MTE2"), ("MTE3", "FIX")):
            hazard = stored_load(str(first.label), str(second.label), resident="FIX" in pipes)
            self.hazards.setdefault(hazard.code, hazard)
            return
        after_row_broadcast = isinstance(first.label, _Issued) and _is_our_row_broadcast(
            first.label.command
        )
        if pipes != ("V", "V") or not after_row_broadcast or race.second.writes:
            raise_race(race)


def _is_our_row_broadcast(command: Command) -> bool:
    is_down = isinstance(command, Broadcast) and command.axis == 0
    return is_down and is_own_file(command.line.filename)
