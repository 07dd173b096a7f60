"""The result of a diagnosis, in words."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import attrs
import numpy as np

from catlass_py._support.text import counted
from catlass_py.device.formats import Array
from catlass_py.testing.diagnosis.causes import UNKNOWN, cause_of
from catlass_py.testing.diagnosis.errors import Errors
from catlass_py.testing.diagnosis.grid import Grid, Half, Patch
from catlass_py.testing.diagnosis.picture import draw_errors
from catlass_py.testing.diagnosis.search import Account, Search
from catlass_py.testing.values import spell

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_LISTED = 4


@attrs.frozen(eq=False, repr=False)
class Diagnosis:
    """What `diagnose` found. Print it to read it."""

    cause: str | None
    """None for a correct dump. `unknown` unless one cause, and no other, gives the wrong values."""
    candidates: tuple[str, ...]
    """Each cause that reproduces all of the wrong values or some."""
    wrong: int
    """How many elements are wrong."""
    _text: str
    _errors: Errors
    _grid: Grid

    def plot(self, path: str | os.PathLike[str] | None = None) -> Figure:
        """The error map with the tile grid over it, for the output with the most wrong elements.

        It gives a matplotlib figure, and saves it if `path` names a .png, .svg or .pdf file.
        """
        return draw_errors(self._errors, self._grid, self._text.partition("\n")[0], path)

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return f"<Diagnosis: {self.cause or 'correct'}>"


def diagnosis_of(errors: Sequence[Errors], searches: Sequence[Search]) -> Diagnosis:
    """The first search leads. Any other is on a grid that suits the errors as well."""
    search, total = searches[0], sum(each.wrong.size for each in errors)
    wrong = sum(patch.count for patch in search.patches)
    worst = max(errors, key=lambda each: np.count_nonzero(each.wrong))
    if not wrong:
        standard = "rounding" if worst.floor is None else "the vendor's tolerance"
        text = f"The dump is correct: {counted(total, 'element')}, all within {standard}."
        return Diagnosis(None, (), 0, text, worst, search.grid)
    cause = cause_of(search)
    lines = [f"{cause}: {wrong} of {total} elements are wrong."]
    names_outputs = len({each.sheet.output for each in errors}) > 1
    for account in search.accounts[:_MOST_LISTED]:
        lines += _account_lines(account, cause, search.grid, names_outputs)
    if (more := len(search.accounts) - _MOST_LISTED) > 0:
        lines.append(f"There are {more} more such findings.")
    if count := sum(patch.count for patch in search.unexplained):
        share = "them" if count == wrong else f"{count} of them"
        lines.append(
            f"No hypothesis reproduces {share}."
            if cause == UNKNOWN
            else f"Not replayed: {share}, in an output that gathers many rows."
        )
    for each in errors:
        if each.wrong.any():
            title = f"Where {each.sheet.name} is wrong:" if names_outputs else "Where:"
            lines += [title, *(f"  {line}" for line in _pattern(each, searches))]
    causes = sorted({fault.cause for account in search.accounts for fault in account.faults})
    candidates = (cause,) if cause != UNKNOWN else tuple(causes)
    return Diagnosis(cause, candidates, wrong, "\n".join(lines), worst, search.grid)


def _account_lines(account: Account, cause: str, grid: Grid, names_outputs: bool) -> Iterator[str]:
    faults = [fault for fault in account.faults if fault.cause == cause] or account.faults
    if len(faults) > 1:
        yield "These give the same values, so the dump cannot tell them apart:"
    for fault in faults:
        yield f"{'  ' * (len(faults) > 1)}{f'{fault.cause}: ' * (fault.cause != cause)}{fault}"
    halves = [(patch.item, half) for patch, fit in account.fits.items() for half in fit.halves]
    outputs = ", ".join(dict.fromkeys(patch.errors.sheet.name for patch in account.fits))
    places = [outputs] * (names_outputs or not halves) + [_tiles(halves, grid)] * bool(halves)
    yield f"  in {', in '.join(places)}"


def _tiles(halves: Iterable[tuple[int, Half]], grid: Grid) -> str:
    tiles = list(dict.fromkeys((at, x.tile_rows, x.cols, x.core) for at, x in halves))
    listed = [
        f"[{f'{item}, ' * bool(grid.plan.batch)}{rows.start}:{rows.stop}, {cols.start}:{cols.stop}]"
        f" of core {core}"
        for item, rows, cols, core in tiles[:_MOST_LISTED]
    ]
    more = f" and {len(tiles) - _MOST_LISTED} more" * (len(tiles) > _MOST_LISTED)
    return f"{counted(len(tiles), 'tile')}: {', '.join(listed)}{more}"


def _pattern(errors: Errors, searches: Sequence[Search]) -> Iterator[str]:
    wrong, sheet = errors.wrong, errors.sheet
    first = np.unravel_index(wrong.argmax(), wrong.shape)
    got, wanted = (spell(float(x[first]), x.dtype) for x in (sheet.actual, sheet.golden))
    place = tuple(map(int, first))[len(wrong) == 1 :]
    yield f"first at {place}: {got}, expected {wanted}"
    for name, axes in (("batch items", (1, 2)), ("rows", (0, 2)), ("columns", (0, 1))):
        if len(marks := np.asarray(wrong.any(axes))) > 1:
            yield f"{name}: {_runs(marks)} of {len(marks)}"
    if sheet.is_tiled and (groups := searches[0].grid.schedule.groups):
        parts = np.split(wrong.any((0, 2)), np.cumsum(groups))[:-1]
        yield f"groups: {_runs(np.array([part.any() for part in parts]))} of {len(groups)}"
    for search in searches if sheet.is_tiled else ():
        yield _owners([x for x in search.patches if x.errors is errors], search.grid)


def _owners(patches: Sequence[Patch], grid: Grid) -> str:
    """The tiles, the cores and the vector cores that the patches belong to."""
    by_core: defaultdict[int, set[tuple[int, range, range]]] = defaultdict(set)
    sides = set()
    for patch in patches:
        for half in patch.halves:
            by_core[half.core].add((patch.item, half.tile_rows, half.cols))
            sides.add(half.side)
    items = range(len(patches[0].errors.wrong))
    every = [half.core for item in items for half in grid.halves(item) if not half.side]
    count, cores = sum(map(len, by_core.values())), np.isin(range(grid.schedule.cores), [*by_core])
    text = f"under {grid.title}: {count} of {counted(len(every), 'tile')}"
    text += f", on core{'s' * (len(by_core) > 1)} {_runs(cores)}" * bool(by_core)
    if len(by_core) < count < len(every) and count == sum(core in by_core for core in every):
        text += ", which got no tile right"
    return text + (f", only in the half of vector core {sides.pop()}" if len(sides) == 1 else "")


def _runs(marks: Array) -> str:
    """The marked numbers, as slices."""
    edges = np.flatnonzero(np.diff(marks, prepend=False, append=False)).reshape(-1, 2).tolist()
    runs = [f"{start}:{stop}" if stop - start > 1 else f"{start}" for start, stop in edges]
    more = f" and {len(runs) - _MOST_LISTED} more runs" * (len(runs) > _MOST_LISTED)
    return ", ".join(runs[:_MOST_LISTED]) + more
