"""Where in a program something was asked for."""

from __future__ import annotations

import linecache
import os
import sys
import warnings
from types import FrameType
from typing import NamedTuple

from catlass_py.errors import CatlassError

_PACKAGE_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep


class SourceLine(NamedTuple):
    filename: str
    lineno: int

    @classmethod
    def of(cls, frame: FrameType) -> SourceLine:
        return cls(frame.f_code.co_filename, frame.f_lineno)

    @property
    def text(self) -> str:
        return linecache.getline(self.filename, self.lineno).strip()

    def __str__(self) -> str:
        place = f"{self.filename}:{self.lineno}"
        return f"{place} (`{self.text}`)" if self.text else place


def _first_user_frame() -> tuple[FrameType, int]:
    """The innermost frame outside this library and torch, and how far it is above the caller."""
    frame, depth = sys._getframe(1), 0
    while frame.f_back and (
        frame.f_code.co_filename.startswith(_PACKAGE_FOLDER)
        or frame.f_globals.get("__name__", "").startswith("torch.")
    ):
        frame, depth = frame.f_back, depth + 1
    return frame, depth


def is_own_file(filename: str) -> bool:
    """Whether a source file belongs to this library."""
    return filename.startswith(_PACKAGE_FOLDER)


def user_line() -> SourceLine:
    """The line outside this library that led to the current call."""
    return SourceLine.of(_first_user_frame()[0])


def user_globals() -> dict[str, object]:
    """The globals of the module that holds that line."""
    return _first_user_frame()[0].f_globals


def refusal(kind: type[CatlassError], problem: str, mend: str = "") -> CatlassError:
    """An error that points at the user's line."""
    line = user_line()
    return kind(f"{problem}, at {line}. {mend}".rstrip(), line=line)


def warn_user(warning: Warning) -> None:
    """Issue a warning that points at the user's line."""
    warnings.warn(warning, stacklevel=_first_user_frame()[1] + 1)
