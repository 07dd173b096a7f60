"""How upstream's host code picks parameters, widened to every operand type and chip."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from catlass_py._support.integers import ceil_div, round_up
from catlass_py.device.cube import FRACTAL
from catlass_py.scheduler.problem import Problem
from catlass_py.scheduler.tile_choice import LARGEST_SIDE, choose_sides, side_unit, sides_fit

WINDOW_ROWS = 4
"""Grid rows in each window of the snake order but the last, which takes all that remain."""

_M, _N = 0, 1
_SIDES = ("base_m", "base_n")
_MERGE_K_MULTIPLE = 128


def even_size(extent: int, count: int, unit: int = FRACTAL) -> int:
    """The aligned size with which `count` pieces cover `extent`."""
    return round_up(ceil_div(extent, count), unit)


def last_window(rows: int) -> int:
    """The index of the snake order's last window."""
    return max(1, rows // WINDOW_ROWS) - 1


def host_sides(problem: Problem, given: Mapping[str, Any]) -> dict[str, int]:
    """base_m and base_n: the largest that fit, or smaller ones if those leave cores idle."""
    sides = list(choose_sides(problem, given))
    free = [axis for axis in (_M, _N) if _SIDES[axis] not in given]
    if free and problem.count_cells(*sides) < problem.cores:
        trial = _spread(problem, sides) if len(free) == 2 else _spread_one(problem, sides, free[0])
        if all(trial[axis] <= LARGEST_SIDE for axis in free) and sides_fit(
            problem, trial[_M], trial[_N], given
        ):
            sides = trial
    return dict(zip(_SIDES, sides, strict=True))


def _spread_one(problem: Problem, sides: list[int], axis: int) -> list[int]:
    """Cut one axis as finely as the cores allow, given the other's size."""
    count = problem.cores // ceil_div(problem.shape[1 - axis], sides[1 - axis])
    trial = list(sides)
    trial[axis] = even_size(problem.shape[axis], count, side_unit(problem))
    return trial


def _spread(problem: Problem, sides: list[int]) -> list[int]:
    extents, cores, unit = problem.shape[:2], problem.cores, side_unit(problem)
    short = _N if ceil_div(extents[_M], FRACTAL) > ceil_div(extents[_N], FRACTAL) else _M
    sizes, counts = list(sides), [0, 0]
    sizes[short] = even_size(extents[short], ceil_div(extents[short], sides[short]), unit)
    counts[short] = ceil_div(extents[short], sizes[short])
    counts[1 - short] = cores // counts[short]
    sizes = _spread_one(problem, sizes, 1 - short)

    def double(axis: int) -> None:
        counts[axis] *= 2
        counts[1 - axis] = cores // counts[axis]
        for each in (_M, _N):
            sizes[each] = even_size(extents[each], counts[each], unit)
            counts[each] = ceil_div(extents[each], sizes[each])

    while sizes[_N] > 2 * sizes[_M] and counts[_N] < cores // 2:
        double(_N)
    while sizes[_M] >= 2 * sizes[_N] and counts[_M] < cores // 2:
        double(_M)
    return sizes


def host_merge(problem: Problem, base_m: int, base_n: int) -> dict[str, int]:
    """The four `swat` parameters that even out a short last row and column."""
    m, n, k = problem.shape
    if k % _MERGE_K_MULTIPLE:
        return {}
    (m_count, m_main), (n_count, n_main) = _merge_axis(m, base_m), _merge_axis(n, base_n)
    return {
        "m_base_tail_split_cnt": m_count,
        "n_base_tail_split_cnt": n_count,
        "m_tail_main": m_main,
        "n_tail_main": n_main,
    }


def _merge_axis(extent: int, base: int) -> tuple[int, int]:
    cells, edge = ceil_div(extent, base), extent % base
    best_gain, best = 0, (1, 0)
    if cells > 1 and edge:
        least = cells - WINDOW_ROWS * last_window(cells)
        most = min(cells, (base - edge) // FRACTAL)
        for windows, merged in enumerate(range(least, most + 1, WINDOW_ROWS), start=1):
            main = even_size((merged - 1) * base + edge, merged)
            if windows * (base - main) >= best_gain:
                best_gain, best = windows * (base - main), (merged, main)
    return best


def host_tail_split(problem: Problem, base_m: int, base_n: int) -> dict[str, int]:
    """The two `swat` parameters that share the last round's tiles with the idle cores."""
    cuts = [1, 1]
    left = problem.count_cells(base_m, base_n) % problem.cores
    last_height, last_width = (problem.shape[_M] - 1) % base_m, (problem.shape[_N] - 1) % base_n
    turns = (_M, _N) if last_height >= last_width else (_N, _M)
    most = base_m // FRACTAL, base_n // FRACTAL
    growing = left > 0
    while growing:
        growing = False
        for axis in turns:
            if (
                cuts[axis] < most[axis]
                and left * (cuts[axis] + 1) * cuts[1 - axis] <= problem.cores
            ):
                cuts[axis] += 1
                growing = True
    return {"m_tail_tile": cuts[_M], "n_tail_tile": cuts[_N]}


def host_split_k_factor(cells: int, cores: int, k: int, l1_k: int) -> int:
    """Into how many slices `split_k` cuts K."""
    ceiling = 2 if k <= 1024 else 4 if k <= 2048 else 8 if k <= 4096 else 16
    factor = min(max(cores // max(cells, 1), 1), ceiling)
    while cells < cores and factor < ceiling and ceil_div(cells * factor, cores) >= factor:
        factor += 1
    floor = 4 if k > 32768 else 2 if k > 8192 else 1
    return max(1, min(max(factor, floor), ceil_div(k, l1_k)))
