"""Runs this process's rank, with the others behind an MPI communicator."""

from __future__ import annotations

import contextlib
import itertools
import math
import zlib
from typing import Any

import numpy as np

from catlass_py.blocks.call.operands import spec_of
from catlass_py.collective import wire
from catlass_py.collective.acting import act_out, check_omitted
from catlass_py.collective.call import Call, Request, check_equal, describe, take_own_rank
from catlass_py.collective.exchange import Exchange, Group
from catlass_py.collective.kernel import Kernel
from catlass_py.collective.kinds import ALL_GATHER
from catlass_py.collective.products import Products, tile_of
from catlass_py.collective.protocol import Protocol
from catlass_py.collective.rounds import rows_of
from catlass_py.collective.sums import Contribution, fill_sum
from catlass_py.device.formats import Array
from catlass_py.device.matrices import Matrix
from catlass_py.host.inputs import batch_item


def run_own_rank(request: Request, comm: Any) -> Any:
    with contextlib.closing(Group(comm)) as group:
        with group.together():
            call = take_own_rank(request, group.ranks)
            kernel, terms, total = call.kernel, _terms(call), call.new_sum()
            if kernel.gemm.mode == "checked":
                check_omitted(call.omit, act_out(Protocol(kernel), call.omit))
            sizes = [sum(_part_sizes(kernel, index)) for index in range(kernel.rounds.count)]
            exchange = Exchange(group, sizes * math.prod(call.batch))
        by_rank = group.gather(terms)
        for name in terms:
            rule = "equal_shapes" if name in ("a", "b") else "equal_arguments"
            check_equal(name, [each[name] for each in by_rank], rule)
        with group.together():
            with exchange.running():
                for number, item in enumerate(np.ndindex(*call.batch)):
                    a, b = batch_item(call.a[0], item), batch_item(call.b[0], item)
                    launch = _Launch(kernel, group.rank, exchange, number * kernel.rounds.count, a)
                    fill_sum(kernel, group.rank, launch.start(b), total[item])
            return call.finishers[0](total)


def _terms(call: Call) -> dict[str, object]:
    """What all ranks must agree on, or they would exchange the wrong bytes."""
    kernel, b = call.kernel, call.b[0]
    return {
        "the operator": kernel.operator.name,
        "a": describe(spec_of(call.a[0], "a")),
        "b": describe(spec_of(b, "b")),
        "rounds": str(kernel.rounds),
        "accumulate": kernel.accumulate,
        "out_dtype": kernel.out_dtype.name,
        "the checksum of b": None if kernel.operator is ALL_GATHER else _checksum(b),
    }


def _checksum(matrix: Matrix) -> str:
    value = 0
    for part in wire.to_bytes(matrix):
        value = zlib.crc32(part.data, value)
    return f"{value:08x}"


def _part_sizes(kernel: Kernel, index: int) -> list[int]:
    return [len(rows_of(kernel.rounds, index)) * area.row_bytes for area in kernel.window]


class _Launch:
    """One item of the batch on this rank. Its rounds are the messages from `first` on."""

    def __init__(
        self, kernel: Kernel, rank: int, exchange: Exchange, first: int, a: Matrix
    ) -> None:
        self._kernel, self._rank, self._a = kernel, rank, a
        self._exchange, self._first = exchange, first

    def start(self, b: Matrix) -> Contribution:
        kernel = self._kernel
        if kernel.operator.computes_first:
            products = Products(kernel, b)
            self._send_products(products, 0)
            return lambda source, index: self._partial_product(products, source, index)
        for index in range(kernel.rounds.count):
            self._send_rows(index)
        products = Products(kernel, b)
        return lambda source, index: products.multiply(self._rows_from(source, index), source)

    def _tile(self, target: int, index: int) -> Matrix:
        return tile_of(self._kernel, self._a, target, index)

    def _send_rows(self, index: int) -> None:
        message = None
        for peer in self._kernel.peers(self._rank):
            if message is None or self._kernel.operator is not ALL_GATHER:
                parts = wire.to_bytes(self._tile(peer, index))
                message = parts[0] if len(parts) == 1 else np.concatenate(parts)
            self._exchange.send(peer, message)

    def _rows_from(self, source: int, index: int) -> Matrix:
        if source == self._rank:
            return self._tile(source, index)
        *ends, _ = itertools.accumulate(_part_sizes(self._kernel, index))
        message = self._exchange.receive(source, self._first + index)
        return wire.rows_of_a(self._kernel, np.split(message, ends))

    def _send_products(self, products: Products, index: int) -> None:
        for peer in self._kernel.peers(self._rank):
            product = products.multiply(self._tile(peer, index), self._rank)
            self._exchange.send(peer, wire.to_bytes(product)[0])

    def _partial_product(self, products: Products, source: int, index: int) -> Array:
        if source != self._rank:
            message = self._exchange.receive(source, self._first + index)
            return wire.rows_of_product(self._kernel, message)
        # The next round is under way before this one is awaited.
        if index + 1 < self._kernel.rounds.count:
            self._send_products(products, index + 1)
        return products.multiply(self._tile(source, index), source)
