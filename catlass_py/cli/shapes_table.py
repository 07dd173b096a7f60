"""Matmul shapes from a table of them, or from a profile."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple, TypeAlias, TypeVar

from catlass_py._support.limits import MAX_TABLE_BYTES, MAX_TABLE_ROWS
from catlass_py._support.validate import did_you_mean, warn_unused
from catlass_py.cli.profile_rows import NO_SHAPE
from catlass_py.cli.profiles import (
    Profile,
    describe_skipped,
    guesses,
    is_profile,
    read_profile,
    read_profiles,
)
from catlass_py.cli.reports import tell
from catlass_py.cli.tables import (
    DELIMITERS,
    Table,
    as_titles,
    has_value,
    naming,
    plain,
    read_number,
    read_table,
    spelling,
    too_large,
)
from catlass_py.errors import ArgumentError

Value = TypeVar("Value")
Readers: TypeAlias = Mapping[str, Callable[[str], Any]]
"""By a column's title, what reads its cells. It gives None for a cell about something else."""

_AXES = ("m", "n", "k")
_COLUMNS = (*_AXES, "name", "count")
_NAME_TITLES = ("layer", "op", "名称")
_TOTALS = ("total", "totals", "subtotal", "grand total", "合计", "总计", "小计")


class Layer(NamedTuple):
    """One row. `repeats` is its `count`, and `options` holds its other cells that have a value."""

    name: str
    shape: tuple[int, int, int]
    options: Mapping[str, Any] = MappingProxyType({})
    repeats: int = 1
    row: int = 0


def read_shapes(filename: str, readers: Readers, encoding: str | None = None) -> list[Layer]:
    """The rows under a header with M, N and K, and perhaps name, count and the titles of `readers`.

    Every other column is named in a warning. A profile, or a folder of them, gives a row for each
    matmul that it holds.
    """
    if Path(filename).is_dir():
        layers = _profiled(filename, read_profiles([filename], encoding))
    else:
        with naming(filename):
            table = read_table(
                filename, lambda titles: _has_axes(titles) or is_profile(titles), encoding
            )
            if table is None:
                raise ArgumentError(
                    "no row names the columns M, N and K. Put a header such as name,M,N,K above "
                    "the shapes."
                )
            profile = read_profile(table, Path(filename))
            if profile is None:
                layers = list(itertools.islice(_layers(table, readers), MAX_TABLE_ROWS + 1))
        if profile is not None:
            layers = _profiled(filename, profile)
    if len(layers) > MAX_TABLE_ROWS:
        raise ArgumentError(
            f"{filename} has more than {MAX_TABLE_ROWS} shapes. Split it.", limit=MAX_TABLE_ROWS
        )
    if not layers:
        raise ArgumentError(f"{filename} has a header but no shapes.")
    return layers


def _has_axes(titles: list[str]) -> bool:
    return set(titles) >= set(_AXES)


def _profiled(filename: str, profile: Profile) -> list[Layer]:
    """A row for each problem, with how often it ran. A tuner's trials count as one run."""
    layers: dict[object, Layer] = {}
    skipped = profile.skipped.copy()
    for launch in profile.launches:
        if (kernel := launch.kernel) is None:
            skipped[NO_SHAPE] += len(launch.times)
            continue
        options = {name: value for name, value in kernel.problem.items() if value}
        first = Layer(launch.name, kernel.shape, options, 0, launch.row)
        layer = layers.setdefault(key := (kernel.shape, *options.items()), first)
        runs = 1 if kernel.scheduler else layer.repeats + len(launch.times)
        layers[key] = layer._replace(repeats=runs)
    if not layers:
        raise ArgumentError(f"{filename} has no matmul with a shape. {describe_skipped(skipped)}")
    for remark in (describe_skipped(skipped), *guesses(profile.launches)):
        if remark:
            tell(f"{filename}: {remark}")
    return list(layers.values())


# A total must not be priced as a shape, even in a GBK file that was taken for cp1252.
_TOTAL_LABELS = frozenset(
    as_titles([*_TOTALS, *(x.encode("gbk").decode("cp1252") for x in _TOTALS)])
)


