"""Tile sizes that fit the chip, around whichever ones the user fixed."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from catlass_py._support.integers import ceil_div, round_up
from catlass_py.device.arch import A2
from catlass_py.device.cube import BLOCK_BYTES, FRACTAL, SCALE_GROUP, SCALING, CubeTile
from catlass_py.scheduler.problem import Problem

LARGEST_SIDE = 256
_DEPTHS = (16, 8, 4, 2, 1)  # In blocks of 32 bytes: a run of 512 bytes loads at full speed.


def side_unit(problem: Problem) -> int:
    """What base_m and base_n are made a multiple of."""
    return max(FRACTAL, _block_elements(problem)) if problem.arch.family == A2 else FRACTAL


def sides_fit(problem: Problem, base_m: int, base_n: int, given: Mapping[str, Any]) -> bool:
    """Whether the sides fit the buffers, at the given depths or else at the least."""
    least = _depths(problem)[-1]
    l0_k = given.get("l0_k", min(least, given.get("l1_k", least)))
    return _fits(problem, CubeTile(base_m, base_n, given.get("l1_k", l0_k), l0_k))


def choose_sides(problem: Problem, given: Mapping[str, Any]) -> tuple[int, int]:
    """The largest useful (base_m, base_n), the longer free side halved until the tile fits."""
    unit = side_unit(problem)
    m, n, _ = (round_up(min(extent, LARGEST_SIDE), unit) for extent in problem.shape)
    m, n = given.get("base_m", m), given.get("base_n", n)
    while not sides_fit(problem, m, n, given):
        m_is_free = "base_m" not in given and m > unit
        n_is_free = "base_n" not in given and n > unit
        if m_is_free and (not n_is_free or m >= n * problem.operands.b_panels):
            m = round_up(ceil_div(m, 2), unit)
        elif n_is_free:
            n = round_up(ceil_div(n, 2), unit)
        else:
            break  # Nothing fits: the capacity check names the buffer.
    return m, n


def choose_tile(problem: Problem, given: Mapping[str, Any]) -> dict[str, Any]:
    """All four tile sizes, each as given or else as large as is useful and fits."""
    m, n = choose_sides(problem, given)
    depths = _depths(problem)

    def deepest(candidates: list[tuple[int, int]]) -> tuple[int, int]:
        fitting = (pair for pair in candidates if _fits(problem, CubeTile(m, n, *pair)))
        return next(fitting, candidates[-1])

    l1_k, l0_k = given.get("l1_k"), given.get("l0_k")
    if l0_k is None:
        _, l0_k = deepest([(l1_k or depth, min(depth, l1_k or depth)) for depth in depths])
    if l1_k is None:
        l1_k, _ = deepest([(max(depth, l0_k), l0_k) for depth in depths])
    return {"base_m": m, "base_n": n, "l1_k": l1_k, "l0_k": l0_k}


def depths_for_steps(problem: Problem, tile: Mapping[str, Any], steps: int) -> dict[str, int]:
    """The tile's depths, made shallower if K would otherwise have fewer steps than that."""
    k = problem.shape[2]
    depths = (tile["l1_k"], *_depths(problem))
    enough = (depth for depth in depths if depth <= tile["l1_k"] and ceil_div(k, depth) >= steps)
    l1_k = next(enough, tile["l1_k"])
    return {"l1_k": l1_k, "l0_k": min(l1_k, tile["l0_k"])}


def _depths(problem: Problem) -> list[int]:
    """The depths to choose from, deepest first. An MX tile holds whole groups of scales."""
    depths = (blocks * _block_elements(problem) for blocks in _DEPTHS)
    return [depth for depth in depths if not (problem.operands.mx and depth % SCALE_GROUP)]


def _block_elements(problem: Problem) -> int:
    return BLOCK_BYTES * 8 // problem.operands.a.bits


def _fits(problem: Problem, tile: CubeTile) -> bool:
    # Capacity alone: a given size that is misaligned must not shrink the others.
    uses = tile.uses(problem.operands, problem.arch, acc_in_ub=problem.acc_in_ub)
    room = {SCALING: problem.epilogue_room}
    return all(use.needed + room.get(use.memory, 0) <= use.available for use in uses)
