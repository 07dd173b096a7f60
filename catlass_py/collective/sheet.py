"""A design's plain values as text, or as a Markdown sheet."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from catlass_py._support.text import counted, format_table, printable
from catlass_py.collective.rounds import Rounds
from catlass_py.errors import Finding

_CAVEAT = "Times are estimates in microseconds. The overlap model is not validated on a device."
_NO_LINK = "No link constants were given, so overlap is not estimated."
_STAGING = "Staging is a local area of its own, outside the window."
TIMES = ("transfer_us", "matmul_us", "reduce_us", "serial_us", "time_us")


class _Section(NamedTuple):
    title: str
    lines: Sequence[str] = ()
    header: Sequence[str] = ()
    rows: Sequence[Sequence[object]] = ()

    @property
    def numeric(self) -> list[str]:
        first = dict(zip(self.header, self.rows[0], strict=True))
        return [name for name, cell in first.items() if re.fullmatch(r"[\d.]+", str(cell))]


def _title(design: dict[str, Any]) -> str:
    return (
        f"{design['operator']}, (M, N, K) = {tuple(design['shape'])}, "
        f"{counted(design['ranks'], 'rank')} of {design['arch']} with {design['cores']} cores"
    )


def _sections(design: dict[str, Any]) -> Iterator[_Section]:
    def table(key: str) -> list[list[object]]:
        return [list(entry.values()) for entry in design[key]]

    rounds = Rounds(**design["rounds"])
    seen = f", multiplied as {design['tail_rows_multiplied']}" if rounds.padded else ""
    yield _Section(
        "Plan",
        [
            f"Input axis: {design['input_axis']}. Output axis: {design['output_axis']}.",
            f"{counted(rounds.count, 'round')}: {rounds}{seen}.",
            f"Accumulation: {design['accumulate']}, with splitKNum {design['split_k_num']}. "
            f"Barrier: totalJobs {design['total_jobs']}.",
        ],
    )
    tensors = [
        (name, tuple(shape), dtype) for name, shape, dtype in map(dict.values, design["tensors"])
    ]
    yield _Section("Tensors of one rank", (), ("tensor", "shape", "type"), tensors)
    totals = (
        f"Window {design['window_bytes']} bytes, staging {design['staging_bytes']}, "
        f"UB {design['ub_bytes']}, L0C {design['l0c_bytes']}."
    )
    lines = [totals] + [_STAGING] * bool(design["staging_bytes"])
    yield _Section("Memory", lines, ("region", "offset", "row bytes", "bytes"), table("regions"))
    header = ("id", "set by", "awaited by", "sets", "waits", "publishes")
    yield _Section("Flags of each core pair", (), header, table("flags"))
    yield _Section("Checks", (), ("rule", "status", "detail"), table("checks"))
    yield _overlap_section(design)
    if design["findings"]:
        yield _Section("Findings", [str(Finding(**each)) for each in design["findings"]])


def _overlap_section(design: dict[str, Any]) -> _Section:
    if not (overlaps := design["overlaps"]):
        return _Section("Overlap", [_NO_LINK])
    fastest = min(overlaps, key=lambda each: each["time_us"])
    rows = []
    for each in overlaps:
        rounds = Rounds(**each["rounds"])
        marks = ["chosen"] * (each["rounds"] == design["rounds"]) + ["fastest"] * (each is fastest)
        times = (f"{each[name]:.1f}" for name in TIMES)
        rows.append((rounds.count, rounds, *times, ", ".join(marks)))
    header = ("rounds", "cut", "transfer", "matmul", "reduce", "in series", "overlapped", "")
    return _Section("Overlap", [_CAVEAT], header, rows)


def _device_tests(design: dict[str, Any]) -> _Section:
    *others, last = map(str, design["test_ranks"])
    return _Section(
        "To test on a device",
        [
            "Match the golden with one round, then with several: one round hides faults of layout "
            "and flags.",
            f"Run on {', '.join(others)} and {last} ranks.",
            "Run with no tail, a direct tail and a padded tail.",
            "Run every pairing of types that has an entry point.",
        ],
    )


def to_text(design: dict[str, Any]) -> str:
    parts = [printable(_title(design))]
    for section in _sections(design):
        lines = list(map(printable, section.lines))
        if section.rows:
            lines += format_table(section.header, section.rows, right=section.numeric).splitlines()
        parts.append("\n  ".join([section.title, *lines]))
    return "\n\n".join(parts)


def to_markdown(design: dict[str, Any]) -> str:
    parts = [f"# Design sheet: {_escaped(_title(design))}"]
    for section in (*_sections(design), _device_tests(design)):
        parts.append(f"## {section.title}")
        if section.lines:
            parts.append("\n".join(f"- {_escaped(line)}" for line in section.lines))
        if section.rows:
            rule = ["---:" if name in section.numeric else "---" for name in section.header]
            rows = (section.header, rule, *section.rows)
            parts.append("\n".join(f"| {' | '.join(map(_escaped, row))} |" for row in rows))
    return "\n\n".join(parts) + "\n"


def _escaped(cell: object) -> str:
    """Text that no renderer takes for markup. An underscore inside a word is none."""
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(cell))
