"""The depth-first order of a graph without cycles."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable
from operator import attrgetter
from typing import TypeVar

_T = TypeVar("_T")


def in_order(
    roots: Iterable[_T],
    operands_of: Callable[[_T], Iterable[_T]] = attrgetter("operands"),
    known: Container[_T] = (),
) -> list[_T]:
    """The roots and what they need beyond `known`: each once, and after its operands."""
    done: dict[_T, None] = {}
    stack = [root for root in roots if root not in known][::-1]
    while stack:
        if pending := [x for x in operands_of(stack[-1]) if x not in done and x not in known]:
            stack.extend(reversed(pending))
        else:
            done.setdefault(stack.pop())
    return list(done)
