"""Where each node's buffers lie in UB, and the largest `compute_length` that fits."""

from __future__ import annotations

import bisect
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import attrs
import numpy as np

from catlass_py._support.integers import round_down, round_up
from catlass_py._support.text import format_table
from catlass_py._support.validate import whole_number
from catlass_py.device.arch import A950, Arch, Ascend950, get_arch
from catlass_py.device.cube import LANE_ALIGNMENT, resident_size
from catlass_py.device.feeding import RESIDENT, Held
from catlass_py.device.headroom import Area, Headroom, Use
from catlass_py.device.tensors import LocalTensor
from catlass_py.epilogue.compute.compute_fn import ComputeFn, rehearse
from catlass_py.epilogue.contract import VisitorImpl
from catlass_py.epilogue.graph.building import build_graph
from catlass_py.epilogue.graph.graph import Graph
from catlass_py.epilogue.graph.visitors import Visitor
from catlass_py.epilogue.meaning.forms import Apply, Opaque
from catlass_py.epilogue.meaning.meaning import Unit
from catlass_py.epilogue.meaning.passes import Arrangement, Blocks, arrangements
from catlass_py.epilogue.meaning.stages import Room, Tensors, stages_of
from catlass_py.epilogue.visiting import Resource
from catlass_py.errors import ArgumentError, BudgetError, Finding, GraphError, UnsupportedError

BUFFER_SETS = 2
UB_HEADER = ("#", "node", "set 0 at", "set 1 at", "bytes")
UB_NUMERIC = ("#", *UB_HEADER[2:])
_ROWS_IN_A_MESSAGE = 40
_USUAL_ROWS = 128


class UbBuffer(NamedTuple):
    """Bytes of UB that one node holds. `member` is the node's number in its graph."""

    node: VisitorImpl
    offset: int
    nbytes: int
    member: int


@attrs.frozen
class UbPlan:
    """The UB of one vector core."""

    compute_length: int
    buffers: tuple[tuple[UbBuffer, ...], ...]
    """Set 0 and set 1, each in the order of allocation."""
    base: int
    """Where set 0 starts: after all that is `held`."""
    end: int
    """The first byte after set 1."""
    budget: int
    areas: tuple[Area, ...]
    """What instructions need beside their operands, at the top of UB."""
    findings: tuple[Finding, ...]
    """A note if the `compute_length` that was asked for had to change."""
    headroom: Headroom = attrs.field(repr=False)
    arrangement: Arrangement = attrs.field(repr=False, eq=False)
    rooms: tuple[Room, ...] = attrs.field(repr=False)
    """What each frame of the arrangement holds of a tile."""
    held: tuple[Held, ...] = attrs.field(default=(), repr=False)
    """What comes before set 0: the accumulator on the UB path, scaled sums, and prologues."""

    def __str__(self) -> str:
        table = format_table(UB_HEADER, ub_rows(self), right=UB_NUMERIC)
        return f"{ub_summary(self)}\n{table}"


def ub_summary(plan: UbPlan) -> str:
    return f"compute_length {plan.compute_length}: {ub_used(plan)} of {plan.budget} bytes of UB"


def ub_used(plan: UbPlan) -> int:
    """The bytes of the budget that are taken."""
    return plan.end + sum(area.nbytes for area in plan.areas if area.offset < plan.budget)


def ub_rows(plan: UbPlan, nodes: Sequence[VisitorImpl] | None = None) -> list[Sequence[object]]:
    """A row under `UB_HEADER` for each buffer. `nodes` are shown in place of the plan's own."""
    rows: list[Sequence[object]] = []
    starts = itertools.accumulate((each.nbytes for each in plan.held), initial=0)
    rows += [("", name, at, "", size) for (name, size), at in zip(plan.held, starts, strict=False)]
    for first, second in zip(*plan.buffers, strict=True):
        node = nodes[first.member] if nodes else first.node
        rows.append((first.member, node, first.offset, second.offset, first.nbytes))
    return rows + [("", area, area.offset, area.offset, area.nbytes) for area in plan.areas]


class Claim(NamedTuple):
    """What one unit made of its turn at the UB."""

    visit: Callable[..., LocalTensor]
    buffers: list[LocalTensor]


def _callbacks_of(node: VisitorImpl, resource: Resource, compute_length: int, params: Any) -> Any:
    try:
        return node.get_callbacks(resource, compute_length, params)
    except AttributeError as error:
        if params is not None or error.obj is not None or error.name is None:
            raise
        raise GraphError(
            f"get_callbacks of {node} reads params.{error.name}, but planning passes params=None "
            "to count the bytes of UB. Read params within visit.",
            rule="N4",
        ) from error


