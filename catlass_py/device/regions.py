"""Sets of bytes, and an index that finds the ones that overlap."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np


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
    """Regions filed by size class and address, so that a search skips the distant ones."""

    def __init__(self) -> None:
        self._levels: dict[int, dict[int, list[tuple[int, Region]]]] = {}

    def add(self, region: Region) -> None:
        level = (region.stop - region.start).bit_length()
        bucket = self._levels.setdefault(level, {}).setdefault(region.start >> level, [])
        bucket.append((region.stop, region))

    def overlapping(self, region: Region) -> Iterator[Region]:
        start, stop = region.start, region.stop
        for level, buckets in self._levels.items():
            # A region of this level is shorter than a bucket, so it starts at most one earlier.
            nearby = range((start >> level) - 1, (stop >> level) + 1)
            keys = nearby if len(nearby) < len(buckets) else (k for k in buckets if k in nearby)
            for key in keys:
                for end, known in buckets.get(key, ()):
                    if start < end and known.start < stop and known.first_overlap(region):
                        yield known
