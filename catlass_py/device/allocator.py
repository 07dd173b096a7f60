"""The bump allocator of on-chip memory."""

from __future__ import annotations

import numpy as np

from catlass_py._support.integers import round_up
from catlass_py.device.cube import BLOCK_BYTES
from catlass_py.device.formats import Array

POISON = 0xFF
"""Fills fresh memory. It reads as NaN in float32, float16, bfloat16 and fp8."""


def poisoned(nbytes: int) -> Array:
    """Fresh memory, as bytes."""
    return np.full(nbytes, POISON, np.uint8)


class Allocator:
    """Hands out consecutive aligned byte ranges and never frees one.

    It only counts: the caller compares `offset` with the capacity, and so can report the whole
    demand and not just the first buffer that overflows.
    """

    def __init__(self, offset: int = 0) -> None:
        self.offset = offset

    def take(self, nbytes: int, alignment: int = BLOCK_BYTES) -> int:
        """Reserve `nbytes` and give their start. Start and size both round up to `alignment`."""
        start = round_up(self.offset, alignment)
        self.offset = start + round_up(nbytes, alignment)
        return start
