"""The multiplies of a rank, one for each source and round, through `Gemm`."""

from __future__ import annotations

import attrs
import numpy as np

from catlass_py.codegen.backends import resolve_backend
from catlass_py.collective.kernel import Kernel, shared
from catlass_py.collective.rounds import rows_of
from catlass_py.device.casts import cast
from catlass_py.device.formats import Array
from catlass_py.device.matrices import Matrix
from catlass_py.host.widening import Widener


class Products:
    """Products with one B. Where BLAS multiplies, B is converted once and not by each multiply."""

    def __init__(self, kernel: Kernel, b: Matrix) -> None:
        self._kernel, self._gemm, self._widener = kernel, kernel.gemm, None
        if kernel.gemm.mode == "fast":
            # The user's tiles are proved for the real types, and may not fit float32.
            self._gemm = shared(attrs.evolve(kernel.gemm, scheduler=None))
            backend, operands = resolve_backend(kernel.gemm.backend), kernel.operands
            if (operands.mx or backend == "numpy") and not operands.a.is_integer:
                self._widener = Widener(backend, None)
        self._b = self._widened(b)

    def multiply(self, a: Matrix, source: int) -> Array:
        """Rows of the A of `source` times their part of B; rounded, if the product is to travel."""
        kernel = self._kernel
        a = self._widened(a)
        if isinstance(a, np.ndarray):
            # Layout changes the order along K, and rows from another process come in this one.
            a = np.ascontiguousarray(a)
        product: Array = self._gemm(a, self._b[kernel.rows_of_b(source)])
        return cast(product, kernel.out_dtype) if kernel.operator.computes_first else product

    def _widened(self, matrix: Matrix) -> Matrix:
        if self._widener is None or self._widener.is_ready(matrix):
            return matrix
        return self._widener.widened(matrix)


def tile_of(kernel: Kernel, a: Matrix, target: int, index: int) -> Matrix:
    """The rows of a rank's A that serve `target` in a round."""
    return a[kernel.rows_of_a(target, rows_of(kernel.rounds, index))]
