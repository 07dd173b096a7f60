"""Accesses to one buffer that are kept aside, since none conflicts with another.

SIMT threads can touch thousands of scattered regions, and logging each for the search for races
costs far more than running the threads. It is needed only once a second access meets one of them.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from catlass_py.device.ordering import Clock, Operation
from catlass_py.device.regions import Region
from catlass_py.tla.machine.ledger import Use

_READ, _WRITTEN = b"r", b"w"


class Postponed(NamedTuple):
    operation: Operation
    clock: Clock
    use: Use
    regions: Sequence[Region]
    contents: Sequence[bytes]


class Backlog:
    def __init__(self, size: int) -> None:
        self.accesses: list[Postponed] = []
        self._marks = bytearray(size)

    def add(self, access: Postponed) -> bool:
        """Take an access, or say that it conflicts. After a conflict, only `accesses` is of use."""
        marks, writes = self._marks, access.use != "read"
        mark = _WRITTEN if writes else _READ
        for start, length, rows, pitch in access.regions:
            for _ in range(rows):
                stop = start + length
                if marks.count(0, start, stop) < length and (
                    writes or _WRITTEN in marks[start:stop]
                ):
                    return False
                marks[start:stop] = mark * length
                start += pitch
        self.accesses.append(access)
        return True
