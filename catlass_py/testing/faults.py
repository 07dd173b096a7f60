"""How a check fails: an `AssertionError` that carries the rule and the line."""

from __future__ import annotations

import traceback
from typing import Any

from catlass_py._support.source import SourceLine, is_own_file
from catlass_py.errors import CatlassError


def failure(
    subject: str, rule: str, problem: str, line: SourceLine | None = None, **figures: Any
) -> AssertionError:
    """The error to raise. `rule`, `line` and the figures become its attributes."""
    error = AssertionError(f"{subject} fails [{rule}]. {problem}")
    vars(error).update(rule=rule, line=line, **figures)
    return error


def is_users(line: SourceLine) -> bool:
    return not is_own_file(line.filename)


def start_of(function: Any) -> SourceLine:
    return SourceLine(function.__code__.co_filename, function.__code__.co_firstlineno)


def explain(error: Exception) -> tuple[str, str, SourceLine | None]:
    """The rule, the problem and the line of what a user's op or node raised."""
    line = getattr(error, "line", None) or _raising_line(error)
    if isinstance(error, CatlassError):
        return getattr(error, "rule", "contract"), str(error), line
    return "exception", f"It raised {type(error).__name__}{place_of(error)}: {error}", line


def place_of(error: BaseException) -> str:
    """` at LINE` for the user's line that raised it, or nothing."""
    line = _raising_line(error)
    return f" at {line}" if line else ""


def _raising_line(error: BaseException) -> SourceLine | None:
    """The innermost line outside this library and attrs, whose frozen classes raise for a user."""
    lines = [
        SourceLine(frame.f_code.co_filename, lineno)
        for frame, lineno in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__package__") != "attr"
    ]
    return next(filter(is_users, reversed(lines)), None)
