"""Rounding of whole numbers, and of arrays of them, to multiples."""

import itertools
from collections.abc import Iterable
from typing import Any, TypeVar

from numpy.typing import NDArray

Whole = TypeVar("Whole", int, NDArray[Any])


def ceil_div(value: Whole, divisor: Whole | int) -> Whole:
    quotient: Whole = -(-value // divisor)
    return quotient


def round_up(value: Whole, multiple: int) -> Whole:
    rounded: Whole = ceil_div(value, multiple) * multiple
    return rounded


def round_down(value: int, multiple: int) -> int:
    return value // multiple * multiple


def runs_of(counts: Iterable[int]) -> list[slice]:
    """Slices of those lengths, one after another."""
    return [slice(*ends) for ends in itertools.pairwise(itertools.accumulate(counts, initial=0))]
