"""Takes a call on lists of matrices apart, into a call for each problem."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from catlass_py._support.limits import MAX_TILES
from catlass_py._support.text import counted
from catlass_py._support.validate import whole_number
from catlass_py.errors import ArgumentError, CatlassError


def is_list_of_matrices(value: object) -> bool:
    return isinstance(value, list | tuple) and any(getattr(x, "ndim", 0) > 1 for x in value[:1])


def count_problems(a: object, b: object) -> int:
    if not isinstance(a, list | tuple) or not isinstance(b, list | tuple):
        raise ArgumentError(
            "A GroupedGemm needs groups, the rows of each group; or else a and b must both be "
            "lists, with a matrix for each problem."
        )
    if len(a) != len(b):
        raise ArgumentError(
            f"The lists a and b need a matrix for each problem, but hold {len(a)} and {len(b)}."
        )
    return whole_number("The number of problems", len(a), most=MAX_TILES)


def for_each_problem(value: object, name: str, count: int) -> Sequence[Any]:
    """A list's own entries. Anything else is shared."""
    if not isinstance(value, list):
        return [value] * count
    if len(value) != count:
        raise ArgumentError(
            f"{name} is a list of {len(value)}, but a list needs an entry for each of "
            f"{counted(count, 'problem')}. What they share is passed as an array or a number.",
            name=name,
            expected=count,
            got=len(value),
        )
    return value


def outs_of(out: object, count: int) -> Sequence[Any]:
    """Problems cannot share an output, so a tuple has an entry for each too."""
    if out is not None and not isinstance(out, list | tuple):
        raise ArgumentError(
            f"out must be a list with an entry (or None) for each of {counted(count, 'problem')}, "
            f"got {type(out).__name__}."
        )
    return for_each_problem(out if out is None else list(out), "out", count)


@contextlib.contextmanager
def in_problem(index: int) -> Iterator[None]:
    """Has the library's errors say which problem they are about."""
    try:
        yield
    except CatlassError as error:
        error.args = (f"In problem {index}: {error}",)
        vars(error)["problem"] = index
        raise
