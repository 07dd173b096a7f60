"""Works through a visitor's nesting from the inside out, however deep it is."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import TypeVar

from catlass_py.epilogue.contract import VisitorImpl
from catlass_py.epilogue.graph.visitors import Composite, Visitor

Result = TypeVar("Result")


def inside_out(
    visitor: Visitor,
    of_node: Callable[[int, VisitorImpl], Result],
    of_graph: Callable[[Composite, list[Result]], Result],
) -> Result:
    """Call `of_node` on each node with its member, and `of_graph` on the results of each graph."""
    members = itertools.count()
    results: list[Result] = []
    stack = [(visitor, False)]
    while stack:
        each, is_open = stack.pop()
        if not isinstance(each, Composite):
            results.append(of_node(next(members), each))
        elif is_open:
            count = len(each.members)
            results[-count:] = [of_graph(each, results[-count:])]
        else:
            stack += [(each, True), *((member, False) for member in reversed(each.members))]
    return results[0]
