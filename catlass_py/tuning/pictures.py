"""Pictures of schedules and estimates. They need the `plot` extra."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from catlass_py._support.figures import Destination, canvas, matplotlib, saved
from catlass_py._support.text import counted, printable
from catlass_py.cost.demand import Tiles
from catlass_py.cost.estimate import Estimate, timeline_of
from catlass_py.cost.timing import TILE_BOUNDS
from catlass_py.device.formats import Array
from catlass_py.errors import ArgumentError
from catlass_py.scheduler.schedule import CORE, Schedule
from catlass_py.tuning.report import settings_text, tile_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure


# Told apart with any common colour blindness.
_COLOURS = {
    "launch": "#bbbbbb",
    "cube": "#4477aa",
    "load": "#ccbb44",
    "memory": "#ee6677",
    "write": "#66ccee",
    "dequant": "#ee7733",
    "epilogue": "#228833",
    "reduction": "#aa3377",
}
_INK = "#222222"
_MOST_LABELS = 300
_MOST_OUTLINES = 3000
_LABEL_WIDTH = 42


def plot_tile_map(source: Estimate | Schedule, path: Destination = None) -> Figure:
    """The output's tiles, coloured and numbered by core, with a line in the order of dealing.

    Tiles that share a cell by splitting K stand side by side in it. Like the other pictures, this
    gives a matplotlib figure, and saves it if `path` names a .png, .svg or .pdf file.
    """
    schedule = source.schedule if isinstance(source, Estimate) else source
    if not isinstance(schedule, Schedule):
        raise ArgumentError(f"Expected an Estimate or a Schedule, got {type(source).__name__}.")
    if schedule.shapes is not None:
        raise ArgumentError("A tile map shows one output: pass schedule.of_problem(index).")
    (m, n, k), tiles = schedule.shape, Tiles(*schedule.table.T)
    top = tiles.m_offset + np.cumsum([0, *(schedule.groups or ())])[tiles.group]
    left = tiles.n_offset + tiles.n * (tiles.k_offset / max(k, 1))
    width = tiles.n * (tiles.k / k if k else 1)

    inches = 6.4, float(np.clip(6.4 * m / max(n, 1), 1.5, 6.4))
    facts = f"{counted(schedule.tile_count, 'tile')} on {counted(schedule.cores, 'core')}"
    figure, axes = canvas(f"{schedule.name}, {m}×{n}×{k}: {facts}", inches[1] + 0.7)
    palette = _core_palette(schedule.cores)
    _add_boxes(axes, left, top, width, tiles.m, palette(tiles.core))
    for boundary in np.cumsum(schedule.groups or ())[:_MOST_LABELS]:
        axes.axhline(boundary, color=_INK, linewidth=1.2)
    if 0 < len(top) <= _MOST_OUTLINES:
        _draw_path(axes, left + width / 2, top + tiles.m / 2, tiles.core)
    points = 72 * np.minimum(width * inches[0] / max(n, 1), tiles.m * inches[1] / max(m, 1))
    if len(top) <= _MOST_LABELS:
        for index in np.flatnonzero(points >= 11):
            corner, size = (left[index], top[index]), min(8, points[index] / 3 + 1)
            placing = {"xytext": (1.5, -1.5), "textcoords": "offset points", "va": "top"}
            axes.annotate(str(tiles.core[index]), corner, fontsize=size, color=_INK, **placing)
    key = matplotlib("cm").ScalarMappable(cmap=palette)
    key.set_clim(-0.5, schedule.cores - 0.5)
    figure.colorbar(key, ax=axes, label="core", ticks=_whole_ticks(), fraction=0.03, pad=0.02)
    axes.set(xlim=(0, max(n, 1)), ylim=(max(m, 1), 0), xlabel="N", ylabel="M")
    axes.xaxis.set_major_locator(_tile_ticks(n, schedule.cube_tile.n))
    axes.yaxis.set_major_locator(_tile_ticks(m, schedule.cube_tile.m))
    return saved(figure, path)


def plot_timeline(estimate: Estimate, path: Destination = None) -> Figure:
    """Each core's tiles over time, coloured by what limits them, with the epilogue beneath."""
    timeline, cores = timeline_of(estimate), estimate.schedule.cores
    title = f"{estimate.name}: {estimate.time_us:.1f} µs estimated, bound by {estimate.bound}"
    title += " (assumed figures)" if estimate.arch.assumed else ""
    figure, axes = canvas(title, float(np.clip(1.4 + 0.12 * cores, 2.4, 9)))
    core, every_core = estimate.schedule.table[:, CORE], np.arange(cores)
    has_epilogue = timeline.epilogue_end > timeline.epilogue_start
    share = 0.55 if has_epilogue.any() or timeline.reduction or timeline.later_us else 0.84

    def bars(name: str, rows: Array, start: Any, end: Any, *, beneath: bool = False) -> None:
        if len(rows):
            top, height = (share, 0.84 - share) if beneath else (0, share)
            boxes = _add_boxes(axes, start, rows - 0.42 + top, end - start, height, _COLOURS[name])
            boxes.set_label(name)

    bars("launch", every_core, 0, timeline.launch_us)
    for index, name in enumerate(TILE_BOUNDS):
        chosen = timeline.bound == index
        bars(name, core[chosen], timeline.start[chosen], timeline.end[chosen])
    epilogue = timeline.epilogue_start[has_epilogue], timeline.epilogue_end[has_epilogue]
    bars("epilogue", core[has_epilogue], *epilogue, beneath=True)
    if timeline.later_us:
        bars("epilogue", every_core, timeline.first_pass_us, timeline.time_us, beneath=True)
    if timeline.reduction:
        bars("reduction", every_core, *timeline.reduction, beneath=True)
    axes.set(xlim=(0, timeline.time_us * 1.01), ylim=(cores - 0.4, -0.6), xlabel="µs")
    axes.set_ylabel("core")
    axes.yaxis.set_major_locator(_whole_ticks())
    _add_legend(figure)
    return saved(figure, path)


