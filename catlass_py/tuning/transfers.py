"""What it costs to move pieces of a matrix, given how they lie in memory."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from catlass_py.device.formats import Array
from catlass_py.tuning.calibration import GM_RUN_OVERHEAD


class Transfer(NamedTuple):
    """For each piece, what its runs of contiguous bytes come to."""

    line_bytes: Array
    """The bytes of all the L2 lines that it touches."""
    runs: Array
    straddles: Array
    """Runs that start inside one line and end in another."""
    gm_weight: Array
    """GM time for one of its bytes, where a byte of an endless run takes 1."""


def contiguous(nbytes: Array) -> Transfer:
    return Transfer(nbytes, np.ones(len(nbytes)), np.zeros(len(nbytes)), np.ones(len(nbytes)))


def alignment(pitch: Array | int, step: Array | int, line: int) -> Array:
    """The bytes that every run's start is a multiple of, up to a line."""
    unit: Array = np.gcd(np.gcd(pitch, np.where(step < pitch, step, 0)), line)
    return unit


def strided(rows: Array, width: Array, *, step: int, pitch: Array | int, line: int) -> Transfer:
    """Pieces of `rows` × `width` bytes, read `step` bytes across at a time from rows `pitch` apart.

    A run is taken to start at any multiple of its alignment with equal chance.
    """
    unit = alignment(pitch, step, line)
    whole_runs, rest = np.divmod(width, step)
    line_bytes, straddles = np.zeros(len(rows)), np.zeros(len(rows))
    for count, run in ((whole_runs, step), (rest > 0, rest)):
        overhang = np.ceil(run / unit) * unit - unit
        line_bytes += count * (line + overhang)
        straddles += count * np.minimum(overhang, line - unit) / line
    runs = whole_runs + (rest > 0)
    gm_weight = 1 + GM_RUN_OVERHEAD * runs / np.maximum(width, 1)
    # Whole rows that one step takes follow each other in memory, and so form a single run.
    joined = (width >= pitch) & (width <= step)
    return Transfer(
        rows * np.where(joined, width, line_bytes),
        np.where(joined, 1, rows * runs),
        rows * np.where(joined, 0, straddles),
        np.where(joined, 1, gm_weight),
    )
