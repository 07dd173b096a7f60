"""The accumulator of a call, with the error that a cube's order of summing may add."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import attrs
import numpy as np

from catlass_py.blocks.call.operands import Pair
from catlass_py.blocks.plan.plan import Plan
from catlass_py.device.formats import FLOAT32, FLOAT64, Array, is_integer
from catlass_py.device.matrices import Matrix
from catlass_py.device.mx import MxTensor
from catlass_py.device.views import PackedView, ScaledView
from catlass_py.testing.bounds import factor_of
from catlass_py.testing.intervals import Interval
from catlass_py.testing.values import widened

_HALF_ULP = 2.0**-24


class Places(NamedTuple):
    """Elements of one batch item. `rows` and `cols` have two axes each, and broadcast."""

    item: int
    rows: Array
    cols: Array


def as_columns(matrix: Array) -> Array:
    """What a kernel that expects columns makes of a matrix stored by rows."""
    *leading, height, width = matrix.shape
    return matrix.reshape(*leading, width, height).swapaxes(-1, -2)


def as_rows(matrix: Array) -> Array:
    return matrix.swapaxes(-1, -2).reshape(matrix.shape)


MISREADINGS: dict[str, Callable[[Array], Array]] = {
    "lies row by row, and was read column by column": as_columns,
    "lies column by column, and was read row by row": as_rows,
}


def _with_elements(matrix: Matrix, change: Callable[[Array], Array]) -> Matrix:
    """The scales stay where they were."""
    if isinstance(matrix, ScaledView):
        values = _with_elements(matrix.values, change)
        assert isinstance(values, np.ndarray)
        return attrs.evolve(matrix, values=values)
    if isinstance(matrix, MxTensor):
        return MxTensor(change(matrix.codes), matrix.scales, matrix.format, matrix.axis)
    return change(matrix.elements() if isinstance(matrix, PackedView) else matrix)


class Cube:
    """Items count through the batch. The rows of `sums` are those of the result."""

    def __init__(self, plan: Plan, operands: Pair) -> None:
        self.plan, self.operands = plan, operands
        self.indices = list(np.ndindex(*plan.batch))
        self.tops = list(itertools.accumulate(plan.schedule.groups or (plan.m,), initial=0))
        self.group_of = np.searchsorted(self.tops[1:-1], np.arange(plan.m), "right")
        self._is_exact = is_integer(plan.operands.accumulator)
        self.factors = functools.lru_cache(2)(self._factors)
        """A as (M, K) and B as (G, K, N) for an item."""
        self.misread = functools.lru_cache(4)(self._misread)
        """One of the two, if it is read in the other layout."""
        width, count = plan.n * plan.operands.b_panels, len(self.indices)
        self.sums = np.zeros((count, plan.m, width), FLOAT64 if self._is_exact else FLOAT32)
        self._norms = []
        for item in range(count):
            a, b = self.factors(item)
            for group, rows in enumerate(itertools.starmap(slice, itertools.pairwise(self.tops))):
                np.matmul(a[rows], b[group], out=self.sums[item, rows])
            self._norms.append((norms(a, -1), norms(b, -2), a.shape[-1]))

    def _factors(self, item: int) -> tuple[Array, Array]:
        return self._values(self.operands.a, 0, item), self._values(self.operands.b, 1, item)

    def _misread(self, side: int, misreading: str, item: int) -> Array:
        return self._values(
            _with_elements(self.operands[side], MISREADINGS[misreading]), side, item
        )

    def _values(self, matrix: Matrix, side: int, item: int) -> Array:
        dtype = FLOAT64 if self._is_exact else FLOAT32
        values = factor_of(self.plan, matrix, side, self.indices[item], dtype)
        return values[None] if side and values.ndim == 2 else values

    def at(self, places: Places, change: Array | float = 0.0) -> Interval:
        """The accumulator, with `change` added."""
        item, rows, cols = places
        of_a, of_b, depth = self._norms[item]
        sums, mass = (
            widened(self.sums[item][rows, cols]),
            of_a[rows] * of_b[self.group_of[rows], cols],
        )
        return self.around(sums + change, abs(sums) + np.abs(change), mass, depth)

    def around(self, sums: Array, size: Array, mass: Array, depth: int) -> Interval:
        """`mass` bounds the sum of the products' magnitudes.

        Errors pile up only as far as the products share a sign, and otherwise grow as the root of
        their number. The worst case of `bounds` would hide a wrong rounding mode in a long sum.
        """
        if self._is_exact:
            return Interval(sums, sums)
        error = _HALF_ULP * ((depth / 2 + 4) * size + 2 * math.sqrt(depth) * mass)
        return Interval(sums, sums).padded(error)

    def product(self, left: Array, right: Array, places: Places) -> Interval:
        """The accumulator if the rows and columns of those places had been these."""
        mass = norms(left, -1).reshape(places.rows.shape) * norms(right, -2)
        sums = dot(left, right, places)
        return self.around(sums, abs(sums), mass, len(right))


def picked(a: Array, b: Array, places: Places) -> tuple[Array, Array]:
    """The rows of A and the columns of B that the places need."""
    cols = places.cols.ravel()
    is_run = len(cols) and (np.diff(cols) == 1).all()
    return a[places.rows.ravel()], b[:, cols[0] : cols[-1] + 1] if is_run else b[:, cols]


def dot(left: Array, right: Array, places: Places) -> Array:
    """Of what was picked for `places`: a block, or a row of single elements."""
    is_block = places.rows.shape[1] == 1
    return widened(left @ right if is_block else np.einsum("pk,kp->p", left, right)[None])


def norms(matrix: Array, axis: int) -> Array:
    axes = "...k,...k->..." if axis == -1 else "...kn,...kn->...n"
    return np.asarray(np.sqrt(np.einsum(axes, matrix, matrix, dtype=FLOAT64)))
