"""Reads a table of matmul shapes, however a spreadsheet saved it."""

from __future__ import annotations

import csv
import io
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from decimal import Decimal
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple, TypeAlias, TypeVar

import chardet

from catlass_py._support.limits import MAX_EXTENT, MAX_TABLE_BYTES, MAX_TABLE_ROWS
from catlass_py._support.validate import did_you_mean, warn_unused, whole_number
from catlass_py.cli.reports import tell
from catlass_py.errors import ArgumentError

Value = TypeVar("Value")
Readers: TypeAlias = Mapping[str, Callable[[str], Any]]
"""By a column's title, what reads its cells. It gives None for a cell about something else."""

_DELIMITERS = ",;\t|"
_HEADER_SEARCH_ROWS = 100
_AXES = ("m", "n", "k")
_COLUMNS = (*_AXES, "name", "count")
_NAME_TITLES = ("layer", "op", "名称")
_TOTALS = ("total", "totals", "subtotal", "grand total", "合计", "总计", "小计")
_NO_VALUE = ("", "-", "–", "—", "n/a")
# A table has too little text to tell more of them apart.
_ENCODINGS = (
    "utf-8",
    "utf-8-sig",
    "utf-16",
    "utf-16-le",
    "utf-16-be",
    "utf-32",
    "gb18030",
    "cp1252",
)
_PADDING = "\0\x1a"
_ASCII = bytes(range(128))
_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_GROUPED = re.compile(r"([1-9]\d{0,2}([,. '’_])\d{3}(?:\2\d{3})*)(?:(?!\2)[.,]0+)?", re.ASCII)  # noqa: RUF001
_PLAIN = re.compile(r"(\d+)(?:[.,]0*)?", re.ASCII)
_SCIENTIFIC = re.compile(r"\d(?:[.,]\d+)?[eE]\+?\d{1,2}", re.ASCII)
_LONGEST_NUMBER = 40


class Layer(NamedTuple):
    """One row. `repeats` is its `count`, and `options` holds its other cells that have a value."""

    name: str
    shape: tuple[int, int, int]
    options: Mapping[str, Any] = MappingProxyType({})
    repeats: int = 1
    row: int = 0


def read_shapes(filename: str, readers: Readers, encoding: str | None = None) -> list[Layer]:
    """The rows under a header with M, N and K, and perhaps name, count and the titles of `readers`.

    Every other column is named in a warning.
    """
    try:
        text = _decode(_read(filename), encoding)
        layers = list(itertools.islice(_layers(text, readers), MAX_TABLE_ROWS + 1))
    except ArgumentError as error:
        error.args = (f"{filename}: {error}",)
        raise
    if len(layers) > MAX_TABLE_ROWS:
        raise ArgumentError(
            f"{filename} has more than {MAX_TABLE_ROWS} shapes. Split it.", limit=MAX_TABLE_ROWS
        )
    if not layers:
        raise ArgumentError(f"{filename} has a header but no shapes.")
    return layers


def _read(filename: str) -> bytes:
    with Path(filename).open("rb") as stream:
        data = stream.read(MAX_TABLE_BYTES + 1)
    if data.startswith(_WORKBOOK_SIGNATURES):
        raise ArgumentError("this is a workbook. Save the sheet as CSV.")
    if len(data) > MAX_TABLE_BYTES:
        raise ArgumentError(f"past the limit of {MAX_TABLE_BYTES} bytes.", limit=MAX_TABLE_BYTES)
    return data


def _guess_encoding(data: bytes) -> str:
    sample = data if b"\0" in data.rstrip(_PADDING.encode()) else _without_repeats(data)
    guess = chardet.detect(
        sample,
        include_encodings=_ENCODINGS,
        no_match_encoding="gb18030",
        compat_names=False,
        max_bytes=len(sample.rstrip(_PADDING.encode())) or 1,
    )
    return guess["encoding"] or "utf-8"


