"""Estimates as a table to read, and as records for JSON and CSV."""

from __future__ import annotations

import csv
import io
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from catlass_py._support.text import format_table, printable
from catlass_py.cost.estimate import Estimate, notes_of
from catlass_py.scheduler.base import ConfiguredScheduler
from catlass_py.scheduler.params import TILE_SIZES
from catlass_py.scheduler.planning import fill_params
from catlass_py.tuning.ranking import TIE_SHARE, TIE_US

BOUNDS = {
    "cube": "the busiest core's multiplying",
    "load": "each core's own loads from L2 into L1",
    "memory": "the GM bandwidth that the cores share",
    "write": "draining the accumulator",
    "dequant": "the vector cores, which widen operands or scale products for the cube",
    "epilogue": "the vector cores",
    "reduction": "adding the partial sums",
    "launch": "starting the kernel",
}
_FORMULA_STARTS = ("=", "+", "-", "@")


def tile_text(estimate: Estimate) -> str:
    tile = estimate.schedule.cube_tile
    return f"{tile.m}x{tile.n}x{tile.l1_k}"


def settings_text(estimate: Estimate) -> str:
    """The parameters other than tile sizes that differ from their declared defaults."""
    fields = attrs.fields_dict(estimate.scheduler.cls.Params)
    return " ".join(
        f"{name}={value!r}"
        for name, value in estimate.scheduler.settings
        if name not in TILE_SIZES and value != fields[name].default
    )


def shortest_form(estimate: Estimate) -> ConfiguredScheduler:
    """The scheduler, without the settings at their declared default if that changes nothing."""
    scheduler, fields = estimate.scheduler, attrs.fields_dict(estimate.scheduler.cls.Params)
    plain = [name for name, value in scheduler.settings if value == fields[name].default]
    short = scheduler.configure(**dict.fromkeys(plain))
    is_same = fill_params(short, estimate._workload.problem) == estimate.schedule.params
    return short if is_same else scheduler


def format_ranking(estimates: Sequence[Estimate]) -> str:
    """A ranked table, and below it what its marks and bounds mean."""
    sharing, best = Counter(each.rank for each in estimates), estimates[0].time_us
    rows = [
        (
            f"{'=' if sharing[each.rank] > 1 else ''}{each.rank}",
            each.name,
            tile_text(each),
            f"{each.time_us:.1f}",
            f"{each.time_us / best:.2f}x",
            each.bound,
            f"{each.cube_utilisation:.0%}",
            each.rounds,
            each.idle_cores,
            f"{each.l2_hit_rate:.0%}",
            range_text(each),
            settings_text(each),
        )
        for each in estimates
    ]
    figures = ("cube use", "rounds", "idle cores", "L2 hits")
    header = ("#", "scheduler", "tile", "us", "vs best", "bound", *figures, "likely us", "settings")
    table = format_table(header, rows, right=("#", "us", "vs best", *figures))
    notes = [f"{name}: {BOUNDS[name]}" for name in dict.fromkeys(each.bound for each in estimates)]
    if max(sharing.values()) > 1:
        notes.insert(
            0,
            f"=: a tie, within {TIE_SHARE:.0%} or {TIE_US:g} us, which the model cannot tell apart",
        )
    if _order_decides(estimates):
        notes.append("Some ranks differ by tile order alone, which few device timings back up.")
    notes += notes_of(estimates)
    if any(each.outside_evidence for each in estimates):
        notes[-1] = f"?: {notes[-1]}"
    return "\n".join([table, "", *notes])


def range_text(estimate: Estimate) -> str:
    low, high = estimate.range_us
    return f"{math.floor(low)}-{math.ceil(high)}{' ?' if estimate.outside_evidence else ''}"


def _order_decides(estimates: Sequence[Estimate]) -> bool:
    """Whether two schedules give the cores the same work, and yet do not tie."""
    placings = {(each.schedule.cube_tile, max(each.macs_per_core), each.rank) for each in estimates}
    return len({placing[:2] for placing in placings}) < len(placings)


def as_record(estimate: Estimate) -> dict[str, Any]:
    return {
        "rank": estimate.rank,
        "scheduler": estimate.name,
        "params": dict(estimate.scheduler.settings),
        "time_us": round(estimate.time_us, 3),
        "bound": estimate.bound,
        "breakdown": {name: round(time, 3) for name, time in estimate.breakdown.items()},
        "tiles": estimate.schedule.tile_count,
        "rounds": estimate.rounds,
        "idle_cores": estimate.idle_cores,
        "cube_utilisation": round(estimate.cube_utilisation, 4),
        "padding_waste": round(estimate.padding_waste, 4),
        "loaded_bytes": estimate.loaded_bytes,
        "gm_bytes": estimate.gm_bytes,
        "l2_hit_rate": round(estimate.l2_hit_rate, 4),
        "workspace_bytes": estimate.workspace_bytes,
        "assumed": " ".join(estimate.arch.assumed),
    }


def certainty_record(estimate: Estimate) -> dict[str, Any]:
    low, high = estimate.range_us
    return {
        "low_us": round(low, 3),
        "high_us": round(high, 3),
        "outside_evidence": "; ".join(estimate.outside_evidence),
    }


def format_csv(records: Sequence[Mapping[str, Any]]) -> str:
    """One line for each record, with nothing that a spreadsheet would take for a formula."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(records[0])
    writer.writerows(map(_as_cell, record.values()) for record in records)
    return text.getvalue()


def _as_cell(value: object) -> object:
    if isinstance(value, Mapping):
        value = " ".join(f"{name}={entry!r}" for name, entry in value.items())
    elif isinstance(value, tuple):
        value = " ".join(map(str, value))
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
