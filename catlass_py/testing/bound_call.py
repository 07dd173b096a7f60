"""A call taken apart, for the checks that go through its meaning themselves."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from catlass_py.blocks.call.operands import Pair, as_matrix
from catlass_py.blocks.gemm import Gemm, GroupedGemm
from catlass_py.errors import ArgumentError


class BoundCall:
    """`gemm(a, b, **arguments)`, planned and bound. It never writes to the caller's arrays."""

    def __init__(self, gemm: object, a: object, b: object, arguments: Mapping[str, Any]) -> None:
        if not isinstance(gemm, (Gemm, GroupedGemm)):
            raise ArgumentError(
                f"gemm must be a Gemm or a GroupedGemm, got {gemm!r}; wrap it in one."
            )
        if isinstance(gemm, GroupedGemm) and arguments.get("groups") is None:
            raise ArgumentError(
                "A GroupedGemm needs its groups here. Take a problem of a list alone, with a Gemm."
            )
        self.operands = Pair(as_matrix(a, "a"), as_matrix(b, "b"))
        self._runner, self.arguments = gemm._planner.prepare(
            gemm._call(*self.operands, **arguments)
        )
        self.arguments.destinations.clear()
        self.plan = self._runner.plan

    def run(self) -> Any:
        return self._runner(self.operands, self.arguments)
