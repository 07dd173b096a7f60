"""What `check_compute_fn` measured, as figures, a table and a picture."""

from __future__ import annotations

import html
import io
from typing import Any

import attrs
import numpy as np

from catlass_py._support.extras import require
from catlass_py._support.text import format_table, printable
from catlass_py.device.formats import Array, DType
from catlass_py.errors import Finding
from catlass_py.testing.op_values import spell_row

CYCLE_LANES = 1024
_FIGURES = ("inputs", "tried", "left out", "mean ulp", "max ulp", "off by", "at", "cycles")
_HEADER = ("type", *_FIGURES, "chips")


@attrs.frozen(eq=False, kw_only=True)
class OpResult:
    """One op on one type and one number of inputs."""

    dtype: DType
    tried: int
    left_out: int
    """Inputs at which op and reference differ, but neither is the right answer."""
    exhaustive: bool
    """Whether every value in the domain was tried."""
    inputs: tuple[Array, ...] = attrs.field(repr=False)
    """The values that were judged, in float64: an array for each input."""
    errors: Array = attrs.field(repr=False)
    """The error at each, in ulp of the reference's value; 0 below the absolute floor."""
    worst_abs_error: float
    """The absolute error at `worst_input`. Near zero, a tiny one is many ulp."""
    instructions: tuple[str, ...]
    cycles: int
    """Estimated vector cycles for 1024 lanes."""
    chips: tuple[str, ...]
    """The families that have these instructions on this type."""
    findings: tuple[Finding, ...]
    """Where the chip that was asked for does not give these values."""

    @property
    def max_ulp(self) -> float:
        """The largest error."""
        return float(self.errors.max())

    @property
    def mean_ulp(self) -> float:
        """The mean error."""
        return float(self.errors.mean())

    @property
    def worst_input(self) -> tuple[float, ...]:
        """The inputs with the largest error."""
        return tuple(float(each[self.errors.argmax()]) for each in self.inputs)


@attrs.frozen(eq=False, repr=False)
class OpReport:
    """A passed check of an op: one of `results` for each type and number of inputs."""

    name: str
    results: tuple[OpResult, ...]

    @property
    def max_ulp(self) -> float:
        """The largest error in any result."""
        return max(result.max_ulp for result in self.results)

    @property
    def findings(self) -> tuple[Finding, ...]:
        """Those of all results, each once."""
        return tuple(dict.fromkeys(each for result in self.results for each in result.findings))

    def plot(self) -> Any:
        """A matplotlib figure of error against the first input, with a panel for each result."""
        figures = require("matplotlib.figure", extra="plot", feature="Plotting a report")
        count = len(self.results)
        figure = figures.Figure(figsize=(8, 0.6 + 2.4 * count), layout="constrained")
        figure.suptitle(printable(self.name), parse_math=False)
        for axes, result in zip(
            figure.subplots(count, squeeze=False).flat, self.results, strict=True
        ):
            _draw(axes, result)
        return _showable(figure)

    def __str__(self) -> str:
        table = format_table(_HEADER, self._rows(), right=_FIGURES)
        return "\n".join((self._title(), table, *map(printable, self.findings)))

    __repr__ = __str__

    def _repr_html_(self) -> str:
        def line(tag: str, cells: tuple[str, ...]) -> str:
            return f"<tr>{''.join(f'<{tag}>{html.escape(cell)}</{tag}>' for cell in cells)}</tr>"

        rows = line("th", _HEADER) + "".join(line("td", row) for row in self._rows())
        notes = "".join(f"<p>{html.escape(printable(each))}</p>" for each in self.findings)
        return f"<p>{html.escape(self._title())}</p><table>{rows}</table>{notes}"

    def _title(self) -> str:
        programs = dict.fromkeys(", ".join(result.instructions) for result in self.results)
        return (
            f"{printable(self.name)} passes. Steps: {' | '.join(programs)}. "
            f"Cycles are estimates for {CYCLE_LANES} lanes."
        )

    def _rows(self) -> list[tuple[str, ...]]:
        return [
            (
                str(each.dtype),
                str(len(each.inputs)),
                f"all {each.tried}" if each.exhaustive else str(each.tried),
                str(each.left_out),
                _figure(each.mean_ulp),
                _figure(each.max_ulp),
                f"{each.worst_abs_error:.2g}",
                spell_row(each.worst_input, each.dtype) if each.max_ulp else "-",
                str(each.cycles),
                ", ".join(each.chips),
            )
            for each in self.results
        ]


def _figure(error: float) -> str:
    return f"{error:.2f}" if error < 100 else f"{error:.0f}" if error < 1e6 else f"{error:.1e}"


def _draw(axes: Any, result: OpResult) -> None:
    x, errors = result.inputs[0], result.errors
    # Far out, most ops are exact: leave that stretch off the axis.
    reach = 2 * np.abs(x[np.isfinite(x) & (errors > 0.01)]).max(initial=1)
    shown = np.abs(x) <= reach if result.max_ulp > 0.01 else np.isfinite(x)
    x, errors = x[shown], errors[shown]
    if np.abs(x).max(initial=0) > 100:
        axes.set_xscale("symlog", linthresh=1, linscale=max(1, np.log10(np.abs(x).max()) / 5))
        axes.xaxis.get_major_locator().set_params(numticks=11)
    if result.max_ulp > 20:
        axes.set_yscale("symlog", linthresh=1)
    axes.plot(x, errors, ".", markersize=2, alpha=0.4, rasterized=True)
    worst = f"{_figure(result.max_ulp)} ulp at {spell_row(result.worst_input, result.dtype)}"
    axes.plot(result.worst_input[0], result.max_ulp, "o", color="tab:red", fillstyle="none")
    count = len(result.inputs)
    inputs = f", {count} inputs" if count > 1 else ""
    axes.set_title(f"{result.dtype}{inputs}: worst {worst}", loc="left", fontsize="medium")
    axes.set(xlabel="first input" if count > 1 else "input", ylabel="error (ulp)")
    axes.set_ylim(bottom=0)
    axes.grid(alpha=0.3)


def _showable(figure: Any) -> Any:
    """Let a notebook show the figure, which it does unasked only once pyplot is in use."""

    def as_png() -> bytes:
        image = io.BytesIO()
        figure.savefig(image, format="png")
        return image.getvalue()

    figure._repr_png_ = as_png
    return figure
