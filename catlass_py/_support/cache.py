"""A small cache that threads can share."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


class BoundedCache(Generic[Value]):
    """Keeps the newest `size` entries. Unlike `lru_cache`, it makes values from more than keys."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._entries: dict[Hashable, Value] = {}
        self._lock = threading.Lock()

    def get(self, key: Hashable, make: Callable[[], Value]) -> Value:
        """The value under `key`, made if need be. Two threads may both make it."""
        value = self._entries.get(key)
        if value is None:
            value = make()
            with self._lock:
                self._entries[key] = value
                if len(self._entries) > self._size:
                    del self._entries[next(iter(self._entries))]
        return value

    def __reduce__(self) -> tuple[Any, ...]:
        return BoundedCache, (self._size,)
