"""Reads a table of matmul shapes, however a spreadsheet saved it."""

from __future__ import annotations

import codecs
import csv
import io
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterator
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple, TypeVar

from catlass_py._support.limits import MAX_EXTENT, MAX_TABLE_BYTES, MAX_TABLE_ROWS
from catlass_py._support.validate import whole_number
from catlass_py.device.cube import Operands
from catlass_py.errors import ArgumentError

Value = TypeVar("Value")

_DELIMITERS = ",;\t|"
_HEADER_SEARCH_ROWS = 100
_AXES = ("m", "n", "k")
_COLUMNS = (*_AXES, "name", "dtype", "count")
_NAME_TITLES = ("layer", "op", "名称")
_TOTAL_LABELS = ("total", "totals", "subtotal", "grand total", "合计", "总计", "小计")
_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_GROUPED = re.compile(r"([1-9]\d{0,2}([,. '’_])\d{3}(?:\2\d{3})*)(?:(?!\2)[.,]0+)?", re.ASCII)  # noqa: RUF001
_PLAIN = re.compile(r"(\d+)(?:[.,]0*)?", re.ASCII)
_SCIENTIFIC = re.compile(r"\d(?:[.,]\d+)?[eE]\+?\d{1,2}", re.ASCII)
_LONGEST_NUMBER = 40


class Layer(NamedTuple):
    """One row. `dtype` is None where the table gives none; `repeats` is its `count`."""

    name: str
    shape: tuple[int, int, int]
    dtype: str | None = None
    repeats: int = 1
    row: int = 0


def read_shapes(filename: str) -> list[Layer]:
    """The rows under a header with M, N and K, and perhaps name, dtype and count."""
    try:
        layers = list(itertools.islice(_layers(_decode(_read(filename))), MAX_TABLE_ROWS + 1))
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


def _decode(data: bytes) -> str:
    for encoding in _likely_encodings(data):
        try:
            return data.decode(encoding).rstrip("\0\x1a").replace("\ufeff", "")
        except UnicodeDecodeError:
            continue
    raise ArgumentError("this is not text in UTF-8, UTF-16 or GBK. Save it as CSV in UTF-8.")


def _likely_encodings(data: bytes) -> tuple[str, ...]:
    for mark, encoding in _BOMS:
        if data.startswith(mark):
            return (encoding,)
    if 8 * data.rstrip(b"\0").count(0) > len(data):
        return ("utf-16-be" if data[::2].count(0) > data[1::2].count(0) else "utf-16-le",)
    # A Chinese character is two high bytes, whereas an accented letter mostly stands alone.
    runs = re.findall(rb"[\x80-\xff]+", data[:65536])
    is_chinese = 2 * sum(len(run) > 1 for run in runs) > len(runs)
    return ("utf-8", "gb18030", "cp1252") if is_chinese else ("utf-8", "cp1252", "gb18030")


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


def _find_header(text: str) -> tuple[str, int, list[str]]:
    for delimiter in _DELIMITERS:
        for number, cells in itertools.islice(_rows(text, delimiter), _HEADER_SEARCH_ROWS):
            if set(_titles(cells)) >= set(_AXES):
                return delimiter, number, _titles(cells)
    raise ArgumentError(
        "no row names the columns M, N and K. Put a header such as name,M,N,K above the shapes."
    )


def _find_columns(titles: list[str], row: int) -> dict[str, int]:
    columns: dict[str, int] = {}
    for place, title in enumerate(titles):
        if title in _COLUMNS and columns.setdefault(title, place) != place:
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


def _layers(text: str) -> Iterator[Layer]:
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise ArgumentError(f"line {line} holds a NUL character. Save the table as CSV again.")
    delimiter, header_row, titles = _find_header(text)
    columns = _find_columns(titles, header_row)
    width = max(place for place, title in enumerate(titles) if title) + 1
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
        yield row.as_layer()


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

    def as_layer(self) -> Layer:
        m, n, k = (self._read(axis, self._as_number) for axis in _AXES)
        name = self.cells[self.columns["name"]].strip() if "name" in self.columns else ""
        dtype = self._read("dtype", Operands.of_one_type).type_name if self.text("dtype") else None
        repeats = self._read("count", self._as_number) if self.text("count") else 1
        return Layer(name, (m, n, k), dtype, repeats, self.number)

    def _read(self, title: str, convert: Callable[[str], Value]) -> Value:
        try:
            return convert(self.text(title))
        except ArgumentError as error:
            place = f"row {self.number}, column {_shown(title)}"
            raise ArgumentError(
                f"{place}: {error}", row=self.number, column=_shown(title)
            ) from None

    def _as_number(self, text: str) -> int:
        return whole_number("The number", _whole_number(text, self.delimiter), most=MAX_EXTENT)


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
