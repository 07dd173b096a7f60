"""The depth-first order of a graph without cycles."""

from __future__ import annotations

from collections.abc import Callable, Container, Generator, Iterable
from operator import attrgetter
from typing import Any, TypeVar

_T = TypeVar("_T")
_R = TypeVar("_R")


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


def unwound(steps: Callable[[_T], Generator[_T, _R, _R]], first: _T) -> _R:
    """A recursive function whose calls are `yield`s, so that no depth meets Python's limit."""
    stack = [steps(first)]
    result: Any = None
    while stack:
        try:
            stack.append(steps(stack[-1].send(result)))
            result = None
        except StopIteration as finished:
            stack.pop()
            result = finished.value
    return result  # type: ignore[no-any-return]
