"""`catlass-py compare`: rank schedulers for a shape, or for a table of shapes."""

from __future__ import annotations

import argparse
from collections.abc import Sequence

from catlass_py._support.text import format_table
from catlass_py.cli.sweeps import Result, add_options, load_own_schedulers, run_sweep
from catlass_py.tuning import compare


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_options(parser)


def run(args: argparse.Namespace) -> int:
    return run_sweep(args, load_own_schedulers(args), compare, _totals)


def _totals(results: Sequence[Result]) -> str:
    """For a whole model, what it would cost to use one scheduler throughout."""
    # Of several settings of one scheduler, the fastest counts.
    times = [
        {
            each["scheduler"]: job.layer.repeats * each["time_us"]
            for each in reversed(ranking.records)
        }
        for job, ranking in results
    ]
    everywhere = set(times[0]).intersection(*times)
    if len(results) == 1 or not everywhere:
        return ""
    totals = {name: sum(row[name] for row in times) for name in everywhere}
    ordered = sorted(totals, key=lambda name: (round(totals[name], 1), name))
    rows = [(name, f"{totals[name]:.1f}") for name in ordered]
    return format_table(("with one scheduler throughout", "us"), rows, right=("us",))
