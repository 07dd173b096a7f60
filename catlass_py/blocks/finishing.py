"""Runs an epilogue on an accumulator that was summed elsewhere."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from catlass_py.blocks.pipeline import Call, Planner
from catlass_py.device.arrays import TensorSpec
from catlass_py.device.formats import Array


class Finisher:
    """The second half of a call of a Gemm on operands like `a` and `b`. Making one plans it."""

    def __init__(
        self, planner: Planner, a: TensorSpec, b: TensorSpec, named: Mapping[str, object]
    ) -> None:
        self._runner, self._arguments = planner.prepare(Call(a, b, named, None, None))
        self.plan = self._runner.plan

    def __call__(self, accumulator: Array) -> Any:
        """What the call would give if `a @ b` came to `accumulator`, which stays untouched."""
        m, n = accumulator.shape[-2:]
        a, b = np.empty((m, 0), np.float32), np.empty((0, n), np.float32)
        return self._runner(a, b, self._arguments, accumulator)
