"""Joins the meanings of nodes into that of their graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import attrs

from catlass_py.device.formats import DType
from catlass_py.epilogue.meaning.builder import MeaningBuilder, Value
from catlass_py.epilogue.meaning.forms import Access, Apply, Opaque
from catlass_py.epilogue.meaning.meaning import Meaning, Unit, unit_of
from catlass_py.errors import CatlassError, GraphError

NOMINAL_COLUMNS = 256
"""The width of an accumulator where no matmul gives one."""


class Statement(NamedTuple):
    """What one node has to say."""

    member: int
    name: str
    dtype: DType
    fields: Sequence[str]
    """Of its `Arguments`."""
    meaning: Callable[..., Value] | None
    """Its own, or one that it inherits."""
    holds: bool
    """Whether that meaning is true of it."""
    has_own_stages: bool


class Flattener(MeaningBuilder):
    """Takes nodes in visit order."""

    def __init__(self, n: int, *, is_gated: bool = False) -> None:
        super().__init__(n, is_gated=is_gated)
        self._units: dict[bool, list[Unit]] = {True: [], False: []}

    def add(self, node: Statement, inputs: Sequence[Value], *, runs: bool = True) -> Value:
        """The node's value."""
        self._member, self._name, self._dtype, self._fields = node[:4]
        first = len(self._forms)
        result = (
            node.meaning(self, *inputs)
            if node.meaning and node.holds
            else self._opaque(node, inputs)
        )
        if not isinstance(result, Value) or result.dtype != node.dtype:
            got = result.dtype if isinstance(result, Value) else repr(result)
            raise GraphError(
                f"The meaning of node {node.member} must return a value of its "
                f"element_output, {node.dtype}; got {got}.",
                rule="output",
            )
        own = range(first, len(self._forms))
        if node.has_own_stages:
            if any(each.width != self.n for each in (*inputs, result)):
                raise GraphError(
                    f"Node {node.member} has stages of its own, so it takes and gives values of "
                    f"the result's {self.n} columns. Store another width with m.write."
                )
            operands = tuple(each.number for each in inputs)
            self._units[runs].append(Unit(node.member, tuple(own), operands, result.number, True))
        else:
            self._units[runs] += [unit_of(number, self._forms[number]) for number in own]
        return result

    def placeholder(self, dtype: DType) -> Value:
        """An input for a node that never runs."""
        return self._add(Opaque, dtype, (self.n,), ())

    def finish(self) -> Meaning:
        used = {operand for form in self._forms for operand in form.operands}
        unused = self._references - used
        running, idle = (
            tuple(unit for unit in self._units[runs] if unit.is_node or unit.result not in unused)
            for runs in (True, False)
        )
        panels = 2 if self._is_gated else 1
        return Meaning(tuple(self._forms), self.n, panels, running, idle, self._numbers)

    def _opaque(self, node: Statement, inputs: Sequence[Value]) -> Value:
        first = len(self._forms)
        if node.meaning:
            node.meaning(self, *inputs)
        accesses = [
            attrs.evolve(x, operands=()) for x in self._forms[first:] if isinstance(x, Access)
        ]
        del self._forms[first:]
        return self._add(Opaque, node.dtype, (self.n,), inputs, accesses=tuple(accesses))


def only_apply(node: Statement, count: int) -> Apply | None:
    """The op of a node that does nothing but apply it to `count` inputs, in their order."""
    flat = Flattener(NOMINAL_COLUMNS, is_gated=True)
    try:
        flat.add(node, [flat.placeholder(node.dtype) for _ in range(count)])
    except (CatlassError, ValueError):  # It has another width in mind.
        return None
    *inputs, last = flat.finish().forms
    is_it = len(inputs) == count and last.operands == (*range(count),)
    return last if is_it and isinstance(last, Apply) else None
