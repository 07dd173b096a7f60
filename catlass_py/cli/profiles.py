"""Reads the files and folders of `mstuner_catlass`, `msprof` and PyTorch's profiler."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from catlass_py._support.text import counted
from catlass_py.cli.profile_rows import (
    UNKNOWN_GROUPS,
    Cells,
    Described,
    Unusable,
    op_row,
    summary_row,
    tuner_row,
)
from catlass_py.cli.tables import (
    Table,
    as_titles,
    decimal_mark,
    has_value,
    naming,
    plain,
    read_decimal,
    read_table,
    spelling,
)
from catlass_py.errors import ArgumentError
from catlass_py.tuning.kernels import Kernel

_SYNONYMS = {
    "taskduration": "duration",
    "opname": "name",
    "optype": "type",
    "tasktype": "core",
    "acceleratorcore": "core",
    "blockdim": "blocks",
    "blocknum": "blocks",
}
_TENSORS = tuple(
    side + what for side in ("input", "output") for what in ("shapes", "datatypes", "formats")
)
_MICROSECONDS = {"": 1.0, "us": 1.0, "μs": 1.0, "ns": 1e-3, "ms": 1e3, "s": 1e6}
_FILE_NAME = re.compile(r"(opbasicinfo|op_summary|kernel_details).*\.csv", re.IGNORECASE)
_GROUPING_POINT = re.compile(r"(?<=\d)\.(?=\d{3}\b)")
_VECTOR_BOUND = 0.5
"""From this share of its time in the vector cores' arithmetic, an epilogue is no detail."""


class _Kind(NamedTuple):
    """A file is of this kind if it has the `marks`. Rows that agree in `columns` are one kernel."""

    marks: set[str]
    columns: tuple[str, ...]
    describe: Callable[[Cells], Described]


_TUNER = _Kind(
    {"duration", "description", "operation", *"mnk"},
    ("description", *"mnk", "a", "groupcount"),
    tuner_row,
)
_SUMMARY = _Kind(
    {"duration", "type", "core"}, ("type", "core", "blocks", "hf32eligible", *_TENSORS), summary_row
)
_OP = _Kind(
    {"duration", "name", "type", "blocks"},
    ("name", "type", "blocks", "currentfreq", "ratedfreq"),
    op_row,
)
_KINDS = (_TUNER, _SUMMARY, _SUMMARY._replace(marks={"duration", "type", "inputshapes"}), _OP)


class Launch(NamedTuple):
    """The rows of one file that describe one kernel. A time is None where none was measured."""

    name: str
    kernel: Kernel | None
    flaw: str
    blocks: int | None
    has_vector_cores: bool
    times: tuple[float | None, ...]
    path: Path
    row: int


class Profile(NamedTuple):
    """`skipped` counts the other rows, by reason."""

    launches: list[Launch]
    skipped: Counter[str]


def guesses(launches: Sequence[Launch]) -> Iterator[str]:
    """What has to be assumed of their problems."""
    kernels = [launch.kernel for launch in launches if launch.kernel]
    for operand in "ab":
        if any(getattr(kernel, f"layout_{operand}") is None for kernel in kernels):
            yield (
                f"Where the shapes do not show the layout of {operand.upper()}, as when it is "
                f"square, --layout-{operand} gives it."
            )
    if any(launch.flaw == UNKNOWN_GROUPS for launch in launches):
        yield "The sizes of groups are not recorded, so they are taken to be equal."


def describe_skipped(skipped: Counter[str]) -> str:
    reasons = "; ".join(f"{why} ({count})" for why, count in skipped.most_common())
    return f"Left out {counted(skipped.total(), 'row')}: {reasons}." if skipped else ""


def find_files(path: str) -> list[Path]:
    """The file, or the profiles in the folder: those with the vendor's names, or else its CSVs."""
    if not Path(path).is_dir():
        return [Path(path)]
    # macOS leaves a `._` twin beside each file that it archives.
    files = sorted(each for each in Path(path).rglob("[!.]*.[cC][sS][vV]") if each.is_file())
    named = [each for each in files if _FILE_NAME.fullmatch(each.name)]
    if found := named or [each for each in files if each.parent == Path(path)]:
        return found
    raise ArgumentError(f"{path} holds no OpBasicInfo, op_summary or kernel_details file.")


def read_profiles(paths: Iterable[str], encoding: str | None) -> Profile:
    """All that the files and folders hold. A profile that was exported twice counts once."""
    whole, seen = Profile([], Counter()), set()
    for path in (each for given in paths for each in find_files(given)):
        with naming(path):
            table = read_table(
                path, lambda titles: is_profile(titles) or _is_by_core(titles), encoding
            )
            if table and _is_by_core(as_titles(table.header)):
                continue
            if not (profile := table and read_profile(table, path)):
                raise ArgumentError(
                    "no row is the header of a profile. mstuner_catlass's needs task_duration, "
                    "operation, description, m, n and k; op_summary's and kernel_details' need "
                    "Duration, Type and Input Shapes; OpBasicInfo's needs Op Name, Op Type, "
                    "Task Duration and Block Dim."
                )
        content = frozenset(
            (launch.kernel or path.resolve(), launch.times) for launch in profile.launches
        )
        if content and content in seen:
            rows = sum(len(launch.times) for launch in profile.launches) + profile.skipped.total()
            whole.skipped["another file has the same launches"] += rows
            continue
        seen.add(content)
        whole.launches.extend(profile.launches)
        whole.skipped.update(profile.skipped)
    return whole


