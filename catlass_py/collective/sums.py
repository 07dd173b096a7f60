"""The order in which each accumulation mode adds and rounds the ranks' contributions."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import TypeAlias

import numpy as np

from catlass_py.collective.kernel import Kernel
from catlass_py.collective.kinds import ALL_GATHER, ATOMIC_ADD, DEFERRED_SYNC, STAGED
from catlass_py.collective.rounds import rows_of
from catlass_py.device.casts import cast
from catlass_py.device.formats import INT32, Array, DType, wide_type

Contribution: TypeAlias = Callable[[int, int], Array]
"""What a source gives to a round of one rank's output, as an array that may be overwritten."""


def sum_type(kernel: Kernel) -> DType:
    """The type in which the finished sum exists on a device."""
    if kernel.accumulate == ATOMIC_ADD:
        return kernel.out_dtype
    if kernel.accumulate == STAGED:
        return wide_type(kernel.out_dtype)
    return kernel.operands.accumulator


def add(total: Array, part: Array) -> Array:
    """`total + part`, in place where it can be. Integers saturate, as in the cube."""
    if total.dtype == INT32:
        return cast(np.add(total, part, dtype=np.int64), INT32)
    with np.errstate(all="ignore"):
        total += part
    return total


def add_rounded(parts: Iterable[Array]) -> Array:
    """The 32-bit sum, from left to right, of parts that are in the output's type."""
    return functools.reduce(add, (cast(part, wide_type(part.dtype)) for part in parts))


def add_atomically(stored: Array, accumulator: Array) -> Array:
    """What memory holds once an accumulator has been rounded and added onto it."""
    return cast(add_rounded((stored, cast(accumulator, stored.dtype))), stored.dtype)


def fill_sum(kernel: Kernel, rank: int, contribution: Contribution, total: Array) -> None:
    """Write a rank's finished sum. In each round its own part, which needs no wait, comes first."""
    for index in range(kernel.rounds.count):
        rows = rows_of(kernel.rounds, index)
        if kernel.operator is ALL_GATHER:
            for source in (rank, *kernel.peers(rank)):
                total[kernel.rows_of_output(source, rows)] = contribution(source, index)
        else:
            total[rows.start : rows.stop] = _sum_round(kernel, rank, contribution, index)


def _sum_round(kernel: Kernel, rank: int, contribution: Contribution, index: int) -> Array:
    own, mode = contribution(rank, index), kernel.accumulate
    others = (contribution(peer, index) for peer in kernel.peers(rank))
    if mode == DEFERRED_SYNC:
        return functools.reduce(add, others, own)
    if mode == ATOMIC_ADD:
        stored = cast(own, kernel.out_dtype)
        return add_atomically(stored, functools.reduce(add, others)) if kernel.ranks > 1 else stored
    by_rank = (own if source == rank else next(others) for source in range(kernel.ranks))
    return add_rounded(by_rank) if mode == STAGED else functools.reduce(add, by_rank)
