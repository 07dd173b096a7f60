"""Where a kernel's code is running: on which core, in which region, and what it has noticed."""

from __future__ import annotations

import contextlib
import sys
from collections import Counter
from collections.abc import Hashable, Iterator
from contextvars import ContextVar
from types import FrameType
from typing import Any, Protocol

from catlass_py._support.source import SourceLine, user_line
from catlass_py.tla.compiler.program import Arguments, Program
from catlass_py.tla.compiler.rewrite import HOOKS
from catlass_py.tla.errors import TlaCoreAPIError
from catlass_py.tla.findings import Findings
from catlass_py.tla.machine.core import Core
from catlass_py.tla.machine.lockstep import Apart, Lockstep
from catlass_py.tla.machine.pipes import Kind, PipeId
from catlass_py.tla.machine.spaces import CAPACITY, AddressSpace, Allocation
from catlass_py.tla.machine.vector_function import VectorFunction

_AUTO_MUTEXES = 32


class Guard(Protocol):
    """A `with` block that must hear of each operation in its body."""

    def claim(self, scope: Scope, pipe: PipeId) -> None: ...


class Scope:
    """The state of one pass through a kernel: the trace, or the run on one core."""

    def __init__(self, program: Program, findings: Findings, core: Core | None = None) -> None:
        self.program = program
        self.findings = findings
        self.core = core
        """None during the trace, when no data moves and run-time values are placeholders."""
        self.region: Kind | None = None
        self.mode: str | None = None
        """Inside a `vec.func`: "simd" or "simt"."""
        self.function: VectorFunction | None = None
        self.lockstep: Lockstep | None = None
        """Set while the threads of a SIMT body run together."""
        self.guards: list[Guard] = []
        self.unrolled: dict[object, int] = {}
        """The step that each enclosing unrolled loop has reached."""
        self._allocations_made: Counter[Hashable] = Counter()

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        token = _SCOPE.set(self)
        try:
            yield
        finally:
            _SCOPE.reset(token)

    def allocate(self, space: AddressSpace, nbytes: int, alignment: int) -> Allocation:
        """Take memory in the trace; on a core, find what the trace took at this point."""
        site = (self._site(), space, nbytes, alignment)
        taken = self.program.sites[site]
        if self.core is None or not taken:
            allocator = self.program.allocators[space]
            start = allocator.take(nbytes, alignment)
            taken.append(Allocation(space, start, allocator.offset, user_line()))
            self.program.allocations.append(taken[-1])
        # A comprehension takes several buffers at one site, and a loop round it comes back to them.
        self._allocations_made[site] += 1
        return taken[(self._allocations_made[site] - 1) % len(taken)]

    def print_number(self) -> int:
        """Which of the kernel's tensor prints the current one is."""
        prints = self.program.prints
        return prints.setdefault(self._site(), len(prints))

    def _site(self) -> Hashable:
        """The current call, as a trace tells it from others: by its lines and unrolled loops."""
        lines = []
        frame: FrameType | None = sys._getframe()
        while frame is not None and frame.f_code is not Program.run.__code__:
            if HOOKS in frame.f_globals:
                lines.append(SourceLine.of(frame))
            frame = frame.f_back
        return tuple(lines), tuple(self.unrolled.values())


_SCOPE: ContextVar[Scope | None] = ContextVar("tla_scope", default=None)
active_scope = _SCOPE.get


def trace(program: Program, arguments: Arguments) -> None:
    """The pass that fills `program`."""
    with Scope(program, program.findings).active():
        program.run(arguments)
        in_ub = sum(buffer.space is AddressSpace.ub for buffer in program.allocations)
        if program.auto_sync and max(in_ub, len(program.allocations) - in_ub) > _AUTO_MUTEXES:
            doubt(f"auto_sync covers at most {_AUTO_MUTEXES} buffers on each kind of core.")
    for buffer in program.allocations:
        if buffer.space is not AddressSpace.ub and buffer.stop > CAPACITY[buffer.space]:
            message = f"This buffer ends at byte {buffer.stop}, past the end of its memory."
            program.findings.note("past-capacity", message, buffer.line)


def run_on(core: Core, program: Program, arguments: Arguments) -> None:
    """The pass of one core, up to the end of all that it has queued."""
    with Scope(program, core.launch.findings, core).active():
        program.run(arguments)
        core.barrier()


def in_kernel(op: str) -> Scope:
    scope = active_scope()
    if scope is None:
        raise TlaCoreAPIError(f"{op} works only inside a kernel; pass the kernel to tla.compile.")
    return scope


def in_region(op: str, kind: Kind | None = None) -> Scope:
    """The scope of an operation that goes to a pipe, of a core of that `kind` if one is named."""
    scope = in_kernel(op)
    if scope.mode is not None:
        raise TlaCoreAPIError(f"{op} cannot stand inside tla.vec.func; move it before or after.")
    if kind is not None and scope.region != kind:
        place = f"tla.{scope.region}()" if scope.region else "no region"
        raise TlaCoreAPIError(f"{op} belongs inside `with tla.{kind}():`, but stands in {place}.")
    if scope.region is None:
        doubt(f"{op} belongs inside `with tla.cube():` or `with tla.vector():`.")
    return scope


def in_function(op: str, mode: str = "simd") -> Scope:
    scope = active_scope()
    if scope is None or scope.mode != mode:
        raise TlaCoreAPIError(f'{op} belongs inside `with tla.vec.func(mode="{mode}"):`.')
    return scope


def is_tracing() -> bool:
    scope = active_scope()
    return scope is not None and scope.core is None


def active_lockstep() -> Lockstep | None:
    scope = active_scope()
    return None if scope is None else scope.lockstep


def alone(value: Any = None) -> Any:
    """Marks something that each SIMT thread must do by itself. It gives `value` back."""
    if active_lockstep() is not None:
        raise Apart
    return value


def doubt(message: str) -> None:
    """Report something that upstream's compiler refuses, but that has a clear meaning."""
    scope = active_scope()
    if scope is None:
        raise TlaCoreAPIError(message)
    scope.findings.doubt("refused", TlaCoreAPIError(message))
