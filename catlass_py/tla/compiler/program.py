"""What one trace learns of a kernel, and every core of every launch then shares."""

from __future__ import annotations

import copy
import sys
from collections import defaultdict
from collections.abc import Callable, Hashable
from types import FrameType, FunctionType, MethodType
from typing import Any

from catlass_py._support.integers import round_up
from catlass_py._support.source import SourceLine, user_line
from catlass_py.device.allocator import Allocator
from catlass_py.errors import DeadlockError
from catlass_py.tla.compiler import flow
from catlass_py.tla.compiler.functions import converted, frozen, is_library
from catlass_py.tla.compiler.rewrite import HOOKS
from catlass_py.tla.machine.core import PipeId
from catlass_py.tla.scope import Findings, Kind, Scope, doubt
from catlass_py.tla.values.pointers import CAPACITY, AddressSpace, Allocation

Arguments = Callable[[], tuple[tuple[Any, ...], dict[str, Any]]]
"""Gives a core its own arguments, so that no other sees it assign a field or an item."""

_AUTO_MUTEXES = 32


class Program:
    def __init__(self, entry: Callable[..., Any], *, unrolls_range: bool, strict: bool) -> None:
        self.findings = Findings(strict)
        self.unrolls_range = unrolls_range
        """Whether the built-in `range` unrolls, as it did before release 2.1.0."""
        self.has_builtin_range = False
        self.auto_sync = False
        self.barrier_in_helper = False
        self.kinds: set[Kind] = set()
        self.allocations: list[Allocation] = []
        self.allocators: defaultdict[AddressSpace, Allocator] = defaultdict(Allocator)
        self.dynamic_request: tuple[int, SourceLine] | None = None
        self.constants: dict[Hashable, Any] = {}
        self.flag_lines: dict[str, SourceLine] = {}
        self.flags_set: set[str] = set()
        self.flags_awaited: dict[str, tuple[PipeId, SourceLine]] = {}
        self.flags_in_use: defaultdict[Hashable, set[str]] = defaultdict(set)
        self.cross_flag_names: set[str] = set()
        self.prints: dict[Hashable, int] = {}
        self.entry = entry
        self.functions: dict[FunctionType, FunctionType] = {}
        self._sites: defaultdict[Hashable, list[Allocation]] = defaultdict(list)
        self._globals: dict[int, tuple[dict[str, Any], dict[str, Any]]] = {}

    def trace(self, arguments: Arguments) -> None:
        with Scope(self, self.findings).active():
            self.run(arguments)
            in_ub = sum(buffer.space is AddressSpace.ub for buffer in self.allocations)
            if self.auto_sync and max(in_ub, len(self.allocations) - in_ub) > _AUTO_MUTEXES:
                doubt(f"auto_sync covers at most {_AUTO_MUTEXES} buffers on each kind of core.")
        for buffer in self.allocations:
            if buffer.space is not AddressSpace.ub and buffer.stop > CAPACITY[buffer.space]:
                message = f"This buffer ends at byte {buffer.stop}, past the end of its memory."
                self.findings.note("past-capacity", message, buffer.line)

    def run(self, arguments: Arguments) -> None:
        entry, (args, named) = self.entry, arguments()
        if isinstance(entry, MethodType):
            entry = MethodType(entry.__func__, copy.copy(entry.__self__))
        entry(*args, **named)

    def check_flags(self) -> None:
        for name, (pipe, line) in self.flags_awaited.items():
            if name not in self.flags_set:
                error = DeadlockError(
                    f"Deadlock: {pipe.name} waits for the flag `{name}` at {line}, and the kernel "
                    "sets it nowhere.",
                    lines=(line,),
                    pipes=(pipe.name,),
                )
                self.findings.doubt("flag-never-set", error, line)

    def function(self, function: FunctionType, *, decorated: bool = False) -> FunctionType:
        """The user's function as this kernel runs it, with the globals that the trace saw."""
        if function not in self.functions:
            live = function.__globals__
            if HOOKS in live or (is_library(function) and not decorated):
                return function
            if id(live) not in self._globals:
                now = {name: frozen(value) for name, value in live.items()}
                self._globals[id(live)] = (live, now | {HOOKS: flow})
            names = self._globals[id(live)][1]
            self.functions[function] = converted(function, names, decorated=decorated)
        return self.functions[function]

    def allocate(
        self, scope: Scope, space: AddressSpace, nbytes: int, alignment: int
    ) -> Allocation:
        """Take memory in the trace; on a core, find what the trace took at this point."""
        site = (_site(scope), space, nbytes, alignment)
        taken = self._sites[site]
        if scope.core is None or not taken:
            allocator = self.allocators[space]
            start = allocator.take(nbytes, alignment)
            taken.append(Allocation(space, start, allocator.offset, user_line()))
            self.allocations.append(taken[-1])
        # A comprehension takes several buffers at one site, and a loop round it comes back to them.
        scope.allocations_made[site] += 1
        return taken[(scope.allocations_made[site] - 1) % len(taken)]

    def print_number(self, scope: Scope) -> int:
        """Which of the kernel's tensor prints the current one is."""
        return self.prints.setdefault(_site(scope), len(self.prints))

    def dynamic_ub(self, nbytes: int) -> Allocation | None:
        if self.dynamic_request is None:
            return None
        alignment, line = self.dynamic_request
        start = round_up(self.allocators[AddressSpace.ub].offset, alignment)
        return Allocation(AddressSpace.ub, start, start + nbytes, line)


def _site(scope: Scope) -> Hashable:
    """The current call, as a trace tells it from others: by its lines and its unrolled loops."""
    lines = []
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code is not Program.run.__code__:
        if HOOKS in frame.f_globals:
            lines.append(SourceLine.of(frame))
        frame = frame.f_back
    return tuple(lines), tuple(scope.unrolled.values())
