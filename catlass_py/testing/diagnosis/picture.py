"""The error map of an output, with the tile grid over it. It needs the `plot` extra."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from catlass_py._support.figures import Destination, canvas, matplotlib, saved
from catlass_py._support.integers import ceil_div
from catlass_py.device.formats import Array
from catlass_py.errors import ArgumentError
from catlass_py.testing.diagnosis.errors import Errors
from catlass_py.testing.diagnosis.grid import Grid
from catlass_py.testing.values import widened

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PIXELS = 400
_MOST_LABELS = 300
_INK = "#222222"
_LABEL = {"facecolor": "white", "linewidth": 0, "pad": 0.6}


def draw_errors(errors: Errors, grid: Grid, title: str, path: Destination) -> Figure:
    """Of a batch, it shows the item with the most wrong elements."""
    sheet = errors.sheet
    if not errors.wrong.size:
        raise ArgumentError("The output is empty, so there is nothing to draw.")
    item = int(errors.wrong.sum((1, 2)).argmax())
    wrong, (items, height, width) = errors.wrong[item], errors.wrong.shape
    sizes = np.zeros(wrong.shape)
    with np.errstate(all="ignore"):
        sizes[wrong] = abs(widened(sheet.actual[item][wrong]) - widened(sheet.golden[item][wrong]))
    finite = sizes[np.isfinite(sizes) & (sizes > 0)]
    most = float(finite.max()) if finite.size else 1.0
    least = min(max(float(finite.min()) if finite.size else 0, most / 1e4), most / 10)
    steps = ceil_div(height, _PIXELS), ceil_div(width, _PIXELS)
    pooled = _pooled(np.nan_to_num(sizes, nan=2 * most, posinf=2 * most), steps)

    about = sheet.name + f", batch item {item}" * (items > 1)
    about += f"; tiles and cores of {grid.title}" * sheet.is_tiled
    figure, axes = canvas(f"{title}\n{about}", float(np.clip(6 * height / width, 2, 6.4)) + 0.9)
    colours = matplotlib("colors")
    shades = colours.LinearSegmentedColormap.from_list("", ["#fee08b", "#f46d43", "#a50026"])
    image = axes.imshow(
        np.ma.masked_equal(pooled, 0),
        cmap=shades.with_extremes(bad="white", over="#4477aa"),
        norm=colours.LogNorm(least, most),
        extent=(0, pooled.shape[1] * steps[1], len(pooled) * steps[0], 0),
        aspect="auto",
        interpolation="nearest",
    )
    label = "|actual − golden| where wrong; blue is NaN or inf"
    figure.colorbar(image, ax=axes, label=label, extend="max", fraction=0.03, pad=0.02)
    if sheet.is_tiled:
        _draw_tiles(axes, grid, item, width / grid.plan.n)
    axes.set(xlim=(0, width), ylim=(height, 0), xlabel="column", ylabel="row")
    return saved(figure, path)


def _pooled(sizes: Array, steps: tuple[int, int]) -> Array:
    """The largest of each cell, so that one wrong element still shows."""
    for axis, step in enumerate(steps):
        sizes = np.maximum.reduceat(sizes, np.arange(0, sizes.shape[axis], step), axis)
    return sizes


def _draw_tiles(axes: Any, grid: Grid, item: int, scale: float) -> None:
    tiles = [half for half in grid.halves(item) if not half.side]
    outlines = []
    for half in tiles:
        left, right = half.cols.start * scale, half.cols.stop * scale
        top, bottom = half.tile_rows.start, half.tile_rows.stop
        outlines.append([(left, top), (right, top), (right, bottom), (left, bottom), (left, top)])
        if len(tiles) <= _MOST_LABELS and scale == 1:
            placing = {"xytext": (2.5, -2.5), "textcoords": "offset points", "va": "top"}
            axes.annotate(
                str(half.core), (left, top), fontsize=7, color=_INK, bbox=_LABEL, **placing
            )
    width = 0.7 if len(tiles) <= _MOST_LABELS else 0.25
    lines = matplotlib("collections").LineCollection(outlines, colors=_INK, linewidths=width)
    axes.add_collection(lines)
