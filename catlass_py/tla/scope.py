"""Where a kernel's code is running: on which core, in which region, and what it has noticed."""

from __future__ import annotations

import contextlib
import warnings
from collections import Counter
from collections.abc import Hashable, Iterator
from contextvars import ContextVar
from typing import TYPE_CHECKING, Literal

from catlass_py._support.source import SourceLine, user_line
from catlass_py.errors import CatlassError, Finding, HazardWarning
from catlass_py.tla.errors import TlaCoreAPIError

if TYPE_CHECKING:
    from catlass_py.tla.compiler.program import Program
    from catlass_py.tla.machine.core import Core
    from catlass_py.tla.machine.vector_function import VectorFunction
    from catlass_py.tla.ops.mutexes import MutexGuard

Kind = Literal["cube", "vector"]


class Findings:
    """The notes and warnings of one compile or launch, one for each kind and source line."""

    def __init__(self, strict: bool) -> None:
        self.strict = strict
        self._found: dict[tuple[str, SourceLine], Finding] = {}

    def __iter__(self) -> Iterator[Finding]:
        return iter(self._found.values())

    @property
    def warning_count(self) -> int:
        return sum(finding.severity == "warning" for finding in self)

    def note(self, code: str, message: str, line: SourceLine | None = None) -> None:
        self._add("note", code, message, line or user_line())

    def doubt(self, code: str, error: CatlassError, line: SourceLine | None = None) -> None:
        """A broken rule whose meaning is clear: an error when strict, and otherwise a warning."""
        if self.strict:
            raise error
        self._add("warning", code, str(error), line or user_line())

    def _add(
        self, severity: Literal["warning", "note"], code: str, message: str, line: SourceLine
    ) -> None:
        if (code, line) not in self._found:
            text = message if str(line) in message else f"{line}: {message}"
            self._found[code, line] = Finding(severity, code, text)

    def announce(self, known: Findings | None = None) -> None:
        """Issue the warnings that `known` does not hold already."""
        for key, finding in self._found.items():
            if finding.severity == "warning" and not (known and key in known._found):
                warnings.warn_explicit(finding.message, HazardWarning, *key[1])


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
        self.guards: list[MutexGuard] = []
        self.unrolled: dict[object, int] = {}
        """The step that each enclosing unrolled loop has reached."""
        self.allocations_made: Counter[Hashable] = Counter()

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        token = _SCOPE.set(self)
        try:
            yield
        finally:
            _SCOPE.reset(token)


_SCOPE: ContextVar[Scope | None] = ContextVar("tla_scope", default=None)
active_scope = _SCOPE.get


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


def doubt(message: str) -> None:
    """Report something that upstream's compiler refuses, but that has a clear meaning."""
    scope = active_scope()
    if scope is None:
        raise TlaCoreAPIError(message)
    scope.findings.doubt("refused", TlaCoreAPIError(message))