def claim_set(
    graph: Graph,
    resource: Resource,
    arrangement: Arrangement,
    rooms: Sequence[Room],
    params: Mapping[int, Any] | None = None,
    tensors: Tensors | None = None,
) -> dict[Unit, Claim]:
    """Let every unit take one buffer set, in member order."""
    meaning, frame_of, claims = graph.meaning, arrangement.frames.of, {}
    for unit in sorted(meaning.units + meaning.idle, key=lambda unit: unit.member):
        node, before = graph.nodes[unit.member], len(resource.taken)
        own = [rooms[frame_of[number]] for number in (unit.result, *unit.inputs)]
        visit: Any
        if unit.is_node:
            resource.input_count = len(unit.inputs)
            callbacks = _callbacks_of(node, resource, own[0].lanes, params and params[unit.member])
            visit = getattr(callbacks, "visit", callbacks)
        else:
            visit = stages_of(meaning.forms[unit.forms[0]], resource, own, tensors or {}, meaning.n)
        if not callable(visit):
            raise GraphError(
                f"get_callbacks of {node} must return a visit function, or an object with a visit "
                "method."
            )
        claims[unit] = Claim(visit, resource.taken[before:])
    return claims


def plan_ub(
    visitor: Visitor | Graph,
    *,
    arch: Arch | str = Ascend950,
    compute_length: int | None = None,
    acc_in_ub: bool = False,
    budget: int | None = None,
) -> UbPlan:
    """Lay out both buffer sets of a graph, at the largest `compute_length` unless one is given.

    `budget` is the bytes of UB to stay within, by default all of them. Scratch and reserved bytes
    go at its top. A given length is rounded where an instruction takes only whole vectors. This
    is pure accounting: whether the chip has the graph's instructions is checked by `Gemm`.

    Raises `BudgetError`, with the bytes of each node and the largest length that fits.
    """
    graph = visitor if isinstance(visitor, Graph) else build_graph(visitor)
    blocks = Blocks(np.array([0]), np.array([graph.meaning.n]), _USUAL_ROWS, _USUAL_ROWS)
    chip = get_arch(arch)
    held = (Held(RESIDENT, resident_size(chip)),) if acc_in_ub else ()
    return lay_out(graph.on_chip(chip), blocks, chip, compute_length, acc_in_ub, held, budget)


def lay_out(
    graph: Graph,
    blocks: Blocks,
    arch: Arch,
    compute_length: int | None,
    acc_in_ub: bool,
    held: tuple[Held, ...],
    budget: int | None = None,
) -> UbPlan:
    """`plan_ub` for the blocks of a schedule, in the fewest passes that fit."""
    if acc_in_ub and arch.family != A950:
        raise UnsupportedError(f"acc_in_ub needs Ascend950; the cube of {arch} cannot write to UB.")
    limit = arch.ub_size if budget is None else whole_number("budget", budget, most=arch.ub_size)
    asked = None if compute_length is None else as_compute_length(compute_length)
    failure = None
    for arrangement in arrangements(graph.meaning, blocks):
        if acc_in_ub and len(arrangement.passes) > 1:
            raise failure or UnsupportedError(
                "This epilogue needs a second pass over C, which acc_in_ub does not keep. Drop "
                "acc_in_ub, or if a block can hold whole rows or runs, choose base_n so.",
                passes=len(arrangement.passes),
            )
        if asked is None or asked >= arrangement.least_length:
            fitting = _Fitting(graph, blocks, arrangement, arch, acc_in_ub, held, limit)
            plan = fitting.plan(asked)
            if plan.end <= plan.headroom.room(limit, plan.compute_length):
                return plan
            failure = _overflow(plan, arch, fitting.largest() if asked else 0, arrangement)
    assert failure is not None
    raise failure


