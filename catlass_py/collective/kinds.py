"""The three operators and their accumulation modes, as facts."""

from __future__ import annotations

import re
from typing import NamedTuple

from catlass_py._support.validate import unknown_name
from catlass_py.errors import ArgumentError, ScheduleError

REMOTE_ONLY = "remote_only"
ATOMIC_ADD = "atomic_add"
DEFERRED_SYNC = "deferred_sync"
STAGED = "staged"
ACCUMULATIONS = (REMOTE_ONLY, ATOMIC_ADD, DEFERRED_SYNC, STAGED)
SYNC_ALL_FLAG = 14


class Operator(NamedTuple):
    name: str
    computes_first: bool
    input_axis: str
    """The axis along which A is spread over the ranks."""
    output_axis: str
    accumulations: tuple[str, ...]
    """The modes that suit it. The first is the default."""
    most_ranks: int
    upstream_ranks: range
    """The ranks for which upstream has a kernel."""

    def flag(self, index: int) -> int:
        """The id that publishes a round. All-gather keeps 0 for the rank's own rows."""
        return index + (self is ALL_GATHER)

    @property
    def most_rounds(self) -> int | None:
        """What the flag ids allow. This is stricter than the 32-bit mask of waited ids."""
        return None if self.computes_first else SYNC_ALL_FLAG - self.flag(0)

    def check_rounds(self, count: int) -> None:
        if (most := self.most_rounds) is not None and count > most:
            raise ScheduleError(
                f"{count} rounds of {self.name} with one flag id each need ids up to "
                f"{self.flag(count - 1)}, but {SYNC_ALL_FLAG - 1} is the highest safe id: SyncAll "
                f"owns {SYNC_ALL_FLAG}. Use at most {most} rounds.",
                rule="flag_ids",
                rounds=count,
                limit=most,
            )


# A tensor that is assembled from one fragment a rank holds 32; a communication context holds 64.
ALL_GATHER = Operator("all_gather_matmul", False, "M", "none", (REMOTE_ONLY,), 32, range(1, 9))
ALL_TO_ALL = Operator("all_to_all_matmul", False, "K", "M", ACCUMULATIONS[:3], 64, range(1, 65))
REDUCE_SCATTER = Operator("matmul_reduce_scatter", True, "none", "M", (STAGED,), 32, range(2, 17))
OPERATORS = (ALL_GATHER, ALL_TO_ALL, REDUCE_SCATTER)


def _spelling(name: object) -> str:
    return re.sub(r"[\s_-]|matmul", "", name.lower()) if isinstance(name, str) else ""


def as_operator(name: str) -> Operator:
    """The operator of that name, in any case, with or without `matmul`."""
    for operator in OPERATORS:
        if _spelling(operator.name) == _spelling(name):
            return operator
    raise unknown_name("operator", name, [operator.name for operator in OPERATORS])


def as_accumulation(name: str | None, operator: Operator) -> str:
    if name is None:
        return operator.accumulations[0]
    mode = next((mode for mode in ACCUMULATIONS if _spelling(mode) == _spelling(name)), None)
    if mode is None:
        raise unknown_name("accumulate mode", name, operator.accumulations)
    if mode not in operator.accumulations:
        raise ArgumentError(
            f"accumulate={mode!r} does not suit {operator.name}, which takes "
            f"{', '.join(operator.accumulations)}.",
            rule="accumulate",
        )
    return mode
