"""Lets threads finish their work in any order, and still add it up in one."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence


class InOrder:
    """Runs the actions of numbered pieces of work by their numbers, however they arrive."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waiting: dict[int, Sequence[Callable[[], object]]] = {}
        self._next = 0

    def add(self, number: int, actions: Sequence[Callable[[], object]]) -> None:
        with self._lock:
            self._waiting[number] = actions
            while self._next in self._waiting:
                for action in self._waiting.pop(self._next):
                    action()
                self._next += 1
