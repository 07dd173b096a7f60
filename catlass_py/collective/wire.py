"""Rows of a matrix as the bytes that travel, and back."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from catlass_py.collective.kernel import Kernel
from catlass_py.device.formats import Array
from catlass_py.device.matrices import Matrix
from catlass_py.device.mx import MxTensor


def to_bytes(matrix: Matrix) -> list[Array]:
    """One flat uint8 array for each area of a window: the elements, then any scales."""
    parts = matrix.to_packed() if isinstance(matrix, MxTensor) else (matrix,)
    return [np.ascontiguousarray(part).reshape(-1).view(np.uint8) for part in parts]


def rows_of_a(kernel: Kernel, parts: Sequence[Array]) -> Matrix:
    """The inverse of `to_bytes`, for rows of A."""
    element, shape = kernel.operands.a, (len(parts[0]) // kernel.window[0].row_bytes, kernel.depth)
    if kernel.operands.mx:
        return MxTensor.from_packed(parts[0], parts[1], element, shape)
    return parts[0].view(element.dtype).reshape(shape)


def rows_of_product(kernel: Kernel, data: Array) -> Array:
    """The inverse of `to_bytes`, for rows of a rounded product."""
    return data.view(kernel.out_dtype).reshape(-1, kernel.n)
