"""How far transfers hide behind multiplies. The model has not been validated on a device."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import attrs

from catlass_py.collective.kernel import Kernel
from catlass_py.collective.kinds import ALL_GATHER, ATOMIC_ADD, DEFERRED_SYNC
from catlass_py.collective.rounds import Rounds, legal_cuts, rows_of
from catlass_py.device.arch import MIB
from catlass_py.device.arrays import as_number
from catlass_py.errors import ArgumentError
from catlass_py.tuning import Estimate, estimate

_LONGEST_SWEEP = 32  # Where flag ids set no bound.


def _as_time(value: object, name: str) -> float:
    time = float(as_number(value, name))
    if not (math.isfinite(time) and time >= 0):
        raise ArgumentError(f"{name} must be finite and not negative, got {time}.", given=time)
    return time


def _constant(name: str, **default: Any) -> Any:
    return attrs.field(converter=functools.partial(_as_time, name=name), **default)


@attrs.frozen
class Link:
    """What communication costs on your cluster, in microseconds.

    A round takes `us_per_mib` for each MiB that a rank sends, plus `round_us`. `setup_us` is paid
    once.
    """

    us_per_mib: float = _constant("us_per_mib")
    round_us: float = _constant("round_us", default=0.0)
    setup_us: float = _constant("setup_us", default=0.0)


class Overlap(NamedTuple):
    """The estimated times of a design at one cut, in microseconds."""

    rounds: Rounds
    transfer_us: float
    """All transfers, with the setup."""
    matmul_us: float
    reduce_us: float
    time_us: float
    """From the first transfer or multiply to the end, with overlap."""

    @property
    def serial_us(self) -> float:
        """The same work with no overlap."""
        return self.transfer_us + self.matmul_us + self.reduce_us


def overlap_time(
    transfers: Iterable[float],
    matmuls: Iterable[float],
    *,
    reductions: Iterable[float] | None = None,
    local: float = 0.0,
    setup: float = 0.0,
) -> float:
    """The total of a pipeline, from the time of each round's transfer and multiply.

    Without `reductions`, communication comes first: a round's multiply awaits its transfer, after
    `local` work that needs none. With them, compute comes first: a round's transfer awaits its
    multiply, and runs beside the reduction of the round before. `setup` is paid once.
    """
    given = {"transfers": transfers, "matmuls": matmuls, "reductions": reductions}
    times = {name: _as_times(each, name) for name, each in given.items() if each is not None}
    if len({*map(len, times.values())}) > 1 or not times.get("transfers") or "matmuls" not in times:
        counts = ", ".join(f"{len(each)} {name}" for name, each in times.items())
        raise ArgumentError(f"Every round needs one time of each kind, got {counts}.")
    local, setup = _as_time(local, "local"), _as_time(setup, "setup")
    if reductions is None:
        end = local
        for sent, matmul in zip(
            itertools.accumulate(times["transfers"]), times["matmuls"], strict=True
        ):
            end = max(end, setup + sent) + matmul
        return end
    end = pending = 0.0
    for computed, transfer, reduction in zip(
        itertools.accumulate(times["matmuls"]), times["transfers"], times["reductions"], strict=True
    ):
        end, pending = max(local + computed, end) + max(transfer, pending), reduction
    return end + pending + setup


def _as_times(values: Iterable[float], name: str) -> list[float]:
    if not isinstance(values, Iterable):
        raise ArgumentError(f"{name} must list a time for each round, got {values!r}.")
    return [_as_time(value, f"A time in {name}") for value in values]


def sweep(kernel: Kernel, link: Link) -> tuple[Overlap, ...]:
    """The kernel's own cut, and one for each other legal number of rounds."""
    cuts = legal_cuts(kernel.rows, kernel.operator.most_rounds or _LONGEST_SWEEP)
    by_count = {cut.count: cut for cut in (*cuts, kernel.rounds)}
    matmuls = _Matmuls(kernel)
    return tuple(
        _overlap(attrs.evolve(kernel, rounds=by_count[count]), link, matmuls)
        for count in sorted(by_count)
    )


class _Matmuls:
    """Times of one kernel's multiplies. They run in one launch, whose own cost is left out."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self.estimate = functools.cache(self._estimate)

    def _estimate(self, rows: int, depth: int) -> Estimate:
        kernel = self._kernel
        return estimate(
            kernel.gemm.scheduler or "swat",
            (rows, kernel.n, depth),
            dtype=kernel.operands.a,
            arch=kernel.arch,
            cores=kernel.cores,
            layout_b="column" if kernel.operands.mx else "row",
            out_dtype=kernel.out_dtype,
        )

    def time(self, rows: int, depth: int) -> float:
        if not rows or not depth:
            return 0.0
        found = self.estimate(rows, depth)
        return found.time_us - found.breakdown["launch"]


def _overlap(kernel: Kernel, link: Link, matmuls: _Matmuls) -> Overlap:
    heights = [len(rows_of(kernel.rounds, index)) for index in range(kernel.rounds.count)]
    row_mib = (kernel.ranks - 1) * sum(area.row_bytes for area in kernel.window) / MIB
    transfers = [link.us_per_mib * row_mib * rows + link.round_us for rows in heights]
    local, by_round = _matmul_times(kernel, matmuls)
    reductions = None
    if kernel.operator.computes_first:
        reductions = [_reduction_time(kernel, rows) for rows in heights]
    total = overlap_time(
        transfers, by_round, reductions=reductions, local=local, setup=link.setup_us
    )
    parts = link.setup_us + sum(transfers), local + sum(by_round), sum(reductions or [0.0])
    return Overlap(kernel.rounds, *parts, total)


def _matmul_times(kernel: Kernel, matmuls: _Matmuls) -> tuple[float, list[float]]:
    """The work that needs no transfer, and that of each round."""
    ranks, depth, rounds, time = kernel.ranks, kernel.depth, kernel.rounds, matmuls.time
    seen = [kernel.rows_seen(index) for index in range(rounds.count)]
    heads, tails = seen[: rounds.head_count], seen[rounds.head_count :]
    if kernel.operator.computes_first:
        return 0.0, [time(ranks * rows, depth) for rows in seen]
    if kernel.operator is ALL_GATHER:
        heights = [(ranks - 1) * rows for rows in heads] + [ranks * rows for rows in tails]
        return time(sum(heads), depth), [time(rows, depth) for rows in heights]
    if kernel.accumulate == ATOMIC_ADD:
        return time(sum(seen), depth), [time(rows, (ranks - 1) * depth) for rows in seen]
    first, *rest = (time(rows, ranks * depth) for rows in seen)
    local = 0.0
    if kernel.accumulate == DEFERRED_SYNC:
        # Each core does the local part of its first block only.
        local = first / ranks / matmuls.estimate(seen[0], ranks * depth).rounds
    return local, [first - local, *rest]


def _reduction_time(kernel: Kernel, rows: int) -> float:
    """Every rank's part is read and the sum written, at the GM rate of the reducing cores."""
    moved = (kernel.ranks + 1) * rows * kernel.staging.row_bytes
    reducers = min(kernel.cores - kernel.ranks, rows)
    return moved / (reducers * kernel.arch.gm_rate * kernel.arch.clock_mhz)