def _without_repeats(data: bytes) -> bytes:
    """One line for each text beyond ASCII, since chardet doubts Chinese that repeats itself."""
    lines = (line for line in data.rstrip(_PADDING.encode()).splitlines() if not line.isascii())
    return b"\n".join({line.translate(None, _ASCII): line for line in lines}.values())


def _decode(data: bytes, stated: str | None) -> str:
    encoding = stated or _guess_encoding(data)
    try:
        text = data.decode(encoding)
    except LookupError:
        raise ArgumentError(f"--encoding {stated!r} is unknown. Try utf-8 or gbk.") from None
    except UnicodeError:
        raise ArgumentError(
            f"this is not text in {encoding}. Name its encoding with --encoding, or save it as "
            "CSV in UTF-8."
        ) from None
    # Nearly any bytes pass for this one.
    if not stated and encoding == "cp1252" and not text.isascii():
        tell("taking --encoding cp1252 (Western European; for Chinese, give gbk)")
    return text.rstrip(_PADDING).replace("\ufeff", "")


def _rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each row with the number that a spreadsheet shows for it."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    number = 0
    try:
        for number, cells in enumerate(reader, start=1):
            yield number, cells
    except csv.Error as error:
        raise ArgumentError(f"row {number + 1} is not CSV: {error}.", row=number + 1) from None


def _plain(cell: str) -> str:
    """Without full-width forms, odd spaces or invisible marks."""
    return re.sub("[\u200b-\u200f\u2060]", "", unicodedata.normalize("NFKC", cell)).strip()


def _titles(cells: list[str]) -> list[str]:
    """The header's cells as keys: `M (tokens)` is `m`."""
    return [_plain(cell).lower().partition("(")[0].strip("#*: ") for cell in cells]


# A total must not be priced as a shape, even in a GBK file that was taken for cp1252.
_TOTAL_LABELS = frozenset(_titles([*_TOTALS, *(x.encode("gbk").decode("cp1252") for x in _TOTALS)]))


def _find_header(text: str) -> tuple[str, int, list[str]]:
    for delimiter in _DELIMITERS:
        for number, cells in itertools.islice(_rows(text, delimiter), _HEADER_SEARCH_ROWS):
            if set(_titles(cells)) >= set(_AXES):
                return delimiter, number, cells
    raise ArgumentError(
        "no row names the columns M, N and K. Put a header such as name,M,N,K above the shapes."
    )


def _spelling(title: str) -> str:
    """The same for `layout_b`, `Layout B` and `--layout-b`."""
    return re.sub(r"[\s_-]", "", title.lower())


def _find_columns(titles: list[str], row: int, readers: Readers) -> dict[str, int]:
    options = {_spelling(name): name for name in readers if _spelling(name) not in _COLUMNS}
    columns: dict[str, int] = {}
    for place, given in enumerate(titles):
        title = given if given in _COLUMNS else options.get(_spelling(given))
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


