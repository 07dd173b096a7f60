"""What a compile or a launch has noticed without raising."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from typing import Literal

from catlass_py._support.source import SourceLine, user_line
from catlass_py.errors import CatlassError, Finding, HazardWarning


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

    def truncate(self, count: int) -> None:
        """Forget all but the first `count`."""
        while len(self._found) > count:
            self._found.popitem()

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
