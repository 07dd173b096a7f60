"""The size at which a float product passes from the generated matmul to BLAS."""

from __future__ import annotations

import math
import os

from catlass_py.codegen.llvm.jit import Target
from catlass_py.device.cube import Operands
from catlass_py.errors import ArgumentError

VARIABLE = "CATLASS_PY_BLAS_ABOVE"
# The NEON kernel has never been timed. It gets only products so small that little can be lost.
_ON_ARM = 128**3


def largest_product(operands: Operands, target: Target) -> float:
    """The greatest M×N×K that the generated matmul takes."""
    if operands.a.is_integer:
        return math.inf
    if not (text := os.environ.get(VARIABLE)):
        return _ON_ARM if target.is_arm else math.inf
    try:
        size = float(text)
    except ValueError:
        size = math.nan
    if not size >= 0:
        raise ArgumentError(
            f"{VARIABLE} must be a value of M×N×K, such as 0, 2e6 or inf, got {text!r}."
        )
    return size