def _layers(text: str, readers: Readers) -> Iterator[Layer]:
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise ArgumentError(f"line {line} holds a NUL character. Save the table as CSV again.")
    delimiter, header_row, header = _find_header(text)
    titles = _titles(header)
    columns = _find_columns(titles, header_row, readers)
    unused = {place for place, title in enumerate(titles) if title}
    width = max(place for place, title in enumerate(titles) if title) + 1
    applied: set[str] = set()
    passed_over: dict[str, _Row] = {}
    for number, cells in itertools.islice(_rows(text, delimiter), header_row, None):
        if not "".join(cells).strip():
            continue
        row = _Row(number, cells + [""] * (len(titles) - len(cells)), columns, delimiter)
        if row.is_remark() or _titles(cells) == titles:
            continue
        if any(map(_plain, cells[len(titles) :])):
            raise ArgumentError(
                f"row {number} has {len(cells)} cells, but the header has {width}. "
                f"Put quotes round a cell that holds {delimiter!r}.",
                row=number,
            )
        layer = row.as_layer(readers)
        applied |= layer.options.keys()
        for title in columns.keys() - {*_COLUMNS, *layer.options}:
            if _has_value(row.text(title)):
                passed_over.setdefault(title, row)
        unused |= {place for place, cell in enumerate(cells) if _has_value(cell)}
        yield layer
    for title, row in sorted(passed_over.items()):
        problem = f"{row.text(title)[:100]!r} is no value of that option."
        if title in applied:
            raise row.refusal(title, f"{problem} Other rows have one: mend it, or leave it empty.")
        warn_unused(f"The column {_plain(header[columns[title]])[:100]!r}", problem)
    for place in sorted(unused - set(columns.values())):
        if title := _plain(header[place]):
            hint = did_you_mean(titles[place], {*_COLUMNS, *readers} - columns.keys())
            warn_unused(f"The column {title[:100]!r}", f"it names no option of this command.{hint}")
        else:
            warn_unused(f"Column {place + 1}", "it has no title.")


def _has_value(cell: str) -> bool:
    return _plain(cell).lower() not in _NO_VALUE


class _Row(NamedTuple):
    number: int
    cells: list[str]
    columns: dict[str, int]
    delimiter: str

    def text(self, title: str) -> str:
        return _plain(self.cells[self.columns[title]]) if title in self.columns else ""

    def is_remark(self) -> bool:
        """A line of totals, one with no shape at all, or words alone in the first cell."""
        first, *rest = map(_plain, self.cells)
        if any(label in _TOTAL_LABELS for label in _titles([first, self.text("name")])):
            return True
        is_prose = not any(rest) and bool(re.search(r"[^\W\d_]{3}", first))
        is_table_line = any(first.count(each) >= 2 for each in _DELIMITERS) and first[-1].isdigit()
        return not is_table_line and (is_prose or not any(map(self.text, _AXES)))

    def as_layer(self, readers: Readers) -> Layer:
        m, n, k = (self._read(axis, self._as_number) for axis in _AXES)
        name = self.cells[self.columns["name"]].strip() if "name" in self.columns else ""
        options = {
            title: value
            for title in self.columns
            if title not in _COLUMNS and _has_value(self.text(title))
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


def read_number(cell: str, delimiter: str = "") -> int:
    """A whole number as a spreadsheet writes it. `delimiter` parts the cells, if that is known."""
    return whole_number("The number", _whole_number(cell, delimiter), most=MAX_EXTENT)


def _whole_number(cell: str, delimiter: str) -> int:
    # Spreadsheets keep a number as text with a leading ' or as ="...".
    text = cell.removeprefix("=").strip("'\"").removeprefix("+")
    if len(text) > _LONGEST_NUMBER:
        raise ArgumentError(f"expected a whole number, got {len(text)} characters.")
    if grouped := _GROUPED.fullmatch(text):
        digits, mark = grouped.groups()
        is_lone_mark = text == digits and digits.count(mark) == 1
        # A comma may be a decimal mark too, unless it parts the cells or the number is not whole.
        may_be_decimal = mark == "." or (mark == "," != delimiter and digits.endswith("000"))
        if is_lone_mark and may_be_decimal:
            raise ArgumentError(
                f"{cell!r} could be {digits.replace(mark, '')} or "
                f"{float(digits.replace(mark, '.')):g}. Write it without the {mark!r}."
            )
        return int(digits.replace(mark, ""))
    if plain := _PLAIN.fullmatch(text):
        return int(plain[1])
    if _SCIENTIFIC.fullmatch(text):
        number = Decimal(text.replace(",", "."))
        if len(number.as_tuple().digits) <= number.adjusted():
            raise ArgumentError(f"{cell!r} may have been rounded. Write all its digits.")
        if number == int(number):
            return int(number)
    raise ArgumentError(f"expected a whole number, got {repr(cell) if cell else 'an empty cell'}.")
