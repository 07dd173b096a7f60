"""An estimate's timeline in the Trace Event format, which Perfetto opens."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from typing import Any

from catlass_py._support.files import write_text
from catlass_py.cost.estimate import Estimate, timeline_of
from catlass_py.cost.timing import TILE_BOUNDS
from catlass_py.scheduler.schedule import CORE, Tile

_TRACKS = ("cube", "vector", "reduction")
_CUBE, _VECTOR, _REDUCTION = range(3)
_DIGITS = 3


def write_trace(estimate: Estimate, path: str | os.PathLike[str]) -> None:
    """Write the modelled timeline as JSON for ui.perfetto.dev: a slice for each tile."""
    write_text(path, format_trace(estimate))


def format_trace(estimate: Estimate) -> str:
    slices = list(_slices(estimate))
    basis = "estimated from assumed figures" if estimate.arch.assumed else "estimated"
    labels = [_label("process_name", 0, {"name": f"{estimate.name} ({basis})"})]
    for thread in sorted({each["tid"] for each in slices}):
        core, track = divmod(thread - 1, len(_TRACKS))
        labels.append(_label("thread_name", thread, {"name": f"core {core} {_TRACKS[track]}"}))
        labels.append(_label("thread_sort_index", thread, {"sort_index": thread}))
    return json.dumps({"displayTimeUnit": "ns", "traceEvents": labels + slices})


def _label(kind: str, thread: int, args: dict[str, Any]) -> dict[str, Any]:
    return {"ph": "M", "name": kind, "pid": 1, "tid": thread, "args": args}


def _slices(estimate: Estimate) -> Iterator[dict[str, Any]]:
    timeline, schedule = timeline_of(estimate), estimate.schedule
    for core in range(schedule.cores):
        yield _slice("launch", core, _CUBE, 0, timeline.launch_us)
        if timeline.later_us:
            yield _slice("later passes", core, _VECTOR, timeline.first_pass_us, timeline.time_us)
        if timeline.reduction:
            yield _slice("reduction", core, _REDUCTION, *timeline.reduction)
    for index, row in enumerate(schedule.table.tolist()):
        core, args = row[CORE], Tile(*row[:CORE])._asdict()
        busy = {
            f"{pipe}_us": round(float(getattr(timeline, pipe)[index]), _DIGITS)
            for pipe in ("cube", "load", "write")
        }
        name = f"tile ({TILE_BOUNDS[timeline.bound[index]]} bound)"
        yield _slice(name, core, _CUBE, timeline.start[index], timeline.end[index], **args, **busy)
        start, end = timeline.epilogue_start[index], timeline.epilogue_end[index]
        if end > start:
            yield _slice("epilogue", core, _VECTOR, start, end, **args)


def _slice(name: str, core: int, track: int, start: float, end: float, **args: Any) -> Any:
    # Perfetto drops a slice that overlaps its neighbour, so both ends go to whole nanoseconds.
    start, end = round(float(start), _DIGITS), round(float(end), _DIGITS)
    thread = 1 + core * len(_TRACKS) + track
    place = {"pid": 1, "tid": thread, "ts": start, "dur": round(end - start, _DIGITS)}
    return {"ph": "X", "name": name, **place, "args": args}