class _Fitting:
    """The search for a `compute_length` under one arrangement."""

    def __init__(
        self,
        graph: Graph,
        blocks: Blocks,
        arrangement: Arrangement,
        arch: Arch,
        acc_in_ub: bool,
        held: tuple[Held, ...],
        limit: int,
    ) -> None:
        self._graph, self._blocks, self._arrangement = graph, blocks, arrangement
        self._arch, self._acc_in_ub, self._limit = arch, acc_in_ub, limit
        self._held, self._base = held, sum(each.nbytes for each in held)
        self._unit = LANE_ALIGNMENT
        self._headroom = Headroom.of((*_uses(graph), *self._claim(self._unit).declared), arch)
        self._unit = math.lcm(LANE_ALIGNMENT, self._headroom.count_multiple)
        self._least = round_up(arrangement.least_length, self._unit)

    def plan(self, asked: int | None) -> UbPlan:
        """It may overflow."""
        unit, graph = self._unit, self._graph
        if asked is None:
            length = self.largest(one_pass=True) or self._least
        elif (length := round_up(asked, unit)) > asked > self._least and self._overflows(length):
            length = round_down(asked, unit)
        resource, rooms = Resource(self._arch, self._acc_in_ub, self._base), self._rooms(length)
        buffers = tuple(
            tuple(
                UbBuffer(graph.nodes[each.member], buffer.offset, buffer.nbytes, each.member)
                for each, claim in claim_set(graph, resource, self._arrangement, rooms).items()
                for buffer in claim.buffers
            )
            for _ in range(BUFFER_SETS)
        )
        end, headroom = resource.ub_offset, self._headroom
        return UbPlan(
            compute_length=length,
            buffers=buffers,
            base=self._base,
            end=end,
            budget=self._limit,
            areas=headroom.areas(self._limit, length, end),
            findings=() if asked in (None, length) else (_rounded(asked, length, unit, headroom),),
            headroom=headroom,
            arrangement=self._arrangement,
            rooms=rooms,
            held=self._held,
        )

    def largest(self, *, one_pass: bool = False) -> int:
        """0 if none fits. With `one_pass`, the scratch must serve all lanes at once."""
        overflows = functools.partial(self._overflows, one_pass=one_pass)
        if overflows(self._least):
            return 0
        lengths = range(self._least, (self._limit - self._base) // BUFFER_SETS + 1, self._unit)
        return self._least + self._unit * (bisect.bisect_left(lengths, True, 1, key=overflows) - 1)

    def _rooms(self, length: int) -> tuple[Room, ...]:
        meaning = self._graph.meaning
        if meaning.is_lane_wise:
            return (Room.of(length),)
        return self._arrangement.rooms(self._blocks, meaning.n, length, self._unit)

    def _claim(self, length: int) -> Resource:
        resource = Resource(self._arch, self._acc_in_ub, 0)
        claim_set(self._graph, resource, self._arrangement, self._rooms(length))
        return resource

    def _overflows(self, length: int, *, one_pass: bool = False) -> bool:
        end = self._base + BUFFER_SETS * self._claim(length).ub_offset
        return end > self._headroom.room(self._limit, length, one_pass=one_pass)


def _uses(graph: Graph) -> Iterator[Use]:
    for _, form in graph.meaning.each(Apply):
        if program := rehearse(form.op, form.dtype, len(form.operands)):
            yield from program.uses
    for _, lost in graph.meaning.each(Opaque):
        op = getattr(graph.nodes[lost.member], "op", None)
        if isinstance(op, ComputeFn) and (program := rehearse(op, lost.dtype, len(lost.operands))):
            yield from program.uses


def _rounded(asked: int | None, length: int, unit: int, headroom: Headroom) -> Finding:
    return Finding(
        "note",
        "compute_length",
        f"compute_length is {length}, not {asked}: {headroom.counters} works on whole "
        f"{headroom.count_bytes} bytes, so it must be a multiple of {unit}.",
    )


def as_compute_length(compute_length: int) -> int:
    length = whole_number("compute_length", compute_length, least=LANE_ALIGNMENT)
    if length % LANE_ALIGNMENT:
        raise ArgumentError(f"compute_length must be a multiple of {LANE_ALIGNMENT}, got {length}.")
    return length


def _overflow(plan: UbPlan, arch: Arch, largest: int, arrangement: Arrangement) -> BudgetError:
    buffers = plan.buffers[0]
    rows = [(each.member, each.node, each.nbytes) for each in buffers[:_ROWS_IN_A_MESSAGE]]
    table = format_table(("#", "node", "bytes in each set"), rows, right=("#", "bytes in each set"))
    rest = len(buffers) - len(rows)
    needed = plan.end + plan.budget - plan.headroom.room(plan.budget, plan.compute_length)
    shares = [
        f"{size} of them for the {name.removeprefix('resident ')}" for name, size in plan.held
    ]
    shares += [f"{area.nbytes} of them {area}" for area in plan.areas if area.offset < plan.budget]
    parts = "".join(f", {share}" for share in shares)
    mend = (
        f"The largest compute_length that fits is {largest}."
        if largest
        else "No compute_length fits: use fewer nodes, or fold chains with Gemm(..., fold=True)."
    )
    span = max(each.span for each in arrangement.passes)
    if not largest and span > plan.compute_length:
        mend += f" Its views and reductions keep runs of {span} columns in UB together."
    return BudgetError(
        f"At compute_length {plan.compute_length} the graph needs {needed} bytes of UB"
        f"{parts}, but has {plan.budget} on {arch}. {mend}\n{table}"
        + (f"\nand {rest} more" if rest else ""),
        memory="UB",
        needed=needed,
        available=plan.budget,
        largest_compute_length=largest,
        buffers=buffers,
    )
