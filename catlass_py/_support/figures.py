"""Makes and saves matplotlib figures, for whatever draws one. They need the `plot` extra."""

from __future__ import annotations

import os
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, TypeAlias

from catlass_py._support.extras import require
from catlass_py._support.files import replacing
from catlass_py._support.text import printable
from catlass_py._support.validate import one_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Destination: TypeAlias = str | os.PathLike[str] | None


def picture_format(path: str | os.PathLike[str]) -> str:
    return one_of("picture type", Path(path).suffix, (".png", ".svg", ".pdf"))[1:]


def write_picture(figure: Figure, stream: BinaryIO, kind: str) -> None:
    with warnings.catch_warnings():
        # A name in a script that the font lacks shows as boxes, which says as much.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(stream, format=kind, dpi=110)


def saved(figure: Figure, path: Destination) -> Figure:
    if path is not None:
        kind = picture_format(path)
        with replacing(path) as stream:
            write_picture(figure, stream, kind)
    return figure


def matplotlib(name: str) -> Any:
    return require(f"matplotlib.{name}", extra="plot", feature="Drawing")


def canvas(title: str, height: float) -> tuple[Figure, Any]:
    figure = matplotlib("figure").Figure(figsize=(7.4, height), layout="constrained")
    axes = figure.add_subplot()
    lines = "\n".join(map(printable, title.split("\n")))
    axes.set_title(lines, loc="left", fontsize=11, parse_math=False)
    axes.tick_params(labelsize=8)
    return figure, axes
