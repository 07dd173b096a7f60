"""Branches and loops in which SIMT threads that run together go different ways.

The code runs once, with only some threads active. After each arm or turn, every variable that it
may assign is merged, so that the other threads keep their old values.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from catlass_py.device.formats import Array
from catlass_py.tla.machine.lockstep import Apart, Lockstep
from catlass_py.tla.values.numeric import RUNTIME, Numeric, at_run_time, make
from catlass_py.tla.values.threadwise import picked


class _Unknown:
    """A variable that some threads lack, or that no array can hold. Any use ends the pass."""

    def _refuse(self, *_: object) -> NoReturn:
        raise Apart

    __bool__ = __eq__ = __hash__ = __getattr__ = _refuse


UNKNOWN = _Unknown()


def carry(value: Any) -> Any:
    """A value that a run-time branch or loop may change. A Python number becomes a Numeric."""
    if isinstance(value, Numeric):
        return value if value.level else at_run_time(value)
    return at_run_time(value) if type(value) in (int, float, bool) else value


def _merged(active: Array, new: Any, old: Any) -> Any:
    if new is old:
        return new
    if new is None or old is None:  # `is None` would not notice an unknown.
        raise Apart
    if type(new) is not type(old) or not isinstance(new, Numeric):
        return UNKNOWN
    value = picked(active, new.value, old.value, new.is_float)
    return make(type(new), value, new.level | old.level | RUNTIME)


class Split:
    """One branch or loop. `arms` has the threads of each arm, if it is a branch."""

    def __init__(self, lockstep: Lockstep, arms: Sequence[Array] = ()) -> None:
        self._lockstep = lockstep
        self._entered = lockstep.active
        self._arms = iter(arms)
        self._held: dict[str, tuple[Any, Array]] = {}
        """For each variable, its value and the threads for which that is right."""

    def next_arm(self) -> None:
        self._lockstep.active = next(self._arms, self._entered)

    def next_turn(self, goes_on: Any) -> bool:
        """Drop the threads whose loop is over, and say whether any are left."""
        lockstep = self._lockstep
        if not (staying := lockstep.among_active(goes_on)).any():
            lockstep.active = self._entered
            return False
        if not staying.all():
            lockstep.active = lockstep.active & (goes_on != 0)
        lockstep.step()
        return True

    def counting(self, start: Any, end: Any, step: Any) -> Iterator[Any]:
        """The values of a range whose bounds differ between threads."""
        if not self._lockstep.among_active(step).all():
            raise Apart
        while self.next_turn(np.where(step > 0, start < end, start > end)):
            yield start
            start = start + step

    def settle(self, name: str, value: Any) -> Any:
        """A variable's value for all the threads, given what the active ones have made of it."""
        active = self._lockstep.active
        old, known = self._held.get(name, (UNKNOWN, active))
        if value is UNKNOWN:
            value, known = old, known & ~active
        elif active is self._entered or old is UNKNOWN:
            known = active
        elif (merged := _merged(active, value, old)) is not UNKNOWN:
            value, known = merged, known if known is self._entered else known | active
        else:
            known = active
        self._held[name] = value, known
        return value if known is self._entered or (known >= self._entered).all() else UNKNOWN

    def settle_carried(self, name: str, value: Any) -> Any:
        """As `settle`, for a variable in which a Python number becomes a Numeric."""
        if self._lockstep.active is not self._entered and name in self._held:
            old, known = self._held[name]
            self._held[name], value = (carry(old), known), carry(value)
        return self.settle(name, value)

    def select(self, first: Callable[[], Any], second: Callable[[], Any]) -> Any:
        for arm in (first, second):
            self.next_arm()
            value = self.settle("", carry(arm()))
        self.next_arm()
        if value is UNKNOWN:
            raise Apart
        return value
