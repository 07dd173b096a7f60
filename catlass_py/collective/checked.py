"""Checked mode: the ranks' memories as poisoned bytes, changed only by the protocol's steps."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from catlass_py.collective import wire
from catlass_py.collective.acting import Omit, act_out, check_omitted
from catlass_py.collective.protocol import Protocol, Rows, Step, Work
from catlass_py.collective.sums import add, add_atomically, add_rounded, sum_type
from catlass_py.collective.traffic import STAGING, WINDOW, accesses_of, rows_sent
from catlass_py.device.allocator import poisoned
from catlass_py.device.casts import cast
from catlass_py.device.formats import Array
from catlass_py.device.matrices import Matrix


class Cluster:
    """One launch on all ranks. `a` and `b` hold a plain matrix for each."""

    def __init__(self, protocol: Protocol, a: Sequence[Matrix], b: Sequence[Matrix]) -> None:
        self._protocol, self._a, self._b = protocol, a, b
        self._kernel = kernel = protocol.kernel
        staged = kernel.staging.nbytes if kernel.operator.computes_first else 0
        self.memories = [
            {WINDOW: poisoned(kernel.window_end), STAGING: poisoned(staged)} for _ in a
        ]
        dtype, (rows, n) = sum_type(kernel), kernel.output_shape
        self._sums = [poisoned(rows * n * dtype.itemsize).view(dtype).reshape(rows, n) for _ in a]
        self._l0c: dict[tuple[int, int], list[Array]] = {}

    def run(self, omit: Omit | None) -> list[Array]:
        """The finished sum of each rank."""
        actions = {
            "push": self._push,
            "multiply": self._multiply,
            "store": self._store,
            "atomic_add": self._store,
            "reduce": self._reduce,
        }
        with np.errstate(all="ignore"):
            count = act_out(self._protocol, omit, lambda step, work: actions[step.kind](step, work))
        check_omitted(omit, count)
        return self._sums

    def _bytes(self, step: Step, work: Work) -> list[Array]:
        """Views of what a step touches, at the very addresses that the checker watches."""
        return [
            np.ndarray(
                (region.rows, region.length),
                np.uint8,
                self.memories[rank][memory],
                region.start,
                (region.pitch or region.length, 1),
            )
            for rank, memory, region, _ in accesses_of(self._kernel, step, work)
        ]

    def _push(self, step: Step, work: Work) -> None:
        kernel, places = self._kernel, self._bytes(step, work)
        if kernel.operator.computes_first:
            sources, places = places[:1], places[1:]
        else:
            rows = kernel.rows_of_a(work.rows[0].peer, rows_sent(kernel, step, work))
            sources = wire.to_bytes(self._a[step.rank][rows])
        for place, source in zip(places, sources, strict=True):
            place[...] = source

    def _operand(self, step: Step, rows: Rows) -> Matrix:
        kernel = self._kernel
        if kernel.operator.computes_first or rows.peer == step.rank:
            return self._a[step.rank][kernel.rows_of_a(rows.peer, rows.span)]
        return wire.rows_of_a(kernel, [part[0] for part in self._bytes(step, Work((rows,)))])

    def _multiply(self, step: Step, work: Work) -> None:
        kernel, columns = self._kernel, slice(work.columns.start, work.columns.stop)
        assert work.mmad is not None
        b = self._b[step.rank][kernel.rows_of_b(work.rows[0].peer), columns]
        depth = range(kernel.depth)
        products = [work.mmad.multiply(self._operand(step, rows), b, depth) for rows in work.rows]
        if held := self._l0c.get((step.rank, step.core)):
            products = list(map(add, held, products))
        self._l0c[step.rank, step.core] = products

    def _store(self, step: Step, work: Work) -> None:
        kernel, products = self._kernel, self._l0c.pop((step.rank, step.core))
        if kernel.operator.computes_first:
            for place, product in zip(self._bytes(step, work), products, strict=True):
                place[...] = wire.to_bytes(cast(product, kernel.out_dtype))[0].reshape(place.shape)
            return
        columns = slice(work.columns.start, work.columns.stop)
        for (source, span), product in zip(work.rows, products, strict=True):
            block = self._sums[step.rank][kernel.rows_of_output(source, span), columns]
            if step.kind == "atomic_add":
                block[...] = add_atomically(block, product)
            else:
                block[...] = cast(product, block.dtype)

    def _reduce(self, step: Step, work: Work) -> None:
        kernel, span = self._kernel, work.rows[0].span
        parts = (wire.rows_of_product(kernel, part[0]) for part in self._bytes(step, work))
        self._sums[step.rank][span.start : span.stop] = add_rounded(parts)
