"""Reads a table, however a spreadsheet saved it."""

from __future__ import annotations

import contextlib
import csv
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

import chardet

from catlass_py._support.limits import MAX_EXTENT, MAX_PROFILE_BYTES, MAX_TABLE_BYTES
from catlass_py._support.validate import whole_number
from catlass_py.cli.reports import tell
from catlass_py.errors import ArgumentError

DELIMITERS = ",;\t|"
_HEADER_SEARCH_ROWS = 100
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
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_THOUSANDS = re.compile(r"[ '’_](?=\d{3}\b)")  # noqa: RUF001
_LONE_COMMA = re.compile(r"[1-9]\d{0,2},\d{3}")
_DECIMALS = {
    point: re.compile(rf"(\d+|\d{{1,3}}(\{mark}\d{{3}})+)(\{point}\d*)?(e[+-]?\d\d?)?", re.ASCII)
    for point, mark in (".,", ",.")
}


class Table(NamedTuple):
    """A file's text, with the row that was found to be its header. `size` counts its bytes."""

    text: str
    size: int
    delimiter: str
    header_row: int
    header: list[str]

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Those below the header that are neither empty nor the header again, with numbers."""
        titles = as_titles(self.header)
        for number, cells in itertools.islice(
            _rows(self.text, self.delimiter), self.header_row, None
        ):
            is_header = as_titles(cells[:1]) == titles[:1] and as_titles(cells) == titles
            if "".join(cells).strip() and not is_header:
                yield number, cells


def read_table(
    filename: str | Path, is_header: Callable[[list[str]], object], encoding: str | None
) -> Table | None:
    """The table below the first row whose titles pass `is_header`, if there is one."""
    data = _read(filename)
    text = _decode(data, encoding)
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise ArgumentError(f"line {line} holds a NUL character. Save the table as CSV again.")
    for delimiter in DELIMITERS:
        for number, cells in itertools.islice(_rows(text, delimiter), _HEADER_SEARCH_ROWS):
            if is_header(as_titles(cells)):
                return Table(text, len(data), delimiter, number, cells)
    if len(data) > MAX_TABLE_BYTES:
        raise too_large(MAX_TABLE_BYTES)
    return None


@contextlib.contextmanager
def naming(filename: str | Path) -> Iterator[None]:
    """Puts the file's name in front of a refusal."""
    try:
        yield
    except ArgumentError as error:
        error.args = (f"{filename}: {error}",)
        raise


def too_large(limit: int) -> ArgumentError:
    return ArgumentError(f"past the limit of {limit} bytes.", limit=limit)


def _read(filename: str | Path) -> bytes:
    with Path(filename).open("rb") as stream:
        data = stream.read(MAX_PROFILE_BYTES + 1)
    if data.startswith(_WORKBOOK_SIGNATURES):
        raise ArgumentError("this is a workbook. Save the sheet as CSV.")
    if len(data) > MAX_PROFILE_BYTES:
        raise too_large(MAX_PROFILE_BYTES)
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
    lines = (line[0] for line in _LINE.finditer(text))  # StringIO takes four bytes a character.
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    number = 0
    try:
        for number, cells in enumerate(reader, start=1):
            yield number, cells
    except csv.Error as error:
        raise ArgumentError(f"row {number + 1} is not CSV: {error}.", row=number + 1) from None


def plain(cell: str) -> str:
    """Without full-width forms, odd spaces or invisible marks."""
    if cell.isascii():
        return cell.strip()
    return re.sub("[\u200b-\u200f\u2060]", "", unicodedata.normalize("NFKC", cell)).strip()


def as_titles(cells: list[str]) -> list[str]:
    """The header's cells as keys: `M (tokens)` is `m`."""
    return [plain(cell).lower().partition("(")[0].strip("#*: ") for cell in cells]


def spelling(title: str) -> str:
    """The same for `layout_b`, `Layout B` and `--layout-b`."""
    return re.sub(r"[\s_-]", "", title.lower())


def has_value(cell: str) -> bool:
    return plain(cell).lower() not in _NO_VALUE


def decimal_mark(column: Iterable[str], delimiter: str) -> str:
    """The mark before the fractions in a column. A lone point is one, as profilers write it."""
    doubtful = None
    for cell in map(_bare, column):
        if _LONE_COMMA.fullmatch(cell):
            doubtful = cell
        elif len(marks := [mark for mark in ".," if _DECIMALS[mark].fullmatch(cell)]) == 1:
            return marks[0]
    if doubtful and delimiter != ";":
        raise ArgumentError(
            f"{doubtful!r} could be {doubtful.replace(',', '')} or {doubtful.replace(',', '.')}. "
            "Write it without the ','."
        )
    return "," if doubtful else "."


def read_decimal(cell: str, mark: str) -> float | None:
    """A number that is not negative, with `mark` before its fraction, or else None."""
    text = _bare(cell)
    if len(text) > _LONGEST_NUMBER or not _DECIMALS[mark].fullmatch(text):
        return None
    return float(text.replace("," if mark == "." else ".", "").replace(mark, "."))


def _bare(cell: str) -> str:
    return _THOUSANDS.sub("", _unquoted(plain(cell)).lower())


def _unquoted(cell: str) -> str:
    # Spreadsheets keep a number as text with a leading ' or as ="...".
    return cell.removeprefix("=").strip("'\"").removeprefix("+")


def read_number(cell: str, delimiter: str = "") -> int:
    """A whole number as a spreadsheet writes it. `delimiter` parts the cells, if that is known."""
    return whole_number("The number", _whole_number(cell, delimiter), most=MAX_EXTENT)


def _whole_number(cell: str, delimiter: str) -> int:
    text = _unquoted(cell)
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
    if digits_only := _PLAIN.fullmatch(text):
        return int(digits_only[1])
    if _SCIENTIFIC.fullmatch(text):
        number = Decimal(text.replace(",", "."))
        if len(number.as_tuple().digits) <= number.adjusted():
            raise ArgumentError(f"{cell!r} may have been rounded. Write all its digits.")
        if number == int(number):
            return int(number)
    raise ArgumentError(f"expected a whole number, got {repr(cell) if cell else 'an empty cell'}.")
