"""Runs all ranks in this process."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from catlass_py.collective.call import Call
from catlass_py.collective.checked import Cluster
from catlass_py.collective.kinds import ALL_GATHER
from catlass_py.collective.products import Products, tile_of
from catlass_py.collective.protocol import Protocol
from catlass_py.collective.sums import fill_sum
from catlass_py.device.formats import Array
from catlass_py.host.inputs import batch_item


def run_all_ranks(call: Call) -> list[Any]:
    sums = _checked_sums(call) if call.kernel.gemm.mode == "checked" else _fast_sums(call)
    return [finish(total) for finish, total in zip(call.finishers, sums, strict=True)]


def _checked_sums(call: Call) -> Iterator[Array]:
    protocol, sums = Protocol(call.kernel), [call.new_sum() for _ in call.a]
    for item in np.ndindex(*call.batch):
        a, b = ([batch_item(each, item) for each in shards] for shards in (call.a, call.b))
        for total, part in zip(sums, Cluster(protocol, a, b).run(call.omit), strict=True):
            total[item] = part
    return iter(sums)


def _fast_sums(call: Call) -> Iterator[Array]:
    """One rank at a time, in one buffer that is valid until the next is asked for."""
    kernel, total = call.kernel, call.new_sum()
    held, products = None, None
    for rank, b in enumerate(call.b):
        # With one B, all-gather gives every rank the same sum.
        if not (kernel.operator is ALL_GATHER and rank and b is call.b[rank - 1]):
            for item in np.ndindex(*call.batch):
                if products is None or batch_item(b, item) is not held:
                    held = batch_item(b, item)
                    products = Products(kernel, held)
                _fill(call, rank, item, products, total[item])
        yield total


def _fill(call: Call, rank: int, item: tuple[int, ...], products: Products, total: Array) -> None:
    def contribution(source: int, index: int) -> Array:
        a = batch_item(call.a[source], item)
        return products.multiply(tile_of(call.kernel, a, rank, index), source)

    fill_sum(call.kernel, rank, contribution, total)
