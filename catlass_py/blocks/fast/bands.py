"""Bands: runs of a call's rows that are multiplied, and then finished while they are in cache."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from catlass_py._support.integers import ceil_div
from catlass_py.host.inputs import Tensor

MOST_ITEMS = 16 * 1024
"""Of a batch at a time: the engines keep a record of each."""
_CACHED_ELEMENTS = 1024 * 1024
_FEWEST_ROWS, _MOST_ROWS = 128, 1024


class Band(NamedTuple):
    """Whole batch items, or rows of one."""

    first: int
    """The number of its first row, counting through all items."""
    items: tuple[slice, ...]
    rows: slice
    groups: slice | None = None
    counts: tuple[int, ...] | None = None
    """The rows that it has of each of those groups."""

    @property
    def batch(self) -> tuple[int, ...]:
        return tuple(span.stop - span.start for span in self.items)

    @property
    def numbers(self) -> range:
        """Of its rows, counting through all items."""
        count = math.prod(self.batch) * (self.rows.stop - self.rows.start)
        return range(self.first, self.first + count)

    def part(self, tensor: Tensor, has_rows: bool) -> Tensor:
        extents = tensor.shape[:-2]
        spans = self.items if self.groups is None else (self.groups,)
        own = zip(spans[len(spans) - len(extents) :], extents, strict=True)
        key = *[span if extent > 1 else slice(None) for span, extent in own], self.rows
        part: Any = tensor[key if has_rows else key[:-1]]
        return part  # type: ignore[no-any-return]


def band_rows(n: int, k: int) -> int:
    """The most rows of a band that is finished after its matmul.

    B is packed again for each band, so where K is deep a band grows: to twice what stays in
    cache, or else to the size of a 16-bit B.
    """
    cached = _CACHED_ELEMENTS // max(n, 1)
    repaying = max(min(k, 2 * cached), k // 2, _FEWEST_ROWS)
    return max(cached, min(repaying, _MOST_ROWS))


def bands_of(
    batch: tuple[int, ...], m: int, groups: Sequence[int] | None, most_rows: int | None
) -> list[Band]:
    """In the order of their rows. With `most_rows` None, only a very long batch is cut."""
    if not m or not math.prod(batch):
        return []
    if groups is not None:
        return list(_by_group(groups, most_rows or m))
    room = MOST_ITEMS if most_rows is None else min(max(most_rows // m, 1), MOST_ITEMS)
    steps = []
    for extent in reversed(batch):
        steps.append(min(extent, room))
        room //= steps[-1]
    by_axis = [list(_even(extent, step)) for extent, step in zip(batch, steps[::-1], strict=True)]
    bands: list[Band] = []
    for *items, rows in itertools.product(*by_axis, _even(m, most_rows or m)):
        bands.append(Band(bands[-1].numbers.stop if bands else 0, tuple(items), rows))
    return bands


def _even(extent: int, most: int) -> Iterator[slice]:
    size = ceil_div(extent, ceil_div(extent, most))
    return (slice(start, min(start + size, extent)) for start in range(0, extent, size))


def _by_group(groups: Sequence[int], most: int) -> Iterator[Band]:
    """A band ends between groups where it can, so that no B is read twice."""
    first = start = height = 0
    for group, rows in enumerate((*groups, most + 1)):
        if height and height + rows > most:
            counts = tuple(groups[start:group])
            yield Band(first, (), slice(first, first + height), slice(start, group), counts)
            first, height = first + height, 0
        if not height:
            start = group
        if rows <= most:
            height += rows
        elif group < len(groups):
            for span in _even(rows, most):
                own = slice(first + span.start, first + span.stop)
                yield Band(own.start, (), own, slice(group, group + 1), (span.stop - span.start,))
            first += rows