def plot_comparison(estimates: Iterable[Estimate], path: Destination = None) -> Figure:
    """A bar for each estimate, cut into what its last core waits for."""
    shown = list(estimates) if isinstance(estimates, Iterable) else []
    if not shown or not all(isinstance(each, Estimate) for each in shown):
        raise ArgumentError("Expected a list of estimates, as compare and tune return.")
    m, n, k = shown[0]._workload.shape
    problem = shown[0]._workload.problem
    title = f"{m}×{n}×{k}, {problem.operands.type_name}, {problem.arch.caption}"
    figure, axes = canvas(title, min(1.4 + 0.5 * len(shown), 40))
    places, left = np.arange(len(shown)), np.zeros(len(shown))
    for name, colour in _COLOURS.items():
        times = np.array([each.breakdown[name] for each in shown])
        if times.any():
            axes.barh(places, times, 0.66, left, color=colour, label=name)
        left += times
    low, high = np.array([each.range_us for each in shown]).T
    axes.hlines(places, low, high, color=_INK, linewidth=1, label="likely range")
    for place, each in enumerate(shown):
        placing = {"xytext": (3, 0), "textcoords": "offset points", "va": "center"}
        axes.annotate(f"{each.time_us:.1f}", (high[place], place), fontsize=8, **placing)
    axes.set_yticks(places, map(_bar_label, shown), parse_math=False)
    axes.set(xlim=(0, high.max() * 1.12), ylim=(len(shown) - 0.5, -0.5), xlabel="estimated µs")
    axes.spines[["top", "right"]].set_visible(False)
    _add_legend(figure)
    return saved(figure, path)


def _add_boxes(axes: Any, left: Any, top: Any, width: Any, height: Any, colours: Any) -> Any:
    left, top, right, bottom = np.broadcast_arrays(left, top, left + width, top + height)
    corners = np.array([(left, top), (right, top), (right, bottom), (left, bottom)])
    is_dense = len(left) > _MOST_OUTLINES
    boxes = matplotlib("collections").PolyCollection(
        corners.transpose(2, 0, 1),
        facecolors=colours,
        edgecolors="white",
        linewidths=0 if is_dense else 0.6,
        antialiaseds=not is_dense,
        rasterized=is_dense,
    )
    return axes.add_collection(boxes)


def _core_palette(cores: int) -> Any:
    """Pale, so that numbers and the path stay legible on it."""
    hues = matplotlib("colors").hsv_to_rgb(
        [(0.8 * core / cores, 0.42, 0.96) for core in range(cores)]
    )
    return matplotlib("colors").ListedColormap(hues)


def _draw_path(axes: Any, x: Array, y: Array, core: Array) -> None:
    """Through the first tile of every core, then the second, and so on."""
    turn = np.arange(len(core)) - np.searchsorted(core, core)
    order = np.lexsort((core, turn))
    width = 1.0 if len(core) <= _MOST_LABELS else 0.4
    axes.plot(x[order], y[order], color=_INK, linewidth=width, alpha=0.6)
    for end, marker in ((order[0], "o"), (order[-1], "s")):
        axes.plot(x[end], y[end], marker, color=_INK, markersize=5)


def _whole_ticks() -> Any:
    return matplotlib("ticker").MaxNLocator(integer=True, min_n_ticks=1, steps=(1, 2, 4, 8, 10))


def _tile_ticks(extent: int, side: int) -> Any:
    return matplotlib("ticker").MultipleLocator(side * (extent // (8 * side + 1) + 1))


def _add_legend(figure: Figure) -> None:
    figure.legend(loc="outside lower center", ncols=len(_COLOURS), frameon=False, fontsize=8)


def _bar_label(estimate: Estimate) -> str:
    settings = textwrap.wrap(settings_text(estimate), _LABEL_WIDTH, max_lines=2, placeholder=" …")
    title = f"{estimate.name[:_LABEL_WIDTH]} {tile_text(estimate)}"
    return "\n".join(map(printable, [title, *settings]))
