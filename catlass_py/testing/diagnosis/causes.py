"""Decides whether the accounts of a search add up to one cause."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from catlass_py.testing.diagnosis.search import Account, Search
from catlass_py.testing.diagnosis.stores import Misplaced, StoreFault, Unwritten

UNKNOWN = "unknown"


def cause_of(search: Search) -> str:
    moves = [x for x in search.accounts if isinstance(x.faults[0], Misplaced)]
    accounts = [x for x in search.accounts if not _is_left_behind(x, moves)]
    causes = [{fault.cause for fault in account.faults} for account in accounts]
    shared = set.intersection(*causes) if causes else set()
    # An output that gathers many rows cannot be replayed. It goes wrong with the values in them.
    spreads = not any(isinstance(x.faults[0], StoreFault) for x in accounts)
    unexplained = [x for x in search.unexplained if x.errors.sheet.is_tiled or not spreads]
    return shared.pop() if len(shared) == 1 and not unexplained else UNKNOWN


def _is_left_behind(account: Account, moves: Sequence[Account]) -> bool:
    """Whether its patches are blank because their values went elsewhere."""
    if not isinstance(account.faults[0], Unwritten):
        return False
    sources = [
        (patch.errors, np.add(fault.shift, (patch.item, patch.rows.start, patch.cols.start)), patch)
        for move in moves
        for fault in move.faults
        if isinstance(fault, Misplaced)
        for patch in move.fits
    ]
    return all(
        any(
            errors is blank.errors
            and item == blank.item
            and blank.rows.start - len(size.rows) < top < blank.rows.stop
            and blank.cols.start - len(size.cols) < left < blank.cols.stop
            for errors, (item, top, left), size in sources
        )
        for blank in account.fits
    )
