"""Mutexes: locked by hand, by a guard round a block, or by `auto_sync`."""

from __future__ import annotations

import contextlib
from collections.abc import Hashable, Iterable, Iterator
from typing import Any

import attrs

from catlass_py.tla.errors import TlaCoreAPIError
from catlass_py.tla.machine.pipes import PipeId
from catlass_py.tla.machine.spaces import Allocation
from catlass_py.tla.ops.flags import as_pipe, refuse_auto_sync
from catlass_py.tla.scope import Scope, doubt, in_kernel, in_region
from catlass_py.tla.values.numeric import constant

MUTEX_IDS = 32


@attrs.frozen
class Mutex:
    """A lock of one core. Two mutexes with one id are the same lock."""

    resource: str
    id: int

    def lock(self, *, pipe: Any) -> None:
        """As `mutex_lock`."""
        mutex_lock(self, pipe=pipe)

    def unlock(self, *, pipe: Any) -> None:
        """As `mutex_unlock`."""
        mutex_unlock(self, pipe=pipe)


def _identity(handle: Any) -> Hashable:
    if not isinstance(handle, Mutex):
        raise TlaCoreAPIError(f"Expected a mutex from tla.mutex, got {handle!r}.")
    return handle.resource if handle.id < 0 else handle.id


def mutex(resource: str, id: int = -1) -> Mutex:
    """A mutex with an id from 0 to 31. With the default id, its name tells it from the others."""
    scope = in_kernel("mutex")
    number = constant(id, "The id of a mutex")
    if not resource or not isinstance(number, int) or not -1 <= number < MUTEX_IDS:
        raise TlaCoreAPIError(
            f"A mutex needs a name and an id from -1 to 31, got {resource!r} and {id!r}."
        )
    if number < 0:
        scope.findings.note("default-mutex-id", "Release 2.1.0 does not compile the mutex id -1.")
    return Mutex(resource, number)


def _by_hand(op: str) -> Scope:
    scope = in_region(op)
    refuse_auto_sync(scope, op)
    if scope.guards:
        doubt(f"{op} cannot stand inside a mutex_guard.")
    return scope


def mutex_lock(mutex_value: Mutex, *, pipe: Any) -> None:
    """Hold `pipe` until the previous lock of this mutex, in program order, is released."""
    core, identity, pipe = _by_hand("mutex_lock").core, _identity(mutex_value), as_pipe(pipe)
    if core is not None:
        core.lock(identity, pipe, f"`{mutex_value.resource}`")


def mutex_unlock(mutex_value: Mutex, *, pipe: Any) -> None:
    """Release a mutex once the earlier operations of `pipe` are done."""
    core, identity, pipe = _by_hand("mutex_unlock").core, _identity(mutex_value), as_pipe(pipe)
    if core is not None and not core.unlock(identity, pipe):
        doubt(f"{pipe.name} unlocks the mutex `{mutex_value.resource}`, which it has not locked.")


class MutexGuard:
    """Learns its pipe from the first operation of its body, and locks just before that."""

    def __init__(self, mutexes: tuple[Mutex, ...]) -> None:
        self._names = {_identity(handle): f"`{handle.resource}`" for handle in mutexes}
        self._pipe: PipeId | None = None

    def __enter__(self) -> None:
        scope = in_region("mutex_guard")
        refuse_auto_sync(scope, "mutex_guard")
        self._pipe = None
        scope.guards.append(self)

    def __exit__(self, error_type: object, *_: object) -> None:
        scope = in_kernel("mutex_guard")
        scope.guards.remove(self)
        if error_type is not None:
            return
        if scope.core is None and self._pipe is None:
            doubt("The body of a mutex_guard needs a copy, an mmad or a vec.func.")
        if scope.core is not None and self._pipe is not None:
            for identity in reversed(self._names):
                scope.core.unlock(identity, self._pipe)

    def claim(self, scope: Scope, pipe: PipeId) -> None:
        if self._pipe is None:
            self._pipe = pipe
            if scope.core is not None:
                for identity, name in self._names.items():
                    scope.core.lock(identity, pipe, name)
        elif pipe is not self._pipe:
            raise TlaCoreAPIError(
                f"A mutex_guard locks one pipe, but its body uses {self._pipe.name} and "
                f"{pipe.name}. Give each its own guard."
            )


def mutex_guard(*mutexes: Mutex) -> MutexGuard:
    """A `with` block that holds the mutexes on the pipe of its body."""
    if not mutexes:
        raise TlaCoreAPIError("mutex_guard needs at least one mutex.")
    return MutexGuard(mutexes)


def claim_guards(scope: Scope, pipe: PipeId) -> None:
    for guard in scope.guards:
        guard.claim(scope, pipe)


@contextlib.contextmanager
def auto_locked(scope: Scope, pipe: PipeId, buffers: Iterable[Allocation | None]) -> Iterator[None]:
    """Under `auto_sync`, hold the mutex of each buffer round what the block issues."""
    core = scope.core
    assert core is not None
    locked = [b for b in dict.fromkeys(buffers) if b is not None] if scope.program.auto_sync else []
    for buffer in locked:
        core.lock(buffer, pipe, f"that auto_sync gives the buffer of line {buffer.line.lineno}")
    yield
    for buffer in reversed(locked):
        core.unlock(buffer, pipe)