def is_profile(titles: list[str]) -> bool:
    return _kind_of(titles) is not None


def _is_by_core(titles: list[str]) -> bool:
    return {"blockid", "subblockid"} <= set(_keys(titles))


def _keys(titles: list[str]) -> list[str]:
    return [_SYNONYMS.get(key, key) for key in map(spelling, titles)]


def _kind_of(titles: list[str]) -> _Kind | None:
    keys = set(_keys(titles))
    # Any other table with M, N and K is a user's own list of shapes.
    kinds = [_TUNER] if keys >= set("mnk") else _KINDS
    return next((kind for kind in kinds if kind.marks <= keys), None)


def _places(table: Table, wanted: Iterable[str]) -> dict[str, int]:
    keys = _keys(as_titles(table.header))
    for key in wanted:
        if keys.count(key) > 1:
            title = plain(table.header[keys.index(key)])
            raise ArgumentError(f"row {table.header_row}: two columns mean {title}. Rename one.")
    return {key: keys.index(key) for key in wanted if key in keys}


def read_profile(table: Table, path: Path) -> Profile | None:
    """None if the table is no profile."""
    if (kind := _kind_of(as_titles(table.header))) is None:
        return None
    places = _places(table, ("duration", *kind.columns))
    needed, timed = max(places.values()) + 1, places.pop("duration")
    # The tuner may add a cell that its header does not name.
    width = len(table.header) + (kind is _TUNER)
    alike: dict[tuple[str, ...], tuple[int, list[str]]] = {}
    skipped: Counter[str] = Counter()
    for number, cells in table.rows():
        if kind is _TUNER and len(cells) == places.get("groupcount"):
            cells.append("")
        if len(cells) < needed:
            skipped["the row is cut short"] += 1
        elif any(map(plain, cells[width:])):
            skipped["the row has more cells than the header"] += 1
        else:
            key = tuple(cells[place] for place in places.values())
            alike.setdefault(key, (number, []))[1].append(cells[timed])
    mark = decimal_mark((cell for _, column in alike.values() for cell in column), table.delimiter)
    unit, launches = _unit(table.header[timed]), []
    for key, (row, column) in alike.items():
        texts = (_GROUPING_POINT.sub("", x) if mark == "," else x for x in map(plain, key))
        named = zip(places, texts, strict=True)
        try:
            described = kind.describe({title: cell for title, cell in named if _is_given(cell)})
        except Unusable as reason:
            skipped[str(reason)] += len(column)
            continue
        times = tuple((read_decimal(cell, mark) or 0) * unit or None for cell in column)
        launches.append(Launch(*described, times, path, row))
    return Profile(launches, skipped)


def _is_given(cell: str) -> bool:
    return has_value(cell.strip('"')) and cell.lower() != "na"


def _unit(title: str) -> float:
    unit = plain(title).lower().partition("(")[2].partition(")")[0].strip()
    if unit not in _MICROSECONDS:
        raise ArgumentError(f"the column {plain(title)[:100]!r} is in no unit of time. Use us.")
    return _MICROSECONDS[unit]


class Pipes(NamedTuple):
    """From `PipeUtilization`: the longest time that any core multiplies, if it is recorded."""

    cube_us: float | None
    is_vector_bound: bool


def pipes_of(launch: Launch, encoding: str | None) -> Pipes:
    """What `msprof op` wrote beside the launch's file."""
    name = re.sub("OpBasicInfo", "PipeUtilization", launch.path.name, flags=re.IGNORECASE)
    path = launch.path.with_name(name)
    if path == launch.path or not path.is_file():
        # The two files' timestamps can differ.
        others = list(launch.path.parent.glob("PipeUtilization*.csv"))
        if len(others) != 1:
            return Pipes(None, False)
        [path] = others
    with naming(path):
        if (table := read_table(path, _is_by_core, encoding)) is None:
            return Pipes(None, False)
        rows, most = [cells for _, cells in table.rows()], {}
        for key, place in _places(table, ("aiccubetime", "aivvecratio")).items():
            column = [cells[place] for cells in rows if place < len(cells)]
            mark = decimal_mark(column, table.delimiter)
            most[key] = max((read_decimal(cell, mark) or 0 for cell in column), default=0)
    return Pipes(most.get("aiccubetime") or None, most.get("aivvecratio", 0) >= _VECTOR_BOUND)
