"""The settings that a search tries."""

from __future__ import annotations

import heapq
import itertools
from collections import Counter
from collections.abc import Iterator
from typing import Any

from catlass_py._support.integers import ceil_div, round_up
from catlass_py.scheduler.base import ConfiguredScheduler
from catlass_py.scheduler.host_rules import host_merge, host_tail_split
from catlass_py.scheduler.k_split import SplitKScheduler
from catlass_py.scheduler.problem import Problem
from catlass_py.scheduler.snake import GroupSplitMScheduler, SwatScheduler
from catlass_py.scheduler.swizzle import IdentitySwizzleScheduler
from catlass_py.scheduler.tile_choice import side_unit, sides_fit

Settings = dict[str, Any]

_LARGEST_SIDE = 1024
_SIDES_OF_A_KIND = 10
_DEPTH_BYTES = (256, 512, 1024, 2048)
_SWIZZLE_OFFSETS = (1, 2, 3, 4, 6, 8)
_SPLIT_FACTORS = (2, 3, 4, 6, 8, 12, 16)
_TAIL_CUTS = (1, 2, 3, 4, 8)


def promising_sides(problem: Problem, given: Settings) -> list[Settings]:
    """Tile sides that fit, picked by the vendor's formula from all that are aligned."""
    unit, (_, n, _) = side_unit(problem), problem.shape
    operands, arch, shapes = problem.operands, problem.arch, problem.group_shapes

    def sizes(name: str, extent: int) -> list[int]:
        largest = min(round_up(max(extent, 1), unit), _LARGEST_SIDE)
        return [given[name]] if name in given else list(range(unit, largest + 1, unit))

    heights, widths = sizes("base_m", max(problem.row_counts, default=0)), sizes("base_n", n)
    cycles, cells = {}, {}  # For one tile and one element of K.
    for height in heights:
        grid_rows = Counter[int]()
        for rows, own_n, _ in shapes:
            grid_rows[own_n] += ceil_div(rows, height)
        for width in widths:
            if not sides_fit(problem, height, width, given):
                break
            columns = width * operands.b_panels
            cells[height, width] = sum(count * ceil_div(x, width) for x, count in grid_rows.items())
            cycles[height, width] = max(
                height * columns / operands.macs_per_cycle(arch),
                operands.a.nbytes(height + columns) / arch.l2_read_rate,
            )

    def in_rounds(sides: tuple[int, int]) -> tuple[float, int]:
        return ceil_div(cells[sides], problem.cores) * cycles[sides], cells[sides]

    def evenly_shared(sides: tuple[int, int]) -> tuple[float, int]:
        return cells[sides] * cycles[sides], cells[sides]

    # The formula knows nothing of L2 lines, which favour powers of two, or of shared tiles.
    round_sides = [
        (height, width)
        for height, width in cells
        if (height.bit_count() == 1 or height == heights[-1])
        and (width.bit_count() == 1 or width == widths[-1])
    ]
    chosen = itertools.chain(
        heapq.nsmallest(_SIDES_OF_A_KIND, round_sides, key=in_rounds),
        heapq.nsmallest(_SIDES_OF_A_KIND // 2, round_sides, key=evenly_shared),
        heapq.nsmallest(_SIDES_OF_A_KIND, cells, key=in_rounds),
    )
    return [{"base_m": height, "base_n": width} for height, width in dict.fromkeys(chosen)]


def usual_settings(scheduler: ConfiguredScheduler, problem: Problem, sides: Settings) -> Settings:
    """The sides, with the tail policy that the host would give them."""
    if issubclass(scheduler.cls, SwatScheduler) and not problem.is_grouped:
        return sides | _merge(scheduler, problem, sides) | host_tail_split(problem, **sides)
    return sides


def _merge(scheduler: ConfiguredScheduler, problem: Problem, sides: Settings) -> Settings:
    """The host's merge, on the axes where the user has not turned merging off."""
    off = [axis for axis in "mn" if (f"{axis}_base_tail_split_cnt", 1) in scheduler.settings]
    return host_merge(problem, **sides) | {f"{axis}_tail_main": 0 for axis in off}


def variations(
    scheduler: ConfiguredScheduler, problem: Problem, sides: Settings
) -> Iterator[Settings]:
    """The sides with other orders, tail policies and splits."""
    cls, cells = scheduler.cls, problem.count_cells(**sides)
    if issubclass(cls, SwatScheduler) and not problem.is_grouped:
        for merge in ({}, _merge(scheduler, problem, sides)):
            for m_cuts, n_cuts in itertools.product(_TAIL_CUTS, repeat=2):
                if m_cuts * n_cuts <= problem.cores // (cells % problem.cores or problem.cores):
                    yield sides | merge | {"m_tail_tile": m_cuts, "n_tail_tile": n_cuts}
    elif issubclass(cls, GroupSplitMScheduler):
        yield sides | {"split_last_group": False}
    elif issubclass(cls, SplitKScheduler):
        for factor in (*_SPLIT_FACTORS, problem.cores // max(cells, 1)):
            if factor > 1 and cells < 4 * problem.cores:
                yield sides | {"split_k_factor": factor}
    elif issubclass(cls.Params, IdentitySwizzleScheduler.Params):
        for offset, direction in itertools.product(_SWIZZLE_OFFSETS, (0, 1)):
            yield sides | {"swizzle_offset": offset, "swizzle_direction": direction}


def other_depths(problem: Problem, settings: Settings) -> Iterator[Settings]:
    """The settings with other L1 steps, and the L0 step left to follow."""
    rest = {name: value for name, value in settings.items() if name != "l0_k"}
    for nbytes in _DEPTH_BYTES:
        depth = nbytes * 8 // problem.operands.a.bits
        if depth < 2 * problem.shape[2]:
            yield rest | {"l1_k": depth}
