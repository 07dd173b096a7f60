"""The pipes of a core, and the queue of each."""

from __future__ import annotations

import enum
from collections import deque
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from catlass_py._support.source import SourceLine
from catlass_py.device.ordering import Clock, Pipe
from catlass_py.tla.machine.signals import Signal

Kind = Literal["cube", "vector"]


class PipeId(enum.Enum):
    """A pipe of a core. `ALL` is for `pipe_barrier`."""

    SCALAR = "scalar"
    VECTOR = "vector"
    CUBE = "cube"
    MTE1 = "mte1"
    MTE2 = "mte2"
    MTE3 = "mte3"
    FIX = "fix"
    ALL = "all"

    __hash__ = object.__hash__


class Wait(NamedTuple):
    """Why something cannot go on yet."""

    ready: Callable[[], object]
    awaited: str
    line: SourceLine
    signals: Sequence[Signal] = ()


class Lane:
    """A pipe and its queue. An entry holds what the scalar stream had waited for by then."""

    def __init__(self, pipe: Pipe, slow: bool) -> None:
        self.pipe = pipe
        self.slow = slow
        self.queue: deque[tuple[Callable[[Pipe], None], Wait | None, Clock]] = deque()
        self._after: Clock | None = None

    def advance(self) -> bool:
        """Run the first operation, if there is one that can run."""
        if not self.queue:
            return False
        action, wait, after = self.queue[0]
        if wait is not None and not wait.ready():
            return False
        self.queue.popleft()
        if after is not self._after:
            self._after = after
            self.pipe.acquire(after)
        action(self.pipe)
        return True
