"""Where each node's buffers lie in UB, and the largest `compute_length` that fits."""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import attrs

from catlass_py._support.integers import round_down, round_up
from catlass_py._support.text import format_table
from catlass_py._support.validate import whole_number
from catlass_py.device.arch import A950, Arch, Ascend950, get_arch
from catlass_py.device.cube import LANE_ALIGNMENT, resident_size
from catlass_py.device.headroom import Area, Headroom, Use
from catlass_py.device.tensors import LocalTensor
from catlass_py.epilogue.compute.compute_fn import rehearse
from catlass_py.epilogue.contract import Resource, VisitorImpl
from catlass_py.epilogue.graph.building import build_graph
from catlass_py.epilogue.graph.graph import Graph
from catlass_py.epilogue.graph.visitors import Visitor
from catlass_py.epilogue.nodes import VisitorCompute
from catlass_py.errors import ArgumentError, BudgetError, Finding, GraphError, UnsupportedError

BUFFER_SETS = 2
UB_HEADER = ("#", "node", "set 0 at", "set 1 at", "bytes")
UB_NUMERIC = ("#", *UB_HEADER[2:])
RESIDENT = "resident accumulator"
_ROWS_IN_A_MESSAGE = 40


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
    """Where set 0 starts: after the accumulator on the UB path, else at 0."""
    end: int
    """The first byte after set 1."""
    budget: int
    areas: tuple[Area, ...]
    """What instructions need beside their operands, at the top of UB."""
    findings: tuple[Finding, ...]
    """A note if the `compute_length` that was asked for had to change."""
    headroom: Headroom = attrs.field(repr=False)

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
    rows: list[Sequence[object]] = [("", RESIDENT, 0, "", plan.base)] if plan.base else []
    for first, second in zip(*plan.buffers, strict=True):
        node = nodes[first.member] if nodes else first.node
        rows.append((first.member, node, first.offset, second.offset, first.nbytes))
    return rows + [("", area, area.offset, area.offset, area.nbytes) for area in plan.areas]


class Claim(NamedTuple):
    """What one node made of its turn at the UB."""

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
    graph: Graph, resource: Resource, compute_length: int, params: Sequence[Any] | None = None
) -> list[Claim]:
    """Let every node take one buffer set, in member order."""
    claims = []
    for member, node in enumerate(graph.nodes):
        before = len(resource.taken)
        callbacks = _callbacks_of(node, resource, compute_length, params and params[member])
        visit = getattr(callbacks, "visit", callbacks)
        if not callable(visit):
            raise GraphError(
                f"get_callbacks of {node} must return a visit function, or an object with a visit "
                "method."
            )
        claims.append(Claim(visit, resource.taken[before:]))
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
    chip = get_arch(arch)
    graph = visitor if isinstance(visitor, Graph) else build_graph(visitor)
    if acc_in_ub and chip.family != A950:
        raise UnsupportedError(f"acc_in_ub needs Ascend950; the cube of {chip} cannot write to UB.")
    limit = chip.ub_size if budget is None else whole_number("budget", budget, most=chip.ub_size)
    base = resident_size(chip) if acc_in_ub else 0

    asked = None if compute_length is None else as_compute_length(compute_length)

    def claim(length: int) -> Resource:
        resource = Resource(chip, acc_in_ub, 0)
        claim_set(graph, resource, length)
        return resource

    headroom = Headroom.of((*_uses(graph), *claim(asked or LANE_ALIGNMENT).declared), chip)
    unit = math.lcm(LANE_ALIGNMENT, headroom.count_multiple)

    def overflows(length: int, *, one_pass: bool = False) -> bool:
        end = base + BUFFER_SETS * claim(length).ub_offset
        return end > headroom.room(limit, length if one_pass else 0)

    def largest(*, one_pass: bool = False) -> int:
        if overflows(unit, one_pass=one_pass):
            return 0
        lengths = range(unit, (limit - base) // BUFFER_SETS + 1, unit)
        return unit * bisect.bisect_left(
            lengths, True, key=lambda x: overflows(x, one_pass=one_pass)
        )

    if asked is None:
        length = largest(one_pass=True) or unit
    elif (length := round_up(asked, unit)) > asked > unit and overflows(length):
        length = round_down(asked, unit)
    resource = Resource(chip, acc_in_ub, base)
    buffers = tuple(
        tuple(
            UbBuffer(graph.nodes[member], buffer.offset, buffer.nbytes, member)
            for member, claim in enumerate(claim_set(graph, resource, length))
            for buffer in claim.buffers
        )
        for _ in range(BUFFER_SETS)
    )
    end = resource.ub_offset
    areas = headroom.areas(limit, length, end)
    findings = () if asked in (None, length) else (_rounded(asked, length, unit, headroom),)
    plan = UbPlan(length, buffers, base, end, limit, areas, findings, headroom)
    if end > headroom.room(limit):
        raise _overflow(plan, chip, largest() if asked else 0)
    return plan


def _uses(graph: Graph) -> Iterator[Use]:
    for member in graph.order:
        node, count = graph.nodes[member], len(graph.operands[member])
        if isinstance(node, VisitorCompute) and (program := rehearse(node.op, node.dtype, count)):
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


def _overflow(plan: UbPlan, arch: Arch, largest: int) -> BudgetError:
    buffers = plan.buffers[0]
    rows = [(each.member, each.node, each.nbytes) for each in buffers[:_ROWS_IN_A_MESSAGE]]
    table = format_table(("#", "node", "bytes in each set"), rows, right=("#", "bytes in each set"))
    rest = len(buffers) - len(rows)
    needed = plan.end + plan.budget - plan.headroom.room(plan.budget)
    shares = [f"{plan.base} of them for the accumulator"] if plan.base else []
    shares += [f"{area.nbytes} of them {area}" for area in plan.areas if area.offset < plan.budget]
    parts = "".join(f", {share}" for share in shares)
    mend = (
        f"The largest compute_length that fits is {largest}."
        if largest
        else "No compute_length fits: use fewer nodes, or fold chains with Gemm(..., fold=True)."
    )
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
