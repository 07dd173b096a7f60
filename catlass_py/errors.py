"""What the library raises, warns of and notes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

import attrs

__all__ = [
    "ArgumentError",
    "BudgetError",
    "CatlassError",
    "DeadlockError",
    "Finding",
    "GraphError",
    "HazardError",
    "HazardWarning",
    "ScheduleError",
    "UnsupportedError",
    "UnusedInputWarning",
]


class CatlassError(Exception):
    """Base of every error of this library. The figures in a message are attributes too."""

    def __init__(self, message: str, **figures: object) -> None:
        super().__init__(message)
        self.__dict__.update(figures)

    if TYPE_CHECKING:

        def __getattr__(self, figure: str) -> Any: ...


class GraphError(CatlassError, ValueError):
    """An epilogue graph, a node or a ComputeFn breaks a rule of the extension contract."""


class ArgumentError(CatlassError, ValueError, TypeError):
    """An argument is missing, unknown, or of the wrong shape, type or value."""


class UnsupportedError(CatlassError, ValueError):
    """The chip, the exporter or this installation lacks what was asked for."""


class BudgetError(CatlassError, ValueError):
    """Something does not fit a memory: `memory` names it, with `needed` and `available` bytes."""


class ScheduleError(CatlassError, ValueError):
    """A scheduler's settings are invalid, or its tiles do not cover the output exactly once."""


class HazardError(CatlassError, RuntimeError):
    """Two accesses conflict and nothing orders them, or memory is used outside its rules."""


class DeadlockError(CatlassError, RuntimeError):
    """A wait can never pass, so the device would hang."""


class HazardWarning(UserWarning):
    """The values are right here, but the same program races or goes wrong on a device."""


class UnusedInputWarning(UserWarning):
    """An argument, a flag or a column was accepted, but has no effect on the result."""


@attrs.frozen
class Finding:
    """Something worth knowing about a plan that does not stop it from running."""

    severity: Literal["warning", "note"]
    code: str
    message: str

    def __str__(self) -> str:
        return f"{self.severity} [{self.code}]: {self.message}"
