"""The device's limits on a fused kernel. Each rule raises, or says how the kernel meets it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal, NamedTuple

from catlass_py._support.integers import ceil_div, round_up
from catlass_py._support.text import counted
from catlass_py.collective.kernel import Kernel
from catlass_py.collective.kinds import ALL_GATHER, ALL_TO_ALL, SYNC_ALL_FLAG
from catlass_py.collective.protocol import stage_heights
from catlass_py.device.allocator import Allocator
from catlass_py.device.cube import BLOCK_BYTES, MX_BLOCK, SCALE_GROUP, CubeTile
from catlass_py.errors import ArgumentError, BudgetError, Finding, UnsupportedError

_FIRST_AVOIDED_FLAG = 11
_MOST_PENDING_SETS = 15
_UB_FOR_A_TENSOR = 512


class Check(NamedTuple):
    """One line of a design's checklist. It is `open` if it rests on something undeclared."""

    rule: str
    status: Literal["ok", "open"]
    detail: str


def apply_rules(kernel: Kernel) -> list[Check]:
    """The rules that stop a call as well as a design."""
    rules = _scales, _cores, _window, _ub
    return [check for rule in rules for check in rule(kernel)]


def ub_bytes(kernel: Kernel) -> int:
    """What communication takes of each vector core's UB."""
    allocator = Allocator()
    for _ in kernel.window:
        allocator.take(_UB_FOR_A_TENSOR)
    allocator.take(BLOCK_BYTES)  # The barrier's counter.
    return allocator.offset


def largest_tile(kernel: Kernel) -> CubeTile:
    """The largest block of any multiply. Planning holds each to L1, L0A, L0B and L0C."""
    try:
        tiles = [kernel.plan(rows).schedule.cube_tile for rows in sorted(stage_heights(kernel))]
    except BudgetError as error:
        raise BudgetError(str(error), **vars(error), rule=error.memory.lower()) from None
    return max(tiles, key=lambda tile: tile.m * tile.n)


def _scales(kernel: Kernel) -> Iterator[Check]:
    if not kernel.operands.mx:
        return
    operator, depth = kernel.operator, kernel.depth
    what = "K / ranks" if operator is ALL_TO_ALL else "K"
    groups = ceil_div(depth, SCALE_GROUP)
    if kernel.operands.a.bits == 4 and depth % 2:
        fault = "must be even, as two fp4 elements share a byte"
    elif operator is ALL_TO_ALL and depth % SCALE_GROUP:
        fault = f"must be a multiple of {SCALE_GROUP}, or each rank's slice of B's scales drifts"
    elif operator is ALL_GATHER and depth % MX_BLOCK:
        fault = f"must be a multiple of {MX_BLOCK}"
    elif groups % 2:
        fault = f"must make an even number of scale groups of {SCALE_GROUP}, not {groups}"
    else:
        yield Check("mx_depth", "ok", f"{what} = {depth} makes {groups} scale groups")
        return
    raise ArgumentError(
        f"With MX operands, {what} = {depth} of {operator.name} {fault}. "
        f"Pad it to {round_up(depth, 2 * SCALE_GROUP)}.",
        rule="mx_depth",
        depth=depth,
    )


def _cores(kernel: Kernel) -> Iterator[Check]:
    least = kernel.ranks + kernel.operator.computes_first
    if kernel.cores < least:
        reducer = ", and one more to reduce" if kernel.operator.computes_first else ""
        raise UnsupportedError(
            f"{kernel.operator.name} on {kernel.ranks} ranks needs at least {least} cores (one for "
            f"each rank{reducer}), got {kernel.cores}. Raise cores, or use fewer ranks.",
            rule="cores",
            needed=least,
            available=kernel.cores,
        )
    yield Check("cores", "ok", f"{counted(kernel.cores, 'core')}, at least {least} needed")


def _window(kernel: Kernel) -> Iterator[Check]:
    needed, size = kernel.window_end, kernel.window_size
    if size is None:
        yield Check("window", "open", f"needs {needed} bytes; no window_size was given")
    else:
        parts = " + ".join(f"{area.nbytes} of {area.name}" for area in kernel.window)
        skipped = f"{kernel.window_offset} skipped + " if kernel.window_offset else ""
        mend = f"It holds {skipped}{parts}, whatever the rounds: register more, or lower M."
        yield fit("window", needed, size, mend)


def _ub(kernel: Kernel) -> Iterator[Check]:
    yield fit("UB", ub_bytes(kernel), kernel.arch.ub_size, "Use a chip with more.")


def fit(memory: str, needed: int, available: int, mend: str) -> Check:
    if needed > available:
        raise BudgetError(
            f"The {memory} is too small: {needed} bytes are needed and {available} are available. "
            f"{mend}",
            rule=memory.lower(),
            memory=memory,
            needed=needed,
            available=available,
        )
    return Check(memory.lower(), "ok", f"{needed} of {available} bytes")


def findings_of(kernel: Kernel) -> Iterator[Finding]:
    """Where a legal design leaves the ground that upstream's kernels cover."""
    operator, count = kernel.operator, kernel.rounds.count
    if operator.computes_first and count > _MOST_PENDING_SETS:
        yield Finding(
            "warning",
            "pending-sets",
            f"A flag holds {_MOST_PENDING_SETS} unconsumed sets, and a cube core may run {count} "
            "rounds ahead of a slow vector core (unconfirmed).",
        )
    if not operator.computes_first and operator.flag(count - 1) >= _FIRST_AVOIDED_FLAG:
        yield Finding(
            "warning",
            "flag-ids",
            f"Ids run up to {operator.flag(count - 1)}; upstream's kernels keep clear of "
            f"{_FIRST_AVOIDED_FLAG} to {SYNC_ALL_FLAG}.",
        )
    if kernel.ranks not in (usual := operator.upstream_ranks):
        later = " (16 in a later revision)" if operator is ALL_GATHER else ""
        yield Finding(
            "warning",
            "ranks",
            f"Upstream's kernel takes {usual.start} to {usual[-1]} ranks{later}, "
            f"not {kernel.ranks}.",
        )
    if not kernel.operands.mx or "float4_e1m2" in (kernel.operands.a.name, kernel.operands.b.name):
        yield Finding("note", "types", "Upstream's kernels take only MX fp8 and MX float4_e2m1fn.")
    if any(kernel.plan(rows).schedule.splits_k for rows in stage_heights(kernel)):
        yield Finding(
            "note", "split-k", "The scheduler splits K; here the core that begins a block ends it."
        )
