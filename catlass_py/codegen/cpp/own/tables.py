"""The words that our kernel reads in GM: its schedule, and what each tile holds of each value."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator

import numpy as np

from catlass_py.codegen.cpp.spec import KernelSpec
from catlass_py.codegen.cpp.spelling import INDENT, cannot_export, comment
from catlass_py.scheduler.schedule import (
    CORE,
    GROUP,
    K_OFFSET,
    K_SIZE,
    M_OFFSET,
    M_SIZE,
    N_OFFSET,
    N_SIZE,
)

_WORDS_A_LINE = 16
_MOST_WORDS = 2**24


class Tables:
    """They start with the schedule, in the order that `schedule.hpp` describes."""

    def __init__(self, spec: KernelSpec) -> None:
        self._parts: list[tuple[str, list[int], int]] = []
        self._places: dict[tuple[int, ...], int] = {}
        self._size = 0
        table, groups = spec.schedule.table, spec.schedule.groups
        ends = list(itertools.accumulate(groups or ()))
        # The column of cores is there to be overwritten with the slots.
        blocks = table[:, [M_OFFSET, N_OFFSET, M_SIZE, N_SIZE, K_OFFSET, K_SIZE, GROUP, CORE]]
        row, _, rows, cols, k, _, group, slot = blocks.T
        row += np.array([0, *ends])[group] if groups else 0
        areas = rows * cols * (k != 0)
        slot[:] = (np.cumsum(areas) - areas) * (k != 0)
        addends = blocks[k != 0][np.argsort(k[k != 0], kind="stable")]
        self.addends, self.partial_elements = len(addends), int(areas.sum())
        starts = np.searchsorted(table[:, CORE], range(spec.schedule.cores + 1))
        self.add("Where each core's blocks begin", starts.tolist())
        self.add("Blocks: row, column, rows, columns, k, depth, group, slot", blocks.ravel(), 8)
        self.add("The blocks that add to another's sum", addends.ravel(), 8)
        self.add("The planned group list", ends)

    def add(self, title: str, words: Iterable[int], per_line: int = _WORDS_A_LINE) -> int:
        """Gives the place of the first word."""
        own, first = [int(each) for each in words], self._size
        self._size += len(own)
        if self._size > _MOST_WORDS or max(own, default=0) >= 2**32:
            raise cannot_export("this plan", f"its tables pass {_MOST_WORDS} words of 32 bits.")
        self._parts.append((title, own, per_line))
        return first

    def share(self, title: str, words: Iterable[int]) -> int:
        """As `add`, but equal runs of words are kept once."""
        if (key := tuple(words)) not in self._places:
            self._places[key] = self.add(title, key)
        return self._places[key]

    def lines(self) -> Iterator[str]:
        yield "inline constexpr uint32_t kernelTables[] = {"
        for title, words, per_line in self._parts:
            if words:
                yield INDENT + comment(title)
            for at in range(0, len(words), per_line):
                yield INDENT + " ".join(f"{each}," for each in words[at : at + per_line])
        yield "};"
