"""NumPy meanings of the vector instructions that no single ufunc has.

Operands are arrays or NumPy scalars of the type of `out`, and `out` may be one of them.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from catlass_py.device.formats import Array


def copy(x: Any, *, out: Array) -> None:
    out[...] = x


def divide(x: Any, y: Any, *, out: Array) -> None:
    """Integers truncate toward zero, and give 0 for a zero divisor."""
    if out.dtype.kind == "f":
        np.divide(x, y, out=out)
    else:
        np.floor_divide(x - np.fmod(x, y), y, out=out)


def maximum(x: Any, y: Any, *, out: Array) -> None:
    """NaN propagates, and +0 is above -0."""
    _extreme(np.maximum, np.bitwise_and, x, y, out)


def minimum(x: Any, y: Any, *, out: Array) -> None:
    """NaN propagates, and -0 is below +0."""
    _extreme(np.minimum, np.bitwise_or, x, y, out)


def _extreme(pick: np.ufunc, merge_signs: np.ufunc, x: Any, y: Any, out: Array) -> None:
    # Which zero NumPy picks depends on the CPU, so ties are settled on the bits.
    if out.dtype.kind != "f" or (np.ndim(y) == 0 and y != 0) or not (ties := x == y).any():
        pick(x, y, out=out)
        return
    bits = f"u{out.itemsize}"
    merged = merge_signs(x.view(bits), y.view(bits))
    pick(x, y, out=out)
    np.copyto(out.view(bits), merged, where=ties)


def relu(x: Any, *, out: Array) -> None:
    zero = out.dtype.type(0)
    np.maximum(x, zero, out=out)
    np.add(out, zero, out=out)  # Turns -0 into +0.


def leaky_relu(x: Any, slope: Any, *, out: Array) -> None:
    """The sign bit decides, so -0 gives -0 times the slope."""
    out[...] = np.where(np.signbit(x), x * slope, x)


def select(mask: Any, x: Any, y: Any, *, out: Array) -> None:
    out[...] = np.where(mask != 0, x, y)


def rsqrt(x: Any, *, out: Array) -> None:
    np.reciprocal(np.sqrt(x, out=out), out=out)


def silu(x: Any, *, out: Array) -> None:
    out[...] = x / (1 + np.exp(-x.astype(np.float64)))


def sigmoid(x: Any, *, out: Array) -> None:
    out[...] = 1 / (1 + np.exp(-x.astype(np.float64)))


def erf(x: Any, *, out: Array) -> None:
    out[...] = np.frompyfunc(math.erf, 1, 1)(x)