def _find_columns(titles: list[str], row: int, readers: Readers) -> dict[str, int]:
    options = {spelling(name): name for name in readers if spelling(name) not in _COLUMNS}
    columns: dict[str, int] = {}
    for place, given in enumerate(titles):
        title = given if given in _COLUMNS else options.get(spelling(given))
        if title and columns.setdefault(title, place) != place:
            raise ArgumentError(
                f"row {row}: columns {columns[title] + 1} and {place + 1} are both called "
                f"{_shown(title)}. Rename one.",
                row=row,
                column=_shown(title),
            )
    for title in _NAME_TITLES:
        if title in titles:
            columns.setdefault("name", titles.index(title))
    return columns


def _shown(title: str) -> str:
    return title.upper() if title in _AXES else title


def _layers(table: Table, readers: Readers) -> Iterator[Layer]:
    _, size, delimiter, header_row, header = table
    if size > MAX_TABLE_BYTES:
        raise too_large(MAX_TABLE_BYTES)
    titles = as_titles(header)
    columns = _find_columns(titles, header_row, readers)
    unused = {place for place, title in enumerate(titles) if title}
    width = max(place for place, title in enumerate(titles) if title) + 1
    applied: set[str] = set()
    passed_over: dict[str, _Row] = {}
    for number, cells in table.rows():
        row = _Row(number, cells + [""] * (len(titles) - len(cells)), columns, delimiter)
        if row.is_remark():
            continue
        if any(map(plain, cells[len(titles) :])):
            raise ArgumentError(
                f"row {number} has {len(cells)} cells, but the header has {width}. "
                f"Put quotes round a cell that holds {delimiter!r}.",
                row=number,
            )
        layer = row.as_layer(readers)
        applied |= layer.options.keys()
        for title in columns.keys() - {*_COLUMNS, *layer.options}:
            if has_value(row.text(title)):
                passed_over.setdefault(title, row)
        unused |= {place for place, cell in enumerate(cells) if has_value(cell)}
        yield layer
    for title, row in sorted(passed_over.items()):
        problem = f"{row.text(title)[:100]!r} is no value of that option."
        if title in applied:
            raise row.refusal(title, f"{problem} Other rows have one: mend it, or leave it empty.")
        warn_unused(f"The column {plain(header[columns[title]])[:100]!r}", problem)
    for place in sorted(unused - set(columns.values())):
        if title := plain(header[place]):
            hint = did_you_mean(titles[place], {*_COLUMNS, *readers} - columns.keys())
            warn_unused(f"The column {title[:100]!r}", f"it names no option of this command.{hint}")
        else:
            warn_unused(f"Column {place + 1}", "it has no title.")


class _Row(NamedTuple):
    number: int
    cells: list[str]
    columns: dict[str, int]
    delimiter: str

    def text(self, title: str) -> str:
        return plain(self.cells[self.columns[title]]) if title in self.columns else ""

    def is_remark(self) -> bool:
        """A line of totals, one with no shape at all, or words alone in the first cell."""
        first, *rest = map(plain, self.cells)
        if any(label in _TOTAL_LABELS for label in as_titles([first, self.text("name")])):
            return True
        is_prose = not any(rest) and bool(re.search(r"[^\W\d_]{3}", first))
        is_table_line = any(first.count(each) >= 2 for each in DELIMITERS) and first[-1].isdigit()
        return not is_table_line and (is_prose or not any(map(self.text, _AXES)))

    def as_layer(self, readers: Readers) -> Layer:
        m, n, k = (self._read(axis, self._as_number) for axis in _AXES)
        name = self.cells[self.columns["name"]].strip() if "name" in self.columns else ""
        options = {
            title: value
            for title in self.columns
            if title not in _COLUMNS and has_value(self.text(title))
            if (value := self._read(title, readers[title])) is not None
        }
        repeats = self._read("count", self._as_number) if self.text("count") else 1
        return Layer(name, (m, n, k), options, repeats, self.number)

    def _read(self, title: str, convert: Callable[[str], Value]) -> Value:
        try:
            return convert(self.text(title))
        except ArgumentError as error:
            raise self.refusal(title, str(error)) from None

    def refusal(self, title: str, problem: str) -> ArgumentError:
        place = f"row {self.number}, column {_shown(title)}"
        return ArgumentError(f"{place}: {problem}", row=self.number, column=_shown(title))

    def _as_number(self, text: str) -> int:
        return read_number(text, self.delimiter)
