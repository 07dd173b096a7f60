"""Runs a call on the checked engine, and shows a watcher every traversal of the graph."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import attrs

from catlass_py.blocks.call.operands import Pair, as_matrix
from catlass_py.blocks.call.options import Options
from catlass_py.blocks.checked.runner import TileRunner
from catlass_py.blocks.checked.sub_block import Traversal
from catlass_py.blocks.pipeline import Call, Planner


class WatchedCall:
    """A planned call. Every node is held to the contract, built-in ones too."""

    def __init__(self, options: Options, call: Call) -> None:
        self._options = attrs.evolve(options, mode="checked")
        self._operands = Pair(as_matrix(call.a, "a"), as_matrix(call.b, "b"))
        call = call._replace(a=self._operands[0], b=self._operands[1])
        runner, self._arguments = Planner(self._options).prepare(call)
        self._arguments.destinations.clear()  # The caller's arrays stay as they are.
        self.plan, self._interface = runner.plan, runner.interface

    def run(self, watch: Callable[[tuple[int, ...], Traversal], None]) -> tuple[Any, ...]:
        """The outputs, always as a tuple."""
        results = TileRunner(self.plan, self._interface, self._options, watch)(
            self._operands, self._arguments
        )
        return results if isinstance(results, tuple) else (results,)
