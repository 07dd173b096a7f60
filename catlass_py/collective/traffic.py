"""The bytes that each step of a kernel reads and writes, where cores or ranks share them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from catlass_py.collective.kernel import Kernel
from catlass_py.collective.kinds import ATOMIC_ADD
from catlass_py.collective.protocol import Step, Work
from catlass_py.collective.rounds import first_row_sent
from catlass_py.device.regions import Region

WINDOW, STAGING, OUTPUT = "window", "staging area", "output"


class Access(NamedTuple):
    rank: int
    memory: str
    region: Region
    writes: bool = False


def rows_sent(kernel: Kernel, step: Step, work: Work) -> range:
    """The rows that a push reads, by the sender's own arithmetic."""
    assert step.round is not None
    first = first_row_sent(kernel.rounds, step.round)
    return range(first, first + len(work.rows[0].span))


def accesses_of(kernel: Kernel, step: Step, work: Work) -> Iterator[Access]:
    """Reads come first. A and B are left out, as nothing writes them."""
    rank, computes_first = step.rank, kernel.operator.computes_first
    size, window = kernel.out_dtype.itemsize, kernel.window[0]
    columns = range(work.columns.start * size, work.columns.stop * size)
    for peer, span in work.rows:
        if step.kind == "push":
            if computes_first:
                sent = rows_sent(kernel, step, work)
                yield Access(rank, STAGING, kernel.staging.region(peer, sent))
            for area in kernel.window:
                yield Access(peer, WINDOW, area.region(rank, span), writes=True)
        elif step.kind == "multiply":
            if peer != rank and not computes_first:
                yield from (Access(rank, WINDOW, area.region(peer, span)) for area in kernel.window)
        elif step.kind == "reduce":
            for source in range(kernel.ranks):
                memory, area = (STAGING, kernel.staging) if source == rank else (WINDOW, window)
                yield Access(rank, memory, area.region(source, span))
        elif computes_first:
            yield Access(rank, STAGING, kernel.staging.region(peer, span, columns), writes=True)
        elif kernel.accumulate == ATOMIC_ADD:
            # In the other modes the schedule's proof already says that each block is written once.
            yield Access(rank, OUTPUT, kernel.staging.region(0, span, columns), writes=True)
