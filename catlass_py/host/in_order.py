"""Lets threads finish their work in any order, and still add it up in one."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence


class InOrder:
    """Runs the actions of pieces of work by their numbers, however they arrive."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waiting: dict[int, tuple[int, Sequence[Callable[[], object]]]] = {}
        self._next = 0

    def add(self, number: int, actions: Sequence[Callable[[], object]], count: int = 1) -> None:
        """For a piece that has `count` numbers, from `number` on."""
        with self._lock:
            self._waiting[number] = count, actions
            while self._next in self._waiting:
                count, actions = self._waiting.pop(self._next)
                for action in actions:
                    action()
                self._next += count
