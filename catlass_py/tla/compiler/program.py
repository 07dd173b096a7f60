"""What one trace learns of a kernel, and every core of every launch then shares."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Callable, Hashable
from types import FunctionType, MethodType, ModuleType
from typing import Any

from catlass_py._support.integers import round_up
from catlass_py._support.source import SourceLine
from catlass_py.device.allocator import Allocator
from catlass_py.errors import DeadlockError
from catlass_py.tla.compiler.functions import converted, frozen, is_library
from catlass_py.tla.compiler.rewrite import HOOKS
from catlass_py.tla.findings import Findings
from catlass_py.tla.machine.pipes import Kind, PipeId
from catlass_py.tla.machine.spaces import AddressSpace, Allocation

Arguments = Callable[[], tuple[tuple[Any, ...], dict[str, Any]]]
"""Gives a core its own arguments, so that no other sees it assign a field or an item."""


class Program:
    def __init__(
        self, entry: Callable[..., Any], hooks: ModuleType, *, unrolls_range: bool, strict: bool
    ) -> None:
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
        self.cross_flag_lines: dict[str, SourceLine] = {}
        self.prints: dict[Hashable, int] = {}
        self.entry = entry
        self.functions: dict[FunctionType, FunctionType] = {}
        self.sites: defaultdict[Hashable, list[Allocation]] = defaultdict(list)
        """The buffers that each call of `allocate` has taken."""
        self._hooks = hooks
        """What the rewritten functions call for their control flow."""
        self._globals: dict[int, tuple[dict[str, Any], dict[str, Any]]] = {}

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
                self._globals[id(live)] = (live, now | {HOOKS: self._hooks})
            names = self._globals[id(live)][1]
            self.functions[function] = converted(function, names, decorated=decorated)
        return self.functions[function]

    def dynamic_ub(self, nbytes: int) -> Allocation | None:
        if self.dynamic_request is None:
            return None
        alignment, line = self.dynamic_request
        start = round_up(self.allocators[AddressSpace.ub].offset, alignment)
        return Allocation(AddressSpace.ub, start, start + nbytes, line)
