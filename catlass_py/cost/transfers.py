"""What it costs to move pieces of a matrix, given how they lie in memory."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from catlass_py.cost.calibration import GM_RUN_OVERHEAD, SECTOR
from catlass_py.device.formats import Array


class Transfer(NamedTuple):
    """For each piece, what its runs of contiguous bytes come to."""

    sector_bytes: Array
    """The bytes of all the sectors that it touches."""
    line_bytes: Array
    """The same for L2 lines."""
    runs: Array
    straddles: Array
    """Runs that start inside one line and end in another."""
    ragged_runs: Array
    """Runs that start or end inside a sector."""
    ragged_bytes: Array
    gm_weight: Array
    """GM time for one of its bytes, where a byte of an endless run takes 1."""
    issue_cycles: Array
    """The least time that it takes, if its runs have to be issued one by one."""


def contiguous(nbytes: Array) -> Transfer:
    one, none = np.ones(len(nbytes)), np.zeros(len(nbytes))
    return Transfer(nbytes, nbytes, one, none, none, none, one, none)


def strided(
    rows: Array, offset: Array, width: Array, *, step: int, pitch: Array, line: int
) -> Transfer:
    """Pieces of `rows` × `width` bytes, which start `offset` bytes into rows `pitch` apart.

    They move `step` bytes across at a time. A run is taken to start with equal chance at each place
    in a line that the offset, the step and the pitch allow.
    """
    unit = np.gcd(np.gcd(pitch, (width > step) * step), line)
    fine = np.minimum(unit, SECTOR)
    whole_runs, rest = np.divmod(width, step)
    counts, run = np.array([whole_runs, rest > 0]), np.array([np.full(len(rest), step), rest])
    overhang = (offset % unit + run - 1) // unit * unit
    on_line = (offset % unit == 0) * unit / line
    on_sectors = (offset % fine == 0) * (run % SECTOR == 0) * fine / SECTOR
    sector_bytes, line_bytes, runs, straddles, ragged_runs, ragged_bytes = (
        rows * (counts * each).sum(axis=0)
        for each in (
            SECTOR + (offset % fine + run - 1) // fine * fine,
            line + overhang,
            1,
            np.minimum(overhang / line, 1 - on_line),
            1 - on_sectors,
            (1 - on_sectors) * run,
        )
    )
    gm_weight = 1 + GM_RUN_OVERHEAD * runs / np.maximum(rows * width, 1)
    apart = Transfer(
        sector_bytes, line_bytes, runs, straddles, ragged_runs, ragged_bytes, gm_weight, 0 * runs
    )
    # Whole rows that one step takes follow each other in memory, and so form a single run.
    joined = (width >= pitch) & (width <= step)
    return Transfer(*np.where(joined, contiguous(rows * width), apart))
