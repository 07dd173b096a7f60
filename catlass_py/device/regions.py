"""Sets of bytes, and an index that finds the ones that overlap."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple, TypeVar

import numpy as np

Filed = TypeVar("Filed")


class Region(NamedTuple):
    """`rows` runs of `length` bytes, the first at `start` and each `pitch` after the last."""

    start: int
    length: int
    rows: int = 1
    pitch: int = 0

    @classmethod
    def strided(cls, start: int, length: int, rows: int, pitch: int) -> Region:
        """The same bytes in their simplest form: runs that touch become one."""
        if rows <= 0 or length <= 0:
            return cls(start, 0)
        if rows == 1 or pitch <= length:
            return cls(start, (rows - 1) * pitch + length)
        return cls(start, length, rows, pitch)

    @property
    def stop(self) -> int:
        """One past the last byte."""
        return self.start + (self.rows - 1) * self.pitch + self.length

    def first_overlap(self, other: Region) -> range | None:
        """The first run of bytes that lies in both regions."""
        if self.pitch and self.pitch == other.pitch:
            # Tiles of one matrix, side by side: by far the most common case.
            shift = (self.start - other.start) % self.pitch
            if shift >= other.length and shift + self.length <= self.pitch:
                return None
        if self.start >= other.stop or other.start >= self.stop:
            return None
        if self.pitch and self.pitch == other.pitch:
            # Both repeat alike, so the first run of the later one meets the other if any does.
            earlier, later = (self, other) if self.start <= other.start else (other, self)
            return earlier._overlap_with_run(later.start, later.length)
        if self.rows > other.rows:
            return other.first_overlap(self)
        if self.rows == 1:
            return other._overlap_with_run(self.start, self.length)
        starts = self.start + self.pitch * np.arange(self.rows)
        row = np.maximum((starts - other.start - other.length) // other.pitch + 1, 0)
        hits = (row < other.rows) & (other.start + row * other.pitch < starts + self.length)
        if not hits.any():
            return None
        return other._overlap_with_run(int(starts[hits.argmax()]), self.length)

    def _overlap_with_run(self, start: int, length: int) -> range | None:
        row = max((start - self.start - self.length) // self.pitch + 1, 0) if self.rows > 1 else 0
        own = self.start + row * self.pitch
        shared = range(max(start, own), min(start + length, own + self.length))
        return shared if shared and row < self.rows else None


class RegionIndex:
    """Regions filed by size class and address, so that a search skips the distant ones.

    Tiles of a matrix are filed by column too, since those side by side span the same addresses.
    """

    def __init__(self) -> None:
        self._classes: dict[tuple[int, int, int], dict[int, dict[int, list[Region]]]] = {}

    def add(self, region: Region) -> None:
        pitch, column = _place_in_row(region)
        level = (region.stop - region.start).bit_length()
        width = region.length.bit_length() if pitch else 0
        bucket = self._classes.setdefault((level, pitch, width), {})
        columns = bucket.setdefault(region.start >> level, {})
        columns.setdefault(column >> width, []).append(region)

    def overlapping(self, region: Region) -> Iterator[Region]:
        start, stop = region.start, region.stop
        for (level, pitch, width), buckets in self._classes.items():
            column = start % pitch if pitch else 0
            is_tile = region.pitch in (0, pitch) and column + region.length <= pitch
            for columns in _near(buckets, start, stop, level):
                for filed in (
                    _near(columns, column, column + region.length, width)
                    if is_tile
                    else columns.values()
                ):
                    yield from filter(region.first_overlap, filed)


def _place_in_row(region: Region) -> tuple[int, int]:
    """The pitch and the first column of a tile. Other regions give zeros."""
    column = region.start % region.pitch if region.pitch else 0
    return (region.pitch, column) if column + region.length <= region.pitch else (0, 0)


def _near(buckets: dict[int, Filed], start: int, stop: int, level: int) -> list[Filed]:
    # What a bucket holds is shorter than the bucket, so it starts at most one earlier.
    nearby = range((start >> level) - 1, ((stop - 1) >> level) + 1)
    if len(nearby) < len(buckets):
        return [buckets[key] for key in nearby if key in buckets]
    return [filed for key, filed in buckets.items() if key in nearby]
